"""The Train step's buttons, the jobs that they start, and keeping their results current."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import shapely
from qtpy.QtCore import QObject, Qt
from qtpy.QtWidgets import QListWidget, QWidget

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.progress import Progress
from napari_octclf.core.records import content_key
from napari_octclf.evaluation.wording import count, headline
from napari_octclf.features.pretrained import PUBLISHED
from napari_octclf.gui import dialogs
from napari_octclf.gui.dialogs import guarded, reporting
from napari_octclf.gui.layout import PageTabs, Steps
from napari_octclf.gui.session import Learning, Selection
from napari_octclf.gui.tasks import JobDesk
from napari_octclf.gui.train.export import export_specimen_report, export_study_report
from napari_octclf.gui.train.hooks import Hooks, Kept, keep, use, with_figures
from napari_octclf.gui.train.results import (
    COMPARISON,
    CURVE,
    FIGURES,
    LUCK,
    STALE,
    ResultsPage,
    StoredResults,
    Validated,
    read_results,
)
from napari_octclf.gui.train.settings import CompareDialog, TrainSettings, missing
from napari_octclf.gui.widgets import button, column, file_filter, label, row, set_lines, stack
from napari_octclf.gui.workspace import PaneGroup, Workspace
from napari_octclf.methods.method import Recipe
from napari_octclf.methods.model import MODEL_SUFFIX, Model, load_model, save_model
from napari_octclf.reports.account import Names
from napari_octclf.reports.study import Mistake, called_regions, false_areas, missed_lesions
from napari_octclf.study.database import ResultEntry
from napari_octclf.study.state import State
from napari_octclf.study.study import Study
from napari_octclf.workflows.compare import compare, learning_curve, permutation_test
from napari_octclf.workflows.external import validate_saved
from napari_octclf.workflows.train import learnt_here, train
from napari_octclf.workflows.validate import validate

RESULTS = "Results"


class MistakeList(QWidget):
    """Choosing a row moves the panes to its region or point."""

    def __init__(self, pictures: PaneGroup) -> None:
        super().__init__()
        self._pictures = pictures
        self._mistakes: Sequence[Mistake] = ()
        self._heading = label(role="heading")
        self.list = QListWidget()
        self.list.setFixedHeight(110)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.currentRowChanged.connect(guarded(self, self._open))
        self.list.itemClicked.connect(guarded(self, self._open))
        buttons = row(button("Go to the next", self._next), button("Close this list", self.hide))
        stack(self, self._heading, self.list, buttons)

    def show_list(self, heading: str, mistakes: Sequence[Mistake], names: Names) -> None:
        """List some mistakes, and open the first."""
        self.list.setCurrentRow(-1)
        self.list.clear()
        self._mistakes = mistakes
        self._heading.setText(heading)
        self.list.addItems([f"{names.patient(each.patient_id)}: {each.text}" for each in mistakes])
        self.show()
        self.list.setCurrentRow(0)

    def _next(self) -> None:
        self.list.setCurrentRow((self.list.currentRow() + 1) % self.list.count())

    def _open(self) -> None:
        if self.list.currentRow() < 0:
            return
        mistake = self._mistakes[self.list.currentRow()]
        if mistake.region_id is not None:
            self._pictures.go_to_region(mistake.region_id, mistake.scan_id)
        else:
            self._pictures.go_to(mistake.scan_id, shapely.Point(mistake.point))


class ResultsKeeper(QObject):
    def __init__(
        self,
        selection: Selection,
        desk: JobDesk,
        steps: Steps,
        pages: PageTabs,
        pictures: PaneGroup,
        validate: Callable[[], None],
    ) -> None:
        super().__init__(steps)
        self._selection, self._desk, self._steps = selection, desk, steps
        self._pages, self._pictures = pages, pictures
        self._shown, self._cases_key = StoredResults(), ""
        self._drawn: StoredResults | None = None
        self.page = ResultsPage(self._selection.jobs, self.export, validate)
        self.regions = MistakeList(pictures)
        self._summary, self._warnings = label(), label(role="warning")
        self._summary.setToolTip("In brackets are 95% confidence intervals. The match is Dice.")
        self._brief = column(self._summary, self._warnings, button("Show the results", self.show))
        steps.add("Train", self.regions, order=31)
        steps.add("Train", self._brief, order=32)
        self.page.picked.connect(lambda entry: self.load(FIGURES, entry))
        self.page.cell_clicked.connect(self._open_cell)
        self.page.region_clicked.connect(self._open_left_out)
        self.page.missed_asked.connect(self._open_missed)
        self.page.false_asked.connect(self._open_false)
        self._selection.study_changed.connect(self._enter_study)
        self._selection.state_changed.connect(self._check_age)
        self._steps.step.changed.connect(self._check_age)
        self._enter_study()

    def load(self, tab: str | None = None, entry: ResultEntry | None = None) -> None:
        """Read the stored results. With a tab's title, show that tab afterwards."""
        study = self._selection.require_study()

        def loaded(found: tuple[tuple[str, str], StoredResults]) -> None:
            (labels_key, self._cases_key), shown = found
            self._take(shown, labels_key)
            if tab is not None and (self._steps.step.value == "Train" or self.page.isVisible()):
                self.show()
                self.page.show_tab(tab)
            elif tab is not None:
                self._desk.say("The results are ready in the Train step.")

        self._desk.run(
            "Working out the figures",
            lambda _: (_keys(study.state), read_results(study, entry)),
            loaded,
            key="read results" if tab is None else "show results",
            quiet=tab is None,
        )

    def show(self) -> None:
        self._pages.show_page(RESULTS, self.page)
        self._draw()
        self._check_age()

    def export(self) -> None:
        prevalence = self.page.prevalence.value() / 100
        study = self._selection.require_study()
        export_study_report(self._desk, study, self._validated().validation, prevalence)

    def _validated(self) -> Validated:
        if self._shown.validated is None:
            raise OctclfError("There is nothing to report yet. Press Validate in the Train step.")
        return self._shown.validated

    def _enter_study(self) -> None:
        self.regions.hide()
        self._take(StoredResults(), "")
        if self._selection.study is not None:
            self.load()

    def _take(self, shown: StoredResults, labels_key: str) -> None:
        if shown.history != self._shown.history:
            self.regions.hide()
        self._shown = shown
        self._brief.setVisible(shown != StoredResults())
        if self._pages.indexOf(self.page) >= 0:
            self._draw()
        self._mark(labels_key)
        self._check_age()

    def _draw(self) -> None:
        """Fill the page only once it is wanted, so that opening a study draws no plots."""
        if self._drawn is not self._shown:
            self._drawn = self._shown
            self.page.show_results(self._shown)

    def _check_age(self) -> None:
        # The keys cover every region, so they are taken only while results can be seen.
        wanted = self._steps.step.value == "Train" or self._pages.indexOf(self.page) >= 0
        if wanted and self._shown != StoredResults():
            state = self._selection.require_study().state
            self._desk.run(
                "Checking the results", lambda _: _keys(state), self._follow, key="age", quiet=True
            )

    def _follow(self, keys: tuple[str, str]) -> None:
        self._mark(keys[0])
        if keys[1] != self._cases_key and (found := self._shown.validated):
            self.load(entry=None if found.entry == self._shown.history[0] else found.entry)

    def _mark(self, labels_key: str) -> None:
        self.page.mark_stale(labels_key)
        lines, warnings = list[str](), list[str]()
        if (found := self._shown.validated) and found.entry.labels_key != labels_key:
            warnings = [f"{STALE} Validate again."]
        elif found:
            noun = "simulated patient" if found.validation.simulated else "patient"
            lines = [f"{found.entry.title}, tested on {count(found.figures.n_patients, noun)}:"]
            lines += [f"{name}: {value}" for name, value in headline(found.figures).items()]
            if factors := [each.factor.lower() for each in found.shortcuts if each.warning]:
                warnings.append(f"The diagnosis goes with {', '.join(factors)}. See Checks.")
            if left_out := found.validation.left_out:
                warnings.append(f"Left out: {count(len(left_out), 'region')}. See Checks.")
        set_lines(self._summary, lines)
        set_lines(self._warnings, warnings)

    def _list(self, found: Sequence[Mistake], noun: str, more: str = "") -> None:
        if not (found := [each for each in found if each.scan_id in self._selection.state.scans]):
            self._desk.say(f"There is no {noun}{more}.")
            return
        self._steps.step.set("Train")
        self.regions.show_list(count(len(found), noun) + more, found, Names(self._selection.state))
        self._steps.reveal(self.regions)

    def _open_missed(self) -> None:
        self._list(missed_lesions(self._validated().validation), "missed lesion")

    def _open_false(self) -> None:
        self._list(false_areas(self._validated().validation), "false area")

    def _open_cell(self, true: int, called: int) -> None:
        validation = self._validated().validation
        names = [each.name for each in validation.classes]
        cell = f" labelled {names[true]} and called {names[called]}"
        self._list(called_regions(validation, (true, called)), "region", cell)

    def _open_left_out(self, index: int) -> None:
        region = self._validated().validation.left_out[index]
        self._pictures.go_to_region(region.region_id, region.scan_id)


