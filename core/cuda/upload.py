"""Moves weights to the card a slab at a time, repacking the matrices there."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from itertools import chain
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from core.cuda.driver import Action, Marker, Stream, using_card
from core.cuda.formats import ceil_div
from core.cuda.launch import Address
from core.cuda.recording.packing import packing
from core.cuda.recording.target import Target
from core.cuda.sizes import Staging, slab_shape
from core.progress import Report
from core.weights import Bytes, Tensor

_REPORT_SECONDS = 0.05
_DIRECT_LANES = 2
"""One repacks while the other's slab travels."""


class Slab(NamedTuple):
    """Some rows of some experts. A plain matrix is expert 0."""

    matrix: Tensor
    to: Address
    experts: Sequence[int]
    rows: range

    def pieces(self) -> list[Bytes]:
        """Each is one stretch of memory, if the matrix's rows lie end to end."""
        stack = self.matrix.data if len(self.matrix.shape) == 3 else self.matrix.data[None]
        stack = stack[:, self.rows.start : self.rows.stop]
        runs: list[list[int]] = []
        for expert in self.experts:
            if runs and runs[-1][-1] == expert - 1 and stack.flags.c_contiguous:
                runs[-1].append(expert)
            else:
                runs.append([expert])
        return [stack[run[0] : run[-1] + 1] for run in runs]


def slabs(matrix: Tensor, to: Address, experts: Sequence[int] | None = None) -> Iterator[Slab]:
    """Of those experts, in rising order, or of all."""
    experts = range(math.prod(matrix.shape[:-2])) if experts is None else experts
    most_experts, most_rows, _ = slab_shape(matrix)
    # Slabs of one size keep the threads that copy them equally busy.
    count = ceil_div(len(experts), most_experts)
    for number in range(count):
        some = experts[len(experts) * number // count : len(experts) * (number + 1) // count]
        for row in range(0, matrix.rows, most_rows):
            rows = range(row, min(row + most_rows, matrix.rows))
            yield Slab(matrix, to, some, rows)


class _Lane:
    """A stream, with room for a slab in pinned memory and on the card."""

    def __init__(self, stream: Stream, target: Target, pinned: Bytes, on_card: Address) -> None:
        self.stream, self._target = stream, target
        self._pinned, self._on_card = pinned, on_card
        self._packings: dict[tuple[object, ...], Action] = {}

    def queue(self, slab: Slab, pieces: list[Bytes]) -> None:
        """From memory that is locked or pinned."""
        size = 0
        for piece in pieces:
            self.stream.copy_in(self._on_card + size, piece)
            size += piece.size
        self._repack(slab)

    def stage(self, slab: Slab, pieces: list[Bytes]) -> None:
        """Through the pinned memory, once the last slab has left it."""
        self.stream.wait()
        size = 0
        for piece in pieces:
            np.ndarray(piece.shape, np.uint8, self._pinned, size)[:] = piece
            size += piece.size
        self.queue(slab, [self._pinned[:size]])

    def _repack(self, slab: Slab) -> None:
        """Binding takes longer than launching, so the launches that recur are kept."""
        matrix, to, experts, rows = slab
        key = (matrix.type, matrix.shape, to, tuple(experts), rows)
        if not (launch := self._packings.get(key)):
            launch = self.stream.bind(
                packing(self._target, matrix, self._on_card, to, experts, rows)
            )
            if isinstance(experts, range):
                self._packings[key] = launch
        launch()


class Uploader:
    """The card fetches `locked` matrices by itself. Threads copy the others to pinned memory, some
    reading the file while the others' slabs travel. Several threads may send at once."""

    def __init__(
        self,
        stream: Stream,
        target: Target,
        staging: Staging,
        start: Address,
        locked: Collection[Tensor] = (),
    ) -> None:
        self._card = target.layout.device.index
        self._locked = locked
        self._stream = stream.sibling()
        count = min(staging.lanes, _DIRECT_LANES) if locked else staging.lanes
        size = staging.slab_bytes
        self._pool = ThreadPoolExecutor(count)
        pinned = self._stream.allocate_on_host(count * size)
        self._lanes = [
            _Lane(self._stream.sibling(), target, pinned[at : at + size], start + at)
            for at in range(0, count * size, size)
        ]
        self._free: SimpleQueue[_Lane] = SimpleQueue()
        for lane in self._lanes:
            self._free.put(lane)

    def markers(self) -> list[Marker]:
        """Placed after `send`, they show when its slabs are in place."""
        return [lane.stream.marker() for lane in self._lanes]

    def send(self, load: Iterable[Slab], progress: Callable[[int], None] = lambda _: None) -> None:
        """Returns once every slab is on its way."""
        copies = []
        for slab in load:
            # A joined matrix is built here, once, and not by each thread that meets it.
            pieces = slab.pieces()
            if slab.matrix in self._locked:
                self._send(_Lane.queue, slab, pieces)
            else:
                copies.append(self._pool.submit(self._send, _Lane.stage, slab, pieces))
        while (state := wait(copies, _REPORT_SECONDS)).not_done:
            progress(sum(copy.result() for copy in state.done))
        for copy in copies:
            copy.result()

    def close(self) -> None:
        """Waits for what is on its way."""
        self._pool.shutdown(cancel_futures=True)
        self._stream.close()

    def _send(
        self, way: Callable[[_Lane, Slab, list[Bytes]], None], slab: Slab, pieces: list[Bytes]
    ) -> int:
        lane = self._free.get()
        try:
            with using_card(self._card):
                way(lane, slab, pieces)
        finally:
            self._free.put(lane)
        return sum(piece.size for piece in pieces)


def load_weights(stream: Stream, target: Target, report: Report) -> None:
    """The slabs pass through the scratch space, which no step has used yet."""
    memory = target.memory
    places = {tensor: target.tensor(tensor) for tensor in memory.weights.offsets}

    def progress(sent: int) -> None:
        report("Loading weights onto the GPU", sent, memory.weights.size)

    progress(0)
    for vector in places.keys() - memory.matrices:
        # CUDA refuses to copy from memory of which another card has locked only a part.
        stream.copy_in(places.pop(vector), vector.data.copy())
    stream.wait()
    with closing(Uploader(stream, target, memory.loading, target.buffer("scratch"))) as uploader:
        uploader.send(chain.from_iterable(slabs(*place) for place in places.items()), progress)
