"""Cuts a program into single-device segments, given the device of each layer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from itertools import groupby

from core.backend import SHORT_STEP, Capacity, Device, Footprint, Layout, Segment
from core.ops import KeyValueCache, Op, Value, inputs, outputs, parts
from core.placement.arena import lay_out
from core.program import Program
from core.states import checkpoint_bytes


@dataclass(frozen=True)
class Stage:
    device: Device
    segment: Segment
    copies: tuple[tuple[Value, Device], ...]
    """What must first be brought over, and from where."""


@dataclass(frozen=True)
class Plan:
    """The loader allocates exactly this."""

    capacity: Capacity
    layer_devices: tuple[Device, ...]
    body: tuple[Stage, ...]
    head: tuple[Stage, ...]
    logits: Value
    layouts: Mapping[Device, Layout]

    @cached_property
    def footprints(self) -> Mapping[Device, Footprint]:
        return {
            device: import_module(f"core.{device.kind}.sizes").footprint(layout)
            for device, layout in self.layouts.items()
        }

    def memory(self) -> dict[str, int]:
        """Bytes by device name. A card listed twice is one card; checkpoints lie in RAM."""
        states = [state for layout in self.layouts.values() for state in layout.states]
        totals = {"cpu": checkpoint_bytes(states, self.capacity)}
        for device, footprint in self.footprints.items():
            totals[device.name] = totals.get(device.name, 0) + footprint.total
        return totals


def _keep_sharers_together(program: Program, wanted: Sequence[Device]) -> list[Device]:
    """A layer that reads another's cache goes where that cache is."""
    homes: dict[KeyValueCache, Device] = {}
    devices = []
    for layer, device in zip(program.layers, wanted, strict=True):
        for cache in parts(layer, KeyValueCache):
            device = homes.setdefault(cache, device)
        devices.append(device)
    return devices


def make_plan(program: Program, wanted: Sequence[Device], capacity: Capacity) -> Plan:
    """The embedding goes with the first layer, and the head with the last."""
    devices = _keep_sharers_together(program, wanted)
    holders: dict[Value, list[Device]] = {}
    exported = {program.logits}

    def stage(device: Device, run: Sequence[Op], rows: int) -> Stage:
        copies = []
        for op in run:
            for value in inputs(op):
                if device not in holders[value]:
                    copies.append((value, holders[value][0]))
                    holders[value].append(device)
                    exported.add(value)
            holders.update((value, [device]) for value in outputs(op))
        return Stage(device, Segment(tuple(run), rows), tuple(copies))

    placed = zip([devices[0], *devices], [program.embedding, *program.layers], strict=True)
    body = tuple(
        stage(device, [op for _, layer in layers for op in layer], capacity.batch)
        for device, layers in groupby(placed, key=lambda pair: pair[0])
    )
    head = (stage(devices[-1], program.head, SHORT_STEP),)
    layouts = {
        device: lay_out(
            device,
            capacity,
            [each.segment for each in (*body, *head) if each.device == device],
            exported,
        )
        for device in dict.fromkeys(devices)
    }
    return Plan(capacity, tuple(devices), body, head, program.logits, layouts)
