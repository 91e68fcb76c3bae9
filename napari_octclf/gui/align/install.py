"""The Align step, and the exchange of regions with other programs."""

import re
from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QCheckBox, QSizePolicy, QWidget

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.geometry import whole_plane
from napari_octclf.core.progress import Progress
from napari_octclf.core.scan import Plane, ScanKind, plane_pixel_um
from napari_octclf.evaluation.wording import count
from napari_octclf.gui import dialogs
from napari_octclf.gui.align.display import CurrentSlide, SlideBlend, SlideDisplay, SlidePainting
from napari_octclf.gui.align.landmarks import LandmarkPanel
from napari_octclf.gui.align.viewer import FullWindow, OtherSlides, SlideBar, SlideMap, list_slides
from napari_octclf.gui.dialogs import guarded
from napari_octclf.gui.panes.canvas import PixelGrid
from napari_octclf.gui.session import Learning, Selection, Value
from napari_octclf.gui.tasks import JobDesk
from napari_octclf.gui.widgets import (
    button,
    column,
    combo_box,
    file_filter,
    label,
    row,
    stack,
)
from napari_octclf.gui.workspace import PaneGroup, Workspace
from napari_octclf.importing.align import (
    add_slide,
    align_pair,
    align_study,
    alignment_for,
    describe_alignment,
    stored_like,
)
from napari_octclf.importing.exchange import (
    ImportedRegions,
    export_regions,
    import_regions,
    imported_on,
    whose,
)
from napari_octclf.io.annotation_files import (
    ANNOTATION_SUFFIXES,
    AnnotationFile,
    read_annotation_file,
)
from napari_octclf.io.slides import SLIDE_SUFFIXES
from napari_octclf.methods.pipeline import window_shape
from napari_octclf.study.records import Alignment, Region, SlideRecord
from napari_octclf.workflows.region_checks import fill_region, placed_region

_REGION_FILES = file_filter("QuPath, ImageScope or ImageJ regions, or masks", ANNOTATION_SUFFIXES)
_LEAVE_OUT = "(leave them out)"
_CORRECTS, _ADDS = "Replaces them, as a correction", "Adds to them"
_UNNAMED = "Unclassified"


