"""Plots: a matplotlib figure that is drawn in a job, and a small chart that follows the pointer."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from qtpy.QtCore import QPointF, QRectF, QSize, Qt, Signal
from qtpy.QtGui import QColor, QImage, QPainter, QPen, QPolygonF, QTransform
from qtpy.QtWidgets import QSizePolicy, QWidget

from napari_octclf.core.arrays import Array, Floats
from napari_octclf.core.progress import Progress
from napari_octclf.core.scan import SystemOptics
from napari_octclf.gui.tasks import Follower, Jobs
from napari_octclf.gui.widgets import to_image
from napari_octclf.optics.attenuation import BeerLine
from napari_octclf.optics.multilayer import ALine
from napari_octclf.optics.system import mirror_db

if TYPE_CHECKING:
    from matplotlib.figure import Figure


Drawing = Callable[["Figure"], object]
_DPI = 80


def _render(draw: Drawing, size: QSize, ratio: float, _: Progress) -> tuple[Figure, QImage]:
    import matplotlib.figure
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    inches = size.width() / _DPI, size.height() / _DPI
    figure = matplotlib.figure.Figure(inches, _DPI * ratio, layout="constrained")
    canvas: Any = FigureCanvasAgg(figure)
    draw(figure)
    canvas.draw()
    return figure, to_image(np.asarray(canvas.buffer_rgba())[..., :3])


class PlotCanvas(QWidget):
    """Shows a plot on white, as in reports. It is drawn only while it is in sight.

    ``figure`` is the one on show. ``hovered`` and ``clicked`` carry (x, y) in its own pixels.
    """

    hovered = Signal(object)
    clicked = Signal(object)

    def __init__(self, jobs: Jobs, height_px: int = 180) -> None:
        super().__init__()
        self.figure: Figure | None = None
        self._follower = Follower(jobs, for_scan=False, quiet=True)
        self._draw: Drawing | None = None
        self._asked: object = None
        self._image = QImage()
        self.setMinimumHeight(height_px)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        self.setMouseTracking(True)
        self.destroyed.connect(self._follower.cancel)

    def plot(self, draw: Drawing) -> None:
        """Show what ``draw`` puts in an empty figure. It runs in a job, after each resize too."""
        self._draw = draw
        self._request()

    def _request(self) -> None:
        wanted = (self._draw, self.size(), self.devicePixelRatioF())
        if self._draw is not None and self.isVisible() and wanted != self._asked:
            self._asked = wanted
            work = partial(_render, self._draw, *wanted[1:])
            self._follower.request("Drawing the plot", work, self._take)

    def _take(self, drawn: tuple[Figure, QImage]) -> None:
        self.figure, self._image = drawn
        self.update()

    def showEvent(self, _: Any) -> None:
        self._request()

    def resizeEvent(self, _: Any) -> None:
        self._request()

    def paintEvent(self, _: Any) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), Qt.GlobalColor.white)
            painter.drawImage(QRectF(self.rect()), self._image)

    def _in_figure(self, at: QPointF) -> tuple[float, float]:
        across, up = at.x() / self.width(), 1 - at.y() / self.height()
        return across * self._image.width(), up * self._image.height()

    def mouseMoveEvent(self, event: Any) -> None:
        self.hovered.emit(self._in_figure(event.position()))

    def mouseReleaseEvent(self, event: Any) -> None:
        self.clicked.emit(self._in_figure(event.position()))


_INK = QColor("#202020")


@dataclass(frozen=True, eq=False)
class Series:
    """Points of a chart. An ``area`` is filled, and ``width`` is in screen pixels."""

    x: Array
    y: Array
    colour: str
    style: Literal["line", "dashes", "dots", "area"] = "line"
    width: float = 1.0

    def points(self) -> list[QPointF]:
        pairs = np.column_stack([self.x, self.y])
        return [QPointF(x, y) for x, y in pairs[np.isfinite(pairs).all(axis=1)].tolist()]


@dataclass(frozen=True, eq=False)
class Chart:
    x_title: str
    y_title: str
    series: tuple[Series, ...]


def ticks(low: float, high: float) -> list[float]:
    """Return two to five round numbers within a range."""
    unit = 10 ** math.floor(math.log10((high - low) / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10) if (high - low) / (unit * factor) <= 4.5)
    return [step * count for count in range(math.ceil(low / step), math.floor(high / step) + 1)]


class ChartView(QWidget):
    """Shows ``chart`` on white, as in reports."""

    def __init__(self, height_px: int) -> None:
        super().__init__()
        self.setFixedHeight(height_px)
        self.chart: Chart | None = None

    def show_chart(self, chart: Chart) -> None:
        self.chart = chart
        self.update()

    def paintEvent(self, _: Any) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor("white"))
            if self.chart is not None:
                self._paint(painter, self.chart)

    def _paint(self, painter: QPainter, chart: Chart) -> None:
        shapes = [series.points() for series in chart.series]
        data = QPolygonF([point for shape in shapes for point in shape]).boundingRect()
        data = QRectF(data.x(), data.y(), data.width() or 1, 1.05 * data.height() or 1)
        line = painter.fontMetrics().height()
        area = QRectF(self.rect()).adjusted(3.2 * line, 0.5 * line, -1.3 * line, -2.3 * line)
        to_screen = QTransform().translate(area.left(), area.bottom())
        to_screen.scale(area.width() / data.width(), -area.height() / data.height())
        to_screen.translate(-data.left(), -data.top())
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for series, shape in zip(chart.series, shapes, strict=True):
            _paint_series(painter, series, to_screen.map(QPolygonF(shape)))
        painter.setPen(_INK)
        painter.drawPolyline(QPolygonF([area.topLeft(), area.bottomLeft(), area.bottomRight()]))
        for x in ticks(data.left(), data.right()):
            foot = to_screen.map(QPointF(x, data.top()))
            painter.drawLine(foot, foot + QPointF(0, 3))
            _write(painter, foot + QPointF(0, 0.7 * line), f"{x:g}")
        for y in ticks(data.top(), data.bottom()):
            foot = to_screen.map(QPointF(data.left(), y))
            painter.drawLine(foot, foot - QPointF(3, 0))
            _write(painter, foot - QPointF(1.1 * line, 0), f"{y:g}")
        _write(painter, QPointF(area.center().x(), self.height() - 0.7 * line), chart.x_title)
        painter.rotate(-90)
        _write(painter, QPointF(-area.center().y(), 0.7 * line), chart.y_title)


def _paint_series(painter: QPainter, series: Series, shape: QPolygonF) -> None:
    colour = QColor(series.colour)
    style = Qt.PenStyle.DashLine if series.style == "dashes" else Qt.PenStyle.SolidLine
    painter.setPen(QPen(colour, series.width, style, Qt.PenCapStyle.RoundCap))
    painter.setBrush(colour)
    if series.style == "area":
        painter.drawPolygon(shape)
    elif series.style == "dots":
        painter.drawPoints(shape)
    else:
        painter.drawPolyline(shape)


def _write(painter: QPainter, centre: QPointF, text: str) -> None:
    box = QRectF(centre.x() - 150, centre.y() - 20, 300, 40)
    painter.drawText(box, Qt.AlignmentFlag.AlignCenter, text)


_RAW, _FIT, _POINTS = "#a0a0a0", "#d55e00", "#0072b2"


def _recorded(depths: Floats, profile: Floats, fitted: Floats) -> Series:
    """Return the part of an A-line around its fit, or all of it if there is none."""
    reach = fitted[-1] if len(fitted) > 1 else np.inf
    near = (depths >= -0.3 * reach) & (depths <= 1.6 * reach)
    return Series(depths[near], profile[near], _RAW)


def aline_chart(aline: ALine) -> Chart:
    """Chart an A-line with its polynomial fit and half-intensity depth."""
    raw = _recorded(aline.depths, aline.profile, aline.fit_depths)
    ends = np.array([raw.y.min(), raw.y.max()])
    # The depth counts from the start of the fit, beneath the glare.
    depth = aline.half_depth + aline.fit_depths[:1].sum()
    half = Series(np.full(2, depth), ends, _POINTS, "dashes")
    fit = Series(aline.fit_depths, aline.fit, _FIT, width=2)
    return Chart(f"Depth ({aline.depth_unit})", aline.level_unit, (raw, half, fit))


def beer_chart(line: BeerLine) -> Chart:
    """Chart an A-line with the averaged points that were fitted, and Beer's law through them."""
    raw = _recorded(line.depths_um, line.profile_db, line.points_um)
    points = Series(line.points_um, line.points_db, _POINTS, "dots", 5)
    fit = Series(line.points_um, line.line_db, _FIT, width=2)
    return Chart("Depth (µm)", "dB", (raw, points, fit))


def histogram_chart(values_per_mm: Floats) -> Chart:
    """Chart the spread of scattering coefficients. The last bar holds all that lie beyond."""
    counts, edges = np.histogram(np.minimum(values_per_mm, 20), 40, (0, 20))
    heights = np.pad(np.repeat(100 * counts / max(counts.sum(), 1), 2), 1)
    bars = Series(np.repeat(edges, 2), heights, _POINTS, "area")
    return Chart("Scattering (mm⁻¹)", "% of A-lines", (bars,))


def sensitivity_chart(optics: SystemOptics, deepest_um: float) -> Chart:
    """Chart a mirror's signal against depth."""
    path_um = np.linspace(0, deepest_um, 200)
    curve = Series(path_um, mirror_db(optics, path_um), _POINTS, width=2)
    return Chart("Optical path (µm)", "Signal (dB)", (curve,))
