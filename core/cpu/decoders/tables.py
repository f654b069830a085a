"""Types whose nibbles choose among sixteen unevenly spaced values."""

from collections.abc import Iterator, Sequence

from gguf import quants

from core.cpu.compiler.bytewise import look_up
from core.cpu.compiler.vectors import Floats, Words
from core.cpu.decoders.block import Block, Coding, Group, centered, decoder, nibbles
from core.weights import WeightType

_FP4_ZERO = -min(quants.MXFP4.kvalues)
_FP4_CODES = [value + _FP4_ZERO for value in quants.MXFP4.kvalues]


def _chosen(table: Sequence[int], packed: Sequence[Words]) -> list[Words]:
    return [look_up(table, indices) for indices in nibbles(packed)]


@decoder(WeightType.IQ4_NL, Coding(signed=True))
def iq4_nl(block: Block) -> Iterator[Group]:
    yield Group(_chosen(quants.IQ4_NL.kvalues, block.words(2, 4)), [block.half(0)])


@decoder(WeightType.IQ4_XS, Coding(signed=True))
def iq4_xs(block: Block) -> Iterator[Group]:
    unit, (high, low) = block.half(0), block.words(0, 2)
    for group in range(8):
        multiplier = (low.field(4 * group, 4) | high.field(16 + 2 * group, 2, to=4)) - 32
        codes = _chosen(quants.IQ4_NL.kvalues, block.words(8 + 16 * group, 4))
        yield Group(codes, [unit], multipliers=[multiplier])


@decoder(WeightType.MXFP4, Coding(max(_FP4_CODES)))
def mxfp4(block: Block) -> Iterator[Group]:
    # The table's values are doubled.
    scale = (block.byte(0) << 23).as_floats() * 0.5
    yield centered(_chosen(_FP4_CODES, block.words(1, 4)), _FP4_ZERO, [scale])


def _halved_e4m3(byte: Words) -> Floats:
    """An unsigned float of four exponent and three mantissa bits; its NaN counts as zero."""
    bits = byte & 0x7F
    normal = ((bits << 20) + ((127 - 8) << 23)).as_floats()
    value = (bits < 8).choose(bits.to_floats() * 2.0**-10, normal)
    return ((byte ^ 0x7F) > 0).choose(value, Floats.full(0))


@decoder(WeightType.NVFP4, Coding(max(_FP4_CODES), parts=2))
def nvfp4(block: Block) -> Iterator[Group]:
    packed_scales = block.word(0)
    for group in range(2):
        packed = block.words(4 + 16 * group, 4)
        codes = _chosen(_FP4_CODES, packed[:2]) + _chosen(_FP4_CODES, packed[2:])
        scales = [_halved_e4m3(packed_scales.byte(2 * group + i)) for i in (0, 1)]
        yield centered(codes, _FP4_ZERO, scales)
