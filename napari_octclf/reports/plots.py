"""matplotlib plots that the window and the reports share. Each draws on a figure it is given."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.files import writing
from napari_octclf.evaluation.comparison import MATCH, ROC_GRID, Comparison, LearningCurve
from napari_octclf.evaluation.figures import Figures, Reliability, UnitFigures
from napari_octclf.evaluation.heldout import ClassInfo
from napari_octclf.evaluation.intervals import Estimate
from napari_octclf.evaluation.whole_scans import WholeScans
from napari_octclf.features.ctsw import BANDS, DETAIL_ZERO
from napari_octclf.workflows.explore import (
    Exploration,
    RegionPictures,
    ScatteringFit,
    Sheet,
    standardised,
)
from napari_octclf.workflows.scale_study import ScaleStudy

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

    from napari_octclf.classifiers.base import Loss
    from napari_octclf.core.arrays import Bytes
    from napari_octclf.workflows.explain import DepthScores, TextonMap

BAND_NOTE = "A line is the mean over the splits, and its band one standard deviation between them."
_INK = "#0072b2"
_CHANCE = "#999999"
_METHODS = (_INK, "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")


def plot_froc(figure: Figure, scans: WholeScans) -> None:
    """Draw lesions found against false areas as the threshold moves, and the calls as made."""
    from matplotlib.ticker import PercentFormatter

    axes = _axes(
        figure, "Finding more, at a cost (FROC)", "False areas per healthy scan", "Lesions found"
    )
    points = [(each.false_areas_per_healthy_scan, each.lesion_sensitivity) for each in scans.froc]
    axes.plot(*np.transpose(points), ".-", color=_INK, clip_on=False)
    if (false := scans.false_areas_per_healthy_scan) and (found := scans.lesion_sensitivity):
        axes.plot(
            false.value, found.value, "o", color="white", markeredgecolor="black", clip_on=False
        )
    axes.set(xlim=(0, max(axes.get_xlim()[1], 1)), ylim=(0, 1.03))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def plot_sizes(figure: Figure, scans: WholeScans) -> None:
    """Draw the share of lesions found in each band of size, with intervals."""
    from matplotlib.ticker import PercentFormatter

    axes = _axes(figure, "Lesions found, by size", "", "Lesions found")
    places = range(len(scans.by_size))
    _with_intervals(axes, places, [each.found for each in scans.by_size])
    names = [f"{each.name} ({each.lesions})" for each in scans.by_size]
    axes.set_xticks(places, names, rotation=20, ha="right", fontsize="small")
    axes.set(xlim=(-0.5, len(places) - 0.5), ylim=(0, 1.03))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def plot_suspicion(figure: Figure, level: UnitFigures, units: str) -> None:
    """Draw the ROC of suspicious against the rest. A dot marks the calls as made."""
    axes = _unit_square(figure, f"{units} (ROC)", "False alarms", "Disease found")
    side = level.classes[1]
    lines = axes.plot(*np.transpose(side.roc), color=_INK, linewidth=2)
    if level.sensitivity and level.specificity:
        point = (1 - level.specificity.value, level.sensitivity.value)
        axes.plot(*point, "o", color="white", markeredgecolor="black")
    _legend(axes, lines, [f"{side.auc.value:.2f}" if side.auc else ""])


def plot_classes(figure: Figure, figures: Figures, classes: Sequence[ClassInfo]) -> None:
    """Draw the ROC of each class's regions against the rest."""
    from matplotlib.patheffects import withStroke

    axes = _unit_square(figure, "Each class (ROC)", "Other regions called so", "Recognised")
    lines, names = [], []
    for each, info in zip(figures.per_region.classes, classes, strict=True):
        if each.auc is not None:
            points = np.transpose(each.roc)
            # A pale class colour needs an edge to show on white.
            edge = withStroke(linewidth=3, foreground="#555555")
            lines += axes.plot(*points, color=info.colour, linewidth=2, path_effects=[edge])
            names.append(f"{each.name}: {each.auc.value:.2f}")
    _legend(axes, lines, names)


def plot_comparison(figure: Figure, comparison: Comparison) -> None:
    """Overlay each method's mean ROC, in a band of one standard deviation over the splits."""
    axes = _unit_square(figure, "Mean ROC of each method", "False alarms", "Found")
    lines, names = list["Artist"](), []
    for each, colour in zip(comparison.methods, cycle(_METHODS)):
        if each.roc is not None:
            mean, spread = np.array(each.roc.mean), np.array(each.roc.deviation)
            ends = np.clip([mean - spread, mean + spread], 0, 1)
            axes.fill_between(ROC_GRID, ends[0], ends[1], color=colour, alpha=0.15, linewidth=0)
            style = "-" if len(lines) < len(_METHODS) else "--"
            lines += axes.plot([0, *ROC_GRID], [0, *mean], style, color=colour)
            names.append(f"{each.method}: {np.trapezoid(mean, ROC_GRID):.2f}")
    _legend(axes, lines, names, "Mean AUC within splits")


