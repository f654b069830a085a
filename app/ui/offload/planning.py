"""Works out plans on a worker thread while the user drags."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from PySide6.QtCore import QObject, Signal

from app.model_host import ModelChoice, ModelHost
from app.paths import cache_folder
from app.ui.worker import Worker
from core.errors import IngleError
from core.options import LoadOptions

if TYPE_CHECKING:
    from core.overview import Overview, Planner


class Planned(NamedTuple):
    options: LoadOptions
    overview: Overview
    is_automatic: bool
    gpu_problem: str | None


class Planning(QObject):
    """One plan at a time. Of the changes made meanwhile, only the latest is planned next."""

    planned = Signal(object)
    failed = Signal(str)

    def __init__(
        self, parent: QObject, model: ModelChoice, host: ModelHost, worker: Worker
    ) -> None:
        super().__init__(parent)
        self.options = model.options
        self._path = model.path
        self._host = host
        self._worker = worker
        self._planner: Planner | None = None
        self._next: Callable[[Planner], LoadOptions] | None = None
        self._running = False
        self._closed = False

    @property
    def settled(self) -> bool:
        """The last plan shown is that of `options`."""
        return not (self._running or self._next)

    def plan(self, options: LoadOptions) -> None:
        self.options = options
        self._queue(lambda planner: options)

    def plan_automatically(self) -> None:
        from core.placement.choice import automatic

        self.plan(automatic(self.options))

    def plan_nearest_fit(self) -> None:
        options = self.options

        def nearest(planner: Planner) -> LoadOptions:
            if fitting := planner.nearest_fit(options):
                return fitting
            raise IngleError(
                "This model does not fit in any way. Close other programs, or use a smaller file."
            )

        self._queue(nearest)

    def look_again(self) -> None:
        """Loading a model changes the free memory, and what is known of the devices' speed."""
        self._planner = None
        self.plan(self.options)

    def close(self) -> None:
        self._closed = True

    def _queue(self, choose: Callable[[Planner], LoadOptions]) -> None:
        self._next = choose
        self._start()

    def _start(self) -> None:
        if self._next and not self._running:
            choose, self._next, self._running = self._next, None, True
            self._worker.run(lambda: self._work(choose), self._finish, self._finish)

    def _work(self, choose: Callable[[Planner], LoadOptions]) -> Planned:
        from core.machine import survey
        from core.overview import Planner
        from core.placement.choice import is_automatic

        planner = self._planner
        if not planner:
            loaded = self._host.loaded
            shares = loaded.details.shares if loaded else ()
            planner = self._planner = Planner(self._path, survey(), cache_folder(), shares)
        options = choose(planner)
        overview = planner.overview(options)
        return Planned(options, overview, is_automatic(options), planner.machine.gpu_problem)

    def _finish(self, outcome: Planned | Exception) -> None:
        self._running = False
        if self._closed:
            return
        if isinstance(outcome, Planned) and not self._next:
            self.options = outcome.options
        self._start()
        if isinstance(outcome, Planned):
            self.planned.emit(outcome)
        elif isinstance(outcome, IngleError):
            self.failed.emit(str(outcome))
        else:
            raise outcome
