"""The window's parts: menus, step tabs on the right, pages in the middle, a status strip."""

from bisect import bisect
from collections.abc import Callable
from functools import partial
from typing import cast

from qtpy.QtCore import Qt, QTimer
from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import (
    QAction,
    QHBoxLayout,
    QMenu,
    QMenuBar,
    QProgressBar,
    QScrollArea,
    QSizePolicy,
    QStackedWidget,
    QTabBar,
    QTabWidget,
    QToolButton,
    QVBoxLayout,
    QWidget,
)

from napari_octclf.gui.dialogs import guarded
from napari_octclf.gui.session import Selection, Value
from napari_octclf.gui.tasks import Job, Jobs
from napari_octclf.gui.widgets import Folded, button, column, label, literal

MENUS = ("Study", "Edit", "View", "Tools", "Help")
STEPS = ("Review", "Align", "Label", "Train", "Predict")


class Menus(QMenuBar):
    """The menus and keys of ``owner``."""

    def __init__(self, owner: QWidget, selection: Selection) -> None:
        super().__init__()
        self._owner, self._selection = owner, selection
        self.setNativeMenuBar(False)
        self.menus = {name: QMenu(name, owner) for name in MENUS}
        for menu in self.menus.values():
            self.addMenu(menu)

    def add_action(
        self,
        menu: str | None,
        text: str,
        action: Callable[[], object],
        shortcut: str = "",
        *,
        needs_study: bool = True,
    ) -> QAction:
        """Add a menu entry, or with no menu only a key. Help lists every key."""
        entry = QAction(literal(text), self._owner)
        entry.triggered.connect(guarded(self._owner, action))
        entry.setShortcut(QKeySequence(shortcut))
        # Keys act only while the workspace has the focus, and napari then never sees them.
        entry.setShortcutContext(Qt.ShortcutContext.WidgetWithChildrenShortcut)
        self._owner.addAction(entry)
        if menu is not None:
            self.menus[menu].addAction(entry)
        if needs_study:
            entry.setEnabled(self._selection.study is not None)
            self._selection.study_changed.connect(
                lambda: entry.setEnabled(self._selection.study is not None)
            )
        return entry


class _SteadyArea(QScrollArea):
    def focusNextPrevChild(self, forward: bool) -> bool:
        """Stay put when a clicked button is disabled, though Qt then passes the focus on."""
        focused = self.focusWidget()
        if focused is not None and not focused.isEnabled():
            return bool(QWidget.focusNextPrevChild(self, forward))
        return bool(super().focusNextPrevChild(forward))


class Steps(QTabWidget):
    def __init__(self, step: Value[str]) -> None:
        super().__init__()
        self.step = step
        self._layouts: dict[str, QVBoxLayout] = {}
        self._orders: dict[str, list[int]] = {name: [] for name in STEPS}
        for name in STEPS:
            page, scroll = QWidget(), _SteadyArea()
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
        self.setCurrentIndex(STEPS.index(self.step.value))

    def reveal(self, widget: QWidget) -> None:
        """Scroll a widget of the step on show into sight, once it has been laid out."""
        area = cast(QScrollArea, self.currentWidget())
        if area.isAncestorOf(widget):
            QTimer.singleShot(0, partial(area.ensureWidgetVisible, widget))

    def add(
        self,
        step: str,
        widget: QWidget,
        title: str = "",
        *,
        folded: bool = False,
        order: int = 50,
        stretch: bool = False,
    ) -> QWidget:
        """Add a section of controls to a step, lowest ``order`` first, and return it."""
        if folded:
            widget = Folded(widget, title or "Advanced")
        elif title:
            widget = column(label(title, "heading"), widget)
        index = bisect(self._orders[step], order)
        self._orders[step].insert(index, order)
        self._layouts[step].insertWidget(index, widget, int(stretch))
        return widget


class PageTabs(QTabWidget):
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
            close = QToolButton(self._bar)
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


_POLL_MS = 200
_NEWS_MS = 10_000


