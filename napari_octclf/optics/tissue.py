"""Which pixels are tissue: Appendix A.1 of the multilayer paper, where there is a background."""

import numpy as np
import shapely
from scipy import ndimage
from skimage.filters import threshold_otsu

from napari_octclf.core.arrays import Array, Bytes, Floats, Mask
from napari_octclf.core.corrections import BrushStroke
from napari_octclf.core.geometry import pixel_box, rasterise

_DISC_UM = 100.0
_DISC_PX = 10


def disc_radius(shape: tuple[int, ...], pixel_um: tuple[float, float] | None) -> float:
    """Return the radius in pixels below which a speck or a gap is taken for speckle."""
    radius = _DISC_PX if pixel_um is None else min(_DISC_UM / max(pixel_um), 3 * _DISC_PX)
    return max(1.0, min(radius, min(shape[:2]) / 25))


def open_by_reconstruction(mask: Mask, radius: float) -> Mask:
    """Keep, whole, those parts of a mask that can hold a disc."""
    if mask.all() or not mask.any():
        return mask
    parts, count = ndimage.label(mask, np.ones((3, 3)))
    kept = np.zeros(count + 1, bool)
    kept[parts[ndimage.distance_transform_edt(mask) > radius]] = True
    return kept[parts]  # type: ignore[no-any-return]


def tidy(mask: Mask, radius: float) -> Mask:
    """Drop specks and fill gaps. As thresholding commutes with A.1's operations, they run on bits."""
    return ~open_by_reconstruction(~open_by_reconstruction(mask, radius), radius)


def _smooth(image: Array, radius: float) -> Floats:
    return ndimage.gaussian_filter(image.astype(np.float32), radius / 4)  # type: ignore[no-any-return]


def bright_tissue(image: Array, floor: float, radius: float) -> Mask:
    """Return the tissue of an OCT or SHG en-face image, whose background lies near ``floor``."""
    smooth = _smooth(image, radius)
    threshold = threshold_otsu(smooth)
    bright = smooth > threshold
    if bright.all() or not bright.any():
        return smooth > floor  # type: ignore[no-any-return]
    if np.median(smooth[~bright]) - floor > 0.4 * (np.median(smooth[bright]) - floor):
        return np.ones(image.shape, bool)
    return tidy(bright, radius)


def stained_tissue(picture: Bytes, radius: float) -> Mask:
    """Return the tissue of a bright-field colour picture, whose background is blank glass."""
    darkest = _smooth(picture.min(axis=2), radius)
    return tidy(darkest < 220, radius)


def bscan_tissue(image: Array, surface: Floats, floor: float) -> Mask:
    """Return the (z, x) band from the surface down to where the signal sinks into the noise."""
    return np.arange(len(image))[:, None] >= surface - 3  # type: ignore[no-any-return]


def painted(mask: Mask, strokes: tuple[BrushStroke, ...]) -> Mask:
    """Return a mask with a person's brush strokes on top."""
    mask = mask.copy()
    for stroke in strokes:
        if stroke.points:
            line = shapely.LineString([stroke.points[0], *stroke.points])
            outline = line.buffer(stroke.radius)
            box = pixel_box(outline, mask.shape)
            mask[box][rasterise(outline, box)] = stroke.tissue
    return mask
