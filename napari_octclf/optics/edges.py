"""Averaged A-lines, lined up across B-scans, and how much each sample looks like the top of tissue.

Lengths are in samples, because scanners sample their own axial resolution about equally finely.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from napari_octclf.core.arrays import Array, Bytes, Floats, Ints, Mask
from napari_octclf.core.kernels import vector_kernel
from napari_octclf.core.parallel import blocks
from napari_octclf.core.progress import Progress
from napari_octclf.optics.runs import binned, runs_from
from napari_octclf.optics.volume import CodedVolume

MESSAGE = "Finding the surface"
_LARGEST_MOVE = 48
# A coverslip or a reflection is a line thinner than THICK; a speckle is thinner than THIN.
THIN = 5
THICK = 17
_SHORT = 6
_LONG = 40
_OVERHEAD = 150
_CLOSE = 28
_NEAR_TOP = 64
# What is thicker than this above a gap is tissue, and no coverslip.
_THICKEST_ROOF = 9
# A streak is told by this many runs of samples, spread over the A-line.
_PROBES, _PROBE = 6, 4


@dataclass(frozen=True)
class Contrast:
    """The codes of a scan's background and its bright tissue, and the noise between A-lines."""

    floor: float
    tissue: float
    noise: float

    @property
    def span(self) -> float:
        return max(self.tissue - self.floor, 1.0)


def without_lines(lines: Bytes, thickness: int) -> Bytes:
    """Remove what is bright over fewer samples than ``thickness``: a grey opening along z.

    SciPy's ``grey_opening`` gives the same, many times more slowly than these shifts by doubling.
    """
    lines = np.pad(lines, ((0, 0), (0, 0), (thickness - 1, thickness - 1)))
    for extreme in (np.minimum, np.maximum):
        covered = 1
        while covered < thickness:
            shift = min(covered, thickness - covered)
            lines = extreme(lines[..., shift:], lines[..., :-shift])
            covered += shift
    return lines


