"""Which tissue recurs in the patients of one diagnosis, and in nobody else.

This is diverse density (Maron and Lozano-Pérez 1998). A harmless look-alike recurs in everybody,
and an artefact or a patient's quirk in nobody, so neither stands out.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse

from napari_octclf.core.arrays import Array, Floats, Ints, Mask
from napari_octclf.core.parallel import blocks, thread_map
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.features.filters import blur_within, filters
from napari_octclf.methods.feature_maps import FeatureMap
from napari_octclf.methods.sampling import Samples

# A patch lies at every so many cells, and describes about twice as many on each side.
_STEP = 6
# Only the finest filters describe it, as wider ones would tell where in the specimen it lies.
_REACH = 4
# The random waves that describe its pattern from above, and those that describe its depths.
_WAVES, _DEEP = (32, 8), ("layer", "roughness", "depth")
_AXES = 32
# A patch is held against the nearest few of so many patients a side, of so many patches each.
_NEAREST, _MOST_PATIENTS, _MOST_PATCHES = 4, 24, 4000
# This share of a diagnosis's patches is then taken for its lesions, twice, to sharpen the scores.
_TOP, _ROUNDS = 0.02, 2


@dataclass(frozen=True, eq=False)
class Patchwork:
    """A scan's (patch, value) descriptions, and where on the grid of patches those lie."""

    values: Floats
    tissue: Mask

    def on_cells(self, scores: Floats, shape: tuple[int, ...]) -> Floats:
        grid = np.zeros(self.tissue.shape, np.float32)
        grid[self.tissue] = scores
        places = (np.indices(shape, np.float32) + 0.5) / _STEP - 0.5
        grid = blur_within(grid, self.tissue, 0.7)
        return np.asarray(ndimage.map_coordinates(grid, places, order=1, mode="nearest"))


