"""Cutting a window out of a picture and resizing it, for textons and networks."""

import math

import numpy as np

from napari_octclf.core.arrays import Array, Floats, Mask


def along(matrix: Floats, array: Floats, axis: int) -> Floats:
    """Multiply every line of an array along one axis by an (output, input) matrix, in float32."""
    before, after = array.shape[:axis], array.shape[axis + 1 :]
    lines = array.reshape(math.prod(before), array.shape[axis], math.prod(after))
    matrix = matrix.astype(np.float32)
    product = matrix @ lines if lines.shape[2] > 1 else lines[:, :, 0] @ matrix.T
    return product.reshape(*before, len(matrix), *after)


def resize(array: Floats, shape: tuple[int, ...]) -> Floats:
    """Resize the leading axes by linear interpolation, averaging where they shrink.

    It equals Pillow's bilinear resize, which has no third axis.
    """
    for axis, length in enumerate(shape):
        step = array.shape[axis] / length
        if step != 1:
            centres = (np.arange(length) + 0.5) * step - 0.5
            distance = np.abs(np.arange(array.shape[axis]) - centres[:, None]) / max(step, 1)
            shares = np.maximum(1 - distance, 0)
            array = along(shares / shares.sum(axis=1, keepdims=True), array, axis)
    return array


def filled(pixels: Array, mask: Mask) -> Floats:
    """Return (row, column, channel) as float32, with the channel's mean where no pixel counts."""
    values = pixels.astype(np.float32, order="C")
    if not mask.all():
        values[~mask] = values[mask].mean(axis=0, dtype=np.float64) if mask.any() else 0
    return values


def spread(length: int, count: int) -> Array:
    """Return ``count`` indices below ``length``: the middles of equal shares of it."""
    return ((np.arange(count) + 0.5) * length / count).astype(np.intp)
