"""Ollama's files spell some keys and tensors their own way, and leave some keys out."""

from collections.abc import Mapping, Sequence
from typing import Any

from core.files.model_file import ModelFile
from core.weights import Tensor

_ARCHITECTURES = {"gptoss": "gpt-oss"}
_KEYS = {
    "rope.global.freq_base": "rope.freq_base",
    "rope.local.freq_base": "rope.freq_base_swa",
    "rope.scaling.beta_fast": "rope.scaling.yarn_beta_fast",
    "rope.scaling.beta_slow": "rope.scaling.yarn_beta_slow",
    "rope.scaling.mscale_all_dim": "rope.scaling.yarn_log_multiplier",
    "rope.scaling_beta": "attention.temperature_scale",
}
# By the architecture as the file spells it, and by what follows "blk.N.".
_TENSORS = {
    "gemma4": {"ffn_gate_inp.per_expert_scale": "ffn_down_exps.scale"},
    "qwen35": {"ssm_dt": "ssm_dt.bias"},
    "qwen35moe": {"ssm_dt": "ssm_dt.bias"},
    "gptoss": {
        "attn_out.weight": "attn_output.weight",
        "attn_out.bias": "attn_output.bias",
        "attn_sinks": "attn_sinks.weight",
        "ffn_norm.weight": "post_attention_norm.weight",
        # Its rows alternate between gate and up, so it must not be taken for two halves.
        "ffn_gate_up_exps.weight": "ffn_interleaved_exps.weight",
    },
}
_UNUSED_TENSOR_PREFIXES = ("mtp.", "model.vision_tower.")
_GEMMA3_1B_DEPTH, _GEMMA3_LARGER_DEPTHS = 26, (34, 48, 62)
_GEMMA3_MARKS = frozenset(["rope.local.freq_base", "vision.block_count", "mm.tokens_per_image"])
_GEMMA3_IMAGE_TOKEN = "<image_soft_token>"
_TOKENS = "tokenizer.ggml.tokens"


def usual_architecture(file: ModelFile) -> str:
    return _ARCHITECTURES.get(file.architecture, file.architecture)


def _mended_gemma3(keys: dict[str, Any]) -> dict[str, Any]:
    """No key tells these values; Ollama's engine knows them by the model's depth."""
    depth = keys.get("block_count")
    missing: dict[str, Any] = {"attention.layer_norm_rms_epsilon": 1e-6, "rope.freq_base": 1e6}
    if isinstance(depth, int) and depth in _GEMMA3_LARGER_DEPTHS:
        missing["rope.scaling.factor"] = 8.0
    elif isinstance(depth, int) and depth == _GEMMA3_1B_DEPTH:
        keys = keys | {"final_logit_softcapping": 0}
    return missing | keys


def usual_keys(file: ModelFile) -> dict[str, Any]:
    """The architecture's keys, without its name before them."""
    prefix = f"{file.architecture}."
    stored = {
        key.removeprefix(prefix): value
        for key, value in file.metadata.items()
        if key.startswith(prefix)
    }
    keys = {usual: stored[own] for own, usual in _KEYS.items() if own in stored} | stored
    if str(keys.get("rope.scaling.type")) in ("", "default"):
        del keys["rope.scaling.type"]
    if file.architecture == "gptoss":
        keys.setdefault("rope.scaling.type", "yarn")
    if file.architecture == "gemma3" and not _GEMMA3_MARKS.isdisjoint(stored):
        return _mended_gemma3(keys)
    return keys


def usual_tensors(file: ModelFile) -> dict[str, Tensor]:
    renamed = _TENSORS.get(file.architecture, {})

    def usual_name(name: str) -> str:
        *block, rest = name.split(".", 2)
        return ".".join([*block, renamed.get(rest, rest)])

    return {
        usual_name(name): tensor
        for name, tensor in file.tensors.items()
        if not name.startswith(_UNUSED_TENSOR_PREFIXES)
    }


def text_metadata(file: ModelFile) -> Mapping[str, Any]:
    """Gemma 3 puts no space before a text, and has no weights for an image token listed last."""
    if file.architecture != "gemma3" or _GEMMA3_MARKS.isdisjoint(usual_keys(file)):
        return file.metadata
    metadata = {"tokenizer.ggml.add_space_prefix": False, **file.metadata}
    tokens, table = metadata.get(_TOKENS), file.tensors.get("token_embd.weight")
    pieces = list(tokens) if isinstance(tokens, Sequence) else []
    if table and pieces[table.shape[0] :] == [_GEMMA3_IMAGE_TOKEN]:
        metadata[_TOKENS] = pieces[:-1]
    return metadata
