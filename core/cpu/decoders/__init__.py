"""One decoder for each weight type. Every kernel that reads weights does so through `decode`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from core.cpu.compiler.control import tier
from core.cpu.compiler.memory import Pointer
from core.cpu.compiler.tiers import Tier
from core.cpu.decoders import grids, k_quants, plain, tables
from core.cpu.decoders.block import REGISTERED, Block, Coding, Group, centered
from core.cpu.geometry import GROUP
from core.weights import WeightType, block_width, row_bytes

__all__ = ["grids", "k_quants", "plain", "tables"]


def block_columns(kind: WeightType) -> int:
    """A float type is taken in blocks of one group."""
    return max(block_width(kind), GROUP)


def block_bytes(kind: WeightType) -> int:
    return row_bytes(kind, block_columns(kind))


def coding_of(kind: WeightType, on: Tier) -> Coding:
    """Of the groups that `decode` gives."""
    coding = REGISTERED[kind][1]
    return coding if on.saturates else replace(coding, largest=255, signed=False)


def decode(kind: WeightType, starts: Sequence[Pointer]) -> Iterator[Group]:
    """The groups of the block that starts at each lane's address."""
    decode_block, coding = REGISTERED[kind]
    for group in decode_block(Block(starts, block_bytes(kind))):
        if coding.signed and not tier().saturates:
            yield centered([word ^ 0x80808080 for word in group.codes], group.scales, 128)
        else:
            yield group
