"""Annotation files: QuPath's GeoJSON, LabelMe, ImageJ's ROIs, ImageScope's XML and label masks."""

import gzip
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path, PurePath
from typing import Any
from zipfile import ZipFile

import numpy as np
import shapely
import tifffile
from defusedxml import ElementTree
from PIL import Image
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi
from shapely.geometry import mapping, shape

from napari_octclf.core.arrays import Array, Mask
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.files import writing
from napari_octclf.io.annotations import (
    Annotation,
    AnnotationFile,
    Parsed,
    drawn,
    ellipse,
    enclosed,
)
from napari_octclf.io.stored import check_unpacked, reading

# What QuPath's own analysis adds in its thousands. Nobody drew these.
_COMPUTED = (
    *("cell", "detection", "tile", "tmaCore", "tma_core"),
    *("PathCellObject", "PathDetectionObject", "PathTileObject", "TMACoreObject"),
)
# QuPath gives each object a UUID or, before version 0.4, the name of its kind.
_QUPATH_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|PathAnnotationObject")


def parse_json(content: bytes) -> list[Parsed]:
    """Read a feature collection, a bare list, one feature, or LabelMe's shapes."""
    document = json.loads(content)
    if isinstance(document, dict) and "shapes" in document and "imagePath" in document:
        return [_labelme_shape(item) for item in document["shapes"]]
    features = document.get("features", [document]) if isinstance(document, dict) else document
    if not isinstance(features, list) or not all(map(_is_feature, features)):
        raise OctclfError(
            "It is sound JSON, but not a format that we read. Export the regions as GeoJSON from "
            "QuPath, or as a label mask."
        )
    found = [item for feature in features for item in _family(feature)]
    if all(isinstance(item, str) or item.page is None for item in found):
        return found
    # QuPath names the plane of every object but those on a stack's first slice.
    return [a if isinstance(a, str) else replace(a, page=a.page or 0) for a in found]


