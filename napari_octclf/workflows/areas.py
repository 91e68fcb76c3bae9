"""Where to look: a prediction's areas, what readers made of them, and where to cut the block.

An area is first suspicious and only then of a subtype. It has one outline, one colour and one
size, however its pixels' likeliest classes vary.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import contourpy
import numpy as np
import shapely
from scipy import ndimage

from napari_octclf.core.arrays import Array, Bytes, Mask
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.geometry import clean_outline
from napari_octclf.core.scan import Plane, ScanKind
from napari_octclf.evaluation.calling import Areas, subtype_of, suspicion_of, two_sided
from napari_octclf.evaluation.wording import count
from napari_octclf.methods.prediction import NO_CALL, NO_TISSUE, Prediction
from napari_octclf.study.drawing import Drawing
from napari_octclf.study.placement import PlacedRegion, regions_on_scan
from napari_octclf.study.records import Region
from napari_octclf.study.state import State
from napari_octclf.study.study import Study

MOST_AREAS = 50
UNCERTAIN = 254
NOTABLE_NO_CALL = 0.005
NAMES_ONLY = "The model names classes, and has none to tell from suspicious."
_MOST_NO_CALLS, _LEAST_NO_CALL_PX = 10, 32


@dataclass(frozen=True)
class MarkedArea:
    """One connected area to look at. Unless it is a ``SuspiciousArea``, it has no call."""

    outline: shapely.Geometry
    name: str
    colour: str
    pixels: int
    area_mm2: float | None

    @property
    def size(self) -> str:
        return size_text(self.pixels, self.area_mm2)


@dataclass(frozen=True)
class SuspiciousArea(MarkedArea):
    """``probability`` is that of its being suspicious at all. ``label`` indexes its likeliest
    class, which is its ``name`` only if the subtype is ``certain``."""

    label: int
    probability: float
    certain: bool


def size_text(pixels: int, area_mm2: float | None) -> str:
    if area_mm2 is None:
        return f"{pixels:,} px"
    return f"{area_mm2:.2g} mm²" if area_mm2 < 0.1 else f"{area_mm2:,.2f} mm²"


def chance_text(probability: float) -> str:
    """Write a probability. No model has earned 100%."""
    return f"{min(probability, 0.99):.0%}"


def kinds(prediction: Prediction) -> dict[int, tuple[str, str]]:
    """Return the name and colour of each code of ``calls_by_area``."""
    classes = {k: (info.name, info.colour) for k, info in enumerate(prediction.classes, 1)}
    return classes | {UNCERTAIN: ("Subtype uncertain", "#ff2fd0"), NO_CALL: ("No call", "#ffffff")}


def trace(mask: Mask, top: int = 0, left: int = 0) -> shapely.Geometry:
    """Return the outline, holes and all, of a mask whose first pixel lies at (top, left)."""
    padded = np.pad(mask, 1).astype(float)
    generator = contourpy.contour_generator(z=padded, fill_type="ChunkCombinedOffsetOffset")
    (points,), (rings,), (polygons,) = generator.filled(0.5, 1.5)  # type: ignore[misc]
    shapes = shapely.from_ragged_array(
        shapely.GeometryType.POLYGON, points + np.array([left - 1, top - 1]), (rings, polygons)
    )
    return clean_outline(shapely.multipolygons(shapes).simplify(0.5))


def _called(prediction: Prediction, classes: Mask) -> tuple[Areas, Array, Bytes]:
    """Return the areas called as any of some classes, their summed probabilities and codes."""
    areas = Areas.of(prediction.called_as(classes), suspicion_of(prediction.probabilities, classes))
    totals = np.column_stack(
        [
            np.bincount(areas.owners, each.ravel()[areas.places], areas.count)
            for each in prediction.probabilities
        ]
    )
    subtypes = (subtype_of(each, classes) for each in totals)
    return areas, totals, np.array([UNCERTAIN if k is None else k + 1 for k in subtypes], np.uint8)


def calls_by_area(prediction: Prediction) -> Bytes:
    """Return the calls with each suspicious area wholly of its subtype, or ``UNCERTAIN``."""
    suspicious = prediction.suspicious
    if not two_sided(suspicious) or suspicious.sum() == 1:
        return prediction.calls
    areas, _, codes = _called(prediction, suspicious)
    calls = prediction.calls.copy()
    calls.flat[areas.places] = codes[areas.owners]
    return calls


def pixels_by_area(prediction: Prediction) -> dict[int, int]:
    """Count the pixels of each of ``kinds``, so that totals are sums of the areas' sizes."""
    calls = calls_by_area(prediction)
    return {code: int(np.count_nonzero(calls == code)) for code in kinds(prediction)}