def plot_confusion(figure: Figure, figures: Figures) -> None:
    """Draw how the regions of each class were called."""
    axes = _axes(figure, "Regions", "Called", "Labelled")
    counts = np.array(figures.confusion)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, "Blues", vmin=0, vmax=1.6)
    for (true, called), number in np.ndenumerate(counts):
        axes.text(called, true, str(number), ha="center", va="center")
    places = range(len(counts))
    axes.set_xticks(places, figures.classes, rotation=30, ha="right", parse_math=False)
    axes.set_yticks(places, figures.classes, parse_math=False)


def plot_calibration(figure: Figure, calibration: Reliability) -> None:
    """Draw how often each stated probability came true, with intervals."""
    axes = _unit_square(
        figure, "Do its percentages hold?", "Stated probability", "How often it was true"
    )
    bins = calibration.bins
    _with_intervals(axes, [each.stated for each in bins], [each.observed for each in bins])


def plot_learning_curve(figure: Figure, curve: LearningCurve) -> None:
    """Draw the held-out figure against the number of training patients, with intervals."""
    measure = f"{MATCH} (Dice)" if curve.points[0].dice else "AUC on held-out patients"
    axes = _axes(figure, "Learning curve", "Training patients", measure)
    sizes = [point.patients for point in curve.points]
    _with_intervals(axes, sizes, [point.dice or point.auc for point in curve.points])
    axes.set(xticks=sizes, ylim=(0, 1.02))


def plot_flow(figure: Figure, stages: Sequence[tuple[str, Sequence[str]]]) -> None:
    """Draw boxes from top to bottom. Beside the arrow below each stand those who left there."""
    axes = figure.add_axes((0, 0.12, 1, 0.7))
    axes.set_axis_off()
    box = {"boxstyle": "round,pad=0.5", "facecolor": "white", "edgecolor": _INK}
    heights = np.linspace(0.9, 0.1, len(stages))
    for place, (text, left) in enumerate(stages):
        style = {"va": "center", "fontsize": "small", "bbox": box}
        axes.text(0.27, heights[place], text, style, ha="center", zorder=4)
        if place + 1 < len(stages):
            axes.plot([0.27, 0.27], heights[place : place + 2], color=_INK)
            middle = heights[place : place + 2].mean()
            axes.plot(0.27, middle - 0.03, "v", color=_INK)
            if left:
                axes.plot([0.27, 0.55], [middle + 0.03] * 2, color=_INK)
                axes.text(0.55, middle + 0.03, "\n".join(left), style, ha="left")
    axes.set(xlim=(0, 1), ylim=(0, 1))


def _legend(axes: Axes, lines: Sequence[Artist], names: Sequence[str], title: str = "AUC") -> None:
    legend = axes.legend(lines, names, loc="lower right", title=title, fontsize="small")
    legend.set_in_layout(False)
    for text in legend.get_texts():
        text.set_parse_math(False)


