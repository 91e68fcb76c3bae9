"""DICOM images: one file of one frame or many, or a series of files.

Only pixels and geometry are taken: no name, date or identifier reaches the study.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from natsort import natsorted
from pydicom import uid
from pydicom.encaps import get_frame
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import pixel_dtype

from napari_octclf.core.arrays import Array, LazyArray
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.scan import ScanDescription
from napari_octclf.io.lazy import Pages, Permuted, averaged, mapped, one_in_time
from napari_octclf.io.stored import (
    StoredArray,
    WhichArrayError,
    byte_count,
    check_holds,
    choose_part,
    length_um,
    reading,
    sized,
    with_gaps,
)

_PIXEL_TAGS = (0x7FE00010, 0x7FE00008, 0x7FE00009)
# pydicom has no decoder of its own for these, and imagecodecs has.
_OTHER_JPEG = (uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGExtended12Bit)
# Frames at their usual step may be off the stack's true length by this share.
_UNEVEN = 0.05
_INTRAVASCULAR = "1.2.840.10008.5.1.4.1.1.14."
_IN_TISSUE = (
    "DICOM gives depth in the tissue and not the refractive index that was used. Until an index "
    "is given, the z spacing is that depth; giving one leaves depths as they are."
)


@dataclass(frozen=True)
class _Slice:
    """One frame of one file."""

    file: Any
    index: int = 0

    def get(self, macro: str, name: str) -> Any:
        """Return an attribute from its functional groups, the shared ones, or the file itself."""
        own = self.file.get("PerFrameFunctionalGroupsSequence", [])[self.index : self.index + 1]
        for group in (*own, *self.file.get("SharedFunctionalGroupsSequence", [])):
            for item in group.get(macro, []):
                if item.get(name) is not None:
                    return item.get(name)
        return self.file.get(name)


def read(path: Path, wanted: ScanDescription) -> StoredArray:
    file = _open(path)
    if file.get("Modality") == "SM":
        raise OctclfError(f"{path} is a whole slide, not a scan. Add it as a slide.")
    data = _frames(path, file)
    return _scan(path, data, [_Slice(file, index) for index in range(data.shape[0])], wanted)


def _open(path: Path) -> Any:
    with reading(path):
        file = pydicom.dcmread(path, defer_size=1024, force=True)
    if "TransferSyntaxUID" not in file.file_meta:
        implicit = file.original_encoding[0]
        syntax = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        file.file_meta.TransferSyntaxUID = syntax
    return file


def one_series(
    folder: Path, paths: Sequence[Path], wanted: str | None
) -> tuple[list[Any], str | None]:
    """Return the files of a folder's only series, or of the one that the user chose by name."""
    found: dict[str, list[Any]] = defaultdict(list)
    for file in map(_open, natsorted(path for path in paths if path.name != "DICOMDIR")):
        found[str(file.get("SeriesInstanceUID", ""))].append(file)
    # Reports and the like come as series of their own.
    found = {key: files for key, files in found.items() if "Rows" in files[0]} or found
    if len(found) == 1:
        return next(iter(found.values())), None
    numbers = [str(files[0].get("SeriesNumber") or "") for files in found.values()]
    distinct = all(numbers) and len(set(numbers)) == len(found)
    names = [f"series {n}" for n in (numbers if distinct else range(1, len(found) + 1))]
    listed, shapes = [], {}
    for name, (series, files) in zip(names, found.items(), strict=True):
        if wanted in (name, name.removeprefix("series "), series):
            return files, name
        shapes[name] = (len(files), files[0].get("Rows", 0), files[0].get("Columns", 0))
        about = [files[0].get("SeriesDescription"), sized(shapes[name]), series]
        listed.append(f"{name} ({', '.join(filter(None, about))})")
    raise WhichArrayError(
        f"{folder} holds more than one DICOM series: {'; '.join(listed[:12])}. Put each in a "
        "folder of its own, or say which is the scan (--array, or the column 'array').",
        shapes,
    )


