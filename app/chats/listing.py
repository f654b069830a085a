"""Sorts chats into the groups of the sidebar."""

from collections.abc import Iterable
from datetime import datetime, time, timedelta
from typing import NamedTuple

from app.chats.records import Chat

PINNED, BIN = "Pinned", "Bin"
_AGES = {"Today": 0, "Yesterday": 1, "Previous 7 days": 7}


class Group(NamedTuple):
    name: str
    is_folder: bool = False

    @property
    def key(self) -> str:
        """A folder may be called "Today"."""
        return f"folder:{self.name}" if self.is_folder else self.name


def folders(chats: Iterable[Chat]) -> list[str]:
    names = {chat.folder for chat in chats if chat.folder and chat.deleted is None}
    return sorted(names, key=str.casefold)


def grouped(chats: list[Chat], now: datetime) -> dict[Group, list[Chat]]:
    midnight = datetime.combine(now, time())
    starts = {name: (midnight - timedelta(days)).timestamp() for name, days in _AGES.items()}
    order = [Group(PINNED), *(Group(name, True) for name in folders(chats))]
    order += map(Group, (*_AGES, "Earlier", BIN))
    groups: dict[Group, list[Chat]] = {group: [] for group in order}
    for chat in chats:
        if chat.deleted is not None:
            group = Group(BIN)
        elif chat.pinned:
            group = Group(PINNED)
        elif chat.folder:
            group = Group(chat.folder, True)
        else:
            group = Group(next((age for age in starts if chat.updated >= starts[age]), "Earlier"))
        groups[group].append(chat)
    return {group: members for group, members in groups.items() if members}
