"""Predicting on a file, on one of a study's scans, or on all of them."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import shapely

from napari_octclf.core.arrays import pack
from napari_octclf.core.errors import Cancelled, OctclfError
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.records import Record, content_key
from napari_octclf.core.scan import Scan, ScanDescription, ScanKind, plane_pixel_um
from napari_octclf.evaluation.calling import Areas, two_sided
from napari_octclf.evaluation.wording import count, describe
from napari_octclf.io.fingerprint import pixel_key
from napari_octclf.io.scans import read_scan
from napari_octclf.methods.model import Model
from napari_octclf.methods.prediction import Prediction, predict
from napari_octclf.optics.prepared import REVISION, PreparedScan
from napari_octclf.study.locks import refuse_if_locked
from napari_octclf.study.records import ScanRecord
from napari_octclf.study.sources import ScanHandle, check_source
from napari_octclf.study.state import State
from napari_octclf.study.study import Study
from napari_octclf.workflows.areas import NAMES_ONLY, NOTABLE_NO_CALL, chance_text, rank_areas
from napari_octclf.workflows.cluster import LOCAL, Runner
from napari_octclf.workflows.external import seen_patients
from napari_octclf.workflows.labelled import excluded_on

SEEN_IN_TRAINING = (
    "Seen in training: the model learnt from this patient, so this overlay flatters it."
)
LOCKED = "This patient is locked away for the final test, so no model may preview their scans."
_FINDINGS, _THRESHOLD = "findings", "threshold"


def at_threshold(model: Model, threshold: float | None) -> Model:
    """Return a model that calls at a user's threshold, or as it is for ``None`` and its own."""
    own = model.ensemble.rule.threshold
    if threshold is None or threshold == own:
        return model
    if not 0 < threshold < 1:
        raise OctclfError(f"A threshold lies between 0 and 1, and {threshold:g} does not.")
    if not two_sided(model.ensemble.suspicious):
        raise OctclfError(
            "A threshold needs a model with both suspicious and other classes. Say which classes "
            "are suspicious, and train again."
        )
    return model.with_threshold(threshold)


def cost_text(model: Model) -> str:
    """Say what a model's threshold gave on training patients whom the fit had not seen."""
    rule = model.ensemble.rule
    point = next((each for each in rule.costs if each.threshold == rule.threshold), None)
    if point is None:
        return ""
    return (
        f"In training it found {point.found:.0%} of {rule.found_in}, with "
        f"{point.false_areas:.2f} false areas per healthy scan."
    )


def performance(model: Model) -> list[str]:
    """Say how well a model did on patients that it had not seen, on whole scans if known."""
    if (figures := model.card.figures) is None:
        moved = " at this setting" * bool(model.ensemble.rule.costs)
        return [f"It has not been validated{moved}, so how often it errs is unknown."]
    return describe(figures)


class _Threshold(Record):
    map_key: str = ""
    value: float | None = None


def keep_threshold(study: Study, model: Model) -> None:
    """Remember a model's threshold beside its file, which keeps the figures of the trained one."""
    chosen = _Threshold(map_key=model.map_key, value=model.ensemble.rule.threshold)
    study.preferences.set(_THRESHOLD, chosen)


def kept_threshold(study: Study, model: Model) -> float | None:
    kept = study.preferences.get(_THRESHOLD, _Threshold())
    return kept.value if kept.map_key == model.map_key else None


def predict_file(
    model: Model,
    path: Path,
    description: ScanDescription = ScanDescription(),  # noqa: B008 - immutable
    progress: Progress = SILENT,
) -> Prediction:
    """Predict on a scan's file. A picture with no stated axes is read like the model's own."""
    scan = read_scan(path, description, progress.part(0, 0.05))
    as_bscan = None if description.axes else partial(read_scan, path, description.but(axes="zx"))
    return predict_opened(model, PreparedScan(scan), as_bscan, progress.part(0.05, 1))


def predict_opened(
    model: Model,
    prepared: PreparedScan,
    as_bscan: Callable[[], Scan] | None = None,
    progress: Progress = SILENT,
) -> Prediction:
    """Predict outside a study. ``as_bscan`` reads a picture again whose axes nobody has stated."""
    if as_bscan and (model.profile.kind, prepared.scan.kind) == (ScanKind.BSCAN, ScanKind.ENFACE):
        scan = as_bscan()
        note = "No axes were given, so it is read as a B-scan (zx), like the model's own scans."
        prepared = PreparedScan(replace(scan, notes=(*scan.notes, note)))
    identity = pixel_key(prepared.scan)
    refuse_if_locked(identity, prepared.scan.name)
    return replace(predict(model, prepared, progress), seen=model.has_seen(identity))