class StatusStrip(QWidget):
    def __init__(self, jobs: Jobs) -> None:
        super().__init__()
        self._jobs = jobs
        self._hint = ""
        self._seen: list[Job] = []
        self._job: Job | None = None
        self.text, self.doing = label(), label()
        self.bar = QProgressBar()
        self.bar.setFixedWidth(160)
        self.cancel = button("Cancel", self._cancel)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(8, 0, 8, 2)
        for text in (self.text, self.doing):
            text.setWordWrap(False)
        self.text.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.doing.setMaximumWidth(520)
        layout.addWidget(self.text, 1)
        for widget in (self.doing, self.bar, self.cancel):
            layout.addWidget(widget)
        self.setFixedHeight(self.cancel.sizeHint().height() + 8)
        self._news = QTimer(self)
        self._news.setSingleShot(True)
        self._news.timeout.connect(self._show_hint)
        self._poll = QTimer(self)
        self._poll.timeout.connect(self._look)
        self._poll.start(_POLL_MS)
        jobs.changed.connect(self._show_job)
        self._show_job()

    def set_hint(self, hint: str) -> None:
        if hint != self._hint:
            self._hint = hint
            self._show_hint()

    def _show_hint(self) -> None:
        self.text.setText(self._hint)

    def say(self, news: str) -> None:
        self.text.setText(news)
        self._news.start(_NEWS_MS)

    def _look(self) -> None:
        # A job shows only if it lasts from one look to the next, so quick ones never flicker.
        self._show_job()
        self._seen = list(self._jobs.running)
        # The bar repaints the window at once, which must not be added to a job's own callback.
        if (job := self._job) is not None:
            self.bar.setValue(round(100 * job.fraction))

    def _show_job(self) -> None:
        jobs = [job for job in self._jobs.running if job in self._seen and not job.quiet]
        self._job = job = next((job for job in reversed(jobs) if not job.cancelled), None)
        for widget in (self.doing, self.cancel):
            widget.setVisible(job is not None)
        # A moving "busy" bar redraws the window, which without a graphics card takes a whole core.
        self.bar.setVisible(job is not None and job.fraction > 0)
        if job is not None:
            detail = job.message if job.message != job.title else ""
            self.doing.setText(
                ": ".join(filter(None, [job.title, detail])) + "…" * (not job.fraction)
            )

    def _cancel(self) -> None:
        if self._job is not None:
            self._job.cancel()
            self.say(f"Cancelled: {self._job.title}.")
            self._show_job()


STYLE = """
QLabel[role="title"] { font-size: 24pt; }
QLabel[role="heading"], QToolButton[role="fold"] { font-weight: bold; }
QLabel[role="hint"] { font-style: italic; }
QLabel[role="warning"] {
    background: rgba(230, 159, 0, 60); border-left: 3px solid #e69f00; padding: 4px;
}
QToolButton[role="fold"], QToolButton[role="fold"]:checked { border: none; background: none; }
QToolButton[role="close"] { border: none; background: none; padding: 0; font-size: 13pt; }
QToolButton[role="close"]:hover { color: #0a86cc; }
QPushButton { padding: 5px 8px; }
QPushButton[role="class"] { text-align: left; }
QPushButton[role="narrow"] { padding: 5px 0; }
QComboBox[role="narrow"] { padding: 3px 0 3px 4px; }
QPushButton:checked { background: #0072b2; color: white; }
QPushButton[role="primary"] { background: #0072b2; color: white; font-weight: bold; padding: 8px; }
QPushButton[role="primary"]:hover { background: #0a86cc; }
QPushButton[role="primary"]:disabled { background: rgba(128, 128, 128, 70); color: gray; }
QTabBar { background: transparent; border: none; }
QTabBar::tab { padding: 6px 7px; min-width: 0; background: transparent; border: none;
    border-bottom: 3px solid transparent; }
QTabBar::tab:selected { background: rgba(128, 128, 128, 50); border-bottom: 3px solid #0a86cc; }
QTabWidget::pane, QScrollArea { border: none; }
QAbstractItemView { selection-background-color: #0072b2; selection-color: white; }
QAbstractItemView::item:selected { background: #0072b2; color: white; }
QAbstractItemView::indicator { width: 13px; height: 13px; border: 1px solid gray; }
QAbstractItemView::indicator:checked { background: #0072b2; image: url("theme_dark:/check.svg"); }
#notice { background: black; }
#notice QLabel { background: black; color: white; }
"""
