"""The searchable list of models."""

from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from app.models.library import LibraryModel
from app.remote.servers import RemoteModel
from app.ui.kit.controls import Action, Button, SearchField, label
from app.ui.kit.dialogs import Popup, choose_paths
from app.ui.kit.layout import STRETCH, column, row
from app.ui.kit.row_list import Row, RowList
from app.ui.models.controller import ModelController
from core.errors import ModelFileError

VERDICT_COLORS = {"fits on GPU": "good", "too large": "danger", "cannot run": "danger"}
_VISIBLE_ROWS = 6


def ask_for_model_file(parent: QWidget, models: ModelController, then: Action = bool) -> None:
    def open_file(path: Path) -> None:
        models.open_file(path)
        then()

    choose_paths(parent, "Open a model", open_file, kinds="GGUF models (*.gguf);;All files (*)")


def _row(model: LibraryModel) -> Row:
    problem = model.summary.problem
    return Row(
        str(model.path),
        model.name,
        problem or model.facts,
        badge=model.verdict,
        badge_color=VERDICT_COLORS.get(model.verdict, "muted"),
        dimmed=bool(problem),
        hint="\n".join(filter(None, (problem, str(model.path)))),
    )


def _remote_row(model: RemoteModel) -> Row:
    key = " ".join(model.key)
    return Row(key, model.title, f"On {model.server.host}", "remote", "accent", hint=key)


class ModelList(QWidget):
    picked = Signal()

    def __init__(self, models: ModelController, always_search: bool) -> None:
        super().__init__()
        self._models = models
        self._always_search = always_search
        self.search = SearchField("Search models")
        self.list = RowList("Models")
        self._note = label(look="muted", wrap=True)
        self._note.setContentsMargins(12, 12, 12, 12)
        self.setLayout(column(self.search, self.list, self._note))
        self.search.textChanged.connect(self._refresh)
        self.search.returnPressed.connect(self._pick_first)
        self.list.chosen.connect(self._pick)
        models.library_changed.connect(self._refresh)
        models.changed.connect(self._mark)
        self._refresh()

    def _refresh(self) -> None:
        library = self._models.library
        everything = library.models if library else []
        words = self.search.text().casefold().split()
        rows = [
            _row(model)
            for model in everything
            if all(w in f"{model.name} {model.path.name} {model.facts}".casefold() for w in words)
        ]
        self._remote = {_remote_row(model): model for model in self._models.remote_models}
        rows += [each for each in self._remote if all(w in each.key.casefold() for w in words)]
        self.list.set_rows(rows)
        self.list.setFixedHeight(sum(each.height for each in rows[:_VISIBLE_ROWS]))
        self.list.setVisible(bool(rows))
        self.search.setVisible(
            self._always_search or len(everything) + len(self._remote) > _VISIBLE_ROWS
        )
        if not library:
            self._note.setText("Looking for models…")
        elif not (everything or self._remote):
            self._note.setText(
                "None yet. Ingle also finds the models of LM Studio, Jan, Ollama and GPT4All."
            )
        else:
            self._note.setText("No model matches.")
        self._note.setVisible(not rows)
        self._mark()

    def _mark(self) -> None:
        remote = self._models.remote
        self.list.mark(_remote_row(remote).key if remote else str(self._models.path))

    def _pick_first(self) -> None:
        if self.list.rows:
            self._pick(self.list.rows[0])

    def _pick(self, chosen: Row) -> None:
        if chosen.dimmed:
            self._models.load_failed.emit(ModelFileError(chosen.detail))
        elif chosen in self._remote:
            self._models.select_remote(self._remote[chosen])
        else:
            self._models.select(Path(chosen.key))
        self.picked.emit()


class ModelPicker(Popup):
    def __init__(self, parent: QWidget, models: ModelController, get_models: Action) -> None:
        super().__init__(parent, "Choose a model")
        self.models = ModelList(models, always_search=True)
        unload = Button("Unload", models.unload, "eject-simple")
        unload.setEnabled(models.host.engine_pid is not None)
        buttons = (
            Button("Get models", get_models, "download-simple"),
            Button("Open a file…", lambda: ask_for_model_file(parent, models), "folder-open"),
            unload,
        )
        for button in buttons:
            button.clicked.connect(self.close)
        self.models.picked.connect(self.close)
        footer = row(*buttons[:2], STRETCH, unload, spacing=0)
        self.set_content(column(self.models, footer, margins=(8, 8, 8, 8)), 480)
        self.models.search.setFocus()
        models.rescan()
