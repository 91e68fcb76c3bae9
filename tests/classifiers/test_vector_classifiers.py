"""What holds for every classifier of feature vectors, and each one against scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load, save
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from napari_octclf.classifiers.base import TrainingSet
from napari_octclf.classifiers.classical import (
    BoostedTrees,
    Lda,
    Logistic,
    SmallNetwork,
    Svm,
    SvmOrLda,
)
from napari_octclf.classifiers.reduction import principal_axes
from napari_octclf.classifiers.rvm import Rvm
from napari_octclf.core.errors import Cancelled, OctclfError
from napari_octclf.core.progress import Progress

CLASSIFIERS = [Svm(), Lda(), SvmOrLda(), Logistic(), Rvm(), BoostedTrees(rounds=30), SmallNetwork()]
each_classifier = pytest.mark.parametrize("classifier", CLASSIFIERS, ids=lambda part: part.name)
two_and_more = pytest.mark.parametrize("classes", [2, 3])


def training_set(features, labels, weights=None, names=()):
    labels = np.asarray(labels)
    weights = np.ones(len(labels)) if weights is None else np.asarray(weights)
    features = np.asarray(features, np.float32)
    return TrainingSet(features, labels, np.arange(len(labels)), weights, labels.max() + 1, names)


def overlapping(classes, weighted=True):
    features, labels = make_classification(
        120, 8, n_informative=5, n_redundant=0, n_classes=classes, random_state=0
    )
    weights = np.random.default_rng(0).uniform(0.2, 1.8, 120) if weighted else None
    return training_set(features * np.logspace(-2, 2, 8), labels, weights)


def fitted(classifier, training):
    """Return the training set's probabilities, and its features as the classifier sees them."""
    weights = classifier.fit(training)
    reduced = classifier.reduce(weights, training.features).astype(float)
    return classifier.predict(weights, training.features), reduced


@each_classifier
@two_and_more
def test_new_windows_are_recognised_from_stored_arrays(classifier, classes):
    rng, labels = np.random.default_rng(0), np.arange(60) % classes
    centres = rng.normal(0, 1, (classes, 200))
    features, unseen = centres[labels] + rng.normal(0, 1, (2, 60, 200))
    weights = classifier.fit(training_set(features, labels))
    probabilities = classifier.predict(load(save(weights)), unseen.astype(np.float32))
    assert (probabilities.argmax(axis=1) == labels).mean() > 0.9
    again = classifier.fit(training_set(features, labels))
    np.testing.assert_array_equal(classifier.predict(again, unseen), probabilities)


@each_classifier
@two_and_more
def test_one_window_of_each_class_is_enough(classifier, classes):
    features = np.random.default_rng(0).normal(size=(classes, 40))
    features[:, :5] = 7
    probabilities, _ = fitted(classifier, training_set(features, range(classes)))
    assert probabilities.argmax(axis=1).tolist() == list(range(classes))


@each_classifier
def test_windows_that_are_all_alike_follow_their_weights(classifier):
    labels = np.arange(40) < 10
    training = training_set(np.ones((40, 3)), labels.astype(int), np.where(labels, 3, 1 / 3))
    probabilities, _ = fitted(classifier, training)
    assert probabilities[:, 1] == pytest.approx(0.75, abs=0.05)


@each_classifier
@settings(max_examples=6)
@given(st.integers(3, 12), st.integers(1, 30), st.sampled_from([1e-20, 1, 1e15]), st.booleans())
def test_probabilities_are_always_valid(classifier, count, width, scale, standardise):
    rng = np.random.default_rng(count)
    training = training_set(scale * rng.integers(0, 3, (count, width)), np.arange(count) % 3)
    classifier = classifier.but(standardise=standardise)
    probabilities = classifier.predict(classifier.fit(training), 100 * training.features)
    assert probabilities.min() >= 0
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


@each_classifier
def test_cancel_stops_a_fit(classifier):
    progress = Progress()
    progress.stop.set()
    with pytest.raises(Cancelled):
        classifier.fit(overlapping(2), progress)


@two_and_more
def test_svm_equals_scikit_learn(classes):
    training = overlapping(classes)
    probabilities, reduced = fitted(Svm(cost=2), training)
    model = LinearSVC(C=2).fit(reduced, training.labels, training.weights)
    scores = model.decision_function(reduced)
    margins = scores if classes == 2 else scores[:, 1] - scores[:, 0]
    odds = np.log(probabilities[:, 1] / probabilities[:, 0])
    np.testing.assert_allclose(odds, 2 * margins, atol=5e-3)


@two_and_more
def test_lda_equals_scikit_learn_on_repeated_windows(classes):
    repeats = np.arange(120) % 3 + 1
    training = replace(overlapping(classes), weights=repeats / 2)
    probabilities, reduced = fitted(Lda(shrinkage=0.2), training)
    model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.2)
    model.fit(reduced.repeat(repeats, axis=0), training.labels.repeat(repeats))
    np.testing.assert_allclose(probabilities, model.predict_proba(reduced), atol=1e-6)


@two_and_more
def test_the_papers_rule(classes):
    training = overlapping(classes)
    expected, _ = fitted(Svm() if classes == 2 else Lda(), training)
    np.testing.assert_array_equal(fitted(SvmOrLda(), training)[0], expected)


@two_and_more
def test_logistic_equals_scikit_learn_from_the_raw_features(classes):
    training = overlapping(classes)
    scaler = StandardScaler().fit(training.features, sample_weight=training.weights)
    scaled = scaler.transform(training.features)
    model = LogisticRegression(C=4 / 8, tol=1e-8).fit(scaled, training.labels, training.weights)
    probabilities, _ = fitted(Logistic(cost=4), training)
    np.testing.assert_allclose(probabilities, model.predict_proba(scaled), atol=5e-3)


