"""The tissue surface."""

import numpy as np
from scipy import ndimage

from napari_octclf.core.arrays import Floats
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.optics.paths import best_paths
from napari_octclf.optics.volume import CodedVolume


def detect_surface(volume: CodedVolume, progress: Progress = SILENT) -> Floats:
    """Return the index along z of the first tissue sample of each A-line; NaN where none."""

    def trace(rows: slice) -> Floats:
        smooth = ndimage.uniform_filter(volume.read(rows).astype(np.float32), (3, 5, 3))
        rise = np.diff(smooth, axis=2, prepend=smooth[..., :1])
        return best_paths(rise / max(rise.max(), 1), 0.1).astype(np.float32)

    return volume.gather(trace, progress, "Finding the surface")
