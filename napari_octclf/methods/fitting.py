"""Fitting a model to training patients. Every choice is made here, from those patients alone."""

from dataclasses import dataclass, replace

import numpy as np

from napari_octclf.classifiers.base import Weights
from napari_octclf.core.arrays import Array, Floats, Ints, Mask
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.evaluation.splits import balanced_weights, deal
from napari_octclf.methods.blend import blend, decide, fit_powers, fit_threshold
from napari_octclf.methods.dataset import Dataset, Samples
from napari_octclf.methods.familiarity import by_majority, fit_yardstick, strangeness
from napari_octclf.methods.reading import Reader

INNER_FOLDS = 4


@dataclass(frozen=True, eq=False)
class Member:
    """One fitted method of a model.

    ``window`` is the size of its typical training window, at which it predicts. ``power`` is its
    exponent in the blend.
    """

    reader: Reader
    window: tuple[int, int]
    power: float
    weights: Weights
    yardstick: Weights

    def judge(self, features: Array, pixels: Array) -> tuple[Floats, Floats]:
        """Return each window's class probabilities, and its strangeness: above 1 is unfamiliar."""
        classifier = self.reader.method.classifier
        vectors = classifier.embed(self.weights, features)
        distances = strangeness(self.yardstick, vectors, pixels)
        return classifier.predict(self.weights, features), distances


@dataclass(frozen=True, eq=False)
class Verdicts:
    """For each region: its class probabilities, the class called, and whether that is withheld."""

    probabilities: Floats
    predicted: Ints
    withheld: Mask


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Fitted methods, in the recipe's order, and the rule that turns their blend into a call."""

    members: tuple[Member, ...]
    suspicious: Mask
    threshold: float | None
    calibrated: bool

    def call(self, probabilities: Floats) -> Ints:
        return decide(probabilities, self.suspicious, self.threshold)

    def score(self, dataset: Dataset) -> Verdicts:
        by_reader = {samples.reader.method.name: samples for samples in dataset.samples}
        pooled, unfamiliar = [], []
        for member in self.members:
            samples = by_reader[member.reader.method.name]
            probabilities, strange = member.judge(samples.features, samples.pixels)
            pooled.append(samples.pool(probabilities))
            unfamiliar.append(samples.pool(strange > 1))
        blended = blend(pooled, [member.power for member in self.members])
        return Verdicts(blended, self.call(blended), by_majority(unfamiliar) > 0.5)


def fit_ensemble(
    dataset: Dataset,
    suspicious: Mask,
    sensitivity: float | None = None,
    seed: int = 0,
    progress: Progress = SILENT,
) -> Ensemble:
    """Fit the candidate methods, and blend and calibrate them on inner folds by patient.

    Parameters
    ----------
    dataset
        The training patients, with every class among them.
    suspicious
        Which classes a ``sensitivity`` is about.
    sensitivity
        The share of suspicious regions that the call should find. Without it, the call is the
        likeliest class.
    """
    count = len(dataset.samples)
    costly = all(each.reader.method.classifier.costly for each in dataset.samples)
    wanted = not costly or count > 1 or sensitivity is not None
    inner = _inner_scores(dataset, seed, progress.part(0, 0.75)) if wanted else None
    powers, threshold = np.full(count, 1 / count), None
    if inner is not None:
        scored, held_out = inner
        labels, patients = dataset.labels[scored], dataset.patients[scored]
        weights = balanced_weights(patients, labels)
        powers = fit_powers(held_out, labels, weights, len(np.unique(patients)))
        if sensitivity is not None:
            suspicion = blend(list(held_out), powers.tolist())[:, suspicious].sum(axis=1)
            positive = suspicious[labels]
            threshold = fit_threshold(suspicion[positive], weights[positive], sensitivity)
    chosen = [pair for pair in zip(dataset.samples, powers.tolist(), strict=True) if pair[1] > 0]
    members = tuple(
        _fit_member(dataset, samples, power, seed, step)
        for (samples, power), step in progress.part(0.75 * wanted, 1).steps(chosen)
    )
    return Ensemble(members, suspicious, threshold, calibrated=inner is not None)


def _fit_member(
    dataset: Dataset, samples: Samples, power: float, seed: int, progress: Progress
) -> Member:
    classifier = samples.reader.method.classifier
    training = dataset.training_set(samples, seed)
    weights = classifier.fit(training, progress)
    vectors = classifier.embed(weights, samples.features)
    rows, columns = np.median(samples.sizes, axis=0).astype(int).tolist()
    yardstick = fit_yardstick(replace(training, features=vectors), samples.pixels)
    return Member(samples.reader, (rows, columns), power, weights, yardstick)


def _inner_scores(dataset: Dataset, seed: int, progress: Progress) -> tuple[Mask, Floats] | None:
    """Return which regions inner folds could score, and their (method, region, class) scores.

    ``None`` if some class has too few patients to be both learnt and scored.
    """
    groups = deal(dataset.patients, dataset.labels, INNER_FOLDS, np.random.default_rng(seed))
    tests = [np.isin(dataset.patients, group) for group in groups]
    tests = [test for test in tests if dataset.has_every_class(~test)]
    if not tests or not dataset.has_every_class(scored := np.any(tests, axis=0)):
        return None
    held_out = np.zeros((len(dataset.samples), len(dataset.labels), dataset.n_classes))
    for test, step in progress.steps(tests):
        training, testing = dataset.of(~test), dataset.of(test)
        for index, part in step.steps(range(len(dataset.samples))):
            learnt, tested = training.samples[index], testing.samples[index]
            classifier = learnt.reader.method.classifier
            weights = classifier.fit(training.training_set(learnt, seed), part)
            held_out[index, test] = tested.pool(classifier.predict(weights, tested.features))
    return scored, held_out[:, scored]
