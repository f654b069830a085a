"""Form fields for lists: of texts, of texts with numbers, and of names in an order."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec import inspect
from PySide6.QtCore import QSignalBlocker, QSize, Qt
from PySide6.QtWidgets import QAbstractItemView, QListWidget, QListWidgetItem, QPlainTextEdit

from app.ui.kit.controls import Button, label, typed_text
from app.ui.kit.field import Field
from app.ui.kit.layout import frame, row

_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\"}
_VALUE = Qt.ItemDataRole.UserRole
_ROW_HEIGHT = 28
_LIST_EDGES = 10
_ACRONYMS = ("dry", "xtc")


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\n", "\\n").replace("\t", "\\t")


def _unescaped(line: str) -> str:
    return re.sub(r"\\([nt\\])", lambda match: _ESCAPES[match[1]], line)


class LinesField(Field):
    """An entry on each line."""

    _HINT = "One on each line; \\n is a line break"

    def __init__(self, declared: inspect.Field, explained: bool) -> None:
        super().__init__(declared, explained)
        self.box = QPlainTextEdit()
        self.box.setPlaceholderText(self._HINT)
        self.box.setTabChangesFocus(True)
        self.box.setFixedHeight(88)
        self.problem = label("", "small", wrap=True)
        self.box.textChanged.connect(lambda: self._report(self._typed()))
        self._arrange(None, self.box, self.problem)
        self.problem.hide()

    def _lines(self) -> list[str]:
        return [_unescaped(line) for line in typed_text(self.box).split("\n") if line]

    def _typed(self) -> Any:
        return tuple(self._lines())

    def _entries(self, value: Any) -> Iterable[str]:
        return map(str, value)

    def show_value(self, value: Any) -> None:
        if value != self._typed():  # Rewriting it would move the caret of someone typing.
            with QSignalBlocker(self.box):
                self.box.setPlainText("\n".join(map(_escaped, self._entries(value))))
            self.problem.hide()


class NumberedLinesField(LinesField):
    _HINT = "One on each line, such as\ndelve = -5"

    def __init__(self, declared: inspect.Field, explained: bool, kind: inspect.FloatType) -> None:
        super().__init__(declared, explained)
        assert kind.ge is not None and kind.le is not None
        self._least, self._most = kind.ge, kind.le

    def _typed(self) -> dict[str, float]:
        entries, unread = {}, []
        for line in self._lines():
            name, _, number = line.rpartition("=")
            try:
                value = msgspec.convert(number.strip().removeprefix("+"), float, strict=False)
            except msgspec.ValidationError:
                value = None
            if name.strip(" ") and value is not None and self._least <= value <= self._most:
                entries[name.strip(" ")] = value
            else:
                unread.append(_escaped(line))
        if unread:
            limits = f"{self._least:g} to {self._most:g}"
            self.problem.setText(f"“{unread[0]}” needs = and a number from {limits}.")
        self.problem.setVisible(bool(unread))
        return entries

    def _entries(self, value: Mapping[str, float]) -> Iterable[str]:
        return (f"{name} = {number:g}" for name, number in value.items())


class OrderField(Field):
    """Names are dragged into order, or moved with the two buttons."""

    def __init__(self, declared: inspect.Field, explained: bool, names: tuple[Any, ...]) -> None:
        super().__init__(declared, explained)
        self._names = names
        self.list = QListWidget()
        self.list.setObjectName("order")
        self.list.setDragDropMode(QAbstractItemView.DragDropMode.InternalMove)
        self.list.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.setFixedHeight(len(names) * _ROW_HEIGHT + _LIST_EDGES)
        self.list.model().rowsMoved.connect(lambda: self._report(self._order()))
        self.earlier = Button("", lambda: self._move(-1), "caret-up", "quiet")
        self.later = Button("", lambda: self._move(1), "caret-down", "quiet")
        for button, purpose in ((self.earlier, "Run it earlier"), (self.later, "Run it later")):
            button.setAccessibleName(purpose)
            button.setToolTip(purpose)
        self._arrange(frame(row(self.earlier, self.later, spacing=0)), self.list)

    def _order(self) -> tuple[str, ...]:
        return tuple(self.list.item(at).data(_VALUE) for at in range(self.list.count()))

    def show_value(self, value: tuple[str, ...]) -> None:
        whole = tuple(dict.fromkeys((*value, *self._names)))
        if whole == self._order():
            return
        self.list.clear()
        for name in whole:
            title = name.upper() if name in _ACRONYMS else name.replace("_", "-").capitalize()
            item = QListWidgetItem(title, self.list)
            item.setData(_VALUE, name)
            item.setSizeHint(QSize(0, _ROW_HEIGHT))

    def _move(self, step: int) -> None:
        at = self.list.currentRow()
        if at >= 0 and 0 <= at + step < self.list.count():
            self.list.insertItem(at + step, self.list.takeItem(at))
            self.list.setCurrentRow(at + step)
            self._report(self._order())
