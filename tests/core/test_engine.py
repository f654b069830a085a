"""The engine process, driven through its client."""

import subprocess
import sys

import psutil
import pytest

from app.engine_client import Engine
from core import protocol
from core.conversation import Conversation, Turn
from core.errors import Cancelled, ContextError, EngineStoppedError, IngleError, ModelFileError
from core.options import LoadOptions, Sampling

CONTEXT = 64


@pytest.fixture
def engine(small_model):
    with Engine() as engine:
        list(engine.submit(protocol.Load(str(small_model), LoadOptions(context=CONTEXT))))
        yield engine


@pytest.fixture
def real_engine(real_model):
    with Engine() as engine:
        list(engine.submit(protocol.Load(str(real_model))))
        yield engine


def raw(tokens, **sampling):
    """A prompt of that many tokens, the BOS included."""
    return protocol.Generate(protocol.RawPrompt("</s>" * (tokens - 1)), Sampling(**sampling))


def ask(*texts, **sampling):
    turns = tuple(Turn(("user", "assistant")[n % 2], text) for n, text in enumerate(texts))
    return protocol.Generate(Conversation(turns), Sampling(temperature=0, **sampling))


def of_kind(events, kind):
    return [event for event in events if isinstance(event, kind)]


def text_of(events):
    return "".join(event.text for event in of_kind(events, protocol.Text))


def test_prompts_at_the_edge_of_the_context(engine):
    for length, room in ((CONTEXT - 1, 2), (CONTEXT, 1), (CONTEXT - 9, 10)):
        *_, finished = engine.submit(raw(length, temperature=0))
        assert (finished.reason, len(finished.ids)) == ("context", room)
    with pytest.raises(ContextError, match=f"{CONTEXT + 1} tokens.*holds {CONTEXT}"):
        list(engine.submit(raw(CONTEXT + 1)))
    *_, finished = engine.submit(raw(3, temperature=0, max_tokens=4))
    assert (finished.reason, len(finished.ids)) == ("length", 4)


def test_errors_keep_their_kind_and_the_engine_lives_on(engine, tmp_path):
    with pytest.raises(ModelFileError, match="does not exist"):
        list(engine.submit(protocol.Load(str(tmp_path / "absent.gguf"))))
    with pytest.raises(IngleError, match="No model is loaded"):
        list(engine.submit(raw(3)))
    assert engine.alive


def test_a_request_that_cannot_be_sent_fails_at_once(engine):
    half_an_emoji, huge = raw(3, stop=("\ud83d",)), LoadOptions(gpu_layers=2**64)
    for work, cause in ((half_an_emoji, "not valid text"), (protocol.Load("a", huge), "too large")):
        assert cause in engine.submit(work).events.get(timeout=5).message
    assert list(engine.submit(raw(3, max_tokens=1)))[-1].reason == "length"


def test_gpu_layers_without_a_gpu_are_not_dropped_in_silence(small_model, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with Engine() as engine:
        events = engine.submit(protocol.Load(str(small_model), LoadOptions(gpu_layers=99)))
        assert "The model runs on the CPU. No NVIDIA" in of_kind(events, protocol.Notice)[0].text


def test_the_next_turn_reads_only_what_is_new(real_engine):
    question = "What is the capital of France?"
    first = list(real_engine.submit(ask(question)))
    assert "Paris" in text_of(first)
    assert first[-1].reason == "stop"
    second = list(real_engine.submit(ask(question, text_of(first), "And of Italy?")))
    (before,), (after,) = of_kind(first, protocol.Started), of_kind(second, protocol.Started)
    assert after.reused_tokens == len(before.prompt_ids) + len(first[-1].ids)
    assert "Rome" in text_of(second)


def test_a_stop_string_and_a_ban_reach_the_reply(real_engine):
    question = "What is the capital of France?"
    stopped = list(real_engine.submit(ask(question, stop=("is Par",))))
    assert (text_of(stopped), stopped[-1].reason) == ("The capital of France ", "stop")
    banned = list(real_engine.submit(ask(question, banned=("Paris", "not a token"), max_tokens=6)))
    assert "Paris" not in text_of(banned)
    assert "'not a token'" in of_kind(banned, protocol.Notice)[0].text


def test_a_stored_reply_is_explained_token_by_token(real_engine):
    reply = "The capital of France is Lyon 歪🙂."
    work = protocol.Explain(ask("What is the capital of France?", reply).prompt)
    *_, explained = real_engine.submit(work)
    by_text = {token.text: token for token in explained.tokens}
    assert "".join(token.text for token in explained.tokens) == reply
    assert by_text[" France"].chance > 0.9 > 0.05 > by_text[" Lyon"].chance
    assert by_text[" Lyon"].alternatives[0][0] == " Paris"


def test_waiting_jobs_run_by_priority_and_can_be_cancelled(real_engine):
    running = real_engine.submit(protocol.Bench(0, 2000, 0, 1000))
    next(iter(running))
    low = real_engine.submit(ask("Name a fruit.", max_tokens=1))
    dropped = real_engine.submit(ask("Name a city."))
    high = real_engine.submit(ask("Name a fruit.", max_tokens=1), priority=1)
    dropped.cancel()
    assert [event.reason for event in dropped] == ["cancelled"]
    running.cancel()
    with pytest.raises(Cancelled):
        list(running)
    (first,), (second,) = of_kind(high, protocol.Started), of_kind(low, protocol.Started)
    assert first.reused_tokens < second.reused_tokens == len(second.prompt_ids) - 1


def test_stop_keeps_the_partial_reply(real_engine):
    job = real_engine.submit(ask("Write a long story about a lighthouse."))
    events = []
    for event in job:
        events.append(event)
        if isinstance(event, protocol.Text):
            job.cancel()
    assert events[-1].reason == "cancelled"
    assert text_of(events)


def test_a_killed_engine_is_reported_in_words(real_engine):
    job = iter(real_engine.submit(ask("Write a long story about a lighthouse.")))
    next(job)
    psutil.Process(real_engine.pid).kill()
    with pytest.raises(EngineStoppedError, match="The engine stopped"):
        list(job)


def test_the_engine_dies_with_its_parent():
    script = "from app.engine_client import Engine; print(Engine().pid, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    _, survivors = psutil.wait_procs([child], timeout=20)
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in survivors)
