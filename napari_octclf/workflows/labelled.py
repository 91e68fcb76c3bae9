"""What a study's labels say of each scan, and the pipelines that suit those scans."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from napari_octclf.core.errors import NotApplicableError, OctclfError
from napari_octclf.core.geometry import pixel_box, rasterise, whole_plane
from napari_octclf.core.records import Record
from napari_octclf.core.scan import Plane, ScanKind, depth_step_um, plane_shape
from napari_octclf.evaluation.heldout import ClassInfo
from napari_octclf.evaluation.scoring import Truth, TruthKind, number_lesions
from napari_octclf.methods.feature_maps import MIN_SIDE
from napari_octclf.methods.method import Method
from napari_octclf.methods.pipeline import Pipeline, plane_read, window_shape
from napari_octclf.methods.profile import ScanProfile
from napari_octclf.methods.sampling import IMPLIED, Label, Strength
from napari_octclf.methods.views import BscanView
from napari_octclf.optics.prepared import NOMINAL_STEP_UM
from napari_octclf.study.placement import PlacedRegion, regions_on_scan, training_regions
from napari_octclf.study.records import Region, ScanRecord
from napari_octclf.study.state import State
from napari_octclf.workflows.plan import Group

# However small the scans, a window does not shrink below this many pixels on their account.
_LEAST_SHARE = 16
# The pixel method's cell is about this wide, in 1 to 4 pixels; 2 where spacing is unknown.
_CELL_UM = 22
_RIM_PX = 6


class LeftOut(Record):
    """A labelled region that took no part, and why.

    One on an unaligned slide has no scan. A specimen's diagnosis has the region id 0.
    """

    region_id: int
    scan_id: int | None
    reason: str


@dataclass(frozen=True, eq=False)
class Labelled(Label):
    """A label where it lies on one scan. One that nobody drew, such as a diagnosis, has a region
    with id 0. ``from_side`` marks one on a volume's B-scan, which labels the A-lines that it
    crosses.
    """

    region: Region
    scan: ScanRecord
    patient_id: int
    from_side: bool = False

    @property
    def proposed(self) -> bool:
        return self.region.origin == "model"

    def left_out(self, reason: str) -> LeftOut:
        return LeftOut(region_id=self.region.id, scan_id=self.scan.id, reason=reason)


@dataclass(frozen=True, eq=False)
class LabelledScan:
    """A scan with its labels, the tissue that nothing may read, and whether it has disease.

    ``disease`` is ``None`` where nobody knows, as on an unlabelled scan of a patient with cancer.
    """

    record: ScanRecord
    patient_id: int
    labels: tuple[Labelled, ...]
    excluded: shapely.Geometry | None
    disease: bool | None

    @property
    def drawn(self) -> list[Labelled]:
        """The labels that somebody gave, as regions or as a diagnosis."""
        return [each for each in self.labels if each.strength not in IMPLIED]

    def truth(self, with_proposed: bool = False) -> Truth:
        """Return what an overlay is held against. A model's own proposals are not that."""
        shape = plane_shape(self.record.shape, self.record.kind.plane)
        outlined = np.zeros(shape, np.int32)
        diseased, healthy = np.zeros(shape, bool), np.full(shape, self.disease is False)
        for number, each in enumerate(self.labels, 1):
            if each.region.id and (with_proposed or not each.proposed):
                inside = rasterise(each.outline, box := pixel_box(each.outline, shape))
                (diseased if each.suspicious else healthy)[box] |= inside
                if each.suspicious and each.strength == "outline":
                    outlined[box][inside] = number
        lesions, owners = number_lesions(outlined)
        names = tuple((self.labels[n - 1].region.id, self.labels[n - 1].label) for n in owners)
        kind: TruthKind = "outlined" if names else "diseased" if self.disease else "healthy"
        return Truth(kind, lesions, names, diseased, healthy)


def _from_above(placed: PlacedRegion, scan: ScanRecord) -> shapely.Geometry:
    """Return a region on the overlay's plane."""
    if scan.kind is not ScanKind.VOLUME or placed.bscan is None:
        return placed.outline
    left, _, right, _ = shapely.bounds(shapely.get_parts(placed.outline)).T
    return shapely.union_all(shapely.box(left, placed.bscan - 0.5, right, placed.bscan + 0.5))


def excluded_on(state: State, scan: ScanRecord) -> shapely.Geometry | None:
    """Return a scan's Exclude regions on the overlay's plane, if it has any."""
    placed = regions_on_scan(state, scan.id)
    barred = [_from_above(p, scan) for p in placed if state.classes[p.region.class_id].exclude]
    return shapely.union_all(barred) if barred else None


