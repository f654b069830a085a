"""What is chosen on imagined machines."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.backend import CAN_LOCK
from core.checks.findings import Findings
from core.cuda.sizes import DRIVER_BYTES
from core.errors import DeviceError
from core.machine import Gpu, Machine
from core.options import LoadOptions
from core.overview import Planner
from core.placement.choice import choose_plan
from core.placement.costs import LOCKED_FETCH, STAGED_FETCH, Costs
from core.placement.room import GPU_HEADROOM, excess, require_room

GB, MB = 1 << 30, 1 << 20


def machine(*free, bandwidths=None):
    cards = zip(free, bandwidths or [300e9] * len(free), strict=True)
    gpus = [Gpu(n, f"GPU-{n}", "Card", (8, 6), 24 * GB, *card) for n, card in enumerate(cards)]
    return Machine("CPU", 4, 32 * GB, 16 * GB, tuple(gpus), gpu_problem=None if free else "None.")


def cramped(*megabytes, **more):
    """Cards with that much to spare beyond their fixed overheads."""
    return machine(*(GPU_HEADROOM + DRIVER_BYTES + int(size * MB) for size in megabytes), **more)


def layers(plan):
    return {device.name: round(plan.layers_on(device)) for device in plan.layouts}


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({}, {"cuda:1": 20}),
        ({"gpu_layers": 0}, {"cpu": 20}),
        ({"devices": "cpu"}, {"cpu": 20}),
        ({"devices": "cuda:0", "gpu_layers": 5}, {"cpu": 15, "cuda:0": 5}),
        ({"devices": "cuda:GPU-0"}, {"cuda:0": 20}),
        ({"gpu_layers": 99, "tensor_split": "1,3"}, {"cuda:0": 5, "cuda:1": 15}),
        ({"gpu_layers": 10, "tensor_split": "0,1"}, {"cpu": 10, "cuda:1": 10}),
        ({"tensor_split": "1,3", "split_mode": "row"}, {"cuda:0": 5, "cuda:1": 15}),
        ({"tensor_split": "0,3", "split_mode": "row"}, {"cuda:1": 20}),
        ({"devices": "cpu,cuda:1", "tensor_split": "3,1"}, {"cpu": 15, "cuda:1": 5}),
    ],
)
def test_layers_go_where_the_options_say(model, options, wanted):
    plan = choose_plan(model("deep"), LoadOptions(**options), Costs(machine(8 * GB, 12 * GB)))
    assert layers(plan) == wanted


@given(
    name=st.sampled_from(["deep", "qwen35moe", "gemma4-e2b"]),
    megabytes=st.lists(st.floats(-5, 130), min_size=1, max_size=4),
    mode=st.sampled_from(["auto", "layer", "row"]),
)
def test_a_plan_left_to_ingle_fits(model, name, megabytes, mode):
    small = cramped(*megabytes)
    plan = choose_plan(model(name), LoadOptions(split_mode=mode), Costs(small))
    assert excess(plan, small) == {}
    for device, size in plan.footprints.items():
        if device.kind == "cuda":
            assert size.total + GPU_HEADROOM <= small.gpus[device.index].free_memory


def test_the_fastest_card_is_filled_first(model):
    unlike = cramped(70, 70, 70, bandwidths=[200e9, 900e9, 400e9])
    plan = choose_plan(model("deep"), LoadOptions(context=16384), Costs(unlike))
    assert layers(plan).keys() == {"cuda:1", "cuda:2"}
    assert layers(plan)["cuda:1"] > layers(plan)["cuda:2"]


def test_cards_of_one_kind_share_evenly(model):
    plan = choose_plan(model("deep"), LoadOptions(context=16384), Costs(cramped(70, 70, 70)))
    assert len(layers(plan)) == 2
    assert min(layers(plan).values()) >= 9


def test_the_context_shrinks_only_to_get_the_whole_model_on_the_gpu(model):
    def context(megabytes):
        return choose_plan(model("deep"), LoadOptions(), Costs(cramped(megabytes))).capacity.context

    assert [context(size) for size in (200, 80, 20)] == [16384, 8192, 16384]


def test_experts_leave_before_layers(model):
    file, options = model("big-experts"), LoadOptions(context=256, batch=16)
    whole = choose_plan(file, options, Costs(cramped(500))).memory()["cuda:0"] - DRIVER_BYTES
    placement = choose_plan(file, options, Costs(cramped(whole / MB - 8))).placement
    assert placement.shared_layers == 4
    assert 0 < placement.cpu_experts < 4


@pytest.mark.parametrize(("hop", "by_row"), [(1e-7, True), (1e-2, False)])
def test_rows_are_split_only_where_that_measures_faster(model, hop, by_row):
    class Everything(dict):
        def get(self, work):
            return {"byte": 1e-9, "hop": hop}.get(work.kind, 0)

    costs = Costs(machine(8 * GB, 8 * GB), lambda device: Everything())
    assert not choose_plan(model("wide"), LoadOptions(), costs).placement.by_row
    costs.unmeasured = lambda *_: set()
    assert choose_plan(model("wide"), LoadOptions(), costs).placement.by_row == by_row


@pytest.mark.parametrize(("fetch", "streams"), [(1e-10, True), (1e-7, False)])
def test_weights_stream_only_over_a_fast_enough_link(model, fetch, streams):
    costs = Costs(machine(8 * GB), lambda device: {STAGED_FETCH: fetch, LOCKED_FETCH: fetch})
    assert bool(choose_plan(model("deep"), LoadOptions(gpu_layers=5), costs).streaming) == streams


@pytest.mark.parametrize(("free", "locked"), [(GB, CAN_LOCK), (MB, False)])
def test_weights_are_locked_only_in_ram_that_can_be_spared(model, free, locked):
    costs = Costs(replace(machine(8 * GB), free_memory=free))
    plan = choose_plan(model("deep"), LoadOptions(gpu_layers=5, context=512), costs)
    assert plan.layouts[plan.streaming.gpu].streamed.locked == locked


@pytest.mark.parametrize(
    ("cores", "second_threads", "threads", "spared"),
    [(16, 0, None, 4), (16, 0, 13, 1), (8, 8, None, 0), (4, 0, None, 2)],
)
def test_the_cpu_makes_room_for_copying_experts(model, cores, second_threads, threads, spared):
    chip = replace(machine(8 * GB), cores=cores, second_threads=second_threads, free_memory=MB)
    options = LoadOptions(context=256, gpu_layers=4, cpu_experts=4, threads=threads)
    plan = choose_plan(model("big-experts"), options, Costs(chip))
    divisions = [stage.division for wave in plan.streamed_body for stage in wave if stage.division]
    assert {division.spared_threads for division in divisions} == {spared}


def test_streaming_gives_way_where_its_room_would_cost_the_card(model):
    file, options = model("big-experts"), LoadOptions(context=256, gpu_layers=4, cpu_experts=4)
    roomy = choose_plan(file, options, Costs(cramped(500)))
    assert roomy.streaming
    tight = Costs(cramped((roomy.memory()["cuda:0"] - DRIVER_BYTES) / MB - 8))
    assert not choose_plan(file, options, tight).streaming
    assert choose_plan(file, LoadOptions(context=256), tight).placement.shared_layers == 4


def test_tables_that_are_only_looked_up_leave_a_full_card_first(model):
    file, options = model("many-tokens"), LoadOptions(context=256)
    whole = choose_plan(file, options, Costs(cramped(500)))
    assert len(whole.layouts) == 1
    tight = Costs(cramped((whole.memory()["cuda:0"] - DRIVER_BYTES) / MB - 2))
    for asked in (options, LoadOptions(context=256, gpu_layers=99)):
        assert layers(choose_plan(file, asked, tight)) == layers(whole) | {"cpu": 0}


def test_the_nearest_fit_moves_experts_before_layers(model, tmp_path):
    wanted = LoadOptions(context=256, batch=16, gpu_layers=4, cpu_experts=0)
    whole = choose_plan(model("big-experts"), wanted, Costs(cramped(500))).memory()["cuda:0"]
    planner = Planner(model("big-experts").path, cramped((whole - DRIVER_BYTES) / MB - 8), tmp_path)
    nearest = planner.nearest_fit(wanted)
    assert nearest.gpu_layers == 4
    assert 0 < nearest.cpu_experts < 4


def test_a_way_of_fetching_that_failed_its_check_is_not_taken(model, tmp_path):
    findings, options = Findings(tmp_path, machine(8 * GB)), LoadOptions(gpu_layers=5)
    costs = Costs(findings.machine, findings.measured)
    card = choose_plan(model("deep"), options, costs).streaming.gpu
    findings.add_fetching_fault(card, True, "they crashed")
    assert not choose_plan(model("deep"), options, costs).streaming.manner.locked
    findings.add_fetching_fault(card, False, "they crashed")
    plan = choose_plan(model("deep"), options, costs, findings.vet)
    assert (plan.streaming, plan.placement.shared_layers) == (None, 5)
    assert "prompts are read more slowly" in findings.warnings(options)[0]


def test_an_entry_keeps_to_its_own_limit(model):
    options = LoadOptions(devices=f"cuda:0={DRIVER_BYTES // 10**6 + 50}M", context=16384)
    assert 0 < layers(choose_plan(model("deep"), options, Costs(machine(8 * GB))))["cuda:0"] < 20


@given(
    megabytes=st.lists(st.floats(0, 100), min_size=2, max_size=2),
    mode=st.sampled_from(["layer", "row"]),
)
def test_the_nearest_fit_fits_and_explicit_options_repeat_a_plan(
    model, tmp_path_factory, megabytes, mode
):
    planner = Planner(model("deep").path, cramped(*megabytes), tmp_path_factory.getbasetemp())
    wanted = LoadOptions(gpu_layers=20, tensor_split="3,1", split_mode=mode, context=16384)
    nearest = planner.overview(planner.nearest_fit(wanted))
    assert nearest.fits
    assert planner.overview(nearest.explicit).devices == nearest.devices
    assert sum(use.layers for use in nearest.devices) == pytest.approx(20)


def test_a_plan_that_cannot_fit_names_the_device(model):
    tiny = machine(MB)
    with pytest.raises(DeviceError, match=r"Card lacks .* fewer GPU layers"):
        require_room(choose_plan(model("deep"), LoadOptions(gpu_layers=20), Costs(tiny)), tiny)


def test_a_model_larger_than_ram_runs_from_its_file(model):
    plan = choose_plan(model("wide"), LoadOptions(context=256), Costs(machine()))
    (size,) = plan.footprints.values()
    require_room(plan, replace(machine(), total_memory=size.total - size.weights // 2))
    with pytest.raises(DeviceError, match="smaller context"):
        require_room(plan, replace(machine(), total_memory=size.work))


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
        choose_plan(model("deep"), LoadOptions(**options), Costs(machine()))
