"""The figures of a validation, from its held-out scores. See docs/methods/statistics.md."""

from collections.abc import Sequence

import numpy as np
from sklearn.metrics import confusion_matrix, roc_curve

from napari_octclf.core.records import Record
from napari_octclf.evaluation.calls import Calls
from napari_octclf.evaluation.heldout import ClassInfo, RegionScore
from napari_octclf.evaluation.intervals import Estimate, Statistic, mean_statistic
from napari_octclf.evaluation.reliability import Reliability, reliability

# The figures that every level has, each by the method of ``Calls`` that gives it.
MEASURES = {
    "sensitivity": Calls.sensitivity,
    "specificity": Calls.specificity,
    "accuracy": Calls.accuracy,
    "balanced_accuracy": Calls.balanced_accuracy,
    "auc": Calls.auc,
}
_ROC_POINTS = 200

Confusion = tuple[tuple[int, ...], ...]


class ClassFigures(Record):
    """One class against the rest. ``roc`` holds (1 − specificity, sensitivity) points."""

    name: str
    patients: int
    sensitivity: Estimate | None
    specificity: Estimate | None
    auc: Estimate | None
    roc: tuple[tuple[float, float], ...]


class Level(Record):
    """The figures for one kind of unit. A figure is ``None`` if a class that it needs is missing.

    ``confusion`` has a row for each true class and a column for each call. With repeats, it counts
    a unit once for each time that it was held out.
    """

    sensitivity: Estimate | None
    specificity: Estimate | None
    accuracy: Estimate | None
    balanced_accuracy: Estimate | None
    auc: Estimate | None
    confusion: Confusion
    classes: tuple[ClassFigures, ...]

    def figure(self, measure: str) -> Estimate | None:
        """Return one of ``MEASURES``."""
        estimate: Estimate | None = getattr(self, measure)
        return estimate


class Spread(Record):
    """A region-level figure over repeats. It shows the effect of seed and split alone."""

    mean: float
    standard_error: float
    repeats: int


class Figures(Record):
    """All that a validation shows. The plain numbers at the top are those of ``per_region``.

    Attributes
    ----------
    positive
        The classes that sensitivity is about. If there are none, sensitivity and specificity are
        means over the classes.
    per_patient
        A patient is positive if any region is, and is called so if any region is called so.
    per_patient_and_class
        Each patient counts once in each of their classes.
    withheld
        The share of regions with no call. They are scored like the others in every figure but
        ``accuracy_when_called``.
    """

    auc: float | None
    accuracy: float | None
    balanced_accuracy: float | None
    sensitivity: float | None
    specificity: float | None
    confusion: Confusion
    classes: tuple[str, ...]
    positive: tuple[str, ...]
    n_regions: int
    n_patients: int
    per_region: Level
    per_patient: Level | None
    per_patient_and_class: Level
    withheld: Estimate
    accuracy_when_called: Estimate | None
    calibration: Reliability
    over_repeats: dict[str, Spread]


def summarise(scores: Sequence[RegionScore], classes: Sequence[ClassInfo]) -> Figures:
    """Return the figures of some held-out scores, pooled over folds and repeats.

    Parameters
    ----------
    scores
        At least one. Each comes from a model that did not see its patient.
    classes
        What the scores' labels and probabilities refer to.
    """
    calls = Calls.of(scores, classes)
    names = tuple(each.name for each in classes)
    regions = _level(calls, names)
    patients = calls.by_patient()
    withheld = np.array([score.withheld for score in scores])
    plain = {name: figure.value if (figure := regions.figure(name)) else None for name in MEASURES}
    return Figures(
        **plain,
        confusion=regions.confusion,
        classes=names,
        positive=() if calls.positive is None else tuple(np.array(names, object)[calls.positive]),
        n_regions=len({(score.region_id, score.scan_id) for score in scores}),
        n_patients=calls.n_patients,
        per_region=regions,
        per_patient=None if patients is None else _level(patients, ("Negative", "Positive")),
        per_patient_and_class=_level(calls.by_patient_and_class(), names),
        withheld=mean_statistic(withheld, calls.patients, calls.n_patients).estimate(),
        accuracy_when_called=_estimate(calls.rate(calls.predicted == calls.labels, ~withheld)),
        calibration=reliability(calls),
        over_repeats=_over_repeats(calls),
    )


def _estimate(statistic: Statistic | None) -> Estimate | None:
    return None if statistic is None else statistic.estimate()


def _level(calls: Calls, names: Sequence[str]) -> Level:
    return Level(
        **{name: _estimate(measure(calls)) for name, measure in MEASURES.items()},
        confusion=confusion_matrix(
            calls.labels, calls.predicted, labels=np.arange(len(names))
        ).tolist(),
        classes=tuple(_class_figures(calls, index, name) for index, name in enumerate(names)),
    )


def _class_figures(calls: Calls, index: int, name: str) -> ClassFigures:
    auc = _estimate(calls.class_auc(index))
    return ClassFigures(
        name=name,
        patients=len(np.unique(calls.patients[calls.labels == index])),
        sensitivity=_estimate(calls.class_sensitivity(index)),
        specificity=_estimate(calls.class_specificity(index)),
        auc=auc,
        roc=() if auc is None else _roc(calls, index),
    )


def _roc(calls: Calls, index: int) -> tuple[tuple[float, float], ...]:
    false, true, _ = roc_curve(calls.labels == index, calls.probabilities[:, index])
    kept = np.unique(np.linspace(0, len(true) - 1, _ROC_POINTS).round().astype(int))
    return tuple(zip(false[kept].round(4), true[kept].round(4), strict=True))


def _over_repeats(calls: Calls) -> dict[str, Spread]:
    repeats = [calls.where(calls.repeats == repeat) for repeat in np.unique(calls.repeats)]
    spreads = {}
    for name, measure in MEASURES.items():
        values = [found.value for each in repeats if (found := measure(each)) is not None]
        if len(values) > 1:
            spreads[name] = Spread(
                mean=float(np.mean(values)),
                standard_error=float(np.std(values, ddof=1) / np.sqrt(len(values))),
                repeats=len(values),
            )
    return spreads
