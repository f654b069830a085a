"""Moves weights to the card a slab at a time, repacking the matrices there."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from queue import SimpleQueue

import numpy as np

from core.backend import round_up
from core.cuda.driver import Stream, using_card
from core.cuda.formats import TILE, packed_row_bytes
from core.cuda.launch import Address
from core.cuda.recording.recorder import packing
from core.cuda.recording.target import Target
from core.cuda.sizes import Staging, slab_shape, staged_row_bytes
from core.progress import Report
from core.weights import Bytes, Tensor


@dataclass(frozen=True)
class _Lane:
    stream: Stream
    pinned: Bytes
    on_card: Address


def _slabs(matrix: Tensor, to: Address) -> Iterator[tuple[Bytes, Address]]:
    """[experts, rows, bytes] of the matrix, and where each such slab belongs."""
    stack = matrix.data if len(matrix.shape) == 3 else matrix.data[None]
    experts, rows = slab_shape(matrix)
    for expert in range(0, len(stack), experts):
        for row in range(0, matrix.rows, rows):
            first = expert * round_up(matrix.rows, TILE) + row
            slab = stack[expert : expert + experts, row : row + rows]
            yield slab, to + first * packed_row_bytes(matrix)


def _padded(buffer: Bytes, slab: Bytes, row_bytes: int) -> Bytes:
    experts, rows, width = slab.shape
    shape = (experts, round_up(rows, TILE), row_bytes)
    staged: Bytes = np.ndarray(shape, np.uint8, buffer)
    staged[:, :rows, :width] = slab
    staged[:, :rows, width:] = 0
    staged[:, rows:] = 0
    return staged


class Uploader:
    """Several threads, each with a stream: some read the file while the others' slabs travel."""

    def __init__(self, stream: Stream, target: Target, staging: Staging, start: Address) -> None:
        self._target = target
        self._stream = stream.sibling()
        self._pool = ThreadPoolExecutor(staging.lanes)
        self._lanes = SimpleQueue[_Lane]()
        pinned = self._stream.allocate_on_host(staging.size)
        for at in range(0, staging.size, staging.slab_bytes):
            own = pinned[at : at + staging.slab_bytes]
            self._lanes.put(_Lane(self._stream.sibling(), own, start + at))

    def start(self, places: Iterable[tuple[Tensor, Address]]) -> list[Future[None]]:
        """Each future is done once its slab is in place."""
        return [
            self._pool.submit(self._send, matrix, *slab)
            for matrix, to in places
            for slab in _slabs(matrix, to)
        ]

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._stream.close()

    def _send(self, matrix: Tensor, slab: Bytes, to: Address) -> None:
        lane = self._lanes.get()
        try:
            staged = _padded(lane.pinned, slab, staged_row_bytes(matrix))
            rows = staged.shape[0] * staged.shape[1]
            with using_card(self._target.layout.device.index):
                lane.stream.copy_in(lane.on_card, staged)
                lane.stream.bind(packing(self._target, matrix, lane.on_card, to, rows))()
                lane.stream.wait()
        finally:
            self._lanes.put(lane)


def load_weights(stream: Stream, target: Target, report: Report) -> None:
    """The slabs pass through the scratch space, which no step has used yet."""
    memory = target.memory
    stream.wait()
    uploader = Uploader(stream, target, memory.loading, target.buffer("scratch"))
    try:
        # Only a few slabs are queued at a time, as a tensor's data may be a copy made on demand.
        queued: list[Future[None]] = []
        for tensor, offset in memory.weights.offsets.items():
            report("Loading weights onto the GPU", offset, memory.weights.size)
            if tensor in memory.matrices:
                queued += uploader.start([(tensor, target.tensor(tensor))])
            else:
                stream.copy_in(target.tensor(tensor), np.ascontiguousarray(tensor.data))
            while len(queued) > 2 * memory.loading.lanes:
                queued.pop(0).result()
        for slab in queued:
            slab.result()
    finally:
        uploader.close()
