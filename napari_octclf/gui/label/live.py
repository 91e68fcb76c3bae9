"""Live learning: a preview that follows each stroke, where it is unsure, and keeping its areas."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import shapely
from PIL import ImageColor
from qtpy.QtWidgets import QCheckBox, QWidget
from scipy import ndimage

from napari_octclf.alignment.transform import Transform
from napari_octclf.core.arrays import Bytes
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.progress import Progress
from napari_octclf.gui.label.tools import Pen
from napari_octclf.gui.label.wand import mask_outline
from napari_octclf.gui.panes.canvas import Layer, PixelGrid, Point
from napari_octclf.gui.panes.marks import Legend, Mark
from napari_octclf.gui.panes.pane import Pane, Tool
from napari_octclf.gui.session import Value
from napari_octclf.gui.tasks import Follower, JobDesk
from napari_octclf.gui.widgets import button, label, row, set_lines, stack, tooltip
from napari_octclf.gui.workspace import PaneGroup
from napari_octclf.methods.prediction import Prediction
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.study.placement import carry
from napari_octclf.study.records import ScanRecord
from napari_octclf.study.state import State
from napari_octclf.workflows.live import LiveLearner, LiveModel, doubt

PREVIEW = "live preview"
_UNSURE_COLOUR = "#ff00ff"
# Tissue that is not suspicious is only tinted, so that it can still be read.
_ALPHAS = {True: 110, False: 45}
_SUGGESTING = "next to label"
_SWITCH = (
    "After each stroke, a quick model learns from every labelled patient and colours this scan. "
    "It is a preview: only Validate, under Train, says how well a model does on new patients."
)


@dataclass(frozen=True, eq=False)
class LivePreview:
    """What a model of ``state`` makes of a scan. ``fits`` and ``on_slides`` are by slide."""

    state: State
    scan: ScanRecord
    model: LiveModel
    prediction: Prediction
    colours: Bytes
    unsure: Bytes
    least_sure: Point
    fits: dict[int, Transform]
    on_slides: dict[int, list[Mark]]

    def legend(self, unsure: bool) -> Legend:
        prediction, scan = self.prediction, self.scan
        lines = [("", "Preview: has seen this patient" if prediction.seen else "Preview")]
        lines += [("", "Learnt from simulated data")] * (prediction.simulated > scan.simulated)
        if unsure:
            return [*lines, (_UNSURE_COLOUR, "Unsure: label here next")]
        return [*lines, *((info.colour, info.name) for info in prediction.classes)]


def make_preview(
    learner: LiveLearner,
    last: LivePreview | None,
    state: State,
    scan: ScanRecord,
    prepared: PreparedScan,
    progress: Progress,
) -> LivePreview:
    fresh = last is not None and last.state is state
    model = last.model if last and fresh else learner.refit(state, progress.part(0, 0.7))
    prediction = learner.paint(model, state, scan, prepared, progress.part(0.7, 1))
    table, sided = np.zeros((256, 4), np.uint8), prediction.suspicious.any()
    fits = {
        fit.slide_id: fit.transform
        for fit in state.alignments_of(scan.id)
        if fit.usable and fit.transform and fit.plane is prediction.plane
    }
    on_slides: dict[int, list[Mark]] = {slide_id: [] for slide_id in fits}
    for code, info in enumerate(prediction.classes, 1):
        strong = bool(info.suspicious or not sided)
        table[code] = (*ImageColor.getrgb(info.colour)[:3], _ALPHAS[strong])
        if fits and strong and (called := prediction.calls == code).any():
            outline = mask_outline(called).simplify(0.7)
            for slide_id, fit in fits.items():
                on_slides[slide_id] += [
                    Mark(carry(outline, fit.to_slide), info.colour, dashed=True)
                ]
    doubts = doubt(prediction)
    unsure = np.full((*doubts.shape, 4), ImageColor.getcolor(_UNSURE_COLOUR, "RGBA"), np.uint8)
    unsure[..., 3] = 200 * doubts.clip(0, 1)
    # Every border is a thin line of doubt, so the place to look at is a wide one.
    step = max(max(doubts.shape) // 256, 1)
    wide = ndimage.uniform_filter(doubts[::step, ::step], 9)
    y, x = np.multiply(np.unravel_index(wide.argmax(), wide.shape), step).tolist()
    colours = table[prediction.calls]
    return LivePreview(state, scan, model, prediction, colours, unsure, (x, y), fits, on_slides)


class _Keeper(Tool):
    hint = "Click a coloured area of the preview to keep it as a region, marked as proposed."

    def __init__(self, pen: Pen, shown: Value[LivePreview | None]) -> None:
        self._pen, self._shown = pen, shown

    def click(self, pane: Pane, point: Point) -> None:
        if (preview := self._shown.value) is None or pane.frame is None:
            return
        calls, frame = preview.prediction.calls, pane.frame
        if (fit := preview.fits.get(frame.slide_id or 0)) is not None:
            point = tuple(fit.to_scan(np.array([point]))[0].tolist())
            frame = PixelGrid.of_scan(preview.scan, preview.prediction.plane, bscan=0)
        at = (round(point[1]), round(point[0]))
        inside = frame.plane is preview.prediction.plane and frame.holds(point)
        if not inside or min(np.subtract(calls.shape, at)) < 1 or not preview.prediction.judged[at]:
            self._pen.say("The preview proposes nothing there. Click one of its coloured areas.")
            return
        parts, _ = ndimage.label(calls == calls[at])
        outline = mask_outline(parts == parts[at]).simplify(0.3)
        index = int(calls[at]) - 1
        name = preview.prediction.classes[index].name
        region = frame.region(preview.model.class_ids[index], outline)
        with self._pen.drawing(frame, f"Keep an area of {name}") as drawing:
            saw = sorted(preview.model.patients)
            kept = drawing.add(region.but(origin="model", proposer_saw=saw))
        self._pen.say(
            f"Kept as {name}, marked as proposed by a model. Ctrl+Z takes it back."
            if kept
            else "That area is labelled already."
        )


class LivePanel(QWidget):
    def __init__(self, pen: Pen, pictures: PaneGroup, step: Value[str], desk: JobDesk) -> None:
        super().__init__()
        self._selection, self._pictures = pen.selection, pictures
        self._step, self._desk = step, desk
        self._follower = Follower(desk.jobs, for_scan=False)
        self._learner: LiveLearner | None = None
        self._last: LivePreview | None = None
        self._shown: Value[LivePreview | None] = Value(None)
        self._keeper = _Keeper(pen, self._shown)
        self.switch, self.unsure = QCheckBox("Learn while I label"), QCheckBox("Least sure")
        self.switch.setToolTip(tooltip(_SWITCH))
        self.unsure.setToolTip("Show where another stroke would teach it most")
        self._note = label(role="hint")
        tip = "Go to the scan without regions that it is least sure about"
        self._buttons = row(
            pictures.tool_button("Keep an area", self._keeper),
            button("Suggest a scan", self._suggest, tip=tip),
        )
        stack(self, row(self.switch, self.unsure), self._note, self._buttons).setSpacing(4)
        selection = self._selection
        selection.study_changed.connect(self._enter_study)
        for signal in (
            *(self.switch.toggled, step.changed, selection.blind.changed),
            *(selection.state_changed, selection.prepared_changed),
        ):
            signal.connect(self._follow)
        for signal in (self._shown.changed, self.unsure.toggled):
            signal.connect(self._draw)
        pictures.tool.changed.connect(self._show_what_is_kept)
        pictures.each_pane(lambda pane: pane.frame_changed.connect(partial(self._draw_on, pane)))
        self._draw()

    def _enter_study(self) -> None:
        study = self._selection.study
        self._learner, self._last = None if study is None else LiveLearner(study), None
        self.switch.setChecked(False)

    def _show_what_is_kept(self) -> None:
        if self._pictures.tool.value is self._keeper:
            self.unsure.setChecked(False)

    def _barred(self) -> str:
        selection = self._selection
        if selection.blind.value:
            return "The preview is off while you read blind."
        if selection.scan and selection.state.patient_of(selection.scan).locked:
            return "This patient is locked for the final test, so there is no preview."
        return ""

    def _follow(self, *_: object) -> None:
        selection, barred, last = self._selection, self._barred(), self._last
        state, scan, prepared = selection.state, selection.scan, selection.prepared
        wanted = self.switch.isChecked() and self._step.value == "Label"
        self._buttons.setVisible(self.switch.isChecked())
        if not wanted or barred or self._learner is None:
            self._follower.cancel()
            self._desk.jobs.cancel_key(_SUGGESTING)
            self._show(None, barred * wanted)
        elif scan is None or prepared is None:
            self._show(None)
        elif last is not None and last.state is state and last.scan == scan:
            self._take(last)
        else:
            if self._shown.value is None:
                self._show(None, "The preview appears once it has read the labelled scans.")
            work = partial(make_preview, self._learner, last, state, scan, prepared)
            self._follower.request("Learning from your labels", work, self._take, self._fail)

    def _take(self, preview: LivePreview) -> None:
        self._last = preview
        if preview.scan == self._selection.scan:
            self._show(preview, preview.prediction.not_judged or "")

    def _fail(self, error: Exception) -> None:
        self._show(None, str(error) if isinstance(error, OctclfError) else "")
        if not isinstance(error, OctclfError):
            self.switch.setChecked(False)
            self._desk.report(error)

    def _show(self, preview: LivePreview | None, note: str = "") -> None:
        set_lines(self._note, [note] * bool(note))
        self._shown.set(preview)

    def _draw(self, *_: object) -> None:
        for controls in (self.unsure, self._buttons):
            controls.setEnabled(self._shown.value is not None)
        if self._shown.value is None and self._pictures.tool.value is self._keeper:
            self._pictures.use_tool(None)
        for pane in self._pictures.panes:
            self._draw_on(pane)

    def _draw_on(self, pane: Pane) -> None:
        preview, unsure, frame = self._shown.value, self.unsure.isChecked(), pane.frame
        if preview is None or frame is None or preview.scan != self._selection.scan:
            pane.put(PREVIEW)
        elif pane is self._pictures.main_pane:
            spot = [Mark(shapely.Point(preview.least_sure), _UNSURE_COLOUR, "Least sure")] * unsure
            picture = preview.unsure if unsure else preview.colours
            pane.put(PREVIEW, Layer(picture), spot, preview.legend(unsure))
        else:
            marks = preview.on_slides.get(frame.slide_id or 0, [])
            pane.put(PREVIEW, marks=marks, key=preview.legend(False)[:1] if marks else None)

    def _suggest(self) -> None:
        if self._learner is not None and (preview := self._shown.value) is not None:
            work = partial(self._learner.next_to_label, preview.model, self._selection.state)
            self._desk.run("Looking for the next scan to label", work, self._go, key=_SUGGESTING)

    def _go(self, scan_id: int | None) -> None:
        if scan_id is None or scan_id not in self._selection.state.scans:
            self._desk.say("There is no other scan without regions that it can read.")
        else:
            self._pictures.go_to(scan_id)
            self._pictures.use_tool(None)
            self._desk.say("Of the scans without regions that it tried, it is least sure of this.")
