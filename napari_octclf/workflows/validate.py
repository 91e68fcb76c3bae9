"""How well a recipe does on patients that it has never seen."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field

from napari_octclf.core.arrays import Bytes, Mask
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.geometry import pixel_box, rasterise
from napari_octclf.core.parallel import thread_map
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.records import Record
from napari_octclf.core.scan import plane_pixel_um
from napari_octclf.evaluation.calling import two_sided
from napari_octclf.evaluation.comparison import HeldOut
from napari_octclf.evaluation.figures import Figures, summarise
from napari_octclf.evaluation.heldout import (
    ClassInfo,
    Fold,
    Protocol,
    RegionScore,
    ScanScore,
    deal,
    settle,
)
from napari_octclf.evaluation.intervals import Estimate, Statistic, difference
from napari_octclf.evaluation.scoring import score_scan
from napari_octclf.evaluation.wording import signed
from napari_octclf.methods.adapting import by_side
from napari_octclf.methods.feature_maps import FeatureMap
from napari_octclf.methods.fitting import Ensemble, fit_ensemble
from napari_octclf.methods.method import Recipe
from napari_octclf.methods.model import software_versions
from napari_octclf.methods.painting import Member
from napari_octclf.methods.prediction import NO_CALL, NO_TISSUE, Prediction, paint_available
from napari_octclf.methods.profile import ScanProfile
from napari_octclf.methods.sampling import Dataset
from napari_octclf.study.study import Study
from napari_octclf.workflows.cluster import LOCAL, Runner
from napari_octclf.workflows.cohort import (
    Cohort,
    CohortScan,
    follows_cohort,
    gather,
    modality_notes,
    with_levels_of,
)
from napari_octclf.workflows.labelled import Labelled, LeftOut
from napari_octclf.workflows.plan import DEFAULT_PLAN, Plan, plan_folds

RESULT_KIND = "validation"
FEWEST_PATIENTS = 2
_FEW_PATIENTS = 5


class FoldChoice(Record):
    """What one fold chose from its training patients: each method's power, and the threshold."""

    fold: int
    repeat: int
    training_patients: int
    powers: dict[str, float]
    threshold: float | None
    least_pixels: int = 1
    calibrated: bool


class Drop(Record):
    """A figure with patients left out and with whole sites or scanners, and the paired change."""

    patients: Estimate
    places: Estimate
    change: Estimate


class Validation(Record):
    """Held-out scores with all that is needed to repeat them.

    ``recipe`` is as asked, and ``methods`` as run. ``protocol`` is ``None`` for a saved model that
    was tested on another study. ``labels_key`` is the study's at the time. ``drop`` is by
    measure, where sites or scanners were left out.
    """

    recipe: Recipe
    methods: Recipe
    plan: Plan
    protocol: Protocol | None
    profile: ScanProfile = Field(alias="frame")
    classes: tuple[ClassInfo, ...]
    scores: tuple[RegionScore, ...]
    scans: tuple[ScanScore, ...] = ()
    folds: tuple[FoldChoice, ...]
    left_out: tuple[LeftOut, ...]
    notes: tuple[str, ...]
    simulated: bool
    labels_key: str = Field(alias="stamp")
    versions: dict[str, str]
    drop: dict[str, Drop] = Field(default_factory=dict)

    def figures(self) -> Figures:
        return summarise(self.scores, self.classes, self.scans)

    def keep(self, study: Study) -> None:
        study.results.add(RESULT_KIND, self.recipe.name, self.labels_key, self)


def check_classes(cohort: Cohort, plan: Plan, fewest: int) -> list[str]:
    """Refuse a cohort with too few classes or patients. Returns notes for the user."""
    if len(cohort.classes) < 2:
        raise OctclfError("Only one class has labelled regions. Label at least two classes.")
    patients = Counter(label for label, _ in {(row.label, row.patient_id) for row in cohort.rows})
    counts = {info.name: patients[label] for label, info in enumerate(cohort.classes)}
    if short := [f"{name} has {n}" for name, n in counts.items() if n < fewest]:
        lost = f" {len(cohort.left_out)} regions were left out: " if cohort.left_out else ""
        raise OctclfError(
            f"Too few patients: each class needs at least {fewest}, and {', '.join(short)}. "
            "Label more patients, or leave that class out or join it to another."
            + (lost and lost + cohort.left_out[0].reason)
        )
    if all(info.suspicious for info in cohort.classes) and any(
        row.strength == "somewhere" for row in cohort.rows
    ):
        raise OctclfError(
            "A diagnosis shows where a lesion is only beside healthy tissue, and every class here "
            "is suspicious. Add healthy specimens, or outline the lesions."
        )
    if plan.sensitivity is not None and len({info.suspicious for info in cohort.classes}) < 2:
        raise OctclfError(
            "A sensitivity needs both a suspicious class and one that is not. "
            "Mark the classes so, or leave the sensitivity unset."
        )
    few = [name for name, n in counts.items() if n < _FEW_PATIENTS]
    notes = [f"Fewer than {_FEW_PATIENTS} patients have {', '.join(few)}: expect rough figures."]
    notes = notes if few else []
    return notes + modality_notes(cohort) + _spacing_notes(cohort)


