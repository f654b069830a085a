"""Runs a small layer on each device and compares it with the reference."""

from pathlib import Path

import numpy as np

from core import ops, protocol
from core.backend import Capacity, Device, Step
from core.backends import tiers
from core.errors import DeviceError
from core.machine import Machine
from core.ops import Linear, Value
from core.progress import Report
from core.synthetic import random_matrix, random_vector
from core.trial import Trial
from core.weights import Tensor, WeightType

_WIDTH, _HEAD_SIZE, _CACHE_HEADS = 512, 64, 2
_STEP_SIZES = (64, 1, 2)


def _sample_ops(rng: np.random.Generator) -> list[ops.Op]:
    def linear(kind: WeightType) -> Linear:
        return Linear(random_matrix(kind, (_WIDTH, _WIDTH), rng))

    x, stored = Value(_WIDTH), Value(_CACHE_HEADS * _HEAD_SIZE)
    norm = ops.RmsNorm(random_vector(_WIDTH, rng, mean=1), 1e-5)
    rope = ops.Rope(Tensor.from_floats("rope", np.geomspace(1, 1e-4, _HEAD_SIZE // 2)), True)
    cache = ops.KeyValueCache(_CACHE_HEADS, _HEAD_SIZE)
    products = (linear(WeightType.Q6_K), linear(WeightType.Q8_0))
    gate, up = linear(WeightType.Q4_K), linear(WeightType.Q4_K)
    return [
        ops.Project((Value(_WIDTH), Value(_WIDTH)), x, products, norm),
        ops.GatedProject(Value(_WIDTH), x, gate, up, ops.Activation.SILU, norm),
        ops.Attend(Value(_WIDTH), x, stored, Value(stored.width), cache, _HEAD_SIZE**-0.5, rope),
    ]


def _first_problem(device: Device, kernel_cache: Path, report: Report) -> str | None:
    rng = np.random.default_rng(0)
    trial = Trial(device, _sample_ops(rng), Capacity(256, max(_STEP_SIZES)), kernel_cache, report)
    try:
        position = 0
        for count in _STEP_SIZES:
            if problems := trial.problems(Step(count, position), trial.random_inputs(count, rng)):
                return problems[0]
            position += count
        return None
    finally:
        trial.close()


def _check(device: Device, kernel_cache: Path, report: Report) -> protocol.DeviceCheck:
    available: tuple[str, ...] = ()
    try:
        available = tiers(device)
        problem = _first_problem(device, kernel_cache, report)
    except DeviceError as error:
        problem = str(error)
    return protocol.DeviceCheck(device.name, list(available), problem)


def check_devices(machine: Machine, kernel_cache: Path, report: Report) -> protocol.DevicesChecked:
    devices = [Device("cpu", threads=machine.cores)]
    devices += [Device("cuda", gpu.index) for gpu in machine.gpus]
    return protocol.DevicesChecked([_check(device, kernel_cache, report) for device in devices])
