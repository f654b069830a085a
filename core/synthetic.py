"""Random tensors of every weight type, for checking and timing kernels without a model."""

import math

import gguf
import numpy as np

from core.weights import Bytes, Tensor, WeightType, block_width, row_bytes

# Where a block's half-precision scales lie, and their size beside the first. The second, where
# there is one, is chosen to centre the weights on zero.
_HALF_SCALES: dict[WeightType, dict[int, float]] = {
    WeightType.Q4_1: {0: 1, 2: -7.5},
    WeightType.Q5_1: {0: 1, 2: -15.5},
    WeightType.Q2_K: {80: 1, 82: 1.5},
    WeightType.Q3_K: {108: 1},
    WeightType.Q4_K: {0: 1, 2: 7.5},
    WeightType.Q5_K: {0: 1, 2: 15.5},
    WeightType.Q6_K: {208: 1},
    WeightType.TQ1_0: {52: 1},
    WeightType.TQ2_0: {64: 1},
}
_SAMPLE_BLOCKS = 256
# A prime, so that no tile or stride of a kernel lands on an equal row by mistake.
_PERIOD = 61


def _set_scales(blocks: Bytes, kind: WeightType, scale: float, rng: np.random.Generator) -> None:
    """Give the blocks scales of about that size, which random bytes would not have."""
    sizes = scale * rng.uniform(0.6, 1.4, len(blocks))
    signed = sizes * rng.choice([-1, 1], len(blocks))
    if kind is WeightType.MXFP4:
        blocks[:, 0] = np.rint(np.log2(sizes)) + 128
    elif kind is WeightType.NVFP4:
        sizes = 2 * sizes[:, None] * rng.uniform(0.8, 1.2, (len(blocks), 4))
        normal = 8 * (np.log2(sizes) + 7)
        blocks[:, :4] = np.rint(np.where(normal < 8, sizes * 512, normal)).clip(1, 126)
    elif kind is WeightType.IQ1_M:
        nibbles = signed.astype(np.float16).view(np.uint16)[:, None] >> np.arange(0, 16, 4) & 15
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles << 4
    else:
        for offset, factor in _HALF_SCALES.get(kind, {0: 1}).items():
            blocks.view(np.float16)[:, offset // 2] = signed * factor


def random_matrix(
    kind: WeightType,
    shape: tuple[int, ...],
    rng: np.random.Generator,
    spread: float | None = None,
    name: str = "random",
) -> Tensor:
    """Every code is equally likely. The default spread keeps a product as large as its input."""
    spread = spread or shape[-1] ** -0.5
    if block_width(kind) == 1:
        data = gguf.quantize(rng.standard_normal(shape, np.float32) * np.float32(spread), kind)
        return Tensor(name, kind, shape, data.view(np.uint8))
    block_bytes = row_bytes(kind, block_width(kind))
    size = math.prod(shape) // block_width(kind) * block_bytes
    noise = rng.bit_generator.random_raw(max(size, _SAMPLE_BLOCKS * block_bytes) // 8 + 1)
    sample = noise.view(np.uint8)[: _SAMPLE_BLOCKS * block_bytes].reshape(-1, block_bytes).copy()
    _set_scales(sample, kind, 1.0, rng)
    blocks = noise.view(np.uint8)[:size].reshape(-1, block_bytes)
    _set_scales(blocks, kind, spread / float(gguf.dequantize(sample, kind).std()), rng)
    return Tensor(name, kind, shape, blocks.reshape(*shape[:-1], -1))


def periodic_matrix(kind: WeightType, shape: tuple[int, ...], rng: np.random.Generator) -> Tensor:
    """Quick to make at any size. Each expert starts one row after the last, in the same memory."""
    *experts, rows, columns = shape
    pattern = random_matrix(kind, (_PERIOD, columns), rng).data
    data = pattern.take(np.arange(rows + math.prod(experts) - 1) % _PERIOD, axis=0)
    strides = (*data.strides[:1] * len(experts), *data.strides)
    view = np.lib.stride_tricks.as_strided(data, (*experts, rows, data.shape[1]), strides)
    return Tensor("periodic", kind, shape, view, _PERIOD)


def random_vector(
    shape: int | tuple[int, ...], rng: np.random.Generator, mean: float = 0, spread: float = 0.3
) -> Tensor:
    return Tensor.from_floats("random", rng.normal(mean, spread, shape))
