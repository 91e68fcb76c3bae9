"""A page of tabs with plots and tables: the feature explorer, and the further studies."""

from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from qtpy.QtWidgets import QTabWidget, QVBoxLayout, QWidget

from napari_octclf.core.progress import Progress
from napari_octclf.evaluation.wording import TextTable, count
from napari_octclf.gui.dialogs import reporting
from napari_octclf.gui.plots import Drawing, PlotCanvas
from napari_octclf.gui.session import Selection
from napari_octclf.gui.tasks import JobDesk
from napari_octclf.gui.train.results import TableView
from napari_octclf.gui.widgets import Column, Table, button, label, row
from napari_octclf.gui.workspace import PaneGroup
from napari_octclf.io.tables import write_table
from napari_octclf.reports import plots
from napari_octclf.reports.plots import save_plot
from napari_octclf.workflows.explore import Exploration, RegionPictures, Sheet, table_notes
from napari_octclf.workflows.scale_study import ScaleStudy


def sheet_view(sheet: Sheet) -> Table[int]:
    """Return a view of a sheet, whose rows are their numbers."""
    first = len(sheet.leading[0])

    def text(column: int, number: int) -> str:
        value = sheet.leading[number][column] if column < first else None
        if column >= first and (measured := sheet.values[number, column - first]) == measured:
            value = f"{measured:.4g}"
        return "" if value is None else str(value)

    columns = []
    for column, title in enumerate(sheet.header):
        # The page says so once, above its tabs.
        if title != "simulated":
            lines = title.split(": ", 1)
            sample = [str(cells[column]) for cells in sheet.leading[:200]] if column < first else []
            width = min(max(map(len, [*lines, *sample, "" if sample else "-0.0001234"])), 40)
            columns.append(Column[int]("\n".join(lines), partial(text, column), width=width + 3))
    view = Table(*columns)
    view.set_rows(range(len(sheet.leading)))
    return view


class Panel(QWidget):
    """``name`` suggests the exported files' names."""

    def __init__(
        self,
        desk: JobDesk,
        name: str,
        hint: str,
        sheet: Sheet | TextTable | None,
        draw: Drawing | None = None,
        below: QWidget | None = None,
    ) -> None:
        super().__init__()
        self._desk, self._name, self._draw = desk, name, draw
        self.canvas, self.hint = PlotCanvas(desk.jobs, 240), label(hint, "hint")
        layout = QVBoxLayout(self)
        exports = [button("Table as CSV…", partial(self._export_table, sheet))] if sheet else []
        if draw is not None:
            layout.addWidget(self.canvas, 2)
            self.canvas.plot(draw)
            for kind in ("PNG", "SVG"):
                exports.append(
                    button(f"Plot as {kind}…", partial(self._export_plot, f".{kind.lower()}"))
                )
        if below is not None:
            # A table of text is as tall as its rows, and leaves the rest to the plot.
            layout.addWidget(below, int(not isinstance(below, TableView)))
            if draw is None and isinstance(below, TableView):
                layout.addStretch(1)
        layout.addWidget(self.hint)
        layout.addWidget(row(None, label("Export:"), *exports))

    def plot(self, draw: Drawing) -> None:
        """Show another plot."""
        self._draw = draw
        self.canvas.plot(draw)

    def _export_plot(self, suffix: str) -> None:
        if (draw := self._draw) is not None:
            self._desk.save_as(
                "the plot", self._name + suffix, lambda path, _: save_plot(path, draw)
            )

    def _export_table(self, sheet: Sheet | TextTable) -> None:
        def write(path: Path, _: Progress) -> None:
            if isinstance(sheet, Sheet):
                sheet.write(path)
            else:
                write_table(path, sheet.header, [*sheet.rows, [sheet.note]])

        self._desk.save_as("the table", f"{self._name}.csv", write)


_REACH_PX = 10
_PATTERNS_HINT = (
    "What ctsw counts: the picture and its local binary patterns (LBP), each with its four wavelet "
    "bands. Details are stretched to show."
)
_PCA_HINT = "Each point is a region, and regions that are alike lie close. Click one to open it."


