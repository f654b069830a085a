"""Times what users wait for, through the engine process as the window uses it.

python -m benchmarks.waiting MODEL.gguf [--only start,stop] [any flag that loads a model]

`speculation` needs a real model; the rest take any. Kernels and saved states go to a temporary
home, so `start` also times the first load ever.
"""

import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec
import psutil

from app.cli import flags
from app.engine_client import Engine
from app.model_host import ModelChoice
from core import protocol
from core.conversation import Conversation, Turn
from core.options import Sampling

ONE_TOKEN = Sampling(max_tokens=1)
WORDS = ["the", "of", "and", "to", "in", "that", "it", "with", "as", "for", "was", "on", "be"]
CODE = """def total_price(items, tax_rate):
    subtotal = 0
    for item in items:
        if item.quantity < 0:
            raise ValueError("The quantity must not be negative.")
        subtotal += item.price * item.quantity
    discount = subtotal * 0.1 if subtotal > 100 else 0
    shipping = 0 if subtotal > 50 else 4.95
    taxes = (subtotal - discount) * tax_rate
    return round(subtotal - discount + shipping + taxes, 2)
"""
NOTICE = (
    "The library will be closed on Monday for repairs to the roof. Books that are due on that day "
    "may be returned on Tuesday without a fine. The reading room on the second floor stays shut "
    "until the end of the month, but newspapers and magazines have been moved to the entrance "
    "hall. Children's story hour takes place as usual on Wednesday at four, in the garden if the "
    "weather is dry. We are sorry for the trouble and thank all our readers for their patience."
)
SPECULATION_PROMPTS = {
    "fixing a text": f"Correct the spelling in this text:\n\n{NOTICE.replace('ea', 'ae', 2)}",
    "editing code": f"Rewrite this function with `shipping` renamed:\n\n```python\n{CODE}```",
    "a story": "Write a story about a lighthouse keeper.",
    "an explanation": "Explain how a bicycle stays upright.",
}


@contextmanager
def loaded(model: ModelChoice, **options: object) -> Iterator[Engine]:
    with Engine() as engine:
        chosen = msgspec.structs.replace(model.options, **options)
        list(engine.submit(protocol.Load(str(model.path.absolute()), chosen)))
        yield engine


def asking(text: str) -> Conversation:
    return Conversation((Turn("user", text),))


def text_of_length(engine: Engine, tokens: int) -> str:
    words = random.choices(WORDS, k=tokens)
    *_, counted = engine.submit(protocol.CountTokens(" ".join(words)))
    return " ".join(words[: tokens * tokens // counted.tokens])


def seconds(engine: Engine, work: protocol.Work) -> float:
    start = time.perf_counter()
    list(engine.submit(work))
    return time.perf_counter() - start


def start(model: ModelChoice) -> None:
    for name in ("first time ever", "kernels cached", "kernels cached"):
        begun = time.perf_counter()
        with loaded(model) as engine:
            seconds(engine, protocol.Generate(asking("Hello"), ONE_TOKEN))
            print(f"Load to first token, {name}: {time.perf_counter() - begun:.2f} s")


def stop(model: ModelChoice) -> None:
    with loaded(model) as engine:
        for name, tokens in (("generating", 5), ("reading a prompt", 4000)):
            waits = []
            for _ in range(3):
                job = engine.submit(protocol.Generate(asking(text_of_length(engine, tokens))))
                time.sleep(0.7)
                begun = time.perf_counter()
                job.cancel()
                list(job)
                waits.append(time.perf_counter() - begun)
            print(f"Stop while {name}: at most {max(waits):.3f} s")


def idle(model: ModelChoice) -> None:
    with Engine() as engine:
        *_, details = engine.submit(protocol.Load(str(model.path.absolute()), model.options))
        seconds(engine, protocol.Generate(asking(text_of_length(engine, 512)), ONE_TOKEN))
        process = psutil.Process(engine.pid)
        family = [process, *process.children(recursive=True)]
        own = sum(
            each.memory_info().rss - getattr(each.memory_info(), "shared", 0) for each in family
        )
        print(f"Memory besides files, 512 of {details.context} positions used: {own / 1e6:.0f} MB")

        def cpu_seconds() -> float:
            return sum(sum(each.cpu_times()[:2]) for each in family)

        before = cpu_seconds()
        time.sleep(5)
        print(f"Idle: {(cpu_seconds() - before) / 5:.1%} of a core")


def _reply_rate(engine: Engine, text: str, **sampling: object) -> float:
    *_, finished = engine.submit(protocol.Generate(asking(text), Sampling(**sampling)))
    return finished.generate_tps


def sampling(model: ModelChoice) -> None:
    with loaded(model, speculation="off") as engine:
        pairs = []
        for seed in range(5):
            *_, benched = engine.submit(protocol.Bench(0, 64, 32, 1))
            replied = _reply_rate(engine, "Write a story.", max_tokens=64, seed=seed)
            pairs.append((replied, benched.generate_tps[0]))
    replied, benched = map(statistics.median, zip(*pairs, strict=True))
    print(f"A reply: {replied:.1f} tokens/s, {replied / benched:.0%} of bench's {benched:.1f}")


def read_ahead(model: ModelChoice) -> None:
    with loaded(model) as engine:
        cold, pasted = (asking(text_of_length(engine, 2000)) for _ in range(2))
        without = seconds(engine, protocol.Generate(cold, ONE_TOKEN))
        seconds(engine, protocol.ReadAhead(pasted, 1))
        ahead = seconds(engine, protocol.Generate(pasted, ONE_TOKEN))
    print(
        f"2,000 tokens pasted: {without:.2f} s cold, {ahead:.3f} s ahead ({without / ahead:.0f}×)"
    )


def resume(model: ModelChoice) -> None:
    keeping = protocol.Keeping("benchmark", 4 * 10**9)
    with loaded(model) as engine:
        chat = asking(text_of_length(engine, 4000))
        cold = seconds(engine, protocol.Generate(chat, ONE_TOKEN, keeping))
        saving = seconds(engine, protocol.CountTokens(""))
    turns = (*chat.turns, Turn("assistant", "Yes."), Turn("user", "And why?"))
    with loaded(model) as engine:
        warm = seconds(engine, protocol.Generate(Conversation(turns), ONE_TOKEN, keeping))
    print(
        f"4,000 tokens of chat: {cold:.2f} s cold, {warm:.3f} s resumed ({cold / warm:.0f}×); "
        f"saving it took {saving:.2f} s"
    )


def speculation(model: ModelChoice) -> None:
    with loaded(model, speculation="off") as plain, loaded(model) as drafting:
        for name, text in SPECULATION_PROMPTS.items():
            pairs = [
                [_reply_rate(each, text, max_tokens=160, seed=seed) for each in (plain, drafting)]
                for seed in range(7)
            ]
            usual = statistics.median(off for off, _ in pairs)
            gain = statistics.median(on / off for off, on in pairs)
            print(f"{name}: {usual:.0f} tokens/s, {gain:.2f}× with drafts")


MEASURES: dict[str, Callable[[ModelChoice], None]] = {
    measure.__name__: measure
    for measure in (start, stop, idle, sampling, read_ahead, resume, speculation)
}


def main() -> None:
    parser = flags.Parser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default=",".join(MEASURES))
    flags.add_model(parser)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        os.environ.setdefault("INGLE_HOME", home)
        for name in arguments.only.split(","):
            MEASURES[name](flags.given_model(arguments))


if __name__ == "__main__":
    main()
