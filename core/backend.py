"""What a back end is given, and what it does with it.

A back end is a package with two entry points: `sizes.footprint(layout)`, free of Numba and CuPy,
and a module `backend` with `tiers(device)`, best first, and a class that follows `Backend`.
"""

import platform
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from core.ops import Attend, Experts, KeyValueCache, Linear, Op, State, Value, parts, states
from core.progress import Report
from core.weights import Bytes, Floats, Tensor, WeightType

SHORT_STEP = 8
"""Steps of up to this many tokens give each token the same bits, whatever the step's size."""
ALIGNMENT = 256
CAN_LOCK = sys.platform != "win32" and "microsoft" not in platform.release().lower()
"""Whether to lock RAM for a card. Windows, also under WSL, allows only an unknown part of it, and
is reported to fail a program's later allocations once that is spent."""
EXPERT_COPIERS = 4
"""The threads that copy experts to a card if they are not locked. More only wait for the GIL."""
HOST_TILE = 64
"""How many positions lie together in a cache of the host's."""

StopFlag = NDArray[np.int32]
"""One element. While it is not 0, a step longer than `SHORT_STEP` may end early, unfinished."""


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


@dataclass(frozen=True)
class Device:
    kind: Literal["cpu", "cuda"]
    index: int = 0
    """CUDA's number for the card."""
    tier: str | None = None
    """None is the best that the device has."""
    threads: int = 1
    entry: int = 0
    """Its place in the list of devices, which may name one device twice."""
    limit: int | None = None
    """The most bytes that this entry may take."""

    @property
    def name(self) -> str:
        return "cpu" if self.kind == "cpu" else f"cuda:{self.index}"


@dataclass(frozen=True)
class Capacity:
    context: int
    batch: int
    """The most tokens in a step; at least `SHORT_STEP`."""
    key_type: WeightType = WeightType.F16
    value_type: WeightType = WeightType.F16
    """F16, or where head sizes are multiples of 32, Q8_0 or Q4_0: see `reference.as_stored`."""

    def slots(self, cache: KeyValueCache) -> int:
        """How many positions a cache holds, a multiple of 256. Position p is in slot p % slots."""
        wanted = min(self.context, cache.window + self.batch) if cache.window else self.context
        return round_up(wanted, 256)


@dataclass(frozen=True, eq=False)
class Segment:
    """Ops that run on one device with no Python between them."""

    ops: tuple[Op, ...]
    rows: int
    """The most tokens that it is run with."""


@dataclass(frozen=True)
class Streamed:
    """What a GPU does not keep, but fetches from RAM for each step that uses it. Only steps longer
    than `SHORT_STEP` do, and always in the order of the segments."""

    matrices: frozenset[Tensor] = frozenset()
    """Of an op's experts only those `taken` are fetched, starting when that value is written."""
    caches: frozenset[KeyValueCache] = frozenset()
    """The host's: see `Borrower`. What a step adds to them is sent back."""
    locked: bool = False
    """Whether to lock them in RAM, from where a card can fetch them by itself."""
    lead: tuple[float, float] = (0, 0)
    """The share of an op's experts that the link can carry between two such ops: in any step, and
    for each of its tokens."""

    def of(self, served: Sequence[Op]) -> "Streamed":
        """The matrices and caches of those ops, streamed in the same manner."""
        matrices = frozenset(linear.matrix for linear in parts(tuple(served), Linear))
        caches = frozenset(parts(tuple(served), KeyValueCache))
        return replace(self, matrices=matrices, caches=caches)

    def experts_ahead(self, op: Experts, tokens: int) -> range:
        """Those fetched before it is known which are taken, while the link would be idle."""
        return range(int(op.scores.width * min(self.lead[0] + self.lead[1] * tokens, 1)))

    def serves(self, op: Op) -> bool:
        if isinstance(op, Attend):
            return op.cache in self.caches
        return not self.matrices.isdisjoint(parts(op, Tensor))


@dataclass(frozen=True, eq=False)
class Layout:
    """One device's part of a plan."""

    device: Device
    capacity: Capacity
    segments: tuple[Segment, ...]
    offsets: Mapping[Value, int]
    """Where each value starts in the arena; multiples of `ALIGNMENT`."""
    arena_bytes: int
    streamed: Streamed = Streamed()

    @cached_property
    def ops(self) -> tuple[Op, ...]:
        return tuple(op for segment in self.segments for op in segment.ops)

    @cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys(parts(self.ops, Tensor)))

    @cached_property
    def states(self) -> tuple[State, ...]:
        """Those that it keeps."""
        return tuple(state for state in states(self.ops) if state not in self.streamed.caches)


