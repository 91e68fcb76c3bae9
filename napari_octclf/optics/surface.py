"""The tissue surface, as a shortest path across each B-scan.

The search runs twice. On averaged A-lines it picks the right edge among coverslips, glare and
deeper layers. At full resolution it then places that edge exactly, within a narrow band.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import ndimage

from napari_octclf.core.arrays import Array, Bytes, Floats, Ints, Mask
from napari_octclf.core.kernels import kernel
from napari_octclf.core.parallel import blocks, thread_map
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.optics.edges import (
    MESSAGE,
    THIN,
    Contrast,
    averaged_alines,
    edge_scores,
    gap_scores,
    measure_contrast,
    with_neighbours,
    without_lines,
    without_top_band,
)
from napari_octclf.optics.levels import speckle_grows_with_level
from napari_octclf.optics.runs import binned, runs_from
from napari_octclf.optics.volume import CodedVolume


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
        _shortest_path(total, np.float32(step_cost), np.float32(jump_cost), path)
    return paths


@kernel
def _shortest_path(total: Array, step: np.float32, jump: np.float32, path: Array) -> None:
    width, depth = total.shape
    above, below = np.empty(depth, np.float32), np.empty(depth, np.float32)
    for x in range(1, width):
        # A sweep down and a sweep up find the best predecessor at any distance in linear time.
        down = up = highest = np.float32(-np.inf)
        for z in range(depth):
            other = np.uint64(depth - 1 - z)
            above[z] = down = max(down - step, total[x - 1, z])
            below[other] = up = max(up - step, total[x - 1, other])
            highest = max(highest, down)
        for z in range(depth):
            total[x, z] += max(above[z], below[z], highest - jump) - highest
    at = 0
    for back in range(width):
        x, best, chosen = width - 1 - back, np.float32(-np.inf), 0
        for z in range(depth):
            value = total[x, z] - (min(step * np.float32(abs(z - at)), jump) if back else 0)
            if value > best:
                best, chosen = value, z
        path[x] = at = chosen


# What is known of each A-line's surface. A depth of -1 is none.
SURFACE = np.dtype([("depth", "i4"), ("glare", "u1"), ("doubtful", "?"), ("saturated", "?")])
# Every surface reflects, so this many samples never count as tissue's own scattering.
LEAST_GLARE = 3
_BELOW = 24
_GLARE_BOX = 8
_GAP_BOX = 4
_BAND = 8
# The edge lies where the signal has made this much of its rise from the background.
_RISEN = 0.68
# On a linear scale most speckle is far darker than the mean, and the background is darker still.
_RISEN_LINEAR = 0.15
# The scanner's axial blur reaches further into the air the greater the contrast, so the edge is
# never looked for more than this below the tissue's level.
_EDGE_DB = 8.0
_FADE_DB = 2.0
# In boxes of averaged A-lines.
_WIDEST_CYST = 40


@dataclass(frozen=True, eq=False)
class _Trace:
    """The path through averaged A-lines, with the codes beside it, each as (y, x)."""

    depth: Ints
    above: Array
    body: Array
    deep: Array
    peak: Array
    doubtful: Mask


def detect_surface(volume: CodedVolume, progress: Progress = SILENT) -> Array:
    """Return a (y, x) array of ``SURFACE``, whose depth is each A-line's first tissue sample.

    A scan that shows no step from background into tissue, such as a stack of fibres, starts inside
    the tissue: its surface is 0 everywhere. With a stated scale, it must also fade with depth.
    """
    count, width, depth = volume.shape
    columns = 4 if width >= 128 else 2
    box = (min(columns, count), columns)
    if count >= 256 and width >= 768 and not volume.literal:
        box = (16, 4)
    lines, heights, streaks = averaged_alines(volume, box, progress.part(0, 0.4))
    # Each box was lined up at the mean height of its B-scans.
    box_heights = np.array([[heights[rows].mean()] for rows in blocks(count, box[0])])
    contrast = measure_contrast(lines, volume)
    trace = _trace(lines, box_heights, contrast, volume.literal, progress.part(0.4, 0.75))
    # A faint top layer counts where there is clear tissue beneath it.
    clear = max(0.2 * contrast.span, 3 * contrast.noise)
    found = (trace.deep - contrast.floor > clear) & (trace.body - contrast.floor > clear / 3)
    if not volume.literal:
        found &= ~_astray(trace, contrast, depth)
    if (db := volume.levels.db) is None:
        may_start_inside = contrast.tissue > 0
    else:
        at_top = bool(np.median(trace.depth) <= _BAND)
        may_start_inside = at_top and _fades(lines, _FADE_DB / db.gain)
    if may_start_inside and not _steps_up(trace, found, contrast):
        return np.zeros((count, width), SURFACE)
    level, margin = (trace.body + trace.peak) / 2, _margin(volume)
    steady = trace.depth - box_heights if heights.any() else trace.depth
    if not volume.literal:
        # Beside a coverslip's glare the tissue itself would count as dark.
        level = np.minimum(level, trace.body + 0.08 * contrast.span)
        steady, level = _from_nearest(found, steady, level)

    def refine(rows: slice) -> Array:
        def spread_out(coarse: Array) -> Floats:
            return spread(coarse, box, rows, volume.shape)

        guide = np.rint(spread_out(steady) + heights[rows, None]).clip(0, depth - 1).astype("i4")
        runs = volume.flattened(rows, guide - _BAND, 2 * _BAND + 1 + _BELOW)
        runs = with_neighbours(runs, streaks[rows] & ~streaks[rows].all(axis=1, keepdims=True))
        band = runs[..., : 2 * _BAND + 1]
        edge = _place_edge(band, guide, contrast.floor, spread_out(level), margin)
        present = (spread_out(found) > 0.5) & reduce(np.maximum, np.moveaxis(band, 2, 0)).astype(
            bool
        )
        result = np.zeros(edge.shape, SURFACE)
        if not volume.literal:
            below = runs_from(runs, edge - guide + _BAND, _BELOW)
            for y, drop in _over_gaps(below, present, contrast):
                edge[y] += drop
                row = slice(rows.start + y, rows.start + y + 1)
                below[y] = volume.flattened(row, edge[y : y + 1], _BELOW)[0]
            to_peak, result["glare"] = _glare(below, contrast)
            shiny = to_peak.any(axis=1)
            # Their box shares the glare of the glass, which is not theirs.
            edge[shiny] += to_peak[shiny] * ~_below_a_cliff(edge[shiny])
            result["doubtful"] = present & (spread_out(trace.doubtful) > 0.5)
            # Past the end of the scan its last sample repeats, which is flat too.
            result["saturated"] = _saturated(below, contrast) & (edge + _BELOW // 2 < depth)
            present &= _holds_tissue(below, spread_out(trace.body) * present, contrast)[:, None]
        result["depth"] = np.where(present, edge.clip(0, depth - 1), -1)
        return result

    surface = volume.gather(refine, progress.part(0.75, 1), MESSAGE)
    # If much of it is flat and bright, then that is how this picture shows tissue.
    surface["saturated"] &= surface["saturated"].sum() < 0.3 * np.sum(surface["depth"] >= 0)
    surface["saturated"] |= streaks
    return surface


def _trace(
    lines: Bytes, heights: Floats, contrast: Contrast, literal: bool, progress: Progress
) -> _Trace:
    parts = blocks(len(lines), max(1, 2**18 // lines[0].size))

    def search(rows: slice) -> Ints:
        some = lines[rows] if literal else without_top_band(lines[rows], contrast)
        return best_paths(
            edge_scores(some, contrast, literal),
            0.04 if literal else 0.03,
            4.0,
        )

    depth = np.concatenate(thread_map(search, parts, progress))
    # A B-scan that strays from its neighbours takes their depth.
    size, mode = (5, "nearest") if literal else (7, "mirror")
    typical = np.rint(ndimage.median_filter(depth - heights, (size, 1), mode=mode) + heights)
    strays = np.abs(depth - typical) > _BAND
    if not literal and strays.any():
        # Unless there is nothing at that depth, as beside a small or narrow specimen.
        there = runs_from(lines[strays][None], typical[strays][None].astype(np.int32), 16)
        strays[strays] = np.median(there[0], axis=1) > contrast.floor + 0.2 * contrast.span
    depth = np.where(strays, typical.clip(0, lines.shape[2] - 1), depth).astype(np.int32)
    roofs = np.zeros(depth.shape) if literal else _onto_roofs(lines, depth, contrast)
    around = np.concatenate([runs_from(lines[rows], depth[rows] - 64, 164) for rows in parts])
    above, below = around[..., 52:63], around[..., 64:]
    thick = without_lines(around[..., 62:], THIN + 2)
    body = np.maximum(thick[..., :16].max(axis=2), roofs).astype(np.float32)
    within = np.arange(60) >= 64 - depth[..., None]
    overhead = without_lines(around[..., :60] * within, 2 * THIN + 1).max(axis=2)
    bright = np.where(body > contrast.floor + 0.2 * contrast.span, depth, np.nan)
    return _Trace(
        depth,
        above=above.min(axis=2).astype(np.float32),
        body=body,
        deep=np.maximum(thick.max(axis=2), roofs).astype(np.float32),
        peak=below[..., :_BAND].max(axis=2).astype(np.float32),
        doubtful=_cut_off(bright) | (overhead - contrast.floor > 0.5 * (body - contrast.floor)),
    )


def _onto_roofs(lines: Bytes, depth: Ints, contrast: Contrast) -> Floats:
    """Lift the path out of cysts, whose thin roof it took for glass. Returns each roof's level.

    A cyst is a pit between two sheer walls. A gap under glass opens gradually.
    """
    roofs, wall = np.zeros(depth.shape, np.float32), 3 * _BAND
    falls = depth[:, 3:] - depth[:, :-3]
    for y, left in np.argwhere(falls > wall).tolist():
        rises = np.flatnonzero(falls[y, left : left + _WIDEST_CYST] < -wall)
        if roofs[y, left + 1] or not rises.size:
            continue
        right = left + rises[rises == rises[0] + np.arange(len(rises))][-1] + 3
        pit, size = np.s_[y, left:right], right - left
        tops = np.linspace(depth[y, left], depth[y, right], size).astype(np.int32) - wall - _BAND
        band = runs_from(lines[pit][None], tops[None], 2 * wall).astype(np.float32)
        brightness = np.clip((band - contrast.floor) / contrast.span, 0, 0.5)
        # The first bright line from above, and not the wall beneath it.
        scores = brightness - 0.1 * np.cumsum(np.maximum(brightness - 0.15, 0), axis=2)
        path = best_paths(scores, 0.02)[0]
        levels = band[0, np.arange(size), path]
        if np.quantile(levels, 0.2) > contrast.floor + 0.25 * contrast.span:
            depth[pit], roofs[pit] = (
                (tops + path - 1).clip(0, lines.shape[2] - 1),
                np.median(levels),
            )
    return roofs


def _from_nearest(found: Mask, *maps: Array) -> list[Array]:
    """Fill in boxes without a surface, so that they do not pull at the line beside them."""
    if found.all() or not found.any():
        return list(maps)
    at = ndimage.distance_transform_edt(~found, return_distances=False, return_indices=True)
    return [each[*at] for each in maps]


def _astray(trace: _Trace, contrast: Contrast, depth: int) -> Mask:
    """Where tissue leaves the scan, the path takes to its floor or to a scanner's faint line."""
    strong = trace.deep - contrast.floor > 0.45 * contrast.span
    jumps = np.abs(np.diff(trace.depth, axis=1, prepend=-depth - 4 * _BAND)) > 3 * _BAND
    stretches = np.cumsum(jumps).reshape(jumps.shape)
    faint = np.bincount(stretches.ravel(), np.where(strong, 1, -0.25).ravel())[stretches] < 0
    # Paraffin is faint too, but it carries on from the tissue or fills its B-scan.
    apart = faint & ~faint.all(axis=1, keepdims=True)
    return np.asarray((~strong & (trace.doubtful | apart)) | (trace.depth >= depth - THIN))


