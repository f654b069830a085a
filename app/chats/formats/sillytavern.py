"""SillyTavern's JSON Lines: a header, then a line for each turn with its swipes."""

from datetime import datetime
from typing import Literal

from app.chats.formats.common import ChatBuilder, Json, LeftOut
from app.chats.records import WholeChat


def read(lines: list[Json], title: str, left_out: LeftOut) -> WholeChat:
    turns = [line for line in lines if "mes" in line]
    # Chats with one character share their greeting, so the user's first turn tells them apart.
    openings = [*turns[:1], *[turn for turn in turns if turn.get("is_user")][:1]]
    identity = [(turn.get("name"), turn.get("send_date"), turn["mes"]) for turn in openings]
    chat = ChatBuilder(("SillyTavern", identity), title, _sent(turns[0]) if turns else None)
    parent = None
    for turn in turns:
        role: Literal["user", "assistant"] = "user" if turn.get("is_user") else "assistant"
        extra = turn.get("extra") or {}
        left_out["image or file"] += sum(bool(extra.get(key)) for key in ("image", "file", "media"))
        # `mes` is the swipe on show, with any edits made to it since.
        swipes = list(turn.get("swipes") or ())
        shown = turn.get("swipe_id") or 0
        swipes[shown : shown + 1] = [None]
        following = parent
        for swipe in swipes:
            if swipe:
                chat.add(parent, role, swipe, created=_sent(turn))
            elif swipe is None and turn["mes"]:
                reasoning = extra.get("reasoning") or ""
                following = chat.add(parent, role, turn["mes"], reasoning, _sent(turn), True)
        parent = following
    return chat.finish()


def _sent(turn: Json) -> object:
    """SillyTavern has written dates as numbers, in words and in ISO form."""
    date = turn.get("send_date")
    if not isinstance(date, str):
        return date
    for form in ("%Y-%m-%dT%H:%M:%S.%f%z", "%B %d, %Y %I:%M%p"):
        try:
            return datetime.strptime(date, form).timestamp()
        except ValueError:
            continue
    return None
