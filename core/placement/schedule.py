"""Orders placed ops into waves. Between waves, values pass among devices through the host."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from core.backend import Device, Segment
from core.ops import Op, Value, inputs, outputs


@dataclass(frozen=True)
class Task:
    """Ops that start together, a list for each device."""

    parts: Mapping[Device, tuple[Op, ...]]
    total: Value | None = None
    """If set, it is the sum of the last result of every part."""


@dataclass(frozen=True)
class Stage:
    device: Device
    segment: Segment
    imports: tuple[Value, ...] = ()
    """Written to the device first."""
    exports: tuple[tuple[Value, Value], ...] = ()
    """Each first value is read afterwards, and added to the host's copy of the second."""


Wave = tuple[Stage, ...]
"""Stages that run at the same time. The CPU's come last, since they keep the host busy."""


@dataclass
class _Draft:
    ops: list[Op] = field(default_factory=list)
    imports: list[Value] = field(default_factory=list)
    exports: dict[Value, Value] = field(default_factory=dict)


class _Scheduler:
    def __init__(self) -> None:
        self.drafts: dict[int, dict[Device, _Draft]] = defaultdict(lambda: defaultdict(_Draft))
        self._present: dict[Device, set[Value]] = defaultdict(set)
        self._latest_wave: dict[Device, int] = defaultdict(int)
        self._made: dict[Value, tuple[int, dict[Device, Value]]] = {}
        """The wave that makes each value, and the terms that it is the sum of."""

    def _missing(self, device: Device, needed: Iterable[Value]) -> list[Value]:
        present = self._present[device]
        return [v for v in dict.fromkeys(needed) if v in self._made and v not in present]

    def bring(self, needs: Mapping[Device, Iterable[Value]]) -> int:
        """Get each device its values, and say in which wave they all have them."""
        missing = {device: self._missing(device, needed) for device, needed in needs.items()}
        arrivals = (self._made[value][0] + 1 for values in missing.values() for value in values)
        wave = max(0, *arrivals, *(self._latest_wave[device] for device in needs))
        for device, values in missing.items():
            self._latest_wave[device] = wave
            self._present[device].update(values)
            self.drafts[wave][device].imports += values
            for value in values:
                made_in, terms = self._made[value]
                for source, term in terms.items():
                    self.drafts[made_in][source].exports[term] = value
        return wave

    def add(self, task: Task) -> None:
        wave = self.bring(
            {device: [v for op in ops for v in inputs(op)] for device, ops in task.parts.items()}
        )
        for device, ops in task.parts.items():
            self.drafts[wave][device].ops += ops
            for value in (value for op in ops for value in outputs(op)):
                self._present[device].add(value)
                self._made[value] = (wave, {device: value})
        if task.total:
            terms = {device: outputs(ops[-1])[0] for device, ops in task.parts.items()}
            self._made[task.total] = (wave, terms)


def schedule(
    tasks: Iterable[Task], rows: int, result: Value, destination: Device
) -> tuple[Wave, ...]:
    """`result` ends up on `destination`, if need be by a last stage without ops."""
    scheduler = _Scheduler()
    for task in tasks:
        scheduler.add(task)
    scheduler.bring({destination: [result]})
    return tuple(
        tuple(
            Stage(
                device,
                Segment(tuple(draft.ops), rows),
                tuple(draft.imports),
                tuple(draft.exports.items()),
            )
            for device, draft in sorted(drafts.items(), key=lambda pair: pair[0].kind == "cpu")
        )
        for _, drafts in sorted(scheduler.drafts.items())
    )
