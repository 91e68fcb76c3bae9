"""MAT files up to version 7. Version 7.3 is HDF5."""

from pathlib import Path

import numpy as np
import scipy.io

from napari_octclf.core.description import ScanDescription
from napari_octclf.core.errors import OctclfError
from napari_octclf.io.stored import StoredArray, byte_count, check_unpacked, choose_array

NUMBER_CLASSES = {
    "double": "float64",
    "single": "float32",
    "logical": "uint8",
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


def read(path: Path, wanted: ScanDescription) -> StoredArray:
    with path.open("rb") as file:
        listed = {name: (shape, kind) for name, shape, kind in scipy.io.whosmat(file)}
        shapes = {name: shape for name, (shape, kind) in listed.items() if kind in NUMBER_CLASSES}
        nested = [name for name, (_, kind) in listed.items() if kind in ("struct", "cell")]
        if nested and not any(sum(n > 1 for n in shape) > 1 for shape in shapes.values()):
            raise OctclfError(
                f"{path} keeps its data inside the struct or cell '{nested[0]}'. Save the scan "
                "as a variable of its own, or save with -v7.3."
            )
        name = choose_array(path, shapes, wanted.array)
        dtype = np.dtype(NUMBER_CLASSES[listed[name][1]])
        check_unpacked(path, byte_count(shapes[name], dtype))
        array = scipy.io.loadmat(file, variable_names=[name])[name]
    # MATLAB stores whole numbers of class double in a smaller type.
    data = array if array.dtype.kind == "c" else array.astype(dtype, copy=False)
    return StoredArray(data, said=ScanDescription(array=name), colour=None)
