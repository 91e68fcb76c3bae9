"""The chosen view of the chosen scan on its panes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from qtpy.QtCore import QObject, QTimer

from napari_octclf.core.arrays import Array
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.progress import Progress
from napari_octclf.core.scan import Plane, ScanKind, depth_step_um
from napari_octclf.gui.panes.canvas import Layer, PixelGrid
from napari_octclf.gui.panes.marks import ColourBar, Mark, depth_line
from napari_octclf.gui.panes.pane import PICTURE, Pane
from napari_octclf.gui.review.views import BSCAN, ENFACE, ScanView, preview
from napari_octclf.gui.session import Appearance, Selection
from napari_octclf.gui.tasks import Follower, JobDesk
from napari_octclf.gui.workspace import PaneGroup
from napari_octclf.optics.prepared import NOMINAL_STEP_UM, PreparedScan
from napari_octclf.study.records import ScanRecord

_SURFACE_COLOUR, _DEPTH_COLOUR = "#ffd400", "#00e5ff"
# A picture that comes within this time needs no preview, which would only flicker.
_PATIENCE_MS = 200


@dataclass(frozen=True, eq=False)
class ShownView:
    """A computed view. ``index`` is its depth or its B-scan."""

    view: ScanView
    index: int
    data: Array
    limits: tuple[float, float]
    unit: str

    def title(self, scan: ScanRecord, plane: Plane) -> str:
        if plane is Plane.BSCAN:
            numbered = scan.kind is ScanKind.VOLUME
            which = f"B-scan {self.index + 1} of {scan.shape[0]}" if numbered else "B-scan"
            return which if self.view is BSCAN else f"{which}: {self.view.title}"
        name = "En face" if self.view is ENFACE else self.view.title
        if self.view.by_depth and scan.kind is ScanKind.VOLUME:
            top = "top" if scan.description.modality == "shg" else "surface"
            return f"{name}, {depth_text(scan, self.index)} below the {top}"
        return name

    def paint(self, pane: Pane, contrast: tuple[float, float]) -> None:
        view, (low, high) = self.view, self.limits
        first, last = (low + part * (high - low) for part in contrast)
        limits = (first, max(last, first + (high - low) / 256))
        key = ColourBar(view.colormap, limits, self.unit) if self.unit else view.legend or None
        pane.put(PICTURE, Layer(self.data, view.colormap, limits), key=key)


def view_for(wanted: ScanView | None, scan: ScanRecord | None, plane: Plane) -> ScanView:
    """Return the wanted view if a scan has it in that plane, and otherwise the scan itself."""
    if wanted is not None and scan is not None and wanted.plane is plane and wanted.applies(scan):
        return wanted
    return ENFACE if plane is Plane.ENFACE else BSCAN


def step_um(scan: ScanRecord) -> float:
    return depth_step_um(scan.description) or NOMINAL_STEP_UM


def same_depth(depth_px: int, source: ScanRecord, target: ScanRecord) -> int:
    """Return the depth in one scan that is as many µm as a depth in another."""
    return min(round(depth_px * step_um(source) / step_um(target)), target.shape[2] - 1)


def depth_text(scan: ScanRecord, depth_px: int) -> str:
    if depth_step_um(scan.description) is None:
        return f"{depth_px} px"
    in_air = scan.description.refractive_index is None and scan.description.modality != "shg"
    return f"{depth_px * step_um(scan):.0f} µm{' (optical)' if in_air else ''}"


def _limits(data: Array) -> tuple[float, float]:
    sample = data.ravel()[:: 1 + data.size // 100_000]
    sample = sample[np.isfinite(sample)]
    low, high = np.percentile(sample, [0.5, 99.5]).tolist() if sample.size else (0.0, 1.0)
    return (low, high if high > low else low + 1)


def compute_view(
    view: ScanView, prepared: PreparedScan, index: int, progress: Progress
) -> ShownView:
    data = view.compute(prepared, index, progress)
    unit = view.unit.replace("{depth}", prepared.depth_unit)
    return ShownView(view, index, data, view.limits or _limits(data), unit)


_PREVIEW = ScanView("preview", "Preview, while the surface is found", preview, limits=None)


class ScanDisplay(QObject):
    def __init__(
        self,
        selection: Selection,
        appearance: Appearance,
        views: Mapping[str, ScanView],
        pictures: PaneGroup,
        desk: JobDesk,
    ) -> None:
        super().__init__(pictures)
        self._selection, self._appearance, self._views = selection, appearance, views
        self._desk = desk
        self._panes = {Plane.ENFACE: pictures.enface, Plane.BSCAN: pictures.bscan}
        self._followers = {plane: Follower(desk.jobs) for plane in self._panes}
        self._shown: dict[Plane, ShownView] = {}
        self._asked_bscan = -1
        self._ahead: tuple[PreparedScan, ShownView] | None = None
        selection.opened_ahead.connect(self._work_ahead)
        self._patience = QTimer(self)
        self._patience.setSingleShot(True)
        self._patience.timeout.connect(self._preview)
        selection.scan_changed.connect(self._enter_scan)
        selection.state_changed.connect(self._set_frames)
        selection.prepared_changed.connect(self.renew)
        selection.surface_changed.connect(self._draw_surface)
        self._appearance.view.changed.connect(self.renew)
        self._appearance.depth_px.changed.connect(self._change_depth)
        selection.cursor.changed.connect(self._follow_cursor)
        self._appearance.contrast.changed.connect(self._paint_all)
        selection.problem.changed.connect(self._show_problem)

    def _view(self, plane: Plane) -> ScanView:
        return view_for(self._views.get(self._appearance.view.value), self._selection.scan, plane)

    def _enter_scan(self) -> None:
        self._shown.clear()
        if self._selection.scan is None:
            self._ahead = None
        self._set_frames()

    def _set_frames(self) -> None:
        scan = self._selection.scan
        for plane, pane in self._panes.items():
            if scan is None or not scan.kind.shows(plane):
                pane.set_frame(None)
                continue
            shown = self._shown.get(plane)
            # The frame names the B-scan on the pane, so that a region lands where it is seen.
            bscan = (shown.index if shown else 0) if plane is Plane.BSCAN else None
            frame = PixelGrid.of_scan(scan, plane, bscan)
            pane.set_frame(frame, shown.title(scan, plane) if shown else "", scan.simulated)

    def renew(self) -> None:
        for follower in self._followers.values():
            follower.cancel()
        for plane, pane in self._panes.items():
            if self._selection.prepared is None:
                self._shown.pop(plane, None)
                pane.put(PICTURE)
                pane.put("surface")
            self._request(plane)
        self._patience.start(_PATIENCE_MS)

    def _work_ahead(self, scan: ScanRecord, prepared: PreparedScan) -> None:
        """Have the next volume's picture ready, since its slice reads all of the file."""
        view = view_for(self._views.get(self._appearance.view.value), scan, Plane.ENFACE)
        if scan.kind is ScanKind.VOLUME and (chosen := self._selection.scan) is not None:
            depth = same_depth(self._appearance.depth_px.value, chosen, scan)
            self._desk.run(
                "Preparing the next picture",
                partial(compute_view, view, prepared, depth),
                lambda shown: setattr(self, "_ahead", (prepared, shown)),
                on_error=lambda _: None,
                key="picture ahead",
                for_scan=True,
                quiet=True,
            )

    def _preview(self) -> None:
        prepared = self._selection.prepared

        def show(shown: ShownView) -> None:
            if self._waiting and self._selection.prepared is prepared:
                self._show(Plane.ENFACE, shown)

        if prepared is not None and prepared.scan.kind is ScanKind.VOLUME and self._waiting:
            work = partial(compute_view, _PREVIEW, prepared, 0)
            self._desk.run("Previewing", work, show, key="preview", for_scan=True, quiet=True)

    @property
    def _waiting(self) -> bool:
        return Plane.ENFACE not in self._shown and not self._panes[Plane.ENFACE].message

    def _change_depth(self) -> None:
        if self._view(Plane.ENFACE).by_depth:
            self._request(Plane.ENFACE)

    def _follow_cursor(self) -> None:
        if self._selection.bscan != self._asked_bscan:
            self._request(Plane.BSCAN)

    def _request(self, plane: Plane) -> None:
        selection, view = self._selection, self._view(plane)
        if selection.prepared is None or self._panes[plane].frame is None:
            return
        index = self._appearance.depth_px.value
        if plane is Plane.BSCAN:
            index = self._asked_bscan = selection.bscan
        elif self._ahead is not None:
            (prepared, ready), self._ahead = self._ahead, None
            if prepared is selection.prepared and ready.view is view and ready.index == index:
                self._show(plane, ready)
                return
        self._followers[plane].request(
            f"Working out the {'picture' if view.title == 'Scan' else view.title.lower()}",
            partial(compute_view, view, selection.prepared, index),
            partial(self._show, plane),
            partial(self._fail, plane),
        )

    def _show(self, plane: Plane, shown: ShownView) -> None:
        self._shown[plane] = shown
        self._set_frames()
        self._panes[plane].set_message("")
        shown.paint(self._panes[plane], self._appearance.contrast.value)
        self._draw_surface()

    def _paint_all(self) -> None:
        for plane, shown in self._shown.items():
            shown.paint(self._panes[plane], self._appearance.contrast.value)

    def _fail(self, plane: Plane, error: Exception) -> None:
        self._shown.pop(plane, None)
        self._panes[plane].put(PICTURE)
        self._panes[plane].set_title("")
        if isinstance(error, OctclfError):
            self._explain(self._panes[plane], error)
        else:
            self._desk.report(error)

    def _explain(self, pane: Pane, error: Exception) -> None:
        remedy = self._desk.remedy_for(error)
        pane.set_message(str(error), remedy and (remedy[0], partial(remedy[1], error)))

    def _show_problem(self) -> None:
        error, scan = self._selection.problem.value, self._selection.scan
        if error is not None and scan is not None:
            self._fail(scan.kind.plane, error)

    def _draw_surface(self) -> None:
        selection, pane = self._selection, self._panes[Plane.BSCAN]
        marks = []
        if selection.prepared and selection.surface is not None and pane.frame and pane.layers:
            depths = selection.surface[pane.frame.bscan or 0]
            if selection.prepared.scan.has_surface:
                marks.append(Mark(depth_line(depths), _SURFACE_COLOUR, width=1))
            if (above := self._shown.get(Plane.ENFACE)) is not None and above.view.by_depth:
                level = depth_line(depths + above.index)
                marks.append(Mark(level, _DEPTH_COLOUR, width=1, dashed=True))
        pane.put("surface", marks=marks)
