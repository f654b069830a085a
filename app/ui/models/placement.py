"""Where the model runs: in a few words for the chip, and in full behind it."""

from PySide6.QtWidgets import QWidget

from app.ui.kit.controls import Action, Button, ElidedLabel, Glyph, label
from app.ui.kit.dialogs import Popup
from app.ui.kit.feedback import ProgressLine, progress_in_words
from app.ui.kit.layout import STRETCH, clear, column, frame, row
from app.ui.models.controller import ModelController
from app.wording import plural, size_in_words
from core.protocol import DeviceShare, Loaded


def _is_gpu(share: DeviceShare) -> bool:
    return share.name.startswith("cuda")


def placement_in_words(loaded: Loaded) -> str:
    layers = sum(share.layers for share in loaded.shares)
    on_gpus = sum(share.layers for share in loaded.shares if _is_gpu(share))
    if not on_gpus or on_gpus == layers:
        return "GPU" if on_gpus else "CPU"
    percent = min(99, max(1, round(100 * on_gpus / layers)))
    return f"GPU {percent}% · CPU {100 - percent}%"


def chip_content(models: ModelController) -> tuple[str, str]:
    """Its words and its icon."""
    if progress := models.host.loading:
        return progress_in_words(progress), "hourglass-medium"
    if loaded := models.loaded:
        words = placement_in_words(loaded)
        return words, "lightning" if "GPU" in words else "cpu"
    return "Not loaded", "moon"


class PlacementSummary(Popup):
    def __init__(self, parent: QWidget, models: ModelController, open_settings: Action) -> None:
        super().__init__(parent, "Where the model runs")
        self._models = models
        self._shown: object = self
        self._facts = column(spacing=12)
        self._progress = ProgressLine()
        self._switch = Button("", self._switch_over, look="outline")
        settings = Button("Model settings…", open_settings, look="outline")
        settings.clicked.connect(self.close)
        content = column(
            label("Where the model runs", "strong"),
            self._facts,
            self._progress,
            row(settings, STRETCH, self._switch),
            spacing=16,
            margins=(16, 16, 16, 16),
        )
        self.set_content(content, 400)
        models.changed.connect(self._refresh)
        self._refresh()

    def _switch_over(self) -> None:
        if self._models.loaded or self._models.host.loading:
            self._models.unload()
        else:
            self._models.load()

    def _refresh(self) -> None:
        loaded, loading = self._models.loaded, self._models.host.loading
        self._progress.show_progress(loading)
        self._switch.set_text("Cancel" if loading else "Unload" if loaded else "Load now")
        if self._shown == (loaded, bool(loading)):
            return
        self._shown = (loaded, bool(loading))
        clear(self._facts)
        notes = []
        if loaded:
            for share in loaded.shares:
                self._facts.addWidget(_share_row(share))
            most = loaded.trained_context
            limit = f"The model allows {most:,}." if most != loaded.context else ""
            notes.append(f"The context holds {loaded.context:,} tokens. {limit}")
        elif not loading:
            notes.append("It is not in memory. It loads when you start typing.")
        if self._models.library and (problem := self._models.library.machine.gpu_problem):
            notes.append(problem)
        for note in notes:
            self._facts.addWidget(label(note.strip(), "muted", wrap=True))
        self.adjustSize()


def _share_row(share: DeviceShare) -> QWidget:
    amounts = label(f"{plural(share.layers, 'layer')} · {size_in_words(share.bytes)}", "muted")
    glyph = Glyph("lightning" if _is_gpu(share) else "cpu", "accent")
    return frame(row(glyph, ElidedLabel(share.label), STRETCH, amounts))