class FeaturePage(QWidget):
    """``panels`` holds the tabs by title."""

    def __init__(self, selection: Selection, desk: JobDesk, pictures: PaneGroup) -> None:
        super().__init__()
        self._selection, self._desk, self._pictures = selection, desk, pictures
        self._features: Collection[QWidget] = ()
        self.panels: dict[str, Panel] = {}
        self._labels_keys: dict[QWidget | None, str | None] = {}
        self._about, self.tabs = label(), QTabWidget()
        self._stale = label("The labels have changed since. Run it again to update.", "warning")
        layout = QVBoxLayout(self)
        for widget in (self._about, self._stale, self.tabs):
            layout.addWidget(widget)
        self.tabs.currentChanged.connect(self._refresh)
        selection.state_changed.connect(self._refresh)

    def show_features(self, found: Exploration) -> None:
        table, cohort = found.table, found.table.cohort
        patients = count(len(set(found.means.patients)), "patient")
        summary = (
            f"{cohort.pipelines[0].method.name}: {count(len(table.names), 'feature')} of "
            f"{count(len(table.values), 'square')} in {count(len(cohort.rows), 'region')} of "
            f"{patients}."
        )
        self._about.setText(" ".join([summary, *table_notes(table)]))
        heat_map = Panel(
            self._desk,
            "patient-means",
            "A column is a region and a row is a feature. The table holds each patient's means.",
            found.patient_sheet(),
            partial(plots.plot_heat_map, found=found),
        )
        panels = {
            "Table": self._windows(found),
            "By class": self._classes(found),
            "Correlation": self._correlation(found),
            "PCA": self._components(found),
            "Heat map": heat_map,
        }
        self._features = panels.values()
        for place, (title, panel) in enumerate(panels.items()):
            self._put(place, title, panel, cohort.state.labels_key)
        self.tabs.setCurrentIndex(0)

    def show_scales(self, result: ScaleStudy, labels_key: str) -> None:
        summary = TableView()
        summary.show_table(result.summary())
        hint = "The exported table says how well each feature survives coarser scans (R²)."
        draw = partial(plots.plot_scale_study, result=result)
        panel = Panel(self._desk, "scale-study", hint, result.sheet(), draw, summary)
        self._show("Coarser scans", panel, labels_key)

    def show_region(self, found: RegionPictures) -> None:
        if fit := found.scattering:
            draw = partial(plots.plot_scattering, fit=fit, simulated=found.simulated)
            hint = "The line is the bell curve (Gaussian) that fits the histogram best."
            self._show("Scattering", Panel(self._desk, "scattering", hint, fit.sheet(), draw))
        else:
            self._remove(self.panels.pop("Scattering", None))
        hint = " ".join([_PATTERNS_HINT, *found.notes])
        patterns = partial(plots.plot_patterns, found=found)
        self._show("Patterns", Panel(self._desk, "patterns", hint, None, patterns))

    def show_table(
        self, title: str, table: TextTable, labels_key: str, draw: Drawing | None = None
    ) -> None:
        view = TableView()
        view.show_table(table)
        self._show(title, Panel(self._desk, title.lower(), "", table, draw, view), labels_key)

    def _show(self, title: str, panel: Panel, labels_key: str | None = None) -> None:
        self._put(self.tabs.count(), title, panel, labels_key)
        self.tabs.setCurrentWidget(panel)

    def _put(self, place: int, title: str, panel: Panel, labels_key: str | None) -> None:
        self._labels_keys[panel] = labels_key
        old, self.panels[title] = self.panels.get(title), panel
        self.tabs.insertTab(place, panel, title)
        self._remove(old)

    def _remove(self, old: Panel | None) -> None:
        if old is not None:
            self.tabs.setCurrentWidget(self.tabs.widget(0))
            self.tabs.removeTab(self.tabs.indexOf(old))
            del self._labels_keys[old]
            old.deleteLater()

    def showEvent(self, _: Any) -> None:
        self._refresh()

    def _refresh(self) -> None:
        if not self.isVisible():
            return
        now = self._selection.state.labels_key
        self._stale.setVisible(self._labels_keys.get(self.tabs.currentWidget()) not in (now, None))
        self._about.setVisible(self.tabs.currentWidget() in self._features)

    def _windows(self, found: Exploration) -> Panel:
        sheet = found.window_sheet()
        view = sheet_view(sheet)
        view.doubleClicked.connect(lambda index: self._open(found, found.table.region[index.row()]))
        hint = "A row is one square of tissue. Double-click one to open its region."
        return Panel(self._desk, "features", hint, sheet, below=view)

    def _classes(self, found: Exploration) -> Panel:
        sheet = found.test_sheet()
        view, draw = sheet_view(sheet), partial(plots.plot_boxes, found=found)
        hint = (
            "Each dot is one patient's mean. Click a feature in the table to plot it. A small "
            "corrected p says that the classes differ, allowing for the number of tests "
            "(Benjamini and Hochberg)."
        )
        panel = Panel(self._desk, "tests", " ".join([hint, *found.notes]), sheet, draw, view)
        view.chosen.connect(lambda row: panel.plot(partial(draw, columns=[found.ranking[row]])))
        return panel

    def _correlation(self, found: Exploration) -> Panel:
        hint = "Features that repeat each other score near 1 or −1 (Spearman's ρ)."
        draw = partial(plots.plot_spearman, found=found)
        return Panel(self._desk, "spearman", hint, found.spearman_sheet(), draw)

    def _components(self, found: Exploration) -> Panel:
        sheet, draw = found.pca_sheet(), partial(plots.plot_pca, found=found)
        panel = Panel(self._desk, "pca", _PCA_HINT, sheet, draw)

        def nearest(point: tuple[float, float]) -> int | None:
            if (figure := panel.canvas.figure) is None:
                return None
            gaps = figure.axes[0].transData.transform(found.components) - point
            distances = np.hypot(*gaps.T) / panel.devicePixelRatioF()
            return int(distances.argmin()) if distances.min() <= _REACH_PX else None

        def point_at(point: tuple[float, float]) -> None:
            region = nearest(point)
            about = () if region is None else sheet.leading[region][:3]
            panel.hint.setText(", ".join(map(str, about)) or _PCA_HINT)

        def click(point: tuple[float, float]) -> None:
            if (region := nearest(point)) is not None:
                self._open(found, region)

        panel.canvas.hovered.connect(point_at)
        panel.canvas.clicked.connect(click)
        return panel

    def _open(self, found: Exploration, region: int) -> None:
        row = found.table.cohort.rows[region]
        with reporting(self):
            self._pictures.go_to_region(row.region.id, row.scan.id)
