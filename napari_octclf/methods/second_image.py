"""Another modality's picture of a specimen, as further channels of the pixel method's cells."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from napari_octclf.alignment.resample import lay_on_scan
from napari_octclf.core.arrays import Array
from napari_octclf.core.errors import NotApplicableError
from napari_octclf.core.picture import Picture
from napari_octclf.features.filters import Filters, filled
from napari_octclf.io.slides import open_slide
from napari_octclf.methods.feature_maps import FeatureMap
from napari_octclf.methods.pipeline import Pipeline
from napari_octclf.methods.sampling import Label, choose_examples
from napari_octclf.methods.views import Paired
from napari_octclf.study.edit import name_key
from napari_octclf.study.sources import AlignedImage

# The image's grey level and roughness, and whether it reaches the cell, come before the OCT's.
_CHANNELS = 3
_REACHES = 100
# Training also shows this share of the pixels without the image, as a specimen may lack it.
_WITHOUT = 0.5


def image_for(pipeline: Pipeline, images: Sequence[AlignedImage]) -> AlignedImage | None:
    """Return the one of a scan's aligned images that a pipeline reads, if there is one."""
    view = pipeline.method.view
    wanted = name_key(view.image) if isinstance(view, Paired) else None
    return next((each for each in images if name_key(each.record.caption) == wanted), None)


def lacking(pipeline: Pipeline, images: Sequence[AlignedImage]) -> str | None:
    """Return the name of the image that a pipeline would read, if a scan lacks it."""
    view = pipeline.method.view
    return view.image if isinstance(view, Paired) and not image_for(pipeline, images) else None


def with_second_image(features: FeatureMap, images: Sequence[AlignedImage]) -> FeatureMap:
    """Add the second image's channels to a map whose view asks for them. Without it, they are 0."""
    view, cells = features.pipeline.method.view, features.cells
    if not isinstance(view, Paired) or cells is None:
        return features
    added = np.zeros((*features.shape, _CHANNELS), cells.dtype)
    if image := image_for(features.pipeline, images):
        added[:] = _channels(features, image)
    elif view.alone:
        raise NotApplicableError(f"The specimen has no aligned image named {view.image}.")
    cells = np.dstack([added, cells * (not view.alone)])
    return replace(features, cells=cells, channels=cells.shape[2])


def _channels(features: FeatureMap, image: AlignedImage) -> Array:
    rows, columns = features.tissue.shape
    slide = open_slide(image.checked_path())
    laid = lay_on_scan(slide, image.transform, np.s_[0:rows, 0:columns], max(rows, columns))
    grey = laid.mean(axis=2, keepdims=True)
    planes = np.moveaxis(Filters().cells(Picture(grey, features.tissue), (1, 1)), 2, 0)
    side = np.maximum(features.size.round(), 1).astype(int)
    values = np.dstack([features.at_centres(ndimage.uniform_filter(each, side)) for each in planes])
    down = features.tops + features.size[0] / 2
    down = rows - down if features.mirrored else down
    grid = np.meshgrid(features.lefts + features.size[1] / 2, down)
    places = image.transform.to_slide(np.reshape(grid, (2, -1)).T - 0.5)
    inside = ((places >= 0) & (places < slide.shape[::-1])).all(axis=1).reshape(features.shape)
    # What lies off the image is laid white, and shows in the cells along its edge.
    inside = ndimage.minimum_filter(inside, 3, mode="constant")
    known = inside & features.at_centres(features.tissue)
    reached = ndimage.maximum_filter(inside, 5)[..., None]
    channels = np.dstack([filled(values, known), np.full(features.shape, _REACHES)])
    return np.asarray(channels * reached)


def examples_of(features: FeatureMap, labels: Sequence[Label], share: float) -> Array:
    """Choose a map's examples. With a second image, some are shown again without it."""
    table = choose_examples(features, labels, share)
    view, cells = features.pipeline.method.view, features.cells
    if not (isinstance(view, Paired) and len(table)) or view.alone or cells is None:
        return table
    bare = replace(features, cells=cells * (np.arange(cells.shape[2]) >= _CHANNELS))
    again = choose_examples(bare, labels, share * _WITHOUT)
    again["pixels"] *= _WITHOUT
    table = np.concatenate([table, again])
    return np.asarray(table[np.argsort(table["label"], kind="stable")])
