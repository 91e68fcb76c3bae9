"""What the window is looking at. Widgets follow it through signals on the GUI thread."""

from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
from qtpy.QtCore import QObject, Signal

from napari_octclf.core.arrays import Bytes, Floats
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.progress import Progress
from napari_octclf.core.scan import ScanKind
from napari_octclf.gui.panes.marks import Mark
from napari_octclf.gui.tasks import Jobs
from napari_octclf.methods.method import Method, Recipe
from napari_octclf.methods.model import Model
from napari_octclf.methods.prediction import Prediction
from napari_octclf.methods.presets import AUTO, leading_method
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.study.records import ScanRecord
from napari_octclf.study.sources import ScanHandle, check_source
from napari_octclf.study.state import State
from napari_octclf.study.study import Study
from napari_octclf.workflows.predict import Finding

T = TypeVar("T")


class _Announcer(QObject):
    changed = Signal()


class Value(Generic[T]):
    """One thing that several widgets follow. ``changed`` carries nothing: read ``value``."""

    def __init__(self, value: T) -> None:
        self.value = value
        self._announcer = _Announcer()
        self.changed = self._announcer.changed

    def set(self, value: T) -> None:
        plain = isinstance(value, int | float | str | tuple)
        if value is not self.value and not (plain and value == self.value):
            self.value = value
            self.changed.emit()


