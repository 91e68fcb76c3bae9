"""Holding a painted scan against what is known of it, and choosing a rule from many such scans."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

import numpy as np
import scipy
from scipy import ndimage

from napari_octclf.core.arrays import Array, Floats, Ints, Mask
from napari_octclf.evaluation.calling import (
    NEIGHBOURS,
    Areas,
    CallRule,
    OperatingPoint,
    subtype_of,
    suspicion_of,
)
from napari_octclf.evaluation.heldout import (
    FOUND_SHARE,
    FROC_THRESHOLDS,
    AreaScore,
    LesionScore,
    ScanScore,
)

# The false areas for each healthy scan that the default threshold allows.
FALSE_AREAS = 0.2
# A threshold is one of these, and an area's extent one of the first eight.
THRESHOLDS = np.array(
    [*np.arange(1, 9) / 10, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.998, 0.9995]
)
_EXTENTS = THRESHOLDS[:8]
# The places of 0.5, and of the lowest default threshold where outlines have shown it to be better.
_EVEN, _LOWEST = 4, 2
# The place of the lowest one where only strokes say what is healthy, so false areas go uncounted.
_CAUTIOUS = 7
_ENOUGH_HEALTHY = 20
# The share of the healthy tissue around outlined lesions that a default rule may call.
_MOST_CALLED = 0.2

TruthKind = Literal["outlined", "diseased", "healthy"]


@dataclass(frozen=True, eq=False)
class Truth:
    """What is known of a scan's pixels.

    ``lesions`` numbers the outlined lesions from 1, and ``names`` has the region id and class of
    each. ``diseased`` is all that is labelled suspicious, and ``healthy`` all that is known not to
    be.
    """

    kind: TruthKind
    lesions: Ints
    names: tuple[tuple[int, int], ...]
    diseased: Mask
    healthy: Mask

    def every(self, step: int) -> "Truth":
        """Return it on every ``step``-th row and column."""
        kept = (slice(step // 2, None, step),) * 2
        return replace(
            self,
            lesions=self.lesions[kept].copy(),
            diseased=self.diseased[kept].copy(),
            healthy=self.healthy[kept].copy(),
        )


@dataclass(frozen=True, eq=False)
class _Tally:
    """Some areas against the truth. ``overlap`` is (area, lesion), in pixels."""

    sizes: Ints
    hit: Mask
    false: Mask
    overlap: Ints
    lesion_sizes: Ints

    @classmethod
    def of(cls, areas: Areas, truth: Truth) -> "_Tally":
        count = len(truth.names) + 1
        pairs = areas.owners * count + truth.lesions.ravel()[areas.places]
        hit = areas.within(truth.diseased) > 0
        return cls(
            sizes=areas.sizes,
            hit=hit,
            false=~hit & (2 * areas.within(truth.healthy) >= areas.sizes),
            overlap=np.bincount(pairs, minlength=areas.count * count).reshape(-1, count)[:, 1:],
            lesion_sizes=np.bincount(truth.lesions[truth.lesions > 0], minlength=count)[1:],
        )

    def covered(self, called: Mask) -> Floats:
        """Return the share of each lesion under the called areas: (..., area) to (..., lesion)."""
        return np.asarray(called @ self.overlap / np.maximum(self.lesion_sizes, 1))

    def scored_pixels(self, called: Mask) -> Ints:
        return np.asarray(called @ (self.sizes * (self.hit | self.false)))


def score_scan(
    truth: Truth,
    probabilities: Floats,
    suspicious: Mask,
    tissue: Mask,
    withheld: Mask,
    called: Mask,
    rule: CallRule,
    pixel_mm2: float | None,
) -> ScanScore:
    """Score an overlay. ``called`` is what it shows as suspicious. The caller fills in the ids."""
    suspicion = suspicion_of(probabilities, suspicious) * (tissue & ~withheld)
    areas = Areas.of(called, suspicion)
    tally, every = _Tally.of(areas, truth), np.ones(areas.count, bool)
    found_at, areas_at, tried = [], [], {}
    for threshold in FROC_THRESHOLDS:
        if (extent := min(rule.extent, threshold)) not in tried:
            others, scores = rule.areas(suspicion, threshold)
            tried[extent] = _Tally.of(others, truth), scores
        own, scores = tried[extent]
        found_at.append(own.covered(scores >= threshold) >= FOUND_SHARE)
        areas_at.append(int(np.count_nonzero(scores >= threshold)))

    def sums(numbers: Ints, count: int, layers: Iterable[Array]) -> Floats:
        return np.array([np.bincount(numbers, layer, count) for layer in layers], float).T

    under = probabilities.reshape(len(probabilities), -1)[:, areas.places]
    in_lesions = sums(truth.lesions.ravel()[areas.places], len(truth.names) + 1, under)[1:]
    unsaid = np.bincount(truth.lesions[withheld], minlength=len(truth.names) + 1)[1:]
    lesions = [
        LesionScore(
            region_id=region_id,
            label=label,
            pixels=int(size),
            area_mm2=pixel_mm2 and pixel_mm2 * int(size),
            covered=float(covered),
            withheld=float(unsaid[k] / size),
            subtype=subtype_of(in_lesions[k], suspicious) if covered >= FOUND_SHARE else None,
            found_at=tuple(bool(each[k]) for each in found_at),
        )
        for k, ((region_id, label), size, covered) in enumerate(
            zip(truth.names, tally.lesion_sizes, tally.covered(every), strict=True)
        )
    ]
    middles = sums(areas.owners, areas.count, np.divmod(areas.places, called.shape[1]))
    totals, scores = sums(areas.owners, areas.count, under), areas.scores(rule.least_pixels)
    listed = [
        AreaScore(
            outcome="hit" if tally.hit[k] else "false" if tally.false[k] else "unknown",
            pixels=size,
            area_mm2=pixel_mm2 and pixel_mm2 * size,
            suspicion=float(scores[k]),
            subtype=subtype_of(totals[k], suspicious),
            x=float(middles[k, 1] / size),
            y=float(middles[k, 0] / size),
        )
        for k, size in enumerate(areas.sizes.tolist())
    ]
    return ScanScore(
        scan_id=0,
        patient_id=0,
        truth=truth.kind,
        suspicion=rule.top_score(suspicion),
        tissue_pixels=int(np.count_nonzero(tissue)),
        called_pixels=len(areas.places),
        withheld_pixels=int(np.count_nonzero(withheld)),
        lesion_pixels=int(tally.lesion_sizes.sum()),
        overlap_pixels=int(tally.overlap.sum()),
        scored_pixels=int(tally.scored_pixels(every)) if lesions else 0,
        lesions=tuple(lesions),
        areas=tuple(listed),
        areas_at=tuple(areas_at),
    )


def number_lesions(outlined: Ints) -> tuple[Ints, list[int]]:
    """Number the connected lesions of a map of outlines' numbers, and say whose each mostly is."""
    lesions, _ = ndimage.label(outlined, NEIGHBOURS)
    boxes = enumerate(ndimage.find_objects(lesions), 1)
    return lesions, [
        int(np.bincount(outlined[box][lesions[box] == n]).argmax()) for n, box in boxes
    ]


