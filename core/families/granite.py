"""Granite: a Llama with a multiplier on its embedding, scores, residual branches and logits."""

from core.families.attention import Attention
from core.families.blocks import embed, feed_forward, head
from core.families.recorder import Model, scaled
from core.families.rope import read_rope


def forward(model: Model) -> None:
    source = model.source
    rope = (
        read_rope(model, interleaved=True) if source.flag("rope.scaling.finetuned", True) else None
    )
    branch_scale = source.number("residual_scale", 0) or 1
    x = embed(model, source.number("embedding_scale", 0) or 1)
    for layer in model.layers():
        attention = Attention(layer)
        mixed = attention.attend(
            *attention.inputs(x), rope, scale=source.number("attention.scale", 0)
        )
        x = layer.project(mixed, scaled(attention.output(x.width), branch_scale), residual=x)
        x = feed_forward(layer, x, layer.rms_norm("ffn_norm", x.width), x, scale=branch_scale)
    head(model, x, scale=1 / (source.number("logit_scale") or 1))
