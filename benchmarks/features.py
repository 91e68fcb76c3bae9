"""Haralick and CTSW against plain library calls, each classifier's cost, and the RVM's vectors.

Run with ``python -m benchmarks.features``.
"""

from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.model_selection import StratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks import plain_features
from benchmarks.measure import best_time, copy_time, show
from napari_octclf.classifiers.base import TrainingSet
from napari_octclf.classifiers.reduction import VectorClassifier
from napari_octclf.classifiers.registry import CLASSIFIERS
from napari_octclf.classifiers.rvm_estimator import RelevanceVectorClassifier
from napari_octclf.core.picture import Picture, Windows
from napari_octclf.features.ctsw import Ctsw
from napari_octclf.features.haralick import Haralick

SIDE, WINDOW = 1024, 200
LAYOUTS = {"side by side": range(0, 824, 200), "a quarter apart": [*range(0, 824, 50), 824]}
CASES = (
    ("Haralick", Haralick(), plain_features.haralick, 3, 12),
    ("CTSW", Ctsw(), plain_features.ctsw, 6, 10),
    (
        "CTSW with gradients",
        Ctsw(histograms="both"),
        partial(plain_features.ctsw, histograms="both"),
        6,
        10,
    ),
)


def speckled(channels):
    rng = np.random.default_rng(0)
    structure = gaussian_filter(rng.normal(0, 400, (SIDE, SIDE, channels)), (4, 4, 0))
    data = np.clip(128 + structure + rng.normal(0, 20, structure.shape), 0, 255).astype(np.uint8)
    return Picture(data, np.ones((SIDE, SIDE), bool))


def compare(title, extractor, plain, channels, target):
    picture, copy = speckled(channels), copy_time()
    for layout, starts in LAYOUTS.items():
        tops, lefts = np.reshape(np.meshgrid(starts, starts, indexing="ij"), (2, -1))
        windows = Windows(tops, lefts, WINDOW, WINDOW, (WINDOW, WINDOW))
        # The plain calls cost the same for every window, so they are timed on a sample.
        sample = np.linspace(0, len(windows) - 1, 6).astype(int)
        cut = [picture.data[windows.box(index)] for index in sample]
        ours = partial(extractor.extract, picture, windows)
        np.testing.assert_allclose(ours()[sample], list(map(plain, cut)), rtol=1e-5, atol=1e-5)
        theirs = best_time(lambda cut=cut: list(map(plain, cut))) / len(cut) * len(windows)
        seconds = best_time(ours)
        what = f"{title}, {len(windows)} windows {layout}"
        show(f"{what}: times as fast", f"{theirs / seconds:.1f}", target)
        show(f"{what}: cost", f"{seconds:.2f} s, {seconds / copy:.1f} copies")


def fits():
    rng = np.random.default_rng(0)
    parts = [part() for part in CLASSIFIERS if issubclass(part, VectorClassifier)]
    for count, width in ((300, 5000), (2500, 122), (10_000, 122)):
        labels = np.arange(count) % 4
        hidden = rng.normal(size=(4, 20))[labels] / 2 + rng.normal(size=(count, 20))
        features = hidden @ rng.normal(size=(20, width)) + rng.normal(size=(count, width))
        patients = np.arange(count) % 40
        training = TrainingSet(features.astype(np.float32), labels, patients, np.ones(count), 4)
        for part in parts:
            seconds = best_time(partial(part.fit, training), repeats=2)
            show(f"Fit {part.name}: four classes, {count} windows × {width}", f"{seconds:.2f} s")


def relevance_vectors():
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    for load in (load_iris, load_wine, load_breast_cancer):
        for title, model, vectors in (
            ("RVM", RelevanceVectorClassifier(), "relevance_vectors_"),
            ("SVM", SVC(), "support_vectors_"),
        ):
            pipeline = make_pipeline(StandardScaler(), model)
            runs = cross_validate(pipeline, *load(return_X_y=True), cv=folds, return_estimator=True)
            count = np.mean([len(getattr(run[-1], vectors)) for run in runs["estimator"]])
            what = f"{title} on {load.__name__.removeprefix('load_')}: accuracy, vectors"
            show(what, f"{runs['test_score'].mean():.3f}, {count:.0f}")


if __name__ == "__main__":
    for case in CASES:
        compare(*case)
    fits()
    relevance_vectors()
