"""What a TIFF file says about its axes and spacing, and which of it can be believed."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from defusedxml import ElementTree

from napari_octclf.core.description import ScanDescription
from napari_octclf.io.axes import spatial_shape
from napari_octclf.io.stored import StoredArray, length_um

OWN_KEY = "napari-octclf"

_UM_PER_INCH = 25400.0
_PRINT_DPI = np.array([72, 96, 100, 120, 144, 150, 200, 240, 300, 400, 600, 1200, 2400, 4800, 9600])
# Inches are the default unit, which exporters leave in place while they mean millimetres. Such a
# number gives pixels coarser than this.
_COARSEST_INCH_UM = 25.0
_COARSEST_UM = 500.0
# Just finer than 300 dpi. Below it, a real pixel size may match a printing resolution by chance.
_FINEST_CONVERTED_UM = 80.0


def with_metadata(
    path: Path, tiff: tifffile.TiffFile, series: int, stored: StoredArray, axes: str | None
) -> StoredArray:
    """Add what the file's tags say to its pixels."""
    page = tiff.series[series].keyframe
    stack = len(spatial_shape(stored, axes)) > 2
    if page.software.startswith('{"metadata"'):
        return _myoct(json.loads(page.software), stored, stack)
    if tiff.is_ome:
        return _ome(tiff, series, stored, stack)
    imagej = tiff.imagej_metadata or {}
    if "unit" in imagej:
        rows, columns = _resolution_steps(page)
        steps = (
            length_um(imagej.get("spacing"), imagej.get("zunit", imagej["unit"])),
            measured_um(rows, imagej.get("yunit", imagej["unit"])),
            measured_um(columns, imagej["unit"]),
        )
        # Unless told otherwise, tifffile calls the pages channels, even beside a z spacing.
        names = tiff.series[series].axes
        named_z = any(steps) if "Z" in names else steps[0] is not None and "T" not in names
        return _with_steps(stored, steps, stack, named_z)
    return _plain(path, page, stored, stack)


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
    unit_um = {2: _UM_PER_INCH, 3: 1e4, 4: 1e3, 5: 1.0}.get(page.resolutionunit)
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
    return replace(stored, notes=(note,))


def _ome(tiff: tifffile.TiffFile, series: int, stored: StoredArray, stack: bool) -> StoredArray:
    image = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image")[series]
    pixels = image.find("{*}Pixels").attrib
    steps = tuple(
        measured_um(pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "um"))
        for axis in "ZYX"
    )
    text = image.findtext("{*}Description") or ""
    if text.startswith(f'{{"{OWN_KEY}"'):
        said = ScanDescription.model_validate(json.loads(text)[OWN_KEY])
        return replace(_with_steps(stored, steps, stack), said=said)
    axes = tiff.series[series].axes
    if stack and not axes.endswith(("YX", "YXS")):
        return stored
    return _with_steps(stored, steps, stack, named_z="Z" in axes)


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
