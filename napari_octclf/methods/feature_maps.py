"""A scan's features on a grid. No label has a say in them, so they are computed once and cached.

A paper's method has a coarse grid of overlapping windows. The pixel method has a cell every pixel
or few, and keeps only the picture of cells, since its filters are quicker to compute than to read.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from scipy import ndimage

from napari_octclf.core.arrays import Array, Bytes, Floats, Ints, Mask, pack
from napari_octclf.core.geometry import rasterise
from napari_octclf.core.parallel import blocks, thread_map
from napari_octclf.core.picture import Picture, Windows
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.scan import Plane, ScanKind
from napari_octclf.features.context import context_of
from napari_octclf.features.filters import REACH, Filters, cell_means, filled
from napari_octclf.methods.bscan_band import judged_band
from napari_octclf.methods.pipeline import Pipeline, ViewedScan
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.optics.quality import Acquisition

# Fewer pixels than this have no texture to speak of.
MIN_PIXELS = 32
MIN_SIDE = 4
# How many of a volume's B-scans are read within one window's width.
BSCANS_PER_WINDOW = 5
# A window with less tissue than this share says too little to be asked.
LEAST_COVER = 0.1
# Features are computed in bands of about this many pixels or cells, which bounds memory.
_BAND_PIXELS = 700_000
_SLAB_PIXELS = 64_000


@dataclass(frozen=True, eq=False)
class Lattice:
    """Windows at every top with every left, and how many pixels count in each: (top, left)."""

    tops: Ints
    lefts: Ints
    size: tuple[int, int]
    pixels: Ints


def box_sums(mask: Mask, tops: Ints, bottoms: Ints, lefts: Ints, rights: Ints) -> Ints:
    """Count a mask's pixels in the box of every (top, bottom) with every (left, right)."""
    sums = np.empty((len(tops), len(lefts)), np.int64)
    for row, (top, bottom) in enumerate(zip(tops, bottoms, strict=True)):
        running = np.append(0, np.cumsum(np.count_nonzero(mask[top:bottom], axis=0)))
        sums[row] = running[rights] - running[lefts]
    return sums


