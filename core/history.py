"""The tokens that the model's states hold, and the reuse of whatever prefix is unchanged."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from core.backend import SHORT_STEP, Step
from core.errors import Cancelled
from core.ops import RecurrentState, State
from core.progress import Report, ignore_progress
from core.runner import Runner
from core.states import checkpoint_count, earliest_resumable, forgetful
from core.weights import Bytes

READING = "Reading the prompt"
_SHORTEST_PIPELINED_STEP = 128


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

    def _steps(self, tokens: Sequence[int], size: int) -> Iterator[Step]:
        first = len(self.tokens)
        if first + len(tokens) > self._capacity.context:
            raise ValueError(f"position {first + len(tokens)} is past the end of the context")
        for start in range(0, len(tokens), size):
            chunk = tokens[start : start + size]
            end = first + start + len(chunk)
            for state in self._forgetful:
                self._earliest = max(self._earliest, earliest_resumable(state, self._capacity, end))
            yield Step(len(chunk), first + start, chunk)

    def extend(
        self, tokens: Sequence[int], size: int = 0, after_each: Callable[[], None] | None = None
    ) -> int:
        """Read tokens in steps of `size`, by default in one, and say how many the last step had.
        The tokens of a cancelled step do not count as read."""
        step = Step(0)
        for step in self.runner.run(self._steps(tokens, size or len(tokens))):
            if step.count > SHORT_STEP:
                self.runner.wait()
                if self.runner.stop[0]:
                    raise Cancelled
            self.tokens += step.tokens
            if after_each:
                after_each()
        return step.count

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
        for_each_device = -(-(len(prompt) - first) // self.runner.plan.pipeline_depth)
        size = min(self.batch, max(for_each_device, _SHORTEST_PIPELINED_STEP))

        def progress() -> None:
            report(READING, len(self.tokens) - first, len(prompt) - first)

        progress()
        if self._forgetful and first <= (pause := min(stable, len(prompt) - 1)):
            self.extend(prompt[first:pause], size, progress)
            self._checkpoint()
        last_count = self.extend(prompt[len(self.tokens) :], size, progress)
        self.runner.predict(last_count - 1)