def _spacing_notes(cohort: Cohort) -> list[str]:
    profile = cohort.pipelines[0].profile
    finer = {
        row.scan.id
        for row in cohort.rows
        if any(profile.stride(row.scan.description, axis) > 1 for axis in "zyx")
    }
    steps = ", ".join(f"{axis} {step:.3g} µm" for axis, step in profile.step_um if step)
    return (
        [f"{len(finer)} finer scans were brought to the coarsest spacing ({steps})."]
        if finer
        else []
    )


def score_whole(
    ensemble: Ensemble,
    classes: tuple[ClassInfo, ...],
    scan: CohortScan,
    with_proposed: bool,
    progress: Progress = SILENT,
) -> tuple[list[RegionScore], list[ScanScore]]:
    """Paint a scan as the window does. Score the overlay, and each region by what lies under it."""
    record, labelled = scan.handle.record, scan.labelled
    maps = []

    def describe(member: Member, step: Progress) -> FeatureMap:
        maps.append(scan.feature_map(member.pipeline, member.window, step.quiet()))
        return maps[-1]

    pixel_um = plane_pixel_um(record.description, record.kind.plane)
    overlay = paint_available(ensemble, classes, scan.suits, describe, pixel_um, progress)
    rows = [row for row in labelled.labels if row.region.id and (with_proposed or not row.proposed)]
    regions = [score for row in rows if (score := _score_region(row, overlay, maps[0].grey))]
    if labelled.disease is None or not two_sided(overlay.suspicious):
        return regions, []
    whole = score_scan(
        labelled.truth(with_proposed),
        overlay.probabilities,
        overlay.suspicious,
        overlay.calls != NO_TISSUE,
        overlay.calls == NO_CALL,
        overlay.called_as(overlay.suspicious),
        overlay.rule,
        overlay.mm2(1),
    )
    ids = {"scan_id": record.id, "patient_id": scan.patient_id}
    return regions, [whole.but(**ids, not_judged=overlay.not_judged)]


def _score_region(row: Labelled, overlay: Prediction, grey: Bytes) -> RegionScore | None:
    """Pool the overlay over a region's tissue. It is called as the side that most of it shows."""
    box = pixel_box(row.outline, grey.shape)
    inside = rasterise(row.outline, box) & (overlay.calls[box] != NO_TISSUE)
    if not inside.any():
        return None
    probabilities = overlay.probabilities[:, *box][:, inside].mean(axis=1, dtype=float)
    counts = np.bincount(overlay.calls[box][inside], minlength=NO_CALL + 1)
    shown, among = counts[1 : len(overlay.classes) + 1], np.ones(len(overlay.classes), bool)
    if two_sided(overlay.suspicious) and shown.any():
        among = overlay.suspicious == (2 * shown[overlay.suspicious].sum() >= shown.sum())
    return RegionScore(
        region_id=row.region.id,
        scan_id=row.scan.id,
        patient_id=row.patient_id,
        label=row.label,
        probabilities=(probabilities / probabilities.sum()).tolist(),
        predicted=int(np.argmax(np.where(among, probabilities, -1))),
        withheld=bool(2 * counts[NO_CALL] > counts.sum()),
        brightness=float(grey[box][inside].mean()),
    )


@dataclass(frozen=True, eq=False)
class _Shared:
    """All that a fold needs. It may travel to a cluster."""

    dataset: Dataset
    scans: Sequence[CohortScan]
    classes: tuple[ClassInfo, ...]
    plan: Plan
    saved: Ensemble | None