def _slide(length: int, size: int, steps: int) -> Ints:
    # An even stride keeps overlapping windows on one wavelet grid, so that they share their work.
    stride = max(size // steps // 2 * 2, 2)
    return np.append(np.arange(0, length - size, stride), length - size)


def cover_plane(mask: Mask, window: tuple[int, int], steps: int) -> Lattice:
    """Slide windows over a whole plane, right up to its edges."""
    size = (min(window[0], mask.shape[0]), min(window[1], mask.shape[1]))
    tops, lefts = _slide(mask.shape[0], size[0], steps), _slide(mask.shape[1], size[1], steps)
    return Lattice(tops, lefts, size, box_sums(mask, tops, tops + size[0], lefts, lefts + size[1]))


@dataclass(frozen=True, eq=False)
class Band:
    """Some described windows: each one's place in the grid, its tissue in pixels and as a share of
    the window, and its features. Windows at several depths of a B-scan share a place."""

    rows: Ints
    columns: Ints
    pixels: Array
    cover: Array
    features: Array


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """One scan as one pipeline describes it.

    Attributes
    ----------
    tissue, grey
        What is judged and how bright it is, on the overlay's plane in the scan's pixels.
    tops, lefts, size
        The grid's windows or cells, in the scan's pixels.
    channels, calibrated
        What the extractor was shown, by which its features are named.
    acquisition
        How the scan was made, for a model to hold against its training scans.
    cells, context
        The pixel method's (row, column, channel) picture, and its patches' pretrained features.
    mirrored
        Whether the scan is a B-scan stored upside down. The grid is upright all the same, so
        ``tops`` count from the scan's last row.
    """

    pipeline: Pipeline
    tissue: Mask
    grey: Bytes
    tops: Floats
    lefts: Floats
    size: Floats
    channels: int
    calibrated: bool = False
    acquisition: Acquisition = field(default_factory=Acquisition)
    cells: Array | None = None
    context: Array | None = None
    mirrored: bool = False
    windows: Callable[[Progress], Iterator[Band]] = field(default=lambda _: iter(()))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.tops), len(self.lefts)

    def at_centres(self, values: Array) -> Array:
        """Return a map of the scan's pixels at the middle of each window or cell."""
        values = values[::-1] if self.mirrored else values
        rows, columns = (
            np.clip(starts + side / 2, 0, length - 1).astype(int)
            for starts, side, length in zip(
                (self.tops, self.lefts), self.size, values.shape, strict=True
            )
        )
        return np.asarray(values[rows][:, columns])

    def count(self, mask: Mask) -> Ints:
        """Return how many pixels of a mask lie in each window, or nearest to it on its B-scan."""
        tops, bottoms = self.tops, self.tops + self.size[0]
        if self.pipeline.samples_bscans:
            middles = (tops + bottoms) / 2
            edges = np.r_[0, (middles[1:] + middles[:-1]) / 2, len(mask)]
            tops, bottoms = edges[:-1], edges[1:]
        rows = np.clip([tops, bottoms], 0, mask.shape[0]).round().astype(int)
        columns = (
            np.clip([self.lefts, self.lefts + self.size[1]], 0, mask.shape[1]).round().astype(int)
        )
        return box_sums(mask[::-1] if self.mirrored else mask, *rows, *columns)

    def bands(self, progress: Progress = SILENT) -> Iterator[Band]:
        """Yield the features of all tissue, from the top down."""
        if self.cells is None:
            yield from self.windows(progress)
        elif self.cells[..., 0].size <= _BAND_PIXELS:
            yield self._all_cells
        else:
            yield from cell_bands(self.pipeline, self.cells, self.asked, progress)

    @cached_property
    def asked(self) -> Mask:
        """The cells that speak for some tissue."""
        return np.asarray(ndimage.maximum_filter(self.at_centres(self.tissue), 3))

    @property
    def cell_grey(self) -> Floats:
        """The grey level of each cell of a single picture."""
        assert self.cells is not None
        return np.asarray(self.cells[..., :-1].mean(axis=2, dtype="f4"))

    @cached_property
    def _all_cells(self) -> Band:
        assert self.cells is not None
        return next(cell_bands(self.pipeline, self.cells, self.asked))

    def packed(self, progress: Progress = SILENT) -> Array:
        """Return it as one array, for the cache."""
        parts = {name: getattr(self, name) for name in _KEPT}
        parts["acquisition"] = self.acquisition.packed()
        if self.context is not None:
            parts["context"] = self.context
        if self.cells is not None:
            return pack(**parts, cells=self.cells)
        bands = [vars(band) for band in self.bands(progress)]
        joined = {
            name: np.concatenate([band[name] for band in bands]) for name in (bands or [{}])[0]
        }
        return pack(**parts, **joined)

    @classmethod
    def unpacked(cls, pipeline: Pipeline, packed: Array) -> "FeatureMap":
        parts = {name: packed[name] for name in packed.dtype.names or ()}
        kept: dict[str, Any] = {}
        for name in _KEPT:
            part = parts.pop(name)
            kept[name] = part if part.ndim else part.item()
        kept["acquisition"] = Acquisition.unpacked(parts.pop("acquisition"))
        kept |= {name: parts.pop(name, None) for name in ("cells", "context")}
        bands = [Band(**parts)] if parts else []
        return cls(pipeline, **kept, windows=lambda _: iter(bands))


_KEPT = ("tissue", "grey", "tops", "lefts", "size", "channels", "calibrated", "mirrored")


