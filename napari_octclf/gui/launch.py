"""The ``octclf`` window."""

from pathlib import Path

import napari

from napari_octclf.gui.assemble import build_workspace


def launch(path: Path | None = None) -> None:
    """Open the window, on a study or a scan if one is named, and return when it is closed."""
    viewer = napari.Viewer(title="octclf")
    workspace = build_workspace()
    viewer.window.add_dock_widget(workspace, name="octclf")
    if path is not None:
        workspace.session.open_study(path)
    napari.run()
