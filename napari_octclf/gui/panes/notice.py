"""Words in place of a pane's picture."""

from collections.abc import Callable

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFrame, QVBoxLayout, QWidget

from napari_octclf.gui.widgets import button, label, literal


class Notice(QFrame):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setObjectName("notice")
        self._remedy: Callable[[], object] | None = None
        self.text = label()
        self.text.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.button = button("", lambda: self._remedy and self._remedy(), primary=True)
        layout = QVBoxLayout(self)
        layout.addStretch(1)
        layout.addWidget(self.text)
        layout.addWidget(self.button, alignment=Qt.AlignmentFlag.AlignCenter)
        layout.addStretch(1)
        self.hide()

    def show_message(self, message: str, remedy: tuple[str, Callable[[], object]] | None) -> None:
        """Show a message, or with an empty one go away."""
        self.text.setText(message)
        text, self._remedy = remedy or ("", None)
        self.button.setText(literal(text))
        self.button.setVisible(remedy is not None)
        self.setVisible(bool(message))
