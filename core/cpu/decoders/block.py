"""What a decoder reads and what it gives.

Each lane of a vector works on another row of the matrix. So a decoder reads like scalar code for
one block, a product needs no sums across lanes, and the file is used as it lies.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from llvmlite import ir

from core.cpu.compiler.control import I8, I16, I32, builder
from core.cpu.compiler.halves import widen
from core.cpu.compiler.memory import Pointer
from core.cpu.compiler.vectors import Floats, Words, from_scalars
from core.weights import WeightType


class Block:
    """The same block of each lane's row. Offsets are in bytes; nothing outside it is read."""

    def __init__(self, starts: Sequence[Pointer], size: int) -> None:
        self._starts, self._size = starts, size

    def byte(self, offset: int) -> Words:
        return Words(builder().zext(self._each(offset, I8), ir.VectorType(I32, len(self._starts))))

    def half(self, offset: int) -> Floats:
        return widen(self._each(offset, I16))

    def word(self, offset: int) -> Words:
        return Words(self._each(offset, I32))

    def words(self, offset: int, count: int) -> list[Words]:
        found: list[Words] = []
        for start in range(offset, offset + 4 * count, 16):
            early = max(0, -((self._size - start - 16) // 4))
            found += self._four_words(start - 4 * early)[early:]
        assert len(found) >= count
        return found[:count]

    def _each(self, offset: int, kind: ir.IntType) -> ir.Value:
        assert offset + kind.width // 8 <= self._size
        return from_scalars([(start + offset).read(kind) for start in self._starts])

    def _four_words(self, offset: int) -> list[Words]:
        """Load 16 bytes of every row, and transpose them within each 128 bits."""
        assert 0 <= offset <= self._size - 16
        pieces = [(start + offset).words(4) for start in self._starts]
        a, b, c, d = (_joined(pieces[first::4]) for first in range(4))
        ab, cd = _interleaved(a, b, 1), _interleaved(c, d, 1)
        return [*_interleaved(ab[0], cd[0], 2), *_interleaved(ab[1], cd[1], 2)]


def _joined(pieces: Sequence[Words]) -> Words:
    if len(pieces) == 1:
        return pieces[0]
    low, high = _joined(pieces[: len(pieces) // 2]), _joined(pieces[len(pieces) // 2 :])
    return low.pick(range(2 * low.length), high)


def _interleaved(first: Words, second: Words, run: int) -> list[Words]:
    """Runs of lanes from each in turn: from the low half of every four lanes, then the high."""
    other = first.length
    pattern = (0, other, 1, other + 1) if run == 1 else (0, 1, other, other + 1)
    return [
        first.pick([four + half + lane for four in range(0, other, 4) for lane in pattern], second)
        for half in (0, 2)
    ]


@dataclass(frozen=True)
class Group:
    """32 neighbouring weights, in one part or two halves. Each is code · scale + offset.

    In a block of 256, all groups share one scale and one offset, and each part multiplies them
    by small integers.
    """

    codes: Sequence[Words]
    """Eight words of four one-byte codes; for a float type, the bits of 32 float32s."""
    scales: Sequence[Floats] = ()
    offsets: Sequence[Floats] = ()
    multipliers: Sequence[Words] = ()
    offset_multipliers: Sequence[Words] = ()


def centered(
    codes: Sequence[Words], zero: float, scales: Sequence[Floats], multipliers: Sequence[Words] = ()
) -> Group:
    """Weights of (code - zero) · scale."""
    return Group(codes, scales, [scale * -zero for scale in scales], multipliers, multipliers)


def nibbles(words: Sequence[Words]) -> list[Words]:
    """The low nibble of every byte, then the high ones."""
    return [word.byte_fields(start, 4) for start in (0, 4) for word in words]


@dataclass(frozen=True)
class Coding:
    """What the product kernels must know of a type's groups."""

    largest: int = 255
    """No unsigned code is above it."""
    parts: int = 1
    signed: bool = False
    """Signed codes have no offsets."""


Decode = Callable[[Block], Iterator[Group]]
D = TypeVar("D", bound=Decode)
REGISTERED: dict[WeightType, tuple[Decode, Coding]] = {}


def decoder(kind: WeightType, coding: Coding) -> Callable[[D], D]:
    """Register a function that yields the groups of one block in order."""

    def register(decode: D) -> D:
        REGISTERED[kind] = decode, coding
        return decode

    return register
