"""The plain transformer: Llama, Mistral and Mixtral, and with one switch each, Qwen and Phi-3."""

from core.families.attention import Attention
from core.families.blocks import add_feed_forward, embed, head
from core.families.recorder import Model
from core.families.rope import read_rope


def forward(model: Model, interleaved: bool = True, head_norms: bool = False) -> None:
    rope = read_rope(model, interleaved)
    x = embed(model)
    for layer in model.layers():
        x = Attention(layer)(x, rope, head_norms)
        x = add_feed_forward(layer, x)
    head(model, x)
