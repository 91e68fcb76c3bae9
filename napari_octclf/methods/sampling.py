"""Labels, and the windows or pixels of a feature map that they choose to learn from.

A label only chooses. No feature depends on an outline, so a region's size and shape teach nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

import numpy as np
import shapely
from scipy import ndimage

from napari_octclf.classifiers.base import TrainingSet
from napari_octclf.core.arrays import Array, Floats, Ints, Mask
from napari_octclf.core.geometry import pixel_box, rasterise
from napari_octclf.core.scan import Plane, ScanKind
from napari_octclf.evaluation.heldout import balanced_weights
from napari_octclf.evaluation.scoring import Truth
from napari_octclf.features.filters import filters
from napari_octclf.methods.bscan_band import air_in
from napari_octclf.methods.feature_maps import BSCANS_PER_WINDOW, Band, FeatureMap, cell_bands
from napari_octclf.methods.pipeline import Pipeline

# What a label says of the tissue that it covers:
#   outline    it is of this class, and a lesion ends here
#   stroke     it is of this class
#   whole      it is of this class, and is all the scan's tissue
#   somewhere  this class lies somewhere in it, or in another scan of the specimen
#   rim        it lies just outside a lesion's outline
#   unlabelled it lies between strokes, and most of it is probably of this class
Strength = Literal["outline", "stroke", "whole", "somewhere", "rim", "unlabelled"]
# Nobody gave these. They teach only the pixel method.
IMPLIED = ("rim", "unlabelled")

# Raise it whenever other examples are chosen, so that cached ones are not reused.
REVISION = 5
# Beyond this many, a region's windows repeat what the others say.
MOST_WINDOWS = 48
# How much of its difference from the rest of its B-scan a window keeps, where that has one label.
# Less ranks whole pictures better, but paints a mixed one worse.
_OWN_SHARE = 0.65
# The cells drawn from a scan: of each lesion, and of the background near lesions and elsewhere.
_LESION_CELLS, _NEAR_CELLS, _OTHER_CELLS = 400, 1200, 6000
_NEAR = 4
# A B-scan also teaches as if askew, of another size and of another contrast. These are SDs.
_COPIES, _SHEAR, _STRETCH, _GAMMA = 6, 0.25, 0.25, 0.25
_GREY = 64


@dataclass(frozen=True, eq=False)
class Label:
    """A class, by its number, for some tissue on the overlay's plane."""

    label: int
    suspicious: bool
    strength: Strength
    outline: shapely.Geometry

    def mask(self, shape: tuple[int, ...]) -> Mask:
        mask, box = np.zeros(shape, bool), pixel_box(self.outline, shape)
        mask[box] = rasterise(self.outline, box)
        return mask


def choose_examples(features: FeatureMap, labels: Sequence[Label], share: float = 1) -> Array:
    """Return a row for each window or cell that teaches, in the order of the labels.

    The fields are the number of its ``label`` in ``labels``; its ``features``; the ``pixels`` that
    it stands for; its centre ``x`` and ``y`` on the overlay's plane; whether it is ``near`` a
    lesion; and the map's ``channels`` and ``calibrated``. ``share`` thins out the cells drawn.

    A B-scan's windows are no repeats of each other, and a label for all of it is true of their
    mean rather than of each. So they also have ``evened`` features, which centre on that mean.
    """
    if not labels:
        return np.empty(0)
    choose = _windows if features.cells is None else _cells
    tables = list(choose(features, labels, share))
    if not tables:
        return np.empty(0)
    table = np.concatenate(tables)
    return np.asarray(table[np.argsort(table["label"], kind="stable")])


def _evens(pipeline: Pipeline) -> bool:
    return pipeline.profile.kind is ScanKind.BSCAN and pipeline.method.extractor.gives == "vector"


