"""The API server, switched on in the window."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import psutil
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QLineEdit

from app.ui.serving.panel import ServerPanel
from benchmarks.crowd import CLIENTS, crowd
from tests.app.api.serving import begin
from tests.app.scripted_engine import HOLD


def open_panel(user):
    user.click("Settings")
    user.click("API server")
    return user.named("", ServerPanel)


def fill(user, name, text):
    box = user.named(name, QLineEdit)
    box.setText(text)
    QTest.keyClick(box, Qt.Key.Key_Return)
    user.settle()


def switch_on(user):
    panel = open_panel(user)
    fill(user, "Port", "0")
    assert not user.window.serving.server
    user.click("Serve other programs")
    user.settle()
    return panel


def ask(user, key=""):
    url, headers = user.window.serving.server.url, {"Authorization": f"Bearer {key}".strip()}
    return httpx2.post(
        f"{url}/v1/completions", json={"prompt": "a"}, headers=headers, trust_env=False
    )


def test_the_window_starts_without_the_servers_libraries():
    loaded = "import sys, app.cli.main, app.ui.main; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", loaded], text=True).split()
    assert not {"starlette", "uvicorn", "llguidance", "httpx2", "keyring"} & set(modules)


def test_it_is_off_until_switched_on_and_then_keeps_the_model(chatting, script):
    user = chatting
    assert user.window.models.idle_timer.isActive()
    panel = switch_on(user)
    user.click("Copy address")
    assert QApplication.clipboard().text() == user.window.serving.server.url + "/v1"
    assert "this computer only" in panel.status.text
    assert ask(user).json()["choices"][0]["text"] == "Fine."
    assert not user.window.models.idle_timer.isActive()

    user.restart()
    user.until(lambda: user.window.serving.server)
    assert ask(user).is_success
    user.until(lambda: user.window.header.chip.text() == "CPU")
    server = user.window.serving.server
    open_panel(user)
    user.click("Serve other programs")
    user.settle()
    assert not server.alive
    assert user.window.models.idle_timer.isActive()


def test_a_key_is_needed_off_loopback_and_its_loss_leaves_the_server_shut(
    chatting, keyring, monkeypatch, ingle_home
):
    user = chatting
    panel = switch_on(user)
    with monkeypatch.context() as patch:
        patch.setattr("socket.create_server", None)  # So that even a fault cannot listen there.
        fill(user, "Address", "0.0.0.0")
    assert ("needs a key" in panel.status.text, user.window.serving.server) == (True, None)
    fill(user, "Address", "")
    user.click("Make a key")
    user.settle()
    user.click("Copy key")
    user.settle()
    key = QApplication.clipboard().text()
    assert list(keyring.values()) == [key]
    assert (ask(user).status_code, ask(user, key).status_code) == (401, 200)
    assert not [p for p in ingle_home.glob("*.*") if key.encode() in p.read_bytes()]

    keyring.clear()
    user.restart()
    user.until(lambda: "no longer in the keyring" in user.window.notice.text)
    assert not user.window.serving.server


def test_the_windows_reply_does_not_wait_for_the_queue(chatting, script):
    user = chatting
    switch_on(user)
    user.click("Done")
    user.activate()
    server = user.window.serving.server
    script.say(HOLD)
    waiting = [begin(server.url, "/v1/completions", b'{"prompt": "a"}') for _ in range(5)]
    user.until(lambda: server.requests == 5 and script.asked())
    user.ask("Hello")
    assert [work.demands is None for work in script.asked()] == [False, True]
    for connection in waiting:
        connection.close()


def test_thirty_two_clients_at_once_while_the_user_chats(real_model, user):
    user.patience = 240_000
    user.start()
    user.window.models.open_file(real_model)
    user.window.show_chat()
    user.settle()
    user.patience = 60_000
    switch_on(user)
    user.click("Done")
    user.activate()
    user.click("Chat settings")
    user.window.panel.common.fields["temperature"].box.setValue(0)
    server, engine = user.window.serving.server, psutil.Process(user.window.models.host.engine_pid)
    with ThreadPoolExecutor(1) as pool:
        clients = pool.submit(crowd, server.url)
        user.until(lambda: server.requests > 8 or clients.done())
        user.ask("Name the capital of France.")
        assert "Paris" in user.last
        user.until(clients.done)
    assert clients.result() == {"right": CLIENTS}
    user.until(lambda: not server.requests)
    assert engine.pid == user.window.models.host.engine_pid
