"""Labels, buttons and fields. Whatever text they are given is shown as it is."""

import html
from collections.abc import Callable, Mapping
from functools import partial

from PySide6.QtCore import QEvent, QPoint, QRect, QRectF, QSize, Qt, Signal
from PySide6.QtGui import QKeyEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QCheckBox,
    QComboBox,
    QFrame,
    QLabel,
    QLineEdit,
    QMenu,
    QPlainTextEdit,
    QPushButton,
    QSizePolicy,
    QWidget,
)

from app.ui.kit.icons import icon, mark, paint_icon
from app.ui.kit.layout import row
from app.ui.kit.theme import theme

Action = Callable[[], object]
ENTER_KEYS = (Qt.Key.Key_Return, Qt.Key.Key_Enter)
_ICON_COLORS = {"primary": "on_accent", "send": "on_accent", "link": "accent"}


def label(text: str = "", look: str = "", wrap: bool = False) -> QLabel:
    made = QLabel()
    made.setTextFormat(Qt.TextFormat.PlainText)
    made.setProperty("look", look)
    made.setWordWrap(wrap)
    made.setText(text)
    return made


def logo(size: int) -> QLabel:
    made = QLabel()
    made.setPixmap(mark(size))
    return made


def tooltip(text: str) -> str:
    """Qt takes a tooltip for HTML if it looks like it."""
    return f"<p style='white-space:pre-wrap'>{html.escape(text)}</p>" if text else ""


def without_mnemonics(text: str) -> str:
    return text.replace("&", "&&")


def typed_text(editor: QPlainTextEdit) -> str:
    """`toPlainText` would turn no-break spaces into ordinary ones."""
    return editor.document().toRawText().replace("\u2029", "\n").replace("\u2028", "\n")


class ElidedLabel(QLabel):
    """One line, which gives way when there is no room."""

    def __init__(self, text: str = "", look: str = "") -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setProperty("look", look)
        self.setText(text)

    def minimumSizeHint(self) -> QSize:
        return QSize(0, super().minimumSizeHint().height())

    def paintEvent(self, event: QPaintEvent) -> None:
        shown = self.text()
        if self.width() < self.sizeHint().width():
            shown = self.fontMetrics().elidedText(shown, Qt.TextElideMode.ElideRight, self.width())
        with QPainter(self) as painter:
            painter.drawText(self.rect(), self.alignment(), shown)


