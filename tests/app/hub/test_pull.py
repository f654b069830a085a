import os
import subprocess
import sys
import time

import pytest

from app.cli.main import main
from app.hub.downloads import unfinished
from app.models.library import scan
from app.models.starters import starters
from app.paths import models_folder
from core.machine import Machine

pytestmark = pytest.mark.usefixtures("user_folder")


@pytest.fixture
def killed(hub, small_shards):
    """A pull of a model in three parts, killed in the middle of the first."""
    hub.add("o/r", dict(small_shards))
    hub.stall_at(100_000)
    command = [sys.executable, "-m", "app", "pull", "o/r"]
    with subprocess.Popen(command, env=os.environ | {"HF_ENDPOINT": hub.address}) as process:
        while not (unfinished() and unfinished()[0].fetched_bytes) and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    hub.flowing.set()
    (download,) = unfinished()
    return download


def test_a_killed_pull_leaves_no_model_and_resumes(hub, killed, small_shards, capsys):
    assert not scan().models
    fetched = killed.fetched_bytes
    assert main(["pull", "o/r:q8_0"]) == 0
    (model,) = scan().models
    assert capsys.readouterr().out == f"{model.path}\n"
    assert {path.name: path.read_bytes() for path in model.path.parent.iterdir()} == small_shards
    assert fetched in dict(hub.ranges) and not unfinished()


def test_a_file_replaced_on_the_hub_starts_afresh_and_can_be_discarded(hub, small_model):
    hub.ignores_ranges = True
    for ending, hub.drops_after in ((b"1", 100_000), (b"2", 90_000)):
        hub.add("o/r", {"m-Q8_0.gguf": small_model.read_bytes()[:-1] + ending})
        assert main(["pull", "o/r"]) == 1
        assert unfinished()[0].fetched_bytes == hub.drops_after
    assert main(["pull", "o/r:Q8_0", "--discard"]) == 0
    assert not list(models_folder().rglob("*.incomplete"))
    assert main(["pull", "o/r", "--discard"]) == 1


def test_what_will_not_run_is_downloaded_only_on_insistence(hub, small_model, monkeypatch, capsys):
    model = small_model.read_bytes()
    hub.add("o/r", {"m-Q8_0.gguf": model, "m-Q4_0.gguf": model.replace(b"llama", b"mamba")})
    assert main(["pull", "o/r:Q8_0", "--check"]) == 0
    assert main(["pull", "o/r"]) == 1
    assert "architecture 'mamba'" in capsys.readouterr().err
    monkeypatch.setattr("core.machine.survey", lambda: Machine("cpu", 1, 1000, 1000))
    assert main(["pull", "o/r:Q8_0"]) == 1
    assert "too large" in capsys.readouterr().err
    assert not list(models_folder().rglob("*.gguf"))
    assert main(["pull", "o/r:Q8_0", "--anyway"]) == 0
    assert (models_folder() / "o/r/m-Q8_0.gguf").read_bytes() == model


def test_strange_names_command_no_terminal_and_stay_in_the_library(hub, small_model, capsys):
    model = small_model.read_bytes()
    hub.add("o/r", {"..\\a:\x1b[2J-Q8_0.gguf": model, "../../b-Q4_0.gguf": model})
    assert main(["pull", "o/r", "--list"]) == main(["pull", "o/r"]) == 0
    assert main(["pull", "o/r:Q4_0"]) == 1
    assert "\x1b" not in "".join(capsys.readouterr())
    assert [model.path.parent for model in scan().models] == [models_folder() / "o/r"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [("o/absent", "has no repository"), ("o/r", "no GGUF model"), ("r", "OWNER/NAME")],
)
def test_a_wrong_source(hub, capsys, source, cause):
    hub.add("o/r", {"mmproj-F16.gguf": b"GGUF"})
    assert main(["pull", source]) == 1
    assert cause in capsys.readouterr().err


def test_the_starters_have_places_of_their_own():
    assert len({starter.path for starter in starters()}) == len(starters())
    assert all(starter.path.name == starter.file for starter in starters())
