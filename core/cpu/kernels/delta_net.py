"""The gated delta rule. A chunk is one head for all the step's tokens.

A state lags behind: its matrices lack the last few tokens, whose updates wait in a journal. The
next step applies those that it keeps, and so may start anywhere within a short step.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from core.backend import SHORT_STEP
from core.cpu.compiler.control import Int, Number, Variable, loop, tier, when
from core.cpu.compiler.functions import sigmoid
from core.cpu.compiler.kernel import scalar_kernel, vector_kernel
from core.cpu.compiler.memory import FloatPointer, IntPointer, strips
from core.cpu.compiler.native import Array, widened
from core.cpu.compiler.vectors import Floats
from core.cpu.geometry import update_floats
from core.cpu.kernels.rows import activate, inverse_rms
from core.ops import Activation, RecurrentState
from core.weights import Bytes

_SLAB_VECTORS = 4
_START, _LENGTH, _KEPT = range(3)
"""The journal's header: its first position, its entries, and how many this step keeps."""


@scalar_kernel
def turn_journal(tokens: int, position: int, header: Array[int]) -> None:
    header[_KEPT] = max(0, min(position - header[_START], header[_LENGTH]))
    header[_LENGTH] = tokens if tokens <= SHORT_STEP else 1
    header[_START] = position + tokens - header[_LENGTH]


def erase_unused(parts: Mapping[str, Bytes], state: RecurrentState) -> None:
    """Of a saved state. Entries past the journal's length may hold text that the user erased."""
    length, size = parts["header"].view(np.int64)[_LENGTH], state.head_size
    journal = parts["journal"].view(np.float32).reshape(state.value_heads, SHORT_STEP, -1)
    journal[:, length:] = journal[:, :, 2 * size + 1 :] = 0
    parts["history"][4 * (state.taps - 1 + length) * state.channels :] = 0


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
    header: IntPointer,
    history: FloatPointer,
    weights: FloatPointer,
    channels: Int,
    key_heads: Int,
    epsilon: Floats,
    *,
    size: int,
    taps: int,
) -> None:
    """Queries and keys come out at unit length. `out` is [head][token][size].

    `history` holds the inputs of the journal's tokens, after the few before them.
    """
    out += chunk * tokens * size
    settled = tokens - header[_LENGTH]
    for element in loop(size, step=tier().lanes):
        channel = chunk * size + element
        filters = (weights + channel * taps).load(taps * tier().lanes)
        by_tap = [filters.pick(range(tap, filters.length, taps)) for tap in range(taps)]
        first = history + header[_KEPT] * channels + channel
        earlier = [Variable((first + channels * tap).load()) for tap in range(taps - 1)]
        for token in loop(tokens):
            inputs = [*(each.now for each in earlier), (mixed + token * channels + channel).load()]
            total = Floats.full(0)
            for x, weight in zip(inputs, by_tap, strict=True):
                total = x.times_plus(weight, total)
            (out + token * size + element).store(total * sigmoid(total))
            for each, newer in zip(earlier, inputs[1:], strict=True):
                each.now = newer
            with when(token + 1 > settled):
                for tap, x in enumerate(inputs):
                    (history + (token - settled + tap) * channels + channel).store(x)
    with when(chunk < key_heads * 2):
        for token in loop(tokens):
            row = out + token * size
            factor = inverse_rms(row, size, epsilon * (1 / size)) * size**-0.5
            for strip in strips(size):
                strip.store(row, strip.load(row) * factor)


@dataclass(frozen=True)
class _Update:
    """matrix · keep + key ⊗ correction, as a journal entry lays it out."""

    start: FloatPointer
    size: int

    @classmethod
    def at(cls, entries: FloatPointer, index: Number, size: int) -> "_Update":
        return cls(entries + index * update_floats(size), size)

    @property
    def key(self) -> FloatPointer:
        return self.start

    @property
    def correction(self) -> FloatPointer:
        return self.start + self.size

    @property
    def keep(self) -> FloatPointer:
        return self.start + 2 * self.size


