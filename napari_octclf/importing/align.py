"""Aligning slides to scans, by hand or automatically, in a study or as files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from napari_octclf.alignment.automatic import Fit, align
from napari_octclf.alignment.landmarks import Choice, LandmarkFit, fit_landmarks
from napari_octclf.alignment.resample import lay_on_scan
from napari_octclf.alignment.transform import Transform
from napari_octclf.core.arrays import Array, Bytes, Floats
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.records import Record
from napari_octclf.core.scan import Plane, ScanDescription, ScanKind, plane_pixel_um, plane_shape
from napari_octclf.importing.store import check_file
from napari_octclf.io.scans import read_scan
from napari_octclf.io.slides import Slide, open_slide
from napari_octclf.io.tables import read_table
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.study.edit import Edit
from napari_octclf.study.records import Alignment, ScanRecord, SlideRecord
from napari_octclf.study.sources import ScanHandle, check_source
from napari_octclf.study.state import State
from napari_octclf.study.study import Study

Pair = tuple[float, float, float, float]

# ``Alignment.method`` of a fit to landmarks, by what the user chose.
LANDMARK_METHODS: dict[Choice, str] = {
    "best": "landmarks",
    "similarity": "similarity",
    "affine": "affine",
    "spline": "spline",
}


def open_study_slide(study: Study, record: SlideRecord, progress: Progress = SILENT) -> Slide:
    """Open one of a study's slides, unless its file has moved or changed."""
    path = study.locate(record.source)
    check_source(path, record.source, progress, study.cache)
    return open_slide(path)


def alignment_for(scan: ScanRecord, slide_id: int, bscan: int | None = None) -> Alignment:
    """Return a new, empty alignment to a scan's en-face plane or to one of its B-scans."""
    if scan.kind is not ScanKind.VOLUME:
        bscan = 0 if scan.kind is ScanKind.BSCAN else None
    plane = Plane.ENFACE if bscan is None else Plane.BSCAN
    return Alignment(scan_id=scan.id, slide_id=slide_id, plane=plane, bscan=bscan)


def stored_like(edit: Edit, wanted: Alignment) -> Alignment:
    """Return the pair's stored alignment, emptied if it was to another plane. A pair has one."""
    for stored in edit.rows(Alignment).values():
        if (stored.scan_id, stored.slide_id) == (wanted.scan_id, wanted.slide_id):
            return stored if stored.bscan == wanted.bscan else wanted.but(id=stored.id)
    return wanted


def add_slide(study: Study, scan_id: int, path: Path, progress: Progress = SILENT) -> SlideRecord:
    """Add a slide to a scan's specimen, not yet aligned. Adding it twice adds nothing."""
    slide = open_slide(path)
    file = check_file(path, progress)
    source = study.refer_to(path, file.fingerprint, file.signature)
    progress.check()
    with study.edit("Add a slide") as edit:
        state, scan = edit.before, edit.before.scans[scan_id]
        copies = [s for s in state.slides.values() if s.source.fingerprint == source.fingerprint]
        for copy in copies:
            if state.patient_of(copy) != state.patient_of(scan):
                raise OctclfError(
                    f"{path.name} is already a slide of {state.patient_of(copy).name}. Check that "
                    "it is the right file, or remove it there first."
                )
        record = next((copy for copy in copies if copy.specimen_id == scan.specimen_id), None)
        record = record or edit.put(
            SlideRecord(
                specimen_id=scan.specimen_id,
                name=path.name,
                source=source,
                shape=slide.shape,
                pixel_um=slide.pixel_um,
            )
        )
        if all(pair.slide_id != record.id for pair in state.alignments_of(scan_id)):
            edit.put(alignment_for(scan, record.id))
        return record


def landmark_choice(alignment: Alignment) -> Choice | None:
    """Return the kind of fit that the user chose, or ``None`` if landmarks did not make it."""
    choices = {method: choice for choice, method in LANDMARK_METHODS.items()}
    return choices.get(alignment.method)


def landmark_fit(scan: ScanRecord, alignment: Alignment, choice: Choice) -> LandmarkFit:
    """Fit an alignment's landmarks, with errors in µm where the scan's spacing is known."""
    scan_um = plane_pixel_um(scan.description, alignment.plane)
    return fit_landmarks(np.array(alignment.landmarks), choice, scan_um)


def set_landmarks(
    study: Study, alignment: Alignment, pairs: Sequence[Pair], choice: Choice, action: str
) -> Alignment:
    """Store landmarks and the fit to them.

    While they allow no fit, an automatic alignment stays, and one made from landmarks is dropped.
    """
    with study.edit(action) as edit:
        marked = stored_like(edit, alignment).but(landmarks=tuple(pairs))
        fitted = marked.but(method=LANDMARK_METHODS[choice], accepted=False)
        try:
            fit = landmark_fit(edit.before.scans[alignment.scan_id], marked, choice)
        except OctclfError:
            if marked.transform is not None and landmark_choice(marked) is None:
                return edit.put(marked)
            return edit.put(fitted.but(transform=None, confident=False))
        return edit.put(fitted.but(transform=fit.transform, confident=fit.confident))


