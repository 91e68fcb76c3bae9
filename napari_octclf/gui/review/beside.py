"""Another scan beside the chosen one, in the same view."""

from collections.abc import Mapping
from functools import partial

from qtpy.QtWidgets import QCheckBox, QWidget

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.scan import Plane
from napari_octclf.gui.panes.canvas import PixelGrid
from napari_octclf.gui.panes.pane import PICTURE, Pane
from napari_octclf.gui.review.display import ShownView, compute_view, same_depth, view_for
from napari_octclf.gui.review.views import ScanView
from napari_octclf.gui.session import Appearance, Selection
from napari_octclf.gui.tasks import Follower, JobDesk
from napari_octclf.gui.widgets import combo_box, stack
from napari_octclf.gui.workspace import PaneGroup
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.study.records import ScanRecord
from napari_octclf.study.sources import ScanHandle

_OPENING = "open the compared scan"


class ScanBeside(QWidget):
    """It stays while other scans are chosen, so that one can serve as a reference for many."""

    def __init__(
        self,
        selection: Selection,
        appearance: Appearance,
        views: Mapping[str, ScanView],
        pictures: PaneGroup,
        desk: JobDesk,
    ) -> None:
        super().__init__()
        self._selection, self._appearance, self._views = selection, appearance, views
        self._pictures, self._desk = pictures, desk
        self._follower = Follower(desk.jobs, for_scan=False)
        self._listed: list[tuple[str, int]] = []
        self._scan: ScanRecord | None = None
        self._prepared: PreparedScan | None = None
        self._shown: ShownView | None = None
        self.pane = Pane()
        self.pane.for_comparison = True
        self.scans, self.together = combo_box(), QCheckBox("Move and zoom together")
        stack(self, self.scans, self.together)
        self.scans.activated.connect(self._follow)
        self.together.toggled.connect(self._link)
        selection.study_changed.connect(lambda: self.scans.setCurrentIndex(0))
        selection.state_changed.connect(self._list)
        selection.prepared_changed.connect(self._link)
        for signal in (appearance.view.changed, appearance.depth_px.changed):
            signal.connect(self.renew)
        appearance.contrast.changed.connect(self._paint)

    def _list(self) -> None:
        state = self._selection.state
        listed = [(f"{state.patient_of(s).name}: {s.name}", s.id) for s in state.scans.values()]
        if listed != self._listed or not self.scans.count():
            self._listed, chosen = listed, self.scans.currentData()
            self.scans.clear()
            for text, scan_id in [("No other scan", 0), *sorted(listed)]:
                self.scans.addItem(text, scan_id)
            self.scans.setCurrentIndex(max(self.scans.findData(chosen), 0))
        self._follow()

    def _follow(self) -> None:
        scan = self._selection.state.scans.get(self.scans.currentData())
        self.together.setVisible(scan is not None)
        if scan == self._scan:
            return
        self._scan, self._prepared, self._shown = scan, None, None
        self._follower.cancel()
        self._desk.jobs.cancel_key(_OPENING)
        self.pane.set_frame(None)
        if scan is not None:
            if self.pane not in self._pictures.panes:
                self._pictures.add_pane(self.pane)
            bscan = 0 if scan.kind.plane is Plane.BSCAN else None
            frame = PixelGrid.of_scan(scan, scan.kind.plane, bscan)
            self.pane.set_frame(frame, "Compared scan", scan.simulated)
            main = self._pictures.main_pane.frame
            same = main is not None and (main.shape, main.matrix) == (frame.shape, frame.matrix)
            self.together.setChecked(same)
            work = ScanHandle.of(self._selection.require_study(), scan).open
            self._desk.run(
                "Opening the scan", work, self._opened, on_error=self._fail, key=_OPENING
            )
        self._link()

    def _link(self) -> None:
        """Zoom can be shared if both scans are in µm, or both in pixels."""
        main = self._pictures.main_pane
        in_um = {all(frame.pixel_um) if frame else None for frame in (main.frame, self.pane.frame)}
        self.together.setEnabled(alike := in_um in ({True}, {False}))
        self.pane.follow(main if alike and self.together.isChecked() else None)

    def _opened(self, prepared: PreparedScan) -> None:
        self._prepared = prepared
        self.renew()

    def renew(self) -> None:
        scan, chosen = self._scan, self._selection.scan
        if scan is None or chosen is None or self._prepared is None:
            return
        view = view_for(self._views.get(self._appearance.view.value), scan, scan.kind.plane)
        depth = same_depth(self._appearance.depth_px.value, chosen, scan)
        index = depth if scan.kind.plane is Plane.ENFACE else 0
        work = partial(compute_view, view, self._prepared, index)
        self._follower.request("Showing the compared scan", work, self._show, self._fail)

    def _show(self, shown: ShownView) -> None:
        if self._scan is not None:
            self._shown = shown
            self.pane.set_message("")
            self.pane.set_title(f"Compared: {shown.title(self._scan, self._scan.kind.plane)}")
            self._paint()

    def _paint(self) -> None:
        if self._shown is not None:
            self._shown.paint(self.pane, self._appearance.contrast.value)

    def _fail(self, error: Exception) -> None:
        self._shown = None
        self.pane.put(PICTURE)
        if isinstance(error, OctclfError):
            self.pane.set_message(str(error))
        else:
            self._desk.report(error)
