"""Case records: what is known of a scan, changing and moving records, and locking patients."""

from collections.abc import Collection, Iterable
from typing import Any, get_args

import numpy as np

from napari_octclf.core.errors import OctclfError
from napari_octclf.io.annotations import is_diagnosis
from napari_octclf.study.edit import Edit, name_key, tidy_name
from napari_octclf.study.records import Patient, Region, ScanRecord, SlideRecord, Specimen, Status
from napari_octclf.study.state import State

STATUSES: tuple[Status, ...] = get_args(Status)


def regions_of(state: State, scan: ScanRecord) -> list[Region]:
    """List the regions drawn on a scan or on a slide that is aligned to it."""
    slides = sorted({fit.slide_id for fit in state.alignments_of(scan.id) if fit.usable})
    return [*state.drawn_on_scan(scan.id), *(r for s in slides for r in state.drawn_on_slide(s))]


def speaks_for_scan(region: Region) -> bool:
    """Whether a harmless region suggests a harmless scan. A stroke or a dismissal does not."""
    return region.strength == "outline" and region.origin != "model"


def status_of(state: State, specimen: Specimen) -> Status:
    """Return a specimen's status. One that is still to label is labelled once it has a label."""
    regions = (each for scan in state.scans_of(specimen.id) for each in regions_of(state, scan))
    labelled = any(not state.classes[region.class_id].exclude for region in regions)
    return "labelled" if labelled and specimen.status == "to label" else specimen.status


def amend_cases(
    edit: Edit,
    specimens: Iterable[Specimen],
    *,
    diagnosis: str | None = None,
    site: str | None = None,
    status: Status | None = None,
    reason: str = "",
    notes: str | None = None,
) -> None:
    """Change case records. ``None`` leaves a field as it is, and an empty text clears it."""
    fields: dict[str, Any] = {}
    if diagnosis is not None:
        tissue = edit.tissue_class(diagnosis) if is_diagnosis(diagnosis) else None
        if tissue is not None and tissue.exclude:
            raise OctclfError("Exclude is no diagnosis. Set the status to 'excluded' instead.")
        fields["diagnosis_id"] = tissue and tissue.id
    if site is not None:
        known = {
            name_key(each.site): each.site for each in edit.rows(Specimen).values() if each.site
        }
        fields["site"] = known.get(name_key(site), tidy_name(site) or None)
    if status is not None:
        if status == "excluded" and not tidy_name(reason):
            raise OctclfError("An exclusion needs a reason, for the report. Give one.")
        fields["status"] = status
        fields["exclusion_reason"] = tidy_name(reason) if status == "excluded" else ""
    if notes is not None:
        fields["notes"] = notes.strip()
    for specimen in specimens:
        edit.amend(specimen, **fields)


def set_clinical(edit: Edit, patient_ids: Iterable[int], column: str, value: str) -> None:
    for id_ in patient_ids:
        patient = edit.rows(Patient)[id_]
        edit.put(patient.but(clinical={**patient.clinical, column: tidy_name(value)}))


def patient_named(state: State, name: str) -> Patient:
    for patient in state.patients.values():
        if name_key(name) in map(name_key, (patient.name, *patient.other_ids)):
            return patient
    raise OctclfError(f"This study has no patient '{name}'. List them with 'octclf cases'.")


def sites(state: State) -> list[str]:
    return sorted({specimen.site for specimen in state.specimens.values() if specimen.site})


def patients_at(state: State, site: str) -> set[int]:
    """Return the patients who have any specimen from a site."""
    found = {
        specimen.patient_id
        for specimen in state.specimens.values()
        if specimen.site and name_key(specimen.site) == name_key(site)
    }
    if not found:
        known = ", ".join(sites(state)) or "none"
        raise OctclfError(f"No specimen is from '{site}'. The study's sites are: {known}.")
    return found


def patients_at_random(state: State, number: int, seed: int | None = None) -> set[int]:
    """Draw among the patients who could train, keeping the shares of ill, well and unknown."""
    findings: dict[int, set[bool | None]] = {}
    for scan in filter(state.may_teach, state.scans.values()):
        classes = [state.classes[region.class_id] for region in regions_of(state, scan)]
        said = {tissue.suspicious for tissue in filter(None, [*classes, state.diagnosis_of(scan)])}
        findings.setdefault(state.patient_of(scan).id, set()).update(said)
    if not 0 < number < len(findings):
        raise OctclfError(
            f"{len(findings)} patients could be locked, and some must be left to train on. "
            f"Ask for at least 1 and fewer than {len(findings)}."
        )
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation([*findings]).tolist()
    grouped = sorted(shuffled, key=lambda id_: (True in findings[id_], False in findings[id_]))
    places = (np.arange(number) + rng.random()) * len(grouped) / number
    return {grouped[int(place)] for place in places}


