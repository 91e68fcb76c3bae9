"""A folder of numbered slices, one to a file."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import numpy as np
from natsort import natsorted

from napari_octclf.core.arrays import Array
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.scan import ScanDescription
from napari_octclf.io.formats.registry import files_of, format_of, is_dicom, open_stored
from napari_octclf.io.lazy import Pages
from napari_octclf.io.stored import (
    StoredArray,
    least_step,
    reading,
    sized,
    spatial_shape,
    with_gaps,
)

# A number, with the dash or spaces before it.
_WHOLE = re.compile(r" *([-+−]?) *(\d+)")
_DECIMAL = re.compile(r" *([-+−]?) *(\d+(?:\.\d+)?)")


def _slice_files(folder: Path) -> tuple[list[Path], list[Path]]:
    """Return the largest set of images named alike but for numbers, in order, and the others."""
    alike = defaultdict(list)
    for file in natsorted(
        files_of(folder).values(), key=lambda f: f.name.casefold().replace(" ", "")
    ):
        if file.name != "DICOMDIR":
            alike[_DECIMAL.sub("#", file.name.casefold())].append(file)
    slices = max(alike.values(), key=len, default=[])
    return slices, [file for files in alike.values() if files is not slices for file in files]


def read(path: Path, wanted: ScanDescription) -> StoredArray:
    files, others = _slice_files(path)
    dicom = [file for file in (*files, *others) if is_dicom(file)]
    if len(dicom) > len(files) / 2:
        from napari_octclf.io.formats.dicom import read_series

        return replace(read_series(path, dicom, wanted), open_ended=True)
    if files and format_of(files[0]) == "tiff" and len(files_of(files[0])) >= len(files) > 1:
        # The files of one OME-TIFF, any of which names the others.
        return open_stored(files[0], wanted)
    if len(files) < 2:
        raise OctclfError(
            f"{path} holds no series of numbered images. Choose a folder with one file for each "
            "slice, or choose a file."
        )
    if len(others) >= len(files):
        raise _mixed(path, files[0], others[0])
    slices = [open_stored(file, ScanDescription()) for file in files]
    _check_alike(path, files, slices)
    first, numbers = slices[0], _numbers(path, files)
    files = [file for _, file in sorted(zip(numbers, files, strict=True))]
    notes = [*first.notes]
    if others:
        left_out = ", ".join(file.name for file in others[:5]) + ", …" * (len(others) > 5)
        notes.append(f"These images in {path.name} are not part of its series: {left_out}.")

    def read_slice(number: int) -> Array:
        # Opened afresh, so that decoded slices are not all kept.
        with reading(files[number]):
            return np.asarray(open_stored(files[number], ScanDescription()).data[...])

    axes = first.said.axes
    stored = StoredArray(
        Pages((len(files), *first.data.shape), first.data.dtype, read_slice),
        (None, *first.steps_um),
        first.said.but(axes=f"y{axes}" if axes in ("zx", "xz") else None, array=None),
        colour=len(first.data.shape) > 2,
        notes=tuple(notes),
        z_in_tissue=first.z_in_tissue,
        open_ended=True,
    )
    return with_gaps(stored, path, numbers)


def _mixed(path: Path, one: Path, another: Path) -> OctclfError:
    return OctclfError(
        f"{path} holds more than one series, such as {one.name} and {another.name}. Put each "
        "in a folder of its own."
    )


def _check_alike(path: Path, files: Sequence[Path], slices: Sequence[StoredArray]) -> None:
    first = slices[0].data
    if len(spatial_shape(slices[0])) != 2:
        raise OctclfError(f"{files[0]} is no single slice. Add the files of {path} one by one.")
    for file, stored in zip(files, slices, strict=True):
        data = stored.data
        if (data.shape, data.dtype) != (first.shape, first.dtype):
            raise OctclfError(
                f"{file} is {sized(data.shape)} of {data.dtype}, and {files[0].name} is "
                f"{sized(first.shape)} of {first.dtype}. Take out the files that are not slices "
                "of this volume."
            )


def _numbers(path: Path, files: Sequence[Path]) -> list[Decimal]:
    """Return the number in each name that counts the slices: the most evenly spaced one."""
    whole, decimal = _columns(files, _WHOLE), _columns(files, _DECIMAL)
    counters = [column for column in (*whole, *decimal) if len(set(column)) == len(files)]
    if not counters:
        raise _mixed(path, files[0], files[-1])
    counter = min(counters, key=lambda c: ((max(c) - min(c)) / least_step(c), least_step(c)))
    # The files are in natural order. A plain count overrules that, and a clock's seconds do not.
    plain = max(counter) - min(counter) < len(files) * 11 // 10
    is_position = counter not in whole or min(counter) < 0
    if counter != sorted(counter) and not (plain or is_position):
        raise OctclfError(
            f"The names in {path}, such as {files[0].name}, do not show the order of the slices. "
            "Number them 1, 2, 3 and so on."
        )
    return counter


def _columns(files: Sequence[Path], number: re.Pattern[str]) -> list[list[Decimal]]:
    """Return the first number of every name, the second, and so on."""
    found = [list(number.finditer(file.name)) for file in files]
    if len({len(matches) for matches in found}) > 1:
        return []
    columns = []
    for matches in zip(*found, strict=True):
        # A dash that follows a letter or digit in every name is a hyphen, as in "scan-1".
        hyphen = all(m[1] == "-" and m.string[: m.start(1)][-1:].isalnum() for m in matches)
        spaced = all(m.end(1) < m.start(2) for m in matches)
        signs = [-1 if m[1] in ("-", "−") and not (hyphen or spaced) else 1 for m in matches]
        columns.append([sign * Decimal(m[2]) for sign, m in zip(signs, matches, strict=True)])
    return columns
