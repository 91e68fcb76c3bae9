"""The six histogram features of a scattering map."""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from napari_octclf.core.arrays import Array, Floats
from napari_octclf.core.parallel import thread_map
from napari_octclf.core.picture import Picture, Windows
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.features.base import Extractor

_NAMES = ("mean", "variance", "entropy", "skewness", "kurtosis", "energy")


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
        def describe(index: int) -> Floats:
            box = windows.box(index)
            values = picture.data[box][..., 0]
            return self.describe(values[picture.mask[box] & np.isfinite(values)])

        rows = thread_map(describe, range(len(windows)), progress, "Measuring scattering")
        return np.array(rows, np.float32).reshape(len(windows), len(_NAMES))

    def describe(self, values: Floats) -> Floats:
        """Return the six features of some coefficients. Kurtosis is excess kurtosis.

        What is undefined, such as the skewness of equal values, is zero.
        """
        if not len(values):
            return np.zeros(len(_NAMES))
        values = values.astype(np.float64)
        mean = values.mean()
        deviations = values - mean
        squares = deviations * deviations
        variance = squares.mean()
        skewness = kurtosis = 0.0
        if variance > 1e-20:
            skewness = (squares * deviations).mean() / variance**1.5
            kurtosis = (squares * squares).mean() / variance**2 - 3
        position = (values - self.lowest_per_mm) / (self.highest_per_mm - self.lowest_per_mm)
        entropy = entropy_bits(_shares(position, self.entropy_bins))
        energy = np.square(_shares(position, self.energy_bins)).sum()
        return np.array([mean, variance, entropy, skewness, kurtosis, energy])


def entropy_bits(shares: Floats) -> float:
    """Return the Shannon entropy of a histogram that sums to one."""
    shares = shares[shares > 0]
    return float(-(shares * np.log2(shares)).sum())


def _shares(position: Floats, bins: int) -> Floats:
    return np.bincount(np.clip(position * bins, 0, bins - 1).astype(np.intp)) / len(position)
