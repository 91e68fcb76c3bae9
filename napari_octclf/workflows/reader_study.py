"""Does the overlay help? Readers call each scan from the OCT alone, and then with the overlay."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from napari_octclf.core.arrays import Bytes, Ints, Mask
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.files import overwriting
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.records import Record
from napari_octclf.evaluation.intervals import Estimate, difference, mean_statistic
from napari_octclf.evaluation.wording import UNKNOWN, count, either, percent
from napari_octclf.io.tables import write_table
from napari_octclf.methods.method import Recipe
from napari_octclf.methods.prediction import NO_CALL, Prediction
from napari_octclf.study.records import Answer, ScanRecord, Showing
from napari_octclf.study.state import State
from napari_octclf.study.study import Study
from napari_octclf.workflows.labelled import labelled_scans
from napari_octclf.workflows.plan import DEFAULT_PLAN, Plan, class_infos, settle_groups
from napari_octclf.workflows.predict import predict_scan
from napari_octclf.workflows.train import train

# An overlay's file holds this where the model suspects disease, and NO_CALL where it abstains.
SUSPECTED = 1
_FOLDS = 5
_FOLDER = "reader-study"


def _truth(state: State) -> dict[int, bool]:
    """Say which scans have disease, as validation does, for those where that is known."""
    groups = settle_groups(state, ())
    tissues = [state.classes[group.class_ids[0]] for group in groups]
    if unsaid := [tissue.name for tissue in tissues if tissue.suspicious is None]:
        raise OctclfError(
            f"Nobody has said whether {either(unsaid)} is suspicious. "
            "Say so in the Label step, or with 'octclf classes'."
        )
    scans, _ = labelled_scans(state, groups, class_infos(state, groups))
    return {scan.record.id: scan.disease for scan in scans if scan.disease is not None}


def _folds(state: State, truth: dict[int, bool], rng: np.random.Generator) -> list[set[int]]:
    """Deal the patients out, so that each fold gets its share of the ill."""
    owners = {scan_id: state.patient_of(state.scans[scan_id]).id for scan_id in truth}
    ill = {owners[scan_id] for scan_id, diseased in truth.items() if diseased}
    well = set(owners.values()) - ill
    if min(len(ill), len(well)) < 2:
        raise OctclfError(
            "A reader study needs at least 2 patients with a suspicious class and 2 without. "
            f"This has {len(ill)} and {len(well)}. Label more patients."
        )
    dealt = [*rng.permutation(sorted(ill)).tolist(), *rng.permutation(sorted(well)).tolist()]
    return [set(dealt[start::_FOLDS]) for start in range(min(_FOLDS, len(dealt)))]


def _showing(study: Study, scan: ScanRecord, method: str, prediction: Prediction) -> Showing:
    suspected = prediction.called_as(prediction.suspicious)
    withheld = prediction.calls == NO_CALL
    name = f"{_FOLDER}/{uuid.uuid4().hex}.png"
    with overwriting(study.folder / name) as draft:
        Image.fromarray((suspected * SUSPECTED + withheld * NO_CALL).astype(np.uint8)).save(draft)
    called = None if prediction.not_judged and not suspected.any() else bool(suspected.any())
    return Showing(scan_id=scan.id, method=method, overlay=name, suspicious=called)


def prepare(
    study: Study, recipe: Recipe, plan: Plan = DEFAULT_PLAN, progress: Progress = SILENT
) -> None:
    """Store every scan whose answer is known in a random order, in place of an earlier one.

    Each overlay comes from a model that was trained without that patient. Locked patients and
    excluded specimens are not shown.
    """
    state, rng = study.state, np.random.default_rng()
    truth, showings = _truth(state), []
    for held_out, step in progress.steps(_folds(state, truth, rng), "Making the overlays"):
        model = train(study, recipe, plan, step.part(0, 0.7).quiet(), without=held_out)
        scans = [
            state.scans[id_] for id_ in truth if state.patient_of(state.scans[id_]).id in held_out
        ]
        for scan, part in step.part(0.7, 1).steps(scans):
            prediction = predict_scan(study, model, scan.id, part.quiet())
            showings.append(_showing(study, scan, recipe.name, prediction))
    with study.edit("Prepare a reader study") as edit:
        for earlier in edit.before.showings.values():
            edit.delete(earlier)
        for index in rng.permutation(len(showings)):
            edit.put(showings[index])


def overlay_of(study: Study, showing: Showing) -> Bytes:
    path = study.folder / _FOLDER / Path(showing.overlay).name
    with suppress(OSError), Image.open(path) as picture:
        return np.asarray(picture)
    raise OctclfError(f"{path} is missing or damaged. Put it back, or prepare the study again.")


def in_order(state: State) -> list[Showing]:
    """List the showings, apart from those that have been locked away or excluded since."""
    return [each for each in state.showings.values() if state.may_teach(state.scans[each.scan_id])]


def still_to_answer(state: State, reader: str) -> list[tuple[Showing, bool]]:
    """List what a reader has yet to be shown, and whether with the overlay."""
    done = {(a.showing_id, a.aided) for a in state.answers.values() if a.reader == reader}
    both = [(showing, aided) for showing in in_order(state) for aided in (False, True)]
    return [(showing, aided) for showing, aided in both if (showing.id, aided) not in done]


class Performance(Record):
    """One reader without or with the overlay, or the model alone, whose ``reader`` is ``None``.

    Attributes
    ----------
    gain
        The accuracy with the overlay less that without it, on the same scans.
    confidence, seconds
        The mean from 1 to 5, and the median. Time with the overlay is on top of that without.
    """

    reader: str | None
    aided: bool
    scans: int
    sensitivity: Estimate | None
    specificity: Estimate | None
    accuracy: Estimate | None
    gain: Estimate | None = None
    confidence: float | None = None
    seconds: float | None = None

    def cells(self) -> tuple[str, ...]:
        """Return the row under ``HEADINGS``."""
        how = "with overlay" if self.aided else "OCT alone"
        gain = self.gain and [100 * end for end in (self.gain.value, self.gain.low, self.gain.high)]
        return (
            "The model alone" if self.reader is None else f"{self.reader}, {how}",
            str(self.scans),
            *map(percent, (self.sensitivity, self.specificity, self.accuracy)),
            "{:+.0f} ({:+.0f} to {:+.0f})".format(*gain) if gain else UNKNOWN,
            UNKNOWN if self.confidence is None else f"{self.confidence:.1f}",
            UNKNOWN if self.seconds is None else f"{self.seconds:.0f}",
        )


HEADINGS = (
    *("Who", "Scans", "Sensitivity", "Specificity", "Accuracy"),
    *("Gain, points", "Confidence", "Seconds"),
)


@dataclass(frozen=True)
class ReaderResults:
    rows: list[Performance]
    notes: list[str]


def _rates(right: Mask, truth: Mask, patients: Ints) -> dict[str, Estimate | None]:
    groups = {"sensitivity": truth, "specificity": ~truth, "accuracy": np.ones_like(truth)}
    return {
        name: mean_statistic(right[rows], patients[rows], patients.max() + 1).estimate()
        if rows.any()
        else None
        for name, rows in groups.items()
    }


def reader_results(state: State) -> ReaderResults:
    """Score each reader on the scans that they called both ways, against today's labels."""
    scans = {showing.id: state.scans[showing.scan_id] for showing in in_order(state)}
    diseased = _truth(state) if scans else {}
    truth = {id_: diseased.get(scan.id) for id_, scan in scans.items()}
    known = [id_ for id_ in scans if truth[id_] is not None]
    answers = {(a.reader, a.showing_id, a.aided): a for a in state.answers.values()}

    def facts(ids: Sequence[int]) -> tuple[Mask, Ints]:
        patients = [state.patient_of(scans[id_]).id for id_ in ids]
        return np.array([truth[id_] for id_ in ids], bool), np.array(patients, int)

    rows, notes = [], ["These data are simulated."] * any(s.simulated for s in scans.values())
    labellers = {region.reader for region in state.regions.values()}
    for reader in state.readers:
        ids = [i for i in known if (reader, i, False) in answers and (reader, i, True) in answers]
        if ids:
            given = [[answers[reader, id_, aided] for id_ in ids] for aided in (False, True)]
            rows += _reader_rows(given, *facts(ids))
            if reader in labellers:
                notes.append(f"{reader} also labelled this study, and may remember the answers.")
    if known:
        calls = [state.showings[id_].suspicious for id_ in known]
        right = np.array([call == truth[id_] for call, id_ in zip(calls, known, strict=True)])
        rates = _rates(right, *facts(known))
        rows.append(Performance(reader=None, aided=True, scans=len(known), **rates))
        if None in calls:
            notes.append(
                f"The model did not judge {count(calls.count(None), 'scan')}: counted wrong."
            )
    if unknown := len(scans) - len(known):
        notes.append(f"Not scored, since the labels no longer say: {count(unknown, 'scan')}.")
    return ReaderResults(rows, notes)


