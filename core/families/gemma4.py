"""Gemma 4. The small sizes have an embedding for each layer and share caches; one has experts."""

import numpy as np

from core import ops
from core.families.attention import Attention, sliding_window
from core.families.blocks import embed, experts, head, token_table
from core.families.gemma import add_attention, dense_branch
from core.families.recorder import Layer, Model, ones, scaled, times
from core.families.rope import read_rope, read_window_rope
from core.ops import Activation, KeyValueCache, RmsNorm, Rope, Value
from core.weights import Tensor


def _layer_inputs(model: Model, x: Value, each: int) -> Value:
    """Every layer's own embedding of the token, side by side."""
    width = each * model.depth
    table = model.source.matrix("per_layer_token_embd.weight", (token_table(model).rows, width))
    looked_up = model.record(ops.Embed(Value(width), table, each**0.5))
    product = scaled(model.linear("per_layer_model_proj", width, x.width), x.width**-0.5)
    weight = model.floats("per_layer_proj_norm.weight", each)
    return model.record(
        ops.Normalize(
            Value(width),
            model.project(x, product),
            Tensor.from_floats(weight.name, np.tile(weight.to_floats(), model.depth)),
            each,
            model.epsilon,
            residual=looked_up,
            scale=0.5**0.5,
        )
    )


def _attend(attention: Attention, x: Value, rope: Rope, shared: KeyValueCache | None) -> Value:
    layer = attention.layer
    norm = layer.rms_norm("attn_norm", x.width)
    if shared:
        if shared.heads != attention.cache.heads:
            raise layer.source.fault(f"layer {layer.index} does not fit the cache that it shares")
        attention.cache = shared
        for unused in ("attn_k", "attn_v"):
            layer.source.skip(layer.prefix + unused)
        query = layer.project(x, attention.linears(x.width, "q")[0], norm)
        return attention.attend(query, None, None, rope, scale=1, head_norms=True)
    # Without a value product, the keys serve as values too.
    names = "qkv" if layer.has("attn_v") or layer.has("attn_qkv") else "qk"
    query, *stored = layer.project_all(x, *attention.linears(x.width, names), norm=norm)
    value_norm = RmsNorm(ones(attention.size), layer.epsilon)
    return attention.attend(
        query, stored[0], stored[-1], rope, scale=1, head_norms=True, value_norm=value_norm
    )


def _feed_forward(layer: Layer, x: Value) -> Value:
    dense = dense_branch(layer, x)
    if not layer.has("ffn_gate_inp"):
        return dense
    # The router's `scale` weighs its inputs, where every other product's multiplies its result.
    weight = times(layer.floats("ffn_gate_inp.scale", x.width), x.width**-0.5)
    shape = (layer.source.count("expert_count"), x.width)
    router = ops.Linear(layer.source.matrix(f"{layer.prefix}ffn_gate_inp.weight", shape))
    scores = layer.project(x, router, RmsNorm(weight, layer.epsilon))
    norm = layer.rms_norm("pre_ffw_norm_2", x.width)
    mixture = experts(layer, x, norm, activation=Activation.GELU, scores=scores)
    return layer.normalize(mixture, "post_ffw_norm_2", layer.normalize(dense, "post_ffw_norm_1"))


def _layer_input_branch(layer: Layer, x: Value, inputs: Value, each: int) -> Value:
    gate = layer.project(x, layer.linear("inp_gate", each, x.width))
    gated = layer.record(
        ops.Modulate(Value(each), gate, inputs, Activation.GELU, layer.index * each)
    )
    return layer.project(gated, layer.linear("proj", x.width, each))


def forward(model: Model) -> None:
    source = model.source
    full_rope, window_rope = read_rope(model, interleaved=False), read_window_rope(model, "_swa")
    first_sharer = model.depth - source.count("attention.shared_kv_layers", 0, least=0)
    each = source.count("embedding_length_per_layer_input", 0, least=0)
    latest_caches: dict[int | None, KeyValueCache] = {}
    x = embed(model, model.width**0.5)
    inputs = _layer_inputs(model, x, each) if each else None
    for layer in model.layers():
        window = sliding_window(layer, period=6)
        attention = Attention(layer, window, "_swa" if window else "")
        shared = latest_caches.get(window) if layer.index >= first_sharer else None
        mixed = _attend(attention, x, window_rope if window else full_rope, shared)
        latest_caches[window] = attention.cache
        x = add_attention(attention, mixed, x)
        stored_scale = layer.optional_floats("layer_output_scale.weight", 1)
        scale = float(stored_scale.to_floats()[0]) if stored_scale else 1.0
        x = layer.normalize(_feed_forward(layer, x), "post_ffw_norm", x, 1.0 if inputs else scale)
        if inputs:
            x = layer.normalize(_layer_input_branch(layer, x, inputs, each), "post_norm", x, scale)
    head(model, x, softcap=source.number("final_logit_softcapping", 30))