Outcome = tuple[list[RegionScore], list[ScanScore], FoldChoice]


def _run_fold(shared: _Shared, split: tuple[Fold, Mask], progress: Progress) -> Outcome:
    (fold, teaches), plan = split, shared.plan
    training = shared.dataset.of(teaches)
    patients = set(training.patients.tolist())
    known = [s for s in shared.scans if s.patient_id in patients and s.labelled.disease is not None]
    seed, fitting = plan.seed + fold.repeat, progress.part(0, 0.85)
    ensemble = fit_ensemble(training, known, plan.sensitivity, seed, fitting, shared.saved)
    scored = thread_map(
        lambda scan: score_whole(
            ensemble, shared.classes, scan, plan.score_proposed, progress.quiet()
        ),
        [scan for scan in shared.scans if scan.patient_id in fold.held_out],
        progress.part(0.85, 1),
    )
    where = {"fold": fold.number, "repeat": fold.repeat}
    choice = FoldChoice(
        **where,
        training_patients=len(patients),
        powers={member.pipeline.method.name: member.power for member in ensemble.members},
        threshold=ensemble.rule.threshold,
        least_pixels=ensemble.rule.least_pixels,
        calibrated=ensemble.calibrated,
    )
    regions = [score.but(**where) for own, _ in scored for score in own]
    return regions, [score.but(**where) for _, own in scored for score in own], choice


def _thinned(dataset: Dataset, training: Mask, plan: Plan, fold: Fold) -> Mask:
    """Return about the plan's share of the training patients, with every class among them."""
    patients, labels = dataset.patients[training], dataset.labels[training]
    rng = np.random.default_rng([plan.seed, fold.repeat, fold.number])
    order = np.concatenate(deal(patients, labels, len(patients), rng))
    places = (np.arange(len(order) + 1) * plan.training_share + rng.random()).astype(int)
    chosen = training & np.isin(dataset.patients, order[np.diff(places) > 0])
    for label in np.setdiff1d(labels, dataset.labels[chosen]):
        chosen |= training & (dataset.patients == rng.choice(patients[labels == label]))
    return chosen


def _untainted(row: Labelled, fold: Fold) -> bool:
    """A proposed region carries what its model knew of the patients that it learnt from."""
    saw = row.region.proposer_saw
    return not row.proposed or (saw is not None and not np.isin(saw, fold.held_out).any())


def _splits(cohort: Cohort, dataset: Dataset, plan: Plan) -> list[tuple[Fold, Mask]]:
    """Return each fold with the labels that teach in it. Every method gets the same folds."""
    rows = [row for scan in cohort.scans for row in scan.labelled.drawn]
    patients, labels = np.transpose([(row.patient_id, row.label) for row in rows])
    splits = []
    for fold in plan_folds(cohort.state, plan, patients, labels):
        teaches = fold.teaches(dataset.patients) & [_untainted(row, fold) for row in cohort.rows]
        if not dataset.has_every_class(teaches):
            proposed = " Regions that a model proposed do not count." * any(
                r.proposed for r in rows
            )
            raise OctclfError(
                f"Too few patients: this split leaves a class with none to learn from.{proposed} "
                "Leave one patient out at a time, or label more patients."
            )
        if plan.training_share < 1:
            teaches = _thinned(dataset, teaches, plan, fold)
        splits.append((fold, teaches))
    return splits


def validate(
    study: Study,
    recipe: Recipe,
    plan: Plan = DEFAULT_PLAN,
    progress: Progress = SILENT,
    runner: Runner = LOCAL,
    *,
    store: bool = True,
    drop: bool = True,
) -> Validation:
    """Paint and score every labelled scan with a model that was fitted without its patient.

    Everything that is learnt or chosen, from scaling to the blend of methods and the threshold, is
    learnt inside each fold. The result is kept in the study unless ``store`` is false. With
    ``drop``, a plan that leaves out sites or scanners is also run by patient, and set beside that.
    """
    cohort = gather(study, recipe, plan.groups, progress.part(0, 0.4), runner)
    twice = drop and plan.leave_out != "patient"
    validation = validate_cohort(cohort, recipe, plan, progress.part(0.4, 1 - 0.3 * twice), runner)
    if twice:
        usual = plan.but(leave_out="patient")
        validation = _with_drop(
            validation, validate_cohort(cohort, recipe, usual, progress.part(0.7, 1), runner)
        )
    if store:
        validation.keep(study)
    return validation


