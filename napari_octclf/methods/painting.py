"""Fitted methods' verdicts on a feature map, spread over the scan and blended.

The blend is p ∝ Π pₘ^wₘ, which with one method is temperature scaling. There are no class offsets,
because every fit already weights the classes equally, and an offset would drift against whichever
patient is held out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from scipy import ndimage, sparse
from scipy.special import log_softmax, softmax

from napari_octclf.classifiers.base import Weights
from napari_octclf.core.arrays import Array, Floats, Ints, Mask
from napari_octclf.core.parallel import blocks, thread_map
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.scan import Plane
from napari_octclf.methods.edges import along_edges
from napari_octclf.methods.familiarity import (
    by_majority,
    near_boundary,
    patch_say,
    reach,
    strangeness,
)
from napari_octclf.methods.feature_maps import Band, FeatureMap
from napari_octclf.methods.pipeline import Pipeline
from napari_octclf.methods.unet_painting import blend_of, blended, unet_scores, unets_of

_FLOOR = 1e-6
# Keeps the ranking of a method that shows no skill, while its probabilities stay near even.
_LEAST_POWER = 0.02
# A method with less than this share of the blend is not worth its time.
_LEAST_SHARE = 0.08
# How steeply a method's expected share falls with its own loss, and as how many patients' evidence
# that expectation counts.
_MERIT, _PRIOR_PATIENTS = 1.5, 10


def log_odds(probabilities: Floats) -> Floats:
    """Return what is blended of one method's probabilities."""
    return np.log(np.maximum(probabilities, _FLOOR))


def fit_powers(held_out: Floats, labels: Ints, weights: Floats, n_patients: int) -> Floats:
    """Return each method's power, from (method, region, class) probabilities of unseen patients.

    Methods that add little get 0. The first always stays, as the general description of texture
    by which unfamiliar tissue is noticed.
    """
    logs = log_odds(held_out)
    logs -= logs.mean(axis=2, keepdims=True)
    # On one scale, a penalty treats a timid method and a bold one alike.
    spread = np.sqrt(np.average((logs**2).mean(axis=2), axis=1, weights=weights)) + _FLOOR
    logs /= spread[:, None, None]
    powers = _solve(logs, labels, weights, n_patients)
    kept = powers >= min(_LEAST_SHARE * powers.sum(), powers.max())
    kept[0] = True
    if not kept.all():
        powers[~kept] = 0
        powers[kept] = _solve(logs[kept], labels, weights, n_patients)
    return np.asarray(powers / spread)


def _solve(logs: Floats, labels: Ints, weights: Floats, n_patients: int) -> Floats:
    n_methods, _, n_classes = logs.shape
    # As in Platt's method, n patients can only justify a certainty of about 1 − 1/n.
    doubt = 1 / (n_patients + 2)
    targets = np.eye(n_classes)[labels] * (1 - doubt) + doubt / n_classes
    share = (weights / weights.sum())[:, None]
    pull = _PRIOR_PATIENTS / n_patients

    def fit(own: Floats, expected: Floats) -> "scipy.optimize.OptimizeResult":
        def loss(powers: Floats) -> tuple[float, Floats]:
            log_p = log_softmax(np.tensordot(powers, own, 1), axis=1)
            apart = powers - expected * (expected @ powers) / (expected @ expected)
            slope = np.tensordot(own, share * (np.exp(log_p) - targets), 2)
            return -(share * targets * log_p).sum() + pull * apart @ apart / 2, slope + pull * apart

        bounds = [(_LEAST_POWER / n_methods, None)] * len(own)
        return scipy.optimize.minimize(loss, expected, jac=True, bounds=bounds)

    # With few patients, how methods mend each other's errors is mostly chance. So their shares are
    # drawn towards what each earns alone.
    alone = [fit(each[None], np.ones(1)).fun for each in logs] if n_methods > 1 else [0]
    return np.asarray(fit(logs, softmax(-_MERIT * np.sqrt(n_patients) * np.array(alone))).x)


# A window across a boundary counts only where no other reaches.
_MIXED_WEIGHT = 0.01
# Stray windows are unfamiliar at edges and small lesions. So a pixel gets no call only where nearly
# all the windows over it are.
_UNFAMILIAR_SHARE = 0.9
# The pixel method asks every so many cells whether they are familiar, and withholds a patch in
# which most of five by five are not.
_ASKED_EVERY, _PATCH, _MOST = 6, 5, 0.55
# How many cells' verdicts are averaged. A B-scan has thin layers.
_BLUR = {Plane.ENFACE: 4.0, Plane.BSCAN: 1.75}
# A new patient's lesion is often a little unfamiliar. So a patch of fewer asked cells than this,
# about 0.9 mm², is withheld only if it is plainly so.
_LARGE, _PLAINLY = 60, 1.5
# A patch that is only just unfamiliar is mottled. It takes in what is on average this strange, up
# to so many steps out.
_NEARLY, _RAGGED = 0.85, 5
_BLOCK_PIXELS = 250_000
# What follows the classes in a vote.
_STRANGENESS, _UNFAMILIAR, _WEIGHT = -3, -2, -1


