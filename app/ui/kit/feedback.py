"""Telling the user what is happening, and what to do next."""

from collections.abc import Mapping

from PySide6.QtCore import Qt
from PySide6.QtGui import QAccessible, QAccessibleAnnouncementEvent
from PySide6.QtWidgets import QFrame, QProgressBar, QWidget

from app.ui.kit.controls import Action, Button, Glyph, IconButton, label
from app.ui.kit.layout import clear, column, row, set_state
from core.errors import IngleError
from core.protocol import Progress

_BAR_STEPS = 1000


def announce(source: QWidget, text: str) -> None:
    """Have a screen reader say this."""
    if QAccessible.isActive():
        QAccessible.updateAccessibility(QAccessibleAnnouncementEvent(source, text))


def progress_in_words(progress: Progress) -> str:
    if progress.total:
        return f"{progress.stage} · {100 * progress.done // progress.total}%"
    return f"{progress.stage}…"


class Notice(QFrame):
    """A sentence or two, with the next steps as buttons. Hidden while it has nothing to say."""

    def __init__(self, closable: bool = False) -> None:
        super().__init__()
        self.setObjectName("notice")
        self._glyph = Glyph("info")
        self._label = label(wrap=True)
        self._label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self._label.setMinimumSize(80, 0)
        self._label.setContentsMargins(0, 7, 0, 7)
        self._buttons = row()
        box = row(self._glyph, self._label, self._buttons, margins=(16, 8, 8, 8))
        box.setStretch(1, 1)
        if closable:
            box.addWidget(IconButton("Dismiss", self.hide, "x", 28))
        self.setLayout(box)
        self.hide()

    @property
    def text(self) -> str:
        return "" if self.isHidden() else self._label.text()

    def say(
        self, text: str, actions: Mapping[str, Action] | None = None, problem: bool = False
    ) -> None:
        if text and text != self.text:
            announce(self, text)
        self._label.setText(text)
        self._glyph.name = "warning-circle" if problem else "info"
        self._glyph.color = "danger" if problem else "muted"
        set_state(self, "problem", problem)
        clear(self._buttons)
        for name, action in (actions or {}).items():
            self._buttons.addWidget(Button(name, action, look="outline"))
        self.setVisible(bool(text))

    def report(self, error: BaseException) -> None:
        known = isinstance(error, IngleError)
        self.say(str(error) if known else f"Something went wrong: {error!r}", problem=True)


class ProgressLine(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._label = label(look="muted")
        self._bar = QProgressBar()
        self._bar.setTextVisible(False)
        self._bar.setAccessibleName("Progress")
        self.setLayout(column(self._label, self._bar))
        self.hide()

    @property
    def text(self) -> str:
        return "" if self.isHidden() else self._label.text()

    def show_progress(self, progress: Progress | None) -> None:
        if progress:
            self._label.setText(progress_in_words(progress))
            self._bar.setMaximum(_BAR_STEPS if progress.total else 0)
            self._bar.setValue(_BAR_STEPS * progress.done // max(1, progress.total))
        self.setVisible(progress is not None)
