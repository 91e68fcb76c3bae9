"""A scan read as 8-bit codes, in blocks of whole A-lines, whatever its file's type and order."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy import ndimage

from napari_octclf.core.arrays import Array, Bytes, Floats, Ints
from napari_octclf.core.kernels import kernel
from napari_octclf.core.parallel import blocks, thread_map
from napari_octclf.core.progress import Progress
from napari_octclf.core.scan import Scan, ScanKind
from napari_octclf.optics.levels import Levels, Linear, measure_levels, percentile_levels

Word = np.uint64

ALL = slice(None)
BLOCK_VOXELS = 2**23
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
        return blocks(count, multiple * max(1, BLOCK_VOXELS // (width * depth * multiple)))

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


def runs_from(values: Array, starts: Ints, depth: int) -> Array:
    """Return ``depth`` samples of each A-line from its start, repeating the end values beyond."""
    within = starts.min() >= 0 and starts.max() + depth <= values.shape[2]
    # Only bits are moved, so one compiled form serves every type of a size and any memory order.
    bits = values.view(f"u{values.itemsize}")
    backwards = tuple(slice(None, None, -1 if step < 0 else 1) for step in bits.strides)
    steps = np.array(bits.strides) // bits.itemsize
    spans = (np.array(bits.shape) - 1) * steps
    memory = as_strided(bits[backwards], (1 + abs(spans).sum(),), (bits.itemsize,), writeable=False)
    runs = np.empty((*values.shape[:2], depth), bits.dtype)
    firsts = np.array(np.broadcast_to(starts, values.shape[:2]), np.int32, order="C")
    origin, last, done = -spans[spans < 0].sum(), values.shape[2] - 1, 0
    if within and depth and steps[2] == 1:
        _gather_runs(memory, origin, steps, firsts, runs)
        return runs.view(values.dtype)
    if bits.itemsize == steps[1] == 1:
        done = values.shape[1] // 8 * 8
        _gather_bytes(memory, origin, steps, last, firsts, runs)
    _gather(memory, origin, steps, last, firsts, runs, done)
    return runs.view(values.dtype)


@kernel
def _gather(
    memory: Array, origin: int, steps: Ints, last: int, starts: Ints, out: Array, left: int
) -> None:
    count, width, depth = out.shape
    # Sixteen depths at a time, so that the rows that are read stay in the processor's cache.
    for y in range(count):
        for top in range(0, depth, 16):
            size = min(16, depth - top)
            for x in range(left, width):
                line, first = origin + y * steps[0] + x * steps[1], starts[y, x] + top
                if first >= 0 and first + size <= last + 1:
                    at, step = line + first * steps[2], steps[2]
                    for k in range(size):
                        out[y, x, np.uint64(top + k)] = memory[np.uint64(at + k * step)]
                else:
                    for k in range(size):
                        out[y, x, top + k] = memory[line + min(max(first + k, 0), last) * steps[2]]


@kernel
def _gather_runs(memory: Array, origin: int, steps: Ints, starts: Ints, out: Array) -> None:
    """Gather A-lines whose samples lie one after another."""
    count, width, depth = out.shape
    for y in range(count):
        # The ends first: these loads do not wait for each other, and bring the rest into the cache.
        for x in range(width):
            at = Word(origin + y * steps[0] + x * steps[1] + starts[y, x])
            out[y, x, 0], out[y, x, depth - 1] = memory[at], memory[at + Word(depth - 1)]
        for x in range(width):
            at = Word(origin + y * steps[0] + x * steps[1] + starts[y, x])
            for z in range(depth):
                out[y, x, z] = memory[at + Word(z)]


@kernel
def _gather_bytes(
    memory: Bytes, origin: int, steps: Ints, last: int, starts: Ints, out: Bytes
) -> None:
    """Gather eight A-lines at a time, where their samples at one depth are the bytes of a word."""
    count, width, depth = out.shape
    rows = (starts.max() - starts.min() + depth) // 8 + 1
    words, lines = np.empty((8 * rows, 1), Word), np.empty((8, rows), Word)
    samples = lines.view(np.uint8)
    for y in range(count):
        for x in range(0, width - 7, 8):
            top = bottom = starts[y, x]
            for k in range(x + 1, x + 8):
                top, bottom = min(top, starts[y, k]), max(bottom, starts[y, k])
            tiles = (bottom - top + depth + 7) // 8
            for z in range(8 * tiles):
                at, word = (
                    Word(origin + y * steps[0] + x + min(max(top + z, 0), last) * steps[2]),
                    Word(0),
                )
                for byte in range(8):
                    word |= Word(memory[at + Word(byte)]) << Word(8 * byte)
                words[z, 0] = word
            _transpose_tiles(words, lines, tiles)
            for k in range(8):
                first = Word(starts[y, x + k] - top)
                for z in range(depth):
                    out[y, x + k, z] = samples[k, first + Word(z)]


@kernel
def without_glare(runs: Bytes, glare: Ints, depth: int) -> Bytes:
    """Return ``depth`` samples of flattened A-lines, with the glare replaced by what lies beneath.

    ``runs`` reach at least twice as deep as any glare, and are written to.
    """
    for y in range(glare.shape[0]):
        for x in range(glare.shape[1]):
            for z in range(glare[y, x]):
                runs[y, x, z] = runs[y, x, glare[y, x] + z]
    return runs[..., :depth]


@kernel
def pick_levels(runs: Bytes, depths: Array, table: Bytes, out: Bytes) -> None:
    """Fill ``out`` with ``table[runs[..., depths]]``."""
    for y in range(runs.shape[0]):
        for x in range(runs.shape[1]):
            for k in range(len(depths)):
                out[y, x, k] = table[runs[y, x, depths[k]]]


@kernel
def layer_means(runs: Bytes, edges: Array, out: Floats) -> None:
    """Fill ``out`` with the mean of each run between each pair of edges."""
    for y in range(runs.shape[0]):
        for x in range(runs.shape[1]):
            for k in range(len(edges) - 1):
                top, total = edges[k], np.uint32(0)
                bottom = max(edges[k + 1], np.uint32(top + 1))
                for z in range(top, bottom):
                    total += runs[y, x, np.uint32(z)]
                out[y, x, k] = np.float32(total) / np.float32(bottom - top)


def first_samples(surface: Floats) -> Ints:
    """Return where each A-line's tissue starts. Without a surface, at a typical depth."""
    found = np.isfinite(surface)
    typical = np.median(surface[found]) if 0 < found.sum() < found.size else 0
    return np.rint(np.where(found, surface, typical)).astype(np.int32)


