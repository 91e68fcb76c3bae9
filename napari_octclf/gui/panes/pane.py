"""One picture of the window, with what is drawn over it and the tools that take the mouse."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import shapely
from qtpy.QtCore import QPointF, QRectF, Qt, Signal
from qtpy.QtGui import QColor, QPainter, QPixmap, QTransform
from qtpy.QtWidgets import QFrame, QVBoxLayout, QWidget

from napari_octclf.core.arrays import Floats
from napari_octclf.gui.dialogs import reporting
from napari_octclf.gui.panes.canvas import (
    Layer,
    PixelGrid,
    Point,
    Viewport,
    length_text,
)
from napari_octclf.gui.panes.marks import (
    ColourBar,
    Legend,
    Mark,
    paint_keys,
    paint_mark,
    paint_scale_bar,
    paint_title,
)
from napari_octclf.gui.widgets import button, label, literal


class Tool:
    """Override what the tool needs. Points are (x, y) in the pixels of the pane's frame.

    The wheel always zooms. A drag pans, unless it is with the left button, Space is up, and
    ``grab`` takes it.
    """

    # Shown under the panes while the tool is in use.
    hint = ""
    # Whether it also works on a pane that shows another scan than the chosen one.
    on_any_scan = False

    def click(self, pane: "Pane", point: Point) -> None:
        """The left button was pressed and released in one place."""

    def double_click(self, pane: "Pane", point: Point) -> None:
        """Comes after the ``click`` of its first half."""

    def right_click(self, pane: "Pane", point: Point) -> None:
        """The right button was pressed and released in one place."""

    def grab(self, pane: "Pane", point: Point) -> bool:
        """A drag is starting from ``point``. Return true to get its ``drag`` and ``drop``."""
        return False

    def drag(self, pane: "Pane", point: Point) -> None:
        """The pointer moved during a drag that was taken."""

    def drop(self, pane: "Pane", point: Point) -> None:
        """A drag that was taken has ended."""

    def hover(self, pane: "Pane", point: Point | None) -> None:
        """The pointer moved with no button down, or left the pane."""

    def finish(self) -> None:
        """Enter was pressed."""

    def delete(self) -> bool:
        """Delete was pressed. Return true if that meant something to the tool."""
        return False

    def reset(self) -> None:
        """Forget anything half done: Escape was pressed, or the tool or the scan has changed."""


# A hand that clicks moves a little.
_CLICK_PX = 5
_ZOOM_PER_NOTCH = 1.25


class Glass(QWidget):
    """The sheet that a pane is drawn on. It turns the mouse into gestures."""

    def __init__(self, pane: "Pane") -> None:
        super().__init__()
        self._pane = pane
        self._pressed: QPointF | None = None
        self._last = QPointF()
        self._gesture = "click"
        self._space_held = False
        self.setMouseTracking(True)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setCursor(Qt.CursorShape.CrossCursor)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)

    @property
    def _tool(self) -> Tool:
        tool = self._pane.tool
        return Tool() if self._pane.for_comparison and not tool.on_any_scan else tool

    def paintEvent(self, _: Any) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            self._pane.paint(painter)

    def mousePressEvent(self, event: Any) -> None:
        if self._pane.frame is not None:
            self._pressed = self._last = event.position()
            self._gesture = "pan" if self._space_held else "click"
            self._pane.alt_held = bool(event.modifiers() & Qt.KeyboardModifier.AltModifier)

    def mouseMoveEvent(self, event: Any) -> None:
        pane, here = self._pane, event.position()
        if pane.frame is None:
            return
        with reporting(self):
            if self._pressed is None:
                pane.hovered.emit(pane.to_pixels(here))
                self._tool.hover(pane, pane.to_pixels(here))
                return
            moved = (here - self._pressed).manhattanLength() > _CLICK_PX
            if self._gesture in ("click", "second click") and moved:
                # A dialog from ``grab`` would swallow the release, so the press counts as over.
                pressed, self._pressed = self._pressed, None
                left = event.buttons() & Qt.MouseButton.LeftButton
                taken = left and self._tool.grab(pane, pane.to_pixels(pressed))
                self._pressed, self._gesture = pressed, "drag" if taken else "pan"
            if self._gesture == "drag":
                self._tool.drag(pane, pane.to_pixels(here))
            elif self._gesture == "pan":
                pane.pan(here - self._last)
                self._last = here

    def mouseReleaseEvent(self, event: Any) -> None:
        pane, pressed, self._pressed = self._pane, self._pressed, None
        if pressed is None or pane.frame is None:
            return
        with reporting(self):
            if self._gesture == "drag":
                self._tool.drop(pane, pane.to_pixels(event.position()))
            elif self._gesture == "click" and event.button() == Qt.MouseButton.LeftButton:
                pane.clicked.emit(pane.to_pixels(pressed))
                self._tool.click(pane, pane.to_pixels(pressed))
            elif self._gesture == "click" and event.button() == Qt.MouseButton.RightButton:
                self._tool.right_click(pane, pane.to_pixels(pressed))

    def mouseDoubleClickEvent(self, event: Any) -> None:
        if self._pane.frame is not None and event.button() == Qt.MouseButton.LeftButton:
            with reporting(self):
                self._tool.double_click(self._pane, self._pane.to_pixels(event.position()))
                # A stroke that follows a quick dab arrives as a double click.
                self.mousePressEvent(event)
                self._gesture = "second click" if self._gesture == "click" else self._gesture

    def keyPressEvent(self, event: Any) -> None:
        self._space_held |= event.key() == Qt.Key.Key_Space
        event.setAccepted(event.key() == Qt.Key.Key_Space)

    def keyReleaseEvent(self, event: Any) -> None:
        self._space_held &= event.key() != Qt.Key.Key_Space or event.isAutoRepeat()

    def focusOutEvent(self, _: Any) -> None:
        self._space_held = False

    def leaveEvent(self, _: Any) -> None:
        self._pane.hovered.emit(None)
        self._tool.hover(self._pane, None)

    def wheelEvent(self, event: Any) -> None:
        if self._pane.frame is not None:
            self._pane.magnify(_ZOOM_PER_NOTCH ** (event.angleDelta().y() / 120), event.position())


class Notice(QFrame):
    """Words in place of a picture."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setObjectName("notice")
        self._remedy: Callable[[], object] | None = None
        self.text = label()
        self.text.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.button = button("", lambda: self._remedy and self._remedy(), primary=True)
        layout = QVBoxLayout(self)
        layout.addStretch(1)
        layout.addWidget(self.text)
        layout.addWidget(self.button, alignment=Qt.AlignmentFlag.AlignCenter)
        layout.addStretch(1)
        self.hide()

    def show_message(self, message: str, remedy: tuple[str, Callable[[], object]] | None) -> None:
        """Show a message, or with an empty one go away."""
        self.text.setText(message)
        text, self._remedy = remedy or ("", None)
        self.button.setText(literal(text))
        self.button.setVisible(remedy is not None)
        self.setVisible(bool(message))


