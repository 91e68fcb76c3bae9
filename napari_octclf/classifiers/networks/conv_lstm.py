"""A convolutional LSTM that reads a window's slices down and up again."""

from typing import TYPE_CHECKING

from pydantic import Field

from napari_octclf.classifiers.networks.network import (
    Dropout,
    LearningRate,
    Optimiser,
    SequenceNetwork,
)

if TYPE_CHECKING:
    from napari_octclf.classifiers.networks.layers import Scorer


class ConvLstm(SequenceNetwork):
    """Blocks of paired 2-channel convolutions, then two bidirectional 16-channel LSTM layers."""

    name = "conv-lstm"
    title = "Convolutional LSTM"

    optimiser: Optimiser = "adadelta"
    learning_rate: LearningRate = 1.0
    dropout: Dropout = 0.0
    blocks: int = Field(
        default=3,
        title="Convolutional blocks",
        description="Each halves the side of the slices. The paper has 2.",
        ge=1,
        le=5,
    )

    def build(self, shape: tuple[int, ...], n_classes: int) -> "Scorer":
        from napari_octclf.classifiers.networks.architectures import conv_lstm

        return conv_lstm(self, shape, n_classes, self.blocks)
