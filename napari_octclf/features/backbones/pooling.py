"""From images to one vector each: a backbone's maps, pooled over the pixels that count."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from napari_octclf.core.arrays import Floats, Mask
from napari_octclf.features.backbones import dino, resnet, vgg
from napari_octclf.features.backbones.runtime import device, imagenet_input, load_trunk, one_core
from napari_octclf.features.pretrained import Backbone

# The middle of a network describes texture; its end describes objects, which tissue has few of.
_DINO_BLOCKS = (6, 8, 10)


def describe(backbone: Backbone, images: Floats, masks: Mask) -> Floats:
    """Return (image, feature): each channel's mean and SD at three depths of a frozen backbone.

    ``images`` are (image, 1 or 3, row, column) grey levels. ``masks`` are (image, row, column) at
    any resolution.
    """
    with torch.inference_mode(), one_core():
        inputs = imagenet_input(torch.tensor(images, dtype=torch.float32, device=device()))
        counted = torch.tensor(masks, dtype=torch.float32)[:, None]
        pooled = [part for maps in _maps(backbone, inputs) for part in _moments(maps, counted)]
        return np.asarray(torch.cat(pooled, dim=1).cpu().numpy())


def _maps(backbone: Backbone, inputs: Tensor) -> list[Tensor]:
    weights = load_trunk(backbone)
    if backbone == "resnet18":
        return resnet.stages(weights, inputs)[1:]
    if backbone == "vgg16":
        return vgg.stages(weights, inputs)[2:]
    tokens = dino.blocks(weights, inputs, max(_DINO_BLOCKS))
    grid = [side // dino.PATCH_PX for side in inputs.shape[2:]]
    return [tokens[block - 1][:, 1:].transpose(1, 2).unflatten(2, grid) for block in _DINO_BLOCKS]


def _moments(maps: Tensor, counted: Tensor) -> tuple[Tensor, Tensor]:
    # On the processor, since MPS pools only sizes that divide evenly.
    shares = functional.adaptive_avg_pool2d(counted, (maps.shape[2], maps.shape[3]))
    shares = (shares / shares.sum((2, 3), keepdim=True).clamp_min(1e-9)).to(maps.device)
    mean = (maps * shares).sum((2, 3), keepdim=True)
    return mean.flatten(1), ((maps - mean).square() * shares).sum((2, 3)).sqrt()
