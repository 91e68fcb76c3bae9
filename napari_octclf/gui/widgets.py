"""Small widgets, tables and forms that every step uses. Text is shown as text."""

import html
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar, cast, get_args, get_origin

from magicgui.widgets import CheckBox, ComboBox, FloatSpinBox, LineEdit, SpinBox
from pydantic import ValidationError
from pydantic.fields import FieldInfo
from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt, Signal
from qtpy.QtGui import QColor, QIcon, QImage, QPixmap
from qtpy.QtWidgets import (
    QAbstractItemView,
    QBoxLayout,
    QComboBox,
    QFormLayout,
    QHBoxLayout,
    QHeaderView,
    QLabel,
    QPushButton,
    QTableView,
    QToolButton,
    QVBoxLayout,
    QWidget,
)

from napari_octclf.core.arrays import Bytes
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.records import Record
from napari_octclf.core.scan import explain
from napari_octclf.gui.dialogs import guarded


def label(text: str = "", role: str = "") -> QLabel:
    """Return wrapping plain text. ``role`` is ``heading``, ``hint``, ``warning`` or ``title``."""
    widget = QLabel()
    widget.setTextFormat(Qt.TextFormat.PlainText)
    widget.setWordWrap(True)
    widget.setProperty("role", role)
    widget.setText(text)
    if role:
        # A long file name is cut off, where it would otherwise widen the whole panel.
        widget.setMinimumWidth(1)
    return widget


def set_lines(widget: QLabel, lines: Sequence[str]) -> None:
    """Show some lines, or hide the label if there are none."""
    widget.setText("\n".join(lines))
    widget.setVisible(bool(lines))


def tooltip(text: str) -> str:
    """Return a tooltip that shows this text literally."""
    return f"<p style='white-space:pre-wrap'>{html.escape(text)}</p>" if text else ""


def literal(text: str) -> str:
    """Return text for a button or menu, where ``&`` would otherwise mark a shortcut."""
    return text.replace("&", "&&")


def file_filter(title: str, suffixes: Iterable[str]) -> str:
    """Return a file dialog's choice between some endings and all files."""
    patterns = " ".join(f"*{suffix}" for suffix in dict.fromkeys(suffixes))
    return f"{title} ({patterns});;All files (*)"


def button(
    text: str, action: Callable[[], object], *, primary: bool = False, tip: str = ""
) -> QPushButton:
    """Return a button whose failures become dialogs. A step has one ``primary`` button."""
    widget = QPushButton(literal(text))
    widget.setProperty("role", "primary" if primary else "")
    widget.setToolTip(tooltip(tip))
    widget.setAutoDefault(False)
    widget.clicked.connect(guarded(widget, action))
    return widget


def combo_box() -> QComboBox:
    """Return a drop-down list whose longest entry does not widen the panel."""
    widget = QComboBox()
    widget.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    widget.setMinimumContentsLength(8)
    return widget


def swatch(colour: str) -> QIcon:
    pixmap = QPixmap(14, 14)
    pixmap.fill(QColor(colour))
    icon = QIcon(pixmap)
    icon.addPixmap(pixmap, QIcon.Mode.Selected)
    return icon


def to_image(picture: Bytes) -> QImage:
    """Return a copy of an RGB or RGBA array, or of levels that still need a colour table."""
    (rows, columns, *channels), kinds, pixels = picture.shape, QImage.Format, picture.tobytes()
    if not channels:
        return QImage(pixels, columns, rows, columns, kinds.Format_Indexed8).copy()
    kind = kinds.Format_RGB888 if channels == [3] else kinds.Format_RGBA8888
    image = QImage(pixels, columns, rows, channels[0] * columns, kind)
    return image.convertToFormat(kinds.Format_ARGB32_Premultiplied)


def _fill(layout: QBoxLayout, widgets: tuple[QWidget | None, ...]) -> QBoxLayout:
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(6)
    for widget in widgets:
        if widget is None:
            layout.addStretch(1)
        else:
            layout.addWidget(widget)
    return layout


def stack(parent: QWidget, *widgets: QWidget | None) -> QBoxLayout:
    """Put widgets one above the other in a parent. ``None`` is a space that stretches."""
    return _fill(QVBoxLayout(parent), widgets)


def column(*widgets: QWidget | None) -> QWidget:
    """Like ``stack``, in a new widget."""
    stack(box := QWidget(), *widgets)
    return box


