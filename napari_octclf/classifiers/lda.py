"""Linear discriminant analysis, regularised so that it holds with few windows."""

from typing import Annotated

import numpy as np
from pydantic import Field

from napari_octclf.classifiers.base import TrainingSet, Weights
from napari_octclf.classifiers.linear import LinearClassifier, linear_weights
from napari_octclf.classifiers.reduction import (
    PAPER_VARIANCE_PERCENT,
    VariancePercent,
)
from napari_octclf.core.progress import Progress

Shrinkage = Annotated[
    float,
    Field(
        title="LDA shrinkage",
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
