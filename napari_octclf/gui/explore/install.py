"""Adds the features to the Train step."""

from napari_octclf.gui.explore.section import FeatureSection
from napari_octclf.gui.workspace import Workspace


def install(workspace: Workspace) -> None:
    workspace.add_section("Train", FeatureSection(workspace), "Features", folded=True, order=50)