@dataclass(frozen=True, eq=False)
class Member:
    """One fitted method of a model.

    ``window`` is the size at which it predicts, and ``power`` its exponent in the blend.
    ``familiar`` describes its training tissue. Without it, all tissue counts as familiar.
    """

    pipeline: Pipeline
    window: tuple[int, int]
    power: float
    weights: Weights
    familiar: Weights

    def strangeness(self, features: Array, pixels: Array) -> Floats:
        """Return how unlike the training tissue each window is: above 1 is unfamiliar."""
        if not self.familiar or not len(features):
            return np.zeros(len(features))
        vectors = self.pipeline.method.classifier.embed(self.weights, features)
        return strangeness(self.familiar, vectors, pixels)


# The patients of one inner fold, and each method as it was fitted without them.
Inner = list[tuple[Ints, list[Member]]]


@dataclass(frozen=True, eq=False)
class Sweep:
    """A grid of verdicts that fills in as the sweep goes.

    ``down`` and ``across`` say how much each row and column of the grid counts at each of the
    scan's pixels. ``votes`` is (class + 3, row, column): the window's weight times its
    probabilities, times its strangeness, times whether it is unfamiliar, and by itself.
    """

    down: sparse.csr_array
    across: sparse.csr_array
    votes: Floats

    def spread(self, rows: Array, columns: slice) -> tuple[Floats, Floats, Mask]:
        """Return, for some pixels, (class, row, column) probabilities, the share of unfamiliar
        windows, and where any window has spoken."""
        down, across = self.down[rows], self.across[columns]
        used = slice(down.indices.min(initial=0), down.indices.max(initial=0) + 1)
        down = down[:, used]
        layers = [*self.votes[:_STRANGENESS, used], *self.votes[_UNFAMILIAR:, used]]
        sums = np.array([down @ np.ascontiguousarray((across @ each.T).T) for each in layers])
        spoken = sums[_WEIGHT] > 0
        sums[:_WEIGHT] /= np.where(spoken, sums[_WEIGHT], 1)
        return sums[:_UNFAMILIAR], sums[_UNFAMILIAR], spoken


def _tents(starts: Floats, size: float, length: int, dense: bool) -> sparse.csr_array:
    """Return (pixel, window) weights that peak at each window's centre.

    A window's vanish outside it, and the outermost reach the scan's edge, which a coarser grid may
    fall just short of. A cell's reach to the next cell's centre.
    """
    pixels = np.clip(np.arange(length) + 0.5, starts[0] + 0.5, starts[-1] + size - 0.5)
    distances = np.abs(pixels[:, None] - (starts + size / 2)).astype(np.float32)
    closeness = np.maximum(1 - distances / np.float32(size * (1 if dense else 0.5)), 0)
    return sparse.csr_array(closeness if dense else closeness**2)


def sweep(
    member: Member, features: FeatureMap, suspicious: Mask, progress: Progress = SILENT
) -> Iterator[Sweep]:
    """Judge a whole scan, and yield the same ``Sweep`` each time that more of it is filled."""
    dense = member.pipeline.dense
    down = _tents(features.tops, features.size[0], features.tissue.shape[0], dense)
    result = Sweep(
        down[::-1] if features.mirrored else down,
        _tents(features.lefts, features.size[1], features.tissue.shape[1], dense),
        np.zeros((len(suspicious) + 3, *features.shape), np.float32),
    )
    for band in features.bands(progress):
        (_vote_cells if dense else _vote_windows)(member, band, result.votes, progress.quiet())
        yield result
    if dense:
        _finish_cells(member, features, result.votes, suspicious, progress.quiet())
    elif member.familiar:
        rows = 0 if member.pipeline.samples_bscans else reach(features.tops, features.size[0])
        _settle(np.moveaxis(result.votes, 0, 2), (rows, reach(features.lefts, features.size[1])))
    yield result


def _vote_windows(member: Member, band: Band, votes: Floats, progress: Progress) -> None:
    probabilities = member.pipeline.method.classifier.predict(member.weights, band.features)
    strange = member.strangeness(band.features, band.pixels)
    # Full windows are what the model learnt from, so they outvote those at the tissue's edge.
    columns = np.column_stack([probabilities, strange, strange > 1, np.ones(len(strange))])
    np.add.at(
        np.moveaxis(votes, 0, 2), (band.rows, band.columns), columns * band.cover[:, None] ** 3
    )


def _vote_cells(member: Member, band: Band, votes: Floats, progress: Progress) -> None:
    def vote(part: slice) -> None:
        rows, columns, features = band.rows[part], band.columns[part], band.features[part]
        classifier = member.pipeline.method.classifier
        votes[:_STRANGENESS, rows, columns] = classifier.predict(member.weights, features).T
        votes[_WEIGHT, rows, columns] = 1
        asked = np.flatnonzero((rows % _ASKED_EVERY == 0) & (columns % _ASKED_EVERY == 0))
        strange = member.strangeness(features[asked], np.ones(len(asked)))
        votes[_STRANGENESS, rows[asked], columns[asked]] = strange

    thread_map(vote, blocks(len(band.rows), 32_768), progress)


