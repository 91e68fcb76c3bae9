"""Whether a stated probability comes true that often."""

import numpy as np

from napari_octclf.core.records import Record
from napari_octclf.evaluation.calls import Calls
from napari_octclf.evaluation.intervals import Estimate, mean_statistic
from napari_octclf.evaluation.splits import balanced_weights

_FINE_BINS_FROM_PATIENTS = 100


class Bin(Record):
    """Probabilities of about ``stated``, and how often they came true."""

    stated: float
    observed: Estimate
    count: int


class Reliability(Record):
    """A calibration curve. Classes and patients count equally, as they do when a model is fitted.

    Attributes
    ----------
    error
        The mean gap between stated and observed, over the bins.
    brier
        The mean squared difference between a probability and what was true.
    """

    bins: tuple[Bin, ...]
    error: float
    brier: float


def reliability(calls: Calls) -> Reliability:
    """Bin the positive class's probability or, with more than two classes, those of all."""
    positive = calls.positive if calls.n_classes == 2 else None
    columns = np.arange(calls.n_classes) if positive is None else np.flatnonzero(positive)
    stated = calls.probabilities[:, columns].ravel()
    true = (calls.labels[:, None] == columns).ravel()
    patients = np.repeat(calls.patients, len(columns))
    weights = np.repeat(balanced_weights(calls.patients, calls.labels), len(columns))

    n_bins = 10 if calls.n_patients >= _FINE_BINS_FROM_PATIENTS else 5
    place = np.minimum(stated * n_bins, n_bins - 1).astype(int)
    members = [place == number for number in np.unique(place)]
    bins = [
        Bin(
            stated=float(np.average(stated[rows], weights=weights[rows])),
            observed=mean_statistic(
                true[rows], patients[rows], calls.n_patients, weights[rows]
            ).estimate(),
            count=int(rows.sum()),
        )
        for rows in members
    ]
    gaps = [abs(each.stated - each.observed.value) for each in bins]
    return Reliability(
        bins=tuple(bins),
        error=float(np.average(gaps, weights=[weights[rows].sum() for rows in members])),
        brier=float(np.average((stated - true) ** 2, weights=weights)),
    )
