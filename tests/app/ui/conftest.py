import shutil

import pytest
from PySide6.QtWidgets import QApplication

from app.paths import models_folder
from tests.app.ui.driver import Driver


def pytest_itemcollected(item):
    """The offscreen platform reports each thing that only a real screen can do."""
    item.add_marker(pytest.mark.qt_log_ignore("^This plugin does not support", extend=True))


@pytest.fixture
def user(qtbot, user_folder, monkeypatch):
    """Has not opened the window yet."""
    monkeypatch.setattr("psutil.sensors_battery", lambda: None)
    driver = Driver(qtbot)
    yield driver
    driver.quit()
    assert not [window for window in QApplication.topLevelWidgets() if window.isVisible()]


@pytest.fixture
def chatting(user, script, small_model):
    """In a new chat with a model that says what the script tells it to."""
    shutil.copy(small_model, models_folder())
    user.start()
    user.choose(user.window.models_page.local.list, 0)
    user.settle()
    return user
