"""A model on its way into a GGUF, whatever it was read from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGUFValue
from numpy.typing import NDArray

from core.weights import Tensor, WeightType

# Small enough that a chunk's temporary arrays stay in a core's cache.
_CHUNK_WEIGHTS = 1 << 18


@dataclass(frozen=True)
class SourceTensor:
    name: str
    shape: tuple[int, ...]
    plain_type: WeightType
    """The type it is written in if it is not of a kind that is quantized."""
    parts: Sequence[Tensor]
    """Their rows follow each other: a checkpoint has a tensor for each expert."""
    row_order: NDArray[np.intp] | None = None

    def chunks(self) -> Iterator[Tensor]:
        for part in self.parts:
            rows = part.data.reshape(-1, part.data.shape[-1])
            step = max(1, _CHUNK_WEIGHTS // part.columns)
            for start in range(0, len(rows), step):
                span = slice(start, start + step)
                data = rows[span] if self.row_order is None else rows[self.row_order[span]]
                yield Tensor(self.name, part.type, (len(data), part.columns), data)


@dataclass(frozen=True)
class Source:
    metadata: dict[str, GGUFValue]
    tensors: list[SourceTensor]
    files: list[Path]

    @property
    def architecture(self) -> str:
        return str(self.metadata["general.architecture"].value)

    def largest(self, key: str) -> int:
        """One of the architecture's counts, which may be given per layer; 0 if absent."""
        entry = self.metadata.get(f"{self.architecture}.{key}")
        values: list[Any] = np.ravel(entry.value).tolist() if entry else []
        return max((value for value in values if isinstance(value, int)), default=0)
