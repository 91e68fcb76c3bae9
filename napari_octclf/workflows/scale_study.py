"""What coarser lateral sampling does to a method's features and to its accuracy."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from napari_octclf.core.arrays import Floats
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.geometry import Corrections
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.records import Record
from napari_octclf.core.scan import Plane, ScanKind
from napari_octclf.evaluation.figures import Calls
from napari_octclf.evaluation.heldout import ClassInfo
from napari_octclf.evaluation.intervals import Estimate, difference
from napari_octclf.evaluation.wording import UNKNOWN, TextTable, count, decimal, percent, signed
from napari_octclf.methods.feature_maps import MIN_SIDE
from napari_octclf.methods.method import Method, Recipe
from napari_octclf.methods.pipeline import Pipeline
from napari_octclf.methods.profile import common_profile
from napari_octclf.methods.views import Paired, sample_positions
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.study.cache import ArrayCache
from napari_octclf.study.sources import ScanHandle
from napari_octclf.study.study import Study
from napari_octclf.workflows.cluster import LOCAL, Runner
from napari_octclf.workflows.cohort import Cohort, CohortScan, describe_cohort, plan_cohort
from napari_octclf.workflows.compare import require_unchanged
from napari_octclf.workflows.explore import (
    Sheet,
    standardised,
)
from napari_octclf.workflows.labelled import pipeline_for
from napari_octclf.workflows.plan import DEFAULT_PLAN, Plan
from napari_octclf.workflows.validate import Validation, validate_cohort

RESULT_KIND = "scale-study"
DEFAULT_FACTORS = (2, 3, 4)
LARGEST_FACTOR = 16
# A line through two points always fits.
_FEWEST_REGIONS = 3
_FEWEST_PAIRED = 4

RSquared = tuple[float | None, ...]


class Scale(Record):
    """The outcome at a spacing ``factor`` times the finest. Changes are from the finest.

    ``r_squared`` holds, for each feature, the squared correlation over the regions between its
    values at this and at the scans' own spacing: first for all regions, then for each class's.
    """

    factor: float
    spacing_um: float | None
    auc: Estimate
    accuracy: Estimate
    auc_change: Estimate | None
    accuracy_change: Estimate | None
    r_squared: tuple[RSquared, ...]

    @property
    def title(self) -> str:
        spacing = f" ({self.spacing_um:.3g} µm)" if self.spacing_um else ""
        return f"{self.factor:g}×{spacing}"

    @property
    def known_r_squared(self) -> list[float]:
        """The features' R² over all regions, without those that are undefined."""
        return [each[0] for each in self.r_squared if each[0] is not None]


class ScaleStudy(Record):
    """Several spacings, compared on the tissue that all could read.

    They were ``acquired`` by a scanner, or else imitated. ``factors`` are those asked for, if any.
    """

    method: Method
    plan: Plan
    classes: tuple[ClassInfo, ...]
    names: tuple[str, ...]
    scales: tuple[Scale, ...]
    n_regions: int
    acquired: bool = False
    factors: tuple[float, ...] = ()
    simulated: bool
    notes: tuple[str, ...]

    def summary(self) -> TextTable:
        """Return a row of text for each spacing."""
        rows = [
            (
                scale.title,
                percent(scale.accuracy),
                signed(scale.accuracy_change) if scale.accuracy_change else UNKNOWN,
                decimal(scale.auc),
                signed(scale.auc_change) if scale.auc_change else UNKNOWN,
                f"{np.median(known):.2f}" if (known := scale.known_r_squared) else UNKNOWN,
            )
            for scale in self.scales
        ]
        tissue = (
            "the specimens that were scanned at each"
            if self.acquired
            else f"the same {count(self.n_regions, 'region')} with A-lines left out"
        )
        note = (
            f"{self.method.name}, validated afresh at each spacing on {tissue}, with paired 95% "
            "intervals. R² says how well a feature keeps its values: 1 is fully."
        )
        notes = [note, *self.notes, *["These data are simulated."] * self.simulated]
        header = ("Spacing", "Accuracy", "Change", "AUC", "Change", "Median R²")
        return TextTable(header, rows, " ".join(notes))

    def sheet(self) -> Sheet:
        """Return a row for each spacing and feature: its R², and that spacing's accuracy."""
        simulated = "yes" if self.simulated else "no"
        header = ["coarser by", "spacing (µm)", "feature", "simulated", "R²"]
        header += [f"R²: {info.name}" for info in self.classes]
        header += ["accuracy", "change in accuracy", "AUC", "change in AUC"]
        leading, values = [], []
        for scale in self.scales:
            figures = (scale.accuracy, scale.accuracy_change, scale.auc, scale.auc_change)
            features = list(zip(self.names, scale.r_squared, strict=False))
            for name, fits in features or [("", (None,) * (1 + len(self.classes)))]:
                leading.append([scale.factor, scale.spacing_um, name, simulated])
                values.append([*fits, *(figure and figure.value for figure in figures)])
        return Sheet(header, leading, np.array(values, float))


