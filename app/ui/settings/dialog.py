"""Settings that are not a chat's own. Each takes effect as it is changed."""

from functools import partial
from typing import Any

from msgspec.structs import replace
from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QButtonGroup, QDialog, QFileDialog, QStackedWidget, QWidget

from app.models.offload import PLACEMENT_FIELDS
from app.paths import data_folder, models_folder
from app.settings import Preferences
from app.storage import backups
from app.ui.hub.folder_line import FolderLine
from app.ui.hub.network import NetworkPanel
from app.ui.kit.controls import Action, Button, ElidedLabel, IconButton, Switch, label, tooltip
from app.ui.kit.dialogs import choose_paths
from app.ui.kit.form import Form
from app.ui.kit.layout import STRETCH, Part, clear, column, frame, row, scrolling
from app.ui.kit.theme import theme
from app.ui.models.controller import ModelController
from app.ui.remote.panel import RemotePanel
from app.ui.serving.controller import ServerController
from app.ui.serving.panel import ServerPanel
from app.ui.settings.model_text import TemplateDialog
from app.ui.settings.saved_states import SavedStatesLine
from app.ui.transfer import Transfer
from app.ui.worker import Worker
from app.version import version
from core.options import LoadOptions


def _section(title: str, words: str, *buttons: tuple[str, Action]) -> QWidget:
    made = [Button(name, action, look="outline") for name, action in buttons]
    return frame(
        column(label(title), label(words, "small", wrap=True), 4, row(*made, STRETCH), spacing=4)
    )


def _reveal(folder: str) -> None:
    QDesktopServices.openUrl(QUrl.fromLocalFile(folder))


