"""The transcript and the composer of the open chat, and its draft."""

from functools import partial
from itertools import chain

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QDragEnterEvent, QDragLeaveEvent, QDropEvent, QKeyEvent
from PySide6.QtWidgets import QLabel, QStackedWidget, QWidget

from app.chats.records import Message
from app.chats.reply import text_for_model
from app.models.starters import is_trial
from app.ui.chat.composer import PAGE_KEYS, Composer, local_files
from app.ui.chat.controller import ChatController
from app.ui.chat.read_ahead import ReadAhead
from app.ui.chat.transcript import Transcript
from app.ui.kit.controls import Action, label, logo
from app.ui.kit.feedback import Notice, announce
from app.ui.kit.layout import STRETCH, centered, column, frame, set_state
from app.ui.worker import Worker

_DRAFT_MILLISECONDS = 500
_CHARACTERS_A_TOKEN = 3
_NEARLY_FULL = 0.9
_SHARE_FOR_FILES = 0.7


def _greeting(promise: QLabel) -> QWidget:
    parts = (
        logo(48),
        label("What is on your mind?", "display"),
        promise,
    )
    for part in parts:
        part.setAlignment(Qt.AlignmentFlag.AlignCenter)
    return frame(column(STRETCH, parts[0], 8, *parts[1:], STRETCH))