def lock(edit: Edit, patient_ids: Collection[int], locked: bool = True) -> None:
    """Set patients aside for a final test, or take them back."""
    for id_ in patient_ids:
        edit.put(edit.rows(Patient)[id_].but(locked=locked))


def toggle_reviewed(edit: Edit, specimen: Specimen) -> None:
    if specimen.status == "excluded":
        raise OctclfError("This specimen is excluded. Change that under Study, Case records.")
    amend_cases(
        edit, [specimen], status="to label" if specimen.status == "reviewed" else "reviewed"
    )


def move_specimen(edit: Edit, specimen: Specimen, patient: Patient) -> None:
    """Give a specimen to a patient. It stays apart from one of theirs that has the same name."""
    if specimen.patient_id != patient.id:
        _pass_on(edit, specimen, patient, whole=True)
        _hand_over(edit, specimen, patient.id)
        _drop_if_no_specimen(edit, specimen.patient_id)


def specimen_for(edit: Edit, scan: ScanRecord, patient_name: str, name: str) -> Specimen:
    """Find the specimen that a scan is to go to. A new one takes the case record along."""
    old, patient = edit.rows(Specimen)[scan.specimen_id], edit.patient(patient_name)
    alone = sum(each.specimen_id == old.id for each in edit.rows(ScanRecord).values()) == 1
    if patient.id != old.patient_id:
        _pass_on(edit, old, patient, whole=alone)
    known = {*edit.rows(Specimen)}
    specimen = edit.specimen(patient, name)
    # One scan of several that goes to another person was filed wrongly, and so was its diagnosis.
    if specimen.id in known or not (alone or patient.id == old.patient_id):
        return specimen
    return edit.put(old.but(id=specimen.id, patient_id=patient.id, name=specimen.name))


def _pass_on(edit: Edit, specimen: Specimen, patient: Patient, whole: bool) -> None:
    """Keep tissue locked under a new id, and the clinical data of one who is only renamed."""
    owners = [each.patient_id for each in edit.rows(Specimen).values()]
    if patient.id not in owners:
        old = edit.rows(Patient)[specimen.patient_id]
        renamed = whole and owners.count(old.id) == 1
        edit.put(
            old.but(id=patient.id, name=patient.name) if renamed else patient.but(locked=old.locked)
        )


def merge_patients(edit: Edit, gone_id: int, kept_id: int) -> None:
    """Give one patient all that another has. Specimens of the same name stay apart."""
    gone, kept = edit.rows(Patient)[gone_id], edit.rows(Patient)[kept_id]
    for specimen in list(edit.rows(Specimen).values()):
        if specimen.patient_id == gone_id:
            _hand_over(edit, specimen, kept_id)
    edit.delete(gone)
    edit.put(
        kept.but(
            clinical={**gone.clinical, **kept.clinical},
            locked=kept.locked or gone.locked,
            other_ids=(*kept.other_ids, gone.name, *gone.other_ids),
        )
    )


def _hand_over(edit: Edit, specimen: Specimen, patient_id: int) -> None:
    taken = {name_key(s.name) for s in edit.rows(Specimen).values() if s.patient_id == patient_id}
    name = specimen.name
    while name_key(name) in taken:
        name += "+"
    edit.put(specimen.but(patient_id=patient_id, name=name))


def remove_scan(edit: Edit, scan: ScanRecord) -> None:
    edit.delete(scan)
    drop_if_empty(edit, edit.rows(Specimen)[scan.specimen_id])


def drop_if_empty(edit: Edit, specimen: Specimen) -> None:
    """Remove a specimen that has no scan or slide left, and then a patient who has no specimen."""
    items: list[ScanRecord | SlideRecord] = [
        *edit.rows(ScanRecord).values(),
        *edit.rows(SlideRecord).values(),
    ]
    if all(item.specimen_id != specimen.id for item in items):
        edit.delete(specimen)
    _drop_if_no_specimen(edit, specimen.patient_id)


def _drop_if_no_specimen(edit: Edit, patient_id: int) -> None:
    if all(other.patient_id != patient_id for other in edit.rows(Specimen).values()):
        edit.delete(edit.rows(Patient)[patient_id])
