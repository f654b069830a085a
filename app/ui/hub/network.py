"""The network settings: which hub, and the token for it."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLineEdit, QWidget
from shiboken6 import isValid

from app.hub import access
from app.hub.names import printable
from app.settings import Network, SettingsStore
from app.ui.kit.controls import Action, Button, label
from app.ui.kit.dialogs import Dialog
from app.ui.kit.feedback import Notice
from app.ui.kit.form import Form, TextField
from app.ui.kit.layout import STRETCH, column, row
from app.ui.worker import Worker
from core.errors import AccessError, IngleError

_TOKEN_WORDS = (
    "Only gated and private models need one. Make a read token in your Hugging Face account's "
    "settings. It is kept in this computer's keyring, and sent only to the hub it was saved for."
)
_PRIVACY_WORDS = (
    "Ingle goes online only when you search or download, through the system's proxy if there is "
    "one. A chat is sent only to a remote model that you have added and chosen."
)


class NetworkPanel(QWidget):
    def __init__(self, settings: SettingsStore, worker: Worker) -> None:
        super().__init__()
        self._settings = settings
        self._worker = worker
        self.form = Form(Network, unset="Hugging Face", explained=True)
        address = self.form.fields["hub_address"]
        assert isinstance(address, TextField)
        address.box.setFixedWidth(224)
        address.box.setAlignment(Qt.AlignmentFlag.AlignLeft)
        self.token = QLineEdit()
        self.token.setAccessibleName("Access token")
        self.token.setEchoMode(QLineEdit.EchoMode.Password)
        self._remove = Button("Remove", self._remove_token, look="outline")
        self.notice = Notice()
        token = column(
            label("Access token"),
            label(_TOKEN_WORDS, "small", wrap=True),
            6,
            row(self.token, Button("Save", self._save_token, look="outline"), self._remove),
            spacing=2,
        )
        privacy = label(_PRIVACY_WORDS, "small", wrap=True)
        self.setLayout(column(token, self.form, self.notice, privacy, spacing=20))
        self.form.changed.connect(self._change_address)
        self.token.editingFinished.connect(self._save_token)
        self._show()

    def _show(self) -> None:
        settings = self._settings.current
        saved = access.hub_address(settings) in settings.hubs_with_tokens
        self.form.show_values(settings.network)
        self.token.setPlaceholderText("A token is saved" if saved else "Paste a token")
        self._remove.setHidden(not saved)

    def _change_address(self, name: str, typed: str | None) -> None:
        try:
            address = access.checked_address(typed)
            network = replace(self._settings.current.network, hub_address=address)
            self._settings.change(network=network)
            self.notice.say("")
        except IngleError as error:
            self.notice.report(error)
        self._show()

    def _save_token(self) -> None:
        if token := self.token.text().strip():
            self.token.setText("")  # Unlike `clear`, this cannot be undone.
            self._use_keyring(partial(access.save_token, token=token), saved=True)

    def _remove_token(self) -> None:
        self._use_keyring(access.remove_token, saved=False)

    def _use_keyring(self, change: Callable[[str], None], saved: bool) -> None:
        """The keyring may ask for its password, and the panel may be closed meanwhile."""
        address = access.hub_address(self._settings.current)

        def changed(_: None) -> None:
            hubs = set(self._settings.current.hubs_with_tokens)
            hubs = hubs | {address} if saved else hubs - {address}
            self._settings.change(hubs_with_tokens=tuple(sorted(hubs)))
            if isValid(self):
                self.notice.say("The token is saved." if saved else "The token is removed.")
                self._show()

        def failed(error: Exception) -> None:
            if not isValid(self):
                raise error  # The window shows it.
            self.notice.report(error)

        self._worker.run(partial(change, address), changed, failed)


def report_failure(
    notice: Notice, error: Exception, again: Action, settings: SettingsStore, worker: Worker
) -> None:
    def open_settings() -> None:
        panel = NetworkPanel(settings, worker)
        dialog = Dialog(notice.window(), "Network", panel, STRETCH, accept="Done", dismiss="")
        dialog.setMinimumSize(560, 440)
        dialog.open()

    if not isinstance(error, IngleError):
        raise error
    steps: dict[str, Action] = {"Token…": open_settings} if isinstance(error, AccessError) else {}
    notice.say(printable(str(error)), steps | {"Try again": again}, problem=True)
