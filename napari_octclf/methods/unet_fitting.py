"""Training U-Nets to find lesions and to name them."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import blake2b

import numpy as np
from scipy.special import expit, softmax

from napari_octclf.classifiers.base import Weights
from napari_octclf.classifiers.pixels import whitening
from napari_octclf.classifiers.unet import Learner
from napari_octclf.core.arrays import Floats, Ints, Mask
from napari_octclf.core.parallel import thread_map
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.features.filters import layer_depths_mm
from napari_octclf.methods.context_network import fit_context
from napari_octclf.methods.scenes import UNKNOWN, CropBatch, Crops, Scene
from napari_octclf.methods.unet_painting import stacked


@dataclass(frozen=True)
class _Design:
    """Many small crops teach far better than a few large ones."""

    stem: int
    widths: tuple[int, ...]
    side: int
    crops: int


_VOLUME, _PICTURE = _Design(1, (16, 32, 32), 24, 18), _Design(2, (16, 32, 48), 48, 12)
# A U-Net gets a step for every so many labelled cells, within bounds.
_CELLS_PER_STEP, _STEPS = 1450, (200, 800)
_LEAST_CELLS, _LEAST_PATIENTS = 100_000, 2
# What naming a lesion counts for, beside finding it and outlining it.
_NAMING = 0.3
# A network that is being adapted takes half as many steps, of this share of the usual size.
_ADAPTING = 0.03


def _labelled_cells(scenes: Sequence[Scene]) -> int:
    return sum(int(np.count_nonzero(scene.classes != UNKNOWN)) for scene in scenes)


def teach_enough(scenes: Sequence[Scene], suspicious: Mask, adapting: bool = False) -> bool:
    """Whether there is enough labelled tissue for a U-Net, both with disease and without."""
    ill, well = (
        {scene.patient for scene in scenes if np.append(side, False)[scene.classes].any()}
        for side in (suspicious, ~suspicious)
    )
    if adapting:
        return bool(ill and well)
    return min(len(ill), len(well)) >= _LEAST_PATIENTS and _labelled_cells(scenes) >= _LEAST_CELLS


def fit_unet(
    scenes: Sequence[Scene],
    suspicious: Mask,
    upright: bool,
    rng: np.random.Generator,
    progress: Progress = SILENT,
    steps: int = 0,
    start: Weights | None = None,
    naming: bool = True,
) -> Weights:
    """Return a network whose first output is the log-odds of disease. With ``naming``, an output
    for each of several suspicious classes follows. One resumed from ``start`` keeps its names."""
    channels, kinds = scenes[0].cells.shape[2], int(suspicious.sum())
    design = _PICTURE if layer_depths_mm(channels) is None else _VOLUME
    crops = Crops(scenes, suspicious, upright, rng)
    centre, whiten = whitening(crops.batch(300, 6).cells.reshape(-1, channels))
    naming = naming and kinds > 1 and not start
    count = start["head"].shape[1] // design.stem**2 if start else 1 + kinds * naming
    network = Learner(channels, design.stem, design.widths, count, rng)
    if start:
        network.resume(start)
    subtypes = np.append(np.where(suspicious, np.cumsum(suspicious), 0), 0)
    steps = steps or int(np.clip(_labelled_cells(scenes) / _CELLS_PER_STEP, *_STEPS)) // (
        1 + bool(start)
    )
    for step, _ in progress.steps(range(steps)):
        batch = crops.batch(design.crops, design.side)
        outputs, lesions = network(batch.cells @ whiten - centre @ whiten), subtypes[batch.classes]
        rate = min((step + 1) / 10, 1, (steps - step) / (0.7 * steps))
        network.learn(_slopes(outputs, lesions, batch, naming), rate * (_ADAPTING if start else 1))
        clear = ~lesions.any(axis=(1, 2), keepdims=True) & (batch.classes != UNKNOWN)
        crops.note_false_alarms(batch, (outputs[..., 0] + 0.5) * clear)
    weights = network.finished() | {"centre": centre, "whiten": whiten}
    if glimpses := [scene.glimpses for scene in scenes if scene.glimpses]:
        weights |= fit_context(glimpses, rng, progress, start or {})
    return stacked(weights)


def _slopes(outputs: Floats, subtypes: Ints, batch: CropBatch, naming: bool) -> Floats:
    """Return the gradient of the loss: cross-entropy over all cells, and for each crop with a
    lesion, 1 − Dice and the cross-entropy of its subtype. ``subtypes`` are 0 off lesions."""

    def total(values: Floats) -> Floats:
        return np.asarray(values.sum(axis=(1, 2), keepdims=True))

    worth, truth = batch.worth.astype(np.float32), (subtypes > 0).astype(np.float32)
    suspicion, sizes, slopes = expit(outputs[..., 0]), total(truth), np.zeros_like(outputs)
    share = (sizes > 0) / np.float32(np.count_nonzero(sizes) or 1)
    both = total(worth * (suspicion + truth)) + 1
    dice = (2 * total(worth * suspicion * truth) + 1) / both
    by_dice = share / both * (dice - 2 * truth) * suspicion * (1 - suspicion)
    slopes[..., 0] = worth * ((suspicion - truth) / max(worth.sum(), 1) + by_dice)
    if naming and sizes.any():
        at = np.nonzero(subtypes)
        wrong = softmax(outputs[at][:, 1:].T.copy(), axis=0).T
        wrong[np.arange(len(wrong)), subtypes[at] - 1] -= 1
        # A speck says less of its subtype than a whole lesion does.
        weights = sizes[at[0], 0] ** -0.5
        slopes[..., 1:][at] = _NAMING * wrong * weights / weights.sum()
    return slopes


@dataclass
class _Shelf:
    """Where a network is kept once some thread has fitted it."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    weights: Weights | None = None


@lru_cache(64)
def _shelf(_: bytes) -> _Shelf:
    return _Shelf()


def fit_unets(
    lessons: Sequence[Sequence[Scene]],
    suspicious: Mask,
    upright: bool,
    seed: int,
    progress: Progress = SILENT,
    steps: int = 0,
    starts: Sequence[Weights] = (),
) -> list[Weights]:
    """Fit a network to each set of scenes, afresh or from one of ``starts``.

    It depends on nothing else, so one that another fold has fitted is not fitted again: five folds
    need ten networks and not twenty.
    """
    # A subtype that a network is never shown would only be argued against.
    naming = all(
        any((scene.classes == kind).any() for scene in scenes)
        for scenes in lessons
        for kind in np.flatnonzero(suspicious)
    )
    settings = repr((suspicious.tolist(), upright, seed, steps, naming)).encode()
    done = [0.0] * len(lessons)

    def fit(number: int, wait: bool) -> Weights | None:
        def report(fraction: float, _: str) -> None:
            done[number] = fraction
            progress.report(sum(done) / len(done), "Training")

        start = starts[number % len(starts)] if starts else {}
        parts = [scene.key for scene in lessons[number]] + [a.tobytes() for a in start.values()]
        key = blake2b(settings + b"".join(parts)).digest()
        if (shelf := _shelf(key)).lock.acquire(blocking=wait):
            try:
                rng, own = np.random.default_rng(list(key)), Progress(report, stop=progress.stop)
                shelf.weights = shelf.weights or fit_unet(
                    lessons[number], suspicious, upright, rng, own, steps, start, naming
                )
            finally:
                shelf.lock.release()
        return shelf.weights

    found = thread_map(lambda number: fit(number, wait=False), range(len(lessons)))
    return [weights or fit(number, wait=True) or {} for number, weights in enumerate(found)]
