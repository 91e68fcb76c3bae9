"""How much room the study's cache takes, its limit, and clearing it."""

from dataclasses import replace

from qtpy.QtWidgets import QDialog, QVBoxLayout

from napari_octclf.core.progress import Progress
from napari_octclf.gui.forms import RecordForm
from napari_octclf.gui.widgets import button, label, row
from napari_octclf.gui.workspace import Workspace
from napari_octclf.study.cache import GIB


class CacheDialog(QDialog):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._workspace, self._study = workspace, workspace.session.require_study()
        self.setWindowTitle("Cache")
        self.used = label("Measuring…", "heading")
        self.form = RecordForm(self._study.cache.limit)
        layout = QVBoxLayout(self)
        layout.addWidget(self.used)
        layout.addWidget(
            label(
                "The cache holds maps and features, so that they need not be worked out twice. "
                "Clearing it loses nothing that you entered. Past the limit, what was used "
                "longest ago goes first."
            )
        )
        layout.addWidget(self.form)
        clear = button("Clear", lambda: self._trim(0))
        layout.addWidget(row(clear, None, button("OK", self._keep, primary=True)))
        self._trim(None)

    def _trim(self, limit_bytes: float | None) -> None:
        cache = self._study.cache

        def work(_: Progress) -> int:
            cache.trim(limit_bytes)
            return cache.size_bytes()

        self._workspace.run("Tidying the cache", work, self._show_size)

    def _show_size(self, size: int) -> None:
        text = f"{size / GIB:.1f} GB" if size >= GIB else f"{size / 2**20:.0f} MB"
        self.used.setText(f"The cache takes {text}." if size else "The cache is empty.")

    def _keep(self) -> None:
        if (limit := self.form.value()) != self._study.cache.limit:
            self._study.preferences.set("cache", limit)
            self._study.cache = replace(self._study.cache, limit=limit)
            self._trim(None)
        self.accept()
