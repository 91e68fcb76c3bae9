"""Thorlabs ThorImage ``.oct`` files, processed or spectral."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from napari_octclf.core.arrays import LazyArray
from napari_octclf.core.description import ScanDescription
from napari_octclf.core.errors import OctclfError
from napari_octclf.io.formats.thorlabs_header import Container, Header, number
from napari_octclf.io.stored import StoredArray, WhichArrayError, damaged, length_um

SPECTRA = "Spectral"
_INTENSITY = "intensity.data"
_FLOAT = np.dtype("<f4")


def read(path: Path, wanted: ScanDescription) -> StoredArray:
    container = Container(path)
    header = Header.of(container)
    processed = _INTENSITY in header.files or _INTENSITY in container
    choice = (wanted.array or ("Intensity" if processed else SPECTRA)).capitalize()
    data: LazyArray
    if choice == SPECTRA:
        # Reconstruction is slow to import, and most files are processed.
        from napari_octclf.io.formats.thorlabs_spectra import reconstructed

        data = reconstructed(container, header)
        notes = [f"{path.name} was reconstructed from its spectra, without dispersion correction."]
    elif choice == "Intensity":
        data, notes = _intensity(container, header)
    else:
        raise WhichArrayError(
            f"{path} has no array '{wanted.array}'. Choose Intensity or {SPECTRA}."
        )
    index = header.number("Acquisition/RefractiveIndex") or 1.0
    if not 1 <= index <= 3:
        raise OctclfError(f"{path} gives a refractive index of {index:g}. Export it again.")
    entry = header.files.get(_INTENSITY, {})
    depth_um, depth_notes = _depth_step(path, header, entry, index)
    across = [_lateral_step(header, entry, a, n) for a, n in zip("YX", data.shape, strict=False)]
    if header.text(".//FreeformScanPatternIsActive").lower() == "true":
        across = [None, None]
        notes.append(f"{path.name} was scanned along a free path, so it has no x or y spacing.")
    said = ScanDescription(axes="yxz", refractive_index=index, scale="db", modality="oct")
    return StoredArray(data, (*across, depth_um), said, notes=(*notes, *depth_notes))


def _size(header: Header, entry: Mapping[str, str], axis: str) -> int:
    return int(number(entry.get(f"Size{axis}")) or header.number(f"Image/SizePixel/Size{axis}"))


def _intensity(container: Container, header: Header) -> tuple[LazyArray, list[str]]:
    entry = header.files.get(_INTENSITY, {})
    y, x, z = (_size(header, entry, axis) for axis in "YXZ")
    if min(x, z) < 1 or y < 0:
        raise damaged(container.path, "its header gives no size")
    held, spare = divmod(container.size_bytes(_INTENSITY), x * z * _FLOAT.itemsize)
    y = max(y, 1)
    if held >= y and spare:
        raise damaged(container.path, f"its data are no whole number of B-scans of {x} × {z}")
    notes = [f"{container.path.name} holds {held} B-scans, though its header says {y}."]
    return container.array(_INTENSITY, (max(y, held), x, z), _FLOAT), notes if held > y else []


def _image_step_um(header: Header, axis: str) -> float | None:
    pixels = header.number(f"Image/SizePixel/Size{axis}")
    over_all = header.number(f"Image/SizeReal/Size{axis}") / pixels if pixels else 0
    return length_um(header.number(f"Image/PixelSpacing/Size{axis}") or over_all, "mm")


def _lateral_step(header: Header, entry: Mapping[str, str], axis: str, size: int) -> float | None:
    if size == 1:
        return None
    return length_um(number(entry.get(f"Range{axis}")) / size, "mm") or _image_step_um(header, axis)


def _depth_step(
    path: Path, header: Header, entry: Mapping[str, str], index: float
) -> tuple[float | None, list[str]]:
    """Return the optical path of a sample.

    ``RangeZ`` is known to be divided by the index. Whether the ``Image`` element's values are is
    not known, so they decide only where the index is 1.
    """
    ranged = length_um(number(entry.get("RangeZ")) * index / (_size(header, entry, "Z") or 1), "mm")
    other = _image_step_um(header, "Z")
    if other is None or (ranged is None and index == 1):
        return ranged or other, []
    if ranged is None:
        return None, [
            f"{path.name} gives {other:.4g} µm per depth sample and an index of {index:g}. The z "
            f"spacing is {other:.4g} µm if that is in air, and {other * index:.4g} µm if it is in "
            "tissue. Give the one that matches the scanner's data sheet."
        ]
    if any(math.isclose(ranged, step, rel_tol=0.01) for step in (other, other * index)):
        return ranged, []
    return ranged, [
        f"{path.name} disagrees with itself on the z spacing. Its depth range gives {ranged:.4g} "
        f"µm in air, which was used. Its pixel spacing gives {other:.4g} µm, or "
        f"{other * index:.4g} µm if that is in tissue."
    ]
