"""Which picture a pane shows, how its pixels lie in the world, and how it is drawn."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from napari.utils.colormaps import ensure_colormap
from qtpy.QtCore import QPointF, QRectF, Qt, Signal
from qtpy.QtGui import QImage, QPainter, QTransform
from qtpy.QtWidgets import QWidget

from napari_octclf.core.arrays import Array, Floats
from napari_octclf.core.geometry import move_shape, whole_plane
from napari_octclf.core.scan import Plane, ScanKind, depth_step_um, plane_pixel_um, plane_shape
from napari_octclf.gui.widgets import to_image
from napari_octclf.study.records import Region, ScanRecord

Point = tuple[float, float]
Matrix = tuple[tuple[float, float, float], tuple[float, float, float]]

_MOST_SCREEN_PX_PER_PIXEL = 64


@dataclass(frozen=True)
class PixelGrid:
    """The pixels in which a pane's points, marks and new regions are given.

    ``shape`` and ``pixel_um`` are (row, column). ``matrix`` carries (x, y, 1) to the world. Panes
    whose frames share a world can share their pan and zoom.
    """

    plane: Plane
    shape: tuple[int, int]
    scan_id: int | None = None
    slide_id: int | None = None
    bscan: int | None = None
    pixel_um: tuple[float | None, float | None] = (None, None)
    matrix: Matrix = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0))

    @classmethod
    def of_scan(cls, scan: ScanRecord, plane: Plane, bscan: int | None = None) -> "PixelGrid":
        """Return a scan's plane, whose world is in µm if both its spacings are known."""
        described = scan.description
        # Where its true shape is unknown, a deep and narrow volume's B-scan is widened to be seen.
        side_on = plane is Plane.BSCAN and scan.kind is ScanKind.VOLUME
        widened = max(scan.shape[2] / scan.shape[1] * 2, 1.0) if side_on else 1.0
        row, column = plane_pixel_um(described, plane) or (1.0, widened)
        down = depth_step_um(described) if plane is Plane.BSCAN else described.spacing.y
        return cls(
            plane,
            plane_shape(scan.shape, plane),
            scan_id=scan.id,
            bscan=bscan,
            pixel_um=(down, described.spacing.x),
            matrix=((column, 0.0, 0.0), (0.0, row, 0.0)),
        )

    @property
    def square_matrix(self) -> Floats:
        return np.array([*self.matrix, (0.0, 0.0, 1.0)])

    @property
    def to_world(self) -> QTransform:
        (a, b, c), (d, e, f) = self.matrix
        return QTransform(a, d, b, e, c, f)

    @property
    def outline(self) -> shapely.Geometry:
        return whole_plane(self.shape)

    def holds(self, point: Point) -> bool:
        return bool(shapely.intersects_xy(self.outline, *point))

    def length_um(self, start: Point, end: Point) -> float | None:
        """Return the distance between two points, or ``None`` if it needs an unknown spacing."""
        steps = (end[1] - start[1], end[0] - start[0])
        sides = [
            None if size is None else step * size
            for step, size in zip(steps, self.pixel_um, strict=True)
            if abs(step) > 1e-6
        ]
        known = [side for side in sides if side is not None]
        return math.hypot(*known) if len(known) == len(sides) else None

    def region(self, class_id: int, outline: shapely.Geometry) -> Region:
        """Return a new region that lies in this frame."""
        return Region(
            class_id=class_id,
            outline=outline,
            plane=self.plane,
            scan_id=None if self.plane is Plane.SLIDE else self.scan_id,
            slide_id=self.slide_id if self.plane is Plane.SLIDE else None,
            bscan=self.bscan if self.plane is Plane.BSCAN else None,
        )


def length_text(length_um: float) -> str:
    return f"{length_um / 1000:.3g} mm" if length_um >= 999.5 else f"{length_um:.3g} µm"


def matrix_of(transform: QTransform) -> Floats:
    """Return the matrix that carries (x, y, 1) as a Qt transform does."""
    x = (transform.m11(), transform.m21(), transform.dx())
    return np.array([x, (transform.m12(), transform.m22(), transform.dy()), (0, 0, 1)])


def through(shape: shapely.Geometry, matrix: Floats) -> shapely.Geometry:
    """Return a shape as a 3×3 matrix carries it."""
    return move_shape(shape, lambda points: points @ matrix[:2, :2].T + matrix[:2, 2])


