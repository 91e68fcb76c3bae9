"""The tools that draw, reshape and select regions. ``study.drawing`` has their rules."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import shapely

from napari_octclf.core.arrays import Floats
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.geometry import clean_outline
from napari_octclf.gui.label.regions import regions_in
from napari_octclf.gui.label.wand import grow
from napari_octclf.gui.panes.canvas import PixelGrid, Point, matrix_of, through
from napari_octclf.gui.panes.marks import Mark
from napari_octclf.gui.panes.pane import DRAFT, Pane, Tool
from napari_octclf.gui.session import Selection, Value
from napari_octclf.gui.workspace import PaneGroup
from napari_octclf.methods.method import Method
from napari_octclf.methods.pipeline import window_shape
from napari_octclf.study.drawing import Drawing, Spare, require_own
from napari_octclf.study.placement import PlacedRegion, carry
from napari_octclf.study.records import Region, TissueClass
from napari_octclf.study.state import State

_PAN = "Right-drag moves the picture."
# Smaller than this, in pixels, an outline is a slip of the hand.
_LEAST_AREA = 4
# However far the picture is enlarged, a stroke covers whole pixels.
_THINNEST_PX = 0.75
_MOST_HANDLES = 60


class Pen:
    """What the tools share: the chosen class, whether they subtract, and the way to the study."""

    def __init__(self, selection: Selection, say: Callable[[str], object]) -> None:
        self.selection, self.say = selection, say
        self.subtracting = Value(False)

    @property
    def colour(self) -> str:
        tissue = self.selection.state.classes.get(self.selection.tissue.value or 0)
        return "#ffffff" if tissue is None else tissue.colour

    def require_class(self) -> TissueClass:
        if self.selection.tissue.value is None:
            raise OctclfError("Choose a class first, in the Label panel. Add one if there is none.")
        return self.selection.state.classes[self.selection.tissue.value]

    def subtracts(self, pane: Pane) -> bool:
        return self.subtracting.value != pane.alt_held

    @contextmanager
    def drawing(self, frame: PixelGrid, action: str) -> Iterator[Drawing]:
        """Edit the reader's regions on a picture, as one step to undo."""
        study, where = self.selection.require_study(), frame.region(0, frame.outline)
        with study.edit(action) as edit:
            yield Drawing.beside(edit, where.but(reader=edit.reader(study.reader)))
        self.selection.region.set(None)

    def add(
        self, frame: PixelGrid, shape: shapely.Geometry, spare: Spare, **fields: object
    ) -> None:
        tissue = self.require_class()
        with self.drawing(frame, f"Label {tissue.name}") as drawing:
            stored = drawing.add(frame.region(tissue.id, shape).but(**fields), spare)
        if stored is None:
            self.say("That is all labelled already. Select a region to change its class.")

    def erase(self, frame: PixelGrid, shape: shapely.Geometry, tissue: TissueClass | None) -> None:
        with self.drawing(frame, f"Subtract from {tissue.name}" if tissue else "Erase") as drawing:
            touched = drawing.erase(shape, tissue.id if tissue else None)
        if not touched:
            self.say(f"You have no {tissue.name if tissue else 'region'} there to take away.")

    def change(self, region: Region, action: str, **fields: object) -> None:
        """Give a region another outline, class or strength."""
        study = self.selection.require_study()
        require_own(region, study.reader)
        with study.edit(action) as edit:
            Drawing.beside(edit, region).put(edit.amend(region, **fields))

    def label_the_rest(self) -> None:
        """Label all of the scan that has no other class, as for a picture with one diagnosis."""
        scan = self.selection.require_scan()
        frame = PixelGrid.of_scan(scan, scan.kind.plane, bscan=0)
        self.add(frame, frame.outline, "all")


class PenTool(Tool):
    """Gathers a gesture's points on one picture, and shows a draft of what it will do."""

    def __init__(self, pen: Pen) -> None:
        self._pen = pen
        self._pane: Pane | None = None
        self._frame: PixelGrid | None = None
        self._points: list[Point] = []
        self._subtracts = False

    def _extend(self, pane: Pane, point: Point) -> None:
        if not pane.layers:
            return
        if pane is not self._pane or pane.frame != self._frame:
            self.reset()
            self._pane, self._frame, self._subtracts = pane, pane.frame, self._pen.subtracts(pane)
        self._points.append(point)

    def _has_moved(self, pane: Pane, point: Point) -> bool:
        return bool(self._points) and pane.near(point, np.array(self._points[-1:]), 3) is None

    @property
    def _path(self) -> shapely.Geometry:
        points = self._points
        return shapely.LineString(points) if len(set(points)) > 1 else shapely.Point(points[0])

    @property
    def _colour(self) -> str:
        return "#ffffff" if self._subtracts else self._pen.colour

    def _sketch(self, pane: Pane, *marks: Mark) -> None:
        if self._pane not in (None, pane):
            self.reset()
        self._pane = pane
        pane.put(DRAFT, marks=marks)

    def _store(
        self, frame: PixelGrid, shape: shapely.Geometry, spare: Spare, **fields: object
    ) -> None:
        if (shape := shape & frame.outline).area == 0:
            self._pen.say("That holds none of the picture. Draw it again.")
        elif self._subtracts:
            self._pen.erase(frame, shape, self._pen.require_class())
        else:
            self._pen.add(frame, shape, spare, **fields)

    def reset(self) -> None:
        if self._pane is not None:
            self._pane.put(DRAFT)
        self._frame = self._pane = None
        self._points, self._subtracts = [], False


