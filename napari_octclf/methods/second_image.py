"""Another modality's picture of a specimen, as further channels of the pixel method's cells.

Which tissue was imaged is somebody's choice, and often gives the diagnosis away. So no network is
shown where an image ends, or tissue without one. A model has three: of the OCT, and as its
companions, of both and of the image.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely
from PIL import Image
from scipy import ndimage

from napari_octclf.alignment.resample import lay_on_scan
from napari_octclf.alignment.transform import Transform
from napari_octclf.core.arrays import Array, Mask
from napari_octclf.core.errors import MissingInfoError, NotApplicableError
from napari_octclf.core.geometry import rasterise, whole_plane
from napari_octclf.core.picture import Picture
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.scan import Plane, Scan, ScanKind, plane_pixel_um
from napari_octclf.features.filters import Filters, filled
from napari_octclf.io.slides import Slide, open_slide
from napari_octclf.methods.feature_maps import FeatureMap, describe_scan
from napari_octclf.methods.method import Method
from napari_octclf.methods.pipeline import Pipeline
from napari_octclf.methods.views import Paired
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.optics.quality import Acquisition
from napari_octclf.study.edit import name_key
from napari_octclf.study.records import ScanRecord
from napari_octclf.study.sources import AlignedImage


def image_name(method: Method) -> str | None:
    """Return the name of the second image that a method reads, if any."""
    return method.view.image if isinstance(method.view, Paired) else None


def image_for(pipeline: Pipeline, images: Sequence[AlignedImage]) -> AlignedImage | None:
    """Return the one of a scan's aligned images that a pipeline reads, if there is one."""
    wanted = name_key(image_name(pipeline.method) or "")
    return next((each for each in images if name_key(each.record.caption) == wanted), None)


def is_image(method: Method, scan: Scan | ScanRecord) -> bool:
    """Whether a scan is itself a second image, by its stated modality."""
    name, modality = image_name(method), scan.description.modality
    return bool(name and modality == name.lower() != "oct" and scan.kind is ScanKind.ENFACE)


def companions_of(pipeline: Pipeline) -> list[Pipeline]:
    """Return the pipelines of both modalities and of the image alone, if a model needs them."""
    method, view = pipeline.method, pipeline.method.view
    if not (isinstance(view, Paired) and view.reads == "available"):
        return []
    return [
        pipeline.but(method=method.but(view=view.but(reads=each))) for each in ("both", "image")
    ]


def can_read(pipeline: Pipeline, scan: Scan | ScanRecord, images: Sequence[AlignedImage]) -> bool:
    """Whether a scan has the modalities that a pipeline reads."""
    if not isinstance(view := pipeline.method.view, Paired):
        return True
    if is_image(pipeline.method, scan):
        return view.reads == "image"
    return view.reads == "available" or image_for(pipeline, images) is not None


def describe_with_image(
    pipeline: Pipeline,
    prepared: PreparedScan,
    images: Sequence[AlignedImage],
    excluded: shapely.Geometry | None = None,
    progress: Progress = SILENT,
    window: tuple[int, int] | None = None,
) -> FeatureMap:
    """As ``describe_scan``. Where a second image is needed, tissue is only what that shows."""
    view, image = pipeline.method.view, image_for(pipeline, images)
    if not isinstance(view, Paired) or view.reads == "available":
        return describe_scan(pipeline, prepared, excluded, progress, window)
    if view.reads == "image" and is_image(pipeline.method, prepared.scan):
        return _image_map(pipeline, prepared, excluded)
    if image is None:
        raise NotApplicableError(f"The specimen has no aligned image named {view.image}.")
    features = describe_scan(pipeline, prepared, excluded, progress, window)
    slide = open_slide(image.checked_path())
    border = shapely.segmentize(whole_plane(slide.shape), max(slide.shape) / 64)
    corners = image.transform.to_scan(shapely.get_coordinates(border)[:-1])
    reached = _inside(shapely.Polygon(corners), features.tissue.shape)
    features = replace(features, tissue=features.tissue & reached)
    if view.reads == "oct":
        return features
    cells = _cells(features, slide, image.transform)
    if view.reads == "image":
        return replace(features, cells=cells, channels=cells.shape[2], acquisition=Acquisition())
    assert features.cells is not None
    cells = np.dstack([cells, features.cells])
    return replace(features, cells=cells, channels=cells.shape[2])


def _inside(outline: shapely.Geometry | None, shape: tuple[int, ...]) -> Mask:
    if outline is None:
        return np.zeros(shape, bool)
    return rasterise(outline.buffer(0), np.s_[0 : shape[0], 0 : shape[1]])


def _image_map(
    pipeline: Pipeline, prepared: PreparedScan, excluded: shapely.Geometry | None
) -> FeatureMap:
    """Read an image that has no OCT, at the pixel size of the OCT that the model learnt from."""
    scan = prepared.scan
    wanted = pipeline.profile.pixel_um(Plane.ENFACE)
    if wanted is None or pipeline.plane is not Plane.ENFACE:
        raise NotApplicableError(
            f"{scan.name} has no OCT, and the model does not know at what size to read it. "
            "Train on volumes or en-face scans whose spacing is stated."
        )
    if (own := plane_pixel_um(scan.description, Plane.ENFACE)) is None:
        raise MissingInfoError(
            f"{scan.name} has no OCT to be aligned to, and its spacing is unknown. State its "
            "spacing (--spacing).",
            ("spacing",),
        )
    size = np.multiply(pipeline.window, wanted) / own
    tissue = prepared.image_tissue() & ~_inside(excluded, scan.shape[:2])
    tops, lefts = (np.arange(0, n, side) for n, side in zip(tissue.shape, size, strict=True))
    grey = prepared.image().mean(axis=2).astype(np.uint8)
    features = FeatureMap(pipeline, tissue, grey, tops, lefts, size, 0)
    slide = Slide.of(np.asarray(scan.data[:, :, :]) if scan.colour is None else scan.colour)
    cells = _cells(features, slide, Transform.of(np.eye(3)))
    return replace(features, cells=cells, channels=cells.shape[2])


def _cells(features: FeatureMap, slide: Slide, transform: Transform) -> Array:
    """Return an image's grey level and roughness in a map's cells. Beyond its edge it is mirrored
    again and again, so that a small image looks like a part of a large one."""
    window, (rows, columns) = features.pipeline.window, features.shape * features.size
    top = len(features.tissue) - rows if features.mirrored else 0
    shape = np.multiply(features.shape, window).tolist()
    laid = lay_on_scan(slide, transform, np.s_[top : top + rows, 0:columns], max(shape))
    grey = Image.fromarray(laid.mean(axis=2, dtype=np.float32))
    pixels = np.asarray(grey.resize(shape[::-1], Image.Resampling.BILINEAR))
    pixels = pixels[:: -1 if features.mirrored else 1, :, None]
    cells = Filters().cells(Picture(pixels, np.ones(shape, bool)), window)
    # What lies off the image is laid white, and shows in the cells along its edge.
    known = ndimage.minimum_filter(features.at_centres(features.tissue), 5, mode="constant")
    if not known.any():
        return np.zeros(cells.shape, np.float16)
    (box,) = ndimage.find_objects(known.astype(np.uint8))
    around = [(span.start, n - span.stop) for span, n in zip(box, known.shape, strict=True)]
    tiled = np.pad(filled(cells[box], known[box]), [*around, (0, 0)], "symmetric")
    return np.asarray(tiled, np.float16)
