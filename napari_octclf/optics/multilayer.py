"""The multilayer descriptor: three numbers that stand for each A-line below the surface."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from pydantic import Field
from scipy import ndimage

from napari_octclf.core.arrays import Array, Bytes, Floats, Ints
from napari_octclf.core.kernels import vector_kernel
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.records import Record
from napari_octclf.optics.levels import Levels, Linear
from napari_octclf.optics.volume import CodedVolume

ORDER = 7
CHANNELS = ("First intensity", "Half-intensity depth", "Standard deviation")
# The composite's third channel saturates at this many grey levels, which is 20 dB.
_LARGEST_SD = 85.0


class MultilayerSettings(Record):
    """How the descriptor reads an A-line."""

    depth_um: float = Field(
        500.0,
        ge=10,
        le=20000,
        title="Analysed depth (µm)",
        description="How much tissue below the surface is read.",
    )
    drop_db: float = Field(
        10.0,
        ge=1,
        le=40,
        title="Half-intensity drop (dB)",
        description="How far the fitted A-line falls at the half-intensity depth.",
    )
    average_frames: int = Field(
        1,
        ge=1,
        le=25,
        title="Frames averaged in depth",
        description="The length of a moving average along each A-line, to calm speckle.",
    )


@dataclass(frozen=True, eq=False)
class ALine:
    """One A-line and its polynomial fit, for plotting. Depths count from the surface.

    ``depths`` and ``profile`` cover the whole A-line. ``fit_depths`` and ``fit`` cover the analysed
    depth, and are empty where there is no surface.
    """

    depths: Floats
    profile: Floats
    fit_depths: Floats
    fit: Floats
    half_depth: float
    depth_unit: str
    level_unit: str


@lru_cache(maxsize=1024)
def polynomial_basis(length: int) -> Floats:
    """Return orthonormal polynomials up to ``ORDER`` as (8, length), the constant first."""
    basis = np.zeros((ORDER + 1, length), np.float32)
    powers = np.polynomial.legendre.legvander(np.linspace(-1, 1, length), min(ORDER, length - 1))
    basis[: powers.shape[1]] = np.linalg.qr(powers)[0].T
    return basis


def averaged(runs: Bytes, frames: int) -> Bytes:
    """Return flattened A-lines after a moving average in depth, rounded to whole codes."""
    if frames == 1:
        return runs
    means = ndimage.uniform_filter1d(runs, frames, axis=-1, output=np.float32, mode="reflect")
    means += 0.5
    return means.astype(np.uint8)  # type: ignore[no-any-return]


def _half_level(levels: Levels, drop_db: float) -> Linear:
    """Return the function from the fit's code at the surface to that at the half-intensity depth."""
    return Linear(0.5) if levels.db is None else Linear(1.0, -drop_db / levels.db.gain)


def describe_alines(
    volume: CodedVolume,
    starts: Ints,
    depth: int,
    settings: MultilayerSettings,
    progress: Progress = SILENT,
) -> Floats:
    """Return (y, x, 3): the first code, the half-intensity depth in samples, and the codes' SD."""

    def work(rows: slice) -> Floats:
        runs = averaged(volume.flattened(rows, starts[rows], depth), settings.average_frames)
        lengths = np.minimum(volume.shape[2] - starts[rows], depth)
        return describe_runs(runs, lengths, _half_level(volume.levels, settings.drop_db))

    return volume.gather(work, progress, "Describing each A-line")


def describe_runs(runs: Bytes, lengths: Ints, half_level: Linear) -> Floats:
    """Describe flattened A-lines, each over its own length, since some reach the scan's end."""
    depth = runs.shape[-1]
    shortest = int(lengths.min())
    bases = np.zeros((int(lengths.max()) - shortest + 1, ORDER + 1, depth), np.float32)
    for length in np.flatnonzero(np.bincount(lengths.ravel())).tolist():
        bases[length - shortest, :, :length] = polynomial_basis(length)
    result = np.empty((lengths.size, 3), np.float32)
    lines = np.require(runs.reshape(-1, depth), requirements="CW")
    counts = lengths.ravel().astype(np.int64)
    _describe(lines, counts, bases, shortest, half_level.gain, half_level.offset, result)
    return result.reshape(*lengths.shape, 3)


@vector_kernel
def _describe(
    lines: Array, lengths: Array, bases: Array, shortest: int, gain: float, drop: float, out: Array
) -> None:
    fit = np.empty(lines.shape[1], np.float32)
    for i in range(len(lines)):
        n, b = lengths[i], bases[lengths[i] - shortest]
        first = np.float32(lines[i, 0])
        c0 = c1 = c2 = c3 = c4 = c5 = c6 = c7 = squares = np.float32(0)
        for z in range(n):
            # Relative to the first sample, so that single precision keeps a small variance.
            v = np.float32(lines[i, z]) - first
            squares += v * v
            c0 += v
            c1 += v * b[1, z]
            c2 += v * b[2, z]
            c3 += v * b[3, z]
            c4 += v * b[4, z]
            c5 += v * b[5, z]
            c6 += v * b[6, z]
            c7 += v * b[7, z]
        mean = c0 / np.float32(n)
        for z in range(n):
            low = c1 * b[1, z] + c2 * b[2, z] + c3 * b[3, z] + c4 * b[4, z]
            fit[z] = first + mean + low + c5 * b[5, z] + c6 * b[6, z] + c7 * b[7, z]
        level = np.float32(gain * fit[0] + drop)
        half = np.float32(n)
        for z in range(1, n):
            if fit[z] < level:
                half = np.float32(z) - (level - fit[z]) / max(fit[z - 1] - fit[z], level - fit[z])
                break
        out[i, 0], out[i, 1] = first, half
        out[i, 2] = np.sqrt(max(squares / np.float32(n) - mean * mean, np.float32(0)))


def fit_run(run: Bytes, levels: Levels, settings: MultilayerSettings) -> tuple[Floats, float]:
    """Return one flattened A-line's fit in codes, and its half-intensity depth in samples."""
    run = averaged(run, settings.average_frames)
    basis = polynomial_basis(len(run))
    described = describe_runs(run, np.array([len(run)]), _half_level(levels, settings.drop_db))
    return (basis @ run) @ basis, float(described[0, 1])


def to_composite(descriptor: Floats, depth: float) -> Bytes:
    """Put each channel on its fixed scale; ``depth`` is the analysed depth in the second's unit."""
    gains = np.array([1, 255 / depth, 255 / _LARGEST_SD], np.float32)
    return Linear().to_bytes(descriptor * gains)
