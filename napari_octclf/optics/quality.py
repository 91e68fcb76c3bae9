"""What a scan shows of its instrument, whether others are alike, and faults that can be mended."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy import ndimage

from napari_octclf.core.arrays import Array, Bytes, Floats, Ints, Mask
from napari_octclf.core.parallel import thread_map
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.records import Record
from napari_octclf.core.scan import ScanKind, depth_step_um
from napari_octclf.optics.levels import GREY_SPAN_DB, Linear, find_air
from napari_octclf.optics.runs import first_samples, runs_from
from napari_octclf.optics.volume import CodedVolume

# So many B-scans or A-lines each side of a lost one may stand in for it.
_REACH = 3
_SAMPLED_ALINES = 96
# The samples below the surface whose level shows a step in gain, as two layers.
_LAYERS = (slice(6, 22), slice(22, 46))
# A change in the tissue's level that lasts for half as many B-scans is the tissue's own.
_LASTING = 9


def stand_ins(found: Mask, saturated: Mask) -> Ints:
    """Return (y, x, 2) steps to a sound neighbour, for dropped B-scans and saturated A-lines."""
    source = np.zeros((*found.shape, 2), np.int8)
    sound = found & ~saturated
    counts = sound.sum(axis=1)
    around = ndimage.grey_closing(counts, 2 * _REACH + 1, mode="nearest")
    dropped = ((counts < around / 2) & (around >= 24))[:, None] & ~sound
    if not (lost := dropped | saturated).any():
        return source
    # Filling the rim of a wider gap would only make up tissue.
    sizes = [(2 * _REACH + 1, 1), (1, 2 * _REACH + 1)]
    narrow = thread_map(lambda size: ndimage.grey_closing(sound, size), sizes)
    y, x = np.nonzero(lost & (narrow[0] | narrow[1]))
    steps = [(sign * n, 0) for n in range(1, _REACH + 1) for sign in (-1, 1)]
    # The nearest are written last.
    for step in sorted([*steps, *(each[::-1] for each in steps)], key=lambda s: -abs(sum(s))):
        ys, xs = (y + step[0]).clip(0, len(found) - 1), (x + step[1]).clip(0, found.shape[1] - 1)
        fits = sound[ys, xs] & (ys - y + xs - x == sum(step)) & (saturated[y, x] | bool(step[0]))
        source[y[fits], x[fits]] = step
    return source


def gain_steps(volume: CodedVolume, surface: Floats, progress: Progress = SILENT) -> Ints:
    """Return the codes to add to each B-scan so that all have the same gain.

    The noise in the air shows the detector's gain, and no lesion can imitate that. A flicker of the
    light shows in the tissue alone, so it counts only if it is brief and alike at every depth.
    """
    count, width, depth = volume.shape
    if volume.scan.kind is not ScanKind.VOLUME or count < 5 or width < 16 or depth < 16:
        return np.zeros(count, np.int16)
    columns = slice(None, None, max(1, width // _SAMPLED_ALINES))
    starts, found = first_samples(surface)[:, columns], np.isfinite(surface[:, columns])
    noise = volume.levels.noise

    def measure(rows: slice) -> Floats:
        deepest = min(int(starts.max()) + _LAYERS[1].stop, depth)
        codes = volume.flattened(rows, 0 * starts[rows], deepest, columns)
        means, air = find_air(codes)
        with np.errstate(invalid="ignore"):
            profile = (means * air).sum(axis=1) / air.sum(axis=1)
        runs = runs_from(codes, starts[rows], _LAYERS[1].stop)
        return np.hstack([*(runs[..., layer].mean(axis=2) for layer in _LAYERS), profile])

    measured = volume.gather(measure, progress, "Levelling the B-scans")
    upper, lower, profiles = np.split(measured, [found.shape[1], 2 * found.shape[1]], axis=1)
    gains = np.zeros(count) if noise is None else _from_air(profiles, noise.mean)
    layers = [np.where(found, layer, np.nan) + gains[:, None] for layer in (upper, lower)]
    return np.rint(gains - _flicker(*layers)).astype(np.int16)


def _median(values: Array, axis: int) -> Floats:
    """Return the median of the values that are not NaN; NaN if there are none."""
    ordered = np.sort(values, axis)
    count = np.isfinite(values).sum(axis, keepdims=True)
    middle = (np.take_along_axis(ordered, at, axis) for at in ((count - 1) // 2, count // 2))
    return np.asarray(sum(middle) / 2).squeeze(axis)


def _from_air(profiles: Floats, floor: float) -> Floats:
    """Return what brings each B-scan's (y, layer) air to the floor, where it truly differs."""
    # Real noise changes with depth, and each B-scan has its air at other depths.
    shape = _median(profiles - _median(profiles, 1)[:, None], 0)
    level = profiles - shape
    first, second = _median(level[:, ::2], 1), _median(level[:, 1::2], 1)
    known = np.isfinite(first + second)
    if known.sum() < len(known) / 4:
        return np.zeros(len(known), np.float32)
    mean, error = (first + second)[known] / 2, (first - second)[known] / 2
    usual = np.median(mean)
    steps = _beyond_chance(mean - usual, error)
    if steps.any():
        steps += usual - floor
    return np.asarray(-np.interp(np.arange(len(known)), np.flatnonzero(known), steps))