def _keys(state: State) -> tuple[str, str]:
    """Return the key of the labels, and one of the case records that groups and checks read."""
    records = (state.patients, state.specimens, state.scans)
    return state.labels_key, content_key([list(each.values()) for each in records])


_MODEL_FILES = file_filter("Models", [MODEL_SUFFIX])


class TrainStep(QObject):
    def __init__(
        self,
        selection: Selection,
        learning: Learning,
        desk: JobDesk,
        training: Hooks,
        steps: Steps,
        pages: PageTabs,
        pictures: PaneGroup,
        settings: TrainSettings,
    ) -> None:
        super().__init__(steps)
        self._selection, self._learning = selection, learning
        self._desk, self._hooks = desk, training
        self.settings = settings
        self.findings = ResultsKeeper(selection, desk, steps, pages, pictures, self.validate)
        self._hint, self._model = label(role="hint"), label(role="hint")
        self._save = button("Save the model…", self.save)
        self._starters = [
            button(
                "Validate",
                self.validate,
                primary=True,
                tip="See how it does on patients that it has not learnt from (cross-validation).",
            ),
            button("Train", self.train, tip="Make a model from all that is labelled."),
            button("Compare methods…", self.compare),
            button("Would more patients help?", self.curve, tip="Draw a learning curve."),
            button("Could it be luck?", self.luck, tip="A permutation test of shuffled labels."),
            button("Test a saved model…", self.test_saved, tip="On this study's labelled regions."),
        ]
        validating, fitting, *others = self._starters
        add = partial(steps.add, "Train")
        add(column(validating, self._hint), order=30)
        add(column(row(fitting, self._save), self._model), order=40)
        add(column(*others), "More checks", folded=True, order=45)
        self._hooks.train_asked.connect(self._train_on_request)
        self._selection.state_changed.connect(self._refresh)
        self._learning.model.changed.connect(self._refresh)
        self._refresh()

    def validate(self) -> None:
        study, choices = self._study_for_results(), self.settings.value()
        model = self._learning.model.value

        def work(progress: Progress) -> Kept | None:
            found = validate(study, choices.recipe, choices.plan, progress)
            return None if model is None else with_figures(study, model, choices, found)

        def done(rated: Kept | None) -> None:
            if rated is not None and self._learning.model.value is model:
                use(self._learning, self._desk, rated)
            self.findings.load(FIGURES)

        self._run("Validating", [choices.recipe], work, done)

    def curve(self) -> None:
        study, choices = self._study_for_results(), self.settings.value()
        work = partial(learning_curve, study, choices.recipe, choices.plan)
        title = "Drawing the learning curve"
        self._run(title, [choices.recipe], work, lambda _: self.findings.load(CURVE))

    def luck(self) -> None:
        study, choices = self._study_for_results(), self.settings.value()
        question = "How often to shuffle the labels? Each time takes as long as a validation."
        if answer := dialogs.ask_choice(self._desk.window, question, ["19", "99", "999"]):
            work = partial(
                permutation_test, study, choices.recipe, choices.plan, shuffles=int(answer)
            )
            self._run(
                "Testing for luck", [choices.recipe], work, lambda _: self.findings.load(LUCK)
            )

    def compare(self) -> None:
        study, choices = self._study_for_results(), self.settings.value()

        def start(recipes: list[Recipe]) -> None:
            work = partial(compare, study, recipes, choices.plan)
            self._run("Comparing methods", recipes, work, lambda _: self.findings.load(COMPARISON))

        CompareDialog(self._desk.window, choices.recipe, start).open()

    def test_saved(self) -> None:
        study, plan = self._study_for_results(), self.settings.value().plan

        def start(model: Model) -> None:
            methods = tuple(member.pipeline.method for member in model.ensemble.members)
            self._run(
                "Testing the saved model",
                [Recipe(name=model.card.name, methods=methods)],
                partial(validate_saved, study, model, plan),
                lambda _: self.findings.load(FIGURES),
            )

        if path := dialogs.open_file(self._desk.window, "Choose a model to test", _MODEL_FILES):
            self._desk.run("Opening the model", lambda _: load_model(path), start)

    def train(self, then: Callable[[], object] = lambda: None) -> None:
        study, choices = self._selection.require_study(), self.settings.value()

        def work(progress: Progress) -> Kept:
            model = train(study, choices.recipe, choices.plan, progress)
            progress.check()
            return keep(study, model, choices)

        def trained(kept: Kept) -> None:
            use(self._learning, self._desk, kept)
            then()

        self._run("Training", [choices.recipe], work, trained)

    def _train_on_request(self, then: Callable[[], object]) -> None:
        with reporting(self._desk.window):
            self.train(then)

    def save(self) -> None:
        model, name = self._learning.require_model(), self._selection.require_study().name
        self._desk.save_as(
            "the model", name + MODEL_SUFFIX, lambda path, _: save_model(model, path)
        )

    def _study_for_results(self) -> Study:
        """Return the study, or refuse before the work if its results could not be kept."""
        if (study := self._selection.require_study()).read_only:
            raise OctclfError(
                "The study's folder is read-only, so results cannot be kept. "
                "Copy it to a place where you may write, and open the copy."
            )
        return study

    def _run(
        self,
        title: str,
        recipes: Sequence[Recipe],
        work: Callable[[Progress], object],
        on_done: Callable[[Any], object],
    ) -> None:
        """Start a job once the other parts of the window have agreed to its recipes."""
        if lacking := next(filter(None, map(missing, recipes)), None):
            raise OctclfError(lacking)
        if self._hooks.busy:
            raise OctclfError("A validation or training is under way. Wait for it, or cancel it.")

        def start() -> None:
            self._set_busy(True)
            self._desk.run(
                title,
                work,
                on_done,
                on_partial=self._hooks.partial.emit,
                on_end=lambda: self._set_busy(False),
            )

        self._hooks.clear(recipes, start)

    def _set_busy(self, busy: bool) -> None:
        self._hooks.busy = busy
        self._refresh()
        (self._hooks.started if busy else self._hooks.ended).emit()

    def _refresh(self) -> None:
        state, model = self._selection.state, self._learning.model.value
        used = {region.class_id for region in state.regions.values()}
        used |= {each.diagnosis_id for each in state.specimens.values() if each.diagnosis_id}
        n_classes = sum(tissue.id in used for tissue in state.diagnoses)
        for starter in self._starters:
            starter.setEnabled(not self._hooks.busy and n_classes >= 2)
        # A second study may hold one class only, and still test a saved model.
        self._starters[-1].setEnabled(not self._hooks.busy and n_classes >= 1)
        self._hint.setText(
            "First label regions of two classes in the Label step, or give specimens diagnoses."
        )
        self._hint.setVisible(n_classes < 2)
        self._save.setEnabled(model is not None)
        self._model.setText(_about(model, state))


def _about(model: Model | None, state: State) -> str:
    if model is None:
        return "Train makes the model that Predict uses."
    names = ", ".join(info.name for info in model.classes)
    checked = "" if model.card.figures else " It has not been validated."
    needs = [
        f"Any computer that predicts with it needs the weights of {PUBLISHED[name].title}."
        for name in model.recipe.backbones
    ]
    name = model.card.name + ", trained on another study," * (not learnt_here(model, state))
    return " ".join([f"{name} is ready for Predict: {names}.{checked}", *needs, *model.notes[:2]])


def install(workspace: Workspace) -> Iterator[None]:
    """Add the Train step's sections and the menu entries for reports, with pauses for the mouse."""
    session, desk, add = workspace.session, workspace.desk, workspace.menu_bar.add_action
    places = (workspace.steps, workspace.pages, workspace.pictures)
    settings = TrainSettings(session, session.learning.recipe, workspace.steps)
    yield
    step = TrainStep(session, session.learning, desk, workspace.training, *places, settings)
    yield
    workspace.pages.prepare(step.findings.page)
    add("Study", "Export the study report and tables…", step.findings.export)
    report = partial(export_specimen_report, session, session.learning, desk)
    add("Study", "Export the specimen report…", report)
