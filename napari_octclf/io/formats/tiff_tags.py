"""What a TIFF file says about its axes, spacing and values, and which of it can be believed."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from defusedxml import ElementTree

from napari_octclf.core.arrays import LazyArray
from napari_octclf.core.scan import ScanDescription
from napari_octclf.io.lazy import Converted
from napari_octclf.io.stored import StoredArray, length_um, spatial_shape

OWN_KEY = "napari-octclf"
IN_TISSUE_KEY = "napari-octclf-z-in-tissue"

_UM_PER_INCH = 25400.0
_PRINT_DPI = np.array([72, 96, 100, 120, 144, 150, 200, 240, 300, 400, 600, 1200, 2400, 4800, 9600])
# Inches are the default unit, which exporters leave in place while they mean millimetres. Such a
# number gives pixels coarser than this.
_COARSEST_INCH_UM = 25.0
_COARSEST_UM = 500.0
# Just finer than 300 dpi. Below it, a real pixel size may match a printing resolution by chance.
_FINEST_CONVERTED_UM = 80.0
# On a slide, resolution tags that mean a coarser pixel than this are print settings.
_COARSEST_SLIDE_UM = 15.0
_UM_PER_TAG_UNIT = {2: _UM_PER_INCH, 3: 1e4, 4: 1e3, 5: 1.0}


def with_metadata(
    path: Path,
    tiff: tifffile.TiffFile,
    series: int,
    stored: StoredArray,
    names: str,
    axes: str | None,
) -> StoredArray:
    """Add what the file's tags say to its pixels, whose axes tifffile calls ``names``."""
    page = tiff.series[series].keyframe
    stack = len(spatial_shape(stored, axes)) > 2
    if page.software.startswith('{"metadata"'):
        return _myoct(json.loads(page.software), stored, stack)
    if tiff.is_ome:
        return _ome(tiff, series, stored, names, stack)
    imagej = tiff.imagej_metadata or {}
    if "unit" in imagej:
        steps = _imagej_steps(page, imagej)
        if not any(steps) and not str(imagej["unit"]).startswith("pixel"):
            note = f"{path.name} gives no usable pixel size in its unit, '{imagej['unit']}'."
            stored = replace(stored, notes=(*stored.notes, note))
        # Unless told otherwise, tifffile calls the pages channels, even beside a z spacing.
        named_z = any(steps) if "Z" in names else steps[0] is not None and "T" not in names
        return _with_steps(stored, steps, stack, named_z)
    return _plain(path, page, stored, stack)


def _imagej_steps(page: tifffile.TiffPage, imagej: dict[str, Any]) -> tuple[float | None, ...]:
    """Return the (page, row, column) steps in µm."""

    def across(step: float | None, unit: str) -> float | None:
        step_um, unit_um = measured_um(step, unit), length_um(1, unit)
        if step_um is None:
            return None
        # Bio-Formats writes pixels per centimetre, and names the micrometre as the unit to show.
        if unit_um == 1 and page.resolutionunit == 3 and step_um * 1e4 <= _COARSEST_UM:
            return length_um(step, "cm")
        # ImageJ calls any picture's dots per inch a calibration.
        dots = unit_um == _UM_PER_INCH and (_is_for_printing(step_um) or step_um > 100)
        return None if dots else step_um

    rows, columns = _resolution_steps(page)
    return (
        length_um(abs(imagej.get("spacing", 0)), imagej.get("zunit", imagej["unit"])),
        across(rows, imagej.get("yunit", imagej["unit"])),
        across(columns, imagej["unit"]),
    )


def calibrated(path: Path, data: LazyArray, imagej: dict[str, Any]) -> StoredArray:
    """Apply ImageJ's calibration of values, which is also how it keeps signed 16-bit ones."""
    if "cf" not in imagej or data.dtype.kind != "u":
        return StoredArray(data)
    if imagej["cf"] != 0:
        note = f"{path.name} has a curved calibration from ImageJ, which was not applied."
        return StoredArray(data, notes=(note,))
    offset, slope = float(imagej.get("c0", 0)), float(imagej.get("c1", 1))
    dtype = np.int16 if (offset, slope) == (-(2**15), 1) else np.float32
    return StoredArray(Converted(data, dtype, lambda values: values * np.float32(slope) + offset))


def slide_pixel_um(tiff: tifffile.TiffFile, series: Any) -> float | None:
    """Return the pixel size of a slide, where the file really states one."""
    page = series.keyframe
    if tiff.ome_metadata:
        for pixels in ElementTree.fromstring(tiff.ome_metadata).iterfind(".//{*}Pixels"):
            if pixels.get("SizeX") == str(page.imagewidth) and (
                size := pixels.get("PhysicalSizeX")
            ):
                return measured_um(size, pixels.get("PhysicalSizeXUnit", "µm"))
    if "unit" in (imagej := tiff.imagej_metadata or {}):
        return _imagej_steps(page, imagej)[2]
    step_um = (_resolution_steps(page)[1] or 0) * _UM_PER_TAG_UNIT.get(page.resolutionunit, 0)
    return length_um(step_um, "um") if step_um <= _COARSEST_SLIDE_UM else None


