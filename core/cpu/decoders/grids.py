"""Types that index a code book of four or eight weights, and store signs or a shift apart."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from gguf import quants

from core.cpu.compiler.bytewise import gather, look_up, spread_bits
from core.cpu.compiler.halves import low_half
from core.cpu.compiler.vectors import EVERY_BYTE, Words
from core.cpu.decoders.block import Block, Coding, Group, centered, decoder
from core.weights import WeightType

Book = Any
"""A class of `gguf.quants` that has a grid."""

_IQ2_ZERO = int(max(quants.IQ2_XXS.grid_map))
_IQ3_XXS_ZERO = int(max(quants.IQ3_XXS.grid_map))
_IQ3_S_ZERO = int(max(quants.IQ3_S.grid_map))
_PARITY_BIT = [0x80 * (nibble.bit_count() % 2) for nibble in range(16)]


@cache
def _packed_book(book: Book) -> list[int]:
    """One word for an entry: each weight's level, the first four in the low nibbles."""
    book.init_grid()
    levels = np.searchsorted(book.grid_map, book.grid.reshape(book.grid_shape))
    shifts = np.array([0, 8, 16, 24, 4, 12, 20, 28])[: levels.shape[1]]
    return [int(entry) for entry in (levels << shifts).sum(1)]


def _levels(book: Book, indices: Sequence[Words]) -> list[Words]:
    entries = [gather(book.__name__, _packed_book(book), index) for index in indices]
    if book.grid_shape[1] == 4:
        return entries
    return [entry.byte_fields(start, 4) for entry in entries for start in (0, 4)]


