"""The server's settings, from which its flags and its panel are made."""

from typing import Annotated

from msgspec import Meta, Struct

from core.options import setting

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 5001
DEFAULT_QUEUE = 32


class Serving(Struct, frozen=True, kw_only=True, omit_defaults=True):
    host: Annotated[
        str | None,
        setting("Address", "0.0.0.0 lets other computers in, and needs a key.", "--host"),
    ] = None
    port: Annotated[
        Annotated[int, Meta(ge=0, le=65535)] | None,
        setting("Port", "0 takes any that is free.", "--port"),
    ] = None
    queue: Annotated[
        Annotated[int, Meta(ge=1, le=256)] | None,
        setting("Queue", "The most requests at once; any more are refused.", "--queue"),
    ] = None
    origins: Annotated[
        tuple[str, ...],
        setting(
            "Web pages",
            "Origins whose pages may call the server, such as http://localhost:8000.",
            "--allow-origin",
        ),
    ] = ()
    names: Annotated[
        tuple[str, ...],
        setting("Other names", "Names that programs reach this computer by.", "--allow-host"),
    ] = ()
    ignored_fields: Annotated[
        tuple[str, ...],
        setting(
            "Ignored fields", "Request fields to drop instead of refusing them.", "--ignore-field"
        ),
    ] = ()
