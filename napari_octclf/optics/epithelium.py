"""The epithelium's lower boundary, as a shortest path below the surface, which is its upper one."""

import numpy as np
from scipy import ndimage

from napari_octclf.core.arrays import Floats, Ints
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.optics.paths import best_paths
from napari_octclf.optics.surface import spread
from napari_octclf.optics.system import calibration
from napari_octclf.optics.volume import CodedVolume, binned

THICKEST_UM = 150.0
_LEAST_STEP_DB = 2.5


def epithelium_thickness(volume: CodedVolume, starts: Ints, progress: Progress = SILENT) -> Ints:
    """Return the (y, x) thickness in samples of a surface layer; 0 where none stands out.

    The layer may be darker or brighter than the stroma: its boundary is a step, up or down, beyond
    the steady fall with depth.
    """
    db, step_um = calibration(volume)
    half = max(2, round(15 / step_um))
    deepest = max(round(THICKEST_UM / step_um), half + 1)
    box = (min(4, volume.shape[0]), 4 if volume.shape[0] > 1 else 16)

    def trace(rows: slice) -> Floats:
        runs = volume.flattened(rows, starts[rows], deepest + half)
        lines = ndimage.uniform_filter1d(binned(runs, *box) * np.float32(db.gain), 3, axis=1)
        weights = np.repeat([-1 / half, 1 / half], half)
        steps = ndimage.correlate1d(lines, weights, axis=2)[..., half:deepest]
        scores = np.zeros((*lines.shape[:2], deepest), np.float32)
        scores[..., half:] = np.abs(steps - np.median(steps, axis=2, keepdims=True))
        scores[..., 0] = _LEAST_STEP_DB
        return best_paths(scores, 0.5, 3.0).astype(np.float32)

    coarse = volume.gather(trace, progress, "Tracing the epithelium", box[0])
    return np.rint(spread(coarse, box, slice(None), volume.shape)).astype(np.int16)
