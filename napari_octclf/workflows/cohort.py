"""A study's labelled scans with the examples that they teach: from the cache, or scan by scan."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_octclf.core.arrays import Array, Mask
from napari_octclf.core.errors import MissingInfoError, NotApplicableError, OctclfError
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.records import content_key
from napari_octclf.core.scan import ScanKind
from napari_octclf.evaluation.heldout import ClassInfo
from napari_octclf.evaluation.scoring import Truth
from napari_octclf.evaluation.wording import count
from napari_octclf.importing.patients import require_distinct
from napari_octclf.methods.feature_maps import FeatureMap
from napari_octclf.methods.method import Recipe
from napari_octclf.methods.pipeline import Pipeline
from napari_octclf.methods.presets import auto_methods
from napari_octclf.methods.profile import common_profile
from napari_octclf.methods.sampling import IMPLIED, Dataset, Samples, choose_examples
from napari_octclf.methods.sampling import REVISION as SAMPLING
from napari_octclf.methods.second_image import (
    can_read,
    companions_of,
    describe_with_image,
    image_for,
    image_name,
    is_image,
)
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
from napari_octclf.workflows.plan import Group, class_infos, settle_groups

_NO_TISSUE = "Too little of it is tissue that the method can read. Move it or make it larger."
_NO_OCT = "It has no OCT, so it does not teach. Label specimens that have both modalities."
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

    def suits(self, pipeline: Pipeline) -> bool:
        return can_read(pipeline, self.handle.record, self.handle.images)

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
            images, excluded = self.handle.images, self.labelled.excluded
            found = describe_with_image(
                pipeline, opened, images, excluded, progress.part(0, 0.5), window
            )
            return found.packed(progress.part(0.5, 1))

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
    gives them. ``dataset`` has the same labels in the same order. ``companions`` hold those of the
    labels that a second image shows. A specimen without OCT is in ``scans``, only to be tested.
    """

    state: State
    classes: tuple[ClassInfo, ...]
    scans: Sequence[CohortScan]
    rows: Sequence[Labelled]
    pipelines: Sequence[Pipeline]
    tables: Sequence[Sequence[Array]]
    left_out: Sequence[LeftOut]
    companions: Sequence["Cohort"] = ()

    def windows(self) -> Array:
        """Return all examples under the first pipeline, label after label."""
        return np.concatenate([tables[0] for tables in self.tables])

    @property
    def one_label_each(self) -> bool:
        return _one_label_each([row for scan in self.scans for row in scan.labelled.labels])

    def dataset(self) -> Dataset:
        if not self.rows:
            raise nothing_left(self.left_out)
        whole, scans = self.one_label_each, {scan.handle.record.id: scan for scan in self.scans}
        return Dataset(
            labels=np.array([row.label for row in self.rows]),
            patients=np.array([row.patient_id for row in self.rows]),
            specimens=np.array([row.scan.specimen_id for row in self.rows]),
            strengths=np.array([row.strength for row in self.rows]),
            drawn=np.array(self.rows),
            scans=np.array([scans[row.scan.id] for row in self.rows]),
            suspicious=np.array([info.suspicious for info in self.classes]),
            samples=tuple(
                Samples.of_tables(pipeline, [tables[index] for tables in self.tables], whole)
                for index, pipeline in enumerate(self.pipelines)
            ),
            companions=tuple(
                (np.isin([*map(id, self.rows)], [*map(id, each.rows)]), each.dataset())
                for each in self.companions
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
            tables.append(choose_examples(features, scan.labelled.labels, share))
    except (MissingInfoError, NotApplicableError) as error:
        return error
    return tables


def describe_cohort(cohort: Cohort, progress: Progress = SILENT, runner: Runner = LOCAL) -> Cohort:
    """Return a cohort with its examples under its pipelines. Scans that cannot be read drop out."""
    if not (others := companions_of(first := cohort.pipelines[0])):
        return _describe(cohort, progress, runner)

    def under(pipeline: Pipeline, scans: Sequence[CohortScan], start: float) -> Cohort:
        asked = replace(cohort, scans=scans, pipelines=[pipeline], left_out=[], companions=())
        return _describe(asked, progress.part(start, start + 1 / 3), runner)

    paired = [scan for scan in cohort.scans if scan.suits(others[0])]
    lone = [scan for scan in cohort.scans if not scan.suits(first)]
    both = under(others[0], paired, 0)
    apart = lone + [scan for scan in paired if scan not in both.scans]
    found = under(first, [scan for scan in cohort.scans if scan not in apart], 1 / 3)
    image = under(others[1], [*both.scans, *lone], 2 / 3)
    ids = {scan.handle.record.id for scan in apart}
    lost = [each for each in (*both.left_out, *image.left_out) if each.scan_id in ids]
    # The rows of specimens without OCT come last.
    taught = replace(image, rows=both.rows, tables=image.tables[: len(both.rows)])
    return replace(
        found,
        scans=[*found.scans, *(scan for scan in lone if scan in image.scans)],
        left_out=[*cohort.left_out, *found.left_out, *lost],
        companions=[both, taught],
    )


def _describe(cohort: Cohort, progress: Progress, runner: Runner) -> Cohort:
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
    classes = classes or class_infos(state, groups)
    scans, left_out = labelled_scans(state, groups, classes)
    # A scan that has been aligned to another as its second image is read there.
    seconds = {i.source.fingerprint for s in scans for i, _ in state.named_images(s.record)}
    scans = [
        s
        for s in scans
        if s.patient_id not in without and s.record.source.fingerprint not in seconds
    ]
    lone = [s for s in scans if any(is_image(method, s.record) for method in recipe.methods)]
    scans = [scan for scan in scans if scan not in lone]
    if not scans:
        raise nothing_left(left_out + [row.left_out(_NO_OCT) for s in lone for row in s.drawn])
    profile, unlike = common_profile([scan.record for scan in scans])
    left_out += [
        row.left_out(unlike[s.record.id]) for s in scans if s.record.id in unlike for row in s.drawn
    ]
    scans = [scan for scan in scans if scan.record.id not in unlike]
    rows = [row for scan in scans for row in scan.labels]
    _require_said(state, rows)
    outlined = any(row.suspicious and row.strength == "outline" for row in rows)
    methods = recipe.methods or auto_methods(profile, _one_label_each(rows), outlined)
    for method in methods:
        if (
            method.extractor.gives == "pixels"
            and method.backbones
            and profile.kind is ScanKind.VOLUME
        ):
            raise OctclfError(
                "The pixel method asks a pretrained network only of single pictures, and these "
                "are volumes. Leave that setting (extractor.backbone) unset."
            )
        if (missing := method.unavailable()) is not None:
            raise OctclfError(missing)
    pipelines = [
        pipeline_for(method, profile, [scan.record for scan in scans]) for method in methods
    ]
    if all(reasons := [unusable(row, pipelines) for row in rows]):
        raise nothing_left(
            left_out + [row.left_out(str(why)) for row, why in zip(rows, reasons, strict=True)]
        )
    if companions_of(pipelines[0]):
        scans += lone
    handled = [CohortScan(ScanHandle.of(study, scan.record), scan) for scan in scans]
    _require_image(handled, pipelines[0], classes)
    return Cohort(state, classes, handled, [], pipelines, [], left_out)


def _require_image(
    scans: Sequence[CohortScan], pipeline: Pipeline, classes: Sequence[ClassInfo]
) -> None:
    """Every class needs a second image, and so do healthy specimens, which set the threshold."""
    if (name := image_name(pipeline.method)) is None:
        return
    shown: dict[str, bool] = {}
    for scan in (each for each in scans if not is_image(pipeline.method, each.handle.record)):
        kinds = [f"specimen with {classes[row.label].name}" for row in scan.labelled.drawn]
        for kind in kinds + ["healthy specimen"] * scan.healthy:
            shown[kind] = shown.get(kind) or image_for(pipeline, scan.handle.images) is not None
    if kind := next((kind for kind, has in shown.items() if not has), ""):
        raise NotApplicableError(
            f"No {kind} has an aligned image named {name}. "
            f"Under Align, add each specimen's image, name it {name} and align it."
        )


def modality_notes(cohort: Cohort) -> list[str]:
    """Say how many scans are judged from one modality, where a model reads two."""
    if not cohort.companions:
        return []
    name, both = image_name(cohort.pipelines[0].method), cohort.companions[0].pipelines[0]
    lone = sum(not scan.suits(cohort.pipelines[0]) for scan in cohort.scans)
    bare = sum(not scan.suits(both) for scan in cohort.scans) - lone
    return [
        f"Read from the {has} alone, for lack of {lacks}: {count(n, 'scan')}."
        for has, lacks, n in (("OCT", name, bare), (f"{name} image", "OCT", lone))
        if n
    ]


def _require_said(state: State, rows: Sequence[Labelled]) -> None:
    """A diagnosis means "somewhere" or "everywhere", by whether its class is suspicious."""
    everywhere = {r.region.class_id for r in rows if r.strength == "somewhere" and not r.suspicious}
    if any(state.classes[id_].suspicious is not False for id_ in everywhere):
        unsaid = [tissue.name for tissue in state.diagnoses if tissue.suspicious is None]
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
