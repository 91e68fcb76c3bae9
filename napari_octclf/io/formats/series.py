"""A folder of numbered slices, one to a file."""

import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import numpy as np
from natsort import natsorted

from napari_octclf.core.arrays import Array
from napari_octclf.core.description import ScanDescription
from napari_octclf.core.errors import OctclfError
from napari_octclf.io.axes import spatial_shape
from napari_octclf.io.formats.registry import files_of, open_stored
from napari_octclf.io.lazy import Pages
from napari_octclf.io.stored import StoredArray, reading, sized


def _slice_files(folder: Path) -> tuple[list[Path], list[Path]]:
    """Return the largest set of images named alike but for numbers, in order, and the others."""
    alike = defaultdict(list)
    for file in natsorted(files_of(folder).values(), key=lambda file: file.name.casefold()):
        if file.name != "DICOMDIR":
            alike[re.sub(r"\d+", "#", file.name.casefold())].append(file)
    slices = max(alike.values(), key=len, default=[])
    return slices, [file for files in alike.values() if files is not slices for file in files]


def read(path: Path, wanted: ScanDescription) -> StoredArray:
    files, others = _slice_files(path)
    if len(files) < 2:
        raise OctclfError(
            f"{path} holds no series of numbered images. Choose a folder with one file for each "
            "slice, or choose a file."
        )
    if len(others) >= len(files):
        raise _mixed(path, files[0], others[0])
    slices = [open_stored(file, ScanDescription()) for file in files]
    _check_alike(path, files, slices)
    first, positions = slices[0], [stored.position for stored in slices]
    numbers = [Decimal(position) for position in positions if position is not None]
    if len(set(numbers)) < len(files):
        numbers = _numbers(path, files)
    files = [file for _, file in sorted(zip(numbers, files, strict=True))]
    notes = [*first.notes, *_gaps(path, sorted(numbers))]
    if others:
        left_out = ", ".join(file.name for file in others[:5]) + ", …" * (len(others) > 5)
        notes.append(f"These images in {path.name} are not part of its series: {left_out}.")

    def read_slice(number: int) -> Array:
        # Opened afresh, so that decoded slices are not all kept.
        with reading(files[number]):
            return np.asarray(open_stored(files[number], ScanDescription()).data[...])

    axes = first.said.axes
    return StoredArray(
        Pages((len(files), *first.data.shape), first.data.dtype, read_slice),
        (None, *first.steps_um),
        first.said.but(axes=f"y{axes}" if axes in ("zx", "xz") else None, array=None),
        colour=len(first.data.shape) > 2,
        notes=tuple(notes),
        z_in_tissue=first.z_in_tissue,
    )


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
    whole, decimal = (
        list(zip(*(map(Decimal, re.findall(number, file.name)) for file in files), strict=True))
        for number in (r"\d+", r"\d+\.\d+")
    )
    counters = [column for column in (*whole, *decimal) if len(set(column)) == len(files)]
    if not counters:
        raise _mixed(path, files[0], files[-1])
    counter = min(counters, key=lambda c: ((max(c) - min(c)) / _step(c), _step(c)))
    # The files are in natural order. A plain count overrules that, and a clock's seconds do not.
    plain = max(counter) - min(counter) < len(files) * 11 // 10
    if list(counter) != sorted(counter) and counter not in decimal and not plain:
        raise OctclfError(
            f"The names in {path}, such as {files[0].name}, do not show the order of the slices. "
            "Number them 1, 2, 3 and so on."
        )
    return list(counter)


def _step(numbers: Sequence[Decimal]) -> Decimal:
    return min(after - before for before, after in pairwise(sorted(numbers)))


def _gaps(path: Path, numbers: Sequence[Decimal]) -> list[str]:
    step = _step(numbers)
    gaps = [f"{a} and {b}" for a, b in pairwise(numbers) if b - a >= 2 * step]
    if not gaps:
        return []
    return [
        f"{path.name} has a gap: slices are missing between numbers {', '.join(gaps[:8])}"
        f"{', and more' * (len(gaps) > 8)}. The rest were joined, so distances across a gap "
        "are too short."
    ]
