"""One outline of an annotation file."""

from dataclasses import dataclass, field

import shapely

from napari_octclf.core.geometry import clean_outline

MAX_BYTES = 512 * 2**20


@dataclass(frozen=True)
class Annotation:
    """An outline, with its class and its ``#rrggbb`` colour where the file has them.

    ``name`` and ``measurements`` are written for QuPath to show, and are not read.
    """

    outline: shapely.Geometry
    label: str | None = None
    colour: str | None = None
    name: str | None = None
    measurements: dict[str, float] = field(default_factory=dict)


def from_corner_frame(
    geometry: shapely.Geometry, label: str | None, colour: str | None
) -> Annotation | None:
    """Make an annotation of a shape whose (0, 0) is the first pixel's corner, if it has an area."""
    if geometry.convex_hull.area == 0 or shapely.get_dimensions(geometry) < 2:
        return None
    outline = clean_outline(shapely.transform(geometry, lambda points: points - 0.5))
    return Annotation(outline, (label or "").strip() or None, colour)
