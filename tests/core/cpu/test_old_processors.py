"""The whole engine under QEMU, which ends a process that uses an instruction its CPU lacks."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.random_models import write
from tests.logits import assert_accurate, loaded, logits_of
from tests.small_models import small

SHAPE = small("llama", width=256, ffn=288, head_size=64, layers=1)
TOKENS = list(range(5, 45))
DESCRIBE = """
from llvmlite import binding
print((binding.get_host_cpu_name(), dict(binding.get_host_cpu_features())))
"""
PRETEND = """
from llvmlite import binding
name, features = {}
binding.get_host_cpu_name = lambda: name
binding.get_host_cpu_features = lambda: binding.FeatureMap(features)
"""
RUN = """
import pathlib, sys, numpy
from core.cpu.compiler.tiers import supported_tiers
from tests.core.cpu.test_old_processors import logits
model, cache, out = map(pathlib.Path, sys.argv[1:])
numpy.save(out, logits(model, cache))
print(next(iter(supported_tiers())))
"""


def logits(model, cache):
    """Of a prompt, a short step and single tokens."""
    with loaded(model, cache, threads=2) as history:
        steps = (TOKENS[:32], 32), (TOKENS[32:36], 4), (TOKENS[36:], 1)
        return np.concatenate([logits_of(history, tokens, batch) for tokens, batch in steps])


def python(processor, code, *arguments):
    emulator = ["qemu-x86_64", "-cpu", processor] if processor else []
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS")}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [*emulator, sys.executable, "-c", code, *arguments]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.strip()


@pytest.mark.parametrize(
    ("processor", "tier"),
    [("Haswell", "avx2"), ("SandyBridge", "portable"), ("Nehalem", "portable")],
)
def test_a_small_model_gives_the_right_logits(request, processor, tier, tmp_path, test_cache):
    if not (request.config.getoption("full") and shutil.which("qemu-x86_64")):
        pytest.skip("needs --full and qemu-x86_64")
    model, out = write(SHAPE, "Q4_K_M", tmp_path / "model.gguf"), tmp_path / "logits.npy"
    truth = write(SHAPE, "Q4_K_M", tmp_path / "truth.gguf", decoded=True)
    # Compiling under QEMU takes minutes, so this processor fills the cache for that one.
    python(None, PRETEND.format(python(processor, DESCRIBE)) + RUN, model, test_cache, out)
    out.unlink()
    assert python(processor, RUN, model, test_cache, out) == tier
    assert_accurate(logits(truth, test_cache), np.load(out), logits(model, test_cache))
