"""The study's regions as outlines on every pane, and as a table with what is doubtful."""

from collections.abc import Iterable
from functools import lru_cache, partial

import shapely
from qtpy.QtCore import QObject, Signal
from qtpy.QtWidgets import QCheckBox, QSizePolicy, QWidget

from napari_octclf.core.scan import Plane
from napari_octclf.evaluation.wording import count
from napari_octclf.gui.panes.canvas import PixelGrid
from napari_octclf.gui.panes.marks import Mark
from napari_octclf.gui.panes.pane import Pane
from napari_octclf.gui.session import Selection, Value
from napari_octclf.gui.tasks import Jobs
from napari_octclf.gui.widgets import Column, Table, label, row, stack
from napari_octclf.gui.workspace import PaneGroup
from napari_octclf.study.placement import PlacedRegion, area_mm2, regions_on_scan, regions_on_slide
from napari_octclf.study.records import Region, TissueClass
from napari_octclf.study.state import State
from napari_octclf.workflows.region_checks import RegionWarning, check_scan, check_study

# The B-scan changes with every move of the pointer, and carrying regions from a slide is slow.
on_scan = lru_cache(maxsize=2)(regions_on_scan)
_on_slide = lru_cache(maxsize=2)(regions_on_slide)


def _reaching(state: State, frame: PixelGrid) -> list[PlacedRegion]:
    if frame.plane is Plane.SLIDE:
        return _on_slide(state, frame.slide_id) if frame.slide_id in state.slides else []
    return on_scan(state, frame.scan_id) if frame.scan_id in state.scans else []


def _lies_in(placed: PlacedRegion, frame: PixelGrid) -> bool:
    return placed.plane is frame.plane and (
        frame.plane is not Plane.BSCAN or placed.bscan == frame.bscan
    )


def regions_in(state: State, frame: PixelGrid) -> list[PlacedRegion]:
    """List the regions that lie in a frame's own plane."""
    return [placed for placed in _reaching(state, frame) if _lies_in(placed, frame)]


def _edge_on(placed: PlacedRegion, frame: PixelGrid) -> shapely.Geometry | None:
    """Return the line where a region of the scan's other plane meets this one."""
    left, top, right, bottom = placed.outline.bounds
    if frame.plane is Plane.ENFACE:
        return shapely.LineString([(left, placed.bscan), (right, placed.bscan)])
    if placed.plane is not Plane.ENFACE or not top <= (frame.bscan or 0) <= bottom:
        return None
    cut = placed.outline & shapely.LineString([(left, frame.bscan), (right, frame.bscan)])
    return shapely.transform(cut, lambda points: points * (1, 0)) if cut.length else None


class Outlines(QObject):
    """``shown`` hides them all, and ``flagged`` holds the ids of those to draw dashed."""

    def __init__(self, selection: Selection, pictures: PaneGroup) -> None:
        super().__init__(pictures)
        self._selection, self._pictures = selection, pictures
        self.shown = Value(True)
        self.flagged: Value[frozenset[int]] = Value(frozenset())
        pictures.each_pane(lambda pane: pane.frame_changed.connect(partial(self._draw, pane)))
        self._selection.state_changed.connect(self._draw_all)
        for value in (selection.region, selection.reader, self.shown, self.flagged):
            value.changed.connect(self._draw_all)

    def _draw_all(self) -> None:
        for pane in self._pictures.panes:
            self._draw(pane)

    def _draw(self, pane: Pane) -> None:
        state, frame = self._selection.state, pane.frame
        inside, crossing = [], []
        for placed in _reaching(state, frame) if frame and self.shown.value else ():
            assert frame is not None
            if _lies_in(placed, frame):
                inside.append(self._mark(placed))
            elif (line := _edge_on(placed, frame)) is not None:
                crossing.append(Mark(line, state.classes[placed.region.class_id].colour, width=4))
        pane.put("regions", marks=inside)
        pane.put("crossing regions", marks=crossing)

    def _mark(self, placed: PlacedRegion) -> Mark:
        region = placed.region
        tissue = self._selection.state.classes[region.class_id]
        selected, flagged = (
            region.id == self._selection.region.value,
            region.id in self.flagged.value,
        )
        stroke, own = region.strength == "stroke", _is_own(region, self._selection)
        name = tissue.name if own else f"{tissue.name} ({region.reader})"
        return Mark(
            placed.outline,
            tissue.colour,
            f"! {name}" if flagged else "" if stroke and own and not selected else name,
            fill=own * (0.35 if tissue.exclude or stroke else 0.2 * selected),
            width=4 if selected else 2 if own else 1,
            dashed=flagged or not own,
        )


def _is_own(region: Region, selection: Selection) -> bool:
    return region.reader in ("", selection.reader.value)


