"""One tab of the Features page: a plot, a table or both, with the buttons that export them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_octclf.gui import dialogs
from napari_octclf.gui.tables import Column, Table
from napari_octclf.gui.widgets import PlotCanvas, button, label, row
from napari_octclf.gui.workspace import Workspace
from napari_octclf.jobs.explore import Sheet
from napari_octclf.jobs.plots.features import save_plot

Drawing = Callable[[Figure], object]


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
    """``name`` suggests the exported files' names. The plot is drawn when it is first seen."""

    def __init__(
        self,
        workspace: Workspace,
        name: str,
        hint: str,
        sheet: Sheet,
        draw: Drawing | None = None,
        below: QWidget | None = None,
    ) -> None:
        super().__init__()
        self._workspace, self._name, self._draw = workspace, name, draw
        self._drawn = False
        self.canvas, self.hint = PlotCanvas(240), label(hint, "hint")
        layout = QVBoxLayout(self)
        exports = [button("Table as CSV…", partial(self._export, "CSV", sheet.write))]
        if draw is not None:
            layout.addWidget(self.canvas, 2)
            for kind in ("PNG", "SVG"):
                exports.append(button(f"Plot as {kind}…", partial(self._export, kind, self._save)))
        if below is not None:
            layout.addWidget(below, 1)
        layout.addWidget(self.hint)
        layout.addWidget(row(None, label("Export:"), *exports))

    def plot(self, draw: Drawing) -> None:
        """Show another plot."""
        self._draw, self._drawn = draw, True
        self.canvas.plot(draw)

    def showEvent(self, event: QShowEvent | None) -> None:
        super().showEvent(event)
        if self._draw is not None and not self._drawn:
            self.plot(self._draw)

    def _save(self, path: Path) -> None:
        if self._draw is not None:
            save_plot(path, self._draw)

    def _export(self, kind: str, write: Callable[[Path], None]) -> None:
        suffix = f".{kind.lower()}"
        name, files = self._name + suffix, f"{kind} (*{suffix})"
        if path := dialogs.save_file(self, f"Export as {kind}", name, files):
            self._workspace.run(
                "Exporting",
                lambda _: write(path),
                lambda _: self._workspace.say(f"Saved {path.name}."),
            )
