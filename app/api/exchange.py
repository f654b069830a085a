"""What the routes share: reading a request, running it, and writing JSON or a stream of it."""

from collections.abc import AsyncIterator, Callable, Collection, Iterable
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from app.api.asks import Ask
from app.api.fields import Fields, parsed
from app.api.jobs import Job, Lane, News, Plan, Served
from app.api.refusal import Refusal
from app.model_host import ModelHost
from core import protocol


def json_response(content: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")


def refusal_response(refusal: Refusal) -> Response:
    response = json_response(refusal.body, refusal.status)
    if refusal.status == 429:
        response.headers["Retry-After"] = "1"
    elif refusal.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def client_of(request: Request) -> str:
    return request.client.host if request.client else ""


def finish_reason(finished: protocol.Finished) -> str:
    return "length" if finished.reason in ("length", "context") else "stop"


def with_stop_strings(news: News, ask: Ask) -> News:
    """Puts back the stop string that ended a reply, if the request wants it."""
    restored: News = []
    for number, event in news:
        if ask.keeps_stop_string and isinstance(event, protocol.Finished) and event.stop_string:
            restored.append((number, protocol.Text(event.stop_string)))
        restored.append((number, event))
    return restored


class Service:
    def __init__(
        self,
        host: ModelHost,
        model: Callable[[], Served | None],
        queue: int,
        ignored_fields: Collection[str],
    ) -> None:
        self.replies = Lane(host, model, queue)
        self.questions = Lane(host, model, queue)
        """Token counts and the like, which need not wait for every reply in the queue."""
        self._ignored = ignored_fields

    def fields(self, request: Request) -> Fields:
        """The body is let go of, so that a waiting request holds its prompt only once."""
        body = request.scope["state"].pop("body")
        return Fields(parsed(body, "The body") if body else {}, self._ignored)

    def start(self, request: Request, plan: Plan, lane: Lane | None = None, key: str = "") -> Job:
        job = (lane or self.replies).submit(plan, (client_of(request), key))
        request.state.at_end.callback(job.stop)
        return job


async def stream_response(
    job: Job,
    describe: Callable[[News], Iterable[Any]],
    ending: Callable[[], Iterable[Any]],
    heading: bytes = b"",
) -> Response:
    """Server-sent events. `describe` and `ending` give their data, and bytes go as they are."""

    def framed(items: Iterable[Any]) -> bytes:
        lines = (item if isinstance(item, bytes) else msgspec.json.encode(item) for item in items)
        return b"".join(b"%sdata: %s\n\n" % (heading, line) for line in lines)

    batches = job.batches()
    first = await anext(batches)

    async def frames() -> AsyncIterator[bytes]:
        yield framed(describe(first))
        try:
            async for news in batches:
                yield framed(describe(news))
            yield framed(ending())
        except Refusal as refusal:
            yield framed([refusal.body])

    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(frames(), media_type="text/event-stream", headers=headers)
