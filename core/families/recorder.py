"""Collects the ops of a forward pass, and names weights as GGUF does."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from core import ops
from core.families.source import Source
from core.ops import Linear, RmsNorm, Value
from core.program import LookaheadProgram, Program
from core.weights import Tensor

_MOST_LAYERS = 1024


class Scope:
    """The weights under one name prefix, and the list that receives the ops using them."""

    def __init__(self, source: Source, prefix: str) -> None:
        self.source = source
        self.prefix = prefix
        self.ops: list[ops.Op] = []

    @property
    def epsilon(self) -> float:
        return self.source.number("attention.layer_norm_rms_epsilon")

    def has(self, name: str) -> bool:
        return self.source.has(f"{self.prefix}{name}.weight")

    def floats(self, name: str, *shape: int | None) -> Tensor:
        return self.source.floats(self.prefix + name, *shape)

    def optional_floats(self, name: str, *shape: int) -> Tensor | None:
        return self.floats(name, *shape) if self.source.has(self.prefix + name) else None

    def rms_norm(self, name: str, width: int) -> RmsNorm:
        return RmsNorm(self.floats(f"{name}.weight", width), self.epsilon)

    def linear(self, name: str, *shape: int | None) -> Linear:
        """`shape` is (rows, columns) or (experts, rows, columns)."""
        matrix = self.source.matrix(f"{self.prefix}{name}.weight", shape)
        return Linear(
            matrix,
            self.optional_floats(f"{name}.bias", *matrix.shape[:-1]),
            self.optional_floats(f"{name}.scale", *matrix.shape[:-2] or (1,)),
        )

    def record(self, op: ops.Op) -> Value:
        self.ops.append(op)
        return ops.outputs(op)[0]

    def project_all(
        self, x: Value, *linears: Linear, norm: RmsNorm | None = None
    ) -> tuple[Value, ...]:
        results = tuple(Value(linear.matrix.rows) for linear in linears)
        self.record(ops.Project(results, x, linears, norm))
        return results

    def project(
        self, x: Value, linear: Linear, norm: RmsNorm | None = None, residual: Value | None = None
    ) -> Value:
        return self.record(ops.Project((Value(linear.matrix.rows),), x, (linear,), norm, residual))

    def normalize(
        self, x: Value, name: str, residual: Value | None = None, scale: float = 1.0
    ) -> Value:
        """(rms_norm(x) + residual) · scale"""
        weight = self.floats(f"{name}.weight", x.width)
        return self.record(
            ops.Normalize(
                Value(x.width), x, weight, x.width, self.epsilon, residual=residual, scale=scale
            )
        )


class Layer(Scope):
    def __init__(self, source: Source, index: int) -> None:
        super().__init__(source, f"blk.{index}.")
        self.index = index


class Model(Scope):
    """Ops recorded on this before its layers are the embedding; those after them, the head."""

    def __init__(self, source: Source, context: int) -> None:
        super().__init__(source, "")
        self.context = context
        self.width = source.count("embedding_length")
        blocks = source.count("block_count")
        self.depth = blocks - source.count("nextn_predict_layers", 0, least=0)
        if not 0 < self.depth <= blocks <= _MOST_LAYERS:
            raise source.fault(f"it claims {self.depth} layers in {blocks} blocks")
        # The last blocks predict tokens further ahead. Files carry them or not, as they like.
        for index in range(self.depth, blocks):
            source.skip(f"blk.{index}.")
        self.lookahead: LookaheadProgram | None = None
        self._embedding: list[ops.Op] = []
        self._layers = [Layer(source, index) for index in range(self.depth)]

    def layers(self) -> Iterator[Layer]:
        self._embedding, self.ops = self.ops, []
        return iter(self._layers)

    def program(self) -> Program:
        layers = tuple(tuple(layer.ops) for layer in self._layers)
        return Program(tuple(self._embedding), layers, tuple(self.ops), self.lookahead)


def split_rows(linear: Linear, *sizes: int) -> list[Linear]:
    """The products that a file stores as one."""
    bounds = np.cumsum([0, *sizes]).tolist()
    return [
        replace(
            linear,
            matrix=linear.matrix.slice_rows(start, stop),
            bias=linear.bias
            and Tensor.from_floats(linear.bias.name, linear.bias.to_floats()[..., start:stop]),
        )
        for start, stop in pairwise(bounds)
    ]


def times(tensor: Tensor, factor: float) -> Tensor:
    return Tensor.from_floats(tensor.name, tensor.to_floats() * factor)


def scaled(linear: Linear, factor: float) -> Linear:
    """A product whose result is `factor` times as large, at no cost when it runs."""
    if factor == 1:
        return linear
    scale = linear.scale or ones(*linear.matrix.shape[:-2] or (1,))
    return Linear(linear.matrix, linear.bias and times(linear.bias, factor), times(scale, factor))


def ones(*shape: int) -> Tensor:
    return Tensor.from_floats("ones", np.ones(shape))
