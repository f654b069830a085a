"""Floats to the bytes of a weight type."""

import gguf
import numpy as np

from core.errors import ModelFileError
from core.weights import Bytes, Floats, Tensor, WeightType, block_width

# gguf makes many temporary arrays: at this size they stay in cache, and Python adds little.
_PIECE_WEIGHTS = 1 << 16
_FLOAT_TYPES = (WeightType.F32, WeightType.F16, WeightType.BF16)
_LARGEST_HALF = float(np.finfo(np.float16).max)


def quantize(values: Floats, kind: WeightType) -> Bytes:
    """Whole rows in, their blocks out, both flattened. Safe to call on several threads."""
    if block_width(kind) == gguf.QK_K:
        from core.convert.k_quants import quantize_k  # Numba, which the other types do without.

        return quantize_k(values.reshape(-1, gguf.QK_K), kind).reshape(-1)
    row = values.reshape(1, -1)
    pieces = np.hsplit(row, range(_PIECE_WEIGHTS, row.size, _PIECE_WEIGHTS))
    return np.hstack([gguf.quantize(piece, kind) for piece in pieces]).view(np.uint8).reshape(-1)


def recode(tensor: Tensor, kind: WeightType) -> Bytes:
    if tensor.type is kind and kind not in _FLOAT_TYPES:
        return np.ascontiguousarray(tensor.data).reshape(-1)
    try:
        values = tensor.to_floats()
    except NotImplementedError:
        raise ModelFileError(
            f"The tensor {tensor.name} is of type {tensor.type.name}, which Ingle cannot convert."
        ) from None
    peak = max(values.max(), -values.min())
    if not np.isfinite(peak):
        raise ModelFileError(
            f"The model is damaged: the tensor {tensor.name} holds values that are not numbers."
        )
    if peak > _LARGEST_HALF and kind not in (WeightType.F32, WeightType.BF16):
        raise ModelFileError(
            f"The tensor {tensor.name} holds {peak:.3g}, too large for {kind.name}. Choose BF16."
        )
    return quantize(values, kind)
