"""Half precision. Without F16C LLVM would call a helper that is not linked, so we use integers."""

from llvmlite import ir

from core.cpu.compiler.control import F32, I16, I32, builder, tier
from core.cpu.compiler.vectors import Floats, Words, recast, shuffle

HALF_MAX = 65504.0
_EXPONENT_GAP = (127 - 15) << 23
_SMALLEST_NORMAL = 2.0**-14


def widen(halves: ir.Value) -> Floats:
    """From a vector of 16-bit integers."""
    emit, length = builder(), halves.type.count
    if tier().has_avx2:
        typed = emit.bitcast(halves, ir.VectorType(ir.HalfType(), length))
        return Floats(emit.fpext(typed, ir.VectorType(F32, length)))
    bits = Words(emit.zext(halves, ir.VectorType(I32, length)))
    size = bits & 0x7FFF
    normal = (size << 13) + _EXPONENT_GAP
    normal = (size > 0x7BFF).choose(normal + _EXPONENT_GAP, normal)
    subnormal = (size.to_floats() * 2.0**-24).as_words()
    return ((size < 0x400).choose(subnormal, normal) | bits.field(15, 1, to=31)).as_floats()


def narrow(floats: Floats) -> ir.Value:
    """To a vector of 16-bit integers, rounding to even. What is too large becomes ±65504."""
    emit, result = builder(), ir.VectorType(I16, floats.length)
    floats = floats.at_most(HALF_MAX).at_least(-HALF_MAX)
    if tier().has_avx2:
        typed = emit.fptrunc(floats.value, ir.VectorType(ir.HalfType(), floats.length))
        return emit.bitcast(typed, result)
    size = floats.as_words() & 0x7FFFFFFF
    normal = ((size - _EXPONENT_GAP + 0xFFF + size.field(13, 1)) >> 13).at_most(0x7FFF)
    # Adding a half leaves the multiples of 2⁻²⁴ in the lowest bits.
    subnormal = (size.as_floats() + 0.5).as_words() & 0x7FF
    bits = (size.as_floats() < _SMALLEST_NORMAL).choose(subnormal, normal)
    return emit.trunc((bits | floats.as_words().field(31, 1, to=15)).value, result)


def both_halves(words: Words) -> list[Floats]:
    """The half-precision numbers in the low and the high 16 bits of each lane."""
    count = 2 * words.length
    apart = shuffle(recast(words.value, I16), [*range(0, count, 2), *range(1, count, 2)])
    return list(widen(apart).halves())


def low_half(words: Words) -> Floats:
    """The half-precision number in the low 16 bits of each lane."""
    return widen(builder().trunc(words.value, ir.VectorType(I16, words.length)))
