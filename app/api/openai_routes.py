"""OpenAI's routes."""

import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from app.api.asks import MOST_CHOICES, Alternatives, Ask, take_ask, take_raw_prompt
from app.api.choices import ChatChoices, Choices, Json, TextChoices
from app.api.exchange import Service, json_response, stream_response
from app.api.fields import Fields, checked, shown
from app.api.jobs import News
from app.api.messages import take_conversation
from app.api.refusal import Refusal

_COMPLETION_TOKENS = 16
_TokenId = Annotated[int, Meta(ge=0, lt=2**31)]


@dataclass(frozen=True)
class _Delivery:
    streamed: bool
    with_usage: bool


def _take_delivery(fields: Fields) -> _Delivery:
    options = fields.part("stream_options")
    with_usage = options.take("include_usage", bool, False)
    options.finish()
    return _Delivery(fields.take("stream", bool, False), with_usage)


def _take_texts(fields: Fields) -> list[str] | list[list[int]]:
    """A prompt is text or token ids, and there may be a list of either."""
    given = fields.require("prompt", str | list[Any])
    if isinstance(given, str) or (given and isinstance(given[0], int)):
        given = [given]
    if not 0 < len(given) <= MOST_CHOICES:
        raise Refusal(f"A request can have 1 to {MOST_CHOICES} prompts.", "prompt")
    texts: list[str] | list[list[int]] = checked(given, list[str | list[_TokenId]], "prompt")
    return texts


class OpenAiRoutes:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._started = int(time.time())
        self.routes = [
            Route("/v1/models", self._models),
            Route("/v1/models/{name:path}", self._model),
            Route("/v1/chat/completions", self._chat, methods=["POST"]),
            Route("/v1/completions", self._complete, methods=["POST"]),
        ]

    def _described(self) -> Json:
        name = self._service.replies.served().name
        return {"id": name, "object": "model", "created": self._started, "owned_by": "ingle"}

    async def _models(self, request: Request) -> Response:
        return json_response({"object": "list", "data": [self._described()]})

    async def _model(self, request: Request) -> Response:
        model, name = self._described(), request.path_params["name"]
        if model["id"] != name:
            raise Refusal(f"{shown(name)} is not served here.", "model", 404, "model_not_found")
        return json_response(model)

    async def _chat(self, request: Request) -> Response:
        fields = self._service.fields(request)
        conversation, delivery = take_conversation(fields), _take_delivery(fields)
        alternatives = fields.take("top_logprobs", Alternatives, 0)
        if not fields.take("logprobs", bool):
            if alternatives:
                raise Refusal("`top_logprobs` needs `logprobs` to be true.", "top_logprobs")
            alternatives = None
        ask = take_ask(fields, [conversation], alternatives)
        last = conversation.turns[-1]
        if ask.demands.schema and last.role == "assistant" and last.text:
            raise Refusal("A schema cannot apply to an answer that is begun.", "response_format")
        return await self._answer(request, ask, ChatChoices(ask), delivery)

    async def _complete(self, request: Request) -> Response:
        fields = self._service.fields(request)
        texts, blank, delivery = (
            _take_texts(fields),
            take_raw_prompt(fields),
            _take_delivery(fields),
        )
        echo = fields.take("echo", bool, False)
        alternatives = fields.take("logprobs", Alternatives | bool)
        alternatives = fields.take("n_probs", Alternatives) or alternatives
        alternatives = None if alternatives is None or alternatives is False else int(alternatives)
        has_ids = any(isinstance(text, list) for text in texts)
        if echo and (alternatives is not None or has_ids):
            raise Refusal("Ingle cannot `echo` token ids, or a prompt's probabilities.", "echo")
        if has_ids and (blank.memory or blank.window):
            raise Refusal("A prompt of token ids is neither cut nor added to.", "prompt")
        key = fields.take("genkey", str, "")
        prompts = [replace(blank, text=text) for text in texts]
        ask = take_ask(fields, prompts, alternatives, _COMPLETION_TOKENS)
        return await self._answer(request, ask, TextChoices(ask, echo), delivery, key)

    async def _answer(
        self, request: Request, ask: Ask, choices: Choices, delivery: _Delivery, key: str = ""
    ) -> Response:
        job = self._service.start(request, ask.works, key=key)
        heading = {"id": f"{choices.id_prefix}-{uuid.uuid4().hex}", "created": int(time.time())}

        def body(kind: str, listed: list[Json], **rest: Any) -> Json:
            return heading | {"object": kind, "model": job.model, "choices": listed, **rest}

        def chunks(news: News) -> Iterator[Json]:
            usage = {"usage": None} if delivery.with_usage else {}
            return (body(choices.chunk_object, [each], **usage) for each in choices.chunks(news))

        def ending() -> Iterator[Json | bytes]:
            if delivery.with_usage:
                yield body(choices.chunk_object, [], usage=choices.usage)
            yield b"[DONE]"

        if delivery.streamed:
            return await stream_response(job, chunks, ending)
        whole = choices.whole(await job.whole())
        return json_response(body(choices.whole_object, whole, usage=choices.usage))
