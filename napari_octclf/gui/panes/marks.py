"""Outlines, lines, dots and words drawn over a picture."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPainterPath, QPen, QPolygonF, QTransform

from napari_octclf.core.arrays import Floats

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
