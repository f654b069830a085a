"""The input of a product, normalized and put as its kernels read it: [span][token][group]."""

from core.cpu.compiler.bytewise import LARGEST_INPUT
from core.cpu.compiler.control import Int, Variable, loop, tier, when
from core.cpu.compiler.functions import ROUNDER
from core.cpu.compiler.kernel import vector_kernel
from core.cpu.compiler.memory import FloatPointer, IntPointer, Pointer, Strip
from core.cpu.compiler.vectors import Floats
from core.cpu.geometry import (
    GROUP,
    HALF_SUMS_AT,
    SCALE_AT,
    SPAN,
    SUM_AT,
    packed_group_bytes,
    packed_span_bytes,
)
from core.cpu.kernels.rows import inverse_rms


def _quantize(x: Floats, out: Pointer) -> None:
    # Compared as integers, a NaN is the largest, so that it reaches the result.
    largest = (x.as_words() & 0x7FFFFFFF).max().as_floats().at_least(1e-30)
    scale = largest * (1 / LARGEST_INPUT)
    rounded = x.times_plus(scale.inverse(), ROUNDER).as_words()
    codes = rounded - Floats.full(ROUNDER, 1).as_words()
    first, second = (half.sum() for half in codes.halves())
    out.store_bytes(codes)
    (out + SCALE_AT).to(FloatPointer).store(scale)
    for at, total in ((SUM_AT, first + second), (HALF_SUMS_AT, first), (HALF_SUMS_AT + 4, second)):
        (out + at).to(FloatPointer).store(total.to_floats() * scale)


@vector_kernel
def pack(
    chunk: Int,
    tokens: Int,
    out: Pointer,
    x: FloatPointer,
    width: Int,
    copies: Int,
    sources: IntPointer,
    weight: FloatPointer,
    epsilon: Floats,
    *,
    floating: bool,
) -> None:
    """Pack row `chunk` of the `tokens` · `copies`. It is row `sources[chunk]` of x, if given."""
    source, factor = Variable(chunk), Variable(Floats.full(1, 1))
    with when(sources.given()):
        source.now = sources[chunk]
    row = x + source.now * width
    with when(weight.given()):
        factor.now = inverse_rms(row, width, epsilon)

    def place(column: Int) -> Pointer:
        span_start = (column // SPAN * tokens * copies + chunk) * packed_span_bytes(floating)
        return out + span_start + column % SPAN // GROUP * packed_group_bytes(floating)

    if floating:
        # Only these rows can end within a group; the rest of it becomes zeros.
        for column in loop(width.round_up(GROUP), step=tier().lanes):
            strip = Strip(column, width - column)
            values = Variable(strip.load(row))
            with when(weight.given()):
                values.now = values.now * factor.now * strip.load(weight)
            (place(column).to(FloatPointer) + column % GROUP).store(values.now)
    else:
        for column in loop(width, step=GROUP):
            values = Variable((row + column).load(GROUP))
            with when(weight.given()):
                values.now = values.now * factor.now * (weight + column).load(GROUP)
            _quantize(values.now, place(column))