@dataclass(frozen=True, eq=False)
class _Job:
    """One scan to paint, with all that the study knows of it."""

    handle: ScanHandle
    excluded: shapely.Geometry | None
    scan_key: str
    seen: bool
    locked: bool

    @classmethod
    def of(cls, study: Study, state: State, record: ScanRecord, seen: Collection[int]) -> "_Job":
        patient, handle = state.patient_of(record), ScanHandle.of(study, record)
        return cls(
            handle,
            excluded_on(state, record),
            state.scan_key(record),
            patient.id in seen,
            patient.locked,
        )

    def key(self, model: Model) -> str:
        return content_key("prediction", model.map_key, self.scan_key, REVISION)

    def marked(self, model: Model, prediction: Prediction) -> Prediction:
        simulated = model.card.simulated or self.handle.record.simulated
        return replace(prediction, seen=self.seen, simulated=simulated)


def _cached(model: Model, job: _Job) -> Prediction | None:
    if job.locked or (kept := job.handle.cache.get(job.key(model))) is None:
        return None
    record, rule = job.handle.record, model.ensemble.rule
    prediction = Prediction(
        model.classes,
        kept["calls"],
        kept["probabilities"],
        record.kind.plane,
        plane_pixel_um(record.description, record.kind.plane),
        rule.but(least_pixels=int(kept["least"])),
        not_judged=str(kept["not_judged"]) or None,
        lacks=str(kept["lacks"]) or None,
        notes=tuple(kept["notes"].tolist()),
    )
    return job.marked(model, prediction.with_threshold(rule.threshold))


def _predict(
    model: Model, job: _Job, progress: Progress, prepared: PreparedScan | None, early: bool
) -> Prediction:
    handle = job.handle
    if job.locked:
        raise OctclfError(LOCKED)
    check_source(handle.path, handle.record.source, progress.quiet(), handle.study_cache)
    if (prediction := _cached(model, job)) is None:
        prepared = prepared or handle.open(progress.quiet())
        prediction = predict(
            model, prepared, progress, excluded=job.excluded, images=handle.images, early=early
        )
        kept = pack(
            calls=prediction.calls,
            probabilities=prediction.probabilities,
            least=prediction.rule.least_pixels,
            not_judged=prediction.not_judged or "",
            lacks=prediction.lacks or "",
            notes=np.array(prediction.notes, str),
        )
        handle.cache.put(job.key(model), kept)
    return job.marked(model, prediction)


def _job(study: Study, model: Model, scan_id: int) -> _Job:
    state = study.state
    return _Job.of(study, state, state.scans[scan_id], seen_patients(state, model))


def predict_scan(
    study: Study,
    model: Model,
    scan_id: int,
    progress: Progress = SILENT,
    *,
    prepared: PreparedScan | None = None,
    early: bool = False,
) -> Prediction:
    """Predict on one of a study's scans. It is marked ``seen`` if its patient was trained on.

    ``prepared`` saves opening a scan that is already open. ``early`` is as in ``predict``.
    """
    return _predict(model, _job(study, model, scan_id), progress, prepared, early)


def stored_prediction(study: Study, model: Model, scan_id: int) -> Prediction | None:
    """Return a scan's prediction if the cache has it."""
    return _cached(model, _job(study, model, scan_id))


