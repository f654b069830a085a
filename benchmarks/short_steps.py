"""What a step of 2 to 8 tokens, with all of its logits, costs beside a step of one.

python -m benchmarks.short_steps MODEL.gguf [any flag that loads a model]
"""

import statistics
import time

import numpy as np

from app.cli import flags
from app.paths import cache_folder
from core.backend import SHORT_STEP
from core.loaded_model import LoadedModel
from core.machine import survey
from core.progress import ignore_progress

_DEPTH, _ROUNDS = 256, 15


def main() -> None:
    parser = flags.Parser(description=__doc__.splitlines()[0])
    flags.add_model(parser)
    choice, stop = flags.given_model(parser.parse_args(), context=1024), np.zeros(1, np.int32)
    model = LoadedModel(
        choice.path, choice.options, survey(), cache_folder(), stop, ignore_progress
    )
    rng, history = np.random.default_rng(0), model.history
    history.read(rng.integers(0, model.tokenizer.size, _DEPTH).tolist())

    def seconds(size: int) -> float:
        history.rewind(_DEPTH)
        tokens, start = rng.integers(0, model.tokenizer.size, size).tolist(), time.perf_counter()
        history.extend(tokens)
        model.runner.predict(0, size)
        model.runner.logits(size)
        return time.perf_counter() - start

    rounds = [[seconds(size) for size in range(1, SHORT_STEP + 1)] for _ in range(_ROUNDS)]
    one, *more = map(statistics.median, zip(*rounds, strict=True))
    costs = ", ".join(f"{size}: {each / one:.2f}×" for size, each in enumerate(more, 2))
    print(f"One token: {1000 * one:.2f} ms; {costs}")
    model.close()


if __name__ == "__main__":
    main()
