"""Haralick and CTSW of one window by plain library calls: the answers and times to compare with."""

import numpy as np
import pywt
from skimage.feature import graycomatrix, graycoprops, hog

DISTANCES = (1, 3, 6, 10, 15, 20, 25, 50, 75, 100)
CLOCKWISE = ((-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1))
# The axes of (row, column, channel) that span the XY, XC and YC planes.
PLANES = ((0, 1), (2, 1), (2, 0))


def haralick(window, distances=DISTANCES, degrees=(0, 45, 90, 135), levels=100):
    features = []
    for grey in np.moveaxis(window, 2, 0):
        quantised = (grey.astype(np.uint16) * levels // 256).astype(np.uint8)
        matrices = graycomatrix(quantised, distances, np.radians(degrees), levels, symmetric=True)
        features.append([grey.mean(), grey.std()])
        for name in ("contrast", "correlation", "energy"):
            features.append(graycoprops(matrices, name).ravel())
    return np.concatenate(features)


def binary_patterns(image, axes):
    patterns = np.zeros_like(image)
    for bit, steps in enumerate(reversed(CLOCKWISE)):
        neighbours = np.roll(image, np.negative(steps), axes)
        patterns |= (neighbours >= image).astype(np.uint8) << bit
    return patterns


def sub_bands(image):
    """Yield each channel's, layer's and band's Haar coefficients, and whether they are details."""
    planes = PLANES if image.shape[2] > 1 else PLANES[:1]
    layers = [image, *(binary_patterns(image, axes) for axes in planes)]
    rows, columns = (size // 2 * 2 - 1 for size in image.shape[:2])
    for channel in range(image.shape[2]):
        for layer in layers:
            approximation, details = pywt.dwt2(layer[1:rows, 1:columns, channel], "haar")
            for index, band in enumerate((approximation, *details)):
                # Exact coefficients are halves; rounding error would cross the edges of bins.
                yield np.rint(2 * band) / 2, index > 0


def ctsw(window, histograms="intensity", bins=16):
    edges = np.linspace(0, 1, bins + 1)
    features = []
    for first in range(0, window.shape[2], 3):
        for band, detail in sub_bands(window[..., first : first + 3]):
            if histograms != "gradients":
                counts, _ = np.histogram(np.abs(band), 255 * edges**2 if detail else 510 * edges)
                features.append(np.sqrt(counts / band.size))
            if histograms != "intensity":
                cell = (band.shape[0] // 3, band.shape[1] // 3)
                features.append(hog(band, 9, cell, (3, 3), block_norm="L2"))
    return np.concatenate(features)
