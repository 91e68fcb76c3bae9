"""Classifiers of feature vectors: logistic regression, LDA, SVM, a small network, boosted trees."""

import math
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from napari_octclf.classifiers.base import TrainingSet, Weights
from napari_octclf.classifiers.reduction import (
    MOST_COMPONENTS,
    PAPER_VARIANCE_PERCENT,
    VariancePercent,
    VectorClassifier,
)
from napari_octclf.core.arrays import Floats, Mask
from napari_octclf.core.progress import Progress

# Above the rounding error of a single-precision Gram matrix, as a share of its trace.
_JITTER = 1e-6
_COSTS, _USUAL_COST, _COST_FOLDS = np.logspace(-1, 1.5, 6), 30.0, 5
# Among fewer, the choice is mostly chance, and a low cost raises false alarms.
_PATIENTS_TO_CHOOSE = 20


class LinearClassifier(VectorClassifier):
    """A classifier that learns ``linear_weights``, and does not mind a rotation of its features."""

    def score(self, weights: Weights, reduced: Floats) -> Floats:
        return linear_scores(weights, reduced)

    def _project_and_learn(self, scaled: TrainingSet, progress: Progress) -> Weights:
        """Fit few windows in the space that they span, by the Cholesky factor of their Gram matrix.

        A PCA that keeps all but 0.01% of the variance only rotates that space, at five times the
        cost, which every fold of a validation would pay several times.
        """
        from scipy.linalg import solve_triangular

        count, width = scaled.features.shape
        percent = self.variance_percent
        whole = percent is None or (percent >= PAPER_VARIANCE_PERCENT and count <= MOST_COMPONENTS)
        if count >= width or not whole:
            return super()._project_and_learn(scaled, progress)
        gram = (scaled.features @ scaled.features.T).astype(float)
        gram[np.diag_indices(count)] += _JITTER * np.trace(gram) + 1e-12
        spanned = np.linalg.cholesky(gram)
        learnt = self.learn(replace(scaled, features=spanned), progress)
        mixture = solve_triangular(spanned.T, learnt["slopes"], check_finite=False)
        return learnt | {"slopes": scaled.features.T @ mixture.astype(np.float32)}


def linear_weights(slopes: Floats, offsets: Floats) -> Weights:
    """Store scikit-learn's ``coef_`` and ``intercept_`` with a column for each class."""
    if len(slopes) == 1:
        slopes, offsets = slopes * [[-0.5], [0.5]], offsets * [-0.5, 0.5]
    return {"slopes": slopes.T, "offsets": offsets}


def linear_scores(weights: Weights, reduced: Floats) -> Floats:
    """Return the (window, class) scores of ``linear_weights``."""
    scores: Floats = reduced @ weights["slopes"] + weights["offsets"]
    return scores


class Logistic(LinearClassifier):
    """Multinomial logistic regression with a ridge penalty."""

    name = "logistic"
    title = "Logistic regression"

    cost: float = Field(
        default=30.0,
        title="Follow the examples closely",
        description="Higher follows the training patients more closely.",
        ge=0.001,
        le=100_000,
    )

    def learn(self, training: TrainingSet, progress: Progress) -> Weights:
        from sklearn.linear_model import LogisticRegression

        # Weighing every window by the cost is the same as setting it, which has no lasting name.
        model = LogisticRegression(max_iter=2000)
        model.fit(training.features, training.labels, sample_weight=training.weights * self.cost)
        return linear_weights(model.coef_, model.intercept_)


Shrinkage = Annotated[
    float,
    Field(
        title="Caution",
        description="How far the covariance is drawn towards a sphere. Plain LDA is near 0.",
        ge=0.0001,
        le=1,
    ),
]
DEFAULT_SHRINKAGE = 0.3


class Lda(LinearClassifier):
    """Gaussian classes that share one shrunken covariance, after PCA."""

    name = "lda"
    title = "Linear discriminant analysis"

    variance_percent: VariancePercent = PAPER_VARIANCE_PERCENT
    shrinkage: Shrinkage = DEFAULT_SHRINKAGE

    def learn(self, training: TrainingSet, progress: Progress) -> Weights:
        return discriminants(training, self.shrinkage)


