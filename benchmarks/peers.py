"""The engines that `benchmarks.compare` times. Each run is a process of its own."""

import json
import random
import re
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from app.cli.flags import spelled
from core.options import LoadOptions
from core.weights import type_named


@dataclass(frozen=True)
class Test:
    """Spelled as in llama-bench: pp512, tg128, or tg128@4096 with that many tokens before."""

    kind: str
    tokens: int
    depth: int

    @classmethod
    def parse(cls, text: str) -> "Test":
        if not (match := re.fullmatch(r"(pp|tg)(\d+)(?:@(\d+))?", text)):
            raise ValueError(text)
        return cls(match[1], int(match[2]), int(match[3] or 0))

    def __str__(self) -> str:
        return f"{self.kind}{self.tokens}" + (f"@{self.depth}" if self.depth else "")

    @property
    def flags(self) -> list[str]:
        prompt, generated = (self.tokens, 0) if self.kind == "pp" else (0, self.tokens)
        return ["-p", str(prompt), "-n", str(generated)]


@dataclass(frozen=True)
class Run:
    model: Path
    test: Test
    options: LoadOptions
    """With `threads` and `gpu_layers` set, so that every engine gets the same."""
    repeats: int


def _output(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


def ingle(run: Run) -> float:
    sizes = (*run.test.flags, "-d", run.test.depth, "-r", run.repeats)
    command = (sys.executable, "-m", "app", "bench", run.model, *sizes, "--json")
    return json.loads(_output(*command, *spelled(run.options).split()))[run.test.kind]


def llama_bench(program: Path, run: Run) -> float | None:
    """llama.cpp's or ik_llama.cpp's. The second has no -d, and times only generation at depth."""
    test, options, sizes = run.test, run.options, run.test.flags
    usage = subprocess.run([program, "--help"], capture_output=True, text=True, check=False).stdout
    if test.depth and "--n-depth" in usage:
        sizes += ["-d", str(test.depth)]
    elif test.depth and test.kind == "tg":
        sizes = ["-p", "0", "-n", "0", "-gp", f"{test.depth},{test.tokens}"]
    elif test.depth:
        return None
    settings = ["-t", options.threads, "-ngl", options.gpu_layers, "-fa", 1, "-r", run.repeats]
    settings += ["-ctk", options.key_type, "-ctv", options.value_type]
    if options.cpu_experts:
        settings += ["--n-cpu-moe", options.cpu_experts]
    printed = _output(program, "-m", run.model, *sizes, *settings, "-o", "json")
    return json.loads(printed[printed.index("[\n") :])[0]["avg_ts"]


def judge(run: Run) -> float:
    """llama.cpp through llama-cpp-python."""
    options = run.options
    settings = (options.threads, options.gpu_layers, options.key_type, options.value_type)
    return float(
        _output(sys.executable, "-m", __name__, run.model, run.test, run.repeats, *settings)
    )


def _time_judge(
    path: str, name: str, repeats: str, threads: str, layers: str, *types: str
) -> float:
    import llama_cpp

    test = Test.parse(name)
    model = llama_cpp.Llama(
        path,
        n_ctx=test.depth + test.tokens + 8,
        n_threads=int(threads),
        n_threads_batch=int(threads),
        n_gpu_layers=int(layers),
        type_k=type_named(types[0]),
        type_v=type_named(types[1]),
        flash_attn=True,
        verbose=False,
    )

    def rate(count: int) -> float:
        model.reset()
        model.eval(random.choices(range(model.n_vocab()), k=test.depth))
        tokens = random.choices(range(model.n_vocab()), k=count)
        start = time.perf_counter()
        for step in [tokens] if test.kind == "pp" else [[token] for token in tokens]:
            model.eval(step)
        return count / (time.perf_counter() - start)

    model.eval([0] * 8)
    return statistics.fmean(rate(test.tokens) for _ in range(int(repeats)))


if __name__ == "__main__":
    print(_time_judge(*sys.argv[1:]))
