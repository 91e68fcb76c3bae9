"""Splits that keep each patient on one side, and what a validation records of those held out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from napari_octclf.core.arrays import Floats, Ints, Mask
from napari_octclf.core.records import Record

Protocol = Literal["default", "five-folds", "ten-folds", "leave-one-out", "two-thirds"]


@dataclass(frozen=True, eq=False)
class Fold:
    """The patients that one fit is tested on, and others that it must not learn from either."""

    number: int
    repeat: int
    held_out: Ints
    rested: Ints = field(default_factory=lambda: np.empty(0, int))

    def tests(self, patients: Ints) -> Mask:
        """Return which rows belong to the held-out patients."""
        return np.isin(patients, self.held_out)

    def teaches(self, patients: Ints) -> Mask:
        """Return which rows the fit may learn from."""
        return ~np.isin(patients, np.r_[self.held_out, self.rested])


def settle(protocol: Protocol, n_patients: int, n_pictures: int = 0) -> Protocol:
    """Return what ``default`` means. Too few patients for five folds are left out singly.

    ``n_pictures`` counts the scans where each has one label. Such a study is quick to refit, so
    fewer patients are left out at a time, once it is large enough to show the difference.
    """
    if protocol != "default":
        return protocol
    if n_pictures >= 50:
        return "ten-folds" if n_patients >= 20 else "leave-one-out"
    return "five-folds" if n_patients >= 5 else "leave-one-out"


def _kinds(patients: Ints, labels: Ints) -> tuple[Ints, Ints]:
    """Return the patients, and each one's rarest class."""
    ids, row = np.unique(patients, return_inverse=True)
    has = np.zeros((len(ids), labels.max() + 1), bool)
    has[row, labels] = True
    return ids, np.where(has, has.sum(axis=0), np.inf).argmin(axis=1)


def deal(patients: Ints, labels: Ints, n_groups: int, rng: np.random.Generator) -> list[Ints]:
    """Deal patients into groups like cards, so that even the rarest class is spread over them.

    A seed gives each id its place, whoever else is there. So all groups but one are dealt into the
    same groups again, and two folds of a validation can share what is fitted without them both.
    """
    ids, kinds = _kinds(patients, labels)
    order = np.lexsort((rng.random(ids.max() + 1)[ids], kinds))
    return [np.sort(ids[order[start::n_groups]]) for start in range(min(n_groups, len(ids)))]


def make_folds(
    patients: Ints, labels: Ints, protocol: Protocol = "default", repeats: int = 1, seed: int = 0
) -> list[Fold]:
    """Return the folds for rows with these patients and labels.

    With ``two-thirds``, each repeat is one split that holds out a third of the patients.
    """
    protocol = settle(protocol, len(np.unique(patients)))
    rng = np.random.default_rng(seed)
    folds = []
    for repeat in range(repeats):
        if protocol == "leave-one-out":
            folds += _one_at_a_time(patients, labels, repeat, rng)
            continue
        n_groups = {"five-folds": 5, "ten-folds": 10, "two-thirds": 3}[protocol]
        groups = deal(patients, labels, n_groups, rng)
        if protocol == "two-thirds":
            groups = [groups[repeat % len(groups)]]
        folds += [Fold(number, repeat, group) for number, group in enumerate(groups)]
    return folds


def _one_at_a_time(
    patients: Ints, labels: Ints, repeat: int, rng: np.random.Generator
) -> list[Fold]:
    """Hold out each patient, and rest one of every other kind.

    Otherwise the held-out class would always be the one with a patient fewer to learn from, and
    pooled scores would lean the wrong way: labels that mean nothing would get an AUC under 0.5.
    """
    ids, kinds = _kinds(patients, labels)
    groups = {kind: ids[kinds == kind] for kind in np.unique(kinds)}
    return [
        Fold(
            number,
            repeat,
            ids[number : number + 1],
            np.array([rng.choice(g) for k, g in groups.items() if k != own and len(g) > 1], int),
        )
        for number, own in enumerate(kinds)
    ]


def folds_by_place(places: Mapping[int, set[str]], repeats: int = 1) -> list[Fold]:
    """Return a fold for each site or scanner, given those of each patient, in the order of names.

    A patient of several is tested with the first, and teaches in the fold of none of them.
    """
    names = sorted({min(own) for own in places.values()})
    return [
        Fold(
            number,
            repeat,
            np.array([id_ for id_, own in places.items() if min(own) == name], int),
            np.array([id_ for id_, own in places.items() if name in own - {min(own)}], int),
        )
        for repeat in range(repeats)
        for number, name in enumerate(names)
    ]


