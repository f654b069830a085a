"""The header of one GGUF file, read without trusting any count or length in it."""

import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gguf import GGUF_DEFAULT_ALIGNMENT, GGUFValueType

from core.errors import ModelFileError
from core.files.signatures import MAGIC, describe_other_format
from core.files.strings import Buffer, StringArray, skip_strings

MAX_HEADER_BYTES = 256 * 2**20
MAX_TENSORS = 100_000
MAX_KEYS = 100_000
_MAX_DIMENSIONS = 4

_NUMBERS = {
    GGUFValueType.UINT8: struct.Struct("<B"),
    GGUFValueType.INT8: struct.Struct("<b"),
    GGUFValueType.UINT16: struct.Struct("<H"),
    GGUFValueType.INT16: struct.Struct("<h"),
    GGUFValueType.UINT32: struct.Struct("<I"),
    GGUFValueType.INT32: struct.Struct("<i"),
    GGUFValueType.UINT64: struct.Struct("<Q"),
    GGUFValueType.INT64: struct.Struct("<q"),
    GGUFValueType.FLOAT32: struct.Struct("<f"),
    GGUFValueType.FLOAT64: struct.Struct("<d"),
    GGUFValueType.BOOL: struct.Struct("<?"),
}
_UINT32 = _NUMBERS[GGUFValueType.UINT32]
_UINT64 = _NUMBERS[GGUFValueType.UINT64]
_TENSOR_LAYOUTS = [struct.Struct(f"<{count}QIQ") for count in range(_MAX_DIMENSIONS + 1)]


class HeaderCutShort(ModelFileError):
    """The bytes ended before the header did."""


class TensorInfo(NamedTuple):
    name: str
    type_id: int
    shape: tuple[int, ...]
    """Slowest first, which is the reverse of the file's order."""
    offset: int
    """From the start of the data."""


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    """Numbers, strings, NumPy arrays of numbers and `StringArray`s."""
    value_types: dict[str, GGUFValueType]
    """How each value is stored; for an array, its items."""
    tensors: list[TensorInfo]
    data_start: int


def read_header(buffer: Buffer, name: str) -> Header:
    """`name` is what error messages call the file."""
    if buffer[:4] != MAGIC[: len(buffer)]:
        raise ModelFileError(f"{name} {describe_other_format(buffer[:256])}")
    return _Reader(buffer, name).header()


def damaged(name: str, detail: str) -> ModelFileError:
    return ModelFileError(f"{name} is damaged: {detail}.")


class _Reader:
    def __init__(self, buffer: Buffer, name: str) -> None:
        self._buffer = buffer
        self._name = name
        self._limit = min(len(buffer), MAX_HEADER_BYTES)
        self._position = len(MAGIC)

    def header(self) -> Header:
        self._check_version(self._number(_UINT32))
        tensor_count = self._count("tensors", MAX_TENSORS)
        key_count = self._count("keys", MAX_KEYS)
        metadata: dict[str, Any] = {}
        value_types = {}
        for _ in range(key_count):
            key = self._string()
            if key in metadata:
                raise damaged(self._name, f"it has the key {key[:80]!r} twice")
            value_types[key], metadata[key] = self._value()
        tensors = [self._tensor() for _ in range(tensor_count)]
        alignment = metadata.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
        if type(alignment) is not int or alignment < 1 or alignment & (alignment - 1):
            raise damaged(self._name, "its alignment is not a power of two")
        return Header(metadata, value_types, tensors, self._position + -self._position % alignment)

    def _check_version(self, version: int) -> None:
        if version in (2 << 24, 3 << 24):
            raise ModelFileError(
                f"{self._name} is a big-endian GGUF file, made for another kind of computer."
            )
        if version not in (2, 3):
            raise ModelFileError(
                f"{self._name} is a GGUF file of version {version}. Ingle reads versions 2 and 3."
            )

    def _count(self, what: str, most: int) -> int:
        count: int = self._number(_UINT64)
        if count > most:
            raise ModelFileError(
                f"{self._name} claims {count:,} {what}, past the limit of {most:,}. "
                "It may be damaged."
            )
        return count

    def _advance(self, size: int) -> int:
        """Moves past `size` bytes and says where they start."""
        start = self._position
        self._position += size
        if self._position <= self._limit:
            return start
        if self._position > MAX_HEADER_BYTES:
            raise ModelFileError(
                f"{self._name} claims a header past the limit of {MAX_HEADER_BYTES >> 20} MB. "
                "It may be damaged."
            )
        raise HeaderCutShort(
            f"{self._name} is incomplete: it ends inside its header, after "
            f"{len(self._buffer):,} bytes. Download it again."
        )

    def _number(self, layout: struct.Struct) -> Any:
        return layout.unpack_from(self._buffer, self._advance(layout.size))[0]

    def _string(self) -> str:
        start = self._advance(self._number(_UINT64))
        return self._buffer[start : self._position].decode(errors="replace")

    def _value_type(self) -> GGUFValueType:
        type_id = self._number(_UINT32)
        try:
            return GGUFValueType(type_id)
        except ValueError:
            raise damaged(self._name, f"its header has a value of unknown type {type_id}") from None

    def _value(self) -> tuple[GGUFValueType, Any]:
        kind = self._value_type()
        if kind is GGUFValueType.ARRAY:
            item_kind = self._value_type()
            return item_kind, self._array(item_kind, self._number(_UINT64))
        if kind is GGUFValueType.STRING:
            return kind, self._string()
        return kind, self._number(_NUMBERS[kind])

    def _array(self, kind: GGUFValueType, count: int) -> Any:
        if kind is GGUFValueType.ARRAY:
            raise damaged(self._name, "its header has an array of arrays")
        if kind is GGUFValueType.STRING:
            start = self._advance(8 * count)  # Their lengths alone must fit.
            self._advance(skip_strings(self._buffer, start, count, self._limit) - self._position)
            return StringArray(self._buffer, start, self._position, count)
        layout = _NUMBERS[kind]
        start = self._advance(layout.size * count)
        return np.frombuffer(self._buffer, layout.format, count, start)

    def _tensor(self) -> TensorInfo:
        name = self._string()
        dimensions = self._number(_UINT32)
        if dimensions > _MAX_DIMENSIONS:
            raise damaged(self._name, f"the tensor {name[:80]!r} has {dimensions} dimensions")
        layout = _TENSOR_LAYOUTS[dimensions]
        *sizes, type_id, offset = layout.unpack_from(self._buffer, self._advance(layout.size))
        return TensorInfo(name, type_id, tuple(reversed(sizes)) or (1,), offset)
