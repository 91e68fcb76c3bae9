"""Which pixels are tissue: Appendix A.1 of the multilayer paper, where there is a background."""

from collections.abc import Callable
from functools import partial

import numpy as np
import shapely
from scipy import ndimage
from skimage.filters import threshold_otsu

from napari_octclf.core.arrays import Array, Bytes, Floats, Ints, Mask
from napari_octclf.core.geometry import BrushStroke, pixel_box, rasterise
from napari_octclf.core.kernels import kernel
from napari_octclf.core.parallel import blocks, thread_map
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.scan import Plane, ScanKind, plane_pixel_um
from napari_octclf.optics.edges import THICK, Contrast, measure_contrast, without_saturated
from napari_octclf.optics.runs import binned, layer_means
from napari_octclf.optics.volume import ALL, CodedVolume

_DISC_UM = 100.0
_DISC_PX = 10
# Background rises above the noise floor by less than this share of what tissue does.
_BACKGROUND_SHARE = 0.45
# Stain takes at least this many levels from the darkest channel.
_STAINED = 12
_EDGE_PX = 4
# Background varies by less than this share of the tissue's level.
_EVEN = 0.055
# Over the 100 µm that the mask reads, this is a scattering coefficient of 1 per mm.
_CLEAR_FALL_DB = 0.87
# Without a scale, tissue is taken to stand this far above the noise, for that test alone.
_USUAL_SPAN_DB = 35.0
MASK_DEPTH_UM = 100.0

Clear = Callable[[Mask], bool]


def disc_radius(
    shape: tuple[int, ...], pixel_um: tuple[float, float] | None, literal: bool
) -> float:
    """Return the radius in pixels below which a speck or a gap is taken for speckle."""
    radius = _DISC_PX if pixel_um is None else min(_DISC_UM / max(pixel_um), 3 * _DISC_PX)
    # Only a field that could hardly hold the disc shrinks it, or cropping would change the mask.
    return max(1.0, min(radius, min(shape[:2]) / (25 if literal or pixel_um is None else 18)))


def open_by_reconstruction(mask: Mask, radius: float) -> Mask:
    """Keep, whole, those parts of a mask that can hold a disc."""
    if mask.all() or not mask.any():
        return mask
    parts, count = ndimage.label(mask, np.ones((3, 3)))
    reach = int(radius)
    disc = np.argwhere(np.ones((2 * reach + 1,) * 2)) - reach
    away = np.hypot(*disc.T)
    rim_first = disc[np.argsort(-away)][np.count_nonzero(away > radius) :]
    return np.asarray(_hold(np.ascontiguousarray(parts), count, rim_first)[parts])


@kernel
def _hold(parts: Ints, count: int, disc: Ints) -> Mask:
    """Say which parts hold a disc of (row, column) steps, which may reach past the edge.

    It stops at a part's first, and so takes a tenth of a distance transform's time.
    """
    holds, (rows, columns) = np.zeros(count + 1, np.bool_), parts.shape
    for y in range(rows):
        for x in range(columns):
            if parts[y, x] and not holds[parts[y, x]]:
                for k in range(len(disc)):
                    row, column = y + disc[k, 0], x + disc[k, 1]
                    if 0 <= row < rows and 0 <= column < columns and not parts[row, column]:
                        break
                else:
                    holds[parts[y, x]] = True
    return holds


def tidy(mask: Mask, radius: float) -> Mask:
    """Drop specks and fill gaps: A.1's operations, which commute with its threshold."""
    return ~open_by_reconstruction(~open_by_reconstruction(mask, radius), radius)


def _rim(field: Mask) -> Mask:
    return field & ~ndimage.minimum_filter(field, 3, mode="constant")  # type: ignore[no-any-return]


def _around(above: Floats, dim: Mask, field: Mask, radius: float, literal: bool) -> Mask:
    """Return the dim part of the field's rim if it lies around a solid body, and else nothing."""
    # The field's very edge is always dim, so its rim is taken a little way in.
    rim = _rim(ndimage.minimum_filter(field, 2 * round(radius) + 3, mode="nearest"))
    body, found = field & ~dim, dim & rim
    if found.sum() <= 0.6 * rim.sum():
        # A crop leaves background on some sides only. Unlike gaps in tissue, it is wide and even.
        found &= open_by_reconstruction(dim, 1.5 * radius)
        if literal or found.sum() <= 0.1 * rim.sum():
            return np.zeros_like(dim)
        low, middle = np.quantile(above[found], [0.1, 0.6])
        found &= middle - low < _EVEN * np.median(above[body])
    return found & (found.any() and open_by_reconstruction(body, radius).sum() > body.sum() / 2)


