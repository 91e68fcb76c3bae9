"""A 3-D convolutional network."""

from typing import TYPE_CHECKING

from napari_octclf.classifiers.networks.network import SequenceNetwork

if TYPE_CHECKING:
    from napari_octclf.classifiers.networks.layers import Scorer


class Cnn3d(SequenceNetwork):
    """2-D convolutions of 2, 4 and 8 channels on each slice, then 3-D ones of 64 and 4."""

    name = "cnn-3d"
    title = "3-D convolutional network"

    def build(self, shape: tuple[int, ...], n_classes: int) -> "Scorer":
        from napari_octclf.classifiers.networks.architectures import cnn_3d

        return cnn_3d(self, shape, n_classes)
