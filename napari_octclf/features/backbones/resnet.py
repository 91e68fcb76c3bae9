"""ResNet-18, frozen."""

import torch
from torch import Tensor
from torch.nn import functional

from napari_octclf.features.backbones.runtime import Tensors


def stages(weights: Tensors, images: Tensor) -> list[Tensor]:
    """Return the maps after each of the four stages: 64, 128, 256 and 512 channels."""
    images = images.contiguous(memory_format=torch.channels_last)
    maps = _convolve(weights, "conv1", "bn1", images, stride=2).relu_()
    maps = functional.max_pool2d(maps, 3, stride=2, padding=1)
    outputs = []
    for stage in range(1, 5):
        maps = _block(weights, f"layer{stage}.0", maps, stride=1 if stage == 1 else 2)
        maps = _block(weights, f"layer{stage}.1", maps, stride=1)
        outputs.append(maps)
    return outputs


def _block(weights: Tensors, name: str, maps: Tensor, stride: int) -> Tensor:
    change = _convolve(weights, f"{name}.conv1", f"{name}.bn1", maps, stride).relu_()
    change = _convolve(weights, f"{name}.conv2", f"{name}.bn2", change, 1)
    if stride > 1:
        maps = _convolve(weights, f"{name}.downsample.0", f"{name}.downsample.1", maps, stride)
    return (maps + change).relu_()


def _convolve(weights: Tensors, name: str, norm: str, maps: Tensor, stride: int) -> Tensor:
    kernel = weights[f"{name}.weight"]
    maps = functional.conv2d(maps, kernel, stride=stride, padding=kernel.shape[-1] // 2)
    mean, variance = weights[f"{norm}.running_mean"], weights[f"{norm}.running_var"]
    scale, shift = weights[f"{norm}.weight"], weights[f"{norm}.bias"]
    return functional.batch_norm(maps, mean, variance, scale, shift)