PICTURE = "picture"
# A sharper piece of the picture.
DETAIL = f"{PICTURE} detail"
# Marks that follow the pointer. They lie on top, and all else is painted once and kept.
CURSOR, DRAFT = _FLEETING = "cursor", "draft"


@dataclass(frozen=True, eq=False)
class _Item:
    layer: Layer | None
    marks: Sequence[Mark]
    key: Legend | ColourBar | None
    prediction: bool


class Pane(Viewport):
    """Shows named items over one frame, and is hidden while it has no frame.

    Attributes
    ----------
    to_scan, from_scan
        Of a slide's pane, how (n, 2) points are carried to and from the scan, if they can be.
    scan_frame
        Of a slide's pane, the frame that those functions carry points to.
    alt_held
        Whether Alt was down when the last gesture began.
    for_comparison
        It shows another scan than the chosen one.
    hovered, clicked
        Signals with a point in the frame's pixels; ``None`` when the pointer leaves.
    """

    frame_changed = Signal()
    hovered = Signal(object)
    clicked = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.tool = Tool()
        self.title, self.simulated = "", False
        self.to_scan: Callable[[Floats], Floats] | None = None
        self.from_scan: Callable[[Floats], Floats] | None = None
        self.scan_frame: PixelGrid | None = None
        self.alt_held = self.for_comparison = False
        self._items: dict[str, _Item] = {}
        self._hide_predictions = False
        self._background = "black"
        self._backdrop: QPixmap | None = None
        self.glass = Glass(self)
        self.glass.setParent(self)
        self.notice = Notice(self)
        self.setMinimumSize(160, 110)
        self.view_changed.connect(self._repaint)
        self.hide()

    def set_frame(self, frame: PixelGrid | None, title: str = "", simulated: bool = False) -> None:
        """Say what the pane shows. Another scan or slide clears it, and is shown whole."""
        before, self.frame = self.frame, frame
        self.simulated = simulated
        self.set_title(title)
        if frame == before:
            return
        other = _subject(before) != _subject(frame)
        if other:
            self._items.clear()
            self.set_message("")
            self.angle = 0.0
        if (before is None) != (frame is None):
            self.setVisible(frame is not None)
        if other or (before and frame and before.matrix != frame.matrix):
            self._repaint()
            self._settle(refit=True)
        self.frame_changed.emit()

    def set_title(self, title: str) -> None:
        self.title = title
        self.glass.update()

    def set_background(self, colour: str) -> None:
        """Choose the colour around the pictures that are put from now on."""
        self._background = colour

    def set_message(
        self, message: str, remedy: tuple[str, Callable[[], object]] | None = None
    ) -> None:
        """Write across the pane why it has no picture, perhaps with a button that mends it."""
        self.notice.show_message(message, remedy)
        self.notice.raise_()

    @property
    def message(self) -> str:
        return self.notice.text.text()

    def put(
        self,
        name: str,
        layer: Layer | None = None,
        marks: Sequence[Mark] = (),
        key: Legend | ColourBar | None = None,
        prediction: bool = False,
    ) -> None:
        """Show an item in place of the last of that name; with only a name, remove it.

        ``PICTURE`` lies lowest, then the names that start with it. A ``prediction`` can be hidden,
        as it is while labelling.
        """
        if layer is not None or marks or key is not None:
            self._items[name] = _Item(layer, marks, key, prediction)
        elif self._items.pop(name, None) is None:
            return
        if name not in _FLEETING:
            self._backdrop = None
        self.glass.update()

    def hide_predictions(self, hidden: bool) -> None:
        self._hide_predictions = hidden
        self._repaint()

    def _visible(self) -> dict[str, _Item]:
        ordered = sorted(
            self._items.items(),
            key=lambda pair: (pair[0] != PICTURE, not pair[0].startswith(PICTURE)),
        )
        return {name: i for name, i in ordered if not (i.prediction and self._hide_predictions)}

    @property
    def layers(self) -> dict[str, Layer]:
        """The pictures on show, from the bottom up."""
        return {name: item.layer for name, item in self._visible().items() if item.layer}

    def picture_at(self, point: Point) -> Layer | None:
        """Return the sharpest picture that is on show at a point, without any overlay."""
        detail, (x, y) = self.layers.get(DETAIL), point
        if detail is not None and detail.box is not None:
            rows, columns = detail.box
            if rows.start <= y < rows.stop and columns.start <= x < columns.stop:
                return detail
        return self.layers.get(PICTURE)

    def marks(self, name: str) -> Sequence[Mark]:
        """The marks on show under a name."""
        item = self._visible().get(name)
        return item.marks if item else ()

    @property
    def keys(self) -> list[Legend | ColourBar]:
        return [item.key for item in self._visible().values() if item.key is not None]

    def _repaint(self) -> None:
        self._backdrop = None
        self.glass.update()

    def _painted_backdrop(self) -> QPixmap:
        ratio = self.devicePixelRatioF()
        if self._backdrop is None or self._backdrop.size() != self.size() * ratio:
            self._backdrop = QPixmap(self.size() * ratio)
            self._backdrop.fill(QColor(self._background if self.layers else "black"))
            to_screen = self.to_screen * QTransform.fromScale(ratio, ratio)
            with QPainter(self._backdrop) as painter:
                for layer in self.layers.values():
                    if self.frame is not None:
                        layer.paint(painter, self.frame.shape, to_screen)
            self._backdrop.setDevicePixelRatio(ratio)
            with QPainter(self._backdrop) as painter:
                painter.setRenderHint(QPainter.RenderHint.Antialiasing)
                painter.setFont(self.glass.font())
                self._paint_marks(painter, fleeting=False)
        return self._backdrop

    def _paint_marks(self, painter: QPainter, fleeting: bool) -> None:
        to_screen = self.to_screen
        for name, item in self._visible().items():
            for mark in item.marks if (name in _FLEETING) == fleeting else ():
                paint_mark(painter, mark, to_screen)

    def paint(self, painter: QPainter) -> None:
        area = QRectF(self.rect())
        painter.drawPixmap(0, 0, self._painted_backdrop())
        if self.frame is None:
            return
        self._paint_marks(painter, fleeting=True)
        paint_keys(painter, area, self.keys)
        paint_scale_bar(painter, area, self.frame, self.to_screen)
        paint_title(painter, area, self.title, self.simulated)

    def resizeEvent(self, _: Any) -> None:
        self.glass.setGeometry(self.rect())
        self.notice.setGeometry(self.rect())
        self._settle()


def _subject(frame: PixelGrid | None) -> tuple[object, ...] | None:
    if frame is None:
        return None
    return (frame.plane, frame.shape, frame.slide_id or frame.scan_id)


_RULER_COLOUR = "#ffd400"


class Ruler(Tool):
    hint = "Drag from one point to another, or click both, to measure. Esc clears the ruler."
    on_any_scan = True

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
        line = Mark(shapely.LineString(ends), _RULER_COLOUR, text)
        pane.put("ruler", marks=[line, Mark(shapely.MultiPoint(ends), _RULER_COLOUR)])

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
