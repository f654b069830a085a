"""What each model file is, and whether it fits this computer.

Looking at files needs NumPy and the GPU driver, so it is imported late and belongs on a worker
thread.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from app.models.places import find_model_files
from app.wording import count_in_short, size_in_words

if TYPE_CHECKING:
    from core.machine import Machine
    from core.summary import ModelSummary

FIT_WORDS = {"gpu": "fits on GPU", "partly": "partly", "cpu": "CPU only", "too large": "too large"}


@dataclass(frozen=True)
class LibraryModel:
    summary: ModelSummary
    name: str
    source: str = ""

    @property
    def path(self) -> Path:
        return self.summary.path

    @property
    def facts(self) -> str:
        summary = self.summary
        facts = (
            summary.parameters and count_in_short(summary.parameters),
            summary.type,
            summary.file_bytes and size_in_words(summary.file_bytes),
            self.source,
        )
        return " · ".join(str(fact) for fact in facts if fact)

    @property
    def verdict(self) -> str:
        return "cannot run" if self.summary.problem else FIT_WORDS.get(self.summary.fit or "", "")


@dataclass(frozen=True)
class Library:
    machine: Machine
    models: list[LibraryModel]
    """Those that can run come first."""

    def find(self, path: Path | None) -> LibraryModel | None:
        return next((model for model in self.models if model.path == path), None)


def scan(added: Iterable[str] = ()) -> Library:
    """Files that are not chat models, such as vision projectors, are left out."""
    from core.machine import survey
    from core.summary import summarize

    machine = survey()
    models = []
    for file in find_model_files(added):
        summary = summarize(file.path, machine)
        if summary.is_chat_model:
            models.append(LibraryModel(summary, file.name or summary.name, file.source))
    models.sort(key=lambda model: (bool(model.summary.problem), model.name.casefold()))
    return Library(machine, models)
