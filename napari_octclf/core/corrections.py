"""A person's corrections to what was detected on a scan, in the scan's pixels."""

from pydantic import PositiveFloat

from napari_octclf.core.records import Record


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
