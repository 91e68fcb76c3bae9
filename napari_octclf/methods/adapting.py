"""Blending a saved model with what a few patients of a new site teach."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_octclf.classifiers.pixels import PixelNetwork
from napari_octclf.core.arrays import Floats, Ints
from napari_octclf.evaluation.calling import two_sided
from napari_octclf.evaluation.heldout import balanced_weights
from napari_octclf.methods.painting import Inner, Member, fit_powers
from napari_octclf.methods.sampling import Dataset
from napari_octclf.methods.unet_teaching import resumed

# A saved model that does not help at a new site still names the subtypes there.
_LEAST_SAY = 0.02


def by_side(dataset: Dataset) -> tuple[Dataset, Ints]:
    """Return what a few patients of a new site teach, and its class for each of the model's.

    They seldom show every subtype, so the pixel method learns from them only what is suspicious.
    """
    if not (dataset.samples[0].pipeline.dense and two_sided(dataset.suspicious)):
        return dataset, np.arange(dataset.n_classes)
    sides = dataset.suspicious.astype(int)
    return replace(dataset, labels=sides[dataset.labels], suspicious=np.array([False, True])), sides


def beside(
    saved: Sequence[Member], taught: Dataset, sides: Ints, local: list[Member], inner: Inner
) -> tuple[list[Member], Inner]:
    """Blend saved members with new ones, as far as they help on patients whom neither has seen."""
    dense = local[0].pipeline.dense

    def joined(members: Sequence[Member]) -> list[Member]:
        widened = [
            replace(each, weights=PixelNetwork.widened(each.weights, sides)) if dense else each
            for each in members
        ]
        # Only the new patients say what is familiar at their site.
        return widened + [replace(each, familiar={}) for each in saved if not resumed(local[0])]

    def says(member: Member, tested: Dataset) -> Floats:
        samples = next(s for s in tested.samples if s.pipeline.key == member.pipeline.key)
        found = member.pipeline.method.classifier.predict(member.weights, samples.features)
        return np.asarray(
            (found if dense else samples.pool(found)) @ np.eye(taught.n_classes)[sides]
        )

    members, inner = joined(local), [(group, joined(own)) for group, own in inner]
    if resumed(local[0]):
        return members, inner
    powers: Floats = np.array([each.power / 2 for each in members])
    parts = [(taught.of(np.isin(taught.patients, group)), own) for group, own in inner]
    if taught.has_every_class(np.isin(taught.patients, [id_ for ids, _ in inner for id_ in ids])):
        held_out = np.concatenate([[says(m, part) for m in own] for part, own in parts], axis=1)
        patients, labels = np.hstack(
            [
                np.array([part.patients, part.labels])[:, part.samples[0].region if dense else ...]
                for part, _ in parts
            ]
        )
        weights = balanced_weights(patients, labels)
        powers = fit_powers(held_out, labels, weights, len(np.unique(patients)))
    # Pixel networks keep their own sharpness, or all tissue would reach the extent of an area.
    powers = (powers / powers.sum() if dense else powers).clip(_LEAST_SAY)
    return [replace(m, power=float(p)) for m, p in zip(members, powers, strict=True)], inner
