"""Judges a model on the hub by its headers, as the picker judges one on disk."""

from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

from core.errors import ModelFileError
from core.files.header import HeaderCutShort, read_header
from core.files.model_file import MissingFile, Shard, shard_of
from core.hub.client import Hub
from core.hub.records import RemoteFile
from core.hub.watching import Check
from core.machine import Machine
from core.summary import ModelSummary, summarize

_GROWTH_BETWEEN_TRIES = 1.2


def preview(
    hub: Hub, files: Mapping[Path, RemoteFile], machine: Machine, check: Check
) -> ModelSummary:
    """`files` are a model's parts, by the paths that they would have here."""
    starts = {path: _header_bytes(hub, file, check) for path, file in files.items()}

    def open_shard(path: Path) -> Shard:
        if path not in files:
            raise MissingFile
        return shard_of(path, starts[path], files[path].size)

    return summarize(next(iter(files)), machine, open_shard)


def _header_bytes(hub: Hub, file: RemoteFile, check: Check) -> bytes:
    """A header does not state its length: it has ended once it can be read, or refused."""
    start, next_try = bytearray(), 256.0
    with closing(hub.read(file, 0, check)) as pieces, suppress(ModelFileError):
        for piece in pieces:
            start += piece
            if len(start) >= next_try:
                next_try = len(start) * _GROWTH_BETWEEN_TRIES
                with suppress(HeaderCutShort):
                    read_header(bytes(start), "")
                    break
    return bytes(start)
