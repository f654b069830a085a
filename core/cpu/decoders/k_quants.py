"""Blocks of 256 weights, whose groups have small integer scales under one float."""

from collections.abc import Iterator, Sequence

from core.cpu.compiler.halves import low_half
from core.cpu.compiler.vectors import Floats, Words
from core.cpu.decoders.block import Block, Coding, Group, centered, decoder
from core.weights import WeightType


def _byte_values(words: Sequence[Words], index: int) -> Floats:
    return words[index // 4].byte(index % 4).to_floats()


def _two_bit_groups(block: Block, offset: int) -> Iterator[list[Words]]:
    for start in (offset, offset + 32):
        packed = block.words(start, 8)
        for shift in range(0, 8, 2):
            yield [word.byte_fields(shift, 2) for word in packed]


def _four_bit_groups(block: Block, offset: int) -> Iterator[list[Words]]:
    for start in range(offset, offset + 128, 32):
        packed = block.words(start, 8)
        for shift in (0, 4):
            yield [word.byte_fields(shift, 4) for word in packed]


def _with_top_bit(low: Sequence[Words], bits: Sequence[Words], group: int, to: int) -> list[Words]:
    return [word | top.byte_fields(group, 1, to) for word, top in zip(low, bits, strict=True)]


def _six_bit_scales(block: Block) -> Iterator[tuple[list[Floats], list[Floats]]]:
    """Each group's scale and offset."""
    halves, first, second, rest = block.words(0, 4)
    unit, offset_unit = low_half(halves), -low_half(halves >> 16)
    scales = [first.byte_fields(0, 6), rest.byte_fields(0, 4) | first.byte_fields(6, 2, to=4)]
    offsets = [second.byte_fields(0, 6), rest.byte_fields(4, 4) | second.byte_fields(6, 2, to=4)]
    for group in range(8):
        yield [_byte_values(scales, group) * unit], [_byte_values(offsets, group) * offset_unit]


@decoder(WeightType.Q2_K, Coding(3, scales=2))
def q2_k(block: Block) -> Iterator[Group]:
    packed, halves = block.words(0, 4), block.word(80)
    unit, offset_unit = low_half(halves), -low_half(halves >> 16)
    for group, codes in enumerate(_two_bit_groups(block, 16)):
        pair = packed[group // 2] >> 16 * (group % 2)
        scales = [pair.field(at, 4).to_floats() * unit for at in (0, 8)]
        yield Group(codes, scales, [pair.field(at, 4).to_floats() * offset_unit for at in (4, 12)])


@decoder(WeightType.Q3_K, Coding(7, scales=2))
def q3_k(block: Block) -> Iterator[Group]:
    unit, (*low, high), top_bits = block.half(108), block.words(96, 3), block.words(0, 8)
    packed = [
        low[i % 2].byte_fields(4 * (i // 2), 4) | high.byte_fields(2 * i, 2, to=4) for i in range(4)
    ]
    lowest = unit * -32.0
    for group, codes in enumerate(_two_bit_groups(block, 32)):
        scales = [_byte_values(packed, 2 * group + i).times_plus(unit, lowest) for i in (0, 1)]
        yield centered(_with_top_bit(codes, top_bits, group, to=2), scales, 4)


@decoder(WeightType.Q4_K, Coding(15))
def q4_k(block: Block) -> Iterator[Group]:
    for scaling, codes in zip(_six_bit_scales(block), _four_bit_groups(block, 16), strict=True):
        yield Group(codes, *scaling)


@decoder(WeightType.Q5_K, Coding(31))
def q5_k(block: Block) -> Iterator[Group]:
    scalings, top_bits = _six_bit_scales(block), block.words(16, 8)
    for group, codes in enumerate(_four_bit_groups(block, 48)):
        yield Group(_with_top_bit(codes, top_bits, group, to=4), *next(scalings))


@decoder(WeightType.Q6_K, Coding(63, scales=2))
def q6_k(block: Block) -> Iterator[Group]:
    unit, packed_scales = block.half(208), block.words(192, 4)
    for half in range(2):
        high = block.words(128 + 32 * half, 8)
        low = []
        for quarter in range(4):
            if quarter < 2:
                low.append(block.words(64 * half + 32 * quarter, 8))
            codes = [
                nibble.byte_fields(4 * (quarter // 2), 4) | top.byte_fields(2 * quarter, 2, to=4)
                for nibble, top in zip(low[quarter % 2], high, strict=True)
            ]
            word, first = packed_scales[2 * half + quarter // 2], 2 * (quarter % 2)
            scales = [word.signed_byte(first + i).to_floats() * unit for i in (0, 1)]
            yield centered(codes, scales, 32)
