"""Adds the features to the Train step."""

from napari_octclf.gui.workspace import Workspace


def install(workspace: Workspace) -> None:
    """Add the section once the Train step has loaded the methods, which takes seconds."""
    chosen = workspace.session.recipe.changed

    def add() -> None:
        from napari_octclf.gui.explore.section import FeatureSection

        chosen.disconnect(add)
        workspace.add_section("Train", FeatureSection(workspace), "Features", folded=True, order=50)

    chosen.connect(add)
