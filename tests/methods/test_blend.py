import numpy as np
import pytest
from scipy.special import softmax

from napari_octclf.methods.painting import fit_powers

N = 6000


def blend(probabilities, powers):
    return softmax(np.tensordot(powers, np.log(probabilities), 1), axis=1)


def gaussian_classes(seed):
    """Labels, and the true log-odds of a unit-variance measurement of them."""
    rng = np.random.default_rng(seed)
    labels = np.arange(N) % 2
    evidence = 2 * labels - 1 + rng.normal(size=N)
    return labels, np.column_stack([-evidence, evidence])


@pytest.mark.parametrize("boldness", [0.2, 1.8])
def test_calibration_recovers_the_true_posterior(boldness):
    labels, truth = gaussian_classes(0)
    stated = softmax(boldness * truth, axis=1)
    powers = fit_powers(stated[None], labels, np.ones(N), N)
    np.testing.assert_allclose(blend([stated], powers), softmax(truth, axis=1), atol=0.02)


def test_independent_evidence_adds_up_and_noise_is_dropped():
    labels, first = gaussian_classes(1)
    noise = np.random.default_rng(3).normal(size=(N, 2))
    held_out = softmax([first, gaussian_classes(2)[1], noise], axis=2)
    np.testing.assert_allclose(fit_powers(held_out, labels, np.ones(N), N), [1, 1, 0], atol=0.1)


def test_a_method_that_is_worse_than_chance_is_not_turned_round():
    labels, truth = gaussian_classes(0)
    wrong = softmax(-truth, axis=1)
    calibrated = blend([wrong], fit_powers(wrong[None], labels, np.ones(N), N))
    assert abs(calibrated - 0.5).max() < 0.05
    assert (calibrated.argmax(axis=1) == wrong.argmax(axis=1)).all()


def test_weak_methods_do_not_water_down_a_strong_one():
    """With 60 patients, three weak methods that share their errors are no help to a strong one."""
    shares = []
    for seed in range(20):
        rng, labels = np.random.default_rng(seed), np.arange(60) % 2
        weak = 0.4 * (2 * labels - 1) + rng.normal(size=60) + rng.normal(0, 0.3, (3, 60))
        evidence = np.vstack([weak, 1.6 * (2 * labels - 1) + rng.normal(size=60)])
        held_out = softmax(np.stack([-evidence, evidence], axis=2), axis=2)
        powers = fit_powers(held_out, labels, np.ones(60), 60)
        shares.append(powers[3] / powers.sum())
    assert np.mean(shares) > 0.85
