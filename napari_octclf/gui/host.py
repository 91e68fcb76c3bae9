"""The workspace inside napari, whose own layers it never touches, and the ``octclf`` window."""

import gc
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import napari
import numpy as np
from napari.qt import get_qapp
from napari.settings import get_settings
from qtpy.QtCore import QEvent, QMargins, QPoint, QRect, QSize, Qt, QTimer, Signal
from qtpy.QtWidgets import QDockWidget, QMainWindow, QWidget

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.progress import Progress
from napari_octclf.core.scan import Scan, ScanDescription, ScanKind
from napari_octclf.gui.exchange import LayerExchange
from napari_octclf.gui.review.views import VolumePage
from napari_octclf.gui.study.opening import Opener
from napari_octclf.gui.tasks import Jobs
from napari_octclf.gui.workspace import Workspace
from napari_octclf.methods.feature_maps import describe_scan
from napari_octclf.methods.pipeline import Pipeline
from napari_octclf.methods.presets import recipe_named
from napari_octclf.methods.profile import ScanProfile
from napari_octclf.optics.prepared import PreparedScan

# The first has the welcome screen.
_PARTS = (
    *("study.install", "review.install", "label.install", "importing.install", "raw"),
    *("optics.install", "align.install", "train.step", "explore.section", "predict.step"),
    "learned",
)


def _part(name: str) -> ModuleType:
    return import_module(f"napari_octclf.gui.{name}")


def _import_parts() -> None:
    for name in _PARTS:
        _part(name)


def _furnishing(workspace: Workspace) -> Iterator[None]:
    """Add every part to an empty workspace, and pause after each, or where it yields."""
    for name in _PARTS:
        yield from _part(name).install(workspace) or ()
        for menu in workspace.menu_bar.menus.values():
            menu.addSeparator()
        yield
    workspace.session.set_study(None)


def build_workspace() -> Workspace:
    """Return a workspace that needs no napari window around it."""
    for _ in _furnishing(workspace := Workspace()):
        pass
    return workspace


# What napari's layer panels and a usable canvas take.
_NAPARI_WIDTH_PX, _PANEL_PX = 650, 280
# What the workspace takes once a study is open. Its first screen needs much less.
_WORKING_SIZE = QSize(1200, 700)
# The mouse gets this long between two parts.
_PAUSE_MS = 20
# No start waits for these. They are loaded a little later, so that no click does either.
LATE_LIBRARIES = (
    *("scipy.interpolate", "scipy.stats", "sklearn.neural_network"),
    *("huggingface_hub.file_download", "matplotlib.figure"),
)
# Room for the title bar and borders, which stay on the screen when no longer maximised.
_FRAME = QMargins(8, 40, 8, 8)


def _screen_of(window: Any) -> QRect:
    area: QRect = window.screen().availableGeometry()
    return area


def _fit(window: Any, wanted: QRect) -> None:
    """Give a window the nearest geometry that its screen can hold."""
    window.layout().activate()
    title_bar = window.geometry().top() - window.frameGeometry().top()
    screen = _screen_of(window).adjusted(0, title_bar, 0, 0)
    size = wanted.size().boundedTo(screen.size())
    left = max(min(wanted.left(), screen.right() + 1 - size.width()), screen.left())
    top = max(min(wanted.top(), screen.bottom() + 1 - size.height()), screen.top())
    window.setGeometry(QRect(QPoint(left, top), size))


def _switch_theme() -> None:
    appearance = get_settings().appearance
    appearance.theme = "dark" if appearance.theme == "light" else "light"


