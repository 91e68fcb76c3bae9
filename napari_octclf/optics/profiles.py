"""Scattering along depth: one A-line's fit for plotting, and the depth-resolved B-scan."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from napari_octclf.core.arrays import Floats, Mask
from napari_octclf.optics.attenuation import DB_PER_NEPER, BeerModel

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
    return result


def _across(values: Floats, valid: Mask) -> Floats:
    """Average the valid A-lines of (x, z) values with their neighbours."""
    box = np.ones(_AVERAGED)
    total = ndimage.correlate1d(np.where(valid[:, None], values, 0).astype(float), box, axis=0)
    return total / np.maximum(ndimage.correlate1d(valid.astype(float), box), 1)[:, None]  # type: ignore[no-any-return]
