"""The surface, traced again after a person's clicks.

Near a click the shortest path is found again, within a corridor that is closed at the click and
widens away from it. Clicks on one B-scan that lie near each other are joined. The correction
carries on, into the neighbouring B-scans too, until the detected surface is right again. It never
moves the surface much further than the person did.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import ndimage

from napari_octclf.core.arrays import Floats, Ints, Mask
from napari_octclf.core.geometry import SurfacePoint
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.optics.runs import first_samples, runs_from
from napari_octclf.optics.surface import best_paths
from napari_octclf.optics.volume import CodedVolume

# A click acts this far, as a share of the B-scan's width.
_REACH = 1 / 6
_WIDENING = 0.35
# In another B-scan the corridor starts this wide, since the tissue may have moved.
_MOVED_PX = 10
_RIGHT_PX, _STEP_PX, _JUMP_BOX = 4, 8, 3
# Tissue may be this much less of a step in brightness than what was taken for it.
_AS_PLAIN = 0.4


def corrected_surface(
    volume: CodedVolume,
    detected: Floats,
    points: Sequence[SurfacePoint],
    progress: Progress = SILENT,
) -> Floats:
    """Return the surface that passes through the points and is otherwise as detected."""
    count, width, depth = volume.shape
    reach = max(8, round(width * _REACH))
    filled = first_samples(detected)
    target = np.full(detected.shape, np.nan, np.float32)
    distance = np.full(detected.shape, np.inf, np.float32)
    for y, xs, clicked in _strokes(points, volume.shape, 2 * reach):
        zs = volume.as_shown(clicked)
        left, right = max(int(xs[0]) - reach, 0), int(xs[-1]) + reach + 1
        box = np.s_[max(y - reach, 0) : y + reach + 1, left:right]
        rows, x = np.arange(count)[box[0], None], np.arange(width)[box[1]]
        # The line through the clicks runs straight, or else as the detected surface does between
        # its jumps. Either can be far out, so only what both call wrong is moved.
        slope = np.median(filled[y, np.minimum(x + 4, width - 1)] - filled[y, (x - 4).clip(0)]) / 8
        straight = np.interp(x, xs, zs) + slope * (x - x.clip(xs[0], xs[-1]))
        course = _without_jumps(filled[y])
        curved = course[x] + np.interp(x, xs, zs - course[xs.astype(int)])
        tilt = np.median(filled[box[0]] - filled[y], axis=1, keepdims=True)
        found = detected[box] - tilt
        nearest = found.clip(np.minimum(straight, curved), np.maximum(straight, curved))
        away = np.hypot(rows - y, np.abs(x[:, None] - xs).min(axis=1))
        # A fault may deepen a little beside the clicks.
        claimed = 1.25 * np.nan_to_num((found - nearest)[away == 0])
        bounds = min(claimed.min(), 0), max(claimed.max(), 0)
        error, move = (found - nearest).clip(*bounds), (found - curved).clip(*bounds)
        line = np.where(np.isnan(found), curved, found - move) + tilt
        nearer = _fault(error, found - straight, away) & (away < distance[box])
        target[box][nearer], distance[box][nearer] = line[nearer], away[nearer]
    surface, credible = detected.copy(), np.zeros(detected.shape, bool)
    for y, _ in progress.steps(np.flatnonzero(np.isfinite(target).any(axis=1)).tolist()):
        near = np.isfinite(target[y])
        aim = target[y].clip(0, depth - 1)
        surface[y, near], credible[y, near] = _retrace(volume, y, detected[y], aim, distance[y])
    return np.where(ndimage.binary_propagation(distance == 0, mask=credible), surface, detected)


def _without_jumps(depths: Ints) -> Floats:
    steps = np.diff(depths, prepend=depths[0]).astype(float)
    usual = ndimage.uniform_filter1d(ndimage.median_filter(steps, 15), 15)
    return np.cumsum(np.where(np.abs(steps - usual) > _RIGHT_PX, usual, steps))


def _fault(error: Floats, relief: Floats, away: Floats) -> Mask:
    """Return the clicked A-lines, and those that join them and are wrong in the same way.

    A fault ends where the detected surface, as ``relief``, jumps by half as much as it is wrong.
    """
    clicked, hole = away == 0, np.isnan(error)

    def joined(kind: Mask) -> Mask:
        return np.asarray(ndimage.binary_propagation(clicked & kind, mask=kind))

    highest, lowest = (
        sign * ndimage.maximum_filter(np.where(hole, -np.inf, sign * relief), _JUMP_BOX)
        for sign in (1, -1)
    )
    fault = clicked | joined(hole)
    for signed in (error, -error):
        half = np.nan_to_num(signed[clicked]).max() / 2
        wrong = signed > np.maximum(_RIGHT_PX / 2 + 0.1 * away, np.minimum(half, away / 2))
        inner = joined(wrong & ((highest - lowest < max(half, 2 * _RIGHT_PX)) | clicked))
        fault |= ndimage.binary_dilation(inner, np.ones((3, 3)), _JUMP_BOX + 1, mask=wrong)
    return np.asarray(fault)


def _strokes(
    points: Sequence[SurfacePoint], shape: tuple[int, int, int], gap: float
) -> Iterator[tuple[int, Floats, Floats]]:
    """Yield each run of clicks on one B-scan as (y, xs, zs). The last click at an x counts."""
    for y in sorted({point.y for point in points if 0 <= point.y < shape[0]}):
        depths = {min(max(round(p.x), 0), shape[1] - 1): p.z for p in points if p.y == y}
        clicks = np.array(sorted(depths.items()), float)
        for run in np.split(clicks, np.flatnonzero(np.diff(clicks[:, 0]) > gap) + 1):
            yield y, run[:, 0], run[:, 1]


def _retrace(
    volume: CodedVolume, y: int, detected: Floats, target: Floats, distance: Floats
) -> tuple[Floats, Mask]:
    """Return new depths for a B-scan's A-lines that have a target, and which are credible."""
    near = np.isfinite(target)
    detected, target, distance = detected[near], target[near], distance[near]
    # At most half way back to the detected edge, or the path would return to it.
    error = np.nan_to_num(np.abs(detected - target), nan=4 * _RIGHT_PX)
    narrowest = 0.5 if distance.min() == 0 else _MOVED_PX
    corridor = np.minimum(narrowest + _WIDENING * distance, np.maximum(_RIGHT_PX, error / 2))
    top = max(int((target - corridor).min()) - 8, 0)
    bscan = volume.read(slice(y, y + 1))[0, near]
    codes = bscan[:, top : int((target + corridor).max()) + 8].astype(np.float32)
    rise = ndimage.correlate1d(ndimage.uniform_filter1d(codes, 5, axis=0), [-1] * 4 + [1] * 4)
    off = np.abs(top + np.arange(codes.shape[1]) - target[:, None])
    scores = rise / max(rise.max(), 1) - 0.005 * off - 100 * (off > corridor[:, None])
    path = best_paths(scores[None], 0.03).ravel()
    found = (top + path).astype(np.float32)

    def step_at(depths: Floats) -> Floats:
        starts = np.nan_to_num(depths).astype(np.int32) - _STEP_PX
        runs = runs_from(bscan[None], starts[None], 2 * _STEP_PX)[0].reshape(-1, 2, _STEP_PX)
        return np.asarray(ndimage.uniform_filter1d(np.diff(runs.mean(axis=2)).ravel(), 15))

    # Away from the clicks the surface does not leave a plain edge for none, nor enter empty air.
    noise, hole = volume.levels.noise, np.isnan(detected)
    needed = np.where(hole, noise.sd / 2 if noise else 0, _AS_PLAIN * step_at(detected))
    shows = (step_at(found) >= needed) & ~(hole & (found > bscan.shape[1] - 3 * _STEP_PX))
    return found, shows | (distance <= np.maximum(error / 2, _RIGHT_PX))
