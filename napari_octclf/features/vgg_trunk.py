"""What a wholly frozen VGG16 makes of each slice. It is computed once and serves every fold."""

from typing import ClassVar

import numpy as np

from napari_octclf.core.arrays import Array
from napari_octclf.core.parallel import blocks, thread_map
from napari_octclf.core.picture import Picture, Windows
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.features.patches import Patches, SidePx, Slices
from napari_octclf.features.pretrained import Backbone, deep_unavailable, require_deep

# Few enough that Cancel acts within a second.
_BATCH_PIXELS = 60_000


class VggTrunk(Patches):
    """The mean and SD of every channel of VGG16's last three blocks, for each slice."""

    name = "vgg-trunk"
    title = "Frozen VGG16"
    gives = "slices"
    backbone: ClassVar[Backbone] = "vgg16"

    slices: Slices = 4
    side_px: SidePx = 96

    def extract(self, picture: Picture, windows: Windows, progress: Progress = SILENT) -> Array:
        """Return (window, slice, feature)."""
        require_deep()
        from napari_octclf.features.backbones.pooling import describe

        patches = super().extract(picture, windows, progress.part(0, 0.05))
        images = patches.reshape(-1, *patches.shape[2:])
        batches = blocks(len(images), max(_BATCH_PIXELS // self.side_px**2, 1))
        whole = np.ones((1, 1, 1), bool)
        described = thread_map(
            lambda batch: describe(self.backbone, images[batch], whole),
            batches,
            progress.part(0.05, 1),
            "Running VGG16",
        )
        return np.concatenate(described).reshape(*patches.shape[:2], -1)

    def unavailable(self) -> str | None:
        return deep_unavailable()
