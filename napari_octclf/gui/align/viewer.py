"""The slide as under a microscope: objectives, turning, white balance, a map and a full window."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import shapely
from PIL import Image
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QImage, QPainter, QPen, QPolygonF, QTransform
from qtpy.QtWidgets import (
    QCheckBox,
    QComboBox,
    QHBoxLayout,
    QPushButton,
    QSpinBox,
    QSplitter,
    QWidget,
)

from napari_octclf.core.errors import OctclfError
from napari_octclf.gui.align.display import CurrentSlide, SlideDisplay
from napari_octclf.gui.dialogs import guarded
from napari_octclf.gui.panes.canvas import Point
from napari_octclf.gui.panes.pane import PICTURE, Pane, Ruler, Tool
from napari_octclf.gui.session import Value
from napari_octclf.gui.widgets import button, combo_box, label, literal, stack, to_image
from napari_octclf.gui.workspace import PaneGroup
from napari_octclf.study.records import SlideRecord

POWERS = (2, 4, 10, 20, 40)
_MAP_PX = 110
# The map shows once less than this share of the slide is in view.
_MAP_BELOW = 0.6
# Bare glass is at least this bright, and its colour channels differ by at most this much.
_GLASS_LEVEL, _GLASS_TINT = 120, 70


def list_slides(box: QComboBox, slides: Sequence[SlideRecord], chosen: SlideRecord | None) -> None:
    for slide in slides:
        box.addItem(slide.caption or slide.name, slide.id)
    box.setCurrentIndex(max(box.findData(chosen and chosen.id), 0))


class SlideMap(QWidget):
    """The whole slide in a pane's corner, lying as in the pane. A click or drag goes there."""

    def __init__(self, display: SlideDisplay) -> None:
        super().__init__(display.pane)
        self._pane, self._image = display.pane, QImage()
        self.to_map = QTransform()
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        display.repainted.connect(self._take_picture)
        display.pane.view_changed.connect(self._place)
        self.hide()

    def _take_picture(self) -> None:
        self._image = QImage()
        if (layer := self._pane.layers.get(PICTURE)) is not None:
            small = Image.fromarray(layer.data)
            small.thumbnail((2 * _MAP_PX, 2 * _MAP_PX))
            self._image = to_image(np.asarray(small))
        self._place()

    def _place(self) -> None:
        pane, frame = self._pane, self._pane.frame
        if frame is None or self._image.isNull():
            self.hide()
            return
        lying = frame.to_world * pane.turning
        box = lying.mapRect(QRectF(0, 0, *frame.shape[::-1]))
        zoom = _MAP_PX / max(box.width(), box.height())
        self.to_map = lying * QTransform().scale(zoom, zoom).translate(-box.x(), -box.y())
        width, height = (max(round(side * zoom), 4) for side in (box.width(), box.height()))
        self.setGeometry(pane.width() - width - 6, 30, width, height)
        seen = (pane.field & frame.outline).area / frame.outline.area
        self.setVisible(seen < _MAP_BELOW and not pane.fitted)
        self.update()

    def paintEvent(self, _: Any) -> None:
        if (frame := self._pane.frame) is None:
            return
        corners = [QPointF(x, y) for x, y in shapely.get_coordinates(self._pane.field).tolist()]
        with QPainter(self) as painter:
            painter.setRenderHints(
                QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform
            )
            painter.fillRect(self.rect(), QColor("#303030"))
            painter.setTransform(self.to_map)
            painter.drawImage(QRectF(0, 0, *frame.shape[::-1]), self._image)
            painter.resetTransform()
            painter.setPen(QPen(QColor("black"), 2))
            painter.drawRect(self.rect())
            painter.setPen(QPen(QColor("#0050ff"), 2))
            painter.drawPolygon(self.to_map.map(QPolygonF(corners)))

    def mousePressEvent(self, event: Any) -> None:
        if (frame := self._pane.frame) is not None:
            there = self.to_map.inverted()[0].map(event.position())
            x, y = np.clip((there.x(), there.y()), 0, frame.shape[::-1]).tolist()
            self._pane.look(frame.to_world.map(QPointF(x, y)), self._pane.zoom)

    def mouseMoveEvent(self, event: Any) -> None:
        self.mousePressEvent(event)


