"""What is drawn over a picture: outlines, dots and words, and the keys in its corners."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import (
    QBrush,
    QColor,
    QLinearGradient,
    QPainter,
    QPainterPath,
    QPen,
    QPolygonF,
    QTransform,
)

from napari_octclf.core.arrays import Floats
from napari_octclf.gui.panes.canvas import PixelGrid, colours_of, length_text

SHADE = QColor(0, 0, 0, 165)
_DOT_RADIUS_PX = 4.0


@dataclass(frozen=True, eq=False)
class Mark:
    """A shapely geometry in a pane's pixels. Points are drawn as dots of a fixed size.

    ``fill`` is the opacity inside a polygon, and ``width`` is in screen pixels.
    """

    geometry: shapely.Geometry
    colour: str = "#ffffff"
    text: str = ""
    fill: float = 0.0
    width: float = 2.0
    dashed: bool = False

    @cached_property
    def path(self) -> QPainterPath:
        path = QPainterPath()
        for part in shapely.get_parts(self.geometry):
            for line in shapely.get_rings(part) if part.geom_type == "Polygon" else [part]:
                points = shapely.get_coordinates(line).tolist()
                path.addPolygon(QPolygonF([QPointF(x, y) for x, y in points]))
        return path

    @cached_property
    def dots(self) -> list[QPointF]:
        if shapely.get_dimensions(self.geometry) > 0:
            return []
        return [QPointF(x, y) for x, y in shapely.get_coordinates(self.geometry).tolist()]


def depth_line(depths: Floats) -> shapely.Geometry:
    """Return a line along a B-scan, broken where its depth is NaN."""
    points = np.column_stack([np.arange(len(depths)), depths])
    runs = np.flatnonzero(np.diff(np.isfinite(depths), prepend=False, append=False)).reshape(-1, 2)
    lines = [points[start:stop] for start, stop in runs if stop - start > 1]
    return shapely.MultiLineString(lines).simplify(0.3, preserve_topology=False)


def paint_mark(painter: QPainter, mark: Mark, to_screen: QTransform) -> None:
    colour = QColor(mark.colour)
    if mark.dots:
        painter.setPen(QPen(QColor("black"), 1))
        painter.setBrush(colour)
        for dot in map(to_screen.map, mark.dots):
            painter.drawEllipse(dot, _DOT_RADIUS_PX, _DOT_RADIUS_PX)
        if mark.text:
            paint_tag(painter, to_screen.map(mark.dots[0]) + QPointF(6, 3), mark.text)
        return
    path = to_screen.map(mark.path)
    box = path.boundingRect()
    if not box.adjusted(-2, -2, 2, 2).intersects(QRectF(painter.viewport())):
        return
    if mark.fill:
        inside = QColor(colour)
        inside.setAlphaF(mark.fill)
        painter.fillPath(path, inside)
    if mark.width >= 2:
        # A dark edge keeps an outline visible on tissue of its own colour.
        painter.strokePath(path, QPen(SHADE, mark.width + 2))
    style = Qt.PenStyle.DashLine if mark.dashed else Qt.PenStyle.SolidLine
    painter.strokePath(path, QPen(colour, mark.width, style))
    if mark.text and shapely.get_dimensions(mark.geometry) == 1:
        paint_tag(painter, box.center() + QPointF(6, 6), mark.text)
    elif mark.text and tag_width(painter, mark.text) <= max(box.width(), 32):
        corners = shapely.get_coordinates(mark.geometry)
        # The outline's own point that is nearest to the screen's top left.
        slope = (to_screen.m11() + to_screen.m12(), to_screen.m21() + to_screen.m22())
        corner = QPointF(*corners[np.argmin(corners @ slope)].tolist())
        at = to_screen.map(corner) + QPointF(2, 2)
        # The pane's title has the top line.
        below_title = painter.fontMetrics().height() + 8
        if 0 <= at.y() < below_title:
            at.setY(below_title)
        paint_tag(painter, at, mark.text)


def tag_width(painter: QPainter, text: str) -> float:
    return float(painter.fontMetrics().horizontalAdvance(text) + 8)


def paint_tag(painter: QPainter, corner: QPointF, text: str, colour: QColor = SHADE) -> None:
    """Write white text on a plate, so that it reads on any picture."""
    plate = QRectF(corner.x(), corner.y(), tag_width(painter, text), painter.fontMetrics().height())
    painter.fillRect(plate, colour)
    painter.setPen(QColor("white"))
    painter.drawText(plate, Qt.AlignmentFlag.AlignCenter, text)


_MARGIN_PX = 6
_CLEAR = QColor(0, 0, 0, 0)
_SIMULATED = QColor("#b34700")

STRIPED = "striped"
# (colour, meaning) pairs. A colour may be ``STRIPED``, or empty for a line of words alone.
Legend = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class ColourBar:
    """A napari colormap's name, the values at its two ends, and what they measure."""

    colormap: str
    limits: tuple[float, float]
    title: str


