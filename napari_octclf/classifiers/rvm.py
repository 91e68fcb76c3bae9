"""The relevance vector machine as a method's classifier."""

import numpy as np
from pydantic import Field

from napari_octclf.classifiers.base import TrainingSet, Weights
from napari_octclf.classifiers.reduction import VectorClassifier
from napari_octclf.classifiers.rvm_solver import Machine, fit_machine
from napari_octclf.core.arrays import Floats
from napari_octclf.core.progress import Progress


class Rvm(VectorClassifier):
    """A sparse Bayesian classifier with a Gaussian kernel; one against the rest, normalised."""

    name = "rvm"
    title = "Relevance vector machine"

    gamma: float | None = Field(
        default=None,
        title="Kernel sharpness (γ)",
        description="Higher gives narrower kernels. Unset: chosen on the training patients.",
        ge=0.001,
        le=100,
    )
    candidates: int = Field(
        default=80,
        title="Candidate vectors",
        description="At most this many windows may become relevance vectors. More is slower.",
        ge=10,
        le=2000,
    )
    updates: int = Field(
        default=50,
        title="Updates",
        description="More updates leave fewer vectors, and take longer.",
        ge=1,
        le=5000,
    )

    def learn(self, training: TrainingSet, progress: Progress) -> Weights:
        machine = fit_machine(
            training.features,
            training.labels,
            training.weights,
            training.patients,
            self.gamma,
            self.candidates,
            self.updates,
            progress,
        )
        return {
            "vectors": machine.vectors,
            "slopes": machine.slopes,
            "offsets": machine.offsets,
            "gamma": np.array([machine.gamma]),
        }

    def score(self, weights: Weights, reduced: Floats) -> Floats:
        gamma = weights["gamma"].item()
        machine = Machine(weights["vectors"], weights["slopes"], weights["offsets"], gamma)
        return machine.scores(reduced)