def read_series(folder: Path, paths: Sequence[Path], wanted: ScanDescription) -> StoredArray:
    """Read a folder that has one file for each frame."""
    files, name = one_series(folder, paths, wanted.array)
    numbers = [file.get("InstanceNumber") for file in files]
    numbered = None not in numbers and len(set(numbers)) == len(files)
    if numbered:
        files.sort(key=lambda file: int(file.InstanceNumber))
    slices = [_Slice(file) for file in files]
    placed = _places(slices)[0] is not None
    if not (numbered or placed) and any(Path(f.filename).name.count(".") > 3 for f in files):
        raise OctclfError(
            f"Neither the files in {folder} nor their names give the order of the slices. Export "
            "the series again, with instance numbers."
        )
    first = _frames(Path(files[0].filename), files[0])
    if len(files) == 1:
        stored = read(Path(files[0].filename), wanted)
        return replace(stored, said=stored.said.but(array=name or stored.said.array))
    for file in files:
        with reading(Path(file.filename)):
            frames = _frames(Path(file.filename), file)
        if frames.shape != (1, *first.shape[1:]):
            raise OctclfError(
                f"{file.filename} holds {sized(frames.shape)} values, so it is no slice of one "
                f"volume of {sized(first.shape[1:])}. Add the files of {folder} one by one."
            )

    def read_slice(number: int) -> Array:
        # Opened afresh, so that decoded slices are not all kept.
        path = Path(files[number].filename)
        with reading(path):
            return np.asarray(_frames(path, _open(path))[0])

    rescaled = any(_rescaling(one) != (1, 0) for one in slices)
    dtype = np.dtype(np.float32) if rescaled else first.dtype
    stored = _scan(folder, Pages((len(files), *first.shape[1:]), dtype, read_slice), slices, wanted)
    if numbered and not placed:
        stored = with_gaps(stored, folder, [Decimal(int(n)) for n in numbers])
    return replace(stored, said=stored.said.but(array=stored.said.array or name))


def _rescaling(one: _Slice) -> tuple[float, float]:
    slope = float(one.get("PixelValueTransformationSequence", "RescaleSlope") or 1)
    shift = float(one.get("PixelValueTransformationSequence", "RescaleIntercept") or 0)
    if one.file.PhotometricInterpretation == "MONOCHROME1":
        return -slope, slope * (2**one.file.BitsStored - 1) + shift
    return slope, shift


def _frames(path: Path, file: Any) -> LazyArray:
    """Return a file's (frame, row, column) values, with any colour last."""
    tag = next((tag for tag in _PIXEL_TAGS if tag in file), None)
    if tag is None:
        raise OctclfError(
            f"{path} holds no picture: it is cut short, or is a report or a maker's own raw data. "
            "Export the scan as a DICOM image."
        )
    syntax, model = file.file_meta.TransferSyntaxUID, file.PhotometricInterpretation
    dtype = pixel_dtype(file, as_float=tag != _PIXEL_TAGS[0])
    shape = (int(file.get("NumberOfFrames") or 1), file.Rows, file.Columns)
    colour = not model.startswith("MONOCHROME")
    scalings = [(1.0, 0.0) if colour else _rescaling(_Slice(file, n)) for n in range(shape[0])]
    rescaled = set(scalings) != {(1, 0)}
    if not (syntax.is_compressed or syntax.is_deflated) and file.BitsAllocated > 1:
        element = file.get_item(tag, keep_deferred=True)
        check_holds(path, element.value_tell + element.length, path.stat().st_size)
        if "RGB" in model and element.length == 4 * np.prod(shape):
            # Eight bits of each colour, and a spare byte.
            quads = mapped(path, (*shape, 4), np.dtype(np.uint8), element.value_tell)
            return quads[..., 1:] if model == "ARGB" else quads[..., :3]
        check_holds(path, byte_count(shape, dtype), element.length)
        if not (colour or rescaled) and file.get("BitsStored") in (None, file.BitsAllocated):
            return mapped(path, shape, dtype, element.value_tell)
    decoder = _decoder(path, file)

    def decode(number: int) -> Array:
        frame: Array = decoder(number)
        if model == "PALETTE COLOR":
            rgb = apply_color_lut(frame, file)[..., :3]
            return rgb >> 8 if rgb.max() > 255 else rgb
        return frame * scalings[number][0] + scalings[number][1] if rescaled else frame

    dtype = np.dtype(np.uint8 if model == "PALETTE COLOR" else np.float32 if rescaled else dtype)
    return Pages((*shape, 3) if colour else shape, dtype, decode)


