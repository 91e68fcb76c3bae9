"""Whether a study's labels call for U-Nets, and what those learn from a diagnosis alone."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy import ndimage
from scipy.special import logit

from napari_octclf.classifiers.base import Weights
from napari_octclf.core.arrays import Array, Floats, Ints, Mask
from napari_octclf.core.parallel import thread_map
from napari_octclf.core.progress import Progress
from napari_octclf.core.scan import Plane
from napari_octclf.evaluation.heldout import deal
from napari_octclf.methods.feature_maps import FeatureMap
from napari_octclf.methods.painting import Member, sweep
from napari_octclf.methods.sampling import Dataset, KnownScan, cell_owners
from napari_octclf.methods.scenes import UNKNOWN, Scene
from napari_octclf.methods.unet_fitting import fit_unets, teach_enough
from napari_octclf.methods.unet_painting import Blend, blend_of, stacked, unet_scores, unets_of

# All scenes together hold about so many values.
_MOST_VALUES = 200_000_000
# Verdicts are blurred, which swells small lesions and joins neighbours, so they are sharpened. But
# a search knows no fine detail and takes in too much, and the pixel networks had failed before it.
_OUTLINED = Blend(say=0.5, detail=2, cells=1.5, shift=0)
_SEARCHED = Blend(say=0.85, detail=0, cells=4, shift=-1.5)
# Pixel networks start afresh at a new site, from its few patients.
_ADAPTED = _OUTLINED._replace(say=0.8)
_SEARCHES, _SEARCH_STEPS, _SMOOTH_CELLS = 2, 200, 5
# A lesion outscores this share of healthy tissue, and clear tissue is within this share of it.
_STANDS_OUT, _BLENDS_IN = 0.985, 0.6
# At least this share of the scan that scores highest in a specimen with disease is its lesion.
_LEAST_SHARE = 0.03
# The pixel networks need no help where this share of the specimens with disease outscore this share
# of the healthy scans.
_MOST_ILL, _MOST_HEALTHY = 0.85, 0.8

# Each scan's log-odds of disease on its cells, from networks that have not seen its patient.
Scores = Mapping[KnownScan, Floats]


def unets_for(
    dataset: Dataset,
    left_out: Sequence[Ints],
    local: Sequence[Member],
    seed: int,
    progress: Progress,
    saved: Sequence[Member] = (),
) -> list[Weights]:
    """Return a U-Net fitted without each group of patients, or nothing for each.

    ``local`` are the pixel networks that were fitted without the same groups. The U-Nets of a
    ``saved`` model are trained further, if both it and they learn from outlines.
    """
    ill, nothing = dataset.suspicious[dataset.labels], [Weights() for _ in left_out]
    upright = dataset.samples[0].pipeline.plane is Plane.BSCAN

    def most(*strengths: str) -> bool:
        some = ill & np.isin(dataset.strengths, strengths)
        return 2 * len(set(dataset.patients[some])) >= len(set(dataset.patients[ill])) > 0

    starts = []
    if most("outline", "whole"):
        if saved and blend_of(saved[0].weights) in (_OUTLINED, _ADAPTED):
            starts = unets_of(saved[0].weights)
        scenes, blend = _scenes(dataset, {}, progress), _ADAPTED if starts else _OUTLINED
    elif most("somewhere") and not upright and len(left_out) > 1:
        scenes, blend = (
            _searched(dataset, left_out, local, seed, progress.part(0, 0.4)),
            _SEARCHED,
        )
        progress = progress.part(0.4, 1)
    else:
        return nothing
    lessons = [[each for each in scenes if each.patient not in group] for group in left_out]
    if not all(teach_enough(each, dataset.suspicious, bool(starts)) for each in lessons):
        return nothing
    unets = fit_unets(lessons, dataset.suspicious, upright, seed, progress, starts=starts)
    return [each | stacked({"blend": np.array(blend)}) for each in unets]


def resumed(member: Member) -> bool:
    """Whether a member's U-Nets began as a saved model's, and so hold what that knew."""
    return blend_of(member.weights) == _ADAPTED


def _searched(
    dataset: Dataset,
    left_out: Sequence[Ints],
    local: Sequence[Member],
    seed: int,
    progress: Progress,
) -> list[Scene]:
    """Return scenes with the lesions that a search finds, or none if no search is needed.

    What stands out to the pixel networks teaches U-Nets, each from half of the patients. What
    stands out to those in the other half teaches the next.
    """
    suspicious = dataset.suspicious

    def by_pixels(number: int, features: FeatureMap) -> Floats:
        *_, swept = sweep(local[number], features, suspicious)
        ill, total = (
            swept.votes[: len(suspicious)][each].sum(axis=0) for each in (suspicious, ...)
        )
        return np.asarray(logit((ill / total.clip(1e-6)).clip(1e-4, 1 - 1e-4)))

    scores = _scores(dataset, left_out, by_pixels, progress)
    if not _worth_a_search(dataset, scores):
        return []
    rng, scenes = np.random.default_rng(seed), _scenes(dataset, scores, progress)
    for _, step in progress.steps(range(_SEARCHES)):
        halves = deal(dataset.patients, dataset.labels, 2, rng)
        lessons = [[each for each in scenes if each.patient not in half] for half in halves]
        if not all(teach_enough(each, suspicious) for each in lessons):
            return []
        unets = fit_unets(lessons, suspicious, False, seed, step, _SEARCH_STEPS)

        def by_unets(number: int, features: FeatureMap, unets: list[Weights] = unets) -> Floats:
            return np.asarray(unet_scores(unets_of(unets[number]), features)[0])

        scenes = _scenes(dataset, _scores(dataset, halves, by_unets, step), step)
    return scenes


def _worth_a_search(dataset: Dataset, scores: Scores) -> bool:
    if not (healthy := [np.nanmax(own) for scan, own in scores.items() if scan.healthy]):
        return False
    tops = [np.nanmax(scores[scan]) for scan in _likeliest_scans(dataset, scores)]
    return bool(np.quantile(tops, 1 - _MOST_ILL) <= np.quantile(healthy, _MOST_HEALTHY))


def _scores(
    dataset: Dataset,
    groups: Sequence[Ints],
    judge: Callable[[int, FeatureMap], Floats],
    progress: Progress,
) -> Scores:
    """Return smoothed scores, which are NaN off tissue. ``judge`` is told the patient's group."""
    numbers = {id_: number for number, group in enumerate(groups) for id_ in group.tolist()}

    def smoothed(scan: KnownScan) -> Floats:
        features = scan.feature_map(dataset.samples[0].pipeline)
        tissue = features.at_centres(features.tissue).astype(np.float32)
        own = judge(numbers.get(scan.patient_id, 0), features) * tissue
        total, weight = (ndimage.gaussian_filter(each, _SMOOTH_CELLS) for each in (own, tissue))
        return np.asarray(total / np.where(tissue, weight, np.nan))

    scans = list(dict.fromkeys(dataset.scans))
    return dict(zip(scans, thread_map(smoothed, scans, progress.quiet()), strict=True))


