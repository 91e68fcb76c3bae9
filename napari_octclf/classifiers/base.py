"""What every classifier is."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from napari_octclf.core.arrays import Array, Floats, Ints
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.records import Part
from napari_octclf.features.base import Output

# All that a fitted classifier knows, as plain numeric arrays: a model file stores exactly this.
Weights = dict[str, Array]


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Windows of the training patients.

    Attributes
    ----------
    features
        One description for each window, as the extractor gave it.
    labels
        Class numbers from 0 to ``n_classes - 1``. Each occurs.
    patients
        Patient numbers. Any split made inside a fit keeps a patient on one side.
    weights
        Equal in total for each class, and for each patient within a class. Their mean is 1.
    names
        The feature names, if the features are vectors.
    stained
        Whether they describe colour pictures, as of stained sections.
    """

    features: Array
    labels: Ints
    patients: Ints
    weights: Floats
    n_classes: int
    names: tuple[str, ...] = ()
    seed: int = 0
    stained: bool = False


@dataclass(frozen=True)
class Loss:
    """One epoch's losses, sent through ``Progress.on_partial``.

    ``run`` tells fits apart. ``stopping`` is ``None`` if no patient could be spared to stop on.
    """

    run: str
    epoch: int
    training: float
    stopping: float | None


class Classifier(Part):
    """Learns from windows, including any scaling, PCA, selection or dictionary that it needs."""

    takes: ClassVar[Output] = "vector"
    # Whether a fit is too slow to repeat in inner folds, which calibration needs.
    costly: ClassVar[bool] = False
    # Whether a fit uses all cores, so that folds take turns.
    large: ClassVar[bool] = False

    @abstractmethod
    def fit(self, training: TrainingSet, progress: Progress = SILENT) -> Weights:
        """Learn from the training set. The same set and seed give the same weights."""

    @abstractmethod
    def predict(self, weights: Weights, features: Array) -> Floats:
        """Return (window, class) probabilities, without calling scikit-learn."""

    def embed(self, weights: Weights, features: Array) -> Floats:
        """Return a vector for each window, in which unfamiliar and similar tissue are sought."""
        return features

    def unavailable(self) -> str | None:
        """Say what must be installed before this can run, or ``None`` if nothing."""
        return None
