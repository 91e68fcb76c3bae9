"""The workspace inside napari, whose own layers it never touches, and the ``octclf`` window."""

import gc
import math
import shutil
import signal
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any, cast

import napari
import numpy as np
import pint
import platformdirs
from napari.layers import Image, Labels, Layer, Shapes
from napari.qt import get_qapp
from napari.settings import get_settings
from qtpy.QtCore import QEvent, QPoint, QRect, QSize, Qt, QTimer
from qtpy.QtWidgets import QDockWidget, QMainWindow, QWidget

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.geometry import whole_plane
from napari_octclf.core.progress import Progress
from napari_octclf.core.scan import Scan, ScanDescription, ScanKind, plane_shape
from napari_octclf.gui import dialogs, layers, learned, raw
from napari_octclf.gui.align import install as align
from napari_octclf.gui.explore import section as explore
from napari_octclf.gui.importing import install as importing
from napari_octclf.gui.label import install as label
from napari_octclf.gui.layers import LayerData, LayerGrid, LayerOutline
from napari_octclf.gui.optics import install as optics
from napari_octclf.gui.panes.pane import Pane
from napari_octclf.gui.predict import step as predict
from napari_octclf.gui.review import install as review
from napari_octclf.gui.review.views import VolumePage
from napari_octclf.gui.session import Learning, Selection
from napari_octclf.gui.study import install as study
from napari_octclf.gui.tasks import JobDesk
from napari_octclf.gui.train import step as train
from napari_octclf.gui.workspace import Workspace
from napari_octclf.importing.add import add_derived
from napari_octclf.importing.manifest import Entry
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.study.drawing import add_unless_there
from napari_octclf.study.placement import regions_on_scan
from napari_octclf.study.records import Region, ScanRecord
from napari_octclf.workflows.maps import compute_maps

_PARTS = (study, review, label, importing, raw, optics, align, train, explore, predict, learned)


def furnish(workspace: Workspace) -> Workspace:
    """Add every part to an empty workspace, and return it."""
    for part in _PARTS:
        part.install(workspace)
        for menu in workspace.menu_bar.menus.values():
            menu.addSeparator()
    workspace.session.set_study(None)
    return workspace


def build_workspace() -> Workspace:
    """Return a workspace that needs no napari window around it."""
    return furnish(Workspace())


# What napari's layer panels and a usable canvas take.
_NAPARI_WIDTH_PX = 650
# What the workspace takes once a study is open. Its first screen needs much less.
_WORKING_SIZE = QSize(1200, 700)
# A volume up to this size is copied into memory, since a slice at one depth reads all of its file.
_IN_MEMORY_BYTES = 2**30
# The panes' canvases are made once the window shows, with room for the mouse between the steps.
_WARM_UP_PAUSE_MS = 10
# No start waits for these. They are loaded a little later, so that no click does either.
LATE_LIBRARIES = ("scipy.interpolate", "matplotlib.figure", "scipy.stats", "sklearn.neural_network")
_LATE_MS = 1500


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


