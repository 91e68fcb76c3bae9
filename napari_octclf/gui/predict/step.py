"""The Predict step: which model, running it, what it found, and saving that."""

from collections.abc import Callable
from functools import partial

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QWidget

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.progress import Progress
from napari_octclf.evaluation.wording import count
from napari_octclf.gui import dialogs
from napari_octclf.gui.predict.areas import AreaList
from napari_octclf.gui.predict.overlay import (
    OverlayControls,
    StudyFindings,
    ThresholdSlider,
    same_fit,
)
from napari_octclf.gui.session import Learning, Selection, Value
from napari_octclf.gui.tasks import Follower, JobDesk
from napari_octclf.gui.train.export import export_specimen_report
from napari_octclf.gui.train.hooks import Hooks, keep, use
from napari_octclf.gui.widgets import button, column, file_filter, label, set_lines, stack
from napari_octclf.gui.workspace import Workspace
from napari_octclf.methods.model import MODEL_SUFFIX, Model, load_model
from napari_octclf.methods.prediction import Prediction
from napari_octclf.reports.overlays import slide_alignments, write_ome_tiff, write_qupath
from napari_octclf.study.state import State
from napari_octclf.study.study import MODELS
from napari_octclf.workflows.areas import MarkedArea, conclusion, no_call_areas, rank_areas
from napari_octclf.workflows.predict import (
    LOCKED,
    SEEN_IN_TRAINING,
    at_threshold,
    kept_threshold,
    performance,
    predict_scan,
    stored_prediction,
)
from napari_octclf.workflows.train import kept_model, learnt_here

# A prediction, its areas and its conclusion.
Ranked = tuple[Prediction, list[MarkedArea], str]
_JOB = "prediction"


def _ranked(prediction: Prediction | None) -> Ranked | None:
    if prediction is None:
        return None
    return prediction, [*rank_areas(prediction), *no_call_areas(prediction)], conclusion(prediction)


def _reason_to_retrain(model: Model, state: State) -> str:
    if model.profile.literal:
        return (
            "This model is from an earlier version. It keeps its calls, but empty space and glare "
            "can change them. Train it again to be rid of that."
        )
    changed = learnt_here(model, state) and model.card.labels_key != state.labels_key
    return "Labels have changed since it was trained." * changed


class ModelSummary(QWidget):
    """Says what the model in use is and how well it does, and offers to train it again."""

    def __init__(
        self,
        selection: Selection,
        model: Value[Model | None],
        step: Value[str],
        train: Callable[[], None],
    ) -> None:
        super().__init__()
        self._selection, self._model, self._step = selection, model, step
        self.about, self.reason = label(), label("", "warning")
        self.again = button("Train again and predict", train)
        stack(self, self.about, self.reason, self.again)
        for signal in (model.changed, step.changed, selection.state_changed):
            signal.connect(self._describe)

    def _describe(self) -> None:
        if self._step.value != "Predict":
            return
        model, state, reason, foreign = self._model.value, self._selection.state, "", False
        text = "There is no model yet. This trains one on what has been labelled."
        if model is not None:
            card, reason = model.card, _reason_to_retrain(model, state)
            foreign = not learnt_here(model, state)
            scans = count(len(card.scan_tokens), "simulated scan" if card.simulated else "scan")
            scans += " of another study" * foreign
            text = " ".join([f"Model: {card.name}, trained on {scans}.", *performance(model)])
        self.about.setText(text)
        set_lines(self.reason, [reason] * bool(reason))
        self.again.setText("Train again and predict" if reason else "Train on this study instead")
        self.again.setVisible(bool(reason or (foreign and state.regions)))