@dataclass(frozen=True, eq=False)
class Trial:
    """What every rule makes of one scan. Arrays are (extent, least area, threshold, ...)."""

    kind: TruthKind
    patient: int
    specimen: int
    healthy_share: float
    false_areas: Ints
    alarm: Mask
    found: Mask
    dice: Floats
    flooded: Floats

    @classmethod
    def of(
        cls, truth: Truth, suspicion: Floats, leasts: Sequence[int], patient: int, specimen: int
    ) -> "Trial":
        shape = (len(_EXTENTS), len(leasts), len(THRESHOLDS))
        false, alarm, dice = np.zeros(shape, int), np.zeros(shape, bool), np.zeros(shape)
        found = np.zeros((*shape, len(truth.names)), bool)
        flooded, healthy = np.zeros(shape), truth.healthy & (suspicion > 0)
        for e, extent in enumerate(_EXTENTS):
            areas = Areas.of(suspicion >= extent, suspicion)
            tally = _Tally.of(areas, truth)
            called = np.array([areas.scores(least) >= THRESHOLDS[:, None] for least in leasts])
            false[e] = called @ tally.false.astype(int)
            alarm[e] = called @ (tally.hit if truth.diseased.any() else ~tally.false)
            found[e] = tally.covered(called) >= FOUND_SHARE
            flooded[e] = called @ areas.within(healthy) / max(np.count_nonzero(healthy), 1)
            both = np.maximum(tally.scored_pixels(called) + tally.lesion_sizes.sum(), 1)
            dice[e] = 2 * (called @ tally.overlap.sum(axis=1)) / both
        # A threshold under the extent is the extent too.
        for e, t in product(range(len(_EXTENTS)), repeat=2):
            for counts in (false, alarm, found, dice, flooded) if t < e else ():
                counts[e, :, t] = counts[t, :, t]
        big = np.bincount(truth.lesions.ravel(), minlength=len(truth.names) + 1)[1:] > 0
        share = np.count_nonzero(healthy) / max(int(np.count_nonzero(suspicion)), 1)
        return cls(
            truth.kind, patient, specimen, share, false, alarm, found[..., big], dice, flooded
        )