# Processing does not shrink or swell tissue by more than this factor.
_PLAUSIBLE_SCALE = 1.5


def describe_alignment(alignment: Alignment, scan: ScanRecord, slide: SlideRecord) -> str:
    """Say whether the slide is aligned, how it lay, and what to do next."""
    transform, by_hand = alignment.transform, landmark_choice(alignment) is not None
    if transform is None:
        return "Not aligned yet. Until it is, regions stay on the picture they were drawn on."
    if not alignment.usable:
        cause = (
            "The landmarks are too few to check, or they disagree. Add a pair or mend the worst"
            if by_hand
            else "No trustworthy fit was found. Place landmarks"
        )
        return f"{cause}, or check this fit in the blend and accept it. Until then it is not used."
    how = "automatically" if alignment.method == "automatic" else f"({alignment.method})"
    start = "Doubtful, but accepted" if not alignment.confident else "Aligned"
    scan_um = plane_pixel_um(scan.description, alignment.plane)
    linear = np.diag(scan_um[::-1] if scan_um else (1, 1)) @ np.array(transform.matrix)[:, :2]
    text = f"{start} {'by landmarks' if by_hand else how}: {_pose(transform, linear)}."
    if scan_um and slide.pixel_um:
        implied_um = float(np.sqrt(abs(np.linalg.det(linear))))
        if not 1 / _PLAUSIBLE_SCALE < implied_um / slide.pixel_um < _PLAUSIBLE_SCALE:
            text += (
                f" This fit makes the slide's pixels {implied_um:.3g} µm wide, not "
                f"{slide.pixel_um:.3g}. Check the pixel sizes of the slide and the scan."
            )
    return text


def _pose(transform: Transform, linear: Floats) -> str:
    (a, b), (c, d) = linear * (-1 if transform.mirrored else 1, 1)
    parts = ["mirrored"] if transform.mirrored else []
    parts.append(f"turned by {round(np.degrees(np.arctan2(c - b, a + d)))}°")
    return ", ".join([*parts, "slightly deformed"] if transform.shifts else parts)


# A section is cut from the block's face, so it is matched with the scan's top layer.
_MATCHED_DEPTH_UM = 100.0


def matched_plane(prepared: PreparedScan, bscan: int | None) -> Plane:
    """Return the plane that a slide is aligned to, or refuse a B-scan that is not there."""
    scan = prepared.scan
    if bscan is None:
        return scan.kind.plane
    if scan.kind is ScanKind.ENFACE or not 0 <= bscan < scan.shape[0]:
        raise OctclfError(f"{scan.name} has no B-scan {bscan}. B-scans are counted from 0.")
    return Plane.BSCAN


def _picture(prepared: PreparedScan, bscan: int | None, progress: Progress) -> Array:
    if prepared.scan.kind is not ScanKind.VOLUME:
        return prepared.image()
    if bscan is not None:
        return prepared.bscan(bscan)
    depths = np.arange(prepared.depth_px(_MATCHED_DEPTH_UM))
    top: Array = prepared.stack(slice(None), slice(None), depths, progress).mean(2, np.float32)
    return top


def find_alignment(
    prepared: PreparedScan,
    slide: Slide,
    pixel_um: float | None = None,
    bscan: int | None = None,
    progress: Progress = SILENT,
) -> Fit:
    """Align a slide to a single image, or to a volume's en-face plane or one of its B-scans.

    ``pixel_um`` is the slide's pixel size, over what its file says.
    """
    scan_um = plane_pixel_um(prepared.scan.description, matched_plane(prepared, bscan))
    picture = _picture(prepared, bscan, progress.part(0, 0.2))
    return align(picture, slide, scan_um, pixel_um or slide.pixel_um, progress.part(0.2, 1))


def align_pair(
    study: Study,
    scan_id: int,
    slide_id: int,
    bscan: int | None = None,
    progress: Progress = SILENT,
) -> Alignment:
    """Align one of a study's slides to one of its scans, and store the result.

    A doubtful result is stored as doubtful, and never replaces an alignment that is in use.
    """
    scan, record = study.state.scans[scan_id], study.state.slides[slide_id]
    wanted = alignment_for(scan, slide_id, bscan)
    prepared = ScanHandle.of(study, scan).open(progress.quiet())
    slide = open_study_slide(study, record, progress.quiet())
    fit = find_alignment(prepared, slide, record.pixel_um, wanted.bscan, progress)
    progress.check()
    with study.edit("Align a slide") as edit:
        before = stored_like(edit, wanted)
        if before.usable and not fit.confident:
            raise OctclfError(
                f"No trustworthy automatic fit was found for {record.name}, so its present "
                "alignment was kept. Place landmarks to improve it."
            )
        return edit.put(
            before.but(
                transform=fit.transform, method="automatic", confident=fit.confident, accepted=False
            )
        )


