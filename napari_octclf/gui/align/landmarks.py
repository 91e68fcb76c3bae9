"""Placing, dragging and deleting landmarks, and what they say about the fit."""

from collections.abc import Callable

import numpy as np
import shapely
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QWidget

from napari_octclf.alignment.landmarks import Choice, LandmarkFit
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.scan import plane_pixel_um
from napari_octclf.gui.align.display import CurrentSlide, SlideDisplay
from napari_octclf.gui.dialogs import guarded
from napari_octclf.gui.panes.canvas import Point
from napari_octclf.gui.panes.marks import Mark
from napari_octclf.gui.panes.pane import Pane, Tool
from napari_octclf.gui.session import Selection, Value
from napari_octclf.gui.widgets import button, combo_box, label, row, stack
from napari_octclf.gui.workspace import PaneGroup
from napari_octclf.importing.align import Pair, landmark_choice, landmark_fit, set_landmarks

LANDMARKS = "landmarks"
COLOUR, WORST_COLOUR, PENDING_COLOUR = "#00e5ff", "#ff4d4d", "#ffd400"
# Each kind of fit in plain words, and by its technical name.
_CHOICES: dict[Choice, tuple[str, str]] = {
    "best": ("Best fit", "The kind with the lowest leave-one-out error"),
    "similarity": ("Turn and resize", "A similarity transform"),
    "affine": ("Stretch too", "An affine transform"),
    "spline": ("Bend too", "A thin-plate spline"),
}
# A side is the place of its (x, y) in a pair.
_SLIDE, _SCAN = 0, 2


def _moved(pair: Pair, side: int, point: Point) -> Pair:
    return (*point, pair[2], pair[3]) if side == _SLIDE else (pair[0], pair[1], *point)


class LandmarkTool(Tool):
    """``pending`` is the side and place of a point that still lacks its partner."""

    hint = (
        "Click a structure on the slide, then the same one on the scan. "
        "Drag a landmark to move it, and right-click to delete it."
    )

    def __init__(self, panel: "LandmarkPanel", current: CurrentSlide, slide_pane: Pane) -> None:
        self._panel, self._current, self._slide_pane = panel, current, slide_pane
        self.pending: Value[tuple[int, Point] | None] = Value(None)
        self.dragged: Value[tuple[int, Pair] | None] = Value(None)
        self._under_pointer: int | None = None

    @property
    def pairs(self) -> list[Pair]:
        """The stored pairs, with the one that is being dragged where it now is."""
        pairs = list(self._current.alignment.landmarks) if self._current.alignment else []
        if self.dragged.value is not None and self.dragged.value[0] < len(pairs):
            pairs[self.dragged.value[0]] = self.dragged.value[1]
        return pairs

    def side(self, pane: Pane) -> int | None:
        if pane is self._slide_pane:
            return _SLIDE
        return _SCAN if pane is self._current.scan_pane and self._current.plane_on_show else None

    def _at(self, pane: Pane, point: Point | None) -> int | None:
        if point is None or (side := self.side(pane)) is None:
            return None
        return pane.near(point, np.array([pair[side : side + 2] for pair in self.pairs]))

    def click(self, pane: Pane, point: Point) -> None:
        side, pending = self.side(pane), self.pending.value
        if side is None:
            self._panel.point_to_plane()
        elif pane.frame is None or not pane.frame.holds(point) or self._at(pane, point) is not None:
            return
        elif pending is None or pending[0] == side:
            self.pending.set((side, point))
        else:
            self.pending.set(None)
            pair = _moved((*pending[1], *pending[1]), side, point)
            self._panel.store([*self.pairs, pair], "Add a landmark")

    def hover(self, pane: Pane, point: Point | None) -> None:
        self._under_pointer = self._at(pane, point)

    def right_click(self, pane: Pane, point: Point) -> None:
        self.hover(pane, point)
        self.delete()

    def delete(self) -> bool:
        index, self._under_pointer = self._under_pointer, None
        if index is not None:
            self._panel.store(self.pairs[:index] + self.pairs[index + 1 :], "Delete a landmark")
        self.reset()
        return True

    def grab(self, pane: Pane, point: Point) -> bool:
        index = self._at(pane, point)
        self.dragged.set(None if index is None else (index, self.pairs[index]))
        return index is not None

    def drag(self, pane: Pane, point: Point) -> None:
        side, dragged = self.side(pane), self.dragged.value
        if dragged is not None and side is not None and pane.frame and pane.frame.holds(point):
            self.dragged.set((dragged[0], _moved(dragged[1], side, point)))

    def drop(self, pane: Pane, point: Point) -> None:
        self.drag(pane, point)
        if self.dragged.value is not None:
            pairs = self.pairs
            self.dragged.set(None)
            self._panel.store(pairs, "Move a landmark")

    def reset(self) -> None:
        self.pending.set(None)
        self.dragged.set(None)


