"""From a file's own numbers to 8-bit codes, and from codes to decibels and grey levels.

Every later step reads codes, so that each kernel is compiled for one type only. A code is linear in
dB where the scan's scale is known. The values of most 8-bit files are their own codes.
"""

from dataclasses import dataclass

import numpy as np

from napari_octclf.core.arrays import Array, Bytes, Floats
from napari_octclf.core.description import ScanDescription

GREY_SPAN_DB = 60.0
ROBUST_MAXIMUM = 0.999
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
    """

    logarithm: bool
    code: Linear
    db: Linear | None
    grey: Linear
    zero_is_missing: bool
    has_gaps: bool

    def encode(self, values: Array) -> Bytes:
        """Return the codes of some of the file's values, in the same memory order."""
        codes = self.code.to_bytes(_log10(values) if self.logarithm else values)
        return codes * (values != 0) if self.zero_is_missing else codes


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


def measure_levels(sample: Array, description: ScanDescription) -> Levels:
    """Settle a scan's levels from its description and a sample of its values."""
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
    code = Linear() if own_codes else to_db.then(Linear(1 / db.gain, -db.offset / db.gain))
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
