"""The pieces that surround a message's text."""

from collections.abc import Callable

from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QFrame, QPlainTextEdit, QWidget

from app.chats.records import Attachment, Message
from app.ui.kit.controls import (
    ENTER_KEYS,
    Action,
    Button,
    IconButton,
    label,
    tooltip,
    typed_text,
)
from app.ui.kit.dialogs import show_text
from app.ui.kit.layout import STRETCH, column, frame, row
from app.ui.kit.theme import font, theme
from app.ui.rich_text.views import MarkdownView

_REASONING_INDENT = 16


class Reasoning(QWidget):
    """Folded by default; the text is not laid out until it is opened."""

    def __init__(self, answer_now: Action) -> None:
        super().__init__()
        self.toggle = Button("Thinking", self._fold, "caret-right", "fold")
        self._answer_now = Button("Answer now", answer_now, look="chip")
        self.view = MarkdownView("Reasoning", "muted", smaller=1)
        self._body = frame(column(self.view, margins=(_REASONING_INDENT, 0, 0, 0)), "reasoning")
        self._body.hide()
        self._text = ("", False)
        self.setLayout(column(row(self.toggle, self._answer_now, STRETCH), self._body))

    def show_message(self, message: Message) -> None:
        thinking = message.ending == "writing" and not message.text
        seconds = round(message.details.thinking_seconds)
        spent = f"{seconds // 60} min {seconds % 60} s" if seconds >= 60 else f"{seconds} s"
        if thinking:
            self.toggle.set_text(f"Thinking… {spent} · {len(message.reasoning.split()):,} words")
        else:
            self.toggle.set_text(f"Thought for {spent}" if seconds else "Thoughts")
        self._answer_now.setVisible(thinking)
        self._text = (message.reasoning, thinking)
        if not self._body.isHidden():
            self.view.set_markdown(*self._text)

    def wrap_at(self, width: int) -> None:
        self.view.wrap_at(width - _REASONING_INDENT - 2)

    def _fold(self) -> None:
        opening = self._body.isHidden()
        if opening:
            self.view.set_markdown(*self._text)
        self._body.setVisible(opening)
        self.toggle.set_glyph("caret-down" if opening else "caret-right")


class Versions(QWidget):
    def __init__(self, step: Callable[[int], object]) -> None:
        super().__init__()
        self._earlier = IconButton("Previous version", lambda: step(-1), "caret-left", 28)
        self._later = IconButton("Next version", lambda: step(1), "caret-right", 28)
        self._count = label(look="small")
        self.setLayout(row(self._earlier, self._count, self._later, spacing=0))

    def show_position(self, number: int, count: int, enabled: bool) -> None:
        self._count.setText(f"{number + 1} / {count}")
        self._earlier.setEnabled(enabled and number > 0)
        self._later.setEnabled(enabled and number < count - 1)


class AttachmentButton(Button):
    """Opens the text that the model is given."""

    def __init__(self, attachment: Attachment, look: str = "outline") -> None:
        super().__init__(
            attachment.name,
            lambda: show_text(self.window(), attachment.name, attachment.text),
            "file-text",
            look,
        )
        self.setText(self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideMiddle, 240))
        self.setToolTip(tooltip("Show the text that the model sees"))


class MessageBox(QPlainTextEdit):
    """Grows with its text. Enter submits, unless Shift is down or an input method is composing."""

    submitted = Signal()

    def __init__(self, name: str, most_lines: int) -> None:
        super().__init__()
        self.setObjectName("bare")
        self.setAccessibleName(name)
        self.setTabChangesFocus(True)
        self._most_lines = most_lines
        self.follow_theme()
        theme().changed.connect(self.follow_theme)
        self.document().documentLayout().documentSizeChanged.connect(self._grow)

    @property
    def text(self) -> str:
        return typed_text(self)

    def set_text(self, text: str) -> None:
        self.setPlainText(text)
        self.moveCursor(self.textCursor().MoveOperation.End)

    def follow_theme(self) -> None:
        self.setFont(font(theme().text_size))
        self.setTabStopDistance(theme().text_size * 2.1)
        self._grow()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() not in ENTER_KEYS:
            super().keyPressEvent(event)
        elif event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            self.insertPlainText("\n")
            self.ensureCursorVisible()
        elif not self.textCursor().block().layout().preeditAreaText():
            self.submitted.emit()

    def sizeHint(self) -> QSize:
        return QSize(200, self.minimumHeight())

    def _grow(self) -> None:
        # A plain-text layout gives its height in lines.
        lines = max(1, round(self.document().size().height()))
        spacing = self.fontMetrics().lineSpacing() + 1
        self.setFixedHeight(min(lines, self._most_lines) * spacing + 10)
        fits = lines <= self._most_lines
        policy = Qt.ScrollBarPolicy
        self.setVerticalScrollBarPolicy(
            policy.ScrollBarAlwaysOff if fits else policy.ScrollBarAsNeeded
        )


class MessageEditor(QFrame):
    saved = Signal(str)
    closed = Signal()

    def __init__(self, message: Message) -> None:
        super().__init__()
        self.setObjectName("composer")
        self.box = MessageBox("Edit the message", most_lines=16)
        self.box.set_text(message.text)
        self._may_be_empty = bool(message.attachments)
        save = Button("Send" if message.role == "user" else "Save", self._save, look="primary")
        buttons = row(
            label("The original is kept as a version.", "small"),
            STRETCH,
            Button("Cancel", self.closed.emit, look="outline"),
            save,
        )
        self.setLayout(column(self.box, buttons, margins=(12, 12, 12, 12)))
        self.box.submitted.connect(self._save)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            self.closed.emit()
        else:
            super().keyPressEvent(event)

    def _save(self) -> None:
        if self.box.text.strip() or self._may_be_empty:
            self.saved.emit(self.box.text)
