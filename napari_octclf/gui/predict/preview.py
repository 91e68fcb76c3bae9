"""A first look at a scan, from a quick model of a few patients, while the real model trains."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
from PIL import ImageColor
from qtpy.QtCore import QObject

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.progress import Progress
from napari_octclf.evaluation.calling import two_sided
from napari_octclf.evaluation.wording import count
from napari_octclf.gui.label.live import LivePreview, make_preview
from napari_octclf.gui.panes.canvas import Layer
from napari_octclf.gui.session import Learning, Selection
from napari_octclf.gui.tasks import JobDesk
from napari_octclf.gui.train.hooks import Hooks
from napari_octclf.gui.workspace import PaneGroup
from napari_octclf.study.cases import regions_of
from napari_octclf.study.records import ScanRecord
from napari_octclf.study.state import State
from napari_octclf.workflows.live import LiveLearner

FIRST_LOOK = "first look"
_SCANS_PER_CLASS = 2
_COLOUR = "#ff3b00"


def few_labelled(state: State, shown: ScanRecord) -> State:
    """Keep the regions of a few scans of each class, of other patients where there are any."""
    scans = [scan for scan in state.scans.values() if state.may_teach(scan)]
    labelled = [(scan, regions_of(state, scan)) for scan in scans]
    # Scans with several classes come first, since fewer of them have to be read.
    labelled.sort(
        key=lambda pair: (
            state.patient_of(pair[0]) == state.patient_of(shown),
            -len({region.class_id for region in pair[1]}),
        )
    )
    taken, kept = Counter[int](), set[int]()
    for _, regions in labelled:
        classes = {region.class_id for region in regions}
        if any(taken[each] < _SCANS_PER_CLASS for each in classes - {state.exclude_class.id}):
            taken.update(classes)
            kept.update(region.id for region in regions)
    return replace(state, regions={id_: r for id_, r in state.regions.items() if id_ in kept})


class FirstLook(QObject):
    """It is only drawn. Nothing is listed, stored or exported from it."""

    def __init__(
        self,
        selection: Selection,
        learning: Learning,
        pictures: PaneGroup,
        desk: JobDesk,
        training: Hooks,
    ) -> None:
        super().__init__(pictures)
        self._selection, self._learning = selection, learning
        self._pictures, self._desk, self._training = pictures, desk, training
        for signal in (training.ended, selection.blind.changed, selection.prepared_changed):
            signal.connect(lambda: pictures.main_pane.put(FIRST_LOOK))

    def before(self, train: Callable[[], object]) -> None:
        """Show it, and then start the training. A paper's method would look nothing like it."""
        selection, recipe = self._selection, self._learning.recipe.value
        study, scan, state = selection.require_study(), selection.require_scan(), selection.state
        prepared = selection.prepared
        if prepared is None or self._training.busy or (recipe is not None and recipe.methods):
            train()
            return

        def work(progress: Progress) -> LivePreview | None:
            # What is wrong with the labels is for the training to say.
            with suppress(OctclfError):
                learner, few = LiveLearner(study), few_labelled(state, scan)
                return make_preview(learner, None, few, scan, prepared, progress)
            return None

        def done(preview: LivePreview | None) -> None:
            if not selection.blind.value:
                train()
                if preview is not None and self._training.busy and selection.prepared is prepared:
                    self._draw(preview)

        self._desk.run("Making a preview", work, done, key=FIRST_LOOK)

    def _draw(self, preview: LivePreview) -> None:
        found, layer = preview.prediction, Layer(preview.colours)
        first, *others = preview.legend(unsure=False)
        if two_sided(found.suspicious):
            # So few patients cannot tell one subtype from another.
            tint = np.array([*ImageColor.getrgb(_COLOUR), 120], np.uint8)
            layer = Layer(found.called_as(found.suspicious)[..., None] * tint)
            others = [*(line for line in others if not line[0]), (_COLOUR, "May be suspicious")]
        rough = f"Rough, from {count(len(preview.model.patients), 'patient')}. Training…"
        key = [first, ("", rough), *others]
        self._pictures.main_pane.put(FIRST_LOOK, layer, key=key, prediction=True)