def _beyond_chance(values: Floats, errors: Floats) -> Floats:
    """Keep all the values if they scatter more than their errors do, and else only outliers."""
    error = 1.25 * float(np.abs(errors).mean()) + 0.1
    if 1.48 * np.median(np.abs(values)) > 2 * error:
        return values
    return np.asarray(values * (np.abs(values) > 5 * error))


def _excess(levels: Floats) -> Floats:
    """Return how far each B-scan of (y, x) levels stands out from those around it."""
    changes = np.diff(levels[:, :: 1 + levels.shape[1] // 513], axis=0, prepend=np.nan)
    # Without the extremes, which are the borders of lesions.
    ordered, count = np.sort(changes, axis=1), np.isfinite(changes).sum(axis=1, keepdims=True)
    ranks = np.arange(changes.shape[1])
    middle = (ranks >= count // 8) & (ranks < count - count // 8) & (count >= 8)
    course = np.cumsum(ordered.sum(axis=1, where=middle) / np.maximum(middle.sum(axis=1), 1))
    return np.asarray(course - ndimage.median_filter(course, _LASTING, mode="reflect"))


def _excess_error(levels: Floats) -> Floats:
    """Light changes all of a B-scan alike, and tissue seldom does: compare its two halves."""
    known = np.isfinite(levels)
    left = np.cumsum(known, axis=1) <= known.sum(axis=1, keepdims=True) / 2
    return (_excess(np.where(left, levels, np.nan)) - _excess(np.where(left, np.nan, levels))) / 2


def _flicker(upper: Floats, lower: Floats) -> Floats:
    """Return each B-scan's brief excess of level, from (y, x) levels of two layers of tissue."""
    near, deep = _excess(upper), _excess(lower)
    unlike = np.abs(near - deep)
    alike = unlike <= 0.15 * np.abs(near) + 3 * np.median(unlike)
    return _beyond_chance(near * alike, _excess_error(upper))


def without_stripes(values: Floats, tissue: Mask) -> Floats:
    """Return a (y, x) map without the stripes that all its B-scans show, if they show any.

    A B-scan that stands out far more than the usual stripe is left alone: a lesion may fill it.
    """
    if min(values.shape) < 2 * _LASTING:
        return values
    levels = np.where(tissue, values, np.nan)
    excess, across = _excess(levels), _excess(levels.T)
    rows, columns = tissue.any(axis=1), tissue.any(axis=0)
    usual = np.quantile(np.abs(excess[rows]), 0.7) if rows.any() else 0
    # Tissue has no favourite direction.
    if usual <= 0 or usual < 1.1 * np.quantile(np.abs(across[columns]), 0.7):
        return values
    stripes = excess * (np.abs(excess) < 5 * usual)
    # What a running median lets through is itself stepped.
    course = np.nansum(levels, axis=1) / np.maximum(tissue.sum(axis=1), 1) - stripes
    rest = course - ndimage.gaussian_filter1d(course, 1.5, mode="nearest")
    stripes += rest.clip(-usual / 2, usual / 2)
    return np.asarray(np.maximum(values - stripes[:, None], 0), np.float32)


GREY_PER_DB = 255 / GREY_SPAN_DB
_BSCANS, _TOP, _TILES = 24, 16, 6
_DEPTH_UM, _DEPTH_PX = 330.0, 66
# Samples this far apart in depth share no speckle, on any scanner.
_APART = 4
# Beyond this, deep tissue sinks into the noise so much sooner or later that it looks different.
_NOISE_LIMIT_DB = 4.0
# The most that an ordinary focus bends the profile of even tissue.
_EVEN_BEND = 3.0
# Pixels that differ by less than this share are read as they are.
_RESIZED = 0.15


class Acquisition(Record):
    """One scan's measures, in grey levels unless a name says otherwise. ``None`` is not measurable.

    Attributes
    ----------
    floor, floor_db, noise_sd, noise_skew
        The noise in the air. Its skewness goes with averaging, and with no scale.
    dim, bright
        How far the top of the dimmest and of the brightest tenth of the tissue lie above the floor.
    speckle
        Its standard deviation in tissue.
    grain_z, grain_x
        The correlation of speckle between neighbouring samples and A-lines.
    level_step
        The gap between the levels that the file uses.
    saturation
        The share of the tissue's samples at the file's highest level.
    clear_fall, clear_bend
        The slope and curvature with depth of paraffin or another clear material, for each 100 µm.
        They show focus and roll-off, and nothing else.
    fall, bend, least_fall, most_fall
        The same of the tissue: the median among tiles of the field, and the extremes. Scattering
        has its part in these, so they can show only a gross change.
    relief_um
        How far the surface rises and falls, without its highest and lowest tenth.
    samples, alines
        The size of a single B-scan without spacing, which is all that tells of its pixels.
    """

    floor: float | None = None
    floor_db: float | None = None
    noise_sd: float | None = None
    noise_skew: float | None = None
    dim: float | None = None
    bright: float | None = None
    speckle: float | None = None
    grain_z: float | None = None
    grain_x: float | None = None
    level_step: float | None = None
    saturation: float | None = None
    clear_fall: float | None = None
    clear_bend: float | None = None
    fall: float | None = None
    least_fall: float | None = None
    most_fall: float | None = None
    bend: float | None = None
    relief_um: float | None = None
    step_z_um: float | None = None
    step_x_um: float | None = None
    samples: float | None = None
    alines: float | None = None

    def packed(self) -> Floats:
        """Return the measures as an array, for a cache."""
        return np.array([value for _, value in self], float)

    @classmethod
    def unpacked(cls, values: Floats) -> Self:
        pairs = zip(cls.model_fields, values.tolist(), strict=True)
        return cls(**{name: value for name, value in pairs if np.isfinite(value)})


def measure_acquisition(
    volume: CodedVolume, grey: Linear, starts: Ints, tissue: Mask, clear: Mask
) -> Acquisition:
    """Measure a scan on a few of its B-scans, given where tissue and clear material begin."""
    levels = volume.levels
    step_um = depth_step_um(volume.scan.description)
    found: dict[str, float | None] = {"step_z_um": step_um, "step_x_um": volume.scan.spacing.x}
    if volume.scan.kind is ScanKind.BSCAN and not (step_um and volume.scan.spacing.x):
        found |= {"samples": volume.shape[2], "alines": volume.shape[1]}
    floor = levels.noise.through(grey).mean if levels.noise else None
    if levels.noise:
        noise = levels.noise.through(grey)
        found |= {"floor": noise.mean, "noise_sd": noise.sd, "noise_skew": noise.skew}
        if levels.db:
            found["floor_db"] = levels.noise.through(levels.db).mean
    holding = np.flatnonzero(tissue.any(axis=1))
    if not holding.size or volume.shape[1] < 16:
        return Acquisition(**found)
    ys = np.unique(holding[np.linspace(0, len(holding) - 1, _BSCANS).astype(int)]).tolist()
    depth = int(np.clip(round(_DEPTH_UM / step_um), _TOP, 256)) if step_um else _DEPTH_PX
    runs = np.concatenate([volume.flattened(slice(y, y + 1), starts[y : y + 1], depth) for y in ys])
    inside = tissue[ys] & (starts[ys] + _TOP <= volume.shape[2])
    if inside.sum() >= 64:
        top = runs[..., :_TOP].astype(np.float32)
        found |= _of_speckle(top, starts[ys], inside, grey.gain)
        if floor is not None:
            # Four A-lines at a time, so that speckle does not widen the range.
            means = top[inside][: inside.sum() // 4 * 4, : _TOP // 2].reshape(-1, 2 * _TOP).mean(1)
            found["dim"], found["bright"] = grey(np.quantile(means, [0.1, 0.9])) - floor
        found |= _of_levels(volume, ys, starts, inside, grey.gain)
    deep = starts[ys] + depth <= volume.shape[2]
    found |= _of_tissue(runs, tissue[ys] & deep, grey, floor or 0.0)
    if (clear := clear[ys] & deep).sum() >= 256 and step_um:
        found |= _of_clear(grey(runs[clear]), floor or 0.0)
        found["relief_um"] = step_um * float(np.ptp(np.quantile(starts[ys][clear], [0.1, 0.9])))
    return Acquisition(**found)


def _of_speckle(top: Floats, starts: Ints, inside: Mask, gain: float) -> dict[str, float]:
    def scatter(changes: Floats) -> float:
        """Half the variance of changes, less the fall with depth and the tissue's own borders."""
        changes = changes - changes.mean(axis=0)
        limit = 5 * np.abs(changes).mean()
        return float(np.mean(np.minimum(changes * changes, limit * limit)) / 2)

    lines = top[inside]
    apart = scatter(lines[:, _APART:] - lines[:, :-_APART])
    found = {"speckle": gain * apart**0.5}
    if apart > 0:
        found["grain_z"] = 1 - scatter(np.diff(lines, axis=1)) / apart
        level = inside[:, 1:] & inside[:, :-1] & (np.diff(starts, axis=1) == 0)
        if level.sum() >= 64:
            # Of changes with depth, in which the tissue's own texture has little part.
            changes = top[..., 2:] - top[..., :-2]
            own = 2 * scatter(changes[inside])
            found["grain_x"] = 1 - scatter(np.diff(changes, axis=1)[level]) / max(own, 1e-6)
    return found


def _of_levels(
    volume: CodedVolume, ys: list[int], starts: Ints, inside: Mask, gain: float
) -> dict[str, float]:
    # As stored, since correcting the gain moves the levels.
    stored = volume.repaired(None)
    runs = [stored.flattened(slice(y, y + 1), starts[y : y + 1], _TOP) for y in ys]
    counts = np.bincount(np.concatenate(runs)[inside].ravel())
    used = np.flatnonzero(counts)
    piled = len(used) > 2 and counts[-1] > 2 * counts[used[-2]]
    return {
        "level_step": gain * float(np.median(np.diff(used))) if len(used) > 1 else 0.0,
        "saturation": float(counts[-1] / counts.sum()) * piled,
    }


def _fall_and_bend(profile: Floats, floor: float) -> tuple[float, float]:
    """Return the slope and curvature of grey levels over the measured depth, for each 100 µm."""
    # Less the noise, which would flatten the deep end.
    signal = np.maximum(1 - 10 ** ((floor - profile) / GREY_PER_DB / 10), 0.25)
    profile = profile + 10 * GREY_PER_DB * np.log10(signal)
    depths = (np.arange(len(profile)) / len(profile) - 0.5) * _DEPTH_UM / 100
    _, slope, bend = np.polynomial.polynomial.polyfit(depths, profile, 2)
    return -float(slope), -2 * float(bend)


def _of_clear(lines: Floats, floor: float) -> dict[str, float]:
    # The middle half, so that neither a rim of tissue nor a shadow counts.
    order = np.argsort(lines.mean(axis=1))
    profile = lines[order[len(order) // 4 : -len(order) // 4]].mean(axis=0)
    if profile[len(profile) // 2] - floor < 3 * GREY_PER_DB:
        return {}
    return dict(zip(("clear_fall", "clear_bend"), _fall_and_bend(profile, floor), strict=True))


def _of_tissue(runs: Bytes, tissue: Mask, grey: Linear, floor: float) -> dict[str, float]:
    held = np.flatnonzero(tissue.any(axis=0))
    tiles = [
        np.ix_(rows, columns)
        for rows in np.array_split(np.arange(len(runs)), min(_TILES, len(runs)))
        for columns in np.array_split(held, _TILES)
    ]
    shapes = [
        _fall_and_bend(grey(runs[tile][tissue[tile]].mean(axis=0)), floor)
        for tile in tiles
        if tissue[tile].sum() >= max(tissue[tile].size / 2, 32)
    ]
    if len(shapes) < 3:
        return {}
    falls, bends = np.transpose(shapes)
    least, fall, most = np.quantile(falls, [0, 0.5, 1]).tolist()
    return {"fall": fall, "bend": float(np.median(bends)), "least_fall": least, "most_fall": most}


class AcquisitionRange(Record):
    """The least, the median and the greatest of each measure among a model's training scans."""

    low: Acquisition = Acquisition()
    usual: Acquisition = Acquisition()
    high: Acquisition = Acquisition()

    @classmethod
    def of(cls, scans: Sequence[Acquisition]) -> Self:
        """Return the range of some scans, in the measures that most of them have."""
        spans = {}
        for name in Acquisition.model_fields:
            known = [value for scan in scans if (value := getattr(scan, name)) is not None]
            if len(known) > len(scans) / 2:
                spans[name] = np.quantile(known, [0, 0.5, 1]).round(3).tolist()
        low, usual, high = (Acquisition(**{n: s[k] for n, s in spans.items()}) for k in range(3))
        return cls(low=low, usual=usual, high=high)

    def beyond(
        self, scan: Acquisition, name: str, margin: float = 0, share: float = 0, widths: float = 0.5
    ) -> int:
        """Return -1 or 1 if a measure lies below or above the range, and else 0.

        The range is widened by ``margin``, a ``share`` of its ends, and some of its ``widths``:
        scans that vary much among themselves will vary more in new patients.
        """
        value, low, high = (getattr(each, name) for each in (scan, self.low, self.high))
        if value is None or low is None:
            return 0
        room = margin + widths * (high - low)
        return int(value > high * (1 + share) + room) - int(value < low / (1 + share) - room)

    def on_another_scale(self, scan: Acquisition) -> bool:
        """Whether a scan's noise has other grey levels than that of the training scans."""
        # Exports that vary among themselves are no measure of scale, and are left as they are.
        moved = self.beyond(scan, "floor", margin=(self.usual.noise_sd or 0) / 4, widths=3)
        return bool(moved or self.beyond(scan, "noise_sd", share=0.05, widths=3))

    def matching(self, scan: Acquisition) -> Linear | None:
        """Return what puts the grey levels of a scan of unknown scale on the training scans'.

        Its noise is matched to theirs. That is sound only if the noise has the same shape and the
        tissue then stands as far above it; otherwise the result is ``None``.
        """
        usual = self.usual
        if not (scan.floor and scan.noise_sd and scan.bright and usual.floor and usual.noise_sd):
            return None
        gain = usual.noise_sd / scan.noise_sd
        # The same export with another gain keeps its contrast exactly.
        gain = 1.0 if abs(gain - 1) < 0.03 else gain
        brought = scan.but(bright=gain * scan.bright)
        if self.beyond(scan, "noise_skew", margin=0.15) or self.beyond(
            brought, "bright", share=0.2
        ):
            return None
        return Linear(gain, usual.floor - gain * scan.floor)

    def noise_rise_db(self, scan: Acquisition) -> float:
        """Return how much noisier a scan of known scale is, as opposed to brighter all through."""
        if not (self.beyond(scan, "floor_db", margin=1.0) and scan.bright and self.low.bright):
            return 0.0
        rise = (scan.floor_db or 0) - (self.usual.floor_db or 0)
        # A gain leaves the tissue as far above the noise as ever. Noise alone does not.
        brights = scan.bright + np.array([0, rise * GREY_PER_DB])
        as_gain, as_noise = np.abs(brights - brights.clip(self.low.bright, self.high.bright))
        return rise if as_gain > as_noise + 2 * GREY_PER_DB else 0.0

    def objection(self, scan: Acquisition) -> str:
        """Say why a scan on the training scans' grey scale must get no call; empty if it may."""
        if not (differences := self.differences(scan)):
            return ""
        return (
            f"This scan was not made like the model's training scans: {'; '.join(differences)}. "
            "Scan it again with their settings, or train a model on scans like this one."
        )

    def _far_off(self, scan: Acquisition) -> bool:
        """Any one tissue may be dim or bright, so only a scan that lies wholly outside counts."""
        if scan.dim is None or scan.bright is None or self.low.dim is None or not self.high.bright:
            return False
        return max(self.low.dim - scan.bright, scan.dim - self.high.bright) > 2 * GREY_PER_DB

    def _resized(self, scan: Acquisition) -> bool:
        """A crop seldom keeps a picture's proportions exactly, unless it is a square's."""
        sizes = [(each.samples or 0, each.alines or 0) for each in (self.low, self.high, scan)]
        (tall, wide), largest, (samples, alines) = sizes
        if tall == wide or (tall, wide) != largest or not samples:
            return False
        factor = samples / tall
        return abs(alines - factor * wide) <= 1 + factor and abs(np.log(factor)) > _RESIZED

    def differences(self, scan: Acquisition) -> list[str]:
        """Say in what a scan was made unlike the training scans."""
        found = []
        if self._resized(scan):
            sizes = [f"{each.alines:.0f} × {each.samples:.0f}" for each in (scan, self.low)]
            return [f"it seems to be resized, with {sizes[0]} pixels where they have {sizes[1]}"]
        if self.beyond(scan, "level_step", margin=self.usual.speckle or 0) > 0:
            return ["it was saved with far fewer grey levels"]
        if self.beyond(scan, "saturation", margin=0.08) > 0:
            return [f"{scan.saturation:.0%} of its signal is saturated"]
        # Texture adds to speckle, so it gets more room than the noise does.
        speckle = self.beyond(scan, "speckle", share=0.5)
        if side := speckle or self.beyond(scan, "noise_sd", margin=1, share=0.2):
            more, fewer = ("stronger", "fewer") if side > 0 else ("weaker", "more")
            found.append(f"its speckle is {more}, as when {fewer} B-scans are averaged")
        # With finer pixels the same grain spans more of them.
        grains = [
            self.beyond(scan, f"grain_{axis}", margin=0.25)
            for axis in "zx"
            if not self.beyond(scan, f"step_{axis}_um", share=0.1)
        ]
        if any(grains):
            grain = "coarser" if max(grains) > 0 else "finer"
            found.append(f"its speckle has a {grain} grain, as with another lens or smoothing")
        if self._far_off(scan):
            far = "less far" if (scan.bright or 0) < (self.usual.bright or 0) else "further"
            found.append(f"its signal stands much {far} above the noise")
        if abs(rise := self.noise_rise_db(scan)) > _NOISE_LIMIT_DB:
            found.append(
                f"its noise floor is {abs(rise):.0f} dB {'higher' if rise > 0 else 'lower'}"
            )
        return found + self._with_depth(scan)

    def _with_depth(self, scan: Acquisition) -> list[str]:
        """Say if the focus or the roll-off differs, by the paraffin if both sides show some."""
        if scan.clear_fall is not None and self.low.clear_fall is not None:
            # A tilted specimen crosses the focus and the roll-off, on the very same instrument.
            room = GREY_PER_DB * (0.8 if self.beyond(scan, "relief_um", margin=60) > 0 else 0.25)
            if self.beyond(scan, "clear_fall", room) or self.beyond(scan, "clear_bend", room + 1):
                return ["its sensitivity changes otherwise with depth (focus or roll-off)"]
            return []
        least, most = self.low.least_fall, self.high.most_fall
        if scan.fall is None or least is None or most is None:
            return []
        # In layered tissue, such as skin or retina, the profile shows anatomy far more than optics.
        layered = max(-(self.low.bend or 0), self.high.bend or 0, _EVEN_BEND) - _EVEN_BEND
        # A tumour may fill the field, so a fall that any part of a training scan had is familiar.
        unseen = not least <= scan.fall <= most and self.beyond(
            scan, "fall", margin=1 + layered + 0.15 * abs(scan.fall), widths=0.1
        )
        # Scattering alone changes the slope. A focus bends the profile too.
        bent = self.beyond(scan, "bend", margin=1.25 + 2 * layered, widths=0.35)
        if side := unseen or (bent and self.beyond(scan, "fall", margin=1, widths=0.2)):
            pace = "faster" if side > 0 else "more slowly"
            return [f"its signal fades {pace} with depth, as with another focus or roll-off"]
        return []
