"""The settings page where servers are added and removed."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace
from PySide6.QtWidgets import QLineEdit, QWidget
from shiboken6 import isValid

from app import keys
from app.remote.servers import RemoteServer, checked_address
from app.ui.kit.controls import Button, ElidedLabel, Glyph, IconButton, label
from app.ui.kit.feedback import Notice
from app.ui.kit.layout import STRETCH, clear, column, frame, row
from app.ui.models.controller import ModelController
from app.ui.worker import Worker
from app.wording import plural
from core.errors import IngleError

_WORDS = (
    "Chat with the models of a bigger machine: vLLM, SGLang, llama-server, another Ingle, or any "
    "server with OpenAI's API. Nothing of a chat goes there until you send it."
)
_IN_THE_OPEN = "This address is not encrypted: others on the network could read the key and chats."


def _connected(server: RemoteServer, key: str | None) -> RemoteServer:
    """A key is saved once the server has taken it. Without one, the one saved before is used."""
    from app.remote.client import list_models, stored_key

    if key:
        keys.require_plain(key)
    models = list_models(server, key or stored_key(server))
    if key:
        keys.save(server.key_name, key)
    return replace(server, has_key=server.has_key or bool(key), models=models)


class RemotePanel(QWidget):
    def __init__(self, models: ModelController, worker: Worker) -> None:
        super().__init__()
        self._models = models
        self._worker = worker
        self.address, self.key = QLineEdit(), QLineEdit()
        self.address.setAccessibleName("Server address")
        self.address.setPlaceholderText("Address, such as http://192.168.1.20:8000")
        self.key.setAccessibleName("Server key")
        self.key.setPlaceholderText("Key, if it needs one")
        self.key.setEchoMode(QLineEdit.EchoMode.Password)
        self._add = Button("Add server", self._add_typed, look="outline")
        self._warning = label(_IN_THE_OPEN, "small", wrap=True)
        self.notice = Notice()
        self._servers = column()
        adding = column(
            label("Add a server"), self.address, row(self.key, self._add), self._warning
        )
        parts = (label(_WORDS, "muted", wrap=True), self._servers, adding, self.notice)
        self.setLayout(column(*parts, spacing=20))
        for field in (self.address, self.key):
            field.returnPressed.connect(self._add.click)
        self.address.textChanged.connect(self._warn)
        self._warn()
        self._show()

    def _typed_server(self) -> RemoteServer:
        address = checked_address(self.address.text())
        known = self._models.settings.current.remote_servers
        return next((each for each in known if each.address == address), RemoteServer(address))

    def _warn(self) -> None:
        try:
            self._warning.setVisible(self._typed_server().can_be_overheard)
        except IngleError:
            self._warning.hide()

    def _show(self) -> None:
        clear(self._servers)
        for server in self._models.settings.current.remote_servers:
            facts = plural(len(server.models), "model") + (" · with a key" * server.has_key)
            words = column(ElidedLabel(server.address), label(facts, "small"), spacing=2)
            refresh = partial(self._connect, server, None)
            line = row(
                Glyph("cloud"),
                words,
                STRETCH,
                IconButton(f"Refresh the models of {server.host}", refresh, "arrow-clockwise"),
                IconButton(f"Remove {server.host}", partial(self._remove, server), "trash"),
                spacing=12,
                margins=(16, 10, 8, 10),
            )
            self._servers.addWidget(frame(line, "card"))

    def _add_typed(self) -> None:
        try:
            self._connect(self._typed_server(), self.key.text().strip() or None, typed=True)
        except IngleError as error:
            self.notice.report(error)

    def _connect(self, server: RemoteServer, key: str | None, typed: bool = False) -> None:
        def connected(found: RemoteServer) -> str:
            self._models.put_server(found)
            if typed and isValid(self):
                self.address.setText("")
                self.key.setText("")
            return f"The model picker now has {plural(len(found.models), 'model')} of {found.host}."

        self.notice.say(f"Asking {server.host} for its models…")
        self._run(partial(_connected, server, key), connected)

    def _remove(self, server: RemoteServer) -> None:
        def forget_key() -> RemoteServer:
            if server.has_key:
                keys.remove(server.key_name)
            return server

        self._models.remove_server(server)
        self._run(forget_key, lambda _: "")

    def _run(self, work: Callable[[], RemoteServer], done: Callable[[RemoteServer], str]) -> None:
        """The panel may be closed meanwhile."""

        def end(outcome: RemoteServer | Exception) -> None:
            words = "" if isinstance(outcome, Exception) else done(outcome)
            if isValid(self):
                self.setEnabled(True)
                self._show()
                if isinstance(outcome, Exception):
                    self.notice.report(outcome)
                else:
                    self.notice.say(words)
            elif isinstance(outcome, Exception):
                raise outcome  # The window shows it.

        self.setEnabled(False)
        self._worker.run(work, end, end)
