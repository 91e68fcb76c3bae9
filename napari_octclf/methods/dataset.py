"""Labelled regions with their windows' features: what a model is fitted to and scored on."""

from dataclasses import dataclass, replace

import numpy as np

from napari_octclf.classifiers.base import TrainingSet
from napari_octclf.core.arrays import Array, Floats, Ints, Mask
from napari_octclf.evaluation.splits import balanced_weights
from napari_octclf.methods.reading import Reader


@dataclass(frozen=True, eq=False)
class Samples:
    """One reader's windows. ``region`` numbers each window's region, and never falls."""

    reader: Reader
    features: Array
    region: Ints
    pixels: Floats
    sizes: Ints
    names: tuple[str, ...] = ()

    def of(self, regions: Mask) -> "Samples":
        """Return the windows of some regions, which are numbered afresh."""
        kept = regions[self.region]
        return replace(
            self,
            features=self.features[kept],
            region=(np.cumsum(regions) - 1)[self.region[kept]],
            pixels=self.pixels[kept],
            sizes=self.sizes[kept],
        )

    @property
    def shares(self) -> Floats:
        """Each window's share of its region."""
        return np.asarray(self.pixels / np.bincount(self.region, self.pixels)[self.region])

    def pool(self, values: Array) -> Floats:
        """Return each region's mean of a value per window, by the pixels that count."""
        starts = np.flatnonzero(np.diff(self.region, prepend=-1))
        return np.asarray(np.add.reduceat(values.T * self.shares, starts, axis=-1).T)


@dataclass(frozen=True, eq=False)
class Dataset:
    """A label and a patient for each region, and its windows under each candidate method."""

    labels: Ints
    patients: Ints
    n_classes: int
    samples: tuple[Samples, ...]

    def of(self, regions: Mask) -> "Dataset":
        samples = tuple(each.of(regions) for each in self.samples)
        return Dataset(self.labels[regions], self.patients[regions], self.n_classes, samples)

    def has_every_class(self, regions: Mask) -> bool:
        return len(np.unique(self.labels[regions])) == self.n_classes

    def training_set(self, samples: Samples, seed: int) -> TrainingSet:
        labels, patients = self.labels[samples.region], self.patients[samples.region]
        return TrainingSet(
            features=samples.features,
            labels=labels,
            patients=patients,
            weights=balanced_weights(patients, labels, samples.shares),
            n_classes=self.n_classes,
            names=samples.names,
            seed=seed,
        )
