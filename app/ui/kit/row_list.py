"""The list that shows chats and models: a title, perhaps a second line, perhaps a badge."""

from dataclasses import dataclass

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QPoint, QRect, QSize, Qt, Signal
from PySide6.QtGui import (
    QContextMenuEvent,
    QFont,
    QHelpEvent,
    QKeyEvent,
    QMouseEvent,
    QPainter,
)
from PySide6.QtWidgets import (
    QAbstractItemView,
    QListWidget,
    QListWidgetItem,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QToolTip,
)

from app.ui.kit.controls import ENTER_KEYS, tooltip
from app.ui.kit.icons import paint_icon
from app.ui.kit.theme import font, theme

Index = QModelIndex | QPersistentModelIndex
_MENU_WIDTH = 32
_Align = Qt.AlignmentFlag


@dataclass(frozen=True)
class Row:
    key: str
    title: str
    detail: str = ""
    badge: str = ""
    badge_color: str = "muted"
    glyph: str = ""
    heading: bool = False
    dimmed: bool = False
    has_menu: bool = False
    hint: str = ""

    @property
    def height(self) -> int:
        return 56 if self.detail else 40 if self.heading else 34


class RowList(QListWidget):
    chosen = Signal(Row)
    menu_requested = Signal(Row, QPoint)

    def __init__(self, name: str) -> None:
        super().__init__()
        self.rows: list[Row] = []
        self.marked: str | None = None
        self.setAccessibleName(name)
        self.setItemDelegate(_Painter(self))
        self.setMouseTracking(True)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setVerticalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.verticalScrollBar().setSingleStep(16)
        self.viewport().setCursor(Qt.CursorShape.PointingHandCursor)

    def set_rows(self, rows: list[Row]) -> None:
        if rows == self.rows:
            return
        scroll, current = self.verticalScrollBar().value(), self.currentRow()
        self.clear()
        self.rows = rows
        for row in rows:
            # The text is for screen readers and for finding a row by typing.
            item = QListWidgetItem(", ".join(filter(None, (row.title, row.detail, row.badge))))
            item.setSizeHint(QSize(0, row.height))
            self.addItem(item)
        if self.hasFocus():
            self.setCurrentRow(min(current, len(rows) - 1))
        self.doItemsLayout()
        self.verticalScrollBar().setValue(scroll)

    def mark(self, key: str | None) -> None:
        self.marked = key
        self.viewport().update()

    def current(self) -> Row | None:
        return self.rows[self.currentRow()] if self.currentRow() >= 0 else None

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        point = event.position().toPoint()
        row = self.current()
        pressed_here = self.indexAt(point).row() == self.currentRow()
        if row and pressed_here and event.button() == Qt.MouseButton.LeftButton:
            if row.has_menu and point.x() > self.viewport().width() - _MENU_WIDTH:
                self.menu_requested.emit(row, event.globalPosition().toPoint())
            else:
                self.chosen.emit(row)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in ENTER_KEYS and (row := self.current()):
            self.chosen.emit(row)
        else:
            super().keyPressEvent(event)

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        by_mouse = event.reason() == QContextMenuEvent.Reason.Mouse
        number = self.indexAt(event.pos()).row() if by_mouse else self.currentRow()
        if number >= 0 and self.rows[number].has_menu:
            self.menu_requested.emit(self.rows[number], event.globalPos())


class _Painter(QStyledItemDelegate):
    def __init__(self, view: RowList) -> None:
        super().__init__(view)
        self._view = view

    def helpEvent(
        self, event: QHelpEvent, view: QAbstractItemView, option: QStyleOptionViewItem, index: Index
    ) -> bool:
        hint = self._view.rows[index.row()].hint if index.isValid() else ""
        QToolTip.showText(event.globalPos(), tooltip(hint), view)
        return True

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        row = self._view.rows[index.row()]
        box = option.rect.adjusted(0, 11 if row.heading else 1, 0, -1)
        hovered = bool(option.state & QStyle.StateFlag.State_MouseOver)
        focused = bool(option.state & QStyle.StateFlag.State_HasFocus)
        marked = row.key == self._view.marked and not row.heading
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        if marked or hovered or focused:
            painter.setPen(theme().color("accent") if focused else Qt.PenStyle.NoPen)
            painter.setBrush(theme().color("selected" if marked else "hover"))
            painter.drawRoundedRect(box.toRectF().adjusted(0.5, 0.5, -0.5, -0.5), 8, 8)
        box.adjust(12, 0, -12, 0)
        middle = box.center().y() + 1
        if row.glyph:
            paint_icon(painter, row.glyph, "muted", QRect(box.left(), middle - 7, 14, 14))
            box.setLeft(box.left() + 20)
        if row.has_menu and (hovered or focused):
            dots = QRect(box.right() - 14, middle - 9, 18, 18)
            paint_icon(painter, "dots-three-bold", "muted", dots)
            box.setRight(box.right() - 20)
        elif row.badge:
            _write(painter, box, row.badge, font(12), row.badge_color, _Align.AlignRight)
            box.setRight(box.right() - painter.fontMetrics().horizontalAdvance(row.badge) - 16)
        color = "muted" if row.heading or row.dimmed else "text"
        if row.detail:
            title_font = font(13, QFont.Weight.Medium)
            _write(painter, box.adjusted(0, 0, 0, -19), row.title, title_font, color)
            _write(painter, box.adjusted(0, 20, 0, 0), row.detail, font(12), "muted")
        else:
            title_font = font(12, QFont.Weight.DemiBold) if row.heading else font(13)
            _write(painter, box, row.title, title_font, color)
        painter.restore()


def _write(
    painter: QPainter,
    box: QRect,
    text: str,
    face: QFont,
    color: str,
    side: Qt.AlignmentFlag = _Align.AlignLeft,
) -> None:
    painter.setFont(face)
    painter.setPen(theme().color(color))
    shown = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, box.width())
    flags = side | _Align.AlignVCenter | _Align.AlignAbsolute
    painter.drawText(box, flags.value | Qt.TextFlag.TextSingleLine.value, shown)
