"""For prompts, moves the host's work to a GPU, which fetches its weights and caches as it goes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache

from core import ops
from core.backend import Device, Streamed
from core.ops import Op, Value
from core.placement.division import Division, Rates
from core.placement.schedule import Task

# The embedding is a look-up, and a delta net's work does not grow with the context.
_STAYING = (ops.Embed, ops.DeltaNet)


@dataclass(frozen=True)
class Streaming:
    gpu: Device
    least_tokens: int
    """Shorter steps are over before the weights would have arrived."""
    rates: Rates
    manner: Streamed
    spared_threads: int = 0
    """As in `Step`, while the CPU runs its share of a layer's experts."""


def movable(tasks: Iterable[Task], host: Device) -> Iterator[Op]:
    for task in tasks:
        if task.parts.keys() == {host}:
            yield from (op for op in task.parts[host] if not isinstance(op, _STAYING))


def _divided(op: ops.Experts, host: Device, streaming: Streaming) -> Iterator[Task]:
    """The GPU's experts travel while the CPU works, and are then added to its result."""
    hosts_part, gpus_part = Value(op.scores.width), Value(op.scores.width)
    begun = Value(op.out.width)
    division = Division(
        op, hosts_part, gpus_part, streaming.gpu, streaming.rates, streaming.spared_threads
    )
    yield Task({host: (replace(op, out=begun, taken=hosts_part),)}, division=division)
    yield Task({streaming.gpu: (replace(op, residual=begun, taken=gpus_part),)})


def through_gpu(
    tasks: Iterable[Task], host: Device, streaming: Streaming, result: Value
) -> Iterator[Task]:
    """The same work with values of its own but for `result`, so that it is laid out apart."""

    @cache
    def twin(value: Value) -> Value:
        return value if value is result else Value(value.width)

    for task in tasks:
        parts = {device: ops.substitute(part, Value, twin) for device, part in task.parts.items()}
        if parts.keys() != {host}:
            yield Task(parts, task.total and twin(task.total))
            continue
        for op in parts[host]:
            if isinstance(op, ops.Experts):
                yield from _divided(op, host, streaming)
            else:
                yield Task({host if isinstance(op, _STAYING) else streaming.gpu: (op,)})