def _axes(figure: Figure, title: str, across: str, up: str) -> Axes:
    axes = figure.add_subplot(title=title, xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _unit_square(figure: Figure, title: str, across: str, up: str) -> Axes:
    from matplotlib.ticker import PercentFormatter

    axes = _axes(figure, title, across, up)
    axes.plot([0, 1], [0, 1], color=_CHANCE, linestyle=":")
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return axes


def _with_intervals(axes: Axes, across: Sequence[float], estimates: Sequence[Estimate]) -> None:
    low, value, high = np.transpose([(each.low, each.value, each.high) for each in estimates])
    axes.errorbar(across, value, (value - low, high - value), fmt="o-", color=_INK, capsize=3)


FORMATS = (".png", ".svg")
MOST_BOXES = 6
_MOST_NAMES = 20
_MARKERS = "osD^vP"


def save_plot(path: Path, draw: Callable[[Figure], object]) -> None:
    """Let a function draw a figure, and write it as PNG or SVG by the name's ending."""
    from matplotlib.figure import Figure

    if path.suffix.lower() not in FORMATS:
        raise OctclfError(f"Cannot write a plot as {path.name}. End the name in .png or .svg.")
    figure = Figure(figsize=(9, 6), layout="constrained")
    draw(figure)
    with writing(path) as draft:
        figure.savefig(draft, dpi=200)


def plot_boxes(figure: Figure, found: Exploration, columns: Sequence[int] = ()) -> None:
    """Draw some features by class, with a dot for each patient. By default, the clearest six."""
    columns = (list(columns) or found.ranking.tolist())[:MOST_BOXES]
    _title(figure, "Patients' means by class", found.simulated)
    across = min(len(columns), 3)
    down = math.ceil(len(columns) / across)
    for place, column in enumerate(columns):
        axes = figure.add_subplot(down, across, place + 1)
        _boxes(axes, found, column, named=place >= len(columns) - across)
        title = found.table.names[column]
        if found.tests is not None:
            title += f"\nANOVA, corrected p = {found.tests.anova.q[column]:.2g}"
        axes.set_title(title, fontsize="small", parse_math=False)


def _boxes(axes: Axes, found: Exploration, column: int, named: bool) -> None:
    labels = np.unique(found.means.labels)
    groups = [found.means.values[found.means.labels == label, column] for label in labels]
    places = range(len(groups))
    axes.boxplot(groups, positions=places, widths=0.6, showfliers=False, medianprops={"c": "black"})
    for place, label, values in zip(places, labels, groups, strict=True):
        spread = np.linspace(-0.2, 0.2, len(values) + 2)[1:-1]
        colour = found.classes[label].colour
        axes.scatter(place + spread, values, 16, colour, edgecolors="black", lw=0.3, zorder=3)
    names = [found.classes[label].name if named else "" for label in labels]
    axes.set_xticks(places, names, parse_math=False, rotation=25, ha="right")
    axes.tick_params(labelsize="small")
    axes.spines[["top", "right"]].set_visible(False)


def plot_spearman(figure: Figure, found: Exploration) -> None:
    """Draw the matrix of Spearman correlations. Constant features are grey."""
    _title(figure, "Spearman correlation of patients' means", found.simulated)
    axes = figure.add_subplot(facecolor="0.7")
    image = axes.imshow(found.spearman, "RdBu_r", vmin=-1, vmax=1, aspect="auto")
    figure.colorbar(image, label="ρ")
    names = [found.table.names[column] for column in found.correlated]
    if len(names) < len(found.table.names):
        axes.set_xlabel(f"The {len(names)} features that differ most between classes")
    _name_features(axes.yaxis, names)
    _name_features(axes.xaxis, names)
    axes.tick_params("x", labelrotation=90, labelbottom=len(names) <= _MOST_NAMES)
    for (row, column), value in np.ndenumerate(found.spearman) if len(names) <= 10 else ():
        if np.isfinite(value):
            ink = "white" if abs(value) > 0.6 else "black"
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=ink)


def plot_pca(figure: Figure, found: Exploration) -> None:
    """Draw each region by the first two principal components of its standardised features."""
    _title(figure, "Regions by principal components", found.simulated)
    first, second = found.explained
    axes = figure.add_subplot(
        xlabel=f"Component 1 ({first:.0%} of the variance)", ylabel=f"Component 2 ({second:.0%})"
    )
    axes.spines[["top", "right"]].set_visible(False)
    labels = found.labels
    dots = [
        axes.scatter(
            *found.components[labels == label].T,
            color=info.colour,
            marker=_MARKERS[label % len(_MARKERS)],
            edgecolors="black",
            linewidths=0.4,
        )
        for label, info in enumerate(found.classes)
    ]
    names = [info.name for info in found.classes]
    for text in axes.legend(dots, names, loc="upper left", bbox_to_anchor=(1, 1)).get_texts():
        text.set_parse_math(False)


def plot_heat_map(figure: Figure, found: Exploration) -> None:
    """Draw every feature against every region, with the regions grouped by class."""
    _title(figure, "Features of each region", found.simulated)
    axes, labels = figure.add_subplot(xlabel="Regions"), found.labels
    values = standardised(found.regions)[np.argsort(labels, kind="stable")].T
    image = axes.imshow(values, "RdBu_r", vmin=-3, vmax=3, aspect="auto")
    figure.colorbar(image, label="SDs from the feature's mean", extend="both")
    present, sizes = np.unique(labels, return_counts=True)
    ends = np.cumsum(sizes) - 0.5
    for end in ends[:-1]:
        axes.axvline(end, color="black", linewidth=1)
    names = [found.classes[label].name for label in present]
    axes.set_xticks(ends - sizes / 2, names, parse_math=False, rotation=25, ha="right")
    _name_features(axes.yaxis, found.table.names)


