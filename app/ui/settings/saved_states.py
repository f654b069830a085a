"""How much room the chats' saved states take, and the button that clears them."""

from PySide6.QtWidgets import QWidget

from app.chats.states import saved_states
from app.ui.kit.controls import Button, label
from app.ui.kit.layout import STRETCH, row
from app.ui.worker import Worker
from app.wording import size_in_words


class SavedStatesLine(QWidget):
    def __init__(self, worker: Worker) -> None:
        super().__init__()
        self._worker = worker
        self.words = label(look="muted")
        self._clear = Button("Clear", self._clear_states, look="outline")
        self._clear.setAccessibleName("Clear the saved states")
        self.setLayout(row(self.words, STRETCH, self._clear))
        worker.run(saved_states().size, self._show, owner=self)

    def _clear_states(self) -> None:
        def clear() -> int:
            saved_states().clear()
            return saved_states().size()

        self._worker.run(clear, self._show, owner=self)

    def _show(self, size: int) -> None:
        used = f"They take {size_in_words(size)} now. Clearing them loses no chat."
        self.words.setText(used if size else "None are saved now.")
        self._clear.setEnabled(size > 0)
