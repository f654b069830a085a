"""A plan loaded onto its devices."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import cast

from core.backend import Backend, Borrower, Device, Drawer, HostDrawer, Lender, Step, StopFlag
from core.backends import open_backend
from core.ops import State, Value
from core.placement.division import Division
from core.placement.plan import Plan
from core.placement.schedule import Handover, Wave, handovers
from core.progress import Report
from core.weights import Floats, Joined


@dataclass
class _Flight:
    """A step under way."""

    step: Step
    waves: deque[Wave]
    on_host: dict[Value, Floats] = field(default_factory=dict)


class Runner:
    """Work is only queued on a GPU; `wait` and `logits` are what block."""

    def __init__(self, plan: Plan, kernel_cache: Path, stop: StopFlag, report: Report) -> None:
        self.plan = plan
        self.stop = stop
        self._backends: dict[Device, Backend] = {}
        try:
            for device, layout in plan.layouts.items():
                self._backends[device] = open_backend(layout, kernel_cache, stop, report)
                for tensor in layout.tensors:
                    if device.kind == "cuda" and isinstance(tensor, Joined):
                        tensor.release()
            self._lend()
        except BaseException:
            self.close()
            raise
        self.states: Mapping[State, Backend] = {
            state: self._backends[device]
            for device, layout in plan.layouts.items()
            for state in layout.states
        }
        self.head = self._backends[plan.head.device]
        is_alone = len(self._backends) == 1
        self.drawer = self.head if is_alone and isinstance(self.head, Drawer) else None
        """Set if one device can go from logits to the next step by itself."""
        drawers = (each for each in self._backends.values() if isinstance(each, HostDrawer))
        self.host_drawer = next(drawers, None)
        self._last_needed = {
            value: wave
            for wave in plan.body + plan.streamed_body
            for stage in wave
            for value in stage.imports
        }
        bodies = (plan.body, plan.streamed_body) if plan.pipeline_depth == 1 else ()
        self._handovers = {each.taker: each for body in bodies for each in handovers(body)}
        self._handed = {each.giver.segment: each.values for each in self._handovers.values()}

    def _lend(self) -> None:
        if streaming := self.plan.streaming:
            host, gpu = self._backends[self.plan.placement.host], self._backends[streaming.gpu]
            assert isinstance(host, Lender)
            assert isinstance(gpu, Borrower)
            caches = self.plan.layouts[streaming.gpu].streamed.caches
            gpu.borrow(host.memory(), {cache: host.memory(cache) for cache in caches})

    def _hand_over(self, handover: Handover, device: Device, count: int) -> None:
        giver, taker = self._backends[handover.giver.device], self._backends[device]
        if device.kind == "cpu" and handover.giver.device.kind == "cuda":
            places = {value: taker.read(value, count) for value in handover.values}  # See `Lender`.
            cast(Borrower, giver).read_into(places)
        else:
            for value in handover.values:
                taker.write(value, giver.read(value, count))

    def _divide(self, division: Division, host: Backend, step: Step) -> Step:
        """Gives the step as the host should run it."""
        streamed = self.plan.layouts[division.gpu].streamed
        signs = division.choose(host.read(division.op.scores, step.count), streamed)
        self._backends[division.gpu].write(division.gpus_part, signs)
        host.write(division.hosts_part, -signs)
        return replace(step, spared_threads=division.spared_threads) if signs.max() > 0 else step

    def _start_wave(self, flight: _Flight) -> None:
        wave = flight.waves[0]
        for stage in wave:
            backend = self._backends[stage.device]
            handover = self._handovers.get(stage.segment)
            if handover:
                self._hand_over(handover, stage.device, flight.step.count)
            for value in stage.imports:
                if not (handover and value in handover.values):
                    backend.write(value, flight.on_host[value])
            step = flight.step
            if stage.division:
                step = self._divide(stage.division, backend, step)
            if stage.segment.ops:
                backend.run(stage.segment, step)
        for value in [value for value in flight.on_host if self._last_needed[value] is wave]:
            del flight.on_host[value]

    def _finish_wave(self, flight: _Flight) -> None:
        for stage in flight.waves.popleft():
            for term, total in stage.exports:
                if total in self._handed.get(stage.segment, ()):
                    continue
                rows = self._backends[stage.device].read(term, flight.step.count)
                if total in flight.on_host:
                    flight.on_host[total] += rows
                else:
                    flight.on_host[total] = rows.copy()

    def run(self, steps: Iterable[Step]) -> Iterator[Step]:
        """Gives each step back once its last wave is queued. In a pipeline, each device takes the
        next step as soon as it has passed on the one before."""
        waiting = iter(steps)
        flights: deque[_Flight] = deque()
        while True:
            if len(flights) < self.plan.pipeline_depth and (step := next(waiting, None)):
                step = replace(step, overlapped=True) if flights else step
                flights.appendleft(_Flight(step, deque(self.plan.waves(step.count))))
            if not flights:
                return
            for flight in sorted(flights, key=lambda each: each.waves[0][0].device.kind == "cpu"):
                self._start_wave(flight)
            for flight in flights:
                self._finish_wave(flight)
            if not flights[-1].waves:
                yield flights.pop().step

    def predict(self, first_row: int, count: int = 1) -> None:
        """Compute logits for up to `SHORT_STEP` tokens of the last step."""
        self.head.run(self.plan.head.segment, Step(count, first_row=first_row))

    def logits(self, count: int = 1) -> Floats:
        """What `predict` computed; valid until the next call."""
        return self.head.read(self.plan.logits, count)

    def wait(self) -> None:
        for backend in self._backends.values():
            backend.wait()

    def clear(self, states: Iterable[State]) -> None:
        for state in states:
            self.states[state].restore(state, None)

    def close(self) -> None:
        while self._backends:
            self._backends.popitem()[1].close()
