"""The embedding, feed-forward, expert and head blocks."""

from core import ops
from core.families.recorder import Layer, Model, scaled, split_rows
from core.ops import Activation, Linear, RmsNorm, Value
from core.weights import Tensor


def token_table(model: Model) -> Tensor:
    return model.source.matrix("token_embd.weight", (None, model.width))


def embed(model: Model, scale: float = 1.0) -> Value:
    return model.record(ops.Embed(Value(model.width), token_table(model), scale))


def _halves(layer: Layer, fused: Linear) -> list[Linear]:
    if fused.matrix.rows % 2:
        raise layer.source.fault(f"the tensor {fused.matrix.name} has an odd number of rows")
    return split_rows(fused, *[fused.matrix.rows // 2] * 2)


def expand(
    layer: Layer, x: Value, norm: RmsNorm | None, activation: Activation, suffix: str = ""
) -> Value:
    """The first half of a feed-forward block."""
    up = layer.linear(f"ffn_up{suffix}", None, x.width)
    if layer.has(f"ffn_gate{suffix}"):
        gate = layer.linear(f"ffn_gate{suffix}", *up.matrix.shape)
    else:
        gate, up = _halves(layer, up)
    return layer.record(ops.GatedProject(Value(up.matrix.rows), x, gate, up, activation, norm))


def feed_forward(
    layer: Layer,
    x: Value,
    norm: RmsNorm | None,
    residual: Value | None = None,
    activation: Activation = Activation.SILU,
    scale: float = 1.0,
) -> Value:
    inner = expand(layer, x, norm, activation)
    down = scaled(layer.linear("ffn_down", x.width, inner.width), scale)
    return layer.project(inner, down, residual=residual)


def router(layer: Layer, width: int) -> Linear:
    return layer.linear("ffn_gate_inp", layer.source.count("expert_count"), width)


def experts(
    layer: Layer,
    x: Value,
    norm: RmsNorm,
    residual: Value | None = None,
    activation: Activation = Activation.SILU,
    scores: Value | None = None,
) -> Value:
    scores = scores or layer.project(x, router(layer, x.width), norm)
    count, used = scores.width, layer.source.count("expert_used_count", layer=layer.index)
    if used > count:
        raise layer.source.fault(f"it uses {used} of {count} experts")
    if layer.has("ffn_gate_up_exps"):
        gate, up = _halves(layer, layer.linear("ffn_gate_up_exps", count, None, x.width))
    else:
        gate = layer.linear("ffn_gate_exps", count, None, x.width)
        up = layer.linear("ffn_up_exps", *gate.matrix.shape)
    down = layer.linear("ffn_down_exps", count, x.width, gate.matrix.rows)
    return layer.record(
        ops.Experts(Value(x.width), x, scores, used, gate, up, down, activation, norm, residual)
    )


def add_feed_forward(layer: Layer, x: Value, norm_name: str = "ffn_norm") -> Value:
    """x + the layer's dense or expert block of norm(x)."""
    block = experts if layer.has("ffn_gate_inp") else feed_forward
    return block(layer, x, layer.rms_norm(norm_name, x.width), residual=x)


def pick(model: Model, x: Value) -> Value:
    return model.record(ops.Pick(Value(x.width), x))


def vocabulary_product(model: Model) -> Linear:
    table = token_table(model)
    return model.linear("output", *table.shape) if model.has("output") else Linear(table)


def head(model: Model, x: Value, scale: float = 1.0, softcap: float = 0.0) -> None:
    product = scaled(vocabulary_product(model), scale)
    logits = model.project(pick(model, x), product, model.rms_norm("output_norm", x.width))
    if softcap:
        model.record(ops.Softcap(Value(logits.width), logits, softcap))
