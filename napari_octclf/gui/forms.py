"""A magicgui form for any record of settings."""

from typing import Any, Generic, Literal, TypeVar, get_args, get_origin

from magicgui.widgets import CheckBox, ComboBox, FloatSpinBox, LineEdit, SpinBox
from pydantic import ValidationError
from pydantic.fields import FieldInfo
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QFormLayout, QWidget

from napari_octclf.core.description import explain
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.records import Record
from napari_octclf.gui.widgets import label, tooltip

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
            for widget in (caption, editor.native):
                widget.setToolTip(tooltip(field.description or ""))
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
