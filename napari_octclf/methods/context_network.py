"""A small network that says, from each patch's pretrained features, which of its cells are ill."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.special import expit

from napari_octclf.classifiers.base import Weights
from napari_octclf.classifiers.unet import Adam
from napari_octclf.core.arrays import Array, Floats, Mask
from napari_octclf.core.progress import Progress
from napari_octclf.features.context import PATCH_CELLS

_HIDDEN, _STEPS, _RATE, _DROPPED = 128, 1000, 0.15, 0.3
# Each step draws so many patches with a lesion, and so many without.
_ILL, _WELL = 50, 250
# A scan is drawn as often as this power of its patches with a lesion.
_SIZE_POWER = 0.4
# A network that is being adapted takes steps of this share of the usual size.
_ADAPTING = 0.1
_SUREST = 8


class Glimpses(NamedTuple):
    """Some of a scan's patches: (patch, feature), and (patch, cell) what is ill and what known."""

    features: Array
    ill: Mask
    known: Mask

    @classmethod
    def of(cls, context: Array, ill: Mask, known: Mask, most: int) -> "Glimpses":
        """Keep at most so many labelled patches, and first up to half as many with a lesion."""

        def by_patch(cells: Mask) -> Mask:
            cells = np.pad(cells, [(0, -n % PATCH_CELLS) for n in cells.shape])
            split = cells.reshape(len(context), PATCH_CELLS, -1, PATCH_CELLS).swapaxes(1, 2)
            return split.reshape(-1, PATCH_CELLS**2)

        ill, known, rng = by_patch(ill), by_patch(known), np.random.default_rng(0)
        lesions = rng.permutation(np.flatnonzero(ill.any(axis=1)))[: most // 2]
        others = rng.permutation(np.flatnonzero(known.any(axis=1) & ~ill.any(axis=1)))
        kept = np.append(lesions, others)[:most]
        return cls(context.reshape(len(ill), -1)[kept], ill[kept], known[kept])


def fit_context(
    scans: Sequence[Glimpses], rng: np.random.Generator, progress: Progress, start: Weights
) -> Weights:
    """Return a network fitted afresh, or further from a ``start`` that is not empty."""
    features, ill, known = (np.concatenate(each) for each in zip(*scans, strict=True))
    lesion, owners = ill.any(axis=1), np.repeat(range(len(scans)), [len(s.ill) for s in scans])
    chances = lesion * np.bincount(owners, lesion).clip(1)[owners] ** (_SIZE_POWER - 1)
    others = np.flatnonzero(~lesion) if not lesion.all() else len(ill)
    drawn = np.hstack(
        [
            rng.choice(len(ill), (_STEPS, _ILL), p=chances / chances.sum()),
            rng.choice(others, (_STEPS, _WELL)),
        ]
    )
    some, width = features[drawn[:10].ravel()].astype(np.float32), features.shape[1]
    weights = start or {
        "context scale": np.array([some.mean(axis=0), some.std(axis=0) + 1e-3]),
        "context first": rng.normal(0, (3 * width) ** -0.5, (width, _HIDDEN)),
        "context bias": np.zeros(_HIDDEN),
        "context last": rng.normal(0, (3 * _HIDDEN) ** -0.5, (_HIDDEN + 1, PATCH_CELLS**2)),
    }
    names, (centre, spread) = ("first", "bias", "last"), weights["context scale"]
    first, bias, last = layers = [Adam(weights[f"context {name}"]) for name in names]
    for step, rows in enumerate(drawn):
        progress.check()
        gain = (rng.random(width, np.float32) > _DROPPED) / (spread * (1 - _DROPPED))
        inputs = (features[rows].astype(np.float32) - centre) * gain
        hidden = np.maximum(inputs @ first.values + bias.values, 0)
        wrong = (expit(hidden @ last.values[:-1] + last.values[-1]) - ill[rows]) * known[rows]
        back = wrong @ last.values[:-1].T * (hidden > 0)
        slopes = (inputs.T @ back, back.sum(axis=0), np.vstack([hidden.T @ wrong, wrong.sum(0)]))
        rate = _RATE * min((step + 1) / (0.3 * _STEPS), (_STEPS - step) / (0.7 * _STEPS))
        for layer, slope in zip(layers, slopes, strict=True):
            layer.follow(slope, rate * (_ADAPTING if start else 1))
    learnt = {f"context {name}": each.values for name, each in zip(names, layers, strict=True)}
    return learnt | {"context scale": weights["context scale"]}


def context_scores(networks: Sequence[Weights], context: Array, shape: tuple[int, int]) -> Floats:
    """Return the networks' mean log-odds of disease, on a picture of so many cells."""

    def judge(weights: Weights) -> Floats:
        (centre, spread), last = weights["context scale"], weights["context last"]
        hidden = (context - centre) / spread @ weights["context first"] + weights["context bias"]
        return np.asarray((hidden.clip(0) @ last[:-1] + last[-1]).clip(-_SUREST, _SUREST))

    split = np.mean([*map(judge, networks)], axis=0).reshape(*context.shape[:2], PATCH_CELLS, -1)
    cells = split.swapaxes(1, 2).reshape(len(context) * PATCH_CELLS, -1)
    return np.asarray(ndimage.gaussian_filter(cells[: shape[0], : shape[1]], 1))
