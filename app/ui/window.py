"""The main window: three panes, and what ties them together."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from PySide6.QtCore import QSize, Qt, QTimer
from PySide6.QtGui import QCloseEvent, QKeyEvent, QKeySequence, QResizeEvent, QShortcut
from PySide6.QtWidgets import QDialog, QStackedWidget, QWidget

from app.chats.records import ScrollPosition
from app.chats.states import forget_deleted
from app.chats.store import ChatStore
from app.settings import SettingsStore
from app.storage import backups
from app.storage.database import Database, StorageError
from app.ui.chat.controller import ChatController
from app.ui.chat.view import ChatView
from app.ui.header import Header
from app.ui.kit.controls import Action
from app.ui.kit.feedback import Notice
from app.ui.kit.layout import centered, column, frame, row
from app.ui.kit.theme import theme
from app.ui.models.controller import ModelController
from app.ui.models.gpu_notice import GpuNotice
from app.ui.models.page import ModelsPage
from app.ui.offload.dialog import OffloadDialog
from app.ui.panel.view import ChatPanel
from app.ui.remote.consent import ask_to_send
from app.ui.rich_text.highlight import warm_up
from app.ui.serving.controller import ServerController
from app.ui.settings.dialog import SettingsDialog
from app.ui.settings.model_text import ask_for_pre_tokenizer
from app.ui.sidebar.view import Sidebar
from app.ui.transfer import Transfer
from app.ui.worker import Worker
from core.errors import DeviceError, IngleError

_WIDTH_FOR_BOTH_PANES = 1100
_AFTER_FIRST_PAINT_MILLISECONDS = 100
_SECONDS_TO_SAVE_A_STATE = 2
_BACKUP_CHECK_MILLISECONDS = 3_600_000


class MainWindow(QWidget):
    def __init__(self, database: Database) -> None:
        super().__init__()
        self.settings = SettingsStore(database)
        theme().apply(self.settings.current.preferences)
        self.store = ChatStore(database)
        with suppress(StorageError):  # Chats on a full disk can still be read and exported.
            self.store.mark_interrupted()
        self.worker = Worker(self)
        self.models = ModelController(self, self.settings, self.worker)
        self.chats = ChatController(self, self.store, self.models)
        self.serving = ServerController(self, self.models, self.worker)
        self.notice = Notice(closable=True)
        self.gpu_notice = GpuNotice(self.models)
        self.transfer = Transfer(self, self.store, self.worker, self.notice)
        self.sidebar = Sidebar(self.chats, self.transfer)
        self.header = Header(self.models)
        self.chat = ChatView(self.chats, self.worker)
        self.models_page = ModelsPage(self.models, self.worker)
        self.panel = ChatPanel(self.chats)
        self._panel_first = False
        self._lay_out()
        self._connect()
        self._add_shortcuts()
        self._show_page(in_chat=bool(self.models.name or self.chats.chat.tree))
        QTimer.singleShot(_AFTER_FIRST_PAINT_MILLISECONDS, self, self._start_background_work)

    def _lay_out(self) -> None:
        self.setWindowTitle("Ingle")
        self.setMinimumSize(900, 600)
        self._pages = QStackedWidget()
        self._pages.addWidget(self.models_page)
        self._pages.addWidget(self.chat)
        notices = centered(frame(column(self.gpu_notice, self.notice)))
        middle = column(self.header, notices, self._pages, spacing=0)
        middle.setStretch(2, 1)
        self.setLayout(row(self.sidebar, middle, self.panel, spacing=0))
        if not self.restoreGeometry(self.settings.current.layout.geometry):
            self.resize(QSize(1200, 800).boundedTo(self.screen().availableSize() * 0.92))

    def _connect(self) -> None:
        self.sidebar.chat_chosen.connect(self.open_chat)
        self.sidebar.models_button.clicked.connect(self.show_models)
        self.sidebar.settings_button.clicked.connect(self.open_settings)
        self.header.sidebar_button.clicked.connect(self.toggle_sidebar)
        self.header.panel_button.clicked.connect(self.toggle_panel)
        self.header.models_wanted.connect(self.show_models)
        self.header.chip.clicked.connect(self.open_offload)
        self.models_page.picked.connect(self.show_chat)
        self.transfer.deleted.connect(self._forget_states)
        self.chats.model_wanted.connect(self.show_models)
        self.chats.consent_wanted.connect(partial(ask_to_send, self))
        self.models.load_failed.connect(self._show_load_failure)
        self.models.noticed.connect(self.chat.model_notice.say)

    def _add_shortcuts(self) -> None:
        shortcuts: dict[str, Action] = {
            "Ctrl+N": lambda: self.open_chat(None),
            "Ctrl+F": self._search,
            "Ctrl+L": self.header.open_picker,
            "Ctrl+O": self.chat.composer.choose_files,
            "Ctrl+B": self.toggle_sidebar,
            "Ctrl+.": self.toggle_panel,
            "Ctrl+,": self.open_settings,
            "Ctrl+Q": self.close,
            "Alt+Up": lambda: self.chat.transcript.focus_message(-1),
            "Alt+Down": lambda: self.chat.transcript.focus_message(1),
        }
        for keys, action in shortcuts.items():
            QShortcut(QKeySequence(keys), self).activated.connect(action)

    def _start_background_work(self) -> None:
        self.models.rescan()
        self.worker.run(warm_up)
        self.serving.resume(self._show_server_failure)
        self._forget_states()
        self._back_up()
        timer = QTimer(self, interval=_BACKUP_CHECK_MILLISECONDS)
        timer.timeout.connect(self._back_up)
        timer.start()

    def _forget_states(self) -> None:
        self.worker.run(partial(forget_deleted, self.store, self.models.host))

    def _back_up(self) -> None:
        back_up = partial(backups.back_up_if_due, self.store.database.path)
        self.worker.run(back_up, failed=self.notice.report)

    def open_chat(self, chat_id: str | None, message_id: str | None = None) -> None:
        self.chats.open(chat_id, message_id)
        self.show_chat()
        if message_id:
            self.chat.transcript.go_to(ScrollPosition(message_id, -16))

    def open_model(self, path: Path) -> None:
        self.models.open_file(path)
        self.open_chat(None)

    def come_forward(self, model: Path | None) -> None:
        """Ingle was started again."""
        self.setWindowState(self.windowState() & ~Qt.WindowState.WindowMinimized)
        self.raise_()
        self.activateWindow()
        if model:
            self.open_model(model)

    def show_chat(self) -> None:
        self._show_page(in_chat=True)

    def show_models(self) -> None:
        self._show_page(in_chat=False)
        self.models.rescan()

    def open_settings(self) -> None:
        self._open_settings_at("General")

    def _open_settings_at(self, page: str) -> None:
        SettingsDialog(self, self.models, self.transfer, self.serving, self.worker, page).open()

    def open_offload(self) -> None:
        if self.models.remote:
            self._open_settings_at("Remote models")
        else:
            OffloadDialog(self, self.models, self.worker).open()

    def _show_server_failure(self, error: IngleError) -> None:
        steps: dict[str, Action] = {"Settings": partial(self._open_settings_at, "API server")}
        self.notice.say(f"The API server did not start. {error}", steps, problem=True)

    def toggle_sidebar(self) -> None:
        self._panel_first = False
        self.settings.change_layout(sidebar=self.sidebar.isHidden())
        self._fit_panes()

    def toggle_panel(self) -> None:
        self._panel_first = True
        self.settings.change_layout(panel=self.panel.isHidden())
        self._fit_panes()

    def _search(self) -> None:
        if self.sidebar.isHidden():
            self.toggle_sidebar()
        self.sidebar.search.setFocus()
        self.sidebar.search.selectAll()

    def _show_page(self, in_chat: bool) -> None:
        self._pages.setCurrentIndex(in_chat)
        self.header.set_in_chat(in_chat)
        self.sidebar.mark(in_chat)
        self._fit_panes()
        (self.chat.composer.box if in_chat else self.models_page).setFocus()

    def _fit_panes(self) -> None:
        """In a narrow window, the pane that was asked for last has the room."""
        layout = self.settings.current.layout
        panel = layout.panel and self._pages.currentWidget() is self.chat
        crowded = panel and layout.sidebar and self.width() < _WIDTH_FOR_BOTH_PANES
        self.sidebar.setVisible(layout.sidebar and not (crowded and self._panel_first))
        self.panel.setVisible(panel and not (crowded and not self._panel_first))

    def _show_load_failure(self, error: IngleError) -> None:
        def choose() -> None:
            self.chat.model_notice.say("")
            self.header.open_picker()

        steps: dict[str, Action] = {"Choose a model": choose}
        if isinstance(error, DeviceError):
            steps = {"Change where it runs": self.open_offload}
        elif "Pre-tokenizer setting" in str(error):
            steps = {"Choose a pre-tokenizer": partial(ask_for_pre_tokenizer, self, self.models)}
        elif self.chats.reply:
            return  # The reply that was waiting for this load reports the failure itself.
        self.chat.model_notice.say(str(error), steps, problem=True)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            self.chats.stop()
        else:
            super().keyPressEvent(event)

    def focusNextPrevChild(self, forward: bool) -> bool:
        self.chat.transcript.order_tabs()
        return super().focusNextPrevChild(forward)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._fit_panes()

    def closeEvent(self, event: QCloseEvent) -> None:
        self.chats.stop_all()
        self.models_page.cancel_downloads()
        self.transfer.stop()
        for dialog in self.findChildren(QDialog):
            dialog.reject()
        self.serving.close()
        if self.models.host.loaded:
            self.hide()
            self.models.host.wait_for_queue(_SECONDS_TO_SAVE_A_STATE)
        self.models.unload()
        self.worker.close()
        # A task that had not yet seen the stop may have started another engine.
        self.models.host.unload()
        with suppress(StorageError):  # A full disk must not keep the window from closing.
            self.chat.save_draft()
            self.settings.change_layout(geometry=self.saveGeometry().data())
