"""The gated delta rule. A chunk is one head for all the step's tokens."""

import math

from core.cpu.compiler.control import Int, Variable, loop, tier, when
from core.cpu.compiler.functions import sigmoid
from core.cpu.compiler.kernel import scalar_kernel, vector_kernel
from core.cpu.compiler.memory import FloatPointer, strips
from core.cpu.compiler.native import Array, widened
from core.cpu.compiler.vectors import Floats
from core.cpu.kernels.rows import activate, inverse_rms
from core.ops import Activation

_SLAB_VECTORS = 4


@scalar_kernel
def tabulate_rates(
    chunk: int,
    kept: Array[float],
    rates: Array[float],
    alpha: Array[float],
    beta: Array[float],
    alpha_bias: Array[float],
    decay: Array[float],
    heads: int,
) -> None:
    """For one token, how much of its matrix each head keeps, and how fast it learns."""
    for head in range(heads):
        at = chunk * heads + head
        raised = widened(alpha[at]) + alpha_bias[head]
        softplus = max(raised, 0.0) + math.log1p(math.exp(-abs(raised)))
        kept[at] = math.exp(decay[head] * softplus)
        rates[at] = 0.5 + 0.5 * math.tanh(0.5 * beta[at])


@vector_kernel
def convolve(
    chunk: Int,
    tokens: Int,
    out: FloatPointer,
    mixed: FloatPointer,
    history: FloatPointer,
    weights: FloatPointer,
    channels: Int,
    key_heads: Int,
    epsilon: Floats,
    *,
    size: int,
    taps: int,
) -> None:
    """Queries and keys come out at unit length. `out` is [head][token][size]."""
    out += chunk * tokens * size
    for element in loop(size, step=tier().lanes):
        channel = chunk * size + element
        filters = (weights + channel * taps).load(taps * tier().lanes)
        by_tap = [filters.pick(range(tap, filters.length, taps)) for tap in range(taps)]
        places = [history + channels * age + channel for age in range(taps - 1)]
        earlier = [Variable(place.load()) for place in places]
        for token in loop(tokens):
            inputs = [*(each.now for each in earlier), (mixed + token * channels + channel).load()]
            total = Floats.full(0)
            for x, weight in zip(inputs, by_tap, strict=True):
                total = x.times_plus(weight, total)
            (out + token * size + element).store(total * sigmoid(total))
            for each, newer in zip(earlier, inputs[1:], strict=True):
                each.now = newer
        for place, each in zip(places, earlier, strict=True):
            place.store(each.now)
    with when(chunk < key_heads * 2):
        for token in loop(tokens):
            row = out + token * size
            factor = inverse_rms(row, size, epsilon * (1 / size)) * size**-0.5
            for strip in strips(size):
                strip.store(row, strip.load(row) * factor)


def _weighted_rows(
    slab: FloatPointer, vectors: int, factors: FloatPointer, size: int
) -> list[Floats]:
    """The sum of the slab's rows times their factors. Two sets of sums hide the latency."""
    sums = [[Variable(Floats.full(0)) for _ in range(vectors)] for _ in range(2)]
    for pair in loop(size, step=2):
        for odd, totals in enumerate(sums):
            for vector, total in enumerate(totals):
                row = (slab + ((pair + odd) * vectors + vector) * tier().lanes).load()
                total.now = row.times_plus(factors[pair + odd], total.now)
    return [even.now + odd.now for even, odd in zip(*sums, strict=True)]


@vector_kernel
def recur(
    chunk: Int,
    tokens: Int,
    out: FloatPointer,
    convolved: FloatPointer,
    matrices: FloatPointer,
    kept: FloatPointer,
    rates: FloatPointer,
    gate: FloatPointer,
    key_heads: Int,
    value_heads: Int,
    weight: FloatPointer,
    epsilon: Floats,
    *,
    size: int,
) -> None:
    """A matrix's columns are independent, so it is kept in slabs that fit the first-level cache."""
    lanes = tier().lanes
    vectors = min(_SLAB_VECTORS, size // lanes)
    heads = chunk % key_heads, key_heads + chunk % key_heads, key_heads * 2 + chunk
    for column in loop(size, step=vectors * lanes):
        slab = matrices + (chunk * size + column) * size
        for token in loop(tokens):
            query, key, value = (convolved + (head * tokens + token) * size for head in heads)
            at = token * value_heads + chunk
            keep, recalled = kept[at], _weighted_rows(slab, vectors, key, size)
            corrections = [
                ((value + column + vector * lanes).load() - memory * keep) * rates[at]
                for vector, memory in enumerate(recalled)
            ]
            answers = [Variable(Floats.full(0)) for _ in range(vectors)]
            for row in loop(size):
                key_element, query_element = key[row], query[row]
                for vector, answer in enumerate(answers):
                    place = slab + (row * vectors + vector) * lanes
                    updated = corrections[vector].times_plus(key_element, place.load() * keep)
                    place.store(updated)
                    answer.now = updated.times_plus(query_element, answer.now)
            for vector, answer in enumerate(answers):
                (out + at * size + column + vector * lanes).store(answer.now * size**-0.5)
    for token in loop(tokens):
        start = (token * value_heads + chunk) * size
        factor = inverse_rms(out + start, size, epsilon)
        for strip in strips(size):
            y = strip.load(out + start) * factor * strip.load(weight)
            strip.store(out + start, activate(Activation.SILU, strip.load(gate + start), y))
