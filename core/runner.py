"""A plan loaded onto its devices."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from core.backend import Backend, Device, Step, StopFlag
from core.backends import open_backend
from core.ops import State
from core.placement.plan import Plan, Stage
from core.progress import Report
from core.weights import Bytes, Floats


class Runner:
    """Work is only queued on a GPU; `wait` and `logits` are what block."""

    def __init__(self, plan: Plan, kernel_cache: Path, stop: StopFlag, report: Report) -> None:
        self.plan = plan
        self.stop = stop
        self._backends: dict[Device, Backend] = {}
        try:
            for device, layout in plan.layouts.items():
                self._backends[device] = open_backend(layout, kernel_cache, stop, report)
        except BaseException:
            self.close()
            raise
        self.states: Mapping[State, Backend] = {
            state: self._backends[device]
            for device, layout in plan.layouts.items()
            for state in layout.states
        }

    def _run(self, stages: Iterable[Stage], step: Step) -> None:
        for stage in stages:
            backend = self._backends[stage.device]
            for value, source in stage.copies:
                backend.write(value, self._backends[source].read(value, step.count))
            backend.run(stage.segment, step)

    def step(self, tokens: Sequence[int], position: int) -> None:
        self._run(self.plan.body, Step(len(tokens), position, tokens))

    def predict(self, first_row: int, count: int = 1) -> None:
        """Compute logits for up to `SHORT_STEP` tokens of the last step."""
        self._run(self.plan.head, Step(count, first_row=first_row))

    def logits(self, count: int = 1) -> Floats:
        """What `predict` computed; valid until the next call."""
        return self._backends[self.plan.head[-1].device].read(self.plan.logits, count)

    def wait(self) -> None:
        for backend in self._backends.values():
            backend.wait()

    def save(self, states: Iterable[State]) -> dict[State, Bytes]:
        return {state: self.states[state].save(state) for state in states}

    def restore(self, saved: Mapping[State, Bytes | None]) -> None:
        for state, data in saved.items():
            self.states[state].restore(state, data)

    def close(self) -> None:
        while self._backends:
            self._backends.popitem()[1].close()
