"""The threads of a back end. They hold no GIL while they work, and sleep while there is none."""

import ctypes
import sys
import threading

import numpy as np
from numpy.typing import NDArray

from core.cpu.compiler.kernel import StepState
from core.cpu.geometry import SCRATCH_BYTES
from core.cpu.kernels.replay import APART, QUEUES, RUNNING, STEP, TABLE, WORKING, serve
from core.cpu.storage import address_of, allocate


def _yield_function() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _refuse_power_throttling() -> None:
    """Windows 11 moves the processes of a minimized window to slow, efficient cores."""
    if sys.platform == "win32":
        power_throttling, version, execution_speed, off = 4, 1, 1, 0
        state = (ctypes.c_ulong * 3)(version, execution_speed, off)
        this_process = ctypes.c_void_p(-1)
        ctypes.windll.kernel32.SetProcessInformation(
            this_process, power_throttling, state, ctypes.sizeof(state)
        )


class Team:
    """The caller of `run` is one of the threads."""

    def __init__(self, threads: int, serve_address: int) -> None:
        _refuse_power_throttling()
        self._serve = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(serve_address)
        self._board = allocate(8 * (QUEUES + threads * APART)).view(np.int64)
        self._scratch = allocate(threads * SCRATCH_BYTES)
        packed = serve.pack({"board": address_of(self._board), "give_way": _yield_function()})
        self._arguments = np.frombuffer(packed, np.int64)
        arguments, step = address_of(self._arguments), address_of(self._board[STEP:])
        self._calls = [
            (arguments, step, thread, address_of(self._scratch) + thread * SCRATCH_BYTES)
            for thread in range(threads)
        ]
        self._closed = False
        self._alarms = [threading.Event() for _ in range(1, threads)]
        self._helpers = [
            threading.Thread(target=self._help, args=pair, name="ingle-cpu", daemon=True)
            for pair in enumerate(self._alarms, 1)
        ]
        for thread in self._helpers:
            thread.start()

    def run(self, table: NDArray[np.int64], step: StepState, stop_flag: int, spared: int) -> None:
        """`stop_flag` is the address of an int32 that ends the run early, or 0."""
        self._board[STEP : STEP + len(step)] = step
        working = max(len(self._calls) - spared, 1)
        self._board[WORKING : TABLE + 1] = working, 1, 0, stop_flag, address_of(table)
        for alarm in self._alarms[: working - 1]:
            if not alarm.is_set():
                alarm.set()
        self._serve(*self._calls[0])

    def close(self) -> None:
        self._closed = True
        self._board[RUNNING] = 0
        for alarm in self._alarms:
            alarm.set()
        for thread in self._helpers:
            thread.join()
        del self._scratch

    def _help(self, thread: int, alarm: threading.Event) -> None:
        while not self._closed:
            alarm.wait()
            self._serve(*self._calls[thread])
            alarm.clear()
            # A run that began just now found the alarm still set.
            if self._board[RUNNING] and thread < self._board[WORKING]:
                alarm.set()