class SettingsDialog(QDialog):
    def __init__(
        self,
        parent: QWidget,
        models: ModelController,
        transfer: Transfer,
        serving: ServerController,
        worker: Worker,
        page: str = "General",
    ) -> None:
        super().__init__(parent)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle("Settings")
        self.resize(760, 540)
        self._models = models
        self._settings = models.settings
        self._transfer = transfer
        self._places = column(spacing=0)
        self._pages = QStackedWidget()
        self._tabs = QButtonGroup(self)
        self._menu = column(spacing=2, margins=(8, 16, 8, 16))
        self._add_page("General", "sliders-horizontal", self._general(worker))
        self._add_page("Model", "cube", self._model())
        self._add_page("Folders", "folder-simple", self._folders(worker))
        self._add_page("Network", "globe-simple", [NetworkPanel(models.settings, worker)])
        self._add_page("Remote models", "cloud", [RemotePanel(models, worker)])
        self._add_page("API server", "broadcast", [ServerPanel(serving, worker)])
        self._add_page("Chats", "chats", self._chats())
        self._menu.addStretch(1)
        self._menu.addLayout(row(label(f"Ingle {version()}", "small"), margins=(12, 0, 0, 8)))
        side = frame(self._menu, "pane")
        side.setProperty("edge", "right")
        side.setFixedWidth(168)
        done = row(STRETCH, Button("Done", self.accept, look="primary"), margins=(0, 8, 24, 16))
        self.setLayout(row(side, column(self._pages, done, spacing=0), spacing=0))
        self._tabs.idClicked.connect(self._pages.setCurrentIndex)
        transfer.started.connect(self.accept)
        next(tab for tab in self._tabs.buttons() if tab.text() == page).click()
        self.setFocus()

    def _add_page(self, title: str, glyph: str, parts: list[Part]) -> None:
        tab = Button(title, None, glyph, "row")
        tab.setCheckable(True)
        self._tabs.addButton(tab, self._pages.count())
        self._menu.addWidget(tab)
        page = column(label(title, "title"), *parts, STRETCH, spacing=20, margins=(24, 24, 24, 8))
        self._pages.addWidget(scrolling(page))

    def _general(self, worker: Worker) -> list[Part]:
        self.preferences = Form(Preferences, explained=True)
        self.preferences.show_values(self._settings.current.preferences)
        self.preferences.changed.connect(self._change_preference)
        return [column(self.preferences, SavedStatesLine(worker))]

    def _change_preference(self, name: str, value: Any) -> None:
        preferences = replace(self._settings.current.preferences, **{name: value})
        self._settings.change(preferences=preferences)
        theme().apply(preferences)
        self._models.restart_idle_timer()

    def _model(self) -> list[Part]:
        models = self._models
        if models.remote:
            return [label("A remote model is set up on its own server.", "muted")]
        if not models.path:
            return [label("Choose a model first. Each keeps its own settings.", "muted")]
        words = (
            f"These are kept for {models.name}, and apply when it is next used. "
            "For GPUs and the context, click the chip beside the model's name."
        )
        pin = Switch("Keep loaded")
        pin.setChecked(models.model_settings.pinned)
        pin.toggled.connect(lambda on: models.change_settings(pinned=on))
        pin_words = column(
            label("Keep loaded"), label("However long it is idle.", "small"), spacing=2
        )
        names = set(LoadOptions.__struct_fields__) - PLACEMENT_FIELDS - {"template"}
        self.load_options = Form(LoadOptions, names, explained=True)
        self.load_options.show_values(models.model_settings.load)
        self.load_options.changed.connect(self._change_load_option)
        reset = Button("Reset all, GPUs and context too", self._reset_load_options, look="outline")
        return [
            label(words, "muted", wrap=True),
            row(pin_words, STRETCH, pin),
            self.load_options,
            _section(
                "Chat template",
                "How a chat becomes this model's prompt.",
                ("Show or change…", lambda: TemplateDialog(self, models).open()),
            ),
            row(reset, STRETCH),
        ]

    def _change_load_option(self, name: str, value: Any) -> None:
        self._models.change_settings(
            load=replace(self._models.model_settings.load, **{name: value})
        )

    def _reset_load_options(self) -> None:
        self._models.change_settings(load=LoadOptions())
        self.load_options.show_values(LoadOptions())

    def _folders(self, worker: Worker) -> list[Part]:
        self._models.library_changed.connect(self._show_places)
        self._show_places()
        mode = QFileDialog.FileMode.Directory
        add = partial(choose_paths, self, "Add a folder of models", self._models.add_place, mode)
        show = Button("Open the folder", lambda: _reveal(str(models_folder())), look="outline")
        found = (
            "Models kept by LM Studio, Jan, Ollama, GPT4All, llama.cpp and Hugging Face are found "
            "by themselves. Ingle reads them where they are, and never changes them."
        )
        return [
            column(
                label("Downloads"), FolderLine(self._models, worker), row(show, STRETCH), spacing=4
            ),
            _section("Other places", found, ("Add a folder…", add)),
            self._places,
        ]

    def _show_places(self) -> None:
        clear(self._places)
        for place in self._settings.current.model_places:
            name = ElidedLabel(place)
            name.setToolTip(tooltip(place))
            forget = partial(self._models.remove_place, place)
            remove = IconButton(f"Stop listing {place}", forget, "x", 28)
            self._places.addWidget(frame(row(name, STRETCH, remove)))

    def _chats(self) -> list[Part]:
        transfer = self._transfer
        return [
            _section(
                "Import",
                "From Ingle, ChatGPT, LM Studio, Jan or SillyTavern. Nothing is added twice.",
                ("From a file…", partial(transfer.ask_to_import, self, folder=False)),
                ("From a folder…", partial(transfer.ask_to_import, self, folder=True)),
            ),
            _section(
                "Export all chats",
                "JSON holds everything and imports again. Markdown is for reading.",
                ("As JSON…", partial(transfer.export, self, "json")),
                ("As Markdown…", partial(transfer.export, self, "markdown")),
            ),
            _section(
                "Backups",
                f"Ingle copies your chats once a day, and keeps the last {backups.KEPT} copies.",
                ("Open the folder", partial(_reveal, str(data_folder()))),
            ),
        ]