def _evening(values: Floats, power: float) -> Floats:
    """Return the main axes of some rows, each divided by a power of its SD."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(values.T)))
    scales = variances.clip(1e-4 * variances.max() + 1e-12) ** (power / 2)
    return np.asarray((axes / scales)[:, -_AXES:], np.float32)


class Describer:
    """Describes a patch by the mean of random waves over its cells' filters, which is a soft
    histogram of what it is made of."""

    def __init__(self, samples: Samples, rng: np.random.Generator) -> None:
        kinds = filters(samples.channels, upright=False)
        self._columns = np.flatnonzero([each.reach <= _REACH for each in kinds])
        self._level = np.array([kinds[k].level for k in self._columns])
        self._deep = np.array([any(w in kinds[k].name for w in _DEEP) for k in self._columns])
        some = samples.features[:: len(samples.features) // 20_000 + 1, self._columns].astype("f4")
        scale, waves = some.std(axis=0).clip(1e-3), []
        for used, count in zip((~self._deep, self._deep), _WAVES, strict=True):
            axes = _evening((some / scale)[:, used], 0.5) / scale[used, None]
            waves.append(np.zeros((len(used), count), np.float32))
            waves[-1][used] = axes @ rng.normal(size=(axes.shape[1], count))
        spread = (some @ np.hstack(waves)).std(axis=0).clip(1e-3)
        self._waves = np.hstack(waves) / spread * np.repeat([1.5, 1], _WAVES).astype("f4")

    def __call__(self, features: FeatureMap) -> Patchwork:
        tissue, places, parts = features.at_centres(features.tissue), [], []
        shape = tuple(-(-side // _STEP) for side in tissue.shape)
        for band in features.bands():
            kept = tissue[band.rows, band.columns] & ((band.rows + band.columns) % 2 == 0)
            places.append(band.rows[kept] // _STEP * shape[1] + band.columns[kept] // _STEP)
            parts.append(band.features[:, self._columns][kept])
        at, values = np.concatenate(places), np.concatenate(parts)
        if len(values):
            # A patient's own gain and attenuation are no part of a pattern.
            bright = np.quantile(values[:, self._level.argmax()], 0.8)
            values -= np.where(self._deep, values.mean(axis=0), self._level * bright)
        phases, ones = values @ self._waves, np.ones(len(at), np.float32)
        sums = sparse.csr_array((ones, (at, np.arange(len(at)))), (np.prod(shape), len(at)))
        grid = (sums @ np.column_stack([np.cos(phases), np.sin(phases), ones])).reshape(*shape, -1)
        filled = grid[..., -1] >= min(_STEP**2 / 4, max(grid[..., -1].max(), 1))
        pooled = ndimage.gaussian_filter(grid, (0.95, 0.95, 0))[filled]
        return Patchwork(pooled[:, :-1] / pooled[:, -1:], filled)


def recurrence(
    scans: Sequence[Floats], patients: Ints, holds: Mask, sought: Ints, progress: Progress = SILENT
) -> dict[int, Floats]:
    """Return the scores of the patches of each scan whose class is ``sought``, in SDs of the rest.

    ``sought`` is -1 for any other scan. ``holds`` is (scan, class): whether its patient has that
    disease. A patch is never held against its own patient's.
    """
    some = np.concatenate([each[:: len(each) // 500 + 1] for each in scans])
    axes, centre = _evening(some, 0.75), some.mean(axis=0)
    galleries = {}
    for patient in np.unique(patients).tolist():
        own = np.concatenate([scans[k] for k in np.flatnonzero(patients == patient).tolist()])
        own = (own[:: len(own) // _MOST_PATCHES + 1] - centre) @ axes
        galleries[patient] = np.column_stack([-2 * own, (own**2).sum(axis=1)])

    def kin(k: int) -> Mask:
        """A diagnosis of few patients is sought by what it shares with the other diseases."""
        alike = holds[:, sought[k]]
        few = len(np.unique(patients[alike])) <= 2
        return np.asarray((holds.any(axis=1) if few else alike) & (patients != patients[k]))

    def distance(points: Floats, among: Array) -> Floats:
        ids = np.unique(among)
        nearest = np.empty((min(len(ids), _MOST_PATIENTS), len(points)), np.float32)
        asked = np.column_stack([points, np.ones(len(points), np.float32)]).T
        for row, place in zip(nearest, np.linspace(0, len(ids) - 1, len(nearest)), strict=True):
            for part in blocks(len(points), 512):
                row[part] = (galleries[ids[round(place)]] @ asked[:, part]).min(axis=0)
        squares = np.sort(nearest, axis=0)[:_NEAREST] + (points**2).sum(axis=1)
        return np.asarray(np.log(squares.clip(1e-6)).mean(axis=0))

    def density(k: int) -> Floats:
        points, others = (scans[k] - centre) @ axes, ~kin(k) & (patients != patients[k])
        scores = distance(points, patients[others]) - distance(points, patients[kin(k)])
        return np.asarray(scores - np.median(scores))

    asked = [k for k, own in enumerate(sought) if own >= 0 and len(scans[k]) and kin(k).any()]
    if not asked:
        return {}
    found = thread_map(density, asked, progress, "Looking for the lesions")
    spread = 1.48 * np.median(np.abs(np.concatenate(found))) + 1e-6
    first = {k: each / spread for k, each in zip(asked, found, strict=True)}
    return _sharpened(scans, first, sought, {k: kin(k) for k in asked})


def _sharpened(
    scans: Sequence[Floats], first: dict[int, Floats], sought: Ints, kin: dict[int, Mask]
) -> dict[int, Floats]:
    """Add how far each patch lies along the direction in which its kin's best patches stand out.

    With no lesion to find, that can be a look-alike's. U-Nets taught so then fail on the healthy.
    """
    centred = {k: scans[k] - scans[k].mean(axis=0) for k in first}
    scatter = np.cov(np.concatenate([own[:: len(own) // 2000 + 1] for own in centred.values()]).T)
    inverse = np.linalg.inv(
        scatter + (0.05 * scatter.diagonal().mean() + 1e-9) * np.eye(len(scatter))
    )
    scores = first
    for _ in range(_ROUNDS):
        best = np.zeros((len(scans), len(scatter)))
        for kind in np.unique(sought[[*first]]):
            own = [k for k in first if sought[k] == kind]
            bar = np.quantile(np.concatenate([scores[k] for k in own]), 1 - _TOP)
            for k in own:
                top = centred[k][scores[k] > bar]
                best[k] = top.sum(axis=0) / max(len(top), 1) ** 0.5
        ways = {k: inverse @ best[kin[k]].sum(axis=0) for k in first}
        scores = {
            k: (first[k] + centred[k] @ way / (way @ scatter @ way + 1e-12) ** 0.5) / 2**0.5
            for k, way in ways.items()
        }
    return scores
