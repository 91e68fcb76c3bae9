"""The multilayer descriptor: three numbers that stand for each A-line below the surface."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from pydantic import Field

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
_LANES = 32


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
    ends = [(0, 0)] * (runs.ndim - 1) + [(frames // 2, (frames - 1) // 2)]
    padded = np.pad(runs, ends, "symmetric")
    totals = np.full(runs.shape, frames // 2, np.uint16)
    for start in range(frames):
        totals += padded[..., start : start + runs.shape[-1]]
    return (totals // frames).astype(np.uint8)


def _half_level(levels: Levels, drop_db: float) -> Linear:
    """Return the function from the fit's code at the surface to its half-intensity code."""
    if levels.db is not None:
        return Linear(1.0, -drop_db / levels.db.gain)
    # No signal falls below the noise, which an export may show as any shade of grey.
    return Linear(0.5, levels.noise.mean / 2 if levels.noise else 0.0)


def describe_alines(
    volume: CodedVolume,
    starts: Ints,
    depth: int,
    settings: MultilayerSettings,
    progress: Progress = SILENT,
) -> Floats:
    """Return (y, x, 3): the first code, the half-intensity depth in samples, and the codes' SD.

    The depth is NaN where the A-line never falls that far.
    """
    half_level = _half_level(volume.levels, settings.drop_db)

    def work(rows: slice) -> Floats:
        first = starts[rows]
        lengths = np.minimum(volume.shape[2] - first, depth)
        runs = averaged(volume.flattened(rows, first, depth), settings.average_frames)
        return describe_runs(runs, lengths, half_level)

    return volume.gather(work, progress, "Describing each A-line")


def describe_runs(runs: Bytes, lengths: Ints, half_level: Linear) -> Floats:
    """Describe the top of each (y, x, z) run. Lengths differ where runs reach the scan's end."""
    if not 0 < lengths.min() <= lengths.max() <= runs.shape[2]:
        raise ValueError("every run must lie within its A-line")
    occurs = np.bincount(lengths.ravel()) > 0
    present, which = np.flatnonzero(occurs), (np.cumsum(occurs) - 1)[lengths]
    bases = np.zeros((len(present), ORDER + 1, -(-int(present[-1]) // _LANES) * _LANES), np.float32)
    for basis, length in zip(bases, present.tolist(), strict=True):
        basis[:, :length] = polynomial_basis(length)
    memory, offsets = runs.ravel(), np.arange(lengths.size) * runs.shape[2]
    result = np.empty((lengths.size, 3), np.float32)
    gain, drop = np.float32(half_level.gain), np.float32(half_level.offset)
    _describe(memory, offsets, which.ravel(), present.astype(np.int64), bases, gain, drop, result)
    return result.reshape(*lengths.shape, 3)


@vector_kernel
def _describe(
    memory: Array,
    offsets: Array,
    which: Array,
    lengths: Array,
    bases: Array,
    gain: np.float32,
    drop: np.float32,
    out: Array,
) -> None:
    values = np.empty(bases.shape[2], np.float32)
    for i in range(len(offsets)):
        k = np.uint64(which[i])
        at, n = np.uint64(offsets[i]), np.uint64(lengths[k])
        # Relative to the first sample, so that single precision keeps a small variance.
        first = np.float32(memory[at])
        for z in range(n):
            values[z] = np.float32(memory[at + np.uint64(z)]) - first
        for z in range(n, np.uint64(len(values))):
            values[z] = 0
        c0 = c1 = c2 = c3 = c4 = c5 = c6 = c7 = squares = np.float32(0)
        for z in range(len(values)):
            v = values[z]
            squares += v * v
            c0 += v
            c1 += v * bases[k, 1, z]
            c2 += v * bases[k, 2, z]
            c3 += v * bases[k, 3, z]
            c4 += v * bases[k, 4, z]
            c5 += v * bases[k, 5, z]
            c6 += v * bases[k, 6, z]
            c7 += v * bases[k, 7, z]
        mean, count = c0 / np.float32(n), np.int64(n)
        # The fit replaces the values a piece at a time, only until it has fallen far enough.
        top = fallen = 0
        while fallen == top and top < count:
            for step in range(_LANES):
                j = np.uint64(top + step)
                fit = first + mean + c1 * bases[k, 1, j] + c2 * bases[k, 2, j]
                fit += c3 * bases[k, 3, j] + c4 * bases[k, 4, j] + c5 * bases[k, 5, j]
                values[j] = fit + c6 * bases[k, 6, j] + c7 * bases[k, 7, j]
            level = min(gain * values[0] + drop, values[0])
            above = 0
            for step in range(_LANES):
                above += values[np.uint64(top + step)] >= level
            top += _LANES
            fallen = top if above == _LANES else fallen
            while fallen < top and values[np.uint64(fallen)] >= level:
                fallen += 1
        half = np.float32(np.nan)
        if fallen < count:
            half = fallen - (level - values[fallen]) / (values[fallen - 1] - values[fallen])
        out[i, 0], out[i, 1] = first, half
        out[i, 2] = np.sqrt(max(squares / np.float32(n) - mean * mean, np.float32(0)))


def fit_run(run: Bytes, levels: Levels, settings: MultilayerSettings) -> tuple[Floats, float]:
    """Return one flattened A-line's fit in codes, and its half-intensity depth in samples."""
    run = averaged(run, settings.average_frames)
    basis, length = polynomial_basis(len(run)), np.array([[len(run)]])
    described = describe_runs(run[None, None], length, _half_level(levels, settings.drop_db))
    return (basis @ run) @ basis, float(described[0, 0, 1])


def to_composite(descriptor: Floats, depth: float) -> Bytes:
    """Put each channel on its fixed scale; ``depth`` is the analysed depth in the second's unit.

    An A-line that never falls to half intensity is as green as can be.
    """
    descriptor = np.nan_to_num(descriptor, nan=depth)
    gains = np.array([1, 255 / depth, 255 / _LARGEST_SD], np.float32)
    return Linear().to_bytes(descriptor * gains)
