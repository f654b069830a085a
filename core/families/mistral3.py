"""Ministral 3 and Devstral 2: a Llama whose attention sharpens past its original context."""

from core.families.attention import Attention
from core.families.blocks import add_feed_forward, embed, head
from core.families.recorder import Model
from core.families.rope import original_context, read_rope


def forward(model: Model) -> None:
    rope = read_rope(model, interleaved=True)
    growth = model.source.number("attention.temperature_scale", 0)
    temperature = (growth, original_context(model.source)) if growth else None
    x = embed(model)
    for layer in model.layers():
        attention = Attention(layer)
        mixed = attention.attend(*attention.inputs(x), rope, temperature=temperature)
        x = layer.project(mixed, attention.output(x.width), residual=x)
        x = add_feed_forward(layer, x)
    head(model, x)
