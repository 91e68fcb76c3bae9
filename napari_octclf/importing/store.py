"""Opening and checking all that is to be added, and then putting it into the study."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count
from pathlib import Path

from napari_octclf.core.arrays import Bytes
from napari_octclf.core.files import keep_as_source
from napari_octclf.core.geometry import whole_plane
from napari_octclf.core.progress import Progress
from napari_octclf.core.scan import Plane, ScanDescription, Spacing, describe, plane_shape
from napari_octclf.importing.copies import projections
from napari_octclf.importing.exchange import replace_imported, whose
from napari_octclf.importing.manifest import NO_PATIENT, Entry, Remarks
from napari_octclf.importing.scan_edits import described_with, move_scan
from napari_octclf.io.annotation_files import read_annotation_file
from napari_octclf.io.annotations import Annotation, AnnotationFile, is_diagnosis
from napari_octclf.io.fingerprint import fingerprint, pixel_key, size_and_time
from napari_octclf.io.scans import read_scan, wrong_unit
from napari_octclf.io.slides import open_slide
from napari_octclf.study.edit import MAX_CLASSES, Edit, name_key, tidy_name
from napari_octclf.study.records import (
    Alignment,
    Patient,
    Region,
    ScanRecord,
    SlideRecord,
    Source,
    Specimen,
    TissueClass,
)
from napari_octclf.study.study import Study

_MAX_NOTES = 20


@dataclass(frozen=True)
class CheckedFile:
    path: Path
    fingerprint: str
    signature: str


@dataclass(frozen=True)
class CheckedScan:
    file: CheckedFile
    description: ScanDescription
    shape: tuple[int, int, int]
    colour: bool
    integer: bool
    pixel_key: str
    notes: tuple[str, ...]
    projections: tuple[Bytes, ...]


@dataclass(frozen=True)
class CheckedSlide:
    file: CheckedFile
    shape: tuple[int, int]
    pixel_um: float | None
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Checked:
    """An entry whose files can be read. Each of its ``regions`` has a label."""

    entry: Entry
    scan: CheckedScan
    slide: CheckedSlide | None
    regions: AnnotationFile | None


def check_file(path: Path, progress: Progress) -> CheckedFile:
    # The signature comes first, so that a file that changes while it is read is noticed later.
    before = size_and_time(path)
    return CheckedFile(path, fingerprint(path, progress), before)


def check_scan(path: Path, description: ScanDescription, progress: Progress) -> CheckedScan:
    scan = read_scan(path, description, progress.part(0, 0.3))
    # This reads all of a volume, so that damage shows now and not in the middle of a job.
    with ThreadPoolExecutor(1) as beside:
        # A hash has one thread, and would leave the other cores idle.
        checking = beside.submit(check_file, path, progress.quiet())
        seen, file = projections(scan, progress.part(0.3, 1)), checking.result()
    colour = scan.colour is not None
    return CheckedScan(
        file, scan.description, scan.shape, colour, scan.integer, pixel_key(scan), scan.notes, seen
    )


def check_entries(entries: Sequence[Entry], findings: Remarks, progress: Progress) -> list[Checked]:
    """Read every entry's files, and record what is wrong with any of them."""
    slide_at = cache(partial(_check_slide, progress=progress.quiet()))
    # A scan has a row for each reader, and is read once.
    scans: dict[tuple[Path, ScanDescription], CheckedScan] = {}
    checked = []
    for entry, step in progress.steps(_without_non_diagnoses(entries, findings), "Checking files"):
        if (item := _check_entry(entry, scans, slide_at, findings, step)) is not None:
            checked.append(item)
    files = [item.regions for item in checked if item.regions is not None]
    findings.notes += [*_readers_notes(checked), *_account_of(files)]
    names = {name for item in checked for name in (item.entry.label, item.entry.diagnosis)}
    names |= {drawn.label or "" for file in files for drawn in file.annotations}
    if len({name_key(name) for name in names} - {""}) > MAX_CLASSES:
        findings.faults.append(
            (None, f"There are over {MAX_CLASSES} different labels. Use one for each diagnosis.")
        )
    return checked


