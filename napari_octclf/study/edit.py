"""One gesture's changes, gathered so that they are stored together and undone together."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.picture import next_colour
from napari_octclf.io.annotations import is_diagnosis
from napari_octclf.study.records import (
    TABLES,
    Answer,
    Change,
    Entity,
    Patient,
    Region,
    ScanRecord,
    Settlement,
    SlideRecord,
    Specimen,
    TissueClass,
    Verdict,
)
from napari_octclf.study.state import State

E = TypeVar("E", bound=Entity)

# An overlay stores a class in one byte, beside 0 for no tissue and 255 for no call.
MAX_CLASSES = 254

_HARMLESS = re.compile(
    r"(healthy|normal|benign)( (?!with\b|and\b|or\b|vs\b|to\b)[^\W\d]+)*"
    r"|(no|non|not)[ -]?(tumou?r|cancer|cancerous|malignant|malignancy)"
)
_MALIGNANT = re.compile(
    r"(malignant |invasive )?(tumou?r|cancer)( tissue)?|malignant|malignancy"
    r"|[\w -]*(carcinoma|sarcoma|melanoma|\bcancer)"
)
_HEDGED = re.compile(r".*\b(no|non|not|without|for|of|to|near|adjacent|pre|peri|para|around)\b.*")
_ORDINARY = re.compile(
    r"(stroma|fat|adipose|muscle|epithelium|mucosa|connective|fibrous|control|other|background"
    r"|collagen|(blood )?vessels?|ovary|(fallopian )?tube|art[ei]facts?|paraffin|air"
    r"|lympho(cytes?|id)?|immune cells|glands?|debris|complex( stroma)?|empty)"
    r"( tissue)?"
)


def tidy_name(name: str) -> str:
    """Return a name without stray spaces, and with accents in one form."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def name_key(name: str) -> str:
    """Return what two spellings of one name, such as ``HGS`` and ``hgs ``, have in common."""
    return tidy_name(name).casefold()


def _said_by_name(name: str) -> bool | None:
    key = name_key(name)
    if _HARMLESS.fullmatch(key):
        return False
    return True if _MALIGNANT.fullmatch(key) and not _HEDGED.fullmatch(key) else None


def in_doubt(tissue: TissueClass) -> bool:
    """Whether nobody has said if a class is suspicious, and its name is no ordinary tissue's."""
    return tissue.suspicious is None and not _ORDINARY.fullmatch(name_key(tissue.name))


def presumption(tissue: TissueClass, diagnoses: Iterable[TissueClass]) -> bool | None:
    """Whether a class is suspicious, where the names leave no doubt."""
    said = _said_by_name(tissue.name)
    if said is None and is_diagnosis(tissue.name) and in_doubt(tissue.but(suspicious=None)):
        others = [c.name for c in diagnoses if c.id != tissue.id and is_diagnosis(c.name)]
        return True if [*map(_said_by_name, others)] == [False] else None
    return said


def _required(name: str, what: str) -> str:
    if not tidy_name(name):
        raise OctclfError(f"A {what} needs a name. Type one.")
    return tidy_name(name)


def _class_name(name: str) -> str:
    if not is_diagnosis(_required(name, "class")):
        raise OctclfError(
            f"'{tidy_name(name)}' names no tissue, so a model must not learn it. Leave such tissue "
            "unlabelled, or cover it with Exclude."
        )
    return tidy_name(name)


