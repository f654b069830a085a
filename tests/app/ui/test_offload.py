"""The offload dialog on imagined machines, with the real planner."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QAbstractButton, QSlider

from app.models.offload import dragged
from app.ui.offload.dialog import OffloadDialog
from app.ui.offload.self_check import SelfCheckDialog
from benchmarks.random_models import write
from core import protocol
from core.machine import Gpu, Machine
from core.options import LoadOptions
from tests.small_models import SMALL_MODELS, small

GB = 1 << 30


@pytest.fixture(scope="module")
def deep_model(tmp_path_factory):
    shape = small("llama", keys={"context_length": 65536}, layers=20)
    return write(shape, "Q8_0", tmp_path_factory.mktemp("deep") / "deep.gguf")


@pytest.fixture
def open_with(user, script, deep_model, monkeypatch):
    """Opens the dialog on a machine whose cards have so many bytes free."""

    def open_dialog(*free, model=deep_model):
        gpus = tuple(Gpu(n, f"GPU-{n}", f"Card {n}", (8, 6), 8 * GB, b) for n, b in enumerate(free))
        problem = None if gpus else "The NVIDIA driver is too old."
        machine = Machine("Chip", 4, 32 * GB, 16 * GB, gpus, gpu_problem=problem)
        monkeypatch.setattr("core.machine.survey", lambda: machine)
        user.restart()
        user.window.resize(900, 600)
        user.window.models.open_file(model)
        user.window.show_chat()
        user.click("Where the model runs")
        user.settle()
        return user.window.findChild(OffloadDialog)

    return open_dialog


def layers(dialog):
    return [row.layers.text() for row in dialog.devices.rows]


def test_a_drag_goes_manual_and_is_kept_for_the_model_by_card(open_with, user, script):
    dialog = open_with(8 * GB, 6 * GB)
    assert user.named("Automatic").isChecked()
    assert layers(dialog) == ["20 layers", "0 layers", "0 layers"]
    for count in range(6):
        user.named("Layers on Card 1").setValue(count)
    user.named("Layers on Card 0").setValue(11)
    user.settle()
    assert user.named("Manual").isChecked()
    assert layers(dialog) == ["11 layers", "5 layers", "4 layers"]
    assert sum(cell == [("function", 1.0)] for cell in dialog.strip.cells) == 5
    user.click("By row")
    user.named("Context memory").textActivated.emit("q8_0")
    user.named("Context", QSlider).setValue(0)
    user.settle()
    assert sum(len(cell) == 2 for cell in dialog.strip.cells) == 16
    assert script.asked(protocol.Load)[-1].options == LoadOptions()
    user.click("Apply")
    user.settle()
    applied = script.asked(protocol.Load)[-1].options
    assert (applied.devices, applied.tensor_split) == ("cuda:GPU-0,cuda:GPU-1", "11,5")
    assert (applied.gpu_layers, applied.split_mode, applied.value_type) == (16, "row", "q8_0")

    open_with(8 * GB, 6 * GB)
    assert user.named("Layers on Card 1").value() == 5
    user.click("Automatic")
    user.click("Let Ingle choose")
    user.click("Apply")
    assert user.window.models.choice.options == LoadOptions(key_type="q8_0", value_type="q8_0")


def test_a_plan_that_does_not_fit_names_the_card_and_offers_one_that_does(open_with, user):
    dialog = open_with(8 * GB, GB // 4)
    user.named("Layers on Card 1").setValue(20)
    user.settle()
    assert dialog.verdict.text().startswith("Does not fit: Card 1 is ")
    assert not user.named("Apply").isEnabled()
    user.click("Use the nearest that fits")
    user.settle()
    assert dialog.verdict.text().startswith("Fits")
    assert user.named("Layers on Card 1").value() == 0
    user.click("Cancel")
    assert user.window.models.choice.options == LoadOptions()


def test_without_a_gpu_it_says_why_and_still_tests_speed(open_with, user):
    dialog = open_with()
    assert dialog.notice.text == "The NVIDIA driver is too old."
    assert layers(dialog) == ["20 layers"]
    assert not user.all_named("Manual", QAbstractButton)
    user.click("Test speed")
    user.settle()
    assert dialog.notice.text.startswith("Measured: 56 tok/s writing, 1,234 tok/s reading")


def test_eight_cards_and_experts_fit_the_smallest_window(open_with, user, tmp_path):
    model = write(SMALL_MODELS["qwen3moe"], "Q8_0", tmp_path / "experts.gguf")
    dialog = open_with(*[8 * GB] * 8, model=model)
    assert len(layers(dialog)) == 9
    least = dialog.minimumSizeHint()
    assert least.width() <= 900 and least.height() <= 600
    user.named("Experts on CPU").setValue(1)
    user.settle()
    assert layers(dialog)[-1] != "0 layers"
    assert dialog.planning.options.cpu_experts == 1


def test_a_kept_plan_whose_card_is_gone_can_be_started_over(open_with, user):
    open_with(8 * GB)
    user.click("Manual")
    user.click("Apply")
    open_with()
    user.click("Start over")
    user.settle()
    user.click("Apply")
    assert user.window.models.choice.options == LoadOptions()


def test_the_self_check_gives_a_report_to_copy(open_with, user, script, monkeypatch):
    monkeypatch.setattr("app.ui.offload.self_check.Engine", script)
    open_with()
    user.click("Self-check")
    user.settle()
    user.click("Copy the report")
    assert user.window.findChild(SelfCheckDialog).notice.text == "Some kernels failed."
    assert "Self-check of cpu: passed with the portable" in QGuiApplication.clipboard().text()


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 30))))
def test_no_drag_gives_out_more_layers_than_there_are(drags):
    counts = dict.fromkeys("abc", 0)
    for card, wanted in drags:
        counts = dragged(counts, card, wanted, 30)
        assert counts[card] == wanted
        assert min(counts.values()) >= 0 and sum(counts.values()) <= 30
