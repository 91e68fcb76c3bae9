"""Arrays that stay on disk until they are sliced."""

import tempfile
import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from napari_octclf.core.arrays import Array, LazyArray
from napari_octclf.io.stored import GIB, byte_count, check_holds, check_unpacked, reading

MAX_IN_MEMORY_BYTES = GIB
_READ_BYTES = 2**24


def scratch(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Return an empty array: in memory, or in a temporary file if it is large."""
    if byte_count(shape, dtype) <= MAX_IN_MEMORY_BYTES:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        # Writing claims the space now. A full disk met later, through the map, ends the process.
        for _ in range(0, byte_count(shape, dtype), _READ_BYTES):
            file.write(bytes(_READ_BYTES))
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))


def mapped(
    path: Path,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    offset: int = 0,
    order: Literal["C", "F"] = "C",
) -> Array:
    """Map part of a file as a read-only array."""
    check_holds(path, offset + byte_count(shape, dtype), path.stat().st_size)
    return np.asarray(np.memmap(path, dtype, "r", offset, shape, order))


def streamed(path: Path, stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Read an array from a stream that cannot be mapped, such as a compressed one."""
    array = scratch(shape, dtype)
    target = array.reshape(-1).view(np.uint8)
    for start in range(0, target.size, _READ_BYTES):
        wanted = min(_READ_BYTES, target.size - start)
        piece = stream.read(wanted)
        if len(piece) < wanted:
            check_holds(path, target.size, start + len(piece))
        target[start : start + wanted] = np.frombuffer(piece, np.uint8)
    return array


def full_key(key: Any, ndim: int) -> tuple[Any, ...]:
    """Return an index with one entry for each axis."""
    parts = key if isinstance(key, tuple) else (key,)
    gap = next((at for at, part in enumerate(parts) if part is Ellipsis), len(parts))
    before, after = parts[:gap], parts[gap + 1 :]
    return (*before, *[slice(None)] * (ndim - len(before) - len(after)), *after)


class Packed:
    """An array that can only be unpacked whole, which is done when it is first needed."""

    def __init__(
        self, path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], unpack: Callable[[], Array]
    ) -> None:
        check_unpacked(path, byte_count(shape, dtype))
        self.shape, self.dtype = shape, dtype
        self._path, self._unpack = path, unpack

    @cached_property
    def whole(self) -> Array:
        with reading(self._path):
            return self._unpack().reshape(self.shape)

    def __getitem__(self, key: Any) -> Any:
        return self.whole[key]


class Pages:
    """A stack whose pages are decoded one at a time. ``read_page`` runs on one thread at once."""

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], read_page: Callable[[int], Array]
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self.chunks = (1, *shape[1:])
        self._read_page = read_page
        self._lock = threading.Lock()

    def __getitem__(self, key: Any) -> Any:
        first, *rest = full_key(key, len(self.shape))
        numbers = np.arange(self.shape[0])[first]
        part = np.broadcast_to(0, self.shape[1:])[tuple(rest)].shape
        pages = np.empty((numbers.size, *part), self.dtype)
        for at, number in enumerate(numbers.flat):
            with self._lock:
                pages[at] = self._read_page(int(number)).reshape(self.shape[1:])[tuple(rest)]
        return pages.reshape((*numbers.shape, *part))


class Permuted:
    """An array on disk with its axes in another order. Axes that are left out have length one."""

    def __init__(self, source: LazyArray, order: Sequence[int]) -> None:
        self._source, self._order = source, order
        self.shape = tuple(source.shape[axis] for axis in order)
        self.dtype = source.dtype
        self.chunks = tuple(chunks_of(source)[axis] for axis in order)

    def __getitem__(self, key: Any) -> Any:
        parts = dict(zip(self._order, full_key(key, len(self.shape)), strict=True))
        values = self._source[tuple(parts.get(axis, 0) for axis in range(len(self._source.shape)))]
        left = [axis for axis, part in parts.items() if isinstance(part, slice)]
        return np.transpose(values, [sorted(left).index(axis) for axis in left])


def chunks_of(array: LazyArray) -> tuple[int, ...]:
    """Return the shape of the smallest piece that an array can read."""
    return tuple(getattr(array, "chunks", None) or (1,) * len(array.shape))