class LandmarkPanel(QWidget):
    def __init__(
        self,
        selection: Selection,
        pictures: PaneGroup,
        current: CurrentSlide,
        display: SlideDisplay,
        step: Value[str],
        say: Callable[[str], object],
    ) -> None:
        super().__init__()
        self._selection, self._pictures, self._current = selection, pictures, current
        self._step, self._say = step, say
        self._worst: int | None = None
        self.tool = LandmarkTool(self, current, display.pane)
        self.kind = combo_box()
        for index, (choice, (text, term)) in enumerate(_CHOICES.items()):
            self.kind.addItem(text, choice)
            self.kind.setItemData(index, term, Qt.ItemDataRole.ToolTipRole)
        self.kind.setToolTip("How far the slide may be changed to meet the landmarks")
        self.kind.activated.connect(guarded(self, self._refit))
        self._clear = button("Clear", lambda: self.store([], "Clear the landmarks"))
        self._report = label()
        self._report.setToolTip("Leave-one-out error: each pair is checked by a fit without it")
        stack(
            self,
            pictures.tool_button("Place landmarks", self.tool),
            options := row(self.kind, self._clear),
            self._report,
        )
        self.kind.setSizePolicy(options.sizePolicy())
        current.changed.connect(self._follow)
        pictures.tool.changed.connect(lambda: display.placing.set(self._placing))
        pictures.tool.changed.connect(self._take_up)
        for value in (self._step, self.tool.pending, self.tool.dragged):
            value.changed.connect(self._draw)
        pictures.bscan.frame_changed.connect(self._draw)

    @property
    def _placing(self) -> bool:
        return self._pictures.tool.value is self.tool

    def _take_up(self) -> None:
        if self._placing:
            self._current.show_plane()

    def point_to_plane(self) -> None:
        """Say where landmarks go, after a click on another picture."""
        bscan = self._current.require()[1].bscan
        plane = "the en-face picture" if bscan is None else f"B-scan {bscan + 1}"
        self._say(f"This slide is aligned to {plane}, so its landmarks go there.")

    def store(self, pairs: list[Pair], action: str) -> None:
        study, (_, alignment) = self._selection.require_study(), self._current.require()
        set_landmarks(study, alignment, pairs, self.kind.currentData(), action)

    def _refit(self) -> None:
        self.store(self.tool.pairs, "Change the kind of fit")
        self._follow()

    def _follow(self) -> None:
        alignment, scan = self._current.alignment, self._selection.scan
        self.tool.reset()
        self._worst = None
        self._clear.setEnabled(bool(self.tool.pairs))
        if alignment is not None and (choice := landmark_choice(alignment)):
            self.kind.setCurrentIndex(self.kind.findData(choice))
        if alignment is None or scan is None or not alignment.landmarks:
            self._report.setText("Mark at least three structures on both pictures, far apart.")
        elif (
            alignment.transform is not None
            and len(alignment.landmarks) >= 3
            and (alignment.method == "automatic" and alignment.usable)
        ):
            self._report.setText("The automatic fit is in use. Choose a kind of fit to use these.")
        else:
            try:
                fit = landmark_fit(scan, alignment, self.kind.currentData())
            except OctclfError as error:
                self._report.setText(str(error))
            else:
                self._worst = fit.worst
                in_um = plane_pixel_um(scan.description, alignment.plane) is not None
                self._report.setText(_verdict(fit, len(alignment.landmarks), in_um))
        self._draw()

    def _draw(self) -> None:
        pairs, pending = self.tool.pairs, self.tool.pending.value
        for pane in self._pictures.panes:
            side, marks = self.tool.side(pane), []
            if side is not None and self._step.value == "Align":
                marks = [self._mark(index, pair, side) for index, pair in enumerate(pairs)]
                if pending is not None and pending[0] == side:
                    other = "scan" if side == _SLIDE else "slide"
                    text = f"{len(pairs) + 1}: now on the {other}"
                    marks.append(Mark(shapely.Point(pending[1]), PENDING_COLOUR, text))
            pane.put(LANDMARKS, marks=marks)

    def _mark(self, index: int, pair: Pair, side: int) -> Mark:
        point = shapely.Point(pair[side : side + 2])
        if index == self._worst:
            return Mark(point, WORST_COLOUR, f"{index + 1} worst")
        return Mark(point, COLOUR, str(index + 1))


def _verdict(fit: LandmarkFit, count: int, in_um: bool) -> str:
    start = f"{count} pairs ({_CHOICES[fit.kind][0].lower()})."
    if fit.errors is None or fit.worst is None:
        return f"{start} Add another pair to see how good the fit is."

    def length(value: float) -> str:
        return f"{value:.0f} µm" if in_um else f"{value:.1f} scan pixels"

    return (
        f"{start} Expect the slide to be off by about {length(fit.errors.mean())}. "
        f"The worst is pair {fit.worst + 1}, at {length(fit.errors.max())}."
    )
