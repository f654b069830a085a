"""Drafts with the model's own extra block, which predicts the token after the next.

Its position i pairs the model's last hidden state at i with token i + 1. What it gets wrong, or
never saw, costs only speed.
"""

from collections.abc import Sequence

import numpy as np

from core.backend import Backend, Step
from core.placement.plan import LookaheadSegments
from core.weights import Floats

_PRIOR_CHANCES = (0.75, 0.65, 0.55, 0.5)
_LEARNING_RATE = 0.06


class Lookahead:
    def __init__(self, backend: Backend, segments: LookaheadSegments) -> None:
        self._backend, self._segments, self._values = backend, segments, segments.program
        self._waiting = self._blank(0)
        """Hidden states whose following tokens have not been fed with them yet."""
        self._start = 0
        self._last_row = 0
        self.chances = list(_PRIOR_CHANCES)
        """For each token of a draft, that it is right if those before it are."""

    def rewind(self, position: int) -> None:
        """The text changes from here. The position before holds its old token, so is fed again."""
        if position <= self._start:
            self._start = max(position - 1, 0)
            self._waiting = self._blank(min(position, 1))

    def _blank(self, count: int) -> Floats:
        return np.zeros((count, self._values.earlier.width), np.float32)

    def observe(self, position: int, count: int) -> None:
        """Take the hidden states of the model's last step, which had these tokens first."""
        kept = position - self._start
        before = self._waiting[:kept] if kept <= len(self._waiting) else self._blank(1)
        self._backend.run(self._segments.finish, Step(count))
        self._waiting = np.concatenate([before, self._backend.read(self._values.finished, count)])
        self._start = position - len(before)

    def _run(self, rows: Floats, position: int, tokens: Sequence[int]) -> None:
        self._backend.write(self._values.earlier, rows)
        self._backend.run(self._segments.body, Step(len(rows), position, tokens))
        self._last_row = len(rows) - 1

    def feed(self, tokens: Sequence[int], following: int | None = None) -> None:
        """Read every waiting state whose next token is among `tokens`, or is `following`."""
        known = [*tokens[self._start + 1 :], *([] if following is None else [following])]
        while count := min(len(known), len(self._waiting), self._segments.body.rows):
            self._run(self._waiting[:count], self._start, known[:count])
            self._waiting, known = self._waiting[count:], known[count:]
            self._start += count

    def settle(self, tokens: Sequence[int]) -> None:
        """Leave nothing of another text at any position of `tokens`."""
        self.feed(tokens)
        if tokens:
            self._run(self._blank(1), len(tokens) - 1, [0])

    def logits(self) -> Floats:
        """For the token after the last one fed."""
        self._backend.run(self._segments.head, Step(1, first_row=self._last_row))
        return np.asarray(self._backend.read(self._values.logits, 1)[0])

    def draft(self, count: int, vocabulary: int) -> list[int]:
        """Each further token is predicted from the block's own state."""
        tokens = [int(self.logits()[:vocabulary].argmax())]
        while len(tokens) < count:
            own = self._backend.read(self._values.picked, 1).copy()
            self._run(own, self._start + len(tokens) - 1, tokens[-1:])
            tokens.append(int(self.logits()[:vocabulary].argmax()))
        return tokens

    def learn(self, drafted: int, accepted: int) -> None:
        for depth in range(min(drafted, accepted + 1)):
            self.chances[depth] += _LEARNING_RATE * ((depth < accepted) - self.chances[depth])
