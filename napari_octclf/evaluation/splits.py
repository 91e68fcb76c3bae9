"""Splits that keep each patient on one side, and the weights that make patients count equally."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from napari_octclf.core.arrays import Floats, Ints, Mask

Protocol = Literal["default", "leave-one-out", "ten-folds", "two-thirds"]

LEAVE_ONE_OUT_LIMIT = 50


@dataclass(frozen=True, eq=False)
class Fold:
    """The patients that one fit must not see."""

    number: int
    repeat: int
    held_out: Ints

    def tests(self, patients: Ints) -> Mask:
        """Return which rows belong to the held-out patients."""
        return np.isin(patients, self.held_out)


def settle(protocol: Protocol, n_patients: int) -> Protocol:
    """Return what ``default`` means for this many patients."""
    if protocol != "default":
        return protocol
    return "leave-one-out" if n_patients <= LEAVE_ONE_OUT_LIMIT else "ten-folds"


def deal(patients: Ints, labels: Ints, n_groups: int, rng: np.random.Generator) -> list[Ints]:
    """Deal patients into groups like cards, so that even the rarest class is spread over them."""
    ids, row = np.unique(patients, return_inverse=True)
    has = np.zeros((len(ids), labels.max() + 1), bool)
    has[row, labels] = True
    rarest_first = has[:, np.argsort(has.sum(axis=0), kind="stable")]
    order = np.lexsort((rng.permutation(len(ids)), rarest_first.argmax(axis=1)))
    return [np.sort(ids[order[start::n_groups]]) for start in range(min(n_groups, len(ids)))]


def make_folds(
    patients: Ints, labels: Ints, protocol: Protocol = "default", repeats: int = 1, seed: int = 0
) -> list[Fold]:
    """Return the folds for regions with these patients and labels.

    With ``two-thirds``, each repeat is one split that holds out a third of the patients.
    """
    ids = np.unique(patients)
    protocol = settle(protocol, len(ids))
    rng = np.random.default_rng(seed)
    folds = []
    for repeat in range(repeats):
        if protocol == "leave-one-out":
            groups = list(ids[:, None])
        elif protocol == "ten-folds":
            groups = deal(patients, labels, 10, rng)
        else:
            groups = [deal(patients, labels, 3, rng)[repeat % min(3, len(ids))]]
        folds += [Fold(number, repeat, group) for number, group in enumerate(groups)]
    return folds


def balanced_weights(patients: Ints, labels: Ints, shares: Floats | None = None) -> Floats:
    """Weight rows so that classes count equally, and so do the patients within a class.

    ``shares`` divides a patient's weight among their rows; it is even by default. The mean is 1.
    """
    shares = np.ones(len(labels)) if shares is None else shares
    cells, cell = np.unique(np.stack([labels, patients]), axis=1, return_inverse=True)
    weights = shares / np.bincount(cell, shares)[cell] / np.bincount(cells[0])[labels]
    return np.asarray(weights / weights.mean())
