import numpy as np
import pytest
from scipy import ndimage

from napari_octclf.core.picture import Picture, Windows
from napari_octclf.features.filters import REACH, Filters, filled, filters


def responses(cells, upright):
    rows, columns = np.indices(cells.shape[:2]).reshape(2, -1)
    picture = Picture(cells, np.ones(cells.shape[:2], bool), upright=upright)
    values = Filters().extract(picture, Windows(rows, columns, 1, 1, (1, 1)))
    names = [each.name for each in filters(cells.shape[2], upright)]
    assert len(set(names)) == len(names)
    return dict(zip(names, values.T.reshape(-1, *cells.shape[:2]), strict=True))


def test_means_and_extremes_equal_scipys():
    cells = np.random.default_rng(0).uniform(0, 255, (60, 70, 2)).astype(np.float32)
    found, inner = responses(cells, upright=False), np.s_[20:-20, 20:-20]
    triangle = np.convolve(np.ones(4), np.ones(4)) / 16
    smooth = ndimage.convolve(cells[..., 0], np.outer(triangle, triangle))
    np.testing.assert_allclose(found["level 1 within 4"][inner], smooth[inner], rtol=1e-5)
    brightest = ndimage.maximum_filter(smooth, 15)
    np.testing.assert_allclose(found["brightest within 8"][inner], brightest[inner], rtol=1e-5)
    closed = ndimage.grey_closing(smooth, 15)
    np.testing.assert_allclose(found["closed within 8"][inner], closed[inner], rtol=1e-5)


@pytest.mark.parametrize(("channels", "upright"), [(2, True), (4, False), (13, False)])
def test_no_filter_sees_beyond_its_reach(channels, upright):
    cells = np.random.default_rng(1).uniform(0, 255, (REACH + 30, 12, channels)).astype(np.float32)
    whole, cut = responses(cells, upright), responses(cells[: REACH + 10], upright)
    for name, values in whole.items():
        np.testing.assert_array_equal(values[:10], cut[name][:10], name)


def test_a_volumes_layers_are_its_depth_means_and_ignore_a_gain():
    stack = np.random.default_rng(2).integers(20, 200, (6, 8, 100), np.uint8)

    def cells(data):
        return Filters().cells(Picture(data, data[..., 0] > 0, slice_um=5, content="stack"), (1, 1))

    plain, brighter = cells(stack), cells(stack + 30)
    np.testing.assert_allclose(plain[..., 0] + plain[..., 8], stack[..., 76:].mean(2), rtol=1e-5)
    np.testing.assert_allclose(brighter[..., 1:], plain[..., 1:], atol=1e-3)


def test_nothing_of_an_unknown_cell_survives_its_filling():
    cells = np.random.default_rng(3).uniform(0, 1, (20, 20, 2))
    known = np.hypot(*(np.indices((20, 20)) - 4)) > 6
    result = filled(np.where(known[..., None], cells, 99), known)
    np.testing.assert_array_equal(result[known], cells[known])
    assert np.isin(result, cells[known]).all()


def test_filters_see_a_mirror_past_the_edge():
    cells = np.random.default_rng(0).uniform(0, 255, (20, 70, 2)).astype(np.float32)
    found = responses(cells, upright=False)
    wider = responses(np.pad(cells, [(REACH,) * 2] * 2 + [(0, 0)], "symmetric"), upright=False)
    inside = np.s_[REACH:-REACH, REACH:-REACH]
    for name in (name for name in found if not name.startswith("ridge")):
        np.testing.assert_allclose(found[name], wider[name][inside], atol=0.01)
