"""Draws the study's regions on every pane."""

from functools import lru_cache, partial

import shapely
from qtpy.QtCore import QObject

from napari_octclf.core.scan import Plane
from napari_octclf.gui.panes.frame import Frame
from napari_octclf.gui.panes.marks import Mark
from napari_octclf.gui.panes.pane import Pane
from napari_octclf.gui.session import Value
from napari_octclf.gui.workspace import Workspace
from napari_octclf.study.placement import PlacedRegion, regions_on_scan, regions_on_slide
from napari_octclf.study.state import State

# The B-scan changes with every move of the pointer, and carrying regions from a slide is slow.
on_scan = lru_cache(maxsize=2)(regions_on_scan)
_on_slide = lru_cache(maxsize=2)(regions_on_slide)


def _reaching(state: State, frame: Frame) -> list[PlacedRegion]:
    if frame.plane is Plane.SLIDE:
        return _on_slide(state, frame.slide_id) if frame.slide_id in state.slides else []
    return on_scan(state, frame.scan_id) if frame.scan_id in state.scans else []


def _lies_in(placed: PlacedRegion, frame: Frame) -> bool:
    return placed.plane is frame.plane and (
        frame.plane is not Plane.BSCAN or placed.bscan == frame.bscan
    )


def regions_in(state: State, frame: Frame) -> list[PlacedRegion]:
    """List the regions that lie in a frame's own plane."""
    return [placed for placed in _reaching(state, frame) if _lies_in(placed, frame)]


def _edge_on(placed: PlacedRegion, frame: Frame) -> shapely.Geometry | None:
    """Return the line where a region of the scan's other plane meets this one."""
    left, top, right, bottom = placed.outline.bounds
    if frame.plane is Plane.ENFACE:
        return shapely.LineString([(left, placed.bscan), (right, placed.bscan)])
    if placed.plane is not Plane.ENFACE or not top <= (frame.bscan or 0) <= bottom:
        return None
    cut = placed.outline & shapely.LineString([(left, frame.bscan), (right, frame.bscan)])
    return shapely.transform(cut, lambda points: points * (1, 0)) if cut.length else None


class Outlines(QObject):
    """``shown`` hides them all, and ``flagged`` holds the ids of those to draw dashed."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._workspace, self._session = workspace, workspace.session
        self.shown = Value(True)
        self.flagged: Value[frozenset[int]] = Value(frozenset())
        workspace.each_pane(lambda pane: pane.frame_changed.connect(partial(self._draw, pane)))
        self._session.state_changed.connect(self._draw_all)
        for value in (self._session.region, self.shown, self.flagged):
            value.changed.connect(self._draw_all)

    def _draw_all(self) -> None:
        for pane in self._workspace.panes:
            self._draw(pane)

    def _draw(self, pane: Pane) -> None:
        state, frame = self._session.state, pane.frame
        inside, crossing = [], []
        for placed in _reaching(state, frame) if frame and self.shown.value else ():
            assert frame is not None
            if _lies_in(placed, frame):
                inside.append(self._mark(placed))
            elif (line := _edge_on(placed, frame)) is not None:
                crossing.append(Mark(line, state.classes[placed.region.class_id].colour, width=4))
        pane.put("regions", marks=inside)
        pane.put("crossing regions", marks=crossing)

    def _mark(self, placed: PlacedRegion) -> Mark:
        region = placed.region
        tissue = self._session.state.classes[region.class_id]
        selected, flagged = region.id == self._session.region.value, region.id in self.flagged.value
        return Mark(
            placed.outline,
            tissue.colour,
            f"! {tissue.name}" if flagged else tissue.name,
            fill=0.35 if tissue.exclude else 0.2 * selected,
            width=4 if selected else 2,
            dashed=flagged,
        )
