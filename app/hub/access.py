"""Which hub is asked, and with what token.

A token is kept in the system's keyring under its hub's address, so a mirror never gets the one
for Hugging Face. The keyring and the hub's client are slow to load and can block: use a worker.
"""

from __future__ import annotations

from contextlib import closing, suppress
from typing import TYPE_CHECKING

from app import addresses, keys
from app.settings import Settings, SettingsStore
from app.storage.database import Database
from core.errors import IngleError

if TYPE_CHECKING:
    from core.hub.client import Hub


def checked_address(typed: str | None) -> str | None:
    if not typed:
        return None
    address = typed if "://" in typed else f"https://{typed}"
    if not addresses.is_plain(address):
        raise IngleError(
            "A hub's address looks like https://example.org, with no password or query in it."
        )
    return address.rstrip("/")


def hub_address(settings: Settings) -> str:
    from huggingface_hub import constants

    return settings.network.hub_address or constants.ENDPOINT


def connect(settings: Settings) -> Hub:
    """Asks nothing of the hub yet."""
    from core.hub.client import Hub

    address, token = hub_address(settings), None
    # Reading can make the system ask for a password, so it is tried only where there is a token.
    if address in settings.hubs_with_tokens:
        # Public models need none, and the refusal of any other says that none was sent.
        with suppress(IngleError):
            token = keys.read(address)
    return Hub(address, token)


def connect_as_stored() -> Hub:
    with closing(Database()) as database:
        return connect(SettingsStore(database).current)


def save_token(address: str, token: str) -> None:
    keys.require_plain(token, "an access token")
    if addresses.can_be_overheard(address):
        raise IngleError("Anyone on the network could read a token sent to an http:// address.")
    try:
        keys.save(address, token)
    except keys.NoKeyringError as error:
        raise IngleError(f"{error} Or set the HF_TOKEN environment variable.") from None


def remove_token(address: str) -> None:
    keys.remove(address)
