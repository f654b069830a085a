"""Runs a layout on the processor."""

from pathlib import Path

import numpy as np

from core.backend import SHORT_STEP, Device, DrawFrom, Drawing, Layout, Segment, Step, StopFlag
from core.cpu.compiler.kernel import StepState
from core.cpu.compiler.library import Library
from core.cpu.compiler.tiers import Tier, supported_tiers
from core.cpu.drawing import HostDraw, draw
from core.cpu.kernels.cache import CacheFormat, tiles_of
from core.cpu.kernels.delta_net import erase_unused
from core.cpu.kernels.replay import serve
from core.cpu.recording import record
from core.cpu.recording.recorder import Recorder
from core.cpu.sizes import attention_splits
from core.cpu.storage import Storage, address_of, read_experts_ahead, recurrent_parts
from core.cpu.team import Team
from core.errors import DeviceError
from core.ops import Embed, KeyValueCache, RecurrentState, State, Value, parts
from core.progress import Report
from core.weights import Bytes, Floats


def tiers(device: Device) -> tuple[str, ...]:
    """Those that this processor runs, best first."""
    return tuple(supported_tiers())


def _choose_tier(device: Device) -> Tier:
    supported = supported_tiers()
    name = device.tier or next(iter(supported), "portable")
    if name not in supported:
        offered = ", ".join(supported) or "none"
        raise DeviceError(f"This processor cannot run the {name} kernels. It can run: {offered}.")
    return supported[name]


class CpuBackend:
    """Follows `core.backend.Backend` and `Lender`. A step is done when `run` returns."""

    def __init__(self, layout: Layout, kernel_cache: Path, stop: StopFlag, report: Report) -> None:
        library = Library(_choose_tier(layout.device), kernel_cache)
        self._stop, self._capacity = stop, layout.capacity
        self._storage = Storage(layout)
        self._recorders = {
            (segment, short): Recorder(layout, segment, short, self._storage, library)
            for segment in layout.segments
            for short in {True, segment.rows <= SHORT_STEP}
        }
        self._tables = {key: record(recorder) for key, recorder in self._recorders.items()}
        self._vocabulary = min((op.table.rows for op in parts(layout.ops, Embed)), default=None)
        library.slot(serve)
        library.slot(draw)
        library.load(report)
        read_experts_ahead(layout, report)
        self._team = Team(layout.device.threads, library.address(serve))
        self._draw_address = library.address(draw)

    def run(self, segment: Segment, step: Step) -> None:
        self._check(segment, step)
        short = step.count <= SHORT_STEP
        self._storage.token_ids[: len(step.tokens)] = step.tokens
        splits = attention_splits(step.count, step.position)
        state = StepState(step.count, step.position, step.first_row, splits)
        stop_flag = 0 if short else address_of(self._stop)
        self._team.run(self._tables[segment, short], state, stop_flag, step.spared_threads)

    def read(self, value: Value, count: int) -> Floats:
        return self._storage.rows(value, count)

    def write(self, value: Value, rows: Floats) -> None:
        self._storage.rows(value, len(rows))[:] = rows

    def wait(self) -> None:
        pass

    def host_draw(self, drawing: Drawing) -> DrawFrom:
        return HostDraw(drawing, self._draw_address)

    def memory(self, cache: KeyValueCache | None = None) -> Bytes:
        return self._storage.states[cache] if cache else self._storage.arena

    def save(self, state: State, slots: range | None = None) -> Bytes:
        if slots is None:
            whole = self._storage.states[state].copy()
            if isinstance(state, RecurrentState):
                erase_unused(recurrent_parts(whole, state), state)
            return whole
        form, tiles = self._tiles(state, slots)
        saved = np.zeros(tiles.shape, np.uint8)
        form.copy_slots(saved, tiles, slots)
        return saved.ravel()

    def restore(self, state: State, saved: Bytes | None, slots: range | None = None) -> None:
        if saved is None or slots is None:
            self._storage.states[state][:] = 0 if saved is None else saved
            return
        form, tiles = self._tiles(state, slots)
        form.copy_slots(tiles, saved.reshape(tiles.shape), slots)

    def close(self) -> None:
        if self._recorders:
            self._team.close()
            self._tables, self._recorders = {}, {}
            del self._storage

    def _tiles(self, state: State, slots: range) -> tuple[CacheFormat, Bytes]:
        assert isinstance(state, KeyValueCache)
        form = CacheFormat(state.head_size, self._capacity.key_type, self._capacity.value_type)
        return form, form.tiles(self._storage.states[state], state.heads)[:, tiles_of(slots)]

    def _check(self, segment: Segment, step: Step) -> None:
        """Kernels check no bounds."""
        if not 0 < step.count <= segment.rows:
            raise ValueError(f"A step of {step.count} tokens does not fit {segment.rows} rows.")
        if self._vocabulary and not all(0 <= token < self._vocabulary for token in step.tokens):
            raise ValueError("A token is not in the vocabulary.")
