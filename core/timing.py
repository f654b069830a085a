"""Prompt and generation speed on random tokens, as llama-bench defines them."""

import time

import numpy as np

from core import protocol
from core.history import History
from core.progress import Report
from core.trimming import require_fit


def bench(history: History, request: protocol.Bench, report: Report) -> protocol.Benched:
    runner, rng = history.runner, np.random.default_rng(0)

    def random_tokens(count: int) -> list[int]:
        return [int(token) for token in rng.integers(0, runner.plan.logits.width, count)]

    require_fit(
        request.depth + max(request.prompt_tokens, request.generated_tokens),
        runner.plan.capacity.context,
    )
    earlier = random_tokens(request.depth)

    def return_to_depth() -> None:
        if history.reuse([*earlier, 0]) < request.depth:
            history.read([*earlier, 0], stable=request.depth)
        history.rewind(request.depth)
        runner.wait()

    def prompt_rate(count: int) -> float:
        prompt = earlier + random_tokens(count)
        start = time.perf_counter()
        history.read(prompt)
        runner.logits()
        return count / (time.perf_counter() - start)

    def generation_rate(count: int) -> float:
        tokens = random_tokens(count)
        start = time.perf_counter()
        for token in tokens:
            history.extend([token])
            runner.predict(0)
            runner.logits()
        return count / (time.perf_counter() - start)

    results: list[list[float]] = []
    for stage, rate, count, warm_up in (
        ("Timing prompts", prompt_rate, request.prompt_tokens, request.prompt_tokens),
        ("Timing generation", generation_rate, request.generated_tokens, 1),
    ):
        rates = []
        for done, size in enumerate([warm_up] + [count] * request.repeats if count else []):
            report(stage, done, request.repeats + 1)
            return_to_depth()
            rates.append(rate(size))
        results.append(rates[1:])
    return protocol.Benched(*results)
