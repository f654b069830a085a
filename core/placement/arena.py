"""Packs a device's values into one buffer, reusing the space of those no longer needed."""

from collections.abc import Collection, Sequence

from core.backend import ALIGNMENT, Capacity, Device, Layout, Segment, round_up
from core.ops import Value, inputs, outputs


def lay_out(
    device: Device, capacity: Capacity, segments: Sequence[Segment], exported: Collection[Value]
) -> Layout:
    """`exported` values are read from outside once their segment has run."""
    lifetimes: dict[Value, range] = {}
    sizes: dict[Value, int] = {}
    start = 0
    for segment in segments:
        end = start + len(segment.ops)
        for time, op in enumerate(segment.ops, start):
            for value in inputs(op):
                born = lifetimes[value].start if value in lifetimes else start
                # A segment may run many times on the same inputs, so they outlive all of it.
                brought_in = value not in lifetimes or born < start
                known_end = lifetimes[value].stop if value in lifetimes else 0
                lifetimes[value] = range(born, max(known_end, end if brought_in else time + 1))
            for value in outputs(op):
                lifetimes[value] = range(start, end) if value in exported else range(time, time + 1)
            for value in (*inputs(op), *outputs(op)):
                sizes.setdefault(value, round_up(segment.rows * value.width * 4, ALIGNMENT))
        start = end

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
