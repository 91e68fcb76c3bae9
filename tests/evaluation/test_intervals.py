import numpy as np
import pytest
from scipy import stats

from benchmarks.coverage import coverage, fit_lda
from napari_octclf.evaluation.intervals import auc_statistic, difference, mean_statistic


def test_influences_give_delongs_variance():
    rng = np.random.default_rng(0)
    positive = np.arange(50) < 20
    scores = (rng.normal(size=50) + positive).round(1)
    wins = (np.sign(scores[positive, None] - scores[~positive]) + 1) / 2
    delong = wins.mean(axis=1).var(ddof=1) / 20 + wins.mean(axis=0).var(ddof=1) / 30

    found = auc_statistic(scores, positive, np.arange(50), 50)
    assert found.value == pytest.approx(wins.mean())
    assert np.sum(found.influence**2) == pytest.approx(delong)


def test_copies_of_a_patients_regions_add_no_certainty():
    right, patients = np.arange(20) < 15, np.arange(20)
    once = mean_statistic(right, patients, 20).estimate()
    copied = mean_statistic(np.tile(right, 30), np.tile(patients, 30), 20).estimate()
    assert (copied.low, copied.high) == pytest.approx((once.low, once.high))


def test_no_mistake_in_twelve_patients_is_about_the_exact_binomial_bound():
    found = mean_statistic(np.ones(120, bool), np.arange(120) % 12, 12).estimate()
    assert found.low == pytest.approx(stats.binomtest(12, 12).proportion_ci().low, abs=0.03)


def test_pairing_resolves_a_gap_that_the_separate_intervals_hide():
    rng = np.random.default_rng(0)
    patients = np.arange(40)
    ease = rng.uniform(0.1, 0.9, 40)
    first, second = (mean_statistic(ease + gain, patients, 40) for gain in (0.06, 0))
    assert first.estimate().low < second.estimate().high
    assert 0 < difference(first, second).low < 0.06 < difference(first, second).high


def test_intervals_cover_the_refitted_models_figure_on_new_patients():
    found = coverage(fit_lda, (12, 2, 5), effect=1.5, n_cohorts=40, seed=1)
    assert min(rows[:, 0].mean() for rows in found.values()) >= 0.9