def shuffle_by_patient(patients: Ints, labels: Ints, n: int, rng: np.random.Generator) -> Ints:
    """Return (shuffle, row) labels that are as likely as the true ones if classes do not matter.

    There is one row for each class of each patient, sorted by patient. Patients with equally many
    classes swap their sets of labels, and each set is then reordered.
    """
    _, patient, counts = np.unique(patients, return_inverse=True, return_counts=True)
    shuffled = np.empty((n, len(patient)), int)
    for count in np.unique(counts):
        rows = counts[patient] == count
        sets = labels[rows].reshape(-1, count)
        swapped = sets[rng.random((n, len(sets))).argsort(axis=1)]
        shuffled[:, rows] = rng.permuted(swapped, axis=2).reshape(n, -1)
    return shuffled


def balanced_weights(patients: Ints, labels: Ints, shares: Floats | None = None) -> Floats:
    """Weight rows so that classes count equally, and so do the patients within a class.

    ``shares`` divides a patient's weight among their rows; it is even by default. The mean is 1.
    """
    shares = np.ones(len(labels)) if shares is None else shares
    cells, cell = np.unique(np.stack([labels, patients]), axis=1, return_inverse=True)
    weights = shares / np.bincount(cell, shares)[cell] / np.bincount(cells[0])[labels]
    return np.asarray(weights / weights.mean())


class ClassInfo(Record):
    """One of the classes that a model tells apart. It may join several of the study's."""

    name: str
    colour: str
    suspicious: bool


class RegionScore(Record):
    """One held-out region. ``label`` and ``predicted`` index the classes.

    ``predicted`` is always a class, also where the call is ``withheld``. A region is scored at most
    once in each ``repeat``. ``brightness`` is its mean grey level, for the shortcut check.
    """

    region_id: int
    scan_id: int
    patient_id: int
    label: int
    probabilities: tuple[float, ...]
    predicted: int
    withheld: bool = False
    fold: int = 0
    repeat: int = 0
    brightness: float = 0.0


# The thresholds on the probability of suspicious tissue at which the FROC curve is counted.
FROC_THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99)
FOUND_SHARE = 0.25


class LesionScore(Record):
    """One outlined lesion. It is found when a quarter of it is called suspicious.

    ``label`` indexes the classes, and so does ``subtype``, which is ``None`` where the lesion was
    missed or its subtype was uncertain. ``covered`` and ``withheld`` are shares of its pixels.
    ``found_at`` says whether it is found at each of ``FROC_THRESHOLDS``.
    """

    region_id: int
    label: int
    pixels: int
    area_mm2: float | None
    covered: float
    withheld: float
    subtype: int | None
    found_at: tuple[bool, ...]

    @property
    def found(self) -> bool:
        return self.covered >= FOUND_SHARE


class AreaScore(Record):
    """One connected called area, with its centre in the scan's pixels.

    It is a hit if it touches suspicious tissue, false if it lies on healthy tissue, and unknown if
    it lies on unlabelled tissue of a patient with disease.
    """

    outcome: Literal["hit", "false", "unknown"]
    pixels: int
    area_mm2: float | None
    suspicion: float
    subtype: int | None
    x: float
    y: float


class ScanScore(Record):
    """One held-out scan, painted whole as the window paints it.

    Attributes
    ----------
    truth
        ``outlined`` has lesions, ``diseased`` has disease whose extent nobody has outlined, and
        ``healthy`` has none.
    not_judged
        Why the whole scan was withheld, if it was.
    suspicion
        What the worklist ranks it by.
    lesion_pixels, overlap_pixels, scored_pixels
        The parts of Dice: 2 × overlap / (lesion + scored). Scored pixels are the called ones
        outside unknown areas.
    areas_at
        The number of called areas at each of ``FROC_THRESHOLDS``.
    """

    scan_id: int
    patient_id: int
    truth: Literal["outlined", "diseased", "healthy"]
    not_judged: str | None = None
    suspicion: float
    tissue_pixels: int
    called_pixels: int
    withheld_pixels: int
    lesion_pixels: int = 0
    overlap_pixels: int = 0
    scored_pixels: int = 0
    lesions: tuple[LesionScore, ...] = ()
    areas: tuple[AreaScore, ...] = ()
    areas_at: tuple[int, ...]
    fold: int = 0
    repeat: int = 0
