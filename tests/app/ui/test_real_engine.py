"""The real window on the real engine."""

import psutil
from PySide6.QtCore import Qt

from app.paths import models_folder
from app.ui.chat.chances import ChancesDialog
from app.ui.offload.dialog import OffloadDialog


def test_a_conversation_with_a_stop_a_crash_and_a_restart(real_model, user):
    (models_folder() / real_model.name).symlink_to(real_model)
    user.patience = 240_000  # The engine may have its kernels to compile.
    user.start()
    user.click("Chat: SmolLM2 135M")
    user.click("Chat settings")
    user.window.panel.common.fields["temperature"].box.setValue(0)
    user.ask("What is the capital of France?")
    assert "Paris" in user.last
    assert "tok/s" in user.row().caption.text()
    assert user.window.header.chip.text() in ("CPU", "GPU")

    user.click("Token probabilities")
    user.settle()
    chances = user.window.findChild(ChancesDialog)
    assert chances.view.toPlainText() == user.row().message.text
    other = chances.choices.rows[1].key
    user.choose(chances.choices, 1)
    user.until(lambda: len(user.last) > len(other))
    user.activate()
    user.press(Qt.Key.Key_Escape)
    user.settle()
    assert user.row().message.text.startswith(other)

    user.send("Write a very long story about a lighthouse keeper.")
    user.until(lambda: len(user.last) > 20)
    user.press(Qt.Key.Key_Escape)
    user.settle()
    assert user.row().caption.text().startswith("Stopped")

    stopped = user.last
    user.click("Continue")
    user.until(lambda: len(user.last) > len(stopped))
    psutil.Process(user.window.models.host.engine_pid).kill()
    user.settle()
    kept = user.last
    assert kept.startswith(stopped)
    assert user.row().notice.text.startswith("The engine stopped")
    assert user.window.header.chip.text() == "Not loaded"

    user.click("Resume")
    user.until(lambda: len(user.last) > len(kept))
    user.click("Stop")
    user.settle()
    assert user.last.startswith(kept)
    assert not user.row().notice.text

    before, engine = user.transcript.messages, psutil.Process(user.window.models.host.engine_pid)
    user.restart()
    assert not engine.is_running()
    assert user.transcript.messages == before
    assert user.named("Trial model: get a better one")


def test_the_speed_test(real_model, user):
    user.patience = 240_000
    user.start()
    user.window.models.open_file(real_model)
    user.window.show_chat()
    user.click("Where the model runs")
    user.settle()
    dialog = user.window.findChild(OffloadDialog)
    user.click("Test speed")
    user.settle()
    assert dialog.notice.text.startswith("Measured:")
    assert dialog.verdict.text().endswith("self-check passed")
