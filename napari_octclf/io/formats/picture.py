"""PNG, JPEG and BMP pictures. Their dots per inch are for printing, and are never a spacing."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from napari_octclf.core.description import ScanDescription
from napari_octclf.core.errors import OctclfError
from napari_octclf.io.stored import MAX_IMAGE_PIXELS, StoredArray

_AS_THEY_ARE = ("L", "I", "I;16", "F", "RGB")


def read(path: Path, wanted: ScanDescription) -> StoredArray:
    try:
        with Image.open(path, formats=("PNG", "JPEG", "BMP")) as opened:
            image = ImageOps.exif_transpose(opened)
    except Image.DecompressionBombError as error:
        raise OctclfError(
            f"{path} claims more than {MAX_IMAGE_PIXELS // 10**6} million pixels, the limit for "
            "one image. Export it in parts."
        ) from error
    if image.mode not in _AS_THEY_ARE:
        image = image.convert("L" if image.mode in ("1", "LA") else "RGBA")
    pixels = np.asarray(image)
    return StoredArray(pixels, colour=pixels.ndim == 3)
