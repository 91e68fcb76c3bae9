"""What explains a picture, in its corners: title, legend, colour bar and scale bar."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from napari.utils.colormaps import ensure_colormap
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QBrush, QColor, QLinearGradient, QPainter, QTransform

from napari_octclf.gui.panes.frame import Frame, length_text
from napari_octclf.gui.panes.marks import SHADE, paint_tag, tag_width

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
    for stop, (red, green, blue, _) in zip(
        stops, ensure_colormap(bar.colormap).map(stops), strict=True
    ):
        gradient.setColorAt(stop, QColor.fromRgbF(red, green, blue))
    painter.fillRect(box, gradient)
    paint_tag(painter, box.topRight(), high)


def scale_bar(frame: Frame, to_screen: QTransform, longest_px: float) -> tuple[float, str]:
    """Return the width on screen, and the text, of a bar of a round length."""
    to_pixels = to_screen.inverted()[0]
    start, end = to_pixels.map(0.0, 0.0), to_pixels.map(longest_px, 0.0)
    length_um = frame.length_um(start, end)
    longest = length_um or math.dist(start, end)
    decade = 10.0 ** math.floor(math.log10(longest))
    length = max(step * decade for step in (1, 2, 5) if step * decade <= longest * 1.001)
    return longest_px * length / longest, length_text(length) if length_um else f"{length:g} px"


def paint_scale_bar(painter: QPainter, area: QRectF, frame: Frame, to_screen: QTransform) -> None:
    width, text = scale_bar(frame, to_screen, 110.0)
    right, bottom = area.right() - _MARGIN_PX, area.bottom() - _MARGIN_PX
    line, across = painter.fontMetrics().height(), max(width + 8, tag_width(painter, text))
    painter.fillRect(QRectF(right - across, bottom - 7 - line, across, line + 7), SHADE)
    painter.fillRect(QRectF(right - width - 4, bottom - 6, width, 3), QColor("white"))
    paint_tag(painter, QPointF(right - tag_width(painter, text), bottom - 7 - line), text, _CLEAR)