class LayerExchange:
    """Copies the chosen scan to the user's layers, and the user's layers into the study."""

    def __init__(
        self,
        viewer: napari.Viewer,
        parent: QWidget,
        selection: Selection,
        learning: Learning,
        desk: JobDesk,
    ) -> None:
        self._viewer, self._parent, self._desk = viewer, parent, desk
        self._selection, self._learning = selection, learning
        # The layers that show scans of the study, with the scan's id and the layer's axes.
        self._shown: weakref.WeakKeyDictionary[Image, tuple[int, str]] = weakref.WeakKeyDictionary()
        selection.study_changed.connect(self._shown.clear)

    def send(self) -> None:
        """Add the scan with its maps, regions and prediction. They are copies."""
        record, prepared = self._selection.require_scan(), self._selection.require_prepared()
        state, found = self._selection.state, self._learning.prediction.value
        name = record.name + " (simulated)" * record.simulated
        grid = LayerGrid.of_scan(prepared.scan, "zyx")

        def work(progress: Progress) -> list[LayerData]:
            scan = prepared.scan
            if math.prod(scan.shape) * scan.data.dtype.itemsize <= _IN_MEMORY_BYTES:
                scan = replace(scan, data=np.array(scan.data[:]))
            return [
                layers.scan_layer(scan, name, grid.axes),
                *_map_layers(prepared, grid, name, progress),
                *(layers.prediction_layers(grid, name, found) if found else ()),
                *layers.region_layers(grid, name, regions_on_scan(state, record.id), state),
            ]

        def show(made: list[LayerData]) -> None:
            self._shown[layers.add_layers(self._viewer, made)[0]] = (record.id, grid.axes)

        self._desk.run("Copying to layers", work, show)

    def _choose(self, what: str, *kinds: type[Layer]) -> Any:
        offered = dict(layers.offered(self._viewer, *kinds))
        if not offered:
            raise OctclfError(f"napari has no {what} layer. Open or make one first.")
        return offered.get(dialogs.ask_choice(self._parent, "Which layer?", [*offered][::-1]) or "")

    def take_scan(self) -> None:
        """Save an Image layer in the study's folder, and add it as a scan."""
        study = self._selection.require_study()
        if (layer := self._choose("Image", Image)) is None:
            return
        if not (axes := layers.described(layer).axes):
            if not (choices := dict(layers.layouts(layer))):
                raise OctclfError(f"{layer.name} has {layer.ndim} axes. A scan has two or three.")
            asked = dialogs.ask_choice(self._parent, "What does the layer show?", [*choices])
            axes = choices.get(asked or "")
        if not axes or (patient := dialogs.ask_text(self._parent, "The patient's id:")) is None:
            return

        def work(progress: Progress) -> int:
            scan, _ = layers.scan_of(layer, ScanDescription(axes=axes))
            entry = Entry(
                patient=patient, scan=Path(layer.name), simulated="(simulated)" in layer.name
            )
            return add_derived(study, scan, entry, progress)

        def show(scan_id: int) -> None:
            self._shown[layer] = (scan_id, axes)
            self._selection.select_scan(scan_id)

        self._desk.run("Adding the layer", work, show)

    def take_regions(self) -> None:
        """Add a Shapes or Labels layer's areas to the chosen scan, as one step to undo."""
        study, record = self._selection.require_study(), self._selection.require_scan()
        if (layer := self._choose("Shapes or Labels", Shapes, Labels)) is None:
            return
        found = layers.outlines_of(layer, self._grid_under(layer, record))
        if not found or not all(_lies_on(record, each) for each in found):
            raise OctclfError(
                f"{layer.name} has {'areas outside this scan' if found else 'no areas'}, so "
                "nothing was added. Choose the scan that it was drawn over."
            )
        unnamed, several = "", len({each.value for each in found}) > 1
        if not all(each.label for each in found):
            question = f"The class of the areas{', before their number' * several}:"
            if not (unnamed := dialogs.ask_text(self._parent, question, layer.name) or ""):
                return
        with study.edit("Take regions from a layer") as edit:
            regions = [
                Region(
                    class_id=edit.tissue_class(
                        each.label or unnamed + f" {each.value}" * several
                    ).id,
                    outline=each.outline,
                    plane=each.plane,
                    scan_id=record.id,
                    bscan=each.bscan,
                    origin="imported",
                )
                for each in found
            ]
            added = add_unless_there(edit, record.id, regions)
        self._desk.say(f"Regions added: {added}. Already there: {len(found) - added}.")

    def _grid_under(self, layer: Shapes | Labels, record: ScanRecord) -> LayerGrid:
        """Return the grid of the layer that shows this scan, or else that of a mask of its size."""
        for image in reversed(self._viewer.layers):
            if image in self._shown and self._shown[image][0] == record.id:
                return LayerGrid.of_layer(image, self._shown[image][1])
        grid = LayerGrid.of_scan(self._selection.require_prepared().scan, "zyx")
        if isinstance(layer, Labels) and layer.data.shape == grid.shape[-2:]:
            return grid
        raise OctclfError(
            f"No layer shows this scan, so {layer.name} cannot be placed on it. Choose "
            "View > Copy this scan to napari's layers, and draw over that."
        )


def _map_layers(
    prepared: PreparedScan, grid: LayerGrid, name: str, progress: Progress
) -> Iterator[LayerData]:
    maps = compute_maps(prepared, progress=progress).arrays
    maps["tissue"] = maps["tissue"] > 0
    if "attenuation" in maps:
        maps["attenuation (1/mm)"] = maps.pop("attenuation")
    for title, values in maps.items():
        if title != "multilayer":
            yield layers.map_layer(grid, f"{name}: {title}", values, visible=False)
    if "multilayer" in maps:
        volume = prepared.scan.kind is ScanKind.VOLUME
        yield layers.map_layer(grid, f"{name}: composite", prepared.composite(), visible=volume)


def _lies_on(record: ScanRecord, found: LayerOutline) -> bool:
    field = whole_plane(plane_shape(record.shape, found.plane))
    return 0 <= (found.bscan or 0) < record.shape[0] and bool(found.outline.intersects(field))


