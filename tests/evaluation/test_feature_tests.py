import numpy as np
import pytest
from scipy import stats

from napari_octclf.evaluation.feature_tests import compare_classes, patient_means


def test_the_unit_is_a_patients_mean_within_a_class():
    values = np.array([[1.0], [3], [10], [7]])
    means = patient_means(values, np.array([9, 9, 9, 4]), np.array([0, 0, 1, 0]))
    assert (means.patients.tolist(), means.labels.tolist()) == ([4, 9, 9], [0, 0, 1])
    assert means.values.ravel().tolist() == [7, 2, 10]
    assert not means.independent


@pytest.mark.parametrize("sizes", [(5, 7), (6, 9, 12)])
def test_independent_patients_get_scipys_tests(sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    values = np.random.default_rng(0).normal(labels[:, None] * [0, 0.5, 2], 1)
    tests = compare_classes(patient_means(values, np.arange(len(labels)), labels))
    groups = [values[labels == label] for label in range(len(sizes))]
    anova = stats.f_oneway(*groups).pvalue
    np.testing.assert_allclose(tests.anova.p, anova, rtol=1e-4)
    np.testing.assert_allclose(tests.anova.q, stats.false_discovery_control(anova), rtol=1e-4)
    tukey = np.array([stats.tukey_hsd(*(g[:, i] for g in groups)).pvalue for i in range(3)])
    for outcome in tests.tukey:
        np.testing.assert_allclose(outcome.p, tukey[:, *outcome.classes], rtol=0.01, atol=1e-9)
    ranked = [stats.mannwhitneyu(*(groups[c] for c in o.classes)).pvalue for o in tests.rank_sum]
    np.testing.assert_allclose([o.p for o in tests.rank_sum], ranked)
    corrected = np.concatenate([o.q for o in tests.rank_sum])
    np.testing.assert_allclose(corrected, stats.false_discovery_control(ranked, axis=None))
    assert tests.rank_sum[0].test == "Wilcoxon rank-sum"


def test_a_difference_within_patients_is_found_beneath_large_differences_between_them():
    patients, labels = np.repeat(np.arange(8), 2), np.tile([0, 1], 8)
    values = (100.0 * patients + labels)[:, None]
    tests = compare_classes(patient_means(values, patients, labels))
    assert tests.anova.test == "ANOVA, permuted by patient"
    for outcome in (tests.anova, *tests.tukey, *tests.rank_sum):
        # Of the 256 ways to swap labels within patients, two are this extreme.
        assert outcome.p[0] == pytest.approx(2 / 256, abs=0.004)


def test_meaningless_features_are_significant_one_time_in_twenty():
    rng = np.random.default_rng(0)
    patients, labels = rng.integers(0, 24, 50), rng.integers(0, 3, 50)
    values = rng.normal(0, 3, (24, 400))[patients] + rng.normal(0, 1, (50, 400))
    tests = compare_classes(patient_means(values, patients, labels))
    any_pair = np.min([outcome.p for outcome in tests.tukey], axis=0)
    for p in (tests.anova.p, any_pair, tests.rank_sum[0].p):
        assert 0.02 < (p < 0.05).mean() < 0.08
    assert tests.anova.q.min() > 0.05


@pytest.mark.parametrize("patients", [range(6), [0, 1, 2, 0, 1, 5]])
def test_a_constant_feature_is_never_significant(patients):
    labels = np.repeat([0, 1], 3)
    values = np.transpose([np.full(6, 0.1), labels])
    tests = compare_classes(patient_means(values, np.array(patients), labels))
    for outcome in (tests.anova, *tests.tukey, *tests.rank_sum):
        assert outcome.p[0] == 1
        assert outcome.p[1] < 0.3


def test_a_class_with_one_patient_is_not_tested():
    values = np.arange(10.0).reshape(5, 2)
    tests = compare_classes(patient_means(values, np.arange(5), np.array([0, 0, 1, 2, 2])))
    assert tests.anova.classes == (0, 2)
    assert compare_classes(patient_means(values, np.arange(5), np.array([0, 0, 0, 0, 1]))) is None
