"""Small widgets that every step uses. Text is always shown as typed, never as markup."""

import html
from collections.abc import Callable
from typing import TYPE_CHECKING

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QIcon, QPixmap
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

from napari_octclf.gui.errors import guarded

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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


def tooltip(text: str) -> str:
    """Return a tooltip that shows this text literally."""
    return f"<p style='white-space:pre-wrap'>{html.escape(text)}</p>" if text else ""


def literal(text: str) -> str:
    """Return text for a button or menu, where ``&`` would otherwise mark a shortcut."""
    return text.replace("&", "&&")


def counted(number: int, noun: str) -> str:
    """Return, for example, "1 region" or "1,200 regions"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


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


def _box(layout: QBoxLayout, widgets: tuple[QWidget | None, ...]) -> QWidget:
    box = QWidget()
    box.setLayout(layout)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(6)
    for widget in widgets:
        if widget is None:
            layout.addStretch(1)
        else:
            layout.addWidget(widget)
    return box


def row(*widgets: QWidget | None) -> QWidget:
    """Put widgets side by side. ``None`` is a space that stretches."""
    return _box(QHBoxLayout(), widgets)


def column(*widgets: QWidget | None) -> QWidget:
    """Put widgets one above the other. ``None`` is a space that stretches."""
    return _box(QVBoxLayout(), widgets)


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
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.toggle)
        layout.addWidget(content)
        self._unfold(False)

    def _unfold(self, unfolded: bool) -> None:
        self.toggle.setArrowType(Qt.ArrowType.DownArrow if unfolded else Qt.ArrowType.RightArrow)
        self._content.setVisible(unfolded)


class PlotCanvas(QWidget):
    """A matplotlib figure, on white as in reports. matplotlib loads when it is first used."""

    def __init__(self, height_px: int = 180) -> None:
        super().__init__()
        self.setMinimumHeight(height_px)
        self._figure: Figure | None = None
        self._layout = QVBoxLayout(self)
        self._layout.setContentsMargins(0, 0, 0, 0)

    @property
    def figure(self) -> "Figure":
        if self._figure is None:
            from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
            from matplotlib.figure import Figure

            self._figure = Figure(figsize=(3, 1.8), dpi=80, layout="constrained")
            self._layout.addWidget(FigureCanvasQTAgg(self._figure))  # type: ignore[no-untyped-call]
        return self._figure

    def plot(self, draw: Callable[["Figure"], object]) -> None:
        """Clear the figure, let ``draw`` fill it, and repaint."""
        self.figure.clear()
        draw(self.figure)
        self.figure.canvas.draw_idle()
