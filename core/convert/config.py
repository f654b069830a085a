"""A checkpoint's config.json, and the GGUF keys that say the same."""

import math
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from core.convert.checkpoint_files import Positive, read_json
from core.errors import ModelFileError
from core.weights import Floats

_ARCHITECTURES = {
    "llama": "llama",
    "mistral": "llama",
    "mixtral": "llama",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "qwen3_moe": "qwen3moe",
}
_Real = Annotated[float, Meta(gt=0, lt=1e30)]


class _Kind(Struct):
    model_type: str = "unnamed"
    quantization_config: dict[str, Any] | None = None


class Rope(Struct):
    rope_type: str | None = None
    type: str = "default"
    rope_theta: _Real | None = None
    factor: _Real = 1.0
    original_max_position_embeddings: Positive | None = None
    low_freq_factor: _Real = 1.0
    high_freq_factor: _Real = 4.0
    attention_factor: _Real | None = None
    beta_fast: _Real | None = None
    beta_slow: _Real | None = None
    truncate: bool = True
    partial_rotary_factor: float = 1.0

    @property
    def kind(self) -> str:
        return self.rope_type or self.type


class Config(Struct):
    model_type: str
    vocab_size: Annotated[int, Meta(ge=1, le=2**22)]
    hidden_size: Positive
    intermediate_size: Positive
    num_hidden_layers: Annotated[int, Meta(ge=1, le=4096)]
    num_attention_heads: Positive
    num_key_value_heads: Positive | None = None
    head_dim: Positive | None = None
    max_position_embeddings: Positive = 2048
    rms_norm_eps: _Real = 1e-6
    hidden_act: str = "silu"
    rope_theta: _Real = 10000.0
    rope_scaling: Rope | None = None
    rope_parameters: Rope | None = None
    partial_rotary_factor: float = 1.0
    sliding_window: Positive | None = None
    use_sliding_window: bool = False
    tie_word_embeddings: bool = False
    num_local_experts: Annotated[int, Meta(ge=0, le=4096)] = 0
    num_experts: Annotated[int, Meta(ge=0, le=4096)] = 0
    num_experts_per_tok: Positive = 2
    moe_intermediate_size: Positive | None = None
    norm_topk_prob: bool = True
    bos_token_id: int | None = None
    eos_token_id: int | list[int] | None = None

    @property
    def architecture(self) -> str:
        return _ARCHITECTURES[self.model_type]

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def experts(self) -> int:
        return self.num_local_experts or self.num_experts

    @property
    def rope(self) -> Rope:
        return self.rope_scaling or self.rope_parameters or Rope()

    @property
    def rope_base(self) -> float:
        return (
            self.rope.rope_theta or (self.rope_parameters or Rope()).rope_theta or self.rope_theta
        )


def read_config(folder: Path) -> Config:
    """Refuses whatever the GGUF could not express, since that model would run wrongly."""
    path = folder / "config.json"
    kind = read_json(path, _Kind)
    if kind.model_type not in _ARCHITECTURES:
        raise ModelFileError(
            f"Ingle cannot convert {kind.model_type} models, only {', '.join(_ARCHITECTURES)}. "
            "Look for a GGUF of this model."
        )
    if kind.quantization_config:
        method = kind.quantization_config.get("quant_method", "an unnamed method")
        raise ModelFileError(
            f"This checkpoint is already quantized, with {method}. Convert the original model."
        )
    config = read_json(path, Config)
    rope = config.rope
    unsupported = {
        f"hidden_act {config.hidden_act}": config.hidden_act not in ("silu", "swish"),
        f"rope_type {rope.kind}": rope.kind
        not in ("default", "dynamic", "linear", "llama3", "yarn"),
        "a rope factor but no rope_type": rope.kind == "default" and rope.factor != 1,
        "partial_rotary_factor": config.partial_rotary_factor * rope.partial_rotary_factor != 1,
        "YaRN without truncation": not rope.truncate,
        "norm_topk_prob false": not config.norm_topk_prob,
    }
    for setting, present in unsupported.items():
        if present:
            raise ModelFileError(f"Ingle cannot convert a model with {setting} in config.json.")
    return config


def model_keys(config: Config) -> dict[str, Any]:
    """Without the architecture's prefix. None stands for a key to leave out."""
    keys = {
        "block_count": config.num_hidden_layers,
        "context_length": _context_length(config),
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.kv_heads,
        "attention.key_length": config.head_size,
        "attention.value_length": config.head_size,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "rope.freq_base": config.rope_base,
    } | _scaling_keys(config)
    if config.architecture == "llama":
        keys |= {"vocab_size": config.vocab_size, "rope.dimension_count": config.head_size}
    if config.experts:
        keys |= {
            "expert_count": config.experts,
            "expert_used_count": config.num_experts_per_tok,
            "expert_feed_forward_length": config.moe_intermediate_size,
        }
    return keys


def _context_length(config: Config) -> int:
    """These architectures have no sliding window in GGUF, so they are exact only within it."""
    slides = config.model_type in ("mistral", "mixtral") or config.use_sliding_window
    if slides and config.sliding_window:
        return min(config.sliding_window, config.max_position_embeddings)
    return config.max_position_embeddings


def _scaling_keys(config: Config) -> dict[str, Any]:
    rope = config.rope
    if rope.kind not in ("linear", "yarn"):  # Dynamic scaling starts past the trained context.
        return {}
    keys: dict[str, Any] = {"rope.scaling.type": rope.kind, "rope.scaling.factor": rope.factor}
    if rope.kind == "yarn":
        original = rope.original_max_position_embeddings or config.max_position_embeddings
        keys |= {
            "rope.scaling.original_context_length": original,
            # The checkpoint's factor replaces YaRN's usual one; GGUF's multiplies it.
            "rope.scaling.attn_factor": rope.attention_factor
            and rope.attention_factor / (1 + 0.1 * math.log(max(rope.factor, 1))),
            "rope.scaling.yarn_beta_fast": rope.beta_fast,
            "rope.scaling.yarn_beta_slow": rope.beta_slow,
        }
    return keys


def llama3_rope_divisors(config: Config) -> Floats:
    """Slow rotations are slowed by the whole factor, fast ones not at all, with a ramp between."""
    rope = config.rope
    frequencies = config.rope_base ** -(np.arange(0, config.head_size, 2) / config.head_size)
    turns = frequencies * (rope.original_max_position_embeddings or 8192) / (2 * np.pi)
    kept = np.interp(turns, [rope.low_freq_factor, rope.high_freq_factor], [0, 1])
    divisors: Floats = (1 / (kept + (1 - kept) / rope.factor)).astype(np.float32)
    return divisors
