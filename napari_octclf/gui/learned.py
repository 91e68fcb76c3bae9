"""The window's parts for learnt features: pretrained weights, loss curves and a model's insides."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import platformdirs
from qtpy.QtCore import QTimer, Signal
from qtpy.QtWidgets import QWidget

from napari_octclf.classifiers.base import Loss
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.progress import Progress
from napari_octclf.evaluation.heldout import ClassInfo
from napari_octclf.evaluation.wording import count
from napari_octclf.features import pretrained
from napari_octclf.features.pretrained import PUBLISHED, Backbone
from napari_octclf.gui import dialogs
from napari_octclf.gui.panes.canvas import Layer, Point
from napari_octclf.gui.panes.marks import ColourBar
from napari_octclf.gui.panes.pane import Pane, Tool
from napari_octclf.gui.plots import PlotCanvas
from napari_octclf.gui.session import Learning, Selection, Value
from napari_octclf.gui.tasks import Job, JobDesk, Jobs
from napari_octclf.gui.train.hooks import Hooks
from napari_octclf.gui.widgets import button, combo_box, label, row, set_lines, stack, swatch
from napari_octclf.gui.workspace import PaneGroup, Workspace
from napari_octclf.methods.method import Recipe
from napari_octclf.methods.presets import FOR_AUTO
from napari_octclf.reports import plots
from napari_octclf.reports.plots import plot_depth_scores, plot_losses
from napari_octclf.workflows.explain import (
    Explanation,
    TextonMap,
    explain,
    texton_map,
    why_not_explained,
)

_AUTO_GAINS = "On outlined B-scans, or if each scan has one label, Recommended does better with"
DOWNLOAD, FROM_FOLDER = "Download them", "Take them from a folder"


def _declined() -> Path:
    return platformdirs.user_config_path("octclf") / "declined-weights"


def _missing(backbones: list[Backbone]) -> list[Backbone]:
    return [name for name in backbones if not pretrained.weights_present(name)]


def _about(backbones: list[Backbone]) -> str:
    files = [PUBLISHED[name] for name in backbones]
    return (
        f"{'networks that have' if files[1:] else 'a network that has'} learnt from photographs "
        f"({' and '.join(each.title for each in files)}, "
        f"{sum(each.megabytes for each in files)} MB from huggingface.co). "
        "No scan leaves this computer."
    )


class WeightsOffer(QWidget):
    """Offers the weights that the chosen method lacks, and asks before a run that needs them."""

    def __init__(
        self, selection: Selection, recipe: Value[Recipe | None], desk: JobDesk, hooks: Hooks
    ) -> None:
        super().__init__()
        self._selection, self._recipe, self._desk = selection, recipe, desk
        self._offered: list[Backbone] = []
        self._text = label(role="hint")
        self._decline = button("No thanks", self._never_again)
        download = button("Download", lambda: self._download(self._offered))
        folder = button("From a folder…", self._take_folder, tip="For a computer that is offline.")
        stack(self, self._text, row(download, folder, self._decline))
        recipe.changed.connect(self._look)
        hooks.checks.append(self._check)
        desk.add_remedy(
            pretrained.WeightsMissingError, "Get them…", lambda error: self._ask([error.backbone])
        )

    def _look(self) -> None:
        recipe = self._recipe.value if self._selection.study else None
        optional = recipe is not None and not recipe.methods
        wanted = [] if recipe is None else recipe.backbones
        if optional and not _declined().exists():
            wanted = [*FOR_AUTO]

        def show(missing: list[Backbone]) -> None:
            if missing:
                self._offered = missing
                start = _AUTO_GAINS if optional else "This method needs"
                self._text.setText(f"{start} {_about(missing)}")
                self._decline.setVisible(optional)
            self.setVisible(bool(missing))

        self._desk.run(
            "Looking for the network", lambda _: _missing(wanted), show, key="weights", quiet=True
        )

    def _never_again(self) -> None:
        self.hide()
        # If this cannot be noted, the offer is merely made again.
        with suppress(OSError):
            _declined().parent.mkdir(parents=True, exist_ok=True)
            _declined().touch()

    def _check(self, recipe: Recipe, go: Callable[[], object]) -> None:
        def decide(missing: list[Backbone]) -> None:
            if missing:
                self._ask(missing, lambda: self._check(recipe, go))
            else:
                go()

        if needed := recipe.backbones:
            self._desk.run("Looking for the network", lambda _: _missing(needed), decide)
        else:
            go()

    def _ask(self, missing: list[Backbone], then: Callable[[], object] = lambda: None) -> None:
        question = f"This needs {_about(missing)}".replace(". No", ".\nNo")
        choice = dialogs.ask_choice(self, question, [DOWNLOAD, FROM_FOLDER])
        if choice == DOWNLOAD:
            self._download(missing, then)
        elif choice == FROM_FOLDER:
            self._take_folder(then)

    def _download(self, missing: list[Backbone], then: Callable[[], object] = lambda: None) -> None:
        def download(progress: Progress) -> list[Backbone]:
            failures = []
            for backbone, step in progress.steps(missing):
                try:
                    pretrained.download(backbone, step)
                except OctclfError as error:
                    failures.append(str(error))
            if failures:
                raise OctclfError("\n\n".join(failures))
            return missing

        self._get(download, then)

    def _take_folder(self, then: Callable[[], object] = lambda: None) -> None:
        folder = dialogs.open_folder(self, "The folder with model.safetensors")
        if folder is not None:
            self._get(lambda _: pretrained.use_folder(folder), then)

    def _get(self, work: Callable[[Progress], list[Backbone]], then: Callable[[], object]) -> None:
        def done(found: list[Backbone]) -> None:
            titles = " and ".join(PUBLISHED[name].title for name in found)
            self._desk.say(f"This computer now has {titles}.")
            self._look()
            then()

        self._desk.run("Getting the network", work, done, key="get weights")


_REDRAW_MS = 1000
# More curves than this are slow to draw and say nothing new.
_RUNS_SHOWN = 6


def time_left(seconds: float) -> str:
    """Say a time no more exactly than it is known."""
    if seconds < 55:
        return f"About {max(round(seconds, -1), 10):.0f} seconds left"
    if seconds < 5400:
        return f"About {count(round(seconds / 60), 'minute')} left"
    return f"About {seconds / 3600:.1f} hours left"


class LossCurves(QWidget):
    """Appears with a job's first loss. Validation trains one network for each fold."""

    def __init__(self, jobs: Jobs, hooks: Hooks) -> None:
        super().__init__()
        self._jobs = jobs
        self._runs: dict[str, list[Loss]] = {}
        self._earlier: list[Job] = []
        self._job: Job | None = None
        # The time and the job's fraction at the first loss: what came before went at another pace.
        self._start = (0.0, 0.0)
        self._text, self.plot = label(role="hint"), PlotCanvas(self._jobs, 170)
        stack(self, self._text, self.plot)
        self._timer = QTimer(self)
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self._draw)
        hooks.started.connect(self.forget)
        hooks.partial.connect(self._take)
        hooks.ended.connect(self._draw)

    def forget(self) -> None:
        self._runs, self._earlier = {}, list(self._jobs.running)
        self.hide()

    def _take(self, loss: object) -> None:
        if not isinstance(loss, Loss):
            return
        if not self._runs:
            self._job = next((job for job in self._jobs.running if job not in self._earlier), None)
            self._start = (time.monotonic(), self._job.fraction if self._job else 0.0)
        self._runs.setdefault(loss.run, []).append(loss)
        if not self._timer.isActive():
            self._timer.start(0 if self.isHidden() else _REDRAW_MS)

    def _draw(self) -> None:
        if not self._runs:
            return

        runs = [list(run) for run in self._runs.values()]
        self.plot.plot(lambda figure: plot_losses(figure, runs[-_RUNS_SHOWN:]))
        self._text.setText(f"Network {len(runs)}, round {runs[-1][-1].epoch}. {self._outlook()}")
        self.show()

    def _outlook(self) -> str:
        job, (started, fraction) = self._job, self._start
        if job is None or job not in self._jobs.running:
            return "Training has ended."
        if job.fraction < fraction + 0.01:
            return "Working out the time left…"
        pace = (time.monotonic() - started) / (job.fraction - fraction)
        return f"{time_left(pace * (1 - job.fraction))}."


