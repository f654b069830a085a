"""Uses the window as a person does: by the names of its controls, with keys and clicks."""

from PySide6.QtCore import QEvent, QPoint, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QAbstractButton, QApplication, QFileDialog, QMenu, QWidget

from app.storage.database import Database
from app.ui.window import MainWindow


class Driver:
    def __init__(self, qtbot):
        self.qtbot = qtbot
        self.window = None
        self.patience = 20_000

    def start(self):
        self.window = MainWindow(Database())
        self.window.resize(1200, 700)
        self.window.show()
        self.activate()
        self.until(lambda: self.window.models.library)
        self.settle()

    def activate(self):
        self.window.activateWindow()
        self.until(self.window.isActiveWindow)

    def quit(self):
        if self.window:
            self.window.close()
            self.window.store.database.close()
            self.window.deleteLater()
            QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
            self.window = None

    def restart(self):
        self.quit()
        self.start()

    def until(self, condition):
        self.qtbot.waitUntil(lambda: bool(condition()), timeout=self.patience)

    def settle(self):
        self.until(lambda: self.window.worker.idle)
        self.qtbot.wait(10)

    def all_named(self, name, kind=QWidget, within=None):
        found = (within or self.window).findChildren(kind)
        found = [
            each for each in found if each.isVisible() and each.accessibleName().startswith(name)
        ]
        return sorted(found, key=lambda each: each.mapToGlobal(QPoint()).y())

    def named(self, name, kind=QWidget, within=None):
        """The lowest on the screen, if there are several."""
        self.until(lambda: self.all_named(name, kind, within))
        return self.all_named(name, kind, within)[-1]

    def click(self, name, within=None):
        button = self.named(name, QAbstractButton, within)
        assert button.isEnabled()
        QTest.mouseClick(button, Qt.MouseButton.LeftButton)
        self.qtbot.wait(1)

    def press(self, key, modifier=Qt.KeyboardModifier.NoModifier):
        QTest.keyClick(QApplication.focusWidget(), key, modifier)

    def type(self, text):
        for letter in text:
            QTest.keyClicks(QApplication.focusWidget(), letter)

    def send(self, text):
        self.box.setFocus()
        self.type(text)
        self.press(Qt.Key.Key_Return)

    def ask(self, text):
        self.send(text)
        self.settle()

    def choose(self, rows, which, menu=False):
        """`which` is a row's number or its title."""
        titles = [row.title for row in rows.rows]
        box = rows.visualItemRect(rows.item(titles.index(which) if which in titles else which))
        point = QPoint(box.right() - 8, box.center().y()) if menu else box.center()
        QTest.mouseClick(rows.viewport(), Qt.MouseButton.LeftButton, pos=point)

    def pick(self, *path):
        """An entry of the open menu, or of its submenus."""
        top = menu = QApplication.activePopupWidget()
        assert isinstance(menu, QMenu)
        for text in path:
            (action,) = (each for each in menu.actions() if each.text() == text)
            menu = next((m for m in menu.findChildren(QMenu) if m.title() == text), None)
        top.close()
        action.trigger()
        self.qtbot.wait(1)

    def give_name(self, name):
        field = self.named("Name")
        QTest.keyClicks(field, name)
        QTest.keyClick(field, Qt.Key.Key_Return)
        self.activate()

    def give_path(self, path):
        (dialog,) = (each for each in self.window.findChildren(QFileDialog) if each.isVisible())
        dialog.findChild(QWidget, "fileNameEdit").setText(str(path))
        dialog.accept()
        self.settle()

    @property
    def box(self):
        return self.window.chat.composer.box

    @property
    def transcript(self):
        return self.window.chat.transcript

    def row(self, number=-1):
        return self.transcript.rows[self.transcript.messages[number].id]

    @property
    def shown(self):
        """The text on the screen, of a chat short enough to be in sight."""
        return [self.row(n).view.toPlainText() for n in range(len(self.transcript.messages))]

    @property
    def last(self):
        return self.row().view.toPlainText()

    @property
    def listed(self):
        return [row.title for row in self.window.sidebar.list.rows]
