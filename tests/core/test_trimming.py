from types import SimpleNamespace

import pytest

from core.conversation import Conversation, Turn
from core.errors import ContextError
from core.trimming import fit

CONTEXT = 1000
SYSTEM = Turn("system", "s" * 50)


def render(conversation):
    return SimpleNamespace(ids="".join(turn.text for turn in conversation.turns))


def chat(exchanges, last="q" * 20):
    earlier = [Turn(role, f"{n:020}") for n in range(exchanges) for role in ("user", "assistant")]
    return Conversation((SYSTEM, *earlier, Turn("user", last)))


def test_a_short_chat_is_whole():
    prompt, dropped = fit(chat(5), render, CONTEXT, None)
    assert (prompt.ids, dropped) == (render(chat(5)).ids, 0)


def test_whole_old_turns_go_and_the_cut_seldom_moves():
    cuts = set()
    for exchanges in range(21, 60):
        prompt, dropped = fit(chat(exchanges), render, CONTEXT, None)
        assert dropped % 2 == 0
        assert prompt.ids == SYSTEM.text + "".join(
            t.text for t in chat(exchanges).turns[1 + dropped :]
        )
        assert CONTEXT / 2 <= len(prompt.ids) <= CONTEXT * 7 / 8
        cuts.add(dropped)
    assert len(cuts) <= 5


def test_a_huge_chat_is_never_rendered_whole():
    rendered = []

    def watched(conversation):
        rendered.append(len(conversation.turns))
        return render(conversation)

    cuts = {fit(chat(20_000 + more), watched, CONTEXT, None)[1] for more in range(30)}
    assert max(rendered) < 1300
    assert len(cuts) <= 5


def test_the_last_message_may_fill_the_context_but_not_pass_it():
    prompt, dropped = fit(chat(3, "q" * 950), render, CONTEXT, None)
    assert (len(prompt.ids), dropped) == (CONTEXT, 6)
    with pytest.raises(ContextError, match=r"1,001 tokens.*holds 1,000"):
        fit(chat(3, "q" * 951), render, CONTEXT, None)


def test_a_reply_being_continued_keeps_its_question():
    turns = (*chat(3, "q" * 400).turns, Turn("assistant", "a" * 500))
    prompt, _ = fit(Conversation(turns), render, CONTEXT, None)
    assert prompt.ids == SYSTEM.text + "q" * 400 + "a" * 500
