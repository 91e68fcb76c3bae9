"""Adds the Train step to the window."""

from importlib import import_module
from types import ModuleType

from qtpy.QtCore import QObject

from napari_octclf.gui.workspace import Workspace


class _Loader(QObject):
    """Builds the step when a study first opens, since importing the methods takes seconds."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._workspace = workspace
        workspace.session.study_changed.connect(self._load)

    def _load(self) -> None:
        if self._workspace.session.study is not None:
            self._workspace.run(
                "Loading the methods",
                lambda _: import_module("napari_octclf.gui.train.step"),
                self._build,
                quiet=True,
            )

    def _build(self, step: ModuleType) -> None:
        self._workspace.session.study_changed.disconnect(self._load)
        step.TrainStep(self._workspace)


def install(workspace: Workspace) -> None:
    """Add the Train step's sections, and the menu entries for reports."""
    _Loader(workspace)
