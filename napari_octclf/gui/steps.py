"""The panel on the right: one tab for each step of the work, made of sections."""

from bisect import bisect
from functools import partial
from typing import cast

from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QScrollArea, QTabWidget, QVBoxLayout, QWidget

from napari_octclf.gui.session import Value

STEPS = ("Review", "Align", "Label", "Train", "Predict")


class Steps(QTabWidget):
    def __init__(self, step: Value[str]) -> None:
        super().__init__()
        self._step = step
        self._layouts: dict[str, QVBoxLayout] = {}
        self._orders: dict[str, list[int]] = {name: [] for name in STEPS}
        for name in STEPS:
            page, scroll = QWidget(), QScrollArea()
            layout = self._layouts[name] = QVBoxLayout(page)
            layout.setContentsMargins(6, 8, 6, 4)
            layout.setSpacing(10)
            layout.addStretch(0)
            scroll.setWidgetResizable(True)
            scroll.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            scroll.setWidget(page)
            self.addTab(scroll, name)
        self.setUsesScrollButtons(False)
        self.setMinimumWidth(330)
        self.currentChanged.connect(lambda index: step.set(STEPS[index]))
        step.changed.connect(self._follow)

    def _follow(self) -> None:
        self.setCurrentIndex(STEPS.index(self._step.value))

    def reveal(self, widget: QWidget) -> None:
        """Scroll a widget of the step on show into sight, once it has been laid out."""
        area = cast(QScrollArea, self.currentWidget())
        if area.isAncestorOf(widget):
            QTimer.singleShot(0, partial(area.ensureWidgetVisible, widget))

    def add(self, step: str, section: QWidget, order: int, stretch: bool) -> None:
        index = bisect(self._orders[step], order)
        self._orders[step].insert(index, order)
        self._layouts[step].insertWidget(index, section, int(stretch))