ITEM = "insight"
_COLORMAP = "coolwarm"
_ROW_PX = 62


class _Asker(Tool):
    hint = "Click the tissue to see what drove the call there."

    def __init__(self, pictures: PaneGroup, explain: Callable[[Point], None]) -> None:
        self._pictures, self._explain = pictures, explain

    def click(self, pane: Pane, point: Point) -> None:
        if pane is self._pictures.main_pane:
            self._explain(point)


class Insight(QWidget):
    """Its map takes the place of the prediction's overlay until it is cleared."""

    grown = Signal(QWidget)

    def __init__(
        self,
        selection: Selection,
        learning: Learning,
        depth_px: Value[int],
        pictures: PaneGroup,
        desk: JobDesk,
        hooks: Hooks,
    ) -> None:
        super().__init__()
        self._selection, self._learning, self._depth_px = selection, learning, depth_px
        self._pictures, self._desk, self._hooks = pictures, desk, hooks
        self._explanation: Explanation | None = None
        self._classes: tuple[ClassInfo, ...] = ()
        self._overlay_opacity: float | None = None
        spot = pictures.tool_button("Explain a spot", _Asker(pictures, self.explain))
        whole = button("Explain all", self.explain, tip="This can take some minutes.")
        self._textons = button(
            "Show its patterns", self.show_textons, tip="The textons, at the depth on show."
        )
        self._clear = button("Back to the overlay", self.clear)
        self.choice, self._text = combo_box(), label(role="hint")
        self.plot = PlotCanvas(self._desk.jobs)
        self._results = (self.choice, self._text, self.plot, self._clear)
        self._asking, self._why_not = row(spot, whole), label(role="hint")
        stack(self, self._asking, self._why_not, self._textons, *self._results)
        self.choice.activated.connect(self._draw_influence)
        self._learning.model.changed.connect(self._take_model)
        self._selection.prepared_changed.connect(self.clear)
        self._learning.prediction.changed.connect(self.clear)
        self._take_model()

    def _take_model(self) -> None:
        model = self._learning.model.value
        methods = () if model is None else model.recipe.methods
        self._textons.setVisible(any(each.extractor.gives == "responses" for each in methods))
        why = "" if model is None else why_not_explained(model)
        self._asking.setVisible(not why)
        set_lines(self._why_not, [why] * bool(why))
        self._classes = () if model is None else model.classes
        self.choice.clear()
        for info in self._classes:
            self.choice.addItem(swatch(info.colour), f"Evidence for {info.name}")
        self.clear()

    def clear(self) -> None:
        """Take the map away, and bring back the prediction's overlay."""
        self._desk.jobs.cancel_key(ITEM)
        self._explanation = None
        for pane in (self._pictures.enface, self._pictures.bscan):
            pane.put(ITEM)
        for widget in self._results:
            widget.hide()
        if self._overlay_opacity is not None and not self._learning.overlay_opacity.value:
            self._learning.overlay_opacity.set(self._overlay_opacity)
        self._overlay_opacity = None

    def explain(self, point: Point | None = None) -> None:
        """Explain the window around a point, or all of the tissue."""
        model, prepared = self._learning.require_model(), self._selection.require_prepared()

        def work(progress: Progress) -> Explanation:
            return explain(model, prepared, point, progress)

        def start() -> None:
            self._desk.run("Explaining", work, self._explained, key=ITEM, for_scan=True)

        self._hooks.clear([model.recipe], start)

    def _explained(self, found: Explanation) -> None:
        self._explanation = found
        self.choice.setCurrentIndex(int(found.probabilities.argmax()))
        self.choice.show()
        self.plot.setVisible(found.by_depth is not None)
        if (by_depth := found.by_depth) is not None:
            self.plot.setFixedHeight(3 * _ROW_PX)
            self.plot.plot(lambda figure: plot_depth_scores(figure, by_depth, self._classes))
        self._draw_influence()

    def _draw_influence(self) -> None:
        if (found := self._explanation) is None:
            return
        index = self.choice.currentIndex()
        name, influence = self._classes[index].name, found.influence[index]
        # A floor keeps changes that mean nothing from being stretched into strong colours.
        limit = max(round(float(np.nanmax(np.abs(influence))), 1), 0.2)
        self._show(
            Layer(influence, _COLORMAP, (-limit, limit), opacity=0.6),
            ColourBar(_COLORMAP, (-limit, limit), f"Evidence for {name} (log-odds)"),
            f"The model gives {name} {found.probabilities[index]:.0%} here. Hiding a red spot "
            "lowers that, and hiding a blue one raises it. This shows what the model reacts to, "
            "which need not be disease.",
        )

    def show_textons(self) -> None:
        """Map the textons at the depth on show, beside each class's histogram."""
        model, prepared = self._learning.require_model(), self._selection.require_prepared()
        depth_px = self._depth_px.value

        def work(progress: Progress) -> TextonMap:
            return texton_map(model, prepared, depth_px, progress)

        self._desk.run("Mapping the patterns", work, self._mapped, key=ITEM, for_scan=True)

    def _mapped(self, found: TextonMap) -> None:
        classes, count = self._classes, len(found.scan)
        self._explanation = None
        self.choice.hide()
        self._depth_px.set(found.depth_px)
        self.plot.setFixedHeight(_ROW_PX * (len(classes) + 1) + 40)
        self.plot.plot(lambda figure: plots.plot_texton_histograms(figure, found, classes))
        self.plot.show()
        self._show(
            Layer(plots.texton_colours(count)[found.textons], opacity=0.85),
            ColourBar(plots.TEXTON_COLORMAP, (1, count), "Pattern"),
            "Each colour is one learnt pattern, from smooth to strong. The bars show how common "
            "each is in the training patients, and in this scan.",
        )

    def _show(self, layer: Layer, key: ColourBar, text: str) -> None:
        self._overlay_opacity = self._learning.overlay_opacity.value or self._overlay_opacity
        self._learning.overlay_opacity.set(0.0)
        self._pictures.main_pane.put(ITEM, layer, key=key, prediction=True)
        self._text.setText(text)
        self._text.show()
        self._clear.show()
        self.grown.emit(self._clear)


def install(workspace: Workspace) -> None:
    """Add the sections. Each stays hidden until it has something to show."""
    session, desk, training = workspace.session, workspace.desk, workspace.training
    offer = WeightsOffer(session, session.learning.recipe, desk, training)
    workspace.steps.add("Train", offer, order=12).hide()
    curves = LossCurves(desk.jobs, training)
    session.study_changed.connect(curves.forget)
    workspace.steps.add("Train", curves, order=35).hide()
    insight = Insight(
        session, session.learning, session.appearance.depth_px, workspace.pictures, desk, training
    )
    insight.grown.connect(workspace.steps.reveal)
    section = workspace.steps.add("Predict", insight, "Why this call?", folded=True, order=35)
    model = workspace.session.learning.model
    model.changed.connect(lambda: section.setVisible(model.value is not None))
    section.hide()
