"""What a view of a scan is, the views that need nothing but the scan, and the 3-D view."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image
from napari.qt import QtViewer
from napari.utils.action_manager import action_manager
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QWidget
from skimage.measure import block_reduce

from napari_octclf.core.arrays import Array, Bytes
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.progress import Progress
from napari_octclf.core.scan import Plane, ScanKind, depth_step_um
from napari_octclf.gui.session import Selection
from napari_octclf.gui.widgets import label, stack
from napari_octclf.optics.multilayer import CHANNELS
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.study.records import ScanRecord


def is_volume(scan: ScanRecord) -> bool:
    return scan.kind is ScanKind.VOLUME


@dataclass(frozen=True)
class ScanView:
    """One entry of Review's "Show" list.

    Attributes
    ----------
    compute
        Runs in a job, and returns a grey or RGB picture of the plane. Its second argument is the
        depth in samples for an en-face view, and the B-scan's number for a B-scan view.
    limits
        The values at the colormap's ends, or ``None`` to take them from the picture.
    unit
        The title of the colour bar, where ``{depth}`` stands for the unit of depths. Without one
        there is no bar.
    by_depth
        Whether the depth slider changes the picture.
    tip
        What it shows, for someone who has not met it.
    """

    name: str
    title: str
    compute: Callable[[PreparedScan, int, Progress], Array]
    plane: Plane = Plane.ENFACE
    colormap: str = "gray"
    limits: tuple[float, float] | None = (0.0, 255.0)
    unit: str = ""
    legend: tuple[tuple[str, str], ...] = ()
    applies: Callable[[ScanRecord], bool] = is_volume
    by_depth: bool = False
    tip: str = ""


_PREVIEW_ROWS = 48


def _image(prepared: PreparedScan) -> Array:
    image = prepared.image()
    return image[..., 0] if image.shape[2] == 1 else image


def _enface(prepared: PreparedScan, depth_px: int, progress: Progress) -> Array:
    return (
        _image(prepared)
        if prepared.scan.kind is not ScanKind.VOLUME
        else prepared.enface(depth_px, progress)
    )


def _bscan(prepared: PreparedScan, y: int, _: Progress) -> Array:
    return _image(prepared) if prepared.scan.kind is not ScanKind.VOLUME else prepared.bscan(y)


def _composite(prepared: PreparedScan, _: int, progress: Progress) -> Array:
    return prepared.composite(progress=progress)


def _channel(index: int, prepared: PreparedScan, _: int, progress: Progress) -> Array:
    return np.ascontiguousarray(prepared.multilayer(progress=progress)[..., index])


def _mask(prepared: PreparedScan, _: int, progress: Progress) -> Array:
    mask = (
        prepared.image_tissue(progress)
        if prepared.scan.kind is not ScanKind.VOLUME
        else prepared.tissue(progress)
    )
    return mask * np.uint8(255)


def preview(prepared: PreparedScan, _depth_px: int, progress: Progress) -> Array:
    """Return a coarse picture from above, which needs no surface and little of the file."""
    count = prepared.scan.shape[0]
    rows = (np.arange(min(count, _PREVIEW_ROWS)) + 0.5) * count / min(count, _PREVIEW_ROWS)
    return np.array([prepared.bscan(int(y))[::4].mean(axis=0) for y, _ in progress.steps([*rows])])


ENFACE = ScanView("enface", "Scan", _enface, applies=lambda _: True, by_depth=True)
BSCAN = ScanView("bscan", "Scan", _bscan, Plane.BSCAN)
_MASK_LEGEND = (("#ffffff", "Tissue"),)

VIEWS = (
    ENFACE,
    ScanView(
        "composite",
        "Multilayer composite",
        _composite,
        tip="How the signal fades with depth, as three colours in one picture from above",
        legend=tuple(zip(("#ff0000", "#00ff00", "#0000ff"), CHANNELS, strict=True)),
    ),
    *(
        ScanView(f"channel-{index}", title, partial(_channel, index), limits=None, unit=unit)
        for index, (title, unit) in enumerate(
            zip(CHANNELS, ("grey level", "{depth}", "grey level"), strict=True)
        )
    ),
    ScanView(
        "tissue",
        "Tissue mask",
        _mask,
        legend=_MASK_LEGEND,
        tip="What the program takes for tissue. It reads nothing else.",
        applies=lambda scan: scan.kind is not ScanKind.BSCAN,
    ),
    ScanView(
        "bscan-tissue",
        "Tissue mask",
        _mask,
        Plane.BSCAN,
        legend=_MASK_LEGEND,
        applies=lambda scan: scan.kind is ScanKind.BSCAN,
    ),
)


TITLE = "3-D view"
_LONGEST_SIDE = 128

Reduced = tuple[Bytes, tuple[float, ...]]


def reduced_copy(prepared: PreparedScan, progress: Progress) -> Reduced:
    """Return a small (z, y, x) copy and its voxel's sides, in µm only if all three are known."""
    scan = prepared.scan
    y, x, z = (-(-length // _LONGEST_SIDE) for length in scan.shape)
    rows = [
        block_reduce(prepared.bscan(row), (z, x), np.mean).astype(np.uint8)
        for row, _ in progress.steps(range(0, scan.shape[0], y))
    ]
    steps = [depth_step_um(scan.description), scan.spacing.y, scan.spacing.x]
    sides = [step for step in steps if step is not None] if all(steps) else [1.0] * 3
    return np.stack(rows, axis=1), tuple(np.multiply(sides, (z, y, x)).tolist())


def _new_viewer() -> tuple[ViewerModel, QtViewer]:
    """Return a napari viewer of our own, on black, which takes no keys and no dropped files."""
    viewer = ViewerModel()
    viewer.canvas.background_color_override = "black"
    # It binds the same shortcuts again, and for each one every viewer would rewrite its tips.
    with action_manager.events.shortcut_changed.blocker():
        widget = QtViewer(viewer)
    widget.dims.hide()
    widget.setAcceptDrops(False)
    widget.canvas.native.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    return viewer, widget


class VolumePage(QWidget):
    def __init__(self, selection: Selection, show_page: Callable[[str, QWidget], None]) -> None:
        super().__init__()
        self._selection, self._show_page = selection, show_page
        self.viewer: ViewerModel | None = None
        self._shown: PreparedScan | None = None
        self.caption = label()
        self._layout = stack(self, self.caption)
        self._selection.prepared_changed.connect(self._follow)

    def drop_canvas(self) -> None:
        for widget in self.findChildren(QtViewer):
            widget.canvas.native.hide()
            widget.hide()
            widget.deleteLater()
        self.viewer = self._shown = None

    def open(self) -> None:
        if self._selection.require_scan().kind is not ScanKind.VOLUME:
            raise OctclfError("This scan is a single picture. Choose a volume to see it in 3-D.")
        self._show_page(TITLE, self)

    def showEvent(self, _: Any) -> None:
        self._follow()

    def _follow(self) -> None:
        prepared = self._selection.prepared
        if prepared is self._shown:
            return
        self._shown = None
        self.caption.setText("")
        for layer in self.viewer.layers if self.viewer else ():
            layer.visible = False
        if self.isVisible() and prepared is not None and prepared.scan.kind is ScanKind.VOLUME:
            work, show = partial(reduced_copy, prepared), partial(self._show, prepared)
            self._selection.jobs.run("Making the 3-D view", work, show, key=TITLE, for_scan=True)

    def _show(self, prepared: PreparedScan, reduced: Reduced) -> None:
        if self.viewer is None:
            self.viewer, widget = _new_viewer()
            self._layout.addWidget(widget, 1)
        data, sides = reduced
        low, high = np.percentile(data[::2, ::2, ::2], [40, 99.9]).tolist()
        self.viewer.layers.clear()
        self.viewer.add_layer(
            Image(data, scale=sides, contrast_limits=(low, high + 1), rendering="attenuated_mip")
        )
        self.viewer.dims.ndisplay = 3
        self.viewer.reset_view()
        camera = self.viewer.scene.camera
        camera.set_view_direction(view_direction=(0.6, -0.7, -0.4), up_direction=(-1, 0, 0))
        self._shown = prepared
        simulated = "SIMULATED. " if self._selection.require_scan().simulated else ""
        self.caption.setText(f"{simulated}A reduced copy. Drag to turn it, and scroll to zoom.")