class RegionActions(QWidget):
    def __init__(
        self, selection: Selection, learning: Learning, desk: JobDesk, current: CurrentSlide
    ) -> None:
        super().__init__()
        self._selection, self._learning = selection, learning
        self._desk, self._current = desk, current
        tip = (
            "Replace the selected region by squares of pure tissue that do not overlap. "
            "A square is one window of the method chosen under Train."
        )
        stack(
            self,
            row(
                button("Fill with squares", self.fill, tip=tip),
                button("Import…", self.import_file, tip="From QuPath, ImageScope or ImageJ"),
                button("Export…", self.export_file, tip="As GeoJSON on the slide, for QuPath"),
            ),
        )

    def fill(self) -> None:
        """Replace the selected region by windows of the chosen method."""
        selection, scan = self._selection, self._selection.require_scan()
        placed = placed_region(selection.state, scan.id, selection.region.value)
        window = window_shape(self._learning.method, plane_pixel_um(scan.description, placed.plane))
        study, prepared = selection.require_study(), selection.require_prepared()
        work = partial(fill_region, study, prepared, scan.id, placed.region.id, window)
        self._desk.run("Filling the region", work, self._filled, for_scan=True)

    def _filled(self, windows: list[Region]) -> None:
        made = count(len(windows), "square")
        self._desk.say(f"Replaced the region by {made}. Ctrl+Z takes it back.")

    def import_file(self, path: Path | None = None) -> None:
        """Add the regions of a file, or of one that the user picks."""
        self._selection.require_scan()
        path = path or dialogs.open_file(self, "Import regions", _REGION_FILES)
        if path is not None and (frame := self._ask_frame()) is not None:
            self._desk.run(
                "Reading the regions",
                lambda _: read_annotation_file(path),
                partial(self._add, frame),
                for_scan=True,
            )

    def _ask_frame(self) -> PixelGrid | None:
        """A file does not say whose pixels it counts, so with a slide at hand the user does."""
        scan, record = self._selection.require_scan(), self._current.record
        plane = scan.kind.plane
        on_scan = PixelGrid.of_scan(scan, plane, 0 if plane is Plane.BSCAN else None)
        if record is None:
            return on_scan
        frames = {
            f"The slide, {record.name}": PixelGrid(Plane.SLIDE, record.shape, slide_id=record.id),
            f"The scan, {scan.name}": on_scan,
        }
        answer = dialogs.ask_choice(self, "Which picture were they drawn on?", list(frames))
        return None if answer is None else frames[answer]

    def _add(self, frame: PixelGrid, file: AnnotationFile) -> None:
        study, unnamed = self._selection.require_study(), None
        if bare := sum(annotation.label is None for annotation in file.annotations):
            names = [tissue.name for tissue in self._selection.state.classes.values()]
            choices = list(dict.fromkeys([*names[1:], _UNNAMED, names[0], _LEAVE_OUT]))
            unnamed = dialogs.ask_choice(
                self, f"Class for {count(bare, 'outline')} without one:", choices
            )
            if unnamed is None:
                return

        place, replace = frame.region(0, whole_plane(frame.shape)), True
        if earlier := imported_on(study.state, place.scan_id, place.slide_id, whose(study, "")):
            question = f"{count(len(earlier), 'region')} came from a file before. This file:"
            if (answer := dialogs.ask_choice(self, question, [_CORRECTS, _ADDS])) is None:
                return
            replace = answer == _CORRECTS

        def work(_: Progress) -> ImportedRegions:
            label = None if unnamed == _LEAVE_OUT else unnamed
            return import_regions(study, file, place, label, replace)

        self._desk.run("Importing the regions", work, partial(self._imported, frame))

    def _imported(self, frame: PixelGrid, result: ImportedRegions) -> None:
        notes, alignment = list(result.notes), self._current.alignment
        if frame.plane is Plane.SLIDE and not (alignment and alignment.usable):
            notes.append("They reach the scan once the slide is aligned, under Align.")
        added = f"Imported {count(result.added, 'region')}."
        self._desk.say(" ".join([added, *notes]))

    def export_file(self) -> None:
        record, _ = self._current.require()
        name = Path(record.name).with_suffix(".geojson").name
        write = partial(export_regions, self._selection.state, record.id)
        self._desk.save_as("the regions", name, lambda path, _: write(path))


_SLIDE_FILES = file_filter("Slides and photographs", SLIDE_SUFFIXES)
_FINEST_UM, _COARSEST_UM = 0.01, 1000.0


