"""Attention over tiles of the cache, with a running softmax.

Tile t belongs to split t % splits, and each split leaves a partial result for `merge_splits`.
A token's sums thus depend on its position alone: what it cannot see adds exactly nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from core.cpu.compiler.control import Int, Variable, loop, tier, when
from core.cpu.compiler.functions import exp, sigmoid, soft_cap
from core.cpu.compiler.kernel import vector_kernel
from core.cpu.compiler.memory import CACHE_LINE, FloatPointer, Pointer, strips
from core.cpu.compiler.vectors import Floats, Words
from core.cpu.geometry import HEAD_MARGIN, KEY_TILE, QUERY_BLOCK
from core.cpu.kernels.cache import CacheFormat, Elements, Plane, mix_evenly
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
    sums: Sequence[Sequence[Variable[Floats]]], factors: FloatPointer, stride: int, row: Elements
) -> None:
    """sums[i] += factors[i · stride] · row"""
    vectors = [(row + index * tier().lanes).load() for index in range(len(sums[0]))]
    for index, totals in enumerate(sums):
        factor = factors[index * stride]
        for total, vector in zip(totals, vectors, strict=True):
            total.now = vector.times_plus(factor, total.now).pinned()


def _prefetch(plane: Plane, done: Int, elements: int) -> None:
    """Keep pace with a loop over another plane, which takes so many elements in a turn."""
    whole = KEY_TILE * plane.size
    for line in range(0, elements * plane.bytes // whole, CACHE_LINE):
        (plane.start + done * plane.bytes // whole + line).prefetch()


def _score(
    scores: FloatPointer, queries: FloatPointer, rows: int, keys: Elements, following: Plane
) -> None:
    lanes, size = tier().lanes, following.size
    for start, vectors in _strips_of_tile(KEY_TILE, rows):
        sums = [[Variable(Floats.full(0)) for _ in range(vectors)] for _ in range(rows)]
        for element in loop(size):
            _prefetch(following, start * size + element * vectors * lanes, vectors * lanes)
            _add_products(sums, queries + element, size, keys + element * KEY_TILE + start)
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
    values: Elements,
    following: Plane,
) -> None:
    lanes, rows, size = tier().lanes, len(partials), following.size
    for start, vectors in _strips_of_tile(size, rows):
        places = [[each.values + start + v * lanes for v in range(vectors)] for each in partials]
        sums = [[Variable(at.load() * shrinks[row]) for at in places[row]] for row in range(rows)]
        for key in loop(visible[1], visible[0]):
            _prefetch(following, start * KEY_TILE + key * vectors * lanes, vectors * lanes)
            _add_products(sums, weights + key, KEY_TILE, values + key * size + start)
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
    form: CacheFormat,
    tile_rows: int,
) -> None:
    """A chunk is one split of one cache head for a block of tokens, the costliest blocks first."""
    head, split, size = chunk % cache_heads, chunk // cache_heads % splits, form.size
    first_token = ((tokens - 1) // QUERY_BLOCK - chunk // cache_heads // splits) * QUERY_BLOCK
    first_row, end_row = first_token * group, tokens.at_most(first_token + QUERY_BLOCK) * group
    queries += head * query_rows(tokens, group) * size
    base = (split * cache_heads + head) * query_rows(tokens, group)
    spare_keys, spare_values, scores = (scratch + part * KEY_TILE * size for part in range(3))
    shrinks = scores + tile_rows * KEY_TILE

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
        origin, planes = number * KEY_TILE, form.tile(cache, slots, head, number)
        next_keys, next_values = form.tile(cache, slots, head, number + splits)
        keys, values = planes[0].elements(spare_keys), planes[1].elements(spare_values)
        for row in loop(end_row, first_row, tile_rows):
            low, high = seen_by(row, row + (tile_rows - 1))
            visible = (low - origin).at_least(0), (high - origin).at_most(KEY_TILE)
            with when(visible[0] < visible[1]):
                _score(scores, queries + row * size, tile_rows, keys, next_keys)
                for each in loop(tile_rows):
                    low, high = seen_by(row + each, row + each)
                    own = Partial.at(partials, base + row + each, size)
                    shrink = _weigh(
                        scores + each * KEY_TILE, (low - origin, high - origin), softcap, own
                    )
                    (shrinks + each).store(shrink)
                results = [Partial.at(partials, base + row + i, size) for i in range(tile_rows)]
                _add_values(results, scores, shrinks, visible, values, next_values)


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
    form: CacheFormat,
) -> None:
    """A chunk is one cache head for one token."""
    cache_head, token, size = chunk % cache_heads, chunk // cache_heads, form.size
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
            strip.store(out + start, total.now * factor)
        mix_evenly(out + start, size, form.value_type)
        with when(gates.given()):
            for strip in strips(size):
                gate = sigmoid(strip.load(gates + start * 2))
                strip.store(out + start, strip.load(out + start) * gate)
