"""The specimen report: one page for a tumour board, with the areas, verdicts and where to cut."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from string import ascii_uppercase
from typing import TYPE_CHECKING

import numpy as np
import shapely

from napari_octclf.core.arrays import Bytes
from napari_octclf.core.geometry import pixel_box
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.scan import Plane, ScanKind, plane_pixel_um
from napari_octclf.evaluation import wording
from napari_octclf.importing.align import slide_on_scan
from napari_octclf.methods.model import Model
from napari_octclf.methods.prediction import NO_CALL, NO_TISSUE, Prediction
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.reports import overlays
from napari_octclf.reports.account import Names
from napari_octclf.reports.page import (
    PagePicture,
    picture,
    plot_picture,
    render,
    scan_picture,
    write_html,
)
from napari_octclf.study.records import Region
from napari_octclf.study.sources import ScanHandle
from napari_octclf.study.study import Study
from napari_octclf.workflows.areas import (
    Cut,
    MarkedArea,
    SuspiciousArea,
    chance_text,
    conclusion,
    distance_to_edge,
    labels_on,
    no_call_areas,
    plan_cuts,
    rank_areas,
    size_text,
    verdict_text,
    verdicts_on,
)
from napari_octclf.workflows.predict import cost_text, performance

if TYPE_CHECKING:
    from matplotlib.figure import Figure


# Areas past this many are listed without close-ups.
_PICTURED = 12
_OVERVIEW_PX, _CLOSE_UP_PX, _BSCAN_PX, _SLIDE_PX = 290, 104, 220, 400
_OPACITY = 0.55
_CUT_COLOUR = "#00e5ff"


@dataclass(frozen=True)
class _AreaRow:
    title: str
    colour: str
    facts: list[str]
    verdicts: list[str]
    close_ups: list[PagePicture]


def write_specimen_report(
    study: Study,
    scan_id: int,
    model: Model,
    prediction: Prediction,
    path: Path,
    code_patients: bool = False,
    progress: Progress = SILENT,
) -> None:
    """Write the report of a model's prediction on one of a study's scans, as one HTML file."""
    html = specimen_report(study, scan_id, model, prediction, code_patients, progress)
    write_html(html, path, "specimen report")


def specimen_report(
    study: Study,
    scan_id: int,
    model: Model,
    prediction: Prediction,
    code_patients: bool = False,
    progress: Progress = SILENT,
) -> str:
    """Return the HTML that ``write_specimen_report`` writes."""
    names = Names(state := study.state, code_patients)
    scan = state.scans[scan_id]
    prepared = ScanHandle.of(study, scan).open(progress.quiet())
    image = scan_picture(prepared, None, progress.part(0, 0.5))
    if prepared.scan.kind is ScanKind.VOLUME:
        # Only the composite's brightness, since its colours would hide those of the areas.
        image = image[..., 0]
    areas, verdicts = _areas_with_verdicts(names, scan_id, prediction)
    wanted = [n for n, area in enumerate(areas) if _worth_cutting(names, area, verdicts[n])]
    axes = (0,) if prediction.plane is Plane.BSCAN else (0, 1)
    cuts = plan_cuts([areas[n].outline for n in wanted], axes)
    edges, rows = distance_to_edge(prediction, areas), []
    for n, _ in progress.part(0.5, 1).steps(range(len(areas)), "Drawing pictures"):
        area, pictured = areas[n], n < _PICTURED
        rows.append(
            _AreaRow(
                f"{n + 1}. {_title(area)}",
                area.colour,
                _facts(prediction, area, *edges[n]),
                [_verdict(names, region) for region in verdicts[n]],
                _close_ups(study, scan_id, prepared, prediction, area) if pictured else [],
            )
        )
    read = [each.reader or "a reader" for each in state.verdicts_on(scan_id)]
    return render(
        "specimen.html",
        subject=names.patient(state.patient_of(scan).id),
        coded=code_patients,
        simulated=prediction.simulated or scan.simulated,
        seen=prediction.seen,
        scan=[names.specimen(scan.specimen_id), names.scan(scan_id)],
        read=read,
        reviewed=state.specimens[scan.specimen_id].status == "reviewed",
        not_judged=bool(prediction.not_judged),
        result=names.message(conclusion(prediction)),
        notes=[names.message(note) for note in prediction.notes],
        overview=picture(partial(_overview, image, prediction, areas, cuts), width=_OVERVIEW_PX),
        cuts=[_cut_text(prediction, cut, place, wanted) for place, cut in enumerate(cuts)],
        areas=rows,
        limits=_limits(model, prediction),
        model=f"Model {model.card.name} ({model.key}), trained {model.card.trained[:10]}.",
    )


def _areas_with_verdicts(
    names: Names, scan_id: int, prediction: Prediction
) -> tuple[list[MarkedArea], list[list[Region]]]:
    """List the areas, and after them any verdict on what the model no longer marks."""
    labels = labels_on(names.state, scan_id)
    areas: list[MarkedArea] = [*rank_areas(prediction), *no_call_areas(prediction)]
    verdicts = [verdicts_on(area, labels) for area in areas]
    shown = {region.id for regions in verdicts for region in regions}
    for each in labels:
        if each.region.origin == "model" and each.region.id not in shown:
            pixels, name = round(each.outline.area), "Marked earlier"
            areas.append(MarkedArea(each.outline, name, "#bbbbbb", pixels, prediction.mm2(pixels)))
            verdicts.append([each.region])
    return areas, verdicts


def _worth_cutting(names: Names, area: MarkedArea, verdicts: Sequence[Region]) -> bool:
    """A reader's word comes before the model's, and among readers any suspicion counts."""
    if not verdicts:
        return isinstance(area, SuspiciousArea)
    return any(names.state.classes[each.class_id].suspicious is not False for each in verdicts)


def _title(area: MarkedArea) -> str:
    if isinstance(area, SuspiciousArea):
        return f"{area.name}, {area.size}, suspicion {chance_text(area.probability)}"
    return f"{area.name}, {area.size}"


def _length(prediction: Prediction, length: float) -> str:
    return f"{length:.0f} px" if prediction.pixel_um is None else f"{length / 1000:.2f} mm"


def _from_side(prediction: Prediction, axis: int, at: float) -> str:
    step = (prediction.pixel_um or (1, 1))[1 - axis]
    return f"{_length(prediction, (at + 0.5) * step)} from the {('left', 'top')[axis]}"


def _facts(prediction: Prediction, area: MarkedArea, edge: float, seen: bool) -> list[str]:
    inside, distance = area.outline.representative_point(), _length(prediction, edge)
    step = max(prediction.pixel_um or (1,))
    if edge < step:
        margin = "It reaches the tissue's edge." if seen else "It runs off the scan."
    else:
        margin = f"{distance} from the tissue's edge."
        margin = margin if seen else f"At least {margin[:-1]}: the scan ends there."
    place = f"{_from_side(prediction, 0, inside.x)}, {_from_side(prediction, 1, inside.y)}."
    return [place, margin]


def _verdict(names: Names, region: Region) -> str:
    said = verdict_text(names.state, region) + f" by {region.reader}" * bool(region.reader) + "."
    if not region.comment:
        return said
    return f"{said} (Comment withheld.)" if names.coded else f"{said} “{region.comment}”"


def _letter(place: int) -> str:
    return ascii_uppercase[place % 26] * (1 + place // 26)


def _cut_text(prediction: Prediction, cut: Cut, place: int, wanted: Sequence[int]) -> str:
    numbers = ", ".join(str(wanted[index] + 1) for index in cut.crosses)
    crossed = f"{'areas' if cut.crosses[1:] else 'area'} {numbers}"
    return f"{_letter(place)}: {_from_side(prediction, cut.axis, cut.at)}, through {crossed}"


def _overview(
    image: Bytes,
    prediction: Prediction,
    areas: Sequence[MarkedArea],
    cuts: Sequence[Cut],
    figure: Figure,
) -> None:
    colours = overlays.class_overlay(prediction)
    marked = prediction.called_as(prediction.suspicious) | (prediction.calls == NO_CALL)
    colours[..., 3] = colours[..., 3] * _OPACITY * marked
    colours[prediction.calls == NO_TISSUE] = (0, 0, 0, 200)
    outlines = {str(number): area.outline for number, area in enumerate(areas, 1)}
    plot_picture(figure, [image, colours], prediction.calls.shape, prediction.pixel_um, outlines)
    axes = figure.axes[0]
    for place, cut in enumerate(cuts):
        (axes.axhline if cut.axis else axes.axvline)(cut.at, color=_CUT_COLOUR, linestyle="--")
        plate = {"facecolor": _CUT_COLOUR, "pad": 1, "linewidth": 0}
        x, y, across, down = (
            (0, cut.at, "left", "center") if cut.axis else (cut.at, 0, "center", "top")
        )
        axes.text(x, y, _letter(place), ha=across, va=down, bbox=plate)


def _close_ups(
    study: Study, scan_id: int, prepared: PreparedScan, prediction: Prediction, area: MarkedArea
) -> list[PagePicture]:
    """Return the scan through an area, and the aligned H&E over it if there is any."""
    shape, (left, top, right, bottom) = prediction.calls.shape, area.outline.bounds
    reach = max(0.75 * max(right - left, bottom - top), 24)
    view = shapely.box(left, top, right, bottom).centroid.buffer(reach).envelope
    draw = partial(plot_picture, shape=shape, pixel_um=prediction.pixel_um, view=view)
    outlines = {"": area.outline}
    if prepared.scan.kind is ScanKind.VOLUME:
        y = int(np.clip(round(area.outline.representative_point().y), 0, shape[0] - 1))
        drawn = {f"B-scan {y + 1}": partial(_bscan, prepared, y, area.outline, view)}
    else:
        drawn = {"Scan": partial(draw, layers=[prepared.image()], outlines=outlines)}
    rows, columns = pixel_box(view, shape)
    if (slide := slide_on_scan(study, scan_id, (rows, columns), _SLIDE_PX)) is not None:
        moved = shapely.transform(area.outline, lambda xy: xy - (columns.start, rows.start))
        box = (rows.stop - rows.start, columns.stop - columns.start)
        drawn["H&E"] = partial(draw, layers=[slide], shape=box, outlines={"": moved}, view=None)
    return [
        picture(partial(_small, each), name, _BSCAN_PX if "B-scan" in name else _CLOSE_UP_PX)
        for name, each in drawn.items()
    ]


def _small(draw: Callable[[Figure], object], figure: Figure) -> None:
    """Keep a close-up's scale bar from covering it."""
    from matplotlib.text import Text

    draw(figure)
    for text in figure.findobj(Text):
        text.set_fontsize(6)


