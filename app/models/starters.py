"""The models that Ingle offers to download."""

from __future__ import annotations

import shutil
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from app.paths import models_folder
from app.wording import size_in_words
from core.errors import IngleError
from core.progress import Report

if TYPE_CHECKING:
    from core.machine import Machine

_TYPE = "Q8_0"
_CONTEXT_ALLOWANCE = 1.5e9
_SPARE_MEMORY = 4e9
# A token reads the whole file. These are modest figures, so that a recommendation is a safe one.
_BYTES_A_SECOND_PER_CORE = 5e9
_BYTES_A_SECOND_AT_MOST = 25e9
_READING_TOKENS_A_SECOND = 8


class Starter(Struct, frozen=True):
    name: str
    repository: str
    description: str
    download_bytes: int
    file_bytes: int
    trial: bool = False

    @property
    def path(self) -> Path:
        return models_folder() / f"{self.repository.partition('/')[2]}-{_TYPE}.gguf"

    def install(self, report: Report) -> Path:
        """Download the publisher's checkpoint and convert it."""
        from core.convert import convert

        free = shutil.disk_usage(models_folder()).free
        if free < self.file_bytes:
            raise IngleError(
                f"{self.name} needs {size_in_words(self.file_bytes)} in {models_folder()}, "
                f"and {size_in_words(free)} is free."
            )
        convert(self.repository, self.path, _TYPE, report)
        return self.path


@cache
def starters() -> list[Starter]:
    """The most capable first."""
    listing = files("resources").joinpath("starters.json").read_bytes()
    return msgspec.json.decode(listing, type=list[Starter])


def is_trial(path: Path) -> bool:
    return any(starter.trial and starter.path.name == path.name for starter in starters())


def recommend(machine: Machine) -> Starter:
    """The best that answers at reading speed, wholly on a GPU or leaving 4 GB of memory free."""
    bandwidth = min(machine.cores * _BYTES_A_SECOND_PER_CORE, _BYTES_A_SECOND_AT_MOST)
    for starter in starters():
        needed = starter.file_bytes + min(_CONTEXT_ALLOWANCE, starter.file_bytes)
        on_gpu = any(gpu.free_memory >= needed for gpu in machine.gpus)
        quick = bandwidth / starter.file_bytes >= _READING_TOKENS_A_SECOND
        if on_gpu or (quick and machine.free_memory - needed >= _SPARE_MEMORY):
            return starter
    return starters()[-1]