def discriminants(training: TrainingSet, shrinkage: float) -> Weights:
    """Return what scikit-learn's shrunken LDA would, if it took a weight for each window."""
    share = training.weights / training.weights.sum()
    members = np.eye(training.n_classes)[training.labels].T * share
    priors = members.sum(axis=1)
    means = members @ training.features / priors[:, None]
    residuals = (training.features - means[training.labels]) * np.sqrt(share)[:, None]
    covariance = residuals.T @ residuals
    # With one window to a class, nothing varies within classes.
    sphere = max(np.trace(covariance), 0.01) / len(covariance) * np.eye(len(covariance))
    slopes = np.linalg.solve((1 - shrinkage) * covariance + shrinkage * sphere, means.T).T
    return linear_weights(slopes, np.log(priors) - 0.5 * (slopes * means).sum(axis=1))


class Svm(LinearClassifier):
    """A support vector machine after PCA; with more than two classes, one against the rest."""

    name = "svm"
    title = "Support vector machine"

    variance_percent: VariancePercent = PAPER_VARIANCE_PERCENT
    cost: float | None = Field(
        default=None,
        title="Follow the examples closely",
        description="Higher follows the training patients more closely. Unset: chosen for you.",
        ge=0.001,
        le=10_000,
    )

    def learn(self, training: TrainingSet, progress: Progress) -> Weights:
        from sklearn.svm import LinearSVC

        cost = self.cost or best_cost(training)
        model = LinearSVC(C=cost or _USUAL_COST, dual=False)
        model.fit(training.features, training.labels, sample_weight=training.weights)
        scale = 2.0
        if cost and not self.cost:
            # Fits that chose different costs share one calibration, so they score on one scale.
            margins = model.decision_function(training.features)
            scale /= math.sqrt(np.average(margins**2, weights=training.weights)) or 1
        return linear_weights(scale * model.coef_, scale * model.intercept_)


def best_cost(training: TrainingSet) -> float | None:
    """Return the cost at which scores best follow the class of training patients who are left out.

    Ridge regression stands in for the SVM: it has the same loss within the margin, and one
    decomposition serves all costs. With more than two classes it is a poor stand-in.
    """
    patients, numbers = np.unique(training.patients, return_inverse=True)
    if training.n_classes > 2 or len(patients) < _PATIENTS_TO_CHOOSE:
        return None
    folds = numbers % _COST_FOLDS
    values = np.column_stack([training.features, training.labels])

    def centred(rows: Mask) -> tuple[Floats, Floats]:
        weights = training.weights[rows]
        own = values[rows] - np.average(values[rows], axis=0, weights=weights)
        own *= np.sqrt(weights)[:, None]
        return own[:, :-1], own[:, -1]

    agreement, spread = np.zeros((2, len(_COSTS)))
    for fold in range(_COST_FOLDS):
        (taught, answers), (tested, right) = centred(folds != fold), centred(folds == fold)
        variances, axes = np.linalg.eigh(taught.T @ taught)
        scores = answers @ taught @ axes / (variances + 0.5 / _COSTS[:, None]) @ (tested @ axes).T
        agreement += scores @ right
        spread += np.square(scores).sum(axis=1)
    if agreement.max() <= 1e-9:
        return None
    return float(_COSTS[np.argmax(agreement / np.sqrt(spread))])


class SvmOrLda(Svm):
    """The multilayer paper's rule: an SVM for two classes, and LDA for more."""

    name = "svm-or-lda"
    title = "SVM for two classes, LDA for more"

    shrinkage: Shrinkage = DEFAULT_SHRINKAGE

    def learn(self, training: TrainingSet, progress: Progress) -> Weights:
        if training.n_classes > 2:
            return discriminants(training, self.shrinkage)
        return super().learn(training, progress)


_BATCHES_PER_EPOCH = 8
_LEAST_BATCH = 128