def _cut_off(depth: Floats) -> Mask:
    """Return the stretches that a jump parts from the greater part of their B-scan."""
    jumps = np.abs(np.diff(depth, axis=1, prepend=depth[:, :1])) > 3 * _BAND
    cut = np.zeros(depth.shape, bool)
    for y in np.flatnonzero(jumps.any(axis=1)):
        stretches = np.cumsum(jumps[y])
        firsts = np.append(0, np.flatnonzero(jumps[y]))
        ends = depth[y, [firsts, np.append(firsts[1:], len(stretches)) - 1]]
        # Stretches on both sides of a fault lie at one depth, and vouch for each other.
        joined = (np.abs(ends[:, None, :, None] - ends[None, :, None]) <= 3 * _BAND).any(
            axis=(0, 1)
        )
        joined |= np.eye(len(firsts), dtype=bool)
        main = (joined @ np.bincount(stretches, np.isfinite(depth[y]))).argmax()
        cut[y] = ~joined[main, stretches]
    return cut


def _over_gaps(below: Bytes, present: Mask, contrast: Contrast) -> Iterator[tuple[int, Ints]]:
    """Yield each B-scan whose edge lies over a gap, with how far it must drop to reach the tissue.

    Such an edge is a coverslip or a bubble that the tissue nearly touches. Or it hangs in the air,
    where a steep flank has moved sideways between the B-scans that were averaged.
    """
    scores = gap_scores(binned(below, 1, _GAP_BOX), contrast)
    for y in np.flatnonzero(scores.max(axis=(1, 2)) > 0).tolist():
        if (drops := best_paths(scores[y : y + 1], 0.02, 0.25)).any():
            drop = spread(drops, (1, _GAP_BOX), slice(1), present.shape)[0] * present[y]
            yield y, np.rint(drop).astype(np.int32)


