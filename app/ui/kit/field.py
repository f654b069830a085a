"""What every field of a form has in common."""

from typing import Any

from msgspec import inspect
from PySide6.QtCore import QEvent, QObject, Qt, Signal
from PySide6.QtWidgets import QAbstractSpinBox, QSlider, QWidget

from app.ui.kit.controls import Choice, label, tooltip
from app.ui.kit.layout import STRETCH, column, row


class Field(QWidget):
    changed = Signal(str, object)

    def __init__(self, declared: inspect.Field, explained: bool) -> None:
        super().__init__()
        assert isinstance(declared.type, inspect.Metadata) and declared.type.extra_json_schema
        self._name = declared.name
        self._title = declared.type.extra_json_schema["title"]
        self._description = declared.type.extra_json_schema["description"]
        self._explained = explained

    def show_value(self, value: Any) -> None:
        raise NotImplementedError

    def _arrange(self, editor: QWidget | None, *below: QWidget) -> None:
        words = column(label(self._title), spacing=2)
        if self._explained:
            words.addWidget(label(self._description, "small", wrap=True))
        else:
            self.setToolTip(tooltip(self._description))
        beside = [editor] if editor else []
        top = row(words, STRETCH, *beside)
        top.setStretch(0, 1000)
        self.setLayout(column(top, *below, spacing=4))
        for control in (*beside, *below):
            control.setAccessibleName(self._title)
            control.setAccessibleDescription(self._description)
            if isinstance(control, QSlider | QAbstractSpinBox | Choice):
                control.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
                control.installEventFilter(self)

    def _report(self, value: object) -> None:
        self.changed.emit(self._name, value)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Scrolling the form must not change the values that pass under the pointer."""
        if event.type() == QEvent.Type.Wheel:
            event.ignore()
            return True
        return False
