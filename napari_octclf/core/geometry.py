"""What a person draws: outlines, and corrections to the surface and the tissue mask.

Points are (x, y) in pixels, and (0, 0) is the first pixel's centre.
"""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
import shapely
from pydantic import PlainSerializer, PlainValidator, PositiveFloat

from napari_octclf.core.arrays import Floats, Mask
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.records import Record


def clean_outline(geometry: shapely.Geometry) -> shapely.Geometry:
    """Return the valid polygons of a geometry, such as a hand-drawn line that crosses itself."""
    if not np.isfinite(shapely.get_coordinates(geometry)).all():
        raise OctclfError("An outline has a point that is not a number. Draw or export it again.")
    if not geometry.is_valid:
        geometry = shapely.make_valid(geometry, method="structure", keep_collapsed=False)
    if geometry.geom_type == "GeometryCollection":
        geometry = shapely.union_all([part for part in geometry.geoms if part.area > 0])
    if geometry.area == 0:
        raise OctclfError("This outline encloses nothing. Draw at least three points off a line.")
    return shapely.force_2d(geometry)


def move_shape(shape: shapely.Geometry, move: Callable[[Floats], Floats]) -> shapely.Geometry:
    """Move a shape's points, each once: a matrix product may round a ring's two ends apart."""

    def once(points: Floats) -> Floats:
        _, first, back = np.unique(points[:, 0] + 1j * points[:, 1], True, True)
        return move(points[first])[back]

    return shapely.transform(shape, once)


def _revive(value: Any) -> shapely.Geometry:
    return shapely.from_wkb(value) if isinstance(value, str) else clean_outline(value)


# A polygon or multipolygon, holes allowed. It is stored as hexadecimal WKB, which is exact.
Outline = Annotated[
    Any,
    PlainValidator(_revive),
    PlainSerializer(lambda geometry: geometry.wkb_hex, when_used="json"),
]


def whole_plane(shape: tuple[int, int]) -> shapely.Geometry:
    """Return the outline of a whole (rows, columns) picture."""
    return shapely.box(-0.5, -0.5, shape[1] - 0.5, shape[0] - 0.5)


def pixel_box(outline: shapely.Geometry, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """Return the (row, column) slices of the pixels within an outline's bounds; maybe empty."""
    left, top, right, bottom = outline.bounds

    def span(low: float, high: float, length: int) -> slice:
        start = int(np.clip(np.ceil(low), 0, length))
        return slice(start, int(np.clip(np.floor(high) + 1, start, length)))

    return span(top, bottom, shape[0]), span(left, right, shape[1])


def rasterise(outline: shapely.Geometry, box: tuple[slice, slice]) -> Mask:
    """Return which pixels of a box have their centre inside the outline.

    A centre on the left or top edge is inside and one on the right or bottom edge is not, so that
    neighbouring regions share no pixel.
    """
    rows, columns = box
    crossings = np.zeros((rows.stop - rows.start, columns.stop - columns.start + 1), np.uint8)
    points, ring = shapely.get_coordinates(
        shapely.get_rings(shapely.get_parts(outline)), return_index=True
    )
    edges = np.flatnonzero(ring[1:] == ring[:-1])
    (x0, y0), (x1, y1) = points[edges].T, points[edges + 1].T
    first, last = np.ceil(np.sort([y0, y1], axis=0)).clip(rows.start, rows.stop).astype(int)
    count = last - first
    edge = np.repeat(np.arange(len(edges)), count)
    row = first[edge] + np.arange(len(edge)) - np.repeat(np.cumsum(count) - count, count)
    x = x0[edge] + (row - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
    column = np.ceil(x).clip(columns.start, columns.stop).astype(int)
    np.bitwise_xor.at(crossings, (row - rows.start, column - columns.start), 1)
    inside: Mask = np.bitwise_xor.accumulate(crossings, axis=1)[:, :-1].astype(bool)
    return inside


class SurfacePoint(Record):
    """A point that the tissue surface must pass through."""

    y: int
    x: float
    z: float


class BrushStroke(Record):
    """A stroke through (x, y) points that paints tissue in or out. On a single B-scan, y is z."""

    points: tuple[tuple[float, float], ...]
    radius: PositiveFloat
    tissue: bool


class Corrections(Record):
    """Everything corrected on one scan. Later strokes cover earlier ones."""

    surface: tuple[SurfacePoint, ...] = ()
    strokes: tuple[BrushStroke, ...] = ()
