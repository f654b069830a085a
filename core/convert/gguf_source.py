"""Reading a GGUF in order to write it again."""

from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGUFValue, GGUFValueType

from core.convert.source import Source, SourceTensor
from core.files.model_file import open_model, require_chat_model
from core.files.strings import StringArray


def read_gguf(path: Path) -> Source:
    file = open_model(path)
    require_chat_model(file)
    value_types = file.shards[0].header.value_types
    metadata = {
        key: _typed(value, value_types[key])
        for key, value in file.metadata.items()
        if not key.startswith("split.") and key != "general.alignment"
    }
    # gguf cannot write an empty array, which says no more than a missing key.
    metadata = {key: entry for key, entry in metadata.items() if entry.value != []}
    tensors = [SourceTensor(t.name, t.shape, t.type, [t]) for t in file.tensors.values()]
    return Source(metadata, tensors, [shard.path for shard in file.shards])


def _typed(value: Any, kind: GGUFValueType) -> GGUFValue:
    if isinstance(value, StringArray):
        return GGUFValue(value.raw(), GGUFValueType.ARRAY, kind)
    if isinstance(value, np.ndarray):
        return GGUFValue(value.tolist(), GGUFValueType.ARRAY, kind)
    return GGUFValue(value, kind)
