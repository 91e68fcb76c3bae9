"""What holds for every classical extractor."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_octclf.core.errors import Cancelled
from napari_octclf.core.picture import Picture
from napari_octclf.core.progress import Progress
from napari_octclf.features.bscan_texture import BscanTexture
from napari_octclf.features.ctsw import Ctsw
from napari_octclf.features.haralick import Haralick
from napari_octclf.features.histogram import Histogram
from tests.features.pictures import describe, texture, windows_at

SHAPE = (40, 46)
CASES = {
    "haralick": (Haralick(distances_px=(1, 3, 12), levels=20), 3, np.uint8),
    "haralick grey": (Haralick(grey=True, distances_px=(2,)), 3, np.uint8),
    "ctsw grey": (Ctsw(histograms="both"), 1, np.uint8),
    "ctsw composites": (Ctsw(), 6, np.uint8),
    "histogram": (Histogram(highest_per_mm=200), 1, np.float32),
    "signal": (BscanTexture(), 1, np.float32),
    "colour": (BscanTexture(), 3, np.uint8),
}
each_extractor = pytest.mark.parametrize(
    ("extractor", "channels", "dtype"), CASES.values(), ids=CASES
)
sizes = st.tuples(st.integers(1, 30), st.integers(1, 30))


def scene(seed, size, channels, dtype):
    """Return a picture with a ragged mask, and windows in no order that overlap or repeat."""
    rng = np.random.default_rng(seed)
    mask = texture((*SHAPE, 1), seed + 1)[..., 0] > rng.choice([0, 70, 150])
    corners = rng.integers(0, np.subtract(SHAPE, size) + 1, (6, 2))
    corners[:4, 0] = corners[0, 0]
    corners[1] = corners[0]
    mask[tuple(corners.T)] = True
    data = texture((*SHAPE, channels), seed).astype(dtype)
    return Picture(data, mask), windows_at(corners, *size)


@each_extractor
@given(st.integers(0, 999), sizes)
def test_a_window_equals_itself_cut_out_whatever_lies_outside_the_mask(
    extractor, channels, dtype, seed, size
):
    picture, windows = scene(seed, size, channels, dtype)
    together = extractor.extract(picture, windows)
    assert together.shape == (len(windows), len(set(extractor.feature_names(channels, False))))
    assert together.dtype == np.float32
    assert np.isfinite(together).all()
    spoilt = picture.data.copy()
    spoilt[~picture.mask] = np.nan if dtype is np.float32 else ~spoilt[~picture.mask]
    for index in (0, 3, 5):
        box = windows.box(index)
        alone = describe(extractor, spoilt[box], picture.mask[box])
        np.testing.assert_array_equal(alone, together[index])


@each_extractor
@pytest.mark.parametrize("level", [0, 255])
def test_a_blank_picture_has_finite_features(extractor, channels, dtype, level):
    assert np.isfinite(describe(extractor, np.full((*SHAPE, channels), level, dtype))).all()


@each_extractor
def test_memory_layout_does_not_matter(extractor, channels, dtype):
    picture, windows = scene(1, (20, 24), channels, dtype)
    data, mask = np.asfortranarray(picture.data), np.asfortranarray(picture.mask)
    data.flags.writeable = mask.flags.writeable = False
    np.testing.assert_allclose(
        extractor.extract(Picture(data, mask), windows), extractor.extract(picture, windows), 1e-6
    )


@each_extractor
def test_no_windows_give_an_empty_table(extractor, channels, dtype):
    picture, windows = scene(1, (20, 24), channels, dtype)
    names = extractor.feature_names(channels, False)
    assert extractor.extract(picture, windows.take(slice(0))).shape == (0, len(names))


@each_extractor
def test_cancel_stops_extraction(extractor, channels, dtype):
    progress = Progress()
    progress.stop.set()
    with pytest.raises(Cancelled):
        extractor.extract(*scene(1, (20, 24), channels, dtype), progress)
