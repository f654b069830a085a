"""The input of a product, normalized and put as its kernels read it: [span][token]."""

from core.cpu.compiler.bytewise import LARGEST_INPUT
from core.cpu.compiler.control import Int, Variable, loop, tier, when
from core.cpu.compiler.functions import ROUNDER
from core.cpu.compiler.kernel import vector_kernel
from core.cpu.compiler.memory import FloatPointer, IntPointer, Pointer, Strip
from core.cpu.compiler.vectors import Floats, Words
from core.cpu.geometry import GROUP, SPAN, Packing
from core.cpu.kernels.rows import inverse_rms

# A span of codes is followed by float32 scales, then the codes' sums by group and by half group.
# With a scale for each group the sums are float32 and scaled; with one for the span, int16.
_SUM_BYTES = {Packing.BY_GROUP: 4, Packing.BY_SPAN: 2}


def scale_place(packed: Pointer, group: Int | int) -> FloatPointer:
    return (packed + SPAN).to(FloatPointer) + group


def sum_place(packing: Packing, packed: Pointer, parts: int, index: Int | int) -> Pointer:
    """Of sum number `index`, when there are `parts` to a group."""
    scales = SPAN // GROUP if packing is Packing.BY_GROUP else 1
    return packed + SPAN + 4 * scales + (index + (parts - 1) * SPAN // GROUP) * _SUM_BYTES[packing]


def _sizes(x: Floats) -> Words:
    """Compared as integers, a NaN is the largest, so that it reaches the result."""
    return x.as_words() & 0x7FFFFFFF


def _scale_for(sizes: Words) -> Floats:
    return sizes.max().as_floats().at_least(1e-30) * (1 / LARGEST_INPUT)


def _store_group(packing: Packing, packed: Pointer, group: Int, x: Floats, scale: Floats) -> None:
    rounded = x.times_plus(scale.inverse(), ROUNDER).as_words()
    codes = rounded - Floats.full(ROUNDER, 1).as_words()
    (packed + group * GROUP).store_narrowed(codes, 8)
    first, second = (half.sum() for half in codes.halves())
    sums = (1, group, first + second), (2, group * 2, first), (2, group * 2 + 1, second)
    for parts, index, total in sums:
        place = sum_place(packing, packed, parts, index)
        if packing is Packing.BY_GROUP:
            place.to(FloatPointer).store(total.to_floats() * scale)
        else:
            place.store_narrowed(total, 16)


def _quantize(packing: Packing, packed: Pointer, span: FloatPointer, columns: Int) -> None:
    if packing is Packing.BY_SPAN:
        largest = Variable(Words.full(0, GROUP))
        for column in loop(SPAN, step=GROUP):
            largest.now = largest.now.at_least(_sizes((span + column).load(GROUP)))
        scale = _scale_for(largest.now)
        scale_place(packed, 0).store(scale)
    for group in loop(columns // GROUP):
        x = (span + group * GROUP).load(GROUP)
        if packing is Packing.BY_GROUP:
            scale = _scale_for(_sizes(x))
            scale_place(packed, group).store(scale)
        _store_group(packing, packed, group, x, scale)


@vector_kernel
def pack(
    chunk: Int,
    scratch: FloatPointer,
    tokens: Int,
    out: Pointer,
    x: FloatPointer,
    width: Int,
    copies: Int,
    sources: IntPointer,
    weight: FloatPointer,
    epsilon: Floats,
    *,
    packing: Packing,
) -> None:
    """Pack row `chunk` of the `tokens` · `copies`. It is row `sources[chunk]` of x, if given."""
    source, factor = Variable(chunk), Variable(Floats.full(1, 1))
    with when(sources.given()):
        source.now = sources[chunk]
    row, floating = x + source.now * width, packing is Packing.FLOATS
    with when(weight.given()):
        factor.now = inverse_rms(row, width, epsilon)
    for start in loop(width, step=SPAN):
        packed = out + (start // SPAN * tokens * copies + chunk) * packing.value
        span, columns = (
            packed.to(FloatPointer) if floating else scratch,
            (width - start).at_most(SPAN),
        )
        for column in loop(columns.round_up(GROUP), step=tier().lanes):
            # Only a float type's rows can end within a group; the rest of it becomes zeros.
            strip = Strip(start + column, columns - column if floating else None)
            values = Variable(strip.load(row))
            with when(weight.given()):
                values.now = values.now * factor.now * strip.load(weight)
            (span + column).store(values.now)
        if not floating:
            _quantize(packing, packed, span, columns)
