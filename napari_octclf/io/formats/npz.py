"""NumPy's NPZ archives."""

from pathlib import Path
from zipfile import ZipFile

from napari_octclf.core.arrays import Array
from napari_octclf.core.description import ScanDescription
from napari_octclf.io.formats.npy import Header, read_header, refuse_pickle
from napari_octclf.io.lazy import Packed, streamed
from napari_octclf.io.stored import (
    StoredArray,
    byte_count,
    check_archive,
    check_holds,
    choose_array,
)


def read(path: Path, wanted: ScanDescription) -> StoredArray:
    with ZipFile(path) as archive:
        check_archive(path, archive)
        headers = _headers(archive)
        shapes = {name: h.shape for name, h in headers.items() if h.dtype.kind in "buifc"}
        for name, header in headers.items():
            # Pickled notes beside the scan do no harm, as they are never loaded.
            if name == wanted.array or not any(len(shape) > 1 for shape in shapes.values()):
                refuse_pickle(path, header)
        name = choose_array(path, shapes, wanted.array)
        header, member = headers[name], archive.getinfo(f"{name}.npy")
    check_holds(path, header.size_bytes + byte_count(header.shape, header.dtype), member.file_size)

    def unpack() -> Array:
        with ZipFile(path) as archive, archive.open(member) as stream:
            read_header(stream)
            if header.fortran:
                return streamed(path, stream, header.shape[::-1], header.dtype).T
            return streamed(path, stream, header.shape, header.dtype)

    data = Packed(path, header.shape, header.dtype, unpack)
    return StoredArray(data, said=ScanDescription(array=name), colour=None)


def _headers(archive: ZipFile) -> dict[str, Header]:
    headers = {}
    for name in archive.namelist():
        if name.endswith(".npy"):
            with archive.open(name) as stream:
                headers[name.removesuffix(".npy")] = read_header(stream)
    return headers