def _decoder(path: Path, file: Any) -> Any:
    """Return the function from a frame's number to its stored values."""
    syntax = file.file_meta.TransferSyntaxUID
    if syntax not in (*uid.JPEGLSTransferSyntaxes, *_OTHER_JPEG):
        if syntax in uid.MPEGTransferSyntaxes or not get_decoder(syntax).is_available:
            raise OctclfError(f"{path} is compressed as {syntax.name}. Export it uncompressed.")
        return lambda number: get_decoder(syntax).as_array(file, index=number)[0]
    import imagecodecs

    unpack = imagecodecs.jpeg_decode if syntax in _OTHER_JPEG else imagecodecs.jpegls_decode

    def decode(number: int) -> Array:
        count = int(file.get("NumberOfFrames") or 1)
        values: Array = unpack(get_frame(file.PixelData, number, number_of_frames=count))
        sign = file.PixelRepresentation << (file.BitsStored - 1)
        return (values.astype(np.int32) ^ sign) - sign if sign else values

    return decode


def _scan(
    path: Path, data: LazyArray, slices: Sequence[_Slice], wanted: ScanDescription
) -> StoredArray:
    file = slices[0].file
    index = float(file.get("EffectiveRefractiveIndex") or 0) or None
    applied, kind = file.get("RefractiveIndexApplied"), str(file.get("SOPClassUID"))
    if (
        "ALinePixelSpacing" in file
        or kind.startswith(_INTRAVASCULAR)
        or file.get("Modality") == "IVOCT"
    ):
        stored = _catheter(path, data, slices)
    else:
        stored = _in_order(path, data, slices, wanted)
        if kind == uid.OphthalmicTomographyImageStorage or file.get("Modality") == "OPT":
            stored = replace(stored, said=stored.said.but(axes="yzx", modality="oct"))
            # Its pixel spacing is a distance in the eye.
            applied = applied or "YES"
    stored = replace(
        stored,
        said=stored.said.but(refractive_index=index),
        colour=len(data.shape) > 3,
        z_in_tissue=applied == "YES",
    )
    if stored.z_in_tissue and any(stored.steps_um) and not index:
        stored = replace(stored, notes=(*stored.notes, _IN_TISSUE))
    if stored.data.shape[0] > 1:
        return stored
    axes = stored.said.axes
    return replace(
        stored,
        data=Permuted(stored.data, range(1, len(data.shape))),
        steps_um=stored.steps_um[1:],
        said=stored.said.but(axes=axes and axes[1:]),
    )


def _catheter(path: Path, data: LazyArray, slices: Sequence[_Slice]) -> StoredArray:
    """Read polar frames, which have an A-line in each row."""
    file, content = slices[0].file, "IntravascularOCTFrameContentSequence"
    shown = file.get("SOPClassUID") == f"{_INTRAVASCULAR}1"
    if shown or file.get("PresentationIntentType") == "FOR PRESENTATION":
        raise OctclfError(
            f"{path} holds an intravascular scan as round cross-sections, in which depth runs "
            "outwards along no one axis. Export its polar frames ('for processing')."
        )
    lines = data.shape[1] - max(int(s.get(content, "NumberOfPaddedALines") or 0) for s in slices)
    shift = file.get("OCTZOffsetApplied") == "NO"

    def frame(number: int) -> Array:
        values, depth = np.asarray(data[number])[:lines], data.shape[2]
        offset = int(slices[number].get(content, "OCTZOffsetCorrection") or 0) * shift
        source = np.arange(depth) - offset
        moved: Array = values[:, source.clip(0, depth - 1)]
        moved[:, (source < 0) | (source >= depth)] = 0
        return moved

    along = "IntravascularFrameContentSequence", "IntravascularLongitudinalDistance"
    step_mm = abs(float(slices[-1].get(*along) or 0) - float(slices[0].get(*along) or 0))
    step_mm /= max(len(slices) - 1, 1)
    if not step_mm and file.get("IVUSPullbackRate") and file.get("ALineRate"):
        step_mm = float(file.IVUSPullbackRate) * lines / float(file.ALineRate)
    return StoredArray(
        Pages((data.shape[0], lines, *data.shape[2:]), data.dtype, frame),
        (length_um(step_mm, "mm"), None, length_um(file.get("ALinePixelSpacing"), "mm")),
        ScanDescription(axes="yxz", modality="oct"),
        notes=(f"{path.name} is a catheter scan in polar form: x is an angle, with no spacing.",),
    )


