"""TIFF images and stacks: plain, Big, ImageJ and OME."""

import logging
import math
import struct
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from defusedxml import ElementTree

from napari_octclf.core.arrays import Array, LazyArray
from napari_octclf.core.description import ScanDescription
from napari_octclf.core.errors import OctclfError
from napari_octclf.io.formats.tiff_tags import with_metadata
from napari_octclf.io.lazy import Packed, Pages, mapped
from napari_octclf.io.stored import StoredArray, check_holds, choose_array, damaged

# tifffile logs the damage that it meets. The checks here give the user one message for it.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_COLOUR_MODELS = (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
# A tiled colour image with a side longer than this is a slide, even without a pyramid.
_SLIDE_PX = 4096
# ImageDescription, XResolution, YResolution and Software.
_DESCRIBING_TAGS = (270, 282, 283, 305)


def read(path: Path, wanted: ScanDescription) -> StoredArray:
    with tifffile.TiffFile(path) as tiff:
        if tiff.is_svs or tiff.is_ndpi:
            raise OctclfError(f"{path} is a whole slide, not a scan. Add it as a slide.")
        check_whole(path, tiff)
        number, name = _choose_series(path, tiff, wanted)
        series = tiff.series[number]
        if number == 0 and _is_one_stack(tiff):
            pages: list[Any] = [part.keyframe for part in tiff.series]
            series = tifffile.TiffPageSeries(
                pages, (len(pages), *series.shape), series.dtype, f"I{series.axes}"
            )
        stored = replace(
            _pixels(path, tiff, series, wanted.axes or ""), said=ScanDescription(array=name)
        )
        return with_metadata(path, tiff, number, stored, wanted.axes)


def holds_slide(path: Path) -> bool:
    """Whether a TIFF file comes from a slide scanner."""
    with tifffile.TiffFile(path) as tiff:
        check_whole(path, tiff)
        return bool(tiff.is_svs) or any(map(_is_section, tiff.series))


def _is_section(series: tifffile.TiffPageSeries) -> bool:
    large = series.is_pyramidal or max(series.shape) > _SLIDE_PX
    colour = series.ndim == 3 and min(series.shape) in (3, 4) and "Z" not in series.axes
    return bool(colour and large and series.keyframe.is_tiled)


def check_whole(path: Path, tiff: tifffile.TiffFile) -> None:
    """Refuse a file that is cut short, of which tifffile would read the first part."""
    if not tiff.pages:
        raise damaged(path, "it has no readable page")
    if tiff.is_ome:
        # Before tifffile's own parser, which would expand entities.
        ElementTree.fromstring(tiff.ome_metadata)
    handle, layout = tiff.filehandle, tiff.tiff
    if any(_tags_run_out(tiff, page.offset) for page in (tiff.pages[0], tiff.pages[-1])):
        raise damaged(path, "its description runs past the file's end")
    handle.seek(tiff.pages.next_page_offset or 0)
    if handle.read(layout.offsetsize) != bytes(layout.offsetsize):
        raise damaged(path, f"it breaks off after page {len(tiff.pages)}")
    claimed = (tiff.imagej_metadata or {}).get("images", 1)
    held = sum(series.size for series in tiff.series) // tiff.pages.first.size
    if claimed > held:
        raise damaged(path, f"its header claims {claimed} images and it has {held}")


def _tags_run_out(tiff: tifffile.TiffFile, page_offset: int) -> bool:
    """Many writers put the spacing last, and tifffile passes over a tag that is not all there."""
    handle, layout = tiff.filehandle, tiff.tiff
    handle.seek(page_offset)
    (count,) = struct.unpack(layout.tagnoformat, handle.read(layout.tagnosize))
    places = (page_offset + layout.tagnosize + at * layout.tagsize for at in range(count))
    tags = (tifffile.TiffTag.fromfile(tiff, offset=place, validate=False) for place in places)
    return any(
        tag.code in _DESCRIBING_TAGS and tag.valueoffset + tag.valuebytecount > handle.size
        for tag in tags
    )


def _is_one_stack(tiff: tifffile.TiffFile) -> bool:
    """Whether the pages were appended one by one, so that each looks like an image of its own."""
    kinds = {(series.shape, series.dtype, len(series)) for series in tiff.series}
    return len(tiff.series) > 1 and len(kinds) == 1 and len(tiff.series[0]) == 1 and not tiff.is_ome


def _choose_series(
    path: Path, tiff: tifffile.TiffFile, wanted: ScanDescription
) -> tuple[int, str | None]:
    shapes = {
        str(number): series.shape
        for number, series in enumerate(tiff.series, 1)
        if not series.keyframe.is_reduced
    }
    if len(shapes) < 2 or _is_one_stack(tiff):
        return int(next(iter(shapes), 1)) - 1, None
    name = choose_array(path, shapes, wanted.array)
    return int(name) - 1, name


def _pixels(
    path: Path, tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries, stated: str
) -> StoredArray:
    page, axes = series.keyframe, series.axes
    data = _values(path, tiff, series)
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE and not tiff.is_imagej:
        # ImageJ's palettes only tint the display of measured values.
        palette = np.asarray(page.colormap).T
        palette = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)
        return StoredArray(palette[data[...]], colour=True)
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and data.dtype.kind in "bu":
        data = np.invert(data[...])
    elif page.photometric not in (*_COLOUR_MODELS, 0, 1, 3):
        raise OctclfError(f"{path} is in a colour model for printing. Save it as grey or RGB.")
    channel = next((axes.index(axis) for axis in "SC" if axis in axes), None)
    if channel is None:
        return StoredArray(data)
    # Unless told otherwise, tifffile saves an axis of length three or four as colour.
    if channel == len(axes) - 1:
        unsure = tiff.is_shaped or page.photometric not in _COLOUR_MODELS
        return StoredArray(data, colour=None if unsure and data.shape[-1] in (3, 4) else True)
    stack = len(axes) == 3 and (len(stated) == 3 or (tiff.is_shaped and not stated))
    if not stack and (page.photometric in _COLOUR_MODELS or data.shape == (3, *page.shape)):
        return StoredArray(np.moveaxis(data[...], channel, -1), colour=True)
    return StoredArray(data)


def _values(path: Path, tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries) -> LazyArray:
    shape, dtype, key = series.shape, series.dtype, series.keyframe
    if series.is_multifile:
        raise OctclfError(f"{path} is one of a set of OME-TIFF files. Save the set as one.")
    if series.dataoffset is not None and key.is_memmappable:
        return mapped(path, shape, dtype.newbyteorder(tiff.byteorder), series.dataoffset)
    pages = [page for page in series if page is not None]
    if len(pages) * key.size < math.prod(shape):
        raise damaged(path, f"only {len(pages)} of its pages are there")
    for page in pages:
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        check_holds(path, max(ends), tiff.filehandle.size)
        if key.compression == tifffile.COMPRESSION.NONE:
            check_holds(path, key.size * key.bitspersample // 8, sum(page.databytecounts))

    def read_page(number: int) -> Array:
        # tifffile reopens the file for each page, so a scan holds no file open.
        tiff.filehandle.open()
        try:
            return pages[number].asarray()
        finally:
            tiff.filehandle.close()

    def read_all() -> Array:
        return np.stack([read_page(number) for number in range(len(pages))])

    if shape == (len(pages), *key.shape):
        return Pages(shape, dtype, read_page)
    return Packed(path, shape, dtype, read_all)
