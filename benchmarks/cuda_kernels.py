"""Times each kind of GPU op on a llama-8b's shapes, beside the card's limits.

python -m benchmarks.cuda_kernels [TYPE ...] [--tier ampere] [--teraflops 800]

The memory's limit is measured with a plain copy. Give the tensor cores' limit for half precision
with float32 sums to see the prompt kernels' share of it.
"""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cupy
import numpy as np

from benchmarks.cpu_products import median_seconds
from core import ops
from core.backend import SHORT_STEP, Capacity, Device, Segment, Step
from core.cuda.backend import CudaBackend
from core.ops import Activation, Linear, Value
from core.placement.arena import lay_out
from core.progress import ignore_progress
from core.synthetic import random_matrix, random_vector
from core.weights import Tensor, WeightType, row_bytes

KERNEL_CACHE = Path(__file__).parents[1] / "build" / "test-cache"
WIDTH, INNER, HEADS, CACHE_HEADS, HEAD_SIZE = 4096, 14336, 32, 8, 128
PROMPT, DEPTH = 512, 16384
COPIES = 12
"""Of each op, with weights of its own, so that the L2 cache cannot hold them."""
RUNS = 4


class Work(NamedTuple):
    moved_bytes: int
    multiplications: int
    """For each token."""


def copy_bandwidth() -> float:
    source, to = (cupy.cuda.alloc(1 << 30) for _ in range(2))

    def copy() -> None:
        for _ in range(RUNS):
            to.copy_from_device(source, source.mem.size)
        cupy.cuda.runtime.deviceSynchronize()

    return float(2 * RUNS * source.mem.size / median_seconds(copy))


class Bench:
    def __init__(self, tier: str | None, teraflops: float | None) -> None:
        self.device = Device("cuda", tier=tier)
        self.teraflops = teraflops
        self.bandwidth = copy_bandwidth()
        self.rng = np.random.default_rng(0)

    def seconds(
        self, copies: Sequence[ops.Op], capacity: Capacity, steps: Sequence[Step]
    ) -> Iterator[float]:
        segment = Segment(tuple(copies), PROMPT)
        layout = lay_out(self.device, capacity, [segment], ())
        backend = CudaBackend(layout, KERNEL_CACHE, np.zeros(1, np.int32), ignore_progress)

        def run(step: Step) -> None:
            for _ in range(RUNS):
                backend.run(segment, step)
            backend.wait()

        with closing(backend):
            for value in ops.inputs(copies[0]):
                backend.write(value, self.rng.standard_normal((PROMPT, value.width), np.float32))
            for step in steps:
                yield median_seconds(partial(run, step)) / RUNS / len(copies)

    def report(self, name: str, copies: Sequence[ops.Op], capacity: Capacity, work: Work) -> None:
        steps = [Step(count, capacity.context - PROMPT) for count in (1, 4, PROMPT)]
        figures = []
        for step, seconds in zip(steps, self.seconds(copies, capacity, steps), strict=True):
            teraflops = 2e-12 * step.count * work.multiplications / seconds
            if step.count <= SHORT_STEP:
                share = f"{work.moved_bytes / seconds / self.bandwidth:4.0%}"
            else:
                share = f"{teraflops:4.0f} TFLOP/s"
                share += f" {teraflops / self.teraflops:4.0%}" if self.teraflops else ""
            figures.append(f"{seconds * 1e6:7.1f} µs {share}")
        print(f"{name:26}", *figures, flush=True)

    def products(self, kind: WeightType) -> None:
        for name, rows, columns in (("gate, up", INNER, WIDTH), ("down", WIDTH, INNER)):
            matrix, x = random_matrix(kind, (rows, columns), self.rng), Value(columns)
            norm = ops.RmsNorm(random_vector(columns, self.rng, mean=1), 1e-5)
            copies: list[ops.Op] = []
            for _ in range(COPIES):
                out, first, second = Value(rows), Linear(replace(matrix)), Linear(replace(matrix))
                gated = ops.GatedProject(out, x, first, second, Activation.SILU, norm)
                copies.append(ops.Project((out,), x, (first,)) if name == "down" else gated)
            weights = matrix.size * (1 if name == "down" else 2)
            work = Work(row_bytes(kind, weights), weights)
            self.report(f"{kind.name} {name}", copies, Capacity(PROMPT, PROMPT), work)

    def attention(self, kind: WeightType) -> None:
        query, stored = Value(HEADS * HEAD_SIZE), Value(CACHE_HEADS * HEAD_SIZE)
        rope = ops.Rope(Tensor.from_floats("rope", np.geomspace(1, 1e-5, HEAD_SIZE // 2)), True)
        caches = [ops.KeyValueCache(CACHE_HEADS, HEAD_SIZE) for _ in range(COPIES)]
        copies = [
            ops.Attend(Value(query.width), query, stored, stored, cache, HEAD_SIZE**-0.5, rope)
            for cache in caches
        ]
        read = 2 * DEPTH * row_bytes(kind, stored.width)
        work = Work(read, 2 * DEPTH * query.width)
        capacity = Capacity(DEPTH + PROMPT, PROMPT, kind, kind)
        self.report(f"attention, {kind.name}, {DEPTH}", copies, capacity, work)

    def delta_net(self) -> None:
        states = [ops.RecurrentState(HEADS // 2, HEADS, HEAD_SIZE, 4) for _ in range(COPIES)]
        channels, width = states[0].channels, HEADS * HEAD_SIZE
        mixed, gate, alpha, beta = map(Value, (channels, width, HEADS, HEADS))
        taps, bias = random_vector((channels, 4), self.rng), random_vector(HEADS, self.rng)
        decay = random_vector(HEADS, self.rng, mean=-2)
        norm = ops.RmsNorm(random_vector(HEAD_SIZE, self.rng, mean=1), 1e-5)
        copies = [
            ops.DeltaNet(Value(width), mixed, gate, alpha, beta, state, taps, bias, decay, norm)
            for state in states
        ]
        work = Work(8 * width * HEAD_SIZE, 3 * width * HEAD_SIZE)
        self.report("delta net", copies, Capacity(PROMPT, PROMPT), work)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("types", nargs="*", default=["Q4_K", "Q6_K", "Q8_0"])
    parser.add_argument("--tier")
    parser.add_argument("--teraflops", type=float)
    arguments = parser.parse_args()
    bench = Bench(arguments.tier, arguments.teraflops)
    print(f"A copy moves {bench.bandwidth / 1e9:.0f} GB/s. Steps of 1, 4 and {PROMPT} tokens:")
    for name in arguments.types:
        bench.products(WeightType[name])
    for kind in (WeightType.F16, WeightType.Q8_0, WeightType.Q4_0):
        bench.attention(kind)
    bench.delta_net()


if __name__ == "__main__":
    main()