def paint_title(painter: QPainter, area: QRectF, title: str, simulated: bool) -> None:
    corner = QPointF(_MARGIN_PX, _MARGIN_PX)
    if simulated:
        paint_tag(painter, corner, "SIMULATED", _SIMULATED)
        corner += QPointF(tag_width(painter, "SIMULATED"), 0)
    room = int(area.width() - corner.x() - 2 * _MARGIN_PX)
    if title:
        text = painter.fontMetrics().elidedText(title, Qt.TextElideMode.ElideRight, room)
        paint_tag(painter, corner, text)


def paint_keys(painter: QPainter, area: QRectF, keys: Sequence[Legend | ColourBar]) -> None:
    """Stack legends and colour bars upwards from the lower left corner."""
    line = painter.fontMetrics().height()
    bottom = area.bottom() - _MARGIN_PX
    for key in keys:
        if isinstance(key, ColourBar):
            bottom -= 2 * line
            _paint_colour_bar(painter, QPointF(_MARGIN_PX, bottom), key)
        else:
            bottom -= len(key) * line
            _paint_legend(painter, QPointF(_MARGIN_PX, bottom), key)
        bottom -= 4


def _paint_legend(painter: QPainter, corner: QPointF, legend: Legend) -> None:
    line = painter.fontMetrics().height()
    width = max(tag_width(painter, text) + line * bool(colour) for colour, text in legend)
    painter.fillRect(QRectF(corner.x(), corner.y(), width, line * len(legend)), SHADE)
    for place, (colour, text) in enumerate(legend):
        top = corner.y() + place * line
        box = QRectF(corner.x() + 3, top + 2, line - 4, line - 4)
        if colour == STRIPED:
            painter.fillRect(box, QColor("white"))
            painter.fillRect(box, QBrush(QColor("black"), Qt.BrushStyle.BDiagPattern))
        elif colour:
            painter.fillRect(box, QColor(colour))
        paint_tag(painter, QPointF(corner.x() + line * bool(colour), top), text, _CLEAR)


def _paint_colour_bar(painter: QPainter, corner: QPointF, bar: ColourBar) -> None:
    line = painter.fontMetrics().height()
    low, high = (f"{limit:.3g}" for limit in bar.limits)
    paint_tag(painter, corner, bar.title)
    paint_tag(painter, corner + QPointF(0, line), low)
    box = QRectF(corner.x() + tag_width(painter, low), corner.y() + line, 100, line)
    gradient = QLinearGradient(box.topLeft(), box.topRight())
    stops = np.linspace(0, 1, 17)
    for stop, (red, green, blue, _) in zip(stops, colours_of(bar.colormap, stops), strict=True):
        gradient.setColorAt(stop, QColor.fromRgbF(red, green, blue))
    painter.fillRect(box, gradient)
    paint_tag(painter, box.topRight(), high)


def scale_bar(frame: PixelGrid, to_screen: QTransform, longest_px: float) -> tuple[float, str]:
    """Return the width on screen, and the text, of a bar of a round length."""
    to_pixels = to_screen.inverted()[0]
    start, end = to_pixels.map(0.0, 0.0), to_pixels.map(longest_px, 0.0)
    length_um = frame.length_um(start, end)
    longest = length_um or math.dist(start, end)
    decade = 10.0 ** math.floor(math.log10(longest))
    length = max(step * decade for step in (1, 2, 5) if step * decade <= longest * 1.001)
    return longest_px * length / longest, length_text(length) if length_um else f"{length:g} px"


def paint_scale_bar(
    painter: QPainter, area: QRectF, frame: PixelGrid, to_screen: QTransform
) -> None:
    width, text = scale_bar(frame, to_screen, 110.0)
    right, bottom = area.right() - _MARGIN_PX, area.bottom() - _MARGIN_PX
    line, across = painter.fontMetrics().height(), max(width + 8, tag_width(painter, text))
    painter.fillRect(QRectF(right - across, bottom - 7 - line, across, line + 7), SHADE)
    painter.fillRect(QRectF(right - width - 4, bottom - 6, width, 3), QColor("white"))
    paint_tag(painter, QPointF(right - tag_width(painter, text), bottom - 7 - line), text, _CLEAR)
