"""Split models on real back ends, against the judge."""

from contextlib import suppress
from threading import Timer

import numpy as np
import pytest

from benchmarks.random_models import write
from core.backend import Device, Streamed
from core.backends import tiers
from core.errors import Cancelled, DeviceError
from core.placement import link
from core.placement.division import Rates
from core.placement.streaming import Streaming
from tests.logits import assert_accurate, loaded, logits_of
from tests.small_models import SMALL_MODELS, VOCABULARY

TOKENS = np.random.default_rng(3).integers(0, VOCABULARY, 513 + 63 + 64 + 2 + 1 + 40).tolist()
STEP_SIZES = (513, 63, 64, 2, *[1] * 41)
SAMPLE = ["wide", "qwen35moe", "gemma4-e2b", "gpt-oss", "stablelm-12b"]
MODES = ["layer", "row"]


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        every = dict.fromkeys([*SAMPLE, *SMALL_MODELS])
        metafunc.parametrize("name", every if metafunc.config.getoption("full") else SAMPLE)


def four_unlike(kind, config):
    if kind not in config.getoption("devices"):
        pytest.skip(f"{kind} is not among --devices")
    try:
        available = tiers(Device(kind))
    except DeviceError as error:
        pytest.skip(str(error))
    return [f"{Device(kind).name}@{available[n % len(available)]}" for n in range(4)]


@pytest.fixture
def cpus(pytestconfig):
    return four_unlike("cpu", pytestconfig)


@pytest.fixture
def cards(pytestconfig, request):
    listed = four_unlike("cuda", pytestconfig)
    request.getfixturevalue("stream_delays")
    return listed


@pytest.fixture
def check(name, model, judge, test_cache, tmp_path):
    def run(devices, **options):
        file = model(name, "Q4_K_M" if name == "wide" else "F32")
        judged = truth = judge(file.path, TOKENS)
        if name == "wide":
            decoded = write(SMALL_MODELS[name], "Q4_K_M", tmp_path / "truth.gguf", decoded=True)
            truth = judge(decoded, TOKENS)
        options |= {"devices": ",".join(devices), "batch": 513}
        routed = bool(SMALL_MODELS[name].key("expert_count"))
        with loaded(file.path, test_cache, **options) as history:
            ends = np.cumsum(STEP_SIZES)
            steps = (TOKENS[end - size : end] for size, end in zip(STEP_SIZES, ends, strict=True))
            logits = np.concatenate([logits_of(history, step) for step in steps])
            assert_accurate(truth, logits, judged, routed)
            assert_accurate(truth[-41:], logits[-41:], judged[-41:], routed)
            # Read as a prompt is: in a pipeline, where the plan is one.
            history.rewind(0)
            history.read(TOKENS[:-40])
            assert_accurate(truth[-40:], logits_of(history, TOKENS[-40:]), judged[-40:], routed)
            return history.runner.plan

    return run


@pytest.mark.parametrize("mode", MODES)
def test_over_cpus_of_different_tiers(check, cpus, mode):
    assert len(check(cpus, tensor_split="14,25,25,25", split_mode=mode).layouts) == 4


@pytest.mark.parametrize("mode", MODES)
def test_over_one_card_listed_with_different_tiers(check, cards, mode):
    assert len(check(cards, tensor_split="14,25,25,25", split_mode=mode).layouts) == 4


@pytest.mark.parametrize("mode", MODES)
def test_over_cards_and_the_cpu(check, cards, mode):
    plan = check([*cards[:3], "cpu"], tensor_split="5,0,3,2", split_mode=mode)
    assert [device.entry for device in plan.layouts] == [0, 2, 3]


def stream_always(monkeypatch, locked):
    def always(costs, placement, moved):
        rates = Rates(read=1e-12, multiply=1e-12, fetch=1e-11)
        manner = Streamed(locked=locked, lead=(0, 5e-4))
        return Streaming(placement.sharers[0], 64, rates, manner, 0 if locked else 1)

    monkeypatch.setattr(link, "choose_streaming", always)


@pytest.mark.parametrize(("mode", "locked"), [("layer", True), ("row", False)])
def test_with_the_cpus_work_streamed_through_a_card(check, cards, mode, locked, monkeypatch):
    stream_always(monkeypatch, locked)
    plan = check(cards[:2], gpu_layers=3, cpu_experts=2, split_mode=mode, threads=3)
    assert plan.layouts[plan.streaming.gpu].streamed.matrices


@pytest.mark.parametrize("locked", [True, False])
def test_a_streamed_prompt_can_be_stopped_anywhere(
    cards, locked, name, model, test_cache, monkeypatch
):
    stream_always(monkeypatch, locked)
    options = {"devices": cards[0], "gpu_layers": 1, "cpu_experts": 1, "batch": 128, "threads": 3}
    with loaded(model(name, "F32").path, test_cache, **options) as history:

        def read_the_rest():
            history.read(TOKENS[:400])
            return history.runner.logits().copy()

        wanted, stop = read_the_rest(), history.runner.stop
        for delay in np.geomspace(1e-4, 0.1, 12):
            history.rewind(0)
            timer = Timer(delay, stop.fill, [1])
            timer.start()
            with suppress(Cancelled):
                history.read(TOKENS[:384])
            timer.join()
            stop[0] = 0
            history.reuse(TOKENS[:400])
            np.testing.assert_array_equal(read_the_rest(), wanted)
