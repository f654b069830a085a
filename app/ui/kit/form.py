"""A form made from the declaration of a settings struct."""

from collections.abc import Collection
from typing import Any

import msgspec
from msgspec import Struct, inspect
from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QAbstractSpinBox, QDoubleSpinBox, QLineEdit, QSlider, QWidget

from app.ui.kit.controls import Choice, Switch
from app.ui.kit.field import Field
from app.ui.kit.layout import column
from app.ui.kit.list_fields import LinesField, NumberedLinesField, OrderField

Number = inspect.IntType | inspect.FloatType


class Form(QWidget):
    """`explained` prints each setting's description, which is otherwise its tooltip."""

    changed = Signal(str, object)

    def __init__(
        self,
        declaration: type[Struct],
        names: Collection[str] | None = None,
        unset: str = "Automatic",
        explained: bool = False,
    ) -> None:
        super().__init__()
        info = inspect.type_info(declaration)
        assert isinstance(info, inspect.StructType)
        self.fields = {
            field.name: _field(field, unset, explained)
            for field in info.fields
            if names is None or field.name in names
        }
        self.setLayout(column(*self.fields.values(), spacing=16))
        for field in self.fields.values():
            field.changed.connect(self.changed)

    def show_values(self, values: Struct) -> None:
        for name, field in self.fields.items():
            with QSignalBlocker(field):
                field.show_value(getattr(values, name))


class RangeField(Field):
    def __init__(self, declared: inspect.Field, explained: bool, kind: Number) -> None:
        super().__init__(declared, explained)
        assert kind.ge is not None and kind.le is not None
        self._whole = isinstance(kind, inspect.IntType)
        self._steps = 1 if self._whole else 100
        self.box = QDoubleSpinBox()
        self.box.setButtonSymbols(QAbstractSpinBox.ButtonSymbols.NoButtons)
        self.box.setAlignment(Qt.AlignmentFlag.AlignRight)
        self.box.setDecimals(0 if self._whole else 2)
        self.box.setSingleStep(1 if self._whole else 0.05)
        self.box.setRange(kind.ge, kind.le)
        self.box.setKeyboardTracking(False)
        self.box.setFixedWidth(64)
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setRange(round(kind.ge * self._steps), round(kind.le * self._steps))
        self.slider.valueChanged.connect(self._slid)
        self.box.valueChanged.connect(self._typed)
        self._arrange(self.box, self.slider)

    def show_value(self, value: float) -> None:
        self.box.setValue(value)

    def _slid(self, step: int) -> None:
        self.box.setValue(step / self._steps)

    def _typed(self, value: float) -> None:
        with QSignalBlocker(self.slider):
            self.slider.setValue(round(value * self._steps))
        self._report(round(value) if self._whole else round(value, 2))


class TextField(Field):
    """For a number or text that may be left empty."""

    def __init__(
        self, declared: inspect.Field, explained: bool, kind: inspect.Type, unset: str
    ) -> None:
        super().__init__(declared, explained)
        self._kind = kind
        self._value: object = None
        self.box = QLineEdit()
        self.box.setObjectName("value")
        self.box.setPlaceholderText(unset)
        self.box.setAlignment(Qt.AlignmentFlag.AlignRight)
        self.box.setFixedWidth(144 if explained else 96)
        self.box.editingFinished.connect(self._finish)
        self._arrange(self.box)

    def show_value(self, value: object) -> None:
        self._value = value
        self.box.setText("" if value is None else str(value))

    def _finish(self) -> None:
        before = self._value
        self.show_value(self._parse(self.box.text().strip()))
        if self._value != before:
            self._report(self._value)

    def _parse(self, text: str) -> object:
        """A number out of range becomes the nearest allowed; nonsense changes nothing."""
        if not text or not isinstance(self._kind, Number):
            return text or None
        try:
            kind = int if isinstance(self._kind, inspect.IntType) else float
            number = msgspec.convert(text, kind, strict=False)
        except msgspec.ValidationError:
            return self._value
        if self._kind.ge is not None:
            number = max(number, self._kind.ge)
        return number if self._kind.le is None else min(number, self._kind.le)


class ChoiceField(Field):
    def __init__(self, declared: inspect.Field, explained: bool, values: tuple[Any, ...]) -> None:
        super().__init__(declared, explained)
        self.box = Choice()
        for value in values:
            self.box.addItem(
                value.capitalize() if str(value).replace(" ", "").isalpha() else str(value), value
            )
        self.box.setFixedWidth(max(144, self.box.sizeHint().width()))
        self.box.currentIndexChanged.connect(lambda: self._report(self.box.currentData()))
        self._arrange(self.box)

    def show_value(self, value: object) -> None:
        self.box.setCurrentIndex(self.box.findData(value))


class SwitchField(Field):
    def __init__(self, declared: inspect.Field, explained: bool) -> None:
        super().__init__(declared, explained)
        self.box = Switch(self._title)
        self.box.toggled.connect(self._report)
        self._arrange(self.box)

    def show_value(self, value: bool) -> None:
        self.box.setChecked(value)


def _field(declared: inspect.Field, unset: str, explained: bool) -> Field:
    assert isinstance(declared.type, inspect.Metadata)
    kind = declared.type.type
    match kind:
        case inspect.BoolType():
            return SwitchField(declared, explained)
        case inspect.LiteralType():
            return ChoiceField(declared, explained, kind.values)
        case inspect.IntType() | inspect.FloatType():
            return RangeField(declared, explained, kind)
        case inspect.VarTupleType(item_type=inspect.LiteralType(values=values)):
            return OrderField(declared, explained, values)
        case inspect.VarTupleType():
            return LinesField(declared, explained)
        case inspect.DictType(value_type=inspect.FloatType() as numbers):
            return NumberedLinesField(declared, explained, numbers)
        case inspect.UnionType():
            (given,) = (each for each in kind.types if not isinstance(each, inspect.NoneType))
            return TextField(declared, explained, given, unset)
    raise TypeError(f"no field shows {declared.name}, a {kind}")
