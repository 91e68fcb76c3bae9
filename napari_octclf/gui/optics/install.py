"""Review's parts for the signal: a scan's quality, and correcting its surface and tissue mask."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import shapely
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QGridLayout, QSlider, QWidget
from scipy import ndimage

from napari_octclf.core.arrays import Bytes, Mask
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.geometry import BrushStroke
from napari_octclf.core.progress import Progress
from napari_octclf.core.scan import ScanKind
from napari_octclf.gui import dialogs
from napari_octclf.gui.optics.scattering import ProfilePanel, ScatteringPanel
from napari_octclf.gui.panes.canvas import Layer, Point
from napari_octclf.gui.panes.marks import Mark, depth_line
from napari_octclf.gui.panes.pane import Pane, Tool
from napari_octclf.gui.session import Selection, Value
from napari_octclf.gui.tasks import Follower, JobDesk
from napari_octclf.gui.widgets import Folded, button, column, label, row, set_lines, stack, tooltip
from napari_octclf.gui.workspace import PaneGroup, Workspace
from napari_octclf.methods.model import Model
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.study.drawing import SURFACE_STEP_PX, correct, draw_surface
from napari_octclf.workflows.maps import QualityCheck, WrittenMaps, check_quality, write_maps

_DOUBT_COLOUR = "#ff3b30"
_SIGNS = {"good": ("✓", "#009e73"), "fair": ("!", "#e69f00"), "poor": ("✗", "#d55e00")}
_LIKENESS = "Noise, speckle, saturation, focus and roll-off, against the training scans' range"


@dataclass(frozen=True, eq=False)
class _Review:
    findings: tuple[str, ...]
    checks: list[QualityCheck]
    doubtful: Mask


def _likeness(prepared: PreparedScan, model: Model, progress: Progress) -> QualityCheck:
    try:
        matched = model.match(prepared, progress)
    except OctclfError as refusal:
        return QualityCheck("Model", "poor", str(refusal), _LIKENESS)
    if matched.not_judged:
        return QualityCheck("Model", "poor", matched.not_judged, _LIKENESS)
    if matched.notes:
        return QualityCheck("Model", "fair", " ".join(matched.notes), _LIKENESS)
    return QualityCheck("Model", "good", "Made like the scans that it learnt from.", _LIKENESS)


def _review(prepared: PreparedScan, model: Model | None, progress: Progress) -> _Review:
    checks = check_quality(prepared, progress)
    if checks and model is not None:
        checks.append(_likeness(prepared, model, progress))
    doubtful = prepared.doubtful(progress) & prepared.tissue(progress)
    return _Review(prepared.findings(progress=progress), checks, doubtful)


class QualityPanel(QWidget):
    """Stays folded to one line unless something is poor."""

    def __init__(
        self, selection: Selection, model: Value[Model | None], panes: PaneGroup, desk: JobDesk
    ) -> None:
        super().__init__()
        self._selection, self._model, self._panes, self._desk = selection, model, panes, desk
        self._doubtful: Mask | None = None
        self._visited = 0
        self.findings, table = label(role="warning"), QWidget()
        self._grid = QGridLayout(table)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setColumnStretch(1, 1)
        self._next = button("Show a doubtful stretch", self._visit, tip="Largest first")
        self.fold = Folded(column(table, self._next), "Scan quality")
        stack(self, self.findings, self.fold)
        selection.scan_changed.connect(self._clear)
        selection.surface_changed.connect(self._request)
        model.changed.connect(self._request)
        panes.bscan.frame_changed.connect(self._mark)
        self._clear()

    def _clear(self) -> None:
        self._doubtful = None
        self.findings.hide()
        self.fold.hide()
        self._mark()

    def _request(self) -> None:
        prepared, model = self._selection.prepared, self._model.value
        if prepared is not None and self._selection.surface is not None:
            work = partial(_review, prepared, model)
            self._desk.run(
                "Checking the scan", work, self._show, key="findings", for_scan=True, quiet=True
            )

    def _show(self, review: _Review) -> None:
        set_lines(self.findings, review.findings)
        while item := self._grid.takeAt(0):
            if widget := item.widget():
                widget.hide()
                widget.deleteLater()
        for line, check in enumerate(review.checks):
            sign, colour = _SIGNS[check.grade]
            mark, words = label(sign, "heading"), label(f"{check.name}: {check.finding}")
            mark.setStyleSheet(f"color: {colour}")
            words.setToolTip(tooltip(check.term))
            self._grid.addWidget(mark, line, 0, Qt.AlignmentFlag.AlignTop)
            self._grid.addWidget(words, line, 1)
        worst = max((check.grade for check in review.checks), key=list(_SIGNS).index, default="")
        self.fold.toggle.setText(f"Scan quality: {worst}")
        self.fold.setVisible(bool(review.checks))
        if worst == "poor":
            self.fold.toggle.setChecked(True)
        self._doubtful, self._visited = review.doubtful, 0
        self._next.setVisible(bool(review.doubtful.any()))
        self._mark()

    def _mark(self) -> None:
        pane, surface, marks = self._panes.bscan, self._selection.surface, []
        if self._doubtful is not None and surface is not None and pane.frame is not None:
            y = pane.frame.bscan or 0
            line = depth_line(np.where(self._doubtful[y], surface[y], np.nan))
            marks = [] if line.is_empty else [Mark(line, _DOUBT_COLOUR, width=3)]
        pane.put("doubtful surface", marks=marks)

    def _visit(self) -> None:
        if self._doubtful is None:
            return
        stretches, count = ndimage.label(self._doubtful)
        by_size = 1 + np.argsort(-np.bincount(stretches.ravel())[1:], kind="stable")
        places = np.argwhere(stretches == by_size[self._visited % count])
        self._visited += 1
        y, x = places[np.abs(places - places.mean(axis=0)).sum(axis=1).argmin()].tolist()
        self._panes.go_to(self._selection.require_scan().id, shapely.Point(x, y))


_POINT_COLOUR, _NO_TISSUE_COLOUR = "#ffd400", "#cc79a7"


def _correct(selection: Selection, action: str, **changes: object) -> None:
    with selection.require_study().edit(action) as edit:
        correct(edit, selection.require_scan().id, **changes)


class SurfaceTool(Tool):
    hint = (
        "On the B-scan, drag the line to the true surface, or draw along it, or click on it. "
        "Right-click a point to remove it."
    )

    def __init__(self, selection: Selection, pictures: PaneGroup) -> None:
        self._selection, self._pictures = selection, pictures
        self._drawn: dict[int, float] = {}
        self._last: Point = (0, 0)

    def click(self, pane: Pane, point: Point) -> None:
        if self.grab(pane, point):
            self.drop(pane, point)

    def grab(self, pane: Pane, point: Point) -> bool:
        on_bscan = pane is self._pictures.bscan and pane.frame and pane.frame.holds(point)
        self._drawn, self._last = {round(point[0]): point[1]} if on_bscan else {}, point
        return bool(self._drawn)

    def drag(self, pane: Pane, point: Point) -> None:
        if not self._drawn or pane.frame is None:
            return
        depth, width = pane.frame.shape
        (x, z), (last_x, last_z) = np.clip(point, 0, (width - 1, depth - 1)), self._last
        # A pull up or down only carries the line, and a stroke along the tissue draws it.
        if abs(z - last_z) > 3 * abs(x - last_x):
            self._drawn = {
                at: to for at, to in self._drawn.items() if abs(at - x) > SURFACE_STEP_PX
            }
        self._drawn[round(x)], self._last = float(z), (x, z)
        points = sorted(self._drawn.items())
        line = shapely.LineString(points) if len(points) > 1 else shapely.Point(points[0])
        pane.put("surface stroke", marks=[Mark(line, _POINT_COLOUR, dashed=True)])

    def drop(self, pane: Pane, point: Point) -> None:
        self.drag(pane, point)
        if not self._drawn or pane.frame is None:
            return
        y, line = pane.frame.bscan or 0, self._drawn
        self.reset()
        with self._selection.require_study().edit("Correct the surface") as edit:
            draw_surface(edit, self._selection.require_scan().id, y, line)

    def reset(self) -> None:
        self._drawn = {}
        self._pictures.bscan.put("surface stroke")

    def right_click(self, pane: Pane, point: Point) -> None:
        if pane is not self._pictures.bscan or pane.frame is None:
            return
        points = self._selection.require_scan().corrections.surface
        shown = [p for p in points if p.y == pane.frame.bscan]
        if (index := pane.near(point, np.array([(p.x, p.z) for p in shown]))) is not None:
            kept = tuple(p for p in points if p is not shown[index])
            _correct(self._selection, "Remove a surface point", surface=kept)


class BrushTool(Tool):
    def __init__(
        self, selection: Selection, pictures: PaneGroup, size: QSlider, tissue: bool
    ) -> None:
        self._selection, self._pictures = selection, pictures
        self._size, self._tissue = size, tissue
        self._points: list[Point] = []
        self.hint = (
            f"Drag over what {'is' if tissue else 'is not'} tissue. Tinted parts are left out."
        )

    def _radius(self, pane: Pane) -> float:
        """Return the brush's radius in the scan's pixels. On screen it keeps its size."""
        return max(0.6, self._size.value() / abs(pane.to_screen.determinant()) ** 0.5)

    def _outline(self, pane: Pane, points: list[Point]) -> None:
        line = shapely.LineString([points[0], *points]) if points else None
        marks = [Mark(line.buffer(self._radius(pane)), fill=0.25, width=1)] if line else []
        pane.put("brush", marks=marks)

    def hover(self, pane: Pane, point: Point | None) -> None:
        if pane is self._pictures.main_pane:
            self._outline(pane, [] if point is None else [point])

    def click(self, pane: Pane, point: Point) -> None:
        if self.grab(pane, point):
            self.drop(pane, point)

    def grab(self, pane: Pane, point: Point) -> bool:
        self._points = [point] if pane is self._pictures.main_pane else []
        return bool(self._points)

    def drag(self, pane: Pane, point: Point) -> None:
        if self._points:
            self._points.append(point)
            self._outline(pane, self._points)

    def drop(self, pane: Pane, point: Point) -> None:
        if not self._points:
            return
        line = shapely.LineString([*self._points, point]).simplify(0.3)
        points = shapely.get_coordinates(line).round(1).tolist()
        stroke = BrushStroke(points=points, radius=self._radius(pane), tissue=self._tissue)
        self.reset()
        selection = self._selection
        strokes = (*selection.require_scan().corrections.strokes, stroke)
        _correct(selection, "Paint the tissue mask", strokes=strokes)

    def reset(self) -> None:
        self._points = []
        for pane in (self._pictures.enface, self._pictures.bscan):
            pane.put("brush")


def _tint(prepared: PreparedScan, progress: Progress) -> Bytes:
    """Return RGBA that tints what is not tissue."""
    mask = (
        prepared.image_tissue(progress)
        if prepared.scan.kind is not ScanKind.VOLUME
        else prepared.tissue(progress)
    )
    colour = [*bytes.fromhex(_NO_TISSUE_COLOUR[1:]), 130]
    return np.where(mask[..., None], np.uint8(0), np.array(colour, np.uint8))


class CorrectionPanel(QWidget):
    def __init__(self, selection: Selection, pictures: PaneGroup) -> None:
        super().__init__()
        self._selection, self._pictures = selection, pictures
        self._follower = Follower(self._selection.jobs)
        self.brush_size = QSlider(Qt.Orientation.Horizontal)
        self.brush_size.setRange(3, 80)
        self.brush_size.setValue(16)
        self._surface_tool = SurfaceTool(selection, pictures)
        self._surface = pictures.tool_button("Move the surface", self._surface_tool)
        self._forget = button("Forget corrections", self._reset, tip="Back to what was detected")
        self._brushes = row(
            pictures.tool_button(
                "Paint tissue", BrushTool(selection, pictures, self.brush_size, True)
            ),
            pictures.tool_button(
                "Erase tissue", BrushTool(selection, pictures, self.brush_size, False)
            ),
        )
        stack(
            self,
            row(self._surface, self._forget),
            self._brushes,
            row(label("Brush size"), self.brush_size),
        )
        for signal in (self._selection.state_changed, self._selection.scan_changed):
            signal.connect(self._enable)
        for signal in (self._selection.prepared_changed, pictures.tool.changed):
            signal.connect(self._show_mask)
            signal.connect(self._show_points)
        pictures.bscan.frame_changed.connect(self._show_points)
        self._enable()

    def _enable(self) -> None:
        scan = self._selection.scan
        self._brushes.setEnabled(scan is not None)
        self._surface.setEnabled(
            scan is not None and scan.shape[2] > 1 and scan.description.modality != "shg"
        )
        if self._pictures.tool.value is self._surface_tool and not self._surface.isEnabled():
            self._pictures.use_tool(None)
        corrections = scan and scan.corrections
        self._forget.setEnabled(bool(corrections and (corrections.surface or corrections.strokes)))

    def _reset(self) -> None:
        _correct(self._selection, "Forget the corrections", surface=(), strokes=())

    def _show_points(self) -> None:
        scan, frame = self._selection.scan, self._pictures.bscan.frame
        on_bscan, from_above = [], []
        if scan and frame and self._pictures.tool.value is self._surface_tool:
            points = scan.corrections.surface
            on_bscan = [shapely.Point(p.x, p.z) for p in points if p.y == frame.bscan]
            from_above = [shapely.Point(p.x, p.y) for p in points]
        for pane, dots in ((self._pictures.bscan, on_bscan), (self._pictures.enface, from_above)):
            pane.put("surface points", marks=[Mark(dot, _POINT_COLOUR) for dot in dots])

    def _show_mask(self) -> None:
        pane, prepared = self._pictures.main_pane, self._selection.prepared
        if prepared is None or not isinstance(self._pictures.tool.value, BrushTool):
            self._follower.cancel()
            pane.put("tissue mask")
            return
        legend = [(_NO_TISSUE_COLOUR, "No tissue")]
        self._follower.request(
            "Finding the tissue",
            lambda progress: _tint(prepared, progress),
            lambda tint: pane.put("tissue mask", Layer(tint), key=legend),
        )


def install(workspace: Workspace) -> None:
    """Add this package's views, sections and actions."""
    session = workspace.session
    quality = QualityPanel(session, session.learning.model, workspace.pictures, workspace.desk)
    workspace.steps.add("Review", quality, order=5)
    pictures, desk, shown = workspace.pictures, workspace.desk, session.appearance.view
    scattering = ScatteringPanel(session, shown, desk)
    scattering.changed.connect(workspace.views_changed)
    for view in scattering.views():
        workspace.add_view(view)
    profile = ProfilePanel(session, shown, session.step, pictures, desk, scattering.settings)
    workspace.steps.add("Review", profile, order=10)
    corrections = CorrectionPanel(session, pictures)
    workspace.steps.add("Review", corrections, "Correct the scan", folded=True, order=20)
    workspace.steps.add("Review", scattering, "Scattering settings", folded=True, order=30)

    def save_maps() -> None:
        prepared = workspace.session.require_prepared()
        settings = scattering.settings.value
        source = workspace.session.require_study().locate(workspace.session.require_scan().source)
        if (folder := dialogs.open_folder(workspace, "Choose a folder for the maps")) is not None:
            folder /= f"{Path(prepared.scan.name).stem} maps"
            if not folder.exists() or dialogs.confirm(workspace, f"{folder} exists.", "Replace"):
                workspace.desk.run(
                    "Saving the maps",
                    lambda step: write_maps(
                        prepared, folder, attenuation=settings, progress=step, source=source
                    ),
                    saved,
                )

    def saved(written: WrittenMaps) -> None:
        names = ", ".join(path.name for path in written.files)
        lines = (f"Saved {names} in {written.files[0].parent}.", *written.left_out)
        dialogs.tell(workspace, "\n\n".join(lines))

    workspace.menu_bar.add_action("Tools", "Save this scan's maps…", save_maps)
