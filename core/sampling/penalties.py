"""The samplers that look back at the text."""

from collections.abc import Callable

import numpy as np

from core.options import Sampling
from core.sampling.candidates import Candidates, Ids

_LONGEST_REPEAT = 64
_HEAVIEST_PENALTY = 1e30


def _last(tokens: Ids, count: int) -> Ids:
    """0 takes them all."""
    return tokens[-count:]


def repetition(candidates: Candidates, earlier: Ids, settings: Sampling) -> Candidates:
    """The repetition, presence and frequency penalties. The slope weakens the first for tokens
    that stand only in the older half of the range."""
    recent = _last(earlier, settings.repeat_range)
    tokens, ages, counts = np.unique(recent[::-1], return_index=True, return_counts=True)
    places, present = candidates.locate(tokens)
    weakened = min(
        1 + (settings.repeat_penalty - 1) * settings.repeat_slope, settings.repeat_penalty
    )
    factors = np.where(ages[present] < len(recent) // 2, settings.repeat_penalty, weakened)
    logits = candidates.logits.copy()
    logits[places] *= np.where(logits[places] > 0, 1 / factors, factors)
    logits[places] -= settings.presence_penalty + settings.frequency_penalty * counts[present]
    return candidates.with_logits(logits)


def dry(
    candidates: Candidates, earlier: Ids, settings: Sampling, breaks: Callable[[int], bool]
) -> Candidates:
    """Penalizes each token that would carry on a repeat, the more the longer that repeat is."""
    recent = _last(earlier, settings.dry_range)
    lengths: dict[int, int] = {}
    ends = np.arange(len(recent) - 1)
    for length in range(1, min(len(recent), _LONGEST_REPEAT + settings.dry_allowed_length) + 1):
        token = int(recent[-length])
        ends = ends[ends >= length - 1]
        ends = ends[recent[ends - (length - 1)] == token]
        if breaks(token) or not len(ends):
            break
        if length >= settings.dry_allowed_length:
            lengths.update(dict.fromkeys(np.unique(recent[ends + 1]).tolist(), length))
    lengths = {token: length for token, length in lengths.items() if not breaks(token)}
    if not lengths:
        return candidates
    places, present = candidates.locate(np.array(list(lengths), np.intp))
    excess = np.array(list(lengths.values()))[present] - settings.dry_allowed_length
    logits = candidates.logits.copy()
    logits[places] -= np.minimum(
        settings.dry_multiplier * settings.dry_base**excess, _HEAVIEST_PENALTY
    )
    return candidates.with_logits(logits)