class _Sweep(PenTool):
    """One press, drag and release. A click is the shortest sweep."""

    def _show(self, pane: Pane) -> None:
        self._sketch(pane, Mark(self._path, dashed=True))

    def _apply(self, pane: Pane, frame: PixelGrid) -> None:
        raise NotImplementedError

    def grab(self, pane: Pane, point: Point) -> bool:
        self.reset()
        self._extend(pane, point)
        return bool(self._points)

    def drag(self, pane: Pane, point: Point) -> None:
        if self._has_moved(pane, point) and pane.frame == self._frame:
            self._points.append(point)
            self._show(pane)

    def drop(self, pane: Pane, point: Point) -> None:
        try:
            if self._points and self._frame is not None:
                self._points.append(point)
                self._apply(pane, self._frame)
        finally:
            self.reset()

    def click(self, pane: Pane, point: Point) -> None:
        if self.grab(pane, point):
            self.drop(pane, point)


class RoundTool(_Sweep):
    """Its ``radius`` is in screen pixels, so that zooming in makes it finer."""

    def __init__(self, pen: Pen, radius_px: int) -> None:
        super().__init__(pen)
        self.radius = Value(radius_px)
        self._pointer: Point | None = None
        self.radius.changed.connect(self._show_ring)

    def _show_ring(self) -> None:
        if self._pane is not None:
            self.hover(self._pane, self._pointer)

    def _covered(self, pane: Pane) -> shapely.Geometry:
        return pane.around(self._path, max(self.radius.value, _THINNEST_PX * pane.enlargement))

    def hover(self, pane: Pane, point: Point | None) -> None:
        self._pointer = point
        if not self._points:
            ring = [] if point is None else [pane.around(shapely.Point(point), self.radius.value)]
            self._sketch(pane, *(Mark(shape, self._colour, dashed=True) for shape in ring))

    def _show(self, pane: Pane) -> None:
        self._sketch(pane, Mark(self._covered(pane), self._colour, fill=0.35, width=1))


class Brush(RoundTool):
    hint = f"Paint a stroke on tissue that you are sure of. It need not reach the edge. {_PAN}"

    def grab(self, pane: Pane, point: Point) -> bool:
        self._pen.require_class()
        return super().grab(pane, point)

    def _apply(self, pane: Pane, frame: PixelGrid) -> None:
        self._store(frame, self._covered(pane), "none", strength="stroke")


class Eraser(RoundTool):
    hint = f"Rub out your regions, whatever their class. {_PAN}"

    @property
    def _colour(self) -> str:
        return "#ffffff"

    def _apply(self, pane: Pane, frame: PixelGrid) -> None:
        self._pen.erase(frame, self._covered(pane), None)


class Wand(Brush):
    hint = (
        "Sweep along the middle of a lesion, then over what was missed, or with Alt over what is "
        f"too much. {_PAN}"
    )

    def _done(self, frame: PixelGrid) -> shapely.Geometry:
        """Return what the sweep has no need to change."""
        selection = self._pen.selection
        own = shapely.union_all(
            [
                placed.outline
                for placed in regions_in(selection.state, frame)
                if placed.region.class_id == selection.tissue.value
                and placed.region.reader == selection.reader.value
                and (self._subtracts or placed.region.strength == "outline")
            ]
        )
        return frame.outline - own if self._subtracts else own

    def _grown(self, pane: Pane, frame: PixelGrid) -> shapely.Geometry:
        if (layer := pane.picture_at(self._points[0])) is None:
            return shapely.Polygon()
        to_frame = layer.to_frame(frame.shape)
        scale = np.hypot(*(matrix_of(pane.to_screen) @ to_frame)[:2, :2])
        path, done = (through(s, np.linalg.inv(to_frame)) for s in (self._path, self._done(frame)))
        return through(grow(layer.data, scale, path, self.radius.value, done), to_frame)

    def _show(self, pane: Pane) -> None:
        reach = Mark(self._covered(pane), self._colour, width=1, dashed=True)
        self._sketch(pane, reach, Mark(self._path, self._colour))

    def _apply(self, pane: Pane, frame: PixelGrid) -> None:
        self._store(frame, self._grown(pane, frame), "all")


