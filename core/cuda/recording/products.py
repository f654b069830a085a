"""Chooses the kernel, the block shape and the grid for a product."""

from dataclasses import dataclass
from itertools import accumulate

from core import ops
from core.backend import SHORT_STEP, round_up
from core.cuda.cards import KIB
from core.cuda.formats import BAND, TILE, ceil_div, chunks
from core.cuda.launch import NULL, Address, Argument, Launch
from core.cuda.recording.target import Target
from core.cuda.sizes import BATCH_SIZES, expert_batch_size
from core.cuda.source import Module
from core.weights import block_width

_NO_LISTS = (NULL,) * 5
_MOST_LINEARS = 4
_SHORT_WARPS = 16
_LONG_WARPS = 8
_MOST_TILES_PER_BLOCK = 32
_UNITS_AHEAD = 2
_BYTE_CHUNK_BYTES = 8 * 48
_RESULT_ROW_BYTES = 8 * (_LONG_WARPS * BAND + 2)
# More would keep the next kernel's block off the multiprocessor.
_MOST_SHORT_SHARED_BYTES = 99 * KIB
# Decoding a tile takes about as long as multiplying it by this many tokens.
_DECODING_COST = 48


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
    def is_long(self) -> bool:
        """Without tensor cores, only the short kernel multiplies unquantized weights."""
        supported = self.target.tier.has_tensor_cores or all(self._quantized)
        return self.tokens > SHORT_STEP and supported

    @property
    def batch_size(self) -> int:
        """How many tokens or pairs a block of the long kernel takes."""
        sizes = {50: (16, 32), 61: (16, 32), 75: BATCH_SIZES[:2]}.get(
            self.target.tier.level, BATCH_SIZES
        )
        if self.routing:
            return min(expert_batch_size(self._out_rows, self.routing.experts), sizes[-1])

        def cost(size: int) -> int:
            blocks = ceil_div(self.tokens, size) * sum(self._blocks(_LONG_WARPS))
            return ceil_div(blocks, self.target.card.multiprocessors) * (size + _DECODING_COST)

        return min(sizes, key=cost)

    def launches(self) -> list[Launch]:
        return self._long() if self.is_long else self._short()

    def _short(self) -> list[Launch]:
        tier, tiles = self.target.tier, self._tiles_per_short_block()
        most_tokens = 1 if self.routing or self.tokens == 1 else SHORT_STEP
        count, row_chunks = min(self.tokens, most_tokens), chunks(self._columns)
        sums_bytes = (tiles + _SHORT_WARPS) * count * TILE * 4 + round_up(
            4 * count * row_chunks, 16
        )
        input_bytes = count * row_chunks * _BYTE_CHUNK_BYTES * any(self._quantized)
        room = min(tier.shared_bytes, _MOST_SHORT_SHARED_BYTES) - self._routing_bytes
        converted = sums_bytes + input_bytes > room
        lean = most_tokens == 1 and all(self._quantized)
        module = self._module(
            "short_product.cu",
            TOKENS=most_tokens,
            WARPS=_SHORT_WARPS,
            BLOCKS=2 if lean else 1,
            AHEAD=_UNITS_AHEAD if tier.overlaps and all(self._quantized) else 0,
            CONVERTED=converted,
            EXPERTS=self.routing.experts if self.routing else 1,
            USED=self._used,
        )
        scores = self.routing.scores if self.routing else NULL
        launch = Launch(
            module,
            "short_product",
            (ceil_div(self._out_rows, most_tokens), sum(self._blocks(tiles))),
            32 * _SHORT_WARPS,
            (self._linears(tiles), self._input, self.residual, scores, self.tokens, tiles),
            sums_bytes if converted else sums_bytes + input_bytes,
        )
        return (
            [self._convert("convert_to_bytes", (_NO_LISTS, 1, 1)), launch]
            if converted
            else [launch]
        )

    def _tiles_per_short_block(self) -> int:
        """Fills the card evenly. It sets the order of the sums, so it ignores the step's size."""
        # With overlap, the second block on a multiprocessor is the next kernel's.
        places = self.target.card.multiprocessors * (1 if self.target.tier.overlaps else 2)
        places = max(places // self._used, _MOST_LINEARS)
        total = sum(self._blocks(1))
        places *= ceil_div(total, places * _MOST_TILES_PER_BLOCK)
        tiles = ceil_div(total, places)
        while sum(self._blocks(tiles)) > places:
            tiles += 1
        return tiles

    def _long(self) -> list[Launch]:
        tier, size = self.target.tier, self.batch_size
        stages = 5 if tier.level == 90 else 3 if tier.level == 80 and size != 128 else 2
        module = self._module(
            "long_product.cu",
            TOKENS=size,
            WARPS=_LONG_WARPS,
            BLOCKS=2 if size <= (64 if tier.has_tensor_cores else 16) else 1,
            STAGES=stages,
        )
        batches = ceil_div(self._out_rows, size)
        if self.routing:
            batches = min(self._out_rows, batches + self.routing.experts)
        lists = self.routing.lists if self.routing else _NO_LISTS
        launch = Launch(
            module,
            "long_product",
            (batches, sum(self._blocks(_LONG_WARPS))),
            32 * _LONG_WARPS,
            (self._linears(_LONG_WARPS), self._input, self.residual, lists, self.tokens),
            size * max(stages * 256, _RESULT_ROW_BYTES),
        )
        conversion = "convert_to_halves" if tier.has_tensor_cores else "convert_to_bytes"
        return [self._convert(conversion, (lists, self._used if self._gated else 1, size)), launch]

    def _convert(self, kernel: str, destinations: Argument) -> Launch:
        threads = min(round_up(16 * chunks(self._columns), 32), 512)
        module = self.target.module("convert.cu", COLUMNS=self._columns, THREADS=threads)
        rows = self.tokens if self._gated else self._out_rows
        return Launch(module, kernel, (rows,), threads, (self._input, destinations))

    def _module(self, file: str, **constants: int) -> Module:
        types = [linear.matrix.type for linear in self.linears]
        return self.target.module(
            file,
            *(types if self._gated else dict.fromkeys(types)),
            COLUMNS=self._columns,
            GATED=self._gated,
            ACTIVATION=self.activation or 0,
            ROUTED=bool(self.routing),
            **constants,
        )

    def _blocks(self, tiles_per_block: int) -> list[int]:
        """How many each output takes."""
        rows = tiles_per_block * (BAND if self._gated else TILE)
        return [ceil_div(linear.matrix.rows, rows) for linear in self.linears[: len(self.outs)]]

    def _linears(self, tiles_per_block: int) -> Argument:
        types = list(dict.fromkeys(linear.matrix.type for linear in self.linears))
        first_blocks = [0, *accumulate(self._blocks(tiles_per_block))]
        each: list[Argument] = [
            (
                *map(self.target.tensor, (linear.matrix, linear.bias, linear.scale)),
                self.outs[0 if self._gated else i],
                linear.matrix.rows,
                types.index(linear.matrix.type),
                first_blocks[i],
            )
            for i, linear in enumerate(self.linears)
        ]
        return (*each, *[each[-1]] * (_MOST_LINEARS - len(each)))

    @property
    def _input(self) -> Argument:
        norm = self.target.norm(self.norm)
        return (self.x, norm, self.scratch["converted"], self.scratch["factors"])

    @property
    def _gated(self) -> bool:
        return self.activation is not None

    @property
    def _columns(self) -> int:
        return self.linears[0].matrix.columns

    @property
    def _quantized(self) -> list[bool]:
        return [block_width(linear.matrix.type) > 1 for linear in self.linears]

    @property
    def _used(self) -> int:
        return self.routing.used if self.routing else 1

    @property
    def _out_rows(self) -> int:
        return self.tokens * self._used

    @property
    def _routing_bytes(self) -> int:
        """The shared memory that the kernel declares, and what aligning the rest can cost."""
        return KIB + (4 * (self.routing.experts + self.routing.used) if self.routing else 0)
