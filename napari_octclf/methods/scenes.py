"""Labelled scans as a U-Net learns from them: crops of their cells, each altered at random."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from napari_octclf.core.arrays import Array, Floats, Ints, Mask
from napari_octclf.core.parallel import blocks, thread_map
from napari_octclf.core.progress import Progress
from napari_octclf.evaluation.calling import NEIGHBOURS
from napari_octclf.features.filters import layer_depths_mm
from napari_octclf.methods.context_network import Glimpses
from napari_octclf.methods.sampling import Dataset, KnownScan, cell_owners

UNKNOWN = -1
# All scenes together hold about so many values.
_MOST_VALUES = 200_000_000
# And about so many patches of pretrained features.
_MOST_GLIMPSES = 120_000
# A scan that is too large to keep is cut into tiles of this many cells across.
_TILE = 128
# A lesion is drawn as often as this power of its size, and a speck of few cells less than that.
_SIZE_POWER, _SPECK = 0.1, 15
# A lesion's cells count as this power of how much smaller it is than a typical one, within bounds.
_TYPICAL_CELLS, _WORTH_POWER, _WORTH = 300, 0.4, (0.5, 3)
# The share of crops that lie on a lesion, and of the others that lie on a recent false alarm.
_ON_LESIONS, _ON_MISTAKES = 0.55, 0.4
# The place that a crop was drawn for lies within this share of its side from its middle.
_OFF_CENTRE = 0.4
# SDs of the changes to a picture: its shape, and then its contrast, gain and grey level.
_STRETCH, _SHEAR, _BEND = 0.2, 0.3, 4.0
_GAMMA, _GAIN, _OFFSET, _GREY = 0.25, 0.2, 6.0, 64
# And to a volume, in grey levels: its gain, and the slope and curve with depth that another focus
# gives. A block tilted by 10° has about one SD of each.
_VOLUME_OFFSET, _SLOPE_PER_MM, _CURVE_PER_MM2 = 10.0, 30.0, 60.0


@dataclass(frozen=True, eq=False)
class Scene:
    """Some of a scan's (row, column, channel) cells, and each one's class or ``UNKNOWN``.

    A scan's first scene has its ``glimpses``, where a pretrained network has read it.
    """

    patient: int
    cells: Array
    classes: Ints
    glimpses: Glimpses | None = None

    @cached_property
    def key(self) -> bytes:
        parts = (self.cells, self.classes, *(self.glimpses or ()))
        return blake2b(b"".join(part.tobytes() for part in parts)).digest()

    def within(self, most_cells: int, suspicious: Mask) -> list["Scene"]:
        """Return itself, or else tiles of about so many cells, half of them with lesions."""
        if self.classes.size <= most_cells:
            return [self]
        rows, columns = (blocks(n, -(-n // -(-n // _TILE))) for n in self.classes.shape)
        known = [(r, c) for r in rows for c in columns if (self.classes[r, c] != UNKNOWN).any()]
        known = [known[n] for n in np.random.default_rng(0).permutation(len(known))]
        ill, count = np.append(suspicious, False), max(most_cells // _TILE**2, 2)
        chosen = [box for box in known if ill[self.classes[box]].any()][: count // 2]
        chosen += [box for box in known if box not in chosen][: count - len(chosen)]
        return [Scene(self.patient, self.cells[b].copy(), self.classes[b].copy()) for b in chosen]


class Traced(NamedTuple):
    """The cells that a search takes for a scan's lesions, and those that it takes for clear."""

    lesion: Mask
    clear: Mask


def scenes_of(
    dataset: Dataset, found: Mapping[KnownScan, Traced], progress: Progress
) -> list[Scene]:
    """Return what the labels, and any search, say of their scans' cells."""
    samples, scans = dataset.samples[0], list(dict.fromkeys(dataset.scans))
    halvings = (len(scans) - 1).bit_length()
    most = _MOST_VALUES // samples.channels >> halvings
    said = np.where(dataset.sought | (dataset.strengths == "unlabelled"), UNKNOWN, dataset.labels)
    healthy = np.bincount(dataset.labels, ~dataset.suspicious[dataset.labels]).argmax()

    def scenes(scan: KnownScan) -> list[Scene]:
        features, rows = scan.feature_map(samples.pipeline), np.flatnonzero(dataset.scans == scan)
        owners = np.append(rows, -1)[cell_owners(features, list(dataset.drawn[rows]))]
        classes: Array = np.append(said, UNKNOWN).astype(np.int16)[owners]
        if scan in found:
            lesion, clear = (np.append(dataset.sought, False)[owners] & m for m in found[scan])
            classes[clear], classes[lesion] = healthy, dataset.labels[owners[lesion]]
        assert features.cells is not None
        own = Scene(scan.patient_id, features.cells, classes).within(most, dataset.suspicious)
        if own and features.context is not None:
            ill, known = np.append(dataset.suspicious, False)[classes], classes != UNKNOWN
            some = Glimpses.of(features.context, ill, known, max(_MOST_GLIMPSES >> halvings, 16))
            own[0] = replace(own[0], glimpses=some)
        return own

    return [scene for own in thread_map(scenes, scans, progress.quiet()) for scene in own]


@dataclass(frozen=True, eq=False)
class CropBatch:
    """Crops as (crop, row, column, ...): their cells, classes and how much each cell counts, and
    where they came from as (scene, place in it)."""

    cells: Floats
    classes: Ints
    worth: Floats
    scenes: Ints
    places: Ints


