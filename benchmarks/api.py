"""The API server's speed and steadiness: python -m benchmarks.api MODEL [--crowd ROUNDS]

Without --crowd, it compares a reply's tokens/s, as a client in another process sees them, with
`bench` on the same engine, in turns. With it, rounds of 32 clients come to the window's server.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import psutil

from app.api.jobs import Served
from app.api.options import Serving
from app.api.server import ApiServer
from app.model_host import ModelChoice, ModelHost
from app.paths import cache_folder
from core import protocol
from core.options import LoadOptions

_DEPTH = 40
# The whole request is timed. One for a single token takes the prompt and the round trip off.
_CLIENT = """
import sys, time, openai
client = openai.OpenAI(base_url=sys.argv[1] + "/v1", api_key="none")
def seconds(tokens, stream):
    start = time.perf_counter()
    reply = client.chat.completions.create(
        model="any", messages=[{"role": "user", "content": "Write a story."}], stream=stream,
        max_tokens=tokens, extra_body={"ignore_eos": True})
    for _ in reply if stream else ():
        pass
    return time.perf_counter() - start
for line in sys.stdin:
    tokens, stream = map(int, line.split())
    seconds(1, bool(stream))
    least = seconds(1, bool(stream))
    print(tokens / (seconds(tokens + 1, bool(stream)) - least), least, flush=True)
"""


def speed(model: Path, tokens: int, repeats: int) -> None:
    host, choice = ModelHost(), ModelChoice(model, LoadOptions(context=4096, speculation="off"))
    rates: dict[str, list[float]] = {"bench": [], "streamed": [], "whole": []}
    waits = []
    with closing(ApiServer(host, lambda: Served(choice), Serving(port=0))) as server:
        command = [sys.executable, "-c", _CLIENT, server.url]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as client:

            def ask(tokens: int, stream: bool) -> float:
                assert client.stdin and client.stdout
                print(tokens, int(stream), file=client.stdin, flush=True)
                rate, wait = map(float, client.stdout.readline().split())
                waits.append(wait)
                return rate

            ask(8, True)
            for _ in range(repeats):
                rates["streamed"].append(ask(tokens, True))
                *_, benched = host.run(choice, protocol.Bench(0, tokens, _DEPTH, 1))
                assert isinstance(benched, protocol.Benched)
                rates["bench"].append(benched.generate_tps[0])
                rates["whole"].append(ask(tokens, False))
    host.unload()
    for name, measured in rates.items():
        shares = [rate / bench for rate, bench in zip(measured, rates["bench"], strict=True)]
        print(
            f"{name}: {statistics.median(measured):.1f} tokens/s, "
            f"{statistics.median(shares):.0%} of bench ({min(shares):.0%} to {max(shares):.0%})"
        )
    print(f"A request for one token: {statistics.median(waits) * 1000:.0f} ms")


def crowds(model: Path, rounds: int) -> None:
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    from PySide6.QtWidgets import QApplication

    from app.storage.database import Database
    from app.ui.main import share_the_interpreter
    from app.ui.window import MainWindow
    from benchmarks.window import run_until

    share_the_interpreter()
    application = QApplication([])
    window = MainWindow(Database())
    window.show()
    window.models.open_file(model)
    window.open_chat(None)
    window.serving.change_options(Serving(port=0))
    window.serving.switch(True)
    run_until(lambda: bool(window.models.loaded and window.serving.server and window.worker.idle))
    server = window.serving.server
    assert server
    processes = psutil.Process(), psutil.Process(window.models.host.engine_pid)

    def one_round() -> str:
        command = [sys.executable, "-m", "benchmarks.crowd", server.url]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as clients:
            stall = run_until(lambda: server.requests >= 10 or clients.poll() is not None, 5)
            start = time.perf_counter()
            window.open_chat(None)
            window.chats.send("Name the capital of France.")
            reply = window.chats.reply
            assert reply
            stall = max(stall, run_until(lambda: bool(reply.message.text), 5))
            waited = time.perf_counter() - start
            window.chats.stop()
            stall = max(stall, run_until(lambda: clients.poll() is not None, 5))
            outcomes = json.loads(clients.communicate()[0])
        ours, engine = (each.memory_info().rss / 1e6 for each in processes)
        return (
            f"{outcomes}; window {ours:.0f} MB, engine {engine:.0f} MB; longest stall "
            f"{stall * 1000:.0f} ms; the window's own reply began after {waited:.2f} s"
        )

    for number in range(rounds):
        print(f"Round {number + 1}: {one_round()}", flush=True)
    window.close()
    application.quit()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("-n", type=int, default=128, help="tokens in a reply")
    parser.add_argument("-r", type=int, default=5, help="repeats")
    parser.add_argument("--crowd", type=int, metavar="ROUNDS")
    arguments = parser.parse_args()
    cache = cache_folder()
    with (
        tempfile.TemporaryDirectory() as home,
        patch.dict(os.environ, INGLE_HOME=home),
        patch("app.engine_client.cache_folder", lambda: cache),
    ):
        if arguments.crowd:
            crowds(arguments.model.absolute(), arguments.crowd)
        else:
            speed(arguments.model, arguments.n, arguments.r)


if __name__ == "__main__":
    main()
