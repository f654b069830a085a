"""Kernels that use weights as they are decoded: products with a few tokens, and embeddings."""

from collections.abc import Iterator

from core.cpu.compiler.control import Int, Number, Variable, loop, tier
from core.cpu.compiler.kernel import vector_kernel
from core.cpu.compiler.memory import CACHE_LINE, FloatPointer, IntPointer, Pointer, Strip
from core.cpu.compiler.vectors import Floats, Words
from core.cpu.decoders import block_bytes, block_columns, coding_of, decode
from core.cpu.decoders.block import Coding, Group
from core.cpu.geometry import GROUP, SPAN, packed_group_bytes, packed_span_bytes
from core.cpu.kernels.tiles import SumInMemory, add_group
from core.weights import WeightType


def lane_offsets(first: Number, rows: Int, stride: Int) -> list[Int]:
    """Of a vector of rows. Lanes past the last row repeat it."""
    return [(rows - 1).at_most(first + lane) * stride for lane in range(tier().lanes)]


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
    count: Int,
    *,
    kind: WeightType,
    single: bool,
) -> None:
    """Set sums[vector of rows][token] for `count` tokens; `single` is the faster way for one."""
    coding, lanes = coding_of(kind, tier()), tier().lanes
    group_bytes, token_bytes = (
        packed_group_bytes(coding.floating),
        packed_span_bytes(coding.floating),
    )
    for first in loop(rows, step=lanes):
        offsets, out = lane_offsets(first, rows, stride), sums + first // lanes * sums_stride
        total = Variable(Floats.full(0))
        if not single:
            for token in loop(count):
                (out + token * lanes).store(Floats.full(0))
        for block in loop(columns // block_columns(kind)):
            _prefetch(weights + (first + lanes) * stride, block, kind)
            start, column = weights + block * block_bytes(kind), block * block_columns(kind)
            inputs = packed + column // SPAN * span_stride + column % SPAN // GROUP * group_bytes
            for group in decode(kind, [start + offset for offset in offsets]):
                if single:
                    add_group(coding, [group], [inputs], [[total]])
                else:
                    for token in loop(count):
                        tile = [[SumInMemory(out + token * lanes)]]
                        add_group(coding, [group], [inputs + token * token_bytes], tile)
                inputs += group_bytes
        if single:
            out.store(total.now)


def _prefetch(next_rows: Pointer, block: Int, kind: WeightType) -> None:
    """Fetch the next vector of rows from end to end, at the pace at which this one is used."""
    size = tier().lanes * block_bytes(kind)
    for line in range(0, size, CACHE_LINE):
        (next_rows + block * size + line).prefetch(2)


def _weights_of(coding: Coding, group: Group) -> Iterator[Floats]:
    """Those of the first lane's row, in order, a vector at a time."""
    lanes = tier().lanes
    for start in range(0, GROUP, lanes):
        columns = range(start, start + lanes)
        if coding.floating:
            yield Words.of_firsts([group.codes[column] for column in columns]).as_floats()
            continue
        words = Words.of_firsts([group.codes[column // 4] for column in columns])
        tops = words << Words.constant([24 - 8 * (column % 4) for column in columns])
        codes = (tops.signed_byte(3) if coding.signed else tops.byte(3)).to_floats()
        part = start * coding.scales // GROUP
        scale = group.scales[part].pick([0])
        yield (
            codes * scale
            if coding.signed
            else codes.times_plus(scale, group.offsets[part].pick([0]))
        )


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
    coding, lanes = coding_of(kind, tier()), tier().lanes
    row = table + ids[chunk] * stride
    for block in loop(width.round_up(GROUP) // block_columns(kind)):
        column = block * block_columns(kind)
        for group in decode(kind, [row + block * block_bytes(kind)] * lanes):
            for weights in _weights_of(coding, group):
                strip = Strip(column, width - column if coding.floating else None)
                strip.store(out + chunk * width, weights * scale)
                column += lanes
