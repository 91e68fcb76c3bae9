"""Several validations at once: of other methods, of fewer patients, or of shuffled labels."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from napari_octclf.classifiers.registry import CLASSIFIERS
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.records import Record
from napari_octclf.evaluation.comparison import (
    Comparison,
    HeldOut,
    LearningCurve,
    LuckTest,
    compare_scores,
    draw_curve,
)
from napari_octclf.evaluation.heldout import shuffle_by_patient
from napari_octclf.importing.align import align_study
from napari_octclf.methods.method import Recipe
from napari_octclf.methods.presets import PRESETS
from napari_octclf.methods.views import Paired
from napari_octclf.study.state import State
from napari_octclf.study.study import Study
from napari_octclf.workflows.cluster import LOCAL, Runner
from napari_octclf.workflows.cohort import plan_cohort
from napari_octclf.workflows.plan import DEFAULT_PLAN, Plan, settle_groups
from napari_octclf.workflows.validate import validate

COMPARISON_KIND = "comparison"


class ComparisonRun(Record):
    """A comparison with what is needed to repeat it."""

    recipes: tuple[Recipe, ...]
    plan: Plan
    comparison: Comparison
    simulated: bool


def quick_recipes() -> list[Recipe]:
    """Return the presets that need no network to be trained or downloaded."""
    return [
        preset.recipe
        for preset in PRESETS.values()
        if not any(each.classifier.costly or each.backbones for each in preset.recipe.methods)
        and preset.recipe.name != "two-modalities"
    ]


def classifier_recipes(recipe: Recipe, names: Sequence[str] = ()) -> list[Recipe]:
    """Return a method with each of some classifiers, by default all the quick ones that fit it."""
    if not recipe.methods:
        raise OctclfError(
            f"{recipe.name} chooses its own classifier. Choose another method, such as ctsw."
        )
    method = recipe.methods[0]
    fitting = [c for c in CLASSIFIERS if c.takes == method.extractor.gives and not c().costly]
    return [
        Recipe.of(method.but(name=f"{method.name} with {kind.name}", classifier=kind()))
        for kind in [CLASSIFIERS[name] for name in names] or fitting
    ]


def compare(
    study: Study,
    recipes: Sequence[Recipe],
    plan: Plan = DEFAULT_PLAN,
    progress: Progress = SILENT,
    runner: Runner = LOCAL,
) -> ComparisonRun:
    """Validate each recipe, and keep the comparison in the study.

    A recipe that cannot run on this study is left out with its reason, as long as two can.
    """
    if len({recipe.name for recipe in recipes}) < max(len(recipes), 2):
        raise OctclfError("Choose at least two methods to compare, and each only once.")
    labels_key = study.state.labels_key
    validations, skipped = [], []
    for recipe, step in progress.steps(recipes):
        try:
            validations.append(validate(study, recipe, plan, step, runner, store=False, drop=False))
        except OctclfError as error:
            skipped.append(f"{recipe.name} was left out. {error}")
    if len(validations) < 2:
        raise OctclfError(f"Fewer than two of the methods could run. {skipped[0]}")
    require_unchanged(study, labels_key)
    scores = {each.recipe.name: HeldOut(each.scores, each.scans) for each in validations}
    run = ComparisonRun(
        recipes=tuple(recipes),
        plan=plan,
        comparison=compare_scores(scores, validations[0].classes).but(skipped=skipped),
        simulated=any(each.simulated for each in validations),
    )
    study.results.add(COMPARISON_KIND, ", ".join(scores), labels_key, run)
    return run


def compare_modalities(
    study: Study,
    image: str,
    plan: Plan = DEFAULT_PLAN,
    progress: Progress = SILENT,
    runner: Runner = LOCAL,
) -> ComparisonRun:
    """Compare the pixel method on the OCT alone, on a second image alone, and on both.

    Images that wait to be aligned are aligned first. All three learn from and are scored on the
    same tissue: that which has both.
    """
    if not (image := image.strip()):
        raise OctclfError("Give the name of the second image, such as SHG.")
    notes = align_study(study, progress.part(0, 0.1))
    method = PRESETS["pixels"].recipe.methods[0]
    views = {
        f"OCT and {image}": Paired(image=image, reads="both"),
        f"{image} alone": Paired(image=image, reads="image"),
        "OCT alone": Paired(image=image, reads="oct"),
    }
    recipes = [Recipe.of(method.but(name=name, view=view)) for name, view in views.items()]
    # It refuses at once a study without such images.
    plan_cohort(study, study.state, recipes[0], plan.groups)
    run = compare(study, recipes, plan, progress.part(0.1, 1), runner)
    return run.but(comparison=run.comparison.but(skipped=(*run.comparison.skipped, *notes)))


def require_unchanged(study: Study, labels_key: str) -> None:
    """Refuse to set validations side by side if the labels changed between them."""
    if study.state.labels_key != labels_key:
        raise OctclfError(
            "The labels changed while this was running, so its parts do not belong together. "
            "Start it again: features that have been extracted are kept."
        )


CURVE_KIND = "learning curve"
# Largest first, so that where two shares give the same number of patients, the larger one counts.
SHARES = (1.0, 0.75, 0.5, 0.25)


class CurveRun(Record):
    """A learning curve with what is needed to repeat it."""

    recipe: Recipe
    plan: Plan
    curve: LearningCurve
    simulated: bool


def learning_curve(
    study: Study,
    recipe: Recipe,
    plan: Plan = DEFAULT_PLAN,
    progress: Progress = SILENT,
    runner: Runner = LOCAL,
) -> CurveRun:
    """Validate with all, three quarters, half and a quarter of each fold's training patients.

    The held-out patients stay the same, and each fold draws its own share. The curve is kept in the
    study.
    """
    labels_key = study.state.labels_key
    runs: dict[int, HeldOut] = {}
    for share, step in progress.steps(SHARES):
        found = validate(
            study, recipe, plan.but(training_share=share), step, runner, store=False, drop=False
        )
        size = round(float(np.mean([fold.training_patients for fold in found.folds])))
        runs.setdefault(size, HeldOut(found.scores, found.scans))
    require_unchanged(study, labels_key)
    curve = draw_curve(recipe.name, runs, found.classes)
    run = CurveRun(recipe=recipe, plan=plan, curve=curve, simulated=found.simulated)
    study.results.add(CURVE_KIND, recipe.name, labels_key, run)
    return run


LUCK_KIND = "permutation test"
# Besag and Clifford's sequential test stops once this many shuffles have done as well.
_ENOUGH_AS_GOOD = 10


class LuckRun(Record):
    """A permutation test with what is needed to repeat it."""

    recipe: Recipe
    plan: Plan
    test: LuckTest
    simulated: bool


def permutation_test(
    study: Study,
    recipe: Recipe,
    plan: Plan = DEFAULT_PLAN,
    progress: Progress = SILENT,
    runner: Runner = LOCAL,
    *,
    shuffles: int = 99,
) -> LuckRun:
    """Repeat a whole validation with labels shuffled among its patients, and keep the outcome."""
    if shuffles < 19:
        raise OctclfError("Fewer than 19 shuffles can never give p = 0.05. Ask for more.")
    state, rng = study.state, np.random.default_rng(plan.seed)
    # The copy shares the study's cached features. Nothing is stored through it.
    unsaved, aucs = copy(study), list[float]()
    for _, step in progress.steps(range(shuffles + 1), "Testing shuffled labels"):
        found = validate(unsaved, recipe, plan, step.quiet(), runner, store=False, drop=False)
        if (auc := HeldOut(found.scores, found.scans).calls(found.classes).auc()) is None:
            raise OctclfError("The tested patients are all of one class. Label more of them.")
        aucs.append(round(auc.value, 9))
        if (as_good := sum(each >= aucs[0] for each in aucs[1:])) == _ENOUGH_AS_GOOD:
            break
        unsaved.state = _shuffled(state, plan, rng)
    p = as_good / (len(aucs) - 1) if as_good == _ENOUGH_AS_GOOD else (as_good + 1) / len(aucs)
    test = LuckTest(method=recipe.name, auc=aucs[0], shuffled=tuple(aucs[1:]), p=p)
    run = LuckRun(recipe=recipe, plan=plan, test=test, simulated=found.simulated)
    study.results.add(LUCK_KIND, recipe.name, state.labels_key, run)
    return run


def _shuffled(state: State, plan: Plan, rng: np.random.Generator) -> State:
    """Return the study with each patient's classes, in regions and diagnoses, given to others."""
    used = {id_ for group in settle_groups(state, plan.groups) for id_ in group.class_ids}
    taught = {state.patient_of(scan).id for scan in state.scans.values() if state.may_teach(scan)}
    owners = {
        id_: state.patient_of(
            state.scans[r.scan_id] if r.scan_id else state.slides[r.slide_id or 0]
        ).id
        for id_, r in state.regions.items()
    }
    held = {(owners[id_], region.class_id) for id_, region in state.regions.items()}
    held |= {(each.patient_id, each.diagnosis_id or 0) for each in state.specimens.values()}
    pairs = sorted(pair for pair in held if pair[0] in taught and pair[1] in used)
    patients, labels = np.transpose(pairs)
    drawn = shuffle_by_patient(patients, labels, 1, rng)[0].tolist()
    new = dict(zip(pairs, drawn, strict=True))
    return replace(
        state,
        regions={
            id_: each.but(class_id=new.get((owners[id_], each.class_id), each.class_id))
            for id_, each in state.regions.items()
        },
        specimens={
            id_: s.but(diagnosis_id=new.get((s.patient_id, s.diagnosis_id or 0), s.diagnosis_id))
            for id_, s in state.specimens.items()
        },
    )
