"""Reads the device list and the split as users write them."""

import math
import re
from collections.abc import Sequence
from itertools import accumulate

from core.backend import Device
from core.errors import DeviceError
from core.machine import Machine
from core.options import LoadOptions

_ENTRY = re.compile(r"(?:cpu|cuda:?(?P<index>\d{1,3})?)(?:@(?P<tier>\w+))?", re.IGNORECASE)


def cpu_device(
    options: LoadOptions, machine: Machine, entry: int, tier: str | None = None
) -> Device:
    tier = tier or (None if options.isa == "auto" else options.isa)
    return Device("cpu", tier=tier, threads=options.threads or machine.cores, entry=entry)


def listed_devices(options: LoadOptions, machine: Machine) -> list[Device]:
    """What `--device` names; by default every usable card."""
    if options.devices is None:
        return [Device("cuda", gpu.index, entry=gpu.index) for gpu in machine.gpus]
    devices = []
    for entry, text in enumerate(part.strip() for part in options.devices.split(",")):
        match = _ENTRY.fullmatch(text)
        if not match:
            raise DeviceError(f"{text!r} is not a device. Write cpu, or cuda:0 for the first GPU.")
        if text.lower().startswith("cpu"):
            devices.append(cpu_device(options, machine, entry, match["tier"]))
            continue
        index = int(match["index"] or 0)
        if index >= len(machine.gpus):
            cause = machine.gpu_problem or f"The last GPU is cuda:{len(machine.gpus) - 1}."
            raise DeviceError(f"There is no device cuda:{index}. {cause}")
        devices.append(Device("cuda", index, match["tier"], entry=entry))
    return devices


def parse_split(text: str) -> list[float]:
    try:
        shares = [float(part) for part in re.split("[,/:]", text)]
    except ValueError:
        shares = []
    if not (all(share >= 0 for share in shares) and 0 < sum(shares) < math.inf):
        raise DeviceError(f"The split {text!r} is not a list of shares such as 14,25,25.")
    return shares


def deal(layers: int, devices: Sequence[Device], shares: Sequence[float]) -> list[Device]:
    """The device of each layer, in runs as near to the shares as whole layers allow."""
    if len(shares) != len(devices):
        raise DeviceError(f"The split has {len(shares)} shares for {len(devices)} devices.")
    totals = list(accumulate(shares))
    dealt: list[Device] = []
    for device, total in zip(devices, totals, strict=True):
        dealt += [device] * (round(total / totals[-1] * layers) - len(dealt))
    return dealt
