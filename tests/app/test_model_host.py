from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from app.model_host import ModelChoice, ModelHost
from app.stop import Stop
from core import protocol
from core.errors import Cancelled, DeviceError, EngineStoppedError, ModelFileError
from core.options import LoadOptions, Sampling
from tests.app.scripted_engine import HOLD

MODEL = ModelChoice(Path("a.gguf"))
WORK = protocol.Generate(protocol.RawPrompt("w1 w2"), Sampling(max_tokens=3))


def test_a_model_is_loaded_again_only_when_it_or_its_options_change(script):
    host = ModelHost()
    larger = ModelChoice(MODEL.path, LoadOptions(context=99))
    for model in (MODEL, MODEL, larger, larger):
        assert isinstance(list(host.run(model))[-1], protocol.Loaded)
    assert [load.options.context for load in script.asked(protocol.Load)] == [None, 99]


def test_a_failed_load_leaves_nothing_loaded(script):
    host = ModelHost()
    list(host.run(MODEL))
    script.loads.append([protocol.Failed("ModelFileError", "Cut short.")])
    with pytest.raises(ModelFileError, match="Cut short"):
        list(host.run(ModelChoice(Path("b.gguf")), WORK))
    assert (host.loaded, host.loading) == (None, None)


def test_a_device_error_ends_the_engine_so_that_the_next_job_starts_afresh(script):
    host = ModelHost()
    script.say(protocol.Failed("DeviceError", "The card is gone."))
    with pytest.raises(DeviceError):
        list(host.run(MODEL, WORK))
    assert host.engine_pid is None
    assert isinstance(list(host.run(MODEL, WORK))[-1], protocol.Finished)


def test_work_behind_another_threads_load_sees_its_progress_and_can_stop(script):
    host, stop = ModelHost(), Stop()
    step = protocol.Progress("Compiling", 1, 4)
    script.loads.append([step, HOLD])
    loading = host.run(MODEL)
    assert next(loading) == step
    with ThreadPoolExecutor() as pool:
        waiting = host.run(MODEL, WORK, stop)
        assert pool.submit(next, waiting).result() == step
        stop.request()
        with pytest.raises(Cancelled):
            pool.submit(list, waiting).result()
    script.release()
    assert isinstance(list(loading)[-1], protocol.Loaded)
    assert not script.asked()


def test_a_killed_engine_is_replaced(small_model):
    host, model = ModelHost(), ModelChoice(small_model)
    try:
        list(host.run(model))
        engine = psutil.Process(host.engine_pid)
        engine.kill()
        while host.loaded:
            with pytest.raises(EngineStoppedError):
                list(host._engine.submit(WORK))
        assert isinstance(list(host.run(model, WORK))[-1], protocol.Finished)
        assert host.engine_pid != engine.pid
        engine = psutil.Process(host.engine_pid)
    finally:
        host.unload()
    assert not engine.is_running()
