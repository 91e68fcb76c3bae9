"""A prediction on the panes with its controls, and the findings of many scans at once."""

from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from qtpy.QtCore import Qt, QTimer, Signal
from qtpy.QtWidgets import QCheckBox, QSlider, QWidget

from napari_octclf.core.arrays import Bytes, Floats
from napari_octclf.core.progress import Progress
from napari_octclf.core.scan import ScanDescription, ScanKind
from napari_octclf.evaluation.calling import two_sided
from napari_octclf.evaluation.wording import count
from napari_octclf.gui import dialogs
from napari_octclf.gui.panes.canvas import Layer, Point
from napari_octclf.gui.panes.marks import STRIPED, ColourBar, Legend
from napari_octclf.gui.panes.pane import Pane
from napari_octclf.gui.session import Learning, Selection, Value
from napari_octclf.gui.tasks import Follower, JobDesk
from napari_octclf.gui.widgets import combo_box, label, row, set_lines, stack, tooltip
from napari_octclf.gui.workspace import PaneGroup
from napari_octclf.methods.model import Model
from napari_octclf.methods.prediction import NO_CALL, NO_TISSUE, Prediction
from napari_octclf.reports import overlays
from napari_octclf.workflows.areas import calls_by_area, chance_text, kinds
from napari_octclf.workflows.predict import (
    Findings,
    at_threshold,
    cost_text,
    is_current,
    keep_threshold,
    predict_study,
    update_findings,
)
from napari_octclf.workflows.watch import POLL_S, Arrival, FolderWatch

_ITEMS = ITEM, OUTLINES, _CAVEATS = "prediction", "suspicious areas", "caveats"
_CLASSES, _OUTLINES, _SUSPICION = "classes", "outlines", "suspicion"
# How deep the colour of a column of tissue is drawn on a B-scan.
_BAND_UM = 500


@dataclass(frozen=True, eq=False)
class _Painted:
    prediction: Prediction
    calls: Bytes
    picture: Bytes
    key: Legend | ColourBar | None

    def verdict_at(self, point: Point) -> str:
        """Say first how suspicious a pixel is, and then what its area is called."""
        found = self.prediction
        y, x = np.clip(np.round(point[::-1]), 0, np.subtract(self.calls.shape, 1)).astype(int)
        if (call := int(self.calls[y, x])) in (NO_CALL, NO_TISSUE):
            return "no call" if call == NO_CALL else "no tissue"
        chances, name = found.probabilities[:, y, x], kinds(found)[call][0]
        if two_sided(found.suspicious):
            return f"suspicion {chance_text(chances[found.suspicious].sum())}. {name}"
        return f"{name} {chance_text(chances[call - 1])}"


def _render(prediction: Prediction, choice: str | int) -> _Painted:
    painted = partial(_Painted, prediction, calls_by_area(prediction))
    if choice == _OUTLINES:
        return painted(overlays.outline_overlay(prediction), None)
    if choice == _CLASSES:
        key = [("", "Share of the tissue"), *overlays.legend(prediction)]
        if (prediction.calls == NO_CALL).any():
            key[-1] = (STRIPED, key[-1][1])
        return painted(overlays.class_overlay(prediction), key)
    values, name = None, "suspicious tissue"
    if isinstance(choice, int):
        values, name = prediction.probabilities[choice], prediction.classes[choice].name
    bar = ColourBar(overlays.PROBABILITY_COLORMAP, (0.0, 1.0), f"Probability of {name}")
    return painted(overlays.probability_overlay(prediction, values), bar)


def _caveats(prediction: Prediction, pane: Pane) -> Legend:
    """List what must stay with the overlay, even in a snapshot."""
    said = {
        "Not judged": prediction.not_judged,
        "Seen in training": prediction.seen,
        "Model of simulated data": prediction.simulated and not pane.simulated,
    }
    return [("", text) for text, holds in said.items() if holds]


def _band(colours: Bytes, surface: Floats, depth_px: int, height: int) -> Bytes:
    """Return a B-scan's overlay: each column in its en-face colour, from the surface down."""
    below = np.arange(height)[:, None] - np.nan_to_num(surface, nan=height)
    return np.asarray(colours * ((below >= 0) & (below < depth_px))[..., None])


