"""Attention over tiles of the cache, with a running softmax.

Tile t belongs to split t % splits, and each split leaves a partial result for `merge_splits`.
A token's sums thus depend on its position alone: what it cannot see adds exactly nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from core.cpu.compiler.control import Int, Number, Variable, loop, tier, when
from core.cpu.compiler.functions import exp, sigmoid, soft_cap
from core.cpu.compiler.kernel import vector_kernel
from core.cpu.compiler.memory import CACHE_LINE, FloatPointer, Pointer, strips
from core.cpu.compiler.vectors import Floats, Words
from core.cpu.geometry import HEAD_MARGIN, KEY_TILE, QUERY_BLOCK
from core.cpu.kernels.cache import CacheHead, CacheTile
from core.cpu.kernels.heads import query_rows

MOST_TILE_ROWS = 6
_LOWEST = -3e38


@dataclass(frozen=True)
class Partial:
    """One query row's result within a split, not yet divided by its sum of weights."""

    values: FloatPointer
    size: int

    @classmethod
    def at(cls, partials: FloatPointer, row: Int, size: int) -> "Partial":
        return cls(partials + row * (size + HEAD_MARGIN), size)

    @property
    def weights(self) -> FloatPointer:
        return self.values + self.size

    @property
    def highest(self) -> FloatPointer:
        return self.weights + HEAD_MARGIN // 2


def _strips_of_tile(width: int, rows: int) -> Iterator[tuple[Int, int]]:
    """Loop over (start, vectors), with as many vectors as the registers hold sums for."""
    lanes, room = tier().lanes, tier().registers * 3 // 4 // rows
    vectors = next(n for n in (8, 4, 2, 1) if n <= room and width % (n * lanes) == 0)
    for start in loop(width, step=vectors * lanes):
        yield start, vectors


def _add_products(
    sums: Sequence[Sequence[Variable[Floats]]],
    factors: Sequence[Floats],
    load: Callable[[int], Floats],
) -> None:
    """sums[row][vector] += factors[row] · load(the vector's first lane)"""
    vectors = [load(index * tier().lanes) for index in range(len(sums[0]))]
    for row, factor in zip(sums, factors, strict=True):
        for total, vector in zip(row, vectors, strict=True):
            total.now = vector.times_plus(factor, total.now).pinned()


def _prefetch(memory: Callable[[Number], Pointer], done: Int, elements: int) -> None:
    for line in range(0, 2 * elements, CACHE_LINE):
        (memory(done) + line).prefetch()


def _score(scores: FloatPointer, queries: FloatPointer, rows: int, tile: CacheTile) -> None:
    lanes, size = tier().lanes, tile.size
    for start, vectors in _strips_of_tile(KEY_TILE, rows):
        sums = [[Variable(Floats.full(0)) for _ in range(vectors)] for _ in range(rows)]
        for element in loop(size):
            _prefetch(tile.value_memory, start * size + element * vectors * lanes, vectors * lanes)
            factors = [queries[element + row * size] for row in range(rows)]
            _add_products(sums, factors, lambda lane: tile.keys(element, start + lane))  # noqa: B023
        for row in range(rows):
            for vector, total in enumerate(sums[row]):
                (scores + start + row * KEY_TILE + vector * lanes).store(total.now)


def _weigh(
    scores: FloatPointer, visible: tuple[Int, Int], softcap: Floats, partial: Partial
) -> Floats:
    """Turn a row's scores into weights, and give the factor by which its earlier sums shrink."""
    places = [scores + start for start in range(0, KEY_TILE, tier().lanes)]
    with when((softcap > 0.0).first()):
        for strip in strips(KEY_TILE):
            strip.store(scores, soft_cap(strip.load(scores), softcap))
    with when((visible[0] > 0) | (visible[1] < KEY_TILE)):
        for strip in strips(KEY_TILE):
            lanes = Words.lane_numbers() + Words.of(strip.start)
            seen = (lanes > Words.of(visible[0] - 1)) & (lanes < Words.of(visible[1]))
            strip.store(scores, seen.choose(strip.load(scores), Floats.full(float("-inf"))))
    top = places[0].load()
    for place in places[1:]:
        top = top.at_least(place.load())
    before = partial.highest[0]
    highest = before.at_least(top.max())
    shrink = exp(before - highest)
    total = partial.weights.load() * shrink
    for place in places:
        weights = exp(place.load() - highest)
        place.store(weights)
        total += weights
    partial.weights.store(total)
    partial.highest.store(highest)
    return shrink


