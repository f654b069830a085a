"""Where everything lies in the card's memory, and so how much it takes. Needs no card."""

import math
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from core import ops
from core.backend import (
    ALIGNMENT,
    EXPERT_COPIERS,
    HOST_TILE,
    MOST_DRAWN_BANS,
    SHORT_STEP,
    Capacity,
    Footprint,
    Layout,
    round_up,
)
from core.cuda.formats import CHUNK, TILE, ceil_div, chunks, packed_bytes
from core.weights import Tensor, WeightType, block_width, row_bytes

MIB = 1 << 20
DRIVER_BYTES = 540 * MIB
"""The driver's context, modules and graphs, as measured on an H100. Smaller cards take less."""
MOST_SPLITS = 32
"""Into how many parts a short step's attention may cut the context."""
BATCH_SIZES = (32, 64, 128)
"""How many rows of a long step's input a block multiplies on tensor cores."""
DRAW_GROUPS = 256
_STEP_HEADER_WORDS = 2
FETCH_SLOTS = 2
"""How many ops' streamed matrices the card holds at a time."""
SLAB_EXPERTS = 16
_SLAB_BYTES = 12 * MIB
_MOST_LANES = 8
_PAGE_BYTES = 2 * MIB


class Region[Key: Hashable]:
    """Buffers laid end to end."""

    def __init__(self, sizes: Mapping[Key, int]) -> None:
        self.sizes = sizes
        self.offsets: dict[Key, int] = {}
        self.size = 0
        for key, size in sizes.items():
            self.offsets[key] = self.size
            self.size += round_up(size, ALIGNMENT)


