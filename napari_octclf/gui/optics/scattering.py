"""Scattering: its views and settings, the scanner's roll-off and focus, and the A-line's fit."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import shapely
from pydantic import Field
from qtpy.QtCore import Qt, QTimer, Signal
from qtpy.QtWidgets import QCheckBox, QDialog, QVBoxLayout, QWidget

from napari_octclf.core.arrays import Floats
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.geometry import pixel_box, rasterise
from napari_octclf.core.progress import Progress
from napari_octclf.core.records import Record
from napari_octclf.core.scan import Plane, SystemOptics
from napari_octclf.evaluation.wording import count
from napari_octclf.gui import dialogs
from napari_octclf.gui.dialogs import guarded
from napari_octclf.gui.panes.marks import Mark, depth_line
from napari_octclf.gui.plots import (
    Chart,
    ChartView,
    aline_chart,
    beer_chart,
    histogram_chart,
    sensitivity_chart,
)
from napari_octclf.gui.review.views import ScanView
from napari_octclf.gui.session import Selection, Value
from napari_octclf.gui.tasks import Follower, JobDesk
from napari_octclf.gui.widgets import RecordForm, button, combo_box, label, row, stack
from napari_octclf.gui.workspace import PaneGroup
from napari_octclf.importing.scan_edits import measure_optics, set_optics, stated_optics
from napari_octclf.optics.attenuation import AttenuationSettings, beer_line, depth_resolved
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.optics.system import rolloff_db
from napari_octclf.study.placement import PlacedRegion, regions_on_scan
from napari_octclf.study.records import ScanRecord


class StatedOptics(Record):
    """What a data sheet says. An empty field leaves what was measured."""

    rolloff_db_per_mm: float | None = Field(
        None,
        title="Roll-off (dB per mm)",
        description="The loss of sensitivity with each mm of optical path.",
    )
    focus_um: float | None = Field(
        None,
        title="Depth of the focus (µm)",
        description="In air, from the top of the B-scan.",
    )
    rayleigh_um: float | None = Field(
        None,
        title="Rayleigh length (µm)",
        description="How far from the focus a mirror's signal has halved, in air.",
    )


def optics_text(optics: SystemOptics | None) -> str:
    """Say what the scattering fit corrects for."""
    if optics is None:
        return "Roll-off and focus are not corrected, so they count as scattering."
    parts = []
    if optics.rolloff:
        parts.append(f"a roll-off of {-rolloff_db(optics, np.array([1000.0]))[0]:.1f} dB at 1 mm")
    if optics.focus_um is not None:
        parts.append(f"the focus at {optics.focus_um:.0f} µm")
    return f"Corrected for {' and '.join(parts)}."


class OpticsDialog(QDialog):
    def __init__(self, selection: Selection, desk: JobDesk, scan: ScanRecord) -> None:
        super().__init__(desk.window)
        self.setWindowTitle("Roll-off and focus")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._selection, self._desk, self._scan = selection, desk, scan
        self._others = [
            other.id
            for other in selection.state.scans.values()
            if other.id != scan.id and _same_scanner(other, scan)
        ]
        self.form, self.plot, self.summary = RecordForm(StatedOptics()), ChartView(150), label()
        self.moved = combo_box()
        self.moved.addItems(["The mirror was moved", "The reference arm was moved"])
        self.everywhere = QCheckBox(f"Also for {count(len(self._others), 'scan')} like this one")
        self.everywhere.setToolTip("The study's scans with the same scanner and depth spacing")
        layout = QVBoxLayout(self)
        for widget in (
            label("Measure them on scans of a mirror at several depths", "heading"),
            row(self.moved, button("Choose the mirror scans…", self._measure)),
            label("Or state them", "heading"),
            self.form,
            self.plot,
            self.summary,
            self.everywhere,
            row(
                button("No correction", partial(self._take, None)),
                None,
                button("Cancel", self.reject),
                button("Apply", self._apply, primary=True),
            ),
        ):
            layout.addWidget(widget)
        self.everywhere.setVisible(bool(self._others))
        self.setMinimumWidth(470)
        self.form.changed.connect(self._preview)
        self.finished.connect(self._stop)
        self._take(scan.description.optics)

    def _take(self, optics: SystemOptics | None) -> None:
        self._measured = optics and SystemOptics(rolloff=optics.rolloff)
        known = optics or SystemOptics()
        self.form.set_value(StatedOptics(focus_um=known.focus_um, rayleigh_um=known.rayleigh_um))
        self._preview()

    def _optics(self) -> SystemOptics | None:
        stated = self.form.value()
        return stated_optics(
            stated.rolloff_db_per_mm, stated.focus_um, stated.rayleigh_um, self._measured
        )

    def _preview(self) -> None:
        try:
            optics = self._optics()
        except OctclfError as error:
            self.summary.setText(str(error))
            return
        self.summary.setText(optics_text(optics))
        deepest_um = self._scan.shape[2] * (self._scan.description.spacing.z or 5.0)
        self.plot.show_chart(sensitivity_chart(optics or SystemOptics(), deepest_um))

    def _measure(self) -> None:
        if paths := dialogs.open_files(self, "Choose the mirror scans"):
            like_scan = self._scan.description.but(array=None, optics=None)
            self.summary.setText("Reading the mirror scans…")
            self._desk.run(
                "Measuring roll-off and focus",
                partial(measure_optics, paths, like_scan, self.moved.currentIndex() == 0),
                self._take,
                on_error=self._refuse,
                key="mirror series",
            )

    def _refuse(self, error: Exception) -> None:
        if isinstance(error, OctclfError):
            self.summary.setText(str(error))
        else:
            self._desk.report(error)

    def _apply(self) -> None:
        scan_ids = [self._scan.id, *(self._others if self.everywhere.isChecked() else [])]
        set_optics(self._selection.require_study(), scan_ids, self._optics())
        self.accept()

    def _stop(self) -> None:
        self._selection.jobs.cancel_key("mirror series")


def _same_scanner(one: ScanRecord, other: ScanRecord) -> bool:
    same_spacing = one.description.spacing.z == other.description.spacing.z
    return one.shape[2] > 1 and one.scanner == other.scanner and same_spacing


MAP_VIEW, DEPTH_VIEW = "scattering", "scattering-by-depth"
_LIMITS_PER_MM = (0.0, 15.0)


def _has_profiles(scan: ScanRecord) -> bool:
    return scan.shape[2] > 1 and scan.description.modality != "shg"


class ScatteringPanel(QWidget):
    """Holds the settings of the views. The methods that learn have settings of their own."""

    changed = Signal()

    def __init__(self, selection: Selection, view: Value[str], desk: JobDesk) -> None:
        super().__init__()
        self._selection, self._view, self._desk = selection, view, desk
        self.settings = Value(AttenuationSettings())
        self.form = RecordForm(self.settings.value)
        self.form.changed.connect(guarded(self, self._take_settings))
        self._optics = label()
        stack(
            self,
            self.form,
            label("These change the views, not the trained methods.", "hint"),
            self._optics,
            button("Roll-off and focus…", self._ask_optics),
        )
        for signal in (self._selection.state_changed, self._selection.scan_changed):
            signal.connect(self._describe)

    def views(self) -> Iterator[ScanView]:
        views = {
            Plane.ENFACE: (MAP_VIEW, "Scattering", self._map),
            Plane.BSCAN: (DEPTH_VIEW, "Scattering by depth", self._by_depth),
        }
        for plane, view in views.items():

            def applies(scan: ScanRecord, plane: Plane = plane) -> bool:
                return _has_profiles(scan) and scan.kind.shows(plane)

            yield ScanView(*view, plane, "viridis", _LIMITS_PER_MM, unit="mm⁻¹", applies=applies)

    def _map(self, prepared: PreparedScan, _: int, progress: Progress) -> Floats:
        return prepared.attenuation(self.settings.value, progress)

    def _by_depth(self, prepared: PreparedScan, y: int, progress: Progress) -> Floats:
        return depth_resolved(prepared.beer_model(self.settings.value, progress), y)

    def _take_settings(self) -> None:
        self.settings.set(self.form.value())
        if self._view.value in (MAP_VIEW, DEPTH_VIEW):
            self.changed.emit()

    def _describe(self) -> None:
        scan = self._selection.scan
        self._optics.setText("" if scan is None else optics_text(scan.description.optics))

    def _ask_optics(self) -> None:
        OpticsDialog(self._selection, self._desk, self._selection.require_scan()).open()


# Plots wait for the pointer to rest, so that they never slow the pictures down.
_REST_MS = 40


@dataclass(frozen=True, eq=False)
class _Plot:
    caption: str
    chart: Chart
    marks: tuple[Mark, ...] = ()
    bscan: int = 0


def _polynomial(prepared: PreparedScan, y: int, x: int, progress: Progress) -> _Plot:
    aline = prepared.aline(y, x, progress=progress)
    caption = "There is no surface here."
    if np.isfinite(aline.half_depth):
        caption = f"At the cursor, the light fades within {aline.half_depth:.0f} {aline.depth_unit}"
    elif len(aline.fit):
        caption = "At the cursor, the light hardly fades with depth."
    return _Plot(caption, aline_chart(aline))


def _beer(
    prepared: PreparedScan, settings: AttenuationSettings, y: int, x: int, progress: Progress
) -> _Plot:
    model = prepared.beer_model(settings, progress)
    line = beer_line(model, y, x)
    layer = prepared.epithelium(progress)[y] if settings.epithelium else 0 * model.starts[y]
    boundary = np.where((layer > 0) & model.tissue[y], model.starts[y] + layer, np.nan)
    lines = depth_line(prepared.volume.as_shown(boundary))
    caption = line.left_out or f"Scattering {line.mu_per_mm:.1f} mm⁻¹"
    return _Plot(caption, beer_chart(line), (Mark(lines, "#ff5c5c", width=1),), y)


def _values_in(mu: Floats, placed: PlacedRegion) -> Floats:
    """Return a region's part of the map. One on a B-scan has the A-lines that cross it."""
    rows, columns = pixel_box(placed.outline, mu.shape)
    if placed.plane is Plane.BSCAN:
        return mu[placed.bscan or 0, columns]
    return mu[rows, columns][rasterise(placed.outline, (rows, columns))]


