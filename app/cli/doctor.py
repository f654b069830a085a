"""`ingle doctor`"""

import argparse
import platform
from dataclasses import asdict

from app.cli import flags
from app.cli.console import outcome, print_json
from app.engine_client import Engine
from app.wording import size_in_words
from core import protocol

_FEATURES = ("SSE42", "AVX", "F16C", "FMA3", "AVX2", "AVX512F", "AVX512BW", "AVX512VNNI")


def add_command(commands: flags.Commands) -> None:
    summary = "Describe this computer and check Ingle's kernels on it."
    parser = flags.add_command(commands, "doctor", summary, _doctor)
    parser.add_argument("--json", action="store_true")


def _doctor(arguments: argparse.Namespace) -> int:
    from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found,unused-ignore]

    from core.machine import survey

    machine = survey()
    features = [name for name in _FEATURES if __cpu_features__.get(name)]
    system = f"{platform.platform()}, Python {platform.python_version()}"
    with Engine() as engine:
        checks = outcome(engine.submit(protocol.CheckDevices()), protocol.DevicesChecked).checks
    if arguments.json:
        print_json(
            {"system": system, **asdict(machine), "cpu_features": features, "checks": checks}
        )
    else:
        print(f"System: {system}")
        print(f"CPU: {machine.cpu_name}, {machine.cores} cores ({' '.join(features)})")
        print(f"Memory: {_free_of(machine.free_memory, machine.total_memory)}")
        if machine.driver:
            print(f"NVIDIA driver: {machine.driver}")
        for gpu in machine.gpus:
            capability = ".".join(map(str, gpu.capability))
            memory = _free_of(gpu.free_memory, gpu.total_memory)
            print(f"GPU cuda:{gpu.index}: {gpu.name}, compute capability {capability}, {memory}")
        if machine.gpu_problem:
            print(f"GPU: {machine.gpu_problem}")
        for check in checks:
            print(f"Kernel tiers of {check.device}: {', '.join(check.tiers) or 'none'}")
            verdict = f"FAILED: {check.problem}" if check.problem else f"passed ({check.tiers[0]})"
            print(f"Self-check of {check.device}: {verdict}")
    return int(any(check.problem for check in checks))


def _free_of(free: int, total: int) -> str:
    return f"{size_in_words(free)} free of {size_in_words(total)}"
