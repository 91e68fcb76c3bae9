"""Grey and colour values of images, and undoing what was done to a B-scan for display."""

from pathlib import Path

import numpy as np

from napari_octclf.core.arrays import Array, Bytes, LazyArray
from napari_octclf.core.errors import OctclfError
from napari_octclf.io.burnt_in import burnt_in, white_frame
from napari_octclf.io.lazy import Pages

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# JPEG noise or a small coloured marker leaves a grey image's channels far closer than this, on
# average and in grey levels of 255. The palest stained tissue is several times above it.
_MAX_GREY_SPREAD = 0.75
_COLOUR_MAPS = (
    *("jet", "turbo", "rainbow", "nipy_spectral", "gist_rainbow", "hsv", "hot", "afmhot"),
    *("viridis", "inferno", "magma", "plasma", "cividis"),
)
# How far, in grey levels, most colours may lie from a colour map's own.
_MAP_TOLERANCE = 10
_SAMPLED_PIXELS = 1024
# A larger picture is a mosaic, and no export for display.
_MAX_EXPORT_PIXELS = 2**23


def to_grey(pixels: Array) -> Array:
    """Return the luma of RGB or RGBA values, or the grey of grey and alpha, in the same type."""
    if pixels.shape[-1] < 3:
        return pixels[..., 0]
    red, green, blue = (pixels[..., channel] for channel in range(3))
    if np.array_equal(red, green) and np.array_equal(red, blue):
        return red
    grey = red * _LUMA[0] + green * _LUMA[1] + blue * _LUMA[2]
    luma: Array = (grey if pixels.dtype.kind == "f" else np.rint(grey)).astype(pixels.dtype)
    return luma


def true_colour(pixels: Array) -> Bytes | None:
    """Return an image's 8-bit RGB, or ``None`` if it is a grey image that was saved as colour."""
    if pixels.shape[-1] < 3:
        return None
    rgb = _eight_bit(pixels[..., :3])
    red, green, blue = rgb.transpose(2, 0, 1)
    spread = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    return np.ascontiguousarray(rgb) if spread.mean() > _MAX_GREY_SPREAD else None


def _eight_bit(rgb: Array) -> Bytes:
    if rgb.dtype == np.uint8:
        return rgb
    values = np.nan_to_num(rgb.astype(np.float32), posinf=0).clip(0)
    top = float(np.quantile(values, 0.999))
    # Cameras put 10 to 14 bits into 16, and floats run to 1 or to 255.
    white = next((w for w in (1, 255, 1023, 4095, 16383, 65535, 2**32) if top <= w), top)
    levels: Bytes = np.rint(values * np.float32(255 / white)).clip(0, 255).astype(np.uint8)
    return levels


def as_measured(path: Path, data: LazyArray, axes: str) -> tuple[LazyArray, list[str]]:
    """Return exported pictures without what was done or added for display, and notes on that.

    En face, colour may be a stain's and white may be glass, so both are left as they are.
    """
    lead, bscan = len(axes) - 2, "z" in axes
    if data.dtype not in (np.uint8, np.uint16) or axes[:lead] not in ("", "y"):
        return data, []
    if not bscan and data.shape[0] * data.shape[1] > _MAX_EXPORT_PIXELS:
        return data, []

    def page(number: int) -> Array:
        values = np.atleast_3d(data[number] if lead else data[...])[..., :3]
        return values if axes.endswith("x") else values.swapaxes(0, 1)

    middle = page(data.shape[0] // 2)
    coloured = true_colour(middle) is not None
    if coloured and not bscan:
        return data, []
    frame = white_frame(middle) & bscan
    name = _colour_map(path, _eight_bit(middle)[~frame]) if coloured else None
    if coloured and name is None:
        return data, []
    framed = bool(frame.any())

    def unframed(values: Array) -> Array:
        grey = to_grey(values) if name is None else _levels(_eight_bit(values), name)
        return np.where(white_frame(values), 0, grey) if framed else grey

    def drawn_over(grey: Array) -> Array:
        return burnt_in((grey >> 8).astype(np.uint8) if grey.dtype == np.uint16 else grey)

    marked = bool(drawn_over(unframed(middle)).any())
    if not (name or framed or marked):
        return data, []

    def measured(number: int) -> Array:
        grey = unframed(page(number))
        grey = np.where(drawn_over(grey), 0, grey) if marked else grey
        return grey if axes.endswith("x") else grey.T

    notes = {
        f"{path.name} is in false colour ({name}), which was turned back into brightness.": name,
        f"{path.name} has a white frame, which was blanked as it is no tissue.": framed,
        f"{path.name} has a colour bar or text, which was blanked as it is no tissue.": marked,
    }
    pages = Pages(
        data.shape[: len(axes)], np.dtype(np.uint8) if name else data.dtype, measured, lead
    )
    return pages, [note for note, holds in notes.items() if holds]


def _table(name: str) -> Array:
    from matplotlib import colormaps

    table: Array = colormaps[name](np.arange(256))[:, :3] * 255
    return table


def _colour_map(path: Path, pixels: Array) -> str | None:
    """Return the colour map that (pixel, 3) colours come from. An unknown rainbow is refused."""
    from scipy.spatial.distance import cdist

    sample = pixels[np.random.default_rng(0).integers(len(pixels), size=_SAMPLED_PIXELS)]
    if np.ptp(sample, axis=1).mean() < 16:
        return None
    # Each colour counts once, or the background alone would decide.
    colours = np.unique(sample, axis=0)
    misses = {name: cdist(colours, _table(name)).min(axis=1) for name in _COLOUR_MAPS}
    best = min(misses, key=lambda name: misses[name].mean())
    if np.quantile(misses[best], 0.8) <= _MAP_TOLERANCE:
        return best
    ranked = np.sort(sample, axis=1).astype(int)
    pure = sample[ranked[:, 2] - ranked[:, 1] > 30]
    red, green, blue = np.bincount(pure.argmax(axis=1), minlength=3) / len(sample) > 0.01
    # A map's colours lie along a curve. No stain is green, and a tint has one hue.
    on_a_curve = len(np.unique(sample // 32, axis=0)) < len(colours) / 3
    if on_a_curve and green and (red or blue):
        raise OctclfError(
            f"{path} is in false colour, and its brightness cannot be recovered: the colour map "
            "is unknown, or JPEG has blurred it. Export the B-scan in grey."
        )
    return None


def _levels(pixels: Array, name: str) -> Array:
    """Return the place of each colour in a colour map, from 0 to 255."""
    from scipy.spatial import KDTree

    packed, inverse = np.unique(pixels @ np.array([2**16, 2**8, 1]), return_inverse=True)
    colours = (packed[:, None] >> np.array([16, 8, 0])) & 255
    levels: Array = KDTree(_table(name)).query(colours)[1][inverse].reshape(pixels.shape[:2])
    return levels