def _is_feature(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    geometry = item.get("geometry", item) or {}
    is_shape = "type" in geometry and ("coordinates" in geometry or "geometries" in geometry)
    return is_shape or item.get("type") == "Feature"


def _family(feature: dict[str, Any]) -> Iterator[Parsed]:
    """Yield an object and all those that the hierarchy puts inside it."""
    properties = feature.get("properties") or {}
    kind = properties.get("objectType") or properties.get("object_type") or feature.get("id")
    geometry = feature.get("geometry", None if feature.get("type") == "Feature" else feature)
    if kind in _COMPUTED:
        yield "computed by QuPath, such as cells and tiles"
    elif geometry is not None:
        tissue = properties.get("classification") or {}
        tissue = {"name": tissue} if isinstance(tissue, str) else tissue
        label = tissue.get("name") or ": ".join(tissue.get("names", ()))
        plane = geometry.get("plane")
        page = (plane.get("z") or plane.get("t") or 0) if plane else None
        item = drawn(
            shape(geometry), label, _colour(tissue), name=properties.get("name"), page=page
        )
        by_qupath = bool(kind and _QUPATH_ID.fullmatch(str(feature.get("id"))))
        yield item if isinstance(item, str) else replace(item, maybe_first_page=by_qupath)
    for child in properties.get("childObjects") or feature.get("childObjects") or ():
        yield from _family(child)


def _labelme_shape(item: dict[str, Any]) -> Parsed:
    points, kind = np.array(item["points"], float), item.get("shape_type") or "polygon"
    if kind == "circle":
        radius = np.linalg.norm(points[1] - points[0])
        return drawn(ellipse(*(points[0] - radius), *(points[0] + radius)), item["label"])
    makers = {
        "polygon": enclosed,
        "rectangle": lambda corners: shapely.MultiPoint(corners).envelope,
        **dict.fromkeys(("line", "linestrip"), shapely.LineString),
        **dict.fromkeys(("point", "points"), shapely.MultiPoint),
    }
    return drawn(makers[kind](points), item["label"]) if kind in makers else f"of the kind '{kind}'"


def _colour(tissue: dict[str, Any]) -> str | None:
    value = tissue.get("color", tissue.get("colorRGB"))
    if isinstance(value, list):
        red, green, blue = (int(float(level)) for level in value[:3])
        return f"#{bytes((red, green, blue)).hex()}"
    return f"#{value & 0xFFFFFF:06x}" if isinstance(value, int) else None


def write_geojson(path: Path, annotations: Iterable[Annotation], kind: str = "regions") -> None:
    """Write outlines as annotations that QuPath imports with their classes and colours."""
    collection = {"type": "FeatureCollection", "features": [_feature(a) for a in annotations]}
    with writing(path, kind) as draft:
        draft.write_text(json.dumps(collection, allow_nan=False), encoding="utf-8")


def _feature(annotation: Annotation) -> dict[str, Any]:
    properties: dict[str, Any] = {"objectType": "annotation"}
    if annotation.label is not None:
        properties["classification"] = {"name": annotation.label}
        if annotation.colour is not None:
            properties["classification"]["color"] = list(bytes.fromhex(annotation.colour[1:]))
    if annotation.name is not None:
        properties["name"] = annotation.name
    if annotation.measurements:
        properties["measurements"] = annotation.measurements
    outline = shapely.transform(annotation.outline, lambda points: points + 0.5)
    return {"type": "Feature", "geometry": mapping(outline), "properties": properties}


_RINGS = (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED)
_LINES = (ROI_TYPE.LINE, ROI_TYPE.POLYLINE, ROI_TYPE.FREELINE)
_REMARKS = (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE, ROI_SUBTYPE.ARROW)
# The ROI Manager names an ROI after its slice, if it has one, and its row and column.
_POSITION = re.compile(r"(?:(\d{4,})-)?\d{4,}-\d{4,}(?:-\d{1,3})?")
_GRADED = re.compile(r"(IN|(?i:cin|grade|gleason|stage|type|score))$")
# How many points follow each command of a Java path: move, line, two kinds of curve, and close.
_PATH_POINTS = (1, 1, 2, 3, 0)
_CURVE_STEPS = 16


def parse_rois(files: Mapping[str, bytes]) -> list[Parsed]:
    """Read the ROIs of one set, given by their file names."""
    rois = [ImagejRoi.frombytes(content) for content in files.values()]
    stems = [PurePath(name).stem for name in files]
    names = [
        roi.name or (stem if len(rois) > 1 else "") for roi, stem in zip(rois, stems, strict=True)
    ]
    return list(map(_annotation, rois, _without_counters(names), stems))


def _without_counters(names: Sequence[str]) -> list[str]:
    """Undo the ROI Manager's "tumour", "tumour-1", "tumour-2", and keep "CIN-1" and "CIN-3"."""
    counters: dict[str, dict[str, int]] = {name: {} for name in names}
    for name in names:
        if (match := re.fullmatch(r"(.+)-(\d+)", name)) and match[1] in counters:
            counters[match[1]][name] = int(match[2])
    plain = {
        name: base
        for base, numbered in counters.items()
        if sorted(numbered.values()) == [*range(1, len(numbered) + 1)] and not _GRADED.search(base)
        for name in numbered
    }
    return [plain.get(name, name) for name in names]


def _annotation(roi: ImagejRoi, label: str, stem: str) -> Parsed:
    geometry = None if roi.subtype in _REMARKS else _geometry(roi)
    if geometry is None:
        return "drawn as text, arrows, angles or pictures"
    position = _POSITION.fullmatch(label)
    number = max(roi.z_position, roi.t_position) or roi.position
    if not number and position and position[1]:
        number = int(position[1])
    return drawn(
        geometry,
        None if position else label,
        roi.hexcolor(roi.stroke_color) or roi.hexcolor(roi.fill_color),
        name=None if _POSITION.fullmatch(stem) else stem,
        page=number - 1 if number > 0 else None,
        width_px=roi.stroke_width if roi.roitype in _LINES else 0,
    )


def _geometry(roi: ImagejRoi) -> shapely.Geometry | None:
    if roi.multi_coordinates is not None:
        # A composite ROI is filled by the even-odd rule, so a ring within a ring is a hole.
        rings = map(enclosed, _path_rings(roi.multi_coordinates))
        return reduce(shapely.symmetric_difference, rings, shapely.Polygon())
    # Whole numbers are kept in 16 bits, so a box that seems wholly off the picture is far into it.
    wrap = 2**16 * (np.array([roi.right, roi.bottom]) < 0)
    if roi.roitype in (ROI_TYPE.RECT, ROI_TYPE.OVAL):
        corners = np.array([[roi.left, roi.top], [roi.right, roi.bottom]]) + wrap
        if roi.subpixelrect:
            corners = np.cumsum([[roi.xd, roi.yd], [roi.widthd, roi.heightd]], axis=0)
        if roi.roitype == ROI_TYPE.OVAL:
            return ellipse(*corners.ravel())
        return _rounded(corners, roi.rounded_rect_arc_size)
    points = np.array(roi.coordinates(), float)
    if roi.integer_coordinates is not None and roi.subpixel_coordinates is None:
        points += wrap
    if roi.options & ROI_OPTIONS.SPLINE_FIT and len(points) > 2:
        points = _spline(points, closed=roi.roitype in _RINGS)
    if roi.roitype in _RINGS:
        return enclosed(points)
    # ImageJ counts lines and points from the first pixel's centre, and areas from its corner.
    if roi.roitype in _LINES and len(points) > 1:
        return shapely.LineString(points + 0.5)
    return shapely.MultiPoint(points + 0.5) if roi.roitype == ROI_TYPE.POINT else None


def _rounded(corners: Array, diameter: int) -> shapely.Geometry:
    if diameter <= 0:
        return shapely.box(*corners.ravel())
    size = np.minimum(diameter, corners[1] - corners[0])
    lefts, tops = np.array([corners[0], corners[1] - size]).T
    arcs = [ellipse(x, y, x + size[0], y + size[1]) for x in lefts for y in tops]
    return shapely.GeometryCollection(arcs).convex_hull


def _spline(points: Array, closed: bool) -> Array:
    """Return ImageJ's Fit Spline: a cubic whose knots lie the root of each side's length apart."""
    from scipy.interpolate import CubicSpline

    points = np.vstack([points, points[:1]]) if closed else points
    sides = np.sqrt(np.hypot(*np.diff(points, axis=0).T)).clip(1e-3)
    knots = np.append(0, np.cumsum(sides))
    curve = CubicSpline(knots, points, bc_type="periodic" if closed else "natural")
    fine: Array = curve(np.linspace(0, knots[-1], _CURVE_STEPS * len(points), endpoint=not closed))
    return fine


def _path_rings(path: Array) -> Iterator[Array]:
    """Yield the rings of a Java path, with its Bézier curves made of short sides."""
    ring: list[Array] = []
    at, t = 0, np.linspace(0, 1, _CURVE_STEPS + 1)[1:, None]
    while at < len(path):
        command = int(path[at])
        count = _PATH_POINTS[command]
        points: Any = path[at + 1 : at + 1 + 2 * count].reshape(count, 2).astype(float)
        at += 1 + 2 * count
        if command == 0 and ring:
            yield np.array(ring)
            ring = []
        if count > 1:
            points = sum(
                math.comb(count, k) * t**k * (1 - t) ** (count - k) * control
                for k, control in enumerate([ring[-1], *points])
            )
        ring.extend(points)
    yield np.array(ring)


_RECTANGLE, _ELLIPSE = "1", "2"
_ARROW_RULER_COUNTER = ("3", "4", "5")
_UNNAMED = re.compile(r"(description|layer|annotation)?[\s\d]*", re.IGNORECASE)


def parse_imagescope(content: bytes) -> list[Parsed]:
    """Read every layer's regions."""
    root = ElementTree.fromstring(content)
    if root.tag != "Annotations":
        raise OctclfError(
            "It is sound XML, but not a format that we read: it is not ImageScope's. Export the "
            "regions as GeoJSON."
        )
    return [annotation for layer in root.iterfind("Annotation") for annotation in _layer(layer)]


def _layer(layer: Any) -> list[Parsed]:
    regions = layer.findall("Regions/Region")
    holes = [_shape(region) for region in regions if region.get("NegativeROA") == "1"]
    # Windows packs a colour with red in the lowest byte.
    packed = layer.get("LineColor")
    colour = f"#{(int(packed) & 0xFFFFFF).to_bytes(3, 'little').hex()}" if packed else None
    found: list[Parsed] = []
    for region in regions:
        if region.get("Type") in _ARROW_RULER_COUNTER:
            found.append("drawn as arrows, rulers or counters")
        elif region.get("NegativeROA") != "1":
            outline = _shape(region)
            # A region drawn inside a hole is an island, which that hole must not erase.
            for hole in holes:
                outline = outline if hole.contains(outline) else outline.difference(hole)
            label = _name(layer) or region.get("Text") or _name(region)
            found.append(drawn(outline, label, colour, name=layer.get("Name")))
    return found


def _name(element: Any) -> str | None:
    """Return the first name that someone typed, passing over ImageScope's own."""
    names = [element.get("Name")]
    for attribute in element.iterfind("Attributes/Attribute"):
        names += [attribute.get("Value"), attribute.get("Name")]
    return next((name for name in names if name and not _UNNAMED.fullmatch(name)), None)


def _shape(region: Any) -> shapely.Geometry:
    vertices = region.iterfind("Vertices/Vertex")
    # ImageScope writes numbers in the computer's own locale.
    points = np.array([[float(v.attrib[a].replace(",", ".")) for a in "XY"] for v in vertices])
    if not np.isfinite(points).all():
        raise ValueError("a point is not a number")
    kind = region.get("Type")
    if len(points) == 2 and kind == _ELLIPSE:
        return ellipse(*points.min(axis=0), *points.max(axis=0))
    if len(points) == 2 and kind == _RECTANGLE:
        return shapely.box(*points.min(axis=0), *points.max(axis=0))
    if len(points) < 3:
        return shapely.Polygon()
    return shapely.make_valid(shapely.Polygon(points), method="structure", keep_collapsed=False)


__all__ = ["ANNOTATION_SUFFIXES", "AnnotationFile", "read_annotation_file", "read_annotations"]

MAX_BYTES = 512 * 2**20
_PARSERS = {".geojson": parse_json, ".json": parse_json, ".xml": parse_imagescope}
_MASK_SUFFIXES = (".png", ".tif", ".tiff", ".bmp")
ANNOTATION_SUFFIXES = (*_PARSERS, ".roi", ".zip", ".gz", *_MASK_SUFFIXES)
_MAX_MASK_VALUES = 32
_MAX_MASK_RUNS = 200_000
_KINDS = (
    "Export the regions as QuPath GeoJSON (also zipped), ImageScope XML, ImageJ ROIs (.roi, .zip) "
    "or a label mask (PNG or TIFF)."
)


def read_annotation_file(path: Path, may_be_empty: bool = False) -> AnnotationFile:
    """Read a file's regions, in its own pixels. (0, 0) is the first pixel's centre."""
    if path.suffix.lower() not in ANNOTATION_SUFFIXES:
        raise OctclfError(f"{path} is not an annotation file that can be read. {_KINDS}")
    with reading(path):
        if path.stat().st_size > MAX_BYTES:
            raise OctclfError(
                f"{path} is larger than {MAX_BYTES // 2**20} MB. Export only the annotations."
            )
        if path.suffix.lower() in _MASK_SUFFIXES:
            found, shape = _mask_regions(path)
        else:
            found, shape = _parse(path, _members(path)), None
    if may_be_empty and not found:
        return AnnotationFile([], {}, path.name, shape)
    return AnnotationFile([], {}, path.name, shape).keeping(
        found, f"It holds no outlines, lines or points that can be used. {_KINDS}"
    )


def read_annotations(path: Path) -> list[Annotation]:
    """Return only the regions of ``read_annotation_file``."""
    return read_annotation_file(path).annotations


def _members(path: Path) -> dict[str, bytes]:
    """Return the content of a file, or of the annotation files packed in it, by name."""
    if path.suffix.lower() == ".gz":
        with gzip.open(path) as stream:
            content = stream.read(MAX_BYTES + 1)
        check_unpacked(path, len(content), MAX_BYTES)
        return {path.stem: content}
    if path.suffix.lower() != ".zip":
        return {path.name: path.read_bytes()}
    with ZipFile(path) as archive:
        members = [
            member
            for member in archive.infolist()
            if member.filename.lower().endswith((*_PARSERS, ".roi"))
            and "__MACOSX" not in member.filename
        ]
        check_unpacked(path, sum(member.file_size for member in members), MAX_BYTES)
        return {member.filename: archive.read(member) for member in members}


def _parse(path: Path, members: Mapping[str, bytes]) -> list[Parsed]:
    rois = {name: content for name, content in members.items() if name.lower().endswith(".roi")}
    others = [name for name in members if name not in rois]
    if len(others) > 1:
        raise OctclfError(
            f"{path} holds {len(others)} annotation files, such as {others[0]} and {others[1]}, "
            "which may belong to different pictures. Unpack it, and choose one."
        )
    try:
        return parse_rois(rois) + [
            item
            for name in others
            for item in _PARSERS.get(Path(name).suffix.lower(), parse_json)(members[name])
        ]
    except OctclfError as error:
        raise OctclfError(f"{path}: {error}") from error


def _mask_values(path: Path) -> tuple[Array, bool]:
    """Return a mask's numbers, or its colours packed into numbers, and whether they are colours."""
    if path.suffix.lower() in (".tif", ".tiff"):
        with tifffile.TiffFile(path) as tiff:
            series = tiff.series[0]
            check_unpacked(path, series.size, 4 * MAX_BYTES)
            values = series.asarray()
            if colour := "S" in series.axes:
                values = np.moveaxis(values, series.axes.index("S"), -1)
    else:
        with Image.open(path) as image:
            colour = len(image.getbands()) > 1
            values = np.asarray(image.convert("RGBA") if colour else image)
    if not colour:
        return values, False
    if values.shape[-1] in (2, 4):
        values = values[..., :-1] * (values[..., -1:] > 0)
    if (values == values[..., :1]).all():
        return values[..., 0], False
    packed = values.astype(np.uint32) @ np.array([2**16, 2**8, 1], np.uint32)
    # Colours are painted on black or, failing that, on white.
    return (packed if (packed == 0).any() else packed * (packed != 0xFFFFFF)), True


def _mask_regions(path: Path) -> tuple[list[Parsed], tuple[int, ...]]:
    """Make a region of each patch of one value. 0 is unlabelled, and a stack has a page a slice."""
    values, coloured = _mask_values(path)
    changes = values[..., 1:] != values[..., :-1]
    levels = np.union1d(values[..., 1:][changes], values[..., 0])
    if values.ndim > 3 or len(levels) > _MAX_MASK_VALUES or (levels % 1 != 0).any():
        raise OctclfError(
            f"{path} is no label mask: it has {len(levels)} different values in {values.ndim} "
            f"dimensions. Save a picture or stack with one whole number or colour for each of up "
            f"to {_MAX_MASK_VALUES} classes, without smoothing or JPEG compression."
        )
    if changes.sum() > 2 * _MAX_MASK_RUNS:
        raise OctclfError(f"{path} has too many specks to make regions of. Smooth or reduce it.")
    levels, found = levels[levels != 0], []
    for level in levels:
        colour = f"#{int(level):06x}" if coloured else None
        name = f"Label {colour or int(level)}"
        # A mask of one value only says where, so the label that comes with it says what.
        label = name if len(levels) > 1 else None
        for page, plane in enumerate(values) if values.ndim == 3 else [(None, values)]:
            patches = _patches(plane == level)
            found += [drawn(patch, label, colour, name=name, page=page) for patch in patches]
    return found, values.shape


def _patches(mask: Mask) -> Iterator[shapely.Geometry]:
    """Yield the outline of each connected patch, along the edges of its pixels."""
    rows, columns = np.nonzero(np.diff(mask, axis=1, prepend=False, append=False))
    runs = shapely.box(columns[::2], rows[::2], columns[1::2], rows[::2] + 1)
    yield from shapely.get_parts(shapely.simplify(shapely.union_all(runs), 0))
