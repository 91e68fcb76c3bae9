"""Learning while the pathologist labels: a quick refit of the pixel method after every stroke.

It is a preview. It has seen the patient on show, and no threshold is chosen for it.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from napari_octclf.classifiers.pixels import PixelNetwork
from napari_octclf.core.arrays import Array, Floats
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.parallel import one_blas_thread, thread_map
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.scan import plane_pixel_um
from napari_octclf.evaluation.calling import CallRule, two_sided
from napari_octclf.evaluation.heldout import ClassInfo
from napari_octclf.methods.feature_maps import FeatureMap
from napari_octclf.methods.fitting import LEAST_CELLS, Ensemble
from napari_octclf.methods.painting import Member
from napari_octclf.methods.pipeline import Pipeline
from napari_octclf.methods.pixel_fitting import pixel_set
from napari_octclf.methods.prediction import Prediction, paint
from napari_octclf.methods.presets import recipe_named
from napari_octclf.methods.sampling import choose_examples
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.study.placement import regions_on_scan
from napari_octclf.study.records import ScanRecord
from napari_octclf.study.sources import ScanHandle
from napari_octclf.study.state import State
from napari_octclf.study.study import Study
from napari_octclf.workflows.cohort import CohortScan, Examples, plan_cohort, with_examples
from napari_octclf.workflows.labelled import LabelledScan, excluded_on
from napari_octclf.workflows.plan import settle_groups
from napari_octclf.workflows.predict import LOCKED

_QUICK = PixelNetwork(rounds=4, pixels=6000)
# The share of the usual examples that each scan gives.
_SHARE = 0.25
# So many scans without regions are looked at for the next one to label.
_CANDIDATES = 12


@dataclass(frozen=True, eq=False)
class LiveModel:
    """``class_ids`` are the study's ids of ``classes``. It learnt from ``patients``."""

    ensemble: Ensemble
    classes: tuple[ClassInfo, ...]
    class_ids: tuple[int, ...]
    patients: frozenset[int]
    simulated: bool


def doubt(prediction: Prediction) -> Floats:
    """Return how unsure each pixel is, from 0 to 1: of being suspicious, or else of its class."""
    if two_sided(prediction.suspicious):
        return np.asarray((1 - np.abs(2 * prediction.suspicion() - 1)) * prediction.judged)
    second, first = np.sort(prediction.probabilities, axis=0)[-2:]
    return np.asarray((1 - first + second) * prediction.judged)


class LiveLearner:
    """Keeps each scan's examples, and the features of the scan on show, from stroke to stroke."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._examples: dict[str, Array] = {}
        self._shown: tuple[str, FeatureMap] | None = None

    def refit(self, state: State, progress: Progress = SILENT) -> LiveModel:
        """Learn from every patient who has a region and is not locked."""
        drawn = {id_: each.but(diagnosis_id=None) for id_, each in state.specimens.items()}
        state = replace(state, specimens=drawn)
        too_few = OctclfError(
            "Paint a stroke of each of two classes on tissue, and the preview appears."
        )
        if len(groups := settle_groups(state, ())) < 2:
            raise too_few
        cohort = plan_cohort(self._study, state, recipe_named("pixels"))
        (pipeline,), kept = cohort.pipelines, {}

        def examples(scan: CohortScan) -> Examples:
            key = f"{scan.handle.cache.scope} {scan.examples_key(pipeline, _SHARE)}"
            try:
                if (table := self._examples.get(key)) is None:
                    features = self._features(scan, pipeline, progress.quiet())
                    table = choose_examples(features, scan.labelled.labels, _SHARE)
            except OctclfError as error:
                return error
            kept[key] = table
            return [table]

        with one_blas_thread():
            found = thread_map(
                examples, cohort.scans, progress.part(0, 0.7), "Reading the labelled scans"
            )
            self._examples, cohort = kept, with_examples(cohort, found)
            if len({row.label for row in cohort.rows if row.region.id}) < 2:
                raise too_few
            dataset = cohort.dataset()
            weights = _QUICK.fit(pixel_set(dataset, seed=0), progress.part(0.7, 1))
        rule = CallRule()
        if two_sided(dataset.suspicious):
            rule = CallRule(
                threshold=0.65,
                extent=0.2,
                least_pixels=LEAST_CELLS[1] * int(np.prod(pipeline.window)),
            )
        member = Member(pipeline, pipeline.window, 1, weights, {})
        return LiveModel(
            Ensemble((member,), dataset.suspicious, rule, calibrated=False),
            cohort.classes,
            tuple(group.class_ids[0] for group in groups),
            frozenset(dataset.patients.tolist()),
            any(row.scan.simulated for row in cohort.rows),
        )

    def paint(
        self,
        model: LiveModel,
        state: State,
        scan: ScanRecord,
        prepared: PreparedScan | None = None,
        progress: Progress = SILENT,
        *,
        keep: bool = True,
    ) -> Prediction:
        """Paint a scan. Its features are kept for the next stroke, unless told otherwise."""
        patient = state.patient_of(scan)
        if patient.locked:
            raise OctclfError(LOCKED)
        unlabelled = LabelledScan(scan, patient.id, (), excluded_on(state, scan), None)
        source = CohortScan(ScanHandle.of(self._study, scan), unlabelled)
        pipeline = model.ensemble.members[0].pipeline
        features = self._features(source, pipeline, progress.part(0, 0.7), prepared, keep)
        pixel_um = plane_pixel_um(scan.description, scan.kind.plane)
        with one_blas_thread():
            painted = paint(
                model.ensemble, model.classes, [features], pixel_um, progress.part(0.7, 1)
            )
        return replace(
            painted, seen=patient.id in model.patients, simulated=model.simulated or scan.simulated
        )

    def next_to_label(
        self, model: LiveModel, state: State, progress: Progress = SILENT
    ) -> int | None:
        """Return the scan without regions on which it is least sure, of new patients' first."""
        scans = [
            s
            for s in state.scans.values()
            if state.may_teach(s) and not regions_on_scan(state, s.id)
        ]
        scans.sort(key=lambda scan: state.patient_of(scan).id in model.patients)
        unsure = {}
        for scan, step in progress.steps(scans[:_CANDIDATES], "Looking for the next scan to label"):
            with suppress(OctclfError):
                painted = self.paint(model, state, scan, None, step, keep=False)
                unsure[scan.id] = doubt(painted).sum() / max(np.count_nonzero(painted.calls), 1)
        return max(unsure, key=unsure.__getitem__, default=None)

    def _features(
        self,
        scan: CohortScan,
        pipeline: Pipeline,
        progress: Progress,
        prepared: PreparedScan | None = None,
        keep: bool = False,
    ) -> FeatureMap:
        key, shown = f"{scan.handle.cache.scope} {scan.map_key(pipeline)}", self._shown
        if shown is not None and shown[0] == key:
            return shown[1]
        features = scan.feature_map(pipeline, None, progress, prepared)
        if keep:
            self._shown = key, features
        return features
