"""Compares a plan's memory and speed estimate with what the loaded model really takes and does.

    python -m benchmarks.plans MODEL.gguf -c 32768 [any flag of `ingle run` that loads a model]

It loads as the engine does, reads a full batch, and times steps at the start and the end of the
context. The context is filled with zeros instead of being read, which takes the same time a step.
"""

import statistics
import time

import numpy as np
import psutil

from app.cli import flags
from app.paths import cache_folder
from core.backend import Step
from core.loaded_model import LoadedModel
from core.machine import survey
from core.progress import ignore_progress

_TIMED_STEPS = 32


def tokens_per_second(model: LoadedModel, depth: int, tokens: list[int]) -> float:
    runner, seconds = model.runner, []
    for position, token in enumerate(tokens[:_TIMED_STEPS], depth):
        start = time.perf_counter()
        list(runner.run([Step(1, position, [token])]))
        runner.predict(0)
        runner.logits()
        seconds.append(time.perf_counter() - start)
    return 1 / statistics.median(seconds)


def main() -> None:
    parser = flags.Parser(description=__doc__.splitlines()[0])
    flags.add_model(parser)
    choice, before = flags.given_model(parser.parse_args()), survey()
    stop = np.zeros(1, np.int32)
    model = LoadedModel(choice.path, choice.options, before, cache_folder(), stop, ignore_progress)
    plan = model.plan
    tokens = (
        np.random.default_rng(0).integers(0, model.tokenizer.size, plan.capacity.batch).tolist()
    )
    model.runner.clear(model.runner.states)
    model.history.read(tokens, stable=len(tokens))
    print(f"{choice.path.name}, context {model.context}", *model.notices)
    for depth in (0, model.context - _TIMED_STEPS):
        estimate = model.costs.tokens_per_second(plan, depth)
        measured = tokens_per_second(model, depth, tokens)
        error = estimate / measured - 1
        print(f"  depth {depth}: {estimate:.1f} tokens/s estimated, {measured:.1f} ({error:+.0%})")
    taken = {"cpu": psutil.Process().memory_info().rss}
    for earlier, now in zip(before.gpus, survey().gpus, strict=True):
        taken[f"cuda:{now.index}"] = earlier.free_memory - now.free_memory
    for name in dict.fromkeys(device.name for device in plan.layouts):
        planned = plan.memory()[name]
        print(f"  {name}: {planned / 1e6:,.0f} MB planned, {taken[name] / 1e6:,.0f} MB taken")
    model.close()


if __name__ == "__main__":
    main()
