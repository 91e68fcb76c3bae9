"""Changing how a study reads its scans, whose they are, and where their files have gone."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np

from napari_octclf.core.errors import MissingInfoError, OctclfError
from napari_octclf.core.geometry import Corrections
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.scan import Plane, ScanDescription, SystemOptics
from napari_octclf.importing.manifest import FIRST_SPECIMEN
from napari_octclf.io.fingerprint import fingerprint, pixel_key, size_and_time
from napari_octclf.io.formats.registry import is_stray, open_stored
from napari_octclf.io.scans import arrange, load, read_scan
from napari_octclf.optics.levels import to_decibels
from napari_octclf.optics.system import fit_mirror_series, mirror_peak, stated_rolloff
from napari_octclf.study.cases import drop_if_empty, specimen_for
from napari_octclf.study.edit import Edit, tidy_name
from napari_octclf.study.records import (
    Alignment,
    ScanRecord,
    SlideRecord,
    Source,
    Specimen,
)
from napari_octclf.study.sources import SourceError, check_source
from napari_octclf.study.state import State
from napari_octclf.study.study import Study

Reread = tuple[ScanRecord, ScanRecord]


def described_alike(state: State, scan: ScanRecord) -> list[ScanRecord]:
    """List the other scans with the same scanner and description, which likely share its fault."""
    return [
        other
        for other in state.scans.values()
        if other.id != scan.id
        and (other.scanner, other.description) == (scan.scanner, scan.description)
    ]


def stated_part(study: Study, scan: ScanRecord, progress: Progress = SILENT) -> ScanDescription:
    """Return the part of a scan's description that a person gave, over what its file says."""
    path = study.locate(scan.source)
    check_source(path, scan.source, progress, study.cache)
    return _stated(path, scan.description)


def described_with(path: Path, stored: ScanDescription, more: ScanDescription) -> ScanDescription:
    """Return a description with more said. The file is asked, as its depth may follow the index."""
    wanted = more.over(_stated(path, stored))
    return arrange(path, open_stored(path, wanted), wanted).description


def _stated(path: Path, stored: ScanDescription) -> ScanDescription:
    frame = ScanDescription(axes=stored.axes, array=stored.array, layout=stored.layout)
    opened = open_stored(path, frame)
    said = arrange(path, opened, frame).description
    with_index = arrange(path, opened, frame.but(refractive_index=stored.refractive_index))
    steps = with_index.description.spacing
    spacing = {axis: step for axis, step in stored.spacing if step != getattr(steps, axis)}
    own = {name: value for name, value in stored if value != getattr(said, name)}
    return frame.but(**{**own, "spacing": spacing})


def _frame(description: ScanDescription) -> tuple[object, ...]:
    return (description.axes, description.array, description.layout)


def reread(
    study: Study, scans: Sequence[ScanRecord], wanted: ScanDescription, progress: Progress = SILENT
) -> list[Reread]:
    """Return each record as it is, and as it would be with the user's word over its file's."""
    pairs = []
    for scan, step in progress.steps(scans, "Reading the scans"):
        path = study.locate(scan.source)
        check_source(path, scan.source, step.quiet(), study.cache)
        arranged = arrange(path, open_stored(path, wanted), wanted)
        new = scan.but(description=arranged.description, shape=arranged.shape)
        if _frame(new.description) != _frame(scan.description):
            read = load(path, arranged, step)
            new = new.but(
                colour=read.colour is not None, integer=read.integer, pixel_key=pixel_key(read)
            )
        pairs.append((scan, new))
    return pairs


def _same_picture(old: ScanRecord, new: ScanRecord) -> bool:
    """Whether what was drawn still fits: a B-scan taken for an en-face image has the same rows."""
    before, after = _frame(old.description), _frame(new.description)
    return before == after or ({before[0], after[0]} == {"yx", "zx"} and before[1:] == after[1:])


def loses_work(state: State, pairs: Sequence[Reread]) -> bool:
    """Whether regions, alignments or corrections would no longer fit, and would be removed."""
    return any(
        state.drawn_on_scan(old.id)
        or any(pair.transform or pair.landmarks for pair in state.alignments_of(old.id))
        or old.corrections != Corrections()
        for old, new in pairs
        if not _same_picture(old, new)
    )


