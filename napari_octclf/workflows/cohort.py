"""A study's labelled scans with the examples that they teach: from the cache, or scan by scan."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_octclf.core.arrays import Array, Mask
from napari_octclf.core.errors import MissingInfoError, NotApplicableError, OctclfError
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.records import content_key
from napari_octclf.evaluation.heldout import ClassInfo
from napari_octclf.evaluation.scoring import Truth
from napari_octclf.importing.patients import require_distinct
from napari_octclf.methods.feature_maps import FeatureMap, describe_scan
from napari_octclf.methods.method import Recipe
from napari_octclf.methods.pipeline import Pipeline
from napari_octclf.methods.presets import auto_methods
from napari_octclf.methods.profile import common_profile
from napari_octclf.methods.sampling import IMPLIED, Dataset, Samples
from napari_octclf.methods.sampling import REVISION as SAMPLING
from napari_octclf.methods.second_image import examples_of, image_for, lacking, with_second_image
from napari_octclf.optics.prepared import REVISION, PreparedScan
from napari_octclf.study.sources import ScanHandle, SourceError, check_source
from napari_octclf.study.state import State
from napari_octclf.study.study import Study
from napari_octclf.workflows.cluster import LOCAL, Runner
from napari_octclf.workflows.labelled import (
    Labelled,
    LabelledScan,
    LeftOut,
    labelled_scans,
    nothing_left,
    pipeline_for,
    unusable,
)
from napari_octclf.workflows.plan import Group, class_info, settle_groups

_NO_TISSUE = "Too little of it is tissue that the method can read. Move it or make it larger."
# Beyond this many scans, each gives fewer pixels, so that memory stays bounded.
_FULL_SCANS = 200


@dataclass(frozen=True, eq=False)
class CohortScan:
    """A labelled scan that can be read anywhere, without the study file."""

    handle: ScanHandle
    labelled: LabelledScan

    @property
    def patient_id(self) -> int:
        return self.labelled.patient_id

    @property
    def specimen_id(self) -> int:
        return self.handle.record.specimen_id

    @property
    def healthy(self) -> bool:
        return self.labelled.disease is False

    def truth(self) -> Truth:
        return self.labelled.truth()

    def map_key(self, pipeline: Pipeline, window: tuple[int, int] | None = None) -> str:
        excluded = self.labelled.excluded
        barred = None if excluded is None else excluded.wkb
        read = (pipeline.key, window or pipeline.window, self.handle.record.corrections, barred)
        image = image_for(pipeline, self.handle.images)
        return content_key(*read, image and (image.record.source.fingerprint, image.transform))

    def feature_map(
        self,
        pipeline: Pipeline,
        window: tuple[int, int] | None = None,
        progress: Progress = SILENT,
        prepared: PreparedScan | None = None,
    ) -> FeatureMap:
        def compute() -> Array:
            opened = prepared or self.handle.open(progress.quiet())
            found = describe_scan(
                pipeline, opened, self.labelled.excluded, progress.part(0, 0.5), window
            )
            return with_second_image(found, self.handle.images).packed(progress.part(0.5, 1))

        return FeatureMap.unpacked(
            pipeline, self.handle.cache.fetch(self.map_key(pipeline, window), compute)
        )

    def examples_key(self, pipeline: Pipeline, share: float) -> str:
        labels = [
            (each.suspicious, each.strength, each.outline.wkb) for each in self.labelled.labels
        ]
        return content_key("examples", SAMPLING, self.map_key(pipeline), labels, share)


@dataclass(frozen=True, eq=False)
class Cohort:
    """A study's readable scans, and those of their labels that teach.

    ``tables[r][m]`` holds the examples of label ``r`` under pipeline ``m``, as ``choose_examples``
    gives them. ``dataset`` has the same labels in the same order.
    """

    state: State
    classes: tuple[ClassInfo, ...]
    scans: Sequence[CohortScan]
    rows: Sequence[Labelled]
    pipelines: Sequence[Pipeline]
    tables: Sequence[Sequence[Array]]
    left_out: Sequence[LeftOut]

    def windows(self) -> Array:
        """Return all examples under the first pipeline, label after label."""
        return np.concatenate([tables[0] for tables in self.tables])

    @property
    def one_label_each(self) -> bool:
        return _one_label_each([row for scan in self.scans for row in scan.labelled.labels])

    def dataset(self) -> Dataset:
        whole = self.one_label_each
        return Dataset(
            labels=np.array([row.label for row in self.rows]),
            patients=np.array([row.patient_id for row in self.rows]),
            specimens=np.array([row.scan.specimen_id for row in self.rows]),
            strengths=np.array([row.strength for row in self.rows]),
            suspicious=np.array([info.suspicious for info in self.classes]),
            samples=tuple(
                Samples.of_tables(pipeline, [tables[index] for tables in self.tables], whole)
                for index, pipeline in enumerate(self.pipelines)
            ),
        )


def _one_label_each(rows: Sequence[Labelled]) -> bool:
    return all(
        r.strength == "whole" or (r.strength == "somewhere" and not r.suspicious) for r in rows
    )


Examples = list[Array] | OctclfError


def _cached(scan: CohortScan, pipelines: Sequence[Pipeline], share: float) -> Examples | None:
    handle = scan.handle
    try:
        check_source(handle.path, handle.record.source, store=handle.study_cache)
    except SourceError as error:
        return error
    tables = [handle.cache.get(scan.examples_key(pipeline, share)) for pipeline in pipelines]
    found = [table for table in tables if table is not None]
    return found if len(found) == len(tables) else None


def _choose(
    asked: tuple[Sequence[Pipeline], float], scan: CohortScan, progress: Progress
) -> Examples:
    """Describe one scan and choose its examples. What is wrong with it alone is returned."""
    pipelines, share = asked
    try:
        prepared = scan.handle.open(progress.part(0, 0.1))
    except OctclfError as error:
        return error
    tables = []
    try:
        for pipeline, step in progress.part(0.1, 1).steps(pipelines):
            features = scan.feature_map(pipeline, None, step, prepared)
            tables.append(examples_of(features, scan.labelled.labels, share))
    except (MissingInfoError, NotApplicableError) as error:
        return error
    return tables


def describe_cohort(cohort: Cohort, progress: Progress = SILENT, runner: Runner = LOCAL) -> Cohort:
    """Return a cohort with its examples under its pipelines. Scans that cannot be read drop out."""
    scans, pipelines = cohort.scans, cohort.pipelines
    share = 0.5 ** int(np.ceil(np.log2(max(len(scans) / _FULL_SCANS, 1))))
    found = [
        _cached(scan, pipelines, share)
        for scan, _ in progress.part(0, 0.05).steps(scans, "Reading the cache")
    ]
    missing = [index for index, tables in enumerate(found) if tables is None]

    def keep(number: int, result: Examples) -> None:
        found[missing[number]], scan = result, scans[missing[number]]
        for pipeline, table in zip(
            pipelines, result if isinstance(result, list) else (), strict=False
        ):
            scan.handle.cache.put(scan.examples_key(pipeline, share), table)

    todo = [scans[index] for index in missing]
    runner.map(
        _choose,
        (pipelines, share),
        todo,
        progress.part(0.05, 1),
        "Extracting features",
        on_result=keep,
    )
    errors = [result for result in found if isinstance(result, OctclfError)]
    if errors and len(errors) == len(found):
        raise errors[0]
    return with_examples(cohort, [each for each in found if each is not None])


def with_examples(cohort: Cohort, found: Sequence[Examples]) -> Cohort:
    """Return a cohort with each scan's examples dealt out to its labels."""
    scans, rows, tables, left_out = [], [], [], list(cohort.left_out)
    for scan, result in zip(cohort.scans, found, strict=True):
        labels = scan.labelled.labels
        if isinstance(result, OctclfError):
            left_out += [row.left_out(str(result)) for row in scan.labelled.drawn]
            continue
        scans.append(scan)
        parts = [
            np.split(
                table, np.searchsorted(table["label"] if len(table) else [], range(1, len(labels)))
            )
            for table in result
        ]
        for row, *own in zip(labels, *parts, strict=True):
            why = unusable(row, cohort.pipelines) or (None if all(map(len, own)) else _NO_TISSUE)
            if why is None and (row.strength not in IMPLIED or cohort.pipelines[0].dense):
                rows.append(row)
                tables.append(own)
            elif why and row.strength not in IMPLIED:
                left_out.append(row.left_out(why))
    return replace(cohort, scans=scans, rows=rows, tables=tables, left_out=left_out)


