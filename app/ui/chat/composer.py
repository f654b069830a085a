"""The box in which the user writes."""

from pathlib import Path

from PySide6.QtCore import QMimeData, Qt, Signal
from PySide6.QtGui import QKeyEvent, QMouseEvent
from PySide6.QtWidgets import QApplication, QFileDialog, QFrame, QWidget

from app.ui.chat.attachment_tray import AttachmentTray
from app.ui.chat.message_parts import MessageBox
from app.ui.kit.controls import Button, IconButton, label
from app.ui.kit.dialogs import choose_paths
from app.ui.kit.layout import STRETCH, column, row, set_state
from app.ui.models.controller import ModelController
from app.ui.worker import Worker
from app.wording import context_in_short, count_in_short

PAGE_KEYS = (Qt.Key.Key_PageUp, Qt.Key.Key_PageDown)


def local_files(data: QMimeData) -> list[Path]:
    return [Path(url.toLocalFile()) for url in data.urls() if url.isLocalFile()]


class _DraftBox(MessageBox):
    def __init__(self, tray: AttachmentTray) -> None:
        super().__init__("Message", most_lines=8)
        self.setPlaceholderText("Write a message…")
        self._tray = tray

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in PAGE_KEYS and not self.verticalScrollBar().isVisible():
            event.ignore()
        else:
            super().keyPressEvent(event)

    def canInsertFromMimeData(self, data: QMimeData) -> bool:
        return bool(local_files(data)) or data.hasImage() or super().canInsertFromMimeData(data)

    def insertFromMimeData(self, data: QMimeData) -> None:
        if files := local_files(data):
            for path in files:
                self._tray.attach(path)
        elif data.hasText():
            self.insertPlainText(data.text())
            self.ensureCursorVisible()
        elif data.hasImage():
            self._tray.failed.emit("That is a picture, and models in Ingle see only text.")


class Composer(QFrame):
    submitted = Signal()
    stopped = Signal()

    def __init__(self, models: ModelController, worker: Worker) -> None:
        super().__init__()
        self.setObjectName("composer")
        self._busy = False
        self.tray = AttachmentTray(models, worker)
        self.box = _DraftBox(self.tray)
        self.meter = label(look="small")
        self.meter.setToolTip("Tokens in use, of those that the context holds")
        self.button = IconButton("Send", self._press, "arrow-up-bold", 32, "send")
        attach = IconButton("Attach files (Ctrl+O)", self.choose_files, "paperclip")
        self.better = Button("Trial model: get a better one", None, "sparkle", "link")
        buttons = row(attach, self.better, STRETCH, self.meter, 8, self.button, spacing=4)
        text = row(self.box, margins=(4, 0, 0, 0))
        self.setLayout(column(self.tray, text, buttons, spacing=4, margins=(10, 12, 10, 10)))
        self.box.submitted.connect(self._submit)
        self.box.textChanged.connect(self._refresh)
        self.tray.counted.connect(self._refresh)
        application = QApplication.instance()
        assert isinstance(application, QApplication)
        application.focusChanged.connect(self._show_focus)
        self._refresh()

    @property
    def can_send(self) -> bool:
        has_content = bool(self.box.text.strip() or self.tray.attachments)
        return has_content and not self._busy and not self.tray.reading

    def set_busy(self, busy: bool) -> None:
        self._busy = busy
        self.button.set_meaning(
            *(("Stop (Esc)", "stop-fill") if busy else ("Send", "arrow-up-bold"))
        )
        self._refresh()

    def show_usage(self, used: int, context: int | None) -> None:
        self.meter.setText(
            f"{count_in_short(used)} / {context_in_short(context)}" if context else ""
        )

    def choose_files(self) -> None:
        choose_paths(self, "Attach files", self.tray.attach, QFileDialog.FileMode.ExistingFiles)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.box.setFocus(Qt.FocusReason.MouseFocusReason)

    def _show_focus(self, old: QWidget | None, new: QWidget | None) -> None:
        set_state(self, "active", new is self.box)

    def _refresh(self) -> None:
        self.button.setEnabled(self._busy or self.can_send)

    def _submit(self) -> None:
        if self.can_send:
            self.submitted.emit()

    def _press(self) -> None:
        if self._busy:
            self.stopped.emit()
        else:
            self._submit()
