import shutil
import traceback

import pytest
from PySide6.QtCore import QEvent, QObject, Qt
from PySide6.QtWidgets import QApplication, QWidget

from app.paths import models_folder
from app.ui.window import MainWindow
from tests.app.ui.driver import Driver


def pytest_itemcollected(item):
    """The offscreen platform reports each thing that only a real screen can do."""
    item.add_marker(pytest.mark.qt_log_ignore("^This plugin does not support", extend=True))


class StrayWindows(QObject):
    """A widget that is shown before it has a parent flashes up as a window, and takes the keys."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def eventFilter(self, target, event):
        is_shown = event.type() == QEvent.Type.Show and isinstance(target, QWidget)
        is_window = is_shown and target.windowType() == Qt.WindowType.Window
        if is_window and not isinstance(target, MainWindow):
            self.seen.append(traceback.format_stack()[-2])
        return False


@pytest.fixture
def no_stray_windows(qapp):
    strays = StrayWindows()
    qapp.installEventFilter(strays)
    yield
    qapp.removeEventFilter(strays)
    assert not strays.seen, "".join(dict.fromkeys(strays.seen))


@pytest.fixture
def user(qtbot, user_folder, no_stray_windows, monkeypatch):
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
