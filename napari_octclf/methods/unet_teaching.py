"""Whether a study's labels call for U-Nets, and how much say those then have."""

from collections.abc import Sequence

import numpy as np

from napari_octclf.classifiers.base import Weights
from napari_octclf.core.arrays import Ints
from napari_octclf.core.progress import Progress
from napari_octclf.core.scan import Plane
from napari_octclf.methods.painting import Member
from napari_octclf.methods.sampling import Dataset, KnownScan
from napari_octclf.methods.scenes import Traced, scenes_of
from napari_octclf.methods.unet_fitting import fit_unets, teach_enough
from napari_octclf.methods.unet_painting import Blend, blend_of, stacked, unets_of
from napari_octclf.methods.unet_search import search

# Verdicts are blurred, which swells small lesions and joins neighbours, so they are sharpened. But
# a search knows no fine detail, and the pixel networks had failed before it.
_OUTLINED = Blend(say=0.5, detail=2, cells=1.5)
_SEARCHED = Blend(say=0.9, detail=0, cells=2)
# Pixel networks start afresh at a new site, from its few patients.
_ADAPTED = _OUTLINED._replace(say=0.8)


def unets_for(
    dataset: Dataset,
    left_out: Sequence[Ints],
    local: Sequence[Member],
    seed: int,
    progress: Progress,
    saved: Sequence[Member] = (),
) -> list[Weights]:
    """Return a U-Net fitted without each group of patients, or nothing for each.

    They learn from outlines, or from a search where the ``local`` pixel networks fail. The U-Nets
    of a ``saved`` model are trained further, if both it and they learn from outlines.
    """
    nothing, starts = [Weights() for _ in left_out], []
    found: dict[KnownScan, Traced] = {}
    if not dataset.mostly("outline", "whole"):
        found = search(dataset, left_out, local, seed, progress.part(0, 0.45))
        if not found:
            return nothing
        progress = progress.part(0.45, 1)
    if saved and not found and blend_of(saved[0].weights) in (_OUTLINED, _ADAPTED):
        starts = unets_of(saved[0].weights)
    blend = _SEARCHED if found else _ADAPTED if starts else _OUTLINED
    scenes = scenes_of(dataset, found, progress)
    upright = dataset.samples[0].pipeline.plane is Plane.BSCAN
    lessons = [[each for each in scenes if each.patient not in group] for group in left_out]
    if not all(teach_enough(each, dataset.suspicious, bool(starts)) for each in lessons):
        return nothing
    unets = fit_unets(lessons, dataset.suspicious, upright, seed, progress, starts=starts)
    return [each | stacked({"blend": np.array(blend)}) for each in unets]


def resumed(member: Member) -> bool:
    """Whether a member's U-Nets began as a saved model's, and so hold what that knew."""
    return blend_of(member.weights) == _ADAPTED
