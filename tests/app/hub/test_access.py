import pytest
from keyring.backends import fail, null
from keyring.errors import KeyringLocked

from app.hub import access
from app.settings import Network, Settings
from core.errors import IngleError
from tests.hub_server import TOKEN, StandInHub


def sent_tokens(server, settings):
    access.connect(settings).search("", bool)
    return server.requests[-1].headers.get("authorization")


def test_a_mirror_gets_neither_the_saved_token_nor_the_login(hub, keyring, monkeypatch):
    access.save_token(hub.address, TOKEN)
    assert sent_tokens(hub, Settings(hubs_with_tokens=(hub.address,))) == f"Bearer {TOKEN}"
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert sent_tokens(hub, Settings()) == f"Bearer {TOKEN}"
    mirror = StandInHub()
    settings = Settings(
        network=Network(hub_address=mirror.address), hubs_with_tokens=(hub.address,)
    )
    assert sent_tokens(mirror, settings) is None
    mirror.close()


@pytest.mark.parametrize("backend", [fail, null])
def test_without_a_keyring_no_token_is_saved(monkeypatch, backend):
    monkeypatch.setattr("keyring.get_keyring", backend.Keyring)
    with pytest.raises(IngleError, match="has no keyring"):
        access.save_token("https://example.org", TOKEN)


def test_a_locked_keyring_does_not_hold_up_public_models(hub, keyring):
    def refuse(*_):
        raise KeyringLocked

    keyring.get_password = keyring.set_password = refuse
    with pytest.raises(IngleError, match="Unlock it"):
        access.save_token(hub.address, TOKEN)
    assert sent_tokens(hub, Settings(hubs_with_tokens=(hub.address,))) is None


def test_a_token_is_not_saved_for_an_unencrypted_mirror(keyring):
    with pytest.raises(IngleError, match="could read a token"):
        access.save_token("http://localhost.example.org", TOKEN)
    assert not keyring


def test_addresses():
    assert access.checked_address("example.org/hub/") == "https://example.org/hub"
    for typed in ("https://me:secret@example.org", "example.org?token=1", "file:///x", "a b"):
        with pytest.raises(IngleError, match="looks like"):
            access.checked_address(typed)
