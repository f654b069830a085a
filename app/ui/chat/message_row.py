"""One message of the transcript."""

from dataclasses import dataclass

from PySide6.QtCore import QEvent
from PySide6.QtGui import QEnterEvent
from PySide6.QtWidgets import QApplication, QWidget

from app.chats.records import Message
from app.ui.chat.chances import ChancesDialog
from app.ui.chat.controller import ChatController
from app.ui.chat.message_parts import AttachmentButton, MessageEditor, Reasoning, Versions
from app.ui.kit.controls import Action, Button, ElidedLabel, IconButton, label
from app.ui.kit.dialogs import show_text
from app.ui.kit.feedback import Notice, ProgressLine
from app.ui.kit.layout import STRETCH, column, frame, row, rule
from app.ui.rich_text.views import CopyButton, MarkdownView, PlainView, TextView
from app.wording import speed_in_words
from core.protocol import Progress

_LONGEST_BUBBLE = 6000
_BUBBLE_SHARE = 0.85
_BUBBLE_MARGINS = (16, 11, 16, 8)
_ENDINGS = {
    "cancelled": "Stopped",
    "length": "Reached the reply length",
    "context": "The context filled up",
    "interrupted": "Interrupted",
    "failed": "Failed",
}


@dataclass(frozen=True)
class RowState:
    message: Message
    version: int
    versions: int
    is_last: bool
    busy: bool
    """A reply is being written in this chat."""
    progress: Progress | None
    first_seen: bool
    """The turns above this one no longer fit the context."""
    can_enlarge_context: bool


class MessageRow(QWidget):
    """Parts that few messages need are made when one does, which keeps scrolling quick."""

    view: TextView
    _body: QWidget

    def __init__(self, chats: ChatController, state: RowState) -> None:
        super().__init__()
        self.state = state
        self.editor: MessageEditor | None = None
        self._chats = chats
        self._marker: QWidget | None = None
        self._versions: Versions | None = None
        self._edit = IconButton("Edit", self._open_editor, "pencil-simple", 28)
        self._copy = CopyButton("Copy", lambda: self.message.text)
        self._actions = row(self._copy, self._edit, spacing=0)
        self._footer = frame(self._actions)
        self._footer.setFixedHeight(28)
        self._parts = column(self._footer, spacing=8)
        self.setLayout(self._parts)

    @property
    def message(self) -> Message:
        return self.state.message

    @property
    def in_use(self) -> bool:
        """Scrolling it out of sight must not lose the focus, a selection or an edit."""
        focus = QApplication.focusWidget()
        focused = focus is not None and self.isAncestorOf(focus)
        return focused or self.editor is not None or self.view.textCursor().hasSelection()

    def show_state(self, state: RowState) -> None:
        self.state = state
        self._edit.setEnabled(not state.busy)
        if state.versions > 1 and not self._versions:
            self._versions = Versions(lambda by: self._chats.step(self.message, by))
            self._actions.insertWidget(self._actions.indexOf(self._copy), self._versions)
        if self._versions:
            self._versions.show_position(state.version, state.versions, not state.busy)
        if state.first_seen and not self._marker:
            self._marker = _context_marker()
            self._parts.insertWidget(0, self._marker)
        if self._marker:
            self._marker.setVisible(state.first_seen)

    def height_at(self, width: int) -> int:
        self._wrap_at(width)
        if self._parts.hasHeightForWidth():
            return self._parts.totalHeightForWidth(width)
        return self._parts.totalSizeHint().height()

    def _wrap_at(self, width: int) -> None:
        raise NotImplementedError

    def _set_body(self, body: QWidget) -> None:
        self._body = body
        self._add_above_footer(body)

    def _add_above_footer(self, part: QWidget) -> None:
        self._parts.insertWidget(self._parts.indexOf(self._footer), part)

    def _open_editor(self) -> None:
        self.editor = MessageEditor(self.message)
        self.editor.closed.connect(self._close_editor)
        self.editor.saved.connect(self._save_edit)
        self._add_above_footer(self.editor)
        self.editor.show()
        self.editor.box.setFocus()
        self._body.hide()
        self._footer.hide()

    def _save_edit(self, text: str) -> None:
        self._chats.edit(self.message, text)

    def _close_editor(self) -> None:
        assert self.editor
        self._body.show()
        self._footer.show()
        self.view.setFocus()
        self.editor.hide()
        self.editor.deleteLater()
        self.editor = None


