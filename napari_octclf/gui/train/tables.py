"""Tables of text that are as tall as their rows, so that only the page scrolls."""

from typing import Any, cast

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import (
    QAbstractItemView,
    QHeaderView,
    QTableWidget,
    QTableWidgetItem,
    QWidget,
)

from napari_octclf.evaluation.tables import Table
from napari_octclf.gui.widgets import label, stack, tooltip

_MOST_ROWS = 14
_MOST_LISTED = 500
_FRAME_PX, _BAR_PX = 6, 18


class TableView(QWidget):
    """A read-only table with its note beneath."""

    def __init__(self) -> None:
        super().__init__()
        self.grid = QTableWidget()
        self.grid.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        self.grid.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.grid.setWordWrap(False)
        self._top = cast(QHeaderView, self.grid.horizontalHeader())
        self._side = cast(QHeaderView, self.grid.verticalHeader())
        self._top.setHighlightSections(False)
        self._side.hide()
        self.note = label(role="hint")
        stack(self, self.grid, self.note)

    def show_table(self, table: Table, hint: str = "") -> None:
        self.grid.clear()
        self.grid.setColumnCount(len(table.header))
        self.grid.setRowCount(min(len(table.rows), _MOST_LISTED))
        for column, text in enumerate(table.header):
            self.grid.setHorizontalHeaderItem(column, _cell(text))
        for row, texts in enumerate(table.rows[:_MOST_LISTED]):
            for column, text in enumerate(texts):
                self.grid.setItem(row, column, _cell(text, table.shades.get((row, column))))
        self.grid.setVisible(bool(table.rows))
        cut = f"The first {_MOST_LISTED} are listed here." * (len(table.rows) > _MOST_LISTED)
        self.note.setText(" ".join(filter(None, (table.note, hint, cut))))
        self._fit()

    def resizeEvent(self, _: Any) -> None:
        self._fit()

    def _fit(self) -> None:
        """Give each column what its text needs, and share out the rest."""
        grid, columns = self.grid, range(self.grid.columnCount())
        grid.resizeColumnsToContents()
        scrolls = grid.rowCount() > _MOST_ROWS
        room = self.width() - _FRAME_PX - scrolls * _BAR_PX
        spare = room - sum(map(grid.columnWidth, columns))
        for column in columns:
            grid.setColumnWidth(column, grid.columnWidth(column) + max(spare, 0) // len(columns))
        rows = min(grid.rowCount(), _MOST_ROWS) * self._side.defaultSectionSize()
        header = self._top.sizeHint().height()
        grid.setFixedHeight(header + rows + _FRAME_PX + (spare < 0) * _BAR_PX)


def _cell(text: str, shade: str | None = None) -> QTableWidgetItem:
    item = QTableWidgetItem(text)
    item.setToolTip(tooltip(text))
    item.setTextAlignment(Qt.AlignmentFlag.AlignCenter)
    if shade is not None:
        item.setBackground(QColor(shade))
        item.setForeground(QColor("black"))
    return item