def averaged_alines(
    volume: CodedVolume, box: tuple[int, int], progress: Progress
) -> tuple[Bytes, Floats, Mask]:
    """Return each box's mean A-line, how far down each B-scan has moved, and the (y, x) streaks.

    The B-scans of a box are lined up before they are averaged, so that motion blurs nothing.
    """
    count, width, depth = volume.shape
    moves, streaks = np.zeros(count, np.float32), np.zeros((count, width), bool)

    def work(rows: slice) -> Bytes:
        if volume.literal:
            return binned(volume.read(rows), *box)
        before = min(rows.start, 1)
        values = volume.values(slice(rows.start - before, rows.stop))
        moves[rows.start + 1 - before : rows.stop] = _moves(values, volume)
        streaks[rows] = _streaks(values[before:], volume)
        lines = []
        for some in blocks(len(values) - before, box[0]):
            heights = np.cumsum(moves[rows][some])
            shifts = np.rint(heights - heights.mean()).astype(int).clip(1 - depth, depth - 1)
            total = np.zeros_like(values[0], np.uint16)
            # Four B-scans calm the speckle enough. They are spread over the box, and none is blank.
            added = 0
            for index in sorted(range(len(shifts)), key=lambda at: (at + 2) % 4):
                y = some.start + index
                bscan = volume.encode(values[before + y][None])
                bscan = without_saturated(bscan, streaks[rows.start + y])
                if bscan[:, :: 1 + width // 64].any():
                    _add_shifted(total, bscan[0], shifts[index])
                    added += 1
                if added == 4:
                    break
            lines.append(binned(total[None], 1, box[1], max(added, 1)))
        return np.ascontiguousarray(np.concatenate(lines))

    lines = volume.gather(work, progress, MESSAGE, box[0])
    lines = ndimage.uniform_filter1d(lines, 3, axis=1) if box[0] == 1 else lines
    return lines, np.cumsum(moves), streaks


def _streaks(values: Array, volume: CodedVolume) -> Mask:
    """Return the A-lines that a glint has lifted from end to end, air and all."""
    noise, depth = volume.levels.noise, values.shape[2]
    if noise is None:
        return np.zeros(values.shape[:2], bool)
    rise = max(0.35 * (volume.bright - noise.mean), 2.5 * noise.sd)
    tops = (volume.encode(values[..., z : z + 1])[..., 0] for z in range(1, min(depth, 3)))
    found: Mask = reduce(np.maximum, tops) > noise.mean + rise
    y, x = np.nonzero(found)
    levels = []
    for z in np.linspace(depth - _PROBE, 0, _PROBES).astype(int).tolist():
        levels.append(volume.encode(values[y, x, z : z + _PROBE]).mean(axis=1))
        lifted = levels[-1] > noise.mean + rise
        y, x, levels = y[lifted], x[lifted], [each[lifted] for each in levels]
    found[:] = False
    # Tissue that fills its A-lines fades along them. Near ones are judged together, for speckle.
    group = np.cumsum(np.diff(y * 2 * values.shape[1] + x, prepend=x[:1]) > 8)
    found[y, x] = np.bincount(group, levels[-1] - levels[0] - rise / 3)[group] < 0
    # Most of a B-scan is lifted by a step in gain, which can be undone unless it hides the tissue.
    found[y, x] &= (found.mean(axis=1) < 0.5)[y] | (np.minimum.reduce(levels) > volume.bright)
    # Speckle hides a few of a faint streak's A-lines.
    found[:, 1:-1] |= found[:, 2:] & found[:, :-2]
    return found


def _add_shifted(total: Ints, bscan: Bytes, shift: int) -> None:
    if shift > 0:
        total[:, :-shift] += bscan[:, shift:]
        total[:, -shift:] += bscan[:, -1:]
    elif shift < 0:
        total[:, -shift:] += bscan[:, :shift]
        total[:, :-shift] += bscan[:, :1]
    else:
        total += bscan


def without_saturated(codes: Bytes, streaks: Mask | bool = False) -> Bytes:
    """Replace streaks, and A-lines that are bright and flat, by a sound one or else by zeros."""
    probes = codes[..., codes.shape[2] // 8 :: max(1, codes.shape[2] // 4)]
    stuck = probes[..., 0] > 160
    for index in range(1, probes.shape[2]):
        stuck &= probes[..., index] == probes[..., 0]
    return with_neighbours(codes, (stuck & (probes.shape[2] >= 4)) | streaks)


def with_neighbours(codes: Bytes, replaced: Mask) -> Bytes:
    """Replace some A-lines by the nearest other one of their B-scan, or else by zeros."""
    if not replaced.any():
        return codes
    codes = codes.copy(order="K")
    for y in np.flatnonzero(replaced.any(axis=1)):
        lost, sound = np.flatnonzero(replaced[y]), np.flatnonzero(~replaced[y])
        nearest = np.interp(lost, sound, range(len(sound))).round().astype(int) if sound.size else 0
        codes[y, lost] = codes[y, sound[nearest]] if sound.size else 0
    return codes


def _moves(values: Array, volume: CodedVolume) -> Floats:
    """Return how many samples each B-scan lies below the one before it, by their rising edges."""
    count, width, depth = values.shape
    reach = min(_LARGEST_MOVE, depth // 4)
    if count < 2 or width < 8 or reach < 4:
        return np.zeros(count - 1, np.float32)
    # Copied in the file's own order, since A-lines that lie across it are slow to pick out.
    fours = sliding_window_view(values, 4, axis=1)[:, width // 32 :: 1 + width // 16]
    fours = volume.encode(fours.copy(order="K"))
    lines = np.zeros(fours.shape[:3], np.int16)
    for step in range(4):
        lines += without_saturated(runs_from(fours[..., step], np.zeros(1, int), depth))
    blank = np.minimum(lines[..., 5:], lines[..., :-5]) == 0
    lines = lines[..., 2:] + lines[..., 1:-1] + lines[..., :-2]
    edges = np.maximum(lines[..., 3:] - lines[..., :-3], 0).astype(np.float32)
    # The edge of padding stays still while the tissue moves.
    edges[blank & (np.mean(blank, axis=(1, 2), keepdims=True) < 0.4)] = 0
    edges *= edges
    edges -= edges.mean(axis=2, keepdims=True)
    size = fft.next_fast_len(depth + reach, real=True)
    spectra = fft.rfft(edges, size)
    shared = fft.irfft(np.einsum("yxk,yxk->yk", spectra[1:], spectra[:-1].conj()), size)
    shared = np.roll(shared, reach + 1, axis=1)[:, : 2 * reach + 3]
    best = shared[:, 1:-1].argmax(axis=1) + 1
    left, peak, right = (shared[np.arange(count - 1), best + step] for step in (-1, 0, 1))
    between = ((right - left) / np.maximum(4 * peak - 2 * left - 2 * right, 1)).clip(-0.5, 0.5)
    power = np.sqrt(np.einsum("yxz,yxz->y", edges, edges))
    sure = peak > np.maximum(0.12, 8 / np.sqrt(edges[0].size)) * power[1:] * power[:-1]
    return np.where(sure, best - reach - 1 + between, 0).astype(np.float32)


def measure_contrast(lines: Bytes, volume: CodedVolume) -> Contrast:
    """Measure a scan's contrast on its averaged A-lines."""
    some = lines[:: max(1, len(lines) // 16)]
    some = some if volume.literal else without_saturated(some)
    peaks = without_lines(some, THIN + 2).max(axis=2)
    steps = np.abs(np.diff(some.astype(np.int16), axis=1))
    tissue = float(np.quantile(peaks, 0.98))
    noise = float(steps.mean()) if steps.size else 0.0
    if air := volume.levels.noise:
        # Of the tissue alone, so that no margin around it matters.
        bright = peaks[(peaks >= (air.mean + tissue) / 2) & (peaks < 255)]
        tissue = float(np.quantile(bright, 0.9)) if bright.size else tissue
        return Contrast(air.mean, tissue, min(noise, air.sd / 3))
    # A mosaic has whole A-lines that no tile reaches.
    known = some > 0 if volume.levels.has_gaps else some.any(axis=2)
    floor = float(np.quantile(some[known] if known.any() else some, 0.1))
    if tissue - floor < 6 * noise and some.any():
        # Clear tissue may fill nearly all the scan, under air that is thin or was clipped to 0.
        darkest = float(np.quantile(some[some.any(axis=2)], 0.01))
        floor = darkest if floor - darkest > 3 * noise else floor
    return Contrast(floor, tissue, noise)


def without_top_band(lines: Bytes, contrast: Contrast) -> Bytes:
    """Blank a bright band or white padding that hangs from the top, clear of the tissue."""
    bright = lines > contrast.floor + 0.3 * contrast.span
    hangs = bright[..., :4].any(axis=2)
    if not hangs.any():
        return lines
    depths = np.arange(lines.shape[2])
    clear = without_lines((~bright[hangs])[None].view(np.uint8), 8)[0].astype(bool) & (depths > 3)
    ends = clear.argmax(axis=1)[:, None]
    # Tissue that touches the top of the scan has nothing as bright beneath it.
    thick = without_lines(lines[hangs][None], THIN + 2)[0] * (depths > ends)
    covers = thick.max(axis=1, keepdims=True) > contrast.floor + 0.6 * contrast.span
    lines = lines.copy()
    lines[hangs] *= ~(covers & (depths < ends))
    return lines


def edge_scores(lines: Bytes, contrast: Contrast, literal: bool) -> Floats:
    """Score each sample of (y, x, z) averaged A-lines. A clean top of tissue gets about 2."""
    # Saturating makes glare and bright deep layers count no more than plain tissue.
    codes = np.arange(256, dtype=np.float32)
    filled = np.clip((codes - contrast.floor) / (0.7 * contrast.span), 0, 1)
    thick, thin = (
        np.ascontiguousarray(without_lines(lines, size)).reshape(-1, lines.shape[2])
        for size in (THICK, THIN)
    )
    scores = np.empty(thick.shape, np.float32)
    _score(thick, thin, filled, np.float32(0 if literal else 0.6), scores)
    # One at the very top is often the scanner's own.
    near = min(_NEAR_TOP, lines.shape[2])
    scores[:, :near] -= 0.6 * (1 - np.arange(near, dtype=np.float32) / _NEAR_TOP)
    return scores.reshape(lines.shape)


@vector_kernel
def _score(thick: Bytes, thin: Bytes, filled: Floats, buried: np.float32, out: Floats) -> None:
    depth, two = thick.shape[1], np.float32(2)
    of_thick, of_thin = np.float32(0.85) * filled, np.float32(0.15) * filled
    short, long = np.float32(1 / _SHORT), np.float32(1 / _LONG)
    # Running sums along the A-line, with room before and after it.
    total = np.zeros(_OVERHEAD + 1 + depth + _LONG, np.float32)
    here, body = total[_OVERHEAD:], total[_OVERHEAD + 1 :]
    short_above, short_below = total[_OVERHEAD - _SHORT :], total[_OVERHEAD + _SHORT :]
    long_above, long_below = total[_OVERHEAD - _LONG :], total[_OVERHEAD + _LONG :]
    far_above = total[_OVERHEAD - _CLOSE :]
    for i in range(len(thick)):
        # What is bright at the first sample may well be bright above it too.
        first = np.float32(0.35) * (of_thick[thick[i, 0]] + of_thin[thin[i, 0]])
        for z in range(_LONG + 1):
            long_above[z] = first * np.float32(z)
        running = here[0]
        for z in range(depth):
            running += of_thick[thick[i, z]] + of_thin[thin[i, z]]
            body[z] = running
        body[depth:] = running
        for z in range(depth):
            out[i, z] = (
                (short_below[z] + short_above[z] - two * here[z]) * short
                + (long_below[z] + long_above[z] - two * here[z]) * long
                # An edge under other tissue is a layer, the more so if that is no coverslip.
                - min((here[z] - total[z]) / np.float32(60), np.float32(0.4))
                - min(max(far_above[z] - max(total[z], here[0]) - two, 0) / two, buried)
            )


def gap_scores(lines: Bytes, contrast: Contrast) -> Floats:
    """Score each sample of flattened A-lines as the floor of a gap. Staying at the top scores 0."""
    scores = np.zeros((*lines.shape[:2], lines.shape[2] - 4), np.float32)
    _score_gaps(
        lines.reshape(-1, lines.shape[2]),
        np.float32(contrast.floor),
        np.float32(contrast.span),
        scores.reshape(-1, scores.shape[2]),
    )
    return scores


@vector_kernel
def _score_gaps(lines: Bytes, floor: np.float32, span: np.float32, out: Floats) -> None:
    level = np.empty(lines.shape[1], np.float32)
    for i in range(len(lines)):
        for z in range(len(level)):
            level[z] = (np.float32(lines[i, z]) - floor) / span
        out[i, 1] = -1
        for z in range(2, out.shape[1]):
            dark = max(level[max(z - 3, 0)] + level[z - 2], 0) / 2
            bright = (level[z] + level[z + 1] + level[z + 2] + level[z + 3]) / 4
            # The gap must be nearly as dark as air, or a dim layer of tissue would pass for one.
            score = min(bright, 0.6) + 0.2 * bright - 1.7 * dark - 0.17
            if score > 0:
                roof = 0
                for above in range(z):
                    roof += level[above] > bright / 2
                score = score if roof <= _THICKEST_ROOF else -1.0
            out[i, z] = score
