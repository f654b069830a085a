"""How far back each kind of state can go, and what it takes to save those that cannot."""

from collections.abc import Iterable

from core.backend import SHORT_STEP, Capacity
from core.ops import KeyValueCache, State
from core.weights import row_bytes

# At least one for the last turn, and one for what is being read ahead.
_LEAST_CHECKPOINTS, _MOST_CHECKPOINTS = 2, 5
_CHECKPOINT_BUDGET = 256 << 20


def earliest_resumable(state: State, capacity: Capacity, start: int, end: int) -> int:
    """The first position at which a step may start, after one over [start, end)."""
    if not isinstance(state, KeyValueCache):
        return start if end - start <= SHORT_STEP else end
    overwritten = end - capacity.slots(state)
    return overwritten + state.window - 1 if state.window and overwritten > 0 else 0


def forgetful(states: Iterable[State], capacity: Capacity) -> list[State]:
    """The states that cannot always go back, and so need checkpoints."""
    return [
        state
        for state in states
        if not isinstance(state, KeyValueCache) or capacity.slots(state) < capacity.context
    ]


def parts_to_save(state: State, capacity: Capacity, position: int) -> list[range | None]:
    """Of a forgetful state: all of it, or the slots of its window, which may go round the ring."""
    if not (isinstance(state, KeyValueCache) and state.window):
        return [None]
    slots, count = capacity.slots(state), min(position, state.window)
    first = (position - count) % slots
    halves = range(first, min(first + count, slots)), range(first + count - slots)
    return [half for half in halves if half]


def slot_bytes(state: State, capacity: Capacity) -> int:
    if not isinstance(state, KeyValueCache):
        return 0
    values = state.heads * state.head_size
    return row_bytes(capacity.key_type, values) + row_bytes(capacity.value_type, values)


def state_bytes(state: State, capacity: Capacity) -> int:
    if isinstance(state, KeyValueCache):
        return capacity.slots(state) * slot_bytes(state, capacity)
    # With the inputs of a short step, which are what lets it keep any part of that step.
    heads = state.value_heads * state.head_size * (state.head_size + 3 * SHORT_STEP)
    return 4 * (heads + (state.taps + SHORT_STEP) * state.channels)


def checkpoint_size(states: Iterable[State], capacity: Capacity) -> int:
    return sum(
        state.window * slot_bytes(state, capacity)
        if isinstance(state, KeyValueCache) and state.window
        else state_bytes(state, capacity)
        for state in forgetful(states, capacity)
    )


def checkpoint_count(states: Iterable[State], capacity: Capacity) -> int:
    each = checkpoint_size(states, capacity)
    return each and max(_LEAST_CHECKPOINTS, min(_MOST_CHECKPOINTS, _CHECKPOINT_BUDGET // each))


def checkpoint_bytes(states: list[State], capacity: Capacity) -> int:
    return checkpoint_count(states, capacity) * checkpoint_size(states, capacity)