def second_images(state: State) -> list[tuple[ScanRecord, ScanRecord]]:
    """List each volume with each en-face scan of another modality of its specimen."""
    return [
        (scan, image)
        for scan in state.scans.values()
        for image in state.scans_of(scan.specimen_id)
        if (scan.kind, image.kind) == (ScanKind.VOLUME, ScanKind.ENFACE)
        and image.description.modality not in (None, "oct", scan.description.modality)
    ]


def _pair_second_images(study: Study, progress: Progress) -> list[str]:
    """Add each of ``second_images`` to its volume as a slide, named after its modality."""
    notes = []
    for scan, image in second_images(study.state):
        try:
            slide = add_slide(study, scan.id, study.locate(image.source), progress)
        except OctclfError as error:
            notes.append(f"Could not align {image.name} with {scan.name}: {error}")
            continue
        if not slide.caption:
            with study.edit("Name a slide") as edit:
                name, pixel_um = str(image.description.modality), image.description.spacing.x
                edit.amend(slide, caption=name.upper(), pixel_um=pixel_um or slide.pixel_um)
    return notes


def align_study(study: Study, progress: Progress = SILENT) -> list[str]:
    """Align every slide, and every image of another modality, that nobody has aligned yet.

    Returns a line about each that failed.
    """
    notes = _pair_second_images(study, progress.quiet())
    state = study.state
    waiting = [a for a in state.alignments.values() if a.transform is None and not a.landmarks]
    for pair, step in progress.steps(waiting, "Aligning the slides"):
        names = f"{state.slides[pair.slide_id].name} with {state.scans[pair.scan_id].name}"
        try:
            if not align_pair(study, pair.scan_id, pair.slide_id, pair.bscan, step).confident:
                notes.append(f"The alignment of {names} is doubtful. Check it under Align.")
        except OctclfError as error:
            notes.append(f"Could not align {names}: {error}")
    return notes


def slide_on_scan(
    study: Study,
    scan_id: int,
    box: tuple[slice, slice] | None = None,
    max_px: int = 512,
    bscan: int | None = None,
) -> Bytes | None:
    """Return the aligned slide over a (row, column) box of a scan, with its longer side ``max_px``.

    It is ``None`` if no slide has a usable alignment to that plane, or its file is not at hand.
    """
    state, scan = study.state, study.state.scans[scan_id]
    wanted = alignment_for(scan, 0, bscan)
    rows, columns = (
        slice(*span.indices(length)[:2])
        for span, length in zip(
            box or (slice(None),) * 2, plane_shape(scan.shape, wanted.plane), strict=True
        )
    )
    for alignment in state.alignments_of(scan_id):
        if alignment.usable and alignment.transform and alignment.bscan == wanted.bscan:
            try:
                slide = open_study_slide(study, state.slides[alignment.slide_id])
                return lay_on_scan(slide, alignment.transform, (rows, columns), max_px)
            except OctclfError:
                continue
    return None


_PAIR_COLUMNS = ("slide_x", "slide_y", "scan_x", "scan_y")


class CarriedPoints(Record):
    """Points in the scan's pixels, and the fit that carried them.

    The landmarks' leave-one-out error is in µm if the scan's spacing is known, else in pixels.
    """

    points: list[tuple[float, float]]
    confident: bool
    mirrored: bool
    method: str
    leave_one_out_um: float | None = None
    leave_one_out_px: float | None = None


def register_points(
    scan: Path,
    slide: Path,
    points: Path,
    description: ScanDescription,
    *,
    landmarks: Path | None = None,
    choice: Choice = "best",
    bscan: int | None = None,
    slide_um: float | None = None,
    progress: Progress = SILENT,
) -> CarriedPoints:
    """Align a slide to a scan, automatically or by a table of landmarks, and carry some points."""
    on_slide = np.array(read_table(points, ("x", "y")).numbers("x", "y")).reshape(-1, 2)
    section = open_slide(slide)
    prepared = PreparedScan(read_scan(scan, description, progress.part(0, 0.1)))
    scan_um = plane_pixel_um(prepared.scan.description, matched_plane(prepared, bscan))
    if landmarks is None:
        found = find_alignment(prepared, section, slide_um, bscan, progress.part(0.1, 1))
        transform, confident, method, error = found.transform, found.confident, "automatic", None
    else:
        fit = _fit_table(landmarks, choice, scan_um)
        transform, confident, method, error = fit.transform, fit.confident, fit.kind, fit.error
    return CarriedPoints(
        points=transform.to_scan(on_slide).tolist(),
        confident=confident,
        mirrored=transform.mirrored,
        method=method,
        leave_one_out_um=error if scan_um else None,
        leave_one_out_px=None if scan_um else error,
    )


def _fit_table(path: Path, choice: Choice, scan_um: tuple[float, float] | None) -> LandmarkFit:
    pairs = read_table(path, _PAIR_COLUMNS).numbers(*_PAIR_COLUMNS)
    try:
        return fit_landmarks(np.array(pairs), choice, scan_um)
    except OctclfError as error:
        raise OctclfError(f"{path}: {error}") from error
