"""NumPy's NPY files."""

from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from napari_octclf.core.description import ScanDescription
from napari_octclf.core.errors import OctclfError
from napari_octclf.io.lazy import mapped
from napari_octclf.io.stored import StoredArray


@dataclass(frozen=True)
class Header:
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype[Any]
    size_bytes: int


def read_header(stream: IO[bytes]) -> Header:
    """Read an array's header, and leave the stream at its first value."""
    first = np.lib.format.read_magic(stream) == (1, 0)
    parse = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = parse(stream)
    return Header(shape, fortran, dtype, stream.tell())


def refuse_pickle(path: Path, header: Header) -> None:
    if header.dtype.hasobject:
        raise OctclfError(
            f"{path} holds pickled Python objects, which are never loaded because they can run "
            "code. Save the scan as a plain array of numbers."
        )


def read(path: Path, wanted: ScanDescription) -> StoredArray:
    with path.open("rb") as file:
        header = read_header(file)
    refuse_pickle(path, header)

    return StoredArray(
        mapped(path, header.shape, header.dtype, header.size_bytes, "F" if header.fortran else "C"),
        colour=None,
    )
