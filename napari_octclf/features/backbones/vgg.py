"""The five convolutional blocks of VGG16."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from napari_octclf.features.backbones.runtime import Tensors

# The numbers that each block's convolutions have in the weights file.
BLOCKS = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))


def stages(
    weights: Tensors, images: Tensor, activate: Callable[[Tensor], Tensor] = torch.relu
) -> list[Tensor]:
    """Return the maps after each block's pooling: 64, 128, 256, 512 and 512 channels."""
    maps = images.contiguous(memory_format=torch.channels_last)
    outputs = []
    for block in BLOCKS:
        for layer in block:
            kernel, bias = weights[f"features.{layer}.weight"], weights[f"features.{layer}.bias"]
            maps = activate(functional.conv2d(maps, kernel, bias, padding=1))
        maps = functional.max_pool2d(maps, 2)
        outputs.append(maps)
    return outputs
