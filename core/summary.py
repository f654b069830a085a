"""What the model picker says of a file, from its header alone."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import gguf
import msgspec

from core.backend import Capacity
from core.cuda.sizes import DRIVER_BYTES
from core.errors import IngleError
from core.families import record_program, trained_context
from core.files.model_file import ModelFile, OpenShard, map_shard, open_model
from core.machine import Machine
from core.options import LoadOptions, Sampling
from core.placement.automatic import layer_bytes, tensor_bytes
from core.placement.choice import DEFAULT_BATCH, DEFAULT_CONTEXTS
from core.placement.devices import listed_devices
from core.placement.room import budgets

Fit = Literal["gpu", "partly", "cpu", "too large"]
_CARD_OVERHEAD = DRIVER_BYTES + (150 << 20)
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
    """From the model's size alone: searching for plans is too slow for a list of a hundred."""
    context = min(DEFAULT_CONTEXTS[-1], trained_context(file))
    program = record_program(file, context)
    sizes = layer_bytes(program, Capacity(context, DEFAULT_BATCH))
    size = sum(sizes) + tensor_bytes(program.embedding + program.head)
    cards = budgets(listed_devices(LoadOptions(), machine), machine).values()
    room = sum(max(0, free - _CARD_OVERHEAD) for free in cards)
    if size <= room:
        return "gpu"
    # Judged against the whole of RAM: what is in use now may be the model about to be replaced.
    if size > room + machine.total_memory:
        return "too large"
    return "partly" if room > max(sizes) else "cpu"


def summarize(path: Path, machine: Machine, open_shard: OpenShard = map_shard) -> ModelSummary:
    """A bad file gives a summary with a `problem`, not an error."""
    summary = ModelSummary(path, path.stem)
    try:
        file = open_model(path, open_shard)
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
