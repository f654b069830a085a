"""The settings of the API server."""

from typing import Any

from msgspec.structs import replace
from PySide6.QtCore import QSignalBlocker, QTimer
from PySide6.QtGui import QGuiApplication, QHideEvent
from PySide6.QtWidgets import QWidget

from app.api.options import DEFAULT_HOST, DEFAULT_PORT, DEFAULT_QUEUE, Serving
from app.ui.kit.controls import Action, Button, Switch, label
from app.ui.kit.feedback import Notice
from app.ui.kit.form import Form, TextField
from app.ui.kit.layout import STRETCH, column, row
from app.ui.kit.list_fields import LinesField
from app.ui.serving.controller import ServerController
from app.ui.worker import Worker

_TYPING_MILLISECONDS = 1000
_WORDS = "Lets programs such as SillyTavern use your model, with OpenAI's or KoboldCpp's API."


def _copy(text: str) -> None:
    QGuiApplication.clipboard().setText(text)


class ServerPanel(QWidget):
    def __init__(self, serving: ServerController, worker: Worker) -> None:
        super().__init__()
        self._serving = serving
        self._options = serving.settings.current.server
        self.switch = Switch("Serve other programs")
        self.status = Notice()
        self.form = Form(Serving, explained=True)
        self._key_words = label(look="small", wrap=True)
        self._make = Button("", serving.make_key, look="outline")
        self._copy = Button(
            "Copy key",
            lambda: worker.run(serving.read_key, _copy, serving.report),
            "copy",
            "outline",
        )
        self._remove = Button("Remove key", serving.remove_key, look="outline")
        words = column(label("Serve other programs"), label(_WORDS, "small", wrap=True), spacing=2)
        top = row(words, self.switch)
        top.setStretch(0, 1)
        buttons = row(self._copy, self._make, self._remove, STRETCH)
        key = column(label("Key"), self._key_words, 6, buttons, spacing=2)
        self.setLayout(column(top, self.status, key, self.form, spacing=20))
        self._prepare_form()
        # A list is reported at each key, and each change restarts the server.
        self._pause = QTimer(self, singleShot=True, interval=_TYPING_MILLISECONDS)
        self._pause.timeout.connect(self._apply)
        self.switch.toggled.connect(serving.switch)
        serving.changed.connect(self._show)
        self._show()

    def _prepare_form(self) -> None:
        usual = {"host": DEFAULT_HOST, "port": DEFAULT_PORT, "queue": DEFAULT_QUEUE}
        for name, field in self.form.fields.items():
            if isinstance(field, TextField):
                field.box.setPlaceholderText(str(usual[name]))
            elif isinstance(field, LinesField):
                field.box.setPlaceholderText("One on each line")
                field.box.setFixedHeight(60)
        self.form.show_values(self._options)
        self.form.changed.connect(self._change)

    def _change(self, name: str, value: Any) -> None:
        self._options = replace(self._options, **{name: value})
        if isinstance(value, tuple):
            self._pause.start()
        else:
            self._apply()

    def _apply(self) -> None:
        self._pause.stop()
        self._serving.change_options(self._options)

    def hideEvent(self, event: QHideEvent) -> None:
        self._apply()

    def _show(self) -> None:
        settings = self._serving.settings.current
        with QSignalBlocker(self.switch):
            self.switch.setChecked(settings.server_on)
        has_key = settings.server_has_key
        self._key_words.setText(
            "Every request must carry it. It is kept in this computer's keyring."
            if has_key
            else "Without one, any program on this computer may use the server."
        )
        self._make.set_text("Make a new key" if has_key else "Make a key")
        self._make.setAccessibleName(self._make.text())
        self._copy.setVisible(has_key)
        self._remove.setVisible(has_key)
        self._show_status(settings.server_on, bool(settings.last_model))

    def _show_status(self, on: bool, has_model: bool) -> None:
        server = self._serving.server
        if self._serving.problem:
            steps: dict[str, Action] = {"Try again": self._serving.apply} if on else {}
            self.status.say(str(self._serving.problem), steps, problem=True)
        elif on and server:
            reach = "Its traffic is not encrypted." if server.exposed else "For this computer only."
            model = "" if has_model else " Choose a model for it to serve."
            address = f"{server.url}/v1"
            copy: dict[str, Action] = {"Copy address": lambda: _copy(address)}
            self.status.say(f"Serving at {address}\n{reach}{model}", copy)
        else:
            self.status.say("Starting…" if on else "")
