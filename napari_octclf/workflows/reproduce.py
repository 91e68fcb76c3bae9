"""Each paper's own protocol beside ours, and the settings that each paper compared.

Only here may an outline mask a window, a patient be on both sides of a split, or a choice be made
on the test data. No fit leaves this module, and locked patients are never read.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

import numpy as np

from napari_octclf.classifiers.base import Classifier
from napari_octclf.core.arrays import Array, Ints
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.geometry import whole_plane
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.records import Record
from napari_octclf.core.scan import plane_shape
from napari_octclf.evaluation.calling import two_sided
from napari_octclf.evaluation.figures import Calls
from napari_octclf.evaluation.heldout import Fold, Protocol, RegionScore, make_folds
from napari_octclf.evaluation.intervals import Estimate
from napari_octclf.evaluation.whole_scans import whole_scans
from napari_octclf.evaluation.wording import UNKNOWN, TextTable, decimal, mean_count, percent
from napari_octclf.methods.method import Method, Recipe
from napari_octclf.methods.pipeline import Pipeline
from napari_octclf.methods.presets import leading_method, recipe_named, with_settings
from napari_octclf.methods.sampling import Dataset, choose_examples
from napari_octclf.study.state import State
from napari_octclf.study.study import Study
from napari_octclf.workflows.cluster import LOCAL, Runner
from napari_octclf.workflows.cohort import Cohort, CohortScan, gather
from napari_octclf.workflows.compare import require_unchanged
from napari_octclf.workflows.plan import Group, Plan, class_infos, settle_groups
from napari_octclf.workflows.validate import validate

FLATTERS = (
    "Only the held-out figure says how a method does on new patients. The others are flattered by "
    "masking by the outline, splitting within patients or tuning on the test data."
)
# A short run takes ten folds in place of leaving out each of more units than this.
_MOST_SINGLY = 40
_SHORT_SEEDS, _PAPER_SEEDS = 3, 10
_LEAST_WINDOW = 8
# It also takes a paper's lighter method, since each is fitted dozens of times.
_LIGHTER: dict[str, tuple[str, dict[str, object]]] = {
    "textons-3d": ("textons-2d", {"steps": 2}),
    "conv-lstm": ("cnn-3d", {"steps": 2, "extractor.side_px": 32, "classifier.epochs": 8}),
}

Settings = Mapping[str, Sequence[object]]

_CLASSIFIERS: Settings = {"classifier.name": ("svm", "lda", "trees", "mlp")}
_TEXTONS: Settings = {"classifier.textons": (20, 40, 80), "classifier.neighbours": (5, 10, 20)}
# By the name of the extractor.
COMPARED: dict[str, Settings] = {
    "haralick": _CLASSIFIERS,
    "ctsw": _CLASSIFIERS,
    "histogram": {
        "classifier.name": ("logistic", "svm"),
        "classifier.only": ("mean, entropy", "energy, skewness, entropy"),
    },
    "textons-2d": _TEXTONS,
    "textons-3d": _TEXTONS,
    "vgg-trunk": {"extractor.name": ("patches",), "classifier.name": ("vgg-tuned", "vgg-random")},
}


def variants(method: Method, settings: Settings | None = None) -> list[Recipe]:
    """Return a method at every combination of some settings, by default those of its paper."""
    if not (settings := settings or COMPARED.get(method.extractor.name)):
        raise OctclfError(
            f"No paper compared settings of {method.name}. Choose ctsw, scattering, textons-2d, "
            "textons-3d or vgg, or name the settings with 'octclf sweep --vary'."
        )
    recipes = []
    for values in product(*settings.values()):
        chosen = dict(zip(settings, values, strict=True))
        name = "; ".join(
            f"{path.rpartition('.')[2]} {value}".removeprefix("name ")
            for path, value in chosen.items()
            if len(settings[path]) > 1
        )
        changed = with_settings(Recipe.of(method), chosen).methods[0]
        recipes.append(Recipe.of(changed.but(name=name or method.name)))
    return recipes


@dataclass(frozen=True)
class Paper:
    """How a paper got its main figure.

    It held out one ``unit`` or some at a time, and chose its ``tuning`` on the test data. A
    ``two_sided`` one told all cancers from the rest.
    """

    preset: str
    measure: Literal["accuracy", "AUC"]
    two_sided: bool
    unit: Literal["patient", "region"]
    protocol: Protocol
    tuning: Literal["threshold", "settings", "seed"] | None


PAPERS = {
    "multilayer": Paper("ctsw", "accuracy", True, "patient", "leave-one-out", "threshold"),
    "scattering": Paper("scattering", "AUC", True, "region", "two-thirds", "settings"),
    "bscan-texture": Paper("bscan-texture", "accuracy", False, "region", "leave-one-out", None),
    "textons": Paper("textons-3d", "AUC", False, "region", "ten-folds", "settings"),
    "networks": Paper("conv-lstm", "AUC", True, "patient", "leave-one-out", "seed"),
}


class PaperFigures(Record):
    """One paper's kind of figure over the same regions, as its liberties are taken one by one.

    Attributes
    ----------
    held_out
        Ours: regions scored from whole scans, painted by models that never saw the patient.
    masked
        The same folds, with each region cut out by its outline.
    split
        Those cut-out regions, split as in the paper.
    as_published
        The same, at the best of what the paper chose on its test data.
    lesion_sensitivity, false_areas_per_healthy_scan, dice
        What the held-out overlays found, which no figure over regions shows.
    """

    paper: str
    method: str
    measure: str
    protocol: str = ""
    held_out: Estimate | None = None
    masked: Estimate | None = None
    split: Estimate | None = None
    as_published: Estimate | None = None
    lesion_sensitivity: Estimate | None = None
    false_areas_per_healthy_scan: Estimate | None = None
    dice: Estimate | None = None
    not_run: str | None = None


class Reproduction(Record):
    papers: tuple[PaperFigures, ...]
    simulated: bool
    warning: str = FLATTERS

    def table(self) -> TextTable:
        def step(figure: Estimate | None, before: Estimate | None) -> str:
            gain = figure and before and f"{round(figure.value - before.value, 2) + 0.0:+.2f}"
            return gain.replace("-", "−") if gain else UNKNOWN

        rows = [
            (
                f"{each.paper}, {each.measure}",
                decimal(each.held_out),
                step(each.masked, each.held_out),
                step(each.split, each.masked),
                step(each.as_published, each.split),
                f"{each.as_published.value:.2f}" if each.as_published else UNKNOWN,
            )
            for each in self.papers
        ]
        header = ("Paper", "Held out", "Masking", "Its split", "Tuning", "As published (flattered)")
        notes = [self.warning, *["These data are simulated."] * self.simulated]
        return TextTable(header, rows, "\n".join([*notes, *map(_account, self.papers)]))


def _account(each: PaperFigures) -> str:
    if each.not_run:
        return f"{each.paper} was not run. {each.not_run}"
    found = (
        f" Held out, it finds {percent(each.lesion_sensitivity)} of lesions, with "
        f"{mean_count(each.false_areas_per_healthy_scan)} false areas for each healthy scan, and "
        f"matches the outlines by {decimal(each.dice)}."
    )
    return f"{each.paper}: {each.method}, {each.protocol}.{found * bool(each.lesion_sensitivity)}"


def reproduce(
    study: Study,
    papers: Sequence[str] = (),
    groups: Sequence[Group] = (),
    progress: Progress = SILENT,
    runner: Runner = LOCAL,
    *,
    full: bool = False,
) -> Reproduction:
    """Repeat some papers, or all five, on a study's regions. Nothing is kept but features.

    Without ``full``, the slowest methods and protocols are cut down, and each row says how.
    """
    if unknown := [name for name in papers if name not in PAPERS]:
        raise OctclfError(f"There is no paper '{unknown[0]}'. Choose among: {', '.join(PAPERS)}.")
    state, rows = study.state, []
    for name, step in progress.steps(list(dict.fromkeys(papers or PAPERS))):
        paper = PAPERS[name]
        row = PaperFigures(paper=name, method=paper.preset, measure=paper.measure)
        plan = Plan(groups=tuple(groups) or (_sides(state) if paper.two_sided else ()))
        try:
            rows.append(_repeat(study, paper, row, plan, step, runner, full))
        except OctclfError as error:
            rows.append(row.but(not_run=str(error)))
    if all(row.not_run for row in rows):
        raise OctclfError(f"No paper can be repeated on {study.folder}. {rows[0].not_run}")
    require_unchanged(study, state.labels_key)
    return Reproduction(papers=tuple(rows), simulated=state.simulated)


def _sides(state: State) -> tuple[Group, ...]:
    groups = settle_groups(state, ())
    suspicious = np.array([info.suspicious for info in class_infos(state, groups)], bool)
    ids = np.array([group.class_ids[0] for group in groups])
    if len(groups) < 3 or not two_sided(suspicious):
        return ()
    sides = {"Not suspicious": ids[~suspicious], "Suspicious": ids[suspicious]}
    return tuple(Group(name=name, class_ids=own.tolist()) for name, own in sides.items())


def _repeat(
    study: Study,
    paper: Paper,
    row: PaperFigures,
    plan: Plan,
    progress: Progress,
    runner: Runner,
    full: bool,
) -> PaperFigures:
    preset, lighter = (paper.preset, {}) if full else _LIGHTER.get(paper.preset, (paper.preset, {}))
    method = leading_method(with_settings(recipe_named(preset), lighter))
    ours = validate(study, Recipe.of(method), plan, progress.part(0, 0.4), runner, store=False)
    cohort = gather(study, Recipe.of(method), plan.groups, progress.quiet(), runner)
    cohort = _masked(cohort, ours.scores, progress.part(0.4, 0.5), runner)
    dataset, classes = cohort.dataset(), cohort.classes
    places = [(each.region.id, each.scan.id) for each in cohort.rows]

    def scored(fit: Attempt, units: Ints, folds: Sequence[Fold], step: Progress) -> Calls:
        parts = runner.map(_test, (dataset, fit, units), folds, step, f"Repeating {row.paper}")
        return Calls.of([score for part in parts for score in part], classes)

    held = [each for each in ours.scores if (each.region_id, each.scan_id) in places]
    same_folds = [
        Fold(number, 0, np.array([each.patient_id for each in held if each.fold == number]))
        for number in sorted({each.fold for each in held})
    ]
    usual = (method.classifier, 0)
    masked = split = scored(usual, dataset.patients, same_folds, progress.part(0.5, 0.6))
    units = dataset.patients if paper.unit == "patient" else np.arange(len(places))
    folds, protocol = _folds(paper, units, dataset.labels, full)
    if method.classifier.costly and not full:
        folds, protocol = same_folds, "our folds by patient (shortened)"
    else:
        split = scored(usual, units, folds, progress.part(0.6, 0.7))
    tried, chosen = _choices(paper, method, full)
    runs = [
        split if fit == usual else scored(fit, units, folds, step)
        for fit, step in progress.part(0.7, 1).steps(tried)
    ]
    if paper.tuning == "threshold" and len(classes) == 2:
        runs, chosen = [_at_best_threshold(split)], ", at the best threshold"
    found = whole_scans(ours.scans, classes) if ours.scans else None
    return row.but(
        method=method.name + " (lightened)" * bool(lighter),
        protocol=protocol + chosen,
        held_out=_figure(paper, Calls.of(held, classes)),
        masked=_figure(paper, masked),
        split=_figure(paper, split),
        as_published=max((_figure(paper, each) for each in runs), key=lambda one: one.value),
        lesion_sensitivity=found and found.lesion_sensitivity,
        false_areas_per_healthy_scan=found and found.false_areas_per_healthy_scan,
        dice=found and found.dice,
    )


# A classifier, and its seed.
Attempt = tuple[Classifier, int]


def _choices(paper: Paper, method: Method, full: bool) -> tuple[list[Attempt], str]:
    """Return the fits of which a paper reported the best, and words for that."""
    fits = [(method.classifier, 0)]
    if paper.tuning == "seed":
        fits = [(method.classifier, n) for n in range(_PAPER_SEEDS if full else _SHORT_SEEDS)]
    elif paper.tuning == "settings":
        settings = COMPARED[method.extractor.name]
        if settings is _TEXTONS and not full:
            settings = {"classifier.textons": (20, 40), "classifier.neighbours": (5, 10)}
        fits = [(each.methods[0].classifier, 0) for each in variants(method, settings)]
    what = "runs" if paper.tuning == "seed" else "settings"
    return fits, f", the best of {len(fits)} {what}" * (len(fits) > 1)


def _folds(paper: Paper, units: Ints, labels: Ints, full: bool) -> tuple[list[Fold], str]:
    protocol, unit = paper.protocol, paper.unit
    short = protocol == "leave-one-out" and not full and len(np.unique(units)) > _MOST_SINGLY
    protocol = "ten-folds" if short else protocol
    words = {
        "leave-one-out": f"leaving out one {unit} at a time",
        "ten-folds": f"ten folds of {unit}s" + " (shortened)" * short,
        "two-thirds": f"100 random thirds of the {unit}s",
    }
    return make_folds(units, labels, protocol, Plan(protocol=protocol).n_repeats), words[protocol]


def _masked(
    cohort: Cohort, scores: Sequence[RegionScore], progress: Progress, runner: Runner
) -> Cohort:
    """Return the scored regions of a cohort, each described without the tissue around it."""
    scored = {(each.region_id, each.scan_id) for each in scores}
    scans = [
        replace(scan, labelled=replace(scan.labelled, labels=labels))
        for scan in cohort.scans
        for labels in [tuple(r for r in scan.labelled.labels if (r.region.id, r.scan.id) in scored)]
        if labels
    ]
    found = runner.map(_cut_out, cohort.pipelines[0], scans, progress, "Cutting out the regions")
    kept = [
        (row, table)
        for scan, tables in zip(scans, found, strict=True)
        for row, table in zip(scan.labelled.labels, tables, strict=True)
        if len(table)
    ]
    if len({row.label for row, _ in kept}) < len(cohort.classes):
        raise OctclfError("A class has no region that is large enough. Outline some of each.")
    return replace(cohort, rows=[row for row, _ in kept], tables=[[table] for _, table in kept])


def _cut_out(pipeline: Pipeline, scan: CohortScan, progress: Progress) -> list[Array]:
    """Describe each region as if all else were excluded, in windows no larger than it."""
    record, prepared, tables = scan.handle.record, scan.handle.open(progress.quiet()), []
    field = whole_plane(plane_shape(record.shape, record.kind.plane))
    strides = pipeline.open(prepared).strides
    for row, step in progress.steps(scan.labelled.labels):
        left, top, right, bottom = row.outline.bounds
        extent = np.divide(
            [np.inf if pipeline.samples_bscans else bottom - top, right - left], strides
        )
        height, width = np.minimum(pipeline.window, extent.clip(_LEAST_WINDOW)).round().astype(int)
        alone = replace(scan, labelled=replace(scan.labelled, excluded=field - row.outline))
        features = alone.feature_map(pipeline, (int(height), int(width)), step, prepared)
        tables.append(choose_examples(features, [row]))
    return tables


def _test(
    asked: tuple[Dataset, Attempt, Ints], fold: Fold, progress: Progress
) -> list[RegionScore]:
    dataset, (classifier, seed), units = asked
    if not dataset.has_every_class(fold.teaches(units)):
        return []
    training, tested = dataset.of(fold.teaches(units)), dataset.of(fold.tests(units))
    weights = classifier.fit(training.training_set(training.samples[0], seed), progress.quiet())
    pooled = tested.samples[0].pool(classifier.predict(weights, tested.samples[0].features))
    return [
        RegionScore(
            region_id=0,
            scan_id=0,
            patient_id=patient,
            label=label,
            probabilities=probabilities.tolist(),
            predicted=probabilities.argmax(),
            repeat=fold.repeat,
        )
        for patient, label, probabilities in zip(
            tested.patients, tested.labels, pooled, strict=True
        )
    ]


def _at_best_threshold(calls: Calls) -> Calls:
    from sklearn.metrics import roc_curve

    false, true, thresholds = roc_curve(calls.labels, calls.probabilities[:, 1])
    others, members = np.bincount(calls.labels, minlength=2)
    best = thresholds[np.argmax(true * members - false * others)]
    return replace(calls, predicted=(calls.probabilities[:, 1] >= best).astype(int))


def _figure(paper: Paper, calls: Calls) -> Estimate:
    if (figure := calls.auc() if paper.measure == "AUC" else calls.accuracy()) is None:
        raise OctclfError("Too few regions could be tested. Label more patients of each class.")
    return figure.estimate()
