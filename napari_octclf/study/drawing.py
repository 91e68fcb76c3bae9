"""What drawing does to regions. Of one reader's classes, no two overlap on one picture.

A picture shows its own regions and those that reach it through an alignment. A region stays in the
pixels that it was drawn in, and the gesture is carried there, so that editing never shifts it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import shapely
import shapely.ops

from napari_octclf.core.arrays import Floats
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.geometry import SurfacePoint
from napari_octclf.core.scan import Plane
from napari_octclf.study.edit import Edit
from napari_octclf.study.placement import carry, regions_on_scan
from napari_octclf.study.records import Region, ScanRecord

# Which regions of other classes a new one goes around: none, those that it surrounds, or all.
Spare = Literal["none", "islands", "all"]
Move = Callable[[Floats], Floats] | None
# (scan, slide, B-scan)
_Picture = tuple[int | None, int | None, int | None]

SURFACE_STEP_PX = 6
_CRUMB_PX = 0.5
# An island lies almost wholly under the new region, and is clearly smaller.
_ISLAND_COVERED, _ISLAND_SIZE = 0.9, 0.8


def require_own(region: Region, reader: str) -> None:
    """Refuse to let one reader change another's region."""
    if region.reader not in ("", reader):
        raise OctclfError(
            f"This region is {region.reader}'s, and only they can change it. "
            "If that is you, choose yourself as the reader."
        )


def correct(edit: Edit, scan_id: int, **changes: object) -> None:
    """Replace a scan's ``surface`` points or its ``strokes`` on the tissue mask."""
    scan = edit.rows(ScanRecord)[scan_id]
    edit.put(scan.but(corrections=scan.corrections.but(**changes)))


