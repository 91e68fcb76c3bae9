"""The steps of CTSW: local binary patterns in three planes, Haar sub-bands and their gradients.

Images are (channel, row, column). Sub-bands hold twice the Haar coefficients, which are whole
numbers, and are shifted by ``DETAIL_ZERO`` where they can be negative.
"""

import math

import numpy as np

from napari_octclf.core.arrays import Array, Bytes, Floats, Ints, Mask
from napari_octclf.core.kernels import kernel

BANDS = ("approximation", "horizontal", "vertical", "diagonal")
DETAIL_ZERO = 510
# The code of a block that does not count. It follows every real value.
OUTSIDE = 1021
CELLS = 3
ORIENTATIONS = 9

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
