"""The threads that replay a table of jobs, holding no GIL.

Jobs run one after another, each cut into chunks. Whoever finishes a job's last chunk opens the
next job, so a thread that is asleep or descheduled, and holds no chunk, delays nobody.
"""

import ctypes
import sys
import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from core.cpu.compiler.kernel import StepState, scalar_kernel
from core.cpu.compiler.native import (
    Array,
    atomic_add,
    atomic_load,
    atomic_store,
    call_kernel,
    call_system,
    clock_cycles,
    helper,
    pause,
    read_flag,
    records_at,
    swap_float_mode,
)
from core.cpu.geometry import SCRATCH_BYTES
from core.cpu.storage import address_of, allocate


class Job(NamedTuple):
    kernel: int
    """The address of its slot; 0 ends the table."""
    arguments: int
    chunks: int
    """For every `per_tokens` tokens."""
    per_tokens: int
    per_split: int
    """Whether that is for each of the step's splits, too."""


# The board that the threads share. What different threads write lies 128 bytes apart.
UNCLAIMED, JOB, CHUNKS = 0, 1, 2
FINISHED = 16
RUNNING, STOPPED, STOP_FLAG, TABLE = 32, 33, 34, 35
STEP = 48
BOARD_SIZE = 64

YIELD_AFTER_CYCLES = 50_000
SLEEP_AFTER_CYCLES = 10_000_000
FLUSH_SUBNORMALS = 0x9FC0
"""An MXCSR value; subnormal numbers take some processors a hundred times as long."""


@helper
def _open_job(board: Array[int], job: Job, index: int, tokens: int, splits: int) -> None:
    if job.kernel == 0 or atomic_load(board, STOPPED):
        atomic_store(board, RUNNING, 0)
        return
    chunks = job.chunks * ((tokens - 1) // job.per_tokens + 1) * (splits if job.per_split else 1)
    board[JOB], board[CHUNKS], board[FINISHED] = index, chunks, 0
    atomic_store(board, UNCLAIMED, chunks)


@scalar_kernel
def serve(
    chunk: int, scratch: int, step: int, board: Array[int], threads: int, give_way: int
) -> None:
    """Take chunks until the run ends (thread 0), or until none has come for a while (the rest)."""
    leading, usual_mode = chunk == 0, swap_float_mode(FLUSH_SUBNORMALS)
    if leading:
        _open_job(board, records_at(Job, board[TABLE])[0], 0, board[STEP], board[STEP + 3])
    idle_since = clock_cycles()
    while True:
        unclaimed = atomic_load(board, UNCLAIMED)
        if unclaimed <= 0:
            waited = clock_cycles() - idle_since
            if not atomic_load(board, RUNNING) and (
                leading or not 0 <= waited < SLEEP_AFTER_CYCLES
            ):
                break
            if waited > YIELD_AFTER_CYCLES:
                call_system(give_way)
            pause()
            continue
        # Long runs of chunks at first keep memory streaming; single ones at the end balance it.
        wanted = max(1, unclaimed // (2 * threads))
        unclaimed = atomic_add(board, UNCLAIMED, -wanted)
        if unclaimed <= 0:
            continue
        # The job cannot change while this thread holds some of its chunks.
        jobs, index, chunks = records_at(Job, board[TABLE]), board[JOB], board[CHUNKS]
        first, taken = chunks - unclaimed, min(wanted, unclaimed)
        for each in range(first, first + taken):
            if board[STOP_FLAG] and read_flag(board[STOP_FLAG]):
                atomic_store(board, STOPPED, 1)
                break
            call_kernel(jobs[index].kernel, jobs[index].arguments, step, each, scratch)
        if atomic_add(board, FINISHED, taken) + taken == chunks:
            _open_job(board, jobs[index + 1], index + 1, board[STEP], board[STEP + 3])
        idle_since = clock_cycles()
    swap_float_mode(usual_mode)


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
        self._board = allocate(8 * BOARD_SIZE).view(np.int64)
        self._scratch = allocate(threads * SCRATCH_BYTES)
        settings = {"board": address_of(self._board), "threads": threads}
        packed = serve.pack({**settings, "give_way": _yield_function()})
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

    def run(self, table: NDArray[np.int64], step: StepState, stop_flag: int) -> None:
        """`stop_flag` is the address of an int32 that ends the run early, or 0."""
        self._board[STEP : STEP + len(step)] = step
        self._board[RUNNING : TABLE + 1] = 1, 0, stop_flag, address_of(table)
        for alarm in self._alarms:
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
            if self._board[RUNNING]:
                alarm.set()
