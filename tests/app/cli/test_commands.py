import io
import json
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from app.cli.console import show
from app.cli.main import main


@pytest.fixture
def ingle(capsys):
    def run(*words, status=0):
        try:
            result = main([str(word) for word in words])
        except SystemExit as ended:
            result = ended.code
        out, error = capsys.readouterr()
        assert result == status, error
        return error if status else out

    return run


def test_run_answers_as_the_judge_does(ingle, real_model, llama_cpp):
    question = "What is the capital of France?"
    reply = json.loads(ingle("run", real_model, "-p", question, "--temp", 0, "-n", 7, "--json"))
    with closing(llama_cpp.Llama(str(real_model), verbose=False)) as judge:
        asked = [{"role": "user", "content": question}]
        judged = judge.create_chat_completion(asked, temperature=0, repeat_penalty=1, max_tokens=7)
        assert (reply["prompt_ids"] + reply["ids"])[:-1] == judge.input_ids[
            : judge.n_tokens
        ].tolist()
    assert reply["text"] == judged["choices"][0]["message"]["content"]
    assert (reply["text"], reply["finish_reason"]) == ("The capital of France is Paris.", "length")
    assert min(reply["prompt_tps"], reply["generate_tps"]) > 0


def test_only_raw_prompts_parse_control_tokens(ingle, real_model):
    def prompt_ids(*more):
        words = ("run", real_model, "-p", "<|im_end|>" * 5, "-n", 1, "--json", *more)
        return json.loads(ingle(*words))["prompt_ids"]

    assert prompt_ids("--raw") == [2] * 5
    assert prompt_ids().count(2) == 2


def test_lists_and_mappings_take_a_flag_for_each_entry(ingle, small_model):
    steering = ("--logit-bias", "#300=100", "--logit-bias", "#301=99", "--ban", "#300")
    words = ("run", small_model, "-p", "x", "-n", 3, "--sampler", "temperature", "--json")
    assert json.loads(ingle(*words, *steering))["ids"] == [301] * 3


def test_a_terminal_chat_remembers(ingle, real_model, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("My name is Ada.\n\nWhat is my name?\n"))
    lines = ingle("run", real_model, "--temp", 0, "-n", 30, "--json").splitlines()
    first, second = map(json.loads, lines)
    said = first["prompt_ids"] + first["ids"]
    assert second["prompt_ids"][: len(said)] == said


def test_a_prompt_file_saved_on_windows_is_the_same_message(ingle, small_model, tmp_path):
    def prompt_ids(*words):
        return json.loads(ingle("run", small_model, "-n", 1, "--json", *words))["prompt_ids"]

    (tmp_path / "prompt").write_bytes("one\r\ntwo".encode("utf-8-sig"))
    assert prompt_ids("-f", tmp_path / "prompt") == prompt_ids("-p", "one\ntwo")


def test_piped_messages_are_utf_8_whatever_the_code_page(ingle, small_model, monkeypatch):
    def piped(data, status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data), "cp1252"))
        return ingle("run", small_model, "-n", 1, "--json", status=status)

    typed = json.loads(ingle("run", small_model, "-p", "Željko", "-n", 1, "--json"))
    assert json.loads(piped("Željko\r\n".encode("utf-8-sig")))["prompt_ids"] == typed["prompt_ids"]
    assert "UTF-8" in piped(b"caf\xe9 \x81\n", status=1)


def test_tokenize_keeps_line_ends_and_drops_a_byte_order_mark(
    ingle, real_model, llama_cpp, tmp_path
):
    text = "Željko 田中  wrote 12345 <|im_end|>\r\n\tbye 🙂\n"
    (tmp_path / "text").write_bytes(text.encode("utf-8-sig"))
    with closing(llama_cpp.Llama(str(real_model), vocab_only=True, verbose=False)) as judge:
        wanted = judge.tokenize(text.encode(), add_bos=False, special=False)
    assert json.loads(ingle("tokenize", real_model, "-f", tmp_path / "text")) == wanted


@pytest.mark.parametrize("batch", [512, 1])
def test_perplexity_saves_the_logits_it_scored(ingle, small_model, judge, tmp_path, batch):
    ids = list(range(260, 301))
    (tmp_path / "ids.json").write_text(json.dumps(ids))
    words = ("--ids", tmp_path / "ids.json", "--save-logits", tmp_path / "out.npy", "-b", batch)
    printed = ingle("perplexity", small_model, *words)
    logits = np.load(tmp_path / "out.npy")
    assert (logits.shape, logits.dtype) == ((41, 384), np.float32)
    assert np.abs(logits - judge(small_model, ids)).max() < 0.5
    chances = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    wanted = np.exp(-np.log(chances[range(40), ids[1:]]).mean())
    assert float(printed.split()[1]) == pytest.approx(wanted, rel=1e-4)


def test_each_piece_of_a_long_text_gets_a_bos(ingle, small_model, judge, tmp_path):
    text, out = tmp_path / "text", tmp_path / "out.npy"
    text.write_text("Some words that do not fit.")
    ids = json.loads(ingle("tokenize", small_model, "-f", text))
    ingle("perplexity", small_model, "-f", text, "-c", 16, "--save-logits", out)
    assert np.abs(np.load(out)[16:31] - judge(small_model, [1, *ids[15:30]])[1:]).max() < 0.5


def test_bench_plan_and_doctor_report_in_json(ingle, small_model):
    speeds = json.loads(ingle("bench", small_model, "-p", 20, "-n", 4, "-d", 30, "-r", 2, "--json"))
    assert speeds.keys() == {"pp", "tg"}
    assert min(speeds.values()) > 0
    plan = json.loads(ingle("plan", small_model, "--device", "cpu,cpu", "-ts", "1,3", "--json"))
    assert [device["layers"] for device in plan["devices"]] == [1, 3]
    check = json.loads(ingle("doctor", "--json"))["checks"][0]
    assert (check["device"], check["tier"], check["problem"]) == ("cpu", check["tiers"][0], None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        (lambda whole: whole[: len(whole) // 2], "incomplete"),
        (lambda whole: b"Just some notes.\n" * 9, "not a GGUF"),
    ],
)
def test_a_bad_model_file_gets_one_plain_line(ingle, small_model, tmp_path, content, cause):
    path = tmp_path / "model.gguf"
    if content:
        path.write_bytes(content(small_model.read_bytes()))
    (line,) = ingle("run", path, "-p", "Hello", status=1).splitlines()
    assert cause in line


def test_other_bad_input_is_explained(ingle, small_model, tmp_path):
    (tmp_path / "wide.txt").write_text("Hello", encoding="utf-16")
    (tmp_path / "ids.json").write_text("[1, 384]")
    assert "not UTF-8" in ingle("tokenize", small_model, "-f", tmp_path / "wide.txt", status=1)
    assert "absent" in ingle("run", small_model, "-f", tmp_path / "absent", status=1)
    assert "384 is not" in ingle(
        "perplexity", small_model, "--ids", tmp_path / "ids.json", status=1
    )
    assert "--temp" in ingle("run", small_model, "--temp", -1, status=2)


def test_a_reply_cannot_command_the_terminal():
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    show("a\x1b]0;title\x07\tb", terminal)
    assert terminal.getvalue() == "a]0;title\tb\n"


def test_commands_import_neither_qt_nor_kernels(small_model):
    script = (
        "import sys; from app.cli.main import main; main(['plan', sys.argv[1]]);"
        "sys.exit(sorted({'PySide6', 'numba', 'cupy'} & set(sys.modules)) or 0)"
    )
    assert subprocess.run([sys.executable, "-c", script, small_model]).returncode == 0
