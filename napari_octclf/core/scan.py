"""A scan in memory, in the one axis order (y, x, z), and what a file or a person says about it."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, ValidationError, field_validator

from napari_octclf.core.arrays import Array, Bytes, LazyArray
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.records import Record

Scale = Literal["db", "amplitude", "intensity"]


class Spacing(Record):
    """µm per pixel. ``z`` is optical path, as in air."""

    z: PositiveFloat | None = None
    y: PositiveFloat | None = None
    x: PositiveFloat | None = None


class BinaryLayout(Record):
    """How a file without a header holds its array. ``shape`` is in file order, slowest first."""

    dtype: str
    shape: tuple[PositiveInt, ...]
    offset: NonNegativeInt = 0


class SystemOptics(Record):
    """How the scanner's own sensitivity varies with depth.

    Depths are optical path from the first sample of the A-line. ``rolloff`` holds (depth in µm,
    gain in dB) pairs. ``rayleigh_um`` is the Rayleigh length that a mirror shows in air.
    """

    rolloff: tuple[tuple[float, float], ...] = ()
    focus_um: float | None = None
    rayleigh_um: PositiveFloat | None = None


class ScanDescription(Record):
    """How to read a scan's file and what its numbers mean.

    ``axes`` are the array's axes in file order, colour aside, with z as depth. ``db_range`` holds
    the dB values of the lowest and highest grey level of an integer export. ``array`` picks one
    array of a file that holds several. ``modality`` is lower case, such as ``oct`` or ``shg``.
    """

    axes: str | None = None
    spacing: Spacing = Spacing()
    refractive_index: float | None = None
    scale: Scale | None = None
    db_range: tuple[float, float] | None = None
    array: str | None = None
    layout: BinaryLayout | None = None
    modality: str | None = None
    optics: SystemOptics | None = None

    @field_validator("axes", "scale", "modality", mode="before")
    @classmethod
    def _any_case(cls, text: object) -> object:
        return (text.strip().lower() or None) if isinstance(text, str) else text

    @field_validator("axes")
    @classmethod
    def _known_axes(cls, axes: str | None) -> str | None:
        if axes is not None and "".join(sorted(axes)) not in ("xy", "xz", "xyz"):
            raise ValueError(
                "use zx for a B-scan, yx for an en-face image, or z, y and x in file order"
            )
        return axes

    @field_validator("refractive_index")
    @classmethod
    def _physical_index(cls, index: float | None) -> float | None:
        if index is not None and not 1 <= index <= 3:
            raise ValueError("it must lie between 1 and 3; soft tissue is near 1.4")
        return index

    @field_validator("db_range")
    @classmethod
    def _rising(cls, ends: tuple[float, float] | None) -> tuple[float, float] | None:
        if ends is not None and ends[0] >= ends[1]:
            raise ValueError("give the lowest grey level's dB first, then the highest's")
        return ends

    def over(self, other: "ScanDescription") -> "ScanDescription":
        """Return this description, with what it leaves unknown taken from ``other``."""
        spacing = other.spacing.but(**self.spacing.model_dump(exclude_none=True))
        stated = {name: value for name, value in self if value is not None}
        return other.but(**{**stated, "spacing": spacing})


def describe(**fields: object) -> ScanDescription:
    """Make a description from a person's input, with a plain message for what is wrong."""
    try:
        return ScanDescription.model_validate(fields)
    except ValidationError as error:
        raise OctclfError(explain(error)) from error


def explain(error: ValidationError) -> str:
    """Say in one line which values were refused and why."""
    return " ".join(
        f"{' '.join(map(str, fault['loc'])).replace('_', ' ').capitalize()} '{fault['input']}' "
        f"is not valid: {fault['msg'].removeprefix('Value error, ').replace('Input', 'it')}."
        for fault in error.errors()
    )


class Plane(StrEnum):
    """Where a flat thing lies. Its (row, column) are (y, x), (z, x), or the slide's own."""

    ENFACE = "enface"
    BSCAN = "bscan"
    SLIDE = "slide"


class ScanKind(StrEnum):
    """Whether a scan is a volume or one image."""

    VOLUME = "volume"
    BSCAN = "bscan"
    ENFACE = "enface"

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> "ScanKind":
        """Return the kind of a scan of shape (y, x, z)."""
        if shape[2] == 1:
            return cls.ENFACE
        return cls.BSCAN if shape[0] == 1 else cls.VOLUME

    @classmethod
    def _missing_(cls, value: object) -> "ScanKind | None":
        # Format 1 stores a volume as null.
        return cls.VOLUME if value is None else None

    @property
    def plane(self) -> Plane:
        """The plane in which such a scan's mask and predictions lie."""
        return Plane.BSCAN if self is ScanKind.BSCAN else Plane.ENFACE

    def shows(self, plane: Plane) -> bool:
        """Whether such a scan has a picture in that plane."""
        return self is ScanKind.VOLUME or self.plane is plane


def plane_shape(shape: tuple[int, ...], plane: Plane) -> tuple[int, int]:
    """Return the (rows, columns) of one plane of a scan of shape (y, x, z)."""
    return (shape[2] if plane is Plane.BSCAN else shape[0], shape[1])


def plane_pixel_um(description: ScanDescription, plane: Plane) -> tuple[float, float] | None:
    """Return a plane's (row, column) pixel size in µm, or ``None`` if either is unknown."""
    rows = depth_step_um(description) if plane is Plane.BSCAN else description.spacing.y
    columns = description.spacing.x
    return None if rows is None or columns is None else (rows, columns)


def depth_step_um(description: ScanDescription) -> float | None:
    """Return µm per depth sample: in tissue if the refractive index is known, else optical path."""
    step = description.spacing.z
    return None if step is None else step / (description.refractive_index or 1.0)


@dataclass(frozen=True, eq=False)
class Scan:
    """A volume, a single B-scan (y has length 1) or a single en-face image (z has length 1).

    Attributes
    ----------
    data
        The file's own values, as (y, x, z). Of a colour image, its grey values.
    description
        The file's word with the user's on top.
    name
        The file's name, for messages.
    colour
        Of a single colour image, its RGB picture as (row, column, 3).
    notes
        What the reader assumed or left out, for the user to see.
    z_in_tissue
        The z spacing is depth in tissue, by a refractive index that nobody has given.
    """

    data: LazyArray
    description: ScanDescription = field(default_factory=ScanDescription)
    name: str = "the scan"
    colour: Bytes | None = None
    notes: tuple[str, ...] = ()
    z_in_tissue: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        y, x, z = self.data.shape
        return (y, x, z)

    @property
    def spacing(self) -> Spacing:
        return self.description.spacing

    @property
    def integer(self) -> bool:
        return self.data.dtype.kind in "iu"

    @property
    def kind(self) -> ScanKind:
        return ScanKind.of(self.shape)

    @property
    def has_surface(self) -> bool:
        """Whether depth is counted from a tissue surface. An SHG stack starts inside tissue."""
        return self.shape[2] > 1 and self.description.modality != "shg"

    def block(self, rows: slice) -> Array:
        """Read some B-scans into one contiguous (y, x, z) array. Do not write to it."""
        return np.ascontiguousarray(self.data[rows])