def plot_scale_study(figure: Figure, result: ScaleStudy) -> None:
    """Draw the features' R², and the accuracy with its interval, at each spacing."""
    from matplotlib.ticker import PercentFormatter

    _title(figure, "Coarser lateral sampling", result.simulated)
    fits, accuracy = figure.subplots(1, 2)
    places = range(len(result.scales))
    if len(result.names) > MOST_BOXES:
        known = [scale.known_r_squared for scale in result.scales[1:]]
        fits.boxplot(known, positions=places[1:], showfliers=False, whis=(5, 95))
    elif result.names:
        for column, name in enumerate(result.names):
            values = np.array([1, *(s.r_squared[column][0] for s in result.scales[1:])], float)
            fits.plot(places, values, marker=_MARKERS[column], label=name)
        fits.legend(fontsize="small").set_in_layout(False)
    low, value, high = np.transpose(
        [(s.accuracy.low, s.accuracy.value, s.accuracy.high) for s in result.scales]
    )
    accuracy.errorbar(places, value, (value - low, high - value), fmt="o-", capsize=3)
    accuracy.yaxis.set_major_formatter(PercentFormatter(1))
    for axes, up in ((fits, "R² of the features"), (accuracy, "Accuracy on held-out patients")):
        axes.set_xticks(places, [scale.title.replace(" (", "\n(") for scale in result.scales])
        axes.set(xlabel="Spacing", ylabel=up, xlim=(-0.5, len(places) - 0.5), ylim=(0, 1.03))
        axes.spines[["top", "right"]].set_visible(False)


def plot_patterns(figure: Figure, found: RegionPictures) -> None:
    """Draw a region and its binary patterns, each beside its four Haar sub-bands."""
    _title(figure, "Binary patterns and wavelet bands", found.simulated)
    grid = figure.subplots(len(found.layers), 1 + len(BANDS), squeeze=False)
    for row, (name, layer) in zip(grid, found.layers.items(), strict=True):
        approximation, *details = np.moveaxis(found.bands[name], 1, 0).astype(float)
        sizes = np.abs(np.array(details) - DETAIL_ZERO)
        sizes /= max(np.quantile(sizes, 0.99), 1)
        for axes, values in zip(row, (layer / 255, approximation / 1020, *sizes), strict=True):
            axes.imshow(np.moveaxis(values, 0, 2).clip(0, 1), "gray", vmin=0, vmax=1)
            axes.set(xticks=[], yticks=[])
        row[0].set_ylabel(name)
    if not found.inside.all():
        grid[0, 0].contour(found.inside, [0.5], colors="white", linewidths=0.8)
    for axes, title in zip(grid[0], ("region", *BANDS), strict=True):
        axes.set_title(title, fontsize="small")


def plot_scattering(figure: Figure, fit: ScatteringFit, simulated: bool = False) -> None:
    """Draw a region's histogram of scattering with its Gaussian, under its six features."""
    from matplotlib.ticker import PercentFormatter

    _title(figure, "Histogram of scattering", simulated)
    axes = figure.add_subplot(xlabel="Scattering coefficient (mm⁻¹)", ylabel="Share of the region")
    axes.stairs(fit.shares, fit.edges, fill=True, color="#56b4e9")
    per_mm = np.linspace(fit.edges[0], fit.edges[-1], 400)
    name = f"Gaussian: {fit.mean:.2f} ± {fit.sd:.2f} mm⁻¹"
    axes.plot(per_mm, fit.curve(per_mm), color="#d55e00", label=name)
    axes.set_title(", ".join(f"{n} {v:.2f}" for n, v in fit.features.items()), fontsize="small")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend()


def _title(figure: Figure, text: str, simulated: bool) -> None:
    figure.suptitle(text + " (simulated data)" * simulated)


def _name_features(axis: Axis, names: Sequence[str]) -> None:
    """Name every feature, or evenly spread ones where there is no room for all."""
    places = range(0, len(names), math.ceil(len(names) / _MOST_NAMES))
    axis.set_ticks(places, [names[place] for place in places], fontsize="small", parse_math=False)


def write_exploration(folder: Path, found: Exploration) -> list[Path]:
    """Write the tables as CSV and the plots as PNG and SVG, and return the files."""
    sheets = {
        "patient-means": found.patient_sheet(),
        "tests": found.test_sheet(),
        "spearman": found.spearman_sheet(),
        "pca": found.pca_sheet(),
    }
    drawings = {
        "boxes": partial(plot_boxes, found=found),
        "spearman": partial(plot_spearman, found=found),
        "pca": partial(plot_pca, found=found),
        "heat-map": partial(plot_heat_map, found=found),
    }
    return _write(folder, sheets, drawings)


