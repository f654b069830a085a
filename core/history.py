"""The tokens that the model's states hold, and the reuse of whatever prefix is unchanged."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from core.backend import SHORT_STEP, Step
from core.drafting.lookahead import Lookahead
from core.errors import Cancelled
from core.ops import RecurrentState, State
from core.prefixes import common_prefix
from core.progress import Report, ignore_progress
from core.runner import Runner
from core.states import checkpoint_count, earliest_resumable, forgetful, parts_to_save
from core.weights import Bytes

READING = "Reading the prompt"
_SHORTEST_PIPELINED_STEP = 128
_TENTATIVE_SPACING = 64
_UNKNOWN = -1


@dataclass(frozen=True)
class Checkpoint:
    position: int
    saved: list[Bytes]
    tentative: bool = False
    """Made while reading ahead. The next checkpoint takes its place."""


class History:
    def __init__(self, runner: Runner, batch: int | None) -> None:
        self.runner = runner
        self.tokens: list[int] = []
        self._capacity = runner.plan.capacity
        self.batch = min(batch or self._capacity.batch, self._capacity.batch)
        self.forgetful = forgetful(runner.states, self._capacity)
        segments = runner.plan.lookahead
        self.lookahead = Lookahead(runner.head, segments) if segments else None
        self._most_checkpoints = checkpoint_count(runner.states, self._capacity)
        self._checkpoints: list[Checkpoint] = []
        self._earliest = 0
        """The first position from which every state can go on."""

    def _parts(self, position: int) -> Iterator[tuple[State, range | None]]:
        for state in self.forgetful:
            for slots in parts_to_save(state, self._capacity, position):
                yield state, slots

    def _restore(self, checkpoint: Checkpoint) -> None:
        parts = self._parts(checkpoint.position)
        for (state, slots), data in zip(parts, checkpoint.saved, strict=True):
            self.runner.states[state].restore(state, data, slots)
        self._earliest = checkpoint.position if self.forgetful else 0

    def _present(self, tentative: bool = False) -> Checkpoint:
        position, backends = len(self.tokens), self.runner.states
        saved = [backends[state].save(state, slots) for state, slots in self._parts(position)]
        return Checkpoint(position, saved, tentative)

    def _checkpoint(self, tentative: bool = False) -> None:
        if not (self.forgetful and self.tokens):
            return
        lasting = [each for each in self._checkpoints if not each.tentative]
        if not (lasting and lasting[-1].position == len(self.tokens)):
            self._checkpoints = lasting[1 - self._most_checkpoints :]
            self._checkpoints.append(self._present(tentative))

    def turn_checkpoints(self) -> list[Checkpoint]:
        """The last turn's, from which it can be retried, and one for the present."""
        last = [each for each in self._checkpoints if not each.tentative][-1:]
        is_new = not (last and last[0].position == len(self.tokens))
        resumable = self.forgetful and self._earliest <= len(self.tokens)
        return [*last, self._present()] if is_new and resumable else last

    def adopt(self, tokens: Sequence[int], checkpoint: Checkpoint) -> None:
        """The lasting caches have been given these tokens, which begin with the present ones."""
        self.tokens = list(tokens)
        self._restore(checkpoint)
        self._checkpoint()

    def rewind(self, position: int) -> None:
        """Go back to `position`, or as near before it as the states allow."""
        self._checkpoints = [each for each in self._checkpoints if each.position <= position]
        if position < self._earliest and self._checkpoints:
            self._restore(self._checkpoints[-1])
            position = self._earliest
        elif position < self._earliest:
            recurrent = [state for state in self.forgetful if isinstance(state, RecurrentState)]
            self.runner.clear(recurrent)
            position = self._earliest = 0
        if self.lookahead and position < len(self.tokens):
            self.lookahead.rewind(position)
        del self.tokens[position:]

    def _step(self, position: int, tokens: Sequence[int]) -> Step:
        step = Step(len(tokens) or 1, position, tokens)
        end = position + step.count
        if end > self._capacity.context:
            raise ValueError(f"position {end} is past the end of the context")
        for state in self.forgetful:
            earliest = earliest_resumable(state, self._capacity, position, end)
            self._earliest = max(self._earliest, earliest)
        return step

    def extend(
        self, tokens: Sequence[int], size: int = 0, after_each: Callable[[Step], None] | None = None
    ) -> int:
        """Read tokens in steps of `size`, by default in one, and say how many the last step had.
        The tokens of a cancelled step do not count as read."""
        first, size, step = len(self.tokens), size or len(tokens), Step(0)
        steps = (
            self._step(first + at, tokens[at : at + size]) for at in range(0, len(tokens), size)
        )
        for step in self.runner.run(steps):
            if step.count > SHORT_STEP:
                self.runner.wait()
                if self.runner.stop[0]:
                    raise Cancelled
            self.tokens += step.tokens
            if after_each:
                after_each(step)
        return step.count

    def extend_by_drawn(self) -> None:
        """Read the token that the GPU is drawing. The caller fills in `tokens[-1]` later."""
        next(self.runner.run([self._step(len(self.tokens), ())]))
        self.tokens.append(_UNKNOWN)

    def follow(self, step: Step) -> None:
        """After a step whose tokens all stay."""
        if self.lookahead:
            self.lookahead.observe(step.position, step.count)
            self.lookahead.feed(self.tokens)

    def reuse(self, prompt: Sequence[int]) -> int:
        """Keep what `prompt` can use, and say how many tokens that is. Its last is always read."""
        self.rewind(min(common_prefix(self.tokens, prompt), len(prompt) - 1))
        return len(self.tokens)

    def read_tentatively(self, tokens: Sequence[int]) -> None:
        """One step of text that may yet be changed, or cut short by real work."""
        latest = self._checkpoints[-1].position if self._checkpoints else 0
        if len(self.tokens) - latest >= _TENTATIVE_SPACING:
            self._checkpoint(tentative=True)
        self.extend(tokens, after_each=self.follow)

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

        def after_each(step: Step) -> None:
            self.follow(step)
            report(READING, len(self.tokens) - first, len(prompt) - first)

        report(READING, 0, len(prompt) - first)
        if self.forgetful and first <= (pause := min(stable, len(prompt) - 1)):
            self.extend(prompt[first:pause], size, after_each)
            self._checkpoint()
        last_count = self.extend(prompt[len(self.tokens) :], size, after_each)
        self.runner.predict(last_count - 1)
