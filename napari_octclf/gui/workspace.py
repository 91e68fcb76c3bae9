"""The window's layout, and the places where each step adds its parts."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import shapely
from qtpy.QtCore import Qt, QTimer, Signal
from qtpy.QtWidgets import (
    QPushButton,
    QSizePolicy,
    QSplitter,
    QStackedWidget,
    QVBoxLayout,
    QWidget,
)

from napari_octclf.core.scan import ScanKind
from napari_octclf.gui.dialogs import reporting
from napari_octclf.gui.layout import STYLE, Menus, PageTabs, StatusStrip, Steps
from napari_octclf.gui.panes.pane import Pane, Tool
from napari_octclf.gui.review.views import ScanView
from napari_octclf.gui.session import Selection, Session, Value
from napari_octclf.gui.tasks import JobDesk
from napari_octclf.gui.train.hooks import Hooks
from napari_octclf.gui.widgets import button
from napari_octclf.study.placement import regions_on_scan

_MOST_IN_ONE_ROW = 3
_PAN_HINT = (
    "Drag to move the picture and scroll to zoom. In a volume, click to keep a B-scan on show."
)


class PaneGroup(QSplitter):
    """The panes, the tool that has the mouse in them, and moving them to a place.

    ``wanted`` asks for them to be brought in front of any page.
    """

    pane_added = Signal(object)
    wanted = Signal()

    def __init__(self, selection: Selection, step: Value[str], status: StatusStrip) -> None:
        super().__init__(Qt.Orientation.Vertical)
        self._selection, self._step, self._status = selection, step, status
        self.panes: list[Pane] = []
        self._arranged: tuple[Pane, ...] = ()
        # The sizes that the user has given to each set of panes.
        self._sizes: dict[tuple[Pane, ...], list[list[int]]] = {}
        self.tool: Value[Tool] = Value(Tool())
        self._resting_tools: dict[str, Tool] = {}
        self.enface, self.bscan = Pane(), Pane()
        self.rows = (QSplitter(), QSplitter())
        self.splitters = (self, *self.rows)
        for splitter in self.splitters:
            splitter.setChildrenCollapsible(False)
            splitter.splitterMoved.connect(self._keep_sizes)
        for row in self.rows:
            self.addWidget(row)
        self.rows[1].hide()
        self.add_pane(self.enface)
        self.add_pane(self.bscan)
        step.changed.connect(self._enter_step)
        selection.scan_changed.connect(lambda: self.tool.value.reset())
        selection.scan_changed.connect(self._hint)

    def add_pane(self, pane: Pane) -> Pane:
        """Add a pane beside the en-face one, with the regions, the tools and the linked cursor."""
        (self if pane is self.bscan else self.rows[0]).addWidget(pane)
        pane.hide()
        pane.tool = self.tool.value
        pane.hide_predictions(self._step.value != "Predict")
        self.panes.append(pane)
        pane.frame_changed.connect(self._arrange_panes)
        self.pane_added.emit(pane)
        return pane

    def _keep_sizes(self) -> None:
        self._sizes[self._arranged] = [splitter.sizes() for splitter in self.splitters]

    def _arrange_panes(self) -> None:
        shown = tuple(pane for pane in self.panes if pane.frame is not None)
        if shown == self._arranged:
            return
        self._arranged, above = shown, [pane for pane in shown if pane is not self.bscan]
        across = len(above) if len(above) <= _MOST_IN_ONE_ROW else -(-len(above) // 2)
        for row, panes in zip(self.rows, (above[:across], above[across:]), strict=True):
            for place, pane in enumerate(panes):
                if row.indexOf(pane) != place:
                    row.insertWidget(place, pane)
        self.hide_empty_rows()
        height = 2000 if self.enface in shown else 1000
        sizes = self._sizes.get(shown, [[height, height, 1000], [], []])
        for splitter, known in zip(self.splitters, sizes, strict=True):
            splitter.setSizes(known + [1000] * (splitter.count() - len(known)))

    def hide_empty_rows(self) -> None:
        for row in self.rows:
            row.setVisible(any(pane.frame and pane.parent() is row for pane in self.panes))

    @property
    def main_pane(self) -> Pane:
        """The pane of the plane in which the chosen scan's mask and predictions lie."""
        scan = self._selection.scan
        return self.bscan if scan is not None and scan.kind is ScanKind.BSCAN else self.enface

    def each_pane(self, equip: Callable[[Pane], object]) -> None:
        """Call a function with every pane, including those that are added later."""
        for pane in self.panes:
            equip(pane)
        self.pane_added.connect(equip)

    def use_tool(self, tool: Tool | None) -> None:
        """Give the mouse to a tool, or with ``None`` back to the step's resting tool."""
        tool = tool or self._resting_tools.get(self._step.value) or Tool()
        self.tool.value.reset()
        for pane in self.panes:
            pane.tool = tool
        self.tool.set(tool)
        self._hint()

    def _hint(self) -> None:
        self._status.set_hint((self.tool.value.hint or _PAN_HINT) if self._selection.scan else "")

    def set_resting_tool(self, step: str, tool: Tool) -> None:
        """Name the tool that has the mouse when a step is entered."""
        self._resting_tools[step] = tool

    def tool_button(self, text: str, tool: Tool) -> QPushButton:
        """Return a button that takes up a tool, and stays down while the tool is in use."""

        def toggle() -> None:
            self.use_tool(None if self.tool.value is tool else tool)
            widget.setChecked(self.tool.value is tool)

        widget = button(text, toggle, tip=tool.hint)
        widget.setCheckable(True)
        self.tool.changed.connect(lambda: widget.setChecked(self.tool.value is tool))
        return widget

    def _enter_step(self) -> None:
        self.use_tool(None)
        for pane in self.panes:
            pane.hide_predictions(self._step.value != "Predict")
        if self._step.value != "Train":
            self.wanted.emit()

    def go_to(
        self, scan_id: int, outline: shapely.Geometry | None = None, bscan: int | None = None
    ) -> None:
        """Move every pane to a scan, and to an outline or point en face or on B-scan ``bscan``."""
        self._selection.select_scan(scan_id)
        self.wanted.emit()
        if outline is None:
            return
        inside = outline.representative_point()
        if self._selection.require_scan().kind is ScanKind.BSCAN:
            bscan = 0
        self._selection.pin(inside.x, inside.y if bscan is None else bscan)
        if outline.area > 0:
            (self.enface if bscan is None else self.bscan).show_outline(outline)

    def go_to_region(self, region_id: int, scan_id: int | None = None) -> None:
        """Show and select a region. One drawn on a slide is shown on a scan that it reaches."""
        state = self._selection.state
        if (region := state.regions.get(region_id)) is None:
            self._status.say("That region has been deleted.")
            return
        if region.slide_id is not None and scan_id is None:
            scans = [s.id for s in state.scans_of(state.slides[region.slide_id].specimen_id)]
            scans.sort(
                key=lambda id_: self._selection.scan is None or id_ != self._selection.scan.id
            )
        else:
            scans = [id_ for id_ in [region.scan_id or scan_id or 0] if id_ in state.scans]
        places = ((id_, placed) for id_ in scans for placed in regions_on_scan(state, id_))
        found = next((place for place in places if place[1].region.id == region_id), None)
        if found is not None:
            self.go_to(found[0], found[1].outline, found[1].bscan)
        elif scans:
            self.go_to(scans[0])
            for pane in self.panes:
                if pane.frame is not None and pane.frame.slide_id == region.slide_id:
                    pane.show_outline(region.outline)
        self._selection.region.set(region_id)


