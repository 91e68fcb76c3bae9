"""Runs of samples along A-lines, cut out of a volume in any memory order, and reduced."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from napari_octclf.core.arrays import Array, Bytes, Floats, Ints
from napari_octclf.core.kernels import kernel

Word = np.uint64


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