@two_and_more
def test_trees_equal_scikit_learn(classes):
    training = overlapping(classes)
    probabilities, reduced = fitted(BoostedTrees(rounds=10, learning_rate=0.1), training)
    model = GradientBoostingClassifier(
        n_estimators=10, max_features="sqrt", init="zero", random_state=0
    ).fit(reduced, training.labels, training.weights)
    np.testing.assert_allclose(probabilities, model.predict_proba(reduced), atol=1e-9)


@two_and_more
@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
def test_network_equals_scikit_learn(classes):
    training = overlapping(classes)
    probabilities, reduced = fitted(SmallNetwork(epochs=8, penalty=0.1), training)
    model = MLPClassifier((32,), alpha=0.1, learning_rate_init=0.02, max_iter=8, random_state=0)
    model.fit(reduced, training.labels, training.weights)
    np.testing.assert_allclose(probabilities, model.predict_proba(reduced), atol=1e-6)


@pytest.mark.parametrize("classifier", [Svm(), Lda(), Logistic()], ids=lambda part: part.name)
@two_and_more
def test_with_few_windows_a_linear_fit_equals_the_one_after_pca(classifier, classes):
    rng, labels = np.random.default_rng(0), np.arange(60) % classes
    features, unseen = rng.normal(size=(classes, 300))[labels] / 8 + rng.normal(size=(2, 60, 300))
    training = training_set(features, labels, rng.uniform(0.5, 1.5, 60))
    after_pca = classifier.but(variance_percent=99.9)
    direct, projected = classifier.fit(training), after_pca.fit(training)
    assert ("axes" in direct, projected["axes"].shape) == (False, (300, 59))
    expected = after_pca.predict(projected, unseen)
    np.testing.assert_allclose(classifier.predict(direct, unseen), expected, atol=0.01)


@pytest.mark.parametrize("shape", [(60, 10), (12, 80)])
@pytest.mark.parametrize("percent", [80, 99.99])
def test_weighted_pca_equals_scikit_learn_on_repeated_windows(shape, percent):
    features = np.random.default_rng(0).normal(size=shape) * np.logspace(0, -1, shape[1])
    repeats = np.arange(shape[0]) % 3 + 1
    model = PCA(percent / 100).fit(features.repeat(repeats, axis=0))
    axes = principal_axes(features - model.mean_, repeats, percent)
    np.testing.assert_allclose(np.abs(axes), np.abs(model.components_.T), atol=1e-8)


def test_spearman_selection_keeps_the_better_of_two_features_that_rise_together():
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    signal = 2 * labels + rng.normal(size=200)
    echo, other = np.exp(-signal + rng.normal(size=200)), rng.normal(size=200)
    training = training_set(np.transpose([echo, np.ones(200), signal, other]), labels)
    assert Logistic(spearman_limit=0.5).fit(training)["columns"].tolist() == [2, 3]
    assert Logistic(spearman_limit=0.95).fit(training)["columns"].tolist() == [0, 2, 3]


def test_features_are_chosen_by_name():
    training = training_set(np.eye(3), [0, 1, 1], names=("mean", "variance", "entropy"))
    assert Logistic(only=" Entropy,mean, ").fit(training)["columns"].tolist() == [0, 2]
    with pytest.raises(OctclfError, match=r"no feature called 'median'.*mean, variance, entropy"):
        Logistic(only="mean, median").fit(training)


@pytest.mark.parametrize(("patients_differ", "cost"), [(True, 0.1), (False, 10**1.5)])
def test_the_svms_cost_is_chosen_on_whole_patients(patients_differ, cost):
    """Following the examples closely pays where a small difference of two features tells the
    class. It does not where most features only tell the patient."""
    rng, patients = np.random.default_rng(0), np.arange(300) // 10
    labels = patients // 5 % 2
    if patients_differ:
        own = rng.normal(size=(30, 3)) @ rng.normal(size=(3, 40)) * 0.1 + rng.normal(size=(30, 40))
        features = (own[patients] + 0.6 * labels[:, None]) + rng.normal(0, 0.05, (300, 40))
    else:
        features = rng.normal(size=(300, 1)) + rng.normal(0, 0.02, (300, 2))
        features[:, 0] += 0.1 * labels
    training = replace(training_set(features, labels), patients=patients)
    chosen, fixed = (each.fit(training)["slopes"] for each in (Svm(), Svm(cost=cost)))
    np.testing.assert_allclose(*(w / np.linalg.norm(w) for w in (chosen, fixed)), atol=1e-4)


def test_a_ratio_is_learnt_from_stained_pictures_whatever_the_stains_strength():
    def drawn(seed):
        rng, labels = np.random.default_rng(seed), np.arange(200) % 2
        stain = rng.lognormal(0, 1.5, 200)
        ratio = np.exp(0.3 * labels + rng.normal(0, 0.03, 200))
        return np.column_stack([stain, stain * ratio, rng.normal(size=200)]), labels

    (features, labels), (new, truth) = drawn(0), drawn(1)
    training = TrainingSet(features, labels, np.arange(200), np.ones(200), 2)
    classifier = Logistic(cost=1000)
    plain, logged = (classifier.fit(replace(training, stained=each)) for each in (False, True))
    assert (logged["floors"] > 0).tolist() == [True, True, False]
    sure = [np.mean(classifier.predict(w, new)[range(200), truth] > 0.9) for w in (plain, logged)]
    assert sure[0] < 0.8 < 0.95 < sure[1]
    assert np.isfinite(classifier.predict(logged, np.zeros((1, 3)))).all()
