"""What comes before every classifier of feature vectors: selection, scaling and PCA."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from napari_octclf.classifiers.base import Classifier, TrainingSet, Weights
from napari_octclf.core.arrays import Array, Floats, Ints
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.progress import SILENT, Progress

_NAMES_SHOWN = 12


def named_columns(wanted: str, names: Sequence[str]) -> Ints:
    """Return the columns whose names are in a comma-separated list, in any letter case."""
    known = {name.casefold(): column for column, name in enumerate(names)}
    asked = [name.strip() for name in wanted.split(",") if name.strip()]
    for name in asked or [wanted]:
        if name.casefold() not in known:
            more = ", ..." if len(names) > _NAMES_SHOWN else ""
            raise OctclfError(
                f"This method has no feature called '{name}'. Leave 'Only these features' empty, "
                f"or choose among: {', '.join(names[:_NAMES_SHOWN])}{more}."
            )
    return np.unique([known[name.casefold()] for name in asked])


def independent_columns(training: TrainingSet, limit: float) -> Ints:
    """Return features whose Spearman correlations with each other all lie below ``limit``.

    They are taken greedily, starting with the one whose ranks best separate the classes.
    """
    ranks = _unit_ranks(training.features, training.weights)
    members = np.eye(training.n_classes)[training.labels] * np.sqrt(training.weights)[:, None]
    separation = np.square((members / np.linalg.norm(members, axis=0)).T @ ranks).sum(axis=0)
    waiting = np.argsort(-separation, kind="stable")
    chosen = []
    while len(waiting):
        best, waiting = waiting[0], waiting[1:]
        chosen.append(best)
        waiting = waiting[np.abs(ranks[:, best] @ ranks)[waiting] < limit]
    return np.sort(chosen)


def _unit_ranks(features: Floats, weights: Floats) -> Floats:
    """Rank each column, so that the product of two columns is their weighted correlation."""
    from scipy.stats import rankdata

    ranks = rankdata(features, axis=0)
    ranks = (ranks - np.average(ranks, axis=0, weights=weights)) * np.sqrt(weights)[:, None]
    unit: Floats = ranks / np.maximum(np.linalg.norm(ranks, axis=0), 1e-6)
    return unit


# A feature that barely varied in training would otherwise outvote all others on a new patient.
CLIP_SD = 5.0
PAPER_VARIANCE_PERCENT = 99.99
# Binds only in large studies with many features, where further components cost much and add little.
MOST_COMPONENTS = 400

VariancePercent = Annotated[
    float | None,
    Field(
        title="Detail to keep (%)",
        description="Keep the principal components of this much variance. Unset: no PCA.",
        ge=50,
        le=100,
    ),
]


class VectorClassifier(Classifier):
    """A classifier of feature vectors, which it first selects, scales and projects."""

    only: str = Field(
        default="",
        title="Only these features",
        description="Names with commas between them, such as 'mean, entropy'. Empty: all.",
    )
    spearman_limit: float | None = Field(
        default=None,
        title="Drop features this alike",
        description="Drop a feature that correlates this much with a better one. Unset: keep all.",
        ge=0.05,
        le=1,
    )
    standardise: bool = Field(
        default=True,
        title="Weigh features equally",
        description="Give each feature the same spread over the training patients.",
    )
    variance_percent: VariancePercent = None

    @abstractmethod
    def learn(self, training: TrainingSet, progress: Progress) -> Weights:
        """Learn from reduced features, whose variances sum to one."""

    @abstractmethod
    def score(self, weights: Weights, reduced: Floats) -> Floats:
        """Return (window, class) log-probabilities, up to a constant for each window."""

    def fit(self, training: TrainingSet, progress: Progress = SILENT) -> Weights:
        progress.check()
        columns = self._columns(training)
        weights: Weights = {"columns": columns}
        if training.stained and self.standardise:
            weights["floors"] = _log_floors(training.features[:, columns])
        weights |= self._scaling(_taken(training.features, weights), training.weights)
        scaled = replace(training, features=self.reduce(weights, training.features), names=())
        weights |= self._project_and_learn(scaled, progress)
        return {name: np.ascontiguousarray(array) for name, array in weights.items()}

    def _project_and_learn(self, scaled: TrainingSet, progress: Progress) -> Weights:
        features, projection = scaled.features, {}
        if self.variance_percent is not None:
            projection["axes"] = principal_axes(features, scaled.weights, self.variance_percent)
            features = features @ projection["axes"]
        progress.check()
        return projection | self.learn(replace(scaled, features=features.astype(float)), progress)

    def predict(self, weights: Weights, features: Array) -> Floats:
        from scipy.special import softmax

        reduced = self.reduce(weights, features).astype(np.float64)
        probabilities: Floats = softmax(self.score(weights, reduced), axis=1)
        return probabilities

    def reduce(self, weights: Weights, features: Array) -> Floats:
        """Return the features as the classifier proper sees them."""
        scaled = _taken(features, weights)
        scaled -= weights["centre"]
        scaled *= weights["gain"]
        if self.standardise:
            bound = CLIP_SD / np.sqrt(scaled.shape[1])
            np.clip(scaled, -bound, bound, out=scaled)
        return scaled @ weights["axes"] if "axes" in weights else scaled

    def _columns(self, training: TrainingSet) -> Ints:
        features = training.features
        columns: Ints = np.arange(features.shape[1])
        if self.only.strip():
            columns = named_columns(self.only, training.names)
        varying = columns[np.ptp(features, axis=0)[columns] > 0]
        columns = varying if len(varying) else columns[:1]
        if self.spearman_limit is None:
            return columns
        candidates = replace(training, features=features[:, columns])
        return columns[independent_columns(candidates, self.spearman_limit)]

    def _scaling(self, features: Floats, weights: Floats) -> Weights:
        """Scale to a total variance of one, so that a penalty suits any number of features."""
        share = (weights / weights.sum()).astype(np.float32)
        centre = share @ features
        features -= centre
        variance = (share @ np.square(features, out=features)).astype(float)
        total = variance * len(variance) if self.standardise else variance.sum(keepdims=True)
        gain = 1 / np.sqrt(np.maximum(total, 1e-24))
        return {"centre": centre, "gain": gain.astype(np.float32)}


def _log_floors(features: Array) -> Floats:
    """Return a floor for each feature whose logarithm is less lopsided than itself, or else 0.

    The strength of a stain multiplies texture features. OCT is on a logarithmic scale already.
    """

    def skewness(values: Floats) -> Floats:
        values = values - values.mean(axis=0)
        return np.asarray((values**3).mean(axis=0) / (values.std(axis=0) ** 3 + 1e-30))

    least = features.min(axis=0)
    logs = np.log(np.where(least > 0, features, 1), dtype=float)
    lopsided = np.abs(skewness(logs)) < skewness(features.astype(float))
    return np.where(lopsided & (least > 0), least / 2, 0).astype(np.float32)


def _taken(features: Array, weights: Weights) -> Floats:
    """Return a single-precision copy of the chosen columns, those with floors as logarithms."""
    if len(columns := weights["columns"]) == features.shape[1]:
        taken = features.astype(np.float32)
    else:
        taken = features.take(columns, axis=1).astype(np.float32, copy=False)
    if (floors := weights.get("floors")) is not None:
        logged = floors > 0
        taken[:, logged] = np.log(np.maximum(taken[:, logged], floors[logged]))
    return taken


def principal_axes(centred: Floats, weights: Floats, variance_percent: float) -> Floats:
    """Return the (feature, component) axes of a weighted PCA that keeps that much variance.

    scikit-learn's PCA takes no weights, and its full SVD is several times slower than this
    eigen-decomposition of the smaller of the two Gram matrices.
    """
    rows = centred * np.sqrt(weights / weights.sum()).astype(centred.dtype)[:, None]
    wide = rows.shape[1] > rows.shape[0]
    variances, vectors = np.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
    variances, vectors = variances[::-1].astype(np.float64), vectors[:, ::-1]
    # What lies this far below the largest is rounding error.
    variances = variances[variances > 1e-6 * variances[0]]
    if not len(variances):
        return np.eye(rows.shape[1], 1, dtype=rows.dtype)
    explained = np.cumsum(variances) / variances.sum()
    count = min(int(np.searchsorted(explained, variance_percent / 100)) + 1, len(variances))
    count = min(count, MOST_COMPONENTS)
    axes: Floats = np.ascontiguousarray(vectors[:, :count])
    return rows.T @ (axes / np.sqrt(variances[:count]).astype(rows.dtype)) if wide else axes
