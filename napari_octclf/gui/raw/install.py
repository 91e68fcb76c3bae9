"""Menu entries that make a scan from raw spectra or from tiles."""

from napari_octclf.gui import dialogs
from napari_octclf.gui.workspace import Workspace


def install(workspace: Workspace) -> None:
    """Add the entries. The dialogs and their libraries load when they are first asked for."""

    def reconstruct() -> None:
        path = dialogs.open_file(workspace, "Choose the raw spectra")
        if path is not None:
            from napari_octclf.gui.raw.spectra import SpectraDialog

            SpectraDialog(workspace, path).open()

    def stitch() -> None:
        from napari_octclf.gui.raw.tiles import TilesDialog

        TilesDialog(workspace, workspace.session.require_scan()).open()

    workspace.add_action("Study", "Reconstruct raw spectra…", reconstruct)
    workspace.add_action("Study", "Stitch tiles…", stitch)
