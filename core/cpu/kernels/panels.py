"""Products with many tokens: a span of some rows is decoded once, into a panel that stays in the
first-level cache while every token passes by. A panel is [group][vector of rows][part]."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain

from core.cpu.compiler.control import Int, Variable, loop, tier, when
from core.cpu.compiler.kernel import vector_kernel
from core.cpu.compiler.memory import CACHE_LINE, FloatPointer, Pointer
from core.cpu.compiler.tiers import Tier
from core.cpu.compiler.vectors import Floats, Words
from core.cpu.decoders import block_bytes, block_columns, coding_of, decode
from core.cpu.decoders.block import Coding, Group
from core.cpu.geometry import GROUP, SPAN, packed_group_bytes, packed_span_bytes
from core.cpu.kernels.direct import lane_offsets
from core.cpu.kernels.tiles import SumInMemory, Tile, add_group
from core.weights import WeightType, row_bytes


def tile_shape(coding: Coding, on: Tier) -> tuple[int, int]:
    """The vectors of rows and the tokens whose sums the registers hold."""
    if on.registers == 32:
        return (4, 6) if coding.floating else (2, 6)
    return (2, 6) if coding.floating else (2, 4)


def _code_vectors(coding: Coding) -> int:
    return GROUP if coding.floating else GROUP // 4


@dataclass(frozen=True)
class StoredGroup:
    coding: Coding
    start: FloatPointer

    @classmethod
    def within(cls, panel: FloatPointer, coding: Coding, index: Int) -> "StoredGroup":
        size = _code_vectors(coding) + 2 * coding.scales
        return cls(coding, panel + index * (size * tier().lanes))

    @property
    def codes(self) -> Iterator[Words]:
        return (self._part(index).words() for index in range(_code_vectors(self.coding)))

    @property
    def scales(self) -> list[Floats]:
        return self._floats(_code_vectors(self.coding))

    @property
    def offsets(self) -> list[Floats]:
        return self._floats(_code_vectors(self.coding) + self.coding.scales)

    def store(self, group: Group) -> None:
        for index, vector in enumerate([*group.codes, *group.scales, *group.offsets]):
            self._part(index).write(vector.value)

    def _part(self, index: int) -> FloatPointer:
        return self.start + index * tier().lanes

    def _floats(self, first: int) -> list[Floats]:
        return [self._part(first + index).load() for index in range(self.coding.scales)]


@vector_kernel
def fill_panel(
    panel: FloatPointer, weights: Pointer, stride: Int, rows: Int, columns: Int, *, kind: WeightType
) -> None:
    coding, lanes = coding_of(kind, tier()), tier().lanes
    vectors, _ = tile_shape(coding, tier())
    for vector in loop(vectors):
        offsets = lane_offsets(vector * lanes, rows, stride)
        for offset in offsets:
            for line in range(0, row_bytes(kind, SPAN), CACHE_LINE):
                (weights + offset + row_bytes(kind, SPAN) + CACHE_LINE + line).prefetch(2)
        for block in loop(columns // block_columns(kind)):
            start = weights + block * block_bytes(kind)
            index = block * (block_columns(kind) // GROUP)
            for group in decode(kind, [start + offset for offset in offsets]):
                StoredGroup.within(panel, coding, index * vectors + vector).store(group)
                index += 1


@vector_kernel
def multiply_panel(
    sums: FloatPointer,
    sums_stride: Int,
    panel: FloatPointer,
    columns: Int,
    packed: Pointer,
    count: Int,
    continuing: Int,
    *,
    coding: Coding,
) -> None:
    """Set sums[vector of rows][token], or add to them if `continuing`."""
    vectors, tokens = tile_shape(coding, tier())
    group_bytes, token_bytes = (
        packed_group_bytes(coding.floating),
        packed_span_bytes(coding.floating),
    )
    for first in loop(count, step=tokens):
        places = [
            [
                sums + sums_stride * vector + (first + token) * tier().lanes
                for vector in range(vectors)
            ]
            for token in range(tokens)
        ]
        with when(continuing < 1):
            for place in chain(*places):
                place.store(Floats.full(0))
        with _sums_at(places, coding.floating or tier().registers == 32) as tile:
            for group in loop(columns // GROUP):
                rows = [
                    StoredGroup.within(panel, coding, group * vectors + v) for v in range(vectors)
                ]
                start = packed + first * token_bytes + group * group_bytes
                add_group(
                    coding, rows, [start + each * token_bytes for each in range(tokens)], tile
                )


@contextmanager
def _sums_at(places: Sequence[Sequence[FloatPointer]], in_registers: bool) -> Iterator[Tile]:
    if not in_registers:
        yield [[SumInMemory(place) for place in row] for row in places]
        return
    tile = [[Variable(place.load()) for place in row] for row in places]
    yield tile
    for place, total in zip(chain(*places), chain(*tile), strict=True):
        place.store(total.now)
