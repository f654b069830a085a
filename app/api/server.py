"""Listens, on a thread of its own. Importing this loads Starlette and uvicorn."""

import errno
import logging
import socket
import threading
from collections.abc import Callable
from ipaddress import ip_address

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from app import keys
from app.api.exchange import Service, refusal_response
from app.api.fields import shown
from app.api.guard import Guard
from app.api.intake import Intake
from app.api.jobs import Served
from app.api.kobold_routes import KoboldRoutes
from app.api.openai_routes import OpenAiRoutes
from app.api.options import DEFAULT_HOST, DEFAULT_PORT, DEFAULT_QUEUE, Serving
from app.api.refusal import Refusal, refusal_for
from app.model_host import ModelHost
from core.errors import IngleError

_MOST_CONNECTIONS = 400
"""Under the 512 sockets that Windows lets one loop watch."""


class KeyNeededError(IngleError):
    pass


def _listen(options: Serving, key: str | None) -> tuple[socket.socket, bool]:
    """The socket, and whether other computers can reach it."""
    host = (options.host or DEFAULT_HOST).strip("[]")
    port = DEFAULT_PORT if options.port is None else options.port
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        exposed = not ip_address(address[0]).is_loopback
        if exposed and not key:
            raise KeyNeededError(f"Other computers could reach {host}, so the server needs a key.")
        listener = socket.create_server(address, family=family)
    except (socket.gaierror, UnicodeError):
        raise IngleError(f"{host} is not an address of this computer.") from None
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise IngleError(f"Another program uses port {port}. Choose another.") from None
        raise IngleError(f"Ingle cannot listen on {host}, port {port}: {error.strerror}.") from None
    # Connections inherit this, and asyncio does not set it on a socket made in this way.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener, exposed


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        route = shown(f"{request.method} {request.url.path}")
        error = Refusal(f"Ingle has no route {route}.", status=error.status_code)
    return refusal_response(refusal_for(error))


def _application(service: Service, options: Serving, key: str | None, exposed: bool) -> ASGIApp:
    routes = [*OpenAiRoutes(service).routes, *KoboldRoutes(service, bool(key)).routes]
    handled = (Refusal, HTTPException, Exception)
    routed = Starlette(routes=routes, exception_handlers=dict.fromkeys(handled, _refuse))
    origins = [origin.strip().rstrip("/").lower() for origin in options.origins]
    shared = CORSMiddleware(
        Intake(routed),
        # To the middleware a star would mean every page. The guard takes it for none.
        allow_origins=[origin for origin in origins if origin != "*"],
        allow_methods=["GET", "POST"],
        allow_headers=["*"],
        allow_private_network=True,
    )
    return Guard(shared, key, exposed, [options.host or "", *options.names], origins)


class ApiServer:
    """It accepts connections from when it is made until it is closed."""

    def __init__(
        self,
        host: ModelHost,
        model: Callable[[], Served | None],
        options: Serving,
        key: str | None = None,
    ) -> None:
        """`model` is asked at each request, from any thread."""
        if key:
            keys.require_plain(key)
        listener, self.exposed = _listen(options, key)
        address, port = listener.getsockname()[:2]
        name = socket.gethostname() if ip_address(address).is_unspecified else address
        self.url = f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}"
        self._service = Service(host, model, options.queue or DEFAULT_QUEUE, options.ignored_fields)
        config = uvicorn.Config(
            _application(self._service, options, key, self.exposed),
            loop="asyncio",
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level=logging.CRITICAL,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            limit_concurrency=_MOST_CONNECTIONS,
            timeout_graceful_shutdown=0,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=self._server.run, args=([listener],), name="API server", daemon=True
        )
        self._thread.start()

    @property
    def requests(self) -> int:
        """How many replies are being written or waiting."""
        return len(self._service.replies.jobs)

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def close(self, seconds: float = 5) -> None:
        """Replies in progress are cut off."""
        self._server.should_exit = True
        self._thread.join(seconds)
