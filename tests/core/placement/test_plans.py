from functools import cache
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.random_models import write
from core import ops
from core.backend import Capacity, Device
from core.errors import DeviceError
from core.families import record_program
from core.files.model_file import open_model
from core.machine import Gpu, Machine
from core.options import LoadOptions
from core.placement.choice import GPU_HEADROOM, choose_plan, excess, gpu_layer_count, require_room
from core.placement.plan import make_plan
from tests.logits import assert_accurate, loaded, logits_of
from tests.small_models import SMALL_MODELS, VOCABULARY, small

GB = 1 << 30
SHAPES = SMALL_MODELS | {"deep": small("llama", keys={"context_length": 65536}, layers=20)}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plans")
    return cache(lambda name: open_model(write(SHAPES[name], "F32", folder / f"{name}.gguf")))


def machine(*free):
    gpus = [Gpu(n, f"GPU-{n}", "Card", (8, 6), 24 * GB, size) for n, size in enumerate(free)]
    return Machine("CPU", 4, 32 * GB, 16 * GB, tuple(gpus), gpu_problem=None if free else "None.")


def layer_names(plan):
    return [device.name for device in plan.layer_devices]


@given(name=st.sampled_from(["llama3", "gemma4-e2b", "qwen35moe", "stablelm-12b"]), data=st.data())
def test_every_op_runs_once_and_no_value_is_overwritten_while_needed(model, name, data):
    program = record_program(model(name), 512)
    entries = data.draw(st.lists(st.integers(0, 2), min_size=len(program.layers)))
    wanted = [Device("cpu", entry=entry) for entry in entries[: len(program.layers)]]
    plan = make_plan(program, wanted, Capacity(512, 33))
    placed = [op for stage in (*plan.body, *plan.head) for op in stage.segment.ops]
    assert placed == [*program.embedding, *sum(program.layers, ()), *program.head]
    for one, other in combinations(plan.layouts.values(), 2):
        assert not set(one.states) & set(other.states)

    intact = {device: {} for device in plan.layouts}

    def put(stage, value):
        layout, held = plan.layouts[stage.device], intact[stage.device]
        start = layout.offsets[value]
        stop = start + 4 * value.width * stage.segment.rows
        assert stop <= layout.arena_bytes
        for other in [v for v, span in held.items() if span[0] < stop and start < span[1]]:
            del held[other]
        held[value] = (start, stop)

    for stage in (*plan.body, *plan.head, *plan.head):
        for value, source in stage.copies:
            assert value in intact[source]
            put(stage, value)
        for op in stage.segment.ops:
            for value in ops.outputs(op):
                put(stage, value)
            assert {*ops.inputs(op), *ops.outputs(op)} <= intact[stage.device].keys()


@pytest.mark.parametrize(
    ("options", "runs"),
    [
        ({}, {"cuda:1": 20}),
        ({"gpu_layers": 0}, {"cpu": 20}),
        ({"devices": "cpu"}, {"cpu": 20}),
        ({"devices": "cuda:0", "gpu_layers": 5}, {"cpu": 15, "cuda:0": 5}),
        ({"gpu_layers": 99, "tensor_split": "1,3"}, {"cuda:0": 5, "cuda:1": 15}),
        ({"gpu_layers": 10, "tensor_split": "0,1"}, {"cpu": 10, "cuda:1": 10}),
        ({"devices": "cpu,cuda:1", "tensor_split": "3,1"}, {"cpu": 15, "cuda:1": 5}),
    ],
)
def test_layers_go_where_the_options_say(model, options, runs):
    plan = choose_plan(model("deep"), LoadOptions(**options), machine(8 * GB, 12 * GB))
    assert layer_names(plan) == [name for name, count in runs.items() for _ in range(count)]


@given(shares=st.lists(st.floats(0.1, 1.2), min_size=1, max_size=3))
def test_the_automatic_plan_fits(model, shares):
    whole = choose_plan(model("deep"), LoadOptions(), machine(24 * GB)).memory()["cuda:0"]
    cramped = machine(*(GPU_HEADROOM + int(share * whole) for share in shares))
    plan = choose_plan(model("deep"), LoadOptions(), cramped)
    assert excess(plan, cramped) == {}
    if max(shares) > 1.001:
        assert (gpu_layer_count(plan), plan.capacity.context) == (20, 16384)


def test_a_plan_that_cannot_fit_names_the_device(model):
    cramped = machine(1 << 20)
    plan = choose_plan(model("deep"), LoadOptions(gpu_layers=20), cramped)
    with pytest.raises(DeviceError, match=r"Card lacks .* fewer GPU layers"):
        require_room(plan, cramped)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"devices": "tpu"}, "'tpu' is not a device"),
        ({"devices": "cuda:0"}, "no device cuda:0. None."),
        ({"devices": "cpu,cpu", "tensor_split": "1,x"}, "not a list of shares"),
        ({"devices": "cpu,cpu", "tensor_split": "0,0"}, "not a list of shares"),
        ({"devices": "cpu,cpu", "tensor_split": "1,2,3"}, "3 shares for 2 devices"),
    ],
)
def test_bad_options_are_explained(model, options, message):
    with pytest.raises(DeviceError, match=message):
        choose_plan(model("deep"), LoadOptions(**options), machine())


@pytest.mark.parametrize("name", ["llama3", "gemma4-e2b", "qwen35"])
def test_a_model_split_over_devices_gives_the_same_logits(model, name, test_cache):
    tokens = np.random.default_rng(0).integers(0, VOCABULARY, 70).tolist()
    with loaded(model(name).path, test_cache) as history:
        whole = logits_of(history, tokens)
    options = {"devices": "cpu,cpu@portable,cpu", "tensor_split": "2,1,3"}
    with loaded(model(name).path, test_cache, **options) as history:
        assert len(history.runner.plan.layouts) > 1
        split = np.concatenate(
            [logits_of(history, tokens[:65]), logits_of(history, tokens[65:], 1)]
        )
    assert_accurate(whole, split)
