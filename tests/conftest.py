import os
from functools import partial
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from tests.folders import share_cache

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Test processes run side by side.
os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

pytest_plugins = ["tests.core.cuda.delays", "tests.hub_fixtures"]

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def pytest_addoption(parser):
    parser.addoption(
        "--full", action="store_true", help="run every weight type on every tier, not a sample"
    )
    parser.addoption("--devices", default="cpu,cuda", help="the back ends to test")


@pytest.fixture(scope="session")
def test_cache():
    """Survives between runs, so that kernels are compiled and the real model converted once."""
    folder = Path(__file__).parents[1] / "build" / "test-cache"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@pytest.fixture(autouse=True)
def ingle_home(tmp_path, monkeypatch, test_cache):
    """Every test has its own chats and settings, and shares the compiled kernels."""
    home = tmp_path / "home"
    home.mkdir()
    share_cache(home / "cache", test_cache)
    monkeypatch.setenv("INGLE_HOME", str(home))
    return home


@pytest.fixture(scope="session")
def public_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public vocabularies and templates are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def llama_cpp():
    return pytest.importorskip("llama_cpp")


@pytest.fixture(scope="session")
def judge(llama_cpp):
    """llama.cpp's logits for a file and tokens."""
    from tests.logits import judged_logits

    return partial(judged_logits, llama_cpp)


@pytest.fixture(scope="session")
def real_model(test_cache):
    """SmolLM2-135M-Instruct as a Q8_0 GGUF."""
    from core.convert import convert

    path = test_cache / "SmolLM2-135M-Instruct-Q8_0.gguf"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            convert(REAL_MODEL, path, "Q8_0")
    return path


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """A random llama that loads quickly. Its words are w0, w1 and so on."""
    from benchmarks.random_models import write
    from tests.small_models import SMALL_MODELS

    return write(SMALL_MODELS["llama3"], "Q8_0", tmp_path_factory.mktemp("small") / "small.gguf")