class DockedWorkspace(Workspace):
    """The plugin's widget. It folds napari's panels away unless they hold the user's layers.

    ``alone`` is for the ``octclf`` command, where napari's menus and the dock's title go as well.
    """

    furnished = Signal()

    def __init__(self, napari_viewer: "napari.viewer.Viewer", alone: bool = False) -> None:
        super().__init__()
        self._viewer, self._alone, self._unseen = napari_viewer, alone, True
        self._dock: QDockWidget | None = None
        # What was folded away, with the width to give it back.
        self._folded: dict[QWidget, int] = {}
        self.napari_panels = self.menu_bar.add_action(
            None, "Show napari's own panels", self._share_window, needs_study=False
        )
        self.napari_panels.setCheckable(True)
        self.napari_panels.setChecked(len(napari_viewer.layers) > 0)
        napari_viewer.layers.events.inserted.connect(self._make_room)
        self._to_furnish, self._furnisher = self._furnish(), QTimer(self)
        self._furnisher.timeout.connect(self._add_a_part)
        self._unstyled = [*map(self.steps.widget, range(self.steps.count())), self.columns]
        self._importer = threading.Thread(target=_import_parts, daemon=True)
        if not alone:
            self._finish()
            return
        # Docking styles every widget again, so it is done while there are few.
        napari_viewer.window.add_dock_widget(self, name="octclf", area="right")
        # The welcome screen needs only the first part. The others are added behind it.
        next(self._to_furnish)
        self.session.opening.connect(self._finish)
        self.session.study_changed.connect(self._set_title)

    def _furnish(self) -> Iterator[None]:
        yield from _furnishing(self)
        session, add = self.session, self.menu_bar.add_action
        exchange = LayerExchange(self._viewer, self, session, session.learning, self.desk)
        self.menu_bar.menus["View"].addAction(self.napari_panels)
        add("View", "Copy this scan to napari's layers", exchange.send)
        add("View", "Take a napari layer as a scan…", exchange.take_scan)
        add("View", "Take a napari layer as regions…", exchange.take_regions)
        if self._alone:
            add("View", "Light or dark theme", _switch_theme, needs_study=False)
            add("Study", "Quit", self._quit, needs_study=False)
        self.furnished.emit()

    def _add_a_part(self) -> None:
        if self._importer.is_alive() or not next(self._to_furnish, True):
            return
        if self._unstyled and self.session.study is None:
            # Drawing them once unseen halves the stall when the first study opens.
            cast(QWidget, self._unstyled.pop(0)).grab()
        else:
            self._furnisher.stop()

    def _finish(self) -> None:
        if self._importer.is_alive():
            self._importer.join()
        for _ in self._to_furnish:
            pass

    def _quit(self) -> None:
        cast(QWidget, self.window()).close()

    def _set_title(self) -> None:
        study = self.session.study
        self._viewer.title = "octclf" if study is None else f"octclf – {study.name}"

    def showEvent(self, event: Any) -> None:
        dock = self.parentWidget()
        first = self._dock is None
        if first and isinstance(dock, QDockWidget):
            self._dock = dock
            dock.destroyed.connect(self.session.close)
            dock.destroyed.connect(self.deleteLater)
            dock.topLevelChanged.connect(self._arrange)
            if self._alone:
                dock.setTitleBarWidget(QWidget())
                dock.setContentsMargins(0, 0, 0, 0)
                cast(QWidget, self.window()).installEventFilter(self)
        if not event.spontaneous():
            QTimer.singleShot(0, self._share_window if first else self._arrange)

    def paintEvent(self, _: Any) -> None:
        if self._unseen:
            self._unseen = False
            self._importer.start()
            self._furnisher.start(_PAUSE_MS)

    def eventFilter(self, _: Any, event: Any) -> bool:
        """Keep the program's own window open if the user would rather let a job finish."""
        if event.type() == QEvent.Type.Close and not self.desk.may_leave():
            event.ignore()
            return True
        return False

    def hideEvent(self, event: Any) -> None:
        if not event.spontaneous():
            self._unfold()
            # Floating or docking hides us first, then gives the 3-D view a new and empty OpenGL
            # context, in which vispy cannot draw.
            for page in self.findChildren(VolumePage):
                page.drop_canvas()

    def fold_panels(self, window: QMainWindow) -> None:
        panels = [window.centralWidget(), window.statusBar(), *window.findChildren(QDockWidget)]
        if self._alone:
            panels.append(window.menuBar())
            # To unhide its menus, napari passes every event of every widget through Python.
            get_qapp().removeEventFilter(window)
        for panel in panels:
            if panel is not None and panel is not self.parent() and panel.isVisibleTo(window):
                self._folded[panel] = panel.width() if panel.isVisible() else _PANEL_PX
                panel.hide()

    def _unfold(self) -> None:
        folded, self._folded = self._folded, {}
        if self._alone and folded and self._dock is not None:
            get_qapp().installEventFilter(self._dock.parentWidget())
        for panel in folded:
            panel.show()
        for panel, width in folded.items():
            if isinstance(panel, QDockWidget) and isinstance(window := panel.parent(), QMainWindow):
                window.resizeDocks([panel], [width], Qt.Orientation.Horizontal)

    def _share_window(self) -> None:
        """Take a window of our own where there is no room for both us and the user's layers."""
        if (dock := self._dock) is not None and (window := dock.parentWidget()) is not None:
            wanted = _WORKING_SIZE.expandedTo(self.minimumSizeHint())
            room = min(window.width(), _screen_of(window).width())
            crowded = room < wanted.width() + _NAPARI_WIDTH_PX
            # Qt hides a dock even if nothing changes, which would cost the 3-D view its canvas.
            if (floating := self.napari_panels.isChecked() and crowded) != dock.isFloating():
                dock.setFloating(floating)
            if dock.isFloating():
                _fit(dock, QRect(window.pos() + QPoint(120, 40), wanted))
            self._arrange()

    def _arrange(self) -> None:
        dock = self._dock
        window = dock.parentWidget() if dock is not None and self.isVisible() else None
        if dock is None or not isinstance(window, QMainWindow):
            return
        share = 1.0
        if self.napari_panels.isChecked() or dock.isFloating():
            self._unfold()
            share = 0.65
        else:
            self.fold_panels(window)
        if not (self._alone or window.isMaximized() or window.isFullScreen()):
            # Docking has widened the window for both, whatever the size of the screen.
            size = window.size() if dock.isFloating() else window.size().expandedTo(_WORKING_SIZE)
            _fit(window, QRect(window.geometry().topLeft(), size))
        if not dock.isFloating():
            window.resizeDocks([dock], [int(window.width() * share)], Qt.Orientation.Horizontal)

    def _make_room(self) -> None:
        if self._folded:
            self.napari_panels.setChecked(True)
            self._share_window()


