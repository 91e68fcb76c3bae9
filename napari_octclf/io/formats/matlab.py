"""MAT files up to version 7. Version 7.3 is HDF5."""

import struct
import zlib
from pathlib import Path

import numpy as np
import scipy.io

from napari_octclf.core.description import ScanDescription
from napari_octclf.core.errors import OctclfError
from napari_octclf.io.stored import StoredArray, byte_count, check_unpacked, choose_array, damaged

_NUMBER_CLASSES = {
    "double": "float64",
    "single": "float32",
    "logical": "uint8",
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
_NUMBER_TAGS = (1, 2, 3, 4, 5, 6, 7, 9, 12, 13)
_COMPRESSED_TAG, _COMPLEX_FLAG = 15, 0x800
_FILE_HEADER_BYTES, _VARIABLE_HEADER_BYTES = 128, 4096


def read(path: Path, wanted: ScanDescription) -> StoredArray:
    with path.open("rb") as file:
        variables = scipy.io.whosmat(file)
        listed = {name: (shape, kind) for name, shape, kind in variables}
        shapes = {name: shape for name, (shape, kind) in listed.items() if kind in _NUMBER_CLASSES}
        nested = [name for name, (_, kind) in listed.items() if kind in ("struct", "cell")]
        if nested and not any(sum(n > 1 for n in shape) > 1 for shape in shapes.values()):
            raise OctclfError(
                f"{path} keeps its data inside the struct or cell '{nested[0]}'. Save the scan "
                "as a variable of its own, or save with -v7.3."
            )
        name = choose_array(path, shapes, wanted.array)
        dtype = np.dtype(_NUMBER_CLASSES[listed[name][1]])
        check_unpacked(path, byte_count(shapes[name], dtype))
        position = [variable[0] for variable in variables].index(name)
        _check_tags(path, position, byte_count(shapes[name], dtype))
        array = scipy.io.loadmat(file, variable_names=[name])[name]
    # MATLAB stores whole numbers of class double in a smaller type.
    data = array if array.dtype.kind == "c" else array.astype(dtype, copy=False)
    return StoredArray(data, said=ScanDescription(array=name), colour=None)


def _check_tags(path: Path, position: int, size_bytes: int) -> None:
    """Check a variable's type codes, since an unknown one makes SciPy end the process."""
    content = np.memmap(path, np.uint8, "r").data
    tag = struct.Struct("<II" if bytes(content[126:128]) == b"IM" else ">II")
    end = _FILE_HEADER_BYTES
    for _ in range(position + 1):
        kind, length = tag.unpack_from(content, end)
        start, end = end, end + tag.size + length

    def beginning(count: int) -> bytes | memoryview:
        if kind != _COMPRESSED_TAG:
            return content[start:end]
        return zlib.decompressobj().decompress(content[start + tag.size : end], count)

    variable = beginning(_VARIABLE_HEADER_BYTES)
    is_complex = bool(tag.unpack_from(variable, 16)[0] & _COMPLEX_FLAG)
    if is_complex:
        variable = beginning(_VARIABLE_HEADER_BYTES + size_bytes)
    # After the flags come the size, the name, the real part and perhaps the imaginary part.
    at = 24
    for part in range(3 + is_complex):
        code, length = tag.unpack_from(variable, at)
        if part >= 2 and code & 0xFFFF not in _NUMBER_TAGS:
            raise damaged(path, "the type of its values is unknown")
        # Up to four bytes fit inside their tag, whose upper half then holds their count.
        at += tag.size + (0 if code >> 16 else -(-length // 8) * 8)
