"""A method fitted to a kind of scan, and the picture of a scan that it shows its extractor."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from napari_octclf.core.arrays import Array, Ints, Mask
from napari_octclf.core.errors import NotApplicableError
from napari_octclf.core.picture import Picture
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.records import Record, content_key
from napari_octclf.core.scan import Plane, ScanKind, depth_step_um, plane_pixel_um
from napari_octclf.methods.method import Method
from napari_octclf.methods.profile import KIND_NAMES, ScanProfile
from napari_octclf.methods.views import Box, BscanView, EnFaceView, sample_positions
from napari_octclf.optics.prepared import REVISION, PreparedScan

_SMALLEST_WINDOW = 8
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def window_shape(method: Method, pixel_um: tuple[float, float] | None) -> tuple[int, int]:
    """Return a method's window as (rows, columns), given the pixel size if it is known."""
    if pixel_um is None:
        return (method.window_px, method.window_px)
    rows, columns = (max(round(method.window_um / step), _SMALLEST_WINDOW) for step in pixel_um)
    return (rows, columns)


def plane_read(method: Method, profile: ScanProfile) -> Plane:
    """Return the plane in which a method's windows lie, or say why it cannot read such scans."""
    if method.view.content_of(profile.kind) not in method.extractor.reads:
        raise NotApplicableError(
            f"The method {method.name} needs depth, and these scans are "
            f"{KIND_NAMES[profile.kind]}. Choose a method that reads single images, such as auto "
            "or haralick-2d."
        )
    return method.view.plane if profile.kind is ScanKind.VOLUME else profile.kind.plane


class Pipeline(Record):
    """A method made concrete for one kind of scan.

    ``window`` is (rows, columns) in the model's pixels. ``levels`` holds the training patients'
    mean and SD, where the method's grey levels follow the cohort.
    """

    method: Method
    profile: ScanProfile = Field(alias="frame")
    window: tuple[int, int]
    levels: tuple[float, float] | None = None

    @property
    def plane(self) -> Plane:
        return plane_read(self.method, self.profile)

    @property
    def dense(self) -> bool:
        """Whether it judges every pixel. Its ``window`` is then a cell of a few pixels."""
        return self.method.extractor.gives == "pixels"

    @property
    def samples_bscans(self) -> bool:
        """Whether it reads a volume through some of its B-scans."""
        return self.profile.kind is ScanKind.VOLUME and self.plane is Plane.BSCAN

    @property
    def key(self) -> str:
        """A key of everything here that features depend on."""
        method = self.method
        return content_key(
            *(method.view, method.extractor, method.extractor.revision, method.coarsen),
            *(self.profile, self.window, self.levels, method.levels == "literal", REVISION),
        )

    def open(self, prepared: PreparedScan) -> "ViewedScan":
        prepared = self.profile.read(prepared)
        if self.method.levels == "literal":
            prepared = prepared.literally()
        if self.levels is not None:
            prepared = prepared.with_levels(*self.levels)
        view, description = self.method.view, prepared.scan.description
        y, x, z = prepared.scan.shape
        lateral = self.method.coarsen
        if self.plane is Plane.ENFACE:
            rows, stride = y, self.profile.stride(description, "y") * lateral
        else:
            rows, stride = z, self.profile.stride(description, "z")
            if self.samples_bscans and isinstance(view, BscanView):
                rows = prepared.depth_px(view.depth_um)
        strides = (stride, self.profile.stride(description, "x") * lateral)
        return ViewedScan(
            self, prepared, sample_positions(rows, stride), sample_positions(x, strides[1]), strides
        )


@dataclass(frozen=True, eq=False)
class ViewedScan:
    """A pipeline at work on one scan.

    ``rows`` and ``columns`` are the scan's pixels that make up the model's grid. Boxes and masks
    here are on that grid. In a volume's B-scan, a row is a depth below the surface. In a B-scan
    that is stored upside down, rows count from its last, so that every picture is upright.
    """

    pipeline: Pipeline
    prepared: PreparedScan
    rows: Ints
    columns: Ints
    strides: tuple[float, float]

    @property
    def whole(self) -> Box:
        return slice(0, len(self.rows)), slice(0, len(self.columns))

    def upright(self, array: Array) -> Array:
        """Turn an array of the scan's pixels the way up that pictures are, or back again."""
        return array[::-1] if self.prepared.volume.mirrored else array

    def pick(self, array: Array, box: Box, origin: tuple[int, int] = (0, 0)) -> Array:
        """Take a box of the grid from an array of the scan's pixels that starts at ``origin``."""
        rows, columns = self.rows[box[0]] - origin[0], self.columns[box[1]] - origin[1]
        if self.strides == (1, 1):
            return array[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        return np.asarray(array[np.ix_(rows, columns)])

    def tissue(self, bscan: int | None = None, progress: Progress = SILENT) -> Mask:
        """Return the tissue in the plane that is read, in the scan's pixels."""
        if self.prepared.scan.kind is not ScanKind.VOLUME:
            return self.upright(self.prepared.image_tissue())
        tissue = self.prepared.tissue(progress)
        if bscan is None:
            return tissue
        inside = self.depths(bscan) < self.prepared.scan.shape[2]
        return np.asarray(tissue[bscan] & inside)

    def depths(self, bscan: int) -> Ints:
        """Return the z of each (depth, x) of a flattened B-scan."""
        surface = np.nan_to_num(self.prepared.surface()[bscan]).round().astype(int)
        return np.asarray(surface + np.arange(self.rows[-1] + 1)[:, None])

    def picture(
        self, box: Box, mask: Mask, bscan: int | None = None, progress: Progress = SILENT
    ) -> Picture:
        """Return a box of the view. ``mask`` says which of the box's pixels count."""
        description = self.prepared.scan.description
        pixel_um = plane_pixel_um(description, self.pipeline.plane)
        if pixel_um is not None:
            pixel_um = (pixel_um[0] * self.strides[0], pixel_um[1] * self.strides[1])
        depth_stride = self.pipeline.profile.stride(description, "z")
        slice_um = depth_step_um(description)
        data = self._data(box, bscan, depth_stride, progress)
        content = self.pipeline.method.view.content_of(self.pipeline.profile.kind) or "image"
        if content == "signal":
            mask = mask & np.isfinite(data[..., 0])
        return Picture(
            data=data,
            mask=mask,
            pixel_um=pixel_um,
            slice_um=None if slice_um is None else slice_um * depth_stride,
            calibrated=self.pipeline.samples_bscans and self.prepared.calibrated,
            content=content,
            noise_db=self.prepared.noise_db if content == "signal" else None,
        )

    def _data(self, box: Box, bscan: int | None, depth_stride: float, progress: Progress) -> Array:
        view = self.pipeline.method.view
        if self.prepared.scan.kind is not ScanKind.VOLUME:
            image = self.pick(self.upright(view.of_image(self.prepared, progress)), box)
            if image.shape[2] == 3 and not self.pipeline.profile.colour:
                return (image @ _LUMA).round().astype(np.uint8)[..., None]
            return image
        if isinstance(view, BscanView) and bscan is not None:
            return self.pick(view.from_the_side(self.prepared, bscan, int(self.rows[-1]) + 1), box)
        assert isinstance(view, EnFaceView)
        rows, columns = self.rows[box[0]].tolist(), self.columns[box[1]].tolist()
        scan_box = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
        data = view.from_above(self.prepared, scan_box, depth_stride, progress)
        return self.pick(data, box, (rows[0], columns[0]))
