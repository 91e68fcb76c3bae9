"""Adds the H&E pane and the Align step to the window."""

from napari_octclf.gui.align.compare import Comparison
from napari_octclf.gui.align.current import CurrentSlide
from napari_octclf.gui.align.display import SlideDisplay
from napari_octclf.gui.align.landmarks import LandmarkPanel
from napari_octclf.gui.align.painting import SlidePainting
from napari_octclf.gui.align.panel import AlignPanel
from napari_octclf.gui.align.regions import RegionActions
from napari_octclf.gui.workspace import Workspace


def install(workspace: Workspace) -> None:
    current = CurrentSlide(workspace)
    display = SlideDisplay(workspace, current)
    SlidePainting(workspace.session, current, display.pane)
    panel, regions = AlignPanel(workspace, current), RegionActions(workspace, current)
    workspace.add_section("Align", panel, order=0)
    sections = [
        workspace.add_section("Align", Comparison(workspace, current, display), "Check the fit"),
        workspace.add_section("Align", LandmarkPanel(workspace, current, display), "Landmarks"),
    ]

    def show_sections() -> None:
        for section in sections:
            section.setVisible(current.record is not None)

    current.changed.connect(show_sections)
    show_sections()
    workspace.add_section("Label", regions, order=80)
    workspace.slide_offered.connect(panel.add_slide)
    workspace.add_action("Study", "Add a slide…", panel.add_slide)
    workspace.add_action("Study", "Import regions…", regions.import_file)
    workspace.add_action("Study", "Export regions for QuPath…", regions.export_file)
    workspace.add_action("Tools", "Align all slides", panel.align_all)
