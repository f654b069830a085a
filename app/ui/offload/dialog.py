"""Nothing changes for the chat until Apply."""

from typing import Any, get_args

from msgspec.structs import asdict, replace
from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QDialog, QLayout, QWidget

from app.model_host import ModelChoice
from app.models import offload
from app.ui.kit.controls import Button, Choice, ElidedLabel, Segments, label, tooltip
from app.ui.kit.feedback import Notice, ProgressLine
from app.ui.kit.layout import STRETCH, Part, column, frame, row, rule, scrolling, set_state
from app.ui.models.controller import ModelController
from app.ui.offload.charts import LayerStrip, device_color, legend
from app.ui.offload.devices import NAME_WIDTH, ROW_HEIGHT, DeviceRows, named_slider, show_position
from app.ui.offload.planning import Planned, Planning
from app.ui.offload.self_check import SelfCheckDialog
from app.ui.offload.speed_test import SpeedTest
from app.ui.worker import Worker
from app.wording import context_in_short, plural, speed_in_words
from core.options import CacheType
from core.protocol import Progress

_HEIGHT_WITHOUT_DEVICES = 408


def _line(title: str, *parts: Part) -> QWidget:
    name = label(title)
    name.setFixedWidth(NAME_WIDTH)
    return frame(row(name, *parts, spacing=12))