def _bscan(
    prepared: PreparedScan,
    y: int,
    outline: shapely.Geometry,
    view: shapely.Geometry,
    figure: Figure,
) -> None:
    """Draw a B-scan from just above its surface, with a bar over the columns of an area."""
    image, (left, _, right, _) = prepared.bscan(y), view.bounds
    pixel_um = plane_pixel_um(prepared.scan.description, Plane.BSCAN)
    height = 0.45 * (right - left) * (1 if pixel_um is None else pixel_um[1] / pixel_um[0])
    surface = prepared.surface()[y, max(int(left), 0) : int(right) + 1]
    top = max(np.fmin.reduce(surface, initial=len(image)) % len(image) - 0.15 * height, 0)
    plot_picture(
        figure, [image], image.shape, pixel_um, {}, shapely.box(left, top, right, top + height)
    )
    crossing = outline & shapely.LineString([(left, y), (right, y)])
    for part in shapely.get_parts(crossing):
        figure.axes[0].plot(part.bounds[::2], [top, top], color="#ffd400", linewidth=5)


def _limits(model: Model, prediction: Prediction) -> list[str]:
    """Say what the model can and cannot find."""
    card, least = model.card, prediction.rule.least_pixels
    known = [
        f"{info.name} ({wording.count(patients, 'patient')})"
        for info, patients in zip(card.classes, card.patients, strict=True)
    ]
    lines = [f"It knows only {', '.join(known)}. Anything else may be called as one of these."]
    if least > 1:
        lines.append(f"It marks nothing smaller than {size_text(least, prediction.mm2(least))}.")
    lines.append("It cannot see below the scan's depth or into striped (no call) tissue.")
    lines += performance(model)
    if card.sensitivity is not None:
        lines.append(f"Its threshold was set in training for {card.sensitivity:.0%} sensitivity.")
    scans = card.figures and card.figures.whole_scans
    if scans and scans.by_size[1:]:
        found = [f"{wording.percent(each.found)} of those {each.name}" for each in scans.by_size]
        lines.append(f"By size, it found {'; '.join(found)}.")
    return lines + [cost_text(model)] * (card.figures is None)