def row(*widgets: QWidget | None) -> QWidget:
    """Like ``column``, side by side."""
    _fill(QHBoxLayout(box := QWidget()), widgets)
    return box


class Folded(QWidget):
    """A heading that unfolds its content when clicked."""

    def __init__(self, content: QWidget, title: str = "Advanced") -> None:
        super().__init__()
        self.toggle = QToolButton()
        self.toggle.setText(literal(title))
        self.toggle.setProperty("role", "fold")
        self.toggle.setCheckable(True)
        self.toggle.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        self.toggle.toggled.connect(self._unfold)
        self._content = content
        stack(self, self.toggle, content)
        self._unfold(False)

    def _unfold(self, unfolded: bool) -> None:
        self.toggle.setArrowType(Qt.ArrowType.DownArrow if unfolded else Qt.ArrowType.RightArrow)
        self._content.setVisible(unfolded)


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


R = TypeVar("R", bound=Record)

_LARGEST = 10**9


def _limit(field: FieldInfo, names: tuple[str, str], default: float) -> Any:
    found = (getattr(rule, name, None) for rule in field.metadata for name in names)
    return next((limit for limit in found if limit is not None), default)


def _editor(field: FieldInfo, value: Any) -> Any:
    kind = field.annotation
    if kind is bool:
        return CheckBox(text="")
    if get_origin(kind) is Literal:
        return ComboBox(choices=get_args(kind))
    low, high = _limit(field, ("ge", "gt"), -_LARGEST), _limit(field, ("le", "lt"), _LARGEST)
    if kind is int:
        return SpinBox(value=value, min=low, max=high)
    # A spin box would round a value as small as a learning rate.
    if kind is float and isinstance(value, int | float) and round(value, 2) == value:
        return FloatSpinBox(value=value, min=low, max=high)
    editor = LineEdit()
    editor.native.setPlaceholderText("not set")
    return editor


def _as_text(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(str, value))
    return "" if value is None else str(value)


def _from_text(field: FieldInfo, text: str) -> object:
    kinds = (field.annotation, *get_args(field.annotation))
    if not text.strip() and type(None) in kinds:
        return None
    if any(get_origin(kind) is tuple for kind in kinds):
        return tuple(text.replace(",", " ").split())
    return text if str in kinds else text.strip().replace(",", ".")


class RecordForm(QWidget, Generic[R]):
    """Edits a record's fields, except those in ``hide``.

    ``editors`` holds each field's magicgui widget, or its own form if it is a record.
    """

    changed = Signal()

    def __init__(self, record: R, hide: tuple[str, ...] = ()) -> None:
        super().__init__()
        self._record = record
        self.editors: dict[str, Any] = {}
        layout = QFormLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        for name, field in type(record).model_fields.items():
            if name not in hide:
                self._add(layout, name, field)
        self.set_value(record)

    def _add(self, layout: QFormLayout, name: str, field: FieldInfo) -> None:
        value = getattr(self._record, name)
        title = field.title or name.replace("_", " ").capitalize()
        if isinstance(value, Record):
            editor: Any = RecordForm(value)
            if editor.editors:
                layout.addRow(label(title, "heading"))
            layout.addRow(editor)
        else:
            editor, caption = _editor(field, value), label(title)
            editor.native.setMinimumWidth(90)
            tip = f"{field.description} ({name})" if field.description else ""
            for widget in (caption, editor.native):
                widget.setToolTip(tooltip(tip))
            layout.addRow(caption, editor.native)
        editor.changed.connect(self._announce)
        self.editors[name] = editor

    def _announce(self) -> None:
        self.changed.emit()

    def set_value(self, record: R) -> None:
        """Show another record of the same type, without emitting ``changed``."""
        self._record = record
        self.blockSignals(True)
        for name, editor in self.editors.items():
            value = getattr(record, name)
            if isinstance(editor, RecordForm):
                editor.set_value(value)
            else:
                editor.value = _as_text(value) if isinstance(editor, LineEdit) else value
        self.blockSignals(False)

    def value(self) -> R:
        """Return the record as edited, or raise an ``OctclfError`` that says what is wrong."""
        try:
            return self._record.but(**{name: self._entered(name) for name in self.editors})
        except ValidationError as error:
            raise OctclfError(explain(error)) from error

    def _entered(self, name: str) -> object:
        editor = self.editors[name]
        if isinstance(editor, RecordForm):
            return editor.value()
        if isinstance(editor, LineEdit):
            return _from_text(type(self._record).model_fields[name], editor.value)
        return editor.value