def _signed_codes(book: Book, indices: Sequence[Words], signs: Words, step: int = 1) -> list[Words]:
    """A group's values, raised by the largest so that none is negative, in units of `step`."""
    sizes = [*book.grid_map, *[0] * (8 - len(book.grid_map))]
    table = [(max(sizes) + sign * size) // step for sign in (1, -1) for size in sizes]
    return [
        look_up(table, levels | spread_bits(signs, 4 * i) & 8 * EVERY_BYTE)
        for i, levels in enumerate(_levels(book, indices))
    ]


def _with_parity(sevens: Sequence[Words]) -> Words:
    """32 sign bits from four runs of seven; the eighth makes the number of minus signs even."""
    signs = sevens[0] | sevens[1] | sevens[2] | sevens[3]
    return signs | look_up(_PARITY_BIT, (signs ^ signs >> 4).byte_fields(0, 4))


def _signs_under_scale(word: Words) -> Words:
    return _with_parity([word.field(7 * i, 7, to=8 * i) for i in range(4)])


def _odd(word: Words, start: int, bits: int) -> Words:
    """Twice that field, plus one."""
    return word.field(start, bits, to=1) | 1


def _half_scales(packed: Sequence[Words], group: int) -> list[Words]:
    return [_odd(packed[group // 4], 8 * (group % 4) + at, 4) for at in (0, 4)]


def _each_group(block: Block, offset: int, words: int) -> Iterator[list[Words]]:
    """The next one or two words for each of the eight groups."""
    for start in range(offset, offset + 32 * words, 16):
        loaded = block.words(start, 4)
        yield from (loaded[first : first + words] for first in range(0, 4, words))


@decoder(WeightType.IQ2_XXS, Coding(2 * _IQ2_ZERO))
def iq2_xxs(block: Block) -> Iterator[Group]:
    unit = block.half(0) * 0.125
    for packed, rest in _each_group(block, 2, 2):
        indices = [packed.byte(i) for i in range(4)]
        codes = _signed_codes(quants.IQ2_XXS, indices, _signs_under_scale(rest))
        yield centered(codes, _IQ2_ZERO, [unit], [_odd(rest, 28, 4)])


@decoder(WeightType.IQ2_XS, Coding(2 * _IQ2_ZERO, parts=2))
def iq2_xs(block: Block) -> Iterator[Group]:
    unit, scales = block.half(0) * 0.125, block.words(66, 2)
    for group, packed in enumerate(_each_group(block, 2, 2)):
        places = [(word, at) for word in packed for at in (0, 16)]
        sevens = [word.field(at + 9, 7, to=8 * i) for i, (word, at) in enumerate(places)]
        indices = [word.field(at, 9) for word, at in places]
        codes = _signed_codes(quants.IQ2_XS, indices, _with_parity(sevens))
        yield centered(codes, _IQ2_ZERO, [unit], _half_scales(scales, group))


@decoder(WeightType.IQ2_S, Coding(2 * _IQ2_ZERO, parts=2))
def iq2_s(block: Block) -> Iterator[Group]:
    unit, rest, signs = block.half(0) * 0.125, block.words(66, 4), _each_group(block, 34, 1)
    for group, (low,) in enumerate(_each_group(block, 2, 1)):
        high, at = rest[group // 4], 8 * (group % 4)
        indices = [low.byte(i) | high.field(at + 2 * i, 2, to=8) for i in range(4)]
        codes = _signed_codes(quants.IQ2_S, indices, next(signs)[0])
        yield centered(codes, _IQ2_ZERO, [unit], _half_scales(rest[2:], group))


@decoder(WeightType.IQ3_XXS, Coding(2 * _IQ3_XXS_ZERO))
def iq3_xxs(block: Block) -> Iterator[Group]:
    unit = block.half(0) * 0.25
    for packed, (rest,) in zip(_each_group(block, 2, 2), _each_group(block, 66, 1), strict=True):
        indices = [word.byte(i) for word in packed for i in range(4)]
        codes = _signed_codes(quants.IQ3_XXS, indices, _signs_under_scale(rest))
        yield centered(codes, _IQ3_XXS_ZERO, [unit], [_odd(rest, 28, 4)])


@decoder(WeightType.IQ3_S, Coding(_IQ3_S_ZERO))
def iq3_s(block: Block) -> Iterator[Group]:
    # Its values are all odd, so the codes go in steps of two.
    unit, scales, top_bits = block.half(0) * 2.0, block.word(106), block.words(66, 2)
    signs = _each_group(block, 74, 1)
    for group, low in enumerate(_each_group(block, 2, 2)):
        high, at = top_bits[group // 4], 8 * (group % 4)
        indices = [low[i // 4].byte(i % 4) | high.field(at + i, 1, to=8) for i in range(8)]
        codes = _signed_codes(quants.IQ3_S, indices, next(signs)[0], step=2)
        yield centered(codes, _IQ3_S_ZERO / 2, [unit], [_odd(scales, 4 * group, 4)])


@decoder(WeightType.IQ1_S, Coding(2))
def iq1_s(block: Block) -> Iterator[Group]:
    unit, rest = block.half(0), block.words(34, 4)
    for group, (low,) in enumerate(_each_group(block, 2, 1)):
        high = rest[group // 2] >> 16 * (group % 2)
        indices = [low.byte(i) | high.field(3 * i, 3, to=8) for i in range(4)]
        # The level of zero is shifted from 1 by an eighth, up or down.
        scale, eighths = _odd(high, 12, 3), high.field(15, 1, to=1) + 7
        levels = _levels(quants.IQ1_S, indices)
        yield Group(levels, [unit], [unit * -0.125], [scale], [scale * eighths])


@decoder(WeightType.IQ1_M, Coding(9, parts=2))
def iq1_m(block: Block) -> Iterator[Group]:
    rest, scales = block.words(32, 4), block.words(48, 2)
    nibbles = [scales[i // 2].field(12 + 16 * (i % 2), 4, to=4 * i) for i in range(4)]
    unit = low_half(nibbles[0] | nibbles[1] | nibbles[2] | nibbles[3]) * 0.25
    for group, (low,) in enumerate(_each_group(block, 0, 1)):
        high = rest[group // 2] >> 16 * (group % 2)
        indices = [low.byte(i) | high.field(4 * i, 3, to=8) for i in range(4)]
        # Every eight weights are shifted up or down by an eighth, so codes count in quarters.
        upward = [((high ^ 0x8888).field(4 * i + 3, 1)) * EVERY_BYTE for i in range(4)]
        levels = _levels(quants.IQ1_S, indices)
        codes = [word << 2 | upward[i // 2] for i, word in enumerate(levels)]
        word, at = scales[group // 4], 16 * (group // 2 % 2) + 6 * (group % 2)
        yield centered(codes, 4.5, [unit], [_odd(word, at + i, 3) for i in (0, 3)])
