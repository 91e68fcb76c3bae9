"""Tables of text that are as tall as their rows, so that only the page scrolls."""

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import (
    QAbstractItemView,
    QHeaderView,
    QTableWidget,
    QTableWidgetItem,
    QVBoxLayout,
    QWidget,
)

from napari_octclf.evaluation.tables import Table
from napari_octclf.gui.widgets import label, tooltip

_MOST_ROWS = 14


class TableView(QWidget):
    """A read-only table with its note beneath."""

    def __init__(self) -> None:
        super().__init__()
        self.grid = QTableWidget()
        self.grid.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        self.grid.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.grid.setWordWrap(False)
        self.grid.verticalHeader().hide()
        self.grid.horizontalHeader().setHighlightSections(False)
        self.grid.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.note = label(role="hint")
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.grid)
        layout.addWidget(self.note)

    def show_table(self, table: Table, hint: str = "") -> None:
        self.grid.clear()
        self.grid.setColumnCount(len(table.header))
        self.grid.setRowCount(len(table.rows))
        for column, text in enumerate(table.header):
            self.grid.setHorizontalHeaderItem(column, _cell(text))
        for row, texts in enumerate(table.rows):
            for column, text in enumerate(texts):
                self.grid.setItem(row, column, _cell(text))
        for (row, column), colour in table.shades.items():
            self.grid.item(row, column).setBackground(QColor(colour))
            self.grid.item(row, column).setForeground(QColor("black"))
        rows = min(len(table.rows), _MOST_ROWS) * self.grid.verticalHeader().defaultSectionSize()
        self.grid.setFixedHeight(self.grid.horizontalHeader().sizeHint().height() + rows + 6)
        self.grid.setVisible(bool(table.rows))
        self.note.setText(f"{table.note} {hint}".strip())


def _cell(text: str) -> QTableWidgetItem:
    item = QTableWidgetItem(text)
    item.setToolTip(tooltip(text))
    item.setTextAlignment(Qt.AlignmentFlag.AlignCenter)
    return item
