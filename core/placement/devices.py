"""Reads the device list and the split as users write them."""

import math
import re

from core.backend import Device
from core.errors import DeviceError
from core.machine import Machine
from core.options import LoadOptions

_ENTRY = re.compile(
    r"(?:cpu|cuda:?(?P<card>\d{1,3}|GPU-[\w-]+)?)(?:@(?P<tier>\w+))?(?:=(?P<limit>\d{1,9})M)?",
    re.IGNORECASE,
)


class CardGoneError(DeviceError):
    """A card named by its UUID, as saved settings name them, is not in this computer."""


def host_device(options: LoadOptions, machine: Machine) -> Device:
    tier = None if options.isa == "auto" else options.isa
    return Device("cpu", tier=tier, threads=options.threads or machine.cores, entry=-1)


def _card_index(card: str, machine: Machine) -> int:
    for gpu in machine.gpus:
        if card in (str(gpu.index), gpu.uuid):
            return gpu.index
    if not card.isdigit():
        raise CardGoneError("A GPU that this model was set to use is no longer there.")
    cause = machine.gpu_problem or f"The last GPU is cuda:{len(machine.gpus) - 1}."
    raise DeviceError(f"There is no device cuda:{card}. {cause}")


def _device(text: str, entry: int, options: LoadOptions, machine: Machine) -> Device:
    match = _ENTRY.fullmatch(text)
    if not match:
        raise DeviceError(f"{text!r} is not a device. Write cpu, or cuda:0 for the first GPU.")
    limit = int(match["limit"]) * 10**6 if match["limit"] else None
    if text.lower().startswith("cpu"):
        host = host_device(options, machine)
        return Device("cpu", 0, match["tier"] or host.tier, host.threads, entry, limit)
    index = _card_index(match["card"] or "0", machine)
    return Device("cuda", index, match["tier"], entry=entry, limit=limit)


def listed_devices(options: LoadOptions, machine: Machine) -> list[Device]:
    """What `--device` names; by default every usable card."""
    if options.devices is None:
        return [Device("cuda", gpu.index, entry=gpu.index) for gpu in machine.gpus]
    texts = enumerate(options.devices.split(","))
    return [_device(text.strip(), entry, options, machine) for entry, text in texts]


def parse_split(text: str) -> tuple[float, ...]:
    try:
        shares = tuple(float(part) for part in re.split("[,/:]", text))
    except ValueError:
        shares = ()
    if not (all(share >= 0 for share in shares) and 0 < sum(shares) < math.inf):
        raise DeviceError(f"The split {text!r} is not a list of shares such as 14,25,25.")
    return shares
