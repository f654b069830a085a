"""Ingle's own JSON, which holds chats whole, and Markdown, which is for reading."""

from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from app.chats.records import WholeChat
from app.chats.tree import Tree

VERSION_KEY = "ingle_chats_version"
VERSION = 1


def write_json(chats: Iterable[WholeChat]) -> Iterator[bytes]:
    yield f'{{"{VERSION_KEY}": {VERSION}, "chats": ['.encode()
    for index, whole in enumerate(chats):
        yield (b",\n" if index else b"\n") + msgspec.json.encode(whole)
    yield b"\n]}\n"


def read(document: object) -> WholeChat:
    whole = msgspec.convert(document, WholeChat)
    known: set[str | None] = {None}
    for message in whole.messages:
        if message.parent not in known or message.id in known:
            raise ValueError(f"message {message.id} is out of order")
        known.add(message.id)
    messages = [
        replace(message, ending="interrupted") if message.ending == "writing" else message
        for message in whole.messages
    ]
    return WholeChat(whole.chat, messages)


def write_markdown(chats: Iterable[WholeChat]) -> Iterator[bytes]:
    """The branch on show, of the chats outside the bin."""
    for whole in chats:
        if whole.chat.deleted is None:
            yield "".join(f"{part}\n\n" for part in _markdown_parts(whole)).encode()


def _markdown_parts(whole: WholeChat) -> Iterator[str]:
    yield f"# {whole.chat.title}"
    if prompt := whole.chat.settings.system_prompt:
        yield from ("## System prompt", prompt)
    for message in Tree(whole.messages).branch():
        yield f"## {'You' if message.role == 'user' else message.details.model or 'Assistant'}"
        for attachment in message.attachments:
            yield f"Attached: {attachment.name}"
        if message.reasoning:
            yield "\n".join(f"> {line}" for line in message.reasoning.strip().split("\n"))
        yield message.text
