"""Against a stand-in for the hub, on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from core.convert import convert
from core.errors import Cancelled, ModelFileError, NetworkError
from core.files.model_file import open_model
from tests.core.convert.checkpoints import write_checkpoint

REPOSITORY, COMMIT = "owner/tiny", "c" * 40


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub, body = self.server, b""
        if self.path.split("?")[0] == f"/api/models/{REPOSITORY}":
            files = [{"rfilename": path.name} for path in hub.folder.iterdir()]
            body = json.dumps({"id": REPOSITORY, "sha": COMMIT, "siblings": files}).encode()
        elif self.path.startswith(f"/{REPOSITORY}/resolve/"):
            body = (hub.folder / self.path.rsplit("/", 1)[1]).read_bytes()
        body = hub.page or body
        self.send_response(200 if body else 404)
        self.send_header("X-Error-Code", "" if body else "RepoNotFound")
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.server.fetched.append(self.path.rsplit("/", 1)[1])
        body = self.do_HEAD()
        self.wfile.write(body[:300_000])
        if body[300_000:] and self.server.flowing.wait(10):
            self.wfile.write(body[300_000:])

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.folder, server.fetched, server.page = tmp_path / "served", [], b""
    server.flowing = threading.Event()
    server.flowing.set()
    server.close = lambda: (server.flowing.set(), server.shutdown(), server.server_close())
    write_checkpoint(server.folder)
    address = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.close()


def test_a_repository_is_downloaded_with_progress_and_then_needs_no_network(hub, tmp_path):
    seen = []
    convert(REPOSITORY, tmp_path / "first.gguf", "Q8_0", lambda *report: seen.append(report))
    size = (hub.folder / "model.safetensors").stat().st_size
    assert ("Downloading", size, size) in seen
    assert open_model(tmp_path / "first.gguf").metadata["general.name"] == "tiny"
    hub.close()
    for source in (REPOSITORY, next(tmp_path.glob("cache/*/snapshots/*"))):
        convert(source, tmp_path / "second.gguf", "Q8_0")
        assert (tmp_path / "second.gguf").read_bytes() == (tmp_path / "first.gguf").read_bytes()


def test_no_network(hub, tmp_path):
    hub.close()
    with pytest.raises(NetworkError, match="cannot be reached"):
        convert(REPOSITORY, tmp_path / "out.gguf", "Q8_0")


def test_a_stalled_download_can_be_cancelled_and_is_not_taken_for_whole(hub, tmp_path):
    def cancel(stage, done, total):
        if stage == "Downloading" and done:
            raise Cancelled

    hub.flowing.clear()
    with pytest.raises(Cancelled):
        convert(REPOSITORY, tmp_path / "out.gguf", "Q8_0", cancel)
    hub.close()
    with pytest.raises(NetworkError):
        convert(REPOSITORY, tmp_path / "out.gguf", "Q8_0")
    assert not list(tmp_path.glob("out*"))


def test_a_model_that_cannot_be_converted_is_refused_before_its_weights(hub, tmp_path):
    write_checkpoint(hub.folder, "mamba")
    with pytest.raises(ModelFileError, match="mamba"):
        convert(REPOSITORY, tmp_path / "out.gguf", "Q8_0")
    assert "config.json" in hub.fetched and "model.safetensors" not in hub.fetched


def test_a_wrong_name(hub, tmp_path):
    with pytest.raises(NetworkError, match="neither a folder here nor a public repository"):
        convert("owner/absent", tmp_path / "out.gguf", "Q8_0")


def test_a_networks_sign_in_page(hub, tmp_path):
    hub.page = b"<html>Welcome to the hotel</html>"
    with pytest.raises(NetworkError, match="sign in"):
        convert(REPOSITORY, tmp_path / "out.gguf", "Q8_0")
