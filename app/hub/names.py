"""Names on the hub are chosen by strangers. These make them safe to show and to save under."""

import hashlib
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from app.paths import models_folder
from core.hub.records import is_repository

GGUF_PATH = re.compile(
    r"(?P<stem>.+?)(?P<shard>-(?P<part>[0-9]{5})-of-(?P<parts>[0-9]{5}))?\.gguf",
    re.IGNORECASE | re.DOTALL,
)
_UNSAFE = re.compile(r"[^\w.+()-]|^\.|\.\Z")
_WINDOWS_DEVICE = re.compile(r"^(con|prn|aux|nul|com.|lpt.)(?=\.|\Z)", re.IGNORECASE)
# Together with a usual models folder, these stay within Windows' 260 characters.
_OWNER_BYTES, _REPOSITORY_BYTES, _FOLDER_BYTES, _STEM_BYTES = 24, 56, 20, 80


def printable(text: str) -> str:
    """Without line breaks, terminal codes and marks that reverse the text."""
    return "".join(each if each.isprintable() else "\ufffd" for each in text)


def fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _safe(name: str, most_bytes: int) -> str:
    """An ordinary name stays as it is. Others are marked, so that no two become one."""
    plain = _WINDOWS_DEVICE.sub(r"\1_", _UNSAFE.sub("_", name))
    if plain == name and len(name.encode()) <= most_bytes:
        return name
    mark = f"~{fingerprint(name)}"
    return plain.encode()[: most_bytes - len(mark)].decode(errors="ignore") + mark


def local_path(repository: str, path: str) -> Path:
    """Where a GGUF file of the hub is kept. The parts of a model keep their numbers."""
    parsed = GGUF_PATH.fullmatch(path)
    assert parsed
    owner, _, name = repository.partition("/")
    folder, _, stem = parsed["stem"].rpartition("/")
    return models_folder().joinpath(
        _safe(owner, _OWNER_BYTES),
        _safe(name, _REPOSITORY_BYTES),
        _safe(folder, _FOLDER_BYTES),
        f"{_safe(stem, _STEM_BYTES) or '~'}{parsed['shard'] or ''}.gguf",
    )


def parse_source(text: str) -> tuple[str, str] | None:
    """The repository and the type or file in OWNER/NAME[:TYPE], or in the address of a page."""
    page = re.fullmatch(r"(?:https://)?(?:huggingface\.co|hf\.co)(/[^/].*)", text.strip())
    named = unquote(urlsplit(page[1]).path).strip("/") if page else text.strip()
    parts = re.fullmatch(
        r"([^/:]+/[^/:]+)(?::(.*)|/(?:blob|resolve)/main/(.+)|/tree/main.*)?", named
    )
    return (parts[1], parts[2] or parts[3] or "") if parts and is_repository(parts[1]) else None
