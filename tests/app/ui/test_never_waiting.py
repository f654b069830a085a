"""Reading ahead and saved states, from the window's side."""

from types import SimpleNamespace

import pytest

from app.chats.states import saved_states
from app.model_host import ModelHost
from app.paths import models_folder
from app.ui.chat.read_ahead import _on_battery
from core import protocol
from tests.app.chat_samples import add_chat
from tests.app.scripted_engine import HOLD


def rest(user):
    user.until(lambda: not user.window.chat.read_ahead.pause.isActive())


def drafts_read(script):
    return [work.conversation.turns[-1].text for work in script.asked(protocol.ReadAhead)]


def test_the_latest_draft_is_read_next_and_is_what_send_sends(chatting, script, user_folder):
    chatting.ask("First")
    rest(chatting)
    chatting.settle()
    script.requests.clear()
    script.readings.append([HOLD])
    for letter in "abc":
        chatting.type(letter)
        rest(chatting)
    assert drafts_read(script) == ["a"]
    script.release()
    chatting.until(lambda: drafts_read(script) == ["a", "abc"])
    (user_folder / "notes.txt").write_text("Attached words")
    chatting.window.chat.composer.tray.attach(user_folder / "notes.txt")
    chatting.until(lambda: "Attached words" in drafts_read(script)[-1])
    chatting.ask("")
    read, sent = script.asked(protocol.ReadAhead)[-1], script.asked()[-1]
    assert (read.conversation, read.keeping) == (sent.prompt, sent.keeping)
    assert sent.keeping == protocol.Keeping(chatting.window.chats.chat.id, 4_000_000_000)


def test_opening_a_chat_cancels_the_reading_and_starts_its_own_but_loads_nothing(chatting, script):
    other = add_chat(chatting.window.store, "Q", "A").id
    script.readings.extend([[HOLD], [protocol.Failed("ContextError", "Too long.")]])
    chatting.type("a")
    rest(chatting)
    chatting.window.open_chat(other)
    chatting.until(lambda: drafts_read(script) == ["a", ""])
    chatting.settle()
    assert not chatting.window.chat.notice.text
    chatting.window.models.unload()
    script.requests.clear()
    chatting.window.open_chat(other)
    rest(chatting)
    assert not script.requests


@pytest.mark.parametrize(
    ("choice", "plugged", "reads"),
    [("When plugged in", False, False), ("Always", False, True), ("Never", True, False)],
)
def test_reading_ahead_spares_the_battery(chatting, script, monkeypatch, choice, plugged, reads):
    monkeypatch.setattr("psutil.sensors_battery", lambda: SimpleNamespace(power_plugged=plugged))
    chatting.click("Settings")
    chatting.named("Read ahead").setCurrentText(choice)
    chatting.named("Saved states").setValue(0)
    chatting.click("Done")
    chatting.activate()
    chatting.type("a")
    rest(chatting)
    chatting.ask("")
    assert bool(drafts_read(script)) == reads
    assert script.asked()[0].keeping is None


def test_a_system_that_lists_no_power_supplies_is_plugged_in(monkeypatch, tmp_path):
    monkeypatch.setattr("psutil.sensors_battery", lambda: list((tmp_path / "absent").iterdir()))
    assert not _on_battery()


def test_states_go_with_their_chats_and_with_clear(chatting):
    def save_for(chat_id):
        folder = saved_states().folder(chat_id)
        folder.mkdir(parents=True)
        (folder / "piece").write_bytes(b"x" * 2_000_000)
        return folder

    kept, deleted = (save_for(add_chat(chatting.window.store, "Q", title=t).id) for t in "KD")
    orphan = save_for("a chat that is gone")
    chatting.restart()
    assert (kept.exists(), deleted.exists(), orphan.exists()) == (True, True, False)
    chatting.choose(chatting.window.sidebar.list, "D", menu=True)
    chatting.pick("Delete")
    chatting.settle()
    assert (kept.exists(), deleted.exists()) == (True, False)
    chatting.click("Settings")
    chatting.settle()
    chatting.click("Clear the saved states")
    chatting.settle()
    assert not kept.exists()


def test_the_real_engine_resumes_reads_ahead_and_forgets(real_model, user, monkeypatch):
    starts, run = [], ModelHost.run

    def watched(*arguments, **named):
        for event in run(*arguments, **named):
            if isinstance(event, protocol.Started):
                starts.append((event.reused_tokens, len(event.prompt_ids)))
            yield event

    monkeypatch.setattr(ModelHost, "run", watched)
    (models_folder() / real_model.name).symlink_to(real_model)
    user.patience = 240_000
    user.start()
    user.choose(user.window.models_page.local.list, 0)
    user.settle()
    user.box.set_text("The sea was calm that night. " * 40 + "Go on with a very long story.")
    rest(user)
    user.settle()
    user.window.panel.common.changed.emit("max_tokens", 4)
    user.ask("")
    user.restart()
    user.box.set_text("Go on.")
    user.ask("")
    (read_ahead, first), (resumed, _) = starts
    assert read_ahead > first - 30 > 250
    assert resumed >= first

    folder = saved_states().folder(user.window.chats.chat.id)
    assert folder.exists()
    user.window.panel.common.changed.emit("max_tokens", None)
    user.send("Tell it all again, at great length.")
    user.until(lambda: user.last)
    user.choose(user.window.sidebar.list, 1, menu=True)
    user.pick("Delete")
    user.settle()
    user.window.models.host.wait_for_queue()
    assert not folder.exists()