class Viewport(QWidget):
    """Looks at ``centre`` of a frame's world, turned clockwise by ``angle`` degrees.

    ``zoom`` is in screen pixels to a world unit. While ``fitted``, it shows the whole frame.
    """

    view_changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.frame: PixelGrid | None = None
        self.centre, self.zoom, self.angle, self.fitted = QPointF(), 1.0, 0.0, True
        self._leader: Viewport | None = None

    @property
    def turning(self) -> QTransform:
        return QTransform().rotate(self.angle)

    @property
    def to_screen(self) -> QTransform:
        """Carries the frame's pixels to the pane's own."""
        view = QTransform().translate(self.width() / 2, self.height() / 2).rotate(self.angle)
        view.scale(self.zoom, self.zoom).translate(-self.centre.x(), -self.centre.y())
        return view if self.frame is None else self.frame.to_world * view

    @property
    def enlargement(self) -> float:
        """How many screen pixels wide a pixel of the frame is."""
        return float(abs(self.to_screen.determinant()) ** 0.5)

    @property
    def field(self) -> shapely.Geometry:
        """What is in view, in the frame's pixels."""
        screen = shapely.box(0, 0, self.width(), self.height())
        return through(screen, matrix_of(self.to_screen.inverted()[0]))

    def to_pixels(self, position: QPointF) -> Point:
        point = self.to_screen.inverted()[0].map(position)
        return (point.x(), point.y())

    def near(self, point: Point, others: Floats, within_px: float = 8.0) -> int | None:
        """Return which of some points is nearest to one, if it looks within reach of it."""
        if self.frame is None or len(others) == 0:
            return None
        offsets = (np.asarray(others) - point) @ self.frame.square_matrix[:2, :2].T
        distances = np.hypot(*offsets.T) * self.zoom
        return int(distances.argmin()) if distances.min() <= within_px else None

    def around(self, shape: shapely.Geometry, radius_px: float) -> shapely.Geometry:
        """Return what looks within a radius of a shape, which is round only on the screen."""
        matrix = matrix_of(self.to_screen)
        wide = through(shape, matrix).buffer(radius_px, quad_segs=6).simplify(0.2)
        return through(wide, np.linalg.inv(matrix))

    def follow(self, leader: "Viewport | None") -> None:
        """Share pan and zoom with a pane whose frame has the same world, or stop sharing."""
        if leader is self._leader:
            return
        if self._leader is not None:
            self._leader.view_changed.disconnect(self._settle)
        self._leader = leader
        if leader is not None:
            leader.view_changed.connect(self._settle)
        self._settle(refit=True)

    def look(self, centre: QPointF, zoom: float, fitted: bool = False) -> None:
        """Put a point of the world in the middle."""
        if self._leader is not None:
            self._leader.look(centre, zoom, fitted)
        else:
            self._apply(centre, zoom, fitted)

    def turn(self, angle: float) -> None:
        self.angle = angle
        self._settle()

    def _apply(self, centre: QPointF, zoom: float, fitted: bool) -> None:
        self.centre, self.zoom, self.fitted = centre, zoom, fitted
        self.view_changed.emit()

    def _settle(self, refit: bool = False) -> None:
        if self._leader is not None:
            self._apply(self._leader.centre, self._leader.zoom, self._leader.fitted)
        elif refit or self.fitted:
            self.fit()
        else:
            self._apply(self.centre, self.zoom, False)

    def _world_box(self, outline: shapely.Geometry) -> tuple[QPointF, float]:
        left, top, right, bottom = outline.bounds
        box = QRectF(left, top, max(right - left, 1), max(bottom - top, 1))
        to_world = QTransform() if self.frame is None else self.frame.to_world
        size = (to_world * self.turning).mapRect(box)
        across, down = max(self.width() - 8, 1), max(self.height() - 8, 1)
        return to_world.map(box.center()), min(across / size.width(), down / size.height())

    def fit(self) -> None:
        """Show the whole frame, and keep it whole when the pane is resized."""
        if self._leader is not None:
            self._leader.fit()
        elif self.frame is not None:
            self.look(*self._world_box(self.frame.outline), fitted=True)

    def show_outline(self, outline: shapely.Geometry) -> None:
        """Bring an outline to the middle, with some of its surroundings."""
        if self.frame is not None:
            centre, zoom = self._world_box(outline)
            if zoom / 3 > self._world_box(self.frame.outline)[1]:
                self.look(centre, zoom / 3)
            else:
                self.fit()

    def enlarge_to(self, enlargement: float) -> None:
        self.look(self.centre, self.zoom * enlargement / self.enlargement)

    def _unturned(self, offset_px: QPointF) -> QPointF:
        return self.turning.inverted()[0].map(offset_px)

    def pan(self, by_px: QPointF) -> None:
        self.look(self.centre - self._unturned(by_px) / self.zoom, self.zoom)

    def magnify(self, factor: float, about: QPointF) -> None:
        """Zoom, keeping still the point that is at ``about`` on the pane."""
        if self.frame is None:
            return
        whole = self._world_box(self.frame.outline)[1]
        closest = self.zoom * _MOST_SCREEN_PX_PER_PIXEL / self.enlargement
        zoom = min(max(self.zoom * factor, min(whole / 4, self.zoom)), max(closest, self.zoom))
        offset = self._unturned(about - QRectF(self.rect()).center())
        self.look(self.centre + offset / self.zoom - offset / zoom, zoom)


