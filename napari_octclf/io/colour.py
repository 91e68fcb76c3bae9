"""Grey and colour values of images."""

import numpy as np

from napari_octclf.core.arrays import Array, Bytes

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# JPEG noise or a small coloured marker leaves a grey image's channels far closer than this, on
# average and in grey levels of 255. The palest stained tissue is several times above it.
_MAX_GREY_SPREAD = 0.75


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
    top = float(values.max())
    # Cameras put 12 bits into 16, and floats run to 1 or to 255.
    white = next((white for white in (1, 255, 4095, 65535) if top <= white), top)
    levels: Bytes = np.rint(values * (255 / white)).astype(np.uint8)
    return levels
