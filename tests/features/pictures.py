"""Pictures and windows for the extractors' tests."""

import numpy as np
from scipy.ndimage import gaussian_filter

from napari_octclf.core.picture import Picture, Windows


def texture(shape, seed=0):
    """Return a (row, column, channel) image with both speckle and larger structure."""
    rng = np.random.default_rng(seed)
    coarse = gaussian_filter(rng.normal(0, 300, shape), (2, 2, 0))
    return np.clip(128 + coarse + rng.normal(0, 20, shape), 0, 255).astype(np.uint8)


def windows_at(corners, height, width):
    tops, lefts = np.array(corners, int).reshape(-1, 2).T
    return Windows(tops, lefts, height, width, (height, width))


def describe(extractor, data, mask=None, **about):
    """Return the features of a whole picture as one window."""
    mask = np.ones(data.shape[:2], bool) if mask is None else mask
    return extractor.extract(Picture(data, mask, **about), windows_at([0, 0], *mask.shape))[0]


def by_name(extractor, data, mask=None, **about):
    names = extractor.feature_names(data.shape[2], about.get("calibrated", False))
    return dict(zip(names, describe(extractor, data, mask, **about), strict=True))
