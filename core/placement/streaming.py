"""For long prompts, moves the host's products to a GPU, which fetches their weights as it goes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

from core import ops
from core.backend import Device
from core.ops import Op, Value
from core.placement.schedule import Task

# The embedding is a look-up, and states stay where one-token steps need them.
_STAYING = (ops.Embed, ops.Attend, ops.DeltaNet)


@dataclass(frozen=True)
class Streaming:
    gpu: Device
    least_tokens: int
    """Shorter steps are over before the weights would have arrived."""


def movable(tasks: Iterable[Task], host: Device) -> Iterator[Op]:
    for task in tasks:
        if task.parts.keys() == {host}:
            yield from (op for op in task.parts[host] if not isinstance(op, _STAYING))


def through_gpu(tasks: Iterable[Task], host: Device, gpu: Device, result: Value) -> Iterator[Task]:
    """The same work with values of its own but for `result`, so that it is laid out apart."""

    @cache
    def twin(value: Value) -> Value:
        return value if value is result else Value(value.width)

    for task in tasks:
        parts = {device: ops.substitute(part, Value, twin) for device, part in task.parts.items()}
        if parts.keys() == {host}:
            for op in parts[host]:
                yield Task({host if isinstance(op, _STAYING) else gpu: (op,)})
        else:
            yield Task(parts, task.total and twin(task.total))
