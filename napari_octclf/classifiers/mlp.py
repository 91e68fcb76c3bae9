"""A small neural network on feature vectors."""

import math

import numpy as np
from pydantic import Field

from napari_octclf.classifiers.base import TrainingSet, Weights
from napari_octclf.classifiers.linear import linear_scores, linear_weights
from napari_octclf.classifiers.reduction import (
    PAPER_VARIANCE_PERCENT,
    VariancePercent,
    VectorClassifier,
)
from napari_octclf.core.arrays import Floats
from napari_octclf.core.progress import Progress

_BATCHES_PER_EPOCH = 8
_LEAST_BATCH = 128


class SmallNetwork(VectorClassifier):
    """One hidden layer of rectified units, after PCA."""

    name = "mlp"
    title = "Small neural network"

    variance_percent: VariancePercent = PAPER_VARIANCE_PERCENT
    hidden_units: int = Field(
        default=32, title="Hidden units", description="The width of the layer.", ge=2, le=1024
    )
    penalty: float = Field(
        default=0.05,
        title="Weight penalty",
        description="Lower follows the training patients more closely.",
        ge=0,
        le=100,
    )
    epochs: int = Field(
        default=40, title="Epochs", description="Passes over the windows.", ge=1, le=5000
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
