"""From a file's own numbers to 8-bit codes, and from codes to decibels and grey levels.

Every later step reads codes, so that each kernel is compiled for one type only. A code is linear in
dB where the scan's scale is known. The values of most 8-bit files are their own codes.

Grey levels count from the noise in the air above the tissue. That belongs to the instrument,
whereas any percentile of the scan moves with what else is in the field.
"""

from dataclasses import dataclass, replace

import numpy as np

from napari_octclf.core.arrays import Array, Bytes, Floats, Mask
from napari_octclf.core.kernels import kernel
from napari_octclf.core.scan import ScanDescription

GREY_SPAN_DB = 60.0
ROBUST_MAXIMUM = 0.999
# The noise floor lies this far above grey level 0, and twice and a half as far above code 0.
FLOOR_DB = 6.0
# Without a scale, the noise's own spread is the only measure that the instrument gives.
_GREY_PER_NOISE_SD = 10.0
_PATCH = (16, 4)
# Codes span 85 dB in steps far finer than speckle, and end at least 10 dB above the robust maximum.
_DB_PER_CODE = 1 / 3
_HEADROOM_DB = (10.0, 35.0)
_DB_PER_DECADE = {"amplitude": 20.0, "intensity": 10.0}


@dataclass(frozen=True)
class Linear:
    """The function ``gain * value + offset``."""

    gain: float = 1.0
    offset: float = 0.0

    def __call__(self, values: Array) -> Floats:
        return values * np.float32(self.gain) + np.float32(self.offset)

    def then(self, after: "Linear") -> "Linear":
        """Return the function that applies this one and then ``after``."""
        return Linear(self.gain * after.gain, self.offset * after.gain + after.offset)

    def inverse(self) -> "Linear":
        return Linear(1 / self.gain, -self.offset / self.gain)

    def to_bytes(self, values: Array) -> Bytes:
        """Apply it, then round and clip to 0..255. NaN becomes 0."""
        if self == Linear() and values.dtype == np.uint8:
            return values
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = np.multiply(values, self.gain, dtype=np.float32)
        scaled += self.offset + 0.5
        np.copyto(scaled, 0, where=np.isnan(scaled))
        return np.clip(scaled, 0, 255, out=scaled).astype(np.uint8)

    @classmethod
    def stretching(cls, low: float, high: float) -> "Linear":
        """Return the function that takes ``low`` to 0 and ``high`` to 255."""
        gain = 255 / ((high - low) or 1)
        return cls(gain, -low * gain)


def standardising(mean: float, sd: float) -> Linear:
    """Return Eq. 1 of the multilayer paper: three standard deviations each side of level 128."""
    gain = 128 / (3 * max(sd, 1e-6))
    return Linear(gain, 128 - mean * gain)


@dataclass(frozen=True)
class Noise:
    """The mean, standard deviation and skewness of the samples in air."""

    mean: float
    sd: float
    skew: float

    def through(self, scale: Linear) -> "Noise":
        """Return the same noise on another scale."""
        return Noise(scale.gain * self.mean + scale.offset, scale.gain * self.sd, self.skew)


