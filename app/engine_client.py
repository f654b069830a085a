"""Starts the engine process and runs jobs on it. Safe to use from several threads."""

import itertools
import queue
import threading
from collections.abc import Iterator
from contextlib import suppress
from types import TracebackType

import msgspec

from app.paths import cache_folder
from core import errors, protocol
from core.child_process import crash_cause, start_child

_UNSENDABLE = {
    UnicodeEncodeError: "A message, setting or file name holds something that is not valid text.",
    OverflowError: "A number in the settings is too large.",
}


class Job:
    """The events of one request. Iterating ends after the outcome, or raises the job's error."""

    def __init__(self, engine: "Engine", number: int) -> None:
        self._engine = engine
        self._number = number
        self.events: queue.SimpleQueue[protocol.Event] = queue.SimpleQueue()

    def __iter__(self) -> Iterator[protocol.Event]:
        while True:
            event = self.events.get()
            if isinstance(event, protocol.Failed):
                raise getattr(errors, event.error)(event.message)
            yield event
            if isinstance(event, protocol.Outcome):
                return

    def cancel(self) -> None:
        self._engine.send(protocol.Request(self._number, protocol.Cancel()))


class Engine:
    """One engine process. Closing it returns all of its memory; it also ends when we do."""

    def __init__(self) -> None:
        cache = cache_folder()
        with (cache / "engine.log").open("wb") as log:
            self._process = start_child("core.engine", str(cache), log=log)
        self._numbers = itertools.count(1)
        self._jobs: dict[int, Job] = {}
        self._jobs_lock = threading.Lock()
        self._send_lock = threading.Lock()
        self._ending: protocol.Failed | None = None
        self._closing = False
        self._reader = threading.Thread(target=self._read, name="engine reader", daemon=True)
        self._reader.start()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return self._ending is None

    def submit(self, work: protocol.Work, priority: int = 0) -> Job:
        number = next(self._numbers)
        job = Job(self, number)
        with self._jobs_lock:
            if self._ending:
                job.events.put(self._ending)
                return job
            self._jobs[number] = job
        try:
            self.send(protocol.Request(number, work, priority))
        except (UnicodeEncodeError, OverflowError) as error:
            self._refuse(number, _UNSENDABLE[type(error)])
        return job

    def _refuse(self, number: int, message: str) -> None:
        with self._jobs_lock:
            if job := self._jobs.pop(number, None):
                job.events.put(protocol.Failed(errors.RequestError.__name__, message))

    def send(self, request: protocol.Request) -> None:
        assert self._process.stdin
        # A broken or closed pipe means that the engine is gone, which the reader reports.
        with self._send_lock, suppress(OSError):
            if not self._process.stdin.closed:
                protocol.send(self._process.stdin, request)

    def close(self) -> None:
        """End the process at once. Its unfinished jobs raise `Cancelled`."""
        assert self._process.stdin
        self._closing = True
        self._process.kill()
        with self._send_lock, suppress(OSError):
            self._process.stdin.close()
        self._reader.join()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self.close()

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as stream:
            try:
                for response in protocol.receive(stream, protocol.Response):
                    self._deliver(response)
            except msgspec.DecodeError:
                self._process.kill()
        status = self._process.wait()
        ending = (
            protocol.Failed(errors.Cancelled.__name__, "")
            if self._closing
            else protocol.Failed(
                errors.EngineStoppedError.__name__, f"The engine stopped: {crash_cause(status)}."
            )
        )
        with self._jobs_lock:
            self._ending = ending
            for job in self._jobs.values():
                job.events.put(ending)
            self._jobs.clear()

    def _deliver(self, response: protocol.Response) -> None:
        with self._jobs_lock:
            self._jobs[response.job].events.put(response.body)
            if isinstance(response.body, protocol.Outcome):
                del self._jobs[response.job]
