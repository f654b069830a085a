"""Drafts by finding the text's last tokens earlier in it, and copying what followed."""

from collections.abc import Sequence

import numpy as np

from core.backend import SHORT_STEP

_LONGEST_MATCH = 12
_PRIOR_WEIGHT = 6
_MEMORY = 0.97


def _prior(length: int) -> float:
    return length / (length + 4)


class Repeats:
    """It learns how far to trust a match of each length, also from drafts that are not used."""

    def __init__(self, prompt: Sequence[int], context: int) -> None:
        self._text = np.empty(context + SHORT_STEP, np.int32)
        self._text[: len(prompt)] = prompt
        self._length = len(prompt)
        self._hits = [0.0] * (_LONGEST_MATCH + 1)
        self._tries = [0.0] * (_LONGEST_MATCH + 1)
        self._source: int | None = None
        """Where the token that is expected next stands."""
        self._matched = 0

    def add(self, token: int) -> None:
        hit = self._source is not None and self._text[self._source] == token
        if self._source is not None:
            self._hits[self._matched] = self._hits[self._matched] * _MEMORY + hit
            self._tries[self._matched] = self._tries[self._matched] * _MEMORY + 1
        self._text[self._length] = token
        self._length += 1
        if hit and self._source is not None and self._matched == _LONGEST_MATCH:
            self._source += 1
        else:
            self._search()

    def _search(self) -> None:
        """The latest of the longest matches."""
        text = self._text[: self._length]
        self._source, self._matched = None, 0
        ends = np.flatnonzero(text[:-1] == text[-1])
        while len(ends) and self._matched < _LONGEST_MATCH:
            self._source, self._matched = int(ends[-1]) + 1, self._matched + 1
            ends = ends[ends >= self._matched]
            ends = ends[text[ends - self._matched] == text[-1 - self._matched]]

    def chances(self, most: int) -> list[float]:
        """For each token of the draft, that it is right if those before it are."""
        if self._source is None:
            return []
        lengths = (min(self._matched + n, _LONGEST_MATCH) for n in range(most))
        return [
            (self._hits[n] + _PRIOR_WEIGHT * _prior(n)) / (self._tries[n] + _PRIOR_WEIGHT)
            for n in lengths
        ]

    def draft(self, count: int) -> list[int]:
        """A copy that reaches the end of the text goes round again."""
        following = self._text[self._source : self._length][:count]
        return [int(token) for token in np.resize(following, count)]
