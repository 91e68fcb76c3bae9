"""The shortest path across a B-scan, by dynamic programming."""

import numpy as np

from napari_octclf.core.arrays import Array, Floats, Ints
from napari_octclf.core.kernels import kernel


def best_paths(scores: Floats, step_cost: float, jump_cost: float = np.inf) -> Ints:
    """Return the depth in each column of the path that collects most score, less its costs.

    Parameters
    ----------
    scores
        (B-scan, column, depth).
    step_cost
        The price of each sample that the path rises or falls between neighbouring columns.
    jump_cost
        The most that one such move costs, so that the path can take a cliff or cross a hole.
    """
    totals = np.array(scores, np.float32, order="C")
    paths = np.empty(scores.shape[:2], np.int32)
    for total, path in zip(totals, paths, strict=True):
        _trace(total, np.float32(step_cost), np.float32(jump_cost), path)
    return paths


@kernel
def _trace(total: Array, step: np.float32, jump: np.float32, path: Array) -> None:
    width, depth = total.shape
    reach = np.empty(depth, np.float32)
    for x in range(1, width):
        # A sweep down and a sweep up find the best predecessor at any distance in linear time.
        best = highest = total[x - 1, 0]
        for z in range(depth):
            best = max(best - step, total[x - 1, z])
            highest = max(highest, best)
            reach[z] = best
        for z in range(depth):
            up = depth - 1 - z
            best = max(best - step, reach[up])
            total[x, up] += max(best, highest - jump) - highest
    at = 0
    for back in range(width):
        x, best, chosen = width - 1 - back, np.float32(-np.inf), 0
        for z in range(depth):
            value = total[x, z] - (min(step * np.float32(abs(z - at)), jump) if back else 0)
            if value > best:
                best, chosen = value, z
        path[x] = at = chosen