def patches(values: Array) -> Array:
    """Cut (y, x, z) values into small patches, as (y, strip, layer, x, z)."""
    count, width, depth = values.shape
    wide, deep = min(width, _PATCH[0]), min(depth, _PATCH[1])
    whole = values[:, : width // wide * wide, : depth // deep * deep]
    return whole.reshape(count, width // wide, wide, depth // deep, deep).swapaxes(2, 3)


def find_air(values: Array) -> tuple[Floats, Mask]:
    """Return each patch's mean, and which patches hold nothing but the noise above the tissue.

    Each B-scan is judged alone. Padding is constant or NaN, and so is never air.
    """
    cut = patches(values)
    cells = cut.astype(np.float32, order="C").reshape(*cut.shape[:3], -1)
    with np.errstate(invalid="ignore", over="ignore"):
        means = np.einsum("yxzk->yxz", cells) / cells.shape[3]
        cells -= means[..., None]
        spread = np.sqrt(np.einsum("yxzk,yxzk->yxz", cells, cells) / cells.shape[3])
        noisy = spread > 1e-5 * np.abs(means)
    level = np.where(noisy, means, -np.inf)
    lasting = np.minimum(level, np.roll(level, -1, axis=2))
    # A patch beside padding may be part padding.
    noisy[..., 1:] &= noisy[..., :-1].copy()
    above = noisy & (np.arange(means.shape[2]) < lasting.argmax(axis=2)[..., None])
    floor, air = _quantiles(means, above, 0.1), above
    reach = 0.6 * _quantiles(spread, above & (means <= floor), 0.5)
    # Climbing to the darkest mode makes the result independent of how much air there is.
    for _ in range(3):
        air = above & (np.abs(means - floor) <= reach)
        floor = _quantiles(means, air, 0.5)
    # Part padding and part tissue may average to the noise.
    air &= spread < 2.5 * _quantiles(spread, air, 0.5)
    peaks = lasting.max(axis=2, keepdims=True)
    darkest, brightest = _quantiles(means, noisy, 0.02), _quantiles(peaks, peaks > -np.inf, 0.9)
    air &= (floor - darkest < 0.35 * (brightest - darkest)) & (brightest - floor > 1.5 * reach)
    # The last patch of air may hold the first samples of tissue.
    air[..., :-1] &= air[..., 1:].copy()
    return means, air


def _quantiles(values: Floats, where: Mask, share: float) -> Floats:
    """Return a quantile of some values of each B-scan, as (y, 1, 1); NaN if there are none."""
    ordered = np.sort(np.where(where, values, np.nan).reshape(len(values), -1))
    at = (share * where.sum(axis=(1, 2))).astype(int)
    return np.asarray(ordered[np.arange(len(values)), at, None, None])


def measure_noise(values: Array) -> Noise | None:
    """Return the noise of some (y, x, z) B-scans; ``None`` if they show no air."""
    if values.shape[1] < 4 or values.shape[2] < 4 * _PATCH[1]:
        return None
    means, air = find_air(values)
    rows = np.flatnonzero(air.sum(axis=(1, 2)) >= 2)
    if len(rows) < len(values) / 8:
        return None
    cut = patches(values)
    floors = [means[y][air[y]].mean(dtype=float) for y in rows]
    scatter = [cut[y][air[y]] - np.float32(floor) for y, floor in zip(rows, floors, strict=True)]
    # Medians, so that a stripe or a step in gain among the B-scans counts for nothing.
    sds = np.array([each.std() for each in scatter])
    usual = np.abs(sds / np.median(sds) - 1) < 0.3
    if not usual.any():
        return None
    pooled = np.concatenate([each for each, kept in zip(scatter, usual, strict=True) if kept])
    sd = float(pooled.std())
    pooled /= sd
    skew = float(np.mean(pooled * pooled * pooled))
    # On a logarithmic scale noise has its long tail below. This is clipped, or faint tissue.
    return Noise(float(np.median(floors)), sd, skew) if skew < 0.9 else None


@dataclass(frozen=True)
class Levels:
    """What one scan's numbers mean.

    Attributes
    ----------
    logarithm
        Whether the file's values are linear, so that their logarithm is taken before ``code``.
    code
        From the file's values to codes.
    db
        From codes to dB; ``None`` where the scale is unknown.
    grey
        From codes to the fixed grey scale.
    zero_is_missing
        Whether a value of 0 in the file marks where nothing was measured.
    has_gaps
        Whether code 0 marks where nothing was measured, and not darkness.
    noise
        In codes; ``None`` where the scan shows no air.
    """

    logarithm: bool
    code: Linear
    db: Linear | None
    grey: Linear
    zero_is_missing: bool
    has_gaps: bool
    noise: Noise | None = None

    def encode(self, values: Array) -> Bytes:
        """Return the codes of some of the file's values, in the same memory order."""
        codes = self.code.to_bytes(_log10(values) if self.logarithm else values)
        return codes * (values != 0) if self.zero_is_missing else codes

    def encode_into(self, values: Array, codes: Bytes) -> None:
        """Like ``encode`` for a row of values, and many times as fast once it is compiled."""
        with np.errstate(over="ignore"):
            floats = _log10(values) if self.logarithm else values.astype(np.float32, copy=False)
        gain, offset = np.float32(self.code.gain), np.float32(self.code.offset + 0.5)
        # The logarithm of 0 is clipped to code 0 anyway.
        missing = np.float32(0 if self.zero_is_missing and not self.logarithm else np.nan)
        _encode(floats, gain, offset, missing, codes)


@kernel
def _encode(
    values: Floats, gain: np.float32, offset: np.float32, missing: np.float32, codes: Bytes
) -> None:
    for i in range(len(values)):
        code = values[i] * gain + offset
        # NaN fails every comparison.
        code = code if (code > 0) & (values[i] != missing) else np.float32(0)
        codes[i] = np.int32(code if code < 255 else np.float32(255))


def _log10(values: Array) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.log10(values, dtype=np.float32)


def to_decibels(description: ScanDescription, dtype: np.dtype[np.generic]) -> Linear | None:
    """Return the function from a file's values, or their logarithm, to dB; ``None`` if unknown."""
    if description.scale in _DB_PER_DECADE:
        return Linear(_DB_PER_DECADE[str(description.scale)])
    if dtype.kind not in "iu":
        return Linear() if description.scale == "db" else None
    if description.db_range is None:
        return None
    low, high = description.db_range
    return Linear((high - low) / np.iinfo(dtype.name).max, low)


def measure_levels(sample: Array, description: ScanDescription, levels: Levels) -> Levels:
    """Refer a scan's ``percentile_levels`` to its noise, given some of its (y, x, z) B-scans."""
    to_db = to_decibels(description, sample.dtype)
    own_codes = None if levels.logarithm else _eight_bit_codes(sample)
    values = _measured(sample, levels.logarithm, levels.zero_is_missing)
    has_air = description.modality != "shg" and sample.shape[2] > 1
    noise = measure_noise(values) if has_air else None
    if to_db is not None:
        floor = noise.mean if noise else _floor_without_air(values, sample.dtype, to_db)
        floor_db = to_db.gain * floor + to_db.offset
        db = Linear(_DB_PER_CODE, floor_db - 2.5 * FLOOR_DB)
        code = own_codes or to_db.then(db.inverse())
        db = code.inverse().then(to_db)
        black_db = floor_db - FLOOR_DB
        grey = db.then(Linear.stretching(black_db, black_db + GREY_SPAN_DB))
        return replace(levels, code=code, db=db, grey=grey, noise=noise and noise.through(code))
    if own_codes is None and has_air and speckle_grows_with_level(sample.astype(np.float32)):
        logarithms = _measured(sample, True, False)
        if of_logarithms := measure_noise(logarithms):
            levels, values, noise = replace(levels, logarithm=True), logarithms, of_logarithms
    code = own_codes or _unscaled_codes(values, noise)
    return replace(levels, code=code, noise=noise and noise.through(code))


def _measured(sample: Array, logarithm: bool, zero_is_missing: bool) -> Floats:
    """Return the values that codes are linear in, with NaN where nothing was measured."""
    # An integer 0 is less than one count, which the logarithm must not take for nothing.
    counts = logarithm and sample.dtype.kind in "iu" and not zero_is_missing
    values = sample.astype(np.float32)
    values = _log10(np.maximum(values, 0.5) if counts else values) if logarithm else values
    values[np.isinf(values) | ((sample == 0) & zero_is_missing)] = np.nan
    return values


def _eight_bit_codes(sample: Array) -> Linear | None:
    """Return the way back to an 8-bit file's values, if the scan is one saved in a wider type."""
    if sample.dtype == np.uint8:
        return Linear()
    some = sample.ravel()[:: 1 + sample.size // 2**15].astype(float)
    for step in (1, 257, 256, 1 / 255):
        levels = some / step
        if levels.min() >= 0 and 32 < levels.max() < 255.01 and np.allclose(levels, levels.round()):
            return Linear(1 / step)
    return None


def _bright_level(values: Floats) -> float:
    """Return the level of the brightest tissue, whatever lies dark or saturated around it."""
    known = values[np.isfinite(values)]
    known = known[known < known.max()] if known.size and known.min() < known.max() else known
    if not known.size:
        return 0.0
    low, high = np.quantile(known, [0.01, ROBUST_MAXIMUM])
    return float(np.quantile(known[known >= (low + high) / 2], 0.99))


def _floor_without_air(values: Floats, dtype: np.dtype[np.generic], to_db: Linear) -> float:
    """Return what stands in for the noise floor: an export's black, or a level below the tissue."""
    floor = _bright_level(values) - (GREY_SPAN_DB - 2 * FLOOR_DB) / to_db.gain
    clipped = dtype.kind in "iu" and np.mean(values == 0) > 0.02
    return 0.0 if clipped and floor * to_db.gain < FLOOR_DB else floor


def _unscaled_codes(values: Floats, noise: Noise | None) -> Linear:
    bright = _bright_level(values)
    if noise is None:
        known = values[np.isfinite(values)]
        low = float(np.quantile(known, 0.001)) if known.size else 0.0
        return Linear.stretching(low, bright if bright > low else float(known.max(initial=low + 1)))
    gain, floor = _GREY_PER_NOISE_SD / noise.sd, 4 * _GREY_PER_NOISE_SD
    # Heavily averaged scans have so little noise that their tissue would not fit.
    while floor + gain * (bright - noise.mean) > 255:
        gain /= 2
    return Linear(gain, floor - gain * noise.mean)


def percentile_levels(sample: Array, description: ScanDescription) -> Levels:
    """Refer a scan to its own robust maximum, as the multilayer paper does."""
    logarithm = description.scale in _DB_PER_DECADE
    to_db = to_decibels(description, sample.dtype)
    missing = _zero_is_missing(sample, measured=to_db is not None)
    gaps = missing or bool(np.isnan(sample).any())
    values = sample[sample != 0] if missing else sample.ravel()
    values = _log10(values) if logarithm else values.astype(np.float32)
    values = values[np.isfinite(values)]
    if not values.size:
        values = np.zeros(1, np.float32)
    low, top = (float(value) for value in np.quantile(values, [0.001, ROBUST_MAXIMUM]))
    own_codes = sample.dtype == np.uint8 and not logarithm
    if to_db is None:
        top = top if top > low else max(float(values.max()), low + 1)
        code = Linear() if own_codes else Linear.stretching(low, top)
        return Levels(False, code, None, Linear(), missing, gaps)
    top_db = to_db.gain * top + to_db.offset
    # A small specimen has too few samples to set the robust maximum, and must not be clipped.
    peak = np.quantile(values, 1 - (1 - ROBUST_MAXIMUM) / 50)
    headroom_db = np.clip(to_db.gain * (float(peak) - top), *_HEADROOM_DB)
    lowest_db = top_db + float(headroom_db) - 255 * _DB_PER_CODE
    db = to_db if own_codes else Linear(_DB_PER_CODE, lowest_db)
    code = Linear() if own_codes else to_db.then(db.inverse())
    grey = db.then(Linear.stretching(top_db - GREY_SPAN_DB, top_db))
    return Levels(logarithm, code, db, grey, missing, gaps)


def speckle_grows_with_level(sample: Floats) -> bool:
    """Speckle is proportional to the level on a linear scale, and constant on a logarithmic one."""
    pairs = sample[:, : sample.shape[1] // 2 * 2].swapaxes(1, 2).reshape(-1, 2)
    pairs = pairs[np.isfinite(pairs).all(axis=1)]
    if not len(pairs) or pairs.min() < 0:
        return False
    pairs = pairs[pairs.min(axis=1) > pairs.min()]
    if len(pairs) < 100:
        return False
    order = np.argsort(pairs.sum(axis=1))
    change = np.abs(pairs[order, 0] - pairs[order, 1])
    middle, top = change[len(order) * 4 // 10 : len(order) * 6 // 10], change[-len(order) // 10 :]
    return bool(top.mean() > 2 * middle.mean())


def _zero_is_missing(sample: Array, measured: bool) -> bool:
    """Tell padding from clipped darkness, which leaves no gap in the histogram above it."""
    if measured and sample.dtype.kind == "f":
        # A floating-point measurement is hardly ever exactly 0.
        return bool(0.01 < np.mean(sample == 0) < 1 and np.any(sample[np.isfinite(sample)] % 1))
    positive = sample[(sample > 0) & np.isfinite(sample)]
    if positive.size == 0 or sample.min() != 0:
        return False
    low, middle, high = np.quantile(positive.astype(np.float32), [0.005, 0.5, ROBUST_MAXIMUM])
    return bool(low > 0.25 * middle and high > 1.1 * middle)
