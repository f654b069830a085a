"""Fits a conversation into the context by leaving out its oldest turns."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache

from msgspec.structs import replace

from core.backend import round_up
from core.conversation import Conversation
from core.errors import ContextError
from core.text.chat_format import Prompt

_REPLY_SHARE = 8
_TRIM_SHARE = 3


def require_fit(tokens: int, context: int) -> None:
    if tokens > context:
        raise ContextError(
            f"This takes {tokens:,} tokens, but the context holds {context:,}. "
            "Shorten it or choose a larger context."
        )


def fit(
    conversation: Conversation,
    render: Callable[[Conversation], Prompt],
    context: int,
    max_reply: int | None,
) -> tuple[Prompt, int]:
    """The prompt, and how many turns after the system prompt it leaves out.

    Turns go a third of the context at a time. The cut then stays put for many turns, across
    restarts too, and all of those reuse the cache.
    """
    turns = conversation.turns
    start = 1 if turns and turns[0].role == "system" else 0

    @cache
    def without(count: int) -> Prompt:
        return render(replace(conversation, turns=turns[:start] + turns[start + count :]))

    length = len(without(0).ids)
    overflow = length + min(context // _REPLY_SHARE, max_reply or context) - context
    dropped = 0
    if overflow > 0:
        wanted = length - round_up(overflow, max(context // _TRIM_SHARE, 1))
        cuts = [0] + [n for n, turn in enumerate(turns[start:]) if n and turn.role == "user"]
        enough = bisect_left(cuts[:-1], True, key=lambda cut: len(without(cut).ids) <= wanted)
        dropped = cuts[enough]
    require_fit(len(without(dropped).ids), context)
    return without(dropped), dropped