def draw_surface(edit: Edit, scan_id: int, bscan: int, depths: Mapping[int, float]) -> None:
    """Set the surface along a line that has a depth at some columns of one B-scan."""
    xs, zs = np.transpose(sorted(depths.items()))
    spaced = np.linspace(xs[0], xs[-1], 1 + int(np.ptp(xs) // SURFACE_STEP_PX)).round()
    new = [SurfacePoint(y=bscan, x=x, z=round(np.interp(x, xs, zs))) for x in spaced.tolist()]
    points = edit.rows(ScanRecord)[scan_id].corrections.surface
    # Correcting a place again means that the first try was off.
    kept = [p for p in points if p.y != bscan or not xs[0] - 2 <= p.x <= xs[-1] + 2]
    correct(edit, scan_id, surface=(*kept, *new))


def add_unless_there(edit: Edit, scan_id: int, regions: Sequence[Region]) -> int:
    """Add regions to a scan, but not its own, or parts of them, that went out and came back."""
    there = regions_on_scan(edit.before, scan_id)

    def is_there(new: Region) -> bool:
        return any(
            (old.region.class_id, *old.where) == (new.class_id, new.plane, new.bscan)
            and (new.outline - old.outline).area < 0.01 * new.outline.area
            for old in there
        )

    return len([edit.put(region) for region in regions if not is_there(region)])


def _tidy(geometry: shapely.Geometry) -> shapely.Geometry:
    """Return the polygons of a geometry, without the crumbs that cutting leaves."""
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return shapely.union_all(parts[shapely.area(parts) >= _CRUMB_PX])


def _moved(shape: shapely.Geometry, move: Move) -> shapely.Geometry:
    if move is None:
        return shape
    return carry(shape, move) if shape.length > 0 else shapely.transform(shape, move)


def _proposed(region: Region) -> bool:
    return region.origin == "model"


@dataclass(frozen=True)
class _Touched:
    """A region under a gesture, with the ways to its own pixels and back to the picture's."""

    region: Region
    there: Move
    back: Move

    @property
    def shown(self) -> shapely.Geometry:
        return _moved(self.region.outline, self.back)


@dataclass(frozen=True)
class Drawing:
    """One reader's regions on one picture, during an edit. Shapes are in that picture's pixels."""

    edit: Edit
    picture: _Picture
    reader: str

    @classmethod
    def beside(cls, edit: Edit, region: Region) -> Self:
        """Return the drawing that a region belongs to, or would if it were stored."""
        return cls(edit, (region.scan_id, region.slide_id, region.bscan), region.reader)

    def add(self, region: Region, spare: Spare = "islands") -> Region | None:
        """Store a new region, joined to those of its class that it overlaps.

        A stroke extends an outline, and an outline replaces the strokes beneath it. What a model
        proposed changes no region, and is joined to none. Returns ``None`` if it adds nothing.
        """
        shape, touched = region.outline, [*self._touched(region.outline)]
        kin = [other for other in touched if other.region.class_id == region.class_id]
        outlines = [other for other in kin if other.region.strength == "outline"]
        rivals = [other for other in touched if other not in kin]
        if _proposed(region):
            rivals, spare, kin = rivals + outlines, "all", []
        spared = [o for o in rivals if spare == "all" or (spare == "islands" and _island(o, shape))]
        shape = _tidy(shape - shapely.union_all([other.shown for other in spared]))
        if shape.is_empty or (not rivals and any(o.shown.covers(shape) for o in outlines)):
            return None
        cut = [other for other in rivals if other not in spared]
        if region.strength == "outline":
            cut += [other for other in kin if other not in outlines]
            kin = [other for other in kin if other in outlines]
        self._cut(cut, shape)
        if not kin:
            return self.edit.put(region.but(outline=shape))
        first = _leading(kin)
        # Joined to a proposal, a person's own outline would no longer count in validation.
        alike = [other for other in kin if _proposed(other.region) == _proposed(first.region)]
        return self._join(alike, shape)

    def put(self, region: Region) -> Region:
        """Store a region as it is, new or changed. It takes what it covers from other classes."""
        rivals = [
            other
            for other in self._touched(region.outline)
            if other.region.class_id != region.class_id and other.region.id != region.id
        ]
        self._cut(rivals, region.outline)
        return self.edit.put(region)

    def erase(self, shape: shapely.Geometry, class_id: int | None = None) -> bool:
        """Take a shape out of one class or of all, and say whether it touched anything."""
        touched = [o for o in self._touched(shape) if class_id in (None, o.region.class_id)]
        self._cut(touched, shape)
        return bool(touched)

    def split(self, line: shapely.Geometry) -> list[Region]:
        """Make a region of each piece of those that a line cuts through, or that lie apart."""
        made = []
        for other in [*self._touched(line)] if line.length > 0 else []:
            pieces = shapely.ops.split(other.region.outline, _moved(line, other.there)).geoms
            kept = sorted((p for p in pieces if p.area >= _CRUMB_PX), key=lambda p: -p.area)
            if len(kept) > 1:
                made.append(self.edit.put(other.region.but(outline=kept[0])))
                made += [self.edit.put(other.region.but(id=0, outline=p)) for p in kept[1:]]
        if not made:
            raise OctclfError("That line splits nothing. Draw it right across a region of yours.")
        return made

    def merge(self, start: shapely.Point, path: shapely.Geometry) -> Region:
        """Make one region of those along a path that have the class of the nearest to its start."""
        touched = sorted(self._touched(path), key=lambda other: other.shown.distance(start))
        kin = [other for other in touched if other.region.class_id == touched[0].region.class_id]
        if len(kin) < 2:
            raise OctclfError(
                "Only regions of one class can be merged. Drag from one of yours to another."
            )
        return self._join(kin, shapely.Polygon())

    def _links(self) -> dict[_Picture, tuple[Move, Move]]:
        links: dict[_Picture, tuple[Move, Move]] = {self.picture: (None, None)}
        for fit in self.edit.before.alignments.values():
            if fit.usable and (transform := fit.transform) is not None:
                scan = (fit.scan_id, None, fit.bscan if fit.plane is Plane.BSCAN else None)
                slide = (None, fit.slide_id, None)
                if self.picture == scan:
                    links[slide] = (transform.to_slide, transform.to_scan)
                elif self.picture == slide:
                    links[scan] = (transform.to_scan, transform.to_slide)
        return links

    def _touched(self, shape: shapely.Geometry) -> Iterator[_Touched]:
        links = self._links()
        shapes = {picture: _moved(shape, there) for picture, (there, _) in links.items()}
        for region in self.edit.rows(Region).values():
            picture = (region.scan_id, region.slide_id, region.bscan)
            if region.reader == self.reader and picture in links:
                there = shapes[picture]
                if region.outline.intersects(there) and not region.outline.touches(there):
                    yield _Touched(region, *links[picture])

    def _cut(self, others: Sequence[_Touched], shape: shapely.Geometry) -> None:
        for other in others:
            left = _tidy(other.region.outline - _moved(shape, other.there))
            if left.is_empty:
                self.edit.delete(other.region)
            else:
                self.edit.put(other.region.but(outline=left))

    def _join(self, kin: Sequence[_Touched], shape: shapely.Geometry) -> Region:
        first = _leading(kin)
        parts = [first.region.outline, _moved(shape, first.there)]
        for other in kin:
            if other is not first:
                same = other.there == first.there
                parts.append(other.region.outline if same else _moved(other.shown, first.there))
                self.edit.delete(other.region)
        regions = [other.region for other in kin]
        comments = dict.fromkeys(region.comment for region in regions if region.comment)
        joined = first.region.but(outline=shapely.union_all(parts), comment=" ".join(comments))
        if saw := [region.proposer_saw for region in regions if _proposed(region)]:
            patients = None if None in saw else sorted({id_ for ids in saw for id_ in ids or ()})
            joined = joined.but(origin="model", proposer_saw=patients)
        return self.edit.put(joined)


def _leading(kin: Sequence[_Touched]) -> _Touched:
    """Return the region that the others are joined to: an outline, and the largest."""
    return max(kin, key=lambda other: (other.region.strength == "outline", other.shown.area))


def _island(other: _Touched, shape: shapely.Geometry) -> bool:
    shown = other.shown
    covered = (shown & shape).area >= _ISLAND_COVERED * shown.area
    return bool(covered and shown.area < _ISLAND_SIZE * shape.area)
