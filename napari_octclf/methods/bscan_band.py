"""Which part of a single B-scan a method judges, and which of that is only air."""

import numpy as np
from scipy import ndimage

from napari_octclf.core.arrays import Array, Mask
from napari_octclf.methods.pipeline import ViewedScan
from napari_octclf.optics.tissue import painted

# A gap that is narrower than this is a shadow or a cyst. In the floor it may be wider still.
_SHADOW_PX, _FLOOR_PX = 121, 301
# What is thinner than this is glass or a membrane.
_THICK_PX = 9
# Tissue rises above the air by this share of its usual rise.
_RISEN = 0.4
_SPECKLE_PX = (5, 9)


def judged_band(viewed: ViewedScan, tissue: Mask) -> Mask:
    """Widen an upright tissue mask, since fluid, fat and necrosis are as dark as air.

    Over such a pocket the surface may have dropped to its floor, so thick tissue that joins the
    mask is taken in too. Only the pixel method can learn to tell air from a pocket, so a window
    gets no air. A person's corrections have the last word.
    """
    corrections, top = viewed.prepared.corrections, tissue
    if tissue.all() or not tissue.any():
        return tissue
    grey = viewed.upright(viewed.prepared.image()).mean(axis=2, dtype=np.float32)
    if not corrections.surface:
        thick = ndimage.grey_opening(_bright(grey, tissue, _SPECKLE_PX), (_THICK_PX, _THICK_PX))
        top = ndimage.binary_propagation(tissue, mask=tissue | thick)
    band = _closed(_under(top), _SHADOW_PX) & _closed(_over(tissue), _FLOOR_PX)
    if not viewed.pipeline.dense:
        band &= tissue | ~air_in(band, grey, _SPECKLE_PX)
    return viewed.upright(painted(viewed.upright(band), corrections.strokes))


def air_in(band: Mask, grey: Array, smoothing: tuple[int, int] = (1, 5)) -> Mask:
    """Return the dark places of a band that lie above all its tissue, or below it."""
    if band.all():
        return ~band
    bright = band & _bright(grey, band, smoothing)
    return band & ~(_under(bright) & _over(bright))


def _bright(grey: Array, tissue: Mask, box: tuple[int, int]) -> Mask:
    smooth = ndimage.uniform_filter(grey, box)
    air = np.median(smooth[~tissue])
    return np.asarray(smooth > air + _RISEN * (np.median(smooth[tissue]) - air))


def _under(mask: Mask) -> Mask:
    return np.asarray(np.maximum.accumulate(mask))


def _over(mask: Mask) -> Mask:
    return _under(mask[::-1])[::-1]


def _closed(mask: Mask, width: int) -> Mask:
    return np.asarray(ndimage.minimum_filter1d(ndimage.maximum_filter1d(mask, width), width))
