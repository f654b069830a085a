"""SmolLM3: a Llama whose every fourth layer knows no positions."""

from core.families.attention import Attention
from core.families.blocks import add_feed_forward, embed, head
from core.families.recorder import Model
from core.families.rope import read_rope


def forward(model: Model) -> None:
    rope = read_rope(model, interleaved=True)
    x = embed(model)
    for layer in model.layers():
        turns = model.source.flag("attention.rope_pattern", layer.index % 4 != 3, layer.index)
        x = Attention(layer)(x, rope if turns else None)
        x = add_feed_forward(layer, x)
    head(model, x)