def _with_drop(by_place: Validation, by_patient: Validation) -> Validation:
    def measured(run: Validation) -> dict[str, Statistic | None]:
        held_out = HeldOut(run.scores, run.scans)
        calls = held_out.calls(run.classes)
        return {
            "Dice": held_out.dice(),
            "balanced accuracy": calls.balanced_accuracy(),
            "AUC": calls.auc(),
        }

    before, place = measured(by_patient), by_place.plan.leave_out
    drop = {
        name: Drop(patients=old.estimate(), places=new.estimate(), change=difference(new, old))
        for name, new in measured(by_place).items()
        if new and (old := before[name]) and len(old.share) == len(new.share)
    }
    unit = "regions" if by_place.scores else "patients"
    said = {name: f"the {name} over {unit}" for name in drop}
    said["Dice"] = "the match with the outlines"
    changes = "; ".join(
        f"{said[name]} goes from {each.patients.value:.2f} to {each.places.value:.2f}, by "
        f"{signed(each.change)}"
        for name, each in drop.items()
    )
    note = f"From unseen patients of a known {place} to an unseen {place}: {changes}."
    return by_place.but(drop=drop, notes=(*[note] * bool(drop), *by_place.notes))


def validate_cohort(
    cohort: Cohort,
    recipe: Recipe,
    plan: Plan,
    fitting: Progress = SILENT,
    runner: Runner = LOCAL,
    saved: Ensemble | None = None,
) -> Validation:
    """Validate on scans that have been described. Each fold adapts any ``saved`` model."""
    notes = [] if saved else check_classes(cohort, plan, FEWEST_PATIENTS)
    shared = _Shared(cohort.dataset(), cohort.scans, cohort.classes, plan, saved)
    n_patients = len({scan.patient_id for scan in cohort.scans})
    protocol = settle(plan.protocol, n_patients, len(cohort.scans) * cohort.one_label_each)
    taught = by_side(shared.dataset)[0] if saved else shared.dataset
    splits = _splits(cohort, taught, plan.but(protocol=protocol))
    message = "Testing on unseen patients"
    if follows_cohort(cohort) and not saved:
        outcomes = []
        for split, step in fitting.steps(splits, message):
            levelled = with_levels_of(cohort, split[1], step.quiet(), runner).dataset()
            outcomes += runner.map(
                _run_fold, replace(shared, dataset=levelled), [split], step, message
            )
    else:
        large = any(pipeline.method.classifier.large for pipeline in cohort.pipelines)
        outcomes = runner.map(_run_fold, shared, splits, fitting, message, one_at_a_time=large)
    lost = {(each.region_id, each.scan_id) for each in cohort.left_out}
    scores = [s for own, _, _ in outcomes for s in own if (s.region_id, s.scan_id) not in lost]
    scans = [score for _, own, _ in outcomes for score in own]
    if not scores and not scans:
        raise OctclfError(
            "A model proposed every region, so none can be scored. Draw some yourself."
        )
    folds = tuple(choice for _, _, choice in outcomes)
    return Validation(
        recipe=recipe,
        methods=Recipe(name=recipe.name, methods=tuple(each.method for each in cohort.pipelines)),
        plan=plan,
        protocol=protocol,
        profile=cohort.pipelines[0].profile,
        classes=cohort.classes,
        scores=tuple(sorted(scores, key=lambda s: (s.repeat, s.scan_id, s.region_id))),
        scans=tuple(sorted(scans, key=lambda s: (s.repeat, s.scan_id))),
        folds=folds,
        left_out=(*cohort.left_out, *unscored(cohort.rows, plan)),
        notes=(*notes, *calibration_notes(all(each.calibrated for each in folds))),
        simulated=any(row.scan.simulated for row in cohort.rows),
        labels_key=cohort.state.labels_key,
        versions=software_versions(),
    )


def unscored(rows: Sequence[Labelled], plan: Plan) -> list[LeftOut]:
    reason = "A model proposed it, so it was not scored."
    return [
        r.left_out(reason) for r in rows if r.proposed and r.region.id and not plan.score_proposed
    ]


def calibration_notes(calibrated: bool) -> list[str]:
    return [
        "Probabilities are not calibrated, and the threshold is 0.5: the method is too slow to "
        "refit, or patients are too few."
    ] * (not calibrated)
