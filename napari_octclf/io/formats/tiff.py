"""The pixels of TIFF images and stacks: plain, Big, ImageJ and OME."""

import logging
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from defusedxml import ElementTree
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from napari_octclf.core.arrays import Array, LazyArray
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.scan import ScanDescription
from napari_octclf.io.formats.picture import turned
from napari_octclf.io.formats.tiff_tags import calibrated, with_metadata
from napari_octclf.io.lazy import Converted, Pages, Permuted, mapped, one_of
from napari_octclf.io.stored import StoredArray, check_holds, check_unpacked, choose_array, damaged

# tifffile logs the damage that it meets. The checks here give the user one message for it.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_COLOUR_MODELS = (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
# ImageDescription, XResolution, YResolution and Software.
_DESCRIBING_TAGS = (270, 282, 283, 305)
_EXTRA_AXES = {"S": "channel", "C": "channel", "T": "time"}


def read(path: Path, wanted: ScanDescription) -> StoredArray:
    with opened(path) as tiff:
        if tiff.is_svs or tiff.is_ndpi:
            raise OctclfError(f"{path} is a whole slide, not a scan. Add it as a slide.")
        number, name, part = _choose_series(path, tiff, wanted.array)
        series = tiff.series[number]
        pages, shape, axes = list(series), series.shape, series.axes
        if number == 0 and _is_one_stack(tiff):
            pages = [one.keyframe for one in tiff.series]
            shape, axes = (len(pages), *shape), f"I{axes}"
        stored = _pixels(path, tiff, pages, _values(path, series, pages, shape))
        stored, axes = _with_colour(tiff, series.keyframe, stored, axes, wanted.axes or "")
        extra = _extra_axes(stored, axes, wanted.axes, part)
        data, part = one_of(path, stored.data, extra, part)
        said = ScanDescription(array=" ".join(filter(None, (name, part))) or None)
        axes = "".join(axis for at, axis in enumerate(axes) if at not in extra)
        stored = replace(stored, data=data, said=said, open_ended=axes.startswith("I"))
        stored = with_metadata(path, tiff, number, stored, axes, wanted.axes)
        if axes in ("YX", "YXS") and (turn := orientation(series.keyframe)) != 1:
            values, notes = turned(path, data[...], turn)
            steps = stored.steps_um[:: -1 if turn > 4 else 1]
            return replace(stored, data=values, steps_um=steps, notes=(*stored.notes, *notes))
        return stored


@contextmanager
def opened(path: Path) -> Iterator[tifffile.TiffFile]:
    """Open a TIFF, and refuse one that is cut short, of which tifffile would read a part."""
    with tifffile.TiffFile(path) as tiff:
        if not tiff.pages:
            raise damaged(path, "it has no readable page")
        xml, _ = _ome_set(path, tiff)
    with tifffile.TiffFile(path, omexml=xml) as tiff:
        _check_whole(path, tiff)
        yield tiff


def set_of(path: Path) -> list[Path]:
    """Return the other files of an OME-TIFF that is spread over several."""
    with tifffile.TiffFile(path) as tiff:
        return _ome_set(path, tiff)[1]


def _ome_set(path: Path, tiff: tifffile.TiffFile) -> tuple[str | None, list[Path]]:
    """Return the OME-XML if another file keeps it, and the other files that it names."""
    if not tiff.is_ome:
        return None, []
    # Before tifffile's own parser, which would expand entities.
    root = ElementTree.fromstring(tiff.ome_metadata)
    xml: Any = None
    own, names = root.get("UUID"), set()
    if (pointer := root.find("{*}BinaryOnly")) is not None:
        names.add(pointer.get("MetadataFile"))
        keeper = _beside(path, names)[0]
        xml = keeper.read_text("utf-8") if keeper.suffix == ".ome" else tifffile.tiffcomment(keeper)
        root = ElementTree.fromstring(xml)
    parts = {part.text: part.get("FileName") for part in root.iterfind(".//{*}TiffData/{*}UUID")}
    # A file on its own names itself, by a name that may have changed since.
    names |= {name for key, name in parts.items() if key != own and len(parts) > 1}
    return xml, _beside(path, names - {None, path.name})


def _beside(path: Path, names: set[str]) -> list[Path]:
    files = [path.with_name(Path(name).name) for name in sorted(names)]
    if missing := [file.name for file in files if not file.is_file()]:
        raise OctclfError(
            f"{path} is one of a set of OME-TIFF files, of which {', '.join(missing[:5])} cannot "
            "be found. Put the whole set in one folder, under the names that it was saved with."
        )
    return files


