"""The memory bars and the strip of layers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPainterPath, QPaintEvent
from PySide6.QtWidgets import QWidget

from app.models.offload import is_card
from app.ui.kit.controls import label, tooltip
from app.ui.kit.layout import STRETCH, frame, row
from app.ui.kit.theme import theme
from app.wording import memory_in_words

if TYPE_CHECKING:
    from core.overview import DeviceUse, Overview

_CARD_COLORS = ("accent", "function", "string", "builtin", "number", "teal", "rose", "indigo")
_CPU_COLOR = "muted"
_STRENGTHS = {"weights": 1.0, "context": 0.6, "work": 0.32}


def device_color(use: DeviceUse, number: int) -> str:
    return _CARD_COLORS[number % len(_CARD_COLORS)] if is_card(use.name) else _CPU_COLOR


def _shade(color: str, part: str) -> QColor:
    if part not in _STRENGTHS:
        return theme().color("outline")
    shade = theme().color(color)
    shade.setAlphaF(_STRENGTHS[part])
    return shade


class Swatch(QWidget):
    def __init__(self, color: str, part: str = "weights") -> None:
        super().__init__()
        self._color, self._part = color, part
        self.setFixedSize(10, 10)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(_shade(self._color, self._part))
            painter.drawRoundedRect(self.rect(), 3, 3)


def legend(color: str) -> QWidget:
    box = row(STRETCH, spacing=4)
    for part in ("other programs", *_STRENGTHS):
        box.addSpacing(8)
        box.addWidget(Swatch(color, part))
        box.addWidget(label(part, "small"))
    return frame(box)


class MemoryBar(QWidget):
    def __init__(self, color: str) -> None:
        super().__init__()
        self._color = color
        self._parts: dict[str, int] = {}
        self._memory = 1
        self._over = False
        self.setFixedHeight(16)
        self.setMinimumWidth(120)

    def show_use(self, use: DeviceUse) -> None:
        self._parts = {"other programs": use.other} | {p: getattr(use, p) for p in _STRENGTHS}
        self._memory, self._over = use.memory, bool(use.excess)
        words = [f"{part}: {memory_in_words(size)}" for part, size in self._parts.items()]
        self.setToolTip(tooltip("\n".join(words)))
        self.setAccessibleName(f"Memory of {use.label}: {', '.join(words)}")
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        box = self.rect().toRectF()
        outline = QPainterPath()
        outline.addRoundedRect(box.adjusted(0.5, 0.5, -0.5, -0.5), 5, 5)
        scale = box.width() / max(self._memory, sum(self._parts.values()))
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.fillPath(outline, theme().color("hover"))
            left = 0.0
            for part, size in self._parts.items():
                piece = QPainterPath()
                piece.addRect(QRectF(left, 0, size * scale, box.height()))
                shade = _shade("danger" if self._over else self._color, part)
                painter.fillPath(piece.intersected(outline), shade)
                left += size * scale
            if self._over:
                painter.strokePath(outline, theme().color("danger"))
                limit = min(self._memory * scale, box.width() - 2)
                painter.fillRect(QRectF(limit, 0, 2, box.height()), theme().color("text"))


class LayerStrip(QWidget):
    """A cell for each layer, first to last, divided among the devices that hold it."""

    def __init__(self) -> None:
        super().__init__()
        self.cells: list[list[tuple[str, float]]] = []
        self.setFixedHeight(32)

    def show_plan(self, overview: Overview) -> None:
        colors = [device_color(use, number) for number, use in enumerate(overview.devices)]
        self.cells = [
            [(colors[number], part) for number, part in sorted(layer.items())]
            for layer in overview.layers
        ]
        holders = ", ".join(f"{use.label} {use.layers:.3g}" for use in overview.devices)
        self.setAccessibleName(f"Layers: {holders}")
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        gap = 2 if len(self.cells) < 64 else 1
        step = (self.width() + gap) / max(1, len(self.cells))
        with QPainter(self) as painter:
            for number, cell in enumerate(self.cells):
                left, right, top = round(number * step), round((number + 1) * step) - gap, 0.0
                for color, part in cell:
                    shade = _shade(color, "context" if color == _CPU_COLOR else "weights")
                    painter.fillRect(QRectF(left, top, right - left, part * self.height()), shade)
                    top += part * self.height()