class _GlassPicker(Tool):
    hint = "Click bare glass on the slide. Its colour becomes white; the file is not changed."

    def __init__(self, displays: Sequence[SlideDisplay], on_done: Callable[[], object]) -> None:
        self._displays, self._on_done = displays, on_done

    def click(self, pane: Pane, point: Point) -> None:
        display = next((display for display in self._displays if display.pane is pane), None)
        layer = pane.picture_at(point)
        if display is None or layer is None or not (pane.frame and pane.frame.holds(point)):
            return
        x, y, _ = np.linalg.solve(layer.to_frame(pane.frame.shape), (*point, 1)).round().astype(int)
        patch = layer.data[max(y - 2, 0) : y + 3, max(x - 2, 0) : x + 3]
        red, green, blue = colour = np.median(patch, axis=(0, 1)).astype(int).tolist()
        if min(colour) < _GLASS_LEVEL or np.ptp(colour) > _GLASS_TINT:
            raise OctclfError("That spot is stained or dark. Click where the slide is empty.")
        display.set_white(display.white or (red, green, blue))
        self._on_done()


class FullWindow:
    """Gives some panes all of ``columns``, with one pixel of the first to one of the screen."""

    def __init__(self, panes: Sequence[Pane], pictures: PaneGroup, columns: QSplitter) -> None:
        self._pane = pane = panes[0]
        self._panes, self._pictures, self._columns = panes, pictures, columns
        self.on = Value(False)
        self._hidden: list[QWidget] = []
        self._sizes: dict[QSplitter, list[int]] = {}
        self._zoom: float | None = None
        self._pointer: Point | None = None
        pane.hovered.connect(self._point)
        pane.frame_changed.connect(lambda: None if pane.frame else self.leave())

    def _point(self, point: Point | None) -> None:
        self._pointer = point

    def toggle(self) -> None:
        pane, pictures = self._pane, self._pictures
        if self.on.value:
            self.leave()
            return
        if pane.frame is None:
            raise OctclfError("This specimen has no slide. Add one under Align.")
        pictures.wanted.emit()
        self._zoom = None if pane.fitted else pane.zoom
        if self._pointer is not None and pane.frame.holds(self._pointer):
            pane.look(pane.frame.to_world.map(QPointF(*self._pointer)), pane.zoom)
        pane.enlarge_to(1 / pane.devicePixelRatioF())
        self._sizes = {each: each.sizes() for each in (self._columns, *pictures.splitters)}
        columns = [self._columns.widget(index) for index in range(self._columns.count())]
        shown = [
            w
            for w in (*columns, *pictures.rows, *pictures.panes)
            if w is not None and w.isVisible()
        ]
        kept = [each for each in self._panes if each in shown]
        self._hidden = [w for w in shown if not any(map(w.isAncestorOf, kept))]
        pane.glass.setFocus()
        for widget in self._hidden:
            widget.hide()
        self.on.set(True)

    def leave(self) -> None:
        if not self.on.value:
            return
        for widget in self._hidden:
            widget.setVisible(not isinstance(widget, Pane) or widget.frame is not None)
        self._pictures.hide_empty_rows()
        for splitter, sizes in self._sizes.items():
            splitter.setSizes(sizes)
        if self._zoom is None:
            self._pane.fit()
        else:
            self._pane.look(self._pane.centre, self._zoom)
        self.on.set(False)


