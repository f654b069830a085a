"""What the readers of other apps' chats share."""

import hashlib
import io
import json
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources.abc import Traversable
from typing import Any, Literal

from msgspec.structs import replace

from app.chats.records import Chat, ChatSettings, Message, WholeChat, title_from

Json = dict[str, Any]
LeftOut = Counter[str]
"""How many of each thing, such as "image", an import could not keep."""

_LAST_PLAUSIBLE_SECOND = 1e11


@contextmanager
def open_json_text(file: Traversable) -> Iterator[io.TextIOWrapper]:
    """In whichever Unicode encoding it was saved."""
    with file.open("rb") as stream:
        encoding = json.detect_encoding(stream.read(4))
    with io.TextIOWrapper(file.open("rb"), encoding) as text:
        yield text


def read_json(file: Traversable) -> Any:
    with open_json_text(file) as text:
        return json.load(text)


def read_json_lines(file: Traversable) -> list[Any]:
    with open_json_text(file) as text:
        return [json.loads(line) for line in text if line.strip()]


def stable_id(*parts: object) -> str:
    """The same at every import, which is what keeps a second one from duplicating."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def clean(text: object) -> str:
    """JavaScript apps can save half of an emoji, which is not text that can be stored."""
    return text.encode(errors="replace").decode() if isinstance(text, str) else ""


def seconds(stamp: object, default: float) -> float:
    """From seconds or milliseconds since 1970."""
    if not isinstance(stamp, int | float) or not 0 < stamp < _LAST_PLAUSIBLE_SECOND * 1000:
        return default
    return stamp / 1000 if stamp > _LAST_PLAUSIBLE_SECOND else float(stamp)


class ChatBuilder:
    def __init__(self, identity: tuple[object, ...], title: object, created: object) -> None:
        self._id = stable_id(*identity)
        self._title = clean(title).strip()
        self._created = seconds(created, time.time())
        self._messages: dict[str, Message] = {}
        self.system_prompt = ""

    def add(
        self,
        parent: str | None,
        role: Literal["user", "assistant"],
        text: str,
        reasoning: str = "",
        created: object = None,
        chosen: bool = False,
    ) -> str:
        """Returns the message's id. It follows from the content, so an edit becomes a version."""
        message_id = stable_id(parent, role, text, reasoning)
        twin = self._messages.get(message_id)
        self._messages[message_id] = Message(
            id=message_id,
            parent=parent,
            role=role,
            text=clean(text),
            reasoning=clean(reasoning),
            created=seconds(created, self._created),
            chosen=max(int(chosen), twin.chosen if twin else 0),
        )
        return message_id

    def finish(self) -> WholeChat:
        messages = list(self._messages.values())
        chat = Chat(
            id=self._id,
            title=self._title,
            created=self._created,
            updated=max((message.created for message in messages), default=self._created),
            settings=ChatSettings(system_prompt=clean(self.system_prompt)),
        )
        if messages and not chat.title:
            chat = replace(chat, title=title_from(messages[0]))
        return WholeChat(chat, messages)