@dataclass(frozen=True)
class _Thinned(ScanHandle):
    """A scan as a scanner with a longer step would have taken it, before any map is made."""

    factor: float = 1

    @property
    def cache(self) -> ArrayCache:
        return super().cache.scoped("thinned", self.factor)

    def open(self, progress: Progress = SILENT) -> PreparedScan:
        scan = super().open(progress).scan
        rows, columns = (sample_positions(length, self.factor) for length in scan.shape[:2])
        rows = rows * (scan.kind is not ScanKind.BSCAN)
        data = np.stack([np.asarray(scan.data[row])[columns] for row in rows.tolist()])
        colour = None if scan.colour is None else scan.colour[:, columns]
        if colour is not None and scan.kind is ScanKind.ENFACE:
            colour = colour[rows]
        return PreparedScan(replace(scan, data=data, colour=colour), store=self.cache)


def _thinned(scan: CohortScan, factor: float) -> CohortScan:
    handle, record = scan.handle, scan.handle.record
    down = 1 if record.kind is ScanKind.BSCAN else factor
    (y, x, z), spacing = record.shape, record.description.spacing
    if x / factor < MIN_SIDE or (y > 1 and y / down < MIN_SIDE):
        raise OctclfError(f"Too few pixels of {record.name} would be left.")
    spacing = spacing.but(y=spacing.y and spacing.y * down, x=spacing.x and spacing.x * factor)
    record = record.but(
        description=record.description.but(spacing=spacing),
        shape=(int(y / down), int(x / factor), z),
        corrections=Corrections(),
    )

    def shrunk(outline: shapely.Geometry) -> shapely.Geometry:
        return shapely.transform(outline, lambda points: (points + 0.5) / (factor, down) - 0.5)

    old = scan.labelled
    labels = tuple(replace(each, outline=shrunk(each.outline), scan=record) for each in old.labels)
    excluded = None if old.excluded is None else shrunk(old.excluded)
    return CohortScan(
        _Thinned(handle.path, record, handle.study_cache, factor=factor),
        replace(old, record=record, labels=labels, excluded=excluded),
    )


def _acquisitions(scans: Sequence[CohortScan]) -> dict[float, list[CohortScan]]:
    """Return, by factor, the scans of the specimens that were scanned at several spacings."""
    steps = [float(f"{scan.handle.record.description.spacing.x or 0:.2g}") for scan in scans]
    taken = defaultdict(set)
    for scan, step in zip(scans, steps, strict=True):
        taken[scan.specimen_id].add(step)
    several = Counter(frozenset(own) for own in taken.values() if len(own) > 1)
    wanted = max(several, key=lambda own: several[own], default=frozenset())
    paired = [
        pair for pair in zip(scans, steps, strict=True) if wanted <= taken[pair[0].specimen_id]
    ]
    if len({scan.patient_id for scan, _ in paired}) < _FEWEST_PAIRED:
        return {}
    return {
        round(step / min(wanted), 1): [scan for scan, own in paired if own == step]
        for step in sorted(wanted)
    }


def _pipeline(
    method: Method, scans: Sequence[CohortScan], finest: Pipeline | None, factor: float
) -> Pipeline:
    """Fit a method to some scans, with a window that covers the same tissue as on the finest."""
    records = [scan.handle.record for scan in scans]
    own = pipeline_for(method, common_profile(records)[0], records)
    if finest is None or own.dense:
        return own
    before, after = (each.profile.pixel_um(each.plane) for each in (finest, own))
    zoom = (factor if own.plane is Plane.ENFACE else 1, factor)
    window = np.divide(finest.window, np.divide(after, before) if before and after else zoom)
    height, width = window.round().astype(int).clip(MIN_SIDE).tolist()
    extractor = finest.method.extractor.fitting(height, width)
    return own.but(method=method.but(extractor=extractor), window=(height, width))


# What is the same tissue at every spacing, by a region's id, its scan's id and its class.
Place = Callable[[int, int, int], tuple[int, ...]]
Run = tuple[Validation, Cohort]


