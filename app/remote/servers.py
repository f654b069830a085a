"""The servers that the user has added, as they are stored."""

import re
from collections.abc import Generator
from contextlib import suppress
from urllib.parse import urlsplit

from msgspec import Struct

from app import addresses
from app.stop import Stop
from core import protocol
from core.errors import IngleError

_ROUTE = re.compile(r"/(?:chat/completions|completions|models)$")


class RemoteServer(Struct, frozen=True):
    address: str
    """What comes before /chat/completions."""
    has_key: bool = False
    models: tuple[str, ...] = ()
    """As last listed. The server is not asked again until the user says so."""

    @property
    def host(self) -> str:
        return urlsplit(self.address).netloc

    @property
    def key_name(self) -> str:
        """In the keyring. It holds the address, so that no other server gets this key."""
        return f"remote {self.address}"

    @property
    def can_be_overheard(self) -> bool:
        return addresses.can_be_overheard(self.address)


class RemoteModel(Struct, frozen=True):
    server: RemoteServer
    name: str

    @property
    def title(self) -> str:
        """Many servers name a model by its path."""
        return re.split(r"[/\\]", self.name)[-1].removesuffix(".gguf") or self.name

    @property
    def key(self) -> tuple[str, str]:
        """As the choice of it is stored."""
        return self.server.address, self.name

    def run(self, work: protocol.Work | None, stop: Stop) -> Generator[protocol.Event, None, None]:
        from app.remote.client import run  # On the worker's thread, as it is slow to import.

        return run(self.server, self.name, work, stop)


def checked_address(typed: str) -> str:
    """A bare name is taken for a service, and a name with a port for a machine of one's own."""
    address = typed.strip()
    if "://" not in address:
        has_port = re.match(r"[^/]*:\d+(/|$)", address) and not re.match(r"[^/]*:443\b", address)
        address = f"{'http' if has_port else 'https'}://{address}"
    with suppress(ValueError):
        parts = urlsplit(address)
        if addresses.is_plain(address) and parts.port != 0:
            path = _ROUTE.sub("", parts.path.rstrip("/")) or "/v1"
            return f"{parts.scheme}://{parts.netloc.lower()}{path}"
    raise IngleError(
        "A server's address looks like http://192.168.1.20:8000/v1, with no password or query."
    )
