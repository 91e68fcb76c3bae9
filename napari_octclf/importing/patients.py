"""Noticing that two patients may be one person, who would then be on both sides of a split.

Ids that read alike and scans with the same content raise a doubt, and only the user settles it.
The answer needs no record of its own: one person gets one record with both ids, and two people
are not asked about again because only new ids and new scans are compared.
"""

import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

import numpy as np

from napari_octclf.core.arrays import Array, Bytes, MemoryStore
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.parallel import blocks
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.records import Record
from napari_octclf.core.scan import Scan, ScanDescription, ScanKind
from napari_octclf.importing.copies import Candidate, find_copies, projections
from napari_octclf.importing.manifest import Remarks
from napari_octclf.importing.store import Checked, CheckedScan
from napari_octclf.io.scans import reread_scan
from napari_octclf.study.cache import ArrayCache
from napari_octclf.study.cases import merge_patients
from napari_octclf.study.database import UNCOMPARED
from napari_octclf.study.edit import Edit, name_key, tidy_name
from napari_octclf.study.records import Patient, ScanRecord
from napari_octclf.study.state import State
from napari_octclf.study.study import Study


@dataclass(frozen=True)
class Doubt:
    """Why two patients may be one. If it is ``certain``, they cannot be declared two people."""

    patients: tuple[str, str]
    reason: str
    certain: bool = False
    line: int | None = None
    pictures: tuple[Bytes, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Answers:
    """The pairs of ids that the user says are one person, and those that are two."""

    same: tuple[tuple[str, str], ...] = ()
    different: tuple[tuple[str, str], ...] = ()


NO_ANSWERS = Answers()


class SamePersonError(OctclfError):
    """The user has to say whether some patients are one person."""

    def __init__(self, outcome: str, doubts: Sequence[Doubt]) -> None:
        heading = (
            f"{outcome} One person under two ids would be on both sides of a validation. Say "
            "whether these are one person, or correct the ids."
        )
        lines = [f"Row {d.line}: {d.reason}" if d.line else d.reason for d in doubts]
        super().__init__("\n".join([heading, *lines]))
        self.doubts = tuple(doubts)

    @property
    def options(self) -> str:
        """How a command answers the first doubt."""
        pair = shlex.join(self.doubts[0].patients)
        return f"--same {pair}" + ("" if self.doubts[0].certain else f" or --different {pair}")


def id_key(name: str) -> tuple[str, ...]:
    """Return what ``P-007``, ``p7`` and a spreadsheet's ``P7.0`` have in common."""
    letters = unicodedata.normalize("NFKD", name_key(name))
    plain = re.sub(
        r"(?<=\d)[.,]0$", "", "".join(c for c in letters if not unicodedata.combining(c))
    )
    joined = re.sub(r"(?<=[^\W\d_])[\W_]+(?=[^\W\d_])", "", plain)
    return tuple(part.lstrip("0") for part in re.findall(r"\d+|[^\W\d_]+", joined)) or (plain,)


class People:
    """The person behind each id of a study and of an import, as far as the user has said."""

    def __init__(self, state: State, new_ids: Sequence[str], answers: Answers) -> None:
        self._stored = {name_key(patient.name) for patient in state.patients.values()}
        self._spelling: dict[str, str] = {}
        self._person: dict[str, str] = {}
        for patient in state.patients.values():
            self._meet(patient.name, patient.name)
        for patient in state.patients.values():
            for other in patient.other_ids:
                self._meet(other, patient.name)
        self._earlier = set(self._person)
        for name in new_ids:
            self._meet(name, name)
        self._take(answers)

    def _take(self, answers: Answers) -> None:
        for pair in (*answers.same, *answers.different):
            for name in pair:
                if name_key(name) not in self._person:
                    raise OctclfError(f"There is no patient '{name}'. Check how the id is spelt.")
        for pair in answers.same:
            kept, gone = sorted(map(self.key, pair), key=lambda key: key not in self._stored)
            self._person = {id_: kept if p == gone else p for id_, p in self._person.items()}
        self._different = {frozenset(map(self.key, pair)) for pair in answers.different}
        for first, second in answers.different:
            if self.key(first) == self.key(second):
                raise OctclfError(f"{first} and {second} are said to be both one person and two.")

    def _meet(self, name: str, person: str) -> None:
        self._spelling.setdefault(name_key(name), tidy_name(name))
        self._person.setdefault(name_key(name), name_key(person))

    def key(self, name: str) -> str:
        return self._person[name_key(name)]

    def name(self, name: str) -> str:
        """Return the id under which this person is kept."""
        return self._spelling[self.key(name)]

    def unsettled(self, doubts: Iterable[Doubt]) -> list[Doubt]:
        """Return the strongest doubt about each two people that the user has not answered."""
        open_: dict[frozenset[str], Doubt] = {}
        for doubt in sorted(doubts, key=lambda doubt: not doubt.certain):
            pair = frozenset(map(self.key, doubt.patients))
            if len(pair) == 2 and (doubt.certain or pair not in self._different):
                open_.setdefault(pair, doubt)
        return list(open_.values())

    def alike_ids(self, also: Collection[str] = ()) -> list[Doubt]:
        """Return the doubts about the new ids, and ``also`` about some of the study's own."""
        groups = defaultdict(list)
        for key, name in self._spelling.items():
            groups[id_key(key)].append(name)
        return [
            Doubt(pair, f"The ids {pair[0]} and {pair[1]} differ only in zeros, marks or spaces.")
            for group in groups.values()
            for pair in combinations(group, 2)
            if name_key(pair[1]) not in self._earlier or {*pair} & {*also}
        ]

    def merge(self, edit: Edit) -> None:
        """Make one record of the study's patients who are one person."""
        ids = {name_key(patient.name): patient.id for patient in edit.rows(Patient).values()}
        for key, patient_id in ids.items():
            if self._person.get(key, key) != key:
                merge_patients(edit, patient_id, ids[self._person[key]])

    def remember(self, edit: Edit) -> None:
        """Store each person's other ids, so that later rows under them find that person."""
        others = defaultdict(list)
        for key, person in self._person.items():
            if key != person:
                others[person].append(self._spelling[key])
        for patient in list(edit.rows(Patient).values()):
            if name_key(patient.name) in others:
                ids = dict.fromkeys((*patient.other_ids, *others[name_key(patient.name)]))
                edit.put(patient.but(other_ids=tuple(ids)))


@dataclass(frozen=True, eq=False)
class _Listed:
    """A scan of the study, which has a ``scan_id``, or of an import."""

    patient: str
    path: Path
    description: ScanDescription
    shape: tuple[int, int, int]
    fingerprint: str
    pixel_key: str
    scan_id: int | None = None
    checked: Checked | None = None

    @classmethod
    def stored(cls, study: Study, scan: ScanRecord, patient: str) -> "_Listed":
        place = (patient, study.locate(scan.source), scan.description, scan.shape)
        return cls(*place, scan.source.fingerprint, scan.pixel_key, scan.id)

    @classmethod
    def new(cls, item: Checked) -> "_Listed":
        scan = item.scan
        place = (item.entry.patient, item.entry.scan.resolve(), scan.description, scan.shape)
        return cls(*place, scan.file.fingerprint, scan.pixel_key, checked=item)

    @property
    def keys(self) -> list[tuple[str, str | None]]:
        by_file = (self.fingerprint, self.description.array)
        return [by_file, (self.pixel_key, None)] if self.pixel_key else [by_file]

    @property
    def line(self) -> int | None:
        return None if self.checked is None else self.checked.entry.line

    @property
    def place(self) -> str:
        if self.checked is None:
            return "the study"
        return f"row {self.line}" if self.line else "this import"


def match_scans(
    study: Study | None,
    state: State,
    people: People,
    checked: Sequence[Checked],
    findings: Remarks,
    progress: Progress,
) -> tuple[list[int | None], list[Doubt]]:
    """Return the id of the scan that each entry already is, and what the user must still say."""
    old = [
        _Listed.stored(study, scan, people.name(state.patient_of(scan).name))
        for scan in state.scans.values()
        if study is not None
    ]
    index: dict[tuple[str, str | None], list[_Listed]] = defaultdict(list)
    for scan in old:
        for key in scan.keys:
            index[key].append(scan)
    paths = {(scan.path, scan.description.array) for scan in old}
    ids, fresh, doubts = [], [], []
    for new in map(_Listed.new, checked):
        alike = dict.fromkeys(other for key in new.keys for other in index[key])
        same = [other for other in alike if _same_pixels(new, other, progress)]
        doubts += [_identical(new, other) for other in same]
        _compare_rows(new, [other for other in same if other.patient == new.patient], findings)
        stored = sorted(
            (other for other in same if other.scan_id),
            key=lambda other: (other.path != new.path, other.path.name != new.path.name),
        )
        ids.append(stored[0].scan_id if stored else None)
        if not stored and (new.path, new.description.array) in paths:
            findings.notes.append(
                f"{new.path.name} has changed since it was first added, and was added as a new "
                "scan. Remove the old one, or relink it to the original file."
            )
        fresh += [new] * (not same)
        for key in new.keys:
            index[key].append(new)
    doubts += _copies(study, fresh, old, progress)
    return ids, people.unsettled([*doubts, *people.alike_ids()])


def doubts_about_move(
    study: Study, scan_ids: Collection[int], patient: str, progress: Progress = SILENT
) -> tuple[str, list[Doubt]]:
    """Check scans that are to go to another patient, as an import would.

    Returns the id under which that patient is kept, and the doubts, each with that id last.
    """
    state = study.state
    people = People(state, [patient], NO_ANSWERS)
    name = people.name(patient)
    owners = {state.patient_of(state.scans[scan_id]).name for scan_id in scan_ids}
    moved = [_Listed.stored(study, state.scans[scan_id], name) for scan_id in scan_ids]
    left = [
        _Listed.stored(study, scan, state.patient_of(scan).name)
        for scan in state.scans.values()
        if scan.id not in scan_ids and state.patient_of(scan).name in owners - {name}
    ]
    doubts = [
        _identical(new, other)
        for new in moved
        for other in left
        if {*new.keys} & {*other.keys} and _same_pixels(new, other, progress)
    ]
    # A patient who is left with nothing is only renamed.
    ids = [doubt for doubt in people.alike_ids() if left or doubt.patients[0] not in owners]
    return name, people.unsettled([*doubts, *_copies(study, moved, left, progress), *ids])


class _Uncompared(Record):
    scan_ids: tuple[int, ...] = ()


def _uncompared(study: Study) -> set[int]:
    return {*study.preferences.get(UNCOMPARED, _Uncompared()).scan_ids} & study.state.scans.keys()


def _set_uncompared(study: Study, scan_ids: Collection[int]) -> None:
    # A study that cannot be written to is searched again next time.
    with suppress(OctclfError):
        study.preferences.set(UNCOMPARED, _Uncompared(scan_ids=tuple(sorted(scan_ids))))


def require_distinct(
    study: Study, progress: Progress = SILENT, answers: Answers = NO_ANSWERS
) -> None:
    """Compare what no import could: a format-1 study's scans, and any that were out of reach.

    Patients whom the ``answers`` call one person are merged.

    Raises
    ------
    SamePersonError
        Until every doubt is answered.
    """
    state, waiting = study.state, _uncompared(study)
    due = {id_ for id_ in waiting if study.locate(state.scans[id_].source).exists()}
    if not due and answers == NO_ANSWERS:
        return
    people = People(state, [], answers)
    scans = [_Listed.stored(study, s, state.patient_of(s).name) for s in state.scans.values()]
    new, old = [s for s in scans if s.scan_id in due], [s for s in scans if s.scan_id not in due]
    doubts = people.alike_ids({scan.patient for scan in new})
    index: dict[tuple[str, str | None], list[_Listed]] = defaultdict(list)
    for scan in (*old, *new):
        alike = dict.fromkeys(o for k in scan.keys for o in index[k] if o.patient != scan.patient)
        if scan.scan_id in due:
            doubts += [_identical(scan, o) for o in alike if _same_pixels(scan, o, progress)]
        for key in scan.keys:
            index[key].append(scan)
    if doubts := people.unsettled([*_copies(study, new, old, progress), *doubts]):
        raise SamePersonError("Some of this study's patients seem to be one person.", doubts)
    if answers.same:
        with study.edit("Merge patients") as edit:
            people.merge(edit)
    _set_uncompared(study, _uncompared(study) - due)


def _identical(new: _Listed, other: _Listed) -> Doubt:
    reason = (
        f"{new.path.name} of patient {new.patient} is the same scan as {other.path.name} of "
        f"patient {other.patient} in {other.place}."
    )
    return Doubt((other.patient, new.patient), reason, certain=True, line=new.line)


def _compare_rows(new: _Listed, same: Sequence[_Listed], findings: Remarks) -> None:
    """Record what is amiss where one patient has the same scan again."""

    def whole_label(scan: _Listed) -> tuple[str, str]:
        if scan.checked is None or (entry := scan.checked.entry).regions is not None:
            return "", ""
        return name_key(entry.reader), name_key(entry.label)

    reader, label = whole_label(new)
    for other in same:
        if label and whole_label(other)[0] == reader and whole_label(other)[1] not in ("", label):
            fault = (
                f"{new.path.name} is the same scan as {other.path.name} in {other.place}, which "
                "gives it another label. Keep one of the two, or name the reader of each."
            )
            findings.faults.append((new.line, fault))
    if same and all(other.path.name != new.path.name for other in same):
        findings.notes.append(
            f"{new.path.name} has the same pixels as {same[0].path.name} of the same patient."
        )


def _same_pixels(new: _Listed, other: _Listed, progress: Progress) -> bool:
    """Settle whether two scans with a key in common are one. A volume's key is only a sample."""
    if new.keys[0] == other.keys[0] or len(new.description.axes or "") < 3:
        return True

    def as_float(scan: Scan, rows: slice) -> Array:
        return scan.block(rows).astype(np.float32)

    try:
        first, second = (reread_scan(s.path, s.description, progress.quiet()) for s in (new, other))
        return first.shape == second.shape and all(
            np.array_equal(as_float(first, rows), as_float(second, rows), equal_nan=True)
            for rows, _ in progress.quiet().steps(blocks(first.shape[0], 16))
        )
    except OctclfError:
        # The earlier file is out of reach, so the sample has to decide.
        return True


def _copies(
    study: Study | None,
    new: Sequence[_Listed],
    old: Sequence[_Listed],
    progress: Progress,
) -> list[Doubt]:
    if not new or len({scan.patient for scan in (*new, *old)}) < 2:
        return []
    scans, candidates, fresh = [], [], set(new)
    for scan, step in progress.part(0, 0.2).steps([*old, *new], "Looking for copies"):
        try:
            seen = scan.checked.scan.projections if scan.checked else _stored(study, scan, step)
        except OctclfError:
            assert study is not None
            assert scan.scan_id is not None
            _set_uncompared(study, {*_uncompared(study), scan.scan_id})
            continue
        scans.append(scan)
        store = _cache(study, scan.fingerprint, scan.description) if study else MemoryStore()
        candidates.append(Candidate(seen, scan.shape, scan.patient, scan in fresh, store))
    doubts = []
    for earlier, later in find_copies(candidates, progress.part(0.2, 1)):
        first, second = scans[earlier], scans[later]
        reason = (
            f"{second.path.name} of patient {second.patient} shows the same tissue as "
            f"{first.path.name} of patient {first.patient} in {first.place}. One seems to be a "
            "copy or a part of the other."
        )
        pictures = (candidates[earlier].projections[0], candidates[later].projections[0])
        doubts.append(Doubt((first.patient, second.patient), reason, False, second.line, pictures))
    return doubts


def _cache(study: Study, fingerprint: str, said: ScanDescription) -> ArrayCache:
    return study.cache.scoped("projections", fingerprint, said.axes, said.array, said.layout)


def keep_projections(study: Study, scans: Iterable[CheckedScan]) -> None:
    """Cache what later imports compare these scans by, so that they need not be read again."""
    for scan in scans:
        for number, picture in enumerate(scan.projections):
            _cache(study, scan.file.fingerprint, scan.description).put(str(number), picture)


def _stored(study: Study | None, scan: _Listed, progress: Progress) -> tuple[Bytes, ...]:
    assert study is not None
    cache = _cache(study, scan.fingerprint, scan.description)
    wanted = 3 if ScanKind.of(scan.shape) is ScanKind.VOLUME else 1
    kept = tuple(p for n in range(wanted) if (p := cache.get(str(n))) is not None)
    if len(kept) < wanted:
        kept = projections(reread_scan(scan.path, scan.description, progress.quiet()), progress)
        for number, picture in enumerate(kept):
            cache.put(str(number), picture)
    return kept
