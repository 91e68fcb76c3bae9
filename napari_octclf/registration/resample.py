"""A slide as it looks in a scan's frame."""

from itertools import product

import numpy as np
from PIL import Image

from napari_octclf.core.arrays import Bytes
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.io.slides import Slide
from napari_octclf.registration.transform import Transform

# A deformation is smooth, so it is worked out at the corners of this many cells each way.
_CELLS = 32


def lay_on_scan(
    slide: Slide,
    transform: Transform,
    box: tuple[slice, slice],
    shape: tuple[int, int],
    progress: Progress = SILENT,
) -> Bytes:
    """Return RGB of the given shape for a (row, column) box of the scan; white off the slide."""
    ys, xs = (np.unique(np.linspace(0, n, _CELLS + 1).round().astype(int)) for n in shape)
    down, across = (
        span.start - 0.5 + edges * (span.stop - span.start) / edges[-1]
        for span, edges in zip(box, (ys, xs), strict=True)
    )
    nodes = transform.to_slide(np.stack(np.meshgrid(across, down), axis=-1).reshape(-1, 2)) + 0.5
    low = np.clip(np.floor(nodes.min(axis=0)) - 1, 0, slide.shape[::-1]).astype(int)
    high = np.clip(np.ceil(nodes.max(axis=0)) + 1, 0, slide.shape[::-1]).astype(int)
    share = (high - low).max() / np.ptp(nodes, axis=0).max()
    needed_px = max(1, round(1.5 * max(shape) * share))
    source = slide.crop((slice(low[1], high[1]), slice(low[0], high[0])), needed_px, progress)
    if not source.size:
        return np.full((*shape, 3), 255, np.uint8)
    nodes = ((nodes - low) * source.shape[1::-1] / (high - low)).reshape(len(ys), len(xs), 2)
    mesh = [
        (
            (xs[j], ys[i], xs[j + 1], ys[i + 1]),
            nodes[[i, i + 1, i + 1, i], [j, j, j + 1, j + 1]].ravel().tolist(),
        )
        for i, j in product(range(len(ys) - 1), range(len(xs) - 1))
    ]
    laid = Image.fromarray(source).transform(
        shape[::-1], Image.Transform.MESH, mesh, Image.Resampling.BILINEAR, fillcolor="white"
    )
    return np.asarray(laid)