def _table(features: FeatureMap, band: Band, chosen: Ints, label: int) -> Array:
    kind = band.features.dtype if features.cells is None else np.float16
    fields: list[Any] = [("features", kind, band.features.shape[1:]), ("label", np.int32, ())]
    fields += [(name, np.float32, ()) for name in ("pixels", "x", "y")]
    if _evens(features.pipeline):
        fields.append(("evened", *fields[0][1:]))
    fields += [("channels", np.int16, ()), ("calibrated", np.bool_, ()), ("near", np.bool_, ())]
    table = np.zeros(len(chosen), np.dtype(fields))
    table["features"], table["pixels"] = band.features[chosen], band.pixels[chosen]
    table["x"] = features.lefts[band.columns[chosen]] + features.size[1] // 2
    table["y"] = features.tops[band.rows[chosen]] + features.size[0] // 2
    if features.mirrored:
        table["y"] = len(features.tissue) - 1 - table["y"]
    table["label"] = label
    table["channels"], table["calibrated"] = features.channels, features.calibrated
    return table


def _windows(features: FeatureMap, labels: Sequence[Label], share: float) -> Iterator[Array]:
    """Yield as many windows as would tile each label, from those that it fills most."""
    counts = [features.count(each.mask(features.tissue.shape) & features.tissue) for each in labels]
    lesions = sum(
        (n for n, each in zip(counts, labels, strict=True) if each.suspicious), 0 * counts[0]
    )
    for band in features.bands():
        for number, (each, count) in enumerate(zip(labels, counts, strict=True)):
            held = count[band.rows, band.columns] * band.cover
            clear = (lesions[band.rows, band.columns] == 0) & (held >= held.max() / 2)
            if not each.suspicious and clear.any():
                held *= clear
            if not held.any():
                continue
            area = np.count_nonzero(each.mask(features.tissue.shape) & features.tissue)
            tiles = area / np.minimum(features.size, features.tissue.shape).prod()
            wanted = np.ceil(tiles * (1.5 if each.strength == "whole" else 1) - 0.25)
            wanted = max(wanted, 1) * (BSCANS_PER_WINDOW if features.pipeline.samples_bscans else 1)
            least = 0.25 if each.strength == "whole" else 0.8 if wanted > 1 else 1
            full = np.flatnonzero(held >= least * held.max())
            wanted = int(min(wanted, len(full), MOST_WINDOWS))
            middles = (np.arange(wanted) + 0.5) * len(full) / wanted
            table = _table(features, band, full[middles.astype(int)], number)
            if _evens(features.pipeline):
                own = table["features"] - np.average(table["features"], 0, table["pixels"])
                mean = np.average(band.features, 0, count[band.rows, band.columns])
                table["evened"] = mean + _OWN_SHARE * own
            yield table


def cell_owners(features: FeatureMap, labels: Sequence[Label]) -> Ints:
    """Return the number of the label on each cell of tissue, or -1. The smaller of two wins."""
    owners = np.full(features.tissue.shape, -1, np.int32)
    for number, each in sorted(enumerate(labels), key=lambda pair: -pair[1].outline.area):
        box = pixel_box(each.outline, owners.shape)
        owners[box][rasterise(each.outline, box) & features.tissue[box]] = number
    owners = features.at_centres(owners)
    harmless = [n for n, each in enumerate(labels) if not each.suspicious and n in owners]
    if features.pipeline.plane is Plane.BSCAN and harmless:
        # Nobody outlines the air by their tissue, and untaught it would pass for a dark lesion.
        air = air_in(features.at_centres(features.tissue), features.cell_grey) & (owners < 0)
        air &= np.isin(owners, harmless).any(axis=0)
        owners[air] = max(harmless, key=lambda n: labels[n].outline.area)
    return owners


