"""How long work tells of its progress and learns that it should stop."""

from collections.abc import Callable

Report = Callable[[str, int, int], None]
"""Called with (stage, done, total); total is 0 when unknown. Raises `Cancelled` to stop work."""


def ignore_progress(stage: str, done: int, total: int) -> None:
    """The `Report` of a caller that neither watches nor cancels."""
