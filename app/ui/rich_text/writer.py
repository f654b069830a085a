"""Keeps a QTextDocument equal to a list of blocks, rewriting only from the first that differs."""

from functools import lru_cache

from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import (
    QFont,
    QFontMetricsF,
    QTextBlockFormat,
    QTextCharFormat,
    QTextCursor,
    QTextDocument,
    QTextFrameFormat,
    QTextImageFormat,
    QTextLength,
    QTextListFormat,
    QTextTableCellFormat,
    QTextTableFormat,
)

from app.ui.kit.controls import tooltip
from app.ui.kit.theme import font, theme
from app.ui.rich_text.blocks import Block, Run, Runs, Table
from app.ui.rich_text.formulas import Formula, formulas

INDENT = 28
QUOTE_INDENT = 16
CODE_PADDING = 16
CODE_HEAD = 38
SOURCE = QTextCharFormat.Property.ImageAltText
"""Where a formula's picture keeps its TeX."""

_BELOW_CODE_HEAD = 20
_CODE_SCALE = 0.87
_FORMULA_SCALE = 1.15
_HEADING_SCALES = {1: 1.4, 2: 1.23, 3: 1.1}
_LEADING = 0.38
_BULLETS = (QTextListFormat.Style.ListDisc, QTextListFormat.Style.ListCircle)
_ALIGNMENTS = {
    "center": Qt.AlignmentFlag.AlignHCenter,
    "right": Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignAbsolute,
}


class DocumentWriter:
    def __init__(self, document: QTextDocument, color: str, pixels: float) -> None:
        self.blocks: list[Block] = []
        self.ends: list[int] = []
        """The position in the document at which each block ends."""
        self.waiting: int | None = None
        """The first block with a formula that was not drawn yet."""
        self.width = 0
        self.ratio = 1.0
        self.has_formulas = False
        self._document = document
        self._color = color
        self._pixels = pixels
        document.setIndentWidth(INDENT)

    def write(self, blocks: list[Block], redo_from: int | None = None) -> None:
        kept = min(len(blocks), len(self.blocks), len(blocks) if redo_from is None else redo_from)
        kept = next((at for at in range(kept) if blocks[at] != self.blocks[at]), kept)
        if kept == len(blocks) == len(self.blocks):
            return
        cursor = QTextCursor(self._document)
        cursor.beginEditBlock()
        self._truncate(cursor, kept)
        for block in blocks[kept:]:
            self._append(cursor, block)
            self.blocks.append(block)
            self.ends.append(cursor.position())
        cursor.endEditBlock()

    def _truncate(self, cursor: QTextCursor, kept: int) -> None:
        cursor.setPosition(self.ends[kept - 1] if kept else 0)
        # Removing what follows an empty block would hand it the format of the last one.
        block_format, char_format = cursor.blockFormat(), cursor.blockCharFormat()
        cursor.movePosition(QTextCursor.MoveOperation.End, QTextCursor.MoveMode.KeepAnchor)
        cursor.removeSelectedText()
        if kept and self.blocks[kept - 1].kind == "table":
            block_format, char_format = _hairline(), QTextCharFormat()
        cursor.setBlockFormat(block_format)
        cursor.setBlockCharFormat(char_format)
        del self.blocks[kept:], self.ends[kept:]
        if self.waiting is not None and self.waiting >= kept:
            self.waiting = None

    def _append(self, cursor: QTextCursor, block: Block) -> None:
        pixels = self._pixels * _HEADING_SCALES.get(block.level, 1.0)
        base = _char_format(Run(""), block.kind, pixels, self._color, theme().name)
        block_format = _hairline() if block.table else self._block_format(block, pixels)
        if self.blocks:
            cursor.insertBlock(block_format, base)
        else:
            cursor.setBlockFormat(block_format)
            cursor.setBlockCharFormat(base)
        if block.marker is not None:
            cursor.createList(_list_format(block))
        if block.table:
            self._insert_table(cursor, block.table, block)
        self._insert_runs(cursor, block.runs, block.kind, pixels)

    def _block_format(self, block: Block, pixels: float) -> QTextBlockFormat:
        made = QTextBlockFormat()
        made.setTopMargin(self._space_above(block))
        made.setLeftMargin(block.quotes * QUOTE_INDENT)
        made.setIndent(block.lists if block.marker is None else 0)
        made.setHeadingLevel(block.level)
        leading = round(pixels * (_LEADING / 2 if block.level else _LEADING))
        made.setLineHeight(leading, QTextBlockFormat.LineHeightTypes.LineDistanceHeight.value)
        if block.kind in ("code", "code_head"):
            made.setLeftMargin(made.leftMargin() + CODE_PADDING)
            made.setRightMargin(CODE_PADDING)
            made.setLayoutDirection(Qt.LayoutDirection.LeftToRight)
        elif block.kind == "formula":
            made.setAlignment(Qt.AlignmentFlag.AlignHCenter)
        return made

    def _space_above(self, block: Block) -> int:
        if not self.blocks:
            return 0
        above = self.blocks[-1]
        if block.kind == "code":
            return _BELOW_CODE_HEAD if above.kind == "code_head" else 0
        padding = CODE_PADDING if above.kind == "code" else 0
        if block.kind == "heading":
            return padding + 20
        close = above.kind == "heading" or (block.marker is not None and above.lists)
        return padding + (6 if close else 12)

    def _insert_runs(self, cursor: QTextCursor, runs: Runs, kind: str, pixels: float) -> None:
        for run in runs:
            if not (run.formula and self._insert_formula(cursor, run, kind == "formula", pixels)):
                look = _char_format(_style_of(run), kind, pixels, self._color, theme().name)
                cursor.insertText(run.text, look)

    def _insert_formula(self, cursor: QTextCursor, run: Run, display: bool, pixels: float) -> bool:
        formula = Formula(run.formula, display)
        self.has_formulas = True
        if not formulas().is_ready(formula):
            self.waiting = len(self.blocks) if self.waiting is None else self.waiting
            return False
        # Qt centres a picture this far above the baseline.
        middle = QFontMetricsF(font(pixels)).xHeight() / 4
        color = theme().color(self._color)
        image = formulas().image(formula, pixels * _FORMULA_SCALE, color, middle, self.ratio)
        if image is None:
            return False
        name = f"formula:{abs(hash((formula, pixels)))}"
        self._document.addResource(QTextDocument.ResourceType.ImageResource, QUrl(name), image)
        size = image.deviceIndependentSize()
        shrink = min(1.0, max(self.width - 2 * INDENT, INDENT) / size.width())
        picture = QTextImageFormat()
        picture.setFont(font(pixels))
        picture.setName(name)
        picture.setWidth(size.width() * shrink)
        picture.setHeight(size.height() * shrink)
        picture.setVerticalAlignment(QTextCharFormat.VerticalAlignment.AlignMiddle)
        picture.setProperty(SOURCE, run.text)
        cursor.insertImage(picture)
        return True

    def _insert_table(self, cursor: QTextCursor, table: Table, block: Block) -> None:
        made = QTextTableFormat()
        made.setBorder(0)
        made.setBorderCollapse(True)
        made.setCellSpacing(0)
        made.setHeaderRowCount(1)
        made.setTopMargin(self._space_above(block))
        made.setBottomMargin(4)
        made.setLeftMargin(block.lists * INDENT + block.quotes * QUOTE_INDENT)
        made.setWidth(QTextLength(QTextLength.Type.PercentageLength, 100))
        grid = cursor.insertTable(len(table.rows), len(table.alignments), made)
        for number, cells in enumerate(table.rows):
            cell_format = _cell_format(heading=number == 0)
            for column, runs in enumerate(cells):
                cell = grid.cellAt(number, column)
                cell.setFormat(cell_format)
                inside = cell.firstCursorPosition()
                if alignment := _ALIGNMENTS.get(table.alignments[column]):
                    aligned = QTextBlockFormat()
                    aligned.setAlignment(alignment)
                    inside.setBlockFormat(aligned)
                self._insert_runs(inside, runs, "text" if number else "heading", self._pixels - 1)
        cursor.movePosition(QTextCursor.MoveOperation.End)
        cursor.setBlockFormat(_hairline())
        cursor.setBlockCharFormat(QTextCharFormat())


