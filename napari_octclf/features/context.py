"""What a network that has learnt from photographs sees in each patch of a picture.

It looks at a whole tile at once, so it tells a wide pocket within tissue from the air beside it.
"""

from itertools import product

import numpy as np

from napari_octclf.core.arrays import Array
from napari_octclf.core.parallel import blocks, one_blas_thread, thread_map
from napari_octclf.core.picture import Picture
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.features.embedding import DINO_PATCH_PX, dino_blocks
from napari_octclf.features.filters import filled
from napari_octclf.features.windows import resize

# A patch is so many of the pixel method's cells across.
PATCH_CELLS = 7
# Earlier blocks found less, and later ones no more.
_BLOCKS, _WIDTH = (6, 8), 384
# The time goes as the square of a tile's patches. Each tile also sees a margin of its neighbours'.
_TILE, _MARGIN = 48, 3


def context_of(picture: Picture, cell: tuple[int, int], progress: Progress = SILENT) -> Array:
    """Return (row, column, feature). The last patches may reach past the picture's edge."""
    pixels, sides = filled(picture.data[..., :3], picture.mask), np.multiply(cell, PATCH_CELLS)
    short = [(0, n) for n in -np.array(picture.mask.shape) % sides]
    pixels = np.pad(pixels, [*short, (0, 0)], "symmetric")
    grid = pixels.shape[:2] // sides
    found = np.empty((*grid, len(_BLOCKS) * _WIDTH), np.float16)

    def look(box: tuple[slice, slice]) -> None:
        first = np.maximum([part.start - _MARGIN for part in box], 0)
        last = np.minimum([part.stop + _MARGIN for part in box], grid)
        tile = pixels[*map(slice, first * sides, last * sides)]
        tokens = dino_blocks(resize(tile, (*(last - first) * DINO_PATCH_PX,))[None], max(_BLOCKS))
        both = np.hstack([tokens[n - 1][0, 1:] for n in _BLOCKS]).reshape(*(last - first), -1)
        own = found[box]
        own[:] = both[box[0].start - first[0] :, box[1].start - first[1] :][
            : own.shape[0], : own.shape[1]
        ]

    rows, columns = (blocks(n, -(-n // -(-n // _TILE))) for n in grid.tolist())
    with one_blas_thread():
        thread_map(look, list(product(rows, columns)), progress, "Running the network")
    return found