def _without_non_diagnoses(entries: Sequence[Entry], findings: Remarks) -> list[Entry]:
    dropped: Counter[str] = Counter()

    def kept(name: str, also: str = "") -> str:
        if tidy_name(name) and (name_key(name) == also or not is_diagnosis(name)):
            dropped[tidy_name(name)] += 1
            return ""
        return tidy_name(name)

    cleaned = [
        replace(e, label=kept(e.label), diagnosis=kept(e.diagnosis, "exclude")) for e in entries
    ]
    if dropped:
        listed = ", ".join(f"'{name}' ({times}×)" for name, times in dropped.items())
        findings.notes.append(f"These name no tissue, and were taken as empty: {listed}.")
    return cleaned


def _check_slide(path: Path, progress: Progress) -> CheckedSlide:
    slide = open_slide(path)
    return CheckedSlide(check_file(path, progress), slide.shape, slide.pixel_um, slide.notes)


def _check_entry(
    entry: Entry,
    scans: dict[tuple[Path, ScanDescription], CheckedScan],
    slide_at: Callable[[Path], CheckedSlide],
    findings: Remarks,
    progress: Progress,
) -> Checked | None:
    line = entry.line
    if not tidy_name(entry.patient):
        findings.faults.append((line, NO_PATIENT if line else f"{entry.scan.name}: {NO_PATIENT}"))
    if wrong := wrong_unit(entry.scan, entry.description.spacing):
        findings.notes.append(f"{wrong} It was not used.")
        entry = replace(entry, description=entry.description.but(spacing=Spacing()))
    key = (entry.scan, entry.description)
    scan = scans.get(key) or findings.attempt(line, partial(check_scan, *key, progress))
    slide = regions = None
    if entry.slide is not None:
        slide = findings.attempt(line, partial(slide_at, entry.slide))
    if entry.regions is not None:
        regions = findings.attempt(line, partial(_regions, entry, entry.regions, scan, slide))
    if scan is None or not tidy_name(entry.patient):
        return None
    scans[key] = scan
    return Checked(entry, scan, slide, regions)


def _regions(
    entry: Entry, path: Path, scan: CheckedScan | None, slide: CheckedSlide | None
) -> AnnotationFile | None:
    # A named reader may have found nothing to mark.
    file = read_annotation_file(path, may_be_empty=bool(entry.reader))
    if not file.annotations:
        return file
    file = file.classed(entry.label)
    if slide is not None:
        return file.on_slide(slide.shape, entry.slide_pixel_um or slide.pixel_um)
    if scan is None or entry.slide is not None:
        return None
    return file.on_scan(scan.shape, scan.description.axes, entry.regions_on)


def _account_of(files: Sequence[AnnotationFile]) -> list[str]:
    """Say what was taken from the annotation files together, and what was left out."""
    if len(files) < 2:
        return [file.summary for file in files]
    left_out = sum((Counter(file.left_out) for file in files), Counter[str]())
    lossy = [file.name for file in files if file.left_out]
    name = f"{len(files)} annotation files" + (f", such as {lossy[0]}" if lossy else "")
    return [AnnotationFile([a for f in files for a in f.annotations], left_out, name).summary]


def _readers_notes(checked: Sequence[Checked]) -> list[str]:
    """Say each thing that the readers assumed once, however many scans it holds for."""
    alike: dict[str, list[str]] = {}
    for item in checked:
        files: tuple[CheckedScan | CheckedSlide | None, ...] = (item.scan, item.slide)
        for read in filter(None, files):
            for note in read.notes:
                alike.setdefault(note.replace(read.file.path.name, ""), []).append(note)
    notes = [
        first + (f" The same holds for {len(rest)} more." if rest else "")
        for first, *rest in alike.values()
    ]
    if len(notes) > _MAX_NOTES:
        notes[_MAX_NOTES:] = [f"There are {len(notes) - _MAX_NOTES} more notes of this kind."]
    return notes


# A diagnosis and a site, each empty where nothing is said.
_Case = tuple[str, str]


def _stated(entry: Entry) -> _Case:
    return name_key(entry.diagnosis), name_key(entry.site)


def _flat(description: ScanDescription) -> dict[str, object]:
    steps = {f"{axis}_spacing": step for axis, step in description.spacing}
    return {name: value for name, value in description if name != "spacing"} | steps