class OverlayControls(QWidget):
    """Draws ``learning.prediction``, and publishes the picture as ``learning.overlay``."""

    def __init__(self, selection: Selection, learning: Learning, pictures: PaneGroup) -> None:
        super().__init__()
        self._selection, self._learning, self._pictures = selection, learning, pictures
        self._follower, self._banding = Follower(selection.jobs), Follower(selection.jobs)
        self._painted: _Painted | None = None
        self.shown, self.choice = QCheckBox("Show"), combo_box()
        self.shown.setChecked(True)
        self.shown.setToolTip("The C key hides the overlay, and shows it again.")
        self.opacity = QSlider(Qt.Orientation.Horizontal)
        self.opacity.setRange(5, 100)
        self.opacity.setValue(round(100 * learning.overlay_opacity.value))
        self.on_slide = QCheckBox("On the slide")
        self.on_slide.setToolTip("Colour the H&E too. Suspicious areas are always outlined on it.")
        self.on_slide.toggled.connect(learning.overlay_on_slide.set)
        self.readout = label()
        self.readout.setWordWrap(False)
        self.readout.setMinimumWidth(1)
        strength = row(label("Strength"), self.opacity, self.on_slide)
        stack(self, row(self.shown, self.choice), strength, self.readout)
        self.shown.setFixedWidth(self.shown.sizeHint().width() + 12)
        for value in (selection.cursor, learning.overlay):
            value.changed.connect(lambda: self._read(pictures.enface, selection.cursor.value))
        pictures.bscan.hovered.connect(partial(self._read, pictures.bscan))
        learning.overlay.changed.connect(lambda: self._read(pictures.bscan, None))
        self.opacity.valueChanged.connect(lambda v: learning.overlay_opacity.set(v / 100))
        learning.model.changed.connect(self._list_choices)
        for signal in (selection.scan_changed, selection.state_changed):
            signal.connect(self._offer_slide)
        for signal in (self.choice.activated, learning.prediction.changed):
            signal.connect(self._compute)
        self.shown.toggled.connect(lambda: self._publish(self._painted))
        for each in (learning.overlay, learning.overlay_opacity, learning.areas):
            each.changed.connect(self._draw)
        pictures.bscan.frame_changed.connect(self._draw_bscan)
        selection.surface_changed.connect(self._draw_bscan)

    def _offer_slide(self) -> None:
        scan = self._selection.scan
        fits = self._selection.state.alignments_of(scan.id) if scan else ()
        self.on_slide.setVisible(any(fit.usable for fit in fits))

    def _read(self, pane: Pane, point: Point | None) -> None:
        if pane is self._pictures.main_pane:
            text = "Point at the tissue to read it."
            if self._painted and point and pane.frame and pane.frame.holds(point):
                text = f"Here: {self._painted.verdict_at(point)}"
            self.readout.setText(text)

    def _list_choices(self) -> None:
        model, before = self._learning.model.value, self.choice.currentText()
        classes = () if model is None else model.classes
        self.choice.clear()
        self.choice.addItem("Colours", _CLASSES)
        self.choice.addItem("Outlines only", _OUTLINES)
        if 1 < sum(info.suspicious for info in classes) < len(classes):
            self.choice.addItem("Probability of suspicious tissue", _SUSPICION)
        for index, info in enumerate(classes):
            self.choice.addItem(f"Probability of {info.name}", index)
        self.choice.setCurrentText(before)

    def _compute(self) -> None:
        prediction, choice = self._learning.prediction.value, self.choice.currentData()
        if prediction is None:
            self._follower.cancel()
            self._publish(None)
        else:
            self._follower.request("Painting", lambda _: _render(prediction, choice), self._publish)

    def _publish(self, painted: _Painted | None) -> None:
        self._painted = painted
        self._learning.overlay.set(painted.picture if painted and self.shown.isChecked() else None)

    def _layer(self, picture: Bytes) -> Layer:
        return Layer(picture, opacity=self._learning.overlay_opacity.value)

    def _draw(self) -> None:
        picture, painted, pictures = self._learning.overlay.value, self._painted, self._pictures
        if picture is None or painted is None:
            self._banding.cancel()
            for pane, item in product((pictures.enface, pictures.bscan), _ITEMS):
                pane.put(item)
            # A hidden overlay must not pass for a clear scan.
            hidden = [("", "Overlay hidden. Press C.")] if painted else None
            pictures.main_pane.put(_CAVEATS, key=hidden, prediction=True)
            return
        key = painted.key if self._learning.overlay_opacity.value else None
        pane = pictures.main_pane
        pane.put(ITEM, self._layer(picture), key=key, prediction=True)
        pane.put(OUTLINES, marks=self._learning.areas.value, prediction=True)
        pane.put(_CAVEATS, key=_caveats(painted.prediction, pane) or None, prediction=True)
        self._draw_bscan()

    def _draw_bscan(self) -> None:
        pane, surface = self._pictures.bscan, self._selection.surface
        picture, prepared = self._learning.overlay.value, self._selection.prepared
        if picture is None or prepared is None or surface is None or (frame := pane.frame) is None:
            return
        if prepared.scan.kind is ScanKind.VOLUME and (y := frame.bscan) is not None:
            work = partial(
                _band, picture[y], surface[y], prepared.depth_px(_BAND_UM), frame.shape[0]
            )
            self._banding.request(
                "Painting the B-scan",
                lambda _: work(),
                lambda band: pane.put(ITEM, self._layer(band), prediction=True),
            )


