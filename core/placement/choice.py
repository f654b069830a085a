"""Chooses a plan: what the options say, and where they are silent, the most that fits."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

from core.backend import SHORT_STEP, Capacity, Device
from core.errors import DeviceError
from core.families import record_program, trained_context
from core.files.model_file import ModelFile
from core.machine import Machine
from core.options import LoadOptions
from core.placement.devices import cpu_device, deal, listed_devices, parse_split
from core.placement.plan import Plan, make_plan
from core.program import Program

DEFAULT_CONTEXTS = (16384, 8192, 4096)
"""The largest that costs no GPU layers and fits in RAM is taken."""
GPU_HEADROOM = 512 << 20
"""Left for the desktop and other programs; Windows spills into RAM without a word."""


def free_memory(machine: Machine) -> dict[str, int]:
    cards = {f"cuda:{gpu.index}": gpu.free_memory - GPU_HEADROOM for gpu in machine.gpus}
    return {"cpu": machine.free_memory} | cards


def excess(plan: Plan, machine: Machine) -> dict[str, int]:
    """By how many bytes the plan is too large, for each device where it is."""
    free = free_memory(machine)
    return {name: size - free[name] for name, size in plan.memory().items() if size > free[name]}


def gpu_layer_count(plan: Plan) -> int:
    return sum(device.kind == "cuda" for device in plan.layer_devices)


@dataclass(frozen=True)
class _Chooser:
    program: Program
    capacity: Capacity
    options: LoadOptions
    machine: Machine

    def _fits_gpus(self, plan: Plan) -> bool:
        return excess(plan, self.machine).keys() <= {"cpu"}

    def _place(self, cpus: list[Device], gpus: list[Device], gpu_layers: int) -> Plan:
        """The last layers go to the GPUs."""
        free = free_memory(self.machine)
        depth = len(self.program.layers)
        wanted = deal(depth - gpu_layers, cpus, [1] * len(cpus))
        if gpu_layers:
            split = self.options.tensor_split
            shares = parse_split(split) if split else [max(free[gpu.name], 1) for gpu in gpus]
            wanted += deal(gpu_layers, gpus, shares)
        return make_plan(self.program, wanted, self.capacity)

    def plan(self) -> Plan:
        options, depth = self.options, len(self.program.layers)
        devices = listed_devices(options, self.machine)
        gpus = [device for device in devices if device.kind == "cuda"]
        cpus = [device for device in devices if device.kind == "cpu"]
        if options.tensor_split and cpus and not (gpus and options.gpu_layers is not None):
            shares = parse_split(options.tensor_split)
            if len(shares) != len(gpus):
                return make_plan(self.program, deal(depth, devices, shares), self.capacity)
        cpus = cpus or [cpu_device(options, self.machine, len(devices))]
        if not gpus or options.gpu_layers is not None:
            return self._place(cpus, gpus, min(options.gpu_layers or 0, depth) if gpus else 0)
        if options.devices is None and options.tensor_split is None and len(gpus) > 1:
            # Layers run in turn, so a second card adds only copies to a model that fits on one.
            roomiest = max(gpus, key=lambda gpu: free_memory(self.machine)[gpu.name])
            if self._fits_gpus(alone := self._place(cpus, [roomiest], depth)):
                return alone
        if self._fits_gpus(whole := self._place(cpus, gpus, depth)):
            return whole
        first_too_many = bisect_left(
            range(depth), True, key=lambda n: not self._fits_gpus(self._place(cpus, gpus, n))
        )
        return self._place(cpus, gpus, first_too_many - 1)


def _plans(file: ModelFile, options: LoadOptions, machine: Machine) -> Iterator[Plan]:
    trained = trained_context(file)
    contexts = [options.context] if options.context else [min(c, trained) for c in DEFAULT_CONTEXTS]
    for context in dict.fromkeys(contexts):
        capacity = Capacity(context, max(min(options.batch, context), SHORT_STEP))
        yield _Chooser(record_program(file, context), capacity, options, machine).plan()


def choose_plan(file: ModelFile, options: LoadOptions, machine: Machine) -> Plan:
    def merit(plan: Plan) -> tuple[bool, bool]:
        on_gpus = gpu_layer_count(plan) == len(plan.layer_devices)
        return not excess(plan, machine), on_gpus

    uses_gpus = any(device.kind == "cuda" for device in listed_devices(options, machine))
    tried = []
    for plan in _plans(file, options, machine):
        if merit(plan) == (True, uses_gpus):
            return plan
        tried.append(plan)
    best = max(tried, key=merit)
    return tried[-1] if excess(best, machine) else best


def require_room(plan: Plan, machine: Machine) -> None:
    """Weights on the CPU are paged from their file; everything else needs real memory."""
    mapped = sum(size.weights for device, size in plan.footprints.items() if device.kind == "cpu")
    limits = {f"cuda:{gpu.index}": (gpu.name, gpu.free_memory) for gpu in machine.gpus}
    limits["cpu"] = ("This computer", machine.total_memory + mapped)
    for name, size in plan.memory().items():
        label, limit = limits[name]
        if size > limit:
            advice = (
                "a smaller context" if name == "cpu" else "fewer GPU layers or a smaller context"
            )
            raise DeviceError(
                f"{label} lacks {(size - limit) / 2**30:.1f} GB of memory for this model with a "
                f"context of {plan.capacity.context:,} tokens. Choose {advice}."
            )
