"""The list of patients and their scans, and mending it: names, wrong patients, undo and redo."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from natsort import natsort_keygen
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QAction, QLineEdit, QWidget

from napari_octclf.evaluation.wording import count
from napari_octclf.gui import dialogs
from napari_octclf.gui.importing.questions import check_move
from napari_octclf.gui.layout import Menus
from napari_octclf.gui.session import Selection, Value
from napari_octclf.gui.tasks import JobDesk
from napari_octclf.gui.widgets import Column, Table, label, literal, stack
from napari_octclf.study.cases import (
    merge_patients,
    move_specimen,
    regions_of,
    remove_scan,
    speaks_for_scan,
)
from napari_octclf.study.edit import name_key, tidy_name
from napari_octclf.study.records import Region, ScanRecord, Specimen, TissueClass
from napari_octclf.study.state import State
from napari_octclf.workflows.predict import Finding

natural = lru_cache(maxsize=2**16)(natsort_keygen(key=name_key))
_REGIONS, _SCORE = 2, 3
_MARGINS_PX, _DIAGNOSIS_AND_REGIONS_PX, _SWATCH_AND_WORD_PX = 20, 160, 85
_NOT_JUDGED, _STALE, _NO_CALL = "not judged", "old", "no call"
_ALERT_COLOUR = "#e69f00"


@dataclass(frozen=True)
class ScanRow:
    """One scan. ``name`` is the patient's, with a number if the patient has several scans.

    ``score`` is the model's suspicion or the reason why there is none, and ``rank`` sorts by it.
    """

    scan_id: int
    patient_id: int
    name: str
    details: str
    diagnosis: str
    colour: str | None
    regions: int
    score: str
    rank: float


def _classes(state: State, scan: ScanRecord, regions: list[Region]) -> list[TissueClass]:
    """The classes that a scan is listed under: its diagnosis, or else those of its regions."""
    if (diagnosis := state.diagnosis_of(scan)) is not None:
        return [diagnosis]
    counts = Counter(
        region.class_id
        for region in regions
        if speaks_for_scan(region) or state.classes[region.class_id].suspicious is not False
    )
    classes = [state.classes[id_] for id_, _ in counts.most_common()]
    return sorted(classes, key=lambda tissue: (tissue.exclude, not tissue.suspicious))


def _score(state: State, scan: ScanRecord, finding: Finding | None) -> tuple[str, float, str]:
    """What the last batch said of a scan, its rank and its explanation. Doubt ranks first."""
    if finding is None or state.patient_of(scan).locked:
        return "", -1, ""
    if finding.scan_key not in ("", state.scan_key(scan)):
        return _STALE, 3.5, "The scan has been corrected since. Predict on every scan again."
    if reason := finding.not_judged or finding.problem:
        return _NOT_JUDGED, finding.urgency, f"Not judged: {reason}"
    if finding.suspicion is None:
        return "–", finding.urgency, finding.text
    score = f"{min(finding.suspicion, 0.99):.0%}"
    if finding.threshold is not None and not finding.areas:
        score = _NO_CALL if finding.partly_withheld else "none"
    return score + "*" * finding.seen + "†" * bool(finding.lacks), finding.urgency, finding.text


def scan_rows(state: State, scores: Mapping[int, Finding], reader: str) -> list[ScanRow]:
    totals = Counter(state.patient_of(scan).id for scan in state.scans.values())
    seen: Counter[int] = Counter()
    listed = []
    for scan in state.scans.values():
        patient, specimen = state.patient_of(scan), state.specimens[scan.specimen_id]
        seen[patient.id] += 1
        regions = regions_of(state, scan)
        classes = _classes(state, scan, regions)
        diagnosis = ", ".join(tissue.name for tissue in classes)
        diagnosis = diagnosis or ("(partly labelled)" if regions else "(unlabelled)")
        score, rank, why = _score(state, scan, scores.get(scan.id))
        read = any(verdict.reader == reader for verdict in state.verdicts_on(scan.id))
        details = [
            f"Patient {patient.name}\nSpecimen {specimen.name}\n{scan.name}",
            f"{count(len(regions), 'region')}: {diagnosis}",
            "Reviewed" * (specimen.status == "reviewed"),
            f"Read by {reader}" * read,
            f"Excluded: {specimen.exclusion_reason}" * (specimen.status == "excluded"),
            "Locked for the final test" * patient.locked,
            why,
        ]
        diagnosis += ", locked" * patient.locked
        number = f" ({seen[patient.id]})" if totals[patient.id] > 1 else ""
        listed.append(
            ScanRow(
                scan_id=scan.id,
                patient_id=patient.id,
                name=patient.name + number + " ✓" * (read or specimen.status == "reviewed"),
                details="\n".join(filter(None, details)),
                diagnosis="(excluded)" if specimen.status == "excluded" else diagnosis,
                colour=classes[0].colour if classes else None,
                regions=len(regions),
                score=score,
                rank=rank,
            )
        )
    return listed


_ORDERS: tuple[Callable[[ScanRow], Any], ...] = (
    lambda entry: natural(entry.name),
    lambda entry: natural(entry.diagnosis),
    lambda entry: entry.regions,
    lambda entry: entry.rank,
)


def _alert(entry: ScanRow) -> str | None:
    return _ALERT_COLOUR if entry.score.startswith((_NOT_JUDGED, _STALE, _NO_CALL)) else None


class Worklist(QWidget):
    def __init__(
        self,
        selection: Selection,
        scores: Value[dict[int, Finding]],
        go_to: Callable[[int], object],
    ) -> None:
        super().__init__()
        self._selection, self._scores = selection, scores
        self._entries: list[ScanRow] = []
        self.search = QLineEdit()
        self.search.setPlaceholderText("Search patients, files, classes")
        self.search.setClearButtonEnabled(True)
        self.table: Table[ScanRow] = Table(
            Column("Patient", lambda entry: entry.name, width=8),
            Column("Diagnosis", lambda entry: entry.diagnosis, self._swatch),
            Column("Regions", lambda entry: str(entry.regions or ""), width=8),
            Column("Susp.", lambda entry: entry.score, _alert, width=7),
            tip=lambda entry: entry.details,
        )
        self.table.header.setSectionsClickable(True)
        self.table.header.setSortIndicator(0, Qt.SortOrder.AscendingOrder)
        self.table.header.sortIndicatorChanged.connect(self._arrange)
        self.table.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.table.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)
        self.progress = label()
        stack(self, self.search, self.table, self.progress)
        self.table.chosen.connect(lambda entry: go_to(entry.scan_id))
        self.search.textChanged.connect(self._arrange)
        selection.study_changed.connect(self.search.clear)
        selection.state_changed.connect(self._gather)
        scores.changed.connect(self._take_scores)
        selection.scan_changed.connect(self._mark)

    def _swatch(self, entry: ScanRow) -> str | None:
        """In a narrow column the colour gives way to the word."""
        return entry.colour if self.table.columnWidth(1) >= _SWATCH_AND_WORD_PX else None

    def _take_scores(self) -> None:
        if len(self._scores.value) > 1:
            self.table.header.setSortIndicator(_SCORE, Qt.SortOrder.DescendingOrder)
        elif not self._scores.value:
            self.table.header.setSortIndicator(0, Qt.SortOrder.AscendingOrder)
        self._gather()

    def _gather(self) -> None:
        state, scores = self._selection.state, self._scores.value
        self._entries = sorted(
            scan_rows(state, scores, self._selection.reader.value), key=_ORDERS[0]
        )
        patients = {entry.patient_id for entry in self._entries}
        labelled = {entry.patient_id for entry in self._entries if entry.regions}
        self._fit_columns()
        self.progress.setText(
            f"{len(labelled)} of {count(len(patients), 'patient')} labelled\n"
            f"{count(len(state.regions), 'region')}"
            + "\n* Seen in training, so flattered" * any(each.seen for each in scores.values())
            + "\n† Judged from one modality" * any(each.lacks for each in scores.values())
        )
        self._arrange()

    def resizeEvent(self, _: Any) -> None:
        self._fit_columns()

    def _fit_columns(self) -> None:
        """Where there is no room for all, the number of regions gives way to the names."""
        table, scored = self.table, bool(self._scores.value)
        longest = max((entry.name for entry in self._entries), key=len, default="")
        table.setColumnHidden(_SCORE, not scored)
        unjudged = any(entry.score.startswith((_NOT_JUDGED, _NO_CALL)) for entry in self._entries)
        widest = table.fontMetrics().horizontalAdvance(_NOT_JUDGED if unjudged else "none*")
        table.setColumnWidth(_SCORE, widest + 34)
        room = self.width() - _MARGINS_PX - table.columnWidth(_SCORE)
        wanted = max(table.fontMetrics().horizontalAdvance(longest) + 14, 60)
        table.setColumnWidth(0, min(wanted, max(room * 3 // 5, 60)))
        table.setColumnHidden(_REGIONS, room - wanted < _DIAGNOSIS_AND_REGIONS_PX)

    def _arrange(self) -> None:
        words, header = name_key(self.search.text()).split(), self.table.header
        found = [
            entry
            for entry in self._entries
            if all(word in entry.details.casefold() for word in words)
        ]
        falling = header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder
        found.sort(key=_ORDERS[header.sortIndicatorSection()], reverse=falling)
        self.table.set_rows(found)
        self._mark(scroll=False)

    def _mark(self, scroll: bool = True) -> None:
        scan = self._selection.scan
        self.table.mark(lambda entry: scan is not None and entry.scan_id == scan.id, scroll)

    def neighbour(self, by: int = 1) -> int | None:
        """Return the scan that is so many rows further down the list, or the one at its end."""
        ids, scan = [entry.scan_id for entry in self.table.rows], self._selection.scan
        index = ids.index(scan.id) + by if scan is not None and scan.id in ids else 0
        return ids[min(max(index, 0), len(ids) - 1)] if ids else None

    def step(self, by: int) -> None:
        if (scan_id := self.neighbour(by)) is not None:
            self._selection.select_scan(scan_id)


def add_undo(selection: Selection, desk: JobDesk, menus: Menus) -> None:

    def undo() -> None:
        study = selection.require_study()
        action = study.undo_action
        study.undo()
        desk.say(f"Undone: {action}")

    def redo() -> None:
        study = selection.require_study()
        action = study.redo_action
        study.redo()
        desk.say(f"Redone: {action}")

    back = menus.add_action("Edit", "Undo", undo, "Ctrl+Z", needs_study=False)
    forth = menus.add_action("Edit", "Redo", redo, "Ctrl+Shift+Z", needs_study=False)

    def describe() -> None:
        study = selection.study
        actions = (study.undo_action, study.redo_action) if study else (None, None)
        for entry, verb, action in zip((back, forth), ("Undo", "Redo"), actions, strict=True):
            entry.setEnabled(action is not None)
            entry.setText(literal(f"{verb}: {action}") if action else verb)

    selection.state_changed.connect(describe)


def _rename_patient(selection: Selection, desk: JobDesk) -> None:
    patient = selection.state.patient_of(selection.require_scan())
    name = dialogs.ask_text(desk.window, f"New name for patient {patient.name}:", patient.name)
    if not name or not tidy_name(name):
        return
    study, typed = selection.require_study(), tidy_name(name)

    def rename(name: str) -> None:
        others = [p for p in study.state.patients.values() if p.id != patient.id]
        other = next((other for other in others if name_key(other.name) == name_key(name)), None)
        if other is None:
            with study.edit("Rename a patient") as edit:
                edit.amend(patient, name=typed)
        elif name_key(name) != name_key(typed) or dialogs.confirm(
            desk.window, f"There is already a patient {name}. Are the two one person?", "Merge them"
        ):
            with study.edit("Merge two patients") as edit:
                merge_patients(edit, patient.id, other.id)

    state = study.state
    scans = [scan.id for scan in state.scans.values() if state.patient_of(scan).id == patient.id]
    check_move(desk.window, desk, study, scans, typed, rename)


def _move_to_patient(selection: Selection, desk: JobDesk) -> None:
    study = selection.require_study()
    specimen = study.state.specimens[selection.require_scan().specimen_id]

    def move(name: str) -> None:
        with study.edit("Move a specimen") as edit:
            move_specimen(edit, edit.rows(Specimen)[specimen.id], edit.patient(name))

    question = f"Specimen {specimen.name}, with its scans and slides, belongs to patient:"
    if name := dialogs.ask_text(desk.window, question):
        scans = [scan.id for scan in study.state.scans_of(specimen.id)]
        check_move(desk.window, desk, study, scans, name, move)


def _remove_scan(selection: Selection, desk: JobDesk) -> None:
    scan = selection.require_scan()
    regions = count(len(selection.state.drawn_on_scan(scan.id)), "region")
    question = f"Remove {scan.name} and its {regions} from the study? Its file is not touched."
    if dialogs.confirm(desk.window, question, "Remove"):
        with selection.require_study().edit("Remove a scan") as edit:
            remove_scan(edit, scan)


def add_scan_actions(selection: Selection, desk: JobDesk, menus: Menus) -> list[QAction]:
    entries = {
        "Rename this patient…": _rename_patient,
        "Move this specimen to another patient…": _move_to_patient,
        "Remove this scan…": _remove_scan,
    }
    return [
        menus.add_action("Edit", text, partial(act, selection, desk))
        for text, act in entries.items()
    ]