def write_scale_study(folder: Path, result: ScaleStudy) -> list[Path]:
    """Write the table as CSV and the plot as PNG and SVG, and return the files."""
    drawing = partial(plot_scale_study, result=result)
    return _write(folder, {"scale-study": result.sheet()}, {"scale-study": drawing})


def write_region_pictures(folder: Path, found: RegionPictures) -> list[Path]:
    """Write the plots as PNG and SVG and the histogram as CSV, and return the files."""
    files = _write(folder, {}, {"patterns": partial(plot_patterns, found=found)})
    if fit := found.scattering:
        drawing = partial(plot_scattering, fit=fit, simulated=found.simulated)
        files += _write(folder, {"scattering": fit.sheet()}, {"scattering": drawing})
    return files


def _write(
    folder: Path, sheets: Mapping[str, Sheet], drawings: Mapping[str, Callable[[Figure], object]]
) -> list[Path]:
    files = []
    for name, sheet in sheets.items():
        files.append(folder / f"{name}.csv")
        sheet.write(files[-1])
    for name, draw in drawings.items():
        for suffix in FORMATS:
            files.append(folder / f"{name}{suffix}")
            save_plot(files[-1], draw)
    return files


TEXTON_COLORMAP = "turbo"
_TRAINING, _STOPPING = "#0072b2", "#d55e00"


def plot_losses(figure: Figure, runs: Sequence[Sequence[Loss]]) -> None:
    """Draw each fit's losses by epoch. The last fit stands out."""
    from matplotlib.ticker import MaxNLocator

    axes = figure.add_subplot(xlabel="Epoch", ylabel="Loss")
    lines: list[Artist] = []
    for run in runs:
        epochs, alpha = [loss.epoch for loss in run], 1 if run is runs[-1] else 0.2
        stopping = [np.nan if loss.stopping is None else loss.stopping for loss in run]
        lines = [
            *axes.plot(epochs, [loss.training for loss in run], ".-", color=_TRAINING, alpha=alpha),
            *axes.plot(epochs, stopping, ".-", color=_STOPPING, alpha=alpha),
        ]
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _legend_above(figure, lines, ["Trained on", "Kept for stopping"])


def plot_depth_scores(figure: Figure, found: DepthScores, classes: Sequence[ClassInfo]) -> None:
    """Draw each class's probability against the depth of the slice."""
    axes = figure.add_subplot(xlabel=f"Depth ({found.unit})", ylabel="Slice's score")
    lines = [
        axes.plot(found.depths, scores, "o-", color=info.colour, markeredgecolor="#555555")[0]
        for scores, info in zip(found.scores.T, classes, strict=True)
    ]
    axes.set_xlim(left=0)
    axes.set_ylim(-0.05, 1.05)
    _legend_above(figure, lines, [info.name for info in classes])


def plot_texton_histograms(figure: Figure, found: TextonMap, classes: Sequence[ClassInfo]) -> None:
    """Draw each class's histogram in the textons' own colours, and this scan's below them."""
    from matplotlib.ticker import PercentFormatter

    rows = figure.subplots(len(classes) + 1, sharex=True, sharey=True)
    count = len(found.scan)
    names = [*(info.name for info in classes), "This scan"]
    for axes, shares, name in zip(rows, [*found.classes, found.scan], names, strict=True):
        axes.bar(np.arange(count) + 1, shares, 1, color=texton_colours(count)[1:] / 255)
        _name(axes, name)
    rows[-1].set(xlabel="Texton", xlim=(0.5, count + 0.5))
    rows[-1].set_ylim(0, 1.4 * max(found.classes.max(), found.scan.max()))
    rows[-1].yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def texton_colours(count: int) -> Bytes:
    """Return the RGBA colour of each texton's number. Number 0, no tissue, is clear."""
    from matplotlib import colormaps

    colours = colormaps[TEXTON_COLORMAP](np.linspace(0, 1, count), bytes=True)
    return np.vstack([np.zeros(4, np.uint8), colours])


def _name(axes: Axes, name: str) -> None:
    axes.text(0.02, 0.95, name, transform=axes.transAxes, va="top", parse_math=False)


def _legend_above(figure: Figure, lines: Sequence[Artist], names: Sequence[str]) -> None:
    legend = figure.legend(
        lines, names, loc="outside upper center", ncols=2, fontsize="small", frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