class DockedWorkspace(Workspace):
    """The plugin's widget. It folds napari's panels away unless they hold the user's layers.

    ``alone`` is for the ``octclf`` command, where napari's menus and the dock's title go as well.
    """

    def __init__(self, napari_viewer: "napari.viewer.Viewer", alone: bool = False) -> None:
        super().__init__()
        self._viewer, self._alone = napari_viewer, alone
        self._dock: QDockWidget | None = None
        # What was folded away, with the width to give it back.
        self._folded: dict[QWidget, int] = {}
        if alone:
            # Docking styles every widget again, so it is done while there are few.
            napari_viewer.window.add_dock_widget(self, name="octclf", area="right")
        furnish(self)
        self._warm_up_steps = chain.from_iterable(pane.warm_up() for pane in self.pictures.panes)
        self._warming = QTimer(self)
        self._warming.timeout.connect(self._warm_up)
        self.napari_panels = self.menu_bar.add_action(
            "View", "Show napari's own panels", self._share_window, needs_study=False
        )
        self.napari_panels.setCheckable(True)
        self.napari_panels.setChecked(len(napari_viewer.layers) > 0)
        exchange = LayerExchange(
            napari_viewer, self, self.session, self.session.learning, self.desk
        )
        self.menu_bar.add_action("View", "Copy this scan to napari's layers", exchange.send)
        self.menu_bar.add_action("View", "Take a napari layer as a scan…", exchange.take_scan)
        self.menu_bar.add_action("View", "Take a napari layer as regions…", exchange.take_regions)
        napari_viewer.layers.events.inserted.connect(self._make_room)
        if alone:
            self.session.study_changed.connect(self._set_title)
            self.menu_bar.add_action(
                "View", "Light or dark theme", _switch_theme, needs_study=False
            )
            self.menu_bar.add_action("Study", "Quit", self._quit, needs_study=False)

    def _warm_up(self) -> None:
        if self.isVisible() and next(self._warm_up_steps, True):
            self._warming.stop()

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
            self._warming.start(_WARM_UP_PAUSE_MS)
            if self._alone:
                dock.setTitleBarWidget(QWidget())
                dock.setContentsMargins(0, 0, 0, 0)
                cast(QWidget, self.window()).installEventFilter(self)
        if not event.spontaneous():
            QTimer.singleShot(0, self._share_window if first else self._arrange)

    def eventFilter(self, _: Any, event: Any) -> bool:
        """Keep the program's own window open if the user would rather let a job finish."""
        if event.type() == QEvent.Type.Close and not self.desk.may_leave():
            event.ignore()
            return True
        return False

    def hideEvent(self, event: Any) -> None:
        if not event.spontaneous():
            self._unfold()
            # Floating or docking hides us first, then gives each canvas a new and empty OpenGL
            # context, in which vispy cannot draw.
            holders: list[Pane | VolumePage] = [
                *self.pictures.panes,
                *self.findChildren(VolumePage),
            ]
            for holder in holders:
                holder.drop_canvas()

    def _unfold(self) -> None:
        folded, self._folded = self._folded, {}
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
            # Qt hides a dock even if nothing changes, which would cost the panes their canvases.
            if (floating := self.napari_panels.isChecked() and crowded) != dock.isFloating():
                # Qt would rebuild the new window around its first canvas.
                for _ in self._warm_up_steps:
                    pass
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
            panels = [window.centralWidget(), window.statusBar(), *window.findChildren(QDockWidget)]
            panels += [window.menuBar()] if self._alone else []
            for panel in panels:
                if panel is not None and panel is not dock and panel.isVisible():
                    self._folded[panel] = panel.width()
                    panel.hide()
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


def load_kernels() -> None:
    """Load what finds a surface, which on the first start after installing must be compiled."""
    values = np.random.default_rng(0).integers(0, 40, (8, 32, 64), np.uint8)
    values[..., 20:] += 150
    values.flags.writeable = False
    PreparedScan(Scan(values, ScanDescription(axes="yxz"), "")).tissue()


def load_units() -> None:
    """Let napari's first layer find its units parsed, which otherwise takes half a second."""
    folder = platformdirs.user_cache_path("octclf", appauthor=False) / "units"
    try:
        units: Any = pint.UnitRegistry(cache_folder=folder)
        pint.set_application_registry(units)  # type: ignore[no-untyped-call, unused-ignore]
    except Exception:  # noqa: BLE001  A damaged or unwritable cache must not stop the start.
        shutil.rmtree(folder, ignore_errors=True)


def load_libraries() -> None:
    """Import what bends slides, plots and learns."""
    for name in LATE_LIBRARIES:
        import_module(name)


def favour_the_window() -> None:
    """Keep the interpreter from stalling the window. It is for a process that is ours alone."""
    # A job keeps the interpreter this long each time that a repaint asks for it, which is often.
    sys.setswitchinterval(0.0002)
    load_units()
    threading.Thread(target=load_kernels, daemon=True).start()
    QTimer.singleShot(_LATE_MS, threading.Thread(target=load_libraries, daemon=True).start)
    # A full collection would otherwise walk all of the libraries' objects, which never die.
    gc.freeze()
    gc.enable()


def open_window(path: Path | None = None) -> tuple[napari.Viewer, DockedWorkspace]:
    """Show the window, filling the screen, and start to open a study or a scan in it."""
    viewer = napari.Viewer(title="octclf", show=False)
    workspace = DockedWorkspace(viewer, alone=True)
    viewer.show()
    window: Any = workspace.window()
    # This is its size when no longer maximised, so its title bar must be on the screen too.
    frame = window.windowHandle().frameMargins()
    window.setGeometry(window.screen().availableGeometry().marginsRemoved(frame))
    window.showMaximized()
    if path is not None:
        workspace.paths_offered.emit([path])
    return viewer, workspace


def launch(path: Path | None = None) -> None:
    """Open the window, on a study or a scan if one is named, and return when it is closed."""
    if path is not None and not path.exists():
        raise OctclfError(f"{path} is no study, file or command. See octclf --help.")
    _, workspace = open_window(path)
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
