"""DINOv2-small, frozen: a vision transformer of twelve blocks on patches of 14 pixels."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from napari_octclf.features.backbones.runtime import Tensors

PATCH_PX = 14
BLOCKS = 12
HEADS = 6
WIDTH = 384


def blocks(weights: Tensors, images: Tensor, count: int = BLOCKS) -> list[Tensor]:
    """Return the normalised (image, token, 384) output of each block. Token 0 is the class token.

    The sides of the images must be multiples of 14.
    """
    tokens = _embed(weights, images)
    outputs = []
    for block in range(count):
        tokens = _block(weights, f"encoder.layer.{block}", tokens)
        outputs.append(_norm(weights, "layernorm", tokens))
    return outputs


def _embed(weights: Tensors, images: Tensor) -> Tensor:
    name = "embeddings.patch_embeddings.projection"
    patches = functional.conv2d(
        images, weights[f"{name}.weight"], weights[f"{name}.bias"], stride=PATCH_PX
    )
    learnt = weights["embeddings.position_embeddings"]
    side = math.isqrt(learnt.shape[1] - 1)
    grid = learnt[:, 1:].reshape(1, side, side, WIDTH).permute(0, 3, 1, 2)
    # On the processor, since not every release of PyTorch has bicubic resizing on MPS.
    positions = functional.interpolate(grid.cpu(), patches.shape[2:], mode="bicubic")
    patches = (patches + positions.to(patches.device)).flatten(2).transpose(1, 2)
    first = weights["embeddings.cls_token"] + learnt[:, :1]
    return torch.cat([first.expand(len(images), 1, WIDTH), patches], dim=1)


def _block(weights: Tensors, name: str, tokens: Tensor) -> Tensor:
    attended = _attend(weights, f"{name}.attention", _norm(weights, f"{name}.norm1", tokens))
    tokens = tokens.addcmul(attended, weights[f"{name}.layer_scale1.lambda1"])
    hidden = _linear(weights, f"{name}.mlp.fc1", _norm(weights, f"{name}.norm2", tokens))
    mixed = _linear(weights, f"{name}.mlp.fc2", functional.gelu(hidden))
    return tokens.addcmul(mixed, weights[f"{name}.layer_scale2.lambda1"])


def _attend(weights: Tensors, name: str, tokens: Tensor) -> Tensor:
    query, key, value = (
        _linear(weights, f"{name}.attention.{part}", tokens)
        .reshape(len(tokens), -1, HEADS, WIDTH // HEADS)
        .transpose(1, 2)
        for part in ("query", "key", "value")
    )
    heads = functional.scaled_dot_product_attention(query, key, value)
    return _linear(weights, f"{name}.output.dense", heads.transpose(1, 2).flatten(2))


def _linear(weights: Tensors, name: str, tokens: Tensor) -> Tensor:
    return functional.linear(tokens, weights[f"{name}.weight"], weights[f"{name}.bias"])


def _norm(weights: Tensors, name: str, tokens: Tensor) -> Tensor:
    scale, shift = weights[f"{name}.weight"], weights[f"{name}.bias"]
    return functional.layer_norm(tokens, (WIDTH,), scale, shift, eps=1e-6)
