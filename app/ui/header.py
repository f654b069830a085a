"""The bar above the chat: the model, where it runs, and the buttons for the side panes."""

from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtGui import QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from app.models.offload import placement_in_words
from app.ui.kit.controls import Action, Button, IconButton, paint_caret, without_mnemonics
from app.ui.kit.feedback import progress_in_words
from app.ui.kit.layout import STRETCH, row
from app.ui.models.controller import ModelController
from app.ui.models.picker import ModelPicker

HEIGHT = 56
_BUTTON_PADDING = 44


def _chip_content(models: ModelController) -> tuple[str, str]:
    """Its words and its icon."""
    if remote := models.remote:
        return f"Remote · {remote.server.host}", "cloud"
    if progress := models.host.loading:
        return progress_in_words(progress), "hourglass-medium"
    if loaded := models.loaded:
        words = placement_in_words(loaded)
        return words, "lightning" if "GPU" in words else "cpu"
    return "Not loaded", "moon"


class _ModelButton(Button):
    """Gives way when the bar is narrow."""

    def __init__(self, action: Action) -> None:
        self._title = ""
        super().__init__("", action, look="model")
        self.setSizePolicy(QSizePolicy.Policy.Maximum, QSizePolicy.Policy.Fixed)

    def set_title(self, title: str) -> None:
        self._title = title
        self.setAccessibleName(f"Model: {title}")
        self.updateGeometry()
        self._elide()

    def sizeHint(self) -> QSize:
        return QSize(self.fontMetrics().horizontalAdvance(self._title) + _BUTTON_PADDING + 2, 34)

    def minimumSizeHint(self) -> QSize:
        return QSize(96, 34)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._elide()

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        paint_caret(self)

    def _elide(self) -> None:
        room = self.width() - _BUTTON_PADDING
        shown = self.fontMetrics().elidedText(self._title, Qt.TextElideMode.ElideMiddle, room)
        self.setText(without_mnemonics(shown))


class Header(QWidget):
    models_wanted = Signal()

    def __init__(self, models: ModelController) -> None:
        super().__init__()
        self._models = models
        self._in_chat = True
        self.sidebar_button = IconButton("Show or hide the chats (Ctrl+B)", None, "list")
        self.model_button = _ModelButton(self.open_picker)
        self.chip = Button("", None, look="chip")
        self._cancel = IconButton("Cancel loading (Esc)", models.unload, "x", 28)
        self.panel_button = IconButton("Chat settings (Ctrl+.)", None, "sliders-horizontal")
        parts = (self.sidebar_button, self.model_button, self.chip, self._cancel, STRETCH)
        self.setLayout(row(*parts, self.panel_button, spacing=4, margins=(12, 0, 12, 0)))
        self.setFixedHeight(HEIGHT)
        models.changed.connect(self._refresh)
        self._refresh()

    def set_in_chat(self, in_chat: bool) -> None:
        self._in_chat = in_chat
        self._refresh()

    def open_picker(self) -> None:
        picker = ModelPicker(self, self._models, self.models_wanted.emit)
        picker.open_under(self.model_button if self._in_chat else self.sidebar_button)

    def _refresh(self) -> None:
        models = self._models
        parts = (models.name, models.entry.summary.type if models.entry else "")
        self.model_button.set_title(" · ".join(filter(None, parts)) or "Choose a model")
        words, glyph = _chip_content(models)
        self.chip.set_text(words)
        self.chip.set_glyph(glyph)
        self.chip.setAccessibleName(f"Where the model runs: {words}")
        self.model_button.setVisible(self._in_chat)
        self.panel_button.setVisible(self._in_chat)
        self._cancel.setVisible(self._in_chat and models.host.loading is not None)
        self.chip.setVisible(self._in_chat and bool(models.path or models.remote))
