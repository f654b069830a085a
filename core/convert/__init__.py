"""Turning a Hugging Face checkpoint or a GGUF into a GGUF of another type."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from core.progress import Report, ignore_progress

if TYPE_CHECKING:
    from core.hub.client import Hub

Connect = Callable[[], "Hub"]
TARGET_TYPES: tuple[str, ...] = (
    *("F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"),
    *("Q2_K", "Q3_K_M", "Q4_K_S", "Q4_K_M", "Q5_K_M", "Q6_K"),
)


def convert(
    source: str | Path,
    out: Path,
    kind: str,
    report: Report = ignore_progress,
    connect: Connect | None = None,
) -> None:
    """`source` is a GGUF, a checkpoint's folder or a repository's id.

    `out` appears whole or not at all. `report` is only ever called on the calling thread.
    `connect` gives the hub to ask for a repository, if that is not simply Hugging Face.
    """
    from core.convert.conversion import run  # Importing this package stays free.

    run(source, out, kind, report, connect)