class SmallNetwork(VectorClassifier):
    """One hidden layer of rectified units, after PCA."""

    name = "mlp"
    title = "Small neural network"

    variance_percent: VariancePercent = PAPER_VARIANCE_PERCENT
    hidden_units: int = Field(
        default=32,
        title="Size of the network",
        description="The width of the layer.",
        ge=2,
        le=1024,
    )
    penalty: float = Field(
        default=0.05,
        title="Caution",
        description="Lower follows the training patients more closely.",
        ge=0,
        le=100,
    )
    epochs: int = Field(
        default=40,
        title="Rounds of learning",
        description="Passes over the windows.",
        ge=1,
        le=5000,
    )

    def learn(self, training: TrainingSet, progress: Progress) -> Weights:
        from sklearn.neural_network import MLPClassifier

        count = len(training.labels)
        model = MLPClassifier(
            (self.hidden_units,),
            alpha=self.penalty,
            batch_size=max(math.ceil(count / _BATCHES_PER_EPOCH), min(count, _LEAST_BATCH)),
            learning_rate_init=0.02,
            random_state=np.random.RandomState(training.seed),
        )
        classes = np.arange(training.n_classes)
        for _ in range(self.epochs):
            progress.check()
            model.partial_fit(
                training.features, training.labels, sample_weight=training.weights, classes=classes
            )
        hidden = {"hidden_slopes": model.coefs_[0], "hidden_offsets": model.intercepts_[0]}
        return hidden | linear_weights(model.coefs_[1].T, model.intercepts_[1])

    def score(self, weights: Weights, reduced: Floats) -> Floats:
        hidden = np.maximum(reduced @ weights["hidden_slopes"] + weights["hidden_offsets"], 0)
        return linear_scores(weights, hidden)


# In a larger study each round learns from a fresh sample of this many.
_WINDOWS_PER_TREE = 1000


class BoostedTrees(VectorClassifier):
    """Shallow trees, each of which corrects those before it."""

    name = "trees"
    title = "Boosted trees"

    rounds: int = Field(
        default=40, title="Rounds", description="Trees grown for each class.", ge=1, le=2000
    )
    depth: int = Field(
        default=3,
        title="Questions in each tree",
        description="Questions asked by each tree.",
        ge=1,
        le=8,
    )
    learning_rate: float = Field(
        default=0.2,
        title="Size of each step",
        description="How much each tree counts. Lower needs more rounds.",
        ge=0.001,
        le=1,
    )

    def learn(self, training: TrainingSet, progress: Progress) -> Weights:
        from sklearn.ensemble import GradientBoostingClassifier

        # The histogram-based variant keeps its trees private, so they could not be saved.
        model = GradientBoostingClassifier(
            n_estimators=self.rounds,
            max_depth=self.depth,
            learning_rate=self.learning_rate,
            max_features="sqrt",
            subsample=min(_WINDOWS_PER_TREE / len(training.labels), 1.0),
            init="zero",
            random_state=training.seed,
        )
        model.fit(
            training.features,
            training.labels,
            sample_weight=training.weights,
            monitor=lambda *_: progress.check(),
        )
        return self._nodes(model.estimators_)

    def score(self, weights: Weights, reduced: Floats) -> Floats:
        # scikit-learn compares in single precision too.
        values, windows = reduced.astype(np.float32), np.arange(len(reduced))[:, None]
        scores = np.zeros((len(reduced), weights["roots"].shape[1]))
        for roots in weights["roots"]:
            nodes = roots[None]
            for _ in range(self.depth):
                above = values[windows, weights["feature"][nodes]] > weights["threshold"][nodes]
                nodes = weights["children"][nodes, above.astype(np.intp)]
            scores += weights["value"][nodes]
        return scores * [0, 1] if scores.shape[1] == 1 else scores

    def _nodes(self, estimators: Any) -> Weights:
        """Join the nodes of all (round, class) trees into one list. A leaf is its own child."""
        trees = [estimator.tree_ for estimator in estimators.flat]
        sizes = [tree.node_count for tree in trees]
        roots = np.cumsum(sizes) - sizes
        children = np.hstack([[tree.children_left, tree.children_right] for tree in trees]).T
        own = np.arange(len(children))[:, None]
        children = np.where(children < 0, own, children + np.repeat(roots, sizes)[:, None])
        return {
            "roots": roots.reshape(estimators.shape),
            "children": children,
            "feature": np.concatenate([tree.feature for tree in trees]).clip(0),
            "threshold": np.concatenate([tree.threshold for tree in trees]),
            "value": self.learning_rate * np.concatenate([tree.value.ravel() for tree in trees]),
        }
