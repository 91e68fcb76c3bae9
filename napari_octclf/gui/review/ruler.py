"""Measuring a distance on any pane."""

import math

import shapely

from napari_octclf.gui.panes.frame import Point, length_text
from napari_octclf.gui.panes.marks import Mark
from napari_octclf.gui.panes.pane import Pane
from napari_octclf.gui.panes.tool import Tool

_COLOUR = "#ffd400"


class Ruler(Tool):
    hint = "Drag from one point to another, or click both, to measure. Esc clears the ruler."

    def __init__(self) -> None:
        self._pane: Pane | None = None
        self._start: Point | None = None

    def grab(self, pane: Pane, point: Point) -> bool:
        self.reset()
        self._pane, self._start = pane, point
        return True

    def drag(self, pane: Pane, point: Point) -> None:
        if self._start is None or pane is not self._pane or pane.frame is None:
            return
        ends = [self._start, point]
        length_um = pane.frame.length_um(*ends)
        text = f"{math.dist(*ends):.0f} px" if length_um is None else length_text(length_um)
        line = Mark(shapely.LineString(ends), _COLOUR, text)
        pane.put("ruler", marks=[line, Mark(shapely.MultiPoint(ends), _COLOUR)])

    def drop(self, pane: Pane, point: Point) -> None:
        self.drag(pane, point)
        self._start = None

    def click(self, pane: Pane, point: Point) -> None:
        if self._start is not None and pane is self._pane:
            self.drop(pane, point)
        else:
            self.grab(pane, point)

    def hover(self, pane: Pane, point: Point | None) -> None:
        if point is not None:
            self.drag(pane, point)

    def reset(self) -> None:
        if self._pane is not None:
            self._pane.put("ruler")
        self._pane = self._start = None
