"""Read-only text that is as tall as its content, and can be selected and read aloud."""

import math
from collections.abc import Callable, Iterator
from itertools import takewhile

from PySide6.QtCore import QMimeData, QRectF, Qt, QTimer, QUrl
from PySide6.QtGui import (
    QDesktopServices,
    QGuiApplication,
    QKeyEvent,
    QPainter,
    QPaintEvent,
    QTextBlockFormat,
    QTextCursor,
    QTextOption,
    QWheelEvent,
)
from PySide6.QtWidgets import QTextBrowser

from app.ui.kit.controls import IconButton
from app.ui.kit.theme import font, theme
from app.ui.rich_text.dialect import is_web_address
from app.ui.rich_text.formulas import formulas
from app.ui.rich_text.markdown import MarkdownStream
from app.ui.rich_text.writer import (
    CODE_HEAD,
    CODE_PADDING,
    INDENT,
    QUOTE_INDENT,
    SOURCE,
    DocumentWriter,
)

_WIDTH_UNTIL_PLACED = 4096
_PICTURE = "\ufffc"
# Paragraph and line separators, and the marks with which Qt starts a cell and ends a table.
_SEPARATORS = str.maketrans({"\u2029": "\n", "\u2028": "\n", "\ufdd0": "\t", "\ufdd1": "\n"})
_SCROLL_KEYS = (Qt.Key.Key_PageUp, Qt.Key.Key_PageDown, Qt.Key.Key_Up, Qt.Key.Key_Down)


class CopyButton(IconButton):
    def __init__(self, name: str, text: Callable[[], str]) -> None:
        super().__init__(name, self._copy, "copy", 28)
        self._text = text

    def _copy(self) -> None:
        QGuiApplication.clipboard().setText(self._text())
        self.set_glyph("check")
        QTimer.singleShot(1200, self, lambda: self.set_glyph("copy"))


class TextView(QTextBrowser):
    def __init__(self, name: str, pixels: int) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setFont(font(pixels))
        self.setOpenLinks(False)
        self.setFrameShape(QTextBrowser.Shape.NoFrame)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setLineWrapMode(QTextBrowser.LineWrapMode.FixedPixelWidth)
        self.setLineWrapColumnOrWidth(_WIDTH_UNTIL_PLACED)
        self.setWordWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        self.setTabStopDistance(pixels * 2.1)
        self.setTextInteractionFlags(
            Qt.TextInteractionFlag.TextBrowserInteraction
            | Qt.TextInteractionFlag.TextSelectableByKeyboard
        )
        self.setUndoRedoEnabled(False)
        self.document().setDocumentMargin(0)

    def wrap_at(self, width: int) -> None:
        if width != self.lineWrapColumnOrWidth():
            self.setLineWrapColumnOrWidth(width)
            self._fit()

    def _fit(self) -> None:
        self.setFixedHeight(math.ceil(self.document().size().height()) + self._room_below())

    def _room_below(self) -> int:
        return 0

    def createMimeDataFromSelection(self) -> QMimeData:
        """Plain text, with tabs and no-break spaces as they are and formulas as their TeX."""
        data = QMimeData()
        data.setText("".join(self._selected_pieces()).translate(_SEPARATORS))
        return data

    def _selected_pieces(self) -> Iterator[str]:
        selection = self.textCursor()
        first, *rest = selection.selectedText().split(_PICTURE)
        yield first
        position = selection.selectionStart()
        for piece in rest:
            picture = self.document().find(_PICTURE, position)
            position = picture.position()
            yield picture.charFormat().stringProperty(SOURCE) + piece

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if (
            event.key() in _SCROLL_KEYS
            and not event.modifiers() & Qt.KeyboardModifier.ShiftModifier
        ):
            event.ignore()
        else:
            super().keyPressEvent(event)


class PlainView(TextView):
    """Shows text exactly as it was typed, and is no wider than that needs."""

    def __init__(self, name: str, text: str) -> None:
        super().__init__(name, theme().text_size)
        spaced = QTextBlockFormat()
        spaced.setLineHeight(4, QTextBlockFormat.LineHeightTypes.LineDistanceHeight.value)
        cursor = self.textCursor()
        cursor.setBlockFormat(spaced)
        cursor.insertText(text)
        self.moveCursor(QTextCursor.MoveOperation.Start)
        self._room = 0

    def wrap_at(self, width: int) -> None:
        if width != self._room:
            self._room = width
            super().wrap_at(width)
            # Wrapping again at the width in use brings right-to-left lines into the bubble.
            snug = min(width, math.ceil(self.document().idealWidth()) + 1)
            super().wrap_at(snug)
            self.setFixedWidth(snug)


