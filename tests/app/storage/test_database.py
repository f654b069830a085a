import json
import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from app.chats.records import Attachment, Chat, Message, WholeChat
from app.chats.search import search
from app.chats.store import ChatStore
from app.settings import SettingsStore
from app.storage import backups
from app.storage.database import DamagedError, Database, StorageError, database_path, to_json
from tests.app.chat_samples import add_chat, everything, fill_disk

DAY = backups.INTERVAL_SECONDS


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such permission bits")
def test_only_the_user_can_read_the_file_and_its_copies(store, ingle_home):
    add_chat(store, "Hello")
    backups.back_up_if_due(store.database.path)
    files = list(ingle_home.glob("*.sqlite3*")) + backups.backups(store.database.path)
    assert len(files) == 4
    assert {file.stat().st_mode & 0o777 for file in files} == {0o600}


@pytest.mark.parametrize(
    ("statement", "cause"),
    [("PRAGMA user_version = 99", "newer version"), ("PRAGMA application_id = 1", "damaged")],
)
def test_a_newer_or_foreign_file_is_refused_untouched(statement, cause):
    Database().close()
    with closing(sqlite3.connect(database_path())) as connection:
        connection.execute(statement)
    before = database_path().read_bytes()
    with pytest.raises(StorageError, match=cause):
        Database()
    assert database_path().read_bytes() == before


def test_a_full_disk_is_named_and_stores_no_half_of_a_chat(store):
    add_chat(store, "Kept")
    before = everything(store)
    fill_disk(store)
    with pytest.raises(StorageError, match="the disk is full"):
        add_chat(store, "Small", "long " * 10_000)
    assert everything(store) == before


def test_backups_are_daily_and_roll(store):
    add_chat(store, "Hello")
    start, path = int(time.time()), store.database.path
    for half_days in range(16):
        backups.back_up_if_due(path, start + half_days * DAY / 2)
    ages = [(backups.made_at(each).timestamp() - start) / DAY for each in backups.backups(path)]
    assert ages == [3, 4, 5, 6, 7]


def test_a_damaged_file_displaces_no_backup_and_is_kept_when_one_is_restored(store):
    add_chat(store, *["Some words to fill pages. " * 50] * 40)
    before, path = everything(store), store.database.path
    backups.back_up_if_due(path)
    store.database.close()
    spoiled = path.read_bytes()[:20_000].ljust(path.stat().st_size, b"\xff")
    path.write_bytes(spoiled)
    with pytest.raises(DamagedError):
        backups.back_up_if_due(path, time.time() + 2 * DAY)
    assert backups.recover(path).read_bytes() == spoiled
    with closing(Database()) as database:
        assert everything(ChatStore(database)) == before


def test_emptying_the_bin_leaves_the_text_in_no_file(store, ingle_home):
    add_chat(store, "A harmless question")
    secret = Chat(title="zanzibar title")
    files = (Attachment("a.txt", "zanzibar " * 3000),)
    store.add(WholeChat(secret, [Message(role="user", text="zanzibar", attachments=files)]))
    store.save_draft(secret.id, text="zanzibar draft")
    backups.back_up_if_due(store.database.path)
    store.change(secret.id, deleted=1.0)

    def holders():
        kept = [*ingle_home.glob("*.sqlite3*"), *ingle_home.glob("backups/*")]
        return [file for file in kept if b"anzibar" in file.read_bytes()]

    assert len(holders()) >= 2
    store.empty_bin()
    assert holders() == []
    assert len(search(store.database, "harmless")) == 1
    with closing(Database(backups.backups(store.database.path)[0])) as backup:
        assert [chat.title for chat in ChatStore(backup).chats()] == ["Chat"]


def holds(now, then):
    """Whether everything that was stored is still there, under its name."""
    if isinstance(then, dict):
        return all(name in now and holds(now[name], value) for name, value in then.items())
    return now == then


def test_a_file_of_the_first_version_opens_whole():
    with closing(sqlite3.connect(database_path())) as connection:
        connection.executescript(Path(__file__).with_name("version_1.sql").read_text("utf-8"))
        stored = {
            "settings": dict(connection.execute("SELECT name, value FROM settings")),
            "draft": dict(connection.execute("SELECT part, value FROM drafts")),
            "chat": dict(connection.execute("SELECT 'settings', settings FROM chats")),
            "question": dict(
                connection.execute("SELECT 'attachments', documents FROM attachments")
            ),
            "reply": dict(
                connection.execute("SELECT 'details', details FROM messages WHERE id = 'a'")
            ),
        }
    with closing(Database()) as database:
        store = ChatStore(database)
        (chat,), (question, reply) = store.chats(), store.messages("c")
        settings, draft = SettingsStore(database).current, store.draft("c")
        store.change("c", deleted=None)
        assert [hit.message for hit in search(database, "東京")] == ["q"]
    read = {
        "settings": settings,
        "draft": draft,
        "chat": chat,
        "question": question,
        "reply": reply,
    }
    for name, parts in stored.items():
        then = {part: json.loads(value) for part, value in parts.items()}
        assert holds(json.loads(to_json(read[name])), then), name
    assert (chat.title, chat.pinned, chat.folder, chat.deleted) == ("Trip", True, "Travel", 3.0)
    assert (reply.parent, reply.chosen, reply.ending) == ("q", 1, "failed")
    assert (question.text, reply.text, reply.reasoning) == ("東京?", "Japan", "Hmm")


def test_an_emptied_file_is_restored_from_the_newest_sound_backup(store):
    add_chat(store, *["Some words to fill pages. " * 50] * 40)
    before, path = everything(store), store.database.path
    for days in (0, 2):
        backups.back_up_if_due(path, time.time() + days * DAY)
    store.database.close()
    newest = backups.backups(path)[-1]
    newest.write_bytes(newest.read_bytes()[:20_000].ljust(newest.stat().st_size, b"\xff"))
    path.write_bytes(b"")
    with pytest.raises(DamagedError):
        Database()
    backups.recover(path)
    with closing(Database()) as database:
        assert everything(ChatStore(database)) == before


def test_without_a_sound_backup_one_can_start_afresh(store):
    add_chat(store, "Lost")
    path = store.database.path
    backups.back_up_if_due(path)
    store.database.close()
    for file in (path, *backups.backups(path)):
        file.write_bytes(b"")
    backups.recover(path)
    with closing(Database()) as database:
        assert ChatStore(database).chats() == []


def test_emptying_the_bin_erases_the_draft_that_began_a_chat(store, ingle_home):
    add_chat(store, "Kept")
    store.save_draft("", text="zanzibar")
    backups.back_up_if_due(store.database.path)
    store.save_draft("", text="")
    store.add(WholeChat(Chat(deleted=time.time()), []))
    store.empty_bin()
    assert not any(b"zanzibar" in file.read_bytes() for file in ingle_home.rglob("*.sqlite3*"))


def test_adding_a_chat_again_keeps_the_rest_of_a_continued_reply(store):
    chat, half = Chat(), Message(role="assistant", text="half")
    store.add(WholeChat(chat, [half]))
    assert store.add(WholeChat(chat, [replace(half, text="half and the rest")])) == 1
    assert store.add(WholeChat(chat, [half])) == 0
    assert store.messages(chat.id)[0].text == "half and the rest"
