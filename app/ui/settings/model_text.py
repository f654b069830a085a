"""Dialogs for how a model's text is put together: its chat template and its pre-tokenizer."""

from PySide6.QtWidgets import QPlainTextEdit, QWidget

from app.ui.kit.controls import Button, Choice, label, typed_text
from app.ui.kit.dialogs import Dialog
from app.ui.kit.feedback import Notice, ProgressLine
from app.ui.kit.theme import font
from app.ui.models.controller import ModelController


class TemplateDialog(Dialog):
    """Only a loaded model can tell which template it uses, so this loads it if need be."""

    def __init__(self, parent: QWidget, models: ModelController) -> None:
        own = models.model_settings.load.template
        whose = "your own" if own else "the one that comes with the model"
        words = f"The Jinja source that turns a chat into {models.name}'s prompt. This is {whose}."
        editor, progress, notice = QPlainTextEdit(), ProgressLine(), Notice()
        parts = (label(words, "muted", wrap=True), progress, notice, editor)
        super().__init__(parent, "Chat template", *parts, accept="Save")
        self.editor, self._progress, self._models = editor, progress, models
        editor.setAccessibleName("Template source")
        editor.setFont(font(13, code=True))
        editor.setTabChangesFocus(True)
        editor.setEnabled(False)
        self.resize(760, 520)
        self.accepted.connect(self._save)
        if own:
            self._fill(own)
            self.buttons.insertWidget(0, Button("Use the model's own", self._reset, look="outline"))
        else:
            models.changed.connect(self._wait_for_model)
            models.load_failed.connect(notice.report)
            models.load()
            self._wait_for_model()

    def _wait_for_model(self) -> None:
        self._progress.show_progress(self._models.host.loading)
        if (loaded := self._models.loaded) and not self.editor.isEnabled():
            self._fill(loaded.template)

    def _fill(self, source: str) -> None:
        self.editor.setPlainText(source)
        self.editor.setEnabled(True)
        self.editor.document().setModified(False)

    def _save(self) -> None:
        if self.editor.document().isModified():
            source = typed_text(self.editor)
            self._models.reload_with(template=source if source.strip() else None)

    def _reset(self) -> None:
        self._models.reload_with(template=None)
        self.reject()


def ask_for_pre_tokenizer(parent: QWidget, models: ModelController) -> None:
    from core.text.pre_tokenizers import PRE_TOKENIZERS

    names = Choice()
    names.setAccessibleName("Pre-tokenizer")
    names.addItems(sorted(PRE_TOKENIZERS))
    names.setPlaceholderText("Choose one")
    names.setCurrentIndex(-1)
    words = "Take the one of the family that this model was made from, such as llama-bpe or qwen2."
    dialog = Dialog(parent, "Pre-tokenizer", label(words, wrap=True), names, accept="Load")
    dialog.accepted.connect(lambda: models.reload_with(pre_tokenizer=names.currentText() or None))
    dialog.open()
