"""Reading a scan of any supported format, and settling its axes and spacing."""

import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_octclf.core.arrays import Array, LazyArray
from napari_octclf.core.errors import MissingInfoError, OctclfError
from napari_octclf.core.parallel import blocks
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.scan import Scan, ScanDescription, ScanKind, Spacing
from napari_octclf.io.colour import as_measured, to_grey, true_colour
from napari_octclf.io.formats.registry import open_stored
from napari_octclf.io.lazy import (
    MAX_IN_MEMORY_BYTES,
    Packed,
    Permuted,
    chunks_of,
    full_key,
    scratch,
)
from napari_octclf.io.stored import (
    StoredArray,
    byte_count,
    length_um,
    reading,
    sized,
    spatial_shape,
)

_SMALL_BYTES = 2**24
_RECENT_BYTES = 2**27
_CACHE_LINE_BYTES = 64
_BLOCK_BSCANS = 8
# With chunks thicker than this, reading block by block would decode each chunk many times.
_MAX_CHUNK_BSCANS = 128


def working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the type in which a file's values are handed on: one that kernels compile for."""
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    if dtype.kind == "c" or (dtype.kind, dtype.itemsize) == ("f", 2):
        return np.dtype(np.float32)
    return dtype.newbyteorder("=")


def plain_values(values: Any, colour: bool) -> Array:
    """Return some of a file's values as real, grey numbers in this machine's byte order."""
    array = np.asarray(values)
    dtype = working_dtype(array.dtype)
    array = (np.abs(array) if array.dtype.kind == "c" else array).astype(dtype, copy=False)
    return to_grey(array) if colour else array


