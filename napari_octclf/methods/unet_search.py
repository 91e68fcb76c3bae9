"""Outlining the lesions of specimens that have only a diagnosis, where the pixel networks fail."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy import ndimage
from scipy.special import logit

from napari_octclf.core.arrays import Floats, Ints, Mask
from napari_octclf.core.parallel import thread_map
from napari_octclf.core.progress import Progress
from napari_octclf.core.scan import Plane
from napari_octclf.evaluation.calling import suspicion_of
from napari_octclf.evaluation.heldout import deal
from napari_octclf.features.filters import blur_within
from napari_octclf.methods.feature_maps import FeatureMap
from napari_octclf.methods.painting import Member, sweep
from napari_octclf.methods.recurrence import Describer, recurrence
from napari_octclf.methods.sampling import Dataset, KnownScan
from napari_octclf.methods.scenes import Traced, scenes_of
from napari_octclf.methods.unet_fitting import fit_unets, teach_enough
from napari_octclf.methods.unet_painting import unet_scores, unets_of

# The pixel networks need no help where they tell specimens apart with more than this AUC.
_WELL_APART = 0.93
# By their recurrence, in SDs: a lesion, what a U-Net may add to the lesions, and clear tissue.
_RECURS, _MAY_RECUR, _COMMON = 2.75, 1.5, 0.5
# A lesion's peak outscores this share of healthy tissue, and clear tissue is within this share.
_STANDS_OUT, _BLENDS_IN = 0.998, 0.95
# A lesion ends where its score falls to this share of the highest in a square of so many cells.
_BORDER, _AROUND = 0.35, 30
# Tissue between so many cells from a lesion is clear. Untaught, it would swell the lesion.
_RIM = (2, 8)
_STEPS = 200

# Each scan's scores on its cells, which are NaN off tissue.
Scores = Mapping[KnownScan, Floats]


def search(
    dataset: Dataset,
    left_out: Sequence[Ints],
    local: Sequence[Member],
    seed: int,
    progress: Progress,
) -> dict[KnownScan, Traced]:
    """Return what is found in each scan, or nothing where the pixel networks do well or no worse.

    What recurs in the patients of a diagnosis teaches two U-Nets, each from half of the patients.
    Each then completes the outlines of the other half. ``local`` are the pixel networks that were
    fitted without each group that is ``left_out``.
    """
    upright = dataset.samples[0].pipeline.plane is Plane.BSCAN
    if upright or len(left_out) < 2 or not dataset.mostly("somewhere"):
        return {}

    def by_pixels(number: int, features: FeatureMap) -> Floats:
        *_, swept = sweep(local[number], features, dataset.suspicious)
        votes = swept.votes[: dataset.n_classes]
        suspicion = suspicion_of(votes, dataset.suspicious) / votes.sum(axis=0).clip(1e-6)
        return np.asarray(logit(suspicion.clip(1e-4, 1 - 1e-4)))

    before = _told_apart(dataset, _scores(dataset, left_out, by_pixels, 5, progress))
    if before > _WELL_APART:
        return {}
    rng = np.random.default_rng(seed)
    recurs = _recurring(dataset, rng, progress.part(0.15, 0.45))
    seeds = {scan: (own > _RECURS) & _near_its_peak(own) for scan, own in recurs.items()}
    found = {scan: _with_rim(seeds[scan], own) for scan, own in recurs.items()}
    scenes, halves = (
        scenes_of(dataset, found, progress),
        deal(dataset.patients, dataset.labels, 2, rng),
    )
    lessons = [[each for each in scenes if each.patient not in half] for half in halves]
    if not found or not all(teach_enough(each, dataset.suspicious) for each in lessons):
        return {}
    unets = fit_unets(lessons, dataset.suspicious, False, seed, progress.part(0.45, 0.9), _STEPS)

    def by_unets(number: int, features: FeatureMap) -> Floats:
        return np.asarray(unet_scores(unets_of(unets[number]), features)[0].clip(-6, 8))

    scores = _scores(dataset, halves, by_unets, 2.5, progress)
    if _told_apart(dataset, scores) < before:
        return {}
    healthy = np.concatenate([own.ravel()[::7] for scan, own in scores.items() if scan.healthy])
    high, low = np.nanquantile(healthy, [_STANDS_OUT, _BLENDS_IN])
    for scan, recurring in recurs.items():
        own = np.nan_to_num(scores[scan], nan=low)
        parts, count = ndimage.label(_near_its_peak(own - low))
        sizes, peaks, sums = (
            np.bincount(parts.ravel(), each.ravel(), count + 1)
            for each in (parts > 0, own > max(high, -2), recurring)
        )
        lesion = ((peaks > 0) & (sums > _MAY_RECUR * sizes) & (sizes > 0))[parts] | seeds[scan]
        found[scan] = _with_rim(lesion, recurring, own < low)
    return found


def _near_its_peak(scores: Floats) -> Mask:
    return np.asarray(scores > _BORDER * ndimage.maximum_filter(scores, _AROUND).clip(0))


def _with_rim(lesion: Mask, recurs: Floats, may_be_clear: Mask | bool = True) -> Traced:
    apart = ndimage.distance_transform_edt(~lesion) if lesion.any() else np.inf
    rim = (apart < _RIM[1]) & ~_near_its_peak(recurs)
    return Traced(lesion, (rim | (recurs < _COMMON) & may_be_clear) & (apart > _RIM[0]))


def _recurring(dataset: Dataset, rng: np.random.Generator, progress: Progress) -> Scores:
    pipeline, describe = dataset.samples[0].pipeline, Describer(dataset.samples[0], rng)
    scans = list(dict.fromkeys(dataset.scans))
    patches = thread_map(lambda scan: describe(scan.feature_map(pipeline)), scans, progress.quiet())
    patients, ill = np.array([s.patient_id for s in scans]), dataset.suspicious[dataset.labels]
    holds = [
        np.isin(patients, dataset.patients[ill & (dataset.labels == kind)])
        for kind in range(dataset.n_classes)
    ]
    said = dict(zip(dataset.scans[dataset.sought], dataset.labels[dataset.sought], strict=True))
    sought = np.array([said.get(scan, -1) for scan in scans])
    found = recurrence([p.values for p in patches], patients, np.transpose(holds), sought, progress)
    return {
        scans[k]: patches[k].on_cells(own, scans[k].feature_map(pipeline).shape)
        for k, own in found.items()
    }


def _told_apart(dataset: Dataset, scores: Scores) -> float:
    """Return how often a diagnosed specimen's highest score is over a healthy scan's."""
    tops = {scan: np.nanmax(own) for scan, own in scores.items()}
    healthy = [top for scan, top in tops.items() if scan.healthy]
    rising = sorted(dataset.scans[dataset.sought], key=tops.__getitem__)
    ill = [*{scan.specimen_id: tops[scan] for scan in rising}.values()]
    return float(np.greater.outer(ill, healthy).mean()) if healthy else np.inf


def _scores(
    dataset: Dataset,
    groups: Sequence[Ints],
    judge: Callable[[int, FeatureMap], Floats],
    blur: float,
    progress: Progress,
) -> Scores:
    """Return log-odds, blurred by so many cells. ``judge`` is told the patient's group."""
    numbers = {id_: number for number, group in enumerate(groups) for id_ in group.tolist()}

    def smoothed(scan: KnownScan) -> Floats:
        features = scan.feature_map(dataset.samples[0].pipeline)
        tissue = features.at_centres(features.tissue)
        own = judge(numbers.get(scan.patient_id, 0), features)
        return np.where(tissue, blur_within(own, tissue, blur), np.nan)

    scans = list(dict.fromkeys(dataset.scans))
    return dict(zip(scans, thread_map(smoothed, scans, progress.quiet()), strict=True))
