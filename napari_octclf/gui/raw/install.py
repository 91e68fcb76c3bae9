"""Menu entries that make a scan from raw spectra or from tiles."""

from napari_octclf.gui import dialogs
from napari_octclf.gui.raw.spectra import SpectraDialog
from napari_octclf.gui.raw.tiles import TilesDialog
from napari_octclf.gui.workspace import Workspace


def install(workspace: Workspace) -> None:
    def reconstruct() -> None:
        path = dialogs.open_file(workspace, "Choose the raw spectra")
        if path is not None:
            SpectraDialog(workspace, path).open()

    def stitch() -> None:
        TilesDialog(workspace, workspace.session.require_scan()).open()

    workspace.add_action("Study", "Reconstruct raw spectra…", reconstruct)
    workspace.add_action("Study", "Stitch tiles…", stitch)
