"""CTSW: a descriptor of colour, texture, shape and wavelets, as in the multilayer paper."""

import math
from itertools import product
from typing import Literal, Self

import numpy as np
from pydantic import Field

from napari_octclf.core.arrays import Array, Bytes, Floats, Ints, Mask
from napari_octclf.core.kernels import kernel
from napari_octclf.core.parallel import thread_map
from napari_octclf.core.picture import Picture, Windows
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.features.base import Extractor
from napari_octclf.features.windows import WindowBatch, batches, count_windows

BANDS = ("approximation", "horizontal", "vertical", "diagonal")
DETAIL_ZERO = 510
# The code of a block that does not count. It follows every real value.
OUTSIDE = 1021
CELLS = 3
ORIENTATIONS = 9
# A smaller batch of windows spends its time in Python, where threads take turns.
_LEAST_SPAN_PX = 256

# The eight neighbours, clockwise from the top left. The first gives the highest bit.
_RING = ((-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1))
# The same as (channel, row, column) steps in each plane.
_STEPS = {
    "XY": [(0, down, right) for down, right in _RING],
    "XC": [(down, 0, right) for down, right in _RING],
    "YC": [(down, right, 0) for down, right in _RING],
}
_TANGENTS = tuple(math.tan(math.radians(degrees)) for degrees in (20, 40, 60, 80))


def binary_pattern(image: Bytes, channel: int, plane: str) -> Bytes:
    """Return one channel's patterns in the XY, XC or YC plane, for all but the outermost pixels.

    A bit is set where the neighbour is at least as bright. The channel axis wraps around.
    """
    channels, rows, columns = image.shape
    centre = image[channel, 1:-1, 1:-1]
    pattern = np.zeros(centre.shape, np.uint8)
    for across, down, right in _STEPS[plane]:
        box = np.s_[1 + down : rows - 1 + down, 1 + right : columns - 1 + right]
        pattern += pattern
        pattern += (image[(channel + across) % channels][box] >= centre).view(np.uint8)
    return pattern


def whole_blocks(mask: Mask) -> Mask:
    """Return the 2×2 blocks of the pattern images whose pixels and neighbours all count."""
    for _ in range(2):
        mask = (mask[:-3:2] & mask[1:-2:2] & mask[2:-1:2] & mask[3::2]).T
    return np.ascontiguousarray(mask)


@kernel
def haar_bands(image: Bytes, counted: Mask) -> Array:
    """Return the four sub-bands of one Haar level, with ``OUTSIDE`` where a block is left out."""
    rows, columns = counted.shape
    bands = np.empty((4, rows, columns), np.uint16)
    for row in range(rows):
        upper, lower, inside = image[2 * row], image[2 * row + 1], counted[row]
        for band in range(4):
            line = bands[band, row]
            down, right = 1 - 2 * (band & 1), 1 - (band & 2)
            zero = DETAIL_ZERO if band else 0
            for column in range(columns):
                above = upper[2 * column] + right * upper[2 * column + 1]
                below = lower[2 * column] + right * lower[2 * column + 1]
                line[column] = np.uint16(zero + above + down * below) if inside[column] else OUTSIDE
    return bands


@kernel
def gradient_cells(band: Array, tops: Ints, lefts: Ints, height: int, width: int) -> Floats:
    """Return each window's summed gradient magnitude by cell and unsigned orientation.

    As in scikit-image's ``hog``, a central difference is zero where it would reach outside.
    """
    sums = np.zeros((len(tops), CELLS, CELLS, ORIENTATIONS))
    cell_height, cell_width = height // CELLS, width // CELLS
    downs, rights = np.zeros(width, np.float32), np.zeros(width, np.float32)
    sectors = np.empty(width, np.uint8)
    for window in range(len(tops)):
        top, left = tops[window], lefts[window]
        for row in range(CELLS * cell_height):
            reach = 1 if 0 < row < height - 1 else 0
            line = band[top + row, left : left + width]
            above = band[top + row - reach, left : left + width]
            below = band[top + row + reach, left : left + width]
            _differences(above, line, below, downs)
            _differences(line[:-2], line[1:-1], line[2:], rights[1:-1])
            _to_polar(downs, rights, sectors)
            for cell in range(CELLS):
                histogram = sums[window, row // cell_height, cell]
                sector, length = sectors[cell * cell_width :], downs[cell * cell_width :]
                for column in range(cell_width):
                    histogram[sector[column]] += length[column]
    return sums


@kernel
def _differences(before: Array, here: Array, after: Array, out: Floats) -> None:
    for index in range(len(out)):
        inside = max(before[index], here[index], after[index]) < OUTSIDE
        out[index] = np.float32(after[index]) - np.float32(before[index]) if inside else 0


@kernel
def _to_polar(downs: Floats, rights: Floats, sectors: Bytes) -> None:
    """Find each gradient's sector without an arctangent, and put its length in ``downs``."""
    for index in range(len(downs)):
        down, right = downs[index], rights[index]
        steep = 0
        for tangent in _TANGENTS:
            steep += abs(down) > np.float32(tangent) * abs(right)
        sectors[index] = ORIENTATIONS - 1 - steep if down * right < 0 else steep
        downs[index] = np.sqrt(down * down + right * right)


# One Haar block with the ring of neighbours that its patterns need.
_SMALLEST_PX = 4


class Ctsw(Extractor):
    """Histograms of the Haar sub-bands of an image and of its local binary patterns.

    Six channels are two composites, each described on its own. One channel has only XY patterns.
    """

    name = "ctsw"
    title = "Colour, texture, shape and wavelets"
    reads = ("image",)

    histograms: Literal["auto", "intensity", "gradients", "both"] = Field(
        default="auto",
        title="What to count",
        description="Of each sub-band's values, of its oriented gradients in 3×3 cells, or both. "
        "auto adds gradients only on single B-scans, where directions mean something.",
    )
    bins: int = Field(
        default=16,
        title="Ranges of brightness",
        description="How many ranges each sub-band's values are counted in.",
        ge=2,
        le=64,
    )

    def upright(self) -> Self:
        return self.but(histograms="both") if self.histograms == "auto" else self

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

        def describe(task: tuple[WindowBatch, int]) -> None:
            batch, first = task
            features[batch.places, first : first + 3] = self._describe(picture, batch, first)

        if min(windows.height, windows.width) >= _SMALLEST_PX:
            # Haar blocks start at a window's corner, so only windows an even step apart share them.
            span = (
                max(2 * windows.height, _LEAST_SPAN_PX),
                max(8 * windows.width, 4 * _LEAST_SPAN_PX),
            )
            groups = batches(windows, span, grid=2)
            tasks = list(product(groups, range(0, channels, 3)))
            thread_map(describe, tasks, progress, "Measuring texture")
        return features.reshape(len(windows), channels * per_channel)

    def _band_names(self) -> list[str]:
        values = [f"bin {index + 1}" for index in range(self.bins)]
        cells = product(range(CELLS * CELLS), range(0, 180, 180 // ORIENTATIONS))
        gradients = [f"cell {cell + 1} {degrees}°" for cell, degrees in cells]
        names = {"gradients": gradients, "both": values + gradients}
        return names.get(self.histograms, values)

    def _describe(self, picture: Picture, batch: WindowBatch, first: int) -> Floats:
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
                    if self.histograms in ("gradients", "both"):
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
