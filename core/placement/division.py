"""Shares a layer's experts between the CPU and a GPU that must first fetch those it takes.

An expert costs the link the same however many tokens chose it, and the CPU more for each of them.
So the GPU gets the busiest, as many as will arrive while the CPU does the rest.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from core import ops
from core.backend import Device, Streamed
from core.weights import Floats

_SAMPLED_TOKENS = 256
_SMALL_BATCH_COST = 1.4
"""An expert with a few tokens takes the CPU this much longer than its rates say."""
_STAGING_COST = 1.5
"""Copies of what is not locked take this much longer while the CPU's threads are at work."""


class Rates(NamedTuple):
    """Seconds for the CPU to read a byte and to multiply by a weight, and to fetch a byte."""

    read: float
    multiply: float
    fetch: float


@dataclass(frozen=True, eq=False)
class Division:
    """Any choice gives the right result. This one depends only on the step and the rates."""

    op: ops.Experts
    hosts_part: ops.Value
    gpus_part: ops.Value
    """The `taken` of each device's op."""
    gpu: Device
    rates: Rates
    spared_threads: int
    """As in `Step`."""

    @cached_property
    def _one_expert(self) -> tuple[float, float]:
        """Its bytes and its weights."""
        first = [linear.matrix.expert(0) for linear in ops.parts(self.op, ops.Linear)]
        return sum(each.stored_bytes for each in first), sum(each.size for each in first)

    def choose(self, scores: Floats, streamed: Streamed) -> Floats:
        """One row, with 1 for each expert that the GPU takes and -1 for the others."""
        op, rates, (tokens, experts) = self.op, self.rates, scores.shape
        size, weights = self._one_expert
        sample = scores[:: -(-tokens // _SAMPLED_TOKENS)]
        least = np.sort(sample)[:, -op.used, None]
        visits = (sample >= least).sum(0, np.int16) * (tokens / len(sample))
        ahead = len(streamed.experts_ahead(op, tokens))
        visits[:ahead] = 0

        busiest = np.argsort(-visits, kind="stable")
        arithmetic = visits[busiest] * weights * rates.multiply
        on_host = _SMALL_BATCH_COST * (arithmetic + (arithmetic > 0) * size * rates.read)
        left = on_host.sum() - np.append(0, on_host.cumsum())
        fetch = rates.fetch * (1 if streamed.locked else _STAGING_COST)
        fetching = np.arange(experts + 1) * size * fetch
        # A fetch reads the same memory as the CPU, so it spares the CPU only its arithmetic.
        worthwhile = np.count_nonzero(arithmetic > size * rates.read)
        count = min(int(np.maximum(left, fetching).argmin()), worthwhile)

        signs = np.full((1, experts), -1, np.float32)
        signs[0, :ahead] = signs[0, busiest[:count]] = 1
        return signs