class Splitter(_Sweep):
    hint = "Drag a line right across a region to cut it in two."

    def _apply(self, pane: Pane, frame: PixelGrid) -> None:
        with self._pen.drawing(frame, "Split a region") as drawing:
            pieces = drawing.split(self._path)
        self._pen.say(f"Split into {len(pieces)} regions. Ctrl+Z takes it back.")


class Merger(_Sweep):
    hint = "Drag from one region to others of its class to make them one."

    def _apply(self, pane: Pane, frame: PixelGrid) -> None:
        with self._pen.drawing(frame, "Merge regions") as drawing:
            merged = drawing.merge(shapely.Point(self._points[0]), self._path)
        self._pen.selection.region.set(merged.id)
        self._pen.say("Merged into one region. Ctrl+Z takes it back.")


def square_at(frame: PixelGrid, point: Point, method: Method) -> shapely.Geometry:
    """Return the method's window around a point, on whole pixels and moved inside the frame."""
    down, across = frame.pixel_um
    window = window_shape(method, (down, across) if down and across else None)
    room = np.array(frame.shape[::-1])
    size = np.minimum(window[::-1], room)
    corner = np.clip(np.round(np.add(point, 0.5) - size / 2), 0, room - size) - 0.5
    return shapely.box(*corner, *(corner + size))


class Square(PenTool):
    hint = "Click to label a square of the size that the method under Train reads at a time."

    def __init__(self, pen: Pen, method: Callable[[], Method]) -> None:
        super().__init__(pen)
        self._method = method

    def _outline(self, pane: Pane, point: Point | None) -> shapely.Geometry | None:
        if point is None or not (pane.frame and pane.layers and pane.frame.holds(point)):
            return None
        if pane.scan_frame and pane.to_scan and pane.from_scan:
            # On an aligned slide it is the scan's window, so that it is square where it is read.
            x, y = pane.to_scan(np.array([point]))[0]
            if pane.scan_frame.holds((x, y)):
                return carry(square_at(pane.scan_frame, (x, y), self._method()), pane.from_scan)
        return square_at(pane.frame, point, self._method())

    def hover(self, pane: Pane, point: Point | None) -> None:
        outline = self._outline(pane, point) if self._pen.selection.tissue.value else None
        marks = [] if outline is None else [Mark(outline, self._colour, width=1, dashed=True)]
        self._sketch(pane, *marks)

    def click(self, pane: Pane, point: Point) -> None:
        if pane.frame is None or (outline := self._outline(pane, point)) is None:
            return
        tissue = self._pen.require_class()
        if self._pen.subtracts(pane):
            self._pen.erase(pane.frame, outline, tissue)
            return
        with self._pen.drawing(pane.frame, f"Label {tissue.name}") as drawing:
            drawing.put(pane.frame.region(tissue.id, outline).but(strength="stroke"))


class Outliner(PenTool):
    hint = (
        "Click each corner and double-click the last, or hold the button and draw freehand. "
        "Delete takes back a corner, and Esc starts again."
    )
    _freehand = False

    def _add(self, pane: Pane, point: Point) -> None:
        self._pen.require_class()
        self._extend(pane, point)
        self._show()

    def _show(self, *next_point: Point) -> None:
        if self._pane is not None:
            points = [*self._points, *next_point]
            marks = [Mark(shapely.LineString(points), self._colour)] if len(points) > 1 else []
            marks += [Mark(shapely.Point(points[0]), self._colour)] if points else []
            self._sketch(self._pane, *marks)

    def click(self, pane: Pane, point: Point) -> None:
        closing = pane is self._pane and pane.near(point, np.array(self._points[:1])) is not None
        if closing and len(self._points) >= 3:
            self.finish()
        else:
            self._add(pane, point)

    def double_click(self, pane: Pane, point: Point) -> None:
        self.finish()

    def hover(self, pane: Pane, point: Point | None) -> None:
        if pane is self._pane and self._points:
            self._show(*([] if point is None else [point]))

    def grab(self, pane: Pane, point: Point) -> bool:
        self._add(pane, point)
        self._freehand = len(self._points) == 1
        return True

    def drag(self, pane: Pane, point: Point) -> None:
        if self._has_moved(pane, point):
            self._add(pane, point)

    def drop(self, pane: Pane, point: Point) -> None:
        if self._freehand:
            self.finish()

    def delete(self) -> bool:
        if not self._points:
            return False
        self._points.pop()
        self._show()
        return True

    def finish(self) -> None:
        if self._frame is None or len(self._points) < 3:
            return
        drawn = shapely.Polygon(self._points)
        outline = (
            clean_outline(drawn) if drawn.convex_hull.area >= _LEAST_AREA else shapely.Polygon()
        )
        # If the study refuses it, the outline stays on the pane for another try.
        self._store(self._frame, outline, "islands")
        self.reset()


