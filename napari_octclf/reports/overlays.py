"""A prediction as RGBA pictures for the window and reports, and as files for other programs."""

import json
from pathlib import Path

import numpy as np
from scipy import ndimage

from napari_octclf.core.arrays import Bytes, Floats
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.files import writing, writing_folder
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.evaluation.calling import two_sided
from napari_octclf.io.annotation_files import write_geojson
from napari_octclf.io.annotations import PREDICTED, Annotation
from napari_octclf.io.writers import write_map
from napari_octclf.methods.model import Model
from napari_octclf.methods.prediction import NO_CALL, NO_TISSUE, Prediction
from napari_octclf.study.placement import carry
from napari_octclf.study.records import Alignment
from napari_octclf.study.state import State
from napari_octclf.study.study import Study
from napari_octclf.workflows.areas import (
    MarkedArea,
    calls_by_area,
    conclusion,
    kinds,
    no_call_areas,
    pixels_by_area,
    rank_areas,
    trace,
)
from napari_octclf.workflows.predict import Findings, predict_scan

PROBABILITY_COLORMAP = "inferno"
NO_CALL_COLOURS = ("#ffffff", "#000000")
_STRIPES = 80


def _striped(picture: Bytes, calls: Bytes) -> Bytes:
    """Hatch the no-call pixels, which so look like no class and not like bare background."""
    from matplotlib import colors

    rows, columns = np.nonzero(calls == NO_CALL)
    width = max(max(calls.shape) // _STRIPES, 2)
    inks = (colors.to_rgba_array(NO_CALL_COLOURS) * 255).astype(np.uint8)
    picture[rows, columns] = inks[(rows + columns) // width % 2]
    return picture


def _coloured(prediction: Prediction, calls: Bytes) -> Bytes:
    from matplotlib import colors

    table, named = np.zeros((256, 4), np.uint8), kinds(prediction)
    table[[*named]] = np.round(colors.to_rgba_array([colour for _, colour in named.values()]) * 255)
    return table[calls]


def class_overlay(prediction: Prediction) -> Bytes:
    """Return each area in its class's colour. Where there is no tissue it is transparent."""
    return _striped(_coloured(prediction, calls_by_area(prediction)), prediction.calls)


def outline_overlay(prediction: Prediction) -> Bytes:
    """Return only the rims of what is called suspicious or has no call."""
    marked = prediction.called_as(prediction.suspicious) | (prediction.calls == NO_CALL)
    calls = calls_by_area(prediction) * marked
    rims = ndimage.minimum_filter(calls, 3) != ndimage.maximum_filter(calls, 3)
    return _coloured(prediction, calls * rims)


def probability_overlay(prediction: Prediction, probability: Floats | None = None) -> Bytes:
    """Return a probability map in colour; by default that of the suspicious classes together."""
    from matplotlib import colormaps

    values = prediction.suspicion() if probability is None else probability
    table = colormaps[PROBABILITY_COLORMAP](np.arange(256), bytes=True)
    picture = table[(values * 255).round().astype(np.uint8)]
    picture[prediction.calls == NO_TISSUE] = 0
    return _striped(picture, prediction.calls)


def legend(prediction: Prediction) -> list[tuple[str, str]]:
    """Return the colour of each thing in a class overlay, and its name with its share."""
    counts, named = pixels_by_area(prediction), kinds(prediction)
    total = sum(counts.values())
    return [
        (named[code][1], f"{named[code][0]}  {_percent(pixels / total)}")
        for code, pixels in counts.items()
        if pixels
    ]


def _percent(share: float) -> str:
    return "<1%" if share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def summary(prediction: Prediction) -> dict[str, object]:
    """Return what ``prediction.json`` says of the result."""
    names = [info.name for info in prediction.classes]
    *counts, uncertain, no_call = pixels_by_area(prediction).values()
    return {
        "result": conclusion(prediction),
        "not_judged": prediction.not_judged,
        "threshold": prediction.rule.threshold,
        "classes": names,
        "colours": [info.colour for info in prediction.classes],
        "plane": prediction.plane.value,
        "pixels": dict(zip(names, counts, strict=True)),
        "area_mm2": dict(zip(names, map(prediction.mm2, counts), strict=True)),
        "uncertain_subtype_pixels": uncertain,
        "no_call_pixels": no_call,
        "areas": [
            {
                "label": area.name,
                "probability": area.probability,
                "subtype_certain": area.certain,
                **_place(area),
            }
            for area in rank_areas(prediction)
        ],
        "no_call_areas": [_place(area) for area in no_call_areas(prediction)],
        "simulated": prediction.simulated,
        "seen_in_training": prediction.seen,
        "missing_modality": prediction.lacks,
        "notes": prediction.notes,
    }


def _place(area: MarkedArea) -> dict[str, object]:
    inside = area.outline.representative_point()
    return {"area_mm2": area.area_mm2, "pixels": area.pixels, "x": inside.x, "y": inside.y}


def write_prediction(
    folder: Path, prediction: Prediction, scan: Path, model: Model, model_file: str | None = None
) -> dict[str, object]:
    """Write ``classes.tif``, ``probabilities.tif`` and ``prediction.json``. Returns the last."""
    with writing_folder(folder, "prediction", scan) as draft:
        return _fill(draft, prediction, scan, model, model_file)


def _fill(
    folder: Path, prediction: Prediction, scan: Path, model: Model, model_file: str | None
) -> dict[str, object]:
    write_map(folder / "classes.tif", prediction.calls, prediction.pixel_um)
    write_map(
        folder / "probabilities.tif", prediction.probabilities, prediction.pixel_um, axes="CYX"
    )
    content = {
        "scan": scan.name,
        "scan_path": str(scan.resolve()),
        "model": model_file or model.key,
        "model_key": model.key,
        **summary(prediction),
    }
    with writing(folder / "prediction.json") as draft:
        draft.write_text(json.dumps(content, indent=2), encoding="utf-8")
    return content


def _caveats(prediction: Prediction) -> str:
    said = {
        ", simulated": prediction.simulated,
        ", seen in training": prediction.seen,
        ", scan not judged": prediction.not_judged,
    }
    return "".join(text for text, holds in said.items() if holds)


def write_ome_tiff(path: Path, prediction: Prediction) -> None:
    """Write one OME-TIFF with a channel for each class's probability, and the calls as the last."""
    caveats = _caveats(prediction)
    names = [f"{info.name} (probability{caveats})" for info in prediction.classes]
    channels = np.concatenate([prediction.probabilities, prediction.calls[None]], dtype=np.float32)
    calls = "Call (0 no tissue, k the k-th class, 255 no call)"
    write_map(path, channels, prediction.pixel_um, axes="CYX", channel_names=(*names, calls))


def slide_alignments(state: State, scan_id: int, prediction: Prediction) -> list[Alignment]:
    """Return the alignments that can carry a prediction to a slide."""
    return [a for a in state.alignments_of(scan_id) if a.usable and a.plane is prediction.plane]


def write_qupath(path: Path, prediction: Prediction, alignment: Alignment) -> None:
    """Write each suspicious area, the other classes and no call, in an aligned slide's pixels."""
    if alignment.transform is None or not alignment.usable:
        raise OctclfError(
            "QuPath needs slide pixels, and this scan has no aligned slide. Align one first."
        )
    to_slide, caveats = alignment.transform.to_slide, _caveats(prediction)
    annotations = []
    areas = rank_areas(prediction, None) if two_sided(prediction.suspicious) else []
    for number, area in enumerate(areas, 1):
        measured = {"Suspicion": area.probability, "Area in the scan, mm²": area.area_mm2}
        annotations.append(
            Annotation(
                carry(area.outline, to_slide),
                area.name,
                area.colour,
                f"{number}. {area.name} ({PREDICTED}{caveats})",
                {name: value for name, value in measured.items() if value is not None},
            )
        )
    rest = {
        code: (info.name, info.colour)
        for code, info in enumerate(prediction.classes, 1)
        if not (areas and info.suspicious)
    }
    for code, (name, colour) in (rest | {NO_CALL: ("No call", NO_CALL_COLOURS[1])}).items():
        if (mask := prediction.calls == code).any():
            title = f"{name} ({PREDICTED}{caveats})"
            annotations.append(Annotation(carry(trace(mask), to_slide), name, colour, title))
    write_geojson(path, annotations, "predicted outlines")


def write_study_predictions(
    folder: Path,
    study: Study,
    model: Model,
    findings: Findings,
    progress: Progress = SILENT,
    model_file: str | None = None,
) -> None:
    """Write each readable scan's files into ``scan-ID``, with a GeoJSON for each aligned slide."""
    judged = [finding.scan_id for finding in findings.scans if finding.problem is None]
    with writing_folder(folder, "study predictions", study.folder, "scan-*/*") as draft:
        for scan_id, step in progress.steps(judged, "Writing predictions"):
            prediction, own = predict_scan(study, model, scan_id, step), draft / f"scan-{scan_id}"
            _fill(
                own, prediction, study.locate(study.state.scans[scan_id].source), model, model_file
            )
            for alignment in slide_alignments(study.state, scan_id, prediction):
                write_qupath(own / f"slide-{alignment.slide_id}.geojson", prediction, alignment)