class Edit:
    """Changes to a study, made inside ``with study.edit(...) as edit``.

    ``before`` is the study as the edit found it, and ``rows`` includes the changes so far.
    A new region that names no reader becomes ``reader``'s.
    """

    def __init__(
        self, before: State, last_id: Callable[[str], int], reader: str = "", blind: bool = False
    ) -> None:
        self.before = before
        self._reader, self._blind = reader, blind
        self._spellings: dict[str, str] | None = None
        self._last_id = last_id
        self._new_ids: dict[str, int] = {}
        self._rows: dict[str, dict[int, Entity]] = {}
        self._touched: dict[tuple[str, int], None] = {}

    def rows(self, kind: type[E]) -> dict[int, E]:
        """The records of one kind as they now stand. Do not change the mapping."""
        table = TABLES[kind]
        if table not in self._rows:
            self._rows[table] = dict(getattr(self.before, table))
        return cast(dict[int, E], self._rows[table])

    def changes(self) -> list[Change]:
        pairs = (
            (table, id_, getattr(self.before, table).get(id_), self._rows[table].get(id_))
            for table, id_ in self._touched
        )
        return [
            Change(table=t, id=i, before=old, after=new) for t, i, old, new in pairs if old != new
        ]

    def put(self, record: E) -> E:
        """Add a record whose id is 0, or replace the one with its id. Returns it as stored."""
        table, rows = TABLES[type(record)], self.rows(type(record))
        if isinstance(record, Region | Verdict | Answer) and record.id == 0:
            signed = {"reader": self.reader(record.reader or self._reader)}
            record = cast(E, record.model_copy(update=signed))
        if isinstance(record, TissueClass):
            earlier = self.rows(TissueClass).get(record.id)
            if earlier is not None and earlier.suspicious != record.suspicious:
                record = record.but(presumed=False)
        if record.id == 0:
            self._new_ids[table] = (self._new_ids.get(table) or self._last_id(table)) + 1
            record = record.model_copy(update={"id": self._new_ids[table]})
        elif record.id not in rows:
            raise OctclfError(
                "This item has been removed, perhaps in another window. Add it again."
            )
        rows[record.id] = record
        self._touched[table, record.id] = None
        if isinstance(record, TissueClass):
            self._presume()
        return rows[record.id]

    def _presume(self) -> None:
        """Bring what nobody has said into line with the classes as they now are."""
        classes = self.rows(TissueClass)
        diagnoses = [tissue for tissue in classes.values() if not tissue.exclude]
        for tissue in diagnoses:
            if tissue.presumed:
                value = presumption(tissue, diagnoses)
                if value != tissue.suspicious:
                    classes[tissue.id] = tissue.but(suspicious=value)
                    self._touched["classes", tissue.id] = None

    def delete(self, record: Entity) -> None:
        """Remove a record and everything that belongs to it. A diagnosis is only cleared."""
        if isinstance(record, TissueClass) and record.exclude:
            raise OctclfError("The Exclude class cannot be removed. Delete its regions instead.")
        self._spare_other_readers(record)
        for dependant in list(self._dependants(record)):
            self.delete(dependant)
        if self.rows(type(record)).pop(record.id, None) is not None:
            self._touched[TABLES[type(record)], record.id] = None
        if isinstance(record, TissueClass):
            self._rediagnose(record, None)
            self._presume()

    def _spare_other_readers(self, record: Entity) -> None:
        # Refusing only where others have drawn would tell a blind reader that they have.
        if self._blind and isinstance(record, TissueClass | ScanRecord | SlideRecord):
            raise OctclfError("That may change regions which you cannot see. Untick Blind first.")
        if not isinstance(record, TissueClass):
            return
        readers = {r.reader for r in self.rows(Region).values() if r.class_id == record.id}
        if self._reader and readers - {self._reader}:
            raise OctclfError(
                f"Other readers have used {record.name}. To change that for everyone, first "
                "choose 'No reader named' under the list of scans."
            )

    def _rediagnose(self, tissue: TissueClass, class_id: int | None) -> None:
        for specimen in list(self.rows(Specimen).values()):
            if specimen.diagnosis_id == tissue.id:
                self.put(specimen.but(diagnosis_id=class_id))

    def _dependants(self, record: Entity) -> Iterable[Entity]:
        link = _LINKS.get(TABLES[type(record)])
        for kind in TABLES:
            if link is not None and link in kind.model_fields:
                yield from (
                    row for row in self.rows(kind).values() if getattr(row, link) == record.id
                )

    def patient(self, name: str) -> Patient:
        """Find or add a patient. Letter case is ignored, so that one person is never two."""
        key = name_key(name)
        known = (row for row in self.rows(Patient).values() if name_key(row.name) == key)
        return next(known, None) or self.put(Patient(name=_required(name, "patient")))

    def specimen(self, patient: Patient, name: str) -> Specimen:
        """Find or add one of a patient's specimens."""
        for row in self.rows(Specimen).values():
            if row.patient_id == patient.id and name_key(row.name) == name_key(name):
                return row
        return self.put(Specimen(patient_id=patient.id, name=_required(name, "specimen")))

    def find_class(self, name: str) -> TissueClass | None:
        key = name_key(name)
        return next((c for c in self.rows(TissueClass).values() if name_key(c.name) == key), None)

    def diagnosis(self, name: str) -> TissueClass:
        """Find a class that the user has named, other than Exclude."""
        tissue = self.find_class(name)
        if tissue is None or tissue.exclude:
            known = ", ".join(c.name for c in self.rows(TissueClass).values() if not c.exclude)
            raise OctclfError(f"This study has no diagnosis '{name}'. It has: {known or 'none'}.")
        return tissue

    def tissue_class(
        self, name: str, colour: str | None = None, suspicious: bool | None = None
    ) -> TissueClass:
        """Find or add a class. ``colour`` and ``suspicious`` apply only to a new one."""
        if (known := self.find_class(name)) is not None:
            return known
        classes = self.rows(TissueClass).values()
        if len(classes) > MAX_CLASSES:
            raise OctclfError(f"A study holds at most {MAX_CLASSES} classes. Merge some first.")
        taken = [row.colour for row in classes if not row.exclude]
        harmless = (_said_by_name(name) if suspicious is None else suspicious) is False
        return self.put(
            TissueClass(
                name=_class_name(name),
                colour=colour or next_colour(taken, not harmless),
                suspicious=suspicious,
                presumed=suspicious is None,
            )
        )

    def say_suspicious(self, tissue: TissueClass, suspicious: bool) -> TissueClass:
        """Store the user's word on a class, which no name overrules."""
        now = self.rows(TissueClass).get(tissue.id, tissue)
        return self.put(now.but(suspicious=suspicious, presumed=False))

    def rename_class(self, tissue: TissueClass, name: str) -> TissueClass:
        other = self.find_class(name)
        if other is not None and other.id != tissue.id:
            raise OctclfError(
                f"There is already a class '{other.name}'. Merge the two, or use another name."
            )
        return self.put(tissue.but(name=_class_name(name)))

    def merge_class(self, tissue: TissueClass, into: TissueClass) -> None:
        """Give one class's regions and diagnoses to another, and remove it."""
        if tissue.id != into.id:
            self._spare_other_readers(tissue)
            for region in list(self._dependants(tissue)):
                self.put(region.but(class_id=into.id))
            self._rediagnose(tissue, None if into.exclude else into.id)
            self.delete(tissue)

    def amend(self, record: E, **fields: Any) -> E:
        """Change some fields of a record as it now stands, whatever copy of it the caller holds."""
        return self.put(self.rows(type(record)).get(record.id, record).but(**fields))

    def reader(self, name: str) -> str:
        """Return a reader's name as the study spells it, so that one person is never two."""
        if self._spellings is None:
            self._spellings = {name_key(known): known for known in self.before.readers}
        return self._spellings.setdefault(name_key(name), tidy_name(name))

    def mark_read(self, scan_id: int, reader: str) -> Verdict:
        """Note that a reader has read a scan, even if they marked nothing on it."""
        reader = self.reader(reader)
        for row in self.rows(Verdict).values():
            if (row.scan_id, row.reader) == (scan_id, reader):
                return row
        return self.put(Verdict(scan_id=scan_id, reader=reader))

    def rename_reader(self, reader: str, name: str) -> str:
        """Put all of one reader's work under another name. Returns that name."""
        name = _required(name, "reader")
        if name_key(name) != name_key(reader):
            name = self.reader(name)
        for kind in (Region, Verdict, Answer, Settlement):
            for row in list(self.rows(kind).values()):
                if cast(Any, row).reader == reader:
                    self.put(row.but(reader=name))
        if self.before.arrangement.teacher == reader:
            self.amend(self.before.arrangement, teacher=name)
        return name


_LINKS = {
    "classes": "class_id",
    "patients": "patient_id",
    "specimens": "specimen_id",
    "scans": "scan_id",
    "slides": "slide_id",
    "showings": "showing_id",
}