class AlignPanel(QWidget):
    def __init__(
        self,
        selection: Selection,
        pictures: PaneGroup,
        desk: JobDesk,
        current: CurrentSlide,
        step: Value[str],
    ) -> None:
        super().__init__()
        self._selection, self._pictures, self._desk = selection, pictures, desk
        self._current, self._step = current, step
        self.slides, self.plane = combo_box(), combo_box()
        self.slides.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self.slides.activated.connect(lambda: current.choose(self.slides.currentData()))
        self.plane.activated.connect(guarded(self, self._change_plane))
        self._size = button("", self.ask_pixel_size, tip="Change the slide's pixel size")
        self._automatic = button("Align automatically", self._align, primary=True)
        self._verdict, self._warning = label(), label(role="warning")
        self._accept = button("Accept this fit", self._accept_fit)
        self._empty = column(
            label("This specimen has no slide yet. Add its H&E to see it beside the scan.", "hint"),
            button("Add a slide…", self.add_slide, primary=True),
        )
        another = button("Add another…", self.add_slide)
        self._filled = column(
            row(self.slides, button("Name…", self._name, tip="Its stain or level, such as p53")),
            row(self._size, another, button("Remove", self._remove)),
            *(self.plane, self._automatic, self._verdict, self._warning, self._accept),
        )
        stack(self, self._empty, self._filled)
        current.changed.connect(self._follow)
        self._follow()

    def _follow(self) -> None:
        record, alignment, scan = (
            self._current.record,
            self._current.alignment,
            self._selection.scan,
        )
        self._empty.setVisible(record is None)
        self._filled.setVisible(record is not None)
        if record is None or alignment is None or scan is None:
            return
        self.slides.clear()
        list_slides(self.slides, self._current.choices, record)
        self._size.setText(
            f"{record.pixel_um:.3g} µm pixels…" if record.pixel_um else "Pixel size…"
        )
        self.plane.setVisible(scan.kind is ScanKind.VOLUME)
        self.plane.clear()
        self.plane.addItems(
            ["Cut parallel to the surface (en face)", "Cut like the B-scan on show"]
        )
        if alignment.bscan is not None:
            self.plane.addItem(f"Cut like B-scan {alignment.bscan + 1}")
            self.plane.setCurrentIndex(2)
        doubtful = alignment.transform is not None and not alignment.usable
        for text in (self._verdict, self._warning):
            text.setText(describe_alignment(alignment, scan, record))
            text.setVisible((text is self._warning) == doubtful)
        self._accept.setVisible(doubtful)

    def add_slide(self, path: Path | None = None) -> None:
        """Add a file, or one that the user picks, to the chosen scan's specimen."""
        study, scan = self._selection.require_study(), self._selection.require_scan()
        if path := path or dialogs.open_file(self, "Add a slide", _SLIDE_FILES):
            work = partial(add_slide, study, scan.id, path)
            self._desk.run("Adding the slide", work, self._added)

    def _added(self, record: SlideRecord) -> None:
        self._current.choose(record.id)
        if self._current.record == record:
            self._step.set("Align")
            if record.pixel_um is None:
                self.ask_pixel_size()

    def ask_pixel_size(self) -> None:
        record, _ = self._current.require()
        question = (
            f"How wide is one pixel of {record.name}, in µm?\nA 20× scan has about 0.5. "
            "Leave this empty if you do not know. Magnification needs it, and alignment does not."
        )
        typed = f"{record.pixel_um:g}" if record.pixel_um else ""
        if (answer := dialogs.ask_text(self, question, typed)) is not None:
            with self._selection.require_study().edit("Set the slide's pixel size") as edit:
                edit.amend(record, pixel_um=_pixel_um(answer))

    def _name(self) -> None:
        record, _ = self._current.require()
        question = "Stain and level, such as H&E level 2. It shows on the picture and in snapshots."
        if (caption := dialogs.ask_text(self, question, record.caption)) is not None:
            with self._selection.require_study().edit("Name a slide") as edit:
                edit.amend(record, caption=caption.strip())

    def _remove(self) -> None:
        record, _ = self._current.require()
        drawn = len(self._selection.state.drawn_on_slide(record.id))
        regions = f" and the {count(drawn, 'region')} drawn on it" if drawn else ""
        question = f"Remove {record.name}{regions} from the study? The file itself stays."
        if dialogs.confirm(self, question, "Remove"):
            with self._selection.require_study().edit("Remove a slide") as edit:
                edit.delete(record)

    def _change_plane(self) -> None:
        (record, before), scan = self._current.require(), self._selection.require_scan()
        bscan = (None, self._selection.bscan, before.bscan)[self.plane.currentIndex()]
        question = "The present alignment and its landmarks belong to another plane. Start again?"
        has_work = before.transform is not None or before.landmarks
        if bscan != before.bscan and (
            not has_work or dialogs.confirm(self, question, "Start again")
        ):
            with self._selection.require_study().edit("Change the slide's plane") as edit:
                edit.put(stored_like(edit, alignment_for(scan, record.id, bscan)))
        self._follow()

    def _align(self) -> None:
        study, (_, pair) = self._selection.require_study(), self._current.require()
        work = partial(align_pair, study, pair.scan_id, pair.slide_id, pair.bscan)
        self._automatic.setEnabled(False)
        enable = partial(self._automatic.setEnabled, True)
        self._desk.run("Aligning the slide", work, self._aligned, on_end=enable)

    def _aligned(self, alignment: Alignment) -> None:
        if alignment == self._current.alignment:
            self._pictures.use_tool(None)
            self._current.show_plane()

    def align_all(self) -> None:
        """Align every slide of the study that has no alignment yet."""

        def tell(notes: list[str]) -> None:
            dialogs.tell(self, "\n".join(notes[:20]) or "Every paired slide has an alignment.")

        work = partial(align_study, self._selection.require_study())
        self._desk.run("Aligning the slides", work, tell, key="align all")

    def _accept_fit(self) -> None:
        _, alignment = self._current.require()
        with self._selection.require_study().edit("Accept the alignment") as edit:
            edit.put(alignment.but(accepted=True))


