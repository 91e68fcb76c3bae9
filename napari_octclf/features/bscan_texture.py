"""The breast paper's five features of a region on a B-scan."""

import numpy as np
from pydantic import Field

from napari_octclf.core.arrays import Array, Bytes, Floats, Mask
from napari_octclf.core.kernels import kernel
from napari_octclf.core.parallel import thread_map
from napari_octclf.core.picture import Picture, Windows
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.features.base import Extractor
from napari_octclf.features.haralick import as_grey, cooccurrence, quantise
from napari_octclf.features.histogram import entropy_bits

# Light travels there and back, so intensity falls as exp(-2µz).
_DB_PER_NEPER = 20 / np.log(10)
_STRETCH_PERCENT = 1
# The (row, column) steps along the four lines through a pixel.
_LINES = ((0, 1), (1, 1), (1, 0), (1, -1))


class BscanTexture(Extractor):
    """Entropy, local SD, homogeneity and coarseness after normalisation; attenuation before it."""

    name = "bscan-texture"
    title = "B-scan texture"
    reads = ("signal", "image")

    normalise: bool = Field(
        default=True,
        title="Even out brightness",
        description="Stretch each window's 1st to 99th percentile over all grey levels.",
    )
    reach_px: int = Field(
        default=3,
        title="Reach of local spread (pixels)",
        description="3 gives the paper's 7×7 neighbourhood.",
        ge=1,
        le=25,
    )
    levels: int = Field(
        default=16,
        title="Grey levels for homogeneity",
        description="How many ranges of brightness the co-occurrence matrices tell apart.",
        ge=2,
        le=256,
    )
    tolerance: int = Field(
        default=8,
        title="Coarseness tolerance",
        description="Grey levels by which a pixel must stand out. At 0 only speckle is measured.",
        ge=0,
        le=128,
    )

    def feature_names(self, channels: int, calibrated: bool) -> list[str]:
        fading = "attenuation (1/mm)" if calibrated else "slope (grey levels per pixel)"
        return ["entropy", "local SD", "homogeneity", "coarseness", fading]

    def extract(self, picture: Picture, windows: Windows, progress: Progress = SILENT) -> Array:
        row_um = picture.pixel_um[0] if picture.pixel_um else picture.slice_um
        per_row = -1000 / row_um / _DB_PER_NEPER if picture.calibrated and row_um else 1.0

        def describe(index: int) -> list[float]:
            box = windows.box(index)
            values = as_grey(picture.data[box]).astype(np.float32)
            mask = picture.mask[box] & np.isfinite(values)
            if not mask.any():
                return [0.0] * 5
            values[~mask] = 0
            return [
                *self._texture(values, mask),
                per_row * depth_slope(values, mask, picture.noise_db),
            ]

        rows = thread_map(describe, range(len(windows)), progress, "Measuring texture")
        return np.array(rows, np.float32).reshape(len(windows), 5)

    def _texture(self, values: Floats, mask: Mask) -> list[float]:
        grey = np.rint(np.clip(stretched(values, mask) if self.normalise else values, 0, 255))
        grey, mask = np.ascontiguousarray(grey, np.uint8), np.ascontiguousarray(mask)
        return [
            float(entropy_bits(np.bincount(grey[mask]) / np.count_nonzero(mask))),
            _mean_local_sd(grey, mask, self.reach_px),
            self._homogeneity(grey, mask),
            _coarseness(grey, mask, self.tolerance),
        ]

    def _homogeneity(self, grey: Bytes, mask: Mask) -> float:
        quantised, corner = quantise(grey, mask, self.levels), np.zeros(1, np.int64)
        height, width = grey.shape
        whole = Windows(corner, corner, height, width, (height, width))
        matrices = cooccurrence(quantised, whole, self.levels, _LINES)
        found = matrices.homogeneity[matrices.pairs > 0]
        return float(found.mean()) if len(found) else 1.0


