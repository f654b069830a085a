"""gpt-oss: alternating sliding windows, attention sinks and clamped experts."""

from core.families.attention import Attention, sliding_window
from core.families.blocks import embed, experts, head
from core.families.recorder import Model
from core.families.rope import read_rope
from core.ops import Activation


def forward(model: Model) -> None:
    rope = read_rope(model, interleaved=False)
    x = embed(model)
    for layer in model.layers():
        x = Attention(layer, sliding_window(layer, period=2))(x, rope)
        norm = layer.rms_norm("post_attention_norm", x.width)
        x = experts(layer, x, norm, x, Activation.CLAMPED_SILU)
    head(model, x)