def choose_rule(
    trials: Sequence[Trial],
    leasts: Sequence[int],
    sensitivity: float | None,
    kept: CallRule | None = None,
) -> CallRule:
    """Return the rule that finds and outlines most within ``FALSE_AREAS`` on each healthy scan.

    With a ``sensitivity``, the threshold is the highest that finds that share of new lesions with
    95% confidence, counting each patient once. Where patients are too few, it is the step below
    the highest that missed nothing. A ``kept`` rule is not chosen again, and only gets its costs.
    """
    healthy = np.array([each.kind == "healthy" for each in trials])
    others = np.array([each.healthy_share for each in trials]) * ~healthy
    # Where healthy scans are few, the labelled healthy tissue of the others helps to count.
    wanted = max(_ENOUGH_HEALTHY - healthy.sum(), 0)
    weights = healthy + ~healthy * min(wanted / max(others.sum(), 1e-9), 1)
    scans = max(weights @ (healthy + others), 1)
    # One diseased scan that is unlike the rest must not rule out every threshold.
    counts = [t.false_areas if t.kind == "healthy" else t.false_areas.clip(0, 1) for t in trials]
    false = np.tensordot(weights, counts, 1) / scans
    outlined = [each for each in trials if each.found.size]
    diseased = outlined or [each for each in trials if each.kind != "healthy"]
    if not diseased:
        return CallRule(threshold=0.5, extent=0.5)
    if outlined:
        found = np.concatenate([each.found for each in outlined], axis=-1).mean(axis=-1)
        worth = found + 2 * np.mean([each.dice for each in outlined], axis=0)
        # One area over everything finds every lesion, and is not counted as false.
        flooded = np.mean([each.flooded for each in outlined], axis=0)
        worth -= 100 * np.maximum(flooded - _MOST_CALLED, 0)
    else:
        alarms = defaultdict(list)
        for each in diseased:
            alarms[each.specimen].append(each.alarm)
        found = np.mean([np.any(own, axis=0) for own in alarms.values()], axis=0)
        # Without outlines nothing says where a lesion ends, so it ends at even odds. Strokes lie in
        # a lesion's plainest part, and the rest of it scores lower.
        worth = (
            found
            - 10
            * (np.arange(len(_EXTENTS)) != (_EVEN if healthy.any() else _LOWEST))[:, None, None]
        )
    # One false area among a few scans says too little to give up lesions for.
    worth = worth - 1000 * np.maximum(false - max(FALSE_AREAS, 1 / scans), 0)
    worth[..., : _LOWEST if outlined else _EVEN if healthy.any() else _CAUTIOUS] = -np.inf
    # Of rules that do about as well, a low one leaves room for fainter lesions than these.
    good = worth >= worth.max() - 0.01
    e, least = divmod(int(np.argmax(good.sum(axis=2) + worth.max(axis=2) / 100)), len(leasts))
    t = int(np.quantile(np.flatnonzero(good[e, least]), 0.25 * bool(outlined), method="lower"))
    if kept and kept.threshold:
        e, t = (int(np.abs(THRESHOLDS - each).argmin()) for each in (kept.extent, kept.threshold))
    if sensitivity is not None:
        patients = len({each.patient for each in diseased})
        misses = scipy.stats.binom.ppf(0.05, patients, 1 - sensitivity) - 1
        enough = np.flatnonzero(found[e, least] >= 1 - max(misses, 0) / patients - 1e-9)
        t = max(int(enough.max(initial=0)) - int(misses < 0), 0)
    return CallRule(
        threshold=THRESHOLDS[t],
        extent=_EXTENTS[e],
        least_pixels=leasts[least],
        costs=tuple(
            OperatingPoint(threshold=each, found=share, false_areas=rate)
            for each, share, rate in zip(THRESHOLDS, found[e, least], false[e, least], strict=True)
        ),
        found_in="lesions" if outlined else "specimens",
    )
