"""Queues requests by priority, runs them one at a time and cancels them on demand."""

import faulthandler
import os
import threading
import time
import traceback
from pathlib import Path
from typing import IO

import numpy as np

from core import protocol
from core.engine.jobs import Jobs
from core.errors import Cancelled, IngleError

_PROGRESS_INTERVAL = 0.05
_BEHIND_A_PROGRAM = protocol.Progress("Waiting for another program's reply", 0, 0)


def _is_spare(request: protocol.Request) -> bool:
    """Work for idle time, which gives way to any other."""
    return isinstance(request.body, protocol.ReadAhead)


def _waits_for_a_program(request: protocol.Request, running: protocol.Request | None) -> bool:
    match request.body, running and running.body:
        case protocol.Generate(demands=None), protocol.Generate(demands=protocol.Demands()):
            return True
    return False


class Server:
    def __init__(self, requests: IO[bytes], responses: IO[bytes], cache: Path) -> None:
        self._requests, self._responses = requests, responses
        self._stop = np.zeros(1, np.int32)
        self._jobs = Jobs(cache, self._stop)
        self._changed = threading.Condition()
        self._waiting: list[protocol.Request] = []
        self._running: protocol.Request | None = None
        self._send_lock = threading.Lock()

    def serve(self) -> None:
        faulthandler.enable()
        threading.Thread(target=self._listen, name="requests", daemon=True).start()
        while True:
            with self._changed:
                self._running = None
                self._changed.wait_for(lambda: self._waiting)
                request = max(self._waiting, key=lambda each: (not _is_spare(each), each.priority))
                self._waiting.remove(request)
                self._running, self._stop[0] = request, 0
            self._send(request.job, self._outcome(request))
            self._jobs.tidy_up()

    def _listen(self) -> None:
        try:
            for request in protocol.receive(self._requests, protocol.Request):
                with self._changed:
                    if isinstance(request.body, protocol.Cancel):
                        self._cancel(request.job)
                    else:
                        self._waiting.append(request)
                        if self._running and _is_spare(self._running) and not _is_spare(request):
                            self._stop[0] = 1
                        elif _waits_for_a_program(request, self._running):
                            self._send(request.job, _BEHIND_A_PROGRAM)
                        self._changed.notify()
        except Exception:
            traceback.print_exc()
            os._exit(1)
        # The parent is gone, and a kernel in progress is of no use to anyone.
        os._exit(0)

    def _cancel(self, job: int) -> None:
        if self._running and job == self._running.job:
            self._stop[0] = 1
        for request in [request for request in self._waiting if request.job == job]:
            self._waiting.remove(request)
            if isinstance(request.body, protocol.Generate):
                self._send(job, protocol.Finished("cancelled", [], 0, 0))
            else:
                self._send(job, protocol.Failed(Cancelled.__name__, ""))

    def _send(self, job: int, event: protocol.Event) -> None:
        with self._send_lock:
            protocol.send(self._responses, protocol.Response(job, event))

    def _outcome(self, request: protocol.Request) -> protocol.Event:
        assert not isinstance(request.body, protocol.Cancel)
        last_stage, last_time = "", 0.0

        def emit(event: protocol.Event) -> None:
            self._send(request.job, event)

        def report(stage: str, done: int, total: int) -> None:
            nonlocal last_stage, last_time
            if self._stop[0]:
                raise Cancelled
            if stage != last_stage or time.monotonic() - last_time > _PROGRESS_INTERVAL:
                last_stage, last_time = stage, time.monotonic()
                emit(protocol.Progress(stage, done, total))

        try:
            return self._jobs.run(request.body, emit, report)
        except (IngleError, Cancelled) as error:
            known = next(kind for kind in type(error).mro() if kind.__module__ == "core.errors")
            return protocol.Failed(known.__name__, str(error))
        except MemoryError:
            return protocol.Failed(IngleError.__name__, "The computer ran out of memory.")
        except Exception as error:
            traceback.print_exc()
            message = f"The engine met a fault of its own ({type(error).__name__}: {error})."
            return protocol.Failed(IngleError.__name__, message)
