"""Where each region lies on a scan or a slide, and which label stands where several meet."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import permutations

import shapely

from napari_octclf.alignment.transform import Transform
from napari_octclf.core.arrays import Floats
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.geometry import move_shape
from napari_octclf.core.scan import Plane, plane_pixel_um
from napari_octclf.study.records import Region, ScanRecord, Settlement
from napari_octclf.study.state import State

# Edges are cut into about this many pieces, so that they bend with a deformation.
_PIECES = 64
# Cutting one outline with another leaves crumbs of less than this area along shared edges.
_SLIVER_PX = 1e-3
# No two outlines are the same. Under this disputed share (a Dice over 0.8) only the rims differ.
_WORTH_SETTLING = 1 / 3

# A plane of a scan, with the B-scan's number if it is one.
Where = tuple[Plane, int | None]


@dataclass(frozen=True)
class PlacedRegion:
    """A region with its outline in the pixels of the scan or slide that was asked about."""

    region: Region
    outline: shapely.Geometry
    plane: Plane
    bscan: int | None = None

    @property
    def where(self) -> Where:
        return self.plane, self.bscan


def carry(outline: shapely.Geometry, move: Callable[[Floats], Floats]) -> shapely.Geometry:
    """Return an outline in another frame."""
    moved = move_shape(shapely.segmentize(outline, outline.length / _PIECES), move)
    return shapely.make_valid(moved, method="structure", keep_collapsed=False).simplify(0.01)


# Inverting a deformation is slow, and every edit asks again for the regions that it left alone.
@lru_cache(maxsize=2**14)
def _onto_scan(outline: shapely.Geometry, transform: Transform) -> shapely.Geometry:
    return carry(outline, transform.to_scan)


def regions_on_scan(state: State, scan_id: int) -> list[PlacedRegion]:
    """List the regions drawn on a scan, and those of its aligned slides that reach it."""
    placed = [PlacedRegion(r, r.outline, r.plane, r.bscan) for r in state.drawn_on_scan(scan_id)]
    y, x, z = state.scans[scan_id].shape
    for alignment in state.alignments_of(scan_id):
        if alignment.transform is None or not alignment.usable:
            continue
        field = shapely.box(0, 0, x - 1, (z if alignment.plane is Plane.BSCAN else y) - 1)
        for region in state.drawn_on_slide(alignment.slide_id):
            outline = _onto_scan(region.outline, alignment.transform)
            if outline.intersects(field):
                placed.append(PlacedRegion(region, outline, alignment.plane, alignment.bscan))
    return sorted(placed, key=lambda item: item.region.id)


def _in_plane(placed: Iterable[PlacedRegion], where: Where) -> list[PlacedRegion]:
    return [item for item in placed if item.where == where]


def _union(placed: Iterable[PlacedRegion]) -> shapely.Geometry:
    return shapely.union_all([item.outline for item in placed])


def _pieces(outline: shapely.Geometry) -> list[shapely.Geometry]:
    return [part for part in shapely.get_parts(outline) if part.area > _SLIVER_PX]


def _without(placed: Iterable[PlacedRegion], gone: shapely.Geometry) -> list[PlacedRegion]:
    kept = []
    for item in placed:
        if not item.outline.intersects(gone):
            kept.append(item)
        elif pieces := _pieces(item.outline.difference(gone)):
            kept.append(replace(item, outline=shapely.union_all(pieces)))
    return kept


def marks_by_reader(state: State, scan_id: int) -> dict[str, list[PlacedRegion]]:
    """Return the diagnosed regions of everyone who has read a scan, maybe none.

    No tissue has two classes from one reader: anyone's Exclude wins, then the smaller region.
    """
    placed = regions_on_scan(state, scan_id)
    excluded = [state.classes[item.region.class_id].exclude for item in placed]
    tree = shapely.STRtree([item.outline for item in placed])

    def rank(item: PlacedRegion) -> tuple[float, bool, int]:
        # Where one outline has two classes, the file's order must not turn a lesion healthy.
        harmless = not state.classes[item.region.class_id].suspicious
        return round(item.outline.area, 3), harmless, -item.region.id

    def beats(other: PlacedRegion, item: PlacedRegion) -> bool:
        return (
            other.region.reader == item.region.reader
            and other.region.class_id != item.region.class_id
            and rank(other) < rank(item)
        )

    marks: dict[str, list[PlacedRegion]] = {each.reader: [] for each in state.verdicts_on(scan_id)}
    for item, is_exclude in zip(placed, excluded, strict=True):
        if not is_exclude:
            near = tree.query(item.outline, "intersects")
            winners = [placed[k] for k in near if excluded[k] or beats(placed[k], item)]
            own = marks.setdefault(item.region.reader, [])
            own += _without([item], _union(_in_plane(winners, item.where)))
    return dict(sorted(marks.items()))


def _disputed(state: State, marks: dict[str, list[PlacedRegion]], where: Where) -> shapely.Geometry:
    """The tissue to which two readers give two classes, or that only one finds suspicious.

    Strokes and verdicts on a model's areas say nothing about the tissue that they leave out.
    """
    parts = []
    for mine, theirs in permutations(marks.values(), 2):
        there = _in_plane(theirs, where)
        thorough = not theirs or any(
            item.region.strength == "outline" and item.region.origin != "model" for item in there
        )
        for item in _in_plane(mine, where):
            class_id = item.region.class_id
            if thorough and state.classes[class_id].suspicious:
                same = _union(other for other in there if other.region.class_id == class_id)
                parts += _pieces(item.outline.difference(same))
            else:
                unlike = _union(other for other in there if other.region.class_id != class_id)
                parts += _pieces(item.outline.intersection(unlike))
    return shapely.union_all(parts)


def _planes(marks: dict[str, list[PlacedRegion]]) -> list[Where]:
    return list(dict.fromkeys(item.where for own in marks.values() for item in own))


def _settled(state: State, scan_id: int, where: Where) -> list[Settlement]:
    return [each for each in state.settlements_on(scan_id) if (each.plane, each.bscan) == where]


def _consensus(
    state: State, scan_id: int, marks: dict[str, list[PlacedRegion]], where: Where
) -> list[PlacedRegion]:
    left_out = _disputed(state, marks, where)
    standing = {reader: _in_plane(own, where) for reader, own in marks.items()}
    later = shapely.Polygon()
    for settlement in reversed(_settled(state, scan_id, where)):
        if settlement.reader is not None and settlement.reader not in marks:
            continue
        area, later = settlement.outline.difference(later), later.union(settlement.outline)
        left_out = left_out.union(area) if settlement.reader is None else left_out.difference(area)
        for reader in standing.keys() - {settlement.reader}:
            standing[reader] = _without(standing[reader], area)
    agreed: list[PlacedRegion] = []
    for own in standing.values():
        agreed += _without(own, left_out.union(_union(agreed)))
    if pieces := _pieces(left_out):
        outline, (plane, bscan) = shapely.union_all(pieces), where
        stand_in = Region(
            class_id=state.exclude_class.id,
            outline=outline,
            plane=plane,
            bscan=bscan,
            scan_id=scan_id,
            comment="The readers disagree",
        )
        agreed.append(PlacedRegion(stand_in, outline, plane, bscan))
    return agreed


def training_regions(state: State, scan_id: int) -> list[PlacedRegion]:
    """List a scan's regions as they teach and are scored: no tissue has two classes.

    Tissue that several readers agree on is listed once. What they still dispute comes as an Exclude
    region with id 0, unless the user has chosen one reader's labels.
    """
    marks, teacher = marks_by_reader(state, scan_id), state.arrangement.teacher
    placed = regions_on_scan(state, scan_id)
    kept = [item for item in placed if state.classes[item.region.class_id].exclude]
    if teacher is not None:
        kept += marks.get(teacher, [])
    elif len(marks) == 1:
        kept += next(iter(marks.values()))
    else:
        for where in _planes(marks):
            kept += _consensus(state, scan_id, marks, where)
    return sorted(kept, key=lambda item: item.region.id)


@dataclass(frozen=True)
class Disagreement:
    """A place where readers differ. ``said`` has each reader's main class there, if any."""

    scan_id: int
    outline: shapely.Geometry
    plane: Plane
    bscan: int | None
    said: dict[str, str | None]

    def settled(self, reader: str | None) -> Settlement:
        """Return the record that lets one reader's labels stand here, or leaves the place out."""
        if reader is not None and reader not in self.said:
            raise OctclfError(f"{reader} has not read this scan. Choose a reader who has.")
        return Settlement(
            scan_id=self.scan_id,
            outline=self.outline,
            plane=self.plane,
            bscan=self.bscan,
            reader=reader,
        )


