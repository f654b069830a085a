"""What steps of each size cost, and so how long a draft pays."""

from collections.abc import Sequence

from core.backend import SHORT_STEP

_PRIOR_PER_TOKEN = 0.12
_PRIOR_DRAFT_COST = 0.15
_LEARNING_RATE = 0.2
_LEAST_GAIN = 1.1
"""A draft must promise this much, since its chances are only estimates."""


def _toward(old: float, new: float, rate: float = _LEARNING_RATE) -> float:
    return old + rate * (new - old)


class Pace:
    """Costs are in one-token steps, so they carry over from one depth to another."""

    def __init__(self) -> None:
        self._one_token_seconds = 0.0
        self._costs = [self._prior(size) for size in range(SHORT_STEP + 1)]
        self._met: set[int] = set()
        self.draft_cost = _PRIOR_DRAFT_COST
        """Of one token from the lookahead block."""

    @staticmethod
    def _prior(size: int) -> float:
        return 1 + _PRIOR_PER_TOKEN * (size - 1)

    def begin_reply(self) -> None:
        """A size that once looked dear, perhaps on a busy machine, gets tried again."""
        self._one_token_seconds = 0.0
        for size, cost in enumerate(self._costs):
            self._costs[size] = min(cost, _toward(cost, self._prior(size)))

    def time_step(self, size: int, seconds: float) -> None:
        # The first step of a size also records it.
        first, unit = size not in self._met, self._one_token_seconds
        self._met.add(size)
        if size == 1 and not first:
            self._one_token_seconds = _toward(unit, min(seconds, 2 * unit)) if unit else seconds
        elif unit and not first:
            self._costs[size] = _toward(self._costs[size], min(max(seconds / unit, 1), size))

    def time_drafting(self, tokens: int, seconds: float) -> None:
        if unit := self._one_token_seconds:
            self.draft_cost = _toward(self.draft_cost, min(seconds / tokens / unit, 1))

    def best(self, chances: Sequence[float], cost_each: float = 0) -> tuple[float, int]:
        """The speed-up to expect from the best length of draft, and that length."""
        best, expected, all_right = (_LEAST_GAIN, 0), 1.0, 1.0
        for length, chance in enumerate(chances, 1):
            all_right *= chance
            expected += all_right
            best = max(best, (expected / (self._costs[length + 1] + length * cost_each), length))
        return best