def _glare(below: Bytes, contrast: Contrast) -> tuple[Ints, Ints]:
    """Return how far below each edge a reflection peaks, and how many samples it covers from there.

    A coverslip on the tissue, or a wet surface, is a thin line far brighter than what lies beneath.
    """
    lines = ndimage.uniform_filter1d(binned(below, 1, _GLARE_BOX), 3, axis=1).astype(np.int16)
    # Tissue is itself brightest at its top, by about as much as it fades further down.
    fading = np.maximum(lines[..., 12:18].mean(axis=2) - lines[..., 18:].mean(axis=2), 0)
    depths, lines = np.arange(12), lines[..., :12]
    peak = lines[..., :6].max(axis=2, keepdims=True)
    after = depths > lines[..., :6].argmax(axis=2)[..., None]
    prominence = peak - np.where(after, lines, peak).min(axis=2, keepdims=True)
    shines = prominence[..., 0] - 1.5 * fading > max(0.25 * contrast.span, 4 * contrast.noise)
    end = (after & (lines <= peak - 0.7 * prominence)).argmax(axis=2)
    top = (lines >= peak - 0.2 * prominence) & (depths < end[..., None])
    middle = (top.argmax(axis=2) + 12 - top[..., ::-1].argmax(axis=2)) // 2
    to_peak = ndimage.median_filter(middle * shines, (1, 5), mode="mirror")
    covered = np.maximum((end + 1 - to_peak) * shines, LEAST_GLARE)
    boxes = np.arange(below.shape[1]) // _GLARE_BOX
    return to_peak[:, boxes].astype(np.int32), covered[:, boxes]


