"""Kills a process at random moments of streaming and importing; `--full` does so 100 times."""

import json
import random
import subprocess
import sys
import time
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

import pytest

from app.chats.store import ChatStore
from app.storage import backups
from app.storage.database import Database

VICTIM = """
import itertools, pathlib, sys, threading, time
from functools import partial
import app.model_host
from app.chats.importing import import_chats
from app.chats.open_chat import OpenChat
from app.chats.records import Chat
from app.chats.reply import Reply
from app.chats.store import ChatStore
from app.storage.database import Database
from tests.app.scripted_engine import Script

script = app.model_host.Engine = Script()
store, host = ChatStore(Database()), app.model_host.ModelHost()
chat = OpenChat(store, Chat(id=sys.argv[1]))
threading.Thread(target=import_chats, args=(store, pathlib.Path(sys.argv[2]))).start()
for words in itertools.cycle([3, 150]):
    script.say(*["word ", 0.01] * words)
    reply = Reply(chat, chat.ask("Go on"))
    model = app.model_host.ModelChoice(pathlib.Path("m"))
    writer = threading.Thread(target=reply.write, args=(partial(host.run, model), "m", {}))
    writer.start()
    while True:
        seen = reply.message
        print(time.time(), seen.id, seen.ending, len(seen.text), flush=True)
        if seen.ending != "writing":
            break
        time.sleep(0.02)
"""


def export_for(run):
    def conversation(number):
        message = {"author": {"role": "user"}, "content": {"parts": ["imported " * 20]}}
        mapping = {str(n): {"parent": str(n - 1), "message": message} for n in range(10)}
        return {"id": f"{run}-{number}", "title": "Imported", "mapping": mapping}

    return json.dumps([conversation(number) for number in range(400)])


@pytest.mark.parametrize("seed", range(4))
def test_a_kill_loses_no_finished_message_and_at_most_a_second(tmp_path, request, seed):
    chance = random.Random(seed)
    for run in range(25 if request.config.getoption("--full") else 1):
        home = tmp_path / "home"
        (tmp_path / "export.json").write_text(export_for(run))
        command = [sys.executable, "-c", VICTIM, f"chat{run}", tmp_path / "export.json"]
        root = Path(__file__).parents[3]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=root) as victim:
            lines = islice(victim.stdout, 500)
            first = next((line for line in lines if not line.endswith(" 0\n")), None)
            time.sleep(chance.uniform(0, 1.6))
            victim.kill()
            assert first, "nothing was streamed"
            seen = [line.split() for line in [first, *victim.stdout] if line.endswith("\n")]
        backups.check(home / "ingle.sqlite3")
        with closing(Database()) as database:
            store = ChatStore(database)
            store.mark_interrupted()
            stored = {message.id: message for message in store.messages(f"chat{run}")}
            imported = [chat for chat in store.chats() if chat.title == "Imported"]
            assert all(len(store.messages(chat.id)) == 10 for chat in imported)
        for moment, message_id, ending, length in seen:
            assert stored[message_id].ending in ("stop", "interrupted")
            if ending == "stop" or float(moment) < float(seen[-1][0]) - 1:
                assert len(stored[message_id].text) >= int(length)
        for file in home.glob("ingle.sqlite3*"):
            with suppress(FileNotFoundError):
                file.unlink()
