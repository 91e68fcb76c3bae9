"""The Review step, and returning to where this user left the study.

That is kept with the user's settings, since a study may be shared or read-only.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import platformdirs
from pydantic import PositiveFloat, ValidationError
from qtpy.QtCore import QBuffer, QEvent, QObject, QPointF, Qt, QTimer
from qtpy.QtGui import QClipboard, QPixmap
from qtpy.QtWidgets import QApplication, QWidget
from superqt import QRangeSlider

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.files import overwriting, writing
from napari_octclf.core.records import Record, content_key
from napari_octclf.core.scan import ScanKind, depth_step_um
from napari_octclf.gui import dialogs
from napari_octclf.gui.layout import STEPS
from napari_octclf.gui.panes.canvas import length_text
from napari_octclf.gui.panes.pane import PICTURE, Ruler
from napari_octclf.gui.review.beside import ScanBeside
from napari_octclf.gui.review.display import ScanDisplay
from napari_octclf.gui.review.navigation import LinkedCursor, ViewBar
from napari_octclf.gui.review.views import TITLE, VIEWS, VolumePage
from napari_octclf.gui.session import Appearance, Selection, Value
from napari_octclf.gui.widgets import button, label, row, set_lines, stack
from napari_octclf.gui.workspace import PaneGroup, Workspace
from napari_octclf.study.records import ScanRecord
from napari_octclf.study.study import Study

_SETTLE_MS = 1000


class _Bookmark(Record):
    """``zoomed`` is the main pane's centre and zoom, unless it showed the whole scan."""

    scan_id: int
    identity: str
    step: str
    view: str
    depth_px: int
    pinned: tuple[float, float]
    zoomed: tuple[float, float, PositiveFloat] | None


def _path(study: Study) -> Path:
    name = content_key(os.fsencode(study.folder))
    return platformdirs.user_config_path("octclf") / "bookmarks" / f"{name}.json"


class Returning(QObject):
    def __init__(
        self,
        selection: Selection,
        step: Value[str],
        appearance: Appearance,
        pictures: PaneGroup,
        choose_depth: Callable[[int], object],
    ) -> None:
        super().__init__(pictures)
        self._selection, self._step, self._appearance = selection, step, appearance
        self._pictures, self._choose_depth = pictures, choose_depth
        self._path: Path | None = None
        self._unsaved: _Bookmark | None = None
        self._timer = QTimer(self)
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self._save)
        selection.study_changed.connect(self._enter_study)
        values = (step, appearance.view, appearance.depth_px)
        for signal in (selection.prepared_changed, *(value.changed for value in values)):
            signal.connect(self._note)
        pictures.each_pane(lambda pane: pane.view_changed.connect(self._note))
        # A click on the spot that the pointer is at pins it without moving the cursor.
        pictures.each_pane(lambda pane: pane.clicked.connect(self._note))
        pictures.bscan.frame_changed.connect(self._note)
        pictures.installEventFilter(self)

    def eventFilter(self, _: Any, event: Any) -> bool:
        if event.type() == QEvent.Type.Hide:
            self._save()
        return False

    def _note(self, *_: object) -> None:
        scan, pane = self._selection.scan, self._pictures.main_pane
        if scan is not None:
            self._unsaved = _Bookmark(
                scan_id=scan.id,
                identity=scan.identity,
                step=self._step.value,
                view=self._appearance.view.value,
                depth_px=self._appearance.depth_px.value,
                pinned=self._selection.pinned,
                zoomed=None if pane.fitted else (pane.centre.x(), pane.centre.y(), pane.zoom),
            )
            self._timer.start(_SETTLE_MS)

    def _save(self) -> None:
        bookmark, self._unsaved = self._unsaved, None
        if bookmark is not None and self._path is not None:
            with suppress(OctclfError), overwriting(self._path) as draft:
                draft.write_text(bookmark.model_dump_json(), encoding="utf-8")

    def _enter_study(self) -> None:
        self._save()
        study = self._selection.study
        self._path = None if study is None else _path(study)
        if study is not None:
            with suppress(OSError, ValidationError):
                bookmark = _Bookmark.model_validate_json(_path(study).read_bytes())
                QTimer.singleShot(0, partial(self._return, study, bookmark))

    def _return(self, study: Study, bookmark: _Bookmark) -> None:
        selection, scans = self._selection, self._selection.state.scans
        scan = scans.get(bookmark.scan_id)
        if selection.study is not study or scan is None or scan.identity != bookmark.identity:
            return
        # Whatever opened the study may have gone to a scan itself.
        if selection.scan != next(iter(scans.values())):
            return
        selection.select_scan(scan.id)
        self._step.set(bookmark.step if bookmark.step in STEPS else STEPS[0])
        self._appearance.view.set(bookmark.view)
        self._choose_depth(bookmark.depth_px)
        selection.pin(*bookmark.pinned)
        if bookmark.zoomed is not None:
            self._pictures.main_pane.look(QPointF(*bookmark.zoomed[:2]), bookmark.zoomed[2])
        self._note()


_KINDS = {ScanKind.VOLUME: "Volume", ScanKind.BSCAN: "B-scan", ScanKind.ENFACE: "Picture"}
_LEVELS = 255


def size_text(scan: ScanRecord) -> str:
    """Say what kind of scan it is and how large, in lengths where they are known."""
    (y, x, z), spacing = scan.shape, scan.description.spacing
    sides = [(x, spacing.x), (y, spacing.y), (z, depth_step_um(scan.description))]
    sides = [side for side in sides if side[0] > 1]
    pixels = f"{_KINDS[scan.kind]}, {' × '.join(str(count) for count, _ in sides)} pixels"
    lengths = [length_text(count * step) for count, step in sides if step is not None]
    return f"{pixels}\n{' × '.join(lengths) if len(lengths) == len(sides) else 'Size not known'}"


