"""A model's forward pass as a list of ops, tied to no device."""

from dataclasses import dataclass

from core.ops import Op, Value, outputs, parts
from core.weights import Tensor, WeightType


@dataclass(frozen=True)
class Program:
    embedding: tuple[Op, ...]
    layers: tuple[tuple[Op, ...], ...]
    head: tuple[Op, ...]
    """Runs apart from the rest, and only for tokens whose logits are wanted."""

    @property
    def logits(self) -> Value:
        return outputs(self.head[-1])[0]

    @property
    def main_type(self) -> WeightType:
        """The type of the layers' largest matrix."""
        return max(parts(self.layers, Tensor), key=lambda tensor: tensor.size).type
