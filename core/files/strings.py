"""GGUF's arrays of strings, which fill most of a header and are seldom needed."""

import mmap
import struct
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import overload

import numpy as np
from numpy.typing import NDArray

Buffer = bytes | mmap.mmap
_LENGTH = struct.Struct("<Q")
# Any larger, and the allocator returns a scan's arrays to the system and faults them in again.
_SCAN_BYTES = 120 * 1024
_FEW_STEPS, _MANY_STEPS = 16, 1024


def _length_places() -> NDArray[np.int8]:
    """A short length is one byte that is not zero and seven that are.

    For each pattern of zeros in 16 bytes, this says where in the first 8 one starts, or -1.
    """
    patterns = np.arange(1 << 16)
    places = np.full(1 << 16, -1, np.int8)
    for place in range(8):
        places[(patterns >> place) & 0xFF == 1] = place
    return places


_LENGTH_PLACES = _length_places()


class StringArray(Sequence[str]):
    """Decoded on first use; its length is known without that."""

    def __init__(self, buffer: Buffer, start: int, end: int, count: int) -> None:
        self._buffer, self._start, self._end, self._count = buffer, start, end, count

    def raw(self) -> list[bytes]:
        """The strings as stored, whether or not they are valid UTF-8."""
        data = self._buffer[self._start : self._end]
        length_at = _LENGTH.unpack_from
        strings = []
        end = 0
        for _ in range(self._count):
            start = end + 8
            end = start + length_at(data, end)[0]
            strings.append(data[start:end])
        return strings

    @cached_property
    def _strings(self) -> list[str]:
        return [string.decode(errors="replace") for string in self.raw()]

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[str]:
        return iter(self._strings)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        return self._strings[index]


def skip_strings(buffer: Buffer, position: int, count: int, limit: int) -> int:
    """Where `count` length-prefixed strings end; some place past `limit` if they do not fit."""
    steps = _FEW_STEPS
    while count:
        steps = min(count, steps)
        for _ in range(steps):
            if position + 8 > limit:
                return position + 8
            position += 8 + _LENGTH.unpack_from(buffer, position)[0]
        count -= steps
        if count and position + 16 <= limit:
            # No string that a scan skips takes more than 8 + 255 bytes.
            size = min(_SCAN_BYTES, limit - position, count * 263)
            skipped, length = _scan_short_strings(buffer, position, size, count)
            count -= skipped
            position += length
            # Where scans keep failing, as in a stretch of zeros, they would take all the time.
            steps = _FEW_STEPS if skipped > _MANY_STEPS else min(2 * steps, _MANY_STEPS)
    return position


def _scan_short_strings(buffer: Buffer, position: int, size: int, most: int) -> tuple[int, int]:
    """The number and total size of the strings of 1 to 255 bytes that come next.

    Stepping through a large vocabulary in Python takes 50 ms. This finds everything that looks
    like a length at once, and believes it for as long as each string ends where the next begins.
    """
    data = np.frombuffer(buffer, np.uint8, size - size % 8, position)
    nonzero = np.packbits(data, bitorder="little")
    windows = np.ndarray(len(nonzero) - 1, "<u2", nonzero, strides=(1,))
    places = _LENGTH_PLACES.take(windows)
    words = np.flatnonzero(places >= 0)[:most]
    starts = words * 8 + places.take(words)
    if len(starts) == 0 or starts[0] != 0:
        return 0, 0
    ends = starts + data.take(starts)
    ends += 8
    breaks = np.flatnonzero(ends[:-1] != starts[1:])
    last = int(breaks[0]) if len(breaks) else len(starts) - 1
    return last + 1, int(ends[last])
