"""What the model picker says of a file, from its header alone."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import gguf
import msgspec

from core.errors import IngleError
from core.files.model_file import ModelFile, open_model
from core.machine import Machine
from core.options import LoadOptions, Sampling
from core.placement.choice import choose_plan, excess, gpu_layer_count

Fit = Literal["gpu", "partly", "cpu", "too large"]
_SAMPLING_KEYS = {"temperature": "temp", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p"}


@dataclass(frozen=True)
class ModelSummary:
    path: Path
    name: str
    parameters: int = 0
    type: str = ""
    file_bytes: int = 0
    problem: str | None = None
    """Why it cannot run."""
    is_chat_model: bool = True
    """False for projectors, adapters and the like."""
    fit: Fit | None = None
    sampling: Sampling = field(default_factory=Sampling)


def recommended_sampling(file: ModelFile) -> Sampling:
    """The publisher's values, where the file has usable ones, over our own defaults."""
    values: dict[str, Any] = {}
    for name, key in _SAMPLING_KEYS.items():
        stored = file.metadata.get(f"general.sampling.{key}")
        if isinstance(stored, int | float):
            tried = values | {name: round(stored, 4)}
            try:
                msgspec.convert(tried, Sampling)
            except msgspec.ValidationError:
                continue
            values = tried
    return msgspec.convert(values, Sampling)


def _type_name(file: ModelFile) -> str:
    declared = file.metadata.get("general.file_type")
    names = {kind.value: kind.name for kind in gguf.LlamaFileType if kind.name != "GUESSED"}
    if isinstance(declared, int) and declared in names:
        return names[declared].removeprefix("MOSTLY_").removeprefix("ALL_")
    return next((name for name, _ in file.weights_by_type.most_common(1)), "")


def _fit(file: ModelFile, machine: Machine) -> Fit:
    plan = choose_plan(file, LoadOptions(), machine)
    # Judged against the whole of RAM: what is in use now may be the model about to be replaced.
    if plan.memory()["cpu"] > machine.total_memory or excess(plan, machine).keys() - {"cpu"}:
        return "too large"
    on_gpus = gpu_layer_count(plan)
    return "gpu" if on_gpus == len(plan.layer_devices) else "partly" if on_gpus else "cpu"


def summarize(path: Path, machine: Machine) -> ModelSummary:
    """A bad file gives a summary with a `problem`, not an error."""
    summary = ModelSummary(path, path.stem)
    try:
        file = open_model(path)
        summary = ModelSummary(
            file.path,
            str(file.metadata.get("general.name", "")).strip() or path.stem,
            file.weights_by_type.total(),
            _type_name(file),
            file.file_bytes,
            is_chat_model=not file.other_purpose,
            sampling=recommended_sampling(file),
        )
        return replace(summary, fit=_fit(file, machine))
    except IngleError as error:
        return replace(summary, problem=str(error))
