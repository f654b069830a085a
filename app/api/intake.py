"""Takes a request's body in within limits, and drops its work when the client hangs up."""

import asyncio
from contextlib import ExitStack

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.exchange import refusal_response
from app.api.refusal import Refusal, busy

LARGEST_BODY = 32 * 2**20
_MOST_HELD = 2 * LARGEST_BODY
_ALWAYS_ADMITTED = 2**16
_SILENCE_SECONDS = 30


def _too_large() -> Refusal:
    words = f"The request is larger than {LARGEST_BODY // 2**20} MB."
    return Refusal(words, status=413, code="request_too_large")


async def _never() -> Message:
    return await asyncio.Future[Message]()


class Intake:
    """The routes find the body in the request's state, and there too `at_end`, an `ExitStack`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._held = 0
        """The bytes of all requests that are arriving, waiting or running."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with ExitStack() as at_end:
            try:
                scope["state"] = {
                    "at_end": at_end,
                    "body": await self._read(scope, receive, at_end),
                }
            except Refusal as refusal:
                await refusal_response(refusal)(scope, receive, send)
                return
            except ConnectionAbortedError:
                return
            answering = asyncio.ensure_future(self._app(scope, _never, send))
            # After the body, the only message is that the client has gone or has its answer.
            leaving = asyncio.ensure_future(receive())
            at_end.callback(answering.cancel)
            at_end.callback(leaving.cancel)
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
            if answering.done():
                answering.result()

    def _hold(self, size: int) -> None:
        self._held += size

    async def _read(self, scope: Scope, receive: Receive, at_end: ExitStack) -> bytearray:
        body, reserved = bytearray(), 0
        at_end.callback(lambda: self._hold(-reserved))
        size, more = int(Headers(scope=scope).get("content-length", 0)), True
        while True:
            if size > LARGEST_BODY:
                raise _too_large()
            if size > max(reserved, _ALWAYS_ADMITTED):
                if self._held + size - reserved > _MOST_HELD:
                    raise busy()
                self._hold(size - reserved)
                reserved = size
            if not more:
                return body
            try:
                async with asyncio.timeout(_SILENCE_SECONDS):
                    message = await receive()
            except TimeoutError:
                raise Refusal("The rest of the request did not come.", status=408) from None
            if message["type"] == "http.disconnect":
                raise ConnectionAbortedError
            body += message["body"]
            size, more = len(body), message["more_body"]