class ReviewPanel(QWidget):
    def __init__(
        self,
        selection: Selection,
        appearance: Appearance,
        pictures: PaneGroup,
        volume: VolumePage,
        say: Callable[[str], object],
    ) -> None:
        super().__init__()
        self._selection, self._appearance, self._pictures = selection, appearance, pictures
        self.volume, self._say, self.ruler = volume, say, Ruler()
        self.heading, self.facts, self.notes = label(role="heading"), label(), label(role="warning")
        self.facts.setMinimumWidth(1)
        self.contrast = QRangeSlider(Qt.Orientation.Horizontal)
        self.contrast.setRange(0, _LEVELS)
        self.contrast.setValue((0, _LEVELS))
        self.contrast.valueChanged.connect(self._choose_contrast)
        self._in_3d = button(TITLE, self.volume.open)
        self._controls = (
            row(
                label("Contrast"),
                self.contrast,
                button("Auto", self._stretch, tip="Use the full range of greys for this picture"),
                button("Reset", self._reset, tip="Back to the scale that all scans share"),
            ),
            row(
                pictures.tool_button("Ruler", self.ruler),
                self._in_3d,
                button("Snapshot…", self.save_snapshot, tip="Save the pictures as they are now"),
            ),
        )
        stack(self, self.heading, self.facts, self.notes, *self._controls)
        for signal in (selection.state_changed, selection.prepared_changed):
            signal.connect(self._describe)
        appearance.view.changed.connect(self._reset)
        selection.study_changed.connect(self._reset)

    def _describe(self) -> None:
        state, scan, prepared = (
            self._selection.state,
            self._selection.scan,
            self._selection.prepared,
        )
        set_lines(self.notes, [*prepared.scan.notes, *prepared.notes] if prepared else [])
        for controls in self._controls:
            controls.setEnabled(scan is not None)
        if scan is None:
            self.heading.setText("No scan yet")
            self.facts.setText("Add scans to the study first.")
            return
        specimen = state.specimens[scan.specimen_id]
        self.heading.setText(f"Patient {state.patient_of(scan).name}, specimen {specimen.name}")
        self.facts.setText(f"{scan.name}\n{size_text(scan)}")
        self._in_3d.setEnabled(scan.kind is ScanKind.VOLUME)

    def _choose_contrast(self, ends: tuple[int, int]) -> None:
        self._appearance.contrast.set((ends[0] / _LEVELS, ends[1] / _LEVELS))

    def _reset(self) -> None:
        self.contrast.setValue((0, _LEVELS))

    def _stretch(self) -> None:
        self._reset()
        panes = (self._pictures.enface, self._pictures.bscan)
        layer = next((pane.layers[PICTURE] for pane in panes if PICTURE in pane.layers), None)
        if layer is None:
            return
        values = np.asarray(layer.data[::4, ::4], float)
        if (values := values[np.isfinite(values)]).size:
            ends = np.interp(np.percentile(values, [1, 99.5]), layer.limits, (0, _LEVELS - 1))
            self.contrast.setValue((int(ends[0]), int(ends[1]) + 1))

    def _snapshot(self) -> QPixmap:
        self._selection.require_scan()
        return (self.volume if self.volume.isVisible() else self._pictures).grab()

    def copy_snapshot(self) -> None:
        cast(QClipboard, QApplication.clipboard()).setPixmap(self._snapshot())
        self._say("Copied the pictures. Paste them into your slides.")

    def save_snapshot(self) -> None:
        picture = self._snapshot()
        path = dialogs.save_file(self, "Save a snapshot", Path("snapshot.png"), "PNG (*.png)")
        if path is not None:
            buffer = QBuffer()
            picture.save(buffer, "PNG")
            with writing(path) as draft:
                draft.write_bytes(buffer.data().data())
            self._say(f"Saved {path}")


def install(workspace: Workspace) -> None:
    for view in VIEWS:
        workspace.add_view(view)
    session, pictures, desk = workspace.session, workspace.pictures, workspace.desk
    appearance, views = session.appearance, workspace.views
    bar = ViewBar(session, appearance, views)
    workspace.stage.insertWidget(0, bar)
    display = ScanDisplay(session, appearance, views, pictures, desk)
    workspace.views_changed.connect(bar.list_views)
    workspace.views_changed.connect(display.renew)
    LinkedCursor(session, pictures)
    Returning(session, session.step, appearance, pictures, bar.level.setValue)
    panel = ReviewPanel(
        session, appearance, pictures, VolumePage(session, workspace.pages.show_page), desk.say
    )
    beside = ScanBeside(session, appearance, views, pictures, desk)
    workspace.views_changed.connect(beside.renew)
    workspace.steps.add("Review", beside, "Compare with another scan", order=30)
    workspace.steps.add("Review", panel, order=0)

    def fit() -> None:
        for pane in workspace.pictures.panes:
            pane.fit()

    workspace.menu_bar.add_action("View", "Show the whole scan", fit, "Home")
    workspace.menu_bar.add_action(
        "View", "Measure with the ruler", lambda: pictures.use_tool(panel.ruler), "L"
    )
    workspace.menu_bar.add_action("View", "Save a snapshot…", panel.save_snapshot)
    workspace.menu_bar.add_action("View", "Copy a snapshot", panel.copy_snapshot)
