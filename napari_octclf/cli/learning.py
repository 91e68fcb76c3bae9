"""Commands that extract features, validate, train, fetch weights and look inside a model."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from napari_octclf.cli.options import (
    AUTO_METHOD,
    FROM_FILE,
    USUAL_PLAN,
    JsonFlag,
    MethodOptions,
    PlanOptions,
    Prevalence,
    ScanOptions,
    Scheduler,
    print_json,
    print_notes,
    progress_bar,
)
from napari_octclf.core.errors import OctclfError

if TYPE_CHECKING:
    from napari_octclf.optics.prepared import PreparedScan
    from napari_octclf.study.state import State
    from napari_octclf.workflows.labelled import LeftOut
    from napari_octclf.workflows.validate import Validation

_SIMULATED = "These data are simulated."


def _print_left_out(left_out: Sequence["LeftOut"]) -> None:
    reasons = Counter(each.reason for each in left_out)
    print_notes(f"Left out {count} of the regions: {reason}" for reason, count in reasons.items())


def features(
    study: Path,
    /,
    *,
    out: Path,
    method: MethodOptions = AUTO_METHOD,
    scheduler: Scheduler = None,
    json: JsonFlag = False,
) -> None:
    """Write a CSV table of features, with one row for each labelled window."""
    from napari_octclf.methods.presets import leading_method
    from napari_octclf.study.study import Study
    from napari_octclf.workflows.cluster import Runner
    from napari_octclf.workflows.explore import feature_table

    with Study(study) as opened, progress_bar() as progress:
        chosen = leading_method(method.recipe(progress))
        table = feature_table(opened, chosen, (), progress, Runner(scheduler))
    table.write(out)
    _print_left_out(table.cohort.left_out)
    windows, count = table.values.shape
    if json:
        print_json({"file": str(out), "method": chosen.name, "windows": windows, "features": count})
    else:
        print(f"Wrote {count} {chosen.name} features of {windows} windows to {out}")


def validate(
    study: Path,
    /,
    *,
    method: MethodOptions = AUTO_METHOD,
    plan: PlanOptions = USUAL_PLAN,
    model: Path | None = None,
    report: Path | None = None,
    code_patients: bool = False,
    prevalence: Prevalence = None,
    scheduler: Scheduler = None,
    json: JsonFlag = False,
) -> None:
    """Measure how well a method does on patients that it has not seen.

    Parameters
    ----------
    model
        Tests this saved model instead, on the patients that it was not trained on.
    report
        Also writes a self-contained HTML report.
    code_patients
        Replaces patient ids with codes in the report.
    """
    from napari_octclf.core.files import check_output
    from napari_octclf.methods.model import load_model
    from napari_octclf.study.study import Study
    from napari_octclf.workflows import validate as job
    from napari_octclf.workflows.cluster import Runner
    from napari_octclf.workflows.external import validate_saved

    if report is not None:
        check_output(report, "study report")
    with Study(study) as opened:
        with progress_bar() as progress:
            how = (plan.plan(opened.state), progress, Runner(scheduler))
            if model is None:
                result = job.validate(opened, method.recipe(progress), *how, store=False)
            else:
                result = validate_saved(opened, load_model(model), *how, store=False)
        try:
            result.keep(opened)
        except OctclfError as error:
            print_notes([f"The result was not kept in the study. {error}"])
        if report is not None:
            from napari_octclf.reports.study import write_study_report

            write_study_report(opened, result, report, code_patients, prevalence=prevalence)
        print_validation(opened.state, result, prevalence, json)


def print_validation(
    state: "State", result: "Validation", prevalence: float | None, json: bool
) -> None:
    from napari_octclf.evaluation import wording
    from napari_octclf.workflows.shortcuts import check_shortcuts

    figures = result.figures()
    warnings = [each.sentence for each in check_shortcuts(state, result) if each.warning]
    warnings += wording.promise(figures, result.plan.sensitivity)
    _print_left_out(result.left_out)
    print_notes([*result.notes, *[_SIMULATED] * result.simulated])
    if not json:
        worth = [wording.predictive_text(figures, prevalence)] if prevalence else []
        print(*wording.describe(figures), *worth, *warnings, sep="\n")
        regions = wording.region_table(figures) if figures.whole_scans else None
        for table in (wording.figure_table(figures), regions, wording.subtype_table(figures)):
            if table and table.rows:
                print("", *table.lines(), sep="\n")
        print("", wording.INTERVALS, sep="\n")
        return
    print_notes([wording.ASK_SUSPICIOUS] * (not figures.positive))
    values = wording.at_prevalence(figures, prevalence) if prevalence else ()
    predictive = {
        f"{side}_predictive_value": value and value.model_dump()
        for side, value in zip(("positive", "negative"), values, strict=False)
    }
    names = [info.name for info in result.classes]
    predictions = [
        {
            "patient": state.patients[score.patient_id].name,
            "scan": state.scans[score.scan_id].name,
            "region": score.region_id,
            "label": names[score.label],
            "predicted": names[score.predicted],
            "probabilities": dict(zip(names, score.probabilities, strict=True)),
            **score.model_dump(include={"withheld", "fold", "repeat"}),
        }
        for score in result.scores
    ]
    details = {"plan", "protocol", "folds", "left_out", "notes", "simulated", "versions", "drop"}
    print_json(
        {
            "method": result.recipe.name,
            **figures.model_dump(mode="json"),
            **result.model_dump(mode="json", include=details),
            **predictive,
            "warnings": warnings,
            "predictions": predictions,
        }
    )


def train(
    study: Path,
    /,
    *,
    out: Path,
    method: MethodOptions = AUTO_METHOD,
    plan: PlanOptions = USUAL_PLAN,
    scheduler: Scheduler = None,
    json: JsonFlag = False,
) -> None:
    """Train a model on all labelled regions, and write its file."""
    from napari_octclf.core.files import check_output
    from napari_octclf.methods.model import save_model
    from napari_octclf.study.study import Study
    from napari_octclf.workflows import train as job
    from napari_octclf.workflows.cluster import Runner

    check_output(out, "model")
    with Study(study) as opened, progress_bar() as progress:
        recipe = method.recipe(progress)
        model = job.train(opened, recipe, plan.plan(opened.state), progress, Runner(scheduler))
    save_model(model, out)
    print_notes([*model.notes, *[_SIMULATED] * model.card.simulated])
    names = [info.name for info in model.classes]
    if json:
        counts = model.card.model_dump(include={"patients", "regions", "left_out", "simulated"})
        print_json({"file": str(out), "method": recipe.name, "classes": names, **counts})
    else:
        print(f"Wrote the {recipe.name} model of {', '.join(names)} to {out}")


def weights(
    *networks: Literal["resnet18", "dinov2-small", "vgg16"],
    folder: Path | None = None,
) -> None:
    """List the pretrained weights on this computer, download some, or copy them from a folder.

    Parameters
    ----------
    networks
        Downloads these from Hugging Face. auto uses resnet18 and dinov2-small, vgg uses vgg16.
    folder
        Takes the weights from the .safetensors files in this folder, and downloads nothing.
    """
    from napari_octclf.features import pretrained

    if folder is not None:
        pretrained.use_folder(folder)
    else:
        with progress_bar() as progress:
            for network, step in progress.steps(networks):
                pretrained.download(network, step)
    for name, published in pretrained.PUBLISHED.items():
        missing = f"missing ({published.megabytes} MB, {published.address})"
        print(f"{name}: {'present' if pretrained.weights_present(name) else missing}")


def explain(
    model: Path,
    scan: Path,
    /,
    *,
    out: Path,
    at: tuple[float, float] | None = None,
    options: ScanOptions = FROM_FILE,
) -> None:
    """Map what drove a model's decision: writes influence.tif and, of a network, slices.csv.

    Parameters
    ----------
    at
        Explains only the window around this column and row, which is much quicker.
    """
    from napari_octclf.core.files import writing_folder
    from napari_octclf.core.scan import plane_pixel_um
    from napari_octclf.io.tables import write_table
    from napari_octclf.io.writers import write_map
    from napari_octclf.methods.model import load_model
    from napari_octclf.workflows import explain as job

    loaded = load_model(model)
    with progress_bar() as progress:
        prepared = _prepare(scan, options)
        found = job.explain(loaded, prepared, at, progress)
    names = [info.name for info in loaded.classes]
    pixel_um = plane_pixel_um(prepared.scan.description, found.plane)
    with writing_folder(out, "explanation", scan) as draft:
        write_map(draft / "influence.tif", found.influence, pixel_um, channel_names=names)
        if (slices := found.by_depth) is not None:
            rows = zip(slices.depths.tolist(), *slices.scores.T.tolist(), strict=True)
            write_table(draft / "slices.csv", [f"depth ({slices.unit})", *names], list(rows))
    print(f"Wrote the explanation to {out}")


def textons(
    model: Path, scan: Path, /, *, out: Path, depth_px: int = 0, options: ScanOptions = FROM_FILE
) -> None:
    """Map a scan in a texton model's textons: writes textons.tif and histograms.csv.

    Parameters
    ----------
    depth_px
        The section's depth, in samples below the surface.
    """
    from napari_octclf.core.files import writing_folder
    from napari_octclf.core.scan import plane_pixel_um
    from napari_octclf.io.tables import write_table
    from napari_octclf.io.writers import write_map
    from napari_octclf.methods.model import load_model
    from napari_octclf.workflows.explain import texton_map

    loaded = load_model(model)
    with progress_bar() as progress:
        prepared = _prepare(scan, options)
        found = texton_map(loaded, prepared, depth_px, progress)
    pixel_um = plane_pixel_um(prepared.scan.description, found.plane)
    numbers = range(1, len(found.scan) + 1)
    rows = zip(numbers, *found.classes.tolist(), found.scan.tolist(), strict=True)
    header = ["texton", *(info.name for info in loaded.classes), "this scan"]
    with writing_folder(out, "textons", scan) as draft:
        write_map(draft / "textons.tif", found.textons, pixel_um)
        write_table(draft / "histograms.csv", header, list(rows))
    print(f"Wrote the textons {found.depth_px} samples below the surface to {out}")


def _prepare(scan: Path, options: ScanOptions) -> "PreparedScan":
    from napari_octclf.io.fingerprint import pixel_key
    from napari_octclf.io.scans import read_scan
    from napari_octclf.optics.prepared import PreparedScan
    from napari_octclf.study.locks import refuse_if_locked

    read = read_scan(scan, options.description())
    refuse_if_locked(pixel_key(read), read.name)
    return PreparedScan(read)


COMMANDS = (features, validate, train, weights, explain, textons)