def scale_study(
    study: Study,
    method: Method,
    plan: Plan = DEFAULT_PLAN,
    progress: Progress = SILENT,
    runner: Runner = LOCAL,
    *,
    factors: Sequence[float] = (),
) -> ScaleStudy:
    """Validate a method at several lateral spacings, and keep the result.

    ``factors`` say how many times coarser a scanner to imitate. Without any, it compares the real
    scans of specimens that were scanned at several spacings, if there are enough.
    """
    if factors and not all(1 < factor <= LARGEST_FACTOR for factor in factors):
        raise OctclfError(f"Give factors above 1 and up to {LARGEST_FACTOR}.")
    if isinstance(method.view, Paired):
        raise OctclfError("A second image has a spacing of its own. Choose a method without one.")
    state, recipe = study.state, Recipe.of(method)
    planned = plan_cohort(study, state, recipe, plan.groups)
    acquired = {} if factors else _acquisitions(planned.scans)
    comparable = method.extractor.gives == "vector"
    notes = [] if comparable else ["It learns other features at each spacing, so there is no R²."]
    runs: dict[float, Run] = {}
    for factor, step in progress.steps(sorted(acquired or {1, *(factors or DEFAULT_FACTORS)})):
        try:
            scans = acquired.get(factor) or [
                _thinned(scan, factor) if factor > 1 else scan for scan in planned.scans
            ]
            pipeline = _pipeline(method, scans, runs[1][1].pipelines[0] if runs else None, factor)
            cohort = replace(planned, scans=scans, pipelines=[pipeline])
            cohort = describe_cohort(cohort, step.part(0, 0.4), runner)
            runs[factor] = validate_cohort(cohort, recipe, plan, step.part(0.4, 1), runner), cohort
        except OctclfError as error:
            if len(runs) < 2:
                raise
            notes.append(f"It could not be made {factor:g}× coarser: {error}")
            break
    require_unchanged(study, state.labels_key)

    def place(region_id: int, scan_id: int, label: int) -> tuple[int, ...]:
        return (
            (state.scans[scan_id].specimen_id, label) if acquired else (region_id, scan_id, label)
        )

    shared = set.intersection(
        *({place(s.region_id, s.scan_id, s.label) for s in run.scores} for run, _ in runs.values())
    )
    finest, cohort = runs[1]
    result = ScaleStudy(
        method=method,
        plan=plan,
        classes=finest.classes,
        names=cohort.dataset().samples[0].names if comparable else (),
        scales=tuple(_scale(factor, runs[1], run, place, shared) for factor, run in runs.items()),
        n_regions=len(shared),
        acquired=bool(acquired),
        factors=tuple(factors),
        simulated=finest.simulated,
        notes=tuple(notes),
    )
    study.results.add(RESULT_KIND, method.name, state.labels_key, result)
    return result


def kept_scale_study(
    study: Study, method: Method, plan: Plan, factors: Sequence[float] = ()
) -> ScaleStudy | None:
    """Return the newest scale study asked for like this, if the labels are still the same."""
    kept = study.results.readable(RESULT_KIND, ScaleStudy)
    results = (found for entry, found in kept if entry.labels_key == study.state.labels_key)
    asked = (method, plan, tuple(factors))
    return next((each for each in results if (each.method, each.plan, each.factors) == asked), None)


def _scale(
    factor: float, fine: Run, coarse: Run, place: Place, shared: set[tuple[int, ...]]
) -> Scale:
    before, after = (
        Calls.of(
            [s for s in run.scores if place(s.region_id, s.scan_id, s.label) in shared], run.classes
        )
        for run, _ in (fine, coarse)
    )
    auc, old_auc = after.auc(), before.auc()
    accuracy, old_accuracy = after.accuracy(), before.accuracy()
    if not (auc and old_auc and accuracy and old_accuracy):
        raise OctclfError("Only one class has regions that can be scored. Label more regions.")
    changed = factor > 1
    comparable = changed and fine[1].pipelines[0].method.extractor.gives == "vector"
    return Scale(
        factor=factor,
        spacing_um=coarse[0].profile.step_um.x,
        auc=auc.estimate(),
        accuracy=accuracy.estimate(),
        auc_change=difference(auc, old_auc) if changed else None,
        accuracy_change=difference(accuracy, old_accuracy) if changed else None,
        r_squared=_agreement(fine[1], coarse[1], place, sorted(shared)) if comparable else (),
    )


def _agreement(
    fine: Cohort, coarse: Cohort, place: Place, shared: Sequence[tuple[int, ...]]
) -> tuple[RSquared, ...]:
    """Return each of the fine cohort's features' R². Long distances may not fit coarse windows."""

    def means(cohort: Cohort) -> dict[str, Floats]:
        samples = cohort.dataset().samples[0]
        places = [place(row.region.id, row.scan.id, row.label) for row in cohort.rows]
        members = np.array([[own == each for own in places] for each in shared])
        values = members @ samples.pool(samples.features) / members.sum(axis=1, keepdims=True)
        return dict(zip(samples.names, values.T, strict=True))

    old, new, labels = means(fine), means(coarse), np.array([each[-1] for each in shared])
    before = np.transpose(list(old.values()))
    after = np.transpose([new.get(name, np.zeros(len(shared))) for name in old])
    subsets = [labels >= 0, *(labels == label for label in range(len(fine.classes)))]
    fits = np.transpose([_r_squared(before[rows], after[rows]) for rows in subsets])
    return tuple(tuple(None if np.isnan(r) else round(r, 4) for r in row) for row in fits.tolist())


def _r_squared(before: Floats, after: Floats) -> Floats:
    if len(before) < _FEWEST_REGIONS:
        return np.full(before.shape[1], np.nan)
    before, after = standardised(before), standardised(after)
    defined = before.any(axis=0) & after.any(axis=0)
    return np.where(defined, np.square((before * after).mean(axis=0)), np.nan)
