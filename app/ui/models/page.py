"""The first run, and the Models page after it."""

from pathlib import Path

from PySide6.QtCore import QUrl, Signal
from PySide6.QtGui import QDesktopServices, QShowEvent
from PySide6.QtWidgets import QFileDialog, QFrame, QWidget

from app.models.starters import Starter, recommend, starters
from app.stop import Stop
from app.ui.kit.controls import Button, label, logo
from app.ui.kit.dialogs import choose_paths
from app.ui.kit.feedback import Notice, ProgressLine
from app.ui.kit.layout import STRETCH, centered, column, frame, row, scrolling, set_state
from app.ui.models.controller import ModelController
from app.ui.models.picker import ModelList, ask_for_model_file
from app.ui.worker import Worker
from app.wording import size_in_words
from core.errors import Cancelled, IngleError
from core.protocol import Progress

_MORE_MODELS = "https://huggingface.co/models?library=gguf&pipeline_tag=text-generation"


class StarterCard(QFrame):
    ready = Signal(Path)

    def __init__(self, starter: Starter, worker: Worker) -> None:
        super().__init__()
        self.setObjectName("card")
        self.starter = starter
        self._worker = worker
        self._stop: Stop | None = None
        self._recommended = False
        self._badge = label("Recommended", "badge")
        self._size = label(size_in_words(starter.download_bytes), "muted")
        self.button = Button("", self._act, look="outline")
        self.button.setFixedWidth(104)
        self.progress = ProgressLine()
        self.notice = Notice()
        title = row(label(starter.name, "strong"), self._badge, STRETCH)
        if starter.trial:
            title.insertWidget(1, label("Quick trial", "small"))
        words = column(title, label(starter.description, "muted", wrap=True), spacing=4)
        top = row(words, self._size, self.button, spacing=16)
        top.setStretch(0, 1)
        self.setLayout(
            column(top, self.progress, self.notice, spacing=12, margins=(20, 14, 16, 14))
        )
        self.refresh()

    def recommend(self, recommended: bool) -> None:
        self._recommended = recommended
        self.refresh()

    def refresh(self) -> None:
        here = self.starter.path.exists()
        verb = "Cancel" if self._stop else "Chat" if here else "Download"
        self.button.set_text(verb)
        self.button.setAccessibleName(f"{verb}: {self.starter.name}")
        self._size.setHidden(here)
        self._badge.setVisible(self._recommended)
        set_state(self, "recommended", self._recommended)
        primary = self._recommended and not self._stop
        set_state(self.button, "look", "primary" if primary else "outline")

    def cancel(self) -> None:
        if self._stop:
            self._stop.request()

    def _act(self) -> None:
        if self._stop:
            self.cancel()
        elif self.starter.path.exists():
            self.ready.emit(self.starter.path)
        else:
            self._download()

    def _download(self) -> None:
        stop = self._stop = Stop()

        def report(stage: str, done: int, total: int) -> None:
            stop.check()
            self._worker.post(lambda: self.progress.show_progress(Progress(stage, done, total)))

        self.notice.say("")
        self.progress.show_progress(Progress("Starting", 0, 0))
        self.refresh()
        self._worker.run(lambda: self.starter.install(report), self._finish, self._finish)

    def _finish(self, outcome: Path | Exception) -> None:
        self._stop = None
        self.progress.show_progress(None)
        self.refresh()
        if isinstance(outcome, Path):
            self.ready.emit(outcome)
        elif isinstance(outcome, IngleError):
            self.notice.say(str(outcome), {"Try again": self._download}, problem=True)
        elif not isinstance(outcome, Cancelled):
            raise outcome


class ModelsPage(QWidget):
    picked = Signal()

    def __init__(self, models: ModelController, worker: Worker) -> None:
        super().__init__()
        self._models = models
        self._title = label(look="display")
        self.local = ModelList(models, always_search=False)
        self.cards = [StarterCard(starter, worker) for starter in starters()]
        subtitle = "Choose a model. It runs on this computer, and your chats stay here."
        heading = column(self._title, label(subtitle, "lead", wrap=True), spacing=2)
        top = row(logo(56), heading, spacing=16)
        top.setStretch(1, 1)
        content = column(
            top,
            16,
            row(
                label("On this computer", "section"),
                STRETCH,
                Button("Open a file…", self._open_file, "file", "quiet"),
                Button("Add a folder…", self._add_folder, "folder-simple-plus", "quiet"),
                spacing=0,
            ),
            frame(column(self.local, margins=(8, 8, 8, 8)), "card"),
            16,
            row(
                label("Download", "section"),
                STRETCH,
                Button("More on Hugging Face", self._browse, "arrow-square-out", "quiet"),
            ),
            *self.cards,
        )
        page = column(STRETCH, centered(frame(content), 680), STRETCH, margins=(0, 0, 0, 48))
        self.setLayout(column(scrolling(page)))
        self.local.picked.connect(self.picked)
        for card in self.cards:
            card.ready.connect(self._use_starter)
        models.library_changed.connect(self._recommend)
        self._recommend()

    def cancel_downloads(self) -> None:
        for card in self.cards:
            card.cancel()

    def showEvent(self, event: QShowEvent) -> None:
        self._title.setText("Models" if self._models.path else "Welcome to Ingle")

    def _recommend(self) -> None:
        best = recommend(self._models.library.machine) if self._models.library else None
        for card in self.cards:
            card.recommend(card.starter == best)

    def _use_starter(self, path: Path) -> None:
        self._models.rescan()
        # A download that ends behind a chat must not change that chat's model.
        if self.isVisible() or not self._models.path:
            self._models.select(path)
            self.picked.emit()
        else:
            self._models.noticed.emit(f"{path.stem} is downloaded, and is in the model picker.")

    def _open_file(self) -> None:
        ask_for_model_file(self, self._models, self.picked.emit)

    def _add_folder(self) -> None:
        mode = QFileDialog.FileMode.Directory
        choose_paths(self, "Add a folder of models", self._models.add_place, mode)

    def _browse(self) -> None:
        QDesktopServices.openUrl(QUrl(_MORE_MODELS))