def _check_whole(path: Path, tiff: tifffile.TiffFile) -> None:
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
    path: Path, tiff: tifffile.TiffFile, wanted: str | None
) -> tuple[int, str | None, str | None]:
    """Return the series' index and name, and the rest of ``wanted``, as in "2 channel 1"."""
    shapes = {
        str(number): series.shape
        for number, series in enumerate(tiff.series, 1)
        if not series.keyframe.is_reduced
    }
    if len(shapes) < 2 or _is_one_stack(tiff):
        return int(next(iter(shapes), 1)) - 1, None, wanted
    first, _, rest = (wanted or "").partition(" ")
    name = choose_array(path, shapes, first or None)
    return int(name) - 1, name, rest or None


def orientation(page: Any) -> int:
    """Return a picture's orientation tag. That of a tiled slide is ignored, as viewers do."""
    return 1 if page.is_tiled else int(page.tags.valueof("Orientation", 1))


def has_alpha(page: Any) -> bool:
    return bool(page.extrasamples) and page.extrasamples[0] != EXTRASAMPLE.UNSPECIFIED


def needs_converting(page: Any) -> bool:
    """Whether tifffile gives a page's values in another colour model than grey or RGB."""
    if page.photometric == PHOTOMETRIC.YCBCR:
        return page.compression not in (COMPRESSION.JPEG, COMPRESSION.OJPEG)
    return page.photometric not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)


def converted(path: Path, page: Any) -> Array:
    """Return a whole page as grey or RGB, with its samples last."""
    check_unpacked(path, page.keyframe.nbytes)
    if not needs_converting(page.keyframe):
        key = page.keyframe
        return window_reader(path, [page])(slice(0, key.imagelength), slice(0, key.imagewidth))
    import imagecodecs

    index = page.index if isinstance(page.index, int) else page.index[0]
    content: Any = np.memmap(page.parent.filehandle.path, np.uint8, "r")
    rgb: Array = imagecodecs.tiff_decode(content, index=index, asrgb=True)[..., :3]
    return rgb


def _pixels(path: Path, tiff: tifffile.TiffFile, pages: list[Any], data: LazyArray) -> StoredArray:
    """Return the values as brightness, or as colour where the file keeps that in another model."""
    page = pages[0].keyframe
    if tiff.is_imagej and page.photometric not in _COLOUR_MODELS:
        # ImageJ's lookup tables, the inverting one too, only tint the display of measured values.
        return calibrated(path, data, tiff.imagej_metadata or {})
    if page.photometric == PHOTOMETRIC.PALETTE:
        palette = np.asarray(page.colormap).T
        palette = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)
        return StoredArray(palette[data[...]], colour=True)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        white = 2**page.bitspersample - 1
        if data.dtype.kind in "bu":
            data = Converted(data, np.min_scalar_type(white), lambda values: white - values)
    elif needs_converting(page):
        lead = len(data.shape) - page.ndim
        shape = (*data.shape[:lead], page.imagelength, page.imagewidth, 3)
        rgb = Pages(shape, np.dtype(np.uint8), lambda at: converted(path, pages[at]), lead)
        return StoredArray(rgb, colour=True)
    return StoredArray(data)


def _with_colour(
    tiff: tifffile.TiffFile, page: Any, stored: StoredArray, axes: str, stated: str
) -> tuple[StoredArray, str]:
    """Put any colour axis last, and return tifffile's names of the axes with it."""
    data, rgb = stored.data, page.photometric in _COLOUR_MODELS
    if stored.colour:
        return stored, axes.replace("S", "") + "S"
    at = next((axes.index(axis) for axis in "SC" if axis in axes), None)
    if at is None:
        return stored, axes
    # Unless told otherwise, tifffile saves an axis of length three or four as colour.
    if at == len(axes) - 1 and data.shape[at] in (3, 4):
        return replace(stored, colour=(rgb and not tiff.is_shaped) or None), axes
    plain = tiff.is_shaped and not stated and at == 0
    stack = len(axes) == 3 and (len(stated) == 3 or plain)
    grey_and_alpha = page.samplesperpixel == 2 and has_alpha(page)
    if stack or not (rgb or grey_and_alpha or data.shape == (3, *page.shape)):
        return stored, axes
    order = [*range(at), *range(at + 1, len(axes)), at]
    stored = replace(stored, data=Permuted(data, order), colour=True)
    return stored, axes.replace(axes[at], "") + "S"


