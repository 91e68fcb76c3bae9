"""The networks' layers. ``shape`` is that of one window's description."""

from torch import nn

from napari_octclf.classifiers.networks.layers import (
    AsVolume,
    BidirectionalConvLstm,
    ClippedElu,
    EachSlice,
    Scorer,
    VggBlocks,
)
from napari_octclf.classifiers.networks.network import Network, SequenceNetwork

Shape = tuple[int, ...]

LSTM_CHANNELS = 16


def on_frozen_trunk(settings: Network, shape: Shape, n_classes: int) -> Scorer:
    head = _head(settings, shape[1], n_classes)
    return Scorer(nn.Identity(), head, settings.dropout, inputs=shape[1])


def tuned_vgg(
    settings: Network, shape: Shape, n_classes: int, frozen_blocks: int, pooled_px: int | None
) -> Scorer:
    trunk = EachSlice(VggBlocks(frozen_blocks, _activation(settings)))
    return _scorer(settings, [trunk], (512, shape[-1] // 32), pooled_px, n_classes)


def conv_lstm(settings: SequenceNetwork, shape: Shape, n_classes: int, blocks: int) -> Scorer:
    front: list[nn.Module] = []
    for channels in [shape[1], *[2] * (blocks - 1)]:
        front += [*_convolution(settings, channels, 2), *_convolution(settings, 2, 2)]
        front.append(nn.MaxPool2d(2))
    body: list[nn.Module] = [EachSlice(*front)]
    for channels in (2, 2 * LSTM_CHANNELS):
        body.append(EachSlice(nn.BatchNorm2d(channels)))
        body.append(BidirectionalConvLstm(channels, LSTM_CHANNELS))
    maps = (2 * LSTM_CHANNELS, shape[-1] // 2**blocks)
    return _scorer(settings, body, maps, settings.pooled_px, n_classes)


def cnn_3d(settings: SequenceNetwork, shape: Shape, n_classes: int) -> Scorer:
    front: list[nn.Module] = []
    for channels in ((shape[1], 2), (2, 4), (4, 8)):
        front += [*_convolution(settings, *channels), nn.MaxPool2d(2)]
    middle: list[nn.Module] = []
    for channels in ((8, 64), (64, 4)):
        middle.append(nn.BatchNorm3d(channels[0]))
        middle += [nn.Conv3d(*channels, 3, padding=1), _activation(settings)]
    body: list[nn.Module] = [EachSlice(*front), AsVolume(*middle)]
    return _scorer(settings, body, (4, shape[-1] // 8), settings.pooled_px, n_classes)


def _activation(settings: Network) -> nn.Module:
    return nn.ReLU() if settings.activation == "relu" else ClippedElu()


def _convolution(settings: Network, channels: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(channels, outputs, 3, padding=1), _activation(settings)]


def _head(settings: Network, inputs: int, n_classes: int) -> tuple[nn.Linear, nn.Module, nn.Linear]:
    dense = settings.dense
    return nn.Linear(inputs, dense), _activation(settings), nn.Linear(dense, n_classes)


def _scorer(
    settings: Network,
    body: list[nn.Module],
    maps: tuple[int, int],
    pooled_px: int | None,
    n_classes: int,
) -> Scorer:
    """Put the dense layers on a body whose last maps have (channels, side)."""
    channels, side = maps
    step = side // min(pooled_px or side, side)
    flatten = EachSlice(nn.AvgPool2d(step), nn.Flatten())
    head = _head(settings, channels * (side // step) ** 2, n_classes)
    return Scorer(nn.Sequential(*body, flatten), head, settings.dropout)
