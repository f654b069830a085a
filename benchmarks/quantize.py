"""Throughput of `convert`'s quantizers and of decoding, per type, on one core.

python -m benchmarks.quantize [TYPE ...]

With llama-cpp-python installed, llama.cpp's quantizers take turns with ours on the same weights.
"""

import argparse
import ctypes
import importlib.util
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gguf
import numpy as np

from core.convert.quantize import quantize
from core.weights import Bytes, Floats, WeightType, row_bytes

TYPES = ["F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"]
TYPES += ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]
ROWS, COLUMNS = 64, 4096  # One of convert's chunks.
REPEATS = 9
Quantizer = Callable[[Floats, WeightType], Bytes]


def judges_quantizer() -> Quantizer | None:
    spec = importlib.util.find_spec("llama_cpp")
    if spec is None or spec.origin is None:
        return None
    library = min(Path(spec.origin).parent.glob("lib/*ggml-base.[sd]*"))
    chunk = ctypes.CDLL(str(library)).ggml_quantize_chunk
    pointer = ctypes.c_void_p
    chunk.argtypes = [ctypes.c_int, pointer, pointer, *[ctypes.c_int64] * 3, pointer]

    def run(values: Floats, kind: WeightType) -> Bytes:
        out = np.empty(row_bytes(kind, values.size), np.uint8)
        chunk(kind, values.ctypes.data, out.ctypes.data, 0, ROWS, COLUMNS, None)
        return out

    return run


def rate(work: Callable[[], object]) -> str:
    """In millions of weights a second."""
    seconds = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return f"{ROWS * COLUMNS / np.median(seconds) / 1e6:,.0f}"


def error(values: Floats, blocks: Bytes, kind: WeightType) -> float:
    return float(np.linalg.norm(gguf.dequantize(blocks, kind) - values.ravel()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("types", nargs="*", metavar="TYPE", default=TYPES)
    names = parser.parse_args().types
    if unknown := set(names) - set(TYPES):
        parser.error(f"no quantizer for {', '.join(unknown)}; choose from {', '.join(TYPES)}")
    # Trained weights have heavier tails than a normal distribution.
    values = (np.random.default_rng(0).standard_t(6, (ROWS, COLUMNS)) * 0.02).astype(np.float32)
    judge = judges_quantizer()
    row = "{:<6}{:>10}{:>12}{:>20}{:>18}".format
    print("Millions of weights a second, on one core")
    print(row("Type", "Quantize", "Dequantize", "llama.cpp quantize", "Error against it"))
    for name in names:
        kind = WeightType[name]
        blocks = quantize(values, kind)
        cells = [
            rate(partial(quantize, values, kind)),
            rate(partial(gguf.dequantize, blocks, kind)),
        ]
        if judge:
            ratio = error(values, blocks, kind) / error(values, judge(values, kind), kind)
            cells += [rate(partial(judge, values, kind)), f"{ratio:.3f}"]
        else:
            cells += ["-", "-"]
        print(row(name, *cells))


if __name__ == "__main__":
    main()
