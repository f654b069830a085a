"""Moves weights to the card a slab at a time, repacking the matrices there."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from threading import Lock

import numpy as np

from core.backend import round_up
from core.cuda.driver import Action, Stream, using_card
from core.cuda.formats import TILE, packed_row_bytes
from core.cuda.launch import Address
from core.cuda.recording.recorder import packing
from core.cuda.recording.target import Target
from core.cuda.sizes import Staging, slab_shape, staged_row_bytes
from core.progress import Report
from core.weights import Bytes, Tensor

Places = Iterable[tuple[Tensor, Address]]
_REPORT_SECONDS = 0.05


def _slabs(matrix: Tensor, to: Address) -> Iterator[tuple[Bytes, Address]]:
    """[experts, rows, bytes] of the matrix, and where each such slab belongs."""
    stack = matrix.data if len(matrix.shape) == 3 else matrix.data[None]
    experts, rows = slab_shape(matrix)
    for expert in range(0, len(stack), experts):
        for row in range(0, matrix.rows, rows):
            first = expert * round_up(matrix.rows, TILE) + row
            slab = stack[expert : expert + experts, row : row + rows]
            yield slab, to + first * packed_row_bytes(matrix)


class _Lane:
    """One thread's stream, with room for a slab in pinned memory and on the card."""

    def __init__(self, stream: Stream, target: Target, pinned: Bytes, on_card: Address) -> None:
        self._stream, self._target = stream, target
        self._pinned, self._on_card = pinned, on_card
        self._packings: dict[tuple[object, ...], Action] = {}

    def send(self, matrix: Tensor, slab: Bytes, to: Address) -> None:
        """The threads take turns at Python, so each call into CUDA or NumPy here costs speed."""
        experts, rows, width = slab.shape
        shape = (experts, round_up(rows, TILE), staged_row_bytes(matrix))
        staged: Bytes = np.ndarray(shape, np.uint8, self._pinned)
        staged[:, :rows, :width] = slab
        if shape != slab.shape:
            staged[:, :rows, width:] = staged[:, rows:] = 0
        key = (matrix.type, matrix.columns, to, shape)
        if key not in self._packings:
            launch = packing(self._target, matrix, self._on_card, to, experts * shape[1])
            self._packings[key] = self._stream.bind(launch)
        self._stream.copy_in(self._on_card, staged)
        self._packings[key]()
        self._stream.wait()


class Uploader:
    """Several threads, each with a stream: some read the file while the others' slabs travel."""

    def __init__(self, stream: Stream, target: Target, staging: Staging, start: Address) -> None:
        self._card = target.layout.device.index
        self._stream = stream.sibling()
        self._pool = ThreadPoolExecutor(staging.lanes)
        self._closing = False
        pinned = self._stream.allocate_on_host(staging.size)
        self._lanes = [
            _Lane(self._stream.sibling(), target, pinned[at : at + staging.slab_bytes], start + at)
            for at in range(0, staging.size, staging.slab_bytes)
        ]

    def send(self, places: Places, progress: Callable[[int], None] = lambda sent: None) -> None:
        """Returns once the matrices are in place. Each one's data is asked for only in its turn."""
        slabs = ((matrix, *slab) for matrix, to in places for slab in _slabs(matrix, to))
        turn, sent = Lock(), 0

        def drain(lane: _Lane) -> None:
            nonlocal sent
            with using_card(self._card):
                while not self._closing:
                    with turn:
                        if not (taken := next(slabs, None)):
                            return
                        sent += taken[1].size
                    lane.send(*taken)

        draining = [self._pool.submit(drain, lane) for lane in self._lanes]
        while wait(draining, _REPORT_SECONDS).not_done:
            progress(sent)
        for lane in draining:
            lane.result()

    def close(self) -> None:
        self._closing = True
        self._pool.shutdown()
        self._stream.close()


def load_weights(stream: Stream, target: Target, report: Report) -> None:
    """The slabs pass through the scratch space, which no step has used yet."""
    memory = target.memory
    places = {tensor: target.tensor(tensor) for tensor in memory.weights.offsets}

    def progress(sent: int) -> None:
        report("Loading weights onto the GPU", sent, memory.weights.size)

    progress(0)
    for vector in places.keys() - memory.matrices:
        stream.copy_in(places.pop(vector), np.ascontiguousarray(vector.data))
    stream.wait()
    with closing(Uploader(stream, target, memory.loading, target.buffer("scratch"))) as uploader:
        uploader.send(places.items(), progress)