class ChatView(QWidget):
    def __init__(self, chats: ChatController, worker: Worker) -> None:
        super().__init__()
        self.setAcceptDrops(True)
        self._chats = chats
        self._models = chats.models
        self.transcript = Transcript(chats)
        self.composer = Composer(chats.models, worker)
        self.read_ahead = ReadAhead(chats, self.composer, worker)
        self.notice = Notice(closable=True)
        self.model_notice = Notice(closable=True)
        self.overflow = Notice()
        self._pages = QStackedWidget()
        self.promise = label(look="lead")
        self._pages.addWidget(_greeting(self.promise))
        self._pages.addWidget(self.transcript)
        below = frame(column(self.model_notice, self.notice, self.overflow, self.composer))
        layout = column(self._pages, centered(below, bottom=20), spacing=0)
        layout.setStretch(0, 1)
        self.setLayout(layout)
        self._draft_timer = QTimer(self, singleShot=True, interval=_DRAFT_MILLISECONDS)
        self._draft_timer.timeout.connect(self.save_draft)
        self._show_chat()
        self._connect()

    def _connect(self) -> None:
        chats, composer = self._chats, self.composer
        chats.leaving.connect(self._leave)
        chats.opened.connect(self._show_chat)
        chats.branch_changed.connect(self._show_branch)
        chats.streamed.connect(self.transcript.stream)
        chats.refused.connect(self._take_back)
        chats.ended.connect(self._announce)
        chats.streamed.connect(self._show_usage)
        self._models.changed.connect(self._show_model)
        self._models.load_started.connect(self.model_notice.hide)
        self.transcript.scrolled.connect(self._draft_timer.start)
        composer.submitted.connect(self.send)
        composer.better.clicked.connect(chats.model_wanted)
        composer.stopped.connect(chats.stop)
        composer.box.textChanged.connect(self._typed)
        composer.tray.changed.connect(self._save_attachments)
        composer.tray.counted.connect(self._show_usage)
        composer.tray.failed.connect(partial(self.notice.say, problem=True))

    def send(self) -> None:
        box, tray, chat = self.composer.box, self.composer.tray, self._chats.chat
        key = chat.draft_key
        if not self._chats.send(box.text, tray.attachments, self.send):
            return
        box.clear()
        tray.set_attachments(())
        self.notice.hide()
        self.model_notice.hide()
        self.transcript.follow()
        self._chats.store.save_draft(key, text="", attachments=())
        self._models.settings.change_layout(chat=chat.id)

    def save_draft(self) -> None:
        self._draft_timer.stop()
        key = self._chats.chat.draft_key
        self._chats.store.save_draft(
            key, text=self.composer.box.text, scroll=self.transcript.position
        )
        self._models.settings.change_layout(chat=key or None)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Wherever the focus is in the chat, typing writes and the page keys scroll."""
        box = self.composer.box
        if event.key() in PAGE_KEYS:
            self.transcript.keyPressEvent(event)
        elif event.text().strip() and event.text().isprintable() and not box.hasFocus():
            box.setFocus()
            box.keyPressEvent(event)
        else:
            super().keyPressEvent(event)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if local_files(event.mimeData()):
            event.setDropAction(Qt.DropAction.CopyAction)
            event.accept()
            set_state(self.composer, "dropping", True)

    def dragLeaveEvent(self, event: QDragLeaveEvent) -> None:
        set_state(self.composer, "dropping", False)

    def dropEvent(self, event: QDropEvent) -> None:
        set_state(self.composer, "dropping", False)
        event.setDropAction(Qt.DropAction.CopyAction)
        event.accept()
        for path in local_files(event.mimeData()):
            if path.suffix.lower() == ".gguf":
                self._models.open_file(path)
            else:
                self.composer.tray.attach(path)

    def _leave(self) -> None:
        if self._draft_timer.isActive():
            self.save_draft()

    def _typed(self) -> None:
        self._draft_timer.start()
        if self.composer.box.document().isUndoAvailable():
            self._models.expect_use()

    def _save_attachments(self) -> None:
        attachments = self.composer.tray.attachments
        self._chats.store.save_draft(self._chats.chat.draft_key, attachments=attachments)

    def _show_chat(self) -> None:
        draft = self._chats.store.draft(self._chats.chat.draft_key)
        self.notice.say("")
        self.transcript.show_chat(draft.scroll)
        self.composer.box.set_text(draft.text)
        self.composer.tray.set_attachments(draft.attachments)
        self._show_state()

    def _show_branch(self) -> None:
        self.transcript.refresh()
        self._show_state()

    def _show_state(self) -> None:
        self._pages.setCurrentIndex(bool(self.transcript.messages))
        self.composer.set_busy(self._chats.reply is not None)
        self._show_model()

    def _show_model(self) -> None:
        remote = self._models.remote
        self.promise.setText(
            f"What you send goes to {remote.server.host}."
            if remote
            else "Everything you write stays on this computer."
        )
        self.composer.better.setVisible(bool(self._models.path and is_trial(self._models.path)))
        self._show_usage()

    def _show_usage(self) -> None:
        loaded, attached = self._models.loaded, self.composer.tray.tokens
        latest = [self._chats.reply.message] if self._chats.reply else []
        messages = chain(latest, reversed(self.transcript.messages))
        used = attached + next(filter(None, (each.details.context_tokens for each in messages)), 0)
        self.composer.show_usage(used, loaded.context if loaded else None)
        self._warn_of_overflow(used, attached, loaded.context if loaded else 0)

    def _warn_of_overflow(self, used: int, attached: int, context: int) -> None:
        steps = self._offer(partial(self._models.enlarge_context, used))
        too_long = 0 < context * _NEARLY_FULL < attached
        if too_long:
            words = f"The files take {attached:,} tokens, and the context holds {context:,}."
            room = int(context * _SHARE_FOR_FILES)
            steps["Keep what fits"] = partial(self.composer.tray.shorten_to, room)
        elif steps and used > context * _NEARLY_FULL:
            words = "The context is nearly full. The oldest messages will be left out."
        else:
            words = ""
        if words != self.overflow.text:
            self.overflow.say(words, steps, problem=too_long)

    def _offer(self, enlarge: Action) -> dict[str, Action]:
        return {"Use a larger context": enlarge} if self._models.can_enlarge_context else {}

    def _take_back(self, question: Message, reason: str) -> None:
        def enlarge_and_send() -> None:
            self._models.enlarge_context(len(text_for_model(question)) // _CHARACTERS_A_TOKEN)
            if self.composer.can_send:
                self.send()

        self.transcript.refresh()
        box, tray = self.composer.box, self.composer.tray
        box.set_text("\n\n".join(filter(None, (question.text, box.text))))
        tray.set_attachments(question.attachments + tray.attachments)
        self.save_draft()
        self._save_attachments()
        self.notice.say(reason, self._offer(enlarge_and_send), problem=True)

    def _announce(self, reply: Message) -> None:
        announce(self.transcript, reply.text)
