"""The Phosphor icon set, and Ingle's own mark.

The font comes with qtawesome, which is not imported: it takes a third of the start-up budget, and
on Windows it installs all of its fonts into the user's account.
"""

import json
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

from PySide6.QtCore import QRect, QRectF, Qt
from PySide6.QtGui import QGuiApplication, QIcon, QPainter, QPainterPath, QPixmap, QRawFont
from PySide6.QtSvg import QSvgRenderer

from app.ui.kit.theme import theme

_EM = 256


@cache
def _font() -> tuple[QRawFont, dict[str, str]]:
    package = find_spec("qtawesome")
    assert package and package.origin
    folder = Path(package.origin).with_name("fonts")
    outlines = next(folder.glob("phosphor*.ttf")).read_bytes()
    codes = json.loads(next(folder.glob("phosphor-charmap*.json")).read_bytes())
    return QRawFont(outlines, _EM, QRawFont().hintingPreference()), codes


@cache
def _outline(name: str) -> QPainterPath:
    font, codes = _font()
    (glyph,) = font.glyphIndexesForString(chr(int(codes[name], 16)))
    outline = font.pathForGlyph(glyph).translated(0, _EM - font.descent())
    outline.setFillRule(Qt.FillRule.WindingFill)
    return outline


def paint_icon(painter: QPainter, name: str, color: str, box: QRect) -> None:
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.translate(box.topLeft())
    painter.scale(box.height() / _EM, box.height() / _EM)
    painter.fillPath(_outline(name), theme().color(color))
    painter.restore()


def icon(name: str, color: str = "muted", size: int = 18, gap: int = 0) -> QIcon:
    """`gap` is empty room on the right, which is the only way to part an icon from its text."""
    return _icon(name, color, size, gap, theme().name)


@cache
def _icon(name: str, color: str, size: int, gap: int, theme_name: str) -> QIcon:
    made = QIcon()
    for ratio in {screen.devicePixelRatio() for screen in QGuiApplication.screens()} | {2.0}:
        for mode, shade in ((QIcon.Mode.Normal, color), (QIcon.Mode.Disabled, "faint")):
            pixmap = _blank(size + gap, size, ratio)
            with QPainter(pixmap) as painter:
                paint_icon(painter, name, shade, QRect(0, 0, size, size))
            made.addPixmap(pixmap, mode)
    return made


def mark(size: int) -> QPixmap:
    ratio = max(screen.devicePixelRatio() for screen in QGuiApplication.screens())
    pixmap = _blank(size, size, ratio)
    drawing = QSvgRenderer(files("resources").joinpath("icon.svg").read_bytes())
    with QPainter(pixmap) as painter:
        drawing.render(painter, QRectF(0, 0, size, size))
    return pixmap


def _blank(width: int, height: int, ratio: float) -> QPixmap:
    pixmap = QPixmap(round(width * ratio), round(height * ratio))
    pixmap.setDevicePixelRatio(ratio)
    pixmap.fill(Qt.GlobalColor.transparent)
    return pixmap
