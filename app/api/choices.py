"""Puts the engine's events into the shapes of OpenAI's responses."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from app.api.asks import Ask
from app.api.exchange import finish_reason, with_stop_strings
from app.api.jobs import News
from core import protocol

Json = dict[str, Any]


@dataclass
class Part:
    """A choice, or the piece of it that one chunk of a stream carries."""

    index: int
    text: str = ""
    reasoning: str = ""
    tokens: list[protocol.Chosen] = field(default_factory=list)
    offset: int = 0
    """How many characters of the choice's text came before."""
    opens: bool = False
    finish_reason: str | None = None


def _spelled(spelling: bytes) -> str:
    """OpenAI's way to write a token that is part of a character."""
    try:
        return spelling.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in spelling)


class Choices:
    """Follows one request's events. A subclass knows the shapes of one route."""

    id_prefix: str
    whole_object: str
    chunk_object: str

    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._tokens: list[protocol.Chosen] = []
        self._offset = self._prompt_tokens = self._reply_tokens = 0

    @property
    def usage(self) -> Json:
        """How much of a prompt was cached stays untold: it would betray what others asked."""
        return {
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": self._reply_tokens,
            "total_tokens": self._prompt_tokens + self._reply_tokens,
        }

    def chunks(self, news: News) -> Iterator[Json]:
        return (self._shaped(part, streamed=True) for part in self._parts(news))

    def whole(self, news: News) -> list[Json]:
        pieces: list[list[Part]] = [[] for _ in range(self._ask.choices)]
        for part in self._parts(news):
            pieces[part.index].append(part)
        joined = (
            Part(
                index,
                "".join(part.text for part in parts),
                "".join(part.reasoning for part in parts),
                [token for part in parts for token in part.tokens],
                finish_reason=parts[-1].finish_reason if parts else "stop",
            )
            for index, parts in enumerate(pieces)
        )
        return [self._shaped(part, streamed=False) for part in joined]

    def _parts(self, news: News) -> Iterator[Part]:
        for index, event in with_stop_strings(news, self._ask):
            match event:
                case protocol.Started():
                    self._tokens, self._offset = [], 0
                    if index % self._ask.repeats == 0:
                        self._prompt_tokens += len(event.prompt_ids)
                    yield from self._opening(index)
                case protocol.Chosen():
                    self._tokens.append(event)
                case protocol.Text(text, reasoning=True):
                    yield Part(index, reasoning=text)
                case protocol.Text(text):
                    yield Part(index, text, tokens=self._tokens, offset=self._offset)
                    self._tokens, self._offset = [], self._offset + len(text)
                case protocol.Finished():
                    self._reply_tokens += len(event.ids)
                    rest = [] if event.stop_string else self._tokens
                    reason = finish_reason(event)
                    yield Part(index, tokens=rest, offset=self._offset, finish_reason=reason)

    def _shaped(self, part: Part, streamed: bool) -> Json:
        wanted = self._ask.demands.alternatives is not None
        return {
            "index": part.index,
            **self._content(part, streamed),
            "logprobs": self._chances(part) if wanted else None,
            "finish_reason": part.finish_reason,
        }

    def _opening(self, index: int) -> Iterator[Part]:
        raise NotImplementedError

    def _content(self, part: Part, streamed: bool) -> Json:
        raise NotImplementedError

    def _chances(self, part: Part) -> Json:
        raise NotImplementedError


class ChatChoices(Choices):
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def _opening(self, index: int) -> Iterator[Part]:
        yield Part(index, opens=True)

    def _content(self, part: Part, streamed: bool) -> Json:
        message: Json = {"reasoning_content": part.reasoning} if part.reasoning else {}
        if part.opens or not streamed:
            message |= {"role": "assistant", "content": part.text}
        elif part.text:
            message["content"] = part.text
        return {"delta": message} if streamed else {"message": message | {"refusal": None}}

    def _chances(self, part: Part) -> Json:
        def entry(spelling: bytes, log_chance: float) -> Json:
            return {"token": _spelled(spelling), "logprob": log_chance, "bytes": list(spelling)}

        content = [
            entry(token.spelling, token.log_chance)
            | {"top_logprobs": [entry(*other) for other in token.alternatives]}
            for token in part.tokens
        ]
        return {"content": content, "refusal": None}


class TextChoices(Choices):
    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def __init__(self, ask: Ask, echo: bool) -> None:
        super().__init__(ask)
        self._echo = echo

    def _prompt(self, index: int) -> str:
        prompt = self._ask.prompts[index // self._ask.repeats]
        assert isinstance(prompt, protocol.RawPrompt)
        return prompt.text if isinstance(prompt.text, str) else ""

    def _opening(self, index: int) -> Iterator[Part]:
        if self._echo:
            yield Part(index, self._prompt(index))

    def _content(self, part: Part, streamed: bool) -> Json:
        return {"text": part.text}

    def _chances(self, part: Part) -> Json:
        offsets, offset = [], len(self._prompt(part.index)) + part.offset
        for token in part.tokens:
            offsets.append(offset)
            offset += sum(byte & 0xC0 != 0x80 for byte in token.spelling)  # The characters begun.
        return {
            "tokens": [_spelled(token.spelling) for token in part.tokens],
            "token_logprobs": [token.log_chance for token in part.tokens],
            "top_logprobs": [
                {
                    _spelled(spelling): log_chance
                    for spelling, log_chance in (
                        *token.alternatives,
                        (token.spelling, token.log_chance),
                    )
                }
                for token in part.tokens
            ],
            "text_offset": offsets,
        }
