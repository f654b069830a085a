"""The messages of one chat, and the branch of them that is shown."""

from collections import defaultdict
from collections.abc import Iterable

from app.chats.records import Message


class Tree:
    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self._messages: dict[str, Message] = {}
        self._children: defaultdict[str | None, list[str]] = defaultdict(list)
        for message in messages:
            self.put(message)

    def __getitem__(self, message_id: str) -> Message:
        return self._messages[message_id]

    def __len__(self) -> int:
        return len(self._messages)

    def put(self, message: Message) -> None:
        """Add a message, or replace the one with its id."""
        if message.id not in self._messages:
            self._children[message.parent].append(message.id)
        self._messages[message.id] = message

    def remove(self, leaf: Message) -> None:
        self._children[leaf.parent].remove(leaf.id)
        del self._messages[leaf.id]

    def children(self, parent: str | None) -> list[Message]:
        return [self._messages[child] for child in self._children.get(parent, ())]

    def shown_child(self, parent: str | None) -> Message | None:
        return max(reversed(self.children(parent)), key=lambda child: child.chosen, default=None)

    def branch(self) -> list[Message]:
        """The chosen version of every turn, from the first."""
        branch: list[Message] = []
        while message := self.shown_child(branch[-1].id if branch else None):
            branch.append(message)
        return branch

    def lineage(self, message: Message) -> list[Message]:
        """The turns that lead to a message, and the message."""
        lineage = [message]
        while (parent := lineage[-1].parent) in self._messages:
            lineage.append(self._messages[parent])
        return lineage[::-1]

    def next_choice(self, parent: str | None) -> int:
        """The value of `chosen` that puts a child of this parent on show."""
        shown = self.shown_child(parent)
        return shown.chosen + 1 if shown else 0