def same_fit(first: Model | None, second: Model | None) -> bool:
    """Whether two models differ at most in their threshold and their card."""
    return bool(first and second and first.ensemble.members is second.ensemble.members)


class ThresholdSlider(QWidget):
    """Moves the threshold of the model in use along the steps whose cost was measured."""

    def __init__(self, selection: Selection, model: Value[Model | None]) -> None:
        super().__init__()
        self._selection, self._model = selection, model
        self._keeping = Follower(selection.jobs, for_scan=False, quiet=True)
        # The model as it was trained, whose figures come back with its threshold.
        self._trained: Model | None = None
        self._steps: list[float] = []
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setPageStep(1)
        self.cost = label("", "hint")
        self.cost.setFixedHeight(2 * self.fontMetrics().height() + 4)
        more, fewer = label("◂ Find more"), label("Fewer false alarms ▸")
        for end in (more, fewer):
            end.setWordWrap(False)
        stack(self, row(more, None, fewer), self.slider, self.cost).setSpacing(0)
        self.slider.valueChanged.connect(self._move)
        model.changed.connect(self._follow)

    def _follow(self) -> None:
        if (model := self._model.value) is None:
            return
        rule, trained = model.ensemble.rule, self._trained
        if not same_fit(model, trained) or model.card.figures is not None:
            self._trained = model
        if rule.threshold is None or not rule.costs:
            self.hide()
            return
        self._steps = sorted({rule.threshold, *(each.threshold for each in rule.costs)})
        self.slider.blockSignals(True)
        self.slider.setRange(0, len(self._steps) - 1)
        self.slider.setValue(self._steps.index(rule.threshold))
        self.slider.blockSignals(False)
        self.cost.setText(cost_text(model))
        self.setToolTip(
            tooltip(
                f"Threshold {rule.threshold:g}. Its cost was measured on training patients, each "
                "judged by a fit that had not seen them. New patients may do worse."
            )
        )
        self.show()

    def _move(self, place: int) -> None:
        if self._trained is not None and (study := self._selection.study) is not None:
            model = at_threshold(self._trained, self._steps[place])
            self._model.set(model)
            if not study.read_only:
                keep = partial(keep_threshold, study, model)
                self._keeping.request("Keeping the threshold", lambda _: keep(), lambda _: None)


_UPDATE, _WATCH = "findings", "watch"
_PROBLEMS_SHOWN = 5


