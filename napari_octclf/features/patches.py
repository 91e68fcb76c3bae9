"""Blurred and resized en-face sequences: what the networks look at."""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field
from scipy import ndimage

from napari_octclf.core.arrays import Array, Bytes
from napari_octclf.core.picture import Picture, Windows
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.features.base import Extractor, Output
from napari_octclf.features.resampling import filled, resize, spread

Slices = Annotated[
    int,
    Field(
        title="Slices",
        description="En-face slices, spread evenly over the analysed depth. The paper has 25 for "
        "each ovary.",
        ge=1,
        le=200,
    ),
]
SidePx = Annotated[
    int,
    Field(title="Input (pixels)", description="A window is resized to this side.", ge=32, le=1024),
]


class Patches(Extractor):
    """A fixed number of slices of a fixed size. A single image is a sequence of one."""

    name = "patches"
    title = "En-face sequences"
    reads = ("stack", "image")
    gives: ClassVar[Output] = "patches"

    slices: Slices = 8
    side_px: SidePx = 64
    blur_px: float = Field(
        default=1.0,
        title="Blur (pixels)",
        description="σ of the Gaussian that softens speckle, before resizing.",
        ge=0,
        le=20,
    )

    def extract(self, picture: Picture, windows: Windows, progress: Progress = SILENT) -> Array:
        """Return (window, slice, channel, row, column) grey levels."""
        steps = progress.steps(range(len(windows)))
        return np.stack([self.patch(picture, windows, index) for index, _ in steps])

    def patch(self, picture: Picture, windows: Windows, index: int) -> Bytes:
        """Return one window as (slice, channel, row, column)."""
        box = windows.box(index)
        stack = picture.content == "stack"
        channels = spread(picture.data.shape[2], self.slices) if stack else slice(0, 3)
        values = filled(picture.data[box][..., channels], picture.mask[box])
        values = ndimage.gaussian_filter(values, self.blur_px, axes=(0, 1))
        # A small region keeps the magnification of a whole window, and is mirrored to fill one.
        shape = tuple(
            int(np.clip(round(self.side_px * side / whole), 1, self.side_px))
            for side, whole in zip(values.shape, windows.nominal, strict=False)
        )
        missing = [(0, self.side_px - side) for side in shape]
        values = np.pad(resize(values, shape), [*missing, (0, 0)], mode="symmetric")
        planes = np.moveaxis(values, 2, 0).round().astype(np.uint8)
        return planes[:, None] if stack else planes[None]