class PredictControls(QWidget):
    """Keeps ``learning.prediction`` true of the model, its threshold and the chosen scan.

    ``finished`` says whether a whole prediction is on show, as opposed to none or part of one.
    ``listed`` carries its areas. ``result`` and ``notes`` are for the step to place.
    """

    finished = Signal(bool)
    listed = Signal(list)

    def __init__(
        self,
        selection: Selection,
        learning: Learning,
        desk: JobDesk,
        training: Hooks,
    ) -> None:
        super().__init__()
        self._selection, self._learning = selection, learning
        self._desk, self._training = desk, training
        self._follower = Follower(desk.jobs, quiet=True)
        self._model: Model | None = None
        self._whole: Prediction | None = None
        self._subject: object = None
        self.go = button("Train and predict", self.predict, primary=True)
        self.locked = label(LOCKED, "hint")
        self._found, self._not_judged = label("", "heading"), label("", "warning")
        self.result, self.notes = column(self._found, self._not_judged), label("", "warning")
        stack(self, self.go, self.locked)
        selection.study_changed.connect(self._load_kept)
        learning.model.changed.connect(self._take_model)
        selection.prepared_changed.connect(self._recall)
        selection.state_changed.connect(self._follow_state)
        learning.scores.changed.connect(self._take_scores)

    def _load_kept(self) -> None:
        if (study := self._selection.study) is None or not (study.folder / MODELS).is_dir():
            return

        def work(_: Progress) -> tuple[Model | None, float | None]:
            model = kept_model(study)
            return model, None if model is None else kept_threshold(study, model)

        def done(kept: tuple[Model | None, float | None]) -> None:
            if (model := kept[0]) is not None:
                # The slider must meet the model as it was trained, to be able to return to it.
                self._learning.model.set(model)
                self._learning.model.set(at_threshold(model, kept[1]))

        def failed(error: Exception) -> None:
            if isinstance(error, OctclfError):
                error = OctclfError(f"The study is open, but without its model. {error}")
            self._desk.report(error)

        self._desk.run("Loading the model", work, done, on_error=failed, quiet=True)

    def _take_model(self) -> None:
        before, self._model = self._model, self._learning.model.value
        self.go.setText("Train and predict" if self._model is None else "Predict on this scan")
        if same_fit(before, self._model):
            self._follow_threshold()
        else:
            self._recall()

    def _follow_threshold(self) -> None:
        if self._model is not None and self._whole is not None:
            move = partial(self._whole.with_threshold, self._model.ensemble.rule.threshold)
            self._follower.request("Recolouring", lambda _: _ranked(move()), self._show)

    def _subject_now(self) -> tuple[str, bool] | None:
        state, scan = self._selection.state, self._selection.scan
        known = scan is not None and scan.id in state.scans
        return (state.scan_key(scan), state.patient_of(scan).locked) if scan and known else None

    def _follow_state(self) -> None:
        """An Exclude region or a lock ends the prediction on show."""
        if self._subject_now() != self._subject:
            self._recall()

    def _take_scores(self) -> None:
        scan, jobs = self._selection.scan, self._desk.jobs.running
        idle = self._whole is None and not any(j.key == _JOB and not j.quiet for j in jobs)
        if idle and scan is not None and scan.id in self._learning.scores.value:
            self._recall()

    def _recall(self) -> None:
        """Show what this model has already said about the scan as it now is."""
        study, scan, model = self._selection.study, self._selection.scan, self._model
        self._desk.jobs.cancel_key(_JOB)
        self._subject = self._subject_now()
        self._show(None)
        if study is None or scan is None or model is None or self._selection.prepared is None:
            return

        def work(_: Progress) -> Ranked | None:
            return _ranked(stored_prediction(study, model, scan.id))

        self._desk.run("Loading", work, self._take, key=_JOB, for_scan=True, quiet=True)

    def _take(self, result: Ranked | None) -> None:
        """Show a result, and catch up with a slider that was moved while it was made."""
        self._show(result)
        if (
            result
            and self._model
            and result[0].rule.threshold != self._model.ensemble.rule.threshold
        ):
            self._follow_threshold()

    def _show(self, result: Ranked | None) -> None:
        prediction, areas, said = result or (None, [], "")
        if prediction is None:
            self._follower.cancel()
        self._whole = prediction
        self._learning.prediction.set(prediction)
        self.listed.emit(areas)
        self.finished.emit(prediction is not None)
        locked = bool((subject := self._subject_now()) and subject[1])
        self.setVisible(prediction is None)
        self.go.setVisible(not locked)
        self.locked.setVisible(locked)
        withheld = bool(prediction and prediction.not_judged)
        set_lines(self._found, [said] * (not withheld))
        set_lines(self._not_judged, [said] * withheld)
        notes = [*[SEEN_IN_TRAINING] * prediction.seen, *prediction.notes] if prediction else []
        set_lines(self.notes, notes)

    def with_model(self, then: Callable[[], None]) -> None:
        """Go on once there is a model whose pretrained weights, if it needs any, are here."""
        if self._model is None:
            self._training.train_asked.emit(then)
        else:
            self._training.clear([self._model.recipe], then)

    def predict(self) -> None:
        self._selection.require_scan()
        if self._model is None:
            self.train_again()
        else:
            self.with_model(self._predict)

    def train_again(self) -> None:
        self._training.train_asked.emit(self._predict)

    def _predict(self) -> None:
        study, scan = self._selection.require_study(), self._selection.require_scan()
        model, prepared = self._learning.require_model(), self._selection.prepared

        def work(progress: Progress) -> Ranked | None:
            return _ranked(
                predict_scan(study, model, scan.id, progress, prepared=prepared, early=True)
            )

        def ended() -> None:
            self.go.setEnabled(True)
            # A half-painted overlay must not pass for the result of a cancelled or failed job.
            if self._whole is None and not any(job.key == _JOB for job in self._desk.jobs.running):
                self._show(None)

        self._show(None)
        self.go.setEnabled(False)
        self._desk.run(
            "Predicting",
            work,
            self._take,
            on_partial=self._learning.prediction.set,
            on_end=ended,
            key=_JOB,
            for_scan=True,
        )


