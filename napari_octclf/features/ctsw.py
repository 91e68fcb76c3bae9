"""CTSW: a descriptor of colour, texture, shape and wavelets, as in the multilayer paper."""

from itertools import product
from typing import Literal

import numpy as np
from pydantic import Field

from napari_octclf.core.arrays import Array, Floats, Ints
from napari_octclf.core.parallel import thread_map
from napari_octclf.core.picture import Picture, Windows
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.features.base import Extractor
from napari_octclf.features.counting import Batch, batches, count_windows
from napari_octclf.features.ctsw_bands import (
    BANDS,
    CELLS,
    DETAIL_ZERO,
    ORIENTATIONS,
    OUTSIDE,
    binary_pattern,
    gradient_cells,
    haar_bands,
    whole_blocks,
)

# One Haar block with the ring of neighbours that its patterns need.
_SMALLEST_PX = 4


class Ctsw(Extractor):
    """Histograms of the Haar sub-bands of an image and of its local binary patterns.

    Six channels are two composites, each described on its own. One channel has only XY patterns.
    """

    name = "ctsw"
    title = "Colour, texture, shape and wavelets"
    reads = ("image",)

    histograms: Literal["intensity", "gradients", "both"] = Field(
        default="intensity",
        title="Histograms",
        description="Of each sub-band's values, of its oriented gradients in 3×3 cells, or both.",
    )
    bins: int = Field(
        default=16,
        title="Intensity bins",
        description="How many ranges each sub-band's values are counted in.",
        ge=2,
        le=64,
    )

    def feature_names(self, channels: int, calibrated: bool) -> list[str]:
        layers = ["image", *(f"LBP {plane}" for plane in _planes(channels))]
        return [
            f"channel {channel + 1} {layer} {band} {value}"
            for channel, layer, band, value in product(
                range(channels), layers, BANDS, self._band_names()
            )
        ]

    def extract(self, picture: Picture, windows: Windows, progress: Progress = SILENT) -> Array:
        channels = picture.data.shape[2]
        per_channel = (1 + len(_planes(channels))) * len(BANDS) * len(self._band_names())
        features = np.zeros((len(windows), channels, per_channel), np.float32)

        def describe(task: tuple[Batch, int]) -> None:
            batch, first = task
            features[batch.places, first : first + 3] = self._describe(picture, batch, first)

        if min(windows.height, windows.width) >= _SMALLEST_PX:
            # Haar blocks start at a window's corner, so only windows an even step apart share them.
            groups = batches(windows, (2 * windows.height, 8 * windows.width), grid=2)
            tasks = list(product(groups, range(0, channels, 3)))
            thread_map(describe, tasks, progress, "Measuring texture")
        return features.reshape(len(windows), channels * per_channel)

    def _band_names(self) -> list[str]:
        values = [f"bin {index + 1}" for index in range(self.bins)]
        cells = product(range(CELLS * CELLS), range(0, 180, 180 // ORIENTATIONS))
        gradients = [f"cell {cell + 1} {degrees}°" for cell, degrees in cells]
        names = {"intensity": values, "gradients": gradients, "both": values + gradients}
        return names[self.histograms]

    def _describe(self, picture: Picture, batch: Batch, first: int) -> Floats:
        """Return (window, channel, feature) for up to three channels from ``first`` on."""
        image = np.ascontiguousarray(np.moveaxis(picture.data[batch.box], 2, 0)[first : first + 3])
        counted = whole_blocks(picture.mask[batch.box])
        windows = batch.windows
        blocks = (
            windows.tops // 2,
            windows.lefts // 2,
            windows.height // 2 - 1,
            windows.width // 2 - 1,
        )
        parts = []
        for channel in range(len(image)):
            patterns = [binary_pattern(image, channel, plane) for plane in _planes(len(image))]
            for layer in (image[channel, 1:-1, 1:-1].copy(), *patterns):
                for index, band in enumerate(haar_bands(layer, counted)):
                    if self.histograms != "gradients":
                        counts = count_windows(band, *blocks, OUTSIDE + 1)
                        parts.append(self._intensities(counts, detail=index > 0))
                    if self.histograms != "intensity":
                        parts.append(_unit_length(gradient_cells(band, *blocks)))
        return np.hstack(parts).reshape(len(windows), len(image), -1)

    def _intensities(self, counts: Ints, detail: bool) -> Floats:
        """Gather the counts of every value into bins, and return the roots of their shares."""
        counts = counts[:, :OUTSIDE]
        edges = np.linspace(0, 1, self.bins + 1)[:-1]
        if detail:
            sizes = counts[:, DETAIL_ZERO:].copy()
            sizes[:, 1:] += counts[:, DETAIL_ZERO - 1 :: -1]
            # Most details are small, so their bins widen with size.
            counts, edges = sizes, edges**2
        starts = np.ceil(edges * (counts.shape[1] - 1)).astype(int)
        starts = np.maximum(starts, np.arange(self.bins))
        binned = np.add.reduceat(counts, starts, axis=1, dtype=np.uint32)
        roots: Floats = np.sqrt(binned / np.maximum(binned.sum(axis=1, keepdims=True), 1))
        return roots


def _planes(channels: int) -> tuple[str, ...]:
    return ("XY",) if channels == 1 else ("XY", "XC", "YC")


def _unit_length(cells: Floats) -> Floats:
    flat = cells.reshape(len(cells), -1)
    unit: Floats = flat / np.maximum(np.linalg.norm(flat, axis=1, keepdims=True), 1e-9)
    return unit
