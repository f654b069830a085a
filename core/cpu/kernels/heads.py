"""Before attention: each head is normalized and turned, and keys and values join the cache."""

import math

from core.cpu.compiler.control import Int, Variable, loop, tier, when
from core.cpu.compiler.kernel import scalar_kernel, vector_kernel
from core.cpu.compiler.memory import FloatPointer, Pointer, strips
from core.cpu.compiler.native import Array
from core.cpu.compiler.vectors import Floats
from core.cpu.geometry import KEY_TILE, QUERY_BLOCK, TILE_OVERHANG
from core.cpu.kernels.cache import CacheHead
from core.cpu.kernels.rows import inverse_rms


@scalar_kernel
def tabulate_turns(
    chunk: int,
    position: int,
    turns: Array[float],
    size: int,
    frequencies: Array[float],
    pairs: int,
    interleaved: int,
    magnitude: float,
) -> None:
    """For one token, what each element takes of itself, of a later partner and of an earlier one.

    That covers both pairings and heads that are only partly turned.
    """
    own = 3 * size * chunk
    later, earlier = own + size, own + 2 * size
    for element in range(size):
        turns[own + element], turns[later + element], turns[earlier + element] = 1.0, 0.0, 0.0
    for pair in range(pairs):
        first = 2 * pair if interleaved else pair
        second = first + 1 if interleaved else first + pairs
        # Storing the angle rounds it to float32, as the op defines it.
        turns[own + first] = (position + chunk) * frequencies[pair]
        angle = turns[own + first]
        turns[own + first] = turns[own + second] = magnitude * math.cos(angle)
        turns[earlier + second] = magnitude * math.sin(angle)
        turns[later + first] = -turns[earlier + second]


@scalar_kernel
def tabulate_temperatures(
    chunk: int, position: int, factors: Array[float], growth: float, span: int
) -> None:
    factors[chunk] = 1 + growth * math.log(1 + (position + chunk) // max(span, 1))


def query_rows(tokens: Int, group: Int) -> Int:
    """Kept for each cache head, whose query rows are [token][head of its group]."""
    return tokens * group + TILE_OVERHANG


@vector_kernel
def prepare_heads(
    chunk: Int,
    scratch: FloatPointer,
    tokens: Int,
    position: Int,
    queries: FloatPointer,
    query: FloatPointer,
    query_stride: Int,
    key: FloatPointer,
    value: FloatPointer,
    cache: Pointer,
    slots: Int,
    cache_heads: Int,
    group: Int,
    turns: FloatPointer,
    partner: Int,
    temperatures: FloatPointer,
    scale: Floats,
    query_weight: FloatPointer,
    query_epsilon: Floats,
    key_weight: FloatPointer,
    key_epsilon: Floats,
    value_weight: FloatPointer,
    value_epsilon: Floats,
    *,
    size: int,
) -> None:
    """A chunk is one cache head for a block of tokens."""
    head, first = chunk % cache_heads, chunk // cache_heads * QUERY_BLOCK
    # Zeros on both sides stand in for the partners that an element lacks.
    staged = scratch + size
    for strip in strips(3 * size):
        strip.store(scratch, Floats.full(0))

    def stage(source: FloatPointer, weight: FloatPointer, epsilon: Floats) -> None:
        for strip in strips(size):
            strip.store(staged, strip.load(source))
        with when(weight.given()):
            factor = inverse_rms(source, size, epsilon)
            for strip in strips(size):
                strip.store(staged, strip.load(source) * factor * strip.load(weight))

    def turned(token: Int, element: Int) -> Floats:
        result = Variable((staged + element).load())
        with when(turns.given()):
            table = turns + token * (3 * size) + element
            result.now *= table.load()
            for part, distance in ((1, partner), (2, partner * -1)):
                other = (staged + element + distance).load()
                result.now = other.times_plus((table + part * size).load(), result.now)
        return result.now

    for token in loop(tokens.at_most(first + QUERY_BLOCK), first):
        factor = Variable(scale)
        with when(temperatures.given()):
            factor.now = scale * temperatures[token]
        for member in loop(group):
            source = query + ((token * cache_heads + head) * group + member) * query_stride
            stage(source, query_weight, query_epsilon)
            row = queries + (head * query_rows(tokens, group) + token * group + member) * size
            for element in loop(size, step=tier().lanes):
                (row + element).store(turned(token, element) * factor.now)
        with when(key.given()):
            tile = CacheHead(cache, slots, head, size).tile((position + token) // KEY_TILE)
            in_tile, start = (position + token) % KEY_TILE, (token * cache_heads + head) * size
            stage(key + start, key_weight, key_epsilon)
            for element in loop(size, step=tier().lanes):
                tile.store_key(in_tile, element, turned(token, element))
            stage(value + start, value_weight, value_epsilon)
            for element in loop(size, step=tier().lanes):
                tile.store_value(in_tile, element, (staged + element).load())