def cell_bands(
    pipeline: Pipeline, cells: Array, asked: Mask, progress: Progress = SILENT
) -> Iterator[Band]:
    """Yield the features of some cells of a picture."""
    parts = blocks(len(asked), max(_BAND_PIXELS // asked.shape[1], REACH))
    for part, step in progress.steps(parts):
        rows, columns = np.nonzero(asked[part])
        seen = slice(max(part.start - REACH, 0), part.stop + REACH)
        picture = Picture(cells[seen], asked[seen], upright=pipeline.plane is Plane.BSCAN)
        windows = Windows(rows + part.start - seen.start, columns, 1, 1, (1, 1))
        features = pipeline.method.extractor.extract(picture, windows, step)
        ones = np.ones(len(rows), np.float32)
        yield Band(rows + part.start, columns, ones, ones, features)


def describe_scan(
    pipeline: Pipeline,
    prepared: PreparedScan,
    excluded: shapely.Geometry | None = None,
    progress: Progress = SILENT,
    window: tuple[int, int] | None = None,
) -> FeatureMap:
    """Read a scan, as training, validation and prediction all do.

    ``excluded`` is tissue that nothing may read. Windows are described only when asked for.
    """
    pipeline.profile.check(prepared.scan)
    viewed = pipeline.open(prepared)
    tissue = viewed.tissue(None, progress.part(0, 0.6))
    if prepared.scan.kind is ScanKind.BSCAN and (pipeline.dense or not viewed.prepared.literal):
        tissue = judged_band(viewed, tissue)
    barred = np.zeros_like(tissue)
    if excluded is not None:
        barred = rasterise(excluded, (slice(0, tissue.shape[0]), slice(0, tissue.shape[1])))
        barred = viewed.upright(barred)
    if isinstance(filters := pipeline.method.extractor, Filters):
        return _cell_map(viewed, filters, tissue, barred, progress.part(0.6, 1))
    lay = _bscan_map if pipeline.samples_bscans else _window_map
    return lay(viewed, tissue & ~barred, barred, window or pipeline.window)


def _laid(viewed: ViewedScan, tissue: Mask, tops: Array, lefts: Array, size: Array) -> FeatureMap:
    """Return a map without features, given its grid in the model's pixels."""
    prepared, strides = viewed.prepared, viewed.strides
    if prepared.scan.kind is ScanKind.VOLUME:
        grey = prepared.enface(min(2, prepared.scan.shape[2] - 1))
    else:
        grey = prepared.image().mean(axis=2, dtype=np.float32).astype(np.uint8)
    corner = (slice(0, 1), slice(0, 1))
    shown = viewed.picture(
        corner, np.ones((1, 1), bool), 0 if viewed.pipeline.samples_bscans else None
    )
    down = 1 if viewed.pipeline.samples_bscans else strides[0]
    return FeatureMap(
        pipeline=viewed.pipeline,
        tissue=viewed.upright(tissue),
        grey=grey,
        tops=np.asarray(tops * down, float),
        lefts=np.asarray(lefts * strides[1], float),
        size=np.asarray(size * np.array([down, strides[1]]), float),
        channels=shown.data.shape[2],
        calibrated=shown.calibrated,
        acquisition=prepared.acquisition(),
        mirrored=prepared.volume.mirrored,
    )


def _cell_map(
    viewed: ViewedScan, filters: Filters, tissue: Mask, barred: Mask, progress: Progress
) -> FeatureMap:
    size, upright = viewed.pipeline.window, viewed.pipeline.plane is Plane.BSCAN
    # What is above and below tissue in a B-scan tells of it. What is beside it en face does not.
    known = viewed.pick(~barred if upright else tissue & ~barred, viewed.whole)

    def read(rows: slice) -> Floats:
        box = rows, viewed.whole[1]
        return filters.cells(viewed.picture(box, known[box]), size)

    volume = viewed.prepared.scan.kind is ScanKind.VOLUME
    slab = max(_SLAB_PIXELS // known.shape[1] // size[0], 1) * size[0] if volume else len(known)
    cells = np.concatenate(
        thread_map(read, blocks(len(known), slab), progress, "Reading the tissue")
    )
    cells = filled(cells, cell_means(known, size) > 0.99)
    tops, lefts = (np.arange(count) * side for count, side in zip(cells.shape, size, strict=False))
    laid = _laid(viewed, tissue & ~barred, tops, lefts, np.array(size))
    if filters.backbone:
        whole = viewed.picture(viewed.whole, known)
        laid = replace(laid, context=context_of(whole, size, progress.quiet()))
    return replace(laid, channels=cells.shape[2], cells=cells.astype(np.float16))


def _band(
    viewed: ViewedScan,
    mask: Mask,
    visible: Mask | None,
    lattice: Lattice,
    part: slice,
    bscan: int | None,
    progress: Progress,
) -> Iterator[Band]:
    """Yield some rows of windows, if any holds tissue."""
    pixels = lattice.pixels[part]
    cover = pixels / (lattice.size[0] * lattice.size[1])
    rows, columns = np.nonzero((cover >= LEAST_COVER) & (pixels >= MIN_PIXELS))
    if len(rows) and min(lattice.size) >= MIN_SIDE:
        tops = lattice.tops[part]
        box = slice(int(tops[0]), int(tops[-1]) + lattice.size[0]), viewed.whole[1]
        picture = viewed.picture(box, mask[box], bscan, progress.quiet())
        picture = replace(picture, visible=None if visible is None else visible[box])
        windows = Windows(
            tops[rows] - tops[0], lattice.lefts[columns], *lattice.size, viewed.pipeline.window
        )
        features = viewed.pipeline.method.extractor.extract(picture, windows, progress)
        yield Band(
            rows + part.start, columns, pixels[rows, columns], cover[rows, columns], features
        )


def _window_map(
    viewed: ViewedScan, tissue: Mask, barred: Mask, window: tuple[int, int]
) -> FeatureMap:
    steps = viewed.pipeline.method.steps
    mask, visible = viewed.pick(tissue, viewed.whole), ~viewed.pick(barred, viewed.whole)
    lattice = cover_plane(mask, window, steps)

    def windows(progress: Progress) -> Iterator[Band]:
        per_band = max(len(lattice.tops) * _BAND_PIXELS // mask.size, steps)
        for part, step in progress.steps(blocks(len(lattice.tops), per_band)):
            yield from _band(viewed, mask, visible, lattice, part, None, step)

    laid = _laid(viewed, tissue, lattice.tops, lattice.lefts, np.array(lattice.size))
    return replace(laid, windows=windows)


def _bscan_map(
    viewed: ViewedScan, tissue: Mask, barred: Mask, window: tuple[int, int]
) -> FeatureMap:
    """Read evenly spaced B-scans, each of which speaks for a window's width of its neighbours."""
    scan, steps = viewed.prepared.scan, viewed.pipeline.method.steps
    width = window[1] * viewed.strides[1]
    if scan.spacing.x and scan.spacing.y:
        width *= scan.spacing.x / scan.spacing.y
    count = int(np.ceil((len(tissue) - 1) / max(width / BSCANS_PER_WINDOW, 1))) + 1
    bscans = np.unique(np.linspace(0, len(tissue) - 1, count).round().astype(int))

    def windows(progress: Progress) -> Iterator[Band]:
        for (row, bscan), step in progress.steps(list(enumerate(bscans.tolist()))):
            mask = viewed.pick(viewed.tissue(bscan) & ~barred[bscan], viewed.whole)
            lattice = cover_plane(mask, window, steps)
            for band in _band(
                viewed, mask, None, lattice, slice(0, len(lattice.tops)), bscan, step
            ):
                yield replace(band, rows=np.full_like(band.rows, row))

    across = cover_plane(np.zeros((1, len(viewed.columns)), bool), window, steps)
    size = np.array([max(width, 2), across.size[1]])
    return replace(
        _laid(viewed, tissue, bscans + 0.5 - size[0] / 2, across.lefts, size), windows=windows
    )
