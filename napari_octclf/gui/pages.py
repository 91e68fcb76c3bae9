"""The middle of the window: the pictures, and wide pages such as results in tabs beside them."""

from qtpy.QtWidgets import QStackedWidget, QTabBar, QTabWidget, QToolButton, QWidget

from napari_octclf.gui.widgets import literal


class Pages(QTabWidget):
    def __init__(self, pictures: QWidget) -> None:
        super().__init__()
        self._bar = QTabBar()
        self.setTabBar(self._bar)
        self._bar.setExpanding(False)
        self._bar.setDrawBase(False)
        self.addTab(pictures, "Pictures")
        self._bar.hide()

    def prepare(self, page: QWidget) -> None:
        """Take in a page that is shown later. Styling it for its new parent is slow."""
        page.setParent(self.findChild(QStackedWidget))
        page.hide()

    def show_pictures(self) -> None:
        self.setCurrentIndex(0)

    def show_page(self, title: str, page: QWidget) -> None:
        """Show a page. Closing its tab keeps the widget, for the next time."""
        if self.indexOf(page) < 0:
            close = QToolButton()
            close.setText("×")
            close.setToolTip("Close")
            close.setProperty("role", "close")
            close.clicked.connect(lambda: self.removeTab(self.indexOf(page)))
            index = self.addTab(page, literal(title))
            self._bar.setTabButton(index, QTabBar.ButtonPosition.RightSide, close)
        self.setCurrentWidget(page)
        # Only now, or the pictures would be resized and drawn again on their way out.
        self._bar.show()

    def tabRemoved(self, _: int) -> None:
        self._bar.setVisible(self.count() > 1)

    def close_all(self) -> None:
        while self.count() > 1:
            self.removeTab(1)
