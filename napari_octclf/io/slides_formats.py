"""The three libraries that read slides: OpenSlide, tifffile and Pillow."""

import math
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import openslide
import tifffile
from defusedxml import ElementTree
from PIL import Image, UnidentifiedImageError

from napari_octclf.core.arrays import Array, Bytes
from napari_octclf.core.errors import OctclfError
from napari_octclf.io.formats.registry import TIFF_STARTS
from napari_octclf.io.formats.tiff import check_whole
from napari_octclf.io.formats.tiff_tags import measured_um
from napari_octclf.io.stored import damaged

MAX_SIDE_PX = 1_000_000

_UM_PER_TIFF_UNIT = {2: 25400.0, 3: 1e4}
# Resolution tags that mean a coarser pixel than this are print settings, such as 72 or 300 dpi.
_COARSEST_TAGGED_UM = 15.0
_NOT_TISSUE = ("label", "macro", "overview", "thumbnail")
_FOR_PILLOW = [tifffile.PHOTOMETRIC[name] for name in ("PALETTE", "SEPARATED", "MINISWHITE")]


@dataclass(frozen=True, eq=False)
class Level:
    """One picture of a pyramid. ``read`` takes (row, column) slices that lie inside it."""

    shape: tuple[int, int, int]
    read: Callable[[slice, slice], Bytes]

    def __getitem__(self, box: tuple[slice, slice]) -> Bytes:
        rows, columns = (range(length)[part] for length, part in zip(self.shape, box, strict=False))
        return self.read(slice(rows.start, rows.stop), slice(columns.start, columns.stop))


def open_levels(path: Path) -> tuple[list[Level], float | None]:
    """Return a file's pyramid, largest first, and its pixel size in µm if it states one."""
    with path.open("rb") as file:
        is_tiff = file.read(4) in TIFF_STARTS
    # OpenSlide takes any tiled TIFF as "generic", and then misses an OME-TIFF's pyramid.
    if openslide.OpenSlide.detect_format(path) not in (None, "generic-tiff"):
        levels, pixel_um = _open_vendor(path)
    elif is_tiff:
        levels, pixel_um = _open_tiff(path)
    else:
        levels, pixel_um = _open_photograph(path), None
    if max(levels[0].shape) > MAX_SIDE_PX:
        raise OctclfError(f"{path} has a side of over {MAX_SIDE_PX:,} pixels. Export a part of it.")
    return levels, pixel_um if pixel_um and 0 < pixel_um < math.inf else None


def _on_white(image: Image.Image) -> Bytes:
    white = Image.new("RGB", image.size, "white")
    white.paste(image, mask=image)
    return np.asarray(white)


def _open_vendor(path: Path) -> tuple[list[Level], float | None]:
    """Cut to the scanned area as QuPath does, so that both count pixels from the same corner."""
    slide = openslide.OpenSlide(path)
    names = ("x", "y", "width", "height")
    left, top, width, height = (
        int(slide.properties.get(f"openslide.bounds-{name}", whole))
        for name, whole in zip(names, (0, 0, *slide.dimensions), strict=True)
    )

    def read(index: int, rows: slice, columns: slice) -> Bytes:
        zoom = slide.level_downsamples[index]
        corner = (left + round(columns.start * zoom), top + round(rows.start * zoom))
        size = (columns.stop - columns.start, rows.stop - rows.start)
        return _on_white(slide.read_region(corner, index, size))

    levels = [
        Level((max(1, round(height / zoom)), max(1, round(width / zoom)), 3), partial(read, index))
        for index, zoom in enumerate(slide.level_downsamples)
    ]
    return levels, float(slide.properties.get(openslide.PROPERTY_NAME_MPP_X, 0))


def _open_photograph(path: Path) -> list[Level]:
    try:
        image = Image.open(path)
    except (Image.DecompressionBombError, UnidentifiedImageError) as error:
        raise OctclfError(
            f"{path} is neither a whole-slide file nor a photograph of up to 178 megapixels. "
            "Export the slide as a pyramidal TIFF."
        ) from error
    with image:
        if image.mode.startswith(("I", "F")):
            values = np.asarray(image)[..., None]
            pixels = _as_rgb(values, float(np.nanmax(values)))
        else:
            pixels = _on_white(image.convert("RGBA"))
    return [Level((pixels.shape[0], pixels.shape[1], 3), lambda *box: pixels[box])]


