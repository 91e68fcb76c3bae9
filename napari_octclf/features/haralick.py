"""Haralick's texture features, as the multilayer paper uses them: 122 for each channel."""

from itertools import product
from typing import Annotated, Self

import numpy as np
from pydantic import Field, field_validator

from napari_octclf.core.arrays import Array, Bytes, Floats, Mask
from napari_octclf.core.parallel import thread_map
from napari_octclf.core.picture import Picture, Windows
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.features.base import Extractor
from napari_octclf.features.counting import Batch, batches, count_windows
from napari_octclf.features.glcm import cooccurrence, offset, quantise

_PROPERTIES = ("contrast", "correlation", "energy")
# The weights of scikit-image's rgb2gray.
_LUMINANCE = np.array([0.2125, 0.7154, 0.0721])


class Haralick(Extractor):
    """The mean and SD of each channel, and three statistics of each co-occurrence matrix."""

    name = "haralick"
    title = "Haralick texture"
    reads = ("image",)

    grey: bool = Field(
        default=False, title="Read colour as grey", description="Otherwise each channel counts."
    )
    levels: int = Field(
        default=100,
        title="Grey levels",
        description="How many ranges of brightness the matrices tell apart.",
        ge=2,
        le=256,
    )
    distances_px: tuple[Annotated[int, Field(ge=1, le=10_000)], ...] = Field(
        default=(1, 3, 6, 10, 15, 20, 25, 50, 75, 100),
        title="Distances (pixels)",
        description="How far apart the two pixels of a pair lie.",
        min_length=1,
    )
    angles_deg: tuple[Annotated[int, Field(ge=0, le=359)], ...] = Field(
        default=(0, 45, 90, 135),
        title="Angles (degrees)",
        description="The paper's are 0, 90, 180 and 270, of which two repeat the others.",
        min_length=1,
    )

    @field_validator("distances_px", "angles_deg")
    @classmethod
    def _rising(cls, values: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(values)))

    def fitting(self, height: int, width: int) -> Self:
        kept = tuple(step for step in self.distances_px if step < min(height, width))
        return self.but(distances_px=kept or (1,))

    def feature_names(self, channels: int, calibrated: bool) -> list[str]:
        cells = product(_PROPERTIES, self.distances_px, self.angles_deg)
        names = ["mean", "SD", *(f"{what} {step} px {angle}°" for what, step, angle in cells)]
        if self.grey or channels == 1:
            return names
        return [f"channel {channel + 1} {name}" for channel in range(channels) for name in names]

    def extract(self, picture: Picture, windows: Windows, progress: Progress = SILENT) -> Array:
        channels = 1 if self.grey else picture.data.shape[2]
        per_channel = len(self.feature_names(1, False))
        features = np.empty((len(windows), channels, per_channel), np.float32)

        def describe(task: tuple[Batch, int]) -> None:
            batch, channel = task
            data = picture.data[batch.box]
            grey = as_grey(data) if self.grey else data[..., channel]
            features[batch.places, channel] = self._describe(
                grey, picture.mask[batch.box], batch.windows
            )

        # Short enough that a batch's codes and counts stay in the processor's cache.
        span = (windows.height, 8 * windows.width)
        tasks = list(product(batches(windows, span), range(channels)))
        thread_map(describe, tasks, progress, "Measuring texture")
        return features.reshape(len(windows), channels * per_channel)

    def _describe(self, grey: Bytes, mask: Mask, windows: Windows) -> Floats:
        steps = [offset(*each) for each in product(self.distances_px, self.angles_deg)]
        matrices = cooccurrence(quantise(grey, mask, self.levels), windows, self.levels, steps)
        values = np.array([getattr(matrices, name) for name in _PROPERTIES])
        # A thin mask may hold no pair this far apart. The distance before is the best guess.
        angles = len(self.angles_deg)
        for step, window in np.argwhere(matrices.pairs[angles:] == 0):
            values[:, step + angles, window] = values[:, step, window]
        return np.vstack([_mean_and_sd(grey, mask, windows), values.reshape(-1, len(windows))]).T


def as_grey(data: Bytes) -> Bytes:
    """Return the luminance of a (row, column, channel) image's first three channels."""
    if data.shape[2] == 1:
        return data[..., 0]
    luminance = sum(data[..., channel] * weight for channel, weight in enumerate(_LUMINANCE))
    grey: Bytes = np.rint(luminance).astype(np.uint8)
    return grey


def _mean_and_sd(grey: Bytes, mask: Mask, windows: Windows) -> Floats:
    codes = quantise(grey, mask, 256)
    counts = count_windows(codes, windows.tops, windows.lefts, windows.height, windows.width, 257)
    shares = counts[:, :256] / np.maximum(counts[:, :256].sum(axis=1, keepdims=True), 1)
    mean = (shares * np.arange(256)).sum(axis=1)
    variance = (shares * (np.arange(256) - mean[:, None]) ** 2).sum(axis=1)
    return np.array([mean, np.sqrt(variance)])
