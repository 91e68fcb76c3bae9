"""Regions in and out of a study, as annotation files."""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.geometry import clean_outline, whole_plane
from napari_octclf.core.records import content_key
from napari_octclf.core.scan import Plane
from napari_octclf.io.annotation_files import AnnotationFile, write_geojson
from napari_octclf.io.annotations import PREDICTED, Annotation
from napari_octclf.study.edit import Edit, name_key
from napari_octclf.study.placement import regions_on_slide
from napari_octclf.study.records import Region, TissueClass
from napari_octclf.study.state import State
from napari_octclf.study.study import Study


@dataclasses.dataclass(frozen=True)
class ImportedRegions:
    added: int
    notes: list[str]


def import_regions(
    study: Study,
    file: AnnotationFile,
    place: Region,
    unnamed: str | None = None,
    replace: bool = True,
) -> ImportedRegions:
    """Add a file's regions, with their classes and, for new classes, their colours.

    Parameters
    ----------
    place
        Any region of the reader's, on the slide, scan or B-scan whose pixels the file counts.
    unnamed
        The class of outlines that have none. Without it they are left out.
    replace
        Whether the file corrects what was imported there before, or adds to it.
    """
    if place.scan_id is None:
        slide = study.state.slides[place.slide_id or 0]
        file = file.on_slide(slide.shape, slide.pixel_um)
    else:
        scan = study.state.scans[place.scan_id]
        if place.plane is Plane.BSCAN and all(a.page is None for a in file.annotations):
            file = file.on_scan((1, *scan.shape[1:]), "zx")
            here = [dataclasses.replace(a, bscan=place.bscan) for a in file.annotations]
            file = dataclasses.replace(file, annotations=here)
        else:
            file = file.on_scan(scan.shape, scan.description.axes, place.plane)
    if outside := sum(n for why, n in file.left_out.items() if why.startswith("lying outside")):
        raise OctclfError(
            f"{outside} of the file's {outside + len(file.annotations)} outlines lie outside this "
            "picture, so nothing was imported. They were probably drawn on another slide, or on a "
            "larger copy of this one."
        )
    file = file.classed(unnamed)
    with study.edit("Import regions") as edit:
        where = (place.scan_id, place.slide_id, whose(study, place.reader))
        added, removed = replace_imported(edit, file.annotations, *where, replace, everywhere=False)
    notes = [file.summary]
    if removed:
        notes.append(f"They replace {removed} that were imported before.")
    elif not added:
        notes.append("They were all imported before.")
    return ImportedRegions(added, notes)


def whose(study: Study, reader: str) -> tuple[str, ...]:
    """Return the names that a reader's imports are under. Unsigned ones go to who is at work."""
    return (reader,) if reader else ("", study.reader)


def imported_on(
    state: State, scan_id: int | None, slide_id: int | None, readers: Sequence[str]
) -> list[Region]:
    """Return the regions of one reader's that were imported onto a scan or a slide."""
    regions = state.drawn_on_scan(scan_id) if scan_id else state.drawn_on_slide(slide_id or 0)
    return [r for r in regions if (r.origin == "imported" or r.import_key) and r.reader in readers]


def replace_imported(
    edit: Edit,
    drawn: Sequence[Annotation],
    scan_id: int | None,
    slide_id: int | None,
    readers: Sequence[str],
    replace: bool = True,
    everywhere: bool = True,
) -> tuple[int, int]:
    """Store one reader's imported regions in place of their earlier ones. Drawn ones stay.

    The same regions again change nothing, so that edits made since are kept. Returns how many
    were added and removed.

    Parameters
    ----------
    everywhere
        Whether they stand for the whole scan, or only for the B-scans that they lie on.
    """
    new = {(name_key(a.label or ""), a.bscan, clean_outline(a.outline).wkb): a for a in drawn}
    key = content_key(sorted(content_key(each) for each in new))
    earlier = imported_on(edit.before, scan_id, slide_id, readers)
    if any(region.import_key == key for region in earlier):
        return 0, 0
    bscans, removed = {a.bscan for a in drawn}, 0
    for region in earlier:
        name = name_key(edit.rows(TissueClass)[region.class_id].name)
        if new.pop((name, region.bscan, region.outline.wkb), None) is not None:
            edit.put(region.but(import_key=key))
        elif replace and (everywhere or region.bscan in bscans):
            edit.delete(region)
            removed += 1
    for annotation in new.values():
        on_scan = Plane.ENFACE if annotation.bscan is None else Plane.BSCAN
        region = Region(
            class_id=edit.tissue_class(annotation.label or "", annotation.colour).id,
            outline=annotation.outline,
            plane=on_scan if scan_id else Plane.SLIDE,
            scan_id=scan_id,
            slide_id=slide_id,
            bscan=annotation.bscan,
            origin="model" if PREDICTED in (annotation.name or "") else "imported",
            strength=annotation.strength,
            reader=readers[0],
            import_key=key,
        )
        edit.put(region)
    return len(new), removed


def _on_slide(state: State, slide_id: int) -> list[Annotation]:
    field = whole_plane(state.slides[slide_id].shape)
    placed = [p for p in regions_on_slide(state, slide_id) if p.outline.intersects(field)]
    return [
        Annotation(p.outline, tissue.name, tissue.colour, name)
        for p in placed
        for tissue in [state.classes[p.region.class_id]]
        for name in [f"{tissue.name} ({PREDICTED})" if p.region.origin == "model" else None]
    ]


def export_regions(state: State, slide_id: int, path: Path) -> int:
    """Write a slide's regions, and those of the scans aligned to it, in its pixels for QuPath."""
    annotations = _on_slide(state, slide_id)
    if not annotations:
        raise OctclfError(
            f"There are no regions on {state.slides[slide_id].name}. Draw some, or align it to a "
            "scan that has some."
        )
    write_geojson(path, annotations)
    return len(annotations)


def export_study_regions(state: State, folder: Path) -> list[Path]:
    """Write a file for each slide that has regions, named after the slide."""
    slides = [slide for slide in state.slides.values() if _on_slide(state, slide.id)]
    if not slides:
        raise OctclfError("No slide of this study has regions. Draw some, or align the slides.")
    stems = [re.sub(r"[^\w.-]+", "_", Path(slide.name).stem) for slide in slides]
    counts = Counter(stem.casefold() for stem in stems)
    paths = []
    for slide, stem in zip(slides, stems, strict=True):
        number = f" ({slide.id})" if counts[stem.casefold()] > 1 else ""
        paths.append(folder / f"{stem}{number}.geojson")
        export_regions(state, slide.id, paths[-1])
    return paths
