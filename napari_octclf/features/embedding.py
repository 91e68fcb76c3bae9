"""Features from frozen pretrained networks, run in NumPy so that they need no PyTorch.

Maps are (image, row, column, channel) float32. Nearly all of the time goes into matrix products,
which release the GIL.
"""

import math
from functools import cache, reduce
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field
from safetensors import safe_open

from napari_octclf.core.arrays import Array, Floats, Mask
from napari_octclf.core.parallel import blocks, one_blas_thread, thread_map
from napari_octclf.core.picture import Picture, Windows
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.features.base import Extractor
from napari_octclf.features.pretrained import Backbone, weights_file
from napari_octclf.features.windows import Patches, SidePx, Slices, filled, resize

Trunk = dict[str, Floats]

# ImageNet's colours, which all three backbones were trained to expect.
MEAN = (0.485, 0.456, 0.406)
SD = (0.229, 0.224, 0.225)
# The numbers that each of VGG16's blocks' convolutions have in the weights file.
VGG_BLOCKS = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
DINO_PATCH_PX = 14
_DINO_HEADS = 6
# The middle of a network describes texture; its end describes objects, which tissue has few of.
_DINO_BLOCKS = (6, 8, 10)
# The layers that name ImageNet's classes. They are nine tenths of VGG16's file.
_HEADS = ("fc.", "head.", "pre_logits.")
# Pixels in one matrix product: enough to keep it busy, few enough to stay in the cache.
_PRODUCT_PX, _CACHED_ROWS = 1024, 128
# The inverse tanh of erf(x / √2), over x, as a polynomial in x². SciPy's erf is ten times slower.
_GELU = (1.173575e-06, -3.176687e-05, -0.0001168317, 0.03644962, 0.7978408)


