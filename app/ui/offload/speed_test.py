"""Loads a plan and times it."""

from PySide6.QtCore import QObject, Signal

from app.model_host import ModelChoice
from app.stop import Stop
from app.ui.models.controller import ModelController
from app.wording import speed_in_words
from core import protocol

_BENCH = protocol.Bench(prompt_tokens=256, generated_tokens=32, depth=0, repeats=1)
_TIMING = protocol.Progress("Timing", 0, 0)


class SpeedTest(QObject):
    progressed = Signal(object)
    """A `Progress`, or None at the end."""
    measured = Signal(str)
    failed = Signal(Exception)

    def __init__(self, parent: QObject, models: ModelController) -> None:
        super().__init__(parent)
        self._models = models
        self._notices: list[str] = []
        self._stop: Stop | None = None

    @property
    def running(self) -> bool:
        return self._stop is not None

    def start(self, model: ModelChoice) -> None:
        self._stop, self._notices = Stop(), []
        self._models.cancel_loading()
        self.progressed.emit(_TIMING)
        self._models.watch(_BENCH, self._stop, self._show, model)

    def stop(self) -> None:
        if self._stop:
            self._stop.request()
            self._stop = None
            self.progressed.emit(None)

    def _show(self, news: protocol.Event | Exception) -> None:
        match news:
            case protocol.Progress():
                self.progressed.emit(news)
            case protocol.Loaded():
                self.progressed.emit(_TIMING)
            case protocol.Notice(text):
                self._notices.append(text)
            case protocol.Benched(reading, writing):
                self.stop()
                speeds = (
                    f"{speed_in_words(writing[0])} writing, {speed_in_words(reading[0])} reading"
                )
                self.measured.emit(" ".join([f"Measured: {speeds} a prompt.", *self._notices]))
            case Exception():
                self.stop()
                self.failed.emit(news)