def reorder(view: Array, into: Array) -> Array:
    """Copy a 3-D view into an array whose last axis is its fastest, and return that array.

    Scans have sides that are powers of two, so a plain transposing copy keeps hitting the same few
    cache lines. Passing each plane through a buffer with padded rows is several times as fast.
    """
    fastest = min(range(3), key=lambda axis: (view.shape[axis] == 1, abs(view.strides[axis])))
    if fastest == 2:
        into[...] = view
        return into
    rows, columns = view.shape[2], view.shape[fastest]
    lines = -(-columns * view.itemsize // _CACHE_LINE_BYTES) | 1
    buffer = np.empty((rows, lines * _CACHE_LINE_BYTES // view.itemsize), view.dtype)[:, :columns]
    planes = (np.moveaxis(array, 1 - fastest, 0) for array in (view, into))
    for source, target in zip(*planes, strict=True):
        buffer[...] = source.T
        target[...] = buffer.T
    return into


def in_program_order(path: Path, data: LazyArray, axes: str, progress: Progress) -> LazyArray:
    """Return a volume with these file axes, and perhaps colour after them, as (y, x, z)."""
    volume = Volume(path, data, axes)
    if isinstance(data, np.ndarray) and len(data.shape) == 3 and data.dtype == volume.dtype:
        view = data.transpose(volume.order)
        # A large stack of pictures is mapped faster as it lies than it can be reordered.
        if view.flags.c_contiguous or (axes[2] == "x" and data.nbytes > _SMALL_BYTES):
            return view
    thick = chunks_of(data)[axes.index("y")] > _MAX_CHUNK_BSCANS
    if thick or byte_count(volume.shape, volume.dtype) <= _SMALL_BYTES:
        return volume.unpacked(progress)
    return volume


class Volume:
    """A volume that is read B-scan by B-scan. If it fits in memory, each is read only once."""

    def __init__(self, path: Path, source: LazyArray, axes: str) -> None:
        self.order = tuple(axes.index(axis) for axis in "yxz")
        self.shape = tuple(source.shape[axis] for axis in self.order)
        self.dtype = working_dtype(source.dtype)
        self._path, self._source = path, source
        fits = byte_count(self.shape, self.dtype) <= MAX_IN_MEMORY_BYTES
        # The system gives memory only to the pages of an empty array that are written.
        self._kept = np.empty(self.shape, self.dtype) if fits else None
        self._step = chunks_of(source)[self.order[0]]
        # Where y is the file's fastest axis, a thin block would use little of each cache line.
        y_fastest = isinstance(source, np.ndarray) and np.argmin(source.strides) == self.order[0]
        self._step *= max(1, (_CACHE_LINE_BYTES if y_fastest else _BLOCK_BSCANS) // self._step)
        self._blocks = blocks(self.shape[0], self._step)
        self._locks = [threading.Lock() for _ in self._blocks]
        self._last: dict[int, Array] = {}
        self._loaded = np.zeros(len(self._blocks), bool)

    def _read(self, box: tuple[slice, ...], into: Array) -> Array:
        with reading(self._path):
            values = self._source[tuple(box[self.order.index(axis)] for axis in range(3))]
        return reorder(
            plain_values(values, len(self._source.shape) > 3).transpose(self.order), into
        )

    def _read_block(self, rows: slice) -> Array:
        block = np.empty((rows.stop - rows.start, *self.shape[1:]), self.dtype)
        return self._read((rows, slice(None), slice(None)), block)

    def unpacked(self, progress: Progress) -> Array:
        """Read all of it, in the order in which the file holds it."""
        whole = scratch(self.shape, self.dtype)
        slowest = self.order.index(0)
        step = chunks_of(self._source)[0]
        slabs = blocks(self.shape[slowest], step * max(1, 32 // step))
        for slab, _ in progress.steps(slabs, f"Reading {self._path.name}"):
            box = tuple(slab if axis == slowest else slice(None) for axis in range(3))
            self._read(box, whole[box])
        return whole

    def stop_keeping(self) -> None:
        """Keep nothing in memory, for work that has many volumes open. Call it before reading."""
        self._kept = None

    def __getitem__(self, key: Any) -> Any:
        parts = full_key(key, 3)
        if self._kept is None:
            return self._read_afresh(parts)
        for number in np.unique(np.arange(self.shape[0])[parts[0]] // self._step):
            with self._locks[number]:
                if not self._loaded[number]:
                    rows = self._blocks[number]
                    self._read((rows, slice(None), slice(None)), self._kept[rows])
                    self._loaded[number] = True
        return self._kept[parts]

    def _read_afresh(self, parts: tuple[Any, ...]) -> Any:
        box, within = zip(*map(_bounds, parts, self.shape), strict=True)
        shape = [len(range(length)[part]) for part, length in zip(box, self.shape, strict=True)]
        values = np.empty(shape, self.dtype)
        chunked = not isinstance(self._source, np.ndarray)
        if values.size and chunked and 2 * shape[1] > self.shape[1]:
            for at, row in enumerate(range(self.shape[0])[box[0]]):
                values[at] = self._recent(row // self._step)[row % self._step][box[1:]]
        elif values.size:
            self._read(box, values)
        return values[within]

    def _recent(self, number: int) -> Array:
        """Return a block. The last few are kept, as work goes in thinner slabs than chunks are."""
        with self._locks[number]:
            if (block := self._last.get(number)) is None:
                block = self._read_block(self._blocks[number])
                earlier = list(self._last.items())[::-1][: _RECENT_BYTES // block.nbytes]
                self._last = dict([*earlier[::-1], (number, block)])
        return block

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self[:], dtype, copy=copy)


def _bounds(part: Any, length: int) -> tuple[slice, Any]:
    """Split an index into a rising slice, which any library can read, and an index within it."""
    if isinstance(part, slice):
        span = range(length)[part]
        if span.step > 0:
            return slice(span.start, span.stop, span.step), slice(None)
    picked = np.arange(length)[part]
    low, high = (int(picked.min()), int(picked.max())) if picked.size else (0, -1)
    within = slice(None, None, part.step) if isinstance(part, slice) else picked - low
    return slice(low, high + 1), within


AS_THE_FILE_SAYS = ScanDescription()

_HOW = "(--axes, or the column 'axes')"
# In OCT, mean brightness changes along depth many times more than along the other axes.
_CLEAR_RATIO = 4.0
# No optical scan has pixels beyond these, in µm. They are placeholders, or in the wrong unit.
_FINEST_UM, _COARSEST_UM = 0.05, {"z": 200.0, "y": 1000.0, "x": 1000.0}


@dataclass(frozen=True, eq=False)
class Arranged:
    """A stored array whose axes are settled. ``data`` has ``axes``, and then perhaps colour."""

    data: LazyArray
    axes: str
    description: ScanDescription
    notes: tuple[str, ...]
    z_in_tissue: bool

    @property
    def shape(self) -> tuple[int, int, int]:
        """The scan's (y, x, z)."""
        y, x, z = (self.data.shape[self.axes.index(a)] if a in self.axes else 1 for a in "yxz")
        return (y, x, z)


def arrange(path: Path, stored: StoredArray, wanted: ScanDescription) -> Arranged:
    """Settle an array's axes from the user's word and the file's."""
    stated = wanted.axes or stored.said.axes
    shape = spatial_shape(stored, stated)
    if 1 in shape and len(shape) > len(stated or "yx"):
        stored = _squeezed(stored)
        shape = spatial_shape(stored, stated)
    axes, notes = (wanted.axes, ()) if wanted.axes else _unstated_axes(path, stored, shape, wanted)
    if len(shape) == 2 and len(axes) == 3 and axes[0] != "x":
        # A stack of one page is saved as a plain image.
        axes = axes[1:] if "x" in axes[1:] else axes
    if len(axes) != len(shape):
        raise MissingInfoError(
            f"{path} holds an array of {sized(shape)}, which the axes '{axes}' do not fit. "
            f"{_choices(shape)} {_HOW}.",
            ("axes",),
        )
    spacing, doubts = _spacing(path, stored, axes, wanted)
    description = wanted.over(stored.said.but(spacing=spacing)).but(axes=axes)
    if stored.gapped and getattr(description.spacing, axes[0]):
        raise OctclfError(
            f"{path} lacks so many slices that sizes measured across them would be too small. Put "
            "them back, or put each unbroken run in a folder of its own. If none is missing, "
            "number them 1, 2, 3 and so on."
        )
    if stored.data.dtype.kind in "fc" and wanted.db_range is not None:
        raise OctclfError(
            f"{path} holds floating-point values, which have no lowest and highest grey level for "
            "a dB range to belong to. Leave out the dB range (--db-range, or db_min and db_max) "
            "and give the scale of the values themselves, or export the scan as integers."
        )
    data, undone = stored.data, list[str]()
    with reading(path):
        _refuse_empty(path, data)
        # A volume that only unpacks whole is an array of numbers, and no export for display.
        if len(axes) == 2 or not isinstance(data, Packed):
            data, undone = as_measured(path, data, axes)
    own_step = description.refractive_index is None and description.spacing.z == spacing.z
    notes = (*stored.notes, *notes, *doubts, *undone)
    return Arranged(data, axes, description, notes, stored.z_in_tissue and own_step)


def _impossible(steps: dict[str, float | None]) -> dict[str, str]:
    return {
        axis: f"{axis} {step:g} µm"
        for axis, step in steps.items()
        if step and not _FINEST_UM <= step < _COARSEST_UM[axis]
    }


def wrong_unit(path: Path, given: Spacing) -> str | None:
    """Say why a spacing that the user gave cannot be in µm. B-scans may lie any way apart."""
    if not (wrong := _impossible({**dict(given), "y": min(given.y or 0, _FINEST_UM)})):
        return None
    return (
        f"The spacing given for {path.name}, {', '.join(wrong.values())}, is one that no optical "
        "scan has. If it is in mm or nm, state it in µm."
    )


def _spacing(
    path: Path, stored: StoredArray, axes: str, wanted: ScanDescription
) -> tuple[Spacing, list[str]]:
    """Return as much of the file's spacing as can be true, and notes on any that cannot."""
    steps = {**dict(stored.said.spacing), **dict(zip(axes, stored.steps_um, strict=False))}
    index = stored.said.refractive_index or wanted.refractive_index
    if stored.z_in_tissue and index and steps["z"]:
        steps["z"] = length_um(steps["z"] * index, "um")
    if wrong := wrong_unit(path, wanted.spacing):
        raise MissingInfoError(wrong, ("spacing",))
    given, stated, notes = dict(wanted.spacing), _impossible(steps), []
    if unknown := [text for axis, text in stated.items() if given[axis] is None]:
        notes.append(
            f"{path.name} claims a spacing of {', '.join(unknown)}, which no optical scan has: it "
            "is a placeholder, or in the wrong unit. It was not used. Give the true spacing."
        )
    return Spacing(**{**steps, **dict.fromkeys(stated)}), notes


def _refuse_empty(path: Path, data: LazyArray) -> None:
    if data.dtype.kind not in "fc" or np.isfinite(data[tuple(n // 2 for n in data.shape)]):
        return
    if not any(np.isfinite(data[page]).any() for page in range(data.shape[0])):
        raise OctclfError(
            f"{path} holds no measurements: none of its values is a number (all are NaN or "
            "infinite). Export or reconstruct it again."
        )


def _squeezed(stored: StoredArray) -> StoredArray:
    data = stored.data
    long_axes = [axis for axis, length in enumerate(data.shape) if length > 1]
    pairs = zip(stored.steps_um, data.shape, strict=False)
    return replace(
        stored,
        data=data.squeeze() if isinstance(data, np.ndarray) else Permuted(data, long_axes),
        steps_um=tuple(step for step, length in pairs if length > 1),
    )


def _choices(shape: tuple[int, ...]) -> str:
    if len(shape) == 2:
        return "Give zx for a B-scan or yx for an en-face image"
    if len(shape) == 3:
        return (
            "Give yzx for a stack of B-scans, zyx for a stack of en-face slices, or another order"
        )
    return "Save one channel and one time point, with two or three axes, and name those"


def _unstated_axes(
    path: Path, stored: StoredArray, shape: tuple[int, ...], wanted: ScanDescription
) -> tuple[str, tuple[str, ...]]:
    axes = stored.said.axes
    if axes is not None and not stored.z_is_nominal:
        return axes, ()
    if len(shape) == 2:
        if wanted.spacing.z is not None and wanted.spacing.y is None:
            return "zx", (f"{path.name} was read as a B-scan, as its z spacing was given.",)
        return "yx", (
            f"{path.name} was read as an en-face image. If it is a B-scan, give its axes as zx.",
        )
    if axes is None or len(shape) != 3:
        raise MissingInfoError(
            f"{path} holds an array of {sized(shape)} and does not say which axis is depth. "
            f"{_choices(shape)} {_HOW}.",
            ("axes",),
        )
    depth = likely_depth_axis(path, stored.data)
    if depth not in (None, axes.index("z")):
        raise MissingInfoError(
            f"{path} names its axes {axes}, but its brightness changes with another axis as it "
            f"would with depth. {_choices(shape)} {_HOW}.",
            ("axes",),
        )
    return axes, (
        f"{path.name} names its axes {axes}, and z was taken as depth. If its slices are "
        "B-scans, give its axes.",
    )


def likely_depth_axis(path: Path, data: LazyArray, sure: bool = True) -> int | None:
    """Return the axis of a volume along which brightness changes far the most, if there is one.

    Unless ``sure``, less is enough, as for a suggestion that a person will check.
    """
    steps = [
        max(1, length // count) for length, count in zip(data.shape, (12, 64, 64), strict=False)
    ]
    with reading(path):
        sample = plain_values(data[tuple(slice(None, None, s) for s in steps)], len(data.shape) > 3)
    values = np.nan_to_num(sample.astype(np.float64), posinf=0, neginf=0)
    values /= np.abs(values).max() or 1.0
    spreads = [_profile(values, axis).std() for axis in range(3)]
    second, first = np.argsort(spreads)[-2:]
    needed = max(_CLEAR_RATIO * spreads[second], 0.3 * values.std())
    clear = spreads[first] > (needed if sure else needed / 2.5)
    return int(first) if clear and min(data.shape[:3]) > 1 and data.shape[first] >= 32 else None


def _profile(values: Array, axis: int) -> Array:
    profile: Array = values.mean(tuple(other for other in range(3) if other != axis))
    return profile


def read_scan(
    path: Path | str, description: ScanDescription = AS_THE_FILE_SAYS, progress: Progress = SILENT
) -> Scan:
    """Read a scan, leaving a volume on disk where its format allows.

    Parameters
    ----------
    path
        A file, an OME-Zarr or unzipped Thorlabs folder, or a folder of numbered slices.
    description
        What the user says about the scan, which overrides what the file says.

    Raises
    ------
    MissingInfoError
        If nobody has said which array is the scan, or which axis of a volume is depth.
    """
    path = Path(path)
    return load(path, arrange(path, open_stored(path, description), description), progress)


def reread_scan(path: Path, description: ScanDescription, progress: Progress = SILENT) -> Scan:
    """Read a scan that a study holds, which format 1 let in with any gap."""
    stored = replace(open_stored(path, description), gapped=False)
    return load(path, arrange(path, stored, description), progress)


def load(path: Path, arranged: Arranged, progress: Progress = SILENT) -> Scan:
    """Turn an array whose axes are settled into a scan."""
    data, axes, notes = arranged.data, arranged.axes, arranged.notes
    if isinstance(data, Packed):
        progress.report(0, f"Unpacking {path.name}")
        data = data.whole
    has_colour = len(data.shape) > len(axes)
    kind = ScanKind.of(arranged.shape)
    if kind is ScanKind.VOLUME:
        volume = in_program_order(path, data, axes, progress)
        return Scan(volume, arranged.description, path.name, None, notes, arranged.z_in_tissue)
    with reading(path):
        values = plain_values(data[...], colour=False)
    if not has_colour:
        values = values[..., np.newaxis]
    if len(axes) == 2:
        values, axes = values[np.newaxis], ({*"yxz"} - {*axes}).pop() + axes
    values = values.transpose(*map(axes.index, "yxz"), 3)
    picture = values[:, :, 0] if kind is ScanKind.ENFACE else values[0].transpose(1, 0, 2)
    # A copy, so that a study of many small images does not hold a file open for each.
    grey = np.array(to_grey(values), order="C")
    return Scan(
        grey, arranged.description, path.name, true_colour(picture), notes, arranged.z_in_tissue
    )