def describe(backbone: Backbone, images: Floats, masks: Mask) -> Floats:
    """Return (image, feature): each channel's mean and SD at three depths of a frozen backbone.

    ``images`` are (image, row, column, 1 or 3) grey levels from 0 to 255. ``masks`` are (image,
    row, column) at any resolution.
    """
    if backbone == "resnet18":
        found = resnet_stages(images)[1:]
    elif backbone == "vgg16":
        found = vgg_stages(images)[2:]
    else:
        tokens = dino_blocks(images, max(_DINO_BLOCKS))
        grid = [side // DINO_PATCH_PX for side in images.shape[1:3]]
        found = [tokens[block - 1][:, 1:].reshape(len(images), *grid, -1) for block in _DINO_BLOCKS]
    return np.concatenate([part for maps in found for part in _moments(maps, masks)], axis=1)


def resnet_stages(images: Floats, count: int = 4) -> list[Floats]:
    """Return ResNet-18's maps after each of its first ``count`` stages.

    They have 64, 128, 256 and 512 channels, and a cell for every 4, 8, 16 and 32 pixels. Images are
    as for ``describe``, and of any size.
    """
    trunk = _prepared("resnet18", weights_file("resnet18"))
    maps = _relu(_convolve(trunk, "conv1", _imagenet_input(images), stride=2))
    # Zeros pad as well as minus infinity does, after a ReLU.
    maps = _max_pool(np.pad(maps, ((0, 0), (1, 1), (1, 1), (0, 0))), 3)
    outputs = []
    for stage in range(1, count + 1):
        for block, stride in enumerate((1 if stage == 1 else 2, 1)):
            name = f"layer{stage}.{block}"
            change = _relu(_convolve(trunk, f"{name}.conv1", maps, stride))
            change = _convolve(trunk, f"{name}.conv2", change)
            change += _convolve(trunk, f"{name}.downsample.0", maps, stride) if stride > 1 else maps
            maps = _relu(change)
        outputs.append(maps)
    return outputs


def vgg_stages(images: Floats) -> list[Floats]:
    """Return VGG16's maps after each block's pooling: 64, 128, 256, 512 and 512 channels."""
    trunk = _prepared("vgg16", weights_file("vgg16"))
    maps, outputs = _imagenet_input(images), []
    for block in VGG_BLOCKS:
        for layer in block:
            maps = _relu(_convolve(trunk, f"features.{layer}", maps))
        maps = _max_pool(maps, 2)
        outputs.append(maps)
    return outputs


def dino_blocks(images: Floats, count: int = 12) -> list[Floats]:
    """Return DINOv2-small's normalised (image, token, 384) output after each block.

    Token 0 is the class token. The sides of the images must be multiples of 14.
    """
    trunk = _prepared("dinov2-small", weights_file("dinov2-small"))
    tokens, outputs = _dino_tokens(trunk, _imagenet_input(images)), []
    for block in range(count):
        name = f"encoder.layer.{block}"
        attended = _attend(trunk, f"{name}.attention", _norm(trunk, f"{name}.norm1", tokens))
        tokens = tokens + attended * trunk[f"{name}.layer_scale1.lambda1"]
        hidden = _linear(trunk, f"{name}.mlp.fc1", _norm(trunk, f"{name}.norm2", tokens))
        mixed = _linear(trunk, f"{name}.mlp.fc2", _gelu(hidden))
        tokens = tokens + mixed * trunk[f"{name}.layer_scale2.lambda1"]
        outputs.append(_norm(trunk, "layernorm", tokens))
    return outputs


def read_trunk(path: Path) -> Trunk:
    """Return a weights file's arrays as published, without the layers that name classes."""
    with safe_open(path, "np") as file:
        names = [name for name in list(file.keys()) if not name.startswith(_HEADS)]
        return {name: file.get_tensor(name) for name in names}


@cache
def _prepared(backbone: Backbone, path: Path) -> Trunk:
    """Return a trunk with (row, column, in, out) kernels, and batch norms folded into them."""
    trunk = read_trunk(path)
    for key in [key for key in trunk if trunk[key].ndim == 4]:
        name, kernel = key.removesuffix(".weight"), trunk[key].transpose(2, 3, 1, 0)
        if backbone == "resnet18":
            norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
            gain = trunk[f"{norm}.weight"] / np.sqrt(trunk[f"{norm}.running_var"] + 1e-5)
            trunk[f"{name}.bias"] = trunk[f"{norm}.bias"] - trunk[f"{norm}.running_mean"] * gain
            kernel = kernel * gain
        trunk[key] = np.ascontiguousarray(kernel)
    return trunk


def _imagenet_input(images: Floats) -> Floats:
    mean, sd = np.array([MEAN, SD], np.float32)
    scaled: Floats = (images.astype(np.float32) / 255 - mean) / sd
    return scaled


def _convolve(trunk: Trunk, name: str, maps: Floats, stride: int = 1, pad: bool = True) -> Floats:
    kernel = trunk[f"{name}.weight"]
    side, matrix = len(kernel), kernel.reshape(-1, kernel.shape[-1])
    if pad and side > 1:
        maps = np.pad(maps, ((0, 0), (side // 2,) * 2, (side // 2,) * 2, (0, 0)))
    patches = np.moveaxis(sliding_window_view(maps, (side, side), (1, 2)), 3, 5)
    patches = patches[:, ::stride, ::stride]
    count, height, width = patches.shape[:3]
    out = np.empty((count, height, width, matrix.shape[1]), np.float32)
    for images in blocks(count, max(_PRODUCT_PX // (height * width), 1)):
        for rows in blocks(height, max(_PRODUCT_PX // width, 1)):
            part = out[images, rows].reshape(-1, matrix.shape[1])
            np.matmul(patches[images, rows].reshape(len(part), -1), matrix, out=part)
            part += trunk[f"{name}.bias"]
    return out


def _relu(maps: Floats) -> Floats:
    return np.maximum(maps, 0, out=maps)


def _max_pool(maps: Floats, side: int) -> Floats:
    """Take the largest of each square of this side, two pixels apart."""
    for axis in (1, 2):
        runs = np.moveaxis(sliding_window_view(maps, side, axis), -1, 0)
        maps = reduce(np.maximum, runs[:, :, ::2] if axis == 1 else runs[:, :, :, ::2])
    return maps


def _moments(maps: Floats, masks: Mask) -> tuple[Floats, Floats]:
    """Return each channel's mean and SD, weighing a cell by the share of its pixels that count."""
    down, across = (_averaging(masks.shape[axis], maps.shape[axis]) for axis in (1, 2))
    shares = (down @ masks.astype(np.float32) @ across.T).reshape(len(masks), 1, -1)
    shares /= np.maximum(shares.sum(axis=2, keepdims=True), 1e-9)
    cells = maps.reshape(len(maps), -1, maps.shape[-1])
    mean = shares @ cells
    return mean[:, 0], np.sqrt(shares @ np.square(cells - mean))[:, 0]


def _averaging(length: int, cells: int) -> Floats:
    """Return the (cell, pixel) matrix that averages the pixels that each cell touches."""
    edges, pixels = np.arange(cells + 1)[:, None] * length, np.arange(length)
    touched = (pixels >= edges[:-1] // cells) & (pixels < -(-edges[1:] // cells))
    return np.asarray(touched / touched.sum(axis=1, keepdims=True), np.float32)


def _dino_tokens(trunk: Trunk, images: Floats) -> Floats:
    name = "embeddings.patch_embeddings.projection"
    patches = _convolve(trunk, name, images, DINO_PATCH_PX, pad=False)
    count, height, width, channels = patches.shape
    learnt = trunk["embeddings.position_embeddings"][0]
    side = math.isqrt(len(learnt) - 1)
    down = _bicubic(side, height) @ learnt[1:].reshape(side, -1)
    patches += _bicubic(side, width) @ down.reshape(height, side, channels)
    first = np.broadcast_to(trunk["embeddings.cls_token"] + learnt[0], (count, 1, channels))
    return np.concatenate([first, patches.reshape(count, -1, channels)], axis=1)


def _bicubic(old: int, new: int) -> Floats:
    """Return the (new, old) matrix of Keys' cubic resizing, with the -0.75 that DINOv2 used."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    gap = np.abs(taps - centres)
    shares = np.where(
        gap <= 1, (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2
    )
    matrix = np.zeros((new, old), np.float32)
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), shares)
    return matrix


def _attend(trunk: Trunk, name: str, tokens: Floats) -> Floats:
    query, key, value = (
        _linear(trunk, f"{name}.attention.{part}", tokens).reshape(
            *tokens.shape[:2], _DINO_HEADS, -1
        )
        for part in ("query", "key", "value")
    )
    query /= math.sqrt(query.shape[-1])
    heads = np.empty_like(value)
    for image, head in np.ndindex(len(tokens), _DINO_HEADS):
        keys, values = key[image, :, head].T.copy(), value[image, :, head].copy()
        for rows in blocks(len(values), _CACHED_ROWS):
            shares = query[image, rows, head] @ keys
            shares -= shares.max(axis=1, keepdims=True)
            np.exp(shares, out=shares)
            heads[image, rows, head] = shares @ values / shares.sum(axis=1, keepdims=True)
    return _linear(trunk, f"{name}.output.dense", heads.reshape(tokens.shape))


def _gelu(values: Floats) -> Floats:
    """Multiply in place by the normal distribution's share below each value, to within 10⁻⁵."""
    flat = values.reshape(-1, values.shape[-1])
    for part in (flat[rows] for rows in blocks(len(flat), _CACHED_ROWS // 4)):
        square = np.square(part).clip(None, 25)
        share = _GELU[0] * square
        for factor in _GELU[1:-1]:
            share += factor
            share *= square
        share += _GELU[-1]
        share *= part
        np.tanh(share, out=share)
        part *= 0.5
        part += part * share
    return values


def _linear(trunk: Trunk, name: str, tokens: Floats) -> Floats:
    flat: Floats = tokens.reshape(-1, tokens.shape[-1]) @ trunk[f"{name}.weight"].T
    flat += trunk[f"{name}.bias"]
    return flat.reshape(*tokens.shape[:2], -1)


def _norm(trunk: Trunk, name: str, tokens: Floats) -> Floats:
    centred = tokens - tokens.mean(axis=-1, keepdims=True)
    unit = centred / np.sqrt(np.square(centred).mean(axis=-1, keepdims=True) + 1e-6)
    normalised: Floats = unit * trunk[f"{name}.weight"] + trunk[f"{name}.bias"]
    return normalised


_LAYERS = {
    "resnet18": {"stage2": 128, "stage3": 256, "stage4": 512},
    "dinov2-small": {"block6": 384, "block8": 384, "block10": 384},
}
# An input's sides are a multiple of this, and at least twice it.
_GRID_PX = {"resnet18": 16, "dinov2-small": 14}
# Few enough that Cancel acts within a second.
_BATCH_PIXELS = 150_000


class Embedding(Extractor):
    """The mean and SD of every channel, at three depths of ResNet-18 or DINOv2-small."""

    name = "embedding"
    title = "Pretrained features"
    reads = ("image",)
    revision = 2

    backbone: Literal["resnet18", "dinov2-small"] = Field(
        default="resnet18", title="Network", description="DINOv2-small takes three times as long."
    )
    side_px: int = Field(
        default=224,
        title="Largest input (pixels)",
        description="A larger window is reduced to the area of a square of this side.",
        ge=32,
        le=1024,
    )

    def extract(self, picture: Picture, windows: Windows, progress: Progress = SILENT) -> Array:
        shape = self._input_shape(windows)
        batches = blocks(len(windows), max(_BATCH_PIXELS // math.prod(shape), 1))

        def one_batch(batch: slice) -> Floats:
            boxes = [windows.box(index) for index in range(batch.start, batch.stop)]
            images = np.stack([_image(picture, box, shape) for box in boxes])
            masks = np.stack([picture.mask[box] for box in boxes])
            return describe(self.backbone, images, masks)

        with one_blas_thread():
            return np.concatenate(thread_map(one_batch, batches, progress, "Running the network"))

    def feature_names(self, channels: int, calibrated: bool) -> list[str]:
        return [
            f"{layer}_{moment}_{channel}"
            for layer, width in _LAYERS[self.backbone].items()
            for moment in ("mean", "sd")
            for channel in range(width)
        ]

    def _input_shape(self, windows: Windows) -> tuple[int, ...]:
        scale = min(self.side_px / math.sqrt(windows.height * windows.width), 1)
        grid = _GRID_PX[self.backbone]
        sides = (windows.height, windows.width)
        return tuple(max(round(side * scale / grid), 2) * grid for side in sides)


def _image(picture: Picture, box: tuple[slice, slice], shape: tuple[int, ...]) -> Floats:
    # Blanking the background would draw a false edge over the tissue's own outline.
    visible = picture.mask if picture.visible is None else picture.visible
    pixels = filled(picture.data[box][..., :3], visible[box])
    return resize(pixels, shape)


# Few enough that Cancel acts within a second.
_VGG_BATCH_PIXELS = 60_000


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
        patches = super().extract(picture, windows, progress.part(0, 0.05))
        images = np.moveaxis(patches.reshape(-1, *patches.shape[2:]), 1, 3)
        batches = blocks(len(images), max(_VGG_BATCH_PIXELS // self.side_px**2, 1))
        whole = np.ones((1, 1, 1), bool)
        with one_blas_thread():
            described = thread_map(
                lambda batch: describe(self.backbone, images[batch], whole),
                batches,
                progress.part(0.05, 1),
                "Running VGG16",
            )
        return np.concatenate(described).reshape(*patches.shape[:2], -1)
