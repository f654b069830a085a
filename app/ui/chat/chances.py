"""Shows how sure the model was of each token of a reply, and branches from another one."""

from bisect import bisect_right
from itertools import accumulate

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QColor, QKeyEvent, QMouseEvent, QTextCharFormat, QTextCursor
from PySide6.QtWidgets import QPlainTextEdit, QTextEdit, QWidget

from app.chats.records import Message
from app.chats.reply import conversation_of
from app.stop import Stop
from app.ui.chat.controller import ChatController
from app.ui.kit.controls import ENTER_KEYS, label
from app.ui.kit.dialogs import Dialog
from app.ui.kit.feedback import Notice, ProgressLine
from app.ui.kit.layout import column, frame, row
from app.ui.kit.row_list import Row, RowList
from app.ui.kit.theme import font, theme
from core import protocol

_DEEPEST_TINT = 0.5
_STEPS = {Qt.Key.Key_Left: -1, Qt.Key.Key_Right: 1}
_VISIBLE = str.maketrans({" ": "·", "\n": "↵", "\t": "→"})


def _tint(chance: float) -> QColor:
    color = theme().color("accent")
    color.setAlphaF(_DEEPEST_TINT * (1 - min(1.0, chance)) ** 2)
    return color


def _percent(chance: float) -> str:
    return f"{chance:.0%}" if chance >= 0.095 else f"{chance:.1%}" if chance >= 0.001 else "< 0.1%"


class TokenView(QPlainTextEdit):
    """The reply's source text. A click or the arrow keys choose a token."""

    moved = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Tokens")
        self.setReadOnly(True)
        self.setFont(font(theme().text_size))
        self.current = 0
        self._edges = [0]

    def show_tokens(self, tokens: list[protocol.TokenChance]) -> None:
        cursor, lengths = QTextCursor(self.document()), []
        cursor.beginEditBlock()
        for token in tokens:
            look, start = QTextCharFormat(), cursor.position()
            look.setBackground(_tint(token.chance))
            cursor.insertText(token.text, look)
            lengths.append(cursor.position() - start)  # Qt counts UTF-16 units.
        cursor.endEditBlock()
        self._edges = list(accumulate(lengths, initial=0))
        self.choose(0)

    def choose(self, number: int) -> None:
        if not 0 <= number < len(self._edges) - 1:
            return
        self.current = number
        cursor = self.textCursor()
        cursor.setPosition(self._edges[number])
        self.setTextCursor(cursor)
        cursor.setPosition(self._edges[number + 1], QTextCursor.MoveMode.KeepAnchor)
        mark = QTextEdit.ExtraSelection()
        mark.cursor = cursor
        mark.format.setBackground(theme().color("text"))
        mark.format.setForeground(theme().color("surface"))
        self.setExtraSelections([mark])
        self.moved.emit()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        point = event.position().toPoint()
        nearest = self.cursorForPosition(point)
        # The nearest gap between characters may lie just after the one that was clicked.
        position = nearest.position() - (point.x() < self.cursorRect(nearest).x())
        self.choose(min(bisect_right(self._edges, position), len(self._edges) - 1) - 1)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if step := _STEPS.get(Qt.Key(event.key())):
            self.choose(self.current + step)
        elif event.key() in ENTER_KEYS:
            self.focusNextChild()
        else:
            super().keyPressEvent(event)


class ChancesDialog(Dialog):
    def __init__(self, parent: QWidget, chats: ChatController, message: Message) -> None:
        models = chats.models
        words = (
            f"The deeper the colour, the less {models.name} expected the token. "
            "Choose one, and then what to write in its place."
        )
        progress, notice = ProgressLine(), Notice()
        view, choices = TokenView(), RowList("Alternatives")
        side = frame(column(label("Continue with", "section"), choices))
        side.setFixedWidth(216)
        parts = (label(words, "muted", wrap=True), progress, notice, row(view, side, spacing=16))
        super().__init__(parent, "Token probabilities", *parts, accept="Close", dismiss="")
        self.view, self.choices, self._progress, self._notice = view, choices, progress, notice
        self.resize(840, 520)
        self._chats = chats
        self._message = message
        self._tokens: list[protocol.TokenChance] = []
        self._stop = Stop()
        self.finished.connect(self._stop.request)
        view.moved.connect(self._show_alternatives)
        choices.chosen.connect(self._branch)
        self._show(protocol.Progress("Reading the reply", 0, 0))
        lineage = chats.chat.tree.lineage(message)
        work = protocol.Explain(conversation_of(lineage, chats.chat.settings))
        models.watch(work, self._stop, self._show)

    def _show(self, news: protocol.Event | Exception) -> None:
        if isinstance(news, protocol.Progress):
            self._progress.show_progress(news)
        elif isinstance(news, protocol.Explained):
            self._progress.show_progress(None)
            self._tokens = news.tokens
            self.view.show_tokens(news.tokens)
            self.view.setFocus()
        elif isinstance(news, Exception):
            self._progress.show_progress(None)
            self._notice.report(news)

    def _show_alternatives(self) -> None:
        token = self._tokens[self.view.current]
        chances = dict(token.alternatives) | {token.text: token.chance}
        self.choices.set_rows(
            [
                Row(text, text.translate(_VISIBLE) or "End the reply", badge=_percent(chance))
                for text, chance in chances.items()
            ]
        )
        self.choices.mark(token.text)

    def _branch(self, chosen: Row) -> None:
        before = "".join(token.text for token in self._tokens[: self.view.current])
        self.accept()
        self._chats.branch(self._message, before + chosen.key, go_on=bool(chosen.key))
