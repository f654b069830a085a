from contextlib import closing

import pytest
from huggingface_hub import constants

from app.chats.store import ChatStore
from app.storage.database import Database
from tests.app.scripted_engine import Script


@pytest.fixture
def store():
    with closing(Database()) as database:
        yield ChatStore(database)


@pytest.fixture
def script(monkeypatch):
    script = Script()
    monkeypatch.setattr("app.model_host.Engine", script)
    return script


@pytest.fixture
def user_folder(tmp_path, monkeypatch):
    """An empty home, so that no test finds the models of whoever runs it."""
    folder = tmp_path / "田中 Željko"
    folder.mkdir()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(folder))
    for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME", "OLLAMA_MODELS", "LLAMA_CACHE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(folder / "hub"))
    return folder
