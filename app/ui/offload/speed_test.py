"""Loads a plan and times it."""

from functools import partial

from PySide6.QtCore import QObject, Signal

from app.model_host import ModelChoice
from app.stop import Stop
from app.ui.models.controller import ModelController
from app.ui.worker import Worker
from app.wording import speed_in_words
from core import protocol
from core.errors import Cancelled

_BENCH = protocol.Bench(prompt_tokens=256, generated_tokens=32, depth=0, repeats=1)


class SpeedTest(QObject):
    progressed = Signal(object)
    """A `Progress`, or None at the end."""
    measured = Signal(str)
    failed = Signal(Exception)

    def __init__(self, parent: QObject, models: ModelController, worker: Worker) -> None:
        super().__init__(parent)
        self._models = models
        self._worker = worker
        self._stop: Stop | None = None

    @property
    def running(self) -> bool:
        return self._stop is not None

    def start(self, model: ModelChoice) -> None:
        stop = self._stop = Stop()
        self._models.cancel_loading()
        self.progressed.emit(protocol.Progress("Starting", 0, 0))
        self._models.use(partial(self._time, model, stop), partial(self._show, stop))

    def stop(self) -> None:
        if self._stop:
            self._stop.request()
            self._stop = None
            self.progressed.emit(None)

    def _time(self, model: ModelChoice, stop: Stop) -> str:
        notices = []
        for event in self._models.host.run(model, _BENCH, stop):
            if isinstance(event, protocol.Notice):
                notices.append(event.text)
            elif isinstance(event, protocol.Progress | protocol.Loaded):
                timing = protocol.Progress("Timing", 0, 0)
                step = event if isinstance(event, protocol.Progress) else timing
                self._worker.post(partial(self._show, stop, step))
        assert isinstance(event, protocol.Benched)
        writing, reading = (speed_in_words(max(s)) for s in (event.generate_tps, event.prompt_tps))
        return " ".join([f"Measured: {writing} writing, {reading} reading a prompt.", *notices])

    def _show(self, stop: Stop, news: protocol.Progress | str | Exception) -> None:
        if stop.requested:
            return
        if isinstance(news, protocol.Progress):
            self.progressed.emit(news)
            return
        self.stop()
        if isinstance(news, str):
            self.measured.emit(news)
        elif not isinstance(news, Cancelled):
            self.failed.emit(news)