class Button(QPushButton):
    """`look` picks its rules in the style sheet."""

    def __init__(
        self, text: str, action: Action | None = None, glyph: str = "", look: str = ""
    ) -> None:
        super().__init__()
        self.setProperty("look", look)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        # A click leaves the caret where it was, and only the keyboard shows a focus ring.
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setAutoDefault(False)
        self._glyph_size = 14 if look in ("chip", "quiet", "link", "fold") else 18
        self._concealed = False
        self.set_text(text)
        self.set_glyph(glyph)
        if action:
            self.clicked.connect(lambda: action())

    def set_text(self, text: str) -> None:
        self.setText(without_mnemonics(text))
        self.setAccessibleName(text)

    def set_glyph(self, glyph: str) -> None:
        self._glyph = glyph
        look = self.property("look")
        gap = 0 if not self.text() else 6 if look == "row" else 2
        if glyph:
            self.setIconSize(QSize(self._glyph_size + gap, self._glyph_size))
            self.setIcon(icon(glyph, _ICON_COLORS.get(look, "muted"), self._glyph_size, gap))

    def conceal(self, concealed: bool) -> None:
        """Unlike a hidden button, it keeps its place and the keyboard still reaches it."""
        self._concealed = concealed
        self.update()

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.StyleChange:
            self.set_glyph(self._glyph)
        super().changeEvent(event)

    def paintEvent(self, event: QPaintEvent) -> None:
        if not self._concealed or self.hasFocus():
            super().paintEvent(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in ENTER_KEYS:
            self.click()
        else:
            super().keyPressEvent(event)


class IconButton(Button):
    def __init__(
        self, name: str, action: Action | None, glyph: str, size: int = 32, look: str = "icon"
    ) -> None:
        super().__init__("", action, look=look)
        self._glyph_size = 18 if size >= 32 else 16
        self.setFixedSize(size, size)
        self.set_meaning(name, glyph)

    def set_meaning(self, name: str, glyph: str) -> None:
        self.setAccessibleName(name)
        self.setToolTip(f"<nobr>{html.escape(name)}</nobr>")
        self.set_glyph(glyph)


class Glyph(QWidget):
    def __init__(self, name: str, color: str = "muted", size: int = 18) -> None:
        super().__init__()
        self.name, self.color = name, color
        self.setFixedSize(size, size)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            paint_icon(painter, self.name, self.color, self.rect())


class Switch(QCheckBox):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setFixedSize(36, 22)

    def hitButton(self, position: QPoint) -> bool:
        return self.rect().contains(position)

    def paintEvent(self, event: QPaintEvent) -> None:
        color = theme().color
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            track = color("accent" if self.isChecked() else "outline")
            painter.setPen(color("text") if self.hasFocus() else track)
            painter.setBrush(track)
            painter.drawRoundedRect(QRectF(1.5, 1.5, 33, 19), 9.5, 9.5)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(color("surface"))
            painter.drawEllipse(QRectF(18 if self.isChecked() else 4, 4, 14, 14))


class Segments(QFrame):
    """A few choices side by side, of which one is on."""

    chosen = Signal(str)

    def __init__(self, values: Mapping[str, str]) -> None:
        super().__init__()
        self.setObjectName("segments")
        self._buttons = {}
        for text, value in values.items():
            button = self._buttons[value] = Button(
                text, partial(self.chosen.emit, value), look="segment"
            )
            button.setCheckable(True)
            button.setAutoExclusive(True)
        self.setLayout(row(*self._buttons.values(), spacing=2, margins=(2, 2, 2, 2)))

    @property
    def value(self) -> str | None:
        return next((value for value, button in self._buttons.items() if button.isChecked()), None)

    def show_value(self, value: str) -> None:
        self._buttons[value].setChecked(True)


def paint_caret(widget: QWidget) -> None:
    with QPainter(widget) as painter:
        box = QRect(widget.width() - 22, (widget.height() - 12) // 2, 12, 12)
        paint_icon(painter, "caret-down-bold", "muted", box)


class Choice(QComboBox):
    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        paint_caret(self)


class SearchField(QLineEdit):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.setPlaceholderText(name)
        self.setAccessibleName(name)
        self.setTextMargins(22, 0, 0, 0)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        with QPainter(self) as painter:
            box = QRect(12, (self.height() - 16) // 2, 16, 16)
            paint_icon(painter, "magnifying-glass", "muted", box)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape and self.text():
            self.clear()
        elif event.key() == Qt.Key.Key_Down:
            self.focusNextChild()
        else:
            super().keyPressEvent(event)


class Menu(QMenu):
    """Made when it is needed, and gone once it closes."""

    def __init__(self, parent: QWidget, title: str = "") -> None:
        super().__init__(title, parent)
        if not title:
            self.aboutToHide.connect(self.deleteLater)

    def add(self, text: str, action: Action, glyph: str = "") -> None:
        entry = self.addAction(without_mnemonics(text))
        entry.triggered.connect(lambda: action())
        if glyph:
            entry.setIcon(icon(glyph, size=16))

    def add_menu(self, title: str, glyph: str) -> "Menu":
        menu = Menu(self, title)
        menu.setIcon(icon(glyph, size=16))
        self.addMenu(menu)
        return menu

    def open_under(self, widget: QWidget) -> None:
        self.popup(widget.mapToGlobal(QPoint(0, widget.height() + 4)))
