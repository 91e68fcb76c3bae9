"""Statistics of symmetric grey-level co-occurrence matrices, over the pixels of a mask.

A symmetric matrix is kept as its lower triangle: the pair of levels ``high >= low`` has the code
``high * (high + 1) / 2 + low``. A pixel that does not count has the level after the last, so that
its pairs fall beyond the triangle.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from napari_octclf.core.arrays import Array, Bytes, Floats, Ints, Mask
from napari_octclf.core.kernels import kernel, vector_kernel
from napari_octclf.core.picture import Windows
from napari_octclf.features.counting import count_windows


@dataclass(frozen=True, eq=False)
class Cooccurrence:
    """Statistics of co-occurrence matrices, each as (step, window).

    As in scikit-image, ``energy`` is the root of the angular second moment, ``homogeneity`` is the
    inverse difference moment, and the correlation of a constant window is 1.
    """

    pairs: Floats
    contrast: Floats
    correlation: Floats
    energy: Floats
    homogeneity: Floats


def offset(distance: int, degrees: float) -> tuple[int, int]:
    """Return the (row, column) step of a distance and angle, rounded as scikit-image does."""
    steps = distance * math.sin(math.radians(degrees)), distance * math.cos(math.radians(degrees))
    down, right = (int(step + math.copysign(0.5, step)) for step in steps)
    return down, right


def quantise(grey: Bytes, mask: Mask, levels: int) -> Array:
    """Divide 0 to 255 evenly into levels, and give pixels outside the mask the level after."""
    quantised = grey.astype(np.uint16, order="C")
    quantised *= levels
    quantised >>= 8
    quantised[~mask] = levels
    return quantised


def cooccurrence(
    quantised: Array, windows: Windows, levels: int, steps: Sequence[tuple[int, int]]
) -> Cooccurrence:
    """Describe the pairs that lie each (row, column) step apart, in each window of a ``Batch``.

    Both pairs of the row ``0 1 1`` count in both orders, so its contrast is (1 + 1 + 0 + 0) / 4.
    """
    quantised = np.ascontiguousarray(quantised, np.min_scalar_type(levels))
    bins = (levels + 1) * (levels + 2) // 2
    boxes = (windows.tops, windows.lefts, windows.height, windows.width)
    sums = _sums(quantised, np.array(steps), *boxes, bins, _terms(levels)).swapaxes(0, 1)
    pairs = np.maximum(sums[0], 1)
    mean, square, contrast, homogeneity = sums[1:5] / pairs
    variance = square - mean**2
    correlation = 1 - contrast / np.maximum(2 * variance, 1e-12)
    return Cooccurrence(sums[0], contrast, correlation, np.sqrt(sums[5]) / pairs, homogeneity)


@cache
def _terms(levels: int) -> Floats:
    """Return what each cell of the triangle adds to the sums of ``_weigh``."""
    high, low = np.tril_indices(levels)
    gap = (high - low) ** 2
    # Off the diagonal, a count is halved between two cells of the full matrix.
    halves = np.where(gap == 0, 1, 0.5)
    return np.array([(high + low) / 2, (high**2 + low**2) / 2, gap, 1 / (1 + gap), halves])


@kernel
def _sums(
    quantised: Array,
    steps: Ints,
    tops: Ints,
    lefts: Ints,
    height: int,
    width: int,
    bins: int,
    terms: Floats,
) -> Floats:
    """Return (step, sum, window). One call does all steps, or threads would queue for the GIL."""
    sums = np.zeros((len(steps), 6, len(tops)))
    for index in range(len(steps)):
        down, right = steps[index]
        rows, columns = height - abs(down), width - abs(right)
        if rows > 0 and columns > 0:
            codes = _pair_codes(quantised, abs(down), -right if down < 0 else right)
            _weigh(count_windows(codes, tops, lefts, rows, columns, bins), terms, sums[index])
    return sums


@kernel
def _pair_codes(quantised: Array, down: int, right: int) -> Array:
    rows, columns = quantised.shape[0] - down, quantised.shape[1] - abs(right)
    codes = np.empty((rows, columns), np.uint16)
    for row in range(rows):
        here, there = quantised[row, max(-right, 0) :], quantised[row + down, max(right, 0) :]
        line = codes[row]
        for column in range(columns):
            high, low = max(here[column], there[column]), min(here[column], there[column])
            # This is high * (high + 1) / 2, in a form that vectorises in 16 bits.
            line[column] = (np.uint16(high + 1) >> 1) * np.uint16(high | 1) + low
    return codes


@vector_kernel
def _weigh(counts: Array, terms: Floats, sums: Floats) -> None:
    for window in range(len(counts)):
        pairs = mean = square = contrast = homogeneity = moment = 0.0
        for code in range(terms.shape[1]):
            count = np.float64(np.int32(counts[window, code]))
            pairs += count
            mean += count * terms[0, code]
            square += count * terms[1, code]
            contrast += count * terms[2, code]
            homogeneity += count * terms[3, code]
            moment += count * count * terms[4, code]
        for index, total in enumerate((pairs, mean, square, contrast, homogeneity, moment)):
            sums[index, window] = total