def stretched(values: Floats, mask: Mask) -> Floats:
    """Scale values so that those in the mask span 0 to 255, but for 1% at either end."""
    ranked = np.sort(values[mask])
    cut = len(ranked) * _STRETCH_PERCENT // 100
    low, high = ranked[cut], ranked[-1 - cut]
    scaled: Floats = (values - low) * (255 / max(high - low, 1e-6))
    return scaled


def depth_slope(values: Floats, mask: Mask, noise_db: float | None = None) -> float:
    """Return the slope, per row, of the mean A-line. Values must be zero outside the mask.

    The fit starts a little below the brightest row, clear of surface glare, and ends where three
    quarters of the whole fall is done, clear of the noise floor. A known floor is subtracted.
    """
    counts = np.count_nonzero(mask, axis=1)
    rows = np.flatnonzero(counts)
    if len(rows) < 2:
        return 0.0
    profile = values.sum(axis=1, dtype=np.float64)[rows] / counts[rows]
    span = len(rows) // 20 + 1
    smooth = np.convolve(profile, np.ones(span) / span, mode="valid")
    peak = int(smooth[: len(smooth) // 2 + 1].argmax())
    below = smooth[peak:]
    fall = int(np.argmax(below <= 0.75 * below.min() + 0.25 * below[0]))
    fitted = slice(peak + span // 2 + fall // 5, peak + span // 2 + fall + 1)
    if fall < 4:
        fitted = slice(None)
    weights = counts[rows][fitted]
    if noise_db is not None:
        signal = np.maximum(1 - 10 ** ((noise_db - profile) / 10), 0.05)
        profile, weights = profile + 10 * np.log10(signal), weights * signal[fitted] ** 2
    depths = rows[fitted] - np.average(rows[fitted], weights=weights)
    return float((weights * depths) @ profile[fitted] / ((weights * depths) @ depths))


@kernel
def _mean_local_sd(grey: Bytes, mask: Mask, reach: int) -> float:
    """Average, over the mask, the SD of the pixels that count within reach of each."""
    rows, columns = grey.shape
    # Summed-area tables of the count, the values and their squares.
    table = np.zeros((rows + 1, columns + 1, 3), np.int64)
    for row in range(rows):
        count = total = square = 0
        for column in range(columns):
            value = np.int64(grey[row, column]) * mask[row, column]
            count, total, square = count + mask[row, column], total + value, square + value * value
            table[row + 1, column + 1, 0] = table[row, column + 1, 0] + count
            table[row + 1, column + 1, 1] = table[row, column + 1, 1] + total
            table[row + 1, column + 1, 2] = table[row, column + 1, 2] + square
    summed = 0.0
    for row in range(rows):
        upper, lower = table[max(row - reach, 0)], table[min(row + reach + 1, rows)]
        for column in range(columns):
            if mask[row, column]:
                left, right = max(column - reach, 0), min(column + reach + 1, columns)
                count = lower[right, 0] - lower[left, 0] - upper[right, 0] + upper[left, 0]
                total = lower[right, 1] - lower[left, 1] - upper[right, 1] + upper[left, 1]
                square = lower[right, 2] - lower[left, 2] - upper[right, 2] + upper[left, 2]
                summed += np.sqrt(count * square - total * total) / count
    return summed / float(table[rows, columns, 0])


def _coarseness(grey: Bytes, mask: Mask, tolerance: int) -> float:
    """Return the share of pixels that are a peak or a pit on all four lines through them."""
    rows, columns = grey.shape
    if min(rows, columns) < 3:
        return 0.0
    signed = grey.astype(np.int16)
    low, high = signed[1:-1, 1:-1] - tolerance, signed[1:-1, 1:-1] + tolerance
    counted, extreme = mask[1:-1, 1:-1].copy(), np.ones(low.shape, bool)
    for down, right in _LINES:
        ahead = np.s_[1 + down : rows - 1 + down, 1 + right : columns - 1 + right]
        behind = np.s_[1 - down : rows - 1 - down, 1 - right : columns - 1 - right]
        counted &= mask[ahead] & mask[behind]
        ends = signed[ahead], signed[behind]
        extreme &= (np.maximum(*ends) < low) | (np.minimum(*ends) > high)
    return float(extreme[counted].mean()) if counted.any() else 0.0
