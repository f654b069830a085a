"""How far back each kind of state can go, and what it costs to save those that cannot."""

from collections.abc import Iterable

from core.backend import Capacity
from core.ops import KeyValueCache, State

_MOST_CHECKPOINTS = 4
_CHECKPOINT_BUDGET = 256 << 20


def earliest_resumable(state: State, capacity: Capacity, written: int) -> int:
    """The first position at which a step may start, once `written` positions have gone in."""
    if not isinstance(state, KeyValueCache):
        return written
    overwritten = written - capacity.slots(state)
    return overwritten + state.window - 1 if state.window and overwritten > 0 else 0


def forgetful(states: Iterable[State], capacity: Capacity) -> list[State]:
    """The states that cannot always go back, and so need checkpoints."""
    return [state for state in states if earliest_resumable(state, capacity, capacity.context)]


def _saved_bytes(states: Iterable[State], capacity: Capacity) -> int:
    return sum(
        2 * 2 * capacity.slots(state) * state.heads * state.head_size
        if isinstance(state, KeyValueCache)
        else 4 * (state.value_heads * state.head_size**2 + state.taps * state.channels)
        for state in forgetful(states, capacity)
    )


def checkpoint_count(states: Iterable[State], capacity: Capacity) -> int:
    each = _saved_bytes(states, capacity)
    return each and max(1, min(_MOST_CHECKPOINTS, _CHECKPOINT_BUDGET // each))


def checkpoint_bytes(states: list[State], capacity: Capacity) -> int:
    return checkpoint_count(states, capacity) * _saved_bytes(states, capacity)
