"""Finding the best scale and offset for each small group of weights.

Arrays are (batches, rows, lanes) with one group in each lane, so that inner loops are vector code.
"""

import numba
import numpy as np

from core.weights import Floats

_ZERO, _TINY = np.float32(0), np.float32(1e-20)
# Not cached: compiling takes two seconds, and a cache would need a folder and could go stale.
_compiled = numba.njit(nogil=True, fastmath={"contract", "nnan", "nsz"}, error_model="numpy")


@_compiled  # type: ignore[untyped-decorator]
def fit_groups(
    values: Floats,
    importance: Floats,
    floors: Floats,
    reaches: Floats,
    lowest: np.float32,
    highest: np.float32,
    best: Floats,
) -> None:
    """Finds the `scale * code - offset` with the least squared error, weighted by `importance`.

    Each group's values lie at most 1 from its floor. Each of `reaches` is a trial, which rounds
    `(value - floor) * reach` to codes from `lowest` to `highest`. Offsets cannot be negative, and
    signed codes have none. The rows of `best` get the winners' scale, offset and error.
    """
    batches, size, lanes = values.shape
    # Weighted sums over a group, for values v and codes c.
    sum_1, sum_v, sum_vv = np.empty(lanes, "f4"), np.empty(lanes, "f4"), np.empty(lanes, "f4")
    sum_c, sum_cc, sum_cv = np.empty(lanes, "f4"), np.empty(lanes, "f4"), np.empty(lanes, "f4")
    for batch in range(batches):
        for lane in range(lanes):
            sum_1[lane] = sum_v[lane] = sum_vv[lane] = _ZERO
        for i in range(size):
            for lane in range(lanes):
                weight, value = importance[batch, i, lane], values[batch, i, lane]
                sum_1[lane] += weight
                sum_v[lane] += weight * value
                sum_vv[lane] += weight * value * value
        for trial, reach in enumerate(reaches):
            # Trials take turns at pinning the floor, the middle and the top to the codes.
            shift = (highest - reach) * np.float32(trial % 3 / 2) if lowest == 0 else _ZERO
            for lane in range(lanes):
                sum_c[lane] = sum_cc[lane] = sum_cv[lane] = _ZERO
            for i in range(size):
                for lane in range(lanes):
                    value = values[batch, i, lane]
                    code = np.rint((value - floors[batch, 0, lane]) * reach + shift)
                    code = min(max(code, lowest), highest)
                    weighted = importance[batch, i, lane] * code
                    sum_c[lane] += weighted
                    sum_cc[lane] += weighted * code
                    sum_cv[lane] += weighted * value
            for lane in range(lanes):
                c, cc, cv, v = sum_c[lane], sum_cc[lane], sum_cv[lane], sum_v[lane]
                spread = sum_1[lane] * cc - c * c
                offset = (c * cv - cc * v) / max(spread, _TINY)
                if spread <= np.float32(1e-4) * c * c:  # The codes are all alike.
                    offset = -floors[batch, 0, lane]
                if lowest < 0 or offset < 0:
                    offset = _ZERO
                scale = (cv + offset * c) / max(cc, _TINY)
                error = sum_vv[lane] - scale * (cv + offset * c)
                error += offset * (v + v + offset * sum_1[lane])
                if error < best[batch, 2, lane]:
                    best[batch, 0, lane] = scale
                    best[batch, 1, lane] = offset
                    best[batch, 2, lane] = error
