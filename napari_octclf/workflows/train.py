"""Training a model on a whole study."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

import numpy as np

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.parallel import one_blas_thread
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.evaluation.figures import Figures
from napari_octclf.methods.fitting import fit_ensemble
from napari_octclf.methods.method import Recipe
from napari_octclf.methods.model import (
    MODEL_SUFFIX,
    Model,
    ModelCard,
    load_model,
    save_model,
    scan_token,
    software_versions,
)
from napari_octclf.study.database import now
from napari_octclf.study.state import State
from napari_octclf.study.study import MODELS, Study
from napari_octclf.workflows.cluster import LOCAL, Runner
from napari_octclf.workflows.cohort import Cohort, follows_cohort, gather, with_levels_of
from napari_octclf.workflows.plan import DEFAULT_PLAN, Plan, settle_groups
from napari_octclf.workflows.validate import RESULT_KIND, Validation, check_classes, unscored


def train(
    study: Study,
    recipe: Recipe,
    plan: Plan = DEFAULT_PLAN,
    progress: Progress = SILENT,
    runner: Runner = LOCAL,
    *,
    without: Collection[int] = (),
) -> Model:
    """Fit a recipe to the labels of all patients but ``without``, as ``validate`` tests it."""
    cohort = gather(study, recipe, plan.groups, progress.part(0, 0.5), runner, without)
    check_classes(cohort, plan, fewest=1)
    if follows_cohort(cohort):
        cohort = with_levels_of(cohort, np.ones(len(cohort.rows), bool), progress.quiet(), runner)
    progress.report(0.5, "Training")
    known = [scan for scan in cohort.scans if scan.labelled.disease is not None]
    with one_blas_thread():
        ensemble = fit_ensemble(
            cohort.dataset(), known, plan.sensitivity, plan.seed, progress.part(0.5, 1)
        )
    if plan.sensitivity is not None and not ensemble.rule.costs:
        raise OctclfError(
            "Too few patients to choose a threshold: each class needs at least 2. "
            "Label more patients, or leave the sensitivity unset."
        )
    labels = range(len(cohort.classes))
    regions = Counter(row.label for row in cohort.rows if row.region.id)
    patients = Counter(label for label, _ in {(row.label, row.patient_id) for row in cohort.rows})
    methods = tuple(pipeline.method for pipeline in cohort.pipelines)
    card = ModelCard(
        name=recipe.name,
        classes=cohort.classes,
        members=tuple(
            tuple(cohort.state.classes[class_id].name for class_id in group.class_ids)
            for group in settle_groups(cohort.state, plan.groups)
        ),
        patients=tuple(patients[label] for label in labels),
        regions=tuple(regions[label] for label in labels),
        simulated=any(row.scan.simulated for row in cohort.rows),
        seed=plan.seed,
        sensitivity=plan.sensitivity,
        trained=now(),
        labels_key=cohort.state.labels_key,
        versions=software_versions(),
        scan_tokens=tuple(sorted({scan_token(s.handle.record.identity) for s in cohort.scans})),
        figures=None
        if without
        else _validated(study, Recipe(name=recipe.name, methods=methods), plan, cohort),
        left_out=len(cohort.left_out),
    )
    notes = tuple(dict.fromkeys(each.reason for each in cohort.left_out))
    return Model(card, ensemble, notes)


def _validated(study: Study, methods: Recipe, plan: Plan, cohort: Cohort) -> Figures | None:
    """Return the figures of the newest validation of this very procedure on these very labels."""
    for entry in study.results.entries(RESULT_KIND):
        if (entry.labels_key, entry.title) == (cohort.state.labels_key, methods.name):
            found = study.results.read(entry, Validation)
            # How patients were split changes the figures' worth, and not the model.
            alike = plan.but(
                protocol=found.plan.protocol, repeats=found.plan.repeats, training_share=1
            )
            if found.plan == alike.but(leave_out="patient", score_proposed=False) and (
                found.methods,
                found.left_out,
                found.versions,
            ) == (
                methods,
                (*cohort.left_out, *unscored(cohort.rows, found.plan)),
                software_versions(),
            ):
                return found.figures()
    return None


def learnt_here(model: Model, state: State) -> bool:
    """Whether a model was trained on any scan of a study."""
    return any(model.has_seen(scan.identity) for scan in state.scans.values())


def keep_model(study: Study, model: Model) -> Path:
    """Store a model in the study's folder, so that it is there when the study is opened again."""
    with study.keeping_model(name := f"{model.key}{MODEL_SUFFIX}") as draft:
        save_model(model, draft)
    return study.folder / MODELS / name


def kept_model(study: Study) -> Model | None:
    """Return the model that was last kept in the study."""
    return load_model(path) if (path := study.model_file) else None
