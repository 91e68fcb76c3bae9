"""Adds the offer of weights and the loss curves to Train, and a model's insides to Predict."""

from napari_octclf.gui.learned.insight import Insight
from napari_octclf.gui.learned.losses import LossCurves
from napari_octclf.gui.learned.weights import WeightsOffer
from napari_octclf.gui.workspace import Workspace


def install(workspace: Workspace) -> None:
    """Add the sections. Each stays hidden until it has something to show."""
    workspace.add_section("Train", WeightsOffer(workspace), order=12).hide()
    workspace.add_section("Train", LossCurves(workspace), order=35).hide()
    section = workspace.add_section(
        "Predict", Insight(workspace), "Why this call?", folded=True, order=35
    )
    model = workspace.session.model
    model.changed.connect(lambda: section.setVisible(model.value is not None))
    section.hide()
