"""Adds the Predict step to the window."""

from napari_octclf.gui.predict.areas import AreaList
from napari_octclf.gui.predict.export import Exports
from napari_octclf.gui.predict.overlay import OverlayControls
from napari_octclf.gui.predict.step import PredictControls
from napari_octclf.gui.widgets import button, column
from napari_octclf.gui.workspace import Workspace


def install(workspace: Workspace) -> None:
    """Add the step's sections, and the keys that move between suspicious areas."""
    areas = AreaList(workspace)
    # The overlay's choices must follow a new model before a prediction is recalled for it.
    overlay = OverlayControls(workspace)
    controls = PredictControls(workspace, areas)
    workspace.add_section("Predict", areas.back, order=0).hide()
    workspace.add_section("Predict", controls, order=10)
    shown = [
        workspace.add_section("Predict", overlay, order=20),
        workspace.add_section("Predict", areas, "Where to look", order=30),
        workspace.add_section("Predict", Exports(workspace), "Export", folded=True, order=40),
    ]
    more = column(
        button("Predict on every scan", controls.predict_all, tip="Sorts the list by suspicion."),
        button("Use a saved model…", controls.open_model),
    )
    workspace.add_section("Predict", more, order=45)
    workspace.add_action("View", "Next suspicious area", lambda: areas.step(1), "N")
    workspace.add_action("View", "Previous suspicious area", lambda: areas.step(-1), "Shift+N")

    for section in shown:
        controls.finished.connect(section.setVisible)
        section.hide()
