"""A study's records at one moment. A job reads one ``State``, whatever is edited meanwhile."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from napari_octclf.alignment.transform import Transform
from napari_octclf.core.records import content_key
from napari_octclf.study.records import (
    Alignment,
    Answer,
    Arrangement,
    Change,
    Patient,
    Region,
    ScanRecord,
    Settlement,
    Showing,
    SlideRecord,
    Specimen,
    TissueClass,
    Verdict,
)

T = TypeVar("T")


def _grouped(items: Iterable[T], key: Callable[[T], int | None]) -> dict[int | None, list[T]]:
    groups: dict[int | None, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


@dataclass(frozen=True, eq=False)
class State:
    """Every record by its id, in order of id."""

    classes: Mapping[int, TissueClass] = field(default_factory=dict)
    patients: Mapping[int, Patient] = field(default_factory=dict)
    specimens: Mapping[int, Specimen] = field(default_factory=dict)
    scans: Mapping[int, ScanRecord] = field(default_factory=dict)
    slides: Mapping[int, SlideRecord] = field(default_factory=dict)
    alignments: Mapping[int, Alignment] = field(default_factory=dict)
    regions: Mapping[int, Region] = field(default_factory=dict)
    verdicts: Mapping[int, Verdict] = field(default_factory=dict)
    settlements: Mapping[int, Settlement] = field(default_factory=dict)
    showings: Mapping[int, Showing] = field(default_factory=dict)
    answers: Mapping[int, Answer] = field(default_factory=dict)
    arrangements: Mapping[int, Arrangement] = field(default_factory=dict)

    def after(self, changes: Iterable[Change]) -> "State":
        """Return the state that some changes lead to."""
        tables: dict[str, Any] = {}
        for change in changes:
            if change.table not in tables:
                tables[change.table] = dict(getattr(self, change.table))
            if change.after is None:
                del tables[change.table][change.id]
            else:
                tables[change.table][change.id] = change.after
        ordered: dict[str, Any] = {
            name: dict(sorted(rows.items())) for name, rows in tables.items()
        }
        return replace(self, **ordered)

    def seen_by(self, reader: str) -> "State":
        """Return what a blind reader may see: no case record, file name or other reader's work."""
        specimens = {
            id_: Specimen(id=id_, patient_id=specimen.patient_id, name=specimen.name)
            for id_, specimen in self.specimens.items()
        }
        return replace(
            self,
            patients={id_: each.but(clinical={}) for id_, each in self.patients.items()},
            specimens=specimens,
            # Counted within the specimen, since a study's own order often follows the diagnosis.
            scans={
                id_: each.but(name=f"Scan {self.scans_of(each.specimen_id).index(each) + 1}")
                for id_, each in self.scans.items()
            },
            slides={
                id_: each.but(name=f"Slide {self.slides_of(each.specimen_id).index(each) + 1}")
                for id_, each in self.slides.items()
            },
            regions={id_: each for id_, each in self.regions.items() if each.reader == reader},
            verdicts={id_: each for id_, each in self.verdicts.items() if each.reader == reader},
            answers={id_: each for id_, each in self.answers.items() if each.reader == reader},
            settlements={},
            showings={},
        )

    def oct_alone(self) -> "State":
        """Return the scans without their names, slides or regions, as a reader study shows them."""
        return replace(
            self,
            patients={id_: Patient(id=id_, name="Hidden") for id_ in self.patients},
            specimens={id_: each.but(name="Hidden") for id_, each in self.specimens.items()},
            scans={id_: each.but(name="Hidden") for id_, each in self.scans.items()},
            slides={},
            alignments={},
            regions={},
        )

    @property
    def arrangement(self) -> Arrangement:
        return next(iter(self.arrangements.values()), Arrangement())

    @cached_property
    def readers(self) -> list[str]:
        """Everyone who has labelled or read a scan. The empty name stands for unsigned work."""
        work = (self.regions, self.verdicts, self.answers)
        return sorted({each.reader for table in work for each in table.values()})

    @property
    def diagnoses(self) -> list[TissueClass]:
        """The classes other than Exclude."""
        return [tissue for tissue in self.classes.values() if not tissue.exclude]

    @property
    def exclude_class(self) -> TissueClass:
        return next(tissue for tissue in self.classes.values() if tissue.exclude)

    @property
    def simulated(self) -> bool:
        """Whether any scan is simulated."""
        return any(scan.simulated for scan in self.scans.values())

    def patient_of(self, item: ScanRecord | SlideRecord) -> Patient:
        return self.patients[self.specimens[item.specimen_id].patient_id]

    def may_teach(self, scan: ScanRecord) -> bool:
        """Whether a model may learn from a scan: it is neither locked away nor excluded."""
        excluded = self.specimens[scan.specimen_id].status == "excluded"
        return not (excluded or self.patient_of(scan).locked)

    @cached_property
    def locked_scans(self) -> frozenset[str]:
        """The identities of the scans that are kept for a final test."""
        return frozenset(s.identity for s in self.scans.values() if self.patient_of(s).locked)

    def identities_with(self, scan: ScanRecord) -> list[str]:
        """The identities of all scans of a scan's patient."""
        return [each.identity for each in self._scans_by_patient[self.patient_of(scan).id]]

    def diagnosis_of(self, scan: ScanRecord) -> TissueClass | None:
        """The diagnosis in the case record of a scan's specimen."""
        class_id = self.specimens[scan.specimen_id].diagnosis_id
        return None if class_id is None else self.classes[class_id]

    def scans_of(self, specimen_id: int) -> list[ScanRecord]:
        return self._scans_by_specimen.get(specimen_id, [])

    def slides_of(self, specimen_id: int) -> list[SlideRecord]:
        return self._slides_by_specimen.get(specimen_id, [])

    def alignments_of(self, scan_id: int) -> list[Alignment]:
        return self._alignments_by_scan.get(scan_id, [])

    def drawn_on_scan(self, scan_id: int) -> list[Region]:
        """The regions stored in a scan's own frame. ``placement`` adds those of its slides."""
        return self._regions_by_scan.get(scan_id, [])

    def drawn_on_slide(self, slide_id: int) -> list[Region]:
        return self._regions_by_slide.get(slide_id, [])

    def named_images(self, scan: ScanRecord) -> list[tuple[SlideRecord, Transform]]:
        """The named slides that lie on the plane of a scan's overlay. A method may read one."""
        return [
            (slide, fit.transform)
            for fit in self.alignments_of(scan.id)
            if fit.usable and fit.transform and fit.plane is scan.kind.plane
            if (slide := self.slides[fit.slide_id]).caption
        ]

    def scan_key(self, scan: ScanRecord) -> str:
        """A key of all that a model reads of a scan. A prediction with another key is stale."""
        fits = [fit for fit in self.alignments_of(scan.id) if fit.usable]
        drawn: list[tuple[Alignment | None, Region]]
        drawn = [(None, region) for region in self.drawn_on_scan(scan.id)]
        drawn += [(fit, region) for fit in fits for region in self.drawn_on_slide(fit.slide_id)]
        excluded = [pair for pair in drawn if self.classes[pair[1].class_id].exclude]
        read = (scan.source.fingerprint, scan.description, scan.corrections, excluded)
        images = [(s.caption, s.source.fingerprint, fit) for s, fit in self.named_images(scan)]
        return content_key(*read, *images)

    def verdicts_on(self, scan_id: int) -> list[Verdict]:
        return self._verdicts_by_scan.get(scan_id, [])

    def settlements_on(self, scan_id: int) -> list[Settlement]:
        return [each for each in self.settlements.values() if each.scan_id == scan_id]

    @cached_property
    def labels_key(self) -> str:
        """A key of all that a validation depends on. A result with another key is stale.

        What format 1 could not hold counts only where it is used, so that a migrated study's
        results and models stay current.
        """
        used = {region.class_id for region in self.regions.values()}
        used |= {each.diagnosis_id for each in self.specimens.values() if each.diagnosis_id}
        scans = [
            scan
            for scan in self.scans.values()
            if self.drawn_on_scan(scan.id) or self.alignments_of(scan.id) or self.diagnosis_of(scan)
        ]
        cases = [(self.specimens[scan.specimen_id], self.may_teach(scan)) for scan in scans]
        several = len(self.readers) > 1
        since_format_1 = (
            [(c.id, c.diagnosis_id, c.site) for c, _ in cases if c.diagnosis_id or c.site],
            [(case.id, case.status == "excluded") for case, teaches in cases if not teaches],
            [
                (region.id, region.strength, several and region.reader, region.proposer_saw)
                for region in self.regions.values()
                if several or region.strength != "outline" or region.proposer_saw is not None
            ],
            [*self.verdicts.values(), *self.settlements.values()] if several else [],
            [] if self.arrangement.teacher is None else [self.arrangement.teacher],
        )
        drawn = {"id", "class_id", "outline", "plane", "scan_id", "slide_id", "bscan", "origin"}
        return content_key(
            [(c.id, c.name, c.suspicious) for c in self.diagnoses if c.id in used],
            [region.model_dump(mode="json", include=drawn) for region in self.regions.values()],
            [alignment for alignment in self.alignments.values() if alignment.usable],
            [
                (self.patient_of(s).id, s.source.fingerprint, s.description, s.corrections)
                for s in scans
            ],
            *(since_format_1 if any(since_format_1) else ()),
        )

    @cached_property
    def _verdicts_by_scan(self) -> dict[int | None, list[Verdict]]:
        return _grouped(self.verdicts.values(), lambda verdict: verdict.scan_id)

    @cached_property
    def _scans_by_specimen(self) -> dict[int | None, list[ScanRecord]]:
        return _grouped(self.scans.values(), lambda scan: scan.specimen_id)

    @cached_property
    def _scans_by_patient(self) -> dict[int | None, list[ScanRecord]]:
        return _grouped(self.scans.values(), lambda scan: self.patient_of(scan).id)

    @cached_property
    def _slides_by_specimen(self) -> dict[int | None, list[SlideRecord]]:
        return _grouped(self.slides.values(), lambda slide: slide.specimen_id)

    @cached_property
    def _alignments_by_scan(self) -> dict[int | None, list[Alignment]]:
        return _grouped(self.alignments.values(), lambda alignment: alignment.scan_id)

    @cached_property
    def _regions_by_scan(self) -> dict[int | None, list[Region]]:
        return _grouped(self.regions.values(), lambda region: region.scan_id)

    @cached_property
    def _regions_by_slide(self) -> dict[int | None, list[Region]]:
        return _grouped(self.regions.values(), lambda region: region.slide_id)
