"""Which pixels teach the pixel method, how much, and where a diagnosis alone says to look."""

from dataclasses import replace

import numpy as np
import scipy

from napari_octclf.classifiers.pixels import PixelNetwork, PixelSet
from napari_octclf.core.arrays import Floats, Ints, Mask
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.scan import Plane, ScanKind
from napari_octclf.evaluation.calling import two_sided
from napari_octclf.evaluation.heldout import deal
from napari_octclf.features.filters import filters
from napari_octclf.methods.sampling import Dataset, Samples

# The share of the examples drawn from lesions, from just around them, and from all other tissue.
_SHARES = np.array([0.25, 0.15, 0.6])
_LESION, _NEAR, _OTHER = range(3)
# A lesion counts as this power of its size, so that one large tumour does not outvote small ones.
_SIZE_POWER = 0.6
# One network sees only this far, so that a lesion in unusual surroundings still counts for what it
# is. It alone seeks out undrawn lesions, since a wider view would blur them.
_LOCAL_REACH = 4
_MEANS = ("level", "layer", "roughness")
_BROAD = (*_MEANS, "depth", "image", "variation")
# A lesion differs plainly where it lies this many SDs of the clear tissue from it.
_PLAINLY = 3
_SEARCH = PixelNetwork(rounds=4, pixels=8000)
_SEARCH_FOLDS, _SEARCHES = 3, 4
# A specimen with disease has at least this share of its drawn pixels taken for the lesion.
_LEAST_SHARE = 0.01
# A pixel's score is averaged over so many of the drawn pixels nearest to it.
_NEIGHBOURS = 12
# Unpainted tissue with higher log-odds than this is not taken for healthy.
_LESION_LIKE = -1.0
# A lesion outscores this share of healthy tissue, and clear tissue is within this share of it.
_STANDS_OUT, _BLENDS_IN = 0.98, 0.9


def pixel_set(dataset: Dataset, seed: int, progress: Progress = SILENT) -> PixelSet:
    """Return the pixels to learn from, with lesions sought out where nobody has drawn them."""
    samples = dataset.samples[0]
    upright = samples.pipeline.plane is Plane.BSCAN
    kinds = filters(samples.channels, upright)
    reach = np.array([each.reach for each in kinds])
    local = reach <= (2 * _LOCAL_REACH if upright else _LOCAL_REACH)
    suspicious = dataset.suspicious[dataset.labels]
    sizes = np.bincount(samples.region, samples.pixels)
    # Each label counts as a power of its size, and the pixels drawn from it share that.
    mass = np.where(suspicious, sizes**_SIZE_POWER, np.sqrt(sizes))[samples.region] * samples.shares
    pixels = PixelSet(
        features=samples.features,
        labels=dataset.labels[samples.region],
        patients=dataset.patients[samples.region],
        weights=mass,
        n_classes=dataset.n_classes,
        names=samples.names,
        seed=seed,
        revisit=(dataset.strengths != "stroke")[samples.region],
        levels=np.array([each.level for each in kinds]),
        broad=np.array(
            [4 <= each.reach <= 16 and each.name.split()[0] in _BROAD for each in kinds]
        ),
        views=(local,),
        volume=samples.pipeline.profile.kind is ScanKind.VOLUME,
    )
    if (between := (dataset.strengths == "unlabelled")[samples.region]).any():
        pixels = _between_strokes(pixels, dataset, between, progress.quiet())
    if (bags := dataset.sought[samples.region]).any():
        pixels = _from_diagnoses(pixels, dataset, bags, progress)
    pixels = replace(pixels, views=(local, np.ones_like(local)))
    return _balanced(pixels, dataset.suspicious, samples.near)


def _balanced(pixels: PixelSet, suspicious: Mask, near: Mask | bool = False) -> PixelSet:
    """Share the weight among lesions, rims and the rest; within each, among classes; and within a
    class, among patients by the root of how much they have."""
    kind = np.where(suspicious[pixels.labels], _LESION, np.where(near, _NEAR, _OTHER))
    group = kind * pixels.n_classes + pixels.labels
    patient = np.unique(pixels.patients, return_inverse=True)[1]
    cell = group * (patient.max() + 1) + patient
    weights = pixels.weights / np.maximum(np.bincount(cell, pixels.weights), 1e-9)[cell] ** 0.5
    totals = np.bincount(group, weights, 3 * pixels.n_classes)
    classes = np.count_nonzero(totals.reshape(3, -1), axis=1)
    weights *= (_SHARES / np.maximum(classes, 1))[kind] / np.maximum(totals, 1e-9)[group]
    revisit = pixels.revisit & (kind == _OTHER) & two_sided(suspicious)
    return replace(pixels, weights=weights, revisit=revisit)


def _side_scores(pixels: PixelSet, lesion: Mask, asked: Mask, progress: Progress) -> Floats:
    """Return some pixels' log-odds of disease, from a quick network that tells only that."""
    two = replace(pixels, labels=lesion.astype(int), n_classes=2)
    network = _SEARCH.fit(_balanced(two, np.array([False, True])), progress)
    return np.diff(_SEARCH.log_odds(network, pixels.features[asked]))[:, 0]


def _neighbours(samples: Samples, among: Mask) -> Ints:
    """Return the drawn pixels nearest to each of some, in its own label. A B-scan's were drawn from
    warped copies, and stand alone."""
    if samples.pipeline.plane is Plane.BSCAN:
        return np.arange(np.count_nonzero(among))[:, None]
    places = np.column_stack([samples.places, 1e6 * samples.region])[among]
    return np.asarray(
        scipy.spatial.KDTree(places).query(places, range(1, min(_NEIGHBOURS, len(places)) + 1))[1]
    )


