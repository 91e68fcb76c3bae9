"""Which reader opens which file. Content decides, since extensions are often wrong."""

from importlib import import_module
from pathlib import Path

from napari_octclf.core.description import ScanDescription
from napari_octclf.core.errors import OctclfError
from napari_octclf.io.stored import (
    MAX_IMAGE_PIXELS,
    MAX_SCAN_BYTES,
    MAX_UNPACKED_BYTES,
    StoredArray,
    byte_count,
    check_unpacked,
    damaged,
    reading,
    sized,
)

IMAGE_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8", ".png", ".jpg", ".jpeg", ".bmp")
SLICE_SUFFIXES = (*IMAGE_SUFFIXES, ".dcm", ".dicom", ".npy")
BINARY_SUFFIXES = (".bin", ".raw", ".dat", ".data", ".img")
SCAN_SUFFIXES = (
    *SLICE_SUFFIXES,
    *(".npz", ".mat", ".h5", ".hdf5", ".hdf", ".nii", ".nii.gz", ".oct", ".zarr"),
    *BINARY_SUFFIXES,
)

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Noise keeps a real scan from being compressed by anything near this factor.
_MAX_PACKING = 50

# A module of this package, the place of a signature in the file, and the signatures.
_SIGNATURES = (
    ("dicom", 128, (b"DICM",)),
    ("tiff", 0, TIFF_STARTS),
    ("picture", 0, (b"\x89PNG", b"\xff\xd8\xff")),
    ("npy", 0, (b"\x93NUMPY",)),
    ("hdf5", 0, (b"\x89HDF", b"MATLAB 7.3")),
    ("matlab", 0, (b"MATLAB 5",)),
    ("nifti", 344, (b"n+1\0",)),
    ("nifti", 4, (b"n+2\0",)),
)
# Formats that have no signature, or share one.
_SUFFIXES = {
    ".oct": "thorlabs",
    ".npz": "npz",
    ".nii.gz": "nifti",
    ".bmp": "picture",
    ".h5": "hdf5",
    ".hdf5": "hdf5",
}


def open_stored(path: Path, wanted: ScanDescription) -> StoredArray:
    """Read a file's header and check it. Pixels are read when they are asked for."""
    with reading(path):
        name = "binary" if wanted.layout is not None and path.is_file() else format_of(path)
    # Only the library of this one format is imported.
    reader = import_module(f"{__package__}.{name}")
    with reading(path):
        stored: StoredArray = reader.read(path, wanted)
    _check(path, stored)
    return stored


def format_of(path: Path) -> str:
    """Return the name of the module that reads a file or folder."""
    if path.is_dir():
        return folder_format(path) or "series"
    if path.stat().st_size == 0:
        raise OctclfError(f"{path} is empty. Copy or export it again.")
    with path.open("rb") as file:
        head = file.read(352)
    for name, offset, signatures in _SIGNATURES:
        if head.startswith(signatures, offset):
            return name
    lower = path.name.lower()
    for suffix, name in _SUFFIXES.items():
        if lower.endswith(suffix):
            return name
    if lower.endswith(BINARY_SUFFIXES):
        return "binary"
    if lower.endswith(SCAN_SUFFIXES):
        raise damaged(path, f"it does not start as a {path.suffix} file does")
    raise OctclfError(
        f"{path} is not in a format that can be read as a scan. Export it as TIFF, PNG, NPY, MAT, "
        "HDF5, NIfTI or DICOM. If it is bare numbers without a header, give its layout."
    )


def folder_format(folder: Path) -> str | None:
    """Return the format of a folder that is a single file in all but name."""
    if any((folder / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray")):
        return "omezarr"
    return "thorlabs" if (folder / "Header.xml").is_file() else None


def is_stray(path: Path) -> bool:
    """Whether a file is one that operating systems and editors leave in folders."""
    name = path.name.lower()
    hidden = name.startswith((".", "~$")) and name not in (".zarray", ".zattrs", ".zgroup")
    return hidden or name in ("thumbs.db", "desktop.ini", "__macosx")


def files_of(path: Path) -> dict[str, Path]:
    """Return a file, or the files that make up a folder's scan, by their names within it."""
    if not path.is_dir():
        return {"": path}
    if folder_format(path):
        found = list(path.rglob("*"))
    else:
        # DICOM exports often have no extension.
        found = [f for f in path.iterdir() if f.suffix.lower() in (*SLICE_SUFFIXES, "")]
    kept = (file for file in found if file.is_file() and not is_stray(file))
    return dict(sorted((file.relative_to(path).as_posix(), file) for file in kept))


def _check(path: Path, stored: StoredArray) -> None:
    shape, dtype = stored.data.shape, stored.data.dtype
    if dtype.kind not in "buifc":
        raise OctclfError(
            f"{path} holds {dtype} values, not numbers. Choose another array or file."
        )
    long_axes = sorted(n for n in shape[: -1 if stored.colour else None] if n > 1)
    if 0 in shape or len(long_axes) < 2:
        raise OctclfError(
            f"{path} holds an array of {sized(shape) or 'one value'}, which is no image or "
            "volume. Choose another array or file."
        )
    if (
        byte_count(shape, dtype) > MAX_SCAN_BYTES
        or long_axes[-1] * long_axes[-2] > MAX_IMAGE_PIXELS
    ):
        raise OctclfError(
            f"{path} claims a size of {sized(shape)}. The limit for a scan is "
            f"{MAX_SCAN_BYTES // 2**30} GiB, and {MAX_IMAGE_PIXELS // 10**6} million pixels in one "
            "plane. If it is a slide, add it as a slide; otherwise export it in parts."
        )
    # A few kilobytes of HDF5 or Zarr can claim any amount of zeros.
    if byte_count(shape, dtype) > MAX_UNPACKED_BYTES:
        held = sum(file.stat().st_size for file in files_of(path).values())
        if byte_count(shape, dtype) > _MAX_PACKING * held:
            check_unpacked(path, byte_count(shape, dtype))
