"""Adds Review to the window."""

from napari_octclf.gui.review.cursor import LinkedCursor
from napari_octclf.gui.review.display import ScanDisplay
from napari_octclf.gui.review.views import VIEWS
from napari_octclf.gui.workspace import Workspace


def install(workspace: Workspace) -> None:
    for view in VIEWS:
        workspace.add_view(view)
    ScanDisplay(workspace)
    LinkedCursor(workspace)
