"""Aperio ImageScope's XML, in which a layer is a class."""

from typing import Any

import numpy as np
import shapely
from defusedxml import ElementTree
from shapely import affinity

from napari_octclf.core.errors import OctclfError
from napari_octclf.io.annotations.annotation import Annotation, from_corner_frame

_RECTANGLE, _ELLIPSE = "1", "2"
_ARROW_RULER_COUNTER = ("3", "4", "5")


def parse_imagescope(content: bytes) -> list[Annotation | None]:
    """Read every layer's regions. ``None`` stands for one left out."""
    root = ElementTree.fromstring(content)
    if root.tag != "Annotations":
        raise OctclfError("It is XML, but not ImageScope's. Export the regions as GeoJSON.")
    return [annotation for layer in root.iterfind("Annotation") for annotation in _layer(layer)]


def _layer(layer: Any) -> list[Annotation | None]:
    regions = layer.findall("Regions/Region")
    holes = [_shape(region) for region in regions if region.get("NegativeROA") == "1"]
    # Windows packs a colour with red in the lowest byte.
    packed = layer.get("LineColor")
    colour = f"#{(int(packed) & 0xFFFFFF).to_bytes(3, 'little').hex()}" if packed else None
    annotations = []
    for region in regions:
        if region.get("NegativeROA") != "1":
            outline = _shape(region)
            # A region drawn inside a hole is an island, which that hole must not erase.
            cut = shapely.union_all([hole for hole in holes if not hole.contains(outline)])
            label = _name(layer) or region.get("Text") or _name(region)
            annotations.append(from_corner_frame(outline.difference(cut), label, colour))
    return annotations


def _name(element: Any) -> str | None:
    names = [element.get("Name")]
    for attribute in element.iterfind("Attributes/Attribute"):
        name = attribute.get("Name", "")
        is_placeholder = name == "Description" or name.isdigit()
        names += [attribute.get("Value"), None if is_placeholder else name]
    return next((name for name in names if name and name.strip()), None)


def _shape(region: Any) -> shapely.Geometry:
    vertices = region.iterfind("Vertices/Vertex")
    # ImageScope writes numbers in the computer's own locale.
    points = np.array([[float(v.attrib[a].replace(",", ".")) for a in "XY"] for v in vertices])
    if not np.isfinite(points).all():
        raise ValueError("a point is not a number")
    kind = region.get("Type")
    if len(points) == 2 and kind == _ELLIPSE:
        circle = shapely.Point(points.mean(axis=0)).buffer(1.0)
        return affinity.scale(circle, *np.ptp(points, axis=0) / 2)
    if len(points) == 2 and kind == _RECTANGLE:
        return shapely.box(*points.min(axis=0), *points.max(axis=0))
    if len(points) < 3 or kind in _ARROW_RULER_COUNTER:
        return shapely.Polygon()
    return shapely.make_valid(shapely.Polygon(points), method="structure", keep_collapsed=False)
