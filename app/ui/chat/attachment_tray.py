"""The files attached to the draft, what they cost, and what the model will not see of them."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from app.attachments import read_attachment, shortened
from app.chats.records import Attachment
from app.ui.chat.message_parts import AttachmentButton
from app.ui.kit.controls import ElidedLabel, Glyph, IconButton
from app.ui.kit.layout import STRETCH, clear, column, frame, row, scrolling
from app.ui.models.controller import ModelController
from app.ui.worker import Worker
from app.wording import plural
from core import protocol
from core.errors import Cancelled, IngleError

# Far more than any context holds, and still quick to count.
_COUNTED_CHARACTERS = 2_000_000
_ROW_HEIGHT = 40
_VISIBLE_ROWS = 3


class AttachmentTray(QWidget):
    changed = Signal()
    counted = Signal()
    failed = Signal(str)

    def __init__(self, models: ModelController, worker: Worker) -> None:
        super().__init__()
        self.attachments: tuple[Attachment, ...] = ()
        self.reading: list[Path] = []
        self._models = models
        self._worker = worker
        self._counts: dict[tuple[Path, Attachment], int | None] = {}
        """None while it is being counted, and if that failed."""
        self._rows = column(spacing=4)
        self.setLayout(column(scrolling(self._rows)))
        self.hide()
        models.changed.connect(self._count)

    @property
    def tokens(self) -> int:
        return sum(self._tokens(attachment) or 0 for attachment in self.attachments)

    def set_attachments(self, attachments: tuple[Attachment, ...]) -> None:
        """Files that are still being read were meant for the draft that this replaces."""
        self.reading = []
        self._show(attachments)

    def attach(self, path: Path) -> None:
        reading = self.reading
        reading.append(path)

        def finish(outcome: Attachment | Exception) -> None:
            if reading is not self.reading:
                return
            reading.remove(path)
            added = [outcome] if isinstance(outcome, Attachment) else []
            self._show(tuple(dict.fromkeys([*self.attachments, *added])))
            self.changed.emit()
            if isinstance(outcome, IngleError):
                self.failed.emit(str(outcome))
            elif isinstance(outcome, Exception):
                raise outcome

        self._worker.run(partial(read_attachment, path), finish, finish)
        self._models.expect_use()
        self._show(self.attachments)

    def shorten_to(self, tokens: int) -> None:
        """Keep the same share of each file, so that together they take about this many tokens."""
        whole = sum(
            (self._tokens(each) or 0) * max(1, len(each.text) / _COUNTED_CHARACTERS)
            for each in self.attachments
        )
        self._show(tuple(shortened(each, tokens / whole) for each in self.attachments))
        self.changed.emit()

    def _remove(self, attachment: Attachment) -> None:
        self._show(tuple(each for each in self.attachments if each != attachment))
        self.changed.emit()

    def _tokens(self, attachment: Attachment) -> int | None:
        path = self._models.path
        return self._counts.get((path, attachment)) if path else None

    def _count(self) -> None:
        choice, host = self._models.choice, self._models.host
        if not choice or not self._models.loaded:
            return
        for attachment in self.attachments:
            if (key := (choice.path, attachment)) not in self._counts:
                self._counts[key] = None
                work = protocol.CountTokens(attachment.text[:_COUNTED_CHARACTERS])
                self._models.use(partial(list, host.run(choice, work)), partial(self._note, key))

    def _note(self, key: tuple[Path, Attachment], events: object) -> None:
        if isinstance(events, list):
            self._counts[key] = events[-1].tokens
            self._show(self.attachments)
        elif isinstance(events, Cancelled):
            self._counts.pop(key, None)

    def _show(self, attachments: tuple[Attachment, ...]) -> None:
        self.attachments = attachments
        self._counts = {key: n for key, n in self._counts.items() if key[1] in attachments}
        clear(self._rows)
        for attachment in attachments:
            remove = partial(self._remove, attachment)
            self._add_row(
                AttachmentButton(attachment, look=""),
                ElidedLabel(self._caption(attachment), "small"),
                IconButton(f"Remove {attachment.name}", remove, "x", 28),
            )
        for path in self.reading:
            self._add_row(Glyph("hourglass-medium"), ElidedLabel(f"Reading {path.name}…", "muted"))
        self.setFixedHeight(min(self._rows.count(), _VISIBLE_ROWS) * _ROW_HEIGHT)
        self.setVisible(bool(self._rows.count()))
        self._count()
        self.counted.emit()

    def _add_row(self, *parts: QWidget) -> None:
        line = frame(row(*parts[:2], STRETCH, *parts[2:], margins=(2, 0, 4, 0)), "attachment")
        line.setFixedHeight(_ROW_HEIGHT - 4)
        self._rows.addWidget(line)

    def _caption(self, attachment: Attachment) -> str:
        tokens = self._tokens(attachment)
        over = "over " if len(attachment.text) > _COUNTED_CHARACTERS else ""
        size = plural(len(attachment.text), "character")
        size = size if tokens is None else over + plural(tokens, "token")
        return f"{size} · the model will not see {attachment.unseen}" if attachment.unseen else size
