"""Lets one thread stop work that another is doing."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from core.errors import Cancelled


class Stop:
    def __init__(self) -> None:
        self.requested = False
        self._lock = threading.RLock()
        self._actions: list[Callable[[], None]] = []

    def request(self) -> None:
        with self._lock:
            self.requested = True
            for action in self._actions:
                action()

    def check(self) -> None:
        if self.requested:
            raise Cancelled

    @contextmanager
    def calling(self, action: Callable[[], None]) -> Iterator[None]:
        """Within the block, a request calls `action`; so does one that was made before it."""
        with self._lock:
            self._actions.append(action)
            if self.requested:
                action()
        try:
            yield
        finally:
            with self._lock:
                self._actions.remove(action)
