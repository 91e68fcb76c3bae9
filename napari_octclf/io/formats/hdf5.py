"""HDF5 files, and MAT files of version 7.3."""

from pathlib import Path

import h5py
import numpy as np

from napari_octclf.core.arrays import LazyArray
from napari_octclf.core.description import ScanDescription
from napari_octclf.core.errors import OctclfError
from napari_octclf.io.lazy import Permuted, mapped
from napari_octclf.io.stored import StoredArray, choose_array, damaged, length_um


def read(path: Path, wanted: ScanDescription) -> StoredArray:
    # Locks fail on many network drives, and the file is only read.
    file = h5py.File(path, "r", locking=False)
    datasets = _datasets(file)
    shapes = {name: d.shape[:: -1 if _is_matlab(d) else 1] for name, d in datasets.items()}
    name = choose_array(path, shapes, wanted.array)
    dataset = datasets[name]
    data = _values(path, dataset)
    if _is_matlab(dataset):
        # HDF5 lists MATLAB's axes backwards. Turning them back gives every MAT version one order.
        backwards = range(dataset.ndim)[::-1]
        data = data.T if isinstance(data, np.ndarray) else Permuted(data, backwards)
    # The convention of Fiji's HDF5 plugin and of ilastik.
    sizes = np.ravel(dataset.attrs.get("element_size_um", ()))
    steps = tuple(length_um(size, "um") for size in sizes) if len(sizes) == dataset.ndim else ()
    return StoredArray(data, steps, ScanDescription(array=name), colour=None)


def _is_matlab(dataset: h5py.Dataset) -> bool:
    return bool("MATLAB_class" in dataset.attrs or _starts_as_matlab(dataset.file))


def _starts_as_matlab(file: h5py.File) -> bool:
    if not file.userblock_size:
        return False
    with Path(file.filename).open("rb") as stream:
        return stream.read(6) == b"MATLAB"


def _datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    found = {}

    def visit(name: str, item: object) -> None:
        numbers = isinstance(item, h5py.Dataset) and item.shape and item.dtype.kind in "buifc"
        if numbers and not name.startswith("#"):
            found[name] = item

    file.visititems(visit)
    return found


def _values(path: Path, dataset: h5py.Dataset) -> LazyArray:
    if dataset.external or dataset.is_virtual:
        raise OctclfError(
            f"{path} only points to data in other files. Save the array in a file of its own."
        )
    if dataset.size and not dataset.id.get_storage_size():
        raise damaged(path, f"no values were ever written to {dataset.name}")
    if dataset.chunks is None and (offset := dataset.id.get_offset()) is not None:
        return mapped(path, dataset.shape, dataset.dtype, offset)
    lazy: LazyArray = dataset
    return lazy
