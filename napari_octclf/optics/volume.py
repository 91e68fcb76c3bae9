"""A scan read as 8-bit codes, in blocks of whole A-lines, whatever its file's type and order."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import ndimage

from napari_octclf.core.arrays import Array, Bytes, Floats, Ints
from napari_octclf.core.parallel import blocks, thread_map
from napari_octclf.core.progress import Progress
from napari_octclf.core.scan import Scan, ScanKind
from napari_octclf.optics.levels import Levels, Linear, measure_levels, percentile_levels
from napari_octclf.optics.runs import binned, runs_from, transposed

ALL = slice(None)
BLOCK_VOXELS = 2**23
# A large volume gets larger blocks, up to this size, since small ones queue for the interpreter.
_BLOCK_BYTES, _ENOUGH_BLOCKS = 2**25, 16
_LEVEL_BSCANS, _LEVEL_VALUES = 32, 2**19
_SAMPLED_BSCANS = 8


@dataclass(frozen=True, eq=False)
class Repairs:
    """What is put right as a volume is read.

    Attributes
    ----------
    gains
        The codes to add to each B-scan.
    source
        (y, x, 2): how far along y and x lies the A-line that stands in for a lost one; else 0.
    """

    gains: Ints
    source: Ints


class CodedVolume:
    """Reads a scan's codes. It holds nothing but a small sample of them.

    A ``literal`` one has the multilayer paper's grey levels, and is never turned over.
    """

    def __init__(self, scan: Scan, literal: bool = False) -> None:
        self.scan, self.literal = scan, literal
        self.shape = scan.shape
        self._repairs: Repairs | None = None

    def repaired(self, repairs: Repairs | None) -> Self:
        """Return the same volume, read with these repairs."""
        _ = self.levels, self.sample
        other = copy.copy(self)
        other._repairs = repairs
        return other

    def sampled_rows(self, wanted: int = _SAMPLED_BSCANS) -> list[slice]:
        """Return a few B-scans spread over a volume, or all of a single image."""
        count = self.shape[0]
        if self.scan.kind is not ScanKind.VOLUME:
            return [ALL]
        rows = ((np.arange(wanted) + 0.5) * count / wanted).astype(int)
        return [slice(row, row + 1) for row in np.unique(rows).tolist()]

    @cached_property
    def _measured(self) -> tuple[Levels, bool]:
        sampled = self.sampled_rows(_LEVEL_BSCANS)
        step = max(1, len(sampled) * self.shape[1] * self.shape[2] // _LEVEL_VALUES)
        if not self.literal:
            step = min(step, max(1, self.shape[1] // 64))
        sample = np.concatenate(
            thread_map(lambda rows: np.asarray(self.scan.data[rows])[:, ::step].copy(), sampled)
        )
        if self.literal:
            return percentile_levels(sample, self.scan.description), False
        some = sample[:, :: 1 + sample.size // 2**17]
        levels = percentile_levels(some, self.scan.description)
        upside_down = self.scan.has_surface and _fades_upwards(
            levels.encode(sample[:: 1 + len(sample) // 8])
        )
        upright = sample[..., ::-1] if upside_down else sample
        return measure_levels(upright, self.scan.description, levels), upside_down

    @cached_property
    def levels(self) -> Levels:
        """The meaning of the scan's numbers, from a few B-scans spread over it."""
        return self._measured[0]

    @property
    def upside_down(self) -> bool:
        """Whether the file's first samples are the deepest, so that z is read backwards."""
        return self._measured[1]

    @property
    def turned(self) -> bool:
        """Whether it is shown turned over too. A single B-scan is not: outlines lie on it."""
        return self.scan.kind is ScanKind.VOLUME and self.upside_down

    @property
    def mirrored(self) -> bool:
        """Whether it is shown as stored, and so the other way up from how it is read."""
        return self.scan.kind is ScanKind.BSCAN and self.upside_down

    def as_shown(self, depths: Floats) -> Floats:
        """Carry indices along z from how the scan is read to how it is shown, or back."""
        return self.shape[2] - 1 - depths if self.mirrored else depths

    @cached_property
    def sample(self) -> Bytes:
        """The codes of a few B-scans spread over the scan."""
        return np.concatenate([self.read(rows) for rows in self.sampled_rows()])

    @cached_property
    def bright(self) -> float:
        """The code of the brightest tissue, roughly."""
        peaks = binned(self.sample[:, :: 1 + self.shape[1] // 128], 1, 4).max(axis=2)
        return float(np.quantile(peaks, 0.75))

    def values(self, rows: slice, columns: slice = ALL, depths: slice = ALL) -> Array:
        """Return a box of the file's own values, the right way up and in their own memory order."""
        if not self.upside_down:
            return np.asarray(self.scan.data[rows, columns, depths])
        first, last, _ = depths.indices(self.shape[2])
        backwards = slice(self.shape[2] - last, self.shape[2] - first)
        return np.asarray(self.scan.data[rows, columns, backwards])[..., ::-1]

    def encode(self, values: Array) -> Bytes:
        """Return the codes of some of the file's values, in the same memory order."""
        if values.dtype == np.uint8 and not self.levels.logarithm:
            return values
        order = np.argsort(-np.abs(values.strides), kind="stable")
        stored = np.ascontiguousarray(values.transpose(order))
        codes = np.empty(stored.shape, np.uint8)
        # A piece at a time, so that any intermediate floats stay in the processor's cache.
        for piece in blocks(stored.size, 2**17):
            self.levels.encode_into(stored.ravel()[piece], codes.ravel()[piece])
        return codes.transpose(np.argsort(order))

    def read(self, rows: slice, columns: slice = ALL, depths: slice = ALL) -> Bytes:
        """Return the codes of a box as (y, x, z), each A-line contiguous. Do not write to it."""

        def box(rows: slice, columns: slice) -> Bytes:
            codes = self.encode(self.values(rows, columns, depths))
            if codes.shape[2] == 1 or codes.strides[2] == 1:
                return codes
            return transposed(codes.transpose(0, 2, 1))

        return self._repaired(
            box(rows, columns), rows, columns, lambda y, xs, _: box(y, ALL)[:, xs]
        )

    def flattened(self, rows: slice, starts: Ints, depth: int, columns: slice = ALL) -> Bytes:
        """Return ``depth`` codes of each A-line from its start, repeating the scan's end values."""
        top, bottom, length = int(starts.min()), int(starts.max()) + depth, self.shape[2]
        band = slice(min(max(top, 0), length - 1), max(min(bottom, length), 1))
        firsts = starts - band.start

        def lost(y: slice, xs: Ints, at: tuple[Ints, Ints]) -> Bytes:
            return self.encode(runs_from(self.values(y, ALL, band)[:, xs], firsts[at][None], depth))

        codes = self.encode(runs_from(self.values(rows, columns, band), firsts, depth))
        return self._repaired(codes, rows, columns, lost)

    def _repaired(
        self,
        codes: Bytes,
        rows: slice,
        columns: slice,
        fetch: Callable[[slice, Ints, tuple[Ints, Ints]], Bytes],
    ) -> Bytes:
        """Repair a box. ``fetch`` reads some A-lines of a B-scan, for some places in the box."""
        if (repairs := self._repairs) is None:
            return codes
        codes, source = _with_gains(codes, repairs.gains[rows]), repairs.source[rows, columns]
        if not source.any():
            return codes
        codes = codes.copy()
        i, j = np.nonzero(source[..., 0] | source[..., 1])
        ys = np.arange(self.shape[0])[rows][i] + source[i, j, 0]
        xs = np.arange(self.shape[1])[columns][j] + source[i, j, 1]
        for y in np.unique(ys).tolist():
            row, at = slice(y, y + 1), (i[ys == y], j[ys == y])
            codes[at] = _with_gains(fetch(row, xs[ys == y], at), repairs.gains[row])[0]
        return codes

    def at(self, depths: Ints, progress: Progress) -> Bytes:
        """Return the code at a (y, x) depth of each A-line."""
        data, repairs = self.scan.data, self._repairs
        if not isinstance(data, np.ndarray):
            runs = self.gather(lambda rows: self.flattened(rows, depths[rows], 1), progress, "")
            return runs[..., 0]
        stored = data[..., ::-1] if self.upside_down else data

        def pick(rows: slice) -> Bytes:
            y, x = np.ogrid[rows, : self.shape[1]]
            if repairs is None:
                return self.levels.encode(stored[y, x, depths[rows]])
            if (source := repairs.source[rows]).any():
                y, x = y + source[..., 0], x + source[..., 1]
            codes = self.levels.encode(stored[y, x, depths[rows]])
            return np.asarray((codes + repairs.gains[y]).clip(0, 255) * (codes > 0), np.uint8)

        return np.concatenate(thread_map(pick, blocks(len(depths), 2**18 // self.shape[1] + 1)))

    def slabs(self, multiple: int = 1) -> list[slice]:
        """Cut the B-scans into blocks of bounded size, each a multiple of so many."""
        count, width, depth = self.shape
        most = _BLOCK_BYTES // self.scan.data.dtype.itemsize
        voxels = max(BLOCK_VOXELS, min(count * width * depth // _ENOUGH_BLOCKS, most))
        return blocks(count, multiple * max(1, voxels // (width * depth * multiple)))

    def gather(
        self, work: Callable[[slice], Array], progress: Progress, message: str, multiple: int = 1
    ) -> Array:
        """Run ``work`` on every block of B-scans, on all cores, and join the results along y."""
        _ = self.levels  # Measured once, before the threads want it.
        return np.concatenate(thread_map(work, self.slabs(multiple), progress, message))


@dataclass(frozen=True, eq=False)
class _Codes:
    """A ``LazyArray`` of a scan's codes."""

    volume: CodedVolume
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, key: Any) -> Bytes:
        return self.volume.encode(np.asarray(self.volume.scan.data[key]))


def with_scale(volume: CodedVolume, db: Linear) -> Scan:
    """Return a scan as an 8-bit export, given the function from its codes to dB."""
    stated = {"scale": "db", "db_range": (db.offset, db.offset + 255 * db.gain)}
    description = volume.scan.description.but(**stated)
    return replace(
        volume.scan, data=_Codes(volume, volume.shape, np.dtype(np.uint8)), description=description
    )


def _with_gains(codes: Bytes, gains: Ints) -> Bytes:
    """Add so many codes to each B-scan. Code 0 stands for nothing, and stays."""
    if not gains.any():
        return codes
    result = np.empty(codes.shape, np.uint8)
    for bscan, gain, out in zip(codes, gains.clip(-255, 255).tolist(), result, strict=True):
        # Against a whole row, since NumPy's vector loops do not take a scalar here.
        limit = np.full(codes.shape[2], 255 - gain if gain > 0 else -gain, np.uint8)
        if gain > 0:
            np.minimum(bscan, limit, out=out)
            out += (bscan > 0).view(np.uint8) * np.uint8(gain)
        else:
            np.subtract(np.maximum(bscan, limit, out=out), limit, out=out)
    return result


def _fades_upwards(codes: Bytes) -> bool:
    """Tell whether most A-lines fade into the noise at their top and end abruptly below."""
    if codes.shape[1] < 8 or codes.shape[2] < 48:
        return False
    # Few A-lines at a time, so that a slope does not blur the surface.
    fine = binned(codes, 1, 4).reshape(-1, codes.shape[2]).astype(np.float32)
    fine = fine[:: 1 + len(fine) // 256]
    lines = ndimage.uniform_filter1d(fine, 5, axis=1)
    # Padding takes the level of the darkest signal, or its edge would pass for a surface.
    low = np.quantile(lines[fine > 0], 0.1) if fine.any() else 0
    lines = np.maximum(lines - low, 0)
    heights = np.sort(lines, axis=1)[:, -6:-5]
    shares = (lines / np.maximum(heights, 1))[heights[:, 0] > 0.6 * np.quantile(heights, 0.9)]
    if len(shares) < 4:
        return False

    def abruptness(shares: Floats) -> Floats:
        outermost = (shares > 0.45).argmax(axis=1)[:, None]
        # Tissue that is at its brightest where the scan begins was cropped at its surface.
        before = np.where(shares[:, :1] > 0.8, 0, shares[:, :1])
        padded = np.hstack([before.repeat(6, axis=1), shares, shares[:, -1:].repeat(6, axis=1)])
        around = np.take_along_axis(padded, outermost + np.arange(13), axis=1)
        return np.asarray(around[:, 7:].mean(axis=1) - around[:, :5].mean(axis=1))

    top, bottom = abruptness(shares), abruptness(shares[:, ::-1])
    # Tissue that runs out of the scan shows no edge at all.
    ends = shares[:, -3:].max(axis=1) < 0.3
    return bool(np.mean(ends & (bottom > 1.5 * top) & (bottom > 0.4)) > 0.6)
