"""The Train step's two sections that fill pages of their own: features, and further studies."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from qtpy.QtWidgets import QLineEdit, QPushButton, QWidget

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.progress import Progress
from napari_octclf.evaluation.comparison import Comparison
from napari_octclf.features.base import Extractor
from napari_octclf.gui import dialogs
from napari_octclf.gui.explore.page import FeaturePage
from napari_octclf.gui.layout import PageTabs
from napari_octclf.gui.session import Learning, Selection
from napari_octclf.gui.tasks import JobDesk
from napari_octclf.gui.train.hooks import Hooks, Kept, chosen, keep, use
from napari_octclf.gui.widgets import RecordForm, button, file_filter, label, row, stack
from napari_octclf.gui.workspace import PaneGroup, Workspace
from napari_octclf.methods.method import Method, Recipe
from napari_octclf.methods.model import MODEL_SUFFIX, Model, load_model
from napari_octclf.reports.plots import plot_comparison
from napari_octclf.workflows.compare import ComparisonRun, compare, compare_modalities
from napari_octclf.workflows.explore import explore, feature_table, region_pictures
from napari_octclf.workflows.external import NO_GAIN, Adaptation, adapt
from napari_octclf.workflows.region_checks import placed_region
from napari_octclf.workflows.reproduce import PAPERS, reproduce, variants
from napari_octclf.workflows.scale_study import kept_scale_study, scale_study

_UNLABELLED = "First label some regions, in the Label step."
_IN_FULL = "All five, with nothing shortened (hours)"


class _Section(QWidget):
    """Runs one job at a time, and shows what it finds on a page called ``title``."""

    title: str

    def __init__(
        self,
        selection: Selection,
        learning: Learning,
        desk: JobDesk,
        hooks: Hooks,
        pages: PageTabs,
        pictures: PaneGroup,
    ) -> None:
        super().__init__()
        self._selection, self._learning, self._desk = selection, learning, desk
        self._hooks, self._pages, self._pictures = hooks, pages, pictures
        self._busy = False
        self.page: FeaturePage | None = None
        self._about = label(role="hint")
        self._buttons = self._lay_out()
        selection.state_changed.connect(self._refresh)
        selection.study_changed.connect(self._forget)
        self._refresh()

    def _lay_out(self) -> Sequence[QPushButton]:
        """Add the controls, and return the buttons that need labels."""
        raise NotImplementedError

    def _hint(self) -> str:
        return ""

    def _run(
        self,
        title: str,
        recipes: Sequence[Recipe],
        work: Callable[[Progress], object],
        on_done: Callable[[Any], object],
    ) -> None:
        def start() -> None:
            self._set_busy(True)
            self._desk.run(title, work, on_done, on_end=lambda: self._set_busy(False))

        self._hooks.clear(recipes, start)

    def _open(self) -> FeaturePage:
        self.page = self.page or FeaturePage(self._selection, self._desk, self._pictures)
        self._pages.show_page(self.title, self.page)
        return self.page

    def _forget(self) -> None:
        if self.page is not None:
            self.page.deleteLater()
            self.page = None

    def _set_busy(self, busy: bool) -> None:
        self._busy = busy
        self._refresh()

    def _refresh(self) -> None:
        state = self._selection.state
        labelled = bool(state.regions) or any(s.diagnosis_id for s in state.specimens.values())
        for each in self._buttons:
            each.setEnabled(labelled and not self._busy)
        self._about.setText(self._hint() if labelled else _UNLABELLED)
        self._about.setVisible(bool(self._about.text()))


class FeatureSection(_Section):
    """Extracts the chosen method's features, with settings that start as that method's own."""

    title = "Features"

    def _lay_out(self) -> Sequence[QPushButton]:
        self._method = self._learning.method
        self.form: RecordForm[Extractor] = RecordForm(self._method.extractor)
        buttons = (
            button("Extract features", self.extract, tip="Fill a table, with plots and tests."),
            button(
                "Would coarser scans do?",
                self.study_scales,
                tip="Validate at each spacing at which specimens were scanned, or else with "
                "A-lines left out, and see which features change.",
            ),
        )
        look = button(
            "Look into the selected region",
            self.look,
            tip="Its binary patterns, wavelet bands and histogram of scattering. With no region "
            "selected, those of the whole scan.",
        )
        self.factors = QLineEdit()
        self.factors.setPlaceholderText("as scanned, or 2 3 4")
        coarser = row(label("Times coarser"), self.factors)
        self._layout = stack(self, self._about, self.form, *buttons, coarser, look)
        self._learning.recipe.changed.connect(self._follow_method)
        return buttons

    def _hint(self) -> str:
        return (
            f"Features are the numbers by which {self._method.name} describes tissue. Settings "
            "changed here do not change Validate or Train."
        )

    def extract(self) -> None:
        study, method = self._selection.require_study(), self._edited()
        groups = chosen(study).plan.groups

        def work(progress: Progress) -> object:
            table = feature_table(study, method, groups, progress.part(0, 0.85))
            return explore(table, progress.part(0.85, 1))

        recipes = [Recipe.of(method)]
        self._run("Extracting features", recipes, work, lambda r: self._open().show_features(r))

    def study_scales(self) -> None:
        study, method = self._selection.require_study(), self._edited()
        plan, labels_key = chosen(study).plan, study.state.labels_key
        try:
            factors = [float(each) for each in self.factors.text().split()]
        except ValueError as error:
            raise OctclfError("Give Times coarser as numbers with spaces, like 1.5 4.") from error

        def work(progress: Progress) -> object:
            kept = kept_scale_study(study, method, plan, factors)
            return kept or scale_study(study, method, plan, progress, factors=factors)

        self._run(
            "Trying coarser scans",
            [Recipe.of(method)],
            work,
            lambda result: self._open().show_scales(result, labels_key),
        )

    def look(self) -> None:
        selection, outline = self._selection, None
        scan, prepared = selection.require_scan(), selection.require_prepared()
        if selection.region.value is not None:
            placed = placed_region(selection.state, scan.id, selection.region.value)
            if placed.plane is not scan.kind.plane:
                raise OctclfError("That region lies on a B-scan. Select one that lies en face.")
            outline = placed.outline
        work = partial(region_pictures, prepared, outline)
        self._run(
            "Looking into the region",
            [],
            work,
            lambda found: self._open().show_region(replace(found, simulated=scan.simulated)),
        )

    def _edited(self) -> Method:
        extractor = self.form.value()
        if extractor == self._method.extractor:
            return self._method
        return self._method.but(extractor=extractor, name=f"{self._method.name}, other settings")

    def _follow_method(self) -> None:
        method = self._learning.method
        if method.extractor != self._method.extractor:
            old, self.form = self.form, RecordForm(method.extractor)
            self._layout.replaceWidget(old, self.form)
            old.hide()
            old.deleteLater()
        self._method = method
        self._refresh()


class FurtherStudies(_Section):
    """``use_model`` puts an adapted model to use."""

    title = "Papers and other sites"
    use_model: Callable[[Kept], None]

    def _lay_out(self) -> Sequence[QPushButton]:
        buttons = (
            button(
                "Repeat the papers…",
                self.repeat,
                tip="See how much each paper's own way of testing flatters its figure.",
            ),
            button(
                "Compare the paper's settings",
                self.sweep,
                tip="Of the chosen method: numbers of textons and neighbours, sets of features, "
                "classifiers, or VGG pretrained and from random weights.",
            ),
            button(
                "Compare modalities…",
                self.modalities,
                tip="The OCT alone, an aligned SHG or other image alone, and both together.",
            ),
            button(
                "Adapt a saved model…",
                self.adapt,
                tip="Teach another site's model with a few patients labelled here.",
            ),
        )
        stack(self, self._about, *buttons)
        return buttons

    def repeat(self) -> None:
        study = self._selection.require_study()
        question = "Which paper? The textons and the networks take some minutes."
        if answer := dialogs.ask_choice(self, question, ["All five", *PAPERS, _IN_FULL]):
            labels_key, papers = study.state.labels_key, [answer] * (answer in PAPERS)
            self._run(
                "Repeating the papers",
                [],
                partial(
                    reproduce, study, papers, chosen(study).plan.groups, full=answer == _IN_FULL
                ),
                lambda found: self._open().show_table("Papers", found.table(), labels_key),
            )

    def sweep(self) -> None:
        study, method = self._selection.require_study(), self._learning.method
        recipes, title = variants(method), f"Settings of {method.name}"
        work = partial(compare, study, recipes, chosen(study).plan)
        self._run("Comparing settings", recipes, work, partial(self._compared, title))

    def modalities(self) -> None:
        study = self._selection.require_study()
        question = "The name of each specimen's second image under Align, or its modality:"
        if (image := dialogs.ask_text(self, question, "SHG")) is not None:
            work = partial(compare_modalities, study, image, chosen(study).plan)
            self._run("Comparing modalities", [], work, partial(self._compared, "Modalities"))

    def adapt(self) -> None:
        study = self._selection.require_study()
        plan = chosen(study).plan.but(leave_out="patient")

        def take(kept: Kept) -> None:
            self.use_model(kept)
            self._desk.say("Predict now uses the adapted model. Save it under Train.")

        def done(found: Adaptation) -> None:
            self._show("Adapting", found.comparison, found.model.card.simulated)
            if not found.worse or dialogs.confirm(self, NO_GAIN, "Use the adapted model anyway"):
                self._run("Keeping the model", [], lambda _: keep(study, found.model), take)
            else:
                self._desk.say("The adapted model is not used.")

        def start(model: Model) -> None:
            work = partial(adapt, study, model, plan)
            self._run("Adapting the model", [model.recipe], work, done)

        filters = file_filter("Models", [MODEL_SUFFIX])
        if path := dialogs.open_file(self, "Choose a model to adapt", filters):
            self._desk.run("Opening the model", lambda _: load_model(path), start)

    def _compared(self, title: str, run: ComparisonRun) -> None:
        self._show(title, run.comparison, run.simulated)

    def _show(self, title: str, comparison: Comparison, simulated: bool) -> None:
        table, labels_key = comparison.table(), self._selection.state.labels_key
        table = replace(table, note=table.note + " These data are simulated." * simulated)
        draw = partial(plot_comparison, comparison=comparison)
        self._open().show_table(title, table, labels_key, draw)


def install(workspace: Workspace) -> None:
    session = workspace.session
    parts = (session, session.learning, workspace.desk, workspace.training)
    places = (workspace.pages, workspace.pictures)
    features, further = FeatureSection(*parts, *places), FurtherStudies(*parts, *places)
    further.use_model = partial(use, session.learning, workspace.desk)
    for order, section in enumerate((features, further), 50):
        workspace.steps.add("Train", section, section.title, folded=True, order=order)
