import numpy as np
import pytest
from skimage.color import rgb2gray
from skimage.feature import graycomatrix, graycoprops

from benchmarks import plain_features
from napari_octclf.core.picture import Picture
from napari_octclf.features.haralick import Haralick
from tests.features.pictures import by_name, describe, texture, windows_at


def test_overlapping_windows_equal_scikit_image():
    data = texture((150, 190, 3))
    windows = windows_at([(0, 0), (0, 30), (0, 70), (39, 30)], 111, 120)
    found = Haralick().extract(Picture(data, np.ones(data.shape[:2], bool)), windows)
    expected = [plain_features.haralick(data[windows.box(index)]) for index in range(4)]
    assert found.shape == (4, 366)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("levels", [2, 256])
def test_the_papers_angles_equal_scikit_image(levels):
    data, angles = texture((30, 40, 1)), (0, 90, 180, 270)
    found = describe(Haralick(distances_px=(1, 7), angles_deg=angles, levels=levels), data)
    np.testing.assert_allclose(found, plain_features.haralick(data, (1, 7), angles, levels), 1e-5)


def test_a_constant_window_equals_scikit_image():
    data = np.full((20, 20, 1), 201, np.uint8)
    found = describe(Haralick(distances_px=(1, 3)), data)
    np.testing.assert_allclose(found, plain_features.haralick(data, (1, 3)), atol=1e-6)


def test_only_pairs_inside_the_mask_count():
    data, mask = texture((30, 30, 1)), texture((30, 30, 1), seed=5)[..., 0] > 110
    found = by_name(Haralick(levels=16, distances_px=(3,)), data, mask)
    marked = np.where(mask, data[..., 0] // 16, 16)
    matrix = graycomatrix(marked, [3], [3 * np.pi / 4], 17, symmetric=True)[:16, :16]
    for name in ("contrast", "correlation", "energy"):
        assert found[f"{name} 3 px 135°"] == pytest.approx(graycoprops(matrix, name).item(), 1e-5)
    assert found["SD"] == pytest.approx(data[mask].std())


def test_colour_as_grey_is_its_luminance():
    data = texture((110, 110, 3))
    grey = np.rint(rgb2gray(data.astype(float))).astype(np.uint8)[..., None]
    found = describe(Haralick(grey=True), data)
    assert len(found) == 122
    np.testing.assert_allclose(found, plain_features.haralick(grey), rtol=1e-3, atol=1e-4)


def test_a_distance_with_no_pair_takes_the_last_one_that_had():
    mask = np.zeros((40, 40), bool)
    mask[:8] = True
    found = by_name(Haralick(distances_px=(20, 1, 5)), texture((40, 40, 1)), mask)
    assert found["contrast 20 px 90°"] == found["contrast 5 px 90°"] > 0
    assert found["contrast 20 px 0°"] != found["contrast 5 px 0°"]


def test_distances_that_do_not_fit_are_dropped():
    assert Haralick().fitting(200, 25).distances_px == (1, 3, 6, 10, 15, 20)
    assert Haralick().fitting(1, 1).distances_px == (1,)
    assert Haralick().fitting(200, 200) == Haralick()
