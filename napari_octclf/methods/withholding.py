"""Telling a patch of unfamiliar tissue from the boundary between two familiar ones.

Both make windows unfamiliar. Arrays here have one value for each window of a lattice, and ``steps``
is its ``reach`` in rows and columns.
"""

import numpy as np
from scipy import ndimage

from napari_octclf.core.arrays import Floats, Ints, Mask

# Familiar windows lie about this far off, where 1 is the limit.
_TYPICAL = 0.6
# A window belongs to a patch if it is this far from typical towards the patch's strangest.
_RIM = 0.1
# The less a patch stands out, the more of it is lost at its rim, and the more say its windows get.
_EXTRA_SAY = 0.8


def reach(starts: Ints, size: int) -> int:
    """Return how many steps can part the nearest windows that lie wholly to each side of a line."""
    return int(np.ceil(size / (starts[1] - starts[0]))) + 1 if len(starts) > 2 else 0


def _around(values: Floats | Mask, steps: tuple[int, int], most: int | None = None) -> Floats:
    """Return the largest value within so many steps."""
    size = [2 * min(n, most or n) + 1 for n in steps]
    return np.asarray(ndimage.maximum_filter(values, size))


def near_boundary(calls: Ints, steps: tuple[int, int]) -> Mask:
    """Return the windows with familiar windows of two classes within reach.

    ``calls`` is -1 where a window is not familiar. One that lies beside another class does not
    count: such stray calls line the rim of unfamiliar tissue.
    """
    classes = [calls == k for k in np.unique(calls[calls >= 0])]
    near = np.zeros(calls.shape, int)
    for own in classes:
        beside_another = _around((calls >= 0) & ~own, steps, most=2) > 0
        near += _around(own & ~beside_another, steps) > 0
    return np.asarray(near > 1)


def patch_say(suspect: Mask, strangeness: Floats, steps: tuple[int, int]) -> Floats:
    """Return how strongly each window speaks for no call as part of a patch; 0 outside patches.

    A patch starts from three by three ``suspect`` windows, and takes in those around it that pass
    only for their familiar part.
    """
    core = _around(~suspect, steps, most=1) == 0
    peaks = _around(strangeness * core, (steps[0] * 2 // 3, steps[1] * 2 // 3))
    level = np.minimum(_TYPICAL + _RIM * (peaks - _TYPICAL), 1)
    say = 1 + _EXTRA_SAY / np.maximum(peaks, 1) ** 2
    return np.asarray(say * ((peaks > 0) & (strangeness > level)))
