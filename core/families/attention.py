"""The attention block."""

import numpy as np

from core import ops
from core.families.recorder import Layer, split_rows
from core.families.rope import head_size
from core.ops import KeyValueCache, Linear, RmsNorm, Rope, Value


def sliding_window(layer: Layer, period: int, default: int = 0) -> int | None:
    """Unless the file lists the layers, every `period`th sees everything and the rest a window."""
    source, key = layer.source, "attention.sliding_window_pattern"
    if isinstance(source.raw(key), np.ndarray):
        slides = source.flag(key, layer=layer.index)
    else:
        period = source.count(key, period, least=0)
        slides = period == 0 or (layer.index + 1) % period != 0
    return (source.count("attention.sliding_window", default, least=0) or None) if slides else None


class Attention:
    """Calling it records the usual three steps, which a family may also take one by one."""

    def __init__(
        self, layer: Layer, window: int | None = None, size_suffix: str = "", gated: bool = False
    ) -> None:
        source = layer.source
        self.layer = layer
        self.gated = gated
        self.size = head_size(source, size_suffix)
        self.heads = source.count("attention.head_count", layer=layer.index)
        cache_heads = source.count("attention.head_count_kv", self.heads, layer.index)
        if self.heads % cache_heads:
            raise source.fault(f"{self.heads} attention heads cannot share {cache_heads} keys")
        self.cache = KeyValueCache(cache_heads, self.size, window)

    def linears(self, width: int, names: str = "qkv") -> list[Linear]:
        """Those of the query, key and value products that `names` asks for."""
        query_rows = self.heads * self.size * (2 if self.gated else 1)
        rows = dict(zip("qkv", (query_rows, *[self.cache.heads * self.size] * 2), strict=True))
        if self.layer.has("attn_qkv"):
            fused = self.layer.linear("attn_qkv", sum(rows.values()), width)
            return split_rows(fused, *rows.values())[: len(names)]
        return [self.layer.linear(f"attn_{name}", rows[name], width) for name in names]

    def head_norm(self, name: str) -> RmsNorm:
        return self.layer.rms_norm(f"attn_{name}_norm", self.size)

    def attend(
        self,
        query: Value,
        key: Value | None,
        value: Value | None,
        rope: Rope | None,
        *,
        scale: float | None = None,
        head_norms: bool = False,
        value_norm: RmsNorm | None = None,
        softcap: float | None = None,
        temperature: tuple[float, int] | None = None,
    ) -> Value:
        return self.layer.record(
            ops.Attend(
                Value(self.heads * self.size),
                query,
                key,
                value,
                self.cache,
                scale or self.size**-0.5,
                rope,
                self.head_norm("q") if head_norms else None,
                self.head_norm("k") if head_norms and key else None,
                value_norm,
                softcap,
                self.layer.optional_floats("attn_sinks.weight", self.heads),
                temperature,
                self.gated,
            )
        )

    def inputs(self, x: Value) -> tuple[Value, Value, Value]:
        """Query, key and value of the normalized `x`."""
        norm = self.layer.rms_norm("attn_norm", x.width)
        query, key, value = self.layer.project_all(x, *self.linears(x.width), norm=norm)
        return query, key, value

    def output(self, width: int) -> Linear:
        return self.layer.linear("attn_output", width, self.heads * self.size)

    def __call__(self, x: Value, rope: Rope | None, head_norms: bool = False) -> Value:
        """x + attention(norm(x))"""
        mixed = self.attend(*self.inputs(x), rope, head_norms=head_norms)
        return self.layer.project(mixed, self.output(x.width), residual=x)