def _places(slices: Sequence[_Slice]) -> tuple[Array | None, bool, bool]:
    """Return how far along the stack each frame lies, if that is in mm, and if all are parallel."""

    def every(macro: str, name: str) -> Array | None:
        values = [one.get(macro, name) for one in slices]
        return np.array([list(value) for value in values], float) if all(values) else None

    corners = every("PlanePositionSequence", "ImagePositionPatient")
    directions = every("PlaneOrientationSequence", "ImageOrientationPatient")
    parallel = directions is None or bool(np.ptp(directions, axis=0).max() < 0.02)
    # The ends of each B-scan, in the pixels of a photograph of the eye.
    ends = every("OphthalmicFrameLocationSequence", "ReferenceCoordinates")
    if ends is not None:
        lines = ends[:, -2:] - ends[:, :2]
        parallel &= bool(np.ptp(lines, axis=0).max() <= 0.05 * np.abs(lines).max())
    # Exporters that know no position write zeros.
    in_mm = corners is not None and bool(corners.any())
    points = corners if in_mm else None if ends is None else ends[:, :2]
    if points is None:
        return None, False, parallel
    offsets = points - points[0]
    axis = offsets[np.linalg.norm(offsets, axis=1).argmax()]
    places = offsets @ axis / (np.linalg.norm(axis) or 1)
    return places * (-1 if places[-1] < 0 else 1), in_mm, parallel


def _in_order(
    path: Path, data: LazyArray, slices: Sequence[_Slice], wanted: ScanDescription
) -> StoredArray:
    """Put frames in the order of their places, and average those that share one."""
    first, count = slices[0], len(slices)
    sizes = first.get("PixelMeasuresSequence", "PixelSpacing") or (None, None)
    steps = (None, *(length_um(size, "mm") for size in sizes))
    if count == 1:
        return StoredArray(data, steps)
    places, in_mm, parallel = _places(slices)
    patterns = first.file.get("ScanPatternTypeCodeSequence", [])
    if not parallel or any("radial" in str(p.get("CodeMeaning")).lower() for p in patterns):
        names = {f"B-scan {number + 1}": data.shape[1:] for number in range(count)}
        holds = f"{count} B-scans that are not parallel, as in a radial scan, and so no volume"
        name = choose_part(path, holds, names, wanted.array)
        return StoredArray(
            averaged(data, [[[*names].index(name)]]), steps, ScanDescription(array=name)
        )
    stated = first.get("PixelMeasuresSequence", "SpacingBetweenSlices")
    if places is not None and not places.any() and not (stated or wanted.spacing.y):
        data, name = one_in_time(path, data, wanted.array)
        return StoredArray(data, steps, ScanDescription(array=name))
    if places is None or not places.any():
        numbers = [one.get("FrameContentSequence", "InStackPositionNumber") for one in slices]
        places, in_mm = np.array(numbers if all(numbers) else range(count), float), False
    data, apart, notes = _by_place(path, data, places)
    step_mm = float(np.median(apart)) if in_mm and apart.size else stated
    if apart.size and abs(apart.mean() / np.median(apart) - 1) > _UNEVEN:
        note = f"{path.name} has B-scans missing or unevenly spaced, so their spacing is unknown."
        return StoredArray(data, steps, notes=(*notes, note))
    thickness = first.get("PixelMeasuresSequence", "SliceThickness")
    if not step_mm and thickness and first.file.get("OphthalmicVolumetricPropertiesFlag") != "NO":
        step_mm = thickness
        notes += (
            f"{path.name} gives no step between slices, so their thickness was taken for it.",
        )
    return StoredArray(data, (length_um(step_mm and abs(step_mm), "mm"), *steps[1:]), notes=notes)


def _by_place(
    path: Path, data: LazyArray, places: Array
) -> tuple[LazyArray, Array, tuple[str, ...]]:
    """Return one frame for each place in rising order, the steps between them, and notes."""
    order = np.argsort(places, kind="stable")
    apart = np.diff(places[order])
    moves = apart > 1e-3 * apart.max()
    groups, apart = np.split(order, np.flatnonzero(moves) + 1), apart[moves]
    notes = []
    if len(groups) < len(places):
        notes.append(f"{path.name} repeats B-scans at {len(groups)} places. Repeats were averaged.")
    if apart.size and np.ptp(apart) > 0.5 * np.median(apart):
        notes.append(f"{path.name} has a gap between its B-scans, which was closed up.")
    if len(groups) < len(places) or (order != np.arange(len(places))).any():
        data = averaged(data, [group.tolist() for group in groups])
    return data, apart, tuple(notes)
