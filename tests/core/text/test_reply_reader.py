import pytest

from core.conversation import Conversation, Turn
from core.text.chat_format import ChatFormat
from core.text.reply_reader import raw_reader
from core.text.tokenizer import load_tokenizer
from tests.core.text.vocabularies import byte_level, sentencepiece

ASK = Turn("user", "Why?")
HARMONY = ["<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|constrain|>", "<|return|>"]
FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"

# The vocabulary's control tokens, how the prompt ends, and a whole reply.
MODELS = {
    "tokens": (["<think>", "</think>"], "AI:", "<think>\nHm 歪\n</think>\n\nSo, 🦩."),
    "spelt out": ([], "AI:", "<think>\nHm 歪\n</think>\n\nSo, 🦩."),
    "opened by the prompt": (["<think>", "</think>"], "<think>\n", "Hm 歪\n</think>\n\nSo, 🦩."),
    "gpt-oss": (
        HARMONY,
        "<|start|>assistant",
        f"<|channel|>analysis<|message|>Hm 歪{FINAL}So, 🦩.",
    ),
    "gemma4": (["<|channel>", "<channel|>"], "AI:", "<|channel>thought\nHm 歪<channel|>So, 🦩."),
    "ministral": (["[THINK]", "[/THINK]"], "AI:", "[THINK]Hm 歪[/THINK]So, 🦩."),
}


def chat_for(controls, ending, vocabulary=byte_level):
    metadata = vocabulary(controls)
    tokenizer = load_tokenizer(metadata)
    return tokenizer, ChatFormat(metadata, tokenizer, "{{ messages[0].content }}{{ %r }}" % ending)  # noqa: UP031


def read(reader, ids):
    pieces = [piece for token in ids for piece in reader.feed(token)] + reader.finish()
    assert all(piece.text for piece in pieces)
    return tuple("".join(p.text for p in pieces if p.reasoning == kind) for kind in (True, False))


@pytest.mark.parametrize("name", MODELS)
def test_a_reply_stopped_anywhere_resumes_to_the_same_reasoning_and_answer(name):
    controls, ending, reply = MODELS[name]
    tokenizer, chat = chat_for(controls, ending)
    start = chat.prompt(Conversation((ASK,)))
    whole = tokenizer.decode(start.ids, show_control=True) + reply
    ids = tokenizer.encode_raw(reply)
    reasoning, answer = read(start.reader(), ids)
    assert (reasoning.strip(), answer) == ("Hm 歪", "So, 🦩.")

    for count in range(len(ids) + 1):
        thought, said = read(start.reader(), ids[:count])
        if said and "<th".startswith(said):
            continue  # So little could as well be the start of an answer.
        assert reasoning.startswith(thought) and answer.startswith(said)
        resumed = chat.prompt(Conversation((ASK, Turn("assistant", said, thought))))
        seen = tokenizer.decode(resumed.ids, show_control=True)
        assert whole.startswith(seen)
        more = read(resumed.reader(), tokenizer.encode_raw(whole.removeprefix(seen)))
        assert (thought + more[0], said + more[1]) == (reasoning, answer)


@pytest.mark.parametrize("name", MODELS)
def test_answer_now_closes_the_reasoning(name):
    controls, ending, reply = MODELS[name]
    tokenizer, chat = chat_for(controls, ending)
    prompt = chat.prompt(Conversation((ASK, Turn("assistant", "", "Hm 歪")), thinking=False))
    assert tokenizer.decode(prompt.ids, show_control=True).endswith(reply.removesuffix("So, 🦩."))
    assert read(prompt.reader(), tokenizer.encode("So")) == ("", "So")


@pytest.mark.parametrize(
    ("name", "reply", "expected"),
    [
        ("tokens", "<think>never closed", ("never closed", "")),
        ("spelt out", "\n<think></think>\nPlain", ("", "Plain")),
        ("spelt out", "Use <think> and </think>.", ("", "Use <think> and </think>.")),
        ("spelt out", "<th>cell</th> <", ("", "<th>cell</th> <")),
        ("spelt out", "    indented", ("", "    indented")),
        ("spelt out", "<", ("", "<")),
        ("spelt out", "<think>a < b </thin k></think>c", ("a < b </thin k>", "c")),
        ("ministral", "<think>a</think>b", ("a", "b")),
        ("gemma4", "<|channel>thought\non </think>.<channel|>b", ("on </think>.", "b")),
        ("gpt-oss", "<|channel|>final <|constrain|>json<|message|>{}", ("", "{}")),
        ("gpt-oss", "<|channel|>final<|message|>An analysis", ("", "An analysis")),
    ],
)
def test_odd_replies(name, reply, expected):
    tokenizer, chat = chat_for(*MODELS[name][:2])
    reader = chat.prompt(Conversation((ASK,))).reader()
    assert read(reader, tokenizer.encode_raw(reply)) == expected


def test_a_typed_tag_does_not_open_the_reasoning():
    tokenizer, chat = chat_for([], "")
    reader = chat.prompt(Conversation((Turn("user", "<think>"),))).reader()
    assert read(reader, tokenizer.encode("Hi")) == ("", "Hi")


def test_sentencepieces_leading_space_is_taken_off_and_put_back():
    tokenizer, chat = chat_for([], " [/INST]", sentencepiece)
    ids = tokenizer.encode("the Quick")
    assert read(chat.prompt(Conversation((ASK,))).reader(), ids) == ("", "the Quick")
    resumed = chat.prompt(Conversation((ASK, Turn("assistant", "the"))))
    assert tokenizer.decode(resumed.ids) == "Why? [/INST] the"


def test_a_raw_reply_is_left_as_it_is():
    tokenizer = load_tokenizer(sentencepiece(["<|user|>"]))
    ids = tokenizer.encode_raw("<think>a</think><|user|>")
    assert read(raw_reader(tokenizer), ids) == ("", " <think>a</think>")
