import pytest
from huggingface_hub import scan_cache_dir

from core.convert import convert
from core.errors import Cancelled, ModelFileError, NetworkError
from core.files.model_file import open_model
from tests.core.convert.checkpoints import write_checkpoint

REPOSITORY = "owner/tiny"


@pytest.fixture
def publish(hub, tmp_path):
    def publish(*model_type):
        write_checkpoint(folder := tmp_path / "served", *model_type)
        files = {path.name: path.read_bytes() for path in folder.iterdir()}
        hub.add(REPOSITORY, files)
        return files

    return publish


def test_a_repository_is_downloaded_with_progress_and_then_needs_no_network(hub, publish, tmp_path):
    seen = []
    size = len(publish()["model.safetensors"])
    convert(REPOSITORY, tmp_path / "first.gguf", "Q8_0", lambda *report: seen.append(report))
    assert ("Downloading", size, size) in seen
    assert open_model(tmp_path / "first.gguf").metadata["general.name"] == "tiny"
    hub.close()
    (cached,) = scan_cache_dir(tmp_path / "hub cache").repos
    for source in (REPOSITORY, cached.refs["main"].snapshot_path):
        convert(source, tmp_path / "second.gguf", "Q8_0")
        assert (tmp_path / "second.gguf").read_bytes() == (tmp_path / "first.gguf").read_bytes()


def test_a_stalled_download_can_be_cancelled_and_is_not_taken_for_whole(hub, publish, tmp_path):
    def cancel(stage, done, total):
        if stage == "Downloading" and done:
            raise Cancelled

    publish()
    hub.stall_at(300_000)
    with pytest.raises(Cancelled):
        convert(REPOSITORY, tmp_path / "out.gguf", "Q8_0", cancel)
    hub.close()
    with pytest.raises(NetworkError, match="cannot be reached"):
        convert(REPOSITORY, tmp_path / "out.gguf", "Q8_0")
    assert not list(tmp_path.glob("out*"))


def test_a_model_that_cannot_be_converted_is_refused_before_its_weights(hub, publish, tmp_path):
    publish("mamba")
    with pytest.raises(ModelFileError, match="mamba"):
        convert(REPOSITORY, tmp_path / "out.gguf", "Q8_0")
    assert hub.fetched == ["config.json"]
