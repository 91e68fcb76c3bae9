"""What a model's U-Nets say of a scan's cells, blended with what its pixel networks say."""

import numpy as np
from scipy import ndimage
from scipy.special import expit, softmax

from napari_octclf.classifiers.base import Weights
from napari_octclf.classifiers.convolution import CELLS
from napari_octclf.classifiers.unet import least_cells, read
from napari_octclf.core.arrays import Array, Floats, Mask
from napari_octclf.core.parallel import blocks, thread_map
from napari_octclf.core.progress import SILENT, Progress

_PREFIX = "unet "
# A picture is read in tiles, each with a margin as wide as the crops that the networks learnt from
# reach. Past the picture's edge the margin mirrors it, as in training.
_TILE, _MARGIN = 256, 2
_FLOOR, _BLURRED_CELLS = 1e-4, 1.5


def stacked(network: Weights) -> Weights:
    """Return a U-Net's weights as they stand among the pixel networks', ready to be joined."""
    return {_PREFIX + name: values[None] for name, values in network.items()}


def unets_of(weights: Weights) -> list[Weights]:
    own = {n.removeprefix(_PREFIX): each for n, each in weights.items() if n.startswith(_PREFIX)}
    return [dict(zip(own, each, strict=True)) for each in zip(*own.values(), strict=True)]


def unet_scores(networks: list[Weights], cells: Array, progress: Progress = SILENT) -> Floats:
    """Return the networks' mean outputs, as (output, row, column)."""
    unit, stem = least_cells(networks[0]), int(networks[0]["stem"])
    margin = _MARGIN * unit * 2
    scores = np.empty((networks[0]["head"].shape[1] // stem**2, *cells.shape[:2]), np.float32)

    def seen(part: slice, length: int) -> Array:
        count = max(-(-(part.stop - part.start + 2 * margin) // unit), CELLS) * unit
        folded = (np.arange(count) + part.start - margin) % (2 * length)
        return np.asarray(np.minimum(folded, 2 * length - 1 - folded))

    def judge(box: tuple[slice, slice]) -> None:
        rows, columns = map(seen, box, cells.shape)
        # A picture is small, and worth reading from both sides.
        sides = (1, -1)[:stem]
        picture = cells[rows].take(columns, axis=1).astype(np.float32)
        total = sum(
            read(each, ((picture[:, ::side] - each["centre"]) @ each["whiten"])[None])[0, :, ::side]
            for each in networks
            for side in sides
        )
        own = scores[:, *box]
        inside = np.asarray(total)[margin:, margin:][: own.shape[1], : own.shape[2]]
        own[:] = np.moveaxis(inside, 2, 0) / (len(networks) * len(sides))

    rows, columns = (blocks(n, _TILE * stem) for n in cells.shape[:2])
    thread_map(judge, [(r, c) for r in rows for c in columns], progress)
    return scores


def blended(probabilities: Floats, scores: Floats, suspicious: Mask) -> Floats:
    """Average the two verdicts' log-odds: first of disease, and then of the subtypes."""
    ill, well = (probabilities[side] + _FLOOR / side.sum() for side in (suspicious, ~suspicious))
    odds = (np.log(ill.sum(axis=0) / well.sum(axis=0)) + scores[0]) / 2
    # Both verdicts are blurred, which swells small lesions and joins neighbours.
    suspicion = expit(2 * odds - ndimage.gaussian_filter(odds, _BLURRED_CELLS, truncate=3))
    if len(scores) > 1:
        ill = softmax((np.log(ill) + scores[1:]) / 2, axis=0)
    result = np.empty_like(probabilities)
    result[suspicious] = ill * (suspicion / ill.sum(axis=0))
    result[~suspicious] = well * ((1 - suspicion) / well.sum(axis=0))
    return result
