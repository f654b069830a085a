"""Reads and writes chats. Safe to use from several threads."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing, suppress
from typing import Any

import msgspec

from app.chats.records import (
    Attachment,
    Chat,
    ChatSettings,
    Draft,
    Message,
    ReplyDetails,
    WholeChat,
)
from app.chats.search import indexed_words
from app.storage import backups
from app.storage.database import DamagedError, Database, StorageError, to_json

_CHAT_COLUMNS = "id, title, created, updated, pinned, folder, deleted, settings"
_MESSAGE_COLUMNS = "id, parent, role, created, chosen, ending, details, text, reasoning"
_SETTINGS = msgspec.json.Decoder(ChatSettings)
_DETAILS = msgspec.json.Decoder(ReplyDetails)
_ATTACHMENTS = msgspec.json.Decoder(tuple[Attachment, ...])


class ChatStore:
    def __init__(self, database: Database) -> None:
        self.database = database

    def chats(self) -> list[Chat]:
        """Those in the bin too; the latest used first."""
        return self._select_chats("ORDER BY updated DESC")

    def chat(self, chat_id: str) -> Chat | None:
        return next(iter(self._select_chats("WHERE id = ?", chat_id)), None)

    def messages(self, chat_id: str) -> list[Message]:
        """Every version of every turn, in the order in which they were stored."""
        with self.database.reading() as connection:
            rows = connection.execute(
                f"SELECT {_MESSAGE_COLUMNS}, documents FROM messages "
                "LEFT JOIN attachments ON message = number WHERE chat = ? ORDER BY number",
                (chat_id,),
            ).fetchall()
            return [_message(*row) for row in rows]

    def add(self, whole: WholeChat) -> int:
        """Store what is new of a chat, leaving what is there. Returns how many messages were."""
        chat = whole.chat
        values = (*msgspec.structs.astuple(chat)[:-1], to_json(chat.settings))
        with self.database.writing() as connection:
            connection.execute(
                f"INSERT INTO chats ({_CHAT_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?) "
                "ON CONFLICT (id) DO UPDATE SET updated = max(updated, excluded.updated)",
                values,
            )
            added = sum(
                _insert_message(connection, chat.id, each) or self._extend(chat.id, each)
                for each in whole.messages
            )
            if added and chat.deleted is None:
                # What has just been added must not be erased with the bin.
                self.change(chat.id, deleted=None)
            return added

    def _extend(self, chat_id: str, message: Message) -> bool:
        """Store the rest of a reply that was continued elsewhere."""
        with self.database.reading() as connection:
            text, reasoning = connection.execute(
                "SELECT text, reasoning FROM messages WHERE chat = ? AND id = ?",
                (chat_id, message.id),
            ).fetchone()
        begins_alike = message.text.startswith(text) and message.reasoning.startswith(reasoning)
        if not begins_alike or (message.text, message.reasoning) == (text, reasoning):
            return False
        self.save_reply(chat_id, message)
        return True

    def change(self, chat_id: str, **fields: object) -> None:
        """Set fields of a `Chat`, such as its title."""
        with self.database.writing() as connection:
            for name, value in fields.items():
                assert name in Chat.__struct_fields__
                stored = to_json(value) if isinstance(value, ChatSettings) else value
                connection.execute(f"UPDATE chats SET {name} = ? WHERE id = ?", (stored, chat_id))

    def rename_folder(self, folder: str, name: str | None) -> None:
        """Without a name, the folder goes and its chats stay."""
        with self.database.writing() as connection:
            connection.execute("UPDATE chats SET folder = ? WHERE folder = ?", (name, folder))

    def save_reply(self, chat_id: str, reply: Message) -> None:
        with self.database.writing() as connection:
            numbers = connection.execute(
                "SELECT number FROM messages WHERE chat = ? AND id = ?", (chat_id, reply.id)
            )
            for (number,) in numbers.fetchall():
                connection.execute(
                    "UPDATE messages SET text = ?, reasoning = ?, ending = ?, details = ? "
                    "WHERE number = ?",
                    (reply.text, reply.reasoning, reply.ending, to_json(reply.details), number),
                )
                if reply.ending != "writing":
                    _index(connection, number, reply.text)

    def choose(self, chat_id: str, messages: Iterable[Message]) -> None:
        with self.database.writing() as connection:
            connection.executemany(
                "UPDATE messages SET chosen = ? WHERE chat = ? AND id = ?",
                [(message.chosen, chat_id, message.id) for message in messages],
            )

    def remove(self, chat_id: str, messages: Iterable[Message]) -> None:
        """A chat that is left without messages goes too."""
        with self.database.writing() as connection:
            connection.executemany(
                "DELETE FROM messages WHERE chat = ? AND id = ?",
                [(chat_id, message.id) for message in messages],
            )
            connection.execute(
                "DELETE FROM chats WHERE id = :id "
                "AND NOT EXISTS (SELECT 1 FROM messages WHERE chat = :id)",
                {"id": chat_id},
            )

    def mark_interrupted(self) -> None:
        """Close the replies that were being written when Ingle was killed."""
        unfinished = "messages WHERE ending = 'writing'"
        with self.database.writing() as connection:
            for number, text in connection.execute(f"SELECT number, text FROM {unfinished}"):
                _index(connection, number, text)
            connection.execute(
                "UPDATE messages SET ending = 'interrupted' WHERE ending = 'writing'"
            )

    def draft(self, chat_id: str) -> Draft:
        with self.database.reading() as connection:
            rows = connection.execute("SELECT part, value FROM drafts WHERE chat = ?", (chat_id,))
            return msgspec.convert(
                {part: msgspec.json.decode(value) for part, value in rows}, Draft
            )

    def save_draft(self, chat_id: str, **parts: object) -> None:
        """Set fields of a `Draft`. Each is stored apart, so typing rewrites no attachment."""
        with self.database.writing() as connection:
            connection.executemany(
                "INSERT OR REPLACE INTO drafts VALUES (?, ?, ?)",
                [(chat_id, part, to_json(value)) for part, value in parts.items()],
            )

    def empty_bin(self) -> None:
        """Erase the chats in the bin from the file, its index, its log and every backup."""
        binned = [chat.id for chat in self.chats() if chat.deleted is not None]
        with backups.lock:
            backups.unfinished_backup(self.database.path).unlink(missing_ok=True)
            # Backups first: if that fails, the chats are still in the bin for another try.
            for path in backups.backups(self.database.path):
                with suppress(DamagedError), closing(Database(path)) as backup:
                    # The new chat's draft may since have been sent, in a chat that is now binned.
                    with backup.writing() as connection:
                        connection.execute("DELETE FROM drafts WHERE chat = ''")
                    _erase(backup, binned)
                    continue
                path.unlink()
            _erase(self.database, binned)

    def _select_chats(self, clause: str, *values: str) -> list[Chat]:
        with self.database.reading() as connection:
            rows = connection.execute(f"SELECT {_CHAT_COLUMNS} FROM chats {clause}", values)
            return [
                Chat(
                    id=id_,
                    title=title,
                    created=created,
                    updated=updated,
                    pinned=bool(pinned),
                    folder=folder,
                    deleted=deleted,
                    settings=_SETTINGS.decode(settings),
                )
                for id_, title, created, updated, pinned, folder, deleted, settings in rows
            ]


def _message(*row: Any) -> Message:
    id_, parent, role, created, chosen, ending, details, text, reasoning, documents = row
    return Message(
        id=id_,
        parent=parent,
        role=role,
        created=created,
        chosen=chosen,
        ending=ending,
        details=_DETAILS.decode(details),
        text=text,
        reasoning=reasoning,
        attachments=_ATTACHMENTS.decode(documents) if documents else (),
    )


def _insert_message(connection: sqlite3.Connection, chat_id: str, message: Message) -> bool:
    cursor = connection.execute(
        f"INSERT INTO messages (chat, {_MESSAGE_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
        "ON CONFLICT DO NOTHING",
        (
            chat_id,
            message.id,
            message.parent,
            message.role,
            message.created,
            message.chosen,
            message.ending,
            to_json(message.details),
            message.text,
            message.reasoning,
        ),
    )
    number = cursor.lastrowid
    if not cursor.rowcount or number is None:
        return False
    if message.attachments:
        documents = to_json(message.attachments)
        connection.execute("INSERT INTO attachments VALUES (?, ?)", (number, documents))
    names = [attachment.name for attachment in message.attachments]
    _index(connection, number, "\n".join([message.text, *names]))
    return True


def _index(connection: sqlite3.Connection, number: int, text: str) -> None:
    connection.execute(
        "INSERT OR REPLACE INTO search (rowid, words) VALUES (?, ?)", (number, indexed_words(text))
    )


def _erase(database: Database, chat_ids: list[str]) -> None:
    with database.writing() as connection:
        connection.executemany("DELETE FROM chats WHERE id = ?", [(each,) for each in chat_ids])
        # A deleted row's words stay in the index until it is merged.
        connection.execute("INSERT INTO search (search) VALUES ('optimize')")
    with database.reading() as connection:
        # Pages that were split or rebalanced can hold stale copies, which only a rebuild clears.
        connection.execute("VACUUM")
        if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            raise StorageError(
                f"Another program is reading {database.path}, so the erased text is still in its "
                "log. Close that program, and then Ingle."
            )
