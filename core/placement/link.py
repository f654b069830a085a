"""Whether and how the host's work should cross to a GPU for prompts, by the measured costs."""

import math
from collections.abc import Iterable, Sequence

from core import ops
from core.backend import CAN_LOCK, EXPERT_COPIERS, SHORT_STEP, Device, Streamed
from core.cpu.sizes import state_bytes
from core.machine import Machine
from core.placement.costs import FAULTY, LOCKED_FETCH, STAGED_FETCH, Costs, Work, used_share
from core.placement.division import Rates
from core.placement.placement import Placement
from core.placement.plan import Plan
from core.placement.streaming import Streaming
from core.weights import Tensor

_STREAMING_LEAD = 1.25
"""Streaming must promise this much more speed, since it also costs copies and memory."""
_LOCKING_LEAD = 1.15
"""A smaller one means that the system refused the lock."""
_FEWEST_STREAMED_TOKENS = 4 * SHORT_STEP
_MOST_LOCKED = 0.75
"""Of the free RAM. The system cannot take locked memory back when other programs need it."""
_TURNAROUND = 0.8e-3
"""The host's seconds to launch a layer's kernels and divide its experts."""
_LAYER_TO_EXPERTS = 2
"""A GPU's time for a whole layer, against that of its experts' products at full speed."""
_TURN_PROMPT, _TURN_REPLY = 1500, 500


def _matrices(listed: Iterable[ops.Op]) -> list[Tensor]:
    return [linear.matrix for linear in ops.parts(tuple(listed), ops.Linear)]


def _size(matrices: Iterable[Tensor]) -> int:
    return sum(matrix.stored_bytes for matrix in matrices)


def _used_weights(listed: Iterable[ops.Op]) -> float:
    """By one token."""
    return sum(matrix.size * used_share(op) for op in listed for matrix in _matrices([op]))


def _may_lock(costs: Costs, placement: Placement, moved: Sequence[ops.Op]) -> bool:
    caches = set(ops.parts(tuple(moved), ops.KeyValueCache))
    size = _size(_matrices(moved)) + sum(state_bytes(each, placement.capacity) for each in caches)
    return CAN_LOCK and size <= _MOST_LOCKED * costs.machine.free_memory


def _fetching(costs: Costs, gpu: Device, may_lock: bool) -> tuple[float, bool]:
    """The seconds for a byte, and whether that is from locked RAM."""
    staged, locked = costs.seconds(gpu, STAGED_FETCH), costs.seconds(gpu, LOCKED_FETCH)
    return (locked, True) if may_lock and locked * _LOCKING_LEAD < staged else (staged, False)


def _lead(mixtures: Sequence[ops.Op], multiply: float, fetch: float) -> tuple[float, float]:
    """As in `Streamed`, from the GPU's rates."""
    if not mixtures:
        return 0, 0
    fetching = _size(_matrices(mixtures)) * fetch
    for_a_token = _LAYER_TO_EXPERTS * _used_weights(mixtures) * multiply
    return _TURNAROUND * len(mixtures) / fetching, for_a_token / fetching


def _spared_threads(machine: Machine, host: Device) -> int:
    """A copier that must take turns with a kernel's thread holds up both the card and the CPU."""
    lacking = host.threads + EXPERT_COPIERS - machine.cores - machine.second_threads
    return max(min(lacking, host.threads // 2), 0)


def choose_streaming(costs: Costs, placement: Placement, moved: list[ops.Op]) -> Streaming | None:
    host, gpus = placement.host, [each for each in placement.sharers if each.kind == "cuda"]
    if not (gpus and placement.shared_layers) or (placement.by_row and host in placement.sharers):
        return None
    may_lock = _may_lock(costs, placement, moved)
    gpu = min(reversed(gpus), key=lambda device: _fetching(costs, device, may_lock))
    fetch, locked = _fetching(costs, gpu, may_lock)
    on_host, on_gpu = (costs.seconds(device, Work("multiply")) for device in (host, gpu))
    gain, matrices = on_host / _STREAMING_LEAD - on_gpu, _matrices(moved)
    if gain <= 0 or not matrices:
        return None
    reading = (m.stored_bytes * costs.seconds(host, Work("byte", m.type.name)) for m in matrices)
    read = sum(reading) / _size(matrices)

    # Dense matrices cross whole. Experts cross only where that pays: see `Division`.
    mixtures = [op for op in moved if isinstance(op, ops.Experts)]
    dense = [op for op in moved if not isinstance(op, ops.Experts)]
    saved = _used_weights(dense) * gain
    even = math.ceil(_size(_matrices(dense)) * (fetch - read) / saved) if saved else 0
    tokens = max(even, _FEWEST_STREAMED_TOKENS)
    if tokens > placement.capacity.batch or fetch >= FAULTY:
        return None
    manner = Streamed(locked=locked, lead=_lead(mixtures, on_gpu, fetch))
    spared = 0 if locked else _spared_threads(costs.machine, host)
    return Streaming(gpu, tokens, Rates(read, on_host, fetch), manner, spared)


def turn_seconds(costs: Costs, plan: Plan) -> float:
    """Roughly, for a longish question and its answer. Streaming speeds the one, but takes room on
    the card from the layers that would speed the other."""
    host = plan.placement.host
    stages = (stage for wave in plan.body for stage in wave if stage.device == host)
    hosts = [op for stage in stages for op in stage.segment.ops]
    reading = _TURN_PROMPT * _used_weights(hosts) * costs.seconds(host, Work("multiply"))
    if plan.streaming:
        steps = math.ceil(_TURN_PROMPT / plan.capacity.batch)
        reading = min(reading, steps * _size(_matrices(hosts)) * plan.streaming.rates.fetch)
    return reading + _TURN_REPLY / costs.tokens_per_second(plan, _TURN_PROMPT)
