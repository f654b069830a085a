"""The K types: blocks of 256 weights, in groups whose scales are themselves quantized."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from gguf import QK_K
from numpy.typing import NDArray

from core.convert.k_fit import fit_groups
from core.weights import Bytes, Floats, WeightType

_LANES = 128


@dataclass(frozen=True)
class _Blocks:
    """A weight is `unit * scale * code - offset_unit * offset`. Every field has a row per block."""

    codes: Bytes
    """Counted from the lowest."""
    scales: Bytes
    """In two's complement where they are signed."""
    offsets: Bytes
    unit: Bytes
    """The two bytes of a float16."""
    offset_unit: Bytes


@dataclass(frozen=True)
class _Format:
    group: int
    lowest: int
    highest: int
    scale_limit: int
    """The stored scale that the largest in a block becomes; negative where scales are signed."""
    reaches: tuple[float, float, int]
    """The first and last code that a group's extreme is tried at, and how many trials."""
    pack: Callable[[_Blocks], list[Bytes]]


def quantize_k(blocks: Floats, kind: WeightType) -> Bytes:
    """Rows of 256 weights to rows of bytes."""
    form = _FORMATS[kind]
    groups = blocks.reshape(len(blocks), -1, form.group)
    ideal_scales, ideal_offsets = _fit(groups, form)
    unit, scales = _share_unit(ideal_scales, form.scale_limit)
    offset_unit, offsets = _share_unit(ideal_offsets, abs(form.scale_limit))

    codes = groups + (offset_unit.astype(np.float32) * offsets)[..., None]
    codes *= _reciprocal(unit.astype(np.float32) * scales)[..., None]
    np.clip(np.rint(codes, out=codes), form.lowest, form.highest, out=codes)
    stored = (codes.astype(np.int8) - np.int8(form.lowest)).reshape(-1, QK_K)
    fields = form.pack(
        _Blocks(*(field.view(np.uint8) for field in (stored, scales, offsets, unit, offset_unit)))
    )
    return np.concatenate(fields, axis=1)


def _fit(groups: Floats, form: _Format) -> tuple[Floats, Floats]:
    rows = groups.reshape(-1, form.group)
    count = len(rows)
    if count % _LANES:
        rows = np.pad(rows, ((0, -count % _LANES), (0, 0)))
    values = np.ascontiguousarray(rows.reshape(-1, _LANES, form.group).swapaxes(1, 2))
    top, bottom = values.max(axis=1, keepdims=True), values.min(axis=1, keepdims=True)
    if form.lowest < 0:
        # The extreme gets the lowest code, since there is one more of them than of the positive.
        floors, spans = np.zeros_like(top), np.where(top > -bottom, -top, -bottom)
    else:
        floors = np.minimum(bottom, 0)
        spans = np.maximum(top - floors, floors / -16)
    inverse = _reciprocal(spans)
    values *= inverse
    best = np.full((len(values), 3, _LANES), np.finfo(np.float32).max)
    fit_groups(
        values,
        _importance(values),
        floors * inverse,
        np.linspace(*form.reaches, dtype=np.float32),
        np.float32(form.lowest),
        np.float32(form.highest),
        best,
    )
    scales, offsets = ((best[:, row] * spans[:, 0]).ravel()[:count] for row in (0, 1))
    return scales.reshape(len(groups), -1), offsets.reshape(len(groups), -1)


def _share_unit(values: Floats, limit: int) -> tuple[NDArray[np.float16], NDArray[np.int8]]:
    """Each row as whole multiples of one float16, the most extreme being `limit` of them."""
    extremes = np.take_along_axis(values, abs(values).argmax(axis=1, keepdims=True), axis=1)
    ideal = extremes / np.float32(limit)
    unit = ideal.astype(np.float16)
    # The smallest float16s are far apart, and rounding one down would clip the largest weights.
    unit.view(np.uint16)[abs(unit) < abs(ideal) * np.float32(0.995)] += 1
    multiples = np.rint(values * _reciprocal(unit.astype(np.float32)))
    bounds = (limit, -limit - 1) if limit < 0 else (0, limit)
    return unit, multiples.clip(*bounds).astype(np.int8)


def _reciprocal(values: Floats) -> Floats:
    inverse: Floats = np.divide(1, values, out=np.zeros_like(values), where=abs(values) > 1e-30)
    return inverse


def _importance(values: Floats) -> Floats:
    """Errors in large weights hurt a model more than errors in small ones."""
    typical = np.sqrt(np.square(values).mean(axis=1, keepdims=True))
    importance: Floats = abs(values) + typical
    return importance


def _bits(values: Bytes, shift: int, width: int, stride: int) -> Bytes:
    """Packs `width` bits of each value, from `shift` up. A byte holds values `stride` apart."""
    fields = (values >> shift) & (2**width - 1)
    fields = fields.reshape(len(values), -1, 8 // width, stride)
    packed: Bytes = fields[:, :, 0].copy()
    for place in range(1, 8 // width):
        packed |= fields[:, :, place] << (place * width)
    return packed.reshape(len(values), -1)


def _nibbles(low: Bytes, high: Bytes) -> Bytes:
    return _bits(np.hstack([low, high]), 0, 4, low.shape[1])


def _six_bit_pairs(blocks: _Blocks) -> list[Bytes]:
    """The last four scales and offsets lend their top bits to the bytes of the first four."""
    scales, offsets = blocks.scales, blocks.offsets
    first = [both[:, :4] | (both[:, 4:] >> 4 << 6) for both in (scales, offsets)]
    return [*(part.astype(np.uint8) for part in first), _nibbles(scales[:, 4:], offsets[:, 4:])]


def _pack_q2(blocks: _Blocks) -> list[Bytes]:
    pairs = _nibbles(blocks.scales, blocks.offsets)
    return [pairs, _bits(blocks.codes, 0, 2, 32), blocks.unit, blocks.offset_unit]


def _pack_q3(blocks: _Blocks) -> list[Bytes]:
    scales = blocks.scales + np.uint8(32)
    codes = [_bits(blocks.codes, 2, 1, 32), _bits(blocks.codes, 0, 2, 32)]
    return [*codes, _bits(scales, 0, 4, 8), _bits(scales, 4, 2, 4), blocks.unit]


def _pack_q4(blocks: _Blocks) -> list[Bytes]:
    return [blocks.unit, blocks.offset_unit, *_six_bit_pairs(blocks), _bits(blocks.codes, 0, 4, 32)]


def _pack_q5(blocks: _Blocks) -> list[Bytes]:
    *scales, low_bits = _pack_q4(blocks)
    return [*scales, _bits(blocks.codes, 4, 1, 32), low_bits]


def _pack_q6(blocks: _Blocks) -> list[Bytes]:
    codes = [_bits(blocks.codes, 0, 4, 64), _bits(blocks.codes, 4, 2, 32)]
    return [*codes, blocks.scales, blocks.unit]


_FORMATS = {
    WeightType.Q2_K: _Format(16, 0, 3, 15, (2.5, 4, 8), _pack_q2),
    WeightType.Q3_K: _Format(16, -4, 3, -32, (3.5, 4.5, 6), _pack_q3),
    WeightType.Q4_K: _Format(32, 0, 15, 63, (13.8, 16.2, 20), _pack_q4),
    WeightType.Q5_K: _Format(32, 0, 31, 63, (29.8, 32.2, 20), _pack_q5),
    WeightType.Q6_K: _Format(16, -32, 31, -128, (31, 33, 16), _pack_q6),
}
