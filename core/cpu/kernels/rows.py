"""Ops on one row of activations at a time. The chunk is the token."""

import math

from core.cpu.compiler.control import Int, Number, Variable, loop, when
from core.cpu.compiler.functions import sigmoid, soft_cap
from core.cpu.compiler.kernel import vector_kernel
from core.cpu.compiler.memory import FloatPointer, Strip, strips
from core.cpu.compiler.vectors import Floats
from core.ops import Activation


def activate(activation: Activation, gate: Floats, x: Floats) -> Floats:
    match activation:
        case Activation.SILU:
            return gate * sigmoid(gate) * x
        case Activation.GELU:
            cubic = (gate * gate).times_plus(0.044715, 1.0) * gate
            return gate * sigmoid(cubic * math.sqrt(8 / math.pi)) * x
        case Activation.SIGMOID:
            return sigmoid(gate) * x
        case Activation.CLAMPED_SILU:
            gate = gate.at_most(7.0)
            return gate * sigmoid(gate * 1.702) * (x.at_most(7.0).at_least(-7.0) + 1.0)


def _mean(total: Floats, width: Number) -> Floats:
    return total.sum() / Floats.of(width)


def inverse_rms(
    row: FloatPointer, width: Number, epsilon: Floats, center: Floats | None = None
) -> Floats:
    squares = Variable(Floats.full(0))
    for strip in strips(width):
        x = strip.load(row) if center is None else strip.within(strip.load(row) - center)
        squares.now = x.times_plus(x, squares.now)
    return (_mean(squares.now, width) + epsilon).sqrt().inverse()


def plus_optional(x: Floats, strip: Strip, addend: FloatPointer, offset: Number) -> Floats:
    """x, plus the row at that offset unless the pointer is null."""
    total = Variable(x)
    with when(addend.given()):
        total.now = x + strip.load(addend + offset)
    return total.now


@vector_kernel
def normalize(
    chunk: Int,
    out: FloatPointer,
    x: FloatPointer,
    width: Int,
    run: Int,
    weight: FloatPointer,
    bias: FloatPointer,
    residual: FloatPointer,
    epsilon: Floats,
    scale: Floats,
    *,
    centered: bool,
) -> None:
    for column in loop(width, step=run):
        start = chunk * width + column
        total = Variable(Floats.full(0))
        if centered:
            for strip in strips(run):
                total.now += strip.load(x + start)
        center = _mean(total.now, run)
        factor = inverse_rms(x + start, run, epsilon, center)
        for strip in strips(run):
            y = (strip.load(x + start) - center) * factor * strip.load(weight + column)
            y = plus_optional(plus_optional(y, strip, bias, column), strip, residual, start)
            strip.store(out + start, y * scale)


@vector_kernel
def pick(chunk: Int, first_row: Int, out: FloatPointer, x: FloatPointer, width: Int) -> None:
    for strip in strips(width):
        strip.store(out + chunk * width, strip.load(x + (first_row + chunk) * width))


@vector_kernel
def softcap(chunk: Int, out: FloatPointer, x: FloatPointer, width: Int, cap: Floats) -> None:
    start = chunk * width
    for strip in strips(width):
        strip.store(out + start, soft_cap(strip.load(x + start), cap))


@vector_kernel
def modulate(
    chunk: Int,
    out: FloatPointer,
    gate: FloatPointer,
    x: FloatPointer,
    width: Int,
    x_width: Int,
    *,
    activation: Activation,
    one_gate: bool,
) -> None:
    for strip in strips(width):
        gates = gate[chunk] if one_gate else strip.load(gate + chunk * width)
        y = activate(activation, gates, strip.load(x + chunk * x_width))
        strip.store(out + chunk * width, y)
