"""Keeps the API server running as the settings say, on the window's own engine."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Signal

from app import keys
from app.api.options import Serving
from app.model_host import ModelChoice
from app.ui.models.controller import ModelController
from app.ui.worker import Worker
from core.errors import IngleError

if TYPE_CHECKING:
    from app.api.jobs import Served
    from app.api.server import ApiServer

_KEY_NAME = "API server"


class ServerController(QObject):
    changed = Signal()

    def __init__(self, parent: QObject, models: ModelController, worker: Worker) -> None:
        super().__init__(parent)
        self.models = models
        self.settings = models.settings
        self.server: ApiServer | None = None
        self.problem: IngleError | None = None
        self._worker = worker
        self._changing = threading.Lock()
        self._closed = False

    def resume(self, failed: Callable[[IngleError], object]) -> None:
        """Start it if it was left on. No panel is open to show why that fails."""

        def end(outcome: Exception | None) -> None:
            self.report(outcome)
            if self.problem:
                failed(self.problem)

        if self.settings.current.server_on:
            self._worker.run(self._restart, end, end)

    def switch(self, on: bool) -> None:
        self.settings.change(server_on=on)
        self.apply()

    def change_options(self, options: Serving) -> None:
        if options != self.settings.current.server:
            self.settings.change(server=options)
            self.apply()

    def apply(self) -> None:
        self.problem = None
        self._worker.run(self._restart, self.report, self.report)
        self.changed.emit()

    def read_key(self) -> str:
        """Blocks. Without the key, the server must not start open to all."""
        if key := keys.read(_KEY_NAME):
            return key
        raise IngleError("The server's key is no longer in the keyring. Make a new one.")

    def make_key(self) -> None:
        save = partial(keys.save, _KEY_NAME, f"ingle-{secrets.token_urlsafe(24)}")
        self._worker.run(save, lambda _: self._note_key(True), self.report)

    def remove_key(self) -> None:
        remove = partial(keys.remove, _KEY_NAME)
        self._worker.run(remove, lambda _: self._note_key(False), self.report)

    def close(self) -> None:
        self._closed = True
        if server := self.server:
            server.close()

    def _note_key(self, has_key: bool) -> None:
        self.settings.change(server_has_key=has_key)
        self.apply()

    def _served(self) -> Served | None:
        """The last local model, also while a remote one is chosen."""
        from app.api.jobs import Served

        settings = self.settings.current
        if not settings.last_model:
            return None
        path = Path(settings.last_model)
        own = settings.for_model(path)
        return Served(ModelChoice(path, own.load), own.sampling)

    def _restart(self) -> None:
        """Each call leaves the server as the latest settings have it, so their order is free."""
        from app.api.server import ApiServer

        with self._changing:
            server, self.server = self.server, None
            if server:
                server.close()
            settings = self.settings.current
            if settings.server_on and not self._closed:
                key = self.read_key() if settings.server_has_key else None
                self.server = ApiServer(self.models.host, self._served, settings.server, key)
                if self._closed:
                    self.server.close()

    def report(self, outcome: Exception | None) -> None:
        if not isinstance(outcome, IngleError | None):
            raise outcome
        self.problem = outcome
        self.models.set_serving(self.server is not None)
        self.changed.emit()