def labelled_scans(
    state: State,
    groups: Sequence[Group],
    classes: Sequence[ClassInfo],
    patients: Collection[int] | None = None,
) -> tuple[list[LabelledScan], list[LeftOut]]:
    """List the scans that have a label of these groups, and the regions that reach no scan.

    They are the scans that may teach, or else those of some ``patients``, locked or not.
    """
    numbers = {id_: label for label, group in enumerate(groups) for id_ in group.class_ids}
    suspect = {
        id_ for id_, tissue in state.classes.items() if tissue.suspicious and not tissue.exclude
    }
    suspect = suspect - numbers.keys() | {
        id_ for id_, n in numbers.items() if classes[n].suspicious
    }
    placed = {scan.id: training_regions(state, scan.id) for scan in state.scans.values()}
    drawn = {
        state.scans[id_].specimen_id
        for id_, own in placed.items()
        if any(each.region.class_id in suspect for each in own)
    }
    ill = {
        s.patient_id for s in state.specimens.values() if s.id in drawn or s.diagnosis_id in suspect
    }
    scans = []
    for scan in state.scans.values():
        specimen = state.specimens[scan.specimen_id]
        chosen = state.may_teach(scan) if patients is None else specimen.patient_id in patients
        if not chosen or specimen.status == "excluded":
            continue
        labels = _drawn_labels(scan, specimen.patient_id, placed[scan.id], numbers, classes)
        field = whole_plane(plane_shape(scan.shape, scan.kind.plane))
        free = field.difference(shapely.union_all([_from_above(p, scan) for p in placed[scan.id]]))
        said = specimen.diagnosis_id
        cleared = said is not None and said not in suspect and specimen.id not in drawn
        disease = _disease(
            labels,
            field,
            cleared,
            said in suspect and specimen.id not in drawn,
            specimen.patient_id in ill,
        )
        if any(each.region.class_id in suspect for each in placed[scan.id]):
            disease = True
        elif disease is False and not cleared and _disputes_a_lesion(state, placed[scan.id], scan):
            disease = None
        base = Region(
            class_id=said or 0,
            outline=field,
            plane=scan.kind.plane,
            scan_id=scan.id,
            bscan=0 if scan.kind is ScanKind.BSCAN else None,
        )
        if said in numbers and specimen.id not in drawn and free.area > 0.01 * field.area:
            number = numbers[said]
            labels.append(
                Labelled(
                    number,
                    classes[number].suspicious,
                    "somewhere",
                    free,
                    base,
                    scan,
                    specimen.patient_id,
                )
            )
        labels += _implied(labels, free, classes)
        if labels:
            scans.append(
                LabelledScan(
                    scan, specimen.patient_id, tuple(labels), excluded_on(state, scan), disease
                )
            )
    reached = {each.region.id for scan in state.scans for each in regions_on_scan(state, scan)}
    reason = (
        "It lies on a slide that is not aligned to a scan there. "
        "Align the slide, or accept its fit."
    )
    return scans, [
        LeftOut(region_id=region.id, scan_id=None, reason=reason)
        for region in state.regions.values()
        if region.class_id in numbers and region.id not in reached
    ]


def _disputes_a_lesion(state: State, placed: Sequence[PlacedRegion], scan: ScanRecord) -> bool:
    """Whether some of what the readers have left open is suspicious to one of them."""
    open_ = shapely.union_all([each.outline for each in placed if each.region.id == 0])
    return any(
        state.classes[each.region.class_id].suspicious and each.outline.intersection(open_).area > 1
        for each in regions_on_scan(state, scan.id)
    )


def _disease(
    labels: Sequence[Labelled], field: shapely.Geometry, cleared: bool, diagnosed: bool, ill: bool
) -> bool | None:
    """Say whether a scan without a suspicious region has disease.

    A stroke or a dismissed area speaks only for its own pixels, so it clears no scan.
    """
    outlines = [each for each in labels if each.strength != "stroke" and not each.proposed]
    if (
        cleared
        or (outlines and not ill)
        or sum(e.outline.area for e in outlines) > 0.9 * field.area
    ):
        return False
    return True if diagnosed else None


def _drawn_labels(
    scan: ScanRecord,
    patient_id: int,
    placed: Sequence[PlacedRegion],
    numbers: dict[int, int],
    classes: Sequence[ClassInfo],
) -> list[Labelled]:
    field, labels = whole_plane(plane_shape(scan.shape, scan.kind.plane)), []
    for each in placed:
        if (number := numbers.get(each.region.class_id)) is None:
            continue
        from_side = scan.kind is ScanKind.VOLUME and each.bscan is not None
        strength: Strength = "stroke" if from_side else each.region.strength
        original = each.region.outline if each.region.scan_id else each.outline
        if not from_side and original.intersection(field).area > 0.99 * field.area:
            strength = "whole"
        outline, suspicious = _from_above(each, scan), classes[number].suspicious
        labels.append(
            Labelled(
                number, suspicious, strength, outline, each.region, scan, patient_id, from_side
            )
        )
    # Seen from above, an A-line with disease at any depth has disease.
    if any(each.from_side for each in labels):
        ill = shapely.union_all([each.outline for each in labels if each.suspicious])
        labels = [
            each if each.suspicious else replace(each, outline=each.outline.difference(ill))
            for each in labels
        ]
    return [each for each in labels if not each.outline.is_empty]


