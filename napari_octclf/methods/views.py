"""Views: what of a scan a method looks at. On a single image, the view is the image itself."""

from abc import abstractmethod
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from napari_octclf.core.arrays import Array, Ints
from napari_octclf.core.picture import Content
from napari_octclf.core.progress import Progress
from napari_octclf.core.records import Part, Registry
from napari_octclf.core.scan import Plane, ScanKind
from napari_octclf.optics.attenuation import AttenuationSettings
from napari_octclf.optics.multilayer import MultilayerSettings
from napari_octclf.optics.prepared import PreparedScan

Box = tuple[slice, slice]


class View(Part):
    """A way to look at a volume."""

    content: ClassVar[Content] = "image"
    plane: ClassVar[Plane] = Plane.ENFACE

    def content_of(self, kind: ScanKind) -> Content | None:
        """Return what this shows of a volume or of a single image; ``None`` if it needs depth."""
        return self.content if kind is ScanKind.VOLUME else "image"

    def of_image(self, prepared: PreparedScan, progress: Progress) -> Array:
        """Return (row, column, channel) of a scan that is one image."""
        return prepared.image()


class EnFaceView(View):
    """A view of a volume from above."""

    @abstractmethod
    def from_above(
        self, prepared: PreparedScan, box: Box, depth_stride: float, progress: Progress
    ) -> Array:
        """Return (y, x, channel) within a box."""


class BscanView(View):
    """A view of a volume's B-scans, flattened to the surface."""

    plane: ClassVar[Plane] = Plane.BSCAN

    depth_um: float = Field(
        500, gt=0, title="Analysed depth (µm)", description="Below the surface."
    )

    @abstractmethod
    def from_the_side(self, prepared: PreparedScan, y: int, depth_px: int) -> Array:
        """Return (depth, x, 1) of one B-scan."""


def sample_positions(length: int, stride: float) -> Ints:
    """Return the pixels that a scanner with a coarser step would have taken.

    They are picked and not averaged, since averaging would smooth the speckle that features read.
    """
    return (np.arange(max(int(length / stride), 1)) * stride + (stride - 1) / 2 + 1e-6).astype(int)


class FirstImage(EnFaceView):
    name = "enface"
    title = "En-face image"

    depth_um: float = Field(0, ge=0, title="Depth (µm)", description="Below the surface.")

    def from_above(
        self, prepared: PreparedScan, box: Box, depth_stride: float, progress: Progress
    ) -> Array:
        depth_px = prepared.depth_px(self.depth_um) if self.depth_um else 0
        return prepared.enface(depth_px)[box][..., None]


class Multilayer(EnFaceView):
    name = "multilayer"
    title = "Multilayer composite"

    descriptor: MultilayerSettings = Field(MultilayerSettings(), title="Composite")
    second_pass: bool = Field(
        False,
        title="Add the depth-averaged composite",
        description="Computes the descriptor again after a five-frame moving average in depth.",
    )

    def from_above(
        self, prepared: PreparedScan, box: Box, depth_stride: float, progress: Progress
    ) -> Array:
        passes = [self.descriptor]
        if self.second_pass:
            passes.append(self.descriptor.but(average_frames=5))
        return np.concatenate([prepared.composite(each, progress)[box] for each in passes], axis=2)


class Scattering(EnFaceView):
    name = "attenuation"
    title = "Scattering map"
    content = "attenuation"

    fit: AttenuationSettings = Field(AttenuationSettings(), title="Fit")

    def content_of(self, kind: ScanKind) -> Content | None:
        return None if kind is ScanKind.ENFACE else self.content

    def of_image(self, prepared: PreparedScan, progress: Progress) -> Array:
        _, x, z = prepared.scan.shape
        return np.broadcast_to(prepared.attenuation(self.fit, progress)[..., None], (z, x, 1))

    def from_above(
        self, prepared: PreparedScan, box: Box, depth_stride: float, progress: Progress
    ) -> Array:
        return prepared.attenuation(self.fit, progress)[box][..., None]


class Stack(EnFaceView):
    name = "stack"
    title = "En-face slices"
    content = "stack"

    depth_um: float = Field(
        500, gt=0, title="Analysed depth (µm)", description="Below the surface."
    )
    shg_depth_um: float = Field(
        40,
        gt=0,
        title="Analysed depth in SHG (µm)",
        description="From the top of a stack, since its signal soon fades.",
    )
    needs_depth: bool = Field(
        False, title="Volumes only", description="Refuses scans that are a single image."
    )

    def content_of(self, kind: ScanKind) -> Content | None:
        return (
            None if kind is not ScanKind.VOLUME and self.needs_depth else super().content_of(kind)
        )

    def from_above(
        self, prepared: PreparedScan, box: Box, depth_stride: float, progress: Progress
    ) -> Array:
        # Without a known step, 40 µm would be guessed as a few slices of an OCT scanner's size.
        shg = not prepared.scan.has_surface and prepared.scan.spacing.z is not None
        depth_px = prepared.depth_px(self.shg_depth_um if shg else self.depth_um)
        return prepared.stack(*box, sample_positions(depth_px, depth_stride))


class Paired(Stack):
    name = "paired"
    title = "En-face slices and a second image"

    image: str = Field(
        "SHG",
        min_length=1,
        title="Second image",
        description="The name given under Align to each specimen's image of another modality.",
    )
    reads: Literal["available", "both", "oct", "image"] = Field(
        "available",
        title="Modalities read",
        description="available judges each place by what shows it. The others judge only tissue "
        "that has both.",
    )


class Bscan(BscanView):
    name = "bscan"
    title = "B-scan"

    def from_the_side(self, prepared: PreparedScan, y: int, depth_px: int) -> Array:
        return prepared.stack(
            slice(y, y + 1), slice(0, prepared.scan.shape[1]), np.arange(depth_px)
        ).T


class AveragedBscan(BscanView):
    name = "signal"
    title = "Averaged B-scans"
    content = "signal"

    average: int = Field(4, ge=1, le=64, title="B-scans to average")

    def from_the_side(self, prepared: PreparedScan, y: int, depth_px: int) -> Array:
        first = max(min(y - self.average // 2, prepared.scan.shape[0] - self.average), 0)
        signal = prepared.signal(slice(first, first + self.average), depth_px)
        count = np.isfinite(signal).sum(axis=0, dtype=np.float32)
        return np.asarray(np.nansum(signal, axis=0) / np.where(count, count, np.nan))[..., None]


VIEWS = Registry[View](
    "view", FirstImage, Multilayer, Bscan, AveragedBscan, Scattering, Stack, Paired
)
