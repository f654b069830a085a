"""The loop in which threads replay a table of jobs.

Jobs run one after another, each cut into chunks. Every thread is dealt a run of neighbouring
chunks, which keeps its reading of the weights in one stream; when that is done it takes chunks from
the far ends of the others' runs. Whoever finishes a job opens the next, so a thread that is asleep
or descheduled, and holds no chunk, delays nobody.
"""

from typing import NamedTuple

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


class Job(NamedTuple):
    kernel: int
    """The address of its slot; 0 ends the table."""
    arguments: int
    chunks: int
    """For every `per_tokens` tokens."""
    per_tokens: int
    per_split: int
    """Whether that is for each of the step's splits, too."""
    counter: int
    """If set, the address of what an earlier job counted, which stands in for the tokens."""


class Count(NamedTuple):
    things: int


# The board that the threads share, in int64s. What different threads write lies far enough apart
# that no two cache lines are fetched together.
APART = 16
OPENED, JOB, WORKING, RUNNING, STOPPED, STOP_FLAG, TABLE = range(7)
UNFINISHED = APART
STEP = 2 * APART
QUEUES = 3 * APART

# A queue is one word, so that one atomic addition claims a chunk from either end. Threads that
# race for the last one overshoot, which the bias leaves room for.
_FRONT, _BIAS = 1 << 32, 1 << 16
_MOST_STOLEN = 8

_YIELD_AFTER_CYCLES = 50_000
_SLEEP_AFTER_CYCLES = 10_000_000
_FLUSH_SUBNORMALS = 0x9F80
"""An MXCSR value: subnormal results, which take some processors a hundred times as long, become
zero. Inputs are left alone, since emulators would also flush subnormal half-precision scales."""


@helper
def _claim(board: Array[int], queue: int, own: bool) -> tuple[int, int]:
    """A range of chunks from that queue, which may be empty. Another thread's queue gives several
    at once, because each chunk fetches the weights of the next."""
    ends = atomic_load(board, QUEUES + queue * APART)
    left = ends % _FRONT - ends // _FRONT
    if left <= 0:
        return 0, 0
    wanted = min(left // 4 + 1, _MOST_STOLEN)
    ends = atomic_add(board, QUEUES + queue * APART, _FRONT if own else -wanted)
    front, back = ends // _FRONT - _BIAS, ends % _FRONT - _BIAS
    return (front, min(front + 1, back)) if own else (max(front, back - wanted), back)


@helper
def _run_chunk(board: Array[int], job: Job, step: int, chunk: int, scratch: int) -> None:
    if board[STOP_FLAG] and read_flag(board[STOP_FLAG]):
        atomic_store(board, STOPPED, 1)
    if not atomic_load(board, STOPPED):
        call_kernel(job.kernel, job.arguments, step, chunk, scratch)


@helper
def _open_job(board: Array[int], index: int, step: int, scratch: int) -> None:
    """Jobs of one chunk are done on the spot."""
    state = records_at(StepState, step)[0]
    while True:
        job = records_at(Job, board[TABLE])[index]
        if job.kernel == 0 or atomic_load(board, STOPPED):
            atomic_store(board, RUNNING, 0)
            return
        count = records_at(Count, job.counter)[0].things if job.counter else state.tokens
        chunks = job.chunks * ((count + job.per_tokens - 1) // job.per_tokens)
        chunks *= state.splits if job.per_split else 1
        if chunks > 1:
            break
        if chunks:
            _run_chunk(board, job, step, 0, scratch)
        index += 1
    board[JOB], board[UNFINISHED], threads = index, chunks, board[WORKING]
    for queue in range(threads):
        front, back = chunks * queue // threads, chunks * (queue + 1) // threads
        # The job may be over once its last chunk is dealt, so an empty run is not written.
        if front < back:
            atomic_store(board, QUEUES + queue * APART, (front + _BIAS) * _FRONT + back + _BIAS)
    atomic_add(board, OPENED, 1)


@helper
def _drain(board: Array[int], queue: int, own: bool, step: int, scratch: int) -> None:
    first, end = _claim(board, queue, own)
    if first >= end:
        return
    # The job cannot change while this thread has a chunk that is not yet counted.
    index, done = board[JOB], 0
    while first < end:
        for chunk in range(first, end):
            _run_chunk(board, records_at(Job, board[TABLE])[index], step, chunk, scratch)
        done += end - first
        first, end = _claim(board, queue, own)
    if atomic_add(board, UNFINISHED, -done) == done:
        _open_job(board, index + 1, step, scratch)


@scalar_kernel
def serve(chunk: int, scratch: int, step: int, board: Array[int], give_way: int) -> None:
    """Work as thread `chunk`: the first until the run ends, the rest until idle or spared."""
    thread, usual_mode = chunk, swap_float_mode(_FLUSH_SUBNORMALS)
    if thread == 0:
        _open_job(board, 0, step, scratch)
    seen, idle_since = -1, clock_cycles()
    while True:
        opened = atomic_load(board, OPENED)
        if opened == seen:
            waited = clock_cycles() - idle_since
            if not atomic_load(board, RUNNING) and (
                thread == 0 or not 0 <= waited < _SLEEP_AFTER_CYCLES
            ):
                break
            if waited > _YIELD_AFTER_CYCLES:
                call_system(give_way)
            pause()
            continue
        seen, threads = opened, atomic_load(board, WORKING)
        if thread >= threads:
            break
        for distance in range(threads):
            _drain(board, (thread + distance) % threads, distance == 0, step, scratch)
            if atomic_load(board, OPENED) != seen:
                break
        idle_since = clock_cycles()
    swap_float_mode(usual_mode)