class Workspace(QWidget):
    """The worklist on the left, panes and pages in the middle, and the steps on the right.

    A package's ``install`` gets all of it, and hands each widget only the parts that it needs:
    ``desk``, ``pictures``, ``pages``, ``steps``, ``menu_bar``, ``training``, and ``session`` as a
    ``Selection``, with its ``appearance`` and ``learning``. ``side`` is under the worklist.

    ``paths_offered`` carries what was dropped on the window or named to the command, and
    ``files_dropped`` passes it on once a study is open, unless it was a study itself.
    ``slide_offered`` carries the path of a slide for the chosen scan.
    ``views_changed`` asks for the picture on show to be computed again.
    """

    files_dropped = Signal(list)
    paths_offered = Signal(list)
    slide_offered = Signal(object)
    views_changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.session = Session()
        self.views: dict[str, ScanView] = {}
        self.steps = Steps(self.session.step)
        self.status = StatusStrip(self.session.jobs)
        self.menu_bar = Menus(self, self.session)
        self.desk = JobDesk(self.session.jobs, self, self.status.say)
        self.pictures = pictures = PaneGroup(self.session, self.session.step, self.status)
        self.training = Hooks(self)
        self._lay_out()
        self.setStyleSheet(STYLE)
        self.setAcceptDrops(True)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        pictures.wanted.connect(self.pages.show_pictures)
        self.session.study_changed.connect(self._enter_study)

    def _lay_out(self) -> None:
        self.stage = QVBoxLayout()
        self.stage.setContentsMargins(0, 0, 0, 0)
        self.stage.addWidget(self.pictures, 1)
        self.pages = PageTabs(page := QWidget())
        page.setLayout(self.stage)
        self.columns = QSplitter()
        self.columns.addWidget(side := QWidget())
        self.columns.addWidget(self.pages)
        self.columns.addWidget(self.steps)
        self.columns.setStretchFactor(1, 1)
        self.columns.setSizes([255, 600, 335])
        self.side = QVBoxLayout(side)
        self.side.setContentsMargins(4, 0, 0, 0)
        self.columns.setChildrenCollapsible(False)
        self.screens = QStackedWidget()
        self.screens.addWidget(self.columns)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(2)
        layout.setMenuBar(self.menu_bar)
        layout.addWidget(self.screens, 1)
        layout.addWidget(self.status)

    def add_view(self, view: ScanView) -> None:
        """Add an entry to Review's "Show" list, or replace the one of that name."""
        self.views[view.name] = view
        self.views_changed.emit()

    def _enter_study(self) -> None:
        self.pages.close_all()
        self.session.step.set("Review")
        self.pictures.use_tool(None)

    def keyPressEvent(self, event: Any) -> None:
        # Every key that gets this far ends here, so that none acts on the user's napari layers.
        with reporting(self):
            if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
                self.pictures.tool.value.finish()
            elif event.key() == Qt.Key.Key_Escape:
                self.pictures.tool.value.reset()
                self.session.region.set(None)

    def keyReleaseEvent(self, event: Any) -> None:
        event.accept()

    def dragEnterEvent(self, event: Any) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: Any) -> None:
        urls = event.mimeData().urls()
        event.acceptProposedAction()
        paths = [Path(url.toLocalFile()) for url in urls if url.isLocalFile()]
        # The program that the files came from stays frozen until this method has returned.
        QTimer.singleShot(0, lambda: self.paths_offered.emit(paths))

    def closeEvent(self, _: Any) -> None:
        self.session.close()