class StudyFindings(QWidget):
    """Keeps ``learning.scores`` in step with the model, its threshold and the scans.

    The widget tells of the folder that is being watched, if any.
    """

    watching = Signal(bool)

    def __init__(self, selection: Selection, learning: Learning, desk: JobDesk) -> None:
        super().__init__()
        self._selection, self._learning, self._desk = selection, learning, desk
        self._model: Model | None = None
        self.watch: FolderWatch | None = None
        self._arrivals: dict[object, Arrival] = {}
        self._timer = QTimer(self)
        self._timer.setInterval(round(2000 * POLL_S))
        self._timer.timeout.connect(self._look)
        self.news, self.problems = label("", "hint"), label("", "warning")
        stack(self, self.news, self.problems)
        learning.model.changed.connect(self._take_model)
        learning.prediction.changed.connect(self._follow_prediction)
        selection.state_changed.connect(self._follow_state)
        selection.study_changed.connect(self.stop_watching)

    def _take_model(self) -> None:
        before, self._model = self._model, self._learning.model.value
        if not same_fit(before, self._model):
            self._learning.scores.set({})
        self._update()

    def _follow_state(self) -> None:
        state, model, scores = self._selection.state, self._model, self._learning.scores.value
        if model and not all(is_current(each, state, model) for each in scores.values()):
            self._update()

    def _follow_prediction(self) -> None:
        """A scan that had failed has been painted after all, as once its file is back."""
        scan = self._selection.scan
        finding = self._learning.scores.value.get(scan.id) if scan else None
        if finding and finding.problem and self._learning.prediction.value is not None:
            self._update(finding.scan_id)

    def _update(self, *again: int) -> None:
        self._desk.jobs.cancel_key(_UPDATE)
        study, model = self._selection.study, self._model
        if study is not None and model is not None:
            # A study that cannot be written to has its findings nowhere but here.
            ids = [*self._learning.scores.value] if study.read_only else again
            work = partial(update_findings, study, model, ids)
            self._desk.run("Updating the list", work, self._rank, key=_UPDATE, quiet=True)

    def _rank(self, findings: Findings) -> None:
        scores = {each.scan_id: each for each in findings.scans}
        if scores != self._learning.scores.value:
            self._learning.scores.set(scores)

    def predict_all(self) -> None:
        """Predict on every scan, and sort the worklist by suspicion."""
        study, model = self._selection.require_study(), self._learning.require_model()

        def done(findings: Findings) -> None:
            if same_fit(model, self._model):
                self._rank(findings)
                self._follow_state()
            self._desk.say("The list on the left now has the most suspicious scans first.")
            if problems := [each.problem for each in findings.scans if each.problem]:
                heading = f"{count(len(problems), 'scan')} could not be judged."
                dialogs.tell(self, "\n\n".join([heading, *problems[:_PROBLEMS_SHOWN]]))

        work = partial(predict_study, study, model)
        self._desk.run("Predicting on every scan", work, done, key="predict all")

    def start_watching(self) -> None:
        """Ask for a folder, and for what its files may leave unsaid."""
        study, scan = self._selection.require_study(), self._selection.scan
        title = "Choose the folder that scans arrive in, with a folder for each patient"
        if (folder := dialogs.open_folder(self, title)) is None:
            return
        choices = {"As each file says": ScanDescription()}
        answer: str | None = next(iter(choices))
        if scan is not None:
            choices[f"Like those of {scan.name}"] = scan.description
            question = "What are the new scans' axes, pixel size and intensity scale?"
            answer = dialogs.ask_choice(self, question, [*choices])
        if answer is not None:
            self.watch, self._arrivals = FolderWatch(study, folder, choices[answer]), {}
            self._timer.start()
            self._tell()
            self.watching.emit(True)

    def stop_watching(self) -> None:
        self.watch = None
        self._timer.stop()
        self._desk.jobs.cancel_key(_WATCH)
        self.hide()
        self.watching.emit(False)

    def _look(self) -> None:
        watch, model, jobs = self.watch, self._model, self._desk.jobs.running
        if watch is None or model is None or any(job.key == _WATCH for job in jobs):
            return

        def work(progress: Progress) -> None:
            for arrival in watch.look(model, progress):
                progress.on_partial(arrival)

        self._desk.run("Watching", work, on_partial=self._arrived, key=_WATCH, quiet=True)

    def _arrived(self, arrival: Arrival) -> None:
        self._arrivals[arrival.path] = arrival
        self._tell()
        self._update()
        if not self._selection.blind.value:
            self._desk.say(f"{arrival.patient}, {arrival.path.name}: {arrival.text}")

    def _tell(self) -> None:
        if self.watch is not None:
            failed = [each for each in self._arrivals.values() if each.problem]
            painted = count(len(self._arrivals) - len(failed), "new scan")
            self.news.setText(f"Watching {self.watch.folder.name}: {painted}.")
            names = [f"Not judged: {each.patient}/{each.path.name}" for each in failed]
            set_lines(self.problems, names[-_PROBLEMS_SHOWN:])
            self.problems.setToolTip(tooltip("\n\n".join(each.problem for each in failed[-20:])))
            self.show()
