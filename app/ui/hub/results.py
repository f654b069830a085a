"""How the search dialog words and lists what it has found."""

from __future__ import annotations

from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from app.hub.names import printable
from app.hub.offers import Offer
from app.models.library import LibraryModel
from app.ui.kit.controls import label
from app.ui.kit.layout import STRETCH, column, frame, row
from app.ui.kit.row_list import Row, RowList
from app.ui.models.picker import VERDICT_COLORS
from app.wording import count_in_short
from core.hub.records import Found

if TYPE_CHECKING:
    from core.summary import ModelSummary

_FITS = {
    "gpu": ("Fits on the GPU", ""),
    "partly": ("Fits partly on the GPU", "The rest runs on the processor, which is slower."),
    "cpu": ("Runs on the processor", ""),
    "too large": ("Too large for this computer", "Choose a smaller file."),
}
_CHAT_TASKS = (None, "text-generation", "image-text-to-text", "any-to-any")


class ListPane(QWidget):
    """A titled list, or a sentence in its place."""

    def __init__(self, title: str, *tools: QWidget) -> None:
        super().__init__()
        self.list = RowList(title)
        self.note = label(look="muted", wrap=True)
        self.note.setAlignment(Qt.AlignmentFlag.AlignCenter)
        heading = frame(row(label(title, "section"), STRETCH, *tools))
        heading.setFixedHeight(24)
        card = frame(column(self.list, self.note, margins=(8, 8, 8, 8)), "card")
        self.setLayout(column(heading, card, spacing=4))

    def show_rows(self, rows: list[Row]) -> None:
        self.list.set_rows(rows)
        self.list.setVisible(bool(rows))
        self.note.setHidden(bool(rows))

    def say(self, text: str) -> None:
        self.note.setText(text)
        self.list.mark(None)
        self.show_rows([])


def found_row(found: Found) -> Row:
    owner, _, name = found.id.partition("/")
    downloads = found.downloads and f"{count_in_short(found.downloads)} downloads"
    task = found.pipeline_tag not in _CHAT_TASKS and printable(found.pipeline_tag or "")
    return Row(
        found.id,
        name,
        " · ".join(str(fact) for fact in (owner, downloads, task) if fact),
        badge="private" if found.private else "gated" if found.gated else "",
        hint=found.id,
    )


def offer_row(offer: Offer, summary: ModelSummary | None) -> Row:
    verdict = LibraryModel(summary, offer.name).verdict if summary else ""
    return Row(
        offer.parts[0].path,
        offer.name.rpartition("/")[2],
        offer.facts + (" · downloaded" if offer.is_here else ""),
        badge=verdict,
        badge_color=VERDICT_COLORS.get(verdict, "muted"),
        hint=offer.name,
    )


def verdict_words(summary: ModelSummary | None) -> tuple[str, str]:
    """A few words, and a sentence to go under them."""
    if not summary:
        return "Checking that it can run…", "Only the start of the file is read."
    if summary.problem or not summary.fit:
        return "Ingle cannot run this file", printable(summary.problem or "")
    verdict, advice = _FITS[summary.fit]
    return verdict, advice or LibraryModel(summary, summary.name).facts