def transposed(planes: Bytes) -> Bytes:
    """Return (n, a, b) bytes as (n, b, a) with contiguous rows, many times as fast as NumPy."""
    count, height, width = planes.shape
    # Rows of an odd number of words do not compete for the same lines of the processor's cache.
    tall, wide = (8 * (-(-size // 8) | 1) for size in (height, width))
    source = np.zeros((tall, wide), np.uint8)
    result = np.empty((count, wide, tall), np.uint8)
    for plane, target in zip(planes, result, strict=True):
        source[:height, :width] = plane
        _transpose_tiles(source.view("<u8"), target.view("<u8"), tall // 8)
    return result[:, :width, :height]


@kernel
def _swap(upper: Word, lower: Word, bits: Word, mask: Word) -> tuple[Word, Word]:
    moved = ((upper >> bits) ^ lower) & mask
    return upper ^ (moved << bits), lower ^ moved


@kernel
def _transpose_tiles(source: Array, target: Array, rows: int) -> None:
    """Transpose rows of 8×8 tiles of bytes, each held in eight 64-bit words."""
    ones, twos, fours = Word(0x00FF00FF00FF00FF), Word(0x0000FFFF0000FFFF), Word(0xFFFFFFFF)
    one, two, four = Word(8), Word(16), Word(32)
    for i in range(rows):
        for j in range(source.shape[1]):
            z, x = 8 * i, 8 * j
            a, b = _swap(source[z, j], source[z + 1, j], one, ones)
            c, d = _swap(source[z + 2, j], source[z + 3, j], one, ones)
            e, f = _swap(source[z + 4, j], source[z + 5, j], one, ones)
            g, h = _swap(source[z + 6, j], source[z + 7, j], one, ones)
            a, c = _swap(a, c, two, twos)
            b, d = _swap(b, d, two, twos)
            e, g = _swap(e, g, two, twos)
            f, h = _swap(f, h, two, twos)
            target[x, i], target[x + 4, i] = _swap(a, e, four, fours)
            target[x + 1, i], target[x + 5, i] = _swap(b, f, four, fours)
            target[x + 2, i], target[x + 6, i] = _swap(c, g, four, fours)
            target[x + 3, i], target[x + 7, i] = _swap(d, h, four, fours)


def binned(codes: Array, rows: int, columns: int, summed: int = 1) -> Bytes:
    """Return the mean A-line of each box of so many. A box at the edge repeats its last line.

    Each value of ``codes`` is the sum of ``summed`` codes.
    """
    sums: Array = codes
    for axis, size in enumerate((rows, columns)):
        if size == 1:
            continue
        lines = np.moveaxis(sums, axis, 0)
        total = lines[::size].astype(np.uint16)
        for offset in range(1, size):
            part = lines[offset::size]
            total[: len(part)] += part
            total[len(part) :] += lines[-1]
        sums = np.moveaxis(total, 0, axis)
    count = rows * columns * summed
    return np.asarray((sums + count // 2) // count, np.uint8)
