"""A saved model on patients it has never met: a second study, the locked ones, or a new site."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from math import ceil

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.parallel import one_blas_thread
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.records import Record
from napari_octclf.evaluation.comparison import Comparison, HeldOut, compare_scores
from napari_octclf.evaluation.heldout import RegionScore, ScanScore
from napari_octclf.evaluation.intervals import patients_for_margin
from napari_octclf.evaluation.wording import count
from napari_octclf.importing.patients import require_distinct
from napari_octclf.methods.adapting import by_side
from napari_octclf.methods.fitting import fit_ensemble
from napari_octclf.methods.method import Recipe
from napari_octclf.methods.model import Model, scan_token, software_versions
from napari_octclf.study.database import LOCKED_KIND, ResultEntry, now
from napari_octclf.study.edit import name_key
from napari_octclf.study.sources import ScanHandle, check_source
from napari_octclf.study.state import State
from napari_octclf.study.study import Study
from napari_octclf.workflows.cluster import LOCAL, Runner
from napari_octclf.workflows.cohort import Cohort, CohortScan, describe_cohort, plan_cohort
from napari_octclf.workflows.compare import require_unchanged
from napari_octclf.workflows.labelled import labelled_scans, nothing_left
from napari_octclf.workflows.plan import DEFAULT_PLAN, Group, Plan, settle_groups
from napari_octclf.workflows.validate import (
    FEWEST_PATIENTS,
    Validation,
    score_whole,
    unscored,
    validate_cohort,
)


def seen_patients(state: State, model: Model) -> set[int]:
    """Return the patients of a study of whom the model was trained on any scan."""
    scans = state.scans.values()
    return {state.patient_of(s).id for s in scans if model.has_seen(s.identity)}


def matching_groups(state: State, model: Model, plan: Plan) -> list[Group]:
    """Return the study's classes for each of the model's, matched by name."""
    own = {name_key(group.name): group for group in settle_groups(state, plan.groups)}
    groups = []
    for info, members in zip(model.classes, model.card.members, strict=True):
        keys = {name_key(name) for name in members}
        ids = tuple(tissue.id for tissue in state.diagnoses if name_key(tissue.name) in keys)
        groups.append(own.get(name_key(info.name), Group(name=info.name, class_ids=ids)))
    if not any(group.class_ids for group in groups):
        raise OctclfError(
            f"The model tells apart {', '.join(info.name for info in model.classes)}, and this "
            "study has none of these classes. Rename or group its classes to match."
        )
    return groups


def _test(
    asked: tuple[Model, bool], scan: CohortScan, progress: Progress
) -> tuple[list[RegionScore], list[ScanScore]] | OctclfError:
    model, with_proposed = asked
    try:
        check_source(scan.handle.path, scan.handle.record.source, store=scan.handle.study_cache)
        return score_whole(model.ensemble, model.classes, scan, with_proposed, progress)
    except OctclfError as error:
        return error


def validate_saved(
    study: Study,
    model: Model,
    plan: Plan = DEFAULT_PLAN,
    progress: Progress = SILENT,
    runner: Runner = LOCAL,
    *,
    patients: Collection[int] | None = None,
    store: bool = True,
) -> Validation:
    """Paint and score a study's labelled scans with a saved model: those of some ``patients``, or
    all that are not locked. Patients that it was trained on are left out."""
    state = study.state
    groups = matching_groups(state, model, plan)
    labelled, left_out = labelled_scans(state, groups, model.classes, patients)
    seen = seen_patients(state, model) & {scan.patient_id for scan in labelled}
    reason = "The model was trained on a scan of this patient. Test it on other patients."
    left_out += [row.left_out(reason) for s in labelled if s.patient_id in seen for row in s.drawn]
    unseen = [
        CohortScan(ScanHandle.of(study, s.record), s) for s in labelled if s.patient_id not in seen
    ]
    results = runner.map(_test, (model, plan.score_proposed), unseen, progress, "Testing the model")
    scores, scans = [], []
    for scan, result in zip(unseen, results, strict=True):
        if isinstance(result, OctclfError):
            left_out += [row.left_out(str(result)) for row in scan.labelled.drawn]
        else:
            scores += result[0]
            scans += result[1]
            left_out += unscored(scan.labelled.labels, plan)
    if not scores and not scans:
        raise nothing_left(left_out)
    recipe = Recipe(name=f"saved {model.card.name}", methods=model.recipe.methods)
    validation = Validation(
        recipe=recipe,
        methods=recipe,
        plan=plan,
        protocol=None,
        profile=model.profile,
        classes=model.classes,
        scores=tuple(scores),
        scans=tuple(scans),
        folds=(),
        left_out=tuple(left_out),
        notes=tuple(_notes(state, groups, len(seen))),
        simulated=model.card.simulated or any(s.handle.record.simulated for s in unseen),
        labels_key=state.labels_key,
        versions=software_versions(),
    )
    if store:
        validation.keep(study)
    return validation


def _notes(state: State, groups: list[Group], n_seen: int) -> list[str]:
    known = {class_id for group in groups for class_id in group.class_ids}
    unknown = [each.name for each in settle_groups(state, ()) if each.class_ids[0] not in known]
    notes = [f"{n_seen} patients were left out, because the model was trained on their scans."]
    return notes * bool(n_seen) + [
        f"The model does not know {name}, so those regions were not scored." for name in unknown
    ]


class LockedTest(Record):
    """One evaluation. It is outside the undo history, and outlasts unlocking."""

    model_key: str
    patient_ids: tuple[int, ...]


def locked_tests(study: Study) -> list[tuple[ResultEntry, LockedTest]]:
    """List the evaluations on locked patients, newest first."""
    return list(study.results.readable(LOCKED_KIND, LockedTest))


def locked_account(study: Study) -> list[str]:
    """Say who is locked away and how often they have been evaluated, if anyone ever was."""
    locked = {patient.id for patient in study.state.patients.values() if patient.locked}
    tests = [test for _, test in locked_tests(study)]
    if not locked and not tests:
        return []
    lines = [
        f"Locked for a final test: {count(len(locked), 'patient')}. "
        f"Evaluations on locked patients so far: {len(tests)}."
    ]
    if len(tests) > 1:
        lines.append("Only the first is untouched by what was learnt from the others.")
    if freed := {id_ for test in tests for id_ in test.patient_ids} - locked:
        lines.append(f"Unlocked or removed after an evaluation: {count(len(freed), 'patient')}.")
    return lines


def evaluate_locked(study: Study, model: Model, progress: Progress = SILENT) -> Validation:
    """Test a model on the locked patients that it never saw. It is on record before it returns."""
    state = study.state
    locked = {patient.id for patient in state.patients.values() if patient.locked}
    if not locked:
        raise OctclfError("No patient is locked. Lock some before training, then test on them.")
    found = validate_saved(study, model, progress=progress, patients=locked, store=False)
    test = LockedTest(model_key=model.key, patient_ids=tuple(sorted(locked)))
    study.results.add(LOCKED_KIND, model.card.name, found.labels_key, test)
    note = f"This is evaluation {len(locked_tests(study))} on locked patients."
    found = found.but(notes=(note, *found.notes))
    found.keep(study)
    return found


def patients_needed(expected: float, margin: float, ill_share: float) -> tuple[int, int]:
    """Return the ill patients, and all patients, that a test needs for a wanted interval.

    Sensitivity and specificity, if they come out as ``expected``, are then known within ``margin``.
    """
    if not (0.5 <= expected <= 1 and 0.01 <= margin <= 0.5 and 0.01 <= ill_share <= 0.99):
        raise OctclfError(
            "Give shares, such as 0.9: the expected one from 0.5 to 1, the margin from 0.01 to "
            "0.5, and that of ill patients from 0.01 to 0.99."
        )
    total = ceil(round(patients_for_margin(expected, margin) / min(ill_share, 1 - ill_share), 6))
    return round(total * ill_share), total


def advice(expected: float, margin: float, ill_share: float) -> str:
    ill, total = patients_needed(expected, margin, ill_share)
    return (
        f"To know a sensitivity and a specificity of about {expected:.0%} to within "
        f"{100 * margin:.0f} points (95% interval), lock {total:,} patients, {ill:,} of them ill."
    )


SAVED, ADAPTED, LOCAL_ONLY = "as saved", "adapted", "these patients alone"
NO_GAIN = "On these patients the model did better as it was saved, so adapting may harm it."


@dataclass(frozen=True, eq=False)
class Adaptation:
    """A model adapted on all the new patients, and how adapting does on those left out of it.

    ``worse`` says that the saved model answers for most of their tissue, and did better.
    """

    model: Model
    comparison: Comparison
    worse: bool


def adapt(
    study: Study,
    model: Model,
    plan: Plan = DEFAULT_PLAN,
    progress: Progress = SILENT,
    runner: Runner = LOCAL,
) -> Adaptation:
    """Adapt a model to a study's labelled patients that it has not seen, and validate that.

    Each patient is scored by a model adapted without them. So is the model as it was saved and,
    where they have every class, one that learnt from the new patients alone.
    """
    require_distinct(study, progress.quiet())
    cohort = _new_patients(study, model, plan, progress.part(0, 0.15), runner)
    name, saved = model.card.name, model.ensemble
    recipe = Recipe(name=f"{name.removesuffix(', adapted')}, adapted", methods=model.recipe.methods)
    # Of two that tie, the first ranks higher.
    runs = {
        ADAPTED: validate_cohort(cohort, recipe, plan, progress.part(0.15, 0.55), runner, saved),
        SAVED: validate_saved(study, model, plan, progress.part(0.55, 0.6), runner, store=False),
    }
    with suppress(OctclfError):
        runs[LOCAL_ONLY] = validate_cohort(cohort, recipe, plan, progress.part(0.6, 0.9), runner)
    known = [scan for scan in cohort.scans if scan.labelled.disease is not None]
    with one_blas_thread():
        ensemble = fit_ensemble(
            cohort.dataset(), known, plan.sensitivity, plan.seed, progress.part(0.9, 1), saved
        )
    require_unchanged(study, cohort.state.labels_key)
    card, rows = model.card, cohort.rows
    patients = Counter(label for label, _ in {(row.label, row.patient_id) for row in rows})
    regions = Counter(row.label for row in rows if row.region.id)
    tokens = {scan_token(scan.handle.record.identity) for scan in cohort.scans}
    card = card.but(
        name=recipe.name,
        patients=[count + patients[label] for label, count in enumerate(card.patients)],
        regions=[count + regions[label] for label, count in enumerate(card.regions)],
        simulated=card.simulated or runs[ADAPTED].simulated,
        sensitivity=plan.sensitivity,
        trained=now(),
        labels_key=cohort.state.labels_key,
        versions=software_versions(),
        scan_tokens=sorted({*card.scan_tokens, *tokens}),
        figures=runs[ADAPTED].figures().model_dump(),
    )
    scores = {title: HeldOut(run.scores, run.scans) for title, run in runs.items()}
    notes = tuple(dict.fromkeys(each.reason for each in cohort.left_out))
    # The saved model has no folds, since it learnt from none of these patients.
    comparison = compare_scores(scores, model.classes).but(same_folds=True)
    ranks = [each.method for each in comparison.methods]
    answers = 2 * sum(each.withheld for each in runs[SAVED].scores) < len(runs[SAVED].scores)
    worse = answers and ranks.index(SAVED) < ranks.index(ADAPTED)
    return Adaptation(Model(card, ensemble, notes), comparison, worse)


def _new_patients(
    study: Study, model: Model, plan: Plan, progress: Progress, runner: Runner
) -> Cohort:
    """Return the labelled patients that a model has not seen, read as it reads scans."""
    state = study.state
    seen = seen_patients(state, model)
    if seen == state.patients.keys():
        raise OctclfError("The model has learnt from every patient here. Add the new site's.")
    groups = matching_groups(state, model, plan)
    planned = plan_cohort(study, state, model.recipe, groups, seen, model.classes)
    pipelines = {member.pipeline.key: member.pipeline for member in model.ensemble.members}
    cohort = describe_cohort(replace(planned, pipelines=[*pipelines.values()]), progress, runner)
    if not cohort.rows:
        raise nothing_left(cohort.left_out)
    taught, sides = by_side(cohort.dataset())
    for side in range(taught.n_classes):
        if (count := len(set(taught.patients[taught.labels == side]))) < FEWEST_PATIENTS:
            names = [info.name for k, info in enumerate(model.classes) if sides[k] == side]
            raise OctclfError(
                f"Adapting needs {FEWEST_PATIENTS} new patients with {' or '.join(names)}, and the "
                f"study has {count}. Label more of them."
            )
    return cohort