def _open_model(selection: Selection, learning: Learning, desk: JobDesk) -> None:
    """Use a model file, and keep a copy in the study."""
    study, filters = selection.require_study(), file_filter("Models", [MODEL_SUFFIX])
    if path := dialogs.open_file(desk.window, "Use a saved model", filters):
        done = partial(use, learning, desk)
        desk.run("Loading the model", lambda _: keep(study, load_model(path)), done)


def _save_qupath(selection: Selection, learning: Learning, desk: JobDesk) -> None:
    state, prediction = selection.state, learning.require_prediction()
    found = slide_alignments(state, selection.require_scan().id, prediction)
    slides = {f"{n}. {state.slides[a.slide_id].name}": a for n, a in enumerate(found, 1)}
    if not slides:
        raise OctclfError(
            "QuPath needs slide pixels, and this scan has no aligned slide. "
            "Align one in the Align step, or export an OME-TIFF."
        )
    names = [*slides]
    if (
        name := dialogs.ask_choice(desk.window, "For which slide?", names)
        if names[1:]
        else names[0]
    ):
        write = partial(write_qupath, prediction=prediction, alignment=slides[name])
        desk.save_as("the prediction", "Prediction.geojson", lambda path, _: write(path))


def _save_ome_tiff(learning: Learning, desk: JobDesk) -> None:
    write = partial(write_ome_tiff, prediction=learning.require_prediction())
    desk.save_as("the prediction", "Prediction.ome.tif", lambda path, _: write(path))


def install(workspace: Workspace) -> None:
    """Add the step's sections, and its keys."""
    session, desk, pictures = workspace.session, workspace.desk, workspace.pictures
    learning, add = session.learning, partial(workspace.steps.add, "Predict")
    areas = AreaList(session, learning, pictures, desk)
    # The overlay's choices must follow a new model before a prediction is recalled for it.
    overlay = OverlayControls(session, learning, pictures)
    slider = ThresholdSlider(session, learning.model)
    controls = PredictControls(session, learning, desk, workspace.training)
    findings = StudyFindings(session, learning, desk)
    exports = column(
        button(
            "Specimen report…",
            partial(export_specimen_report, session, learning, desk),
            tip="HTML or PDF.",
        ),
        button(
            "GeoJSON for QuPath…",
            partial(_save_qupath, session, learning, desk),
            tip="In slide pixels.",
        ),
        button("OME-TIFF…", partial(_save_ome_tiff, learning, desk), tip="Probabilities, calls."),
    )
    add(areas.back, order=0).hide()
    add(controls, order=10)
    listing = add(areas, "Where to look", order=30)
    # What changes height with the threshold comes after the slider, which so stays in the hand.
    for section in (
        add(column(slider, overlay, controls.result), order=20),
        add(exports, "Export", folded=True, order=40),
    ):
        controls.finished.connect(section.setVisible)
        section.hide()
    add(controls.notes, order=32).hide()
    listing.hide()
    controls.listed.connect(areas.show_areas)
    controls.listed.connect(lambda found: listing.setVisible(bool(found)))
    add(ModelSummary(session, learning.model, session.step, controls.train_again), order=42)

    def toggle_watch() -> None:
        if findings.watch is None:
            controls.with_model(findings.start_watching)
        else:
            findings.stop_watching()

    watch = button("Watch a folder…", toggle_watch, tip="Adds and paints scans as they arrive.")
    findings.watching.connect(
        lambda on: watch.setText("Stop watching" if on else "Watch a folder…")
    )
    every = partial(controls.with_model, findings.predict_all)
    more = column(
        button("Predict on every scan", every, tip="Sorts the list by suspicion."),
        watch,
        button("Use a saved model…", partial(_open_model, session, learning, desk)),
    )
    add(more, order=45)
    workspace.side.addWidget(findings)
    findings.hide()

    def go(by: int) -> None:
        if areas.table.rows:
            session.step.set("Predict")
            areas.step(by)

    action = workspace.menu_bar.add_action
    action("View", "Next area to look at", partial(go, 1), "N")
    action("View", "Previous area to look at", partial(go, -1), "Shift+N")
    action("View", "Hide or show the overlay", overlay.shown.toggle, "C")