def _pixel_um(typed: str) -> float | None:
    if not typed.strip():
        return None
    refusal = OctclfError(f"'{typed}' is not a pixel size. Give it in µm, such as 0.5.")
    try:
        size = float(re.sub(r"[µμu]m\s*$", "", typed.replace(",", ".")))
    except ValueError as error:
        raise refusal from error
    if not _FINEST_UM <= size <= _COARSEST_UM:
        raise refusal
    return size


# With the scan, these fill two rows of three.
_MOST_SLIDES = 5


def _add_viewer(workspace: Workspace, panel: AlignPanel, current: CurrentSlide) -> SlideDisplay:
    """Add the slides' panes, and return the first one's display."""
    session, pictures, desk = workspace.session, workspace.pictures, workspace.desk
    slides = [current]
    while len(slides) < _MOST_SLIDES:
        slides.append(CurrentSlide(session, pictures, desk, beside=slides))
    turned = Value(True)
    displays = [SlideDisplay(session, pictures, desk, slide, turned) for slide in slides]
    for slide, display in zip(slides, displays, strict=True):
        SlideMap(display)
        SlidePainting(session, session.learning, slide, display.pane)
    full = FullWindow([display.pane for display in displays], pictures, workspace.columns)
    session.scan_changed.connect(full.leave)
    bar = SlideBar(current, displays, pictures, full, panel.ask_pixel_size)
    workspace.stage.insertWidget(workspace.stage.indexOf(pictures), bar)
    workspace.menu_bar.add_action("View", "Fill the window with the slide", full.toggle, "F")
    leave = workspace.menu_bar.add_action(
        None, "Leave the filled window", full.leave, "Esc", needs_study=False
    )
    leave.setEnabled(False)
    full.on.changed.connect(lambda: leave.setEnabled(full.on.value))
    blend = SlideBlend(session, pictures, current, session.step, ("Review", "Label"))
    choices = column(blend, OtherSlides(current, slides[1:]))
    section = workspace.steps.add("Review", choices, "Slide", order=20)
    current.changed.connect(lambda: section.setVisible(current.record is not None))
    section.hide()
    return displays[0]


def install(workspace: Workspace) -> None:
    session, pictures, desk = workspace.session, workspace.pictures, workspace.desk
    current, step = CurrentSlide(session, pictures, desk), session.step
    panel = AlignPanel(session, pictures, desk, current, step)
    regions = RegionActions(session, session.learning, desk, current)
    display = _add_viewer(workspace, panel, current)
    turned = QCheckBox("Turn the slide to match the scan")
    turned.setChecked(True)
    turned.toggled.connect(display.turned.set)
    checks = column(SlideBlend(session, pictures, current, step, ("Align",)), turned)
    landmarks = LandmarkPanel(session, pictures, current, display, step, desk.say)
    workspace.steps.add("Align", panel, order=0)
    sections = [
        workspace.steps.add("Align", checks, "Check the fit"),
        workspace.steps.add("Align", landmarks, "Landmarks"),
    ]

    def show_sections() -> None:
        for section in sections:
            section.setVisible(current.record is not None)

    current.changed.connect(show_sections)
    show_sections()
    workspace.steps.add("Label", regions, order=80)
    workspace.slide_offered.connect(panel.add_slide)
    workspace.menu_bar.add_action("Study", "Add a slide…", panel.add_slide)
    workspace.menu_bar.add_action("Study", "Import regions…", regions.import_file)
    workspace.menu_bar.add_action("Study", "Export regions for QuPath…", regions.export_file)
    workspace.menu_bar.add_action("Tools", "Align all slides", panel.align_all)
