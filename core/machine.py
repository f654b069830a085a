"""The processor, memory and NVIDIA cards of this computer, found without starting CUDA."""

import os
import platform
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import psutil
import pynvml

from core.backend import Device

_OLDEST_CAPABILITY = (5, 0)
_OLDEST_DRIVER_CUDA = 12000


@dataclass(frozen=True)
class Gpu:
    index: int
    """N in cuda:N. The engine shows CUDA these cards, by UUID and in this order."""
    uuid: str
    name: str
    capability: tuple[int, int]
    total_memory: int
    free_memory: int
    bandwidth: float = 0
    """Of its memory in bytes a second, by its clock and bus; 0 if the driver does not say."""


@dataclass(frozen=True)
class Machine:
    cpu_name: str
    cores: int
    total_memory: int
    free_memory: int
    gpus: tuple[Gpu, ...] = ()
    """Those that Ingle can use."""
    driver: str | None = None
    """The NVIDIA driver's version, if there is one."""
    gpu_problem: str | None = None
    """Why there are no `gpus`, and what to do about it."""

    def with_more_free(self, name: str, size: int) -> "Machine":
        """As it would be with that many more bytes, or fewer, free on the card of that name."""
        gpus = (
            replace(gpu, free_memory=min(gpu.free_memory + size, gpu.total_memory))
            if name == f"cuda:{gpu.index}"
            else gpu
            for gpu in self.gpus
        )
        return replace(self, gpus=tuple(gpus))

    def label(self, device: Device) -> str:
        return self.gpus[device.index].name if device.kind == "cuda" else self.cpu_name


def _cpu_name() -> str:
    if sys.platform == "win32":
        import winreg

        path = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
            return str(winreg.QueryValueEx(key, "ProcessorNameString")[0]).strip()
    with Path("/proc/cpuinfo").open(encoding="utf-8") as lines:
        names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
        return next(names, platform.machine())


def _cores() -> int:
    """Physical cores: a second thread on one adds nothing to vector kernels."""
    allowed = len(psutil.Process().cpu_affinity())
    return int(min(psutil.cpu_count(logical=False) or allowed, allowed))


def _card(number: int, index: int) -> Gpu:
    handle = pynvml.nvmlDeviceGetHandleByIndex(number)
    memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
    bandwidth = 0.0
    with suppress(pynvml.NVMLError):
        megahertz = pynvml.nvmlDeviceGetMaxClockInfo(handle, pynvml.NVML_CLOCK_MEM)
        bandwidth = 2 * megahertz * 1e6 * pynvml.nvmlDeviceGetMemoryBusWidth(handle) / 8
    return Gpu(index, uuid, name, (major, minor), memory.total, memory.free, bandwidth)


def _visible_numbers() -> list[int]:
    """The driver's numbers of the cards that CUDA_VISIBLE_DEVICES leaves, in its order."""
    numbers = range(pynvml.nvmlDeviceGetCount())
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return list(numbers)
    return [
        number
        for wanted in filter(None, map(str.strip, listed.split(",")))
        for number in numbers
        if wanted == str(number) or _card(number, 0).uuid.startswith(wanted)
    ]


def _usable_cards() -> tuple[list[Gpu], str | None]:
    numbers = _visible_numbers()
    recent = [n for n in numbers if _card(n, 0).capability >= _OLDEST_CAPABILITY]
    if not numbers:
        return [], "No NVIDIA card was found."
    if not recent:
        return [], f"The {_card(numbers[0], 0).name} is older than Ingle supports (GeForce 900)."
    if pynvml.nvmlSystemGetCudaDriverVersion() < _OLDEST_DRIVER_CUDA:
        return [], "The NVIDIA driver is too old. Update it to version 528 or later."
    if not find_spec("cupy"):
        return [], "GPU support is not installed. Install Ingle with its cuda extra."
    return [_card(number, index) for index, number in enumerate(recent)], None


def _survey_gpus() -> tuple[list[Gpu], str | None, str | None]:
    try:
        pynvml.nvmlInit()
    except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded):
        return [], None, "No NVIDIA card with a driver was found."
    except pynvml.NVMLError as error:
        return [], "unknown", f"The NVIDIA driver does not answer ({error}). Restart the computer."
    try:
        gpus, problem = _usable_cards()
        return gpus, pynvml.nvmlSystemGetDriverVersion(), problem
    except pynvml.NVMLError as error:
        return [], "unknown", f"The NVIDIA card does not answer ({error}). Restart the computer."
    finally:
        pynvml.nvmlShutdown()


def survey() -> Machine:
    memory = psutil.virtual_memory()
    gpus, driver, problem = _survey_gpus()
    return Machine(
        _cpu_name(), _cores(), memory.total, memory.available, tuple(gpus), driver, problem
    )