def disagreements(state: State, scan_id: int) -> list[Disagreement]:
    """List a scan's unsettled disagreements, each with the whole of the lesions that it touches."""
    marks, found = marks_by_reader(state, scan_id), []
    for where in _planes(marks):
        settled = [s.outline for s in _settled(state, scan_id, where) if s.reader in {None, *marks}]
        disputed = _disputed(state, marks, where).difference(shapely.union_all(settled))
        here = {reader: _in_plane(own, where) for reader, own in marks.items()}
        lesions = [
            item.outline
            for own in here.values()
            for item in own
            if state.classes[item.region.class_id].suspicious
        ]
        for place in _pieces(shapely.union_all([*_pieces(disputed), *lesions])):
            if place.intersection(disputed).area > _WORTH_SETTLING * place.area:
                said = {reader: _main_class(state, own, place) for reader, own in here.items()}
                found.append(Disagreement(scan_id, place, *where, said))
    return found


def _main_class(state: State, placed: list[PlacedRegion], place: shapely.Geometry) -> str | None:
    shares = [
        (bool(tissue.suspicious), area, tissue.name)
        for item in placed
        if (area := item.outline.intersection(place).area) > _SLIVER_PX
        for tissue in [state.classes[item.region.class_id]]
    ]
    return max(shares)[2] if shares else None