def _reader_rows(given: list[list[Answer]], truth: Mask, patients: Ints) -> list[Performance]:
    right = [np.array([answer.suspicious for answer in own]) == truth for own in given]
    alone, aided = (mean_statistic(each, patients, patients.max() + 1) for each in right)
    return [
        Performance(
            reader=own[0].reader,
            aided=own[0].aided,
            scans=len(own),
            gain=difference(aided, alone) if own[0].aided else None,
            confidence=float(np.mean([answer.confidence for answer in own])),
            seconds=float(np.median([answer.seconds for answer in own])),
            **_rates(hits, truth, patients),
        )
        for own, hits in zip(given, right, strict=True)
    ]


def write_answers(state: State, path: Path) -> None:
    """Write one row for each answer, from which every figure can be worked out again."""
    places = {showing.id: place for place, showing in enumerate(in_order(state), 1)}
    truth = _truth(state)
    rows = []
    for answer in state.answers.values():
        if (showing := state.showings[answer.showing_id]).id in places:
            scan = state.scans[showing.scan_id]
            calls = (answer.aided, answer.suspicious, showing.suspicious, truth.get(scan.id))
            who = (answer.reader, places[showing.id], state.patient_of(scan).name, scan.name)
            how = (answer.confidence, round(answer.seconds, 1), int(scan.simulated))
            rows.append((*who, *(None if call is None else int(call) for call in calls), *how))
    header = "reader order patient scan overlay suspicious model truth confidence seconds simulated"
    write_table(path, header.split(), rows)
