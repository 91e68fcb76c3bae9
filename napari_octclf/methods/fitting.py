"""Fitting a model to training patients. Every choice is made here, from those patients alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from napari_octclf.classifiers.base import TrainingSet, Weights
from napari_octclf.classifiers.pixels import PixelNetwork, as_shown
from napari_octclf.core.arrays import Floats, Ints, Mask
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.parallel import thread_map
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.scan import Plane
from napari_octclf.evaluation.calling import CallRule, suspicion_of, two_sided
from napari_octclf.evaluation.heldout import balanced_weights, deal
from napari_octclf.evaluation.scoring import Trial, choose_rule
from napari_octclf.features.filters import Filters
from napari_octclf.methods.adapting import beside, by_side
from napari_octclf.methods.familiarity import MOST_EXAMPLES, fit_familiar
from napari_octclf.methods.painting import Inner, Member, blend_sweeps, fit_powers, sweep
from napari_octclf.methods.pixel_fitting import pixel_set
from napari_octclf.methods.sampling import Dataset, KnownScan
from napari_octclf.methods.unet_teaching import resumed, unets_for
from napari_octclf.optics.quality import AcquisitionRange

INNER_FOLDS = 4
# The least areas that are tried, in cells of the pixel method.
LEAST_CELLS = (4, 10, 25)
# The rule is chosen on at most so many healthy scans, and as many others.
_MOST_TRIALS = 120
# Seen from above, a whole patch of cells must be unfamiliar, so each needs to be only a little so.
_MARGIN = 1.1
# With fewer new patients than this, one odd scan would decide the rule of an adapted model.
_ENOUGH_PATIENTS = 12


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Fitted methods, in the recipe's order, and the rule that turns their blend into calls.

    ``calibrated`` says that the blend and the rule were chosen on patients whom no fit had seen.
    ``acquisitions`` says how the training scans were made; format 1 does not know.
    ``companions`` judge tissue that has a second image. A companion's ``stands_for`` is the rule
    of its model as trained, which its own is brought into step with.
    """

    members: tuple[Member, ...]
    suspicious: Mask
    rule: CallRule
    calibrated: bool
    acquisitions: AcquisitionRange = field(default_factory=AcquisitionRange)
    companions: tuple["Ensemble", ...] = ()
    stands_for: CallRule | None = None


def fit_ensemble(
    dataset: Dataset,
    scans: Sequence[KnownScan] = (),
    sensitivity: float | None = None,
    seed: int = 0,
    progress: Progress = SILENT,
    saved: Ensemble | None = None,
) -> Ensemble:
    """Fit the candidate methods. Inner folds by patient choose their blend and the call rule.

    Parameters
    ----------
    dataset
        The training patients' examples, with every class among them.
    scans
        Those patients' scans, which the inner folds paint whole.
    sensitivity
        The share of lesions to find. Without it, the threshold follows the rate of false areas.
    saved
        A model that is being adapted. Its members join the blend, and its U-Nets train further.
    """
    if dataset.companions:
        return _with_companions(dataset, scans, sensitivity, seed, progress, saved)
    scans = [scan for scan in scans if scan.suits(dataset.samples[0].pipeline)]
    dense = dataset.samples[0].pipeline.dense
    fit = partial(_fit_pixels, saved=saved.members if saved else ()) if dense else _fit_windows
    if saved:
        taught, sides = by_side(dataset)
        members, inner = beside(
            saved.members, taught, sides, *fit(taught, True, seed, progress.part(0, 0.8))
        )
    else:
        members, inner = fit(dataset, sensitivity is not None, seed, progress.part(0, 0.8))
    rule = CallRule()
    if two_sided(dataset.suspicious):
        few = len(set(dataset.patients)) < _ENOUGH_PATIENTS
        kept = saved.rule if saved and few and resumed(members[0]) else None
        rule = _choose_rule(
            members, inner, scans, dataset.suspicious, sensitivity, kept, progress.part(0.8, 1)
        )
    made = AcquisitionRange.of([s.feature_map(members[0].pipeline).acquisition for s in scans])
    return Ensemble(tuple(members), dataset.suspicious, rule, bool(inner), made)


