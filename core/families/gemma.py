"""Gemma 2 and 3: sliding windows, and a norm after each branch as well as before it."""

from core.families.attention import Attention, sliding_window
from core.families.blocks import embed, feed_forward, head
from core.families.recorder import Layer, Model
from core.families.rope import read_rope, read_window_rope
from core.ops import Activation, Value

# The 27B models scale scores by their width per head, not their head size. No key says so.
_GEMMA2_27B_DEPTH = 46
_GEMMA3_27B_DEPTH = 62


def add_attention(attention: Attention, mixed: Value, x: Value) -> Value:
    layer = attention.layer
    return layer.normalize(
        layer.project(mixed, attention.output(x.width)), "post_attention_norm", x
    )


def dense_branch(layer: Layer, x: Value) -> Value:
    return feed_forward(layer, x, layer.rms_norm("ffn_norm", x.width), activation=Activation.GELU)


def _score_scale(model: Model, attention: Attention, large_depth: int) -> float | None:
    return (model.width // attention.heads) ** -0.5 if model.depth == large_depth else None


def forward_2(model: Model) -> None:
    rope = read_rope(model, interleaved=False)
    softcap = model.source.number("attn_logit_softcapping", 50) or None
    x = embed(model, model.width**0.5)
    for layer in model.layers():
        attention = Attention(layer, sliding_window(layer, period=2, default=4096))
        scale = _score_scale(model, attention, _GEMMA2_27B_DEPTH)
        mixed = attention.attend(*attention.inputs(x), rope, scale=scale, softcap=softcap)
        x = add_attention(attention, mixed, x)
        x = layer.normalize(dense_branch(layer, x), "post_ffw_norm", x)
    head(model, x, softcap=model.source.number("final_logit_softcapping", 30))


def forward_3(model: Model) -> None:
    full_rope, window_rope = read_rope(model, interleaved=False), read_window_rope(model)
    x = embed(model, model.width**0.5)
    for layer in model.layers():
        attention = Attention(layer, sliding_window(layer, period=6))
        rope = window_rope if attention.cache.window else full_rope
        scale = _score_scale(model, attention, _GEMMA3_27B_DEPTH)
        mixed = attention.attend(*attention.inputs(x), rope, scale=scale, head_norms=True)
        x = add_attention(attention, mixed, x)
        x = layer.normalize(dense_branch(layer, x), "post_ffw_norm", x)
    head(model, x, softcap=model.source.number("final_logit_softcapping", 0))
