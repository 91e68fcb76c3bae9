"""Adds this package's parts to the window."""

from napari_octclf.gui.workspace import Workspace


def install(workspace: Workspace) -> None:
    """Add steps, sections, actions, panes and views."""
