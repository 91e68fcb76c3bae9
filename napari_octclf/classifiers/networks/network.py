"""What the networks share: their training settings, and scores for slices and windows."""

from abc import abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from napari_octclf.classifiers.base import Classifier, TrainingSet, Weights
from napari_octclf.core.arrays import Array, Floats
from napari_octclf.core.errors import NotApplicableError
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.features.base import Output
from napari_octclf.features.pretrained import deep_unavailable, require_deep

if TYPE_CHECKING:
    from napari_octclf.classifiers.networks.layers import Scorer

Optimiser = Annotated[
    Literal["nadam", "adadelta"], Field(title="Optimiser", description="How weights are updated.")
]
LearningRate = Annotated[
    float, Field(title="Learning rate", description="The paper has 0.001.", gt=0, le=10)
]
Dropout = Annotated[
    float,
    Field(title="Dropout", description="Share of the dense layer's inputs left out.", ge=0, lt=1),
]
Activation = Annotated[
    Literal["clipped-elu", "relu"],
    Field(title="Activation", description="The paper has an ELU clipped to ±1."),
]
Batch = Annotated[int, Field(title="Batch", description="Windows in each step.", ge=2, le=512)]
PooledPx = Annotated[
    int | None,
    Field(
        title="Last map (pixels)",
        description="The last maps are averaged down to this side. Left empty they stay whole, as "
        "in the paper, which needs many more patients.",
        ge=1,
        le=64,
    ),
]


@dataclass(frozen=True)
class Loss:
    """One epoch's losses, sent through ``Progress.on_partial``.

    ``run`` tells fits apart. ``stopping`` is ``None`` if no patient could be spared to stop on.
    """

    run: str
    epoch: int
    training: float
    stopping: float | None


class Network(Classifier):
    """Scores every slice of a window. A window's probabilities are the mean of its slices'."""

    takes: ClassVar[Output] = "patches"
    costly = True

    epochs: int = Field(default=30, title="Epochs", description="The paper has 50.", ge=1, le=1000)
    patience: int = Field(
        default=8,
        title="Patience",
        description="Training stops after this many epochs without gain on the stopping patients.",
        ge=1,
        le=1000,
    )
    batch: Batch = 8
    optimiser: Optimiser = "nadam"
    learning_rate: LearningRate = 0.001
    dropout: Dropout = 0.5
    l2: float = Field(
        default=0.0005, title="L2 penalty", description="On squared weights.", ge=0, le=1
    )
    dense: int = Field(
        default=32, title="Dense width", description="Neurons before the output.", ge=2, le=4096
    )
    activation: Activation = "clipped-elu"
    standardise: bool = Field(
        default=True,
        title="Standardise",
        description="Uses the mean and SD of the training patients.",
    )

    @abstractmethod
    def build(self, shape: tuple[int, ...], n_classes: int) -> "Scorer":
        """Return the untrained network for windows described by arrays of this shape."""

    def fit(self, training: TrainingSet, progress: Progress = SILENT) -> Weights:
        require_deep()
        from napari_octclf.classifiers.networks.training import train

        with self._cores():
            return train(self, training, progress)

    def predict(self, weights: Weights, features: Array) -> Floats:
        return np.asarray(self.slice_scores(weights, features).mean(axis=1))

    def slice_scores(self, weights: Weights, features: Array) -> Floats:
        """Return (window, slice, class) probabilities."""
        from scipy.special import softmax

        return np.asarray(softmax(self._run(weights, features)[0].astype(np.float64), axis=2))

    def embed(self, weights: Weights, features: Array) -> Floats:
        return self._run(weights, features)[1]

    def unavailable(self) -> str | None:
        return deep_unavailable()

    def _run(self, weights: Weights, features: Array) -> tuple[Floats, Floats]:
        require_deep()
        from napari_octclf.classifiers.networks.training import restore, run

        with self._cores():
            return run(restore(self, weights, features.shape[1:]), features)

    def _cores(self) -> AbstractContextManager[None]:
        from napari_octclf.features.backbones.runtime import one_core

        return nullcontext() if self.large else one_core()


class SequenceNetwork(Network):
    """A network that is trained from nothing and reads slices in their order of depth."""

    pooled_px: PooledPx = 1

    def fit(self, training: TrainingSet, progress: Progress = SILENT) -> Weights:
        if training.features.shape[1] < 2:
            raise NotApplicableError(
                f"{self.title} needs at least two slices of a volume. "
                "For single images, choose vgg or embedding."
            )
        return super().fit(training, progress)
