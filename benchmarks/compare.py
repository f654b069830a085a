"""Times Ingle beside other engines on the same files, the engines taking turns.

python -m benchmarks.compare llama-1b:Q4_K_M real.gguf --judge --peer ik=PATH/llama-bench

A model is a file, or SHAPE:MIX from `benchmarks.synth`. Only ratios from one run mean anything.
"""

import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec

from app.cli import flags
from benchmarks import peers
from benchmarks.random_models import write
from benchmarks.synth import SHAPES
from core.machine import survey
from core.options import LoadOptions

Engine = Callable[[peers.Run], float | None]


def _parser() -> flags.Parser:
    parser = flags.Parser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--tests", default="pp512,tg128", help="such as pp40,tg128@4096")
    parser.add_argument("--judge", action="store_true", help="llama.cpp through llama-cpp-python")
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=LLAMA_BENCH")
    parser.add_argument("--rounds", type=int, default=3, help="turns each; the median counts")
    parser.add_argument("-r", type=int, default=1, help="repeats in a turn")
    flags.add_settings(parser, LoadOptions, "loading")
    return parser


def _row(run: peers.Run, engines: dict[str, Engine], rounds: int) -> list[str]:
    turns = [[engine(run) for engine in engines.values()] for _ in range(rounds)]
    ours, *theirs = (
        None if None in rates else statistics.median(rates) for rates in zip(*turns, strict=True)
    )
    best = max(filter(None, theirs), default=None)
    rates = [f"{rate:,.1f}" if rate else "" for rate in (ours, *theirs)]
    return [run.model.stem, str(run.test), *rates, f"{ours / best:.2f}×" if ours and best else ""]


def main() -> None:
    arguments, machine = _parser().parse_args(), survey()
    options = flags.given_settings(arguments, LoadOptions(threads=machine.cores))
    if options.gpu_layers is None:
        options = msgspec.structs.replace(options, gpu_layers=999 if machine.gpus else 0)
    engines: dict[str, Engine] = {"Ingle": peers.ingle}
    if arguments.judge:
        engines["llama.cpp"] = peers.judge
    for name, _, program in (peer.partition("=") for peer in arguments.peer):
        engines[name] = partial(peers.llama_bench, Path(program))
    print(
        ", ".join(
            [f"{machine.cpu_name}, {options.threads} threads", *(g.name for g in machine.gpus)]
        )
    )
    print("\n| Model | Test |", " | ".join(engines), "| Against the faster |")
    print("|---" * (len(engines) + 3) + "|")
    for model in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            shape, _, mix = model.partition(":")
            path = Path(model)
            if shape in SHAPES:
                path = write(SHAPES[shape], mix, Path(folder) / f"{shape} {mix}.gguf", repeat=True)
            for test in map(peers.Test.parse, arguments.tests.split(",")):
                row = _row(peers.Run(path, test, options, arguments.r), engines, arguments.rounds)
                print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