def _as_rgb(values: Array, white: float) -> Bytes:
    """Convert (row, column, channel) values. A second or fourth channel is opacity."""
    if values.dtype != np.uint8:
        values = np.nan_to_num(values * np.float32(255 / (white or 1))).clip(0, 255)
    values = np.ascontiguousarray(values, np.uint8)
    if values.shape[2] == 3:
        return values
    image = Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
    return _on_white(image.convert("RGBA"))


def _open_tiff(path: Path) -> tuple[list[Level], float | None]:
    with ExitStack() as opened:
        tiff = opened.enter_context(tifffile.TiffFile(path))
        check_whole(path, tiff)
        tissue = [s for s in tiff.series if not any(w in s.name.lower() for w in _NOT_TISSUE)]
        series = max(tissue or tiff.series, key=lambda s: s.sizes["height"] * s.sizes["width"])
        page = series.keyframe
        if np.add(page.dataoffsets, page.databytecounts).max() > tiff.filehandle.size:
            raise damaged(path, "its picture runs past the file's end")
        pixel_um = _tiff_pixel_um(tiff, series)
        if page.photometric in _FOR_PILLOW:
            return _open_photograph(path), pixel_um
        levels = _tiff_levels(path, series)
        weakref.finalize(levels[0], opened.pop_all().close)
        return levels, pixel_um


def _lazy(path: Path, series: Any, index: int) -> Any:
    level = series.levels[index]
    if level.dataoffset is not None:
        # Uncompressed pixels may be one strip, all of which zarr would read for each crop.
        dtype = level.dtype.newbyteorder(series.parent.byteorder)
        return np.memmap(path, dtype, "r", level.dataoffset, level.shape)
    import zarr

    return zarr.open_array(series.aszarr(level=index), mode="r")


def _tiff_levels(path: Path, series: Any) -> list[Level]:
    others = [
        size for axis, size in zip(series.axes, series.shape, strict=True) if axis not in "YX"
    ]
    is_colour = series.axes.replace("Y", "").replace("X", "") == "S" or others == [3]
    if others and not is_colour:
        raise OctclfError(
            f"{path} holds a stack of {math.prod(others)} images, and a slide is one picture. "
            "Export one plane as RGB."
        )
    order = [series.axes.index("Y"), series.axes.index("X")]
    arrays = [_lazy(path, series, index) for index in range(len(series.levels))]

    def values(array: Any, rows: slice, columns: slice) -> Array:
        key = tuple({"Y": rows, "X": columns}.get(axis, slice(None)) for axis in series.axes)
        return np.atleast_3d(np.moveaxis(array[key], order, (0, 1)))

    def read(array: Any, rows: slice, columns: slice) -> Bytes:
        return _as_rgb(values(array, rows, columns), white)

    # Cameras put 10 to 16 bits in a 16-bit file, so white is taken from the picture.
    corner = slice(0, 4096)
    white = 255.0 if series.dtype == np.uint8 else np.nanmax(values(arrays[-1], corner, corner))
    return [Level((a.shape[order[0]], a.shape[order[1]], 3), partial(read, a)) for a in arrays]


def _tiff_pixel_um(tiff: tifffile.TiffFile, series: Any) -> float | None:
    if tiff.ome_metadata:
        for pixels in ElementTree.fromstring(tiff.ome_metadata).iterfind(".//{*}Pixels"):
            if pixels.get("SizeX") == str(series.sizes["width"]) and pixels.get("PhysicalSizeX"):
                return measured_um(
                    pixels.get("PhysicalSizeX"), pixels.get("PhysicalSizeXUnit", "µm")
                )
    per_unit = series.keyframe.resolution[0]
    if not per_unit:
        return None
    if stated := measured_um(1 / per_unit, (tiff.imagej_metadata or {}).get("unit")):
        return stated
    size = _UM_PER_TIFF_UNIT.get(series.keyframe.resolutionunit, 0.0) / per_unit
    return float(size) if size <= _COARSEST_TAGGED_UM else None