class Selection(QObject):
    """The open study, and the scan, spot, region and class that are chosen in it.

    Attributes
    ----------
    state
        The study's records as the window shows them; empty without a study.
    scan
        The chosen scan's record. ``scan_changed`` means another scan, not an edit of this one.
    prepared
        The chosen scan once its file is open. Its methods compute, so call them in a job.
    surface
        Of a volume or B-scan, once it has been found.
    opening
        Emitted before anything of a study is shown.
    settled
        Emitted when the chosen scan needs no more work to be shown.
    opened_ahead
        Carries the record and the open file of the scan that is likely to be chosen next.
    problem
        Why the chosen scan could not be opened.
    cursor
        (x, y) on the en-face plane. It follows the pointer, and returns to ``pinned`` when the
        pointer leaves. Its y is the B-scan on show.
    region, tissue
        The ids of the selected region, and of the class that new regions get.
    reader, blind
        Who is at work, as set by ``read_as``. While they read blind, ``state`` holds only their own
        work and no case record, and there is no model.
    """

    opening = Signal()
    study_changed = Signal()
    state_changed = Signal()
    scan_changed = Signal()
    prepared_changed = Signal()
    surface_changed = Signal()
    settled = Signal()
    opened_ahead = Signal(object, object)
    _stored = Signal()
    _leaving_study = Signal()
    _leaving_scan = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.jobs = Jobs()
        self.study: Study | None = None
        self.state = State()
        self.scan: ScanRecord | None = None
        self.prepared: PreparedScan | None = None
        self.surface: Floats | None = None
        self.problem: Value[Exception | None] = Value(None)
        self.cursor = Value((0.0, 0.0))
        self.pinned = (0.0, 0.0)
        self.region: Value[int | None] = Value(None)
        self.tissue: Value[int | None] = Value(None)
        self.reader = Value("")
        self.blind = Value(False)
        self._whole, self._oct_alone = self.state, False
        self._ahead: tuple[ScanHandle, PreparedScan] | None = None
        self._stored.connect(self._take_state)

    def open_study(self, folder: Path) -> None:
        self.set_study(Study(folder))

    def set_study(self, study: Study | None) -> None:
        """Show a study in place of the current one, which is closed and has its jobs cancelled."""
        if study is not None:
            self.opening.emit()
        self.select_scan(None)
        self.blind.set(False)
        # The welcome screen's job, such as making the demo, outlasts the window's setting up.
        if self.study is not None or study is not None:
            self.jobs.cancel()
        self._ahead = None
        if self.study is not None:
            self.study.changed.disconnect(self._announce)
            self.study.close()
        self.study, self._oct_alone = study, False
        self._whole = State() if study is None else study.state
        self._sign_in(self._whole.arrangement.copy_for or "", blind=False)
        if study is not None:
            study.changed.connect(self._announce)
        self.tissue.set(None)
        self._leaving_study.emit()
        self.study_changed.emit()
        self.state_changed.emit()
        self._show_scan(self._first_scan())

    def read_as(self, reader: str, blind: bool, *, oct_alone: bool = False) -> None:
        """Change who is at work. ``oct_alone`` also hides slides, names and their own regions."""
        self.require_study().forget_undo()
        self.region.set(None)
        self._oct_alone = oct_alone
        self._sign_in(reader, blind)
        self.scan = self.scan and self.state.scans[self.scan.id]
        self.state_changed.emit()

    def _sign_in(self, reader: str, blind: bool) -> None:
        if self.study is not None:
            self.study.reader, self.study.blind = reader, blind
        self.state = self._whole.seen_by(reader) if blind else self._whole
        if self._oct_alone:
            self.state = self.state.oct_alone()
        self.reader.set(reader)
        self.blind.set(blind)

    def close(self) -> None:
        """End the session without a signal, since the window may be half taken down."""
        self.jobs.close()
        self.blockSignals(True)
        if self.study is not None:
            self.study.close()
        self.study = None

    def require_study(self) -> Study:
        if self.study is None:
            raise OctclfError("No study is open. Make or open one from the Study menu.")
        return self.study

    def require_scan(self) -> ScanRecord:
        if self.scan is None:
            raise OctclfError("No scan is chosen. Click one in the list on the left, or add some.")
        return self.scan

    def require_prepared(self) -> PreparedScan:
        self.require_scan()
        if self.prepared is None:
            raise OctclfError("The scan is not open yet. Try again once its picture shows.")
        return self.prepared

    def _announce(self) -> None:
        # A job may have made the edit. Qt carries the signal over to the GUI thread.
        self._stored.emit()

    def _take_state(self) -> None:
        if self.study is None or self.study.state is self._whole:
            return
        before, self._whole = self.scan, self.study.state
        self._sign_in(self.reader.value, self.blind.value)
        self.scan = None if before is None else self.state.scans.get(before.id)
        if self.scan is None:
            self._show_scan(self._first_scan())
        elif before is not None and _reading(before) != _reading(self.scan):
            self.reopen_scan()
        elif before is not None and before.corrections != self.scan.corrections:
            if self.prepared is None:
                self.reopen_scan()
            else:
                self._opened(self.prepared.with_corrections(self.scan.corrections))
        if self.region.value not in self.state.regions:
            self.region.set(None)
        if self.tissue.value not in self.state.classes:
            self.tissue.set(None)
        self.state_changed.emit()

    def _first_scan(self) -> ScanRecord | None:
        return next(iter(self.state.scans.values()), None)

    def select_scan(self, scan_id: int | None) -> None:
        if scan_id != (self.scan.id if self.scan else None):
            self._show_scan(None if scan_id is None else self.state.scans[scan_id])

    def _show_scan(self, scan: ScanRecord | None) -> None:
        self.jobs.cancel(lambda job: job.for_scan)
        self.scan, self.prepared, self.surface = scan, None, None
        self._leaving_scan.emit()
        self.region.set(None)
        self.scan_changed.emit()
        if scan is not None:
            self.pin(scan.shape[1] // 2, scan.shape[0] // 2)
        self.reopen_scan()

    def reopen_scan(self) -> None:
        """Read the chosen scan's file again."""
        self.problem.set(None)
        self.prepared = self.surface = None
        self.pin(*self.pinned)
        self.prepared_changed.emit()
        if self.study is not None and self.scan is not None:
            handle = ScanHandle.of(self.study, self.scan)
            ahead, self._ahead = self._ahead, None
            same = ahead and (ahead[0].path, ahead[0].record) == (handle.path, handle.record)
            self.jobs.run(
                "Opening the scan",
                partial(_still_valid, *ahead) if ahead and same else handle.open,
                self._opened,
                on_error=self.problem.set,
                key="open scan",
                for_scan=True,
            )

    def _opened(self, prepared: PreparedScan) -> None:
        self.prepared = prepared
        self.prepared_changed.emit()

        def found(surface: Floats) -> None:
            self.surface = surface
            self.surface_changed.emit()
            self.settled.emit()

        if prepared.scan.shape[2] > 1:
            self.jobs.run(
                "Finding the surface", prepared.surface, found, key="open scan", for_scan=True
            )
        else:
            self.settled.emit()

    def prepare_ahead(self, scan_id: int | None) -> None:
        """Open the scan that is likely to be chosen next. Its failure can wait until it is."""
        if self.study is None or self.scan is None or scan_id in (None, self.scan.id):
            return
        handle = ScanHandle.of(self.study, self.state.scans[scan_id or 0])

        def work(progress: Progress) -> PreparedScan:
            prepared = handle.open(progress)
            if handle.record.kind is ScanKind.VOLUME:
                prepared.tissue(progress)
            else:
                prepared.image()
            return prepared

        def done(prepared: PreparedScan) -> None:
            self._ahead = handle, prepared
            self.opened_ahead.emit(handle.record, prepared)

        self.jobs.run(
            "Opening the next scan",
            work,
            done,
            on_error=lambda _: None,
            key="scan ahead",
            for_scan=True,
            quiet=True,
        )

    @property
    def bscan(self) -> int:
        """The number of the B-scan on show."""
        return round(self.cursor.value[1])

    def point_at(self, x: float, y: float) -> None:
        """Move the cursor for as long as the pointer stays."""
        if self.scan is not None:
            rows, columns, _ = self.scan.shape
            self.cursor.set((float(np.clip(x, 0, columns - 1)), float(np.clip(y, 0, rows - 1))))

    def pin(self, x: float, y: float) -> None:
        """Move the cursor, and keep it there when the pointer leaves."""
        self.point_at(x, y)
        self.pinned = self.cursor.value


def _still_valid(handle: ScanHandle, prepared: PreparedScan, progress: Progress) -> PreparedScan:
    check_source(handle.path, handle.record.source, progress, handle.study_cache)
    return prepared


def _reading(scan: ScanRecord) -> tuple[object, ...]:
    return (scan.source, scan.description, scan.shape)


class Appearance:
    """Which view of the scan is on show, at which depth and contrast."""

    def __init__(self) -> None:
        self.view = Value("enface")
        self.depth_px = Value(0)
        self.contrast = Value((0.0, 1.0))


class Learning:
    """The method and model in use, and what the model says.

    Attributes
    ----------
    recipe
        The chosen method, or ``None`` for the default.
    model, prediction
        The model in use, and its prediction for the chosen scan.
    overlay
        The prediction as RGBA in its own plane, while it is on show.
    areas
        The outlines of the prediction's ranked areas, in the same plane.
    scores
        What a batch found in each scan, by scan id.
    """

    def __init__(self) -> None:
        self.recipe: Value[Recipe | None] = Value(None)
        self.model: Value[Model | None] = Value(None)
        self.prediction: Value[Prediction | None] = Value(None)
        self.overlay: Value[Bytes | None] = Value(None)
        self.overlay_opacity = Value(0.45)
        self.overlay_on_slide = Value(False)
        self.areas: Value[tuple[Mark, ...]] = Value(())
        self.scores: Value[dict[int, Finding]] = Value({})
        self._blind = False
        self._put_away: Model | None = None
        for value in (self.model, self.prediction, self.overlay, self.scores):
            value.changed.connect(self._keep_blind)

    def set_blind(self, blind: bool) -> None:
        """Put the model and all that it says out of sight, or take it out again."""
        self._blind = blind
        self._keep_blind()
        if not blind:
            model, self._put_away = self._put_away, None
            self.model.set(model)

    def _keep_blind(self) -> None:
        if self._blind:
            self._put_away = self.model.value or self._put_away
            self.model.set(None)
            self.forget_scan()
            if self.scores.value:
                self.scores.set({})

    def forget_scan(self) -> None:
        self.prediction.set(None)
        self.overlay.set(None)

    def forget_study(self) -> None:
        self.recipe.set(None)
        self.model.set(None)
        self.scores.set({})

    def require_model(self) -> Model:
        if self.model.value is None:
            raise OctclfError("There is no model yet. Press Train in the Train step.")
        return self.model.value

    def require_prediction(self) -> Prediction:
        if self.prediction.value is None:
            raise OctclfError("This scan has no prediction yet. Make one in the Predict step.")
        return self.prediction.value

    @property
    def method(self) -> Method:
        """The one method that stands for the chosen recipe, as for the size of a window."""
        return leading_method(self.recipe.value or AUTO)


class Session(Selection):
    """The selection, with the step on show, its ``appearance`` and its ``learning``."""

    def __init__(self) -> None:
        super().__init__()
        self.step = Value("Review")
        self.appearance, self.learning = Appearance(), Learning()
        self._leaving_scan.connect(self.learning.forget_scan)
        self._leaving_study.connect(self.learning.forget_study)
        self.blind.changed.connect(lambda: self.learning.set_blind(self.blind.value))