@dataclass(frozen=True, eq=False)
class Layer:
    """A picture that is stretched over a pane's frame, whatever its own size.

    ``data`` is grey, RGB or RGBA, and colour is uint8. ``limits`` are the values at the ends of the
    colormap, and NaN is transparent. ``box`` holds the frame's (rows, columns) that it covers, if
    not all. A ``smooth`` one is interpolated, as a slide should be.
    """

    data: Array
    colormap: str = "gray"
    limits: tuple[float, float] = (0.0, 255.0)
    opacity: float = 1.0
    box: tuple[slice, slice] | None = None
    smooth: bool = False

    def to_frame(self, shape: tuple[int, int]) -> Floats:
        """Return the matrix that carries its own (x, y, 1) to those of a frame of that shape."""
        box = self.box or (slice(None), slice(None))
        rows, columns = (range(length)[part] for length, part in zip(shape, box, strict=True))
        down, across = len(rows) / self.data.shape[0], len(columns) / self.data.shape[1]
        left, top = columns.start + (across - 1) / 2, rows.start + (down - 1) / 2
        return np.array([[across, 0, left], [0, down, top], [0, 0, 1]])

    @cached_property
    def _image(self) -> QImage:
        if self.data.ndim == 3:
            return to_image(_stretched(self.data, self.limits))
        low, high = self.limits
        if self.data.dtype == np.uint8:
            levels, shares = self.data, (np.arange(256) - low) / (high - low)
        else:
            scaled = np.clip((self.data - np.float32(low)) * (254 / (high - low)), 0, 254) + 0.5
            levels, shares = np.nan_to_num(scaled, nan=255), np.append(np.arange(255) / 254, np.nan)
        rgba = np.round(255 * colours_of(self.colormap, shares)).astype(np.int64)
        image = to_image(levels.astype(np.uint8, copy=False))
        image.setColorTable((rgba << (16, 8, 0, 24)).sum(axis=1).tolist())
        return image

    @cached_property
    def _reduced(self) -> dict[int, QImage]:
        return {1: self._image}

    def paint(self, painter: QPainter, shape: tuple[int, int], to_screen: QTransform) -> None:
        """Draw it over a frame of that shape, whose pixels ``to_screen`` carries."""
        (a, b, c), (d, e, f), _ = self.to_frame(shape).tolist()
        placed = QTransform.fromTranslate(-0.5, -0.5) * QTransform(a, d, b, e, c, f) * to_screen
        image, shrunk = self._image, abs(placed.determinant()) ** -0.5
        if self.smooth and (step := 2 ** int(max(math.log2(shrunk) - 0.5, 0))) > 1:
            # Interpolating between four pixels of many would turn nuclei into noise.
            if step not in self._reduced:
                width, mode = max(image.width() // step, 1), Qt.TransformationMode
                self._reduced[step] = image.scaledToWidth(width, mode.SmoothTransformation)
            image, (rows, columns) = self._reduced[step], self.data.shape[:2]
            placed = QTransform.fromScale(columns / image.width(), rows / image.height()) * placed
        seen = placed.inverted()[0].mapRect(QRectF(painter.window())).adjusted(-2, -2, 2, 2)
        if not (part := (seen & QRectF(image.rect())).toAlignedRect()).isEmpty():
            painter.setTransform(placed)
            painter.setOpacity(self.opacity)
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, self.smooth)
            painter.drawImage(part.topLeft(), image, part)


def colours_of(colormap: str, shares: Floats) -> Floats:
    """Return a napari colormap's RGBA from 0 to 1 at some shares of its length. NaN is clear."""
    rgba = ensure_colormap(colormap).map(np.nan_to_num(shares).clip(0, 1))
    return np.asarray(rgba * np.isfinite(shares)[:, None])


def _stretched(colour: Array, limits: tuple[float, float]) -> Array:
    if limits == (0, 255):
        return colour
    levels = np.interp(np.arange(256), limits, (0, 255)).round().astype(np.uint8)
    return np.dstack([levels[colour[..., :3]], colour[..., 3:]])
