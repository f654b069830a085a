"""Writes chats to a file."""

from collections.abc import Sequence
from pathlib import Path

from app.chats.formats import ingle
from app.chats.records import Chat, WholeChat
from app.chats.store import ChatStore
from core.errors import IngleError
from core.whole_file import written_whole

FORMATS = {"json": ingle.write_json, "markdown": ingle.write_markdown}


def export_chats(store: ChatStore, chats: Sequence[Chat], path: Path, form: str) -> None:
    """The file appears whole or not at all."""
    if path.resolve() == store.database.path.resolve():
        raise IngleError(f"{path} is the chats file itself. Choose another name.")
    pieces = FORMATS[form](WholeChat(chat, store.messages(chat.id)) for chat in chats)
    with written_whole(path) as file:
        file.writelines(pieces)