class UserRow(MessageRow):
    def __init__(self, chats: ChatController, state: RowState) -> None:
        super().__init__(chats, state)
        for attachment in state.message.attachments:
            self._add_above_footer(frame(row(STRETCH, AttachmentButton(attachment))))
        text = state.message.text
        folded = len(text) > _LONGEST_BUBBLE
        self.view = PlainView(
            "Your message", text[: _LONGEST_BUBBLE // 4] + "…" if folded else text
        )
        inside = column(self.view, margins=_BUBBLE_MARGINS)
        if folded:
            whole = f"Show all {len(text):,} characters"
            button = Button(
                whole, lambda: show_text(self.window(), "Your message", text), look="link"
            )
            inside.addLayout(row(button, STRETCH))
        bubble = frame(inside, "bubble")
        self._set_body(frame(row(STRETCH, bubble)))
        if not state.message.text:
            bubble.hide()
        self._parts.setSpacing(4)
        self._actions.insertStretch(0, 1)
        self._conceal(True)

    def enterEvent(self, event: QEnterEvent) -> None:
        self._conceal(False)

    def leaveEvent(self, event: QEvent) -> None:
        self._conceal(True)

    def _conceal(self, concealed: bool) -> None:
        for button in (self._copy, self._edit):
            button.conceal(concealed and self.state.versions == 1)

    def _wrap_at(self, width: int) -> None:
        self.view.wrap_at(round(width * _BUBBLE_SHARE) - _BUBBLE_MARGINS[0] - _BUBBLE_MARGINS[2])


class ReplyRow(MessageRow):
    view: MarkdownView

    def __init__(self, chats: ChatController, state: RowState) -> None:
        super().__init__(chats, state)
        self.view = MarkdownView("Reply")
        self.reasoning: Reasoning | None = None
        self.progress: ProgressLine | None = None
        self.notice: Notice | None = None
        self._said: object = None
        self._retry = IconButton("Retry", self._write_again, "arrow-clockwise", 28)
        self._continue = IconButton("Continue", self._resume, "arrow-elbow-down-right", 28)
        self._chances = IconButton("Token probabilities", self._explain_tokens, "chart-bar", 28)
        self.caption = ElidedLabel(look="small")
        self._actions.addWidget(self._retry)
        self._actions.addWidget(self._continue)
        self._actions.addWidget(self._chances)
        self._actions.addStretch(1)
        self._actions.addWidget(self.caption)
        self._set_body(self.view)
        policy = self._footer.sizePolicy()
        policy.setRetainSizeWhenHidden(True)
        self._footer.setSizePolicy(policy)
        self._parts.setContentsMargins(0, 0, 0, 12)

    def show_state(self, state: RowState) -> None:
        super().show_state(state)
        message, writing = state.message, state.message.ending == "writing"
        if message.reasoning and not self.reasoning:
            self.reasoning = Reasoning(self._chats.answer_now)
            self._parts.insertWidget(self._parts.indexOf(self.view), self.reasoning)
        if self.reasoning:
            self.reasoning.show_message(message)
        self.view.set_markdown(message.text, growing=writing)
        if not self.editor:
            self.view.setVisible(bool(message.text))
            self._footer.setVisible(not writing)
        if state.progress and not self.progress:
            self.progress = ProgressLine()
            self.progress.setMaximumWidth(320)
            self._add_above_footer(self.progress)
        if self.progress:
            self.progress.show_progress(state.progress)
        self._retry.setEnabled(not state.busy)
        self._chances.setEnabled(bool(message.text) and not state.busy)
        self._continue.setVisible(state.is_last and bool(message.text or message.reasoning))
        speed = message.details.tokens_per_second
        facts = (
            _ENDINGS.get(message.ending, ""),
            message.details.model,
            speed_in_words(speed) if speed else "",
        )
        self.caption.setText(" · ".join(filter(None, facts)))
        self._explain()

    def _explain(self) -> None:
        message = self.message
        trouble, steps = self._trouble()
        text = " ".join(filter(None, (trouble, *message.details.notices)))
        steps = steps if self.state.is_last and not self.state.busy else {}
        if text and not self.notice:
            self.notice = Notice()
            self._add_above_footer(self.notice)
        if self.notice and self._said != (text, list(steps)):
            self._said = (text, list(steps))
            self.notice.say(text, steps, problem=message.ending == "failed")

    def _trouble(self) -> tuple[str, dict[str, Action]]:
        message = self.message
        begun = bool(message.text or message.reasoning)
        resume: dict[str, Action] = {"Resume" if begun else "Try again": self._resume}
        if message.ending == "failed":
            return message.details.error or "The reply failed.", resume
        if message.ending == "interrupted":
            return "Ingle was closed before this reply was finished.", resume
        if message.ending == "context":
            larger: dict[str, Action] = {"Use a larger context": self._enlarge}
            words = "The reply ended because the context is full."
            return words, larger if self.state.can_enlarge_context else {}
        return "", {}

    def _explain_tokens(self) -> None:
        if self._chats.models.path:
            ChancesDialog(self.window(), self._chats, self.message).open()
        elif self._chats.models.remote:
            self._chats.models.noticed.emit("Token probabilities need a model on this computer.")
        else:
            self._chats.model_wanted.emit()

    def _write_again(self) -> None:
        self._chats.retry(self.message)

    def _resume(self) -> None:
        self._chats.resume(self.message)

    def _enlarge(self) -> None:
        self._chats.models.enlarge_context()
        self._resume()

    def _wrap_at(self, width: int) -> None:
        self.view.wrap_at(width)
        if self.reasoning:
            self.reasoning.wrap_at(width)


def make_row(chats: ChatController, state: RowState, parent: QWidget, width: int) -> MessageRow:
    made = (UserRow if state.message.role == "user" else ReplyRow)(chats, state)
    made.setParent(parent)
    made.height_at(width)
    made.show_state(state)
    made.show()
    return made


def _context_marker() -> QWidget:
    rules = (rule(), rule())
    words = label("The model no longer sees the messages above", "small")
    box = row(rules[0], words, rules[1], spacing=12, margins=(0, 0, 0, 16))
    for line in rules:
        box.setStretchFactor(line, 1)
    return frame(box)
