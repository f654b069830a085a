"""How much memory a plan may take, and whether it does."""

from collections.abc import Sequence

from core.backend import Device
from core.errors import DeviceMemoryError
from core.machine import Machine
from core.placement.plan import Plan

GPU_HEADROOM = 512 << 20
"""Left for the desktop and other programs; Windows spills into RAM without a word."""


def free_memory(device: Device, machine: Machine) -> int:
    if device.kind == "cpu":
        return machine.free_memory
    return machine.gpus[device.index].free_memory - GPU_HEADROOM


def budgets(devices: Sequence[Device], machine: Machine) -> dict[Device, int]:
    """Entries that name one device get equal parts of it, unless they have a lower limit."""
    result = {}
    for device in devices:
        part = free_memory(device, machine) // sum(each.name == device.name for each in devices)
        result[device] = max(0, part if device.limit is None else min(part, device.limit))
    return result


def excess(plan: Plan, machine: Machine) -> dict[Device, int]:
    """By how many bytes the plan is too large, for each entry where it is."""
    memory, over = plan.memory(), {}
    for device, size in plan.footprints.items():
        past_limit = 0 if device.limit is None else size.total - device.limit
        over[device] = max(memory[device.name] - free_memory(device, machine), past_limit)
    return {device: size for device, size in over.items() if size > 0}


def gpu_excess(plan: Plan, machine: Machine) -> dict[Device, int]:
    return {device: size for device, size in excess(plan, machine).items() if device.kind == "cuda"}


def require_room(plan: Plan, machine: Machine) -> None:
    """Users may spend the headroom. Weights on the CPU are paged from their file as needed."""
    memory = plan.memory()
    mapped = sum(size.weights for device, size in plan.footprints.items() if device.kind == "cpu")
    for device in plan.layouts:
        if device.kind == "cpu":
            label, advice = "This computer", "a smaller context"
            lacking = memory["cpu"] - mapped - machine.total_memory
        else:
            label, advice = machine.label(device), "fewer GPU layers or a smaller context"
            lacking = memory[device.name] - machine.gpus[device.index].free_memory
        if lacking > 0:
            raise DeviceMemoryError(
                f"{label} lacks {lacking / 1e9:.1f} GB of memory for this model with a context of "
                f"{plan.capacity.context:,} tokens. Choose {advice}."
            )
