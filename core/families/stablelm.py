"""StableLM: layer norms, and in the 12B model attention and feed-forward side by side."""

from core import ops
from core.families.attention import Attention
from core.families.blocks import embed, feed_forward, pick, vocabulary_product
from core.families.recorder import Model, Scope
from core.families.rope import read_rope
from core.ops import Value
from core.weights import Tensor


def layer_norm(scope: Scope, x: Value, name: str, run: int | None = None) -> Value:
    run = run or x.width
    weight = scope.floats(f"{name}.weight", x.width // run, run)
    return scope.record(
        ops.Normalize(
            Value(x.width),
            x,
            Tensor.from_floats(weight.name, weight.to_floats().ravel()),
            run,
            scope.source.number("attention.layer_norm_epsilon"),
            centered=True,
            bias=scope.optional_floats(f"{name}.bias", x.width),
        )
    )


def forward(model: Model) -> None:
    rope = read_rope(model, interleaved=False)
    x = embed(model)
    for layer in model.layers():
        attention = Attention(layer)
        normed = layer_norm(layer, x, "attn_norm")
        query, key, value = layer.project_all(normed, *attention.linears(x.width))
        if layer.has("attn_q_norm"):
            query = layer_norm(layer, query, "attn_q_norm", attention.size)
            key = layer_norm(layer, key, "attn_k_norm", attention.size)
        mixed = attention.attend(query, key, value, rope)
        x = layer.project(mixed, attention.output(x.width), residual=x)
        if layer.has("ffn_norm"):
            normed = layer_norm(layer, x, "ffn_norm")
        x = feed_forward(layer, normed, None, residual=x)
    model.project(layer_norm(model, pick(model, x), "output_norm"), vocabulary_product(model))
