"""Held-out calls as arrays, for regions or for patients, and the statistics that they give."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from napari_octclf.core.arrays import Floats, Ints, Mask
from napari_octclf.evaluation.heldout import ClassInfo, RegionScore
from napari_octclf.evaluation.intervals import Statistic, auc_statistic, average, mean_statistic


def positive_classes(classes: Sequence[ClassInfo]) -> Mask | None:
    """Return which classes sensitivity is about: the suspicious ones, if some are and some not.

    Of two classes that are alike in this, it is the second. Of more, there is no such side.
    """
    suspicious = np.array([each.suspicious for each in classes])
    if suspicious.any() and not suspicious.all():
        return suspicious
    return np.array([False, True]) if len(classes) == 2 else None


@dataclass(frozen=True, eq=False)
class Calls:
    """One row for each thing that was called. ``patients`` are numbered from 0.

    A statistic is ``None`` where the rows lack a class that it needs.
    """

    labels: Ints
    predicted: Ints
    probabilities: Floats
    patients: Ints
    repeats: Ints
    positive: Mask | None

    @classmethod
    def of(cls, scores: Sequence[RegionScore], classes: Sequence[ClassInfo]) -> "Calls":
        return cls(
            labels=np.array([score.label for score in scores]),
            predicted=np.array([score.predicted for score in scores]),
            probabilities=np.array([score.probabilities for score in scores]),
            patients=np.unique([score.patient_id for score in scores], return_inverse=True)[1],
            repeats=np.array([score.repeat for score in scores]),
            positive=positive_classes(classes),
        )

    @property
    def n_classes(self) -> int:
        return int(self.probabilities.shape[1])

    @cached_property
    def n_patients(self) -> int:
        return int(self.patients.max()) + 1

    def where(self, rows: Mask) -> "Calls":
        return Calls(
            self.labels[rows],
            self.predicted[rows],
            self.probabilities[rows],
            self.patients[rows],
            self.repeats[rows],
            self.positive,
        )

    def two_sided(self) -> "Calls | None":
        """Join the positive classes into class 1, and the others into class 0."""
        if self.positive is None:
            return None
        side = self.positive.astype(int)
        return replace(
            self,
            labels=side[self.labels],
            predicted=side[self.predicted],
            probabilities=self.probabilities @ np.eye(2)[side],
            positive=np.array([False, True]),
        )

    def by_patient(self) -> "Calls | None":
        """Call each patient positive (class 1) if any of their regions is, on the highest score."""
        if (sides := self.two_sided()) is None:
            return None
        (patients, repeats), row = _groups(self.patients, self.repeats)
        score = np.zeros(len(patients))
        np.maximum.at(score, row, sides.probabilities[:, 1])
        return Calls(
            labels=(np.bincount(row, sides.labels) > 0).astype(int),
            predicted=(np.bincount(row, sides.predicted) > 0).astype(int),
            probabilities=np.column_stack([1 - score, score]),
            patients=patients,
            repeats=repeats,
            positive=sides.positive,
        )

    def by_patient_and_class(self) -> "Calls":
        """Join a patient's regions of one class: their mean probabilities and commonest call."""
        (patients, repeats, labels), row = _groups(self.patients, self.repeats, self.labels)
        totals = np.zeros((len(patients), self.n_classes))
        votes = np.zeros_like(totals)
        np.add.at(totals, row, self.probabilities)
        np.add.at(votes, (row, self.predicted), 1)
        means = totals / np.bincount(row)[:, None]
        predicted = np.argmax(votes + means / 2, axis=1)
        return Calls(labels, predicted, means, patients, repeats, self.positive)

    def rate(self, hits: Mask, among: Mask | None = None) -> Statistic | None:
        """Return the share of hits among some of the rows."""
        rows = np.ones_like(hits) if among is None else among
        if not rows.any():
            return None
        return mean_statistic(hits[rows], self.patients[rows], self.n_patients)

    def class_auc(self, index: int) -> Statistic | None:
        members = self.labels == index
        if members.all() or not members.any():
            return None
        return auc_statistic(self.probabilities[:, index], members, self.patients, self.n_patients)

    def class_sensitivity(self, index: int) -> Statistic | None:
        return self.rate(self.predicted == index, self.labels == index)

    def class_specificity(self, index: int) -> Statistic | None:
        return self.rate(self.predicted != index, self.labels != index)

    def auc(self) -> Statistic | None:
        """The AUC of two classes, or the mean of each class's AUC against the rest."""
        if self.n_classes == 2:
            return self.class_auc(1)
        return _mean([self.class_auc(index) for index in range(self.n_classes)])

    def accuracy(self) -> Statistic | None:
        return self.rate(self.predicted == self.labels)

    def balanced_accuracy(self) -> Statistic | None:
        if len(np.unique(self.labels)) < 2:
            return None
        return _mean([self.class_sensitivity(index) for index in range(self.n_classes)])

    def sensitivity(self) -> Statistic | None:
        """The share of positive rows called any positive class, or else the mean over classes."""
        if self.positive is None:
            return self.balanced_accuracy()
        return self.rate(self.positive[self.predicted], self.positive[self.labels])

    def specificity(self) -> Statistic | None:
        if self.positive is None:
            return _mean([self.class_specificity(index) for index in np.unique(self.labels)])
        return self.rate(~self.positive[self.predicted], ~self.positive[self.labels])


def _groups(*columns: Ints) -> tuple[Ints, Ints]:
    """Return the distinct combinations of some columns, and which one each row has."""
    return np.unique(np.stack(columns), axis=1, return_inverse=True)


def _mean(statistics: Sequence[Statistic | None]) -> Statistic | None:
    known = [each for each in statistics if each is not None]
    return average(known) if known else None