def _sought(dataset: Dataset) -> Mask:
    return np.asarray(dataset.suspicious[dataset.labels] & (dataset.strengths == "somewhere"))


def _likeliest_scans(dataset: Dataset, scores: Scores) -> list[KnownScan]:
    """Return the scan that scores highest in each specimen whose lesion is sought."""
    rising = sorted(dataset.scans[_sought(dataset)], key=lambda scan: np.nanmax(scores[scan]))
    return list({scan.specimen_id: scan for scan in rising}.values())


def _scenes(dataset: Dataset, scores: Scores, progress: Progress) -> list[Scene]:
    """Return what the labels say of their scans' cells, and any scores of where lesions lie."""
    samples, scans, sought = (
        dataset.samples[0],
        list(dict.fromkeys(dataset.scans)),
        _sought(dataset),
    )
    most = _MOST_VALUES // samples.channels >> (len(scans) - 1).bit_length()
    said = np.where(sought | (dataset.strengths == "unlabelled"), UNKNOWN, dataset.labels)
    if scores:
        healthy = np.concatenate([own.ravel()[::17] for s, own in scores.items() if s.healthy])
        high, low = np.nanquantile(healthy, [_STANDS_OUT, _BLENDS_IN])
        likeliest = _likeliest_scans(dataset, scores)
        clear = np.bincount(dataset.labels[~dataset.suspicious[dataset.labels]]).argmax()

    def scenes(scan: KnownScan) -> list[Scene]:
        features, rows = scan.feature_map(samples.pipeline), np.flatnonzero(dataset.scans == scan)
        owners = np.append(rows, -1)[cell_owners(features, list(dataset.drawn[rows]))]
        classes: Array = np.append(said, UNKNOWN).astype(np.int16)[owners]
        if scores and (open_ := np.append(sought, False)[owners]).any():
            own = scores[scan][open_]
            bar = min(high, np.quantile(own, 1 - _LEAST_SHARE)) if scan in likeliest else high
            # Smoothing swells a plain lesion, whose border is where it scores half-way to its peak.
            peaks = ndimage.maximum_filter(np.nan_to_num(scores[scan], nan=low), 6 * _SMOOTH_CELLS)
            bar = np.maximum(bar, (low + peaks[open_]) / 2)
            named = dataset.labels[owners[open_]]
            classes[open_] = np.where(own > bar, named, np.where(own < low, clear, UNKNOWN))
        assert features.cells is not None
        return Scene(scan.patient_id, features.cells, classes).within(most, dataset.suspicious)

    return [scene for own in thread_map(scenes, scans, progress.quiet()) for scene in own]
