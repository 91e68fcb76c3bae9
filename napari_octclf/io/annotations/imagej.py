"""ImageJ's ROI files, alone or as a zipped set."""

import io
import re
from functools import reduce
from zipfile import ZipFile

import shapely
from roifile import ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from napari_octclf.core.errors import OctclfError
from napari_octclf.io.annotations.annotation import MAX_BYTES, Annotation, from_corner_frame

_AREAS = (ROI_TYPE.POLYGON, ROI_TYPE.RECT, ROI_TYPE.OVAL, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED)
# The ROI Manager names an ROI after its position, and tells twins apart as "tumour-1".
_POSITION_OR_COUNTER = re.compile(r"^\d{4,}(-\d{4,}){1,2}(-\d+)?$|(?<=\D)-\d+$")


def parse_roi(content: bytes) -> list[Annotation | None]:
    """Read one ROI. ``None`` stands for one that has no area."""
    roi = ImagejRoi.frombytes(content)
    if roi.roitype not in _AREAS or roi.subtype in (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE):
        return [None]
    rings = [
        shapely.make_valid(shapely.Polygon(ring), method="structure", keep_collapsed=False)
        for ring in roi.coordinates(multi=True)
        if len(ring) >= 3
    ]
    # A composite ROI is filled by the even-odd rule, so a ring within a ring is a hole.
    outline = reduce(shapely.symmetric_difference, rings, shapely.Polygon())
    colour = roi.hexcolor(roi.stroke_color) or roi.hexcolor(roi.fill_color)
    return [from_corner_frame(outline, _POSITION_OR_COUNTER.sub("", roi.name), colour)]


def parse_roi_set(content: bytes) -> list[Annotation | None]:
    """Read the ROI Manager's zip."""
    with ZipFile(io.BytesIO(content)) as archive:
        members = [
            member
            for member in archive.infolist()
            if member.filename.lower().endswith(".roi") and "__MACOSX" not in member.filename
        ]
        if sum(member.file_size for member in members) > MAX_BYTES:
            raise OctclfError(f"It unpacks to more than {MAX_BYTES // 2**20} MB. Save fewer ROIs.")
        return [annotation for member in members for annotation in parse_roi(archive.read(member))]