class Crops:
    """Draws by patient and by lesion, and goes back to where healthy tissue was called."""

    def __init__(
        self, scenes: Sequence[Scene], suspicious: Mask, upright: bool, rng: np.random.Generator
    ) -> None:
        self._scenes, self._upright, self._rng = scenes, upright, rng
        self._depths_mm = layer_depths_mm(scenes[0].cells.shape[2])
        self._worth, lesions, others = list[Floats](), list[Floats](), list[Floats]()
        for number, scene in enumerate(scenes):
            parts, _ = ndimage.label(np.append(suspicious, False)[scene.classes], NEIGHBOURS)
            sizes = np.bincount(parts.ravel()).clip(1)
            worth = np.clip((_TYPICAL_CELLS / sizes) ** _WORTH_POWER, *_WORTH)
            worth[0] = 1
            self._worth.append(worth.astype(np.float16)[parts] * (scene.classes != UNKNOWN))
            places = np.flatnonzero(parts)
            size = sizes[parts.ravel()[places]]
            chance = size ** (_SIZE_POWER - 1) * np.minimum(size / _SPECK, 1)
            lesions.append(self._some(number, places, chance))
            places = np.flatnonzero((parts == 0) & (scene.classes != UNKNOWN))
            others.append(self._some(number, places, np.full(len(places), len(places)) ** -0.5))
        self._lesions, self._others = self._pool(lesions), self._pool(others)
        self._mistakes = deque[tuple[int, int]](maxlen=64)

    def _some(self, scene: int, places: Ints, chances: Floats) -> Floats:
        every = len(places) // 2000 + 1
        return np.column_stack([np.full(len(places), scene), places, chances * every])[::every]

    def _pool(self, rows: list[Floats]) -> tuple[Ints, Floats]:
        """Return (scene, place) and running chances. A patient counts as the root of their sum."""
        pool = np.concatenate(rows)
        spots, chances = pool[:, :2].astype(int), pool[:, 2]
        patients = np.array([scene.patient for scene in self._scenes])[spots[:, 0]]
        return spots, np.cumsum(chances / np.sqrt(np.bincount(patients, chances))[patients])

    def batch(self, count: int, side: int) -> CropBatch:
        on_lesions = np.arange(count) + self._rng.random() < _ON_LESIONS * count
        crops = [self._crop(*self._spot(each), side) for each in on_lesions]
        return CropBatch(*(np.array(each) for each in zip(*crops, strict=True)))

    def note_false_alarms(self, batch: CropBatch, suspicion: Floats) -> None:
        """``suspicion`` is 0 but on the healthy cells of crops without a lesion."""
        for scene, places, own in zip(batch.scenes, batch.places, suspicion, strict=True):
            if own.max() > 0.5:
                self._mistakes.append((scene, places.flat[own.argmax()]))

    def _spot(self, on_lesion: bool) -> tuple[int, int]:
        if not on_lesion and self._mistakes and self._rng.random() < _ON_MISTAKES:
            return self._mistakes[self._rng.integers(len(self._mistakes))]
        spots, running = self._lesions if on_lesion else self._others
        return tuple(spots[np.searchsorted(running, self._rng.random() * running[-1])])

    def _crop(self, number: int, place: int, side: int) -> tuple[Floats, Ints, Floats, int, Ints]:
        scene, rng = self._scenes[number], self._rng
        rows, columns = scene.classes.shape
        steps = np.arange(side) - side * (0.5 + rng.uniform(-_OFF_CENTRE, _OFF_CENTRE, (2, 1)))
        down, across = steps * np.where(
            rng.random((2, 1)) < [[0.5 * (not self._upright)], [0.5]], -1, 1
        )
        down = down[:, None]
        if self._depths_mm is None:
            tall, wide = np.exp(rng.normal(0, _STRETCH, 2))
            bend = rng.normal(0, _BEND) * np.sin(across / rng.uniform(8, 25) + rng.uniform(0, 7))
            down, across = tall * down + rng.normal(0, _SHEAR) * across + bend, wide * across
        places = _mirrored(place // columns + down, rows) * columns
        places = places + _mirrored(place % columns + across, columns)
        places = places.T if not self._upright and rng.random() < 0.5 else places
        cells = self._altered(scene.cells.reshape(rows * columns, -1).take(places, axis=0))
        return cells, scene.classes.take(places), self._worth[number].take(places), number, places

    def _altered(self, stored: Array) -> Floats:
        cells, (gamma, gain, offset) = stored.astype(np.float32), self._rng.normal(size=3).tolist()
        if (depths := self._depths_mm) is not None:
            # Only a volume's level has no depth. Its layers are differences from that level.
            change = _VOLUME_OFFSET * offset * (depths == 0)
            change += _SLOPE_PER_MM * gain * depths + _CURVE_PER_MM2 * gamma * depths**2
            cells += np.nan_to_num(change).astype(np.float32)
            return cells
        colours = _GREY * (cells[..., :-1].clip(0) / _GREY) ** float(np.exp(_GAMMA * gamma))
        cells[..., :-1] = colours + _OFFSET * offset
        cells *= np.exp(_GAIN * gain)
        return cells


def _mirrored(places: Floats, length: int) -> Ints:
    folded = np.rint(places).astype(int) % (2 * length)
    return np.asarray(np.minimum(folded, 2 * length - 1 - folded))