def _outlines(areas: Areas, indices: Sequence[int]) -> Iterator[tuple[int, shapely.Geometry]]:
    boxes = ndimage.find_objects(areas.numbers)
    for index in indices:
        rows, columns = boxes[index]
        yield index, trace(areas.numbers[rows, columns] == index + 1, rows.start, columns.start)


def _ranked(prediction: Prediction, classes: Mask, most: int | None) -> Iterator[SuspiciousArea]:
    areas, totals, codes = _called(prediction, classes)
    scores, named = areas.scores(prediction.rule.least_pixels), kinds(prediction)
    order = np.lexsort((-areas.sizes, -scores.round(2)))[:most].tolist()
    for index, outline in _outlines(areas, order):
        pixels, code = int(areas.sizes[index]), int(codes[index])
        yield SuspiciousArea(
            outline,
            *named[code],
            pixels=pixels,
            area_mm2=prediction.mm2(pixels),
            label=int(np.argmax(totals[index] * classes)),
            probability=float(scores[index]),
            certain=code != UNCERTAIN,
        )


def rank_areas(prediction: Prediction, most: int | None = MOST_AREAS) -> list[SuspiciousArea]:
    """Return the called areas: the most probable first, and of equals the largest.

    Where the classes are all suspicious, or none is, each class's own areas are ranked.
    """
    suspicious = prediction.suspicious
    sides = [suspicious] if two_sided(suspicious) else np.eye(len(suspicious), dtype=bool)
    areas = [area for classes in sides for area in _ranked(prediction, classes, most)]
    return sorted(areas, key=lambda area: (-round(area.probability, 2), -area.pixels))[:most]


def no_call_areas(prediction: Prediction) -> list[MarkedArea]:
    """Return the largest stretches of tissue that the model left to the reader."""
    withheld = prediction.calls == NO_CALL
    areas, named = Areas.of(withheld, prediction.probabilities[0]), kinds(prediction)[NO_CALL]
    sizes = areas.sizes.tolist()
    order = np.argsort(-areas.sizes, kind="stable")[:_MOST_NO_CALLS].tolist()
    return [
        MarkedArea(outline, *named, sizes[index], prediction.mm2(sizes[index]))
        for index, outline in _outlines(areas, [i for i in order if sizes[i] >= _LEAST_NO_CALL_PX])
    ]


def conclusion(prediction: Prediction) -> str:
    """Say in a sentence what was found. A scan that was not judged never reads as clear."""
    suspicious, lines = prediction.suspicious, []
    if prediction.not_judged:
        lines.append(f"Not judged. {prediction.not_judged}")
    if not two_sided(suspicious):
        return " ".join(lines) or NAMES_ONLY
    areas = _called(prediction, suspicious)[0]
    if pixels := int(areas.sizes.sum()):
        size = size_text(pixels, prediction.mm2(pixels))
        lines.append(f"{count(areas.count, 'suspicious area')}, {size} in all.")
    elif not prediction.not_judged:
        lines.append("Nothing suspicious was found.")
    if not prediction.not_judged and prediction.no_call_share >= NOTABLE_NO_CALL:
        lines.append(f"No call on {max(prediction.no_call_share, 0.01):.0%} of the tissue.")
    return " ".join(lines)


def labels_on(state: State, scan_id: int) -> list[PlacedRegion]:
    """List the regions in the plane of a scan's overlay."""
    plane = state.scans[scan_id].kind.plane
    return [each for each in regions_on_scan(state, scan_id) if each.plane is plane]


def verdicts_on(area: MarkedArea, labels: Sequence[PlacedRegion]) -> list[Region]:
    """Return each reader's region that covers most of an area: their verdict on it."""
    covers = [((each.outline & area.outline).area, each.region) for each in labels]
    covers.sort(key=lambda pair: (pair[0], pair[1].id))
    return [*{r.reader: r for cover, r in covers if cover > area.outline.area / 2}.values()]


