"""Computed arrays on disk, by content key. Any of it may be deleted or damaged at any time."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from pydantic import Field

from napari_octclf import __version__
from napari_octclf.core.arrays import Array
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.files import overwriting
from napari_octclf.core.records import Record, content_key

GIB = 2**30
# A study may be made in a folder that has a "cache" of the user's own, whose files must stay.
_ENTRY = f"*{'[0-9a-f]' * 32}.npz"
# Listing the folder after every entry would be slow, so the limit may be passed by this share.
_SLACK = 0.02

# How many bytes this process may still write to each cache before it looks at the limit again.
_allowance: dict[Path, float] = {}


class CacheLimit(Record):
    """The preference, kept under the name ``cache``, of how large a study's cache may grow."""

    gib: float = Field(20, ge=0.1, le=100_000, title="Size limit (GB)")


@dataclass(frozen=True)
class ArrayCache:
    """An ``ArrayStore`` in a folder that several processes may share.

    Each array is an NPZ file, whose checksum shows damage. An entry that cannot be read is computed
    again, and one that cannot be written is simply not kept. It trims itself to ``limit``.
    """

    folder: Path
    scope: str = __version__
    limit: CacheLimit = field(default_factory=CacheLimit)

    def scoped(self, *values: object) -> "ArrayCache":
        """Return the part of the cache whose entries also depend on these values."""
        return replace(self, scope=content_key(self.scope, *values))

    def _path(self, key: str) -> Path:
        return self.folder / f"{content_key(self.scope, key)}.npz"

    def get(self, key: str) -> Array | None:
        path = self._path(key)
        try:
            with ZipFile(path) as archive, archive.open("array.npy") as stream:
                array: Array = np.lib.format.read_array(stream)
                # The checksum is compared at the end, which a damaged header would stop short of.
                stream.read()
        except Exception:  # noqa: BLE001  A damaged header raises whatever Python's parser does.
            return None
        with suppress(OSError):
            os.utime(path)
        return array

    def put(self, key: str, array: Array) -> None:
        with suppress(OctclfError), overwriting(self._path(key)) as draft:
            np.savez(draft, array=array)
        _allowance[self.folder] = _allowance.get(self.folder, 0) - array.nbytes
        if _allowance[self.folder] < 0:
            _allowance[self.folder] = _SLACK * self.limit.gib * GIB
            self.trim()

    def fetch(self, key: str, compute: Callable[[], Array]) -> Array:
        array = self.get(key)
        if array is None:
            array = compute()
            self.put(key, array)
        return array

    def _entries(self) -> list[tuple[float, int, Path]]:
        entries = []
        for path in self.folder.glob(_ENTRY):
            with suppress(OSError):
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
        return entries

    def size_bytes(self) -> int:
        return sum(size for _, size, _ in self._entries())

    def trim(self, limit_bytes: float | None = None) -> None:
        """Delete the entries that were used longest ago, until the rest fit. 0 clears the cache."""
        limit_bytes = self.limit.gib * GIB if limit_bytes is None else limit_bytes
        kept = 0
        for _, size, path in sorted(self._entries(), reverse=True):
            kept += size
            if kept > limit_bytes or limit_bytes == 0:
                with suppress(OSError):
                    path.unlink()