def _with_companions(
    dataset: Dataset,
    scans: Sequence[KnownScan],
    sensitivity: float | None,
    seed: int,
    progress: Progress,
    saved: Ensemble | None,
) -> Ensemble:
    parts = [replace(dataset, companions=()), *(each for _, each in dataset.companions)]
    if any(len(set(each.labels)) < each.n_classes for each in parts[1:]):
        raise OctclfError(
            "Too few patients have the second image: a class is left with none to learn from. "
            "Add images that show tissue of every class, in several patients each."
        )
    first, *others = (
        fit_ensemble(each, scans, sensitivity, seed, step, saved if each is parts[0] else None)
        for each, step in progress.steps(parts)
    )
    return replace(first, companions=tuple(replace(e, stands_for=first.rule) for e in others))


def _inner_groups(dataset: Dataset, seed: int) -> list[Ints]:
    """Return the groups of patients without whom there is still enough to learn from."""
    groups = deal(dataset.patients, dataset.labels, INNER_FOLDS, np.random.default_rng(seed))
    holders = [np.unique(dataset.patients[dataset.labels == k]) for k in range(dataset.n_classes)]
    # The only patient of a class always teaches.
    groups = [np.setdiff1d(g, [own[0] for own in holders if len(own) == 1]) for g in groups]
    return [g for g in groups if len(g) and dataset.has_every_class(~np.isin(dataset.patients, g))]


def _fit_pixels(
    dataset: Dataset, _: bool, seed: int, progress: Progress, saved: Sequence[Member]
) -> tuple[list[Member], Inner]:
    """Fit networks for each inner fold. Together they are the model, so none is fitted twice."""
    pipeline, searched = dataset.samples[0].pipeline, 0.2 * ("somewhere" in dataset.strengths)
    classifier = pipeline.method.classifier
    pixels = pixel_set(dataset, seed, progress.part(0, searched))
    groups = _inner_groups(dataset, seed)
    left_out = groups if len(groups) > 1 else [np.empty(0, int)]

    def fit(number: int) -> Weights:
        kept = ~np.isin(pixels.patients, left_out[number])
        training = replace(pixels, weights=pixels.weights * kept, seed=seed * INNER_FOLDS + number)
        return classifier.fit(training, progress.quiet())

    networks = thread_map(fit, range(len(left_out)), progress.part(searched, 0.35), "Training")
    local = [Member(pipeline, pipeline.window, 1, weights, {}) for weights in networks]
    unets = unets_for(dataset, left_out, local, seed, progress.part(0.35, 1), saved)
    if isinstance(filters := pipeline.method.extractor, Filters) and not (unets[0] or saved):
        # Only beside U-Nets is a pretrained network asked, so this model does not need one.
        pipeline = pipeline.but(method=pipeline.method.but(extractor=filters.but(backbone=None)))
    networks = [own | unet for own, unet in zip(networks, unets, strict=True)]
    inner = [
        (group, [Member(pipeline, pipeline.window, 1, weights, {})])
        for group, weights in zip(groups if len(groups) > 1 else [], networks, strict=False)
    ]
    drawn = np.random.default_rng(seed).choice(
        len(pixels.labels), MOST_EXAMPLES, p=pixels.weights / pixels.weights.sum()
    )
    weights, even = PixelNetwork.joined(networks), np.ones(MOST_EXAMPLES)
    # A brighter or duller scan is no stranger than training made it.
    vectors = classifier.embed(weights, as_shown(pixels, drawn, np.random.default_rng(seed)))
    examples = TrainingSet(
        vectors, pixels.labels[drawn], pixels.patients[drawn], even, dataset.n_classes
    )
    familiar = fit_familiar(examples, even, _MARGIN if pipeline.plane is Plane.ENFACE else None)
    return [Member(pipeline, pipeline.window, 1, weights, familiar)], inner


