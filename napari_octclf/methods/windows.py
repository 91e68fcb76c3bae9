"""Where windows lie. Training and prediction differ only in how far apart they are."""

from dataclasses import dataclass

import numpy as np

from napari_octclf.core.arrays import Ints, Mask
from napari_octclf.core.picture import Windows

# Fewer pixels than this have no texture to speak of.
MIN_PIXELS = 32
MIN_SIDE = 4
# Beyond this many, a region's windows repeat what the others say.
MAX_PER_REGION = 48


@dataclass(frozen=True, eq=False)
class Lattice:
    """Windows at every top with every left, and how many pixels count in each: (top, left)."""

    tops: Ints
    lefts: Ints
    size: tuple[int, int]
    pixels: Ints

    def windows(self, which: Mask, nominal: tuple[int, int]) -> Windows:
        rows, columns = np.nonzero(which)
        return Windows(self.tops[rows], self.lefts[columns], *self.size, nominal)


def _lattice(mask: Mask, tops: Ints, lefts: Ints, size: tuple[int, int]) -> Lattice:
    pixels = np.empty((len(tops), len(lefts)), np.int64)
    for row, top in enumerate(tops):
        running = np.append(0, np.cumsum(np.count_nonzero(mask[top : top + size[0]], axis=0)))
        pixels[row] = running[lefts + size[1]] - running[lefts]
    return Lattice(tops, lefts, size, pixels)


def _spread(counted: Mask, size: int) -> Ints:
    """Return the starts of the fewest windows that span what counts along one axis."""
    first, last = np.flatnonzero(counted)[[0, -1]].tolist()
    extent = last + 1 - first
    count = max(int(np.ceil(extent / size - 0.25)), 1)
    starts = (
        np.linspace(first, first + extent - size, count)
        if count > 1
        else first + (extent - size) / 2
    )
    return np.asarray(np.clip(np.atleast_1d(starts), 0, len(counted) - size), int)


def cover_region(mask: Mask, nominal: tuple[int, int]) -> tuple[Windows, Ints] | None:
    """Cut a region into windows, and count their pixels. ``None`` if too little of it counts.

    Windows that hold less than half as much as the fullest one are dropped.
    """
    size = (min(nominal[0], mask.shape[0]), min(nominal[1], mask.shape[1]))
    if min(size) < MIN_SIDE or not mask.any():
        return None
    tops, lefts = (_spread(np.asarray(mask.any(axis=1 - axis)), size[axis]) for axis in (0, 1))
    lattice = _lattice(mask, tops, lefts, size)
    which = lattice.pixels >= max(lattice.pixels.max() / 2, MIN_PIXELS)
    if not (count := int(np.count_nonzero(which))):
        return None
    kept = np.linspace(0, count - 1, min(count, MAX_PER_REGION)).round().astype(int)
    return lattice.windows(which, nominal).take(kept), lattice.pixels[which][kept]


def _slide(length: int, size: int, steps: int) -> Ints:
    # An even stride keeps overlapping windows on one wavelet grid, so that they share their work.
    stride = max(size // steps // 2 * 2, 2)
    return np.append(np.arange(0, length - size, stride), length - size)


def cover_plane(mask: Mask, window: tuple[int, int], steps: int) -> Lattice:
    """Slide windows over a whole plane, right up to its edges."""
    size = (min(window[0], mask.shape[0]), min(window[1], mask.shape[1]))
    tops, lefts = _slide(mask.shape[0], size[0], steps), _slide(mask.shape[1], size[1], steps)
    return _lattice(mask, tops, lefts, size)