def _below_a_cliff(edge: Ints) -> Mask:
    """Return the A-lines just past a drop, as from glass to the tissue under a gap."""
    steps = np.diff(edge, axis=1, prepend=edge[:, :1])
    cliffs = np.cumsum(steps * (np.abs(steps) >= _BAND // 2), axis=1, dtype=np.int32)
    return np.asarray(cliffs - ndimage.minimum_filter1d(cliffs, 3 * _GLARE_BOX, axis=1) >= _BAND)


def _saturated(below: Bytes, contrast: Contrast) -> Mask:
    """Return the A-lines that are bright and flat, where tissue would show speckle."""
    flat: Mask = below[..., 4] > contrast.floor + 0.8 * contrast.span
    for depth in range(6, _BELOW, 2):
        flat &= below[..., depth] == below[..., 4]
    return flat


def _holds_tissue(below: Bytes, expected: Floats, contrast: Contrast) -> Mask:
    """Tell which B-scans show the tissue that their neighbours do, as a dropped one does not."""
    wanted = np.maximum(expected[:, ::4] - contrast.floor, 0)
    seen = below[:, ::4, :12].mean(axis=2) - contrast.floor
    too_few = np.count_nonzero(wanted, axis=1) < 8
    return np.asarray(too_few | ((seen * wanted).sum(axis=1) >= 0.2 * (wanted**2).sum(axis=1)))


def _steps_up(trace: _Trace, found: Mask, contrast: Contrast) -> bool:
    """Tell whether what lies just above the path is mostly background."""
    if not found.any():
        return False
    murk = (trace.above[found] - contrast.floor) / (trace.body[found] - contrast.floor)
    return bool(np.median(murk) < 0.3)


def _fades(lines: Bytes, codes: float) -> bool:
    """Tell whether nearly every A-line is so much darker in its lower half than in its upper."""
    upper, lower = np.array_split(lines[:: max(1, len(lines) // 16)], 2, axis=2)
    return bool(np.quantile(np.median(upper, axis=2) - np.median(lower, axis=2), 0.1) > codes)


def _margin(volume: CodedVolume) -> Callable[[Floats], Floats]:
    """Return how many codes below the tissue's level the edge lies, given the whole rise."""
    if (db := volume.levels.db) is not None:
        return lambda rise: np.minimum((1 - _RISEN) * rise, _EDGE_DB / db.gain)
    # An 8-bit file without a scale is a picture made for viewing, which is hardly ever linear.
    wide = volume.scan.data.dtype != np.uint8 and not volume.levels.logarithm
    linear = wide and speckle_grows_with_level(volume.sample.astype(np.float32))
    return lambda rise: (1 - (_RISEN_LINEAR if linear else _RISEN)) * rise


def _place_edge(
    band: Bytes, guide: Ints, floor: float, level: Floats, margin: Callable[[Floats], Floats]
) -> Ints:
    """Return the depths that best part dark samples above from bright ones below."""
    # With depth as the slowest axis, every step below runs over long rows.
    planes = np.moveaxis(band, 2, 0).astype(np.float32, order="C")
    # A dark A-line beside bright ones is judged by its own level.
    own = (planes[2:] + planes[1:-1] + planes[:-2]).max(axis=0) / 3
    rise = np.maximum(np.minimum(level, own) - floor, 1)
    below = margin(rise)
    votes = np.clip((planes - (floor + rise - below)) / np.minimum(below, rise - below), -1, 1)
    for offset in range(_BAND - int(guide.min())):
        votes[offset, guide + offset < _BAND] = -1
    for z in range(len(votes) - 2, -1, -1):
        votes[z] += votes[z + 1]
    return guide - _BAND + best_paths(np.moveaxis(votes, 0, 2), 0.5)


def spread(coarse: Array, box: tuple[int, int], rows: slice, shape: tuple[int, ...]) -> Floats:
    """Interpolate a map of boxes of A-lines at every A-line of some B-scans."""
    for axis, at in enumerate((np.arange(shape[0])[rows], np.arange(shape[1]))):
        place = ((at + 0.5) / box[axis] - 0.5).clip(0, coarse.shape[axis] - 1).astype(np.float32)
        before = place.astype(int)
        after = np.minimum(before + 1, coarse.shape[axis] - 1)
        share = np.expand_dims(place % 1, 1 - axis)
        coarse = coarse.take(before, axis) * (1 - share) + coarse.take(after, axis) * share
    return coarse.astype(np.float32)
