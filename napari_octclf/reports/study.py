"""The study report: a validation with what a reader needs to judge it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import shapely
from pydantic import Field

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.records import Record
from napari_octclf.core.scan import Plane, ScanKind, plane_pixel_um
from napari_octclf.evaluation import wording
from napari_octclf.evaluation.figures import Figures
from napari_octclf.evaluation.wording import TextTable
from napari_octclf.reports import account, plots
from napari_octclf.reports.account import Names
from napari_octclf.reports.page import (
    PagePicture,
    picture,
    plot_picture,
    render,
    scan_picture,
    write_html,
)
from napari_octclf.study.placement import regions_on_scan
from napari_octclf.study.sources import ScanHandle
from napari_octclf.study.state import State
from napari_octclf.study.study import Study
from napari_octclf.workflows.compare import (
    COMPARISON_KIND,
    CURVE_KIND,
    LUCK_KIND,
    ComparisonRun,
    CurveRun,
    LuckRun,
)
from napari_octclf.workflows.external import locked_account
from napari_octclf.workflows.reader_study import HEADINGS, reader_results
from napari_octclf.workflows.readers import agreement, reader_name
from napari_octclf.workflows.shortcuts import check_shortcuts
from napari_octclf.workflows.validate import Validation

if TYPE_CHECKING:
    from matplotlib.figure import Figure


STATEMENT = "statement"
_EXAMPLES = 6

Run = TypeVar("Run", ComparisonRun, CurveRun, LuckRun)


class Statement(Record):
    """What only a study's authors can say. It is kept in the study's preferences."""

    intended_use: str = Field(default="", title="Intended use")
    eligibility: str = Field(default="", title="Eligibility")
    reference_standard: str = Field(default="", title="Reference standard")
    ethics: str = Field(default="", title="Ethics")


@dataclass(frozen=True)
class Plot:
    draw: Callable[[Figure], object]
    caption: str


@dataclass(frozen=True)
class Mistake:
    """Something that a held-out model got wrong: a region, or else a point of the scan."""

    patient_id: int
    scan_id: int
    text: str
    region_id: int | None = None
    point: tuple[float, float] | None = None


def write_study_report(
    study: Study,
    validation: Validation,
    path: Path,
    code_patients: bool = False,
    progress: Progress = SILENT,
    prevalence: float | None = None,
) -> None:
    """Write a validation's report as one HTML file.

    With ``code_patients``, codes stand for patients and scans, and the study is not named. With a
    ``prevalence``, it has predictive values.
    """
    html = study_report(study, validation, code_patients, progress, prevalence)
    write_html(html, path, "study report")


def study_report(
    study: Study,
    validation: Validation,
    code_patients: bool = False,
    progress: Progress = SILENT,
    prevalence: float | None = None,
) -> str:
    """Return the HTML that ``write_study_report`` writes."""
    state, figures = study.state, validation.figures()
    names = Names(state, code_patients)
    statement = study.preferences.get(STATEMENT, Statement())
    compared = _alongside(study, validation, COMPARISON_KIND, ComparisonRun)
    luck = _alongside(study, validation, LUCK_KIND, LuckRun)
    comparison = compared and compared.comparison
    pictures = {
        name: picture(plot.draw, plot.caption, 420 if name == "patient-flow" else 300)
        for name, plot in study_plots(study, validation, figures).items()
        if name != "confusion"
    }
    worst: dict[int, Mistake] = {}
    for each in mistakes(validation):
        worst.setdefault(each.patient_id, each)
    return render(
        "study.html",
        subject="" if code_patients else study.name,
        coded=code_patients,
        simulated=validation.simulated,
        stale=validation.labels_key != state.labels_key,
        method=validation.recipe.name,
        summary=[
            *wording.describe(figures),
            *wording.promise(figures, validation.plan.sensitivity),
            *([wording.predictive_text(figures, prevalence)] if prevalence else []),
            *([luck.test.verdict] if luck else []),
            *map(names.message, validation.notes),
            *locked_account(study),
        ],
        question=wording.question(figures),
        figures=wording.figure_table(figures),
        subtypes=wording.subtype_table(figures),
        regions=figures.whole_scans and wording.region_table(figures),
        classes=wording.class_table(figures),
        confusion=figures.n_regions and wording.confusion_table(figures),
        plots=pictures,
        breakdowns=[
            account.breakdown_table(column, account.breakdown(validation, groups))
            for column, groups in account.case_groups(names, validation).items()
        ],
        shortcuts=check_shortcuts(state, validation),
        comparison=comparison
        and comparison.but(skipped=[*map(names.message, comparison.skipped)]).table(),
        agreement=_agreement_table(state, progress.quiet()),
        reader_study=_reader_study_table(state),
        failures=[
            _example(study, names, mistake, step)
            for mistake, step in progress.steps([*worst.values()][:_EXAMPLES], "Drawing examples")
        ],
        cohort=account.cohort_table(validation),
        scanners=account.scanner_table(names, validation),
        left_out=account.left_out_table(names, validation),
        paragraph=account.methods_paragraph(validation, figures),
        settings=account.settings_table(validation.methods.methods),
        statement={
            field.title: names.text(getattr(statement, name))
            for name, field in Statement.model_fields.items()
        },
    )


def _agreement_table(state: State, progress: Progress) -> TextTable | None:
    found = agreement(state, progress)
    rows = [
        (
            " and ".join(map(reader_name, pair.readers)),
            *map(str, (pair.patients, pair.scans)),
            *map(pair.written, ("kappa", "dice")),
        )
        for pair in found.pairs
    ]
    note = (
        "Kappa is agreement beyond chance on whether a scan is suspicious, and Dice the overlap of "
        "the suspicious outlines, before any settling. The 95% intervals are over patients. "
        f"Disagreements not yet settled: {len(found.disagreements)}."
    )
    header = ("Readers", "Patients", "Scans", "Kappa", "Dice")
    return TextTable(header, rows, " ".join([note, *found.notes])) if rows else None


def _reader_study_table(state: State) -> TextTable | None:
    if not state.answers:
        return None
    found = reader_results(state)
    methods = ", ".join(sorted({showing.method for showing in state.showings.values()}))
    note = (
        "Each scan was called from the OCT alone, and at once again with the overlay of a model "
        f"({methods}) that never saw its patient. Some gain may come from looking twice."
    )
    return TextTable(HEADINGS, [row.cells() for row in found.rows], " ".join([note, *found.notes]))


def validation_plots(validation: Validation, figures: Figures) -> dict[str, Plot]:
    """Return the plots that a validation's figures allow, by their files' names."""
    found, scans, made = {}, figures.whole_scans, "The ring marks the calls as made."
    if scans and scans.froc:
        found["froc"] = Plot(
            partial(plots.plot_froc, scans=scans), f"Each dot is a threshold. {made}"
        )
    if scans and scans.by_size:
        caption = "In brackets, the number of lesions. A width is that of a circle of equal area."
        found["lesion-sizes"] = Plot(partial(plots.plot_sizes, scans=scans), caption)
    sides = {"Patients": scans and figures.per_patient, "Regions": figures.suspicious_regions}
    for units, level in sides.items():
        if level and level.auc:
            draw = partial(plots.plot_suspicion, level=level, units=units)
            found[f"roc-{units.lower()}"] = Plot(draw, f"Suspicious against the rest. {made}")
    if figures.auc is not None and (len(figures.classes) > 2 or not figures.positive):
        draw = partial(plots.plot_classes, figures=figures, classes=validation.classes)
        found["roc-classes"] = Plot(draw, "Each class's regions against all the others.")
    if figures.calibration:
        draw = partial(plots.plot_calibration, calibration=figures.calibration)
        found["calibration"] = Plot(draw, wording.calibration_note(figures))
        found["confusion"] = Plot(partial(plots.plot_confusion, figures=figures), "")
    return found


def study_plots(study: Study, validation: Validation, figures: Figures) -> dict[str, Plot]:
    """Return a validation's plots, the flow of patients, and those of results made alongside."""
    found = validation_plots(validation, figures)
    flow = partial(plots.plot_flow, stages=account.patient_flow(study.state, validation))
    found["patient-flow"] = Plot(flow, "From the study's patients to their results.")
    compared = _alongside(study, validation, COMPARISON_KIND, ComparisonRun)
    if compared and compared.comparison.methods[0].roc:
        found["comparison"] = Plot(
            partial(plots.plot_comparison, comparison=compared.comparison), plots.BAND_NOTE
        )
    if run := _alongside(study, validation, CURVE_KIND, CurveRun):
        draw = partial(plots.plot_learning_curve, curve=run.curve)
        found["learning-curve"] = Plot(draw, run.curve.verdict)
    return found