def _load_kernels() -> None:
    """Load what reads a volume, which on the first start after installing must be compiled."""
    values = np.random.default_rng(0).integers(0, 40, (8, 32, 64), np.uint8)
    values[..., 20:] += 150
    values.flags.writeable = False
    prepared = PreparedScan(Scan(values, ScanDescription(axes="yxz"), ""))
    method, profile = (
        recipe_named("pixels").methods[0],
        ScanProfile(kind=ScanKind.VOLUME, literal=False),
    )
    describe_scan(Pipeline(method=method, profile=profile, window=(2, 2)), prepared)


def _load_late(jobs: Jobs) -> None:
    _load_kernels()
    for name in LATE_LIBRARIES:
        while jobs.running:
            time.sleep(0.1)
        import_module(name)
        # As in favour_the_window, or each full collection would stall the window for 0.1 s.
        gc.freeze()


def favour_the_window() -> None:
    """Keep the interpreter from stalling the window. It is for a process that is ours alone."""
    # A job keeps the interpreter this long each time that a repaint asks for it, which is often.
    sys.setswitchinterval(0.0002)
    # A full collection would otherwise walk all of the libraries' objects, which never die.
    gc.freeze()
    gc.enable()


def open_window(path: Path | None = None) -> tuple[napari.Viewer, DockedWorkspace]:
    """Show the window, filling the screen, and start to open a study or a scan in it."""
    viewer = napari.Viewer(title="octclf", show=False)
    workspace = DockedWorkspace(viewer, alone=True)
    window: Any = workspace.window()
    # Folded and maximised first, so that nothing is laid out or drawn only to be put away.
    workspace.fold_panels(window)
    window.setGeometry(window.screen().availableGeometry().marginsRemoved(_FRAME))
    window.showMaximized()
    # Widgets are made several times as slowly while another thread loads.
    late = threading.Thread(target=_load_late, args=[workspace.session.jobs], daemon=True)
    workspace.furnished.connect(lambda: late.start())
    if path is not None:
        workspace.paths_offered.emit([path])
    return viewer, workspace


def launch(path: Path | None = None, make: Callable[[Progress, bool], Path] | None = None) -> None:
    """Open the window, on a study or scan that is named or a demo that is made, until it closes."""
    if path is not None and not path.exists():
        raise OctclfError(f"{path} is no study, file or command. See octclf --help.")
    _, workspace = open_window(path)
    if make is not None:
        cast(Opener, workspace.findChild(Opener)).demo(make)
    favour_the_window()
    sys.excepthook = lambda _, error, __: workspace.desk.report(error)
    # Every edit is already stored, so Ctrl+C in the terminal may end the program at once.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    get_qapp().exec()
    sys.excepthook = sys.__excepthook__
    workspace.session.close()
    # Cancelled jobs get a moment to remove the files that they had half written.
    deadline = time.monotonic() + 5
    while workspace.session.jobs.running and time.monotonic() < deadline:
        get_qapp().processEvents()
        time.sleep(0.02)
    # PySide crashes if Python ends while a window is still open.
    get_qapp().closeAllWindows()
