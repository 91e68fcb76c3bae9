"""The scattering map: a fit of Beer's law, I = I₀·exp(−2µz), to each A-line.

Intensities are averaged over short runs of depth before their logarithm is taken. Speckle then
shifts every run alike, and an export that clips its darkest values does not bend the line.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np
from pydantic import Field
from scipy import ndimage

from napari_octclf.core.arrays import Array, Bytes, Floats, Ints, Mask
from napari_octclf.core.kernels import vector_kernel
from napari_octclf.core.parallel import blocks
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.records import Record
from napari_octclf.core.scan import SystemOptics
from napari_octclf.optics.runs import binned, without_glare
from napari_octclf.optics.surface import best_paths, spread
from napari_octclf.optics.system import calibration, focus_db, intensities, noise_floor, rolloff_db
from napari_octclf.optics.volume import ALL, CodedVolume

DB_PER_NEPER = 8.685889638
_RUN_UM = 20.0
_LEAST_RUNS = 3
# A run is fitted while its mean intensity is this many times the noise floor.
_CLEAR_OF_NOISE = 3.0
_OUT_OF_FOCUS_DB = -10.0
_GLARE_DB = 15.0
_POOR_FIT_DB = 2.5


class AttenuationSettings(Record):
    """Which part of each A-line is fitted, and how it is prepared."""

    skip_um: float = Field(
        40.0,
        ge=0,
        le=2000,
        title="Start below the surface (µm)",
        description="The fit starts at least this deep, to clear the surface's glare.",
    )
    depth_um: float = Field(
        500.0,
        ge=50,
        le=5000,
        title="Longest fit (µm)",
        description="The fit stops sooner where the signal nears the noise floor.",
    )
    average_px: Literal[1, 3, 5, 7, 9] = Field(
        3,
        title="A-lines averaged each way",
        description="Each A-line is averaged with its neighbours in a square this wide.",
    )
    epithelium: bool = Field(
        True,
        title="Start below the epithelium",
        description="Trace the lower boundary of a surface layer, and fit only beneath it.",
    )
    denoise: bool = Field(
        False, title="Wavelet denoising", description="Filter each B-scan before the fit."
    )


@dataclass(frozen=True, eq=False)
class Fits:
    """The fits of a box of A-lines.

    Attributes
    ----------
    mu_per_mm, offset_db
        (y, x). The line is ``offset_db - 8.686 * mu_per_mm * depth``, with depth in mm from the
        fit's start. ``mu_per_mm`` is NaN where the fit is not valid.
    runs_db, weights
        (y, x, run): the corrected signal, and its weight in the fit.
    """

    mu_per_mm: Floats
    offset_db: Floats
    runs_db: Floats
    weights: Floats


class BeerModel:
    """Fits Beer's law to one scan.

    Parameters
    ----------
    starts, layer, tissue
        (y, x): the surface's sample, the samples of epithelium or glare, and the tissue mask.
    """

    def __init__(
        self,
        volume: CodedVolume,
        starts: Ints,
        layer: Ints,
        tissue: Mask,
        settings: AttenuationSettings,
    ) -> None:
        db, step_um = calibration(volume)
        self.volume, self.settings, self.db, self.step_um = volume, settings, db, step_um
        self.starts, self.tissue = starts, tissue
        self.skips = np.maximum(layer + (layer > 0), round(settings.skip_um / step_um))
        self.run = max(1, round(_RUN_UM / step_um))
        runs = min(round(settings.depth_um / step_um), volume.shape[2]) // self.run
        # In samples from the fit's start.
        self.centres = np.arange(max(runs, _LEAST_RUNS), dtype=np.float32) * self.run
        self.centres += (self.run - 1) / 2
        self.table = intensities(db)
        self.noise = noise_floor(volume, self.table)
        rows = slice(None, None, max(1, len(starts) // 16))
        peaks = self._peaks(rows, ALL)[tissue[rows]]
        self._glare_code = np.median(peaks) + _GLARE_DB / db.gain if peaks.size else np.inf

    def _peaks(self, rows: slice, columns: slice) -> Array:
        tops = self.volume.flattened(rows, self.starts[rows, columns], 6, columns)
        return np.asarray(reduce(np.maximum, np.moveaxis(tops, 2, 0)))

    def gains_db(self, samples: Array, starts: Array) -> tuple[Floats, Floats]:
        """Return the roll-off and the focus's loss at samples of A-lines with these surfaces."""
        description = self.volume.scan.description
        optics, index = description.optics or SystemOptics(), description.refractive_index or 1.0
        path_um = np.float32(self.step_um * index)
        focus = focus_db(optics, samples * path_um, starts.astype(np.float32) * path_um, index)
        return rolloff_db(optics, samples * path_um), focus

    def map(self, progress: Progress = SILENT) -> Floats:
        """Return the (y, x) scattering coefficient per mm; NaN where no fit is valid."""
        # A mosaic's B-scans are fitted in pieces, which stay in the processor's cache.
        pieces = [ALL] if self.settings.denoise else blocks(self.volume.shape[1], 1024)

        def work(rows: slice) -> Floats:
            return np.hstack([self.fit(rows, columns).mu_per_mm for columns in pieces])

        return self.volume.gather(work, progress, "Fitting each A-line", 32)

    def fit(self, rows: slice, columns: slice) -> Fits:
        """Fit a box of A-lines. Their results do not depend on the box, unless denoised."""
        count, width, _ = self.volume.shape
        side = self.settings.average_px
        own = (side if count > 1 else 1, side)
        # Where to stop is judged on a wider average, so that speckle does not choose it.
        wide = (own[0], max(own[1], 75 // own[0] ** 2 | 1, 11))
        (ys, inner_ys), (xs, inner_xs) = (
            _grown(rows, wide[0], count),
            _grown(columns, wide[1], width),
        )
        inner = (inner_ys, inner_xs)
        usable = self.tissue[ys, xs] & (self._peaks(ys, xs) < self._glare_code)
        first = self.starts[ys, xs] + self.skips[ys, xs]
        speckle = (self.run * own[0] * own[1]) ** -0.5
        shape = (*first[inner].shape, len(self.centres))
        runs_db, weights = np.empty(shape, np.float32), np.empty(shape, np.float32)
        # The fit ends with the scan, or where the signal nears the noise or an export's black.
        room = self.volume.shape[2] - first - self.run / 2 - self.centres[0]
        least = max(_CLEAR_OF_NOISE * self.noise, 4 * self.table[1])
        _average(
            self._runs(ys, xs, first),
            usable,
            np.ceil(room / self.run).astype(np.int32),
            np.array([inner_ys.start, inner_xs.start, own[0] // 2, own[1] // 2, wide[1] // 2]),
            np.array([self.noise, least, 1 + 4 * speckle], np.float32),
            runs_db,
            weights,
        )
        np.log10(runs_db, out=runs_db)
        runs_db *= 10
        if self.volume.scan.description.optics:
            samples = first[inner][..., None].astype(np.float32) + self.centres
            rolloff, focus = self.gains_db(samples, self.starts[rows, columns][..., None])
            runs_db -= rolloff + focus
            weights *= focus > _OUT_OF_FOCUS_DB
        depths_mm = self.centres * np.float32(self.step_um / 1000)
        return _fit_lines(depths_mm, runs_db, weights, _POOR_FIT_DB + 0.75 * DB_PER_NEPER * speckle)

    def _runs(self, rows: slice, columns: slice, first: Ints) -> Floats:
        """Return the mean intensity of each run of depth."""
        codes = self.volume.flattened(rows, first, len(self.centres) * self.run, columns)
        runs = np.empty((*first.shape, len(self.centres)), np.float32)
        if not self.settings.denoise:
            _mean_intensities(codes, self.table, runs)
            return runs
        for bscan, out in zip(codes, runs, strict=True):
            intensity = _denoised(bscan, self.db.gain, self.table.take(bscan))
            out[:] = intensity.reshape(len(out), -1, self.run).mean(axis=2)
        return runs


@vector_kernel
def _mean_intensities(codes: Bytes, table: Floats, out: Floats) -> None:
    run = codes.shape[2] // out.shape[2]
    share = table / np.float32(run)
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            for r in range(out.shape[2]):
                out[y, x, r] = share[codes[y, x, np.uint64(r * run)]]
            for k in range(1, run):
                for r in range(out.shape[2]):
                    out[y, x, r] += share[codes[y, x, np.uint64(r * run + k)]]


def _grown(span: slice, box: int, length: int) -> tuple[slice, slice]:
    """Return a span with room for a box around each place, and where the span lies within it."""
    start, stop, _ = span.indices(length)
    low = max(start - box // 2, 0)
    return slice(low, min(stop + box // 2, length)), slice(start - low, stop - low)


@vector_kernel
def _add_usable(runs: Floats, usable: Mask, total: Floats) -> None:
    length = runs.shape[1]
    for x in range(len(runs)):
        if usable[x]:
            at = np.uint64(x * (length + 1))
            for r in range(length):
                total[at + np.uint64(r)] += runs[x, r]
            total[at + np.uint64(length)] += np.float32(1)


@vector_kernel
def _average(
    runs: Floats,
    usable: Mask,
    room: Ints,
    box: Ints,
    limits: Floats,
    signal: Floats,
    weights: Floats,
) -> None:
    """Average the usable A-lines around each, take off the noise, and weigh each run for the fit.

    Shifted copies are added, since a running sum would lose a faint run beside a bright one.
    """
    top, left, tall, near, far = box
    noise, least, spread = limits
    count, width, length = runs.shape
    # The last value of each A-line counts those that were added.
    size, one = length + 1, np.float32(1)
    column = np.empty((width + 2 * far) * size, np.float32)
    local, typical = np.empty(width * size, np.float32), np.empty(width * size, np.float32)
    for i in range(len(signal)):
        y = top + i
        column[:] = 0
        for row in range(max(y - tall, 0), min(y + tall + 1, count)):
            _add_usable(runs[row], usable[row], column[far * size :])
        local[:], typical[:] = 0, 0
        for shift in range(-far, far + 1):
            total, shifted = (
                local if abs(shift) <= near else typical,
                column[(far + shift) * size :],
            )
            for k in range(len(total)):
                total[k] += shifted[k]
        for j in range(signal.shape[1]):
            at = np.uint64((left + j) * size)
            few, more = local[at + np.uint64(length)], typical[at + np.uint64(length)]
            per_own, per_wide = one / max(few, one), one / max(few + more, one)
            fitted = room[y, left + j] if usable[y, left + j] else 0
            for r in range(length):
                own = local[at + np.uint64(r)]
                # Beside brighter tissue the wider average would lead the fit down into the noise.
                wide = min((own + typical[at + np.uint64(r)]) * per_wide, own * per_own * spread)
                clear = max(one - noise / max(wide, np.float32(1e-30)), np.float32(1e-3))
                signal[i, j, r] = max(own * per_own * clear, np.float32(1e-30))
                fitted = fitted if wide > least else min(fitted, r)
                # An export clips what is brighter than this.
                weights[i, j, r] = clear * clear * np.float32(wide < np.float32(1 / 3))
            for r in range(max(fitted, 0), length):
                weights[i, j, r] = 0


def _denoised(codes: Array, db_per_code: float, intensity: Floats) -> Floats:
    """Filter a B-scan in dB, where speckle adds, and restore the mean that the logarithm loses."""
    from skimage.restoration import denoise_wavelet  # Slow to import, and seldom wanted.

    speckled = np.diff(np.diff(codes, axis=0), axis=1).any()
    if min(codes.shape) < 8 or not speckled:
        return intensity
    db = denoise_wavelet((codes - np.float32(255)) * db_per_code, wavelet="db2")
    smooth = 10 ** (np.nan_to_num(db) / 10)
    return smooth * np.mean(intensity / smooth)  # type: ignore[no-any-return]


def _fit_lines(depths_mm: Floats, runs_db: Floats, weights: Floats, poor_db: float) -> Fits:
    """Fit weighted straight lines, and leave out those that are short, rising or poor."""
    mu, offset = np.empty((2, *runs_db.shape[:2]), np.float32)
    _fit(depths_mm, runs_db, weights, poor_db, mu, offset)
    return Fits(mu, offset, runs_db, weights)


@vector_kernel
def _fit(
    depths: Floats, runs_db: Floats, weights: Floats, poor_db: float, mu: Floats, offsets: Floats
) -> None:
    for y in range(mu.shape[0]):
        for x in range(mu.shape[1]):
            # Levels near 0 keep the sums exact enough in single precision.
            level = runs_db[y, x, 0]
            used = n = z = zz = v = vz = vv = np.float32(0)
            for r in range(len(depths)):
                weight, value = weights[y, x, r], runs_db[y, x, r] - level
                used += np.float32(weight > 0)
                n += weight
                z += weight * depths[r]
                zz += weight * depths[r] * depths[r]
                v += weight * value
                vz += weight * value * depths[r]
                vv += weight * value * value
            slope = (n * vz - z * v) / (n * zz - z * z)
            offset = (v - slope * z) / n
            misfit = (vv - offset * v - slope * vz) / n
            valid = used >= _LEAST_RUNS and slope < 0 and misfit < poor_db**2
            mu[y, x], offsets[y, x] = -slope / DB_PER_NEPER if valid else np.nan, offset + level


THICKEST_UM = 150.0
_LEAST_STEP_DB = 2.5


def epithelium_thickness(
    volume: CodedVolume, starts: Ints, glare: Ints, progress: Progress = SILENT
) -> Ints:
    """Return the (y, x) thickness in samples of a surface layer; 0 where none stands out.

    The layer may be darker or brighter than the stroma: its boundary is a step, up or down, beyond
    the steady fall with depth.
    """
    db, step_um = calibration(volume)
    half = max(2, round(15 / step_um))
    deepest = max(round(THICKEST_UM / step_um), half + 1)
    box = (min(4, volume.shape[0]), 4 if volume.shape[0] > 1 else 16)

    def trace(rows: slice) -> Floats:
        runs = volume.flattened(rows, starts[rows], max(deepest + half, 2 * int(glare.max())))
        # The end of the glare would be the greatest step of all.
        runs = without_glare(runs, glare[rows], deepest + half)
        lines = ndimage.uniform_filter1d(binned(runs, *box) * np.float32(db.gain), 3, axis=1)
        weights = np.repeat([-1 / half, 1 / half], half)
        steps = ndimage.correlate1d(lines, weights, axis=2)[..., half:deepest]
        scores = np.zeros((*lines.shape[:2], deepest), np.float32)
        # Of so few values, sorting gives the median far sooner than NumPy's own function.
        ordered, count = np.sort(steps, axis=2), steps.shape[2]
        usual = (ordered[..., (count - 1) // 2] + ordered[..., count // 2]) / 2
        scores[..., half:] = np.abs(steps - usual[..., None])
        scores[..., 0] = _LEAST_STEP_DB
        return best_paths(scores, 0.5, 3.0).astype(np.float32)

    coarse = volume.gather(trace, progress, "Tracing the epithelium", box[0])
    return np.rint(spread(coarse, box, slice(None), volume.shape)).astype(np.int16)


_AVERAGED = 9


@dataclass(frozen=True, eq=False)
class BeerLine:
    """One A-line's fit, with depths in µm of tissue below the surface.

    ``profile_db`` is the A-line as recorded. ``points_db`` are the averaged and corrected values
    that were fitted, and ``line_db`` is the fit at the same depths. ``mu_per_mm`` is NaN, and
    ``left_out`` says why, where the fit is not valid.
    """

    depths_um: Floats
    profile_db: Floats
    points_um: Floats
    points_db: Floats
    line_db: Floats
    mu_per_mm: float
    left_out: str


def beer_line(model: BeerModel, y: int, x: int) -> BeerLine:
    """Return the fit behind one pixel of the scattering map."""
    rows = slice(y, y + 1)
    # Denoising reads the whole B-scan.
    first = 0 if model.settings.denoise else x
    columns = slice(None) if model.settings.denoise else slice(x, x + 1)
    fits, at = model.fit(rows, columns), (0, x - first)
    codes, used = model.volume.read(rows, slice(x, x + 1))[0, 0], fits.weights[at] > 0
    top_db, mu = model.db.offset + 255 * model.db.gain, float(fits.mu_per_mm[at])
    from_start_um = model.centres[used] * model.step_um
    return BeerLine(
        depths_um=(np.arange(len(codes)) - model.starts[y, x]) * model.step_um,
        profile_db=model.db(codes),
        points_um=from_start_um + model.skips[y, x] * model.step_um,
        points_db=fits.runs_db[at][used] + top_db,
        line_db=fits.offset_db[at] + top_db - DB_PER_NEPER * mu * from_start_um / 1000,
        mu_per_mm=mu,
        left_out="" if np.isfinite(mu) else _reason(bool(model.tissue[y, x]), int(used.sum())),
    )


def _reason(tissue: bool, points: int) -> str:
    if not tissue:
        return "There is no tissue here."
    if points < 3:
        return "There is glare here, or too little signal in focus above the noise."
    return "The signal does not fall steadily with depth here."


def depth_resolved(model: BeerModel, y: int) -> Floats:
    """Return one B-scan's scattering coefficient per mm at each sample, as (z, x).

    Each sample's intensity is set against the sum of all below it. Beyond the fitted depth that sum
    is taken from the fit, or else the deepest values would come out far too high. The result is NaN
    above the surface, below the fit, and in A-lines without a valid fit.
    """
    rows = slice(y, y + 1)
    fits, starts = model.fit(rows, slice(None)), model.starts[y]
    valid = np.isfinite(fits.mu_per_mm[0])
    depth, step_mm = model.volume.shape[2], model.step_um / 1000
    below = np.arange(depth, dtype=np.float32)
    samples = starts[:, None] + below
    signal = model.table[model.volume.flattened(rows, starts[None], depth)[0]] - model.noise
    signal = signal / 10 ** (np.add(*model.gains_db(samples, starts[:, None])) / 10)
    signal = np.maximum(_across(signal, valid), 0)
    last = np.where(fits.weights[0] > 0, model.centres, 0).max(axis=1).round() + model.skips[y]
    inside = (below <= last[:, None]) & valid[:, None]
    mu = _across(fits.mu_per_mm[0][:, None], valid)[:, 0]
    # The level at the fit's end comes from the last samples, each carried there along the fit.
    to_end = np.clip(last[:, None] - below, 0, 3 * model.run)
    near = inside & (to_end < 3 * model.run)
    carried = signal * np.exp(-2 * step_mm * mu[:, None] * to_end) * near
    with np.errstate(divide="ignore", invalid="ignore"):
        tail = carried.sum(axis=1) / near.sum(axis=1) / np.expm1(2 * mu * step_mm)
        kept = signal * inside
        beneath = np.cumsum(kept[:, ::-1], axis=1)[:, ::-1] - kept + tail[:, None]
        flat = np.log1p(signal / beneath) / (2 * step_mm)
    result = np.full((depth, len(starts)), np.nan, np.float32)
    x, z = np.nonzero(inside & (samples < depth) & np.isfinite(flat))
    result[starts[x] + z, x] = flat[x, z]
    return result[::-1] if model.volume.mirrored else result


def _across(values: Floats, valid: Mask) -> Floats:
    """Average the valid A-lines of (x, z) values with their neighbours."""
    box = np.ones(_AVERAGED)
    total = ndimage.correlate1d(np.where(valid[:, None], values, 0).astype(float), box, axis=0)
    return total / np.maximum(ndimage.correlate1d(valid.astype(float), box), 1)[:, None]  # type: ignore[no-any-return]
