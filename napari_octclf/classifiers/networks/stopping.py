"""Which training patients are set aside to decide when training stops."""

import numpy as np

from napari_octclf.classifiers.base import TrainingSet
from napari_octclf.core.arrays import Mask

STOPPING_SHARE = 0.2
# A class gives up no patient while it has only this many to train on.
_KEPT = 2


def stopping_windows(training: TrainingSet, random: np.random.Generator) -> Mask:
    """Mark the windows of about a fifth of each class's patients. They are never trained on.

    None is marked if some class has no patient to spare: a loss that lacks a class would reward
    never calling it.
    """
    patients, numbers = np.unique(training.patients, return_inverse=True)
    has = np.zeros((len(patients), training.n_classes), bool)
    has[numbers, training.labels] = True
    totals = has.sum(axis=0)
    wanted = np.maximum(np.round(totals * STOPPING_SHARE), 1)
    chosen = np.zeros(len(patients), bool)
    for patient in random.permutation(len(patients)):
        taken, own = has[chosen].sum(axis=0), has[patient]
        chosen[patient] = (taken < wanted)[own].any() and (totals - taken > _KEPT)[own].all()
    return np.asarray(chosen[numbers] & has[chosen].any(axis=0).all())
