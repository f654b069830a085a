"""Elementary functions of vectors, to about one part in ten million."""

import math

from core.cpu.compiler.vectors import Floats

ROUNDER = 1.5 * 2**23
"""Adding it rounds a small number to an integer, and leaves that in the lowest bits."""
_LN2_HIGH = 0.693359375
_EXP_SERIES = [1 / math.factorial(power) for power in range(6, -1, -1)]


def exp(x: Floats) -> Floats:
    """Exactly 1 at 0 and exactly 0 below -88; it stops growing at 88."""
    x = x.at_least(-88.0).at_most(88.0)
    shifted = x.times_plus(1 / math.log(2), ROUNDER + 127)
    whole = shifted - (ROUNDER + 127)
    rest = whole.times_plus(_LN2_HIGH - math.log(2), whole.times_plus(-_LN2_HIGH, x))
    series = Floats.full(_EXP_SERIES[0], 1)
    for coefficient in _EXP_SERIES[1:]:
        series = series.times_plus(rest, coefficient)
    return series * (shifted.as_words() << 23).as_floats()


def sigmoid(x: Floats) -> Floats:
    return (exp(-x) + 1.0).inverse()


def soft_cap(x: Floats, cap: Floats) -> Floats:
    """cap · tanh(x / cap)"""
    grown = exp((x * (cap.inverse() * 2.0)).at_most(40.0))
    return (grown - 1.0) / (grown + 1.0) * cap
