"""Downloads files that belong together. None gets its name until all are whole and verified."""

import hashlib
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from core.errors import IngleError, NetworkError
from core.hub.records import RemoteFile
from core.progress import Report

if TYPE_CHECKING:
    from core.hub.client import Hub

DOWNLOADING = "Downloading"
_CHECKING = "Checking what is already here"
# A download must not take the last of the disk that chats are saved on.
_SPARE_BYTES = 200_000_000
_REPORT_SECONDS = 0.1
_BLOCK_BYTES = 1 << 20


def partial_path(staging: Path, file: RemoteFile) -> Path:
    """Named by content, so that a file which has changed on the hub starts afresh."""
    return staging / f"{file.checksum}.incomplete"


@contextmanager
def claimed(staging: Path, what: str) -> Iterator[None]:
    """The window and a command may want the same download. The system frees a dead one's claim."""
    import filelock

    lock = filelock.FileLock(staging.with_name(f"{staging.name}.lock"), blocking=False)
    try:
        with lock:
            staging.mkdir(exist_ok=True)
            yield
    except filelock.Timeout:
        raise IngleError(f"{what} is being downloaded already, by another Ingle.") from None
    except OSError as error:
        raise IngleError(
            f"{what} cannot be saved in {Path(error.filename or staging).parent}: "
            f"{error.strerror}. What has been downloaded is kept."
        ) from error


def download(hub: "Hub", files: Mapping[Path, RemoteFile], staging: Path, report: Report) -> None:
    """`files` are by destination. `staging` is `claimed`, and on the same disk as they."""
    for file in files.values():
        if not file.checksum:
            # A gated repository says so here.
            next(hub.read(file, 0, lambda: report(DOWNLOADING, 0, 0)), None)
            raise NetworkError(f"The hub gives no checksum for the files of {file.repository}.")
    meter = _Meter(report, sum(file.size for file in files.values()))
    missing = {path: file for path, file in files.items() if not _is_in_place(path, file, meter)}
    partials = {partial_path(staging, file): file for file in missing.values()}
    require_room(staging, sum(max(0, f.size - _size(path)) for path, f in partials.items()))
    for partial, file in partials.items():
        _fetch(hub, file, partial, meter)
    meter.tell(DOWNLOADING, surely=True)
    moved: dict[Path, Path] = {}
    for path, file in reversed(missing.items()):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = partial_path(staging, file)
        if partial in moved:  # Two names for the same content.
            shutil.copyfile(moved[partial], partial)
        moved[partial] = partial.replace(path)


class _Meter:
    def __init__(self, report: Report, total: int) -> None:
        self.done = 0
        self._report, self._total = report, total
        self._due = 0.0

    def tell(self, stage: str, surely: bool = False) -> None:
        if surely or time.monotonic() >= self._due:
            self._due = time.monotonic() + _REPORT_SECONDS
            self._report(stage, self.done, self._total)


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def require_room(folder: Path, size: int) -> None:
    free = shutil.disk_usage(folder).free
    if size and free < size + _SPARE_BYTES:
        raise IngleError(
            f"The download needs {(size + _SPARE_BYTES) / 1e9:.2f} GB more, and its disk has only "
            f"{free / 1e9:.2f} GB free. Make room, or choose a smaller model."
        )


def _hash_stored(stored: BinaryIO, file: RemoteFile, meter: _Meter) -> "hashlib._Hash":
    digest = hashlib.sha1() if len(file.checksum or "") == 40 else hashlib.sha256()
    if file.in_git:
        digest.update(b"blob %d\0" % file.size)
    stored.seek(0)
    while block := stored.read(_BLOCK_BYTES):
        digest.update(block)
        meter.done += len(block)
        meter.tell(_CHECKING)
    return digest


def _is_in_place(path: Path, file: RemoteFile, meter: _Meter) -> bool:
    if not path.is_file() or _size(path) != file.size:
        return False
    with path.open("rb") as stored:
        if _hash_stored(stored, file, meter).hexdigest() == file.checksum:
            return True
    meter.done -= file.size
    return False


def _fetch(hub: "Hub", file: RemoteFile, partial: Path, meter: _Meter) -> None:
    with partial.open("a+b") as stored:
        digest = _hash_stored(stored, file, meter)
        with closing(hub.read(file, stored.tell(), lambda: meter.tell(DOWNLOADING))) as pieces:
            for piece in pieces:
                stored.write(piece)
                digest.update(piece)
                meter.done += len(piece)
        stored.flush()
        os.fsync(stored.fileno())
    if digest.hexdigest() != file.checksum:
        partial.unlink()
        raise NetworkError(
            f"A file of {file.repository} arrived damaged: its checksum is wrong. "
            "It has been removed, so that another try fetches it afresh."
        )
