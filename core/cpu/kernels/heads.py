"""Before attention: each head is normalized and turned, and keys and values join the cache."""

import math

from core.cpu.compiler.control import Int, Variable, loop, when
from core.cpu.compiler.kernel import scalar_kernel, vector_kernel
from core.cpu.compiler.memory import FloatPointer, Pointer, strips
from core.cpu.compiler.native import Array, widened
from core.cpu.compiler.vectors import Floats
from core.cpu.geometry import KEY_TILE, QUERY_BLOCK, TILE_OVERHANG
from core.cpu.kernels.cache import CacheFormat, mix_evenly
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
        angle = widened(turns[own + first])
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


def _normalize(
    out: FloatPointer, head: FloatPointer, size: int, weight: FloatPointer, epsilon: Floats
) -> None:
    """Without a weight, a copy."""
    for strip in strips(size):
        strip.store(out, strip.load(head))
    with when(weight.given()):
        factor = inverse_rms(head, size, epsilon)
        for strip in strips(size):
            strip.store(out, strip.load(head) * factor * strip.load(weight))


def _turn(
    out: FloatPointer,
    head: FloatPointer,
    size: int,
    turns: FloatPointer,
    token: Int,
    partner: Int,
    factor: Floats,
) -> None:
    for strip in strips(size):
        result = Variable(strip.load(head))
        with when(turns.given()):
            table = turns + token * (3 * size)
            result.now *= strip.load(table)
            for part, distance in ((1, partner), (2, partner * -1)):
                share = strip.load(table + part * size)
                result.now = strip.load(head + distance).times_plus(share, result.now)
        strip.store(out, result.now * factor)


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
    form: CacheFormat,
) -> None:
    """A chunk is one cache head for a block of tokens."""
    head, first, size = chunk % cache_heads, chunk // cache_heads * QUERY_BLOCK, form.size
    # Zeros on both sides of `normed` stand in for the partners that an element lacks.
    normed, ready = scratch + size, scratch + 3 * size
    for strip in strips(3 * size):
        strip.store(scratch, Floats.full(0))

    for token in loop(tokens.at_most(first + QUERY_BLOCK), first):
        factor = Variable(scale)
        with when(temperatures.given()):
            factor.now = scale * temperatures[token]
        for member in loop(group):
            source = query + ((token * cache_heads + head) * group + member) * query_stride
            row = queries + (head * query_rows(tokens, group) + token * group + member) * size
            _normalize(normed, source, size, query_weight, query_epsilon)
            _turn(row, normed, size, turns, token, partner, factor.now)
            mix_evenly(row, size, form.key_type)
        with when(key.given()):
            keys, values = form.tile(cache, slots, head, (position + token) // KEY_TILE)
            in_tile, start = (position + token) % KEY_TILE, (token * cache_heads + head) * size
            _normalize(normed, key + start, size, key_weight, key_epsilon)
            _turn(ready, normed, size, turns, token, partner, Floats.full(1))
            mix_evenly(ready, size, form.key_type)
            keys.store(in_tile, ready)
            _normalize(ready, value + start, size, value_weight, value_epsilon)
            mix_evenly(ready, size, form.value_type)
            values.store(in_tile, ready)