class Storer:
    """Adds entries within one edit. Its indexes keep the cost of each the same in any study.

    ``corrections`` lists where the entries contradict the study. They are made only with
    ``update``, while gaps are always filled. ``keep`` names the clinical columns to store.
    """

    def __init__(
        self, study: Study, edit: Edit, notes: list[str], keep: Collection[str], update: bool
    ) -> None:
        self._study, self._edit, self._notes = study, edit, notes
        self._keep, self._update = keep, update
        self.corrections: list[str] = []
        state = edit.before
        self._patients = {name_key(row.name): row.id for row in edit.rows(Patient).values()}
        self._specimens: dict[int, dict[str, int]] = defaultdict(dict)
        for specimen in edit.rows(Specimen).values():
            self._specimens[specimen.patient_id][name_key(specimen.name)] = specimen.id
        self._slides = {(s.specimen_id, s.source.fingerprint): s for s in state.slides.values()}
        self._slide_owners = {
            s.source.fingerprint: edit.rows(Specimen)[s.specimen_id].patient_id
            for s in state.slides.values()
        }
        self._pairs = {(row.scan_id, row.slide_id) for row in state.alignments.values()}
        self._clinical: dict[tuple[int, str], str] = {}
        self._cases: dict[int, _Case] = {}
        self._named: set[tuple[str, str]] = set()

    def add(self, checked: Sequence[Checked], known: Sequence[int | None]) -> list[int]:
        """Store entries, and return their scans. ``known`` has the scan that each already is."""
        entries = [item.entry for item in checked]
        self._named = {(name_key(entry.patient), name_key(entry.specimen)) for entry in entries}
        self._cases = {id_: _stated(e) for id_, e in zip(known, entries, strict=True) if id_}
        for item, scan_id in zip(checked, known, strict=True):
            self._keep_clinical(item.entry)
            if scan_id is not None:
                self._complete(self._edit.rows(ScanRecord)[scan_id], item)
                self._correct_case(self._edit.rows(ScanRecord)[scan_id], item.entry)
        new: dict[tuple[Path, str | None], int] = {}
        ids = []
        for item, scan_id in zip(checked, known, strict=True):
            key = (item.entry.scan.resolve(), item.scan.description.array)
            if scan_id is None and key not in new:
                new[key] = self._new_scan(item).id
            ids.append(scan_id or new[key])
        self._label(checked, ids)
        return ids

    def _may_set(self, what: str, old: str | None, new: str) -> bool:
        """Whether to store a value. One that would replace another is listed as a correction."""
        if not tidy_name(new) or name_key(old or "") == name_key(new):
            return False
        if old:
            self.corrections.append(f"{what} changes from '{old}' to '{tidy_name(new)}'")
        return self._update or not old

    def _patient(self, entry: Entry) -> Patient:
        if (key := name_key(entry.patient)) not in self._patients:
            self._patients[key] = self._edit.put(Patient(name=tidy_name(entry.patient))).id
        return self._edit.rows(Patient)[self._patients[key]]

    def _keep_clinical(self, entry: Entry) -> None:
        for column in self._keep:
            patient, value = self._patient(entry), tidy_name(entry.other_columns.get(column, ""))
            if not value:
                continue
            if name_key(self._clinical.setdefault((patient.id, column), value)) != name_key(value):
                self._notes.append(f"A patient's rows differ in {column}. The first was kept.")
            elif self._may_set(f"{patient.name}: {column}", patient.clinical.get(column), value):
                self._edit.put(patient.but(clinical={**patient.clinical, column: value}))

    def _diagnosis(self, specimen: Specimen) -> str:
        tissue = self._edit.rows(TissueClass).get(specimen.diagnosis_id or 0)
        return "" if tissue is None else tissue.name

    def _case(self, specimen: Specimen) -> _Case:
        return name_key(self._diagnosis(specimen)), name_key(specimen.site or "")

    def _record_case(self, specimen: Specimen, entry: Entry) -> Specimen:
        who = f"{self._patient(entry).name}, specimen {specimen.name}: the"
        if self._may_set(f"{who} diagnosis", self._diagnosis(specimen), entry.diagnosis):
            specimen = specimen.but(diagnosis_id=self._edit.tissue_class(entry.diagnosis).id)
        if self._may_set(f"{who} site", specimen.site, entry.site):
            specimen = specimen.but(site=tidy_name(entry.site))
        return self._edit.put(specimen)

    def _specimen(self, entry: Entry) -> Specimen:
        """Find or add a row's specimen. Unnamed ones are numbered, one for each case."""
        patient, rows = self._patient(entry), self._edit.rows(Specimen)
        theirs = {key: rows[id_] for key, id_ in self._specimens[patient.id].items() if id_ in rows}
        if not (name := tidy_name(entry.specimen)):
            for key in map(str, count(1)):
                named = (name_key(patient.name), key) in self._named
                if not named and (key not in theirs or self._case(theirs[key]) == _stated(entry)):
                    name = key
                    break
        specimen = theirs.get(name_key(name))
        specimen = specimen or self._edit.put(Specimen(patient_id=patient.id, name=name))
        self._specimens[patient.id][name_key(name)] = specimen.id
        return self._record_case(specimen, entry)

    def _correct_case(self, scan: ScanRecord, entry: Entry) -> None:
        """Take in what a row says of the specimen of a scan that the study has."""
        specimen = self._edit.rows(Specimen)[scan.specimen_id]
        who, named = f"{self._patient(entry).name}, {scan.name}: the", name_key(entry.specimen)

        def list_changes() -> None:
            self._may_set(f"{who} diagnosis", self._diagnosis(specimen), entry.diagnosis)
            self._may_set(f"{who} site", specimen.site, entry.site)

        if named and named != name_key(specimen.name):
            list_changes()
            if self._may_set(f"{who} specimen", specimen.name, entry.specimen):
                self._move(scan, entry, specimen)
            return
        said, stored = _stated(entry), self._case(specimen)
        if all(new in ("", old) for new, old in zip(said, stored, strict=True)):
            return
        others = [s for s in self._edit.rows(ScanRecord).values() if s.specimen_id == specimen.id]
        cases = {self._cases.get(other.id, ("", "")) for other in others}
        # A specimen that has a name is a person's grouping, so a silent row does not split it.
        if named or cases - ({said} if specimen.name.isdigit() else {said, ("", "")}) == set():
            self._record_case(specimen, entry)
            return
        listed = len(self.corrections)
        list_changes()
        slides = {pair.slide_id for pair in self._edit.before.alignments_of(scan.id)}
        if any(slide in slides and other != scan.id for other, slide in self._pairs):
            self.corrections.append(f"{who} scan leaves its specimen and their shared slide")
        if self._update or len(self.corrections) == listed:
            self._move(scan, entry, specimen)

    def _move(self, scan: ScanRecord, entry: Entry, left: Specimen) -> None:
        """Put a scan into the row's specimen. A new one keeps what the row leaves unsaid."""
        if name_key(entry.specimen) not in self._specimens[left.patient_id]:
            diagnosis, site = entry.diagnosis or self._diagnosis(left), entry.site or left.site
            entry = replace(entry, diagnosis=diagnosis, site=site or "")
        move_scan(self._edit, scan.id, entry.patient, self._specimen(entry).name)
        slides = self._edit.rows(SlideRecord).values()
        self._slides = {(slide.specimen_id, slide.source.fingerprint): slide for slide in slides}

    def _source(self, file: CheckedFile) -> Source:
        return self._study.refer_to(file.path, file.fingerprint, file.signature)

    def _new_scan(self, item: Checked) -> ScanRecord:
        entry, scan = item.entry, item.scan
        array = entry.description.array
        record = ScanRecord(
            specimen_id=self._specimen(entry).id,
            name=entry.scan.name + (f" ({array})" if array and array != "data" else ""),
            source=self._source(scan.file),
            description=scan.description,
            shape=scan.shape,
            colour=scan.colour,
            integer=scan.integer,
            pixel_key=scan.pixel_key,
            scanner=tidy_name(entry.scanner) or None,
            preparation=tidy_name(entry.preparation) or None,
            simulated=entry.simulated,
        )
        return self._edit.put(record)

    def _complete(self, scan: ScanRecord, item: Checked) -> None:
        """Fill in what the study did not know about a scan, and where its file has gone."""
        entry = item.entry
        if scan.source.fingerprint == item.scan.file.fingerprint:
            scan = scan.but(description=self._redescribed(scan, entry))
            if not self._study.locate(scan.source).exists():
                scan = scan.but(source=self._source(item.scan.file))
        for column, said in (("scanner", entry.scanner), ("preparation", entry.preparation)):
            what = f"{self._patient(entry).name}, {scan.name}: the {column}"
            if self._may_set(what, getattr(scan, column), said):
                scan = scan.but(**{column: tidy_name(said)})
        self._edit.put(scan)

    def _redescribed(self, scan: ScanRecord, entry: Entry) -> ScanDescription:
        stored, said = _flat(scan.description), _flat(entry.description)
        new = {name: value for name, value in said.items() if value not in (None, stored[name])}
        if any(stored[name] for name in new.keys() & {"axes", "array", "layout"}):
            self._notes.append(
                f"{scan.name} is already in the study as another picture, which was kept, since "
                "its regions would not fit. Change it under Describe this scan."
            )
            return scan.description
        who = f"{self._patient(entry).name}, {scan.name}: the"
        taken = {
            name: value
            for name, value in new.items()
            if self._may_set(f"{who} {name.replace('_', ' ')}", str(stored[name] or ""), str(value))
        }
        if not taken:
            return scan.description
        spacing = {axis: taken.pop(f"{axis}_spacing", None) for axis in "zyx"}
        return described_with(entry.scan, scan.description, describe(**taken, spacing=spacing))

    def _slide(self, entry: Entry, slide: CheckedSlide, specimen_id: int) -> SlideRecord:
        key = (specimen_id, slide.file.fingerprint)
        if key not in self._slides:
            patient = self._patient(entry)
            if self._slide_owners.setdefault(slide.file.fingerprint, patient.id) != patient.id:
                self._notes.append(
                    "One slide is under several patients. Check that it holds tissue of each."
                )
            record = SlideRecord(
                specimen_id=specimen_id,
                name=slide.file.path.name,
                source=self._source(slide.file),
                shape=slide.shape,
                pixel_um=entry.slide_pixel_um or slide.pixel_um,
                simulated=entry.simulated,
            )
            self._slides[key] = self._edit.put(record)
        return self._slides[key]

    def _label(self, checked: Sequence[Checked], ids: Sequence[int]) -> None:
        """Pair the slides, and store each reader's regions on each scan and slide together."""
        drawn: dict[tuple[int | None, int | None, str], list[Annotation]] = defaultdict(list)
        wholes = []
        for item, scan_id in zip(checked, ids, strict=True):
            entry, scan = item.entry, self._edit.rows(ScanRecord)[scan_id]
            if reader := self._edit.reader(entry.reader):
                self._edit.mark_read(scan_id, reader)
            slide_id = None
            if item.slide is not None:
                slide_id = self._slide(entry, item.slide, scan.specimen_id).id
                self._pair(scan, slide_id)
            if item.regions is not None and entry.regions is not None:
                keep_as_source(entry.regions)
                drawn[None if slide_id else scan_id, slide_id, reader] += item.regions.annotations
            elif entry.label:
                wholes.append((scan, entry, reader))
        replaced = sum(
            replace_imported(self._edit, new, scan_id, slide_id, whose(self._study, reader))[1]
            for (scan_id, slide_id, reader), new in drawn.items()
        )
        if replaced:
            self._notes.append(f"Corrected annotations replaced {replaced} imported regions.")
        there: dict[tuple[int | None, str], list[Region]] = defaultdict(list)
        for region in self._edit.rows(Region).values():
            there[region.scan_id, region.reader].append(region)
        for scan, entry, reader in wholes:
            theirs = [r for name in whose(self._study, reader) for r in there[scan.id, name]]
            if (whole := self._label_whole(scan, entry, theirs)) is not None:
                there[scan.id, whole.reader].append(whole)

    def _pair(self, scan: ScanRecord, slide_id: int) -> None:
        if (scan.id, slide_id) not in self._pairs:
            self._pairs.add((scan.id, slide_id))
            plane = scan.kind.plane
            bscan = 0 if plane is Plane.BSCAN else None
            self._edit.put(Alignment(scan_id=scan.id, slide_id=slide_id, plane=plane, bscan=bscan))

    def _label_whole(self, scan: ScanRecord, entry: Entry, there: list[Region]) -> Region | None:
        """Label all of a scan that has none of this reader's regions. Returns a new region."""
        edit, plane = self._edit, scan.kind.plane
        outline = whole_plane(plane_shape(scan.shape, plane))
        whole = next((region for region in there if region.outline.equals(outline)), None)
        if whole is not None:
            what = f"{self._patient(entry).name}, {scan.name}: the label"
            if self._may_set(what, edit.rows(TissueClass)[whole.class_id].name, entry.label):
                edit.put(whole.but(class_id=edit.tissue_class(entry.label).id))
        elif there:
            self._notes.append(f"{scan.name} has regions, so '{entry.label}' was not applied.")
        else:
            region = Region(
                class_id=edit.tissue_class(entry.label).id,
                outline=outline,
                plane=plane,
                scan_id=scan.id,
                bscan=0 if plane is Plane.BSCAN else None,
                origin="imported",
                reader=entry.reader,
            )
            return edit.put(region)
        return None
