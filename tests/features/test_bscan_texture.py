import numpy as np
import pytest
from scipy.ndimage import generic_filter
from skimage.feature import graycomatrix, graycoprops
from skimage.measure import shannon_entropy

from napari_octclf.features.bscan_texture import BscanTexture
from tests.features.pictures import by_name, describe, texture

STEP_UM = 5.0


def speckled_db(mu_per_mm, glare=0):
    """Return 0.6 mm of tissue, averaged over four B-scans, above a noise floor at -35 dB."""
    depth_mm = np.arange(120) * STEP_UM / 1000
    intensity = np.exp(-2 * mu_per_mm * depth_mm) + 10**-3.5
    intensity[:2] += glare
    speckle = np.random.default_rng(0).gamma(4, 1 / 4, (120, 200, 1))
    return (10 * np.log10(intensity[:, None, None] * speckle)).astype(np.float32)


def test_texture_equals_scikit_image_and_scipy():
    data = texture((30, 34, 1))
    grey = data[..., 0]
    found = by_name(BscanTexture(normalise=False), data)
    matrices = graycomatrix(grey // 16, [1], np.radians([0, 45, 90, 135]), 16, symmetric=True)
    local = generic_filter(grey.astype(float), np.nanstd, 7, mode="constant", cval=np.nan)
    assert found["entropy"] == pytest.approx(shannon_entropy(grey))
    assert found["local SD"] == pytest.approx(local.mean())
    assert found["homogeneity"] == pytest.approx(graycoprops(matrices, "homogeneity").mean())


def test_coarseness_of_white_noise_follows_theory_and_a_ramp_has_none():
    noise = np.random.default_rng(0).integers(0, 256, (300, 300, 1), np.uint8)
    ramp = np.indices((40, 40, 1)).sum(axis=0).astype(np.uint8)
    strict = BscanTexture(tolerance=0, normalise=False)
    # The integral of (u² + (1 - u)²)⁴ from 0 to 1, which ties lower a little.
    assert by_name(strict, noise)["coarseness"] == pytest.approx(83 / 315, abs=0.012)
    assert by_name(strict, ramp)["coarseness"] == 0
    assert by_name(strict.but(tolerance=40), noise)["coarseness"] < 0.12


@pytest.mark.parametrize("mu_per_mm", [2, 4.4, 9.1, 14])
@pytest.mark.parametrize("glare", [0, 30])
def test_attenuation_is_true_despite_glare_and_the_noise_floor(mu_per_mm, glare):
    data = speckled_db(mu_per_mm, glare)
    found = by_name(BscanTexture(), data, pixel_um=(STEP_UM, 10), calibrated=True)
    assert found["attenuation (1/mm)"] == pytest.approx(mu_per_mm, rel=0.05)


def test_without_calibration_the_slope_is_named_as_such():
    data = (200 - 3 * np.indices((40, 20, 1))[0]).astype(np.uint8)
    assert by_name(BscanTexture(), data)["slope (grey levels per pixel)"] == pytest.approx(-3)


def test_normalised_texture_ignores_gain_and_contrast():
    data = speckled_db(4.4)
    plain, changed = describe(BscanTexture(), data), describe(BscanTexture(), 2 * data + 30)
    np.testing.assert_allclose(changed, plain * [1, 1, 1, 1, 2], rtol=2e-3)
