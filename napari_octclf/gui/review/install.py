"""Adds Review to the window."""

from napari_octclf.gui.review.bar import ViewBar
from napari_octclf.gui.review.cursor import LinkedCursor
from napari_octclf.gui.review.display import ScanDisplay
from napari_octclf.gui.review.panel import ReviewPanel
from napari_octclf.gui.review.views import VIEWS
from napari_octclf.gui.workspace import Workspace


def install(workspace: Workspace) -> None:
    for view in VIEWS:
        workspace.add_view(view)
    workspace.stage.insertWidget(0, ViewBar(workspace))
    ScanDisplay(workspace)
    LinkedCursor(workspace)
    panel = ReviewPanel(workspace)
    workspace.add_section("Review", panel, order=0)

    def fit() -> None:
        for pane in workspace.panes:
            pane.fit()

    workspace.add_action("View", "Show the whole scan", fit, "Home")
    workspace.add_action("View", "Save a snapshot…", panel.save_snapshot)
    workspace.add_action("View", "Copy a snapshot", panel.copy_snapshot)
