"""The whole engine under QEMU, which ends a process that uses an instruction its CPU lacks."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.random_models import write
from core.backend import Device
from core.cpu.backend import tiers
from tests.logits import assert_accurate, loaded, logits_of
from tests.small_models import small

SHAPE = small("llama", width=256, ffn=288, head_size=64, layers=1)
TOKENS = list(range(5, 45))


def logits(model, cache):
    """Of a prompt, a short step and single tokens."""
    with loaded(model, cache, threads=2) as history:
        steps = (TOKENS[:32], 32), (TOKENS[32:36], 4), (TOKENS[36:], 1)
        return np.concatenate([logits_of(history, tokens, batch) for tokens, batch in steps])


@pytest.mark.parametrize(
    ("processor", "tier"),
    [("Haswell", "avx2"), ("SandyBridge", "portable"), ("Nehalem", "portable")],
)
def test_a_small_model_gives_the_right_logits(request, processor, tier, tmp_path, test_cache):
    if not (request.config.getoption("full") and shutil.which("qemu-x86_64")):
        pytest.skip("needs --full and qemu-x86_64")
    model, out = write(SHAPE, "Q4_K_M", tmp_path / "model.gguf"), tmp_path / "logits.npy"
    truth = write(SHAPE, "Q4_K_M", tmp_path / "truth.gguf", decoded=True)
    emulated = ["qemu-x86_64", "-cpu", processor, sys.executable, __file__, model, test_cache, out]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS")}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    finished = subprocess.run(emulated, env=environment, capture_output=True, text=True)
    assert (finished.returncode, finished.stdout.strip()) == (0, tier), finished.stderr
    assert_accurate(logits(truth, test_cache), np.load(out), logits(model, test_cache))


if __name__ == "__main__":
    model_path, cache_path, out_path = map(Path, sys.argv[1:])
    np.save(out_path, logits(model_path, cache_path))
    print(tiers(Device("cpu"))[0])
