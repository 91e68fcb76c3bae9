"""Logistic regression."""

from pydantic import Field

from napari_octclf.classifiers.base import TrainingSet, Weights
from napari_octclf.classifiers.linear import LinearClassifier, linear_weights
from napari_octclf.core.progress import Progress


class Logistic(LinearClassifier):
    """Multinomial logistic regression with a ridge penalty."""

    name = "logistic"
    title = "Logistic regression"

    cost: float = Field(
        default=30.0,
        title="Cost of errors (C)",
        description="Higher follows the training patients more closely.",
        ge=0.001,
        le=100_000,
    )

    def learn(self, training: TrainingSet, progress: Progress) -> Weights:
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(C=self.cost, max_iter=2000)
        model.fit(training.features, training.labels, sample_weight=training.weights)
        return linear_weights(model.coef_, model.intercept_)
