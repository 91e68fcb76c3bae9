"""What every reader returns, and the checks that readers share."""

import errno
import math
import re
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from decimal import Decimal
from gzip import BadGzipFile
from itertools import pairwise
from json import JSONDecodeError
from pathlib import Path
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

import numpy as np
from defusedxml import DefusedXmlException

from napari_octclf.core.arrays import LazyArray
from napari_octclf.core.errors import Cancelled, MissingInfoError, OctclfError
from napari_octclf.core.scan import ScanDescription

GIB = 2**30
MAX_SCAN_BYTES = 128 * GIB
MAX_UNPACKED_BYTES = 8 * GIB
MAX_IMAGE_PIXELS = 170_000_000

_UM_PER_UNIT = {
    "nm": 1e-3, "nanometer": 1e-3,
    "um": 1.0, "\u03bcm": 1.0, "\u03bc": 1.0, "micron": 1.0, "micrometer": 1.0,
    "mm": 1e3, "millimeter": 1e3,
    "cm": 1e4, "centimeter": 1e4,
    "m": 1e6, "meter": 1e6,
    "in": 25400.0, "inch": 25400.0, "inche": 25400.0,
}  # fmt: skip
# What libraries raise, and say, when a file's bytes break its format's rules.
_DAMAGE = (EOFError, struct.error, zlib.error, BadZipFile, BadGzipFile, JSONDecodeError, ParseError)
_DAMAGE_WORDS = re.compile("truncated|corrupt|checksum|too short|broken|failed to read", re.I)


@dataclass(frozen=True, eq=False)
class StoredArray:
    """An array as its file holds it, with what the file says about it.

    Attributes
    ----------
    data
        In file order, with colour last.
    steps_um
        µm per pixel along each axis in file order, colour aside; empty if the file gives none.
    said
        The rest of the file's word.
    colour
        Whether the last axis is colour; ``None`` where the format cannot say.
    z_is_nominal
        The format calls any stack's third axis z, so ``said.axes`` may not name the depth.
    z_in_tissue
        The depth step has been divided by a refractive index: that of ``said``, or an unknown one.
    open_ended
        Nothing says how many slices there should be, so the first few read like a whole scan.
    gapped
        So many slices are missing along the first axis that no spacing is true of it.
    """

    data: LazyArray
    steps_um: tuple[float | None, ...] = ()
    said: ScanDescription = field(default_factory=ScanDescription)
    colour: bool | None = False
    notes: tuple[str, ...] = ()
    z_is_nominal: bool = False
    z_in_tissue: bool = False
    open_ended: bool = False
    gapped: bool = False


def spatial_shape(stored: StoredArray, axes: str | None = None) -> tuple[int, ...]:
    """Return an array's shape without its colour axis."""
    shape = stored.data.shape
    colour = stored.colour
    if colour is None:
        expected = len(axes) if axes else 2
        colour = shape[-1] in (3, 4) and len(shape) > expected
    return shape[:-1] if colour else shape