def redescribe(edit: Edit, pairs: Sequence[Reread], scanner: str) -> None:
    """Store what ``reread`` gave. What was drawn is kept where it fits, and otherwise removed."""
    for old, new in pairs:
        if edit.rows(ScanRecord).get(old.id) != old:
            raise OctclfError(f"{old.name} has been changed meanwhile. Describe it again.")
        new = new.but(scanner=tidy_name(scanner) or None)
        if _frame(old.description) == _frame(new.description):
            edit.put(new)
            continue
        fits = _same_picture(old, new)
        edit.put(new.but(corrections=Corrections(strokes=old.corrections.strokes * fits)))
        plane = new.kind.plane
        place = {"plane": plane, "bscan": 0 if plane is Plane.BSCAN else None}
        for region in edit.before.drawn_on_scan(old.id):
            if fits:
                edit.put(region.but(**place))
            else:
                edit.delete(region)
        for pair in edit.before.alignments_of(old.id):
            blank = Alignment(id=pair.id, scan_id=pair.scan_id, slide_id=pair.slide_id)
            edit.put((pair if fits else blank).but(**place))


def move_scan(edit: Edit, scan_id: int, patient: str, specimen: str) -> None:
    """Put a scan under a patient's specimen. Slides that are paired with it alone go with it.

    Before it goes to another patient, see ``patients.doubts_about_move``.
    """
    state, scan = edit.before, edit.rows(ScanRecord)[scan_id]
    target = specimen_for(edit, scan, patient, tidy_name(specimen) or FIRST_SPECIMEN)
    if target.id == scan.specimen_id:
        return
    edit.put(scan.but(specimen_id=target.id))
    for pair in state.alignments_of(scan.id):
        if any(a.slide_id == pair.slide_id and a.id != pair.id for a in state.alignments.values()):
            # The slide stays with its other scans, and its regions must not label this one.
            edit.delete(edit.rows(Alignment)[pair.id])
        else:
            edit.put(state.slides[pair.slide_id].but(specimen_id=target.id))
    drop_if_empty(edit, edit.rows(Specimen)[scan.specimen_id])


Linked = ScanRecord | SlideRecord


@dataclass(frozen=True)
class Relinked:
    """The scans and slides that were found again, and those that are still lost."""

    found: tuple[Linked, ...]
    lost: tuple[Linked, ...]

    @property
    def sentence(self) -> str:
        if not self.found and not self.lost:
            return "Every file is where the study expects it."
        text = f"Relinked {len(self.found)} of {len(self.found) + len(self.lost)} files."
        names = ", ".join(item.name for item in self.lost[:10]) + ", …" * (len(self.lost) > 10)
        return f"{text} No file there has the same content as: {names}." if self.lost else text


def lost_files(study: Study, progress: Progress = SILENT) -> list[Linked]:
    """List the scans and slides whose file is missing or has changed."""
    lost = []
    linked: list[Linked] = [*study.state.scans.values(), *study.state.slides.values()]
    for item, step in progress.steps(linked, "Checking the files"):
        try:
            check_source(study.locate(item.source), item.source, step, study.cache)
        except SourceError:
            lost.append(item)
    return lost


def relink(study: Study, place: Path, progress: Progress = SILENT) -> Relinked:
    """Look for lost files in a folder and below it, or try one file, as one undoable step.

    A file is taken only if its content is the same, whatever it is called now.
    """
    if not place.exists():
        raise OctclfError(f"{place} was not found. Choose the folder that the files are in now.")
    lost = lost_files(study, progress.part(0, 0.2))
    sources = _search(study, place, [item.source for item in lost], progress.part(0.2, 1))
    found = [item for item in lost if item.source.fingerprint in sources]
    with study.edit("Relink files") as edit:
        for item in found:
            if current := edit.rows(type(item)).get(item.id):
                edit.put(current.but(source=sources[item.source.fingerprint]))
    still_lost = (item for item in lost if item.source.fingerprint not in sources)
    return Relinked(tuple(found), tuple(still_lost))


def _search(
    study: Study, place: Path, lost: Sequence[Source], progress: Progress
) -> dict[str, Source]:
    wanted = {source.fingerprint for source in lost}
    # The study may come from another system, and this kind of path reads both kinds of slash.
    names = {PureWindowsPath(source.absolute).name.casefold() for source in lost}
    suffixes = {Path(name).suffix for name in names}
    candidates = [
        path
        for path in (_everything(place, progress) if lost else ())
        if path.name.casefold() in names
        or (path.suffix.casefold() in suffixes and path.is_file())
        or (path == place and (path.is_file() or "" in suffixes))
    ]
    # Files that kept their names come first, so that renamed ones are read only if need be.
    candidates.sort(key=lambda path: path.name.casefold() not in names)
    found: dict[str, Source] = {}
    for path, step in progress.steps(candidates, "Comparing files"):
        if len(found) == len(wanted):
            break
        with suppress(OctclfError):
            before, content = size_and_time(path), fingerprint(path, step)
            if content in wanted:
                found.setdefault(content, study.refer_to(path, content, before))
    return found


