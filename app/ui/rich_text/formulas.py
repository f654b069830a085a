"""Draws TeX. A formula takes about a frame to lay out, so that happens on a worker thread."""

import math
from functools import cache
from typing import NamedTuple

from PySide6.QtCore import QObject, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QImage, QPainter
from PySide6.QtSvg import QSvgRenderer

from app.ui.kit.theme import theme
from app.ui.worker import Worker

_KEPT = 2000
_LONGEST = 2000
_SIZE = 100
"""Formulas are laid out at this font size, and scaled."""


class Formula(NamedTuple):
    tex: str
    display: bool


class Formulas(QObject):
    drawn = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._worker = Worker(self)
        self._drawings: dict[Formula, bytes | None] = {}
        self._wanted: dict[Formula, None] = {}

    def is_ready(self, formula: Formula) -> bool:
        """If not, it is queued, and `drawn` follows."""
        if formula in self._drawings:
            return True
        self._wanted[formula] = None
        self._start()
        return False

    def image(
        self, formula: Formula, pixels: float, color: QColor, middle: float, ratio: float
    ) -> QImage | None:
        """Its centre is `middle` above the baseline. None if the TeX cannot be drawn."""
        drawing = self._drawings.get(formula)
        if not drawing:
            return None
        renderer = QSvgRenderer(drawing.replace(b"black", color.name().encode()))
        box, scale = renderer.viewBoxF(), pixels / _SIZE
        top, width, height = box.top() * scale + middle, box.width() * scale, box.height() * scale
        half = math.ceil(max(-top, top + height))
        if not 0 < width * half < 2e6:
            return None
        image = QImage(
            math.ceil(width * ratio),
            math.ceil(2 * half * ratio),
            QImage.Format.Format_ARGB32_Premultiplied,
        )
        image.setDevicePixelRatio(ratio)
        image.fill(Qt.GlobalColor.transparent)
        with QPainter(image) as painter:
            renderer.render(painter, QRectF(0, half + top, width, height))
        return image

    def _start(self) -> None:
        if self._wanted and self._worker.idle:
            batch = list(self._wanted)[:16]
            self._worker.run(lambda: {formula: _draw(formula) for formula in batch}, self._finish)

    def _finish(self, drawings: dict[Formula, bytes | None]) -> None:
        for stale in list(self._drawings)[:-_KEPT]:
            del self._drawings[stale]
        self._drawings |= drawings
        self._wanted = {formula: None for formula in self._wanted if formula not in drawings}
        self._start()
        self.drawn.emit()


def _draw(formula: Formula) -> bytes | None:
    from ziamath.config import config
    from ziamath.zmath import Latex

    if len(formula.tex) > _LONGEST:
        return None
    config.svg2 = False  # Qt reads SVG Tiny.
    try:
        drawing = Latex(formula.tex, size=_SIZE, color="black", inline=not formula.display)
        return str(drawing.svg()).encode()
    except Exception:  # Bad TeX raises all kinds, and is then shown as it was written.
        return None


@cache
def formulas() -> Formulas:
    return Formulas(theme())
