"""Times each sampler on a large vocabulary, with the default filters on and with them off.

python -m benchmarks.sampling
"""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.random_models import Shape, write
from core.files.model_file import open_model
from core.options import Sampling
from core.sampling.chain import Sampler
from core.text.tokenizer import Tokenizer, load_tokenizer

VOCABULARY, CONTEXT, REPEATS = 250_000, 16_384, 30
NO_FILTERS = {"top_k": 0, "top_p": 1, "min_p": 0}
SAMPLERS: dict[str, dict[str, object]] = {
    "nothing more": {},
    "top-p": {"top_p": 0.9},
    "min-p": {"min_p": 0.05},
    "top-a": {"top_a": 0.2},
    "typical": {"typical": 0.9},
    "tail-free": {"tail_free": 0.9},
    "XTC": {"xtc_probability": 1},
    "dynamic, smoothed": {"dynamic_range": 0.3, "smoothing": 0.3},
    "penalties": {"repeat_penalty": 1.1, "frequency_penalty": 0.1, "repeat_range": 0},
    "DRY": {"dry_multiplier": 0.8},
    "1,000 biases": {"logit_bias": {f"#{token}": 1 for token in range(1000)}},
}


def milliseconds(settings: Sampling, tokenizer: Tokenizer) -> float:
    rng = np.random.default_rng(0)
    sampler = Sampler(settings, tokenizer, (rng.zipf(1.2, CONTEXT) % VOCABULARY).tolist())
    times = []
    for _ in range(REPEATS):
        logits = rng.standard_normal(VOCABULARY, np.float32) * 3
        start = time.perf_counter()
        sampler.pick(logits)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def main() -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        shape = Shape("llama", 32, 1, 32, 1, 1, 32, VOCABULARY, "tied")
        path = write(shape, "Q8_0", Path(folder) / "vocabulary.gguf")
        tokenizer = load_tokenizer(open_model(path).metadata)
    print(f"{'ms a token':20}{'defaults':>10}{'no filters':>12}")
    for name, changes in SAMPLERS.items():
        usual, bare = (
            milliseconds(Sampling(**base | changes), tokenizer) for base in ({}, NO_FILTERS)
        )
        print(f"{name:20}{usual:10.2f}{bare:12.2f}")


if __name__ == "__main__":
    main()
