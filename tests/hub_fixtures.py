import os

import gguf
import pytest

from tests.hub_server import StandInHub


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Takes Hugging Face's place. The login of whoever runs the tests is left out."""
    from huggingface_hub import constants

    server = StandInHub()
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", server.address)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub cache"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    monkeypatch.setattr(
        "huggingface_hub.utils._headers.get_token", lambda: os.environ.get("HF_TOKEN")
    )
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setattr("core.hub.client.RETRY_PAUSES", (0, 0))
    yield server
    server.close()


@pytest.fixture
def keyring(monkeypatch):
    """In memory, in the place of the system's."""

    class Keyring(dict):
        priority = 5

        def get_password(self, service, name):
            return self.get(name)

        def set_password(self, service, name, password):
            self[name] = password

        def delete_password(self, service, name):
            del self[name]

    made = Keyring()
    monkeypatch.setattr("keyring.get_keyring", lambda: made)
    return made


@pytest.fixture(scope="session")
def small_shards(small_model, tmp_path_factory):
    """The small model in three parts: their contents, by name."""
    source = gguf.GGUFReader(small_model)
    folder = tmp_path_factory.mktemp("shards")
    most = -(-len(source.tensors) // 3)
    out = gguf.GGUFWriter(folder / "small-Q8_0.gguf", "llama", split_max_tensors=most)
    for name, field in source.fields.items():
        if not name.startswith(("GGUF.", "general.architecture")):
            out.add_key_value(name, field.contents(), *field.types)
    for tensor in source.tensors:
        out.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir())}
