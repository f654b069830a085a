"""However the states got to a prompt, its logits are those of a cold run."""

import numpy as np
import pytest

from benchmarks.random_models import write
from core.errors import Cancelled
from tests.devices import parametrize_devices
from tests.logits import assert_accurate, loaded, spelled
from tests.small_models import SMALL_MODELS, VOCABULARY


def pytest_generate_tests(metafunc):
    parametrize_devices(metafunc, ["llama3", "gemma3", "qwen35"], "name", every_tier=False)


@pytest.fixture
def histories(device, name, tmp_path, test_cache):
    path = write(SMALL_MODELS[name], "F32", tmp_path / "model.gguf")
    options = {"devices": spelled(device), "batch": 32, "context": 1024}
    with loaded(path, test_cache, **options) as warm, loaded(path, test_cache, **options) as cold:
        yield warm, cold


def answer(history, prompt, stable=0, report=lambda *_: None):
    reused = history.reuse(prompt)
    history.read(prompt, stable, report)
    return reused, history.runner.logits().copy()


def check_against_cold(warm, cold, prompt, stable=0):
    reused, logits = answer(warm, prompt, stable)
    cold.rewind(0)
    assert_accurate(answer(cold, prompt)[1], logits)
    return reused


def words(rng, count):
    return rng.integers(0, VOCABULARY, count).tolist()


def stop_in_step(history, number):
    """A report that lets the given step start, and raises the flag under it."""
    calls = iter(range(1000))

    def report(*_):
        history.runner.stop[0] = next(calls) >= number

    return report


def test_turns_whose_reasoning_is_stripped_read_only_the_tail(histories):
    warm, cold = histories
    rng, chat = np.random.default_rng(0), []
    for _ in range(3):
        earlier = len(chat)
        chat += words(rng, 50)
        reused = check_against_cold(warm, cold, [*chat, 1, 2], stable=len(chat))
        assert reused >= earlier - 10
        for token in words(rng, 280):
            warm.extend([token])
        chat += words(rng, 10)


def test_a_stopped_prompt_leaves_no_trace(histories):
    warm, cold = histories
    rng = np.random.default_rng(1)
    first = words(rng, 300)
    check_against_cold(warm, cold, first, stable=290)
    with pytest.raises(Cancelled):
        answer(warm, first[:295] + words(rng, 400), report=stop_in_step(warm, 9))
    warm.runner.stop[0] = 0
    assert check_against_cold(warm, cold, first) >= 290


def test_any_sequence_of_edits_retries_and_stops(histories):
    warm, cold = histories
    rng, prompt = np.random.default_rng(2), []
    for _ in range(25):
        kept = len(prompt) if rng.random() < 0.5 and len(prompt) < 700 else rng.integers(0, 700)
        prompt = prompt[:kept] + words(rng, rng.choice([1, 5, 40, 270]))
        stable = int(rng.integers(max(len(prompt) - 20, 0), len(prompt) + 1))
        if rng.random() < 0.3:
            try:
                answer(warm, prompt, stable, stop_in_step(warm, rng.integers(0, 4)))
            except Cancelled:
                assert len(warm.tokens) < len(prompt)
            warm.runner.stop[0] = 0
        else:
            check_against_cold(warm, cold, prompt, stable)
