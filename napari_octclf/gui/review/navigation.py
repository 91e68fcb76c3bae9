"""Moving through a scan: the bar of views and sliders, and the cursor that all panes share."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import shapely
from qtpy.QtCore import QObject, QSize, Qt
from qtpy.QtWidgets import QHBoxLayout, QLabel, QSlider, QWidget

from napari_octclf.core.scan import Plane, ScanKind
from napari_octclf.gui.panes.canvas import Point
from napari_octclf.gui.panes.marks import Mark
from napari_octclf.gui.panes.pane import CURSOR, Pane
from napari_octclf.gui.review.display import depth_text, step_um
from napari_octclf.gui.review.views import ENFACE, ScanView
from napari_octclf.gui.session import Appearance, Selection
from napari_octclf.gui.widgets import combo_box, label, tooltip
from napari_octclf.gui.workspace import PaneGroup

_FIRST_DEPTH_UM = 50.0
_NAME_PX = 110
_TIP = Qt.ItemDataRole.ToolTipRole


class ViewBar(QWidget):
    def __init__(
        self, selection: Selection, appearance: Appearance, views: Mapping[str, ScanView]
    ) -> None:
        super().__init__()
        self._selection, self._appearance, self._views = selection, appearance, views
        self._depth_um = _FIRST_DEPTH_UM
        self.views = combo_box()
        self.views.setMinimumContentsLength(21)
        self.views.setMinimumWidth(110)
        self.level, self.bscan = (QSlider(Qt.Orientation.Horizontal) for _ in range(2))
        self.patient, self.depth_text = label(role="heading"), label()
        self.patient.setMinimumWidth(0)
        self._of_volumes = (
            label("Depth"),
            self.level,
            self.depth_text,
            label("B-scan"),
            self.bscan,
        )
        layout = QHBoxLayout(self)
        layout.setContentsMargins(2, 0, 2, 0)
        for widget in (self.patient, label("Show"), self.views, *self._of_volumes):
            layout.addWidget(widget, 10 * isinstance(widget, QSlider))
            if isinstance(widget, QLabel):
                widget.setWordWrap(False)
            elif isinstance(widget, QSlider):
                widget.setMinimumWidth(60)
        layout.addStretch(0)
        self.views.activated.connect(lambda _: self._appearance.view.set(self.views.currentData()))
        self.level.setToolTip("How far below the tissue's surface the picture from above is taken")
        self.bscan.setToolTip("Which cross-section is on show")
        self.level.valueChanged.connect(self._choose_depth)
        self.bscan.valueChanged.connect(lambda y: selection.pin(selection.pinned[0], y))
        selection.scan_changed.connect(self._enter_scan)
        selection.prepared_changed.connect(self._enter_scan)
        for signal in (selection.scan_changed, selection.state_changed):
            signal.connect(self._name_patient)
        appearance.view.changed.connect(self.list_views)
        for value in (self._appearance.depth_px, selection.cursor):
            value.changed.connect(self._follow)

    def _name_patient(self) -> None:
        if (scan := self._selection.scan) is not None:
            name = self._selection.state.patient_of(scan).name
            middle = Qt.TextElideMode.ElideMiddle
            self.patient.setText(self.fontMetrics().elidedText(name, middle, _NAME_PX))
            self.patient.setToolTip(tooltip(f"Patient {name}"))

    def _enter_scan(self) -> None:
        scan = self._selection.scan
        self.setVisible(scan is not None)
        if scan is None:
            return
        for widget in self._of_volumes:
            widget.setVisible(scan.kind is ScanKind.VOLUME)
        for slider, length in ((self.level, scan.shape[2]), (self.bscan, scan.shape[0])):
            slider.blockSignals(True)
            slider.setMaximum(length - 1)
            slider.blockSignals(False)
        # A label that changed its size with its text would have the whole window laid out again.
        deepest = self.fontMetrics().size(0, depth_text(scan, scan.shape[2]) + "0")
        self.depth_text.setFixedSize(deepest + QSize(8, 8))
        # The depth is kept in µm from scan to scan, so that they can be compared.
        self._appearance.depth_px.set(min(round(self._depth_um / step_um(scan)), scan.shape[2] - 1))
        self.list_views()
        self._follow()

    def list_views(self) -> None:
        if (scan := self._selection.scan) is None:
            return
        self.views.clear()
        for view in self._views.values():
            if view.applies(scan):
                self.views.addItem(view.title, view.name)
                self.views.setItemData(self.views.count() - 1, tooltip(view.tip), _TIP)
        self.views.setCurrentIndex(max(self.views.findData(self._appearance.view.value), 0))
        view = self._views[self.views.currentData()]
        by_depth = view.by_depth or view.plane is not ENFACE.plane
        for widget in self._of_volumes[:3]:
            widget.setEnabled(by_depth)

    def _choose_depth(self, depth_px: int) -> None:
        self._depth_um = depth_px * step_um(self._selection.require_scan())
        self._appearance.depth_px.set(depth_px)

    def _follow(self) -> None:
        selection = self._selection
        for slider, value in (
            (self.level, self._appearance.depth_px.value),
            (self.bscan, selection.bscan),
        ):
            slider.blockSignals(True)
            slider.setValue(value)
            slider.blockSignals(False)
        if selection.scan is not None:
            self.depth_text.setText(depth_text(selection.scan, self._appearance.depth_px.value))


_COLOUR = "#00e5ff"


class LinkedCursor(QObject):
    def __init__(self, selection: Selection, pictures: PaneGroup) -> None:
        super().__init__(pictures)
        self._selection, self._pictures = selection, pictures
        # The depth that the pointer is at, while it is on a B-scan or on a slide aligned to one.
        self._z: float | None = None
        pictures.each_pane(self._equip)
        self._selection.cursor.changed.connect(self._draw)

    def _equip(self, pane: Pane) -> None:
        if pane.for_comparison:
            return
        pane.hovered.connect(partial(self._point, pane, False))
        pane.clicked.connect(partial(self._point, pane, True))
        pane.frame_changed.connect(self._draw)

    def _point(self, pane: Pane, pin: bool, point: Point | None) -> None:
        frame, self._z = pane.scan_frame or pane.frame, None
        if point is not None and pane.to_scan is not None:
            point = tuple(pane.to_scan(np.array([point]))[0].tolist())
        if point is None or frame is None or frame.plane is Plane.SLIDE or not frame.holds(point):
            self._selection.point_at(*self._selection.pinned)
        else:
            x, y = point
            if frame.plane is Plane.BSCAN:
                y, self._z = frame.bscan or 0, y
            (self._selection.pin if pin else self._selection.point_at)(x, y)
        self._draw()

    def _draw(self) -> None:
        for pane in self._pictures.panes:
            pane.put(CURSOR, marks=[Mark(shape, _COLOUR, width=1) for shape in self._on(pane)])

    def _on(self, pane: Pane) -> list[shapely.Geometry]:
        frame, scan = pane.scan_frame or pane.frame, self._selection.scan
        if frame is None or scan is None or frame.plane is Plane.SLIDE or pane.for_comparison:
            return []
        (x, y), (rows, columns) = self._selection.cursor.value, frame.shape
        if frame.plane is Plane.BSCAN:
            line = np.linspace((x, 0), (x, rows - 1), 16) if scan.kind is ScanKind.VOLUME else None
            dot = None if self._z is None else (x, self._z)
        else:
            line = (
                np.linspace((0, y), (columns - 1, y), 16) if scan.kind is ScanKind.VOLUME else None
            )
            dot = (
                (x, y) if scan.kind is ScanKind.VOLUME or (x, y) != self._selection.pinned else None
            )
        shapes = [] if line is None else [shapely.LineString(line)]
        shapes += [] if dot is None else [shapely.Point(dot)]
        if pane.from_scan is None:
            return shapes
        return [shapely.transform(shape, pane.from_scan) for shape in shapes]