class WhichArrayError(MissingInfoError):
    """A file holds several arrays that could be the scan. ``choices`` has the shape of each."""

    def __init__(self, message: str, choices: Mapping[str, tuple[int, ...]] | None = None) -> None:
        super().__init__(message, ("array",))
        self.choices = dict(choices or {})


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong while a file is parsed into a message that names the file."""
    try:
        yield
    except (OctclfError, Cancelled):
        raise
    except FileNotFoundError as error:
        raise OctclfError(f"{path} was not found. Check its name and folder.") from error
    except PermissionError as error:
        raise OctclfError(
            f"You may not read {path}. Close programs that hold it, or check its permissions."
        ) from error
    except DefusedXmlException as error:
        raise OctclfError(
            f"{path} declares XML entities, which no scanner writes and which are not safe to "
            "expand. Export it again."
        ) from error
    except Exception as error:  # Format libraries raise every kind of exception.
        raise _explained(path, error) from error


def _explained(path: Path, error: Exception) -> OctclfError:
    cause = str(error)[:200] or type(error).__name__
    if isinstance(error, MemoryError):
        return OctclfError(
            f"There is not enough memory to read {path}. Close other programs, or save it in parts."
        )
    # Seeking to a damaged offset gives EINVAL. Other numbered errors are not the content's.
    if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
        return OctclfError(
            f"Could not read {path}: {error.strerror}. Check its name, its drive and that the "
            "disk has free space."
        )
    if isinstance(error, ImportError):
        return OctclfError(f"Reading {path} needs a library that is missing ({cause}). Install it.")
    if isinstance(error, UnicodeDecodeError):
        return OctclfError(f"{path} holds text that is not UTF-8. Save it again as UTF-8.")
    if isinstance(error, _DAMAGE) or _DAMAGE_WORDS.search(cause):
        return damaged(path, cause)
    return OctclfError(
        f"{path} could not be read ({type(error).__name__}: {cause}). If it opens in the program "
        "that wrote it, export it from there in another format; if not, copy it again."
    )


def damaged(path: Path, cause: str) -> OctclfError:
    return OctclfError(f"{path} is damaged or cut short ({cause}). Copy or export it again.")


def sized(shape: tuple[int, ...]) -> str:
    """Write a shape as people do."""
    return " × ".join(map(str, shape))


def byte_count(shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> int:
    return math.prod(map(int, shape)) * dtype.itemsize


def check_holds(path: Path, claimed_bytes: int, held_bytes: int) -> None:
    """Refuse a file whose header claims more than there is."""
    if claimed_bytes > held_bytes:
        raise damaged(path, f"its header claims {claimed_bytes:,} bytes and it has {held_bytes:,}")


def check_unpacked(path: Path, size_bytes: int, limit_bytes: int = MAX_UNPACKED_BYTES) -> None:
    """Refuse compressed content that would unpack past a limit."""
    if size_bytes > limit_bytes:
        raise OctclfError(
            f"{path} would unpack to {size_bytes / GIB:,.2f} GiB, and the limit is "
            f"{limit_bytes / GIB:g} GiB. If it really is that large, save it in parts or "
            "without compression."
        )


def check_archive(path: Path, archive: ZipFile, limit_bytes: int = MAX_UNPACKED_BYTES) -> None:
    """Refuse a zip that would unpack past a limit. ``zipfile`` never reads past a stated size."""
    packed = (member for member in archive.infolist() if member.file_size > member.compress_size)
    check_unpacked(path, sum(member.file_size for member in packed), limit_bytes)


def length_um(value: float | str | None, unit: str | None) -> float | None:
    """Return a length in µm, or ``None`` if it is not a positive number of a known unit."""
    # ImageJ writes letters beyond ASCII as Java does. Folding makes the micro sign a Greek mu.
    name = re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), str(unit or ""))
    name = name.strip().casefold().removesuffix("s").replace("metre", "meter")
    if value is None or name not in _UM_PER_UNIT:
        return None
    # Seven digits drop the noise of single precision and of fractions, so 0.005 mm is 5 µm.
    length = float(f"{float(value) * _UM_PER_UNIT[name]:.7g}")
    return length if 0 < length < math.inf else None


def choose_array(path: Path, shapes: Mapping[str, tuple[int, ...]], wanted: str | None) -> str:
    """Return the array that the user named, or the only one that could be an image."""
    images = {name: shape for name, shape in shapes.items() if sum(n > 1 for n in shape) >= 2}
    # A 4 × 4 matrix or a list of positions is no image, unless there is nothing else.
    images = {name: s for name, s in images.items() if sum(n >= 8 for n in s) >= 2} or images
    listed = ", ".join(f"{name} ({sized(shape)})" for name, shape in list(images.items())[:12])
    # MATLAB's users write a struct's field with a dot.
    for name in (wanted.strip("/"), wanted.replace(".", "/")) if wanted else ():
        if name in shapes:
            return name
    if not images:
        raise OctclfError(f"{path} holds no 2-D or 3-D array of numbers. Choose another file.")
    if wanted is not None:
        raise WhichArrayError(f"{path} has no array '{wanted}'. Choose from: {listed}.", images)
    if len(images) > 1:
        raise WhichArrayError(
            f"{path} holds several arrays: {listed}. Say which is the scan "
            "(--array, or the column 'array').",
            images,
        )
    return next(iter(images))


def choose_part(
    path: Path, holds: str, shapes: Mapping[str, tuple[int, ...]], wanted: str | None
) -> str:
    """Return the part of a file that the user named, such as a channel, or else ask for one."""

    def key(name: str) -> str:
        return re.sub(r"([a-z])[a-z-]*|[\s,]", r"\1", name.casefold())

    # "channel 2", "C2" and "2" are the same.
    for name in shapes:
        if wanted and key(wanted) in (key(name), name.partition(" ")[2]):
            return name
    names = list(shapes)
    listed = ", ".join(names if len(names) <= 8 else [*names[:3], "…", names[-1]])
    raise WhichArrayError(
        f"{path} holds {holds}. Say which to read (--array, or the column 'array'): {listed}.",
        shapes,
    )


def least_step(numbers: Sequence[Decimal]) -> Decimal:
    return min(after - before for before, after in pairwise(sorted(numbers)))


def with_gaps(stored: StoredArray, path: Path, numbers: Sequence[Decimal]) -> StoredArray:
    """Note the slices that are missing from a numbered series. Up to one in fifty do no harm."""
    step = least_step(numbers)
    missing = {f"{a} and {b}": (b - a) // step - 1 for a, b in pairwise(sorted(numbers))}
    if not (between := [names for names, count in missing.items() if count]):
        return stored
    note = (
        f"{path.name} has a gap: slices are missing between numbers {', '.join(between[:8])}"
        f"{', and more' * (len(between) > 8)}."
    )
    gapped = 50 * sum(missing.values()) > len(numbers)
    return replace(stored, notes=(*stored.notes, note), gapped=gapped)
