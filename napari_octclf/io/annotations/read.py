"""Reading an annotation file of any supported kind."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from napari_octclf.core.errors import OctclfError
from napari_octclf.io.annotations.annotation import MAX_BYTES, Annotation
from napari_octclf.io.annotations.geojson import parse_geojson
from napari_octclf.io.annotations.imagej import parse_roi, parse_roi_set
from napari_octclf.io.annotations.imagescope import parse_imagescope
from napari_octclf.io.stored import reading

PARSERS: dict[str, Callable[[bytes], list[Annotation | None]]] = {
    ".geojson": parse_geojson,
    ".json": parse_geojson,
    ".xml": parse_imagescope,
    ".roi": parse_roi,
    ".zip": parse_roi_set,
}


@dataclass(frozen=True)
class AnnotationFile:
    """A file's outlines, and how many points, lines and computed objects were left out."""

    annotations: list[Annotation]
    left_out: int


def read_annotation_file(path: Path) -> AnnotationFile:
    """Read QuPath GeoJSON, ImageScope XML, or ImageJ ROIs. (0, 0) is the first pixel's centre."""
    parse = PARSERS.get(path.suffix.lower())
    if parse is None:
        raise OctclfError(
            f"{path} is not an annotation file that can be read. Export the regions as QuPath "
            "GeoJSON (.geojson, .json), ImageScope XML (.xml) or ImageJ ROIs (.roi, .zip)."
        )
    with reading(path):
        if path.stat().st_size > MAX_BYTES:
            raise OctclfError(
                f"{path} is larger than {MAX_BYTES // 2**20} MB. Export only the annotations."
            )
        try:
            found = parse(path.read_bytes())
        except OctclfError as error:
            raise OctclfError(f"{path}: {error}") from error
    annotations = [annotation for annotation in found if annotation is not None]
    if not annotations:
        raise OctclfError(
            f"{path} holds no outlines: points, lines and detected cells are not regions. "
            "Export closed annotations."
        )
    return AnnotationFile(annotations, len(found) - len(annotations))


def read_annotations(path: Path) -> list[Annotation]:
    """Return only the outlines of ``read_annotation_file``."""
    return read_annotation_file(path).annotations