class RegionTable(QWidget):
    """``flagged`` carries the ids of the regions that have a note, whenever those change."""

    flagged = Signal(object)

    def __init__(self, selection: Selection, step: Value[str], jobs: Jobs) -> None:
        super().__init__()
        self._selection, self._step, self._jobs = selection, step, jobs
        self._notes: dict[int, list[str]] = {}
        self._placed: dict[int, PlacedRegion] = {}
        self.everywhere = QCheckBox("All scans")
        self.warning = label(role="warning")
        self.table: Table[Region] = Table(
            Column("Class", lambda r: self._tissue(r).name, lambda r: self._tissue(r).colour),
            Column("Patient", self._patient),
            Column("Area", self._area, width=12),
            Column("Note", self._note),
            tip=lambda r: f"{self._patient(r)}: {self._tissue(r).name}\n{self._note(r)}".strip(),
        )
        self.table.setMinimumHeight(96)
        self.table.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Ignored)
        heading = row(label("Regions", "heading"), None, self.everywhere)
        stack(self, heading, self.warning, self.table).setStretchFactor(self.table, 1)
        self.everywhere.toggled.connect(self._change_scope)
        selection.study_changed.connect(self._enter_study)
        selection.region.changed.connect(self._mark)
        selection.reader.changed.connect(self._list)
        for signal in (selection.state_changed, selection.prepared_changed, step.changed):
            signal.connect(self._follow)

    def _tissue(self, region: Region) -> TissueClass:
        return self._selection.state.classes[region.class_id]

    def _patient(self, region: Region) -> str:
        state = self._selection.state
        home = (
            state.slides[region.slide_id] if region.slide_id else state.scans[region.scan_id or 0]
        )
        return state.patient_of(home).name

    def _area(self, region: Region) -> str:
        placed, scan = self._placed.get(region.id), self._selection.scan
        if placed is None or scan is None:
            return ""
        area = area_mm2(placed, scan)
        return f"{placed.outline.area:,.0f} px" if area is None else f"{area:.3g} mm²"

    def _note(self, region: Region) -> str:
        notes = [*self._notes.get(region.id, ())]
        if region.origin == "model":
            notes.append("Proposed by a model")
        if region.strength == "stroke":
            notes.append("Stroke")
        if not _is_own(region, self._selection):
            notes.append(f"By {region.reader}")
        if region.plane is Plane.SLIDE:
            adrift = not self.everywhere.isChecked() and region.id not in self._placed
            notes.append("Only on the slide" if adrift else "Drawn on the slide")
        elif (
            region.bscan is not None
            and self._selection.state.scans[region.scan_id or 0].shape[0] > 1
        ):
            notes.append(f"B-scan {region.bscan + 1}")
        return ". ".join(notes)

    def _enter_study(self) -> None:
        self._notes = {}
        self.flagged.emit(frozenset())
        self.everywhere.setChecked(False)

    def _change_scope(self, everywhere: bool) -> None:
        self._jobs.cancel_key("check study")
        if everywhere and (study := self._selection.study) is not None:
            take = partial(self._take, [*study.state.regions])
            work = partial(check_study, study)
            self._jobs.run("Checking all regions", work, take, key="check study")
        self._list()

    def _follow(self) -> None:
        self._list()
        state, scan, prepared = (
            self._selection.state,
            self._selection.scan,
            self._selection.prepared,
        )
        if scan is not None and self._placed and self._step.value == "Label":
            self._jobs.run(
                "Checking the regions",
                partial(check_scan, state, scan.id, prepared),
                partial(self._take, [*self._placed]),
                key="check scan",
                for_scan=True,
                quiet=True,
            )

    def _take(self, checked: Iterable[int], findings: list[RegionWarning]) -> None:
        for region_id in checked:
            self._notes.pop(region_id, None)
        for finding in findings:
            self._notes.setdefault(finding.region_id, []).append(finding.text)
        self.flagged.emit(frozenset(self._notes))
        self._list()

    def _list(self) -> None:
        state, scan = self._selection.state, self._selection.scan
        self._placed = {p.region.id: p for p in on_scan(state, scan.id)} if scan else {}
        regions = {id_: placed.region for id_, placed in self._placed.items()}
        for slide in state.slides_of(scan.specimen_id) if scan else ():
            regions |= {region.id: region for region in state.drawn_on_slide(slide.id)}
        everywhere = self.everywhere.isChecked()
        self.table.set_rows([*(state.regions if everywhere else regions).values()])
        self.table.setColumnHidden(1, not everywhere)
        self.table.setColumnHidden(2, everywhere)
        noted = [region.id for region in self.table.rows if region.id in self._notes]
        self.warning.setVisible(bool(noted))
        self.warning.setText(f"{count(len(noted), 'region')} to check, marked !: see the notes.")
        self._mark(scroll=False)

    def _mark(self, scroll: bool = True) -> None:
        self.table.mark(lambda region: region.id == self._selection.region.value, scroll)
