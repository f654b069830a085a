"""Products with more tokens: one span of some rows is decoded into a panel, which stays in the
first-level cache while every token passes by.

A panel is [group][vector of rows][operand]. The closing operands follow as a ninth group.
"""

from core.cpu.compiler.control import Int, Number, Variable, loop, tier, when
from core.cpu.compiler.kernel import vector_kernel
from core.cpu.compiler.memory import CACHE_LINE, FloatPointer, Pointer
from core.cpu.compiler.tiers import Tier
from core.cpu.compiler.vectors import Floats
from core.cpu.decoders import coding_of, decode
from core.cpu.decoders.block import Coding
from core.cpu.geometry import GROUP, SPAN, Packing
from core.cpu.kernels.arithmetic import ARITHMETIC, Operands, short_run
from core.cpu.kernels.direct import lane_offsets, prefetch_share
from core.weights import WeightType, row_bytes

_VECTORS = 2
_CLOSING = SPAN // GROUP


def panel_rows(on: Tier) -> int:
    return _VECTORS * on.lanes


def _tile_sizes(coding: Coding) -> tuple[int, ...]:
    """In tokens. Runs of two take more registers for the codes."""
    return (5, 4, 2) if short_run(coding) == 2 else (6, 4, 2)


class _Panel:
    def __init__(self, start: FloatPointer, packing: Packing, coding: Coding) -> None:
        self._start, self._operands = start, ARITHMETIC[packing].operand_count(coding)

    def place(self, group: Number, vector: Number, operand: int) -> Pointer:
        index = (group * _VECTORS + vector) * self._operands + operand
        return self._start + index * tier().lanes

    def rows(self, group: Number) -> list[Operands]:
        def of_vector(vector: int) -> Operands:
            return lambda operand: self.place(group, vector, operand).words()

        return [of_vector(vector) for vector in range(_VECTORS)]


@vector_kernel
def fill_panel(
    start: FloatPointer,
    weights: Pointer,
    stride: Int,
    rows: Int,
    columns: Int,
    ahead: Pointer,
    *,
    kind: WeightType,
) -> None:
    """`ahead` is how far the fetching of the next chunk's weights has come."""
    lanes, coding, packing = tier().lanes, coding_of(kind, tier()), Packing.of(kind)
    panel, arithmetic = _Panel(start, packing, coding), ARITHMETIC[packing]
    for vector in loop(_VECTORS):
        offsets, groups = lane_offsets(vector * lanes, rows, stride), []
        for index, group in decode(kind, weights, offsets, columns):
            prefetch_share(kind, ahead + vector * (lanes * row_bytes(kind, SPAN)), index)
            for number, operand in enumerate(arithmetic.operands(coding, group)):
                panel.place(index, vector, number).write(operand.value)
            groups.append(group)
        for number, operand in enumerate(arithmetic.closing_operands(groups)):
            panel.place(_CLOSING, vector, number).write(operand.value)


@vector_kernel
def multiply_panel(
    sums: FloatPointer,
    sums_stride: Int,
    start: FloatPointer,
    columns: Int,
    packed: Pointer,
    count: Int,
    first_column: Int,
    *,
    packing: Packing,
    coding: Coding,
) -> None:
    """Add to sums[vector of rows][token], which the first span clears."""
    panel, done, sizes = _Panel(start, packing, coding), Variable(Int.of(0)), _tile_sizes(coding)
    with when(first_column < 1):
        for row in loop(count + 1):
            for vector in range(_VECTORS):
                (sums + sums_stride * vector + row * tier().lanes).store(Floats.full(0))
    for tokens in sizes:
        # An odd count is rounded up.
        for first in loop(count - (tokens - 2), done.now, tokens):
            inputs = [packed + (first + token) * packing.value for token in range(tokens)]
            arithmetic = ARITHMETIC[packing](coding, _VECTORS, inputs)
            for group in loop(columns // GROUP):
                if tokens == sizes[0]:
                    _prefetch_inputs(inputs[-1] + packing.value, tokens * packing.value, group)
                arithmetic.add_group(group, panel.rows(group))
            results = arithmetic.close(panel.rows(_CLOSING))
            for (token, vector), result in zip(arithmetic.cells, results, strict=True):
                place = sums + sums_stride * vector + (first + token) * tier().lanes
                place.store(place.load() + result)
            done.now = first + tokens


def _prefetch_inputs(following: Pointer, size: int, group: Int) -> None:
    share = size * GROUP // SPAN
    for line in range(0, share, CACHE_LINE):
        (following + group * share + line).prefetch()