def _cells(features: FeatureMap, labels: Sequence[Label], share: float) -> Iterator[Array]:
    """Yield cells at random: of each lesion, of the rim around lesions, and of the rest."""
    owners = cell_owners(features, labels)
    rng = np.random.default_rng(int(features.grey.sum()))
    copies = list(_copies(features, owners, rng))
    outlined = np.array(
        [each.suspicious and each.strength == "outline" for each in labels] + [False]
    )
    for own, bands in copies:
        near = ndimage.maximum_filter(outlined[own], 2 * _NEAR + 1) & ~outlined[own]
        groups = 2 * own + near
        sizes = np.bincount(groups[own >= 0], minlength=2 * len(labels))
        quotas = _quotas(labels, sizes) * share * 2 / (1 + min(len(copies), 5))
        for band in bands:
            group = groups[band.rows, band.columns]
            for number in np.unique(group[group >= 0]).tolist():
                cells = np.flatnonzero(group == number)
                count = int(np.ceil(quotas[number] * len(cells) / sizes[number]))
                if count < len(cells):
                    plain = (
                        labels[number // 2].suspicious
                        and labels[number // 2].strength != "somewhere"
                    )
                    chances = None if plain or number % 2 else _oddness(features, band, cells)
                    cells = rng.choice(cells, count, replace=False, p=chances)
                table = _table(features, band, cells, number // 2)
                table["near"] = number % 2
                table["pixels"] = sizes[number] / min(max(quotas[number], 1), sizes[number])
                yield table


def _quotas(labels: Sequence[Label], sizes: Ints) -> Floats:
    """Return how many cells to draw of each label, away from lesions and near them."""
    small = np.array(
        [each.suspicious and each.strength in ("outline", "stroke") for each in labels]
    )
    shared = sizes.reshape(-1, 2) * ~small[:, None]
    quotas = shared / np.maximum(shared.sum(axis=0), 1) * [_OTHER_CELLS, _NEAR_CELLS]
    return np.asarray(np.maximum(quotas, _LESION_CELLS).ravel())


def _oddness(features: FeatureMap, band: Band, cells: Ints) -> Floats:
    """Return chances that favour unusual cells: a mimic or an unmarked lesion is a small part."""
    kinds = filters(features.channels, features.pipeline.plane is Plane.BSCAN)
    values = band.features.T[[each.reach == 4 for each in kinds]][:, cells]
    values -= np.median(values[:, :: len(cells) // 1000 + 1], axis=1, keepdims=True)
    np.abs(values, out=values)
    values /= np.median(values[:, :: len(cells) // 1000 + 1], axis=1, keepdims=True) + 0.05
    odd = np.minimum((values**2).mean(axis=0), 100).astype(float) ** 2 + 1e-9
    return np.asarray((odd / odd.sum() + 1 / len(cells)) / 2)


def _copies(
    features: FeatureMap, owners: Ints, rng: np.random.Generator
) -> Iterator[tuple[Ints, Iterator[Band]]]:
    yield owners, features.bands()
    assert features.cells is not None
    for _ in range(_COPIES if features.pipeline.plane is Plane.BSCAN else 0):
        tall, wide = np.exp(rng.normal(0, _STRETCH, 2))
        down, across = (np.arange(n) - n / 2 for n in owners.shape)
        rows = tall * down[:, None] + rng.normal(0, _SHEAR) * across + owners.shape[0] / 2
        columns = wide * across + owners.shape[1] / 2
        at = (rows.clip(0, len(down) - 1).astype(int), columns.clip(0, len(across) - 1).astype(int))
        own = np.where((rows >= 0) & (rows < len(down)), owners[at], -1)
        cells = features.cells[at].astype(np.float32)
        cells[..., :-1] = _GREY * (cells[..., :-1] / _GREY) ** np.exp(rng.normal(0, _GAMMA))
        yield own, cell_bands(features.pipeline, cells, own >= 0)


@dataclass(frozen=True, eq=False)
class Samples:
    """One pipeline's examples. ``region`` numbers each one's label, and never falls.

    ``evened`` features teach in place of the examples' own, where every B-scan has one label.
    """

    pipeline: Pipeline
    features: Array
    region: Ints
    pixels: Floats
    near: Mask
    places: Floats
    channels: int
    calibrated: bool
    evened: Array | None = None

    @classmethod
    def of_tables(
        cls, pipeline: Pipeline, tables: Sequence[Array], one_label_each: bool = False
    ) -> "Samples":
        """Join the examples of each label, as ``choose_examples`` gave them."""
        features, pixels, near = (
            np.concatenate([table[name] for table in tables])
            for name in ("features", "pixels", "near")
        )
        places = np.concatenate([np.column_stack([t["x"], t["y"]]) for t in tables])
        region = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
        channels, calibrated = int(tables[0]["channels"][0]), bool(tables[0]["calibrated"][0])
        evens = one_label_each and _evens(pipeline)
        evened = np.concatenate([table["evened"] for table in tables]) if evens else None
        pixels = pixels.astype(float)
        return cls(pipeline, features, region, pixels, near, places, channels, calibrated, evened)

    @property
    def taught(self) -> Array:
        return self.features if self.evened is None else self.evened

    @property
    def names(self) -> tuple[str, ...]:
        if self.pipeline.dense:
            return tuple(f.name for f in filters(self.channels, self.pipeline.plane is Plane.BSCAN))
        return tuple(self.pipeline.method.extractor.feature_names(self.channels, self.calibrated))

    def of(self, regions: Mask) -> "Samples":
        """Return the examples of some labels, which are numbered afresh."""
        kept = regions[self.region]
        return replace(
            self,
            features=self.features[kept],
            region=(np.cumsum(regions) - 1)[self.region[kept]],
            pixels=self.pixels[kept],
            near=self.near[kept],
            places=self.places[kept],
            evened=None if self.evened is None else self.evened[kept],
        )

    @property
    def shares(self) -> Floats:
        """Each example's share of its label."""
        return np.asarray(self.pixels / np.bincount(self.region, self.pixels)[self.region])

    def pool(self, values: Array) -> Floats:
        """Return each label's mean of a value per example, by the pixels that count."""
        starts = np.flatnonzero(np.diff(self.region, prepend=-1))
        return np.asarray(np.add.reduceat(values.T * self.shares, starts, axis=-1).T)


class KnownScan(Protocol):
    """A training scan, which can be read whole."""

    @property
    def patient_id(self) -> int: ...

    @property
    def specimen_id(self) -> int: ...

    @property
    def healthy(self) -> bool: ...

    def suits(self, pipeline: Pipeline) -> bool: ...

    def feature_map(self, pipeline: Pipeline) -> FeatureMap: ...

    def truth(self) -> Truth: ...


@dataclass(frozen=True, eq=False)
class Dataset:
    """Each label's class, patient, specimen and strength, and its examples under each method.

    ``drawn`` holds the labels themselves, and ``scans`` the scan that each lies on. Each of
    ``companions`` is of the labels that a second image shows, after which those are.
    """

    labels: Ints
    patients: Ints
    specimens: Ints
    strengths: Array
    drawn: Array
    scans: Array
    suspicious: Mask
    samples: tuple[Samples, ...]
    companions: tuple[tuple[Mask, "Dataset"], ...] = ()

    @property
    def n_classes(self) -> int:
        return len(self.suspicious)

    @property
    def sought(self) -> Mask:
        """The labels which say only that a disease is somewhere in the specimen."""
        return np.asarray(self.suspicious[self.labels] & (self.strengths == "somewhere"))

    def mostly(self, *strengths: str) -> bool:
        """Whether at least half of the patients with disease have it labelled in these ways."""
        ill = self.suspicious[self.labels]
        some = ill & np.isin(self.strengths, strengths)
        return 2 * len(set(self.patients[some])) >= len(set(self.patients[ill])) > 0

    def of(self, regions: Mask) -> "Dataset":
        columns = ("labels", "patients", "specimens", "strengths", "drawn", "scans")
        kept = {name: getattr(self, name)[regions] for name in columns}
        samples = tuple(each.of(regions) for each in self.samples)
        others = tuple((has[regions], each.of(regions[has])) for has, each in self.companions)
        return replace(self, **kept, samples=samples, companions=others)

    def has_every_class(self, regions: Mask) -> bool:
        return len(np.unique(self.labels[regions])) == self.n_classes

    def training_set(self, samples: Samples, seed: int) -> TrainingSet:
        labels, patients = self.labels[samples.region], self.patients[samples.region]
        return TrainingSet(
            features=samples.taught,
            labels=labels,
            patients=patients,
            weights=balanced_weights(patients, labels, samples.shares),
            n_classes=self.n_classes,
            names=samples.names,
            seed=seed,
            stained=samples.pipeline.profile.colour,
        )