def _add_values(
    partials: Sequence[Partial],
    weights: FloatPointer,
    shrinks: FloatPointer,
    visible: tuple[Int, Int],
    tile: CacheTile,
    following: CacheTile,
) -> None:
    lanes, rows = tier().lanes, len(partials)
    for start, vectors in _strips_of_tile(tile.size, rows):
        places = [[each.values + start + v * lanes for v in range(vectors)] for each in partials]
        sums = [[Variable(at.load() * shrinks[row]) for at in places[row]] for row in range(rows)]
        for key in loop(visible[1], visible[0]):
            _prefetch(
                following.key_memory, start * KEY_TILE + key * vectors * lanes, vectors * lanes
            )
            factors = [weights[key + row * KEY_TILE] for row in range(rows)]
            _add_products(sums, factors, lambda lane: tile.values(key, start + lane))  # noqa: B023
        for row in range(rows):
            for place, total in zip(places[row], sums[row], strict=True):
                place.store(total.now)


@vector_kernel
def attend(
    chunk: Int,
    scratch: FloatPointer,
    tokens: Int,
    position: Int,
    splits: Int,
    partials: FloatPointer,
    queries: FloatPointer,
    cache: Pointer,
    slots: Int,
    cache_heads: Int,
    group: Int,
    window: Int,
    softcap: Floats,
    *,
    size: int,
    tile_rows: int,
) -> None:
    """A chunk is one split of one cache head for a block of tokens, the costliest blocks first."""
    head, split = chunk % cache_heads, chunk // cache_heads % splits
    first_token = ((tokens - 1) // QUERY_BLOCK - chunk // cache_heads // splits) * QUERY_BLOCK
    first_row, end_row = first_token * group, tokens.at_most(first_token + QUERY_BLOCK) * group
    queries += head * query_rows(tokens, group) * size
    base = (split * cache_heads + head) * query_rows(tokens, group)
    scores, shrinks = scratch, scratch + tile_rows * KEY_TILE
    stored = CacheHead(cache, slots, head, size)

    def seen_by(first: Int, last: Int) -> tuple[Int, Int]:
        """The range of positions that some of those rows see."""
        newest = position + last.at_most(end_row - 1) // group
        return (position + first // group - window + 1).at_least(0), newest + 1

    for row in loop(end_row.round_up(tile_rows), first_row):
        partial = Partial.at(partials, base + row, size)
        for strip in strips(size + tier().lanes):
            strip.store(partial.values, Floats.full(0))
        partial.highest.store(Floats.full(_LOWEST, 1))

    oldest, end = seen_by(first_row, end_row)
    first_tile = oldest // KEY_TILE
    first_tile += (split + splits - first_tile % splits) % splits
    for number in loop(end.round_up(KEY_TILE) // KEY_TILE, first_tile, splits):
        tile, following, origin = (
            stored.tile(number),
            stored.tile(number + splits),
            number * KEY_TILE,
        )
        for row in loop(end_row, first_row, tile_rows):
            low, high = seen_by(row, row + (tile_rows - 1))
            visible = (low - origin).at_least(0), (high - origin).at_most(KEY_TILE)
            with when(visible[0] < visible[1]):
                _score(scores, queries + row * size, tile_rows, tile)
                for each in loop(tile_rows):
                    low, high = seen_by(row + each, row + each)
                    own = Partial.at(partials, base + row + each, size)
                    shrink = _weigh(
                        scores + each * KEY_TILE, (low - origin, high - origin), softcap, own
                    )
                    (shrinks + each).store(shrink)
                results = [Partial.at(partials, base + row + i, size) for i in range(tile_rows)]
                _add_values(results, scores, shrinks, visible, tile, following)


@vector_kernel
def merge_splits(
    chunk: Int,
    scratch: FloatPointer,
    tokens: Int,
    splits: Int,
    out: FloatPointer,
    partials: FloatPointer,
    cache_heads: Int,
    group: Int,
    sinks: FloatPointer,
    gates: FloatPointer,
    *,
    size: int,
) -> None:
    """A chunk is one cache head for one token."""
    cache_head, token = chunk % cache_heads, chunk // cache_heads
    for member in loop(group):
        head = cache_head * group + member

        def partial(split: Int, member: Int = member) -> Partial:
            base = (split * cache_heads + cache_head) * query_rows(tokens, group)
            return Partial.at(partials, base + token * group + member, size)

        sink = Variable(Floats.full(float("-inf"), 1))
        with when(sinks.given()):
            sink.now = sinks[head]
        highest = Variable(sink.now)
        for split in loop(splits):
            highest.now = highest.now.at_least(partial(split).highest[0])
        weights = Variable(Floats.full(0))
        for split in loop(splits):
            share = exp(partial(split).highest[0] - highest.now)
            (scratch + split).store(share)
            weights.now = partial(split).weights.load().times_plus(share, weights.now)
        factor = (weights.now.sum() + exp(sink.now - highest.now)).inverse()
        start = (token * cache_heads * group + head) * size
        for strip in strips(size):
            total = Variable(Floats.full(0))
            for split in loop(splits):
                total.now = strip.load(partial(split).values).times_plus(scratch[split], total.now)
            with when(gates.given()):
                total.now *= sigmoid(strip.load(gates + start * 2))
            strip.store(out + start, total.now * factor)
