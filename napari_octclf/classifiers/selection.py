"""Choosing among features: by name, and by how little they repeat each other."""

from collections.abc import Sequence

import numpy as np

from napari_octclf.classifiers.base import TrainingSet
from napari_octclf.core.arrays import Floats, Ints
from napari_octclf.core.errors import OctclfError

_NAMES_SHOWN = 12


def named_columns(wanted: str, names: Sequence[str]) -> Ints:
    """Return the columns whose names are in a comma-separated list, in any letter case."""
    known = {name.casefold(): column for column, name in enumerate(names)}
    asked = [name.strip() for name in wanted.split(",") if name.strip()]
    for name in asked or [wanted]:
        if name.casefold() not in known:
            more = ", ..." if len(names) > _NAMES_SHOWN else ""
            raise OctclfError(
                f"This method has no feature called '{name}'. Leave 'Only these features' empty, "
                f"or choose among: {', '.join(names[:_NAMES_SHOWN])}{more}."
            )
    return np.unique([known[name.casefold()] for name in asked])


def independent_columns(training: TrainingSet, limit: float) -> Ints:
    """Return features whose Spearman correlations with each other all lie below ``limit``.

    They are taken greedily, starting with the one whose ranks best separate the classes.
    """
    ranks = _unit_ranks(training.features, training.weights)
    members = np.eye(training.n_classes)[training.labels] * np.sqrt(training.weights)[:, None]
    separation = np.square((members / np.linalg.norm(members, axis=0)).T @ ranks).sum(axis=0)
    waiting = np.argsort(-separation, kind="stable")
    chosen = []
    while len(waiting):
        best, waiting = waiting[0], waiting[1:]
        chosen.append(best)
        waiting = waiting[np.abs(ranks[:, best] @ ranks)[waiting] < limit]
    return np.sort(chosen)


def _unit_ranks(features: Floats, weights: Floats) -> Floats:
    """Rank each column, so that the product of two columns is their weighted correlation."""
    from scipy.stats import rankdata

    ranks = rankdata(features, axis=0)
    ranks = (ranks - np.average(ranks, axis=0, weights=weights)) * np.sqrt(weights)[:, None]
    unit: Floats = ranks / np.maximum(np.linalg.norm(ranks, axis=0), 1e-6)
    return unit