def _smooth(image: Array, sigma: float) -> Floats:
    smooth = image.astype(np.float32)
    for axis in (0, 1):
        lines = np.moveaxis(smooth, axis, 1)
        strips = [lines[some] for some in blocks(len(lines), 2**18 // lines.shape[1] + 1)]
        thread_map(lambda strip: ndimage.gaussian_filter1d(strip, sigma, output=strip), strips)
    return smooth


def bright_tissue(
    above_floor: Array,
    field: Mask,
    radius: float,
    logarithmic: bool,
    clear: Clear | None = None,
    literal: bool = True,
) -> Mask:
    """Return the tissue of an OCT or SHG en-face image, within the ``field`` that has a signal.

    Otsu's threshold cuts any image in two, so its dark side counts as background only if it lies
    near the floor, or if it lies around the rest and ``clear`` finds that light passes through it.
    """
    if not field.any():
        return field
    sigma = radius / (4 if logarithmic else 1.5)
    above = np.maximum(_smooth(above_floor * field, sigma), 0)
    if not field.all():
        above = field * above / np.maximum(_smooth(field, sigma), 1e-3)
    if not logarithmic:
        # On a linear scale, faint tissue lies nearer to the background than to bright tissue.
        above = np.sqrt(above)
    bright = above > threshold_otsu(above[field])
    dim = field & ~bright
    if not (bright.any() and dim.any()):
        return np.greater(above, 0)
    dark, light = np.median(above[dim]), np.median(above[bright])
    if (
        clear
        and dark < 0.8 * light
        and (rim := _around(above, dim, field, radius, literal)).any()
        and clear(dim)
    ):
        around = np.median(above[rim])
        threshold = min((around + light) / 2, around + 0.15 * light)
    elif dark > _BACKGROUND_SHARE * light:
        # Both sides are tissue. Background too small for Otsu's method to see is left out.
        threshold = _BACKGROUND_SHARE * light / 2
    else:
        threshold = min((dark + light) / 2, _BACKGROUND_SHARE * light)
        if clear and not literal:
            # As above, so that a crop does not move the tissue's border.
            threshold = min(threshold, dark + 0.15 * light)
    return field & tidy(above > threshold, radius)


def stained_tissue(picture: Bytes, radius: float) -> Mask:
    """Return the tissue of a bright-field colour picture, whose background is blank glass."""
    darkest, lightest = picture.min(axis=2), picture.max(axis=2)
    smooth = _smooth(darkest, radius / 4)
    roughness = _smooth(np.abs(darkest - smooth), radius / 2)
    padding = ndimage.maximum_filter(lightest < 8, 7)
    padding = open_by_reconstruction(padding, radius)
    blank, tint = (roughness < 3) & ~padding, (lightest - darkest) / np.maximum(lightest, 1)
    # Glass has no colour, unless a photograph's lamp tints it, and then it surrounds the section.
    blank &= tint < (0.25 if (blank | padding)[_rim(np.ones_like(blank))].mean() > 0.6 else 0.08)
    glass = np.zeros(darkest.shape, bool)
    if blank.mean() > 0.05:
        level = np.median(smooth[blank])
        if level > np.quantile(smooth, 0.99) - 2 * _STAINED:
            glass = smooth > level - _STAINED
    return tidy(~glass & ~padding, radius)


def bscan_tissue(image: Bytes, surface: Floats, contrast: Contrast) -> Mask:
    """Return the (z, x) band from just above the surface to where the signal sinks into noise.

    Dark layers inside the band belong to it, and so does the edge itself.
    """
    depth = np.arange(len(image))[:, None]
    smooth = ndimage.uniform_filter(np.maximum(image, contrast.floor, dtype=np.float32), (9, 15))
    bright = (smooth > contrast.floor + 0.25 * contrast.span) & (depth >= surface)
    bright = open_by_reconstruction(bright, 3)
    last = np.where(bright, depth, 0).max(axis=0)
    # A vessel's shadow does not end the tissue beneath it.
    last = ndimage.grey_closing(last, 25)
    band: Mask = (depth >= surface - _EDGE_PX) & (depth <= np.fmax(last, surface + THICK))
    return band


def find_tissue(
    volume: CodedVolume, surface: Floats, starts: Ints, depth: int, progress: Progress = SILENT
) -> Mask:
    """Return a scan's tissue as (y, x), or as (z, x) for a single B-scan.

    In a volume it is judged on the mean of ``depth`` samples from ``starts`` down.
    """
    scan, levels = volume.scan, volume.levels
    radius = disc_radius(scan.shape, plane_pixel_um(scan.description, Plane.ENFACE), volume.literal)
    stained = scan.description.modality not in ("oct", "shg") and scan.kind is ScanKind.ENFACE
    if stained and scan.colour is not None and np.median(scan.colour.max(axis=2)) > 64:
        return stained_tissue(scan.colour, radius)
    if scan.kind is ScanKind.ENFACE:
        image = levels.grey.to_bytes(volume.read(ALL)[..., 0])
        return bright_tissue(image, np.ones(image.shape, bool), radius, levels.db is not None)
    sample = volume.sample if volume.literal else without_saturated(volume.sample)
    contrast = measure_contrast(binned(sample, 1, 8), volume)
    inside = not np.any(surface)
    if scan.kind is ScanKind.BSCAN:
        image = sample[0].T
        return np.ones(image.shape, bool) if inside else bscan_tissue(image, surface[0], contrast)
    depth = scan.shape[2] if inside else depth

    def mean_below(rows: slice) -> Floats:
        runs = volume.flattened(rows, starts[rows], depth)
        means = np.empty((*runs.shape[:2], 1), np.float32)
        layer_means(runs, np.array([0, depth], np.uint32), means)
        return means[..., 0]

    found, top = np.isfinite(surface), volume.gather(mean_below, progress, "Finding the tissue")
    floor = 0.0 if inside and levels.db is None else contrast.floor
    db_per_code = levels.db.gain if levels.db else _USUAL_SPAN_DB / contrast.span
    clear = None if inside else partial(_is_clear, volume, starts, depth, db_per_code)
    return bright_tissue(top - floor, found, radius, not inside, clear, volume.literal)


def _is_clear(
    volume: CodedVolume, starts: Ints, depth: int, db_per_code: float, where: Mask
) -> bool:
    """Tell whether the signal hardly falls below the surface, as in paraffin and in no stroma."""
    rows = slice(None, None, max(1, len(starts) // 16))
    runs = volume.flattened(rows, starts[rows], 3 * depth)[where[rows]]
    if not runs.size:
        return False
    fall = np.mean(runs[:, depth : 2 * depth]) - np.mean(runs[:, 2 * depth :])
    return bool(fall * db_per_code < _CLEAR_FALL_DB)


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