def _histogram(
    prepared: PreparedScan,
    settings: AttenuationSettings,
    placed: PlacedRegion | None,
    name: str,
    progress: Progress,
) -> _Plot:
    mu = prepared.attenuation(settings, progress)
    values = mu[prepared.tissue(progress)] if placed is None else _values_in(mu, placed)
    fitted = values[np.isfinite(values)]
    caption = f"{name}: no valid fit"
    if fitted.size:
        share = fitted.size / values.size
        caption = f"{name}: {fitted.mean():.1f} ± {fitted.std():.1f} mm⁻¹, {share:.0%} fitted"
    return _Plot(caption, histogram_chart(fitted))


class _CaptionedPlot(QWidget):
    """A plot that follows the newest request, and is hidden while it has nothing to show."""

    def __init__(self, pictures: PaneGroup, desk: JobDesk) -> None:
        super().__init__()
        self._pictures, self._desk, self._follower = pictures, desk, Follower(desk.jobs)
        self._subject: object = None
        self.caption, self.canvas = label(), ChartView(135)
        stack(self, self.caption, self.canvas)
        self.hide()

    def request(self, work: "partial[_Plot]") -> None:
        if (work.func, work.args) != self._subject:
            self._subject = (work.func, work.args)
            self._follower.request("Working out the plot", work, self._show, self._fail)

    def clear(self) -> None:
        self._follower.cancel()
        self._subject = None
        self.hide()

    def _show(self, plot: _Plot) -> None:
        self.caption.setText(plot.caption)
        self.canvas.show_chart(plot.chart)
        self.show()
        pane = self._pictures.bscan
        if plot.marks and pane.frame is not None and pane.frame.bscan == plot.bscan:
            pane.put("epithelium", marks=plot.marks)

    def _fail(self, error: Exception) -> None:
        self.hide()
        # The pane already says what the scan lacks, and offers the remedy.
        if not isinstance(error, OctclfError):
            self._desk.report(error)


