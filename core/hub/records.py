"""What the hub tells of its repositories. Unlike its client, these are quick to import."""

import re
from typing import Annotated

from msgspec import Meta, Struct

# The hub's own rule: a name starts and ends with a letter or a digit, and has no ".." or "--".
_NAME = r"(?![\w.-]*(?:\.\.|--))\w(?:[\w.-]{0,94}\w)?"
_REPOSITORY = re.compile(f"{_NAME}/{_NAME}", re.ASCII)
Size = Annotated[int, Meta(ge=0, le=2**50)]


def is_repository(text: str) -> bool:
    return bool(_REPOSITORY.fullmatch(text))


class Found(Struct, frozen=True):
    """A search result, under the hub's own field names."""

    id: str
    downloads: Size = 0
    likes: Size = 0
    gated: bool | str = False
    private: bool = False
    pipeline_tag: str | None = None


class RemoteFile(Struct, frozen=True):
    repository: str
    commit: str
    path: str
    """Chosen by a stranger: not fit to show or to save under as it is."""
    size: int
    checksum: str | None
    """In hexadecimal. The hub masks those of a gated repository from people without access."""
    in_git: bool = False
    """Small files have Git's hash of them; the others, a plain SHA-256."""
