"""Files of bare numbers, whose layout the user states."""

import re
from pathlib import Path

import numpy as np

from napari_octclf.core.description import BinaryLayout, ScanDescription
from napari_octclf.core.errors import MissingInfoError, OctclfError
from napari_octclf.io.lazy import mapped
from napari_octclf.io.stored import StoredArray, byte_count, sized

NUMBER_TYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64")
_EXAMPLE = "'uint16 512x1000x1024', with the slowest axis first; add big-endian or offset=BYTES"
_LAYOUT = re.compile(
    rf"(?P<type>{'|'.join(NUMBER_TYPES)})[ ,:]+"
    r"(?P<shape>[1-9]\d{0,9}( ?[x×*,] ?[1-9]\d{0,9}){1,2})"
    r"([ ,]+((?P<end>big|little)(-endian)?|offset ?= ?(?P<offset>\d{1,15})))*",
    re.ASCII,
)


def parse_layout(text: str | None) -> BinaryLayout | None:
    """Read a layout such as ``uint16 512x1000x1024 big-endian offset=128``. Empty is ``None``."""
    if not text or not text.strip():
        return None
    match = _LAYOUT.fullmatch(" ".join(text.lower().split()))
    if match is None:
        raise OctclfError(f"Cannot read the layout '{text}'. Write it as in {_EXAMPLE} if needed.")
    return BinaryLayout(
        dtype=np.dtype(match["type"]).newbyteorder(">" if match["end"] == "big" else "<").str,
        shape=tuple(map(int, re.findall(r"\d+", match["shape"]))),
        offset=int(match["offset"] or 0),
    )


def layout_text(layout: BinaryLayout) -> str:
    """Write a layout as ``parse_layout`` reads it."""
    dtype = np.dtype(layout.dtype)
    text = f"{dtype.name} {'x'.join(map(str, layout.shape))}"
    text += " big-endian" if dtype.str.startswith(">") else ""
    return text + (f" offset={layout.offset}" if layout.offset else "")


def read(path: Path, wanted: ScanDescription) -> StoredArray:
    size, layout = path.stat().st_size, wanted.layout
    if layout is None:
        raise MissingInfoError(
            f"{path} has {size:,} bytes and no header. Give its layout (--layout, or the column "
            f"'layout'), as in {_EXAMPLE} if needed.",
            ("layout",),
        )
    dtype = np.dtype(layout.dtype)
    # A file that is too long is refused too: a wrong layout would show as a plausible picture.
    if (needed := layout.offset + byte_count(layout.shape, dtype)) != size:
        raise MissingInfoError(
            f"{path} has {size:,} bytes, and {sized(layout.shape)} of {dtype.name} after "
            f"{layout.offset:,} bytes makes {needed:,}. Correct its layout.",
            ("layout",),
        )
    return StoredArray(mapped(path, layout.shape, dtype, layout.offset))