def _to_own_frame(state: State, region: Region, frame: PixelGrid, points: Floats) -> Floats:
    """Carry points from a pane's frame to the one that a region was drawn in."""
    if region.plane is frame.plane:
        return points
    slide_id, scan_id = region.slide_id or frame.slide_id, region.scan_id or frame.scan_id
    bscan = frame.bscan if region.slide_id else region.bscan
    for fit in state.alignments_of(scan_id or 0):
        if (fit.slide_id, fit.bscan) == (slide_id, bscan) and fit.usable and fit.transform:
            return (fit.transform.to_slide if region.slide_id else fit.transform.to_scan)(points)
    raise OctclfError("The slide is no longer aligned. Move the region where it was drawn.")


def _corners(placed: PlacedRegion, frame: PixelGrid) -> Floats:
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


class Select(PenTool):
    hint = (
        "Click a region to select it. Drag it or a corner to move it, pick a class to relabel it, "
        "or press Delete."
    )

    def __init__(self, pen: Pen, pictures: PaneGroup) -> None:
        super().__init__(pen)
        self._pictures, self._selection = pictures, pen.selection
        self._hold: _Hold | None = None
        for signal in (self._selection.region.changed, self._selection.state_changed):
            signal.connect(self._show_corners)
        pictures.tool.changed.connect(self._show_corners)
        pictures.each_pane(lambda pane: pane.frame_changed.connect(self._show_corners))

    def _selected(self, frame: PixelGrid) -> PlacedRegion | None:
        regions = regions_in(self._selection.state, frame)
        return next((p for p in regions if p.region.id == self._selection.region.value), None)

    def _under(self, frame: PixelGrid, point: Point) -> PlacedRegion | None:
        regions, reader = regions_in(self._selection.state, frame), self._selection.reader.value
        hit = [placed for placed in regions if shapely.intersects_xy(placed.outline, *point)]
        return min(hit, key=lambda p: (p.region.reader != reader, p.outline.area), default=None)

    def _show_corners(self) -> None:
        for pane in self._pictures.panes:
            frame = pane.frame if self._pictures.tool.value is self else None
            placed = frame and self._selected(frame)
            corners = _corners(placed, frame) if placed and frame else ()
            pane.put("corners", marks=[Mark(shapely.MultiPoint(corners))] if len(corners) else [])

    def click(self, pane: Pane, point: Point) -> None:
        placed = pane.frame and self._under(pane.frame, point)
        self._selection.region.set(placed.region.id if placed else None)

    def grab(self, pane: Pane, point: Point) -> bool:
        if (frame := pane.frame) is None:
            return False
        if (selected := self._selected(frame)) is not None:
            corners = _corners(selected, frame)
            if (index := pane.near(point, corners)) is not None:
                self._hold = _Hold(selected, point, corners[index])
                return True
        placed = self._under(frame, point)
        # A drag on a label that fills the view is meant to pan.
        seen = (pane.field & frame.outline).area
        if placed is None or (placed.outline.envelope & pane.field).area > 0.95 * seen:
            return False
        self._selection.region.set(placed.region.id)
        self._hold = _Hold(placed, point, None)
        return True

    def drag(self, pane: Pane, point: Point) -> None:
        if (hold := self._hold) is not None:
            outline = hold.moved(hold.placed.outline, np.subtract(point, hold.start))
            self._sketch(pane, Mark(outline, width=1, dashed=True))

    def drop(self, pane: Pane, point: Point) -> None:
        hold, frame, state = self._hold, pane.frame, self._selection.state
        self.reset()
        if hold is None or frame is None or hold.placed.region.id not in state.regions:
            return
        shown = hold.moved(hold.placed.outline, np.subtract(point, hold.start))
        if not shown.envelope.intersects(frame.outline):
            self._pen.say("A region cannot be moved off the picture. Delete it instead.")
            return
        region = state.regions[hold.placed.region.id]
        start, end = _to_own_frame(state, region, frame, np.array([hold.start, point]))
        self._pen.change(region, "Move a region", outline=hold.moved(region.outline, end - start))

    def reset(self) -> None:
        super().reset()
        self._hold = None
