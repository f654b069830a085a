"""Which type each tensor gets. A name such as Q4_K_M stands for the same mix as in llama.cpp."""

import re

from core.convert.source import Source, SourceTensor
from core.weights import WeightType, block_width

_Q3_K, _Q4_K, _Q5_K, _Q6_K = WeightType.Q3_K, WeightType.Q4_K, WeightType.Q5_K, WeightType.Q6_K
_FOR_NARROW_ROWS = {
    WeightType.Q2_K: WeightType.Q4_0,
    _Q3_K: WeightType.Q4_0,
    _Q4_K: WeightType.Q5_0,
    _Q5_K: WeightType.Q5_1,
    _Q6_K: WeightType.Q8_0,
}
_SMALL_AND_SENSITIVE = re.compile(
    r"_norm\.|ffn_gate_inp|conv1d|shortconv\.conv|per_layer_model_proj|altup|laurel"
    r"|^position_embd|^token_types"
)
_VALUES = ("attn_v.weight", "attn_qkv.weight", "attn_kv_b.weight")
_MIXTRAL_EXPERTS = 8


def choose_types(source: Source, mix: str) -> list[WeightType]:
    """For each of the source's tensors."""
    chooser = _Chooser(source, mix)
    return [chooser.choose(tensor) for tensor in source.tensors]


def _layer(name: str) -> int:
    match = re.match(r"blk\.(\d+)\.", name)
    return int(match[1]) if match else 0


def _deserves_more_bits(index: int, count: int) -> bool:
    """The first and last eighth of the layers, and every third in between."""
    return index < count // 8 or index >= 7 * count // 8 or (index - count // 8) % 3 == 2


class _Chooser:
    def __init__(self, source: Source, mix: str) -> None:
        self._mix = mix
        self._base = WeightType.__members__[mix.removesuffix("_M").removesuffix("_S")]
        names = [tensor.name for tensor in source.tensors]
        self._tied = "output.weight" not in names
        self._value_names = sorted((name for name in names if name.endswith(_VALUES)), key=_layer)
        self._layers = source.largest("block_count")
        heads = source.largest("attention.head_count")
        self._group = heads // (source.largest("attention.head_count_kv") or heads or 1)
        self._few_experts = source.largest("expert_count") == _MIXTRAL_EXPERTS

    def choose(self, tensor: SourceTensor) -> WeightType:
        name, columns = tensor.name, tensor.shape[-1]
        is_matrix = any(size > 1 for size in tensor.shape[:-1]) and name.endswith("weight")
        if not is_matrix or _SMALL_AND_SENSITIVE.search(name):
            return tensor.plain_type
        if block_width(self._base) == 1:
            return self._base
        wanted = self._wanted(name)
        for kind in (wanted, _FOR_NARROW_ROWS.get(wanted, wanted)):
            if columns % block_width(kind) == 0:
                return kind
        return WeightType.F16

    def _wanted(self, name: str) -> WeightType:
        if name == "output.weight" or (self._tied and name.endswith("token_embd.weight")):
            return self._base if self._base is WeightType.Q8_0 else _Q6_K
        # Beside eight experts, attention is so small that more bits cost next to nothing.
        if self._few_experts and name.endswith((*_VALUES, "attn_k.weight")):
            return WeightType.Q8_0
        if name.endswith(_VALUES):
            return self._for_values(self._value_names.index(name))
        if "ffn_down" in name:
            return self._for_down(_layer(name))
        if name.endswith("attn_output.weight"):
            if self._few_experts and self._base in (WeightType.Q2_K, _Q3_K, _Q4_K):
                return _Q5_K
            return {"Q2_K": _Q3_K, "Q3_K_M": _Q4_K}.get(self._mix, self._base)
        return self._base

    def _for_values(self, index: int) -> WeightType:
        kind = self._base
        if self._mix == "Q2_K":
            kind = _Q4_K if self._group >= 4 else _Q3_K
        elif self._mix == "Q3_K_M":
            kind = _Q5_K if index < 2 else _Q4_K
        elif self._mix == "Q4_K_S" and index < 4:
            kind = _Q5_K
        elif self._mix.endswith("_M") and _deserves_more_bits(index, len(self._value_names)):
            kind = _Q6_K
        is_70b = self._layers == 80 and self._group > 1
        return _Q5_K if is_70b and kind in (_Q3_K, _Q4_K) else kind

    def _for_down(self, layer: int) -> WeightType:
        if self._mix == "Q2_K":
            return _Q3_K
        if self._mix == "Q3_K_M":
            return _Q5_K if layer < self._layers // 16 else _Q4_K
        if self._mix == "Q4_K_S" and layer < self._layers // 8:
            return _Q5_K
        if self._mix.endswith("_M") and _deserves_more_bits(layer, self._layers):
            return _Q6_K
        return self._base
