"""The regions of an annotation file, and their way onto a scan or slide."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import shapely

from napari_octclf.core.arrays import Array
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.geometry import clean_outline, whole_plane
from napari_octclf.core.scan import Plane, ScanKind, plane_shape
from napari_octclf.io.stored import sized

_STROKE_PX = 3.0
# A stroke on a slide must still cover pixels of the scan, which are some forty times as wide.
_SLIDE_STROKE_UM = 30.0
_NO_DIAGNOSIS = (
    *("", "n/a", "na", "n.a", "nan", "null", "none", "missing", "pending", "tbd", "unknown"),
    *("not known", "not available", "not applicable", "unclassified", "unlabelled", "unlabeled"),
    *("not assessed", "not done", "not recorded", "not stated", "not given", "tbc", "unk", "n/k"),
    *("ref!", "value!", "no call", "subtype uncertain"),
)
# In the name of each exported region that no person drew.
PREDICTED = "model-predicted"


@dataclass(frozen=True)
class Annotation:
    """A region, with its class and its ``#rrggbb`` colour where the file has them.

    Attributes
    ----------
    name
        What else the file calls it. It stands in for the class where nothing else gives one.
    measurements
        Written for QuPath to show, and not read.
    strength
        A line or point is a stroke, and its outline is a thin band around it.
    page
        The slice of a stack that it was drawn on, from 0.
    maybe_first_page
        It comes from QuPath, which names no slice both on a picture and on a stack's first.
    bscan
        Once it is on a scan, the B-scan that it lies in; ``None`` en face.
    """

    outline: shapely.Geometry
    label: str | None = None
    colour: str | None = None
    name: str | None = None
    measurements: dict[str, float] = field(default_factory=dict)
    strength: Literal["outline", "stroke"] = "outline"
    page: int | None = None
    maybe_first_page: bool = False
    bscan: int | None = None


# A region, or the reason why one was left out, worded to follow a number.
Parsed = Annotation | str


def is_diagnosis(name: str) -> bool:
    """Whether a name is of a tissue. QuPath marks the classes that are not with a star."""
    plain = " ".join(name.casefold().replace("_", " ").split()).strip("#?-–—.() ")
    return plain not in _NO_DIAGNOSIS and not plain.endswith("*")


def drawn(
    geometry: shapely.Geometry,
    label: str | None,
    colour: str | None = None,
    *,
    name: str | None = None,
    page: int | None = None,
    width_px: float = 0,
) -> Parsed:
    """Make a region of an area, line or point whose (0, 0) is the first pixel's corner."""
    label = (label or "").strip() or None
    if label is not None and label.casefold() == "ignore*":
        label, colour = "Exclude", None
    elif label is not None and not is_diagnosis(label):
        return f"marked '{label}', which is no diagnosis"
    if not np.isfinite(shapely.get_coordinates(geometry)).all():
        raise OctclfError("An outline has a point that is not a number. Export it again.")
    geometry = shapely.transform(geometry, lambda points: points - 0.5)
    if not geometry.is_empty and shapely.get_dimensions(geometry) < 2:
        band = geometry.buffer(max(width_px, _STROKE_PX) / 2, quad_segs=4)
        return Annotation(band, label, colour, name, strength="stroke", page=page)
    if shapely.make_valid(geometry).area == 0:
        return "enclosing nothing"
    return Annotation(clean_outline(geometry), label, colour, name, page=page)


def enclosed(points: Array) -> shapely.Geometry:
    """Return what a ring encloses by the even-odd rule, which the drawing programs fill by."""
    if len(points) < 3:
        return shapely.Polygon()
    parts = shapely.get_parts(shapely.make_valid(shapely.Polygon(points)))
    return shapely.union_all([shapely.Polygon(), *(part for part in parts if part.area > 0)])


def ellipse(left: float, top: float, right: float, bottom: float) -> shapely.Geometry:
    radii = np.array([right - left, bottom - top]) / 2
    circle = shapely.Point(1, 1).buffer(1, quad_segs=32)
    return shapely.transform(circle, lambda points: points * radii + (left, top))


