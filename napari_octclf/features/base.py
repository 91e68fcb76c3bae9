"""What every feature extractor is."""

from abc import abstractmethod
from typing import ClassVar, Literal, Self

from napari_octclf.core.arrays import Array
from napari_octclf.core.picture import Content, Picture, Windows
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.records import Part

# What an extractor gives for each window, and so which classifiers can follow it:
#   vector     (window, feature) float32, all finite
#   responses  (window, sample, filter); the classifier learns a dictionary from them
#   patches    (window, slice, channel, row, column) uint8; the classifier is a network
#   slices     (window, slice, feature); the classifier scores each slice
#   pixels     (cell, filter) float32; there is a cell every pixel or few
Output = Literal["vector", "responses", "patches", "slices", "pixels"]


class Extractor(Part):
    """Describes windows of a picture. It learns nothing, so its results serve every fold.

    A window's description depends only on the settings and on the pixels that count.
    """

    reads: ClassVar[tuple[Content, ...]]
    gives: ClassVar[Output] = "vector"
    # Raise it whenever the values change, so that cached ones are not reused.
    revision: ClassVar[int] = 1

    @abstractmethod
    def extract(self, picture: Picture, windows: Windows, progress: Progress = SILENT) -> Array:
        """Return one description for each window, in order."""

    def feature_names(self, channels: int, calibrated: bool) -> list[str]:
        """Name the columns of a vector, for a picture with that many channels."""
        return []

    def fitting(self, height: int, width: int) -> Self:
        """Return these settings without what does not fit a study's smallest windows."""
        return self

    def upright(self) -> Self:
        """Return these settings for single B-scans, which all lie the same way up."""
        return self

    def unavailable(self) -> str | None:
        """Say what must be installed before this can run, or ``None`` if nothing."""
        return None