def _sweep(
    source: FloatPointer,
    target: FloatPointer,
    update: _Update,
    columns: Sequence[Int],
    probes: Sequence[FloatPointer],
) -> list[list[Floats]]:
    """Update a slab, and on the way multiply each probe by the result."""
    keep, corrections = update.keep[0], [(update.correction + at).load() for at in columns]
    sums = [[Variable(Floats.full(0)) for _ in columns] for _ in probes]
    for row in loop(update.size):
        key, factors = update.key[row], [probe[row] for probe in probes]
        for vector, correction in enumerate(corrections):
            index = (row * len(columns) + vector) * tier().lanes
            updated = correction.times_plus(key, (source + index).load() * keep)
            (target + index).store(updated)
            for totals, factor in zip(sums, factors, strict=True):
                totals[vector].now = updated.times_plus(factor, totals[vector].now)
    return [[total.now for total in totals] for totals in sums]


def _copy(target: FloatPointer, source: FloatPointer, size: Number) -> None:
    for strip in strips(size):
        strip.store(target, strip.load(source))


def _dot(first: FloatPointer, second: FloatPointer, size: int) -> Floats:
    total = Variable(Floats.full(0))
    for strip in strips(size):
        total.now = strip.load(first).times_plus(strip.load(second), total.now)
    return total.now.sum()


@vector_kernel
def recur(
    chunk: Int,
    scratch: FloatPointer,
    tokens: Int,
    out: FloatPointer,
    convolved: FloatPointer,
    matrices: FloatPointer,
    header: IntPointer,
    journal: FloatPointer,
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
    width = min(_SLAB_VECTORS * tier().lanes, size)
    heads = chunk % key_heads, key_heads + chunk % key_heads, key_heads * 2 + chunk
    journal += chunk * (SHORT_STEP * update_floats(size))
    settled, replayed = tokens - header[_LENGTH], header[_KEPT]
    # The last kept update, or one that changes nothing, goes with the first token's sweep.
    draft, waiting = scratch, _Update(scratch + size * width, size)
    fresh = _Update.at(waiting.start, 1, size).start
    for strip in strips(2 * size):
        strip.store(waiting.start, Floats.full(0))
    waiting.keep.store(Floats.full(1, 1))
    with when(replayed > 0):
        _copy(waiting.start, _Update.at(journal, replayed - 1, size).start, update_floats(size))

    for column in loop(size, step=width):
        slab = matrices + (chunk * size + column) * size
        columns = [column + at for at in range(0, width, tier().lanes)]
        for entry in loop(replayed - 1):
            _sweep(slab, slab, _Update.at(journal, entry, size), columns, ())
        source, previous = Variable(slab), Variable(waiting.start)
        for token in loop(tokens):
            query, key, value = (convolved + (head * tokens + token) * size for head in heads)
            target = (token > settled).choose(draft, slab)
            pending = _Update(previous.now, size)
            recalled, answers = _sweep(source.now, target, pending, columns, (key, query))
            at, update = (
                token * value_heads + chunk,
                _Update.at(fresh, (token - settled).at_least(0), size),
            )
            overlap = _dot(key, query, size)
            _copy(update.key, key, size)
            update.keep.store(kept[at])
            for place, memory, answer in zip(columns, recalled, answers, strict=True):
                correction = ((value + place).load() - memory * kept[at]) * rates[at]
                (update.correction + place).store(correction)
                y = correction.times_plus(overlap, answer * kept[at])
                (out + at * size + place).store(y * size**-0.5)
            source.now, previous.now = target, update.start
    _copy(journal, fresh, header[_LENGTH] * update_floats(size))

    for token in loop(tokens):
        start = (token * value_heads + chunk) * size
        factor = inverse_rms(out + start, size, epsilon)
        for strip in strips(size):
            y = strip.load(out + start) * factor * strip.load(weight)
            strip.store(out + start, activate(Activation.SILU, strip.load(gate + start), y))