def slab_shape(matrix: Tensor) -> tuple[int, int, int]:
    """How many experts, rows of each and bytes of a row are uploaded at a time."""
    width = row_bytes(matrix.type, matrix.columns)
    rows = max(_SLAB_BYTES // (TILE * width), 1) * TILE
    experts = min(max(rows // matrix.rows, 1), math.prod(matrix.shape[:-2]), SLAB_EXPERTS)
    return experts, min(matrix.rows, rows), width


@dataclass(frozen=True)
class Staging:
    """Room for the slabs that are on their way."""

    lanes: int
    slab_bytes: int

    @classmethod
    def of(cls, matrices: Collection[Tensor], most_lanes: int) -> "Staging":
        slabs = (math.prod(slab_shape(each)) for each in matrices)
        lanes = 1 + ceil_div(sum(map(packed_bytes, matrices)), _SLAB_BYTES)
        return cls(min(lanes, most_lanes), round_up(max(slabs, default=1), ALIGNMENT))

    @property
    def size(self) -> int:
        return self.lanes * self.slab_bytes


def cache_bytes(cache: ops.KeyValueCache, capacity: Capacity, kind: WeightType) -> int:
    """Of the keys, or of the values, which follow them."""
    return cache.heads * capacity.slots(cache) * row_bytes(kind, cache.head_size)


def cache_planes(cache: ops.KeyValueCache, capacity: Capacity) -> Iterator[tuple[int, int]]:
    """The start, and the bytes for a slot, of each [head][slot] array of kernels/cache.cuh."""
    start = 0
    for kind in (capacity.key_type, capacity.value_type):
        scales = 0 if kind is WeightType.F16 else 2 * cache.head_size // block_width(kind)
        for width in filter(None, (row_bytes(kind, cache.head_size) - scales, scales)):
            yield start, width
            start += cache.heads * capacity.slots(cache) * width


def host_tiles(cache: ops.KeyValueCache, capacity: Capacity) -> tuple[int, int]:
    """How many tiles of each head cross from or to the host at a time, and a tile's bytes."""
    tiles = capacity.slots(cache) // HOST_TILE
    tile_bytes = _state_bytes(cache, capacity) // (cache.heads * tiles)
    return min(max(_SLAB_BYTES // (cache.heads * tile_bytes), 1), tiles), tile_bytes


def tile_runs(positions: range, slots: int, longest: int) -> Iterator[range]:
    """The tiles of a ring of slots that hold those positions, each once."""
    ring = slots // HOST_TILE
    end = ceil_div(positions.stop, HOST_TILE)
    tile = max(positions.start // HOST_TILE, end - ring)
    while tile < end:
        first = tile % ring
        count = min(longest, end - tile, ring - first)
        yield range(first, first + count)
        tile += count


def recurrent_record(state: ops.RecurrentState) -> np.dtype[np.void]:
    """The `State` of kernels/delta_net.cu."""
    return np.dtype(
        [
            ("matrices", np.float32, (state.value_heads * state.head_size, state.head_size)),
            ("convolved", np.float32, (SHORT_STEP, state.channels)),
            ("inputs", np.float32, (state.taps - 1 + SHORT_STEP, state.channels)),
            ("rates", np.float32, (SHORT_STEP, state.value_heads, 2)),
            ("position", np.int32),
            ("count", np.int32),
        ]
    )


def _state_bytes(state: ops.State, capacity: Capacity) -> int:
    if isinstance(state, ops.KeyValueCache):
        kinds = capacity.key_type, capacity.value_type
        return sum(cache_bytes(state, capacity, kind) for kind in kinds)
    return recurrent_record(state).itemsize


def expert_batch_size(pairs: int, experts: int) -> int:
    """The tensor cores' batch that holds the pairs of most experts."""
    fitting = (size for size in BATCH_SIZES if size >= 1.5 * pairs / experts)
    return next(fitting, BATCH_SIZES[-1])


def _conversion(rows: int, columns: int) -> dict[str, int]:
    """Room for halves. The 8-bit form is smaller."""
    return {"converted": 2 * rows * chunks(columns) * CHUNK, "factors": 4 * rows}


def _attention_rows(op: ops.Attend) -> int:
    return SHORT_STEP * op.heads


def scratch(op: ops.Op, tokens: int) -> Region[str]:
    """What the kernels of one op pass to each other, on any tier."""
    sizes: dict[str, int] = {}
    match op:
        case ops.Project() | ops.GatedProject():
            sizes = _conversion(round_up(tokens, BATCH_SIZES[-1]), op.x.width)
        case ops.Experts():
            pairs, inner, experts = tokens * op.used, op.gate.matrix.rows, op.scores.width
            padded = pairs + experts * expert_batch_size(pairs, experts)
            sizes = _conversion(padded, max(op.x.width, inner))
            sizes["hidden"] = 4 * pairs * inner
            sizes["results"] = 4 * pairs * op.out.width
            sizes["counts"] = 4 * (1 + experts)
            sizes["pairs"] = sizes["batch_at"] = 4 * experts * tokens
            sizes["batches"] = sizes["places"] = 8 * pairs
        case ops.Attend():
            sizes["queries"] = 2 * tokens * op.out.width
            sizes["factors"] = 4 * tokens * op.heads
            sizes["splits"] = MOST_SPLITS * _attention_rows(op) * 4 * (op.cache.head_size + 4)
        case ops.DeltaNet():
            sizes["convolved"] = 4 * tokens * op.state.channels
            sizes["rates"] = 8 * tokens * op.state.value_heads
            sizes["replayed"] = 4
    return Region(sizes)


class MemoryMap:
    """A layout's three allocations."""

    def __init__(self, layout: Layout) -> None:
        streamed, capacity = layout.streamed, layout.capacity
        products = (linear.matrix for linear in ops.parts(layout.ops, ops.Linear))
        tables = (op.table for op in layout.ops if isinstance(op, ops.Embed))
        self.matrices = dict.fromkeys([*products, *tables])
        self.weights = Region(
            {
                tensor: packed_bytes(tensor) if tensor in self.matrices else 4 * tensor.size
                for tensor in layout.tensors
                if tensor not in streamed.matrices
            }
        )
        self.context = Region({state: _state_bytes(state, capacity) for state in layout.states})
        self.fetches = {
            op: Region({matrix: packed_bytes(matrix) for matrix in fetched})
            for op in (layout.ops if streamed.matrices else ())
            if (fetched := [each for each in ops.parts(op, Tensor) if each in streamed.matrices])
        }
        self.slots = {op: number % FETCH_SLOTS for number, op in enumerate(self.fetches)}
        self.slot_bytes = max((fetch.size for fetch in self.fetches.values()), default=0)
        self.loading = Staging.of(self.matrices.keys() - streamed.matrices, _MOST_LANES)
        has_experts = any(isinstance(op, ops.Experts) for op in self.fetches)
        lanes = EXPERT_COPIERS if has_experts else _MOST_LANES
        self.fetching = Staging.of(streamed.matrices, lanes)
        scratch_bytes = max(
            scratch(op, segment.rows).size for segment in layout.segments for op in segment.ops
        )
        attention = (op for op in layout.ops if isinstance(op, ops.Attend))
        caches = (_state_bytes(cache, capacity) for cache in streamed.caches)
        tiles = (cache.heads * math.prod(host_tiles(cache, capacity)) for cache in streamed.caches)
        self.work = Region(
            {
                "step": 4 * (_STEP_HEADER_WORDS + capacity.batch),
                "counters": 4 * max(map(_attention_rows, attention), default=0),
                "bans": 4 * MOST_DRAWN_BANS,
                "maxima": 8 * DRAW_GROUPS,
                "arena": layout.arena_bytes,
                "scratch": max(scratch_bytes, self.loading.size),
                "slots": FETCH_SLOTS * self.slot_bytes,
                "staging": self.fetching.size,
                "cache": max(caches, default=0),
                "tiles": max(tiles, default=0),
            }
        )


def footprint(layout: Layout) -> Footprint:
    memory = MemoryMap(layout)
    weights, context, work = (
        round_up(size, _PAGE_BYTES)
        for size in (memory.weights.size, memory.context.size, memory.work.size)
    )
    return Footprint(weights, context, work + DRIVER_BYTES)
