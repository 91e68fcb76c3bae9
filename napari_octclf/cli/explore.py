"""Commands that examine features, repeat the papers, and try other modalities and sites."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from napari_octclf.cli.options import (
    AUTO_METHOD,
    FROM_FILE,
    USUAL_PLAN,
    JsonFlag,
    MethodOptions,
    PlanOptions,
    Repeated,
    ScanOptions,
    Scheduler,
    print_json,
    print_notes,
    progress_bar,
)
from napari_octclf.core.errors import OctclfError

if TYPE_CHECKING:
    from napari_octclf.evaluation.comparison import Comparison

_CLEAREST = 10


def explore(
    study: Path,
    /,
    *,
    out: Path,
    method: MethodOptions = AUTO_METHOD,
    group: Repeated = (),
    scheduler: Scheduler = None,
    json: JsonFlag = False,
) -> None:
    """Test a method's features between classes, and write tables and plots into a folder.

    Parameters
    ----------
    group
        A class, or several under one name, as in validate.
    """
    from napari_octclf.methods.presets import leading_method
    from napari_octclf.reports.plots import write_exploration
    from napari_octclf.study.study import Study
    from napari_octclf.workflows import explore as job
    from napari_octclf.workflows.cluster import Runner
    from napari_octclf.workflows.explore import feature_table

    with Study(study) as opened, progress_bar() as progress:
        groups = PlanOptions(group=group).plan(opened.state).groups
        chosen = leading_method(method.recipe(progress))
        table = feature_table(opened, chosen, groups, progress.part(0, 0.8), Runner(scheduler))
        found = job.explore(table, progress.part(0.8, 1))
    files = write_exploration(out, found)
    print_notes([*job.table_notes(table), *found.notes])
    clearest = {}
    if found.tests is not None:
        clearest = {table.names[n]: found.tests.anova.q[n] for n in found.ranking[:_CLEAREST]}
    if json:
        about = {"method": chosen.name, "simulated": found.simulated, "notes": found.notes}
        print_json({**about, "corrected_p": clearest, "files": [str(file) for file in files]})
        return
    for name, q in clearest.items():
        print(f"{name}: ANOVA, corrected p = {q:.2g}")
    print(f"Wrote the tables and plots of {chosen.name} to {out}")


def scale_study(
    study: Path,
    /,
    *,
    method: MethodOptions = AUTO_METHOD,
    factor: Annotated[tuple[float, ...], Parameter(negative="", consume_multiple=False)] = (),
    out: Path | None = None,
    plan: PlanOptions = USUAL_PLAN,
    scheduler: Scheduler = None,
    json: JsonFlag = False,
) -> None:
    """Measure what coarser lateral sampling does to each feature and to the accuracy.

    Parameters
    ----------
    factor
        Imitates a step this many times longer, such as 2.5. Repeat it for more. By default the
        specimens that were scanned at several spacings are compared, or else 2, 3 and 4.
    out
        Also writes each feature's R² and a plot into this folder.
    """
    from napari_octclf.methods.presets import leading_method
    from napari_octclf.reports.plots import write_scale_study
    from napari_octclf.study.study import Study
    from napari_octclf.workflows import scale_study as job
    from napari_octclf.workflows.cluster import Runner

    with Study(study) as opened, progress_bar() as progress:
        chosen = leading_method(method.recipe(progress))
        how = (plan.plan(opened.state), progress, Runner(scheduler))
        result = job.scale_study(opened, chosen, *how, factors=factor)
    if out is not None:
        write_scale_study(out, result)
    if json:
        print_json(result.model_dump(mode="json"))
        return
    summary = result.summary()
    print(*summary.lines(), summary.note, sep="\n")


def pictures(
    scan: Path,
    /,
    *,
    out: Path,
    box: tuple[int, int, int, int] | None = None,
    options: ScanOptions = FROM_FILE,
) -> None:
    """Draw a region's binary patterns and wavelet bands, and its histogram of scattering.

    Parameters
    ----------
    box
        The region's first column and row, its width and its height. By default, all the tissue.
    """
    import shapely

    from napari_octclf.io.scans import read_scan
    from napari_octclf.optics.prepared import PreparedScan
    from napari_octclf.reports.plots import write_region_pictures
    from napari_octclf.workflows.explore import region_pictures

    outline = None
    if box is not None:
        left, top = box[0] - 0.5, box[1] - 0.5
        outline = shapely.box(left, top, left + box[2], top + box[3])
    with progress_bar() as progress:
        prepared = PreparedScan(read_scan(scan, options.description()))
        found = region_pictures(prepared, outline, progress)
    write_region_pictures(out, found)
    print_notes(found.notes)
    print(f"Wrote the pictures to {out}")


def reproduce(
    study: Path,
    /,
    *,
    paper: Repeated = (),
    group: Repeated = (),
    full: Annotated[bool, Parameter(negative="")] = False,
    scheduler: Scheduler = None,
    json: JsonFlag = False,
) -> None:
    """Run each paper's own protocol beside ours, to show how much it flatters. Saves no model.

    Parameters
    ----------
    paper
        multilayer, scattering, bscan-texture, textons or networks. By default all five.
    group
        A class, or several under one name, as in validate.
    full
        Shortens no protocol. The networks then take hours.
    """
    from napari_octclf.study.study import Study
    from napari_octclf.workflows import reproduce as job
    from napari_octclf.workflows.cluster import Runner

    with Study(study) as opened, progress_bar() as progress:
        groups = PlanOptions(group=group).plan(opened.state).groups
        result = job.reproduce(opened, paper, groups, progress, Runner(scheduler), full=full)
    if json:
        print_json(result.model_dump(mode="json"))
    else:
        print(*result.table().lines(), "", result.table().note, sep="\n")


def sweep(
    study: Path,
    /,
    *,
    method: MethodOptions = AUTO_METHOD,
    vary: Repeated = (),
    plan: PlanOptions = USUAL_PLAN,
    scheduler: Scheduler = None,
    json: JsonFlag = False,
) -> None:
    """Validate a method at several settings, on the same splits.

    Parameters
    ----------
    vary
        A setting and its values, such as classifier.textons=20,40,80. Repeat it for a grid. By
        default, what the method's paper compared.
    """
    from napari_octclf.methods.presets import leading_method
    from napari_octclf.study.study import Study
    from napari_octclf.workflows.cluster import Runner
    from napari_octclf.workflows.compare import compare
    from napari_octclf.workflows.reproduce import variants

    if bad := [text for text in vary if "=" not in text]:
        raise OctclfError(f"Cannot read --vary '{bad[0]}'. Write it as in extractor.levels=16,32.")
    settings = {path: values.split(",") for path, _, values in (t.partition("=") for t in vary)}
    with Study(study) as opened, progress_bar() as progress:
        recipes = variants(leading_method(method.recipe(progress)), settings)
        run = compare(opened, recipes, plan.plan(opened.state), progress, Runner(scheduler))
    _print_comparison(run.comparison, run.simulated, json)


def modalities(
    study: Path,
    /,
    *,
    image: str = "SHG",
    plan: PlanOptions = USUAL_PLAN,
    scheduler: Scheduler = None,
    json: JsonFlag = False,
) -> None:
    """Compare the OCT alone, a second modality alone and both, on the same patients.

    Parameters
    ----------
    image
        The name of each specimen's aligned image, or the modality of its en-face scan.
    """
    from napari_octclf.study.study import Study
    from napari_octclf.workflows.cluster import Runner
    from napari_octclf.workflows.compare import compare_modalities

    with Study(study) as opened, progress_bar() as progress:
        how = (plan.plan(opened.state), progress, Runner(scheduler))
        run = compare_modalities(opened, image, *how)
    _print_comparison(run.comparison, run.simulated, json)


def adapt(
    model: Path,
    study: Path,
    /,
    *,
    out: Path,
    plan: PlanOptions = USUAL_PLAN,
    scheduler: Scheduler = None,
    json: JsonFlag = False,
) -> None:
    """Adapt a saved model to a study's new patients, validate that, and write the new model."""
    from napari_octclf.core.files import check_output
    from napari_octclf.methods.model import load_model, save_model
    from napari_octclf.study.study import Study
    from napari_octclf.workflows import external as job
    from napari_octclf.workflows.cluster import Runner

    check_output(out, "model")
    with Study(study) as opened, progress_bar() as progress:
        how = (plan.plan(opened.state), progress, Runner(scheduler))
        found = job.adapt(opened, load_model(model), *how)
    save_model(found.model, out)
    print_notes([*found.model.notes, f"Wrote the adapted model to {out}"])
    print_notes([job.NO_GAIN] * found.worse)
    _print_comparison(found.comparison, found.model.card.simulated, json)


def _print_comparison(comparison: "Comparison", simulated: bool, json: bool) -> None:
    print_notes(["These data are simulated."] * simulated)
    if json:
        print_json({**comparison.model_dump(mode="json"), "simulated": simulated})
    else:
        print(*comparison.table().lines(), comparison.table().note, sep="\n")


COMMANDS = (explore, scale_study, pictures, reproduce, sweep, modalities, adapt)