@dataclass(frozen=True)
class AnnotationFile:
    """A file's regions, and how many were left out for each reason.

    ``mask_shape`` is the size of the label mask that they come from, if they do.
    """

    annotations: list[Annotation]
    left_out: Mapping[str, int] = field(default_factory=dict)
    name: str = "the file"
    mask_shape: tuple[int, ...] | None = None

    @property
    def summary(self) -> str:
        """Say what was taken and what was left out."""
        kinds = Counter(
            (a.strength, a.label or "no class", a.bscan is not None) for a in self.annotations
        )
        taken = ", ".join(
            f"{n} {strength}{'s' * (n > 1)} of {label}{' on B-scans' * on_bscan}"
            for (strength, label, on_bscan), n in kinds.items()
        )
        left_out = "; ".join(f"{n} {why}" for why, n in self.left_out.items())
        return f"From {self.name}: took {taken or 'nothing'}; left out {left_out or 'nothing'}."

    def keeping(self, parsed: Iterable[Parsed], advice: str) -> Self:
        """Return the file with these regions in place of its own. With none, it is refused."""
        items = list(parsed)
        reasons = Counter(self.left_out) + Counter(why for why in items if isinstance(why, str))
        kept = [item for item in items if isinstance(item, Annotation)]
        file = replace(self, annotations=kept, left_out=dict(reasons))
        # Data sets give a blank mask to each picture that has no lesion.
        if not kept and (reasons or self.mask_shape is None):
            raise OctclfError(f"{file.summary} {advice}")
        return file

    def classed(self, label: str | None = None) -> Self:
        """Give ``label`` to the regions without a class, or else leave them out."""
        label = (label or "").strip()
        by_name = not label and not any(a.label for a in self.annotations)

        def with_class(a: Annotation) -> Parsed:
            if a.label:
                return a
            given = a.name if by_name else label
            known = given and is_diagnosis(given)
            return replace(a, label=given, colour=None) if known else "with no class"

        advice = "It has no region with a class. Classify them, or give a label."
        return self.keeping(map(with_class, self.annotations), advice)

    def on_slide(self, shape: tuple[int, int], pixel_um: float | None) -> Self:
        """Return the regions that lie on a slide of (rows, columns). A reduced mask is enlarged."""
        zoom = np.divide(shape, (self.mask_shape or shape)[-2:])
        if self.mask_shape and (len(self.mask_shape) > 2 or np.ptp(zoom) > 0.01 * zoom[0]):
            raise self._misfit(shape)
        width_px = _SLIDE_STROKE_UM / pixel_um if pixel_um else max(shape) / 1000

        def place(a: Annotation) -> Parsed:
            outline = a.outline
            if self.mask_shape:
                outline = shapely.transform(outline, lambda xy: (xy + 0.5) * zoom[::-1] - 0.5)
            if a.strength == "stroke" and width_px > _STROKE_PX:
                outline = outline.buffer((width_px - _STROKE_PX) / 2)
            return _within(replace(a, outline=outline), shape)

        return self._placed(place)

    def on_scan(
        self, shape: tuple[int, int, int], axes: str | None, plane: Plane | None = None
    ) -> Self:
        """Return the regions that lie on a scan of (y, x, z), whose file has these axes.

        In a volume, a region that names its slice lies in that slice, and any other en face.
        ``plane`` is the user's word on those others, which may be on the first B-scan instead.
        """
        kind = ScanKind.of(shape)
        flat, axes = plane_shape(shape, kind.plane), axes or "yzx"
        stack = tuple(shape["yxz".index(axis)] for axis in axes)
        if self.mask_shape not in (None, flat, stack):
            raise self._misfit(stack if self.mask_shape and len(self.mask_shape) > 2 else flat)

        on_first = False
        if kind is ScanKind.VOLUME and axes[0] == "y" and self.mask_shape is None:
            on_first = (plane or self._unnamed_plane(flat, stack[1:])) is Plane.BSCAN

        def place(a: Annotation) -> Parsed:
            a = replace(a, page=a.page or 0) if on_first else a
            if kind is not ScanKind.VOLUME or a.page is None:
                return _within(replace(a, bscan=0 if kind is ScanKind.BSCAN else None), flat)
            if axes[0] == "x":
                return "drawn on slices that are neither B-scans nor en face"
            if a.page >= stack[0]:
                return f"drawn beyond the last of the {stack[0]} slices"
            if axes[2] != "x":
                a = replace(a, outline=shapely.transform(a.outline, np.fliplr))
            if axes[0] == "z":
                return _within(a, flat)
            return _within(replace(a, bscan=a.page), plane_shape(shape, Plane.BSCAN))

        return self._placed(place)

    def _unnamed_plane(self, en_face: tuple[int, ...], page: tuple[int, ...]) -> Plane:
        """Settle where QuPath's regions lie in a stack of B-scans, by the picture that they fit."""
        outlines = [a.outline for a in self.annotations if a.maybe_first_page and a.page is None]
        if not outlines:
            return Plane.ENFACE
        reach = shapely.total_bounds(outlines)[:1:-1] - _STROKE_PX
        if (reach > page).any():
            return Plane.ENFACE
        if (reach > en_face).any():
            return Plane.BSCAN
        raise OctclfError(
            f"{self.name} does not say whether its regions were drawn en face or on the stack's "
            "first B-scan, and they fit both. Put 'en face' or 'B-scan' in a manifest's column "
            "regions_on, or import them in the Label step, on that picture."
        )

    def _placed(self, place: Callable[[Annotation], Parsed]) -> Self:
        advice = (
            "Regions must be in the slide's pixels if they come with a slide, and in the scan's "
            "otherwise."
        )
        return self.keeping(map(place, self.annotations), advice)

    def _misfit(self, shape: tuple[int, ...]) -> OctclfError:
        return OctclfError(
            f"The mask {self.name} has a size of {sized(self.mask_shape or ())}, and its picture "
            f"of {sized(shape)}. Choose the mask that was made for this picture."
        )


def _within(annotation: Annotation, shape: tuple[int, int]) -> Parsed:
    if shapely.intersection(annotation.outline, whole_plane(shape)).area > 0:
        return annotation
    return f"lying outside the picture of {shape[1]} × {shape[0]} pixels"
