"""Packs a device's values into one buffer, reusing the space of those no longer needed."""

from collections.abc import Collection, Sequence

from core.backend import ALIGNMENT, Capacity, Device, Layout, Segment, round_up
from core.ops import Value, inputs, outputs


def _lifetimes(segments: Sequence[Segment], exported: Collection[Value]) -> dict[Value, range]:
    """From the first op to the last during which a value must keep its space."""
    lifetimes: dict[Value, range] = {}

    def hold(value: Value, start: int, stop: int) -> None:
        known = lifetimes.get(value, range(start, stop))
        lifetimes[value] = range(min(start, known.start), max(stop, known.stop))

    start = 0
    for segment in segments:
        end = start + len(segment.ops)
        made_here: set[Value] = set()
        for time, op in enumerate(segment.ops, start):
            made_here.update(outputs(op))
            for value in (*inputs(op), *outputs(op)):
                # What is written before a segment runs, or read after, outlives all of it.
                if value in made_here and value not in exported:
                    hold(value, time, time + 1)
                else:
                    hold(value, start, end)
        start = end
    return lifetimes


def lay_out(
    device: Device,
    capacity: Capacity,
    segments: Sequence[Segment],
    exported: Collection[Value],
    kept: Value | None = None,
) -> Layout:
    """`exported` values are read as soon as their segment has run. `kept` has its space to itself,
    and a whole batch of rows."""
    lifetimes = _lifetimes(segments, exported)
    rows = {
        value: segment.rows
        for segment in sorted(segments, key=lambda segment: segment.rows)
        for op in segment.ops
        for value in (*inputs(op), *outputs(op))
    }
    if kept in lifetimes:
        lifetimes[kept] = range(-1, sum(len(segment.ops) for segment in segments))
        rows[kept] = capacity.batch
    sizes = {value: round_up(count * value.width * 4, ALIGNMENT) for value, count in rows.items()}

    offsets: dict[Value, int] = {}
    alive: list[Value] = []
    for value in sorted(lifetimes, key=lambda value: lifetimes[value].start):
        alive = [other for other in alive if lifetimes[other].stop > lifetimes[value].start]
        offset = 0
        for other in sorted(alive, key=offsets.__getitem__):
            if offset + sizes[value] <= offsets[other]:
                break
            offset = offsets[other] + sizes[other]
        offsets[value] = offset
        alive.append(value)
    arena_bytes = max(offset + sizes[value] for value, offset in offsets.items())
    return Layout(device, capacity, tuple(segments), offsets, arena_bytes)
