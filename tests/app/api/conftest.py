from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from app.model_host import ModelChoice, ModelHost
from core.options import LoadOptions
from tests.app.api.serving import Running
from tests.folders import share_cache


@pytest.fixture(scope="session")
def real(real_model, test_cache, tmp_path_factory):
    """One server with the real model, for all tests."""
    home, host = tmp_path_factory.mktemp("served"), ModelHost()
    share_cache(home / "cache", test_cache)
    choice = ModelChoice(real_model, LoadOptions(context=1024))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INGLE_HOME", str(home))
        list(host.run(choice))
    with closing(Running(host, choice)) as running:
        yield running
    host.unload()


@pytest.fixture
def serve(script):
    """Starts a server whose model says what the script tells it to."""
    host = ModelHost()
    with ExitStack() as stack:
        choice = ModelChoice(Path("scripted.gguf"))
        yield lambda **options: stack.enter_context(closing(Running(host, choice, **options)))
    host.unload()
