"""A slide as a pyramid of lazy RGB pictures. Its label and macro images are never read."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import openslide
from PIL import Image

from napari_octclf.core.arrays import Array, Bytes
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.parallel import blocks
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.io.formats import picture, tiff
from napari_octclf.io.formats.registry import (
    IMAGE_SUFFIXES,
    SCANNER_SUFFIXES,
    TIFF_STARTS,
    files_of,
    format_of,
)
from napari_octclf.io.formats.tiff_tags import slide_pixel_um
from napari_octclf.io.stored import reading

SLIDE_SUFFIXES = (*SCANNER_SUFFIXES, ".dcm", *IMAGE_SUFFIXES)
MAX_SIDE_PX = 1_000_000

# A crop is read in squares of about this side, so that a slide without a pyramid fits in memory.
_READ_PX = 2048
# A tiled colour image with a side longer than this is a slide, even without a pyramid.
_SLIDE_PX = 4096
_NOT_TISSUE = ("label", "macro", "overview", "thumbnail")


@dataclass(frozen=True, eq=False)
class Level:
    """One picture of a pyramid. ``read`` takes (row, column) slices that lie inside it."""

    shape: tuple[int, int, int]
    read: Callable[[slice, slice], Bytes]

    def __getitem__(self, box: tuple[slice, slice]) -> Bytes:
        rows, columns = (range(length)[part] for length, part in zip(self.shape, box, strict=False))
        return self.read(slice(rows.start, rows.stop), slice(columns.start, columns.stop))


@dataclass(frozen=True, eq=False)
class Slide:
    """An open slide.

    Attributes
    ----------
    levels
        RGB pictures of (row, column, 3), largest first. Index one with two slices to read it.
    pixel_um
        The size of a full-resolution pixel, where the file states it.
    """

    path: Path
    levels: tuple[Level, ...]
    pixel_um: float | None
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, values: Array, path: Path = Path(), notes: tuple[str, ...] = ()) -> "Slide":
        """Make a slide of (row, column, channel) values."""
        return cls(path, _levels([(values.shape[:2], lambda *box: values[box])]), None, notes)

    @property
    def shape(self) -> tuple[int, int]:
        """The (rows, columns) at full resolution."""
        return self.levels[0].shape[:2]

    def thumbnail(self, max_px: int = 1024, progress: Progress = SILENT) -> Bytes:
        """Return the whole slide, reduced so that its longer side is at most ``max_px``."""
        return self.crop((slice(None), slice(None)), max_px, progress)

    def crop(
        self, box: tuple[slice, slice], max_px: int = 1024, progress: Progress = SILENT
    ) -> Bytes:
        """Return the (row, column) slices of the full-resolution slide, reduced to ``max_px``.

        The picture's edges are exactly the box's, once that is cut to the slide.
        """
        spans = [range(length)[part] for length, part in zip(self.shape, box, strict=True)]
        start = np.array([span.start for span in spans])
        size = np.array([len(span) for span in spans])
        if not size.all():
            return np.zeros((0, 0, 3), np.uint8)
        shape = np.maximum(np.round(size * min(1.0, max_px / size.max())), 1).astype(int)
        level = self._coarsest_for(float(size.max() / shape.max()))
        zoom = np.divide(level.shape[:2], self.shape)
        step = size * zoom / shape
        side = max(1, int(_READ_PX / step.max()))
        result = np.empty((*shape, 3), np.uint8)
        tiles = list(product(blocks(shape[0], side), blocks(shape[1], side)))
        for (rows, columns), _ in progress.steps(tiles, "Reading the slide"):
            corners = np.array([[rows.start, columns.start], [rows.stop, columns.stop]])
            edges = np.minimum(start * zoom + corners * step, level.shape[:2])
            (top, left), (bottom, right) = np.floor(edges[0]), np.ceil(edges[1])
            with reading(self.path):
                source = level[int(top) : int(bottom), int(left) : int(right)]
            y0, x0, y1, x1 = (edges - (top, left)).ravel()
            result[rows, columns] = Image.fromarray(source).resize(
                (columns.stop - columns.start, rows.stop - rows.start),
                Image.Resampling.BILINEAR,
                box=(x0, y0, x1, y1),
                reducing_gap=2.0,
            )
        return result

    def _coarsest_for(self, reduction: float) -> Level:
        return [
            level for level in self.levels if self.shape[1] / level.shape[1] <= reduction * 1.05
        ][-1]


def is_whole_slide(path: Path) -> bool:
    """Whether a file comes from a slide scanner. A plain photograph could be a slide or a scan."""
    with reading(path):
        if (name := format_of(path)) != "tiff":
            return name == "slide"
        with tiff.opened(path) as file:
            return bool(file.is_svs) or any(map(_is_section, file.series))


def _is_section(series: Any) -> bool:
    large = series.is_pyramidal or max(series.shape) > _SLIDE_PX
    colour = series.ndim == 3 and min(series.shape) in (3, 4) and "Z" not in series.axes
    return bool(colour and large and series.keyframe.is_tiled)


def open_slide(path: Path | str) -> Slide:
    """Open a whole-slide file, a DICOM slide's folder, a TIFF or a photograph.

    A tiled file's pixels stay on disk.
    """
    path = Path(path)
    if not (path.is_file() or (path.is_dir() and is_whole_slide(path))):
        raise OctclfError(f"There is no slide file at {path}. Check the name and the drive.")
    with reading(path):
        slide = _open(path)
    if max(slide.shape) > MAX_SIDE_PX:
        raise OctclfError(f"{path} has a side of over {MAX_SIDE_PX:,} pixels. Export a part of it.")
    return slide


def _open(path: Path) -> Slide:
    file = _member(path) if path.is_dir() else path
    # OpenSlide takes any tiled TIFF as "generic", and then misses an OME-TIFF's pyramid.
    if openslide.OpenSlide.detect_format(file) not in (None, "generic-tiff"):
        return _open_vendor(path, file)
    with file.open("rb") as stream:
        start = stream.read(4)
    if start in TIFF_STARTS:
        return _open_tiff(path)
    if start.startswith((b"\x89PNG", b"\xff\xd8\xff", b"BM")):
        values, notes = picture.upright_values(path)
        return Slide.of(values, path, notes)
    raise _unopened(path, "OpenSlide does not know its format" if start else "it is empty")


def _member(folder: Path) -> Path:
    """Return one file of a DICOM slide, from which OpenSlide finds the others."""
    from napari_octclf.io.formats.dicom import one_series

    return Path(one_series(folder, list(files_of(folder).values()), None)[0][0].filename)


def _unopened(path: Path, cause: str) -> OctclfError:
    return OctclfError(
        f"The slide {path} cannot be opened: {cause}. Export it from QuPath or the scanner's "
        "software as a pyramidal OME-TIFF."
    )


def _on_white(image: Image.Image) -> Bytes:
    white = Image.new("RGB", image.size, "white")
    white.paste(image, mask=image)
    return np.asarray(white)


def _open_vendor(path: Path, file: Path) -> Slide:
    """Cut to the scanned area as QuPath does, so that both count pixels from the same corner."""
    try:
        slide = openslide.OpenSlide(file)
    except openslide.OpenSlideError as error:
        raise _unopened(path, str(error)) from error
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

    levels = tuple(
        Level((max(1, round(height / zoom)), max(1, round(width / zoom)), 3), partial(read, index))
        for index, zoom in enumerate(slide.level_downsamples)
    )
    pixel_um = float(slide.properties.get(openslide.PROPERTY_NAME_MPP_X, 0))
    return Slide(path, levels, pixel_um if 0 < pixel_um < math.inf else None)


def _open_tiff(path: Path) -> Slide:
    with tiff.opened(path) as file:
        tissue = [s for s in file.series if not any(w in s.name.lower() for w in _NOT_TISSUE)]
        series = max(tissue or file.series, key=lambda s: math.prod(s.keyframe.shaped[2:4]))
        page, pixel_um = series.keyframe, slide_pixel_um(file, series)
        planes = series.size // page.size
        if planes > 1 and (planes, page.samplesperpixel) != (3, 1):
            raise OctclfError(
                f"{path} holds a stack of {planes} images, and a slide is one picture. "
                "Export one plane as RGB."
            )
        if tiff.needs_converting(page) or tiff.orientation(page) != 1:
            values = np.atleast_3d(tiff.converted(path, page))
            values, notes = picture.turned(path, values, tiff.orientation(page))
            levels = _levels([(values.shape[:2], lambda *box: values[box])], tiff.has_alpha(page))
            return Slide(path, levels, pixel_um, notes)
        pictures = [
            (level.keyframe.shaped[2:4], tiff.window_reader(path, list(level)))
            for level in series.levels
        ]
        return Slide(path, _levels(pictures, tiff.has_alpha(page)), pixel_um)


def _levels(
    pictures: Sequence[tuple[tuple[int, ...], Callable[[slice, slice], Array]]], alpha: bool = True
) -> tuple[Level, ...]:
    """Make RGB levels of each (rows, columns) and its reader of (row, column, channel) values."""
    shape, smallest = pictures[-1]
    spans = [blocks(length, 256) for length in shape]
    boxes = product(*(parts[:: -(-len(parts) // 3)] for parts in spans))
    first = smallest(slice(0, 1), slice(0, 1))
    colours = 3 if first.shape[2] >= 3 else 1
    alpha = alpha and first.shape[2] > colours
    white = opaque = 255.0
    if alpha or first.dtype != np.uint8:
        sample = np.concatenate([smallest(*box).reshape(-1, first.shape[2]) for box in boxes])
        if first.dtype != np.uint8:
            # Cameras put 10 to 16 bits in a 16-bit file, so white is taken from the picture.
            white = float(np.nanquantile(sample[:, :colours], 0.999, method="higher")) or 1.0
            opaque = float(np.nanmax(sample[:, -1]))
        # Some programs fill a spare channel with zeros and call it opacity.
        alpha = alpha and bool(sample[:, colours].any() or not sample[:, :colours].any())

    def read(values_in: Callable[[slice, slice], Array], rows: slice, columns: slice) -> Bytes:
        values = values_in(rows, columns)
        rgb = np.broadcast_to(_bytes(values[..., :colours], white), (*values.shape[:2], 3))
        if not alpha:
            return np.ascontiguousarray(rgb)
        return _on_white(Image.fromarray(np.dstack([rgb, _bytes(values[..., colours], opaque)])))

    return tuple(Level((size[0], size[1], 3), partial(read, reader)) for size, reader in pictures)


def _bytes(values: Array, white: float) -> Bytes:
    if values.dtype != np.uint8:
        values = np.nan_to_num(values * np.float32(255 / (white or 1))).clip(0, 255)
    return values.astype(np.uint8, copy=False)