def _implied(
    labels: Sequence[Labelled], free: shapely.Geometry, classes: Sequence[ClassInfo]
) -> list[Labelled]:
    """Return what labels imply of the tissue that they leave free, if there is one healthy class.

    Between strokes, most of it is healthy. An outline says where its lesion ends, so what lies just
    outside it is healthy; but a rectangle is a sample of tissue and not a border.
    """
    healthy = [number for number, info in enumerate(classes) if not info.suspicious]
    if len(healthy) != 1 or not labels:
        return []
    strength: Strength = "unlabelled"
    if not all(each.strength == "stroke" and not each.proposed for each in labels):
        drawn = [each.outline for each in labels if each.suspicious and each.strength == "outline"]
        inside = shapely.union_all([o for o in drawn if o.area < 0.98 * o.oriented_envelope.area])
        strength, free = "rim", inside.buffer(_RIM_PX).difference(inside.buffer(1)) & free
    if free.area < _RIM_PX**2:
        return []
    first = labels[0]
    nobodys = first.region.but(id=0)
    return [
        Labelled(healthy[0], False, strength, free.buffer(0), nobodys, first.scan, first.patient_id)
    ]


def nothing_left(left_out: Sequence[LeftOut]) -> OctclfError:
    """Return the error for a study with no usable label."""
    if not left_out:
        return OctclfError("The study has no labelled regions yet. Label some first.")
    reason = Counter(each.reason for each in left_out).most_common(1)[0][0]
    return NotApplicableError(f"None of the {len(left_out)} labelled regions can be used. {reason}")


def unusable(label: Labelled, pipelines: Sequence[Pipeline]) -> str | None:
    """Say why some of these pipelines cannot learn from a label, or ``None`` if all can."""
    for pipeline in pipelines:
        name = pipeline.method.name
        if not pipeline.dense and label.from_side and pipeline.plane is Plane.ENFACE:
            return (
                f"It lies on a B-scan, and {name} reads tissue from above. "
                "Draw it en face, or choose a B-scan method such as bscan-texture."
            )
        if not pipeline.dense and label.suspicious and label.strength == "somewhere":
            return (
                f"{name} cannot learn where a lesion is from a diagnosis. Outline it, or use auto."
            )
    return None


def pipeline_for(method: Method, profile: ScanProfile, scans: Sequence[ScanRecord]) -> Pipeline:
    """Fit a method's window and extractor to the size of the scans. Labels have no say in it."""
    plane = plane_read(method, profile)
    pixel_um = profile.pixel_um(plane)
    if method.extractor.gives == "pixels":
        cell = np.clip(np.round(_CELL_UM / np.array(pixel_um or (_CELL_UM / 2,) * 2)), 1, 4)
        return Pipeline(method=method, profile=profile, window=cell.astype(int).tolist())
    coarsen = np.array([method.coarsen if plane is Plane.ENFACE else 1, method.coarsen])
    nominal = np.array(window_shape(method, pixel_um)) // coarsen
    fields = np.array([_field(method, profile, plane, scan) for scan in scans]) // coarsen
    window = np.minimum(nominal, fields.max(axis=0)).clip(MIN_SIDE)
    # A picture without spacing is often a tile that was cut out to be judged as a whole.
    if profile.kind is ScanKind.VOLUME or pixel_um is not None:
        share = np.maximum(
            np.median(fields, axis=0).astype(int) // method.windows_across, _LEAST_SHARE
        )
        if plane is Plane.BSCAN:
            # Depth is no repeat of the same tissue, so a window keeps all of it.
            share[0] = fields[:, 0].max()
        window = np.minimum(window, share)
    smallest = np.vstack([window, fields[fields.min(axis=1) >= MIN_SIDE]]).min(axis=0)
    extractor = method.extractor.fitting(*smallest.tolist())
    if profile.kind is ScanKind.BSCAN:
        extractor = extractor.upright()
    return Pipeline(method=method.but(extractor=extractor), profile=profile, window=window.tolist())


def _field(method: Method, profile: ScanProfile, plane: Plane, scan: ScanRecord) -> list[int]:
    """Return the (rows, columns) of the picture that a method reads of a scan, in model pixels."""
    description = scan.description
    height, width = plane_shape(scan.shape, plane)
    if profile.kind is ScanKind.VOLUME and isinstance(method.view, BscanView):
        height = min(
            height, round(method.view.depth_um / (depth_step_um(description) or NOMINAL_STEP_UM))
        )
    down = profile.stride(description, "y" if plane is Plane.ENFACE else "z")
    return [int(height / down), int(width / profile.stride(description, "x"))]
