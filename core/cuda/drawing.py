"""Draws tokens on the card, so that the next step need not wait for the host."""

import math
from collections.abc import Callable
from itertools import cycle

import numpy as np

from core.backend import Drawing
from core.cuda.driver import Stream, using_card
from core.cuda.launch import Address, Argument, Launch
from core.cuda.recording.target import Target
from core.cuda.sizes import DRAW_GROUPS
from core.ops import Value

_OUTSTANDING = 2
_SIEVE_THREADS, _DRAW_THREADS = 256, 1024


class Draws:
    """The card writes each token straight into pinned memory."""

    def __init__(self, stream: Stream, target: Target) -> None:
        self._stream, self._target = stream, target
        results = stream.allocate_on_host(4 * _OUTSTANDING).view(np.int32).reshape(-1, 1)
        self._slots = cycle([(result, stream.marker()) for result in results])
        self._bans: tuple[int, ...] = ()

    def queue(self, logits: Value, drawing: Drawing, uniform: float) -> Callable[[], int | None]:
        stream, target = self._stream, self._target
        if drawing.banned and drawing.banned != self._bans:
            stream.copy_in(target.buffer("bans"), np.array(drawing.banned, np.int32))
            self._bans = drawing.banned
        result, done = next(self._slots)
        buffers = target.value(logits), target.buffer("bans"), target.buffer("maxima")
        source = (*buffers, drawing.vocabulary, len(drawing.banned))
        log_min_p = math.log(drawing.min_p) if drawing.min_p else -math.inf
        settings = map(float, (drawing.top_p, log_min_p, drawing.temperature, uniform))
        outputs = target.buffer("step"), Address(result.ctypes.data)
        module = target.module("draw.cu")
        arguments: tuple[Argument, ...] = (source, *outputs, drawing.top_k, *settings)
        stream.bind(Launch(module, "find_maxima", (DRAW_GROUPS,), _SIEVE_THREADS, (source,)))()
        stream.bind(Launch(module, "draw", (1,), _DRAW_THREADS, arguments))()
        done.place()

        def token() -> int | None:
            with using_card(target.layout.device.index):
                done.wait()
            return int(result[0]) if result[0] >= 0 else None

        return token
