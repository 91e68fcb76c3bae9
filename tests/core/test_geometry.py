import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.geometry import clean_outline, pixel_box, rasterise, whole_plane


@given(st.integers(0, 10**6))
def test_rasterising_agrees_with_shapely_on_tangled_outlines_with_holes(seed):
    rng = np.random.default_rng(seed)
    tangle = clean_outline(shapely.Polygon(rng.uniform(-10, 50, (7, 2))))
    outline = tangle.difference(shapely.Point(rng.uniform(10, 30, 2)).buffer(4))
    found = np.zeros((37, 41), bool)
    box = pixel_box(outline, found.shape)
    found[box] = rasterise(outline, box)
    rows, columns = np.indices(found.shape)
    np.testing.assert_array_equal(found, shapely.contains_xy(outline, columns, rows))


def test_neighbouring_regions_share_no_pixel_and_miss_none():
    box = slice(0, 6), slice(0, 8)
    left, right = (rasterise(shapely.box(x, 0, x + 4, 6), box) for x in (0, 4))
    assert (left ^ right).all()
    assert rasterise(whole_plane((6, 8)), box).all()


@pytest.mark.parametrize("points", [[(0, 0), (1, 1), (2, 2)], [(0, 0), (1, np.inf), (2, 0)]])
def test_an_outline_without_an_inside_is_refused(points):
    with pytest.raises(OctclfError, match="Draw"):
        clean_outline(shapely.Polygon(points))
