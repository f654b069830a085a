"""The arithmetic of every product: a group of columns, for some vectors of rows and some tokens."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from core.cpu.compiler.bytewise import DotProduct, products_in_short_sum
from core.cpu.compiler.control import Variable, tier
from core.cpu.compiler.memory import FloatPointer, Pointer
from core.cpu.compiler.vectors import Floats, Words
from core.cpu.decoders.block import Coding
from core.cpu.geometry import GROUP, HALF_SUMS_AT, SCALE_AT, SUM_AT


class SumInMemory:
    """Like a `Variable`, for when the registers are needed for other things."""

    def __init__(self, place: FloatPointer) -> None:
        self._place = place

    @property
    def now(self) -> Floats:
        return self._place.load()

    @now.setter
    def now(self, new: Floats) -> None:
        self._place.store(new)


Tile = Sequence[Sequence[Variable[Floats] | SumInMemory]]
"""Running sums, by token and then by vector of rows."""


class Weights(Protocol):
    """A `Group`, or one that is loaded from memory as its parts are asked for."""

    @property
    def codes(self) -> Iterable[Words]: ...

    @property
    def scales(self) -> Sequence[Floats]: ...

    @property
    def offsets(self) -> Sequence[Floats]: ...


def add_group(
    coding: Coding, rows: Sequence[Weights], inputs: Sequence[Pointer], tile: Tile
) -> None:
    """`inputs` points at each token's packed group."""
    columns = zip(*(weights.codes for weights in rows), strict=True)
    if coding.floating:
        _add_floats(columns, inputs, tile)
        return
    for part in range(coding.scales):
        dots = _dot_products(coding, columns, inputs, part, len(rows))
        scales = [weights.scales[part] for weights in rows]
        offsets = [] if coding.signed else [weights.offsets[part] for weights in rows]
        sum_at = SUM_AT if coding.scales == 1 else HALF_SUMS_AT + 4 * part
        for packed, token_dots, sums in zip(inputs, dots, tile, strict=True):
            input_scale, input_sum = (
                (packed + at).to(FloatPointer)[0] for at in (SCALE_AT, sum_at)
            )
            for row, total in enumerate(sums):
                before = offsets[row].times_plus(input_sum, total.now) if offsets else total.now
                dot = token_dots[row].total().to_floats()
                total.now = dot.times_plus(scales[row] * input_scale, before)


def _dot_products(
    coding: Coding,
    columns: Iterator[Sequence[Words]],
    inputs: Sequence[Pointer],
    part: int,
    vectors: int,
) -> list[list[DotProduct]]:
    words = GROUP // 4 // coding.scales
    short_sum = 1 if coding.largest > 128 else min(words, products_in_short_sum(coding.largest))
    dots = [[DotProduct(short_sum, coding.signed) for _ in range(vectors)] for _ in inputs]
    for word in range(part * words, (part + 1) * words):
        codes = next(columns)
        for packed, token_dots in zip(inputs, dots, strict=True):
            four_inputs = (packed + 4 * word).words(1).stretch()
            for dot, row_codes in zip(token_dots, codes, strict=True):
                dot.add(row_codes, four_inputs)
    return dots


def _add_floats(columns: Iterator[Sequence[Words]], inputs: Sequence[Pointer], tile: Tile) -> None:
    # One sum alone would wait for each multiply-add in turn; starting afresh lets groups overlap.
    alone = len(tile) == len(tile[0]) == 1
    partial = [[Variable(Floats.full(0, tier().lanes))]] if alone else tile
    for column, weights in enumerate(columns):
        for packed, sums in zip(inputs, partial, strict=True):
            x = packed.to(FloatPointer)[column]
            for total, bits in zip(sums, weights, strict=True):
                total.now = bits.as_floats().times_plus(x, total.now)
    if alone:
        tile[0][0].now += partial[0][0].now
