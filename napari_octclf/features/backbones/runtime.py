"""What the networks share: the device, the weights and the input's scale."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch
from safetensors import safe_open
from threadpoolctl import ThreadpoolController
from torch import Tensor

from napari_octclf.features.pretrained import Backbone, weights_file

Tensors = dict[str, Tensor]

# ImageNet's colours, which all three backbones were trained to expect.
MEAN = (0.485, 0.456, 0.406)
SD = (0.229, 0.224, 0.225)
# The layers that name ImageNet's classes. They are nine tenths of VGG16's file.
_HEADS = ("fc.", "head.", "pre_logits.")


def device() -> torch.device:
    """Return the graphics card (CUDA or MPS) if there is one, or else the processor."""
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


@contextmanager
def one_core() -> Iterator[None]:
    """Keep this thread's PyTorch work on one core, and leave other users of PyTorch alone.

    Folds, scans and batches already run side by side, and nested thread pools slow each other.
    """
    # PyTorch sets a thread's count when that thread first asks, which would undo the limit.
    torch.get_num_threads()
    with _openmp().limit(limits=1):
        yield


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def load_trunk(backbone: Backbone) -> Tensors:
    """Return a backbone's weights on the device. They are shared, so do not change them."""
    return _read(weights_file(backbone))


@cache
def _read(path: Path) -> Tensors:
    with safe_open(path, "pt") as file:
        names = [name for name in list(file.keys()) if not name.startswith(_HEADS)]
        return {name: file.get_tensor(name).to(device(), copy=True) for name in names}


def imagenet_input(images: Tensor) -> Tensor:
    """Turn (image, 1 or 3, row, column) grey levels from 0 to 255 into a backbone's input."""
    mean, sd = (torch.tensor(each, device=images.device).view(3, 1, 1) for each in (MEAN, SD))
    return (images / 255 - mean) / sd
