"""A read-only table of records, which words only the rows that are on screen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt, Signal
from qtpy.QtWidgets import QAbstractItemView, QHeaderView, QTableView

from napari_octclf.gui.widgets import swatch, tooltip

T = TypeVar("T")


@dataclass(frozen=True)
class Column(Generic[T]):
    """``width`` is in letters; a column without one shares what is left."""

    title: str
    text: Callable[[T], str]
    colour: Callable[[T], str | None] = lambda _: None
    width: int | None = None


class _Model(QAbstractTableModel):
    def __init__(self, columns: Sequence[Column[Any]]) -> None:
        super().__init__()
        self.columns = columns
        self.rows: Sequence[Any] = ()
        self.tip: Callable[[Any], str] | None = None

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return 0 if parent is not None and parent.isValid() else len(self.rows)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.columns)

    def headerData(self, section: int, orientation: Any, role: int = 0) -> str | None:
        titled = orientation == Qt.Orientation.Horizontal and role == Qt.ItemDataRole.DisplayRole
        return self.columns[section].title if titled else None

    def data(self, index: QModelIndex, role: int = 0) -> object:
        row, column = self.rows[index.row()], self.columns[index.column()]
        if role == Qt.ItemDataRole.DisplayRole:
            return column.text(row)
        if role == Qt.ItemDataRole.ToolTipRole:
            return tooltip((self.tip or column.text)(row))
        if role == Qt.ItemDataRole.DecorationRole and (colour := column.colour(row)):
            return swatch(colour)
        return None


class Table(QTableView, Generic[T]):
    """``chosen`` carries the row that the user clicked or reached with the arrow keys."""

    chosen = Signal(object)

    def __init__(self, *columns: Column[T], tip: Callable[[T], str] | None = None) -> None:
        super().__init__()
        self._model = _Model(columns)
        self._model.tip = tip
        self.setModel(self._model)
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.setShowGrid(False)
        self.setWordWrap(False)
        self.setTabKeyNavigation(False)
        self.header = cast(QHeaderView, self.horizontalHeader())
        side = cast(QHeaderView, self.verticalHeader())
        side.hide()
        side.setDefaultSectionSize(self.fontMetrics().height() + 8)
        self.header.setHighlightSections(False)
        self.header.setDefaultAlignment(Qt.AlignmentFlag.AlignLeft)
        letter = self.fontMetrics().averageCharWidth()
        for index, column in enumerate(columns):
            if column.width is None:
                self.header.setSectionResizeMode(index, QHeaderView.ResizeMode.Stretch)
            else:
                self.setColumnWidth(index, column.width * letter + 8)
        self.pressed.connect(self._announce)

    @property
    def rows(self) -> Sequence[T]:
        return self._model.rows

    def set_rows(self, rows: Sequence[T]) -> None:
        self._model.beginResetModel()
        self._model.rows = rows
        self._model.endResetModel()

    def mark(self, wanted: Callable[[T], bool], scroll: bool = True) -> None:
        """Highlight the first row that is wanted, or none, without emitting ``chosen``."""
        found = next((index for index, row in enumerate(self.rows) if wanted(row)), None)
        self.setAutoScroll(scroll)
        if found is None:
            self.clearSelection()
        else:
            self.setCurrentIndex(self._model.index(found, 0))
        self.setAutoScroll(True)

    def _announce(self, index: QModelIndex) -> None:
        if index.isValid():
            self.chosen.emit(self.rows[index.row()])

    def keyPressEvent(self, event: Any) -> None:
        before = self.currentIndex().row()
        super().keyPressEvent(event)
        if self.currentIndex().row() != before:
            self._announce(self.currentIndex())
