import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_iris, load_wine, make_circles, make_moons
from sklearn.model_selection import StratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from napari_octclf.classifiers.rvm_estimator import RelevanceVectorClassifier

SETS = {
    "iris": lambda: load_iris(return_X_y=True),
    "wine": lambda: load_wine(return_X_y=True),
    "breast cancer": lambda: load_breast_cancer(return_X_y=True),
    "moons": lambda: make_moons(300, noise=0.25, random_state=0),
    "circles": lambda: make_circles(300, noise=0.15, factor=0.5, random_state=0),
}


def test_it_is_a_scikit_learn_estimator():
    results = check_estimator(RelevanceVectorClassifier(candidates=60, updates=30), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


@pytest.mark.parametrize("load", SETS.values(), ids=SETS)
def test_it_matches_an_svm_with_far_fewer_vectors(load):
    folds = StratifiedKFold(4, shuffle=True, random_state=0)
    rvm, svm = (
        cross_validate(
            make_pipeline(StandardScaler(), model), *load(), cv=folds, return_estimator=True
        )
        for model in (RelevanceVectorClassifier(), SVC())
    )
    assert rvm["test_score"].mean() >= svm["test_score"].mean() - 0.02
    relevant = sum(len(model[-1].relevance_vectors_) for model in rvm["estimator"])
    assert 3 * relevant < sum(len(model[-1].support_) for model in svm["estimator"])


def test_probabilities_approach_the_true_ones():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, 2000)
    features = rng.normal(2 * labels - 1.0)[:, None]
    grid = np.linspace(-2, 2, 9)[:, None]
    found = RelevanceVectorClassifier(candidates=40).fit(features, labels).predict_proba(grid)
    np.testing.assert_allclose(found[:, 1], 1 / (1 + np.exp(-2 * grid[:, 0])), atol=0.07)


def test_it_chooses_a_narrow_kernel_for_fine_structure():
    features = np.random.default_rng(0).uniform(-1, 1, (400, 2))
    stripes = np.sin(7 * features[:, 0]) > 0
    chosen, broad = (RelevanceVectorClassifier(gamma, 80) for gamma in (None, 0.3))
    assert chosen.fit(features, stripes).score(features, stripes) > 0.9
    assert broad.fit(features, stripes).score(features, stripes) < 0.8
