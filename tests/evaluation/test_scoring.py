import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.filters import apply_hysteresis_threshold

from napari_octclf.evaluation.calling import CallRule
from napari_octclf.evaluation.scoring import Trial, Truth, choose_rule, score_scan

SIDES = np.array([False, True])


def boxes(*spans, values=None):
    image = np.zeros((40, 60))
    for number, (top, left, side) in enumerate(spans):
        image[top : top + side, left : left + side] = values[number] if values else number + 1
    return image


def truth(kind, *lesions, healthy=True):
    numbers = boxes(*lesions).astype(int)
    names = tuple((n + 1, 1) for n in range(len(lesions)))
    return Truth(kind, numbers, names, numbers > 0, (numbers == 0) & healthy)


@given(st.integers(0, 1000), st.integers(1, 12))
def test_an_area_is_called_whole_when_enough_of_it_reaches_the_threshold(seed, least):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(30, 30)), 1.5)
    suspicion = 1 / (1 + np.exp(-8 * field))
    rule = CallRule(threshold=0.8, extent=0.5, least_pixels=least)
    called = rule.call(np.array([1 - suspicion, suspicion]), SIDES, suspicion >= 0) == 1
    numbers, count = ndimage.label(suspicion >= 0.5, np.ones((3, 3)))
    kept = [n for n in range(1, count + 1) if (suspicion[numbers == n] >= 0.8).sum() >= least]
    np.testing.assert_array_equal(called, np.isin(numbers, kept))
    if least == 1:
        assert called[apply_hysteresis_threshold(suspicion, 0.5, 0.8)].all()


def test_a_scan_is_scored_by_the_published_definitions():
    known = truth("outlined", (0, 0, 10), (0, 20, 10), (0, 40, 10), healthy=np.arange(60) < 30)
    # A quarter of the first lesion, a fifth of the second, healthy tissue, and unlabelled tissue.
    suspicion = boxes((5, 5, 6), (0, 20, 4), (25, 0, 3), (25, 40, 5), values=[0.92] * 4)
    withheld = boxes((0, 40, 10)) > 0
    score = score_scan(
        known,
        np.array([1 - suspicion, suspicion + withheld]),
        SIDES,
        np.ones_like(withheld),
        withheld,
        suspicion > 0,
        CallRule(threshold=0.5, extent=0.5),
        0.01,
    )
    assert [(each.found, each.withheld) for each in score.lesions] == [(1, 0), (0, 0), (0, 1)]
    assert sorted(each.outcome for each in score.areas) == ["false", "hit", "hit", "unknown"]
    assert (score.overlap_pixels, score.scored_pixels) == (25 + 16, 36 + 16 + 9)
    assert score.lesions[0].area_mm2 == pytest.approx(1)
    assert score.areas_at == (4,) * 9 + (0,) * 3


def trials(rng, count):
    """Lesions and one false area on each healthy scan, whose peaks overlap."""
    made = []
    for number in range(count):
        peak, false = rng.uniform(0.45, 1), number * 0.618 % 1 * 0.95
        sick = Trial.of(
            truth("outlined", (5, 5, 8)), boxes((5, 5, 8), values=[peak]), [1], number, 0
        )
        made += [sick, Trial.of(truth("healthy"), boxes((5, 5, 8), values=[false]), [1], -1, 0)]
    return made


def test_the_threshold_keeps_its_rate_of_false_areas_or_its_sensitivity():
    known = trials(np.random.default_rng(0), 150)
    # False peaks are even on 0 to 0.95, so 0.8 is the lowest step that leaves under a fifth.
    assert choose_rule(known, [1], None).threshold == 0.8
    assert choose_rule(known, [1], 0.8).threshold == 0.5
    # Six patients cannot promise 95%, so it goes below the faintest lesion that they show.
    faintest = max(c.threshold for c in choose_rule(known[:12], [1], None).costs if c.found == 1)
    assert choose_rule(known[:12], [1], 0.95).threshold < faintest


def test_a_rule_does_not_find_lesions_by_calling_everything():
    known = truth("outlined", (5, 5, 4), (20, 30, 4), (30, 10, 4))
    suspicion = np.full((40, 60), 0.65)
    suspicion[5, 5:7] = 0.96
    rule = choose_rule([Trial.of(known, suspicion, [1], n, n) for n in range(6)], [1], None)
    assert min(rule.extent, rule.threshold) > 0.65


def test_one_odd_diseased_scan_does_not_rule_out_every_threshold():
    def trial(number, odd):
        known = truth("outlined", (5, 5, 8))
        spots = [(25, 6 * n, 3) for n in range(9 * odd)]
        suspicion = boxes((5, 5, 8), *spots, values=[0.9] + [0.99] * len(spots))
        return Trial.of(known, suspicion.clip(0.01), [1], number, number)

    assert choose_rule([trial(n, n == 0) for n in range(8)], [1], None).threshold < 0.9


def test_a_kept_rule_stays_and_gets_its_costs_on_the_new_patients():
    known, kept = trials(np.random.default_rng(0), 20), CallRule(threshold=0.6, extent=0.2)
    rule = choose_rule(known, [1], None, kept)
    assert rule.but(costs=()) == kept
    wanted = np.mean([number * 0.618 % 1 * 0.95 >= 0.6 for number in range(20)])
    assert {c.threshold: c.false_areas for c in rule.costs}[0.6] == pytest.approx(wanted)
