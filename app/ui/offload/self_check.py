"""Checks every device's kernels, and gives a report to paste into a bug report."""

from functools import partial

from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QPlainTextEdit, QWidget

from app.engine_client import Engine
from app.stop import Stop
from app.ui.kit.controls import Button
from app.ui.kit.dialogs import Dialog
from app.ui.kit.feedback import Notice, ProgressLine
from app.ui.kit.theme import font
from app.ui.worker import Worker
from core import protocol


class SelfCheckDialog(Dialog):
    def __init__(self, parent: QWidget, worker: Worker) -> None:
        progress, notice, report = ProgressLine(), Notice(), QPlainTextEdit()
        super().__init__(parent, "Self-check", progress, notice, report, accept="Close", dismiss="")
        self.progress, self.notice, self.report = progress, notice, report
        report.setAccessibleName("Report")
        report.setReadOnly(True)
        report.setFont(font(12, code=True))
        self._copy = Button("Copy the report", self._copy_report, "copy", "outline")
        self._copy.setEnabled(False)
        self.buttons.insertWidget(0, self._copy)
        self.resize(720, 440)
        self._worker = worker
        self._stop = Stop()
        self.finished.connect(self._stop.request)
        progress.show_progress(protocol.Progress("Starting", 0, 0))
        worker.run(self._check, self._show, self._show)

    def _check(self) -> tuple[str, bool]:
        from app.machine_report import MachineReport

        # An engine of its own, so that the loaded model stays and a crash costs nothing.
        with Engine() as engine, self._stop.calling(engine.close):
            for event in engine.submit(protocol.CheckDevices()):
                if isinstance(event, protocol.Progress):
                    self._worker.post(partial(self._show, event))
        assert isinstance(event, protocol.DevicesChecked)
        passed = not any(check.problem or check.tier is None for check in event.checks)
        return MachineReport.gather(event).text(), passed

    def _show(self, news: protocol.Progress | tuple[str, bool] | Exception) -> None:
        if self._stop.requested:
            return
        self.progress.show_progress(news if isinstance(news, protocol.Progress) else None)
        if isinstance(news, Exception):
            self.notice.report(news)
        elif isinstance(news, tuple):
            text, passed = news
            self.report.setPlainText(text)
            self._copy.setEnabled(True)
            words = "Every device gave the right results." if passed else "Some kernels failed."
            self.notice.say(words, problem=not passed)

    def _copy_report(self) -> None:
        QGuiApplication.clipboard().setText(self.report.toPlainText())
        self._copy.set_glyph("check")
