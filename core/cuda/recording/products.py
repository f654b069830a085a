"""What the launches of a product have in common, whatever the step's size."""

from dataclasses import dataclass
from itertools import accumulate

from core import ops
from core.backend import round_up
from core.cuda.cards import KIB
from core.cuda.formats import BAND, TILE, ceil_div, chunks, grid_bytes
from core.cuda.launch import NULL, Address, Argument, Launch
from core.cuda.recording.target import Target
from core.cuda.source import Module
from core.weights import block_width

MOST_LINEARS = 4
PAIR_LISTS = ("counts", "pairs", "batch_at", "batches", "places")
"""The scratch buffers of kernels/pairs.cuh."""
NO_PAIR_LISTS = (NULL,) * len(PAIR_LISTS)
_MOST_CONVERTING_THREADS = 512


@dataclass(frozen=True)
class Routing:
    scores: Address
    experts: int
    used: int
    lists: Argument


@dataclass(frozen=True)
class Product:
    """Matrices that read one input. With an activation they are a gate and an up matrix."""

    target: Target
    tokens: int
    linears: tuple[ops.Linear, ...]
    x: Address
    outs: tuple[Address, ...]
    scratch: dict[str, Address]
    norm: ops.RmsNorm | None = None
    residual: Address = NULL
    activation: ops.Activation | None = None
    routing: Routing | None = None

    @property
    def gated(self) -> bool:
        return self.activation is not None

    @property
    def columns(self) -> int:
        return self.linears[0].matrix.columns

    @property
    def quantized(self) -> list[bool]:
        return [block_width(linear.matrix.type) > 1 for linear in self.linears]

    @property
    def used(self) -> int:
        return self.routing.used if self.routing else 1

    @property
    def out_rows(self) -> int:
        return self.tokens * self.used

    @property
    def shared_room(self) -> int:
        """The shared memory that is left once the kernel's own arrays are placed and aligned."""
        grids = grid_bytes(linear.matrix.type for linear in self.linears)
        routing = 4 * (self.routing.experts + self.used) if self.routing else 0
        return self.target.tier.shared_bytes - grids - routing - KIB

    def blocks(self, tiles_per_block: int) -> int:
        return sum(self._blocks_of_each(tiles_per_block))

    def module(self, file: str, **constants: int) -> Module:
        types = [linear.matrix.type for linear in self.linears]
        return self.target.module(
            file,
            *(types if self.gated else dict.fromkeys(types)),
            COLUMNS=self.columns,
            GATED=self.gated,
            ACTIVATION=self.activation or 0,
            ROUTED=bool(self.routing),
            **constants,
        )

    def arguments(self, tiles_per_block: int) -> tuple[Argument, ...]:
        """The first three of a product kernel."""
        types = list(dict.fromkeys(linear.matrix.type for linear in self.linears))
        first_blocks = [0, *accumulate(self._blocks_of_each(tiles_per_block))]
        each: list[Argument] = [
            (
                *map(self.target.tensor, (linear.matrix, linear.bias, linear.scale)),
                self.outs[0 if self.gated else i],
                linear.matrix.rows,
                types.index(linear.matrix.type),
                first_blocks[i],
            )
            for i, linear in enumerate(self.linears)
        ]
        return (*each, *[each[-1]] * (MOST_LINEARS - len(each))), self._input, self.residual

    def conversion(self, kernel: str, batch_size: int, lists: Argument = NO_PAIR_LISTS) -> Launch:
        """With lists, a token's row is copied to the batch of each of its experts."""
        threads = min(round_up(16 * chunks(self.columns), 32), _MOST_CONVERTING_THREADS)
        module = self.target.module("convert.cu", COLUMNS=self.columns, THREADS=threads)
        rows = self.tokens if self.gated else self.out_rows
        copies = 1 if lists == NO_PAIR_LISTS else self.out_rows // rows
        return Launch(module, kernel, (rows,), threads, (self._input, (lists, copies, batch_size)))

    def _blocks_of_each(self, tiles_per_block: int) -> list[int]:
        rows = tiles_per_block * (BAND if self.gated else TILE)
        return [ceil_div(linear.matrix.rows, rows) for linear in self.linears[: len(self.outs)]]

    @property
    def _input(self) -> Argument:
        norm = self.target.norm(self.norm)
        return (self.x, norm, self.scratch["converted"], self.scratch["factors"])
