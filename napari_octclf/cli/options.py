"""The options that describe a scan, shared by every command that takes one."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from napari_octclf.core.errors import OctclfError

if TYPE_CHECKING:
    from napari_octclf.core.description import ScanDescription


@Parameter(name="*", group="Describing a scan")
@dataclass(frozen=True, kw_only=True)
class ScanOptions:
    """What the user says about a scan, over what its file says.

    Parameters
    ----------
    axes
        The array's axes in file order; z is depth. zx is a B-scan, yx an en-face image.
    spacing
        µm per pixel, such as z=5,y=10,x=10. z is optical path, as in air.
    refractive_index
        Optical path over depth in tissue.
    scale
        db, amplitude or intensity.
    db_range
        The dB of the lowest and highest grey level of an integer export: --db-range=-10,50.
    array
        Which array of an NPZ, MAT or HDF5 file.
    layout
        Of a file without a header, such as 'uint16 512x1000x1024 big-endian offset=128'.
    modality
        Such as oct or shg.
    """

    axes: str | None = None
    spacing: str | None = None
    refractive_index: float | None = None
    scale: str | None = None
    db_range: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    array: str | None = None
    layout: str | None = None
    modality: str | None = None

    def description(self) -> "ScanDescription":
        from napari_octclf.core.description import describe
        from napari_octclf.io.formats.binary import parse_layout

        return describe(
            axes=self.axes,
            spacing=_spacing(self.spacing) if self.spacing else {},
            refractive_index=self.refractive_index,
            scale=self.scale,
            db_range=pair(self.db_range, "db-range") if self.db_range else None,
            array=self.array,
            layout=parse_layout(self.layout),
            modality=self.modality,
        )


FROM_FILE = ScanOptions()


def pair(text: str, option: str) -> list[str]:
    """Split an option's two numbers."""
    if text.count(",") != 1:
        raise OctclfError(f"Cannot read --{option} '{text}'. Give two numbers and a comma between.")
    return text.split(",")


def _spacing(text: str) -> dict[str, str]:
    pairs = [item.partition("=") for item in text.lower().replace(" ", "").split(",")]
    if not all(axis in ("z", "y", "x") and value for axis, _, value in pairs):
        raise OctclfError(
            f"Cannot read --spacing '{text}'. Give µm per pixel, as in z=5,y=10,x=10."
        )
    return {axis: value for axis, _, value in pairs}