def _between_strokes(
    pixels: PixelSet, dataset: Dataset, between: Mask, progress: Progress
) -> PixelSet:
    """Let unpainted tissue teach as healthy, but for what looks like the painted lesions.

    A few strokes never show all healthy tissue. The lesions' own strokes say how low a lesion can
    score, even where most of a scan is tumour.
    """
    samples = dataset.samples[0]
    lesion = dataset.suspicious[pixels.labels] & (dataset.strengths != "somewhere")[samples.region]
    if not lesion.any():
        return replace(pixels, weights=pixels.weights * ~between)
    asked = lesion | between
    known = lesion | ~dataset.suspicious[pixels.labels]
    plain = replace(pixels, weights=pixels.weights * known, revisit=np.zeros_like(asked))
    scores = np.zeros(len(asked))
    scores[asked] = _side_scores(plain, lesion, asked, progress)
    bar = min(np.quantile(scores[lesion], 0.25) - 1, _LESION_LIKE)
    like = between & (scores > bar)
    labels, weights = pixels.labels.copy(), pixels.weights * ~like
    for number in np.unique(samples.region[between]):
        own = np.flatnonzero(samples.region == number)
        painted = lesion & (pixels.patients == pixels.patients[own[0]])
        if painted.any() and (over := _over_half(samples, own, like[own], ~like[own])) is not None:
            found = own[like[own] & over]
            weights[own] = pixels.weights[own] * ~over
            labels[found] = np.bincount(labels[painted]).argmax()
            weights[found] = pixels.weights[painted].sum() / max(len(found), 1)
    return replace(pixels, labels=labels, weights=weights)


def _from_diagnoses(pixels: PixelSet, dataset: Dataset, bags: Mask, progress: Progress) -> PixelSet:
    """Find the lesions of specimens that have only a diagnosis: multiple-instance learning.

    At first a whole specimen stands for its diagnosis, and then only the patches that stand out
    from all healthy tissue. Each pixel is scored by a network that has not seen its patient, which
    could otherwise learn to know the patient.
    """
    samples, ill = dataset.samples[0], dataset.suspicious[pixels.labels]
    specimens, every = dataset.specimens[samples.region], np.ones_like(bags)
    groups = deal(
        pixels.patients, ill.astype(int), _SEARCH_FOLDS, np.random.default_rng(pixels.seed)
    )
    neighbours, lesion, clear = _neighbours(samples, every), bags, ~every
    for number, step in progress.steps(range(_SEARCHES), "Looking for the lesions"):
        weights = np.where(bags, lesion | clear, pixels.weights > 0).astype(float)
        scores = np.zeros(len(bags))
        for group, part in step.steps(groups):
            tested, sides = np.isin(pixels.patients, group), ill & ~clear
            others = weights * ~tested
            both = others[sides].any() and others[~sides].any()
            guess = replace(
                pixels, weights=others if both else weights, revisit=~bags & (number > 0)
            )
            scores[tested] = _side_scores(guess, sides, tested, part)
        scores = scores.clip(-5, 5)[neighbours].mean(axis=1)
        bar = np.quantile(scores[~ill], _STANDS_OUT)
        lesion = bags & (scores > (max(bar, 0) if number else bar))
        for specimen in np.unique(specimens[bags]):
            own = np.flatnonzero(bags & (specimens == specimen))
            lesion[own[scores[own] >= np.quantile(scores[own], 1 - _LEAST_SHARE)]] = True
        clear = bags & ~lesion & (scores < np.quantile(scores[~ill], _BLENDS_IN))
    for specimen in np.unique(specimens[bags]):
        own = np.flatnonzero(bags & (specimens == specimen))
        if (over := _over_half(samples, own, lesion[own], clear[own])) is not None:
            lesion[own], clear[own] = lesion[own] & over, ~over
    share = 1 / np.bincount(samples.region, lesion + 1e-9)[samples.region] ** (1 - _SIZE_POWER)
    healthy = np.bincount(pixels.labels[~ill]).argmax()
    return replace(
        pixels,
        labels=np.where(clear, healthy, pixels.labels),
        weights=np.where(lesion, share, pixels.weights * (clear | ~bags)),
        revisit=pixels.revisit & ~bags,
    )


def _over_half(samples: Samples, own: Ints, lesion: Mask, clear: Mask) -> Mask | None:
    """Return which of a specimen's pixels are over half-way from its clear tissue to its lesion.

    Blur makes the rim of a lesion unlike healthy tissue too, so the search takes in too much. Where
    a lesion differs plainly in its mean levels, its border is where it differs by half. Where it
    does not, the answer is ``None``.
    """
    kinds = filters(samples.channels, samples.pipeline.plane is Plane.BSCAN)
    means = [each.reach == 4 and each.name.split()[0] in _MEANS for each in kinds]
    values = samples.features[own][:, means].astype(float)
    if min(lesion.sum(), clear.sum()) <= values.shape[1]:
        return None
    values -= np.median(values[clear], axis=0)
    scatter = np.atleast_2d(np.cov(values[clear].T)) + 0.01 * np.eye(values.shape[1])
    along = values @ np.linalg.solve(scatter, values[lesion].mean(axis=0))
    full = np.quantile(along[lesion], 0.75)
    return np.asarray(along > full / 2) if full > _PLAINLY * along[clear].std() else None
