import random
import shutil
from types import SimpleNamespace

import pytest

from core.errors import AccessError, Cancelled, IngleError, NetworkError
from core.hub.client import Hub
from core.hub.transfer import claimed, download
from core.progress import ignore_progress
from tests.hub_server import TOKEN

FILES = {
    "a.gguf": random.Random(1).randbytes(50_000),
    "in/b #1?.gguf": random.Random(2).randbytes(1_500_000),
}


@pytest.fixture
def get(hub, tmp_path):
    hub.add("o/r", dict(FILES))
    (folder := tmp_path / "got").mkdir()

    def get(report=ignore_progress, client=None):
        client = client or Hub()
        files = {folder / str(n): file for n, file in enumerate(client.files("o/r", bool))}
        with claimed(tmp_path / "staging", "It"):
            download(client, files, tmp_path / "staging", report)
        return [path.read_bytes() for path in files]

    get.folder = folder
    return get


def cancel_at(amount):
    def report(stage, done, total):
        if done >= amount:
            raise Cancelled

    return report


@pytest.mark.parametrize(
    "fault", [{}, {"drops_after": 200_000}, {"statuses": [503, 429]}, {"ignores_ranges": True}]
)
def test_files_arrive_whole(hub, get, fault):
    vars(hub).update(fault)
    seen = []
    assert get(lambda *report: seen.append(report)) == list(FILES.values())
    assert seen[-1] == ("Downloading", 1_550_000, 1_550_000)


@pytest.mark.parametrize("ignores_ranges", [False, True])
def test_a_cancelled_download_names_no_file_and_resumes(hub, get, ignores_ranges):
    hub.stall_at(700_000)
    with pytest.raises(Cancelled):
        get(cancel_at(750_000))
    assert not list(get.folder.iterdir())
    hub.flowing.set()
    hub.requests.clear()
    hub.ignores_ranges = ignores_ranges
    assert get() == list(FILES.values())
    assert hub.ranges == [(700_000, 1_499_999)]


def test_a_sign_in_page_does_not_spoil_what_has_arrived(hub, get):
    hub.stall_at(700_000)
    with pytest.raises(Cancelled):
        get(cancel_at(750_000))
    hub.flowing.set()
    for hub.sign_in_page in ("store", "both"):
        with pytest.raises(NetworkError, match="sign in"):
            get()
    hub.sign_in_page = None
    assert get() == list(FILES.values())
    assert hub.ranges[-1][0] == 700_000


def test_a_wrong_checksum_is_refused_and_the_next_try_starts_afresh(hub, get):
    hub.damages = True
    with pytest.raises(NetworkError, match="checksum is wrong"):
        get()
    assert not list(get.folder.iterdir())
    hub.damages = False
    assert get() == list(FILES.values())


def test_only_what_differs_is_fetched_again(hub, get):
    get()
    hub.fetched.clear()
    hub.repositories["o/r"].files["a.gguf"] = changed = bytes(50_000)
    assert get()[0] == changed
    assert hub.fetched == ["a.gguf"]


def test_two_files_with_the_same_content(hub, get):
    hub.add("o/r", {"a.json": b"{}", "b.json": b"{}", "empty.json": b""})
    assert get() == [b"{}", b"{}", b""]


def test_a_full_disk_is_noticed_before_anything_is_fetched(hub, get, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10_000_000))
    with pytest.raises(IngleError, match=r"only 0\.01 GB free"):
        get()
    assert not hub.fetched


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"drops_after": 0}, "cannot be reached"),
        ({"statuses": [500] * 3}, "having trouble"),
        ({"statuses": [429] * 3}, "too many requests"),
        ({"statuses": [403]}, "status 403"),
    ],
)
def test_a_lasting_fault_is_named(hub, get, fault, cause):
    vars(hub).update(fault)
    with pytest.raises(NetworkError, match=cause):
        get()


def test_one_download_has_one_owner(get, tmp_path):
    with claimed(tmp_path / "staging", "It"), pytest.raises(IngleError, match="another Ingle"):
        get()


@pytest.mark.parametrize(("trait", "cause"), [("gated", "is gated"), ("private", "is private")])
def test_the_token_opens_a_repository_and_goes_to_no_other_host(hub, get, trait, cause):
    hub.add("o/r", FILES | {"c.json": b"{}"}, **{trait: True})
    with pytest.raises(AccessError, match=cause):
        get()
    with pytest.raises(AccessError, match="does not accept your access token"):
        get(client=Hub(token="hf_revoked"))
    assert get(client=Hub(token=TOKEN))[:2] == list(FILES.values())
    assert {each.server for each in hub.requests if "authorization" in each.headers} == {"api"}
    assert not [each for each in hub.requests if TOKEN in each.target]


@pytest.mark.parametrize("token", ["hf_secret\nmore", "hf_secreté"])
def test_an_unusable_token_is_not_repeated(get, token):
    with pytest.raises(NetworkError, match="no token has") as caught:
        get(client=Hub(token=token))
    assert "secret" not in str(caught.value) and not caught.value.__cause__