class OffloadDialog(QDialog):
    def __init__(self, parent: QWidget, models: ModelController, worker: Worker) -> None:
        super().__init__(parent)
        assert models.choice
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle("Where the model runs")
        self._window = parent.window()
        self._models = models
        self._path = models.choice.path
        self.planning = Planning(self, models.choice, models.host, worker)
        self._test = SpeedTest(self, models)
        self._shown: Planned | None = None
        self._counts: offload.Counts = {}
        self._contexts: list[int] = []
        self._measurement = ""
        self.verdict = label("Looking at this computer…", "strong", wrap=True)
        self._nearest = Button(
            "Use the nearest that fits", self.planning.plan_nearest_fit, look="outline"
        )
        self.notice = Notice()
        self._progress = ProgressLine()
        self._check = Button(
            "Self-check…", lambda: SelfCheckDialog(self, worker).open(), "shield-check"
        )
        self._test_button = Button("Test speed", self._switch_test, "gauge")
        self._apply = Button("Apply", self._save, look="primary")
        self._controls = frame(self._make_controls())
        self._lay_out()
        self._connect()
        self._controls.hide()
        self._nearest.hide()
        self._allow(False)
        self.planning.plan(self.planning.options)
        self.setFocus()

    def _make_controls(self) -> QLayout:
        self._mode = Segments({"Automatic": "automatic", "Manual": "manual"})
        self._split = Segments({"By layer": "layer", "By row": "row"})
        self._split_part = frame(row(label("Split"), self._split, spacing=12))
        self._split_part.setToolTip(
            tooltip("Give each card whole layers, or a part of every layer.")
        )
        self._mode_line = _line("Mode", self._mode, STRETCH, self._split_part)
        self.devices = DeviceRows()
        self._device_area = scrolling(column(self.devices))
        self._legend = row()
        self.strip = LayerStrip()
        self._strip_line = _line("Layers", self.strip)
        self._context, self._context_words = named_slider("Context"), label()
        self._context_reset = Button(
            "Let Ingle choose", lambda: self._change(context=None), look="quiet"
        )
        self._cache = Choice()
        self._cache.setAccessibleName("Context memory")
        self._cache.setToolTip(tooltip("q8_0 takes about half of f16's memory, q4_0 a quarter."))
        self._cache.addItems(get_args(CacheType))
        self._cache.setFixedWidth(80)
        self._experts, self._experts_words = named_slider("Experts on CPU"), label()
        self._experts_line = _line("Experts on CPU", self._experts, self._experts_words, STRETCH)
        context = (self._context, self._context_words, self._context_reset, STRETCH)
        return column(
            self._mode_line,
            column(self._device_area, self._legend, spacing=0),
            self._strip_line,
            _line("Context", *context, label("Context memory"), self._cache),
            self._experts_line,
            spacing=12,
        )

    def _lay_out(self) -> None:
        title = row(
            label(self.windowTitle(), "title"),
            ElidedLabel(self._models.name, "muted"),
            STRETCH,
            spacing=12,
        )
        cancel = Button("Cancel", self.reject, look="outline")
        buttons = row(self._test_button, self._check, STRETCH, cancel, self._apply)
        outcome = row(self.verdict, self._nearest)
        outcome.setStretch(0, 1)
        self.verdict.setMinimumHeight(ROW_HEIGHT)
        parts = (title, self._controls, rule(), outcome, self.notice, self._progress, buttons)
        self.setLayout(column(*parts, spacing=16, margins=(24, 20, 24, 20)))
        self.setMinimumWidth(840)

    def _connect(self) -> None:
        self.planning.planned.connect(self._show)
        self.planning.failed.connect(self._show_failure)
        self.devices.dragged.connect(self._drag)
        self._mode.chosen.connect(self._choose_mode)
        self._split.chosen.connect(lambda mode: self._place(split_mode=mode))
        self._experts.valueChanged.connect(lambda count: self._place(cpu_experts=count))
        self._context.valueChanged.connect(lambda at: self._change(context=self._contexts[at]))
        self._cache.textActivated.connect(lambda kind: self._change(key_type=kind, value_type=kind))
        self._test.progressed.connect(self._show_progress)
        self._test.measured.connect(self._show_measurement)
        self._test.failed.connect(self.notice.report)
        self.finished.connect(self._test.stop)
        self.finished.connect(self.planning.close)

    def _change(self, **fields: Any) -> None:
        self._measurement = ""
        self.planning.plan(replace(self.planning.options, **fields))

    def _place(self, **fields: Any) -> None:
        """Touching what Automatic decides makes the plan manual, starting from what is shown."""
        assert self._shown
        options = self.planning.options
        if self._mode.value == "automatic":
            self._mode.show_value("manual")
            options = self._shown.overview.explicit
        self._measurement = ""
        self.planning.plan(replace(offload.with_counts(options, self._counts), **fields))

    def _drag(self, address: str, layers: int) -> None:
        depth = len(self.strip.cells)
        self._counts = offload.dragged(self._counts, address, layers, depth)
        self.devices.show_counts(self._counts, depth)
        self._place()

    def _choose_mode(self, mode: str) -> None:
        self._measurement = ""
        if mode == "automatic":
            self.planning.plan_automatically()
        elif self._shown:
            self.planning.plan(offload.with_counts(self._shown.overview.explicit, self._counts))

    def _show(self, planned: Planned) -> None:
        first, self._shown, overview = self._shown is None, planned, planned.overview
        self.devices.show_plan(overview)
        self.strip.show_plan(overview)
        self._context_words.setText(f"{context_in_short(overview.explicit.context or 0)} tokens")
        self._experts_words.setText(
            f"those of {plural(overview.explicit.cpu_experts or 0, 'layer')}"
        )
        if self.planning.settled or first:  # Otherwise the user's hand has already moved on.
            self._show_choices(planned)
        self.verdict.setText(offload.verdict(overview))
        when_full = speed_in_words(overview.tokens_per_second_when_full)
        self.verdict.setToolTip(tooltip(f"With a full context, about {when_full}."))
        set_state(self.verdict, "look", "strong" if overview.fits else "alarm")
        notes = filter(None, (self._measurement, planned.gpu_problem, *overview.warnings))
        self.notice.say(" ".join(notes))
        self._nearest.setHidden(overview.fits)
        self._allow(not any(use.excess for use in overview.devices if offload.is_card(use.name)))
        if first:
            self._reveal(planned)

    def _show_choices(self, planned: Planned) -> None:
        overview, plan = planned.overview, planned.overview.explicit
        self._counts = offload.layer_counts(overview)
        self.devices.show_counts(self._counts, len(overview.layers))
        self._mode.show_value("automatic" if planned.is_automatic else "manual")
        asked = planned.options.split_mode
        self._split.show_value(plan.split_mode if asked == "auto" else asked)
        show_position(self._experts, plan.cpu_experts or 0, overview.expert_layers)
        context = plan.context or 0
        if context not in self._contexts:
            self._contexts = offload.context_stops(overview.trained_context, context)
        show_position(self._context, self._contexts.index(context), len(self._contexts) - 1)
        self._context_reset.setVisible(planned.options.context is not None)
        with QSignalBlocker(self._cache):
            self._cache.setCurrentText(plan.key_type)

    def _reveal(self, planned: Planned) -> None:
        """Leaves out the controls that mean nothing on this computer or for this model."""
        cards, devices = len(self._counts), planned.overview.devices
        self._mode_line.setVisible(cards > 0 or not planned.is_automatic)
        self._split_part.setVisible(cards > 1)
        self._experts_line.setVisible(cards > 0 and planned.overview.expert_layers > 0)
        self._legend.addWidget(legend(device_color(devices[0], 0)))
        self._strip_line.setVisible(len(devices) > 1)
        room = max(2, (self._window.height() - _HEIGHT_WITHOUT_DEVICES) // ROW_HEIGHT)
        self._device_area.setFixedHeight(min(len(devices), room) * ROW_HEIGHT)
        self._controls.show()
        self.adjustSize()
        self.move(self._window.geometry().center() - self.rect().center())

    def _show_failure(self, reason: str) -> None:
        def start_over() -> None:
            self.planning.plan(offload.without_placement(self.planning.options))

        self.verdict.setText("There is no plan for these choices.")
        self._nearest.hide()
        self.notice.say(reason, {"Start over": start_over}, problem=True)
        self._allow(False)

    def _allow(self, usable: bool) -> None:
        self._apply.setEnabled(usable)
        self._test_button.setEnabled(usable or self._test.running)

    def _switch_test(self) -> None:
        if self._test.running:
            self._test.stop()
        else:
            self._test.start(ModelChoice(self._path, self.planning.options))

    def _show_progress(self, progress: Progress | None) -> None:
        self._progress.show_progress(progress)
        self._test_button.set_text("Stop the test" if progress else "Test speed")
        self._controls.setEnabled(progress is None)

    def _show_measurement(self, words: str) -> None:
        self._measurement = words
        self.planning.look_again()

    def _save(self) -> None:
        self.accept()
        self._models.reload_with(**asdict(self.planning.options))