def _alongside(study: Study, validation: Validation, kind: str, record: type[Run]) -> Run | None:
    """Return the newest stored result of one kind with a validation's labels, plan and method."""
    for entry, run in study.results.readable(kind, record):
        if entry.labels_key == validation.labels_key and validation.protocol:
            same = isinstance(run, ComparisonRun) or run.recipe == validation.recipe
            if same and run.plan == validation.plan:
                return run
    return None


def missed_lesions(validation: Validation) -> list[Mistake]:
    """Return the lesions that were not found, the largest first."""
    missed = [(s, each) for s in validation.scans for each in s.lesions if not each.found]
    return _once(
        Mistake(
            scan.patient_id,
            scan.scan_id,
            f"missed {validation.classes[each.label].name} of {_size(each.pixels, each.area_mm2)}",
            each.region_id,
        )
        for scan, each in sorted(missed, key=lambda pair: -pair[1].pixels)
    )


def false_areas(validation: Validation) -> list[Mistake]:
    """Return the areas marked on healthy tissue, the most suspicious first."""
    false = [(s, each) for s in validation.scans for each in s.areas if each.outcome == "false"]
    return _once(
        Mistake(
            scan.patient_id,
            scan.scan_id,
            f"false area of {_size(each.pixels, each.area_mm2)}",
            point=(each.x, each.y),
        )
        for scan, each in sorted(false, key=lambda pair: -pair[1].suspicion)
    )