class SlideBar(QWidget):
    """The slides' controls, above the pictures. ``displays`` begin with that of ``current``."""

    def __init__(
        self,
        current: CurrentSlide,
        displays: Sequence[SlideDisplay],
        pictures: PaneGroup,
        full: FullWindow,
        ask_pixel_size: Callable[[], object],
    ) -> None:
        super().__init__()
        self._current, self._displays, self._pictures = current, displays, pictures
        self._ask_pixel_size, self._full = ask_pixel_size, full
        self._picker = _GlassPicker(displays, partial(pictures.use_tool, None))
        self.slides, self.angle = combo_box(), QSpinBox()
        self.slides.activated.connect(lambda: current.choose(self.slides.currentData()))
        self.slides.setMinimumWidth(70)
        self.slides.setMaximumWidth(260)
        self.angle.setFixedWidth(88)
        self.angle.setRange(-180, 180)
        self.angle.setSingleStep(15)
        self.angle.setWrapping(True)
        self.angle.setSuffix("°")
        self.angle.setKeyboardTracking(False)
        self.angle.setToolTip("Turn the slide on the screen. Its alignment does not change.")
        self.angle.valueChanged.connect(self._turn)
        self.powers = {
            power: _switch(f"{power}×", partial(self._magnify, power), "As with this objective")
            for power in POWERS
        }
        self._white = _switch("White balance", self._balance, "Take the tint out of the picture")
        self._fill = _switch("Fill window", self._toggle, "Slides alone, at full detail. Key: F")
        layout = QHBoxLayout(self)
        layout.setContentsMargins(2, 0, 2, 0)
        layout.setSpacing(3)
        for widget in (label("Slide"), self.slides, *self.powers.values(), self.angle):
            layout.addWidget(widget, int(widget is self.slides))
        for switch in (self._white, pictures.tool_button("Measure", Ruler()), self._fill):
            layout.addWidget(switch)
        self.setStyleSheet("QPushButton { padding: 3px 5px; } QSpinBox { min-width: 52px; }")
        layout.addStretch(0)
        current.changed.connect(self._list)
        for signal in (full.on.changed, pictures.tool.changed):
            signal.connect(self._follow)
        for display in displays:
            display.repainted.connect(self._follow)
        displays[0].pane.view_changed.connect(self._follow)
        self._list()

    def _list(self) -> None:
        self.setVisible(self._current.record is not None)
        self.slides.clear()
        list_slides(self.slides, self._current.choices, self._current.record)
        self.slides.setVisible(self.slides.count() > 1)
        self._follow()

    def _follow(self) -> None:
        first = self._displays[0]
        for power, widget in self.powers.items():
            widget.setChecked(abs((first.magnification or 0) / power - 1) < 0.03)
        if first.pane.angle != self.angle.value():
            self.angle.setValue(round(first.pane.angle))
        self._white.setChecked(self._balanced or self._pictures.tool.value is self._picker)
        self._fill.setChecked(self._full.on.value)

    @property
    def _balanced(self) -> bool:
        shown = [display for display in self._displays if display.pane.isVisible()]
        return bool(shown) and all(display.white for display in shown)

    def _magnify(self, power: int) -> None:
        self._follow()
        if self._displays[0].magnification is None:
            self._ask_pixel_size()
        for display in self._displays[::-1]:
            display.set_magnification(power)

    def _turn(self, angle: int) -> None:
        for display in self._displays:
            display.pane.turn(angle)

    def _balance(self) -> None:
        if self._balanced:
            for display in self._displays:
                display.set_white(None)
        else:
            picking = self._pictures.tool.value is self._picker
            self._pictures.use_tool(None if picking else self._picker)
        self._follow()

    def _toggle(self) -> None:
        self._follow()
        self._full.toggle()


def _switch(text: str, action: Callable[[], object], tip: str) -> QPushButton:
    widget = button(text, action, tip=tip)
    widget.setCheckable(True)
    return widget


class OtherSlides(QWidget):
    """Ticks the levels and stains to show beside the first. The next specimen shows as many."""

    def __init__(self, first: CurrentSlide, others: Sequence[CurrentSlide]) -> None:
        super().__init__()
        self._first, self._others = first, others
        self._listed: list[SlideRecord] = []
        self._boxes: list[QCheckBox] = []
        self._layout = stack(self, label("Side by side with it:"))
        for slide in (first, *others):
            slide.changed.connect(self._list)
        self.hide()

    def _list(self) -> None:
        listed = [slide for slide in self._first.choices if slide != self._first.record]
        if listed != self._listed:
            for box in self._boxes:
                box.hide()
                box.deleteLater()
            self._listed, self._boxes = listed, [self._add(slide) for slide in listed]
        for slide, box in zip(listed, self._boxes, strict=True):
            box.setChecked(any(other.record == slide for other in self._others))
        self.setVisible(bool(listed))

    def _add(self, slide: SlideRecord) -> QCheckBox:
        box = QCheckBox(literal(slide.caption or slide.name))
        box.setMinimumWidth(1)
        box.clicked.connect(guarded(self, partial(self._toggle, slide)))
        self._layout.addWidget(box)
        return box

    def _toggle(self, slide: SlideRecord) -> None:
        holders = [other for other in self._others if other.record == slide]
        free = [other for other in self._others if other.record is None]
        for other in free:
            other.wanted = False
        if not (holders or free):
            self._list()
            raise OctclfError(
                f"There is room for {len(self._others) + 1} slides. Untick one first."
            )
        place = [*holders, *free][0]
        place.wanted = not holders
        place.choose(slide.id)