class Finding(Record):
    """One scan's line in a batch.

    ``areas`` counts what is called, and ``area_mm2`` is the size of the first. ``not_judged`` says
    why there is no result, and ``problem`` is the same where the scan could not be read at all.
    A model that only names classes gives no ``suspicion``.
    A finding is stale once its ``scan_key`` or its ``threshold`` is no longer current.
    """

    scan_id: int
    scan_key: str = ""
    threshold: float | None = None
    suspicion: float | None = None
    areas: int = 0
    area_mm2: float | None = None
    no_call_share: float | None = None
    seen: bool = False
    lacks: str | None = None
    not_judged: str | None = None
    problem: str | None = None

    @classmethod
    def of(cls, scan_id: int, scan_key: str, prediction: Prediction) -> "Finding":
        first, suspicion, areas = rank_areas(prediction, 1), None, 0
        if two_sided(prediction.suspicious):
            chances = prediction.suspicion() * prediction.judged
            suspicion = None if prediction.not_judged else prediction.rule.top_score(chances)
            areas = Areas.of(prediction.called_as(prediction.suspicious), chances).count
        return cls(
            scan_id=scan_id,
            scan_key=scan_key,
            threshold=prediction.rule.threshold,
            suspicion=suspicion,
            areas=areas,
            area_mm2=first[0].area_mm2 if areas else None,
            no_call_share=prediction.no_call_share,
            seen=prediction.seen,
            lacks=prediction.lacks,
            not_judged=prediction.not_judged,
        )

    @property
    def partly_withheld(self) -> bool:
        return (self.no_call_share or 0) >= NOTABLE_NO_CALL

    @property
    def text(self) -> str:
        if self.not_judged or self.problem:
            return f"Not judged. {self.not_judged or self.problem}"
        if self.suspicion is None:
            return NAMES_ONLY
        found = count(self.areas, "area") if self.areas else "Nothing suspicious"
        alone = f", without {self.lacks}" * bool(self.lacks)
        rest = f", and no call on {max(self.no_call_share or 0, 0.01):.0%}" * self.partly_withheld
        return f"{found} (highest suspicion {chance_text(self.suspicion)}){rest}{alone}"

    @property
    def urgency(self) -> float:
        """From 0 to 4: clear scans, those with a no call, those with areas, and the not judged."""
        if self.not_judged or self.problem:
            return 4
        return (2 if self.areas else self.partly_withheld) + (self.suspicion or 0)

    @property
    def rank(self) -> tuple[float, float]:
        return -round(self.urgency, 2), -(self.area_mm2 or 0)


class Findings(Record):
    """A model's findings on a study, in the order in which to look at them."""

    model_key: str = ""
    scans: tuple[Finding, ...] = ()


def failure_text(name: str, error: Exception) -> str:
    """Say why one of many scans failed, even of a fault that has no message for users."""
    if isinstance(error, OctclfError):
        return str(error) if name in str(error) else f"{name}: {error}"
    if isinstance(error, MemoryError):
        return f"The computer ran out of memory on {name}. Close other programs and try again."
    return (
        f"{name} failed on a fault in octclf ({type(error).__name__}). Check its axes and its "
        "spacing, which is in µm."
    )


def _finding(model: Model, job: _Job, progress: Progress) -> Finding:
    record = job.handle.record
    try:
        return Finding.of(record.id, job.scan_key, _predict(model, job, progress, None, False))
    except Cancelled:
        raise
    except Exception as error:  # noqa: BLE001  One scan must not cost the others their results.
        problem = failure_text(record.name, error)
        return Finding(
            scan_id=record.id, scan_key=job.scan_key, not_judged=problem, problem=problem
        )


def predict_study(
    study: Study, model: Model, progress: Progress = SILENT, runner: Runner = LOCAL
) -> Findings:
    """Predict on every scan that is not locked. One that fails is reported, and a rerun resumes."""
    return update_findings(study, model, study.state.scans, progress, runner)


def is_current(finding: Finding, state: State, model: Model) -> bool:
    """Whether a finding still holds for its scan, its patient and the model's threshold."""
    scan = state.scans.get(finding.scan_id)
    return (
        scan is not None
        and not state.patient_of(scan).locked
        and finding.scan_key == state.scan_key(scan)
        and (
            bool(finding.problem)
            or (finding.threshold, finding.seen)
            == (
                model.ensemble.rule.threshold,
                any(map(model.has_seen, state.identities_with(scan))),
            )
        )
    )


def update_findings(
    study: Study,
    model: Model,
    scan_ids: Collection[int] = (),
    progress: Progress = SILENT,
    runner: Runner = LOCAL,
) -> Findings:
    """Predict on some scans and on those whose finding is stale, and return all findings."""
    state, stored = study.state, stored_findings(study, model)
    due = {*scan_ids, *(f.scan_id for f in stored.scans if not is_current(f, state, model))}
    if not due:
        return stored
    seen = seen_patients(state, model)
    jobs = [_Job.of(study, state, scan, seen) for scan in state.scans.values() if scan.id in due]
    scans = runner.map(_finding, model, [j for j in jobs if not j.locked], progress, "Predicting")
    progress.check()
    with study.database.lock:
        # A watch may have added findings meanwhile.
        scans += [each for each in stored_findings(study, model).scans if each.scan_id not in due]
        scans.sort(key=lambda each: (each.rank, each.scan_id))
        findings = Findings(model_key=model.map_key, scans=tuple(scans))
        # A study that cannot be written to still gets its answer.
        with suppress(OctclfError):
            study.preferences.set(_FINDINGS, findings)
    return findings


def stored_findings(study: Study, model: Model) -> Findings:
    """Return the study's last findings, if they were this model's at any threshold."""
    findings = study.preferences.get(_FINDINGS, Findings())
    return findings if findings.model_key == model.map_key else Findings()