def _finish_cells(
    member: Member, features: FeatureMap, votes: Floats, suspicious: Mask, progress: Progress
) -> None:
    """Even out the speckle in the cells' votes, let any U-Nets have their say, and mend borders."""
    if member.familiar:
        _withhold_patches(votes)
    blur = _BLUR[member.pipeline.plane]
    tent = 1 - np.abs(np.arange(1 - np.ceil(blur), np.ceil(blur))) / blur

    def even(layer: Floats) -> None:
        layer[:] = ndimage.convolve1d(ndimage.convolve1d(layer, tent, 0), tent, 1)

    thread_map(even, [*votes[:_STRANGENESS], *votes[_UNFAMILIAR:]])
    weights = votes[_WEIGHT]
    own: Floats = votes[:_STRANGENESS] / np.where(weights > 0, weights, 1)
    if blend := blend_of(member.weights):
        scores = unet_scores(unets_of(member.weights), features, progress)
        own = blended(own, scores, suspicious, blend)
    if member.pipeline.plane is Plane.BSCAN:
        own = along_edges(own, features.cell_grey, weights > 0)
    votes[:_STRANGENESS] = own * weights


def _withhold_patches(votes: Floats) -> None:
    """Give no call to patches of unfamiliar cells. A lone one is an edge or a small lesion."""
    strange = votes[_STRANGENESS, ::_ASKED_EVERY, ::_ASKED_EVERY]
    asked, odd = (ndimage.uniform_filter(1.0 * (strange > limit), _PATCH) for limit in (0, 1))
    core = (odd > _MOST * asked) & (asked > 0.3)
    patches = ndimage.binary_propagation(core & (strange > 1), mask=strange > 1)
    nearly = ndimage.uniform_filter(strange, 3) > _NEARLY
    patches = ndimage.binary_dilation(patches, iterations=_RAGGED, mask=nearly)
    patches = ndimage.binary_fill_holes(patches) | (core & (strange > 0))
    numbers, count = ndimage.label(patches)
    sizes, sums = (
        np.bincount(numbers.ravel(), each, count + 1) for each in (None, strange.ravel())
    )
    patches &= ((sizes >= _LARGE) | (sums > _PLAINLY * sizes))[numbers]
    # A patch's rim is a blend that no training tissue shows, and can pass for a lesion.
    patches = ndimage.maximum_filter(patches, 3)
    rows, columns = (
        np.minimum((np.arange(n) + _ASKED_EVERY // 2) // _ASKED_EVERY, count - 1)
        for n, count in zip(votes.shape[1:], patches.shape, strict=True)
    )
    votes[_UNFAMILIAR] = votes[_WEIGHT] * patches[rows][:, columns]


def _settle(votes: Floats, steps: tuple[int, int]) -> None:
    """Decide which windows speak for no call, now that their neighbours are known.

    Those on a boundary between familiar tissues pass, with little say.
    """
    weights, unfamiliar = votes[..., _WEIGHT], votes[..., _UNFAMILIAR] > 0
    strange = votes[..., _STRANGENESS] / np.where(weights > 0, weights, 1)
    calls = np.where(unfamiliar | (weights == 0), -1, votes[..., :_STRANGENESS].argmax(axis=2))
    full = weights > weights.max() / 2
    mixed = unfamiliar & near_boundary(np.where(full, calls, -1), steps)
    say = patch_say(unfamiliar & ~mixed & full, strange, steps)
    votes[mixed & (say == 0)] *= _MIXED_WEIGHT
    votes[mixed, _UNFAMILIAR] = 0
    votes[say > 0, _UNFAMILIAR] = (say * weights)[say > 0]


def blend_sweeps(
    sweeps: Sequence[Sweep], powers: Sequence[float], tissue: Mask, step: int = 1
) -> tuple[Floats, Mask, Mask]:
    """Return (class, row, column) probabilities, the unfamiliar tissue, and what no window reached.

    With a ``step``, they are given on every so many rows and columns.
    """
    every = slice(step // 2, None, step)
    lines, tissue = np.arange(len(tissue))[every], tissue[every, every]
    probabilities = np.empty((len(sweeps[0].votes) - 3, *tissue.shape), np.float32)
    unfamiliar, unspoken = np.empty((2, *tissue.shape), bool)

    def blend(rows: slice) -> None:
        own, odd, spoken = zip(*(each.spread(lines[rows], every) for each in sweeps), strict=True)
        blended = own[0]
        if list(powers) != [1]:
            blended = softmax(
                sum(w * log_odds(p) for w, p in zip(powers, own, strict=False)), axis=0
            )
        unspoken[rows] = ~np.any(spoken, axis=0) & tissue[rows]
        blended[:, unspoken[rows]] = 1 / len(blended)
        probabilities[:, rows] = blended * tissue[rows]
        unfamiliar[rows] = (by_majority(odd) > _UNFAMILIAR_SHARE) & tissue[rows]

    thread_map(blend, blocks(len(tissue), max(_BLOCK_PIXELS // max(tissue.shape[1], 1), 1)))
    return probabilities, unfamiliar, unspoken