def _everything(place: Path, progress: Progress) -> Iterator[Path]:
    yield place
    for folder, folders, files in os.walk(place):
        progress.check()
        paths = [Path(folder, name) for name in (*folders, *files)]
        yield from (path for path in paths if not is_stray(path))
        folders[:] = [name for name in folders if not name.endswith(".zarr")]


_BSCANS_READ = 64


def stated_optics(
    rolloff_db_per_mm: float | None,
    focus_um: float | None,
    rayleigh_um: float | None,
    measured: SystemOptics | None = None,
) -> SystemOptics | None:
    """Return the optics that a person states, over any that were measured; ``None`` if neither."""
    optics = measured or SystemOptics()
    if not np.isfinite([value or 0 for value in (rolloff_db_per_mm, focus_um, rayleigh_um)]).all():
        raise OctclfError("The roll-off, focus and Rayleigh length must be ordinary numbers.")
    if rayleigh_um is not None and rayleigh_um <= 0:
        raise OctclfError("The Rayleigh length must be more than 0 µm.")
    if rolloff_db_per_mm is not None:
        optics = optics.but(rolloff=stated_rolloff(rolloff_db_per_mm))
    if focus_um is not None:
        optics = optics.but(focus_um=focus_um)
    if rayleigh_um is not None:
        optics = optics.but(rayleigh_um=rayleigh_um)
    if (optics.focus_um is None) != (optics.rayleigh_um is None):
        raise OctclfError("The focus needs both its depth and the Rayleigh length. State both.")
    return None if optics == SystemOptics() else optics


def measure_optics(
    paths: Sequence[Path],
    description: ScanDescription,
    through_focus: bool = True,
    progress: Progress = SILENT,
) -> SystemOptics:
    """Fit the optics to scans of a mirror at several depths.

    Parameters
    ----------
    paths
        One file for each depth, or one stack with a B-scan for each.
    description
        How to read the files, such as the description of a tissue scan from the same scanner.
    through_focus
        Whether the mirror itself was moved, rather than the reference arm.
    """
    peaks = [
        peak
        for path, step in progress.steps(paths, "Reading the mirror series")
        for peak in _peaks(path, description, step)
    ]
    depths_um, peaks_db = np.reshape(peaks, (-1, 2)).T
    return fit_mirror_series(depths_um, peaks_db, through_focus)


def _peaks(
    path: Path, description: ScanDescription, progress: Progress
) -> list[tuple[float, float]]:
    scan = read_scan(path, description, progress)
    to_db, step_um = to_decibels(scan.description, scan.data.dtype), scan.spacing.z
    if to_db is None or step_um is None or scan.shape[2] == 1:
        raise MissingInfoError(
            f"The mirror scan {path.name} needs a depth axis, its spacing and an intensity scale. "
            "State them as for a tissue scan."
        )
    power = {"amplitude": 2, "intensity": 1}.get(str(scan.description.scale))
    peaks = []
    for y in range(0, scan.shape[0], max(1, scan.shape[0] // _BSCANS_READ)):
        progress.check()
        values = np.asarray(scan.data[y])
        if values.dtype.kind in "iu" and (values == np.iinfo(values.dtype).max).mean(0).max() > 0.5:
            raise OctclfError(f"The mirror saturates {path.name}. Record it again, attenuated.")
        values = values.astype(float)
        if peak := mirror_peak(
            np.nan_to_num(values**power if power else 10 ** (to_db(values) / 10))
        ):
            peaks.append((peak[0] * step_um, peak[1]))
    if not peaks:
        raise OctclfError(f"{path.name} shows no mirror above its noise. Leave that file out.")
    return peaks


def set_optics(study: Study, scan_ids: Sequence[int], optics: SystemOptics | None) -> None:
    """Give these scans the optics, as one step that can be undone."""
    with study.edit("Set roll-off and focus") as edit:
        for scan_id in scan_ids:
            record = study.state.scans[scan_id]
            edit.put(record.but(description=record.description.but(optics=optics)))