def _extra_axes(
    stored: StoredArray, axes: str, stated: str | None, part: str | None
) -> dict[int, str]:
    """Return the channel and time axes that must go, to leave as many as the scan has."""
    space = axes if stored.colour is False else axes[:-1]
    named = [space.index(axis) for axis in _EXTRA_AXES if axis in space]
    # tifffile and ImageJ call the pages of many a plain stack channels or time points.
    few = len(space) == 3 and named and (part or stored.data.shape[named[0]] <= 4)
    surplus = len(space) - (len(stated) if stated else 2 if few else 3)
    return {at: _EXTRA_AXES[space[at]] for at in named[: max(surplus, 0)]}


def _check_pages(path: Path, pages: Sequence[Any]) -> None:
    for page in pages:
        key, handle = page.keyframe, page.parent.filehandle
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        check_holds(path, max(ends), handle.size)
        whole = key.compression == COMPRESSION.NONE and key.photometric != PHOTOMETRIC.YCBCR
        if whole and all(page.databytecounts):
            check_holds(path, key.size * key.bitspersample // 8, sum(page.databytecounts))


def _values(path: Path, series: Any, listed: Sequence[Any], shape: tuple[int, ...]) -> LazyArray:
    dtype, key = series.dtype, series.keyframe
    in_one_piece = shape == series.shape and not series.is_multifile and series.dataoffset
    if in_one_piece and key.is_memmappable:
        file = Path(key.parent.filehandle.path)
        return mapped(file, shape, dtype.newbyteorder(key.parent.byteorder), series.dataoffset)
    pages = [page for page in listed if page is not None]
    if len(pages) * key.size < math.prod(shape):
        raise damaged(path, f"only {len(pages)} of its pages are there")
    _check_pages(path, pages)

    def read_page(number: int) -> Array:
        # The file is reopened for each page, so that a scan holds no file open.
        handle = pages[number].parent.filehandle
        handle.open()
        try:
            values: Array = pages[number].asarray()
        finally:
            handle.close()
        return values

    lead = next(n for n in range(len(shape) + 1) if math.prod(shape[n:]) <= key.size)
    return Pages(shape, dtype, read_page, lead)


def window_reader(path: Path, pages: Sequence[Any]) -> Callable[[slice, slice], Array]:
    """Return a reader of (row, column, channel) windows, which decodes only the tiles it needs."""
    _check_pages(path, pages)
    key = pages[0].keyframe
    planes, _, height, width, samples = key.shaped
    side = (key.tilelength, key.tilewidth) if key.is_tiled else (key.rowsperstrip, width)
    down, across = -(-height // side[0]), -(-width // side[1])
    files = [Path(page.parent.filehandle.path) for page in pages]
    if key.is_memmappable:
        # Uncompressed pixels may be one strip of any size.
        dtype = key.dtype.newbyteorder(key.parent.byteorder)
        whole = [
            plane[0]
            for file, page in zip(files, pages, strict=True)
            for plane in mapped(file, key.shaped, dtype, page.dataoffsets[0])
        ]
        return lambda *box: np.dstack([plane[box] for plane in whole])
    decode, tables, header = key.decode, key.jpegtables, key.jpegheader

    @lru_cache(16)
    def tile(number: int, index: int) -> Array | None:
        page = pages[number]
        with files[number].open("rb") as file:
            file.seek(page.dataoffsets[index])
            content = file.read(page.databytecounts[index]) or None
        values = decode(content, index, jpegtables=tables, jpegheader=header)[0]
        return None if values is None else values[0]

    def read(rows: slice, columns: slice) -> Array:
        size = (rows.stop - rows.start, columns.stop - columns.start)
        # A tile that was never scanned is blank glass.
        blank = 255 if key.dtype == np.uint8 else 0
        window = np.full((*size, len(pages), planes, samples), blank, key.dtype)
        spans = (
            range(s.start // n, -(-s.stop // n)) for s, n in zip((rows, columns), side, strict=True)
        )
        for number, plane, row, column in product(range(len(pages)), range(planes), *spans):
            if (values := tile(number, (plane * down + row) * across + column)) is not None:
                top, left = row * side[0] - rows.start, column * side[1] - columns.start
                part = values[max(-top, 0) : size[0] - top, max(-left, 0) : size[1] - left]
                target = window[max(top, 0) :, max(left, 0) :, number, plane]
                target[: part.shape[0], : part.shape[1]] = part
        return window.reshape(*size, len(pages) * planes * samples)

    return read
