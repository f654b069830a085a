"""The less common samplers, in groups that fold."""

from collections.abc import Collection
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from app.ui.kit.controls import Button
from app.ui.kit.field import Field
from app.ui.kit.form import Form
from app.ui.kit.layout import STRETCH, column, row
from core.options import Sampling

# A setting goes to the first group with a prefix of its name; the rest are always shown.
_GROUPS = {
    "Repetition": ("repeat", "presence", "frequency", "dry"),
    "Variety": ("dynamic", "smoothing", "xtc"),
    "Other filters": ("top_a", "typical", "tail_free"),
    "Words": ("logit_bias", "banned", "stop"),
    "Order": ("order",),
}


class MoreSamplers(QWidget):
    changed = Signal(str, object)

    def __init__(self, shown_elsewhere: Collection[str]) -> None:
        super().__init__()
        names = [name for name in Sampling.__struct_fields__ if name not in shown_elsewhere]
        self._grouped = {
            title: [name for name in names if name.startswith(prefixes)]
            for title, prefixes in _GROUPS.items()
        }
        self._values = Sampling()
        self._forms: dict[str, Form] = {}
        self.buttons = {
            title: Button(title, partial(self._fold, title), "caret-right", "fold")
            for title in _GROUPS
        }
        self._sections = {t: column(row(b, STRETCH), spacing=12) for t, b in self.buttons.items()}
        first = self._add_form("", set(names).difference(*self._grouped.values()))
        self.setLayout(column(first, *self._sections.values(), spacing=12))

    @property
    def fields(self) -> dict[str, Field]:
        """Those of the groups that have been opened."""
        return {name: field for form in self._forms.values() for name, field in form.fields.items()}

    def show_values(self, values: Sampling) -> None:
        self._values = values
        for form in self._forms.values():
            form.show_values(values)

    def _add_form(self, title: str, names: Collection[str]) -> Form:
        form = self._forms[title] = Form(Sampling, names, unset="Random")
        form.show_values(self._values)
        form.changed.connect(self.changed)
        return form

    def _fold(self, title: str) -> None:
        """A group is built when first opened, which keeps it out of the window's start."""
        opening = title not in self._forms or self._forms[title].isHidden()
        if title not in self._forms:
            self._sections[title].addWidget(self._add_form(title, self._grouped[title]))
        self._forms[title].setVisible(opening)
        self.buttons[title].set_glyph("caret-down" if opening else "caret-right")
