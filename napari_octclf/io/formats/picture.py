"""PNG, JPEG and BMP pictures. Their dots per inch are for printing, and are never a spacing."""

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageMode, ImageOps

from napari_octclf.core.arrays import Array
from napari_octclf.core.description import ScanDescription
from napari_octclf.core.errors import OctclfError
from napari_octclf.io.lazy import Packed
from napari_octclf.io.stored import MAX_IMAGE_PIXELS, StoredArray

_FORMATS = ("PNG", "JPEG", "BMP")
_GREY_MODES = {"1": "L", "L": "L", "LA": "L", "I": "I", "I;16": "I;16", "F": "F"}
_QUARTER_TURNS = (5, 6, 7, 8)


def read(path: Path, wanted: ScanDescription) -> StoredArray:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            mode = _GREY_MODES.get(image.mode, "RGB")
            # Asking a PNG for an orientation that it does not announce would decode it.
            turn = image.getexif().get(ExifTags.Base.Orientation) if "exif" in image.info else None
            shape = image.size if turn in _QUARTER_TURNS else image.size[::-1]
    except Image.DecompressionBombError as error:
        raise OctclfError(
            f"{path} claims more than {MAX_IMAGE_PIXELS // 10**6} million pixels, the limit for "
            "one image. Export it in parts."
        ) from error

    def decode() -> Array:
        with Image.open(path, formats=_FORMATS) as image:
            upright = ImageOps.exif_transpose(image) if turn else image
            upright.info.pop("transparency", None)
            return np.asarray(upright.convert(mode))

    colour = mode == "RGB"
    dtype = np.dtype(ImageMode.getmode(mode).typestr)
    return StoredArray(Packed(path, (*shape, 3) if colour else shape, dtype, decode), colour=colour)