@dataclass(frozen=True)
class Footprint:
    """The bytes that a back end takes on its device for a layout."""

    weights: int
    context: int
    work: int
    """The arena, scratch space and the back end's own overhead."""

    @property
    def total(self) -> int:
        return self.weights + self.context + self.work


@dataclass(frozen=True)
class Step:
    count: int
    position: int = 0
    """Of the first token. A cache's later slots may hold anything, NaN included."""
    tokens: Sequence[int] = ()
    """For `Embed`. After a `Drawer.draw`, none stands for the drawn one."""
    first_row: int = 0
    """For `Pick`."""
    overlapped: bool = False
    """Other devices await their own steps, so `run` should return as soon as it can."""
    spared_threads: int = 0
    """So many of the CPU's leave their cores to the threads that copy weights to a card."""


class Backend(Protocol):
    """Used from one thread. Every failure of the device is raised as a `DeviceError`."""

    def __init__(self, layout: Layout, kernel_cache: Path, stop: StopFlag, report: Report) -> None:
        """Compile only the kernels that the layout needs, allocate it and load its weights."""

    def run(self, segment: Segment, step: Step) -> None:
        """May return before the work is done; later calls still see its results."""

    def read(self, value: Value, count: int) -> Floats:
        """Wait, and give the first rows: the caller's to change, until it calls any method."""

    def write(self, value: Value, rows: Floats) -> None: ...

    def wait(self) -> None: ...

    def save(self, state: State, slots: range | None = None) -> Bytes:
        """A copy, in the back end's own arrangement. With `slots`, it holds those of a cache and
        nothing of the others, and fits a cache with any number of slots."""

    def restore(self, state: State, saved: Bytes | None, slots: range | None = None) -> None:
        """None sets all of it to zeros."""

    def close(self) -> None:
        """Free the memory and end the threads."""


@runtime_checkable
class Varied(Protocol):
    """A back end that has other kernels for other sizes of step."""

    def distinct_steps(self, segment: Segment) -> set[int]:
        """Sizes that between them use every kernel of the segment."""


@runtime_checkable
class Lender(Protocol):
    """A back end in RAM. The rows that its `read` gives are the value itself."""

    def memory(self, cache: KeyValueCache | None = None) -> Bytes:
        """Of a cache, or of all values. It shares no page with anything else."""


@runtime_checkable
class Borrower(Protocol):
    """A back end that copies straight to and from a lender's memory."""

    def borrow(self, values: Bytes, caches: Mapping[KeyValueCache, Bytes]) -> None:
        """Before any step that streams those caches. A step has changed them once it is waited
        for. They are arranged as core/cpu/kernels/cache.py says."""

    def read_into(self, rows: Mapping[Value, Floats]) -> None:
        """Wait, and copy the first rows of each value."""


MOST_DRAWN_CANDIDATES = 128
MOST_DRAWN_BANS = 64


@dataclass(frozen=True)
class Drawing:
    """The default chain, as `core.sampling` defines it: top-k, top-p, min-p, temperature."""

    vocabulary: int
    """Logits past this many are padding."""
    banned: tuple[int, ...]
    top_k: int
    """From 1 to `MOST_DRAWN_CANDIDATES`."""
    top_p: float
    min_p: float
    temperature: float


@runtime_checkable
class Drawer(Protocol):
    """A back end that can choose a token and go on with it, without waiting for the host."""

    def draw(self, logits: Value, drawing: Drawing, uniform: float) -> Callable[[], int | None]:
        """Queue a draw from the first row: the candidate, in the order of their ids, at which the
        running sum of chances passes `uniform`. The result waits for this draw alone, and gives
        its token, or None if the highest logit is not finite. Two may be outstanding."""


DrawFrom = Callable[[Floats, float], int | None]
"""As `Drawer.draw`, at once and from a row of logits on the host, which it may change."""


@runtime_checkable
class HostDrawer(Protocol):
    """A back end with a kernel that is quicker than the host's NumPy."""

    def host_draw(self, drawing: Drawing) -> DrawFrom: ...
