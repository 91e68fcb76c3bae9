"""The six histogram features of a scattering map."""

from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field, model_validator
from scipy.special import entr

from napari_octclf.core.arrays import Array, Floats
from napari_octclf.core.kernels import kernel
from napari_octclf.core.parallel import blocks, thread_map
from napari_octclf.core.picture import Picture, Windows
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.features.base import Extractor

_NAMES = ("mean", "variance", "entropy", "skewness", "kurtosis", "energy")
_BATCH_PX = 2**18


class Histogram(Extractor):
    """Moments, entropy and energy of the valid attenuation coefficients in a window."""

    name = "histogram"
    title = "Scattering histogram"
    reads = ("attenuation",)

    lowest_per_mm: float = Field(
        default=0.5,
        title="Histogram starts at (mm⁻¹)",
        description="Lower values count in the first bin.",
        ge=0,
        le=1000,
    )
    highest_per_mm: float = Field(
        default=19.5,
        title="Histogram ends at (mm⁻¹)",
        description="Higher values count in the last bin.",
        ge=0,
        le=1000,
    )
    entropy_bins: int = Field(
        default=256, title="Bins for entropy", description="Over that range.", ge=2, le=4096
    )
    energy_bins: int = Field(
        default=19, title="Bins for energy", description="Over that range.", ge=2, le=4096
    )

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if self.lowest_per_mm >= self.highest_per_mm:
            raise ValueError("the histogram must end above where it starts")
        return self

    def feature_names(self, channels: int, calibrated: bool) -> list[str]:
        return list(_NAMES)

    def extract(self, picture: Picture, windows: Windows, progress: Progress = SILENT) -> Array:
        values = np.where(picture.mask, picture.data[..., 0], np.nan)

        def describe(part: slice) -> Floats:
            some = windows.take(part)
            boxes = sliding_window_view(values, (some.height, some.width))[some.tops, some.lefts]
            return self._describe_rows(boxes.reshape(len(some), -1))

        parts = blocks(len(windows), max(_BATCH_PX // (windows.height * windows.width), 1))
        rows = thread_map(describe, parts, progress, "Measuring scattering")
        return np.vstack([np.empty((0, len(_NAMES))), *rows], dtype=np.float32)

    def describe(self, values: Floats) -> Floats:
        """Return the six features of some coefficients. Kurtosis is excess kurtosis.

        What is undefined, such as the skewness of equal values, is zero.
        """
        return np.asarray(self._describe_rows(np.ravel(values)[None])[0])

    def _describe_rows(self, rows: Floats) -> Floats:
        fine, coarse = (np.zeros((len(rows), n)) for n in (self.entropy_bins, self.energy_bins))
        span = self.lowest_per_mm, self.highest_per_mm
        mean, variance, third, fourth = _moments(rows.astype(float), *span, fine, coarse).T
        spread = np.where(variance > 1e-20, variance, np.inf)
        skewness, kurtosis = third / spread**1.5, (fourth / spread**2 - 3) * np.isfinite(spread)
        energy = np.square(coarse).sum(axis=1)
        return np.column_stack([mean, variance, entropy_bits(fine), skewness, kurtosis, energy])


def entropy_bits(shares: Floats) -> Floats:
    """Return the Shannon entropy of histograms that sum to one along their last axis."""
    return np.asarray(entr(shares).sum(axis=-1) / np.log(2))


@kernel
def _moments(rows: Floats, low: float, high: float, fine: Floats, coarse: Floats) -> Floats:
    """Return the mean and central moments of each row's finite values, and fill in their shares."""
    found = np.zeros((len(rows), 4))
    for row in range(len(rows)):
        count = total = second = third = fourth = 0.0
        for value in rows[row]:
            if np.isfinite(value):
                count, total = count + 1, total + value
        share = 1 / max(count, 1)
        mean = total / max(count, 1)
        for value in rows[row]:
            if np.isfinite(value):
                off, place = value - mean, (value - low) / (high - low)
                second, third, fourth = second + off**2, third + off**3, fourth + off**4
                fine[row, int(min(max(place * fine.shape[1], 0), fine.shape[1] - 1))] += share
                coarse[row, int(min(max(place * coarse.shape[1], 0), coarse.shape[1] - 1))] += share
        found[row, 0], found[row, 1] = mean, second * share
        found[row, 2], found[row, 3] = third * share, fourth * share
    return found
