"""Colours, fonts and the style sheet, in light and dark."""

import json
from functools import cache
from importlib.resources import files
from string import Template

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtGui import QColor, QFont, QFontDatabase, QPalette
from PySide6.QtWidgets import QApplication

from app.settings import Preferences

_TEXT_FAMILIES = ("Segoe UI", "Inter")
_CODE_FAMILIES = ("Cascadia Mono", "Consolas", "JetBrains Mono", "DejaVu Sans Mono")
_INTERFACE_PIXELS = 13
_Role = QPalette.ColorRole
_PALETTE = {
    _Role.Window: "page",
    _Role.WindowText: "text",
    _Role.Base: "surface",
    _Role.AlternateBase: "pane",
    _Role.Text: "text",
    _Role.PlaceholderText: "muted",
    _Role.Button: "surface",
    _Role.ButtonText: "text",
    _Role.Highlight: "selection",
    _Role.HighlightedText: "text",
    _Role.Link: "accent",
    _Role.Accent: "accent",
}


def font(pixels: float, weight: QFont.Weight = QFont.Weight.Normal, code: bool = False) -> QFont:
    made = QFont(_family(code))
    made.setPointSizeF(pixels * 0.75)
    made.setWeight(weight)
    made.setHintingPreference(QFont.HintingPreference.PreferVerticalHinting)
    return made


@cache
def _family(code: bool) -> str:
    installed = filter(QFontDatabase.hasFamily, _CODE_FAMILIES if code else _TEXT_FAMILIES)
    kind = QFontDatabase.SystemFont.FixedFont if code else QFontDatabase.SystemFont.GeneralFont
    return next(installed, QFontDatabase.systemFont(kind).family())


class Theme(QObject):
    changed = Signal()

    def __init__(self, application: QApplication) -> None:
        super().__init__(application)
        self._application = application
        self._preferences = Preferences()
        self._themes = json.loads(files("resources").joinpath("themes.json").read_bytes())
        self.name = ""
        self.text_size = self._preferences.text_size
        application.setStyle("Fusion")
        application.setFont(font(_INTERFACE_PIXELS))
        application.styleHints().colorSchemeChanged.connect(self._follow)

    def color(self, name: str) -> QColor:
        return QColor(self._themes[self.name or "light"][name])

    def apply(self, preferences: Preferences) -> None:
        self._preferences = preferences
        hints = self._application.styleHints()
        schemes = {"light": Qt.ColorScheme.Light, "dark": Qt.ColorScheme.Dark}
        # This also colours the title bar, where the system allows that.
        hints.setColorScheme(schemes.get(preferences.theme, Qt.ColorScheme.Unknown))
        self._follow(hints.colorScheme())

    def _follow(self, system: Qt.ColorScheme) -> None:
        name: str = self._preferences.theme
        if name == "system":
            name = "dark" if system == Qt.ColorScheme.Dark else "light"
        if (name, self._preferences.text_size) == (self.name, self.text_size):
            return
        self.text_size = self._preferences.text_size
        if name != self.name:
            self.name = name
            self._restyle()
        self.changed.emit()

    def _restyle(self) -> None:
        palette = QPalette(self.color("surface"), self.color("page"))
        for role, name in _PALETTE.items():
            palette.setColor(role, self.color(name))
        self._application.setPalette(palette)
        sheet = files("resources").joinpath("style.qss").read_text("utf-8")
        self._application.setStyleSheet(Template(sheet).substitute(self._themes[self.name]))


@cache
def theme() -> Theme:
    application = QApplication.instance()
    assert isinstance(application, QApplication)
    return Theme(application)