def called_regions(validation: Validation, cell: tuple[int, int] | None = None) -> list[Mistake]:
    """Return the wrongly called regions, or those of one (label, call), the surest first."""
    classes, regions = validation.classes, dict[tuple[int, int], Mistake]()
    for s in sorted(validation.scores, key=lambda each: -each.probabilities[each.predicted]):
        if (s.label, s.predicted) == cell or (cell is None and s.label != s.predicted):
            text = f"labelled {classes[s.label].name}, {wording.call_text(s, classes)}"
            mistake = Mistake(s.patient_id, s.scan_id, text, s.region_id)
            regions.setdefault((s.region_id, s.scan_id), mistake)
    return list(regions.values())


def mistakes(validation: Validation) -> list[Mistake]:
    """Return missed lesions and false areas in turn, and then wrongly called regions."""
    pairs = zip_longest(missed_lesions(validation), false_areas(validation))
    return [each for pair in pairs for each in pair if each] + called_regions(validation)


def _once(found: Iterable[Mistake]) -> list[Mistake]:
    return list(dict.fromkeys(found))


def _size(pixels: int, area_mm2: float | None) -> str:
    return wording.count(pixels, "pixel") if area_mm2 is None else f"{area_mm2:.3g} mm²"


def _example(study: Study, names: Names, mistake: Mistake, progress: Progress) -> PagePicture:
    caption = f"{names.patient(mistake.patient_id)}, {names.scan(mistake.scan_id)}: {mistake.text}."
    scan = names.state.scans.get(mistake.scan_id)
    regions = regions_on_scan(names.state, scan.id) if scan else []
    placed = next((each for each in regions if each.region.id == mistake.region_id), None)
    if scan is None or not (placed or mistake.point):
        return PagePicture("", 0, f"{caption} It has since been removed.")
    try:
        prepared = ScanHandle.of(study, scan).open(progress)
        image = scan_picture(prepared, placed.bscan if placed else None, progress)
    except OctclfError:
        return PagePicture("", 0, f"{caption} Its scan could not be opened for a picture.")
    margin = min(image.shape[:2]) / 8
    outline = placed.outline if placed else shapely.Point(mistake.point).buffer(margin / 2)
    plane = placed.plane if placed else Plane.BSCAN if scan.kind is ScanKind.BSCAN else Plane.ENFACE
    draw = partial(
        plot_picture,
        layers=[image],
        shape=image.shape,
        pixel_um=plane_pixel_um(scan.description, plane),
        outlines={"": outline},
        view=outline.envelope.buffer(max(outline.area**0.5 / 4, margin), join_style="mitre"),
    )
    return picture(draw, caption, width=195)
