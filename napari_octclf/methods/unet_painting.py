"""What a model's U-Nets say of a scan's cells, blended with what its pixel networks say."""

from itertools import cycle, product
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.special import expit, softmax

from napari_octclf.classifiers.base import Weights
from napari_octclf.classifiers.convolution import CELLS
from napari_octclf.classifiers.unet import least_cells, read
from napari_octclf.core.arrays import Array, Floats, Mask
from napari_octclf.core.parallel import blocks, thread_map
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.scan import Plane
from napari_octclf.methods.context_network import context_scores
from napari_octclf.methods.feature_maps import FeatureMap

_PREFIX = "unet "
# A picture is read in tiles, each with a margin of so many of the networks' coarsest cells. Past
# the picture's edge the margin mirrors it, as in training.
_TILE, _MARGIN = 256, 4
_FLOOR = 1e-4


class Blend(NamedTuple):
    """The U-Nets' share of the log-odds, and a factor on any detail in those that is finer than so
    many cells."""

    say: float
    detail: float
    cells: float


def stacked(network: Weights) -> Weights:
    """Return a U-Net's weights as they stand among the pixel networks', ready to be joined."""
    return {_PREFIX + name: values[None] for name, values in network.items()}


def unets_of(weights: Weights) -> list[Weights]:
    own = {n.removeprefix(_PREFIX): each for n, each in weights.items() if n.startswith(_PREFIX)}
    return [dict(zip(own, each, strict=True)) for each in zip(*own.values(), strict=True)]


def blend_of(weights: Weights) -> Blend | None:
    """Return how some weights' U-Nets join the verdict, if there are any."""
    return Blend(*weights[name][0].tolist()) if (name := f"{_PREFIX}blend") in weights else None


def unet_scores(
    networks: list[Weights], features: FeatureMap, progress: Progress = SILENT
) -> Floats:
    """Return the networks' mean outputs, as (output, row, column)."""
    cells = features.cells
    assert cells is not None
    unit, stem = least_cells(networks[0]), int(networks[0]["stem"])
    margin = _MARGIN * unit
    scores = np.empty((networks[0]["head"].shape[1] // stem**2, *cells.shape[:2]), np.float32)

    def seen(part: slice, length: int) -> Array:
        count = max(-(-(part.stop - part.start + 2 * margin) // unit), CELLS) * unit
        folded = (np.arange(count) + part.start - margin) % (2 * length)
        return np.asarray(np.minimum(folded, 2 * length - 1 - folded))

    # A lone network reads the picture every way round, so that it errs about as a whole model does.
    flips = [np.s_[::down, ::across] for down in (1, -1) for across in (1, -1)]
    readings = list(zip(cycle(networks), flips))
    if features.pipeline.plane is Plane.BSCAN:
        readings = list(product(networks, flips[:2]))

    def judge(box: tuple[slice, slice]) -> None:
        rows, columns = map(seen, box, cells.shape)
        picture = cells[rows].take(columns, axis=1).astype(np.float32)
        total = sum(
            read(each, ((picture - each["centre"]) @ each["whiten"])[flip][None])[0][flip]
            for each, flip in readings
        )
        own = scores[:, *box]
        inside = np.asarray(total)[margin:, margin:][: own.shape[1], : own.shape[2]]
        own[:] = np.moveaxis(inside, 2, 0) / len(readings)

    rows, columns = (blocks(n, _TILE * stem) for n in cells.shape[:2])
    thread_map(judge, [(r, c) for r in rows for c in columns], progress)
    if features.context is not None:
        scores[0] = (scores[0] + context_scores(networks, features.context, features.shape)) / 2
    return scores


def blended(probabilities: Floats, scores: Floats, suspicious: Mask, blend: Blend) -> Floats:
    """Average the two verdicts' log-odds: first of disease, and then of the subtypes."""
    ill, well = (probabilities[side] + _FLOOR / side.sum() for side in (suspicious, ~suspicious))
    say = blend.say
    odds = (1 - say) * np.log(ill.sum(axis=0) / well.sum(axis=0)) + say * scores[0]
    broad = ndimage.gaussian_filter(odds, blend.cells, truncate=3)
    suspicion = expit(broad + blend.detail * (odds - broad))
    if len(scores) > 1:
        ill = softmax((1 - say) * np.log(ill) + say * scores[1:], axis=0)
    result = np.empty_like(probabilities)
    result[suspicious] = ill * (suspicion / ill.sum(axis=0))
    result[~suspicious] = well * ((1 - suspicion) / well.sum(axis=0))
    return result
