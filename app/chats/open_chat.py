"""A chat that the user has open: every change to its tree, stored before it is shown."""

import time

from msgspec.structs import replace

from app.chats.records import (
    Attachment,
    Chat,
    ChatSettings,
    Message,
    WholeChat,
    new_id,
    title_from,
)
from app.chats.store import ChatStore
from app.chats.tree import Tree


class OpenChat:
    """A new chat is stored along with its first message."""

    def __init__(self, store: ChatStore, chat: Chat) -> None:
        self.store = store
        self.id = chat.id
        self.settings = chat.settings
        self.tree = Tree(store.messages(chat.id))

    @property
    def draft_key(self) -> str:
        """New chats share one draft."""
        return self.id if self.tree else ""

    def change_settings(self, settings: ChatSettings) -> None:
        self.store.change(self.id, settings=settings)
        self.settings = settings

    def ask(self, text: str, attachments: tuple[Attachment, ...] = ()) -> Message:
        """Add a message of the user's at the end. Returns the empty reply to it."""
        branch = self.tree.branch()
        parent = branch[-1].id if branch else None
        question = Message(role="user", parent=parent, text=text, attachments=attachments)
        return self._add(question, _empty_reply(question.id))

    def retry(self, reply: Message) -> Message:
        """Another, empty, version of a reply. A reply that has nothing to keep is used again."""
        if reply.text or reply.reasoning or self.tree.children(reply.id):
            return self._add(_empty_reply(reply.parent))
        return self.resume(reply)

    def resume(self, reply: Message) -> Message:
        resumed = replace(reply, ending="writing", details=replace(reply.details, error=""))
        self.store.save_reply(self.id, resumed)
        self.tree.put(resumed)
        return resumed

    def edit(self, message: Message, text: str) -> Message:
        """Add a version with this text. Returns it, or for the user's the empty reply to it."""
        version = replace(
            message,
            id=new_id(),
            created=time.time(),
            text=text,
            ending="stop",
            details=replace(message.details, error="", tokens_per_second=0.0),
        )
        if message.role == "user":
            return self._add(version, _empty_reply(version.id))
        return self._add(version)

    def show(self, message: Message) -> None:
        """Put this version, and those that lead to it, on show."""
        chosen = [
            replace(turn, chosen=self.tree.next_choice(turn.parent))
            for turn in self.tree.lineage(message)
            if self.tree.shown_child(turn.parent) != turn
        ]
        self.store.choose(self.id, chosen)
        for turn in chosen:
            self.tree.put(turn)

    def withdraw(self, reply: Message) -> Message:
        """Take back a question that was refused, and its empty reply. Returns the question."""
        assert reply.parent
        question = self.tree[reply.parent]
        self.store.remove(self.id, [reply, question])
        self.tree.remove(reply)
        self.tree.remove(question)
        return question

    def _add(self, first: Message, *rest: Message) -> Message:
        messages = [replace(first, chosen=self.tree.next_choice(first.parent)), *rest]
        chat = Chat(id=self.id, title=title_from(first), settings=self.settings)
        with self.store.database.writing():
            self.store.add(WholeChat(chat, messages))
            # What is written in a chat in the bin must not be erased with the bin.
            self.store.change(self.id, deleted=None)
        for message in messages:
            self.tree.put(message)
        return messages[-1]


def _empty_reply(parent: str | None) -> Message:
    return Message(role="assistant", parent=parent, ending="writing")
