"""An OCT volume of a simulated block: single scattering, speckle and a noise floor."""

from functools import cache

import numpy as np
from scipy import ndimage, special

from napari_octclf.core.arrays import Bytes, Floats
from napari_octclf.core.kernels import vector_kernel
from napari_octclf.core.parallel import blocks, thread_map
from napari_octclf.core.progress import Progress
from napari_octclf.simulation.anatomy import SECTIONS, Anatomy
from napari_octclf.simulation.tissues import PARAFFIN, TISSUES

REFRACTIVE_INDEX = 1.45
# The noise floor is 0 dB.
DB_RANGE = (-12.0, 60.0)

_GREY_PER_DB = 255 / (DB_RANGE[1] - DB_RANGE[0])
_DB_PER_NEPER = 20 / np.log(10)
# Fields are looked up in this many steps per standard deviation, and signals per dB.
_FIELD_STEPS, _FIELD_TABLE = 32, 256
_SIGNAL_STEPS, _SIGNAL_FROM_DB, _SIGNAL_TABLE = 16, -30.0, 1600
_GLARE_DB, _FACE_DB = 4.0, 27.0


@cache
def _material_table() -> Floats:
    """(pattern, field step, [backscatter, attenuation]), blurred as the beam blurs an edge."""
    field = (np.arange(_FIELD_TABLE) - _FIELD_TABLE / 2) / _FIELD_STEPS
    table = np.empty((len(TISSUES) + 1, _FIELD_TABLE, 2), np.float32)
    table[0] = PARAFFIN.backscatter_db, PARAFFIN.mu_per_mm
    for code, tissue in enumerate(TISSUES, start=1):
        table[code, :, 0] = tissue.profile("backscatter_db", field)
        table[code, :, 1] = tissue.profile("mu_per_mm", field)
    return np.asarray(ndimage.gaussian_filter1d(table, 2.0, axis=1))


@cache
def _grey_tables(averages: int) -> tuple[Floats, Floats]:
    """The mean grey level of a signal over the noise floor, and quantiles of the speckle on it."""
    signal_db = _SIGNAL_FROM_DB + (np.arange(_SIGNAL_TABLE) + 0.5) / _SIGNAL_STEPS
    mean = (10 * np.log10(10 ** (signal_db / 10) + 1) - DB_RANGE[0]) * _GREY_PER_DB + 0.5
    # One acquisition's intensity is exponential, and the mean of several is gamma distributed.
    speckle = special.gammaincinv(averages, (np.arange(4096) + 0.5) / 4096) / averages
    return mean.astype(np.float32), (10 * np.log10(speckle) * _GREY_PER_DB).astype(np.float32)


@vector_kernel
def _scan_row(
    out: Bytes,
    pattern: Bytes,
    fields: Floats,
    maps: Floats,
    materials: Floats,
    mean_grey: Floats,
    speckle: Floats,
    seed: np.uint64,
) -> None:
    state = seed
    for x in range(out.shape[0]):
        surface, gain, loss_per_mu, sections_per_step = (
            maps[x, 0],
            maps[x, 1],
            maps[x, 2],
            maps[x, 3],
        )
        table = materials[pattern[x]]
        for z in range(out.shape[1]):
            depth, step = z - surface, 0
            if depth > -0.5 and gain > -80:
                phase = max(depth, 0.0) * sections_per_step
                section = int(phase)
                part = phase - section
                field = (1 - part * part) * fields[x, section & (SECTIONS - 1)]
                field += part * (2 - part) * fields[x, (section + 1) & (SECTIONS - 1)]
                level = min(max(int(field * _FIELD_STEPS + _FIELD_TABLE / 2), 0), _FIELD_TABLE - 1)
                signal = table[level, 0] + gain
                if depth < 0.5:
                    signal = max(signal + _GLARE_DB, _FACE_DB + gain)
                gain -= table[level, 1] * loss_per_mu
                step = min(
                    max(int((signal - _SIGNAL_FROM_DB) * _SIGNAL_STEPS), 0), _SIGNAL_TABLE - 1
                )
            # Knuth's 64-bit linear congruential generator, of which the top 12 bits are used.
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            out[x, z] = int(min(max(mean_grey[step] + speckle[state >> np.uint64(52)], 0.0), 255.0))


def scan_block(
    anatomy: Anatomy,
    surface: Floats,
    depth_px: int,
    depth_step_um: float,
    averages: int,
    rng: np.random.Generator,
    progress: Progress,
) -> Bytes:
    """Return the (y, x, z) grey levels of a block whose face lies at ``surface``."""
    step_um = depth_step_um / REFRACTIVE_INDEX
    pattern = np.where(anatomy.truth > 0, anatomy.pattern, 0).astype(np.uint8)
    wavelength_um = np.array([np.inf] + [tissue.wavelength_um for tissue in TISSUES])
    loss_per_mu = anatomy.mu_factor * _DB_PER_NEPER * step_um / 1000
    maps = np.stack(
        [surface, anatomy.gain_db, loss_per_mu, (step_um / (0.85 * wavelength_um))[pattern]],
        axis=-1,
        dtype=np.float32,
    )
    volume = np.empty((*pattern.shape, depth_px), np.uint8)
    seeds = rng.integers(2**63, size=len(volume), dtype=np.uint64)
    tables = (_material_table(), *_grey_tables(averages))

    def fill(rows: slice) -> None:
        for y in range(rows.start, rows.stop):
            _scan_row(volume[y], pattern[y], anatomy.fields[y], maps[y], *tables, seeds[y])

    rows_per_block = max(2**23 // volume[0].size, 1)
    thread_map(fill, blocks(len(volume), rows_per_block), progress, "Simulating a scan")
    return volume
