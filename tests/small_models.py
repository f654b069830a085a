"""A small random model for each family and structural variant."""

from dataclasses import replace

from benchmarks.random_models import Shape
from benchmarks.synth import GEMMA4, GPT_OSS, QWEN35, delta_net, experts, gemma4, yarn

VOCABULARY = 384
WINDOW = 24


def small(family, traits="", keys=None, **sizes):
    usual = {"context_length": 1024, "rope.freq_base": 10000.0}
    shape = Shape(family, 128, 4, 192, 4, 2, 32, VOCABULARY, traits, usual | (keys or {}))
    return replace(shape, **sizes)


_LINEAR = {"rope.scaling.type": "linear", "rope.scaling.factor": 4.0}
_OLD_KEYS = dict.fromkeys(
    ["attention.key_length", "attention.value_length", "attention.head_count_kv", "rope.freq_base"]
)
_SLIDING = {"attention.sliding_window": WINDOW}
_GEMMA2 = _SLIDING | {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 4.0}
_GEMMA3 = _SLIDING | {"rope.freq_base": 1e6}
_GEMMA4 = gemma4(6, 3, WINDOW, 32) | {"rope.freq_base": 1e6, "final_logit_softcapping": 4.0}
_KEYS_AS_VALUES = {"attention.head_count_kv": [2, 2, 1, 2, 2, 1]}
_LONG_ROPE = {"rope.scaling.attn_factor": 1.19, "rope.dimension_count": 24}
_QWEN35 = delta_net(2, 4, 32, 16)
_SHARED_EXPERT = experts(8, 2, 64) | {"expert_shared_feed_forward_length": 96}
_MTP = {"nextn_predict_layers": 1}
_SECTIONS = {"rope.dimension_sections": [6, 5, 5, 0], "n_deepstack_layers": 3}
_PARTIAL = {"rope.dimension_count": 8}

SMALL_MODELS = {
    "llama2": small("llama", keys=_OLD_KEYS, kv_heads=4),
    "llama3": small("llama", "tied rope_freqs"),
    "llama-linear": small("llama", keys=_LINEAR, head_size=64),
    "llama-old-linear": small("llama", keys={"rope.scale_linear": 4.0}),
    "llama-yarn": small("llama", keys=yarn(8.0, 128)),
    "llama-biases": small("llama", "bias qkv-bias"),
    "llama-scales": small("llama", "scales"),
    "wide": small("llama", width=512, ffn=1280, heads=16, kv_heads=8, head_size=64),
    "mixtral": small("llama", keys={"expert_count": 8, "expert_used_count": 2}),
    "mistral3": small(
        "mistral3",
        keys=yarn(16.0, 64)
        | {"rope.scaling.yarn_log_multiplier": 1.0, "attention.temperature_scale": 0.3},
    ),
    "smollm3": small("smollm3", "tied"),
    "granite": small(
        "granite",
        "tied",
        {
            "logit_scale": 0.7,
            "residual_scale": 0.6,
            "embedding_scale": 12.0,
            "attention.scale": 0.25,
        },
    ),
    "qwen2": small("qwen2", "qkv-bias"),
    "qwen3": small("qwen3", "tied head-norms", head_size=64),
    "qwen3-yarn": small("qwen3", "head-norms", yarn(4.0, 256)),
    "qwen3moe": small("qwen3moe", "head-norms", experts(8, 3, 64)),
    "qwen3vl": small("qwen3vl", "head-norms", _SECTIONS),
    "qwen3vlmoe": small("qwen3vlmoe", "head-norms", _SECTIONS | experts(8, 3, 64)),
    "qwen35": small("qwen35", QWEN35, _QWEN35, head_size=64),
    "qwen35-mtp": small("qwen35", QWEN35 + " mtp tied", _QWEN35 | _MTP, head_size=64),
    "qwen35-mtp-removed": small("qwen35", QWEN35, _QWEN35 | _MTP, head_size=64),
    "qwen35moe": small("qwen35moe", QWEN35, _QWEN35 | _SHARED_EXPERT, head_size=64),
    "qwen35moe-fused": small(
        "qwen35moe", QWEN35 + " fused-experts", _QWEN35 | _SHARED_EXPERT, head_size=64
    ),
    "gpt-oss": small("gpt-oss", GPT_OSS, experts(8, 4, 96) | yarn(8.0, 128) | _SLIDING),
    "gemma2": small("gemma2", "tied", _GEMMA2, head_size=64),
    "gemma2-27b": small("gemma2", "tied", _GEMMA2, layers=46, width=96, ffn=32, heads=2),
    "gemma3": small("gemma3", "tied head-norms", _GEMMA3 | _LINEAR, layers=7),
    "gemma3-27b": small("gemma3", "tied head-norms", _GEMMA3, layers=62, width=96, ffn=32, heads=2),
    "gemma4-e2b": small(
        "gemma4",
        GEMMA4,
        _GEMMA4
        | {"attention.shared_kv_layers": 3, "embedding_length_per_layer_input": 32}
        | {"feed_forward_length": [96] * 3 + [192] * 3},
        layers=6,
        head_size=64,
    ),
    "gemma4-31b": small(
        "gemma4", GEMMA4 + " keys-as-values", _GEMMA4 | _KEYS_AS_VALUES, layers=6, head_size=64
    ),
    "gemma4-a4b": small(
        "gemma4",
        GEMMA4 + " keys-as-values fused-experts",
        # With few experts in use, one flipped near-tie would change every later token.
        _GEMMA4 | _KEYS_AS_VALUES | experts(8, 5, 64),
        layers=6,
        head_size=64,
    ),
    "phi3": small("phi3", "fused", {"attention.sliding_window": 2047}),
    "phi3-long": small(
        "phi3", "fused rope_factors", _LONG_ROPE | {"rope.scaling.original_context_length": 128}
    ),
    "phi3-short": small(
        "phi3", "fused rope_factors", _LONG_ROPE | {"rope.scaling.original_context_length": 1024}
    ),
    "stablelm": small("stablelm", "qkv-bias", _PARTIAL),
    "stablelm-12b": small("stablelm", "parallel head-norms", _PARTIAL),
}
