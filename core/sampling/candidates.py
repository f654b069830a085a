"""The tokens still in the running."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from core.weights import Floats

Ids = NDArray[np.intp]


@dataclass(frozen=True)
class Candidates:
    logits: Floats
    ids: Ids | None = None
    """Ascending. None is the whole vocabulary, which saves making a list of it for each token."""

    def keep(self, chosen: NDArray[np.bool_]) -> "Candidates":
        places = np.flatnonzero(chosen)
        return Candidates(self.logits[places], places if self.ids is None else self.ids[places])

    def with_logits(self, logits: NDArray[np.floating]) -> "Candidates":
        return Candidates(logits.astype(np.float32, copy=False), self.ids)

    def locate(self, tokens: Ids) -> tuple[Ids, NDArray[np.bool_]]:
        """The places of those of `tokens` that are candidates, and which those are."""
        if self.ids is None:
            present = tokens < len(self.logits)
            return tokens[present], present
        places = np.minimum(np.searchsorted(self.ids, tokens), len(self.ids) - 1)
        present = self.ids[places] == tokens
        return places[present], present

    def token_at(self, place: int) -> int:
        return place if self.ids is None else int(self.ids[place])

    def chances(self) -> Floats:
        weights = np.exp(self.logits - self.logits.max())
        return np.asarray(weights / weights.sum())