def _is_for_printing(step_um: float) -> bool:
    return bool(np.isclose(_UM_PER_INCH / step_um, _PRINT_DPI, rtol=3e-3).any() and step_um % 1)


def measured_um(value: float | str | None, unit: str | None) -> float | None:
    """Return a stated pixel size, unless it is 72 dpi or the like that a converter carried over."""
    step_um = length_um(value, unit)
    placeholder = step_um and step_um > _FINEST_CONVERTED_UM and _is_for_printing(step_um)
    return None if placeholder else step_um


def _with_steps(
    stored: StoredArray, steps: tuple[float | None, ...], stack: bool, named_z: bool = False
) -> StoredArray:
    """Add the (page, row, column) steps. Pages that are called z may be depth."""
    if stack and named_z:
        return replace(stored, steps_um=steps, said=stored.said.but(axes="zyx"), z_is_nominal=True)
    return replace(stored, steps_um=steps if stack else steps[1:])


def _resolution_steps(page: tifffile.TiffPage) -> tuple[float | None, float | None]:
    """Return the (row, column) steps, in the unit of the resolution tags."""

    def step(name: str) -> float | None:
        pixels, units = page.tags.valueof(name, (0, 0))
        return units / pixels if pixels and units else None

    return step("YResolution"), step("XResolution")


def _plain(path: Path, page: tifffile.TiffPage, stored: StoredArray, stack: bool) -> StoredArray:
    rows, columns = _resolution_steps(page)
    unit_um = _UM_PER_TAG_UNIT.get(page.resolutionunit)
    if rows is None or columns is None or unit_um is None:
        return stored
    step_um = columns * unit_um
    if _is_for_printing(step_um):
        return stored
    if step_um <= (_COARSEST_INCH_UM if unit_um == _UM_PER_INCH else _COARSEST_UM):
        steps = (None, length_um(rows * unit_um, "um"), length_um(step_um, "um"))
        return _with_steps(stored, steps, stack)
    if unit_um != _UM_PER_INCH or columns == 1:
        return stored
    note = (
        f"{path.name} claims {1 / columns:g} pixels per inch, which was not taken as its spacing. "
        f"Some scanners mean per millimetre: that would be {1e3 * columns:.3g} µm across and "
        f"{1e3 * rows:.3g} µm down. Give the spacing if you know it."
    )
    return replace(stored, notes=(*stored.notes, note))


def _ome(
    tiff: tifffile.TiffFile, series: int, stored: StoredArray, axes: str, stack: bool
) -> StoredArray:
    image = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image")[series]
    pixels = image.find("{*}Pixels").attrib
    steps = tuple(
        measured_um(pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "um"))
        for axis in "ZYX"
    )
    text = image.findtext("{*}Description") or ""
    if text.startswith(f'{{"{OWN_KEY}"'):
        return with_own_word(_with_steps(stored, steps, stack), json.loads(text))
    if stack and not axes.endswith(("YX", "YXS")):
        return stored
    return _with_steps(stored, steps, stack, named_z="Z" in axes)


def with_own_word(stored: StoredArray, written: dict[str, Any]) -> StoredArray:
    """Take in the description that this program writes into its exports."""
    said = ScanDescription.model_validate(written[OWN_KEY])
    return replace(stored, said=said, z_is_nominal=False, z_in_tissue=IN_TISSUE_KEY in written)


def _myoct(tag: dict[str, Any], stored: StoredArray, stack: bool) -> StoredArray:
    """Read the JSON that the myOCT toolbox keeps in the Software tag. Its pages are B-scans."""
    axes, known = "yzx" if stack else "zx", tag["metadata"] or {}
    said = stored.said.but(axes=axes, modality="oct")
    if not known:
        return replace(stored, said=said)
    low, high = sorted(tag["clim"])
    if stored.data.dtype.kind == "u" and low < high:
        # The limits belong to grey levels 1 and the highest, since 0 marks a missing value.
        level_db = (high - low) / (np.iinfo(stored.data.dtype).max - 1)
        said = said.but(scale="db", db_range=(low - level_db, high))
    note = (
        "myOCT gives depth in the sample and not the refractive index that it used. Until an "
        "index is given, the z spacing is that depth; giving one leaves depths as they are."
    )
    steps = tuple(_myoct_step(known.get(axis) or {}) for axis in axes)
    return replace(stored, steps_um=steps, said=said, z_in_tissue=True, notes=(note,))


def _myoct_step(axis: dict[str, Any]) -> float | None:
    values = np.atleast_1d(np.array(axis.get("values", ()), float))
    if values.size < 2:
        return None
    unit = str(axis.get("units", "")).split(" ")[0]
    return length_um(abs(values[-1] - values[0]) / (values.size - 1), unit)
