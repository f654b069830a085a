"""Samplers, token probabilities, the template and the pre-tokenizer."""

import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QListWidget, QPlainTextEdit

from app.ui.chat.chances import ChancesDialog
from core import protocol
from core.conversation import Turn
from core.errors import ModelFileError
from core.options import Sampling
from core.text.pre_tokenizers import choose_pre_tokenizer


def test_samplers_that_are_lists_are_kept_with_the_chat(chatting, script):
    chatting.click("Chat settings")
    for group in ("More samplers", "Words", "Order"):
        chatting.click(group)
    fields = chatting.window.panel.more.fields
    fields["stop"].box.setPlainText("END\n\\n\\n")
    fields["logit_bias"].box.setPlainText("delve = -5")
    order = fields["order"].findChild(QListWidget)
    order.setCurrentRow(1)
    chatting.click("Run it earlier")
    chatting.ask("One")
    chatting.restart()
    chatting.ask("Two")
    first, second = (work.sampling for work in script.asked())
    assert first == second
    assert (second.stop, second.logit_bias) == (("END", "\n\n"), {"delve": -5})
    assert second.order[:2] == Sampling().order[1::-1]


def test_a_reply_branches_from_the_token_that_is_clicked(chatting, script):
    script.say("😀😀 two three")
    script.say(", and on")
    chatting.ask("Count")
    chatting.click("Token probabilities")
    chatting.settle()
    dialog = chatting.window.findChild(ChancesDialog)
    end_of_two = dialog.view.cursorRect(dialog.view.document().find("two")).center()
    QTest.mouseClick(
        dialog.view.viewport(), Qt.MouseButton.LeftButton, pos=end_of_two - QPoint(2, 0)
    )
    assert [(row.title, row.badge) for row in dialog.choices.rows] == [
        ("·instead", "40%"),
        ("End the reply", "10%"),
        ("·two", "30%"),
    ]
    chatting.choose(dialog.choices, "·instead")
    chatting.settle()
    assert script.asked()[-1].prompt.turns[-1] == Turn("assistant", "😀😀 instead")
    assert chatting.last == "😀😀 instead, and on"

    chatting.click("Previous version")
    chatting.click("Token probabilities")
    chatting.settle()
    for _ in range(2):
        QTest.keyClick(chatting.named("Tokens"), Qt.Key.Key_Right)
    chatting.choose(chatting.named("Alternatives"), "End the reply")
    assert (chatting.last, chatting.row().state.versions) == ("😀😀 two", 3)


def test_the_template_can_be_seen_overridden_and_restored(chatting, script):
    chatting.window.models.unload()
    chatting.click("Settings")
    chatting.click("Model", chatting.named("Done").window())
    for button, wanted in (("Save", "Hi {{ messages }}"), ("Use the model's own", None)):
        chatting.click("Show or change…")
        chatting.settle()
        QTest.keyClicks(chatting.named("Template source", QPlainTextEdit), "Hi ")
        chatting.click(button)
        chatting.settle()
        assert script.asked(protocol.Load)[-1].options.template == wanted


def test_a_file_without_a_pre_tokenizer_lets_the_user_pick_one(chatting, script):
    with pytest.raises(ModelFileError) as refusal:
        choose_pre_tokenizer(None, "", [], {})
    script.loads.append([protocol.Failed("ModelFileError", str(refusal.value))])
    chatting.window.models.unload()
    chatting.type("H")
    chatting.click("Choose a pre-tokenizer")
    chatting.named("Pre-tokenizer").setCurrentText("qwen2")
    chatting.click("Load")
    chatting.settle()
    assert script.asked(protocol.Load)[-1].options.pre_tokenizer == "qwen2"
    assert not chatting.window.chat.model_notice.text
