"""A slide as a pyramid of lazy RGB pictures. Its label and macro images are never read."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from napari_octclf.core.arrays import Bytes
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.parallel import blocks
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.io.slides_formats import Level, open_levels
from napari_octclf.io.stored import reading

SLIDE_SUFFIXES = (
    ".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".dcm",
    ".tif", ".tiff", ".btf", ".tf8", ".jpg", ".jpeg", ".png", ".bmp",
)  # fmt: skip

# A crop is read in squares of about this side, so that a slide without a pyramid fits in memory.
_READ_PX = 2048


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
        picture = np.empty((*shape, 3), np.uint8)
        tiles = list(product(blocks(shape[0], side), blocks(shape[1], side)))
        for (rows, columns), _ in progress.steps(tiles, "Reading the slide"):
            corners = np.array([[rows.start, columns.start], [rows.stop, columns.stop]])
            edges = np.minimum(start * zoom + corners * step, level.shape[:2])
            (top, left), (bottom, right) = np.floor(edges[0]), np.ceil(edges[1])
            with reading(self.path):
                source = level[int(top) : int(bottom), int(left) : int(right)]
            y0, x0, y1, x1 = (edges - (top, left)).ravel()
            picture[rows, columns] = Image.fromarray(source).resize(
                (columns.stop - columns.start, rows.stop - rows.start),
                Image.Resampling.BILINEAR,
                box=(x0, y0, x1, y1),
                reducing_gap=2.0,
            )
        return picture

    def _coarsest_for(self, reduction: float) -> Level:
        return [
            level for level in self.levels if self.shape[1] / level.shape[1] <= reduction * 1.05
        ][-1]


def open_slide(path: Path | str) -> Slide:
    """Open a whole-slide file, a TIFF or a photograph. A tiled file's pixels stay on disk."""
    path = Path(path)
    if not path.is_file():
        raise OctclfError(f"There is no slide file at {path}. Check the name and the drive.")
    with reading(path):
        levels, pixel_um = open_levels(path)
    return Slide(path, tuple(levels), pixel_um)
