"""The tokens that the model's states hold, and the reuse of whatever prefix is unchanged."""

from collections.abc import Sequence
from dataclasses import dataclass

from core.backend import SHORT_STEP
from core.errors import Cancelled
from core.ops import RecurrentState, State
from core.progress import Report, ignore_progress
from core.runner import Runner
from core.states import checkpoint_count, earliest_resumable, forgetful
from core.weights import Bytes

READING = "Reading the prompt"


@dataclass(frozen=True)
class _Checkpoint:
    position: int
    earliest: int
    saved: dict[State, Bytes]


def common_prefix(a: Sequence[int], b: Sequence[int]) -> int:
    differences = (index for index, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differences, min(len(a), len(b)))


class History:
    def __init__(self, runner: Runner, batch: int) -> None:
        self.runner = runner
        self.tokens: list[int] = []
        self._capacity = runner.plan.capacity
        self.batch = min(batch, self._capacity.batch)
        self._forgetful = forgetful(runner.states, self._capacity)
        self._most_checkpoints = checkpoint_count(runner.states, self._capacity)
        self._checkpoints: list[_Checkpoint] = []
        self._earliest = 0
        """The first position from which every state can go on."""

    def rewind(self, position: int) -> None:
        """Go back to `position`, or as near before it as the states allow."""
        self._checkpoints = [each for each in self._checkpoints if each.earliest <= position]
        if position < self._earliest and self._checkpoints:
            nearest = self._checkpoints[-1]
            self.runner.restore(nearest.saved)
            position, self._earliest = min(position, nearest.position), nearest.earliest
        elif position < self._earliest:
            recurrent = [state for state in self._forgetful if isinstance(state, RecurrentState)]
            self.runner.restore(dict.fromkeys(recurrent))
            position = self._earliest = 0
        self._checkpoints = [each for each in self._checkpoints if each.position <= position]
        del self.tokens[position:]

    def _checkpoint(self) -> None:
        position = len(self.tokens)
        if position == 0 or (self._checkpoints and self._checkpoints[-1].position == position):
            return
        if len(self._checkpoints) == self._most_checkpoints:
            del self._checkpoints[0]
        saved = self.runner.save(self._forgetful)
        self._checkpoints.append(_Checkpoint(position, self._earliest, saved))

    def extend(self, tokens: Sequence[int]) -> None:
        """One step. If it is cancelled, the tokens do not count as read."""
        position = len(self.tokens)
        end = position + len(tokens)
        if end > self._capacity.context:
            raise ValueError(f"a step to position {end} passes the end of the context")
        for state in self._forgetful:
            self._earliest = max(self._earliest, earliest_resumable(state, self._capacity, end))
        self.runner.step(tokens, position)
        if len(tokens) > SHORT_STEP:
            self.runner.wait()
            if self.runner.stop[0]:
                raise Cancelled
        self.tokens += tokens

    def reuse(self, prompt: Sequence[int]) -> int:
        """Keep what `prompt` can use, and say how many tokens that is. Its last is always read."""
        self.rewind(min(common_prefix(self.tokens, prompt), len(prompt) - 1))
        return len(self.tokens)

    def read(
        self, prompt: Sequence[int], stable: int = 0, report: Report = ignore_progress
    ) -> None:
        """Read the rest of a prompt that starts with `tokens`, and predict what follows it.

        The next prompt is expected to share the first `stable` tokens, so states that could not
        come back to there are saved there.
        """
        first = len(self.tokens)
        pause = min(stable, len(prompt) - 1) if self._forgetful else 0
        while (position := len(self.tokens)) < len(prompt):
            report(READING, position - first, len(prompt) - first)
            if position == pause:
                self._checkpoint()
            end = min(position + self.batch, pause if position < pause else len(prompt))
            self.extend(prompt[position:end])
            last_row = end - position - 1
        self.runner.predict(last_row)
