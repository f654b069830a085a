"""Throughput of the CPU's products for each weight type, on random matrices.

python -m benchmarks.cpu_products [TYPE ...] [--tier avx2] [--threads 4] [--megabytes 256]
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from core.backend import SHORT_STEP, Capacity, Device, Segment, Step
from core.cpu.backend import CpuBackend, tiers
from core.ops import Linear, Project, Value
from core.placement.arena import lay_out
from core.progress import ignore_progress
from core.synthetic import random_matrix
from core.weights import WEIGHT_TYPES, WeightType

KERNEL_CACHE = Path(__file__).parents[1] / "build" / "test-cache"
SHORT_STEPS = (1, 2, 4, 8)
PROMPT = 512
SECONDS_FOR_A_FIGURE = 0.3


def median_seconds(work: Callable[[], object]) -> float:
    work()
    times: list[float] = []
    while len(times) < 3 or sum(times) < SECONDS_FOR_A_FIGURE:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def plain_read_speed(size: int, threads: int) -> float:
    """Bytes a second."""
    parts = np.array_split(np.ones(size // 4, np.int32), threads)
    with ThreadPoolExecutor(threads) as pool:
        return size / median_seconds(lambda: list(pool.map(np.max, parts)))


def measure(kind: WeightType, device: Device, shape: tuple[int, int], size: int) -> str:
    """Short steps go through `size` bytes of weights, so that the caches do not hold them."""
    rng = np.random.default_rng(0)
    matrix = random_matrix(kind, shape, rng)
    copies = [replace(matrix, data=matrix.data.copy()) for _ in range(-(-size // matrix.data.size))]
    x = Value(matrix.columns)
    products = tuple(Project((Value(matrix.rows),), x, (Linear(copy),)) for copy in copies)
    prompt, short = Segment(products[:2], PROMPT), Segment(products, SHORT_STEP)
    layout = lay_out(device, Capacity(PROMPT, PROMPT), [short, prompt], [])
    backend = CpuBackend(layout, KERNEL_CACHE, np.zeros(1, np.int32), ignore_progress)

    def seconds_for_a_matrix(segment: Segment, tokens: int) -> float:
        backend.write(x, rng.standard_normal((tokens, x.width), np.float32))
        return median_seconds(lambda: backend.run(segment, Step(tokens))) / len(segment.ops)

    with closing(backend):
        one, *more = (seconds_for_a_matrix(short, tokens) for tokens in SHORT_STEPS)
        prompt_speed = PROMPT * matrix.size / seconds_for_a_matrix(prompt, PROMPT)
    speeds = f"{matrix.data.size / one / 1e9:8.1f}{matrix.size / one / 1e9:8.1f}"
    costs = "".join(f"{seconds / one:9.2f}×" for seconds in more)
    return f"{kind.name:8}{speeds}{costs}{prompt_speed / 1e9:16.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("types", nargs="*", type=WeightType.__getitem__, metavar="TYPE")
    parser.add_argument("--tier", default=tiers(Device("cpu"))[0])
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--megabytes", type=int, default=256)
    parser.add_argument("--shape", type=int, nargs=2, default=(4096, 4096), metavar="N")
    args = parser.parse_args()
    device, size = Device("cpu", tier=args.tier, threads=args.threads), args.megabytes * 2**20
    read_speed = plain_read_speed(size, args.threads) / 1e9
    print(f"{args.tier}, {args.threads} threads; a plain read reaches {read_speed:.1f} GB/s")
    steps = "".join(f"{tokens:3} tokens" for tokens in SHORT_STEPS[1:])
    print(f"{'':8}{'GB/s':>8}{'GMAC/s':>8}{steps}{'prompt, GMAC/s':>16}")
    for kind in args.types or WEIGHT_TYPES:
        print(measure(kind, device, tuple(args.shape), size), flush=True)


if __name__ == "__main__":
    main()
