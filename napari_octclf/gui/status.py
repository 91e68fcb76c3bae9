"""The strip under the panes: what to do next, and the progress of long work with its Cancel."""

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QHBoxLayout, QProgressBar, QSizePolicy, QWidget

from napari_octclf.gui.tasks import Job, Jobs
from napari_octclf.gui.widgets import button, label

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

    def _show_job(self) -> None:
        jobs = [job for job in self._jobs.running if job in self._seen and not job.quiet]
        self._job = job = next((job for job in reversed(jobs) if not job.cancelled), None)
        for widget in (self.doing, self.bar, self.cancel):
            widget.setVisible(job is not None)
        if job is not None:
            detail = job.message if job.message != job.title else ""
            self.doing.setText(": ".join(filter(None, [job.title, detail])))
            self.bar.setRange(0, 100 if job.fraction else 0)
            self.bar.setValue(round(100 * job.fraction))

    def _cancel(self) -> None:
        if self._job is not None:
            self._job.cancel()
            self.say(f"Cancelled: {self._job.title}.")
            self._show_job()
