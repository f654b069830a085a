"""Small chats for tests."""

from app.chats.records import Chat, Message, WholeChat


def add_chat(store, *texts, **fields):
    """A chat whose turns alternate, starting with the user's."""
    messages = []
    for number, text in enumerate(texts):
        parent = messages[-1].id if messages else None
        messages.append(Message(role=("user", "assistant")[number % 2], text=text, parent=parent))
    chat = Chat(**{"title": "Chat", **fields})
    store.add(WholeChat(chat, messages))
    return chat


def everything(store):
    return [WholeChat(chat, store.messages(chat.id)) for chat in store.chats()]


def fill_disk(store):
    """SQLite then fails, as on a full disk, any write that needs another page."""
    with store.database.reading() as connection:
        connection.execute("PRAGMA max_page_count = 1")
