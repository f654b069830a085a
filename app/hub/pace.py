"""How fast a download goes, and how long it has left."""

import math
from collections import deque

from app.wording import size_in_words

_REMEMBERED_SECONDS = 10.0
_LEAST_SECONDS = 1.0


class Pace:
    def __init__(self) -> None:
        self._marks: deque[tuple[float, int]] = deque()

    def in_words(self, now: float, done: int, total: int) -> str:
        """Empty until there is something to go by."""
        self._marks.append((now, done))
        while now - self._marks[0][0] > _REMEMBERED_SECONDS:
            self._marks.popleft()
        since, done_then = self._marks[0]
        if now - since < _LEAST_SECONDS:
            return ""
        if done <= done_then:
            return "waiting for the network"
        speed = (done - done_then) / (now - since)
        minutes = max(1, math.ceil((total - done) / speed / 60))
        left = f"{minutes} min" if minutes < 120 else f"{minutes / 60:,.0f} h"
        return f"{size_in_words(speed)}/s · {left} left"
