"""The scrolling list of messages. Only those in sight have widgets."""

from bisect import bisect_right
from itertools import accumulate, pairwise

from PySide6.QtCore import QEvent, QSignalBlocker, Qt, Signal
from PySide6.QtGui import QKeyEvent, QResizeEvent, QShowEvent
from PySide6.QtWidgets import QAbstractScrollArea, QApplication, QWidget

from app.chats.records import Message, ScrollPosition
from app.ui.chat.controller import ChatController
from app.ui.chat.message_row import MessageRow, RowState, make_row
from app.ui.kit.controls import IconButton
from app.ui.kit.layout import COLUMN_WIDTH, GUTTER
from app.ui.kit.theme import theme

_PADDING = 8
_GAP = 4
_INSET = 8


def _estimate(message: Message) -> int:
    return 84 + 24 * min(len(message.text) // 80, 100)


class Transcript(QAbstractScrollArea):
    """The view hangs from an anchor, a message and an offset into it, not from a pixel count.

    Heights out of sight are guesses, and correcting them must move nothing that is being read.
    """

    scrolled = Signal()

    def __init__(self, chats: ChatController) -> None:
        super().__init__()
        self.setObjectName("transcript")
        self.setAccessibleName("Conversation")
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.verticalScrollBar().setSingleStep(32)
        self.viewport().setAutoFillBackground(False)
        self.rows: dict[str, MessageRow] = {}
        self.messages: list[Message] = []
        self._chats = chats
        self._heights: list[int] = []
        self._numbers: dict[str, int] = {}
        self._anchor: tuple[int, int] | None = None
        """None while following the bottom."""
        self._arranging = False
        self._jump = IconButton("Go to the latest message", self.follow, "arrow-down", 32, "float")
        self._jump.setParent(self)
        self._jump.hide()
        self.verticalScrollBar().valueChanged.connect(self._scroll_to)
        theme().changed.connect(self._rebuild)

    @property
    def position(self) -> ScrollPosition | None:
        if self._anchor is None:
            return None
        return ScrollPosition(self.messages[self._anchor[0]].id, self._anchor[1])

    def show_chat(self, position: ScrollPosition | None) -> None:
        self._discard(list(self.rows))
        self._read_branch({})
        self.go_to(position)

    def go_to(self, position: ScrollPosition | None) -> None:
        number = self._numbers.get(position.message) if position else None
        self._anchor = (number, position.offset) if position and number is not None else None
        self._arrange()

    def follow(self) -> None:
        self.go_to(None)
        self.scrolled.emit()

    def refresh(self) -> None:
        """The branch has changed. A version that replaces another stays where that one was."""
        had_focus = any(_has_focus(each) for each in self.rows.values())
        before = [message.id for message in self.messages]
        self._read_branch(dict(zip(before, self._heights, strict=True)))
        self._discard([key for key in self.rows if key not in self._numbers])
        if self._anchor and self._anchor[0] >= len(self.messages):
            self._anchor = None
        for key, row in self.rows.items():
            row.show_state(self._state(self._numbers[key]))
        self._arrange()
        if had_focus and not any(_has_focus(each) for each in self.rows.values()):
            swapped = (m.id for m in self.messages if m.id in self.rows and m.id not in before)
            if successor := next(swapped, None):
                self.rows[successor].view.setFocus()

    def stream(self) -> None:
        row = self.rows.get(self.messages[-1].id) if self.messages else None
        if row and (state := self._state(len(self.messages) - 1)) != row.state:
            row.show_state(state)
            self._arrange()

    def focus_message(self, by: int) -> None:
        """Move the keyboard focus to an earlier or a later message."""
        if not self.messages:
            return
        focused = (self._numbers[key] for key, row in self.rows.items() if _has_focus(row))
        number = min(max(next(focused, len(self.messages)) + by, 0), len(self.messages) - 1)
        self.go_to(ScrollPosition(self.messages[number].id, -_PADDING))
        self.rows[self.messages[number].id].view.setFocus()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._jump.move((self.width() - self._jump.width()) // 2, self.height() - 44)
        self._arrange()

    def showEvent(self, event: QShowEvent) -> None:
        self._arrange()

    def viewportEvent(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.LayoutRequest:
            self._arrange()
        return super().viewportEvent(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_End:
            self.follow()
        elif event.key() == Qt.Key.Key_Home:
            self.verticalScrollBar().setValue(0)
        else:
            super().keyPressEvent(event)

    def _read_branch(self, known_heights: dict[str, int]) -> None:
        self.messages = self._chats.chat.tree.branch()
        self._numbers = {message.id: number for number, message in enumerate(self.messages)}
        self._heights = [known_heights.get(each.id) or _estimate(each) for each in self.messages]

    def _state(self, number: int) -> RowState:
        reply, message = self._chats.reply, self.messages[number]
        is_last = number == len(self.messages) - 1
        last = reply.message if reply else self.messages[-1]
        versions = [each.id for each in self._chats.chat.tree.children(message.parent)]
        return RowState(
            message=last if is_last else message,
            version=versions.index(message.id),
            versions=len(versions),
            is_last=is_last,
            busy=reply is not None,
            progress=reply.progress if reply and is_last else None,
            first_seen=last.details.first_seen == message.id,
            can_enlarge_context=self._chats.models.can_enlarge_context,
        )

    def _rebuild(self) -> None:
        self._discard([key for key, row in self.rows.items() if not row.editor])
        self._arrange()

    def _discard(self, keys: list[str]) -> None:
        for key in keys:
            row = self.rows.pop(key)
            if _has_focus(row):
                self.setFocus()
            row.hide()
            row.deleteLater()

    def _tops(self) -> list[int]:
        return list(accumulate(self._heights, initial=_PADDING))

    def _scroll_to(self, value: int) -> None:
        if not self.messages or value >= self.verticalScrollBar().maximum():
            self._anchor = None
        else:
            tops, bottom = self._tops(), value + self.viewport().height()
            first = max(0, bisect_right(tops, value) - 1)
            # A row that stays in sight is the anchor, so newly measured ones grow away from it.
            staying = (
                number
                for number in range(first, min(bisect_right(tops, bottom), len(self.messages)))
                if self.messages[number].id in self.rows
            )
            number = next(staying, first) if value else 0
            self._anchor = (number, value - tops[number])
        self._arrange()
        self.scrolled.emit()

    def _arrange(self) -> None:
        if self._arranging or not self.isVisible():
            return
        self._arranging = True
        try:
            self._place(self._measure_view())
        finally:
            self._arranging = False

    def _width(self) -> int:
        return min(COLUMN_WIDTH, self.width() - 2 * GUTTER) - 2 * _INSET

    def _measure(self, number: int) -> int:
        key = self.messages[number].id
        if key not in self.rows:
            self.rows[key] = make_row(
                self._chats, self._state(number), self.viewport(), self._width()
            )
        self._heights[number] = self.rows[key].height_at(self._width()) + _GAP
        return self._heights[number]

    def _measure_view(self) -> int:
        """Make and measure the rows in sight. Returns the scroll value at which they are."""
        count, height = len(self.messages), self.viewport().height()
        if self._anchor:
            anchor, offset = self._anchor
            number, y = anchor, -offset
            while number < count and y < height:
                y += self._measure(number)
                number += 1
            if number == count and y <= height:
                self._anchor = None
        if not self._anchor:
            anchor, offset = count, -height
        number, y = anchor, -offset
        while number > 0 and y > 0:
            number -= 1
            y -= self._measure(number)
        return max(0, self._tops()[anchor] + offset)

    def _place(self, value: int) -> None:
        tops, height = self._tops(), self.viewport().height()
        left = (self.width() - self._width()) // 2
        for key, row in list(self.rows.items()):
            number = self._numbers[key]
            if row.in_use or (tops[number] <= value + height and tops[number + 1] >= value):
                row.setGeometry(
                    left, tops[number] - value, self._width(), self._heights[number] - _GAP
                )
            else:
                self._discard([key])
        bar = self.verticalScrollBar()
        with QSignalBlocker(bar):
            bar.setRange(0, max(0, tops[-1] - height))
            bar.setPageStep(height)
            bar.setValue(value)
        bar.setEnabled(bar.maximum() > 0)
        self._jump.setVisible(self._anchor is not None)

    def order_tabs(self) -> None:
        """Rows are made in the order of scrolling, so the order of Tab is set when it is used."""
        chain: list[QWidget] = [self]
        for key in sorted(self.rows, key=self._numbers.__getitem__):
            row = self.rows[key]
            stops = [w for w in row.findChildren(QWidget) if w.focusPolicy().value & 1]
            stops = [w for w in stops if w.isVisible() and not w.focusProxy()]
            chain += sorted(stops, key=lambda w: w.mapTo(row, w.rect().topLeft()).toTuple()[::-1])
        for before, after in pairwise([*chain, self._jump]):
            QWidget.setTabOrder(before, after)


def _has_focus(row: QWidget) -> bool:
    focus = QApplication.focusWidget()
    return focus is not None and row.isAncestorOf(focus)
