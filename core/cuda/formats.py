"""What the host must know of each weight type's form on the card (see kernels/matrix.cuh)."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import gguf.quants
import numpy as np

from core.backend import round_up
from core.weights import Tensor, WeightType

BAND = 8
TILE = 2 * BAND
CHUNK = 256
_QUARTER = CHUNK // 4


@dataclass(frozen=True)
class Format:
    file: str
    own_words: int
    shared_words: int
    table: str | None = None
    """The name by which the decoder knows the type's code book."""


FORMATS = {
    WeightType.F32: Format("types_float.cuh", 64, 0),
    WeightType.F16: Format("types_float.cuh", 32, 0),
    WeightType.BF16: Format("types_float.cuh", 32, 0),
    WeightType.Q4_0: Format("types_linear.cuh", 9, 0),
    WeightType.Q4_1: Format("types_linear.cuh", 10, 0),
    WeightType.Q5_0: Format("types_linear.cuh", 11, 0),
    WeightType.Q5_1: Format("types_linear.cuh", 12, 0),
    WeightType.Q8_0: Format("types_linear.cuh", 17, 0),
    WeightType.Q2_K: Format("types_linear.cuh", 5, 1),
    WeightType.Q3_K: Format("types_linear.cuh", 6, 4),
    WeightType.Q4_K: Format("types_linear.cuh", 8, 4),
    WeightType.Q5_K: Format("types_linear.cuh", 10, 4),
    WeightType.Q6_K: Format("types_linear.cuh", 13, 1),
    WeightType.TQ1_0: Format("types_linear.cuh", 4, 1),
    WeightType.TQ2_0: Format("types_linear.cuh", 4, 1),
    WeightType.IQ4_NL: Format("types_table.cuh", 9, 0, "IQ4_VALUES"),
    WeightType.IQ4_XS: Format("types_table.cuh", 8, 2, "IQ4_VALUES"),
    WeightType.MXFP4: Format("types_table.cuh", 8, 2, "FP4_VALUES"),
    WeightType.NVFP4: Format("types_table.cuh", 9, 0, "FP4_VALUES"),
    WeightType.IQ2_XXS: Format("types_grid.cuh", 4, 1, "IQ2_XXS_GRID"),
    WeightType.IQ2_XS: Format("types_grid.cuh", 4, 3, "IQ2_XS_GRID"),
    WeightType.IQ2_S: Format("types_grid.cuh", 5, 1, "IQ2_S_GRID"),
    WeightType.IQ3_XXS: Format("types_grid.cuh", 6, 1, "IQ3_XXS_GRID"),
    WeightType.IQ3_S: Format("types_grid.cuh", 6, 4, "IQ3_S_GRID"),
    WeightType.IQ1_S: Format("types_grid.cuh", 3, 1, "IQ1_GRID"),
    WeightType.IQ1_M: Format("types_grid.cuh", 3, 3, "IQ1_GRID"),
}


def ceil_div(count: int, size: int) -> int:
    return round_up(count, size) // size


def chunks(columns: int) -> int:
    return ceil_div(columns, CHUNK)


def packed_row_bytes(matrix: Tensor) -> int:
    form = FORMATS[matrix.type]
    own = ceil_div(matrix.columns, _QUARTER) * form.own_words
    return 4 * (own + chunks(matrix.columns) * form.shared_words)


def packed_bytes(matrix: Tensor) -> int:
    """Each expert is padded to whole tiles."""
    return math.prod(matrix.shape[:-2]) * round_up(matrix.rows, TILE) * packed_row_bytes(matrix)


@cache
def _code_book(name: str) -> list[int]:
    """A byte for each value, four to a word."""
    if name.endswith("_VALUES"):
        values = np.array(
            (gguf.quants.IQ4_NL if name == "IQ4_VALUES" else gguf.quants.MXFP4).kvalues
        )
    else:
        ternary = name == "IQ1_GRID"
        codec = gguf.quants.IQ1_S if ternary else getattr(gguf.quants, name.removesuffix("_GRID"))
        codec.init_grid()
        values = np.asarray(codec.grid) + ternary
    return list(map(int, np.asarray(values, np.int8).ravel().view("<u4")))


def _tables(kinds: Iterable[WeightType]) -> list[str]:
    return list(dict.fromkeys(table for kind in kinds if (table := FORMATS[kind].table)))


def grid_bytes(kinds: Iterable[WeightType]) -> int:
    """The shared memory that these types' grids take."""
    return sum(4 * len(_code_book(name)) for name in _tables(kinds) if name.endswith("_GRID"))


@cache
def tables_source(kinds: tuple[WeightType, ...]) -> str:
    """Defines the code books, and `LOAD_GRIDS`, which copies the large ones to shared memory."""
    lines, copies = [], []
    for name in _tables(kinds):
        words = ", ".join(map(hex, _code_book(name)))
        if name.endswith("_GRID"):
            lines += [
                f"#define {name} {name}",
                f"__device__ const __align__(16) u32 STORED_{name}[] = {{{words}}};",
                f"__shared__ __align__(16) u32 {name}[{len(_code_book(name))}];",
            ]
            copies.append(f"load_grid({name}, STORED_{name});")
        else:
            lines.append(f"#define {name} {words}")
    return "\n".join([*lines, f"#define LOAD_GRIDS() {' '.join(copies)}"])
