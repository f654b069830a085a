"""Fetches the matrices that the card does not keep, up to two ops ahead of their use."""

from concurrent.futures import Future, ThreadPoolExecutor

from core.cuda.driver import Action, Stream, using_card
from core.cuda.recording.target import Target
from core.cuda.sizes import FETCH_SLOTS
from core.cuda.upload import Uploader
from core.ops import Op


class Streamer:
    """The ops take the slots in turn. A slot is refilled once the kernels that read it are done."""

    def __init__(self, stream: Stream, target: Target) -> None:
        self._target = target
        self._ops = list(target.memory.fetches)
        self._released = [stream.marker() for _ in range(FETCH_SLOTS)]
        self._filling: dict[int, tuple[int, Future[None]]] = {}
        self._fetcher = ThreadPoolExecutor(1)
        self._uploader = Uploader(stream, target, target.memory.fetching, target.buffer("staging"))

    def run(self, op: Op, launches: list[Action]) -> None:
        """Waits for the op's matrices to arrive, but not for its kernels."""
        number = self._ops.index(op)
        for ahead in range(FETCH_SLOTS):
            self._request(number + ahead)
        self._filling[number % FETCH_SLOTS][1].result()
        for launch in launches:
            launch()
        self._released[number % FETCH_SLOTS].place()
        self._request(number + FETCH_SLOTS)

    def close(self) -> None:
        self._fetcher.shutdown(cancel_futures=True)
        self._uploader.close()

    def _request(self, number: int) -> None:
        slot = number % FETCH_SLOTS
        held = self._filling[slot][0] if slot in self._filling else None
        if number < len(self._ops) and number != held:
            self._filling[slot] = number, self._fetcher.submit(self._fetch, number)

    def _fetch(self, number: int) -> None:
        with using_card(self._target.layout.device.index):
            self._released[number % FETCH_SLOTS].wait()
        self._uploader.send(self._target.for_op(self._ops[number]).fetched.items())
