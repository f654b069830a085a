"""Qwen3.5, dense or with experts: gated delta-net layers, with gated attention every few."""

from core import ops
from core.families.attention import Attention
from core.families.blocks import embed, expand, experts, feed_forward, head, router
from core.families.recorder import Layer, Model, split_rows
from core.families.rope import read_rope
from core.ops import Activation, RecurrentState, RmsNorm, Value

_HEAD_SIZES = (32, 64, 128)


def _recurrent_state(layer: Layer) -> RecurrentState:
    source = layer.source
    state = RecurrentState(
        key_heads=source.count("ssm.group_count"),
        value_heads=source.count("ssm.time_step_rank"),
        head_size=source.count("ssm.state_size"),
        taps=source.count("ssm.conv_kernel", least=2),
    )
    if state.head_size not in _HEAD_SIZES:
        raise source.fault(f"Ingle has no kernels for recurrent heads of {state.head_size} values")
    return state


def _add_delta_net(layer: Layer, x: Value) -> Value:
    state = _recurrent_state(layer)
    heads, inner = state.value_heads, state.value_heads * state.head_size

    def pair(fused: str, **rows: int) -> list[ops.Linear]:
        if layer.has(fused):
            return split_rows(layer.linear(fused, sum(rows.values()), x.width), *rows.values())
        return [layer.linear(name, count, x.width) for name, count in rows.items()]

    mixed, gate, beta, alpha = layer.project_all(
        x,
        *pair("attn_qkv_gate", attn_qkv=state.channels, attn_gate=inner),
        *pair("ssm_beta_alpha", ssm_beta=heads, ssm_alpha=heads),
        norm=layer.rms_norm("attn_norm", x.width),
    )
    recalled = layer.record(
        ops.DeltaNet(
            Value(inner),
            mixed,
            gate,
            alpha,
            beta,
            state,
            layer.floats("ssm_conv1d.weight", state.channels, state.taps),
            layer.floats("ssm_dt.bias", heads),
            layer.floats("ssm_a", heads),
            layer.rms_norm("ssm_norm", state.head_size),
        )
    )
    return layer.project(recalled, layer.linear("ssm_out", x.width, inner), residual=x)


def _add_experts(layer: Layer, x: Value, norm: RmsNorm) -> Value:
    """The routed experts, and one that serves every token behind a gate of its own."""
    shared_router = layer.linear("ffn_gate_inp_shexp", 1, x.width)
    scores, gate = layer.project_all(x, router(layer, x.width), shared_router, norm=norm)
    inner = expand(layer, x, norm, Activation.SILU, "_shexp")
    gated = layer.record(ops.Modulate(Value(inner.width), gate, inner, Activation.SIGMOID))
    down = layer.linear("ffn_down_shexp", x.width, inner.width)
    return experts(layer, x, norm, layer.project(gated, down, residual=x), scores=scores)


def forward(model: Model) -> None:
    # Text has one position for all of the rope's sections, which makes it the ordinary kind.
    rope = read_rope(model, interleaved=False)
    interval = model.source.count("full_attention_interval", 4)
    x = embed(model)
    for layer in model.layers():
        by_interval = (layer.index + 1) % interval != 0
        if model.source.flag("attention.recurrent_layers", by_interval, layer.index):
            x = _add_delta_net(layer, x)
        else:
            x = Attention(layer, gated=True)(x, rope, head_norms=True)
        norm = layer.rms_norm("post_attention_norm", x.width)
        if layer.has("ffn_gate_inp"):
            x = _add_experts(layer, x, norm)
        else:
            x = feed_forward(layer, x, norm, residual=x)
    head(model, x)
