"""How far back each kind of state can go, and what it costs to save those that cannot."""

from collections.abc import Iterable

from core.backend import Capacity
from core.ops import KeyValueCache, State
from core.weights import row_bytes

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


def state_bytes(state: State, capacity: Capacity) -> int:
    if not isinstance(state, KeyValueCache):
        return 4 * (state.value_heads * state.head_size**2 + (state.taps - 1) * state.channels)
    values = capacity.slots(state) * state.heads * state.head_size
    return row_bytes(capacity.key_type, values) + row_bytes(capacity.value_type, values)


def _saved_bytes(states: Iterable[State], capacity: Capacity) -> int:
    return sum(state_bytes(state, capacity) for state in forgetful(states, capacity))


def checkpoint_count(states: Iterable[State], capacity: Capacity) -> int:
    each = _saved_bytes(states, capacity)
    return each and max(1, min(_MOST_CHECKPOINTS, _CHECKPOINT_BUDGET // each))


def checkpoint_bytes(states: list[State], capacity: Capacity) -> int:
    return checkpoint_count(states, capacity) * _saved_bytes(states, capacity)
