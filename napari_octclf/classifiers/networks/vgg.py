"""VGG16 from ImageNet weights: a dense head on the frozen trunk, or fine-tuned as in the paper."""

from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from napari_octclf.classifiers.networks.network import (
    Activation,
    Batch,
    LearningRate,
    Network,
    PooledPx,
)
from napari_octclf.features.pretrained import Backbone

if TYPE_CHECKING:
    from napari_octclf.classifiers.networks.layers import Scorer


class Vgg(Network):
    """The re-encoding and decoding layers, on what the frozen trunk gave for each slice."""

    name = "vgg"
    title = "Dense head on the frozen VGG16"
    takes = "slices"

    batch: Batch = 32
    activation: Activation = "relu"

    def build(self, shape: tuple[int, ...], n_classes: int) -> "Scorer":
        from napari_octclf.classifiers.networks.architectures import on_frozen_trunk

        return on_frozen_trunk(self, shape, n_classes)


class TunedVgg(Network):
    """The whole of VGG16, with its first blocks frozen. It wants a graphics card."""

    name = "vgg-tuned"
    title = "Fine-tuned VGG16"
    backbone: ClassVar[Backbone] = "vgg16"
    large = True

    batch: Batch = 2
    learning_rate: LearningRate = 0.00001
    activation: Activation = "relu"
    frozen_blocks: int = Field(
        default=1,
        title="Frozen blocks",
        description="Of five, how many keep their ImageNet weights. The paper has 1.",
        ge=0,
        le=5,
    )
    pooled_px: PooledPx = 1

    def build(self, shape: tuple[int, ...], n_classes: int) -> "Scorer":
        from napari_octclf.classifiers.networks.architectures import tuned_vgg

        return tuned_vgg(self, shape, n_classes, self.frozen_blocks, self.pooled_px)
