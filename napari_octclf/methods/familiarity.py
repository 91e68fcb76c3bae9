"""Whether tissue is like the training data: its distance to the nearest training windows.

The yardstick is how far training windows lie from those of other patients, so a new patient of a
familiar kind passes about as often as a training patient would.
"""

from collections.abc import Sequence

import numpy as np

from napari_octclf.classifiers.base import TrainingSet, Weights
from napari_octclf.core.arrays import Array, Floats, Ints
from napari_octclf.core.parallel import blocks

_MAX_EXAMPLES = 1000
_NEIGHBOURS = 3
# The limit lies beyond the distance within which this share of training windows stay, by a factor
# that grows with the spread of their distances: labelled regions never show a tissue's whole range.
_SHARE = 0.95
_MARGIN_PER_SPREAD = 2.5
_MARGINS = (1.15, 1.55)
# No feature counts beyond this many SDs, or one alone could outvote the rest. A telling feature's
# classes already lie that far out, so there is always some room beyond the training windows.
_CLIP_SD = 10.0
_ROOM_SD = 5.0
# However few pixels a window has, it may lie only this many times farther off than a typical one.
_MOST_ALLOWANCE = 2.0


def _scaled(yardstick: Weights, vectors: Floats) -> Floats:
    return np.asarray((vectors.astype(np.float32) - yardstick["centre"]) * yardstick["gain"])


def standardise(yardstick: Weights, vectors: Floats) -> Floats:
    """Return vectors in the space in which distances are measured."""
    scaled = _scaled(yardstick, vectors)
    far = (np.abs(scaled) > _CLIP_SD).any(axis=0)
    bound = np.maximum(_CLIP_SD, np.abs(yardstick["examples"][:, far]).max(axis=0) + _ROOM_SD)
    scaled[:, far] = scaled[:, far].clip(-bound, bound)
    return scaled


def squared_distances(first: Floats, second: Floats) -> Floats:
    """Return the mean squared difference between each row of one array and each of another."""
    lengths = [np.einsum("ij,ij->i", rows, rows) for rows in (first, second)]
    squares = lengths[0][:, None] + lengths[1] - 2 * (first @ second.T)
    return np.asarray(np.maximum(squares, 0) / first.shape[1])


def _nearest(squares: Floats) -> Floats:
    count = int(np.clip(np.isfinite(squares).sum(axis=1).min(), 1, _NEIGHBOURS))
    return np.asarray(np.sqrt(np.partition(squares, count - 1, axis=1)[:, :count]).mean(axis=1))


def _allowance(yardstick: Weights, pixels: Array) -> Floats:
    """Return how much farther off windows lie merely because fewer pixels make them noisier."""
    noise = np.sqrt((1 + yardstick["pixels"] / pixels) / 2)
    return np.asarray(np.clip(noise, 1, _MOST_ALLOWANCE))


def _spread_within(vectors: Floats, labels: Ints) -> Floats:
    """Return each feature's SD about its class's mean, so that the telling ones count for most.

    It is taken as at least a tenth of the SD over all classes.
    """
    members = (labels == np.unique(labels)[:, None]).astype(np.float32)
    counts = members.sum(axis=1)
    centred = vectors - vectors[0]
    means = members @ centred / counts[:, None]
    squares = np.einsum("ij,ij->j", centred, centred) / len(centred)
    shares = counts / len(centred)
    within, total = squares - shares @ means**2, squares - (shares @ means) ** 2
    return np.asarray(np.sqrt(np.maximum(within, total / 100).clip(0)))


def fit_yardstick(training: TrainingSet, pixels: Floats) -> Weights:
    """Learn what is familiar from training windows, as vectors. It keeps no patient numbers."""
    kept = np.unique(np.linspace(0, len(pixels) - 1, _MAX_EXAMPLES).astype(int))
    vectors = training.features[kept].astype(np.float32, copy=False)
    patients, weights = training.patients[kept], training.weights[kept]
    spread = _spread_within(vectors, training.labels[kept])
    # A feature that never varied still counts when it does, but cannot outvote all the rest.
    least = 0.1 * np.median(spread[spread > 0]) if spread.any() else 1.0
    yardstick = {
        "centre": vectors.mean(axis=0),
        "gain": (1 / np.where(spread > 0, spread, least)).astype(np.float32),
        "pixels": np.quantile(pixels[kept], [0.5], weights=weights, method="inverted_cdf"),
    }
    examples = _scaled(yardstick, vectors).clip(-_CLIP_SD, _CLIP_SD)
    squares = squared_distances(examples, examples)
    # A lone patient's windows can only be held against each other.
    groups = patients if np.ptp(patients) else np.arange(len(patients))
    squares[groups[:, None] == groups] = np.inf
    distances = np.maximum(_nearest(squares) / _allowance(yardstick, pixels[kept]), 1e-3)
    median, far = np.quantile(distances, [0.5, _SHARE], weights=weights, method="inverted_cdf")
    margin = np.clip(1 + _MARGIN_PER_SPREAD * (1 - median / far), *_MARGINS)
    return {**yardstick, "examples": examples, "limit": np.array([margin * far])}


def by_majority(shares: Sequence[Floats]) -> Floats:
    """Return the share of unfamiliar windows that at least half of several methods report."""
    return np.asarray(np.sort(shares, axis=0)[len(shares) // 2] if len(shares) > 1 else shares[0])


def strangeness(yardstick: Weights, vectors: Floats, pixels: Array) -> Floats:
    """Return each window's distance over the limit. Above 1, it is unlike the training data."""
    scaled = standardise(yardstick, vectors)
    distances = [
        _nearest(squared_distances(scaled[rows], yardstick["examples"]))
        for rows in blocks(len(scaled), 2048)
    ]
    return np.asarray(
        np.concatenate(distances) / yardstick["limit"] / _allowance(yardstick, pixels)
    )
