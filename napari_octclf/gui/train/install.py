"""Adds the Train step to the window."""

from napari_octclf.gui.train.step import TrainStep
from napari_octclf.gui.workspace import Workspace


def install(workspace: Workspace) -> None:
    """Add the Train step's sections, and the menu entries for reports."""
    TrainStep(workspace)
