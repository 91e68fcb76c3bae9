"""The tool that selects a region, moves it, and moves its corners."""

from dataclasses import dataclass

import numpy as np
import shapely

from napari_octclf.core.arrays import Floats
from napari_octclf.core.errors import OctclfError
from napari_octclf.gui.label.drawing import DRAFT
from napari_octclf.gui.label.outlines import regions_in
from napari_octclf.gui.panes.frame import Frame, Point
from napari_octclf.gui.panes.marks import Mark
from napari_octclf.gui.panes.pane import Pane
from napari_octclf.gui.panes.tool import Tool
from napari_octclf.gui.workspace import Workspace
from napari_octclf.study.placement import PlacedRegion
from napari_octclf.study.records import Region
from napari_octclf.study.state import State

_MOST_HANDLES = 60


def _to_own_frame(state: State, region: Region, frame: Frame, points: Floats) -> Floats:
    """Carry points from a pane's frame to the one that a region was drawn in."""
    if region.plane is frame.plane:
        return points
    slide_id, scan_id = region.slide_id or frame.slide_id, region.scan_id or frame.scan_id
    bscan = frame.bscan if region.slide_id else region.bscan
    for fit in state.alignments_of(scan_id or 0):
        if (fit.slide_id, fit.bscan) == (slide_id, bscan) and fit.usable and fit.transform:
            return (fit.transform.to_slide if region.slide_id else fit.transform.to_scan)(points)
    raise OctclfError("The slide is no longer aligned. Move the region where it was drawn.")


def _corners(placed: PlacedRegion, frame: Frame) -> Floats:
    corners: Floats = shapely.get_coordinates(placed.outline)
    own = placed.region.plane is frame.plane
    return corners if own and len(corners) <= _MOST_HANDLES else corners[:0]


@dataclass(frozen=True)
class _Hold:
    """A region in the hand, by one ``corner`` or as a whole."""

    placed: PlacedRegion
    start: Point
    corner: Floats | None

    def moved(self, outline: shapely.Geometry, by: Floats) -> shapely.Geometry:
        def move(points: Floats) -> Floats:
            held = True if self.corner is None else (points == self.corner).all(1, keepdims=True)
            return points + by * held

        return shapely.transform(outline, move)


class Select(Tool):
    hint = (
        "Click a region to select it. Drag it or a corner to move it, pick a class to relabel it, "
        "or press Delete."
    )

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._session = workspace, workspace.session
        self._hold: _Hold | None = None
        for signal in (self._session.region.changed, self._session.state_changed):
            signal.connect(self._show_corners)
        workspace.tool.changed.connect(self._show_corners)
        workspace.each_pane(lambda pane: pane.frame_changed.connect(self._show_corners))

    def _selected(self, frame: Frame) -> PlacedRegion | None:
        regions = regions_in(self._session.state, frame)
        return next((p for p in regions if p.region.id == self._session.region.value), None)

    def _under(self, frame: Frame, point: Point) -> PlacedRegion | None:
        regions = regions_in(self._session.state, frame)
        hit = [placed for placed in regions if shapely.intersects_xy(placed.outline, *point)]
        return min(hit, key=lambda placed: placed.outline.area, default=None)

    def _show_corners(self) -> None:
        for pane in self._workspace.panes:
            frame = pane.frame if self._workspace.tool.value is self else None
            placed = frame and self._selected(frame)
            corners = _corners(placed, frame) if placed and frame else ()
            pane.put("corners", marks=[Mark(shapely.MultiPoint(corners))] if len(corners) else [])

    def click(self, pane: Pane, point: Point) -> None:
        placed = pane.frame and self._under(pane.frame, point)
        self._session.region.set(placed.region.id if placed else None)

    def grab(self, pane: Pane, point: Point) -> bool:
        if (frame := pane.frame) is None:
            return False
        if (selected := self._selected(frame)) is not None:
            corners = _corners(selected, frame)
            if (index := pane.near(point, corners)) is not None:
                self._hold = _Hold(selected, point, corners[index])
                return True
        placed = self._under(frame, point)
        # A drag on a label for the whole picture is meant to pan.
        if placed is None or placed.outline.area > 0.99 * frame.outline.area:
            return False
        self._session.region.set(placed.region.id)
        self._hold = _Hold(placed, point, None)
        return True

    def drag(self, pane: Pane, point: Point) -> None:
        if (hold := self._hold) is not None:
            outline = hold.moved(hold.placed.outline, np.subtract(point, hold.start))
            pane.put(DRAFT, marks=[Mark(outline, width=1, dashed=True)])

    def drop(self, pane: Pane, point: Point) -> None:
        hold, frame, state = self._hold, pane.frame, self._session.state
        self.reset()
        if hold is None or frame is None or hold.placed.region.id not in state.regions:
            return
        shown = hold.moved(hold.placed.outline, np.subtract(point, hold.start))
        if not shown.envelope.intersects(frame.outline):
            self._workspace.say("A region cannot be moved off the picture. Delete it instead.")
            return
        region = state.regions[hold.placed.region.id]
        start, end = _to_own_frame(state, region, frame, np.array([hold.start, point]))
        with self._session.require_study().edit("Move a region") as edit:
            edit.put(region.but(outline=hold.moved(region.outline, end - start)))

    def reset(self) -> None:
        self._hold = None
        for pane in self._workspace.panes:
            pane.put(DRAFT)
