"""A real workspace, and a user who works it with the mouse and answers its dialogs."""

from collections import deque
from pathlib import Path

import numpy as np
import platformdirs
import pytest
from napari.qt import get_qapp, get_stylesheet
from qtpy.QtCore import QEvent, QMimeData, QPoint, QPointF, Qt, QUrl
from qtpy.QtGui import QDragEnterEvent, QDropEvent, QKeySequence, QMouseEvent, QWheelEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QAbstractButton, QApplication, QDialog, QLabel, QScrollArea

from napari_octclf.core.scan import ScanDescription, Spacing
from napari_octclf.gui import dialogs
from napari_octclf.gui.host import build_workspace
from napari_octclf.gui.layout import STEPS
from napari_octclf.io.fingerprint import fingerprint, size_and_time
from napari_octclf.study.records import ScanRecord

LEFT, NONE, PLAIN = Qt.MouseButton.LeftButton, Qt.MouseButton.NoButton, Qt.KeyboardModifier(0)
QUESTIONS = (
    *("confirm", "ask_text", "ask_choice", "ask_colour"),
    *("open_file", "open_files", "open_folder", "save_file"),
)


class User:
    """``told`` holds the messages shown so far, ``asked`` the questions, and ``clicks`` counts."""

    def __init__(self, qtbot, monkeypatch):
        self.qtbot, self.workspace, self.clicks = qtbot, None, 0
        self.told, self.asked, self.faults, self._answers = [], [], [], deque()
        monkeypatch.setattr(dialogs, "tell", lambda _, text: self.told.append(text))
        monkeypatch.setattr(dialogs, "report_unexpected", lambda _, e: self.faults.append(e))
        for name in QUESTIONS:
            monkeypatch.setattr(dialogs, name, self._reply)

    def _reply(self, _, question, *offered, **__):
        self.asked.append(question)
        assert self._answers, f"Nobody answered: {question}"
        answer = self._answers.popleft()
        return answer(*offered) if callable(answer) else answer

    def answer(self, *answers):
        """Queue the answers to the next dialogs: a path, a text, True, or None for Cancel.

        A function is called with what the dialog offers, such as its choices.
        """
        self._answers.extend(answers)

    def wait(self, seconds=120):
        """Wait until no job is running, and raise any error that the window did not expect."""
        QApplication.processEvents()
        self.qtbot.waitUntil(
            lambda: not self.workspace.session.jobs.running, timeout=seconds * 1000
        )
        if self.faults:
            raise self.faults.pop()

    def open(self, folder):
        self.workspace.session.open_study(Path(folder))
        self.wait()
        return self.workspace.session.study

    def _click(self, widget, at):
        self.clicks += 1
        QTest.mouseClick(widget, LEFT, pos=at)

    def step(self, name):
        bar = self.workspace.steps.tabBar()
        self._click(bar, bar.tabRect(STEPS.index(name)).center())
        self.wait()

    def dialog(self):
        """The one dialog that is open."""
        (shown,) = [each for each in self.workspace.findChildren(QDialog) if each.isVisible()]
        return shown

    def button(self, text, within=None):
        """Find the one visible button whose text is, or else starts with, this."""
        shown = [
            b for b in (within or self.workspace).findChildren(QAbstractButton) if b.isVisible()
        ]
        names = [b.text().replace("&&", "&") for b in shown]
        found = [b for b, name in zip(shown, names, strict=True) if name == text]
        found = found or [b for b, name in zip(shown, names, strict=True) if name.startswith(text)]
        assert len(found) == 1, f"{len(found)} buttons called {text!r} among {names}"
        return found[0]

    def press(self, button, within=None, wait=True):
        """Click a button, given itself or its text."""
        QApplication.processEvents()
        button = self.button(button, within) if isinstance(button, str) else button
        assert button.isEnabled(), f"{button.text()!r} is disabled"
        for area in self.workspace.findChildren(QScrollArea):
            if area.isAncestorOf(button):
                area.ensureWidgetVisible(button)
        self._click(button, QPoint(8, button.height() // 2))
        if wait:
            self.wait()

    def menu(self, text, wait=True):
        """Choose the menu entry whose text starts with this."""
        entries = [a for menu in self.workspace.menu_bar.menus.values() for a in menu.actions()]
        (entry,) = [a for a in entries if a.text().replace("&&", "&").startswith(text)]
        assert entry.isEnabled(), f"{text!r} is disabled"
        self.clicks += 2
        entry.trigger()
        if wait:
            self.wait()

    def choose(self, combo, text):
        """Pick from a drop-down list by how an entry starts, or what it has in brackets."""
        index = combo.findText(text, Qt.MatchFlag.MatchStartsWith)
        index = index if index >= 0 else combo.findText(f"({text}", Qt.MatchFlag.MatchContains)
        assert index >= 0, f"{text!r} is not in {[combo.itemText(i) for i in range(combo.count())]}"
        self.clicks += 2
        combo.setCurrentIndex(index)
        combo.activated.emit(index)
        self.wait()

    def key(self, keys):
        """Press keys such as ``Ctrl+Z``."""
        self.workspace.activateWindow()
        self.qtbot.waitUntil(self.workspace.isActiveWindow)
        if not self.workspace.isAncestorOf(QApplication.focusWidget()):
            self.workspace.setFocus()
        QTest.keySequence(QApplication.focusWidget(), QKeySequence(keys))
        self.wait()

    def _mouse(self, pane, kind, point, button, held):
        assert pane.isVisible()
        at = pane.to_screen.map(QPointF(*map(float, point)))
        QApplication.sendEvent(pane.glass, QMouseEvent(kind, at, at, button, held, PLAIN))

    def hover(self, pane, point):
        """Points are (x, y) in the pixels of the pane's picture."""
        self._mouse(pane, QEvent.Type.MouseMove, point, NONE, NONE)
        self.wait()

    def leave(self, pane):
        QApplication.sendEvent(pane.glass, QEvent(QEvent.Type.Leave))
        self.wait()

    def drag(self, pane, *points, button=LEFT):
        self.clicks += 1
        pane.glass.setFocus()
        self._mouse(pane, QEvent.Type.MouseButtonPress, points[0], button, button)
        for point in points[1:]:
            self._mouse(pane, QEvent.Type.MouseMove, point, NONE, button)
        self._mouse(pane, QEvent.Type.MouseButtonRelease, points[-1], button, NONE)
        self.wait()

    def click(self, pane, point, button=LEFT):
        self.drag(pane, point, button=button)

    def double_click(self, pane, point):
        self.click(pane, point)
        self._mouse(pane, QEvent.Type.MouseButtonDblClick, point, LEFT, LEFT)
        self._mouse(pane, QEvent.Type.MouseButtonRelease, point, LEFT, NONE)
        self.wait()

    def scroll(self, pane, point, notches):
        at, phase = pane.to_screen.map(QPointF(*point)), Qt.ScrollPhase.NoScrollPhase
        event = QWheelEvent(at, at, QPoint(), QPoint(0, 120 * notches), NONE, PLAIN, phase, False)
        QApplication.sendEvent(pane.glass, event)

    def click_row(self, view, row, column=0):
        """Click a cell of a table or list."""
        index = view.model().index(row, column)
        view.scrollTo(index)
        self._click(view.viewport(), view.visualRect(index).center())
        self.wait()

    def drop(self, *paths):
        """Drop files on the window."""
        data, copy = QMimeData(), Qt.DropAction.CopyAction
        data.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
        QApplication.sendEvent(self.workspace, QDragEnterEvent(QPoint(), copy, data, LEFT, PLAIN))
        QApplication.sendEvent(self.workspace, QDropEvent(QPointF(), copy, data, LEFT, PLAIN))
        self.wait()

    def text(self, within=None):
        """All that the visible labels say."""
        QApplication.processEvents()
        labels = (within or self.workspace).findChildren(QLabel)
        return "\n".join(label.text() for label in labels if label.isVisible())

    def colour_at(self, pane, point):
        """The (red, green, blue) that is really on the screen at a point of a pane."""
        QApplication.processEvents()
        at = pane.to_screen.map(QPointF(*map(float, point))).toPoint()
        return pane.grab().toImage().pixelColor(at).getRgb()[:3]

    def screenshot(self, path):
        QApplication.processEvents()
        self.workspace.window().grab().save(str(path))


@pytest.fixture(scope="session")
def qapp():
    """napari's own application, which also knows where the themes' icons are."""
    return get_qapp()


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """Keep recent studies, logs and new studies out of the real user's folders."""
    for kind in ("config", "log", "documents", "data"):
        folder = tmp_path / f"user-{kind}"
        monkeypatch.setattr(platformdirs, f"user_{kind}_path", lambda *_, at=folder, **__: at)


@pytest.fixture
def stranger(qtbot, monkeypatch):
    """A user who has no workspace yet."""
    return User(qtbot, monkeypatch)


@pytest.fixture
def user(stranger):
    """A user at a new 1366×768 workspace with no study open. It has no napari window around it."""
    workspace = stranger.workspace = build_workspace()
    workspace.setStyleSheet(get_stylesheet("dark") + workspace.styleSheet())
    workspace.resize(1366, 740)
    workspace.show()
    yield stranger
    workspace.close()
    stranger.wait()
    workspace.deleteLater()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


@pytest.fixture
def workspace(user):
    return user.workspace


@pytest.fixture
def add_scan(tmp_path):
    """Add an array to a study. Without one, a small (y, x, z) block with air on its right."""

    def add(study, patient="P1", array=None, axes="yxz", simulated=True, **described):
        if array is None:
            random = np.random.default_rng(len(study.state.scans))
            below = np.arange(64) - 12
            tissue = np.where(below >= 0, 200 - 3 * below, 20) * np.ones((80, 120, 1))
            tissue[:, 90:] = 20
            array = (tissue + random.normal(0, 6, tissue.shape)).clip(1, 255).astype(np.uint8)
            usual = {"spacing": Spacing(z=14, y=50, x=50), "refractive_index": 1.4}
            described = {**usual, "scale": "db", "db_range": (0, 60), **described}
        path = tmp_path / f"scan-{len(list(tmp_path.glob('scan-*')))}.npy"
        np.save(path, array)
        with study.edit("Add a scan") as edit:
            record = ScanRecord(
                specimen_id=edit.specimen(edit.patient(patient), "1").id,
                name=path.name,
                source=study.refer_to(path, fingerprint(path), size_and_time(path)),
                description=ScanDescription(axes=axes, **described),
                shape=tuple(array.shape[axes.index(a)] if a in axes else 1 for a in "yxz"),
                simulated=simulated,
            )
            return edit.put(record)

    return add
