"""NIfTI-1 and NIfTI-2 files, whose axes are (x, y, z)."""

import gzip
from pathlib import Path
from typing import IO, Any, cast

import nibabel
import numpy as np

from napari_octclf.core.arrays import Array, LazyArray
from napari_octclf.core.description import ScanDescription
from napari_octclf.io.lazy import Packed, Pages, Permuted, mapped, streamed
from napari_octclf.io.stored import StoredArray, byte_count, check_holds, length_um

# Deflate cannot pack tighter than this.
_BEST_PACKING = 1040


def read(path: Path, wanted: ScanDescription) -> StoredArray:
    image: Any = nibabel.load(path)
    proxy, header = image.dataobj, image.header
    shape, dtype = tuple(map(int, proxy.shape)), proxy.dtype

    def unpack() -> Array:
        with gzip.open(path) as stream:
            stream.seek(proxy.offset)
            values = streamed(path, cast(IO[bytes], stream), shape[::-1], dtype).T
            # Reading to the end makes gzip compare its checksum.
            stream.read(1)
        return values

    data: LazyArray
    if path.suffix.lower() == ".gz":
        check_holds(path, byte_count(shape, dtype), _BEST_PACKING * path.stat().st_size)
        data = Packed(path, shape, dtype, unpack)
    else:
        data = mapped(path, shape, dtype, proxy.offset, "F")
    if (proxy.slope, proxy.inter) != (1, 0):
        data = _rescaled(data, proxy.slope, proxy.inter)
    unit = header.get_xyzt_units()[0]
    steps = tuple(length_um(zoom, unit) for zoom in header.get_zooms()[:3])
    notes = () if any(steps) else (f"{path.name} gives no unit, so its pixel sizes were not used.",)
    said = ScanDescription(axes="xyz" if len(shape) > 2 else None)
    return StoredArray(data, steps, said, notes=notes, z_is_nominal=True)


def _rescaled(data: LazyArray, slope: float, intercept: float) -> LazyArray:
    """Apply the file's scaling, one plane of the slowest axis at a time."""
    planes = Pages(
        data.shape[::-1],
        np.dtype(np.float32),
        lambda at: data[..., at].T * float(slope) + intercept,
    )
    return Permuted(planes, range(len(data.shape))[::-1])