def plan_cohort(
    study: Study,
    state: State,
    recipe: Recipe,
    groups: Sequence[Group] = (),
    without: Collection[int] = (),
    classes: tuple[ClassInfo, ...] = (),
) -> Cohort:
    """Return the scans and pipelines of a recipe, less some patients, with no examples yet.

    ``classes`` are a saved model's, one for each group.
    """
    groups = settle_groups(state, groups)
    classes = classes or tuple(class_info(state, group) for group in groups)
    scans, left_out = labelled_scans(state, groups, classes)
    # A scan that has been aligned to another as its second image is read there.
    seconds = {i.source.fingerprint for s in scans for i, _ in state.named_images(s.record)}
    scans = [
        s
        for s in scans
        if s.patient_id not in without and s.record.source.fingerprint not in seconds
    ]
    if not scans:
        raise nothing_left(left_out)
    profile, unlike = common_profile([scan.record for scan in scans])
    left_out += [
        row.left_out(unlike[s.record.id]) for s in scans if s.record.id in unlike for row in s.drawn
    ]
    scans = [scan for scan in scans if scan.record.id not in unlike]
    rows = [row for scan in scans for row in scan.labels]
    _require_said(state, rows)
    methods = recipe.methods or auto_methods(profile, _one_label_each(rows))
    for method in methods:
        if (missing := method.unavailable()) is not None:
            raise OctclfError(missing)
    pipelines = [
        pipeline_for(method, profile, [scan.record for scan in scans]) for method in methods
    ]
    if all(reasons := [unusable(row, pipelines) for row in rows]):
        raise nothing_left(
            left_out + [row.left_out(str(why)) for row, why in zip(rows, reasons, strict=True)]
        )
    handled = [CohortScan(ScanHandle.of(study, scan.record), scan) for scan in scans]
    _require_image(handled, pipelines[0], classes)
    return Cohort(state, classes, handled, [], pipelines, [], left_out)


