"""What a file or a person says about a scan. ``None`` always means unknown."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, ValidationError, field_validator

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
