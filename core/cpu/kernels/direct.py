"""Kernels that use weights as they are decoded: products with up to four tokens, and embeddings."""

from collections.abc import Iterator, Sequence

from core.backend import round_up
from core.cpu.compiler.control import Int, Number, Variable, loop, tier
from core.cpu.compiler.kernel import vector_kernel
from core.cpu.compiler.memory import CACHE_LINE, FloatPointer, IntPointer, Pointer, Strip
from core.cpu.compiler.vectors import Floats, Words
from core.cpu.decoders import coding_of, decode
from core.cpu.decoders.block import Coding, Group
from core.cpu.geometry import GROUP, SPAN, Packing
from core.cpu.kernels.arithmetic import ARITHMETIC
from core.weights import WeightType, row_bytes


def lane_offsets(first: Number, rows: Int, stride: Int) -> list[Int]:
    """Of a vector of rows. Lanes past the last row repeat it."""
    return [(rows - 1).at_most(first + lane) * stride for lane in range(tier().lanes)]


def prefetch_share(kind: WeightType, ahead: Pointer, group: Number) -> None:
    """Fetch as many bytes as a group of a vector of rows uses up, so that memory streams evenly."""
    share = tier().lanes * row_bytes(kind, SPAN) * GROUP // SPAN
    if isinstance(group, int):
        first = round_up(group * share, CACHE_LINE)
        lines = [ahead + line for line in range(first, (group + 1) * share, CACHE_LINE)]
    else:
        lines = [ahead + group * share + line for line in range(0, share, CACHE_LINE)]
    for line in lines:
        line.prefetch(level=2)


@vector_kernel
def multiply_directly(
    sums: FloatPointer,
    sums_stride: Int,
    weights: Pointer,
    stride: Int,
    rows: Int,
    columns: Int,
    packed: Pointer,
    span_stride: Int,
    *,
    kind: WeightType,
    tokens: int,
) -> None:
    """Set sums[vector of rows][token]."""
    lanes, span_bytes, packing = tier().lanes, row_bytes(kind, SPAN), Packing.of(kind)
    for first in loop(rows, step=lanes):
        offsets = lane_offsets(first, rows, stride)
        totals = [Variable(Floats.full(0)) for _ in range(tokens)]
        for span in loop(columns.round_up(SPAN) // SPAN):
            inputs = [
                packed + span * span_stride + token * packing.value for token in range(tokens)
            ]
            arithmetic = ARITHMETIC[packing](coding_of(kind, tier()), 1, inputs)
            start, groups = weights + span * span_bytes, []
            ahead = weights + (first + lanes) * stride + span * (lanes * span_bytes)
            for index, group in decode(kind, start, offsets, columns - span * SPAN):
                prefetch_share(kind, ahead, index)
                arithmetic.add_group(
                    index, [arithmetic.operands(arithmetic.coding, group).__getitem__]
                )
                groups.append(group)
            results = arithmetic.close([arithmetic.closing_operands(groups).__getitem__])
            for total, result in zip(totals, results, strict=True):
                total.now += result
        for token, total in enumerate(totals):
            (sums + first // lanes * sums_stride + token * lanes).store(total.now)


def _weights_of(coding: Coding, group: Group) -> Iterator[Floats]:
    """Those of the first lane's row, in order, a vector at a time."""

    def of_part(units: Sequence[Floats], multipliers: Sequence[Words], part: int) -> Floats:
        return (units[0] * multipliers[part].to_floats() if multipliers else units[part]).pick([0])

    for start in range(0, GROUP, tier().lanes):
        columns, part = range(start, start + tier().lanes), start * coding.parts // GROUP
        if not group.scales:
            yield Words.of_firsts([group.codes[column] for column in columns]).as_floats()
            continue
        words = Words.of_firsts([group.codes[column // 4] for column in columns])
        tops = words << Words.constant([24 - 8 * (column % 4) for column in columns])
        scale = of_part(group.scales, group.multipliers, part)
        if coding.signed:
            yield tops.signed_byte(3).to_floats() * scale
        else:
            offset = of_part(group.offsets, group.offset_multipliers, part)
            yield tops.byte(3).to_floats().times_plus(scale, offset)


@vector_kernel
def embed(
    chunk: Int,
    out: FloatPointer,
    ids: IntPointer,
    table: Pointer,
    stride: Int,
    width: Int,
    scale: Floats,
    *,
    kind: WeightType,
) -> None:
    lanes, ragged = tier().lanes, Packing.of(kind) is Packing.FLOATS
    for start in loop(width, step=SPAN):
        span = table + ids[chunk] * stride + start // SPAN * row_bytes(kind, SPAN)
        for index, group in decode(kind, span, [0] * lanes, width.round_up(GROUP) - start):
            column = start + index * GROUP
            for weights in _weights_of(coding_of(kind, tier()), group):
                strip = Strip(column, width - column if ragged else None)
                strip.store(out + chunk * width, weights * scale)
                column += lanes