def _style_of(run: Run) -> Run:
    return Run("", run.bold, run.italic, run.struck, run.code, run.color, run.link)


@lru_cache(maxsize=256)
def _char_format(
    style: Run, kind: str, pixels: float, color: str, theme_name: str
) -> QTextCharFormat:
    code = style.code or kind == "code"
    weight = QFont.Weight.DemiBold if style.bold or kind == "heading" else QFont.Weight.Normal
    made = QTextCharFormat()
    made.setFont(font(round(pixels * (_CODE_SCALE if code else 1)), weight, code))
    made.setFontItalic(style.italic)
    made.setFontStrikeOut(style.struck)
    made.setForeground(theme().color(style.color or color))
    if style.code:
        made.setBackground(theme().color("bubble"))
    if style.link:
        made.setAnchor(True)
        made.setAnchorHref(style.link)
        made.setToolTip(tooltip(style.link))
        made.setForeground(theme().color("accent"))
        made.setFontUnderline(True)
    return made


def _hairline() -> QTextBlockFormat:
    """Qt wants a paragraph on each side of a table; these take no room."""
    made = QTextBlockFormat()
    made.setLineHeight(1, QTextBlockFormat.LineHeightTypes.FixedHeight.value)
    return made


def _list_format(block: Block) -> QTextListFormat:
    """Each item is a list of its own, so that it can be rewritten without its neighbours."""
    made = QTextListFormat()
    made.setIndent(block.lists)
    if isinstance(block.marker, int):
        made.setStyle(QTextListFormat.Style.ListDecimal)
        made.setStart(block.marker)
    else:
        made.setStyle(_BULLETS[(block.lists - 1) % len(_BULLETS)])
    return made


def _cell_format(heading: bool) -> QTextTableCellFormat:
    made = QTextTableCellFormat()
    made.setPadding(8)
    made.setBottomBorder(1)
    made.setBottomBorderStyle(QTextFrameFormat.BorderStyle.BorderStyle_Solid)
    made.setBottomBorderBrush(theme().color("outline" if heading else "border"))
    return made
