"""Reading ahead and resuming save work, and never change the logits."""

import os
from contextlib import suppress

import numpy as np
import pytest

from benchmarks.random_models import write
from core import protocol
from core.conversation import Conversation, Turn
from core.errors import Cancelled
from core.options import Sampling
from core.placement import choice
from core.sampling.chain import Sampler
from core.saved_chats import SavedChats
from tests.devices import parametrize_devices
from tests.engine_jobs import InProcess, started, text_of
from tests.logits import assert_accurate, loaded, spelled
from tests.small_models import SMALL_MODELS

LIMIT = 1 << 30


def pytest_generate_tests(metafunc):
    names = ["llama3", "gemma3", "qwen35-mtp"]
    if "every_kind" not in metafunc.fixturenames:
        names = names[:1]
    parametrize_devices(metafunc, names, "name", every_tier=False)


@pytest.fixture
def every_kind():
    """Runs a test on full, sliding-window and recurrent states."""


class User:
    """Has chats with an engine that may be restarted, and checks each reply's first logits."""

    def __init__(self, path, cache, device, cold, monkeypatch):
        self._start = lambda **more: InProcess(path, cache, device, batch=64, **more)
        self.engine, self.path, self.cold = self._start(), path, cold
        self.rng, self.saved = np.random.default_rng(0), SavedChats(cache)
        self._seen = seen = []
        pick = Sampler.pick
        monkeypatch.setattr(Sampler, "pick", lambda s, row: pick(s, seen.append(row.copy()) or row))

    def restart(self, **options):
        self.engine.close()
        self.engine = self._start(**options)

    def words(self, length):
        return "".join(self.rng.choice(list("abcdefgh"), length))

    def type(self, chat, turns, **stop):
        work = protocol.ReadAhead(Conversation(tuple(turns)), 5, protocol.Keeping(chat, LIMIT))
        with suppress(Cancelled):
            self.engine.run(work, **stop)

    def send(self, chat, turns, limit=LIMIT, **stop):
        """The reply, and how many of the prompt's tokens had to be read."""
        self._seen.clear()
        sampling = Sampling(seed=int(self.rng.integers(99)), max_tokens=5)
        keeping = chat and protocol.Keeping(chat, limit)
        events = self.engine.run(
            protocol.Generate(Conversation(tuple(turns)), sampling, keeping), **stop
        )
        if not self._seen:
            return None, None
        begun = started(events)
        self.cold.rewind(0)
        self.cold.read(begun.prompt_ids)
        assert_accurate(self.cold.runner.logits(), self._seen[0][None])
        return Turn("assistant", text_of(events)), len(begun.prompt_ids) - begun.reused_tokens


@pytest.fixture
def user(device, name, tmp_path, ingle_home, test_cache, monkeypatch):
    cache = ingle_home / "cache"
    path = write(SMALL_MODELS[name], "F32", tmp_path / "model.gguf")
    with loaded(path, test_cache, devices=spelled(device), context=1024) as cold:
        user = User(path, cache, device, cold, monkeypatch)
        yield user
        user.engine.close()


def test_what_was_read_ahead_is_not_read_again(user, every_kind):
    draft = user.words(500)
    user.type("a", [Turn("user", draft[:400])])
    user.type("a", [Turn("user", draft + "typo")])
    user.type("a", [Turn("user", draft)])
    assert user.saved.size() == 0
    assert user.send("a", [Turn("user", draft)])[1] < 16


def test_switching_retrying_and_restarting_read_only_what_changed(user, every_kind):
    first = [Turn("user", user.words(600))]
    reply, cold = user.send("a", first)
    assert cold > 600
    user.send("b", [Turn("user", user.words(300))])
    assert user.send("a", first)[1] < 16
    user.restart()
    assert user.send("a", [*first, reply, Turn("user", "and then?")])[1] < 90


@pytest.mark.parametrize(
    "damage", ["piece", "short piece", "lost piece", "index", "weights", "type"]
)
def test_a_damaged_or_stale_state_is_not_used(user, damage):
    turns = [Turn("user", user.words(600))]
    user.send("a", turns)
    path = next(user.saved.root.rglob("index" if damage == "index" else "256-*"))
    data = bytearray(path.read_bytes())
    if damage in ("piece", "index"):
        data[len(data) // 2] ^= 64
    path.write_bytes(data[: -9 if damage == "short piece" else None])
    if damage == "lost piece":
        path.unlink()
    if damage == "weights":
        os.utime(user.path, (1, 1))
    user.restart(**{"value_type": "q8_0"} if damage == "type" else {})
    assert user.send("a", turns)[1] > 600
    user.restart(**{"value_type": "q8_0"} if damage == "type" else {})
    assert user.send("a", turns)[1] == 1


@pytest.mark.parametrize("mode", ["layer", "row"])
def test_a_state_is_not_used_once_like_devices_have_changed_places(user, mode, monkeypatch):
    """Two cards of one kind take their parts in the order of their free memory."""
    split = {"devices": "cpu,cpu", "tensor_split": "1,1", "split_mode": mode}
    turns = [Turn("user", user.words(300))]
    user.restart(**split)
    user.send("a", turns)
    shares = choice._shares
    monkeypatch.setattr(choice, "_shares", lambda *given: dict(reversed(shares(*given).items())))
    user.restart(**split)
    assert user.send("a", turns)[1] > 300


def test_only_chats_are_saved_and_the_oldest_make_room(user):
    user.send(None, [Turn("user", user.words(300))])
    assert user.saved.size() == 0
    user.send("a", [Turn("user", user.words(300))])
    limit = int(2.5 * user.saved.size())
    for chat in "bc":
        user.send(chat, [Turn("user", user.words(300))], limit)
    assert [any(user.saved.folder(chat).rglob("index")) for chat in "abc"] == [False, True, True]
    user.send("d", [Turn("user", user.words(900))], limit)
    assert limit / 2 < user.saved.size() <= limit
    user.saved.keep_only(["c"])
    assert list(user.saved.root.iterdir()) == [user.saved.folder("c")]


def test_any_sequence_gives_the_logits_of_a_cold_run(user, every_kind):
    rng, chats, chat, draft, checked = user.rng, {"a": [], "b": [], "c": []}, "a", "", 0
    actions = ["type", "erase", "send", "edit", "retry", "switch", "restart"]
    for action in rng.choice(actions, 70, p=[0.2, 0.1, 0.25, 0.1, 0.1, 0.2, 0.05]):
        turns = chats[chat]
        stop = {"stop_at_report": int(rng.integers(3))} if rng.random() < 0.25 else {}
        if action in ("type", "erase"):
            added = user.words(rng.choice([1, 6, 40, 150]))
            draft = (draft + added if action == "type" else draft[: -len(added)])[:400]
            user.type(chat, [*turns, Turn("user", draft)], **stop)
        elif action == "switch":
            chat = str(rng.choice(list(chats)))
        elif action == "restart":
            user.restart()
        else:
            if action == "edit" and turns:
                del turns[2 * rng.integers(len(turns) // 2) :]
            question = turns[-2] if action == "retry" and turns else Turn("user", draft + "?")
            earlier = turns[:-2] if action == "retry" else turns
            reply, _ = user.send(chat, [*earlier, question], **stop)
            chats[chat], draft = [*earlier, question, reply or Turn("assistant", "…")], ""
            checked += reply is not None
    assert checked > 20