def _require_image(
    scans: Sequence[CohortScan], pipeline: Pipeline, classes: Sequence[ClassInfo]
) -> None:
    """If only some classes had a second image, having one would be learnt as a sign."""
    lacks = [(lacking(pipeline, scan.handle.images), scan.labelled.drawn) for scan in scans]
    shown = {row.label for name, rows in lacks for row in rows if not name}
    for name, row in ((name, row) for name, rows in lacks for row in rows):
        if row.label not in shown:
            raise NotApplicableError(
                f"No specimen with {classes[row.label].name} has an aligned image named {name}. "
                f"Under Align, add each specimen's image, name it {name} and align it."
            )


def _require_said(state: State, rows: Sequence[Labelled]) -> None:
    """A diagnosis means "somewhere" or "everywhere", by whether its class is suspicious."""
    ids = {
        row.region.class_id for row in rows if row.strength == "somewhere" and not row.suspicious
    }
    if unsaid := [
        state.classes[id_].name for id_ in sorted(ids) if state.classes[id_].suspicious is None
    ]:
        raise OctclfError(
            f"Nobody has said whether {', '.join(unsaid)} is suspicious, and a diagnosis cannot "
            "teach without that. Say so in the list of classes, or with "
            "'octclf classes STUDY --suspicious NAME'."
        )


def gather(
    study: Study,
    recipe: Recipe,
    groups: Sequence[Group] = (),
    progress: Progress = SILENT,
    runner: Runner = LOCAL,
    without: Collection[int] = (),
) -> Cohort:
    """Describe the labelled scans of some groups, under each of a recipe's methods."""
    require_distinct(study, progress.quiet())
    cohort = describe_cohort(
        plan_cohort(study, study.state, recipe, groups, without), progress, runner
    )
    if not cohort.rows:
        raise nothing_left(cohort.left_out)
    return cohort


def follows_cohort(cohort: Cohort) -> bool:
    return any(pipeline.method.levels == "cohort" for pipeline in cohort.pipelines)


def _moments(handle: ScanHandle, progress: Progress) -> list[float]:
    key = content_key("level moments", REVISION, handle.record.corrections)
    stored = handle.cache.fetch(
        key, lambda: np.array(handle.open(progress).level_moments(progress))
    )
    return [float(value) for value in stored]


def with_levels_of(cohort: Cohort, training: Mask, progress: Progress, runner: Runner) -> Cohort:
    """Describe the cohort again, with grey levels by the multilayer paper's Eq. 1: from the mean
    and SD of the scans of some of its labels."""
    ids = {row.scan.id for row, trains in zip(cohort.rows, training, strict=True) if trains}
    scans = [scan for scan in cohort.scans if scan.handle.record.id in ids]
    means, variances = np.transpose([_moments(scan.handle, progress.quiet()) for scan in scans])
    _, patient, counts = np.unique(
        [s.patient_id for s in scans], return_inverse=True, return_counts=True
    )
    mean = np.average(means, weights=1 / counts[patient])
    sd = np.sqrt(np.average(variances + (means - mean) ** 2, weights=1 / counts[patient]))
    pipelines = [
        each.but(levels=(mean, sd)) if each.method.levels == "cohort" else each
        for each in cohort.pipelines
    ]
    levelled = describe_cohort(replace(cohort, pipelines=pipelines, left_out=[]), progress, runner)
    if len(levelled.rows) != len(cohort.rows):
        raise OctclfError(levelled.left_out[0].reason)
    return replace(levelled, left_out=cohort.left_out)
