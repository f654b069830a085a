"""Chooses the next token from logits."""

import numpy as np
from numpy.typing import NDArray

from core.errors import DeviceError
from core.options import Sampling
from core.weights import Floats

Ids = NDArray[np.intp]
_SIEVE_WIDTH = 1024


def highest(logits: Floats, count: int) -> Ids:
    """The ids of the highest logits, highest first, the lower id winning a tie."""
    floor = -np.inf
    if count <= _SIEVE_WIDTH <= len(logits):
        # The maxima of disjoint groups are logits themselves, so the count-th of them is a floor
        # that few pass. This is several times faster than partitioning the whole vocabulary.
        whole_rows = logits[: len(logits) // _SIEVE_WIDTH * _SIEVE_WIDTH]
        maxima = whole_rows.reshape(-1, _SIEVE_WIDTH).max(axis=0)
        floor = np.partition(maxima, -count)[-count]
    return _ranked(logits, floor)[:count]


def _ranked(logits: Floats, floor: float) -> Ids:
    ids = np.flatnonzero(logits >= floor)
    return ids[np.argsort(-logits[ids], kind="stable")]


def candidates(logits: Floats, top: float, settings: Sampling) -> Ids:
    """What top-k, top-p and min-p leave, in that order. `top` is the highest logit."""
    floor = top + np.log(settings.min_p) if settings.min_p else -np.inf
    if settings.top_k:
        ids = highest(logits, settings.top_k)
        total = np.exp(logits[ids] - top, dtype=np.float64).sum()
    elif settings.top_p < 1:
        total = np.exp(logits - top).sum(dtype=np.float64)
        # All the tokens below this together weigh less than what top-p cuts off.
        negligible = top + np.log((1 - settings.top_p) * total / len(logits))
        ids = _ranked(logits, min(max(floor, negligible), top))
    else:
        return np.flatnonzero(logits >= floor)
    if settings.top_p < 1:
        reached = np.cumsum(np.exp(logits[ids] - top, dtype=np.float64))
        ids = ids[: np.searchsorted(reached, settings.top_p * total) + 1]
    return ids[logits[ids] >= floor]


class Sampler:
    def __init__(self, settings: Sampling) -> None:
        self._settings = settings
        self._rng = np.random.default_rng(settings.seed)

    def pick(self, logits: Floats) -> int:
        best = int(logits.argmax())  # A NaN counts as the highest.
        top = float(logits[best])
        if not np.isfinite(top):
            raise DeviceError(
                "The model's results are not numbers, so the reply was ended. The file may be "
                "damaged; if other models fail too, run `ingle doctor`."
            )
        if self._settings.temperature == 0:
            return best
        ids = candidates(logits, top, self._settings)
        spread = (logits[ids].astype(np.float64) - top) / self._settings.temperature
        reached = np.cumsum(np.exp(spread))
        return int(ids[np.searchsorted(reached, self._rng.random() * reached[-1], side="right")])
