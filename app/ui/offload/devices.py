"""A row for each device: how many layers it has, and what that does to its memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QSlider, QWidget

from app.models.offload import Counts, is_card
from app.ui.kit.controls import ElidedLabel, label, tooltip
from app.ui.kit.layout import STRETCH, clear, column, row, set_state
from app.ui.offload.charts import MemoryBar, Swatch, device_color
from app.wording import memory_in_words

if TYPE_CHECKING:
    from core.overview import DeviceUse, Overview

ROW_HEIGHT = 32
NAME_WIDTH = 168
SLIDER_WIDTH = 152
_BRAND_WORDS = ("NVIDIA ", "GeForce ")


def named_slider(name: str) -> QSlider:
    slider = QSlider(Qt.Orientation.Horizontal)
    slider.setAccessibleName(name)
    slider.setFixedWidth(SLIDER_WIDTH)
    slider.setPageStep(4)
    return slider


def show_position(slider: QSlider, value: int, most: int) -> None:
    """Without reporting it as the user's doing."""
    with QSignalBlocker(slider):
        slider.setMaximum(most)
        slider.setValue(value)


class DeviceRow(QWidget):
    def __init__(self, use: DeviceUse, number: int, among: list[DeviceUse]) -> None:
        super().__init__()
        color = device_color(use, number)
        short = use.label if is_card(use.name) else "CPU"
        for word in _BRAND_WORDS:
            short = short.removeprefix(word)
        if sum(other.label == use.label for other in among) > 1:
            short = f"{number + 1} · {short}"
        name = ElidedLabel(short)
        name.setToolTip(tooltip(f"{use.label} ({use.name})"))
        name.setFixedWidth(NAME_WIDTH - 22)
        self.slider = named_slider(f"Layers on {use.label} ({use.name})")
        rest = label("all of them" if len(among) == 1 else "the rest", "muted")
        rest.setFixedWidth(SLIDER_WIDTH)
        self.layers = label()
        self.layers.setFixedWidth(76)
        self._bar = MemoryBar(color)
        self.memory = label(look="muted")
        self.memory.setFixedWidth(104)
        self.memory.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        chooser = self.slider if is_card(use.name) else rest
        box = row(Swatch(color), name, chooser, self.layers, self._bar, self.memory, spacing=12)
        box.setStretchFactor(self._bar, 1)
        self.setLayout(box)
        self.setFixedHeight(ROW_HEIGHT)

    def show_use(self, use: DeviceUse) -> None:
        layers = f"{use.layers:.1f}".removesuffix(".0")
        self.layers.setText(f"{layers} layer{'' if layers == '1' else 's'}")
        self.layers.setToolTip("The share achieved, in layers' worth of weights")
        self._bar.show_use(use)
        used = (use.other + use.weights + use.context + use.work) / 2**30
        self.memory.setText(f"{used:.1f} / {memory_in_words(use.memory)}")
        set_state(self.memory, "look", "problem" if use.excess else "muted")


class DeviceRows(QWidget):
    dragged = Signal(str, int)

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[DeviceRow] = []
        self._addresses: list[str] = []
        self._box = column(spacing=0)
        self.setLayout(column(self._box, STRETCH))

    def show_plan(self, overview: Overview) -> None:
        addresses = [use.address for use in overview.devices]
        if addresses != self._addresses:
            self._addresses, self.rows = addresses, []
            clear(self._box)
            for number, use in enumerate(overview.devices):
                self._add(DeviceRow(use, number, overview.devices), use.address)
        for line, use in zip(self.rows, overview.devices, strict=True):
            line.show_use(use)

    def show_counts(self, counts: Counts, depth: int) -> None:
        for address, line in zip(self._addresses, self.rows, strict=True):
            show_position(line.slider, counts.get(address, 0), depth)

    def _add(self, line: DeviceRow, address: str) -> None:
        line.slider.valueChanged.connect(lambda layers: self.dragged.emit(address, layers))
        self.rows.append(line)
        self._box.addWidget(line)