def regions_on_slide(state: State, slide_id: int) -> list[PlacedRegion]:
    """List the regions drawn on a slide, and those in the plane of a scan that it is aligned to."""
    placed = [PlacedRegion(r, r.outline, Plane.SLIDE) for r in state.drawn_on_slide(slide_id)]
    for alignment in state.alignments.values():
        if alignment.slide_id != slide_id or alignment.transform is None or not alignment.usable:
            continue
        placed += [
            PlacedRegion(region, carry(region.outline, alignment.transform.to_slide), Plane.SLIDE)
            for region in state.drawn_on_scan(alignment.scan_id)
            if (region.plane, region.bscan) == (alignment.plane, alignment.bscan)
        ]
    return sorted(placed, key=lambda item: item.region.id)


def area_mm2(placed: PlacedRegion, scan: ScanRecord) -> float | None:
    """Return the area of a region that was placed on a scan, or ``None`` without spacing."""
    pixel_um = plane_pixel_um(scan.description, placed.plane)
    return (
        None if pixel_um is None else float(placed.outline.area * pixel_um[0] * pixel_um[1] / 1e6)
    )


@dataclass(frozen=True)
class ListedRegion:
    """``slide`` names the slide that it was drawn on; ``used`` is whether it reaches ``scan``."""

    patient: str
    specimen: str
    scan: str | None
    label: str
    area_mm2: float | None
    slide: str | None
    used: bool
    reader: str


def list_regions(state: State) -> list[ListedRegion]:
    """List each region once for every scan that it reaches, then those that reach none.

    A region's area is without what an inner outline or Exclude takes from it.
    """
    listed, reached = [], set()
    for scan in state.scans.values():
        own = {m.region.id: m for marks in marks_by_reader(state, scan.id).values() for m in marks}
        for placed in regions_on_scan(state, scan.id):
            area = area_mm2(placed, scan)
            if area is None:
                area = _area_on_slide(state, placed.region)
            if area and not state.classes[placed.region.class_id].exclude:
                left = own.get(placed.region.id)
                area *= 0 if left is None else left.outline.area / placed.outline.area
            listed.append(_listed(state, placed.region, scan.specimen_id, scan.name, area, True))
            reached.add(placed.region.id)
    for slide in state.slides.values():
        paired = [
            scan.name
            for scan in state.scans_of(slide.specimen_id)
            if any(pair.slide_id == slide.id for pair in state.alignments_of(scan.id))
        ]
        name = paired[0] if len(paired) == 1 else None
        listed += [
            _listed(state, region, slide.specimen_id, name, _area_on_slide(state, region), False)
            for region in state.drawn_on_slide(slide.id)
            if region.id not in reached
        ]
    return listed


def _area_on_slide(state: State, region: Region) -> float | None:
    pixel_um = None if region.slide_id is None else state.slides[region.slide_id].pixel_um
    return None if pixel_um is None else float(region.outline.area * pixel_um**2 / 1e6)


def _listed(
    state: State, region: Region, specimen_id: int, scan: str | None, area: float | None, used: bool
) -> ListedRegion:
    specimen = state.specimens[specimen_id]
    patient, label = state.patients[specimen.patient_id].name, state.classes[region.class_id].name
    slide = None if region.slide_id is None else state.slides[region.slide_id].name
    return ListedRegion(patient, specimen.name, scan, label, area, slide, used, region.reader)
