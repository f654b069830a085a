from datetime import datetime

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from app.chats.listing import grouped
from app.chats.open_chat import OpenChat
from app.chats.records import Chat
from app.chats.search import search
from tests.app.chat_samples import add_chat


def finish(chat, reply, text):
    done = replace(reply, text=text, ending="stop")
    chat.store.save_reply(chat.id, done)
    chat.tree.put(done)
    return done


def texts(chat):
    return [message.text for message in chat.tree.branch()]


def test_a_version_brings_back_the_turns_that_followed_it(store):
    chat = OpenChat(store, Chat())
    first = finish(chat, chat.ask("Q1"), "A1")
    second = finish(chat, chat.ask("Q2"), "A2")
    finish(chat, chat.retry(second), "A2 again")
    finish(chat, chat.edit(chat.tree[first.parent], "Q1 edited"), "Other")
    assert texts(chat) == ["Q1 edited", "Other"]
    chat.show(chat.tree[first.parent])
    assert texts(chat) == ["Q1", "A1", "Q2", "A2 again"]
    assert store.chat(chat.id).title == "Q1"


def test_writing_in_a_chat_takes_it_out_of_the_bin(store):
    OpenChat(store, add_chat(store, "Q", "A", deleted=1.0)).ask("More")
    store.empty_bin()
    assert len(store.chats()) == 1


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from("ares"), st.integers(0, 99), st.text()), max_size=12))
def test_what_is_stored_is_always_what_is_shown(store, steps):
    chat = OpenChat(store, Chat())
    finish(chat, chat.ask("Start"), "Reply")
    for step, number, text in steps:
        known = store.messages(chat.id)
        target = chat.tree[known[number % len(known)].id]
        chat.show(target)
        assert target.id in [message.id for message in chat.tree.branch()]
        if step == "a":
            finish(chat, chat.ask(text), "answer")
        elif step == "r" and target.role == "assistant":
            finish(chat, chat.retry(target), text)
        elif step == "e":
            finish(chat, chat.edit(target, text), text)
        assert len(store.messages(chat.id)) >= len(known)
    assert OpenChat(store, store.chat(chat.id)).tree.branch() == chat.tree.branch()


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("東京", ["trip"]),
        ("京", ["trip"]),
        ("京東", []),
        ("ラーメン", ["trip"]),
        ("天气", ["weather"]),
        ("python", ["weather"]),
        ("CAFE", ["food"]),
        ("creme brul", ["food"]),
        ("cafe tokyo", []),
        ("TRIP", ["trip"]),
        ('"cafe" OR (*', []),
        ("c++ \0", ["food"]),
    ],
)
def test_search(store, query, found):
    add_chat(store, "明日は東京でラーメンを食べます", title="trip")
    add_chat(store, "Hi", "今天的天气用Python查", title="weather")
    add_chat(store, "A crème brûlée at the café, in C++", title="food")
    add_chat(store, "東京 café", title="binned trip", deleted=1.0)
    assert [store.chat(hit.chat).title for hit in search(store.database, query)] == found


def test_chats_are_grouped_by_pin_folder_and_day():
    now = datetime(2027, 3, 10, 0, 30)
    hours_ago = {"a": 0.2, "b": 1, "c": 72, "d": 999}
    chats = [Chat(title=t, updated=now.timestamp() - 3600 * h) for t, h in hours_ago.items()]
    chats += [Chat(title="e", folder="Today"), Chat(title="f", folder="x", pinned=True)]
    chats += [Chat(title="g", pinned=True, deleted=1.0)]
    groups = {group.key: members[0].title for group, members in grouped(chats, now).items()}
    assert " ".join(f"{key}={title}" for key, title in groups.items()) == (
        "Pinned=f folder:Today=e Today=a Yesterday=b Previous 7 days=c Earlier=d Bin=g"
    )