def _fit_windows(
    dataset: Dataset, tune: bool, seed: int, progress: Progress
) -> tuple[list[Member], Inner]:
    count = len(dataset.samples)
    costly = all(each.pipeline.method.classifier.costly for each in dataset.samples)
    groups = _inner_groups(dataset, seed) if tune or count > 1 or not costly else []
    scored = np.isin(dataset.patients, np.concatenate([[], *groups]))
    powers: Floats = np.full(count, 1 / count)
    inner: Inner = []
    if dataset.has_every_class(scored):
        held_out = np.zeros((count, len(dataset.labels), dataset.n_classes))
        for group, step in progress.part(0, 0.75).steps(groups):
            test = np.isin(dataset.patients, group)
            training, testing = dataset.of(~test), dataset.of(test)
            inner.append((group, []))
            for index, part in step.steps(range(count)):
                member = _fit_member(training, index, seed, part, familiar=False)
                tested, classifier = testing.samples[index], member.pipeline.method.classifier
                held_out[index, test] = tested.pool(
                    classifier.predict(member.weights, tested.taught)
                )
                inner[-1][1].append(member)
        labels, patients = dataset.labels[scored], dataset.patients[scored]
        weights = balanced_weights(patients, labels)
        powers = fit_powers(held_out[:, scored], labels, weights, len(np.unique(patients)))
    chosen = np.flatnonzero(powers).tolist()
    members = [
        replace(_fit_member(dataset, index, seed, step, familiar=True), power=float(powers[index]))
        for index, step in progress.part(0.75 * bool(inner), 1).steps(chosen)
    ]
    return members, [(group, [own[index] for index in chosen]) for group, own in inner]


def _fit_member(
    dataset: Dataset, index: int, seed: int, progress: Progress, familiar: bool
) -> Member:
    samples = dataset.samples[index]
    classifier = samples.pipeline.method.classifier
    training = dataset.training_set(samples, seed)
    weights, known = classifier.fit(training, progress), {}
    if familiar:
        vectors = classifier.embed(weights, samples.features)
        known = fit_familiar(replace(training, features=vectors), samples.pixels)
    return Member(samples.pipeline, samples.pipeline.window, 1, weights, known)


def _choose_rule(
    members: Sequence[Member],
    inner: Inner,
    scans: Sequence[KnownScan],
    suspicious: Mask,
    sensitivity: float | None,
    kept: CallRule | None,
    progress: Progress,
) -> CallRule:
    """Paint each training scan with the fit that did not see its patient, and try every rule."""
    fits = {patient: own for group, own in inner for patient in group.tolist()}
    unseen = [scan for scan in scans if scan.patient_id in fits]
    sides = ([scan for scan in unseen if scan.healthy == side] for side in (True, False))
    tried = [scan for side in sides for scan in side[:: len(side) // (_MOST_TRIALS + 1) + 1]]
    dense, side = members[0].pipeline.dense, min(min(each.window) for each in members)
    # Maps are smooth, so a rule is tried on one pixel of each cell, or of each eighth of a window.
    step = side if dense else max(side // 8, 1)
    leasts = (kept.least_pixels // step**2,) if kept else LEAST_CELLS if dense else (1,)
    if kept and all(scan.healthy for scan in tried):
        return kept.but(costs=())
    if not tried:
        return CallRule(threshold=0.5, extent=0.5, least_pixels=leasts[0] * step**2 if dense else 1)

    def attempt(scan: KnownScan) -> Trial:
        progress.check()
        sweeps = []
        for member in fits[scan.patient_id]:
            features = scan.feature_map(member.pipeline)
            *_, swept = sweep(member, features, suspicious)
            sweeps.append(swept)
        probabilities, _, unspoken = blend_sweeps(
            sweeps, [m.power for m in members], features.tissue, step
        )
        suspicion = suspicion_of(probabilities, suspicious) * ~unspoken
        return Trial.of(
            scan.truth().every(step), suspicion, leasts, scan.patient_id, scan.specimen_id
        )

    rule = choose_rule(
        thread_map(attempt, tried, progress, "Choosing the threshold"), leasts, sensitivity, kept
    )
    return rule.but(least_pixels=rule.least_pixels * step**2 if dense else 1)
