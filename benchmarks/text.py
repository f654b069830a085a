"""Time to read a header, load a vocabulary, tokenize, and build a prompt.

python -m benchmarks.text MODEL.gguf
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

from core.conversation import Conversation, Turn
from core.files.model_file import open_model
from core.text.chat_format import ChatFormat
from core.text.tokenizer import load_tokenizer

PROSE = (Path(__file__).parents[1] / "LICENSE").read_text(encoding="utf-8")


def show(what: str, work: Callable[[], object], repeats: int = 3) -> None:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    print(f"{what:<48}{sorted(seconds)[repeats // 2] * 1e3:>10,.1f} ms")


def chat(messages: int) -> Conversation:
    turns = (Turn("assistant" if i % 2 else "user", f"{i}. {PROSE}") for i in range(messages))
    return Conversation(tuple(turns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path, help="a model or a vocabulary")
    path = parser.parse_args().model
    metadata = open_model(path).metadata
    tokenizer = load_tokenizer(metadata)
    chat_format = ChatFormat(metadata, tokenizer)
    print(f"{tokenizer.size:,} tokens")
    show("Read the header", lambda: open_model(path).weights_by_type, repeats=21)
    show("Load the tokenizer", lambda: load_tokenizer(open_model(path).metadata))
    show("Encode 1 MB of prose", lambda: tokenizer.encode((PROSE * 1000)[:1_000_000]))
    for length in (131_072, 1_048_576):
        show(f"Encode {length:,} times one letter", lambda n=length: tokenizer.encode("a" * n))
    for messages in (21, 201):
        conversation = chat(messages)
        chat_format.prompt(chat(messages - 2))
        show(
            f"Build the next prompt, {messages} messages of 1 kB",
            lambda c=conversation: chat_format.prompt(c),
            repeats=1,
        )


if __name__ == "__main__":
    main()
