"""Writes a file whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from core.errors import IngleError


@contextmanager
def written_whole(path: Path) -> Iterator[BinaryIO]:
    """What is written takes the place of `path` only once the block has ended well."""
    if path.exists() and not path.is_file():
        raise IngleError(f"{path} cannot be written: it is not an ordinary file.")
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise IngleError(f"{path} cannot be written: {error.strerror}.") from error
    finally:
        with suppress(OSError):
            partial.unlink()