def verdict_text(state: State, region: Region) -> str:
    tissue = state.classes[region.class_id]
    dismissed = tissue.suspicious is False and not tissue.exclude and region.origin == "model"
    return f"Dismissed as {tissue.name}" if dismissed else f"Read as {tissue.name}"


def adopt_area(
    study: Study,
    scan_id: int,
    area: MarkedArea,
    class_name: str,
    saw: Collection[int] | None = None,
) -> Region:
    """Store an area as a region of a class, proposed by a model that ``saw`` some patients.

    It replaces the reader's earlier verdict there, and keeps its comment. Dismissing an area says
    nothing of the tissue around it, so that is stored as a stroke.
    """
    on_bscan = study.state.scans[scan_id].kind is ScanKind.BSCAN
    with study.edit(f"Label a proposed area as {class_name}") as edit:
        tissue = edit.tissue_class(class_name)
        region = Region(
            class_id=tissue.id,
            outline=area.outline,
            plane=Plane.BSCAN if on_bscan else Plane.ENFACE,
            scan_id=scan_id,
            bscan=0 if on_bscan else None,
            origin="model",
            strength="outline" if tissue.suspicious else "stroke",
            reader=edit.reader(study.reader),
            proposer_saw=None if saw is None else tuple(sorted(saw)),
        )
        for earlier in edit.before.drawn_on_scan(scan_id):
            own = (earlier.origin, earlier.reader) == ("model", region.reader)
            shared = (earlier.outline & area.outline).area
            if own and earlier.bscan == region.bscan and shared > area.outline.area / 2:
                region = region.but(comment=earlier.comment)
                edit.delete(earlier)
            elif own and earlier.bscan == region.bscan and shared > earlier.outline.area / 2:
                edit.delete(earlier)
        if (stored := Drawing.beside(edit, region).add(region)) is None:
            raise OctclfError("You have labelled this tissue already. Change that under Label.")
        return stored


def distance_to_edge(
    prediction: Prediction, areas: Sequence[MarkedArea]
) -> list[tuple[float, bool]]:
    """Return each area's least distance to the tissue's edge, in µm or without spacing in pixels.

    Each comes with whether that edge was seen. If the scan ends first, the distance is to its end.
    """
    rows, columns = prediction.calls.shape
    scale = np.array(prediction.pixel_um or (1, 1))[::-1]

    def scaled(shape: shapely.Geometry) -> shapely.Geometry:
        return shapely.transform(shape, lambda points: points * scale)

    outside = ~ndimage.binary_fill_holes(prediction.calls != NO_TISSUE)
    beyond = scaled(trace(outside)) if outside.any() else None
    end = scaled(shapely.box(-0.5, -0.5, columns - 0.5, rows - 0.5).boundary)
    found = []
    for outline in (scaled(area.outline) for area in areas):
        to_edge = np.inf if beyond is None else outline.distance(beyond)
        found.append((min(to_edge, outline.distance(end)), to_edge <= outline.distance(end)))
    return found


@dataclass(frozen=True)
class Cut:
    """A straight cut at ``at`` pixels along x (``axis`` 0) or y, and the outlines it crosses."""

    axis: int
    at: float
    crosses: tuple[int, ...]


def plan_cuts(outlines: Sequence[shapely.Geometry], axes: Sequence[int] = (0, 1)) -> list[Cut]:
    """Return the fewest cuts, all parallel to one side of the scan, that cross every outline.

    Each passes through the middle half of its outlines, so that a section does not just graze one.
    """
    return min((_parallel_cuts(outlines, axis) for axis in axes), key=len)


def _parallel_cuts(outlines: Sequence[shapely.Geometry], axis: int) -> list[Cut]:
    starts, stops = np.reshape([each.bounds for each in outlines], (-1, 4)).T[[axis, axis + 2]]
    lows, highs = (3 * starts + stops) / 4, (starts + 3 * stops) / 4
    left, cuts = np.ones(len(outlines), bool), []
    while left.any():
        crossed = left & (lows <= (last := highs[left].min()))
        at = float(lows[crossed].max() + last) / 2
        cuts.append(Cut(axis, at, tuple(np.flatnonzero(crossed).tolist())))
        left &= ~crossed
    return cuts