class MarkdownView(TextView):
    def __init__(self, name: str, color: str = "text", smaller: int = 0) -> None:
        pixels = theme().text_size - smaller
        super().__init__(name, pixels)
        self._stream = MarkdownStream()
        self._writer = DocumentWriter(self.document(), color, pixels)
        self._shown = ("", False)
        self._code_buttons: list[CopyButton] = []
        self._spans: list[tuple[str, int, int]] = []
        """Each code block, quotation and rule, with its first and last block."""
        self.anchorClicked.connect(self._open)
        formulas().drawn.connect(self._add_formulas)

    def set_markdown(self, text: str, growing: bool = False) -> None:
        if (text, growing) != self._shown:
            self._shown = (text, growing)
            self._rewrite()

    def wrap_at(self, width: int) -> None:
        if width != self._writer.width:
            self._writer.width = width
            super().wrap_at(width)
            if self._writer.has_formulas:
                self._rewrite(0)

    def _add_formulas(self) -> None:
        if self._writer.waiting is not None:
            self._rewrite(self._writer.waiting)

    def _rewrite(self, redo_from: int | None = None) -> None:
        selection = self.textCursor()
        anchor, position = selection.anchor(), selection.position()
        self._writer.ratio = self.devicePixelRatioF()
        self._writer.write(self._stream.blocks(*self._shown), redo_from)
        if (anchor, position) != (self.textCursor().anchor(), self.textCursor().position()):
            end = self.document().characterCount() - 1
            selection.setPosition(min(anchor, end))
            selection.setPosition(min(position, end), QTextCursor.MoveMode.KeepAnchor)
            self.setTextCursor(selection)
        self._find_spans()
        self._fit()
        self.viewport().update()

    def _find_spans(self) -> None:
        self._spans = []
        open_spans: dict[str, int] = {}
        for index, block in enumerate(self._writer.blocks):
            kinds = ["quote"] * bool(block.quotes) + [block.kind.removesuffix("_head")]
            for kind in kinds:
                at = open_spans.get(kind)
                starts = kind == "rule" or (kind == "code" and block.kind == "code_head")
                if at is not None and not starts and self._spans[at][2] == index - 1:
                    self._spans[at] = (kind, self._spans[at][1], index)
                elif kind in ("quote", "code", "rule"):
                    open_spans[kind] = len(self._spans)
                    self._spans.append((kind, index, index))

    def _fit(self) -> None:
        super()._fit()
        heads = [first for kind, first, _ in self._spans if kind == "code"]
        while len(self._code_buttons) > len(heads):
            self._code_buttons.pop().deleteLater()
        for number, head in enumerate(heads):
            if number == len(self._code_buttons):
                self._add_code_button(number)
            top = self._box(head, head).top()
            self._code_buttons[number].move(self._writer.width - 34, round(top) + 5)

    def _add_code_button(self, number: int) -> None:
        button = CopyButton("Copy code", lambda: self._code(number))
        button.setParent(self.viewport())
        button.show()
        self._code_buttons.append(button)

    def _code(self, number: int) -> str:
        head = [first for kind, first, _ in self._spans if kind == "code"][number]
        lines = takewhile(lambda block: block.kind == "code", self._writer.blocks[head + 1 :])
        return "\n".join("".join(run.text for run in line.runs) for line in lines)

    def _room_below(self) -> int:
        blocks = self._writer.blocks
        return CODE_PADDING if blocks and blocks[-1].kind == "code" else 0

    def _box(self, first: int, last: int) -> QRectF:
        document, ends = self.document(), self._writer.ends
        top, bottom = (
            document.documentLayout().blockBoundingRect(document.findBlock(ends[index]))
            for index in (first, last)
        )
        block = self._writer.blocks[first]
        left = block.lists * INDENT + block.quotes * QUOTE_INDENT
        return QRectF(left, top.top(), self._writer.width - left, bottom.bottom() - top.top())

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self.viewport()) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for kind, first, last in self._spans:
                self._decorate(painter, kind, first, self._box(first, last))
        super().paintEvent(event)

    def _decorate(self, painter: QPainter, kind: str, first: int, box: QRectF) -> None:
        color = theme().color
        if kind == "rule":
            painter.fillRect(QRectF(0, round(box.center().y()), box.right(), 1), color("border"))
        elif kind == "quote":
            painter.fillRect(QRectF(0, box.top(), 3, box.height()), color("outline"))
        else:
            painter.setPen(color("border"))
            painter.setBrush(color("code"))
            painter.drawRoundedRect(box.adjusted(0.5, 0.5, -0.5, CODE_PADDING - 0.5), 10, 10)
            painter.setPen(color("muted"))
            painter.setFont(font(12))
            head = QRectF(box.left() + CODE_PADDING, box.top(), box.width() - 64, CODE_HEAD)
            language = self._writer.blocks[first].language
            painter.drawText(head, Qt.AlignmentFlag.AlignVCenter, language or "text")

    def _open(self, address: QUrl) -> None:
        if is_web_address(address.toString()):
            QDesktopServices.openUrl(address)