class ProfilePanel(QWidget):
    def __init__(
        self,
        selection: Selection,
        view: Value[str],
        step: Value[str],
        pictures: PaneGroup,
        desk: JobDesk,
        settings: Value[AttenuationSettings],
    ) -> None:
        super().__init__()
        self._selection, self._view = selection, view
        self._pictures, self._settings = pictures, settings
        self.aline, self.histogram = _CaptionedPlot(pictures, desk), _CaptionedPlot(pictures, desk)
        stack(self, self.aline, self.histogram)
        self._timer = QTimer(self)
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self._update)
        for value in (selection.cursor, view, selection.region, step, settings):
            value.changed.connect(self._wait)
        selection.state_changed.connect(self._wait)
        selection.scan_changed.connect(self._clear)
        selection.surface_changed.connect(self._wait)
        for signal in (pictures.bscan.frame_changed, view.changed, settings.changed):
            signal.connect(self._hide_epithelium)

    def _wait(self) -> None:
        self._timer.start(_REST_MS)

    def _hide_epithelium(self) -> None:
        self._pictures.bscan.put("epithelium")

    def _clear(self) -> None:
        for plot in (self.aline, self.histogram):
            plot.clear()

    def _update(self) -> None:
        selection, settings = self._selection, self._settings.value
        prepared = selection.prepared
        if not self.isVisible() or prepared is None or selection.surface is None:
            return
        x, y = (round(place) for place in selection.cursor.value)
        if self._view.value in (MAP_VIEW, DEPTH_VIEW) and prepared.scan.has_surface:
            self.aline.request(partial(_beer, prepared, settings, y, x))
            placed = self._region(x, y)
            name = "All tissue"
            if placed is not None:
                name = f"{selection.state.classes[placed.region.class_id].name} region"
            self.histogram.request(partial(_histogram, prepared, settings, placed, name))
        else:
            self.aline.request(partial(_polynomial, prepared, y, x))
            self.histogram.clear()

    def _region(self, x: int, y: int) -> PlacedRegion | None:
        """Return the smallest region at the cursor, or else the selected one."""

        def under_cursor(placed: PlacedRegion) -> bool:
            if placed.plane is Plane.BSCAN:
                left, _, right, _ = placed.outline.bounds
                return placed.bscan == y and bool(left <= x <= right)
            return bool(shapely.intersects_xy(placed.outline, x, y))

        regions = regions_on_scan(self._selection.state, self._selection.require_scan().id)
        selected = next((p for p in regions if p.region.id == self._selection.region.value), None)
        return min(filter(under_cursor, regions), key=lambda p: p.outline.area, default=selected)
