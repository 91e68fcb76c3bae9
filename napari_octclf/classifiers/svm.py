"""Support vector machines."""

from pydantic import Field

from napari_octclf.classifiers.base import TrainingSet, Weights
from napari_octclf.classifiers.lda import DEFAULT_SHRINKAGE, Shrinkage, discriminants
from napari_octclf.classifiers.linear import LinearClassifier, linear_weights
from napari_octclf.classifiers.reduction import (
    PAPER_VARIANCE_PERCENT,
    VariancePercent,
)
from napari_octclf.core.progress import Progress


class Svm(LinearClassifier):
    """A support vector machine after PCA; with more than two classes, one against the rest."""

    name = "svm"
    title = "Support vector machine"

    variance_percent: VariancePercent = PAPER_VARIANCE_PERCENT
    cost: float = Field(
        default=30.0,
        title="Cost of errors (C)",
        description="Higher follows the training patients more closely.",
        ge=0.001,
        le=10_000,
    )

    def learn(self, training: TrainingSet, progress: Progress) -> Weights:
        from sklearn.svm import LinearSVC

        model = LinearSVC(C=self.cost, dual=False)
        model.fit(training.features, training.labels, sample_weight=training.weights)
        return linear_weights(2 * model.coef_, 2 * model.intercept_)


class SvmOrLda(Svm):
    """The multilayer paper's rule: an SVM for two classes, and LDA for more."""

    name = "svm-or-lda"
    title = "SVM for two classes, LDA for more"

    shrinkage: Shrinkage = DEFAULT_SHRINKAGE

    def learn(self, training: TrainingSet, progress: Progress) -> Weights:
        if training.n_classes > 2:
            return discriminants(training, self.shrinkage)
        return super().learn(training, progress)
