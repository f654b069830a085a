"""The processor, memory and NVIDIA cards of this computer, found without starting CUDA."""

import os
import platform
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import psutil
import pynvml

from core.backend import Device

_OLDEST_CAPABILITY = (5, 0)
_OLDEST_DRIVER_CUDA = 12000
_OLD_DRIVER = "The NVIDIA driver is too old. Update it to version 528 or later."
_NO_DRIVER = "No NVIDIA driver was found. If this computer has an NVIDIA card, install its driver."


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
    expects_gpu: bool = False
    """There are no `gpus`, though a card or the edition suggests that the user counts on one."""
    second_threads: int = 0
    """How many more threads than `cores` can run at once."""

    @property
    def gpu_notice(self) -> str | None:
        return f"Models run on the CPU. {self.gpu_problem}" if self.expects_gpu else None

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


def _without_cards() -> Machine:
    """Cores are physical ones: a second thread on one adds nothing to vector kernels."""
    memory, allowed = psutil.virtual_memory(), len(psutil.Process().cpu_affinity())
    cores = min(psutil.cpu_count(logical=False) or allowed, allowed)
    return Machine(
        _cpu_name(), cores, memory.total, memory.available, second_threads=allowed - cores
    )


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


def is_installed_edition() -> bool:
    """It came from an installer, so there is no pip to run."""
    return files("resources").joinpath("edition.txt").is_file()


def _has_gpu_support() -> bool:
    return find_spec("cupy") is not None


def _missing_support(card: Gpu) -> str:
    if is_installed_edition():
        return (
            f"This is Ingle's CPU edition, which cannot use the {card.name}. For faster replies, "
            "install the NVIDIA edition over it. Your chats and models are kept."
        )
    return (
        f"GPU support is not installed, so the {card.name} is not used. In Ingle's source "
        'folder, run start.py or `pip install ".[cuda]"`.'
    )


def _with_cards(machine: Machine) -> Machine:
    machine = replace(machine, driver=pynvml.nvmlSystemGetDriverVersion())
    cards = [_card(number, 0) for number in _visible_numbers()]
    recent = [card for card in cards if card.capability >= _OLDEST_CAPABILITY]
    if not cards:
        return replace(machine, gpu_problem="No NVIDIA card was found.")
    if not recent:
        problem = f"The {cards[0].name} is older than Ingle supports (GeForce 900)."
        return replace(machine, gpu_problem=problem, expects_gpu=_has_gpu_support())
    problems = [] if _has_gpu_support() else [_missing_support(recent[0])]
    if pynvml.nvmlSystemGetCudaDriverVersion() < _OLDEST_DRIVER_CUDA:
        problems.append(_OLD_DRIVER)
    if problems:
        return replace(machine, gpu_problem=" ".join(problems), expects_gpu=True)
    return replace(machine, gpus=tuple(replace(card, index=n) for n, card in enumerate(recent)))


def _driver_fault(error: Exception) -> tuple[str, bool]:
    """The problem, and whether an Ingle with GPU support should mention it unasked."""
    if isinstance(error, pynvml.NVMLError_LibraryNotFound):
        return _NO_DRIVER, is_installed_edition()
    if isinstance(error, pynvml.NVMLError_DriverNotLoaded):
        return _NO_DRIVER, True
    if isinstance(error, pynvml.NVMLError_FunctionNotFound):
        return _OLD_DRIVER, True
    return f"The NVIDIA driver does not answer ({error}). Restart the computer.", True


def survey() -> Machine:
    machine = _without_cards()
    try:
        pynvml.nvmlInit()
        try:
            return _with_cards(machine)
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        problem, notable = _driver_fault(error)
        return replace(machine, gpu_problem=problem, expects_gpu=notable and _has_gpu_support())
