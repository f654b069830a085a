"""Secrets, which are kept in the system's keyring and nowhere else.

The keyring is slow to load and can block: use a worker.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from core.errors import IngleError

if TYPE_CHECKING:
    from keyring.backend import KeyringBackend

_SERVICE = "Ingle"


class NoKeyringError(IngleError):
    pass


def require_plain(secret: str, what: str = "a key") -> None:
    """It has to go into a header."""
    if not re.fullmatch(r"[!-~]+", secret):
        raise IngleError(f"That is not {what}, which has no spaces or accents.")


def read(name: str) -> str | None:
    with _keyring() as keyring:
        return keyring.get_password(_SERVICE, name)


def save(name: str, secret: str) -> None:
    with _keyring() as keyring:
        keyring.set_password(_SERVICE, name, secret)


def remove(name: str) -> None:
    with _keyring() as keyring:
        if keyring.get_password(_SERVICE, name) is not None:
            keyring.delete_password(_SERVICE, name)


@contextmanager
def _keyring() -> Iterator[KeyringBackend]:
    import keyring

    try:
        chosen = keyring.get_keyring()
        best = getattr(chosen, "backends", [chosen])[0]
        # Under 1 are the library's stand-ins, and add-ons that keep passwords in a file.
        usable = best.priority >= 1
        if usable:
            yield best
    except Exception as error:  # Each system's keyring has errors of its own.
        raise IngleError("The keyring cannot be used. Unlock it and try again.") from error
    if not usable:
        raise NoKeyringError(
            "This computer has no keyring, and Ingle keeps a secret nowhere else. Install one, "
            "such as GNOME Keyring or KWallet."
        )
