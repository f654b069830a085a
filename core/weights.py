"""Tensors as they lie in a model file."""

import math
from dataclasses import dataclass, replace

import gguf
import numpy as np
from numpy.typing import NDArray

WeightType = gguf.GGMLQuantizationType
Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]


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

    def slice_rows(self, start: int, stop: int) -> "Tensor":
        """Those rows, of every expert."""
        shape = (*self.shape[:-2], stop - start, self.columns)
        return replace(self, shape=shape, data=self.data[..., start:stop, :])

    def expert(self, index: int) -> "Tensor":
        return replace(self, shape=self.shape[1:], data=self.data[index])

    def to_floats(self) -> Floats:
        floats: Floats = gguf.dequantize(np.ascontiguousarray(self.data), self.type)
        return floats.reshape(self.shape)
