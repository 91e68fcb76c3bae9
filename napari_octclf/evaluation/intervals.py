"""95% intervals over patients, for what the model trained on all of them gets on new patients.

Every figure here is a mean over regions, so each patient's pull on it is known in closed form and
nothing is resampled. docs/methods/statistics.md gives the reasoning and the formulae.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from napari_octclf.core.arrays import Floats, Ints, Mask
from napari_octclf.core.records import Record

# A held-out patient also trains the models that score all the others. Treating held-out scores as
# independent counts that shared part of the variance once, where it acts twice.
_REFIT_FACTOR = 2.0
# The variance of a quarter of a patient who goes the other way, so that none seen is not certainty.
_DOUBT = 0.25
# Rates of 0 and 1 show no variance, and their mean of a half hides that from Wilson's interval.
_DOUBT_OF_EXTREMES = 2.0


class Estimate(Record):
    """A figure with the ends of its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Statistic:
    """A figure between 0 and 1, with one entry for each patient of the cohort in its arrays.

    Attributes
    ----------
    influence
        How far each patient pulls the figure. The sum of their squares is its variance.
    share
        How much of the figure rests on each patient. They sum to 1.
    doubt
        Variance to add for what these patients happened not to show, in patients.
    """

    value: float
    influence: Floats
    share: Floats
    doubt: float = _DOUBT

    @property
    def patients(self) -> float:
        """The number of equally weighted patients that would carry as much information."""
        return float(1 / np.sum(self.share**2))

    def estimate(self) -> Estimate:
        """Return the figure with Wilson's interval on its effective sample size."""
        p, n = self.value, self.patients
        size = (p * (1 - p) + _DOUBT / n) / _variance(self.influence, self.doubt, n)
        pull = _quantile(n) ** 2 / size
        half = np.sqrt(pull * p * (1 - p) + pull**2 / 4)
        low, high = (p + pull / 2 + np.array([-half, half])) / (1 + pull)
        # Wilson's interval is known to stop short where a single case goes the other way.
        return Estimate(
            value=p, low=low if size * p > 1 else 0, high=high if size * (1 - p) > 1 else 1
        )


def mean_statistic(
    values: Floats | Mask, patients: Ints, n_patients: int, weights: Floats | None = None
) -> Statistic:
    """Return the mean of values between 0 and 1, such as whether each region was called rightly."""
    mean = float(np.average(values, weights=weights))
    weights = np.full(len(values), 1 / len(values)) if weights is None else weights / weights.sum()
    share = np.bincount(patients, weights, minlength=n_patients).astype(float)
    influence = np.bincount(patients, weights * (values - mean), minlength=n_patients)
    # A patient draws the mean towards their own values, which hides some of their distance from it.
    return Statistic(mean, influence / np.sqrt(np.maximum(1 - share, 1e-9)), share)


def auc_statistic(scores: Floats, positive: Mask, patients: Ints, n_patients: int) -> Statistic:
    """Return the area under the ROC curve, by DeLong's placements summed within each patient."""
    ranks = stats.rankdata(scores)
    beaten = (ranks[positive] - stats.rankdata(scores[positive])) / np.sum(~positive)
    beating = (ranks[~positive] - stats.rankdata(scores[~positive])) / np.sum(positive)
    cases = mean_statistic(beaten, patients[positive], n_patients)
    controls = mean_statistic(1 - beating, patients[~positive], n_patients)
    return Statistic(
        cases.value, cases.influence + controls.influence, (cases.share + controls.share) / 2
    )


def average(statistics: Sequence[Statistic]) -> Statistic:
    """Return the plain mean of several figures of one cohort, such as one for each class."""
    values = [each.value for each in statistics]
    return Statistic(
        float(np.mean(values)),
        np.mean([each.influence for each in statistics], axis=0),
        np.mean([each.share for each in statistics], axis=0),
        _DOUBT + _DOUBT_OF_EXTREMES * 4 * float(np.var(values)),
    )


def difference(first: Statistic, second: Statistic) -> Estimate:
    """Return ``first`` less ``second``, two figures of the same regions, with a paired interval."""
    gap, n = first.value - second.value, first.patients
    variance = _variance(first.influence - second.influence, max(first.doubt, second.doubt), n)
    half = _quantile(n) * float(np.sqrt(variance))
    return Estimate(value=gap, low=max(gap - half, -1), high=min(gap + half, 1))


def _variance(influence: Floats, doubt: float, patients: float) -> float:
    return float(_REFIT_FACTOR * np.sum(influence**2) + doubt / patients**2)


def _quantile(patients: float) -> float:
    return float(stats.t.ppf(0.975, max(patients - 1, 1)))
