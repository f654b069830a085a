"""Tensors as they lie in a model file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import gguf
import numpy as np
from numpy.typing import NDArray

WeightType = gguf.GGMLQuantizationType
Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]

_TYPE_NAMES = """
    F32 F16 BF16 Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS
    IQ3_S IQ3_XXS IQ2_S IQ2_XS IQ2_XXS IQ1_S IQ1_M MXFP4 NVFP4 TQ1_0 TQ2_0
"""


def type_named(name: str) -> WeightType:
    return gguf.GGMLQuantizationType[name.upper()]


WEIGHT_TYPES = tuple(map(type_named, _TYPE_NAMES.split()))
"""The types that every back end decodes."""


def block_width(kind: WeightType) -> int:
    """How many weights one quantization block holds."""
    return gguf.GGML_QUANT_SIZES[kind][0]


def row_bytes(kind: WeightType, columns: int) -> int:
    width, size = gguf.GGML_QUANT_SIZES[kind]
    return columns // width * size


@dataclass(frozen=True, eq=False)
class Tensor:
    """A view of quantized rows; it copies nothing, and is hashed by identity."""

    name: str
    type: WeightType
    shape: tuple[int, ...]
    """Slowest first: (columns,), (rows, columns) or (experts, rows, columns)."""
    data: Bytes
    """Shaped (*shape[:-1], bytes in a row). A slice keeps its parent's strides."""
    period: int = 0
    """If set, rows repeat after this many, which spares the reference most of its work."""

    @classmethod
    def from_floats(cls, name: str, values: NDArray[np.floating]) -> "Tensor":
        floats = np.ascontiguousarray(values, np.float32)
        return cls(name, WeightType.F32, floats.shape, floats.view(np.uint8))

    @property
    def rows(self) -> int:
        return self.shape[-2]

    @property
    def columns(self) -> int:
        return self.shape[-1]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stored_bytes(self) -> int:
        return row_bytes(self.type, self.size)

    def slice_rows(self, start: int, stop: int) -> "Tensor":
        """Those rows, of every expert."""
        shape = (*self.shape[:-2], stop - start, self.columns)
        return Tensor(self.name, self.type, shape, self.data[..., start:stop, :])

    def slice_columns(self, start: int, stop: int) -> "Tensor":
        """The bounds must lie between quantization blocks."""
        data = self.data[..., row_bytes(self.type, start) : row_bytes(self.type, stop)]
        return Tensor(self.name, self.type, (*self.shape[:-1], stop - start), data)

    def expert(self, index: int) -> "Tensor":
        return Tensor(self.name, self.type, self.shape[1:], self.data[index])

    def to_floats(self) -> Floats:
        floats: Floats = gguf.dequantize(np.ascontiguousarray(self.data), self.type)
        return floats.reshape(self.shape)


class Joined(Tensor):
    """Slices laid side by side. Plans need only its shape, so it is copied when first read."""

    _pieces: Sequence[Tensor]
    _axis: int

    def __init__(self, pieces: Sequence[Tensor], axis: int) -> None:
        shape = list(pieces[0].shape)
        shape[axis] = sum(piece.shape[axis] for piece in pieces)
        described = {"name": pieces[0].name, "type": pieces[0].type, "shape": tuple(shape)}
        vars(self).update(described, _pieces=pieces, _axis=axis)

    @cached_property
    def data(self) -> Bytes:
        return np.concatenate([piece.data for piece in self._pieces], self._axis)

    def release(self) -> None:
        """Drop the copy, once a GPU has its own."""
        vars(self).pop("data", None)
