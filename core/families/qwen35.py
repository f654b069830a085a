"""Qwen3.5, dense or with experts: gated delta-net layers, with gated attention every few."""

from dataclasses import replace

from core import ops
from core.families.attention import Attention
from core.families.blocks import (
    embed,
    expand,
    experts,
    feed_forward,
    head,
    router,
    token_table,
    vocabulary_product,
)
from core.families.recorder import Layer, Model, Scope, split_rows
from core.families.rope import read_rope
from core.ops import Activation, RecurrentState, RmsNorm, Rope, Value
from core.program import LookaheadProgram
from core.weights import block_width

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


def _add_feed_forward(layer: Layer, x: Value) -> Value:
    norm = layer.rms_norm("post_attention_norm", x.width)
    if layer.has("ffn_gate_inp"):
        return _add_experts(layer, x, norm)
    return feed_forward(layer, x, norm, residual=x)


def _lookahead(model: Model, layer: Layer, x: Value, rope: Rope) -> LookaheadProgram | None:
    """The multi-token prediction block. It may bring its own embedding, final norm and head."""
    width, table = x.width, token_table(model)
    finish, ending = Scope(model.source, ""), Scope(model.source, "")
    finish.normalize(x, "output_norm")
    if layer.has("nextn.embed_tokens"):
        table = layer.linear("nextn.embed_tokens", *table.shape).matrix
    embedded, earlier = layer.record(ops.Embed(Value(width), table)), Value(width)
    # One product of the two side by side is the sum of its halves' products.
    joining = layer.linear("nextn.eh_proj", width, 2 * width)
    if width % block_width(joining.matrix.type):
        return None
    first = replace(joining, matrix=joining.matrix.slice_columns(0, width))
    second = replace(joining, matrix=joining.matrix.slice_columns(width, 2 * width), bias=None)
    y = layer.project(embedded, first, layer.rms_norm("nextn.enorm", width))
    y = layer.project(earlier, second, layer.rms_norm("nextn.hnorm", width), residual=y)
    y = _add_feed_forward(layer, Attention(layer, gated=True)(y, rope, head_norms=True))
    own_norm = f"{layer.prefix}nextn.shared_head_norm"
    y = ending.normalize(
        ending.record(ops.Pick(Value(width), y)),
        own_norm if ending.has(own_norm) else "output_norm",
    )
    own_head = layer.has("nextn.shared_head_head")
    ending.project(
        y,
        layer.linear("nextn.shared_head_head", *table.shape)
        if own_head
        else vocabulary_product(model),
    )
    return LookaheadProgram(tuple(finish.ops), earlier, tuple(layer.ops), tuple(ending.ops))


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
        x = _add_feed_forward(layer, x)
    head(model, x)
    extra = Layer(model.source, model.depth)
    if extra.has("nextn.eh_proj"):
        model.lookahead = _lookahead(model, extra, x, rope)
