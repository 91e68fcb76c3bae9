"""Small widgets that every step uses. Text is always shown as typed, never as markup."""

import html
from collections.abc import Callable, Iterable, Sequence

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QIcon, QImage, QPixmap
from qtpy.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QHBoxLayout,
    QLabel,
    QPushButton,
    QToolButton,
    QVBoxLayout,
    QWidget,
)

from napari_octclf.core.arrays import Bytes
from napari_octclf.gui.errors import guarded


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
    """Return a copy of an RGB array."""
    rows, columns, _ = picture.shape
    pixels = picture.tobytes()
    return QImage(pixels, columns, rows, 3 * columns, QImage.Format.Format_RGB888).copy()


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
