"""A model file's keys and tensors, checked as they are taken.

Kernels trust the shapes that they are given, so every shape is proved here. What a family never
takes is refused afterwards: a model is never run with a part left out.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from core.errors import ModelFileError
from core.families.ollama import usual_keys, usual_tensors
from core.files.model_file import ModelFile
from core.weights import WEIGHT_TYPES, Tensor, WeightType

# Keys that change a model's arithmetic, with the values at which they do not.
_NEUTRAL_VALUES: dict[str, tuple[object, ...]] = {
    "attention.causal": (True,),
    "attention.clamp_kqv": (0,),
    "attention.max_alibi_bias": (0,),
    "attention.scale": (0,),
    "attention.shared_kv_layers": (0,),
    "attention.temperature_scale": (0,),
    "attention.value_scale": (0, 1),
    "attn_logit_softcapping": (0,),
    "embedding_scale": (0, 1),
    "expert_gating_func": (1,),
    "expert_group_count": (0, 1),
    "expert_weights_scale": (0, 1),
    "final_logit_softcapping": (0,),
    "logit_scale": (0, 1),
    "residual_scale": (0, 1),
    "ssm.v_head_reordered": (True,),
    "swiglu_clamp": (0,),
    "swiglu_clamp_exp": (0,),
    "swiglu_clamp_shexp": (0,),
}
# Extensions that store weights in a form which needs more arithmetic than the architecture's own.
_FOREIGN_KEY_PREFIXES = ("prism.",)
# Calibration for engines that round activations to four bits, and rope tables that we compute.
_IDLE_TENSOR_SUFFIXES = (".input_scale", ".attn_rot_embd")
_LARGEST_COUNT = 2**31 - 1


class Source:
    def __init__(self, file: ModelFile) -> None:
        self._file = file
        self._keys = usual_keys(file)
        self._taken_keys: set[str] = set()
        self._taken_tensors: set[str] = set()

    @cached_property
    def _tensors(self) -> dict[str, Tensor]:
        return usual_tensors(self._file)

    def fault(self, problem: str) -> ModelFileError:
        return ModelFileError(f"{self._file.path.name} cannot be run: {problem}.")

    def _full(self, key: str) -> str:
        return f"{self._file.architecture}.{key}"

    def raw(self, key: str) -> Any:
        """The architecture's key as stored, or None."""
        self._taken_keys.add(key)
        return self._keys.get(key)

    def _scalar(self, key: str, default: float | None, layer: int | None) -> Any:
        value = self.raw(key)
        if value is None and default is None:
            raise self.fault(f"the key {self._full(key)} is missing")
        if isinstance(value, np.ndarray) and layer is not None and layer < len(value):
            return value[layer].item()
        return default if value is None else value

    def count(
        self, key: str, default: int | None = None, layer: int | None = None, least: int = 1
    ) -> int:
        """With `layer`, the key may also be a list with an entry for each layer."""
        value = self._scalar(key, default, layer)
        if not isinstance(value, Integral) or not least <= int(value) <= _LARGEST_COUNT:
            raise self.fault(f"the key {self._full(key)} has the unusable value {value!r:.40}")
        return int(value)

    def number(self, key: str, default: float | None = None) -> float:
        value = self._scalar(key, default, None)
        if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
            raise self.fault(f"the key {self._full(key)} has the unusable value {value!r:.40}")
        return float(value)

    def flag(self, key: str, default: bool | None = None, layer: int | None = None) -> bool:
        return bool(self.count(key, default, layer, least=0))

    def has(self, name: str) -> bool:
        return name in self._tensors

    def matrix(self, name: str, shape: Sequence[int | None]) -> Tensor:
        """None in `shape` takes any size."""
        if not self.has(name):
            raise self.fault(f"the tensor {name} is missing")
        self._taken_tensors.add(name)
        tensor = self._tensors[name]
        if tensor.type not in WEIGHT_TYPES:
            raise self.fault(f"Ingle cannot read its weights of type {tensor.type.name}")
        padded = (1,) * (len(shape) - len(tensor.shape)) + tensor.shape
        if len(padded) != len(shape) or any(
            size not in (None, actual) for size, actual in zip(shape, padded, strict=True)
        ):
            wanted = ", ".join(str(size or "any") for size in shape)
            raise self.fault(f"the tensor {name} has the shape {tensor.shape}, not ({wanted})")
        if padded == tensor.shape:
            return tensor
        return Tensor(name, tensor.type, padded, tensor.data.reshape(*padded[:-1], -1))

    def floats(self, name: str, *shape: int | None) -> Tensor:
        tensor = self.matrix(name, shape)
        if tensor.type is WeightType.F32:
            return tensor
        return Tensor.from_floats(name, tensor.to_floats())

    def skip(self, prefix: str) -> None:
        """Tensors that the forward pass rightly does without."""
        self._taken_tensors.update(name for name in self._tensors if name.startswith(prefix))

    def refuse_foreign_keys(self) -> None:
        for key in self._file.metadata:
            if key.startswith(_FOREIGN_KEY_PREFIXES):
                raise self.fault(f"Ingle does not support what its key {key:.80} asks for")

    def refuse_leftovers(self) -> None:
        for key, neutral in _NEUTRAL_VALUES.items():
            value = None if key in self._taken_keys else self.raw(key)
            if value is not None and not all(each in neutral for each in np.ravel(value).tolist()):
                raise self.fault(f"Ingle does not support what its key {self._full(key)} asks for")
        for name in self._tensors:
            if name not in self._taken_tensors and not name.endswith(_IDLE_TENSOR_SUFFIXES):
                raise self.fault(f"Ingle does not know what to do with its tensor {name:.80}")
