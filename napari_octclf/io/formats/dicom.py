"""DICOM images, with one frame or many."""

from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import pixel_dtype

from napari_octclf.core.arrays import Array, LazyArray
from napari_octclf.core.description import ScanDescription
from napari_octclf.core.errors import OctclfError
from napari_octclf.io.lazy import Pages, Permuted, mapped
from napari_octclf.io.stored import StoredArray, byte_count, check_holds, damaged, length_um

_OPHTHALMIC_TOMOGRAPHY = "1.2.840.10008.5.1.4.1.1.77.1.5.4"
_PIXEL_TAGS = (0x7FE00010, 0x7FE00008, 0x7FE00009)


def read(path: Path, wanted: ScanDescription) -> StoredArray:
    # Only pixels and geometry are taken: no name, date or identifier reaches the study.
    file = pydicom.dcmread(path, defer_size=1024)
    if file.get("Modality") == "SM":
        raise OctclfError(f"{path} is a whole slide, not a scan. Add it as a slide.")
    if file.get("PhotometricInterpretation") == "PALETTE COLOR":
        raise OctclfError(f"{path} holds palette colours. Export it as grey or RGB.")
    frames = int(file.get("NumberOfFrames") or 1)
    data = _frames(path, file, frames)
    steps, said, notes = _geometry(path, file)
    if frames == 1:
        data = Permuted(data, range(1, len(data.shape)))
        steps, said = steps[1:], said.but(axes=said.axes and said.axes[1:])
    number = file.get("InstanceNumber")
    position = None if number is None else int(number)
    return StoredArray(data, steps, said, file.SamplesPerPixel > 1, notes, position=position)


def _frames(path: Path, file: pydicom.FileDataset, frames: int) -> LazyArray:
    tag = next((tag for tag in _PIXEL_TAGS if tag in file), None)
    if tag is None:
        raise damaged(path, "it has no pixel data")
    syntax, dtype = (
        file.file_meta.TransferSyntaxUID,
        pixel_dtype(file, as_float=tag != _PIXEL_TAGS[0]),
    )
    samples = (file.SamplesPerPixel,) if file.SamplesPerPixel > 1 else ()
    shape = (frames, file.Rows, file.Columns, *samples)
    slope = float(_attribute(file, "PixelValueTransformationSequence", "RescaleSlope") or 1)
    shift = float(_attribute(file, "PixelValueTransformationSequence", "RescaleIntercept") or 0)
    if file.PhotometricInterpretation == "MONOCHROME1":
        slope, shift = -slope, slope * (2**file.BitsStored - 1) + shift
    rescaled = (slope, shift) != (1, 0)
    if not (syntax.is_compressed or syntax.is_deflated or samples) and file.BitsAllocated > 1:
        element: Any = file.get_item(tag, keep_deferred=True)
        check_holds(path, byte_count(shape, dtype), element.length)
        stored = mapped(path, shape, dtype, element.value_tell)
        if not rescaled and file.get("BitsStored", file.BitsAllocated) == file.BitsAllocated:
            return stored
    decoder = get_decoder(syntax)
    if not decoder.is_available:
        raise OctclfError(f"{path} is compressed as {syntax.name}. Export it without compression.")

    def decode(number: int) -> Array:
        frame: Array = decoder.as_array(file, index=number)[0]
        return frame * slope + shift if rescaled else frame

    return Pages(shape, np.dtype(np.float32) if rescaled else dtype, decode)


def _attribute(file: pydicom.Dataset, macro: str, name: str, frame: int = 0) -> Any:
    """Return an attribute from a frame's functional groups, the shared ones, or the file itself."""
    per_frame = file.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
    for group in (*per_frame, *file.get("SharedFunctionalGroupsSequence", [])):
        for item in group.get(macro, []):
            if item.get(name) is not None:
                return item.get(name)
    return file.get(name)


def _geometry(
    path: Path, file: pydicom.Dataset
) -> tuple[tuple[float | None, ...], ScanDescription, tuple[str, ...]]:
    """Return the (frame, row, column) steps, what else the file says, and notes."""
    index = float(file.get("EffectiveRefractiveIndex") or 0) or None
    if "ALinePixelSpacing" in file:
        applied = index if file.get("RefractiveIndexApplied") == "YES" else None
        depth = length_um(file.ALinePixelSpacing * (applied or 1), "mm")
        note = f"{path.name} is a catheter scan: its x is an angle, and has no spacing."
        said = ScanDescription(axes="yxz", refractive_index=index, modality="oct")
        return (None, None, depth), said, (note,)
    rows, columns = _attribute(file, "PixelMeasuresSequence", "PixelSpacing") or (None, None)
    steps = tuple(length_um(step, "mm") for step in (_frame_step_mm(file), rows, columns))
    if file.get("SOPClassUID") == _OPHTHALMIC_TOMOGRAPHY or file.get("Modality") == "OPT":
        return steps, ScanDescription(axes="yzx", modality="oct"), ()
    return steps, ScanDescription(), ()


def _frame_step_mm(file: pydicom.Dataset) -> float | None:
    places = [_attribute(file, "PlanePositionSequence", "ImagePositionPatient", n) for n in (0, 1)]
    apart = float(np.linalg.norm(np.subtract(*places))) if all(places) else None
    between, thickness = (
        _attribute(file, "PixelMeasuresSequence", name)
        for name in ("SpacingBetweenSlices", "SliceThickness")
    )
    step: float | None = between or apart or thickness
    return step
