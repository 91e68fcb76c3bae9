"""The scattering map: a fit of Beer's law to each A-line."""

import numpy as np
from pydantic import Field

from napari_octclf.core.arrays import Floats, Ints
from napari_octclf.core.errors import MissingInfoError, NotApplicableError
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.records import Record
from napari_octclf.core.scan import Scan, depth_step_um
from napari_octclf.optics.levels import to_decibels
from napari_octclf.optics.volume import CodedVolume


class AttenuationSettings(Record):
    """Which part of each A-line is fitted, and how it is prepared."""

    skip_um: float = Field(
        40.0,
        ge=0,
        le=2000,
        title="Start below the surface (µm)",
        description="The fit starts at least this deep, to clear the surface's glare.",
    )
    depth_um: float = Field(
        500.0,
        ge=50,
        le=5000,
        title="Longest fit (µm)",
        description="The fit stops sooner where the signal nears the noise floor.",
    )
    average_px: int = Field(
        3,
        ge=1,
        le=15,
        title="A-lines averaged each way",
        description="Each A-line is averaged with its neighbours in a square this wide.",
    )
    epithelium: bool = Field(
        True,
        title="Start below the epithelium",
        description="Trace the lower boundary of a surface layer, and fit only beneath it.",
    )
    denoise: bool = Field(
        False, title="Wavelet denoising", description="Filter each B-scan before the fit."
    )


def require_calibration(scan: Scan) -> None:
    """Refuse a scan on which mm⁻¹ would be made up, naming all that must be stated."""
    if not scan.has_surface:
        raise NotApplicableError(
            f"{scan.name} has no OCT depth profile, so it has no scattering coefficient."
        )
    description, wanted = scan.description, {}
    if description.spacing.z is None:
        wanted["spacing"] = "depth spacing (--spacing z=…)"
    if description.refractive_index is None:
        wanted["refractive_index"] = "refractive index (--refractive-index)"
    if to_decibels(description, scan.data.dtype) is None:
        if description.scale == "db":
            wanted["db_range"] = "dB of the lowest and highest grey level (--db-range)"
        else:
            wanted["scale"] = "intensity scale (--scale)"
    if wanted:
        raise MissingInfoError(
            f"Scattering in mm⁻¹ needs more about {scan.name}. "
            f"State its {', '.join(wanted.values())}.",
            tuple(wanted),
        )


def attenuation_map(
    volume: CodedVolume, starts: Ints, settings: AttenuationSettings, progress: Progress = SILENT
) -> Floats:
    """Return the (y, x) scattering coefficient per mm; NaN where no fit is valid."""
    step, db = depth_step_um(volume.scan.description), volume.levels.db
    assert step is not None
    assert db is not None
    depth = max(4, round(200 / step))
    z = (np.arange(depth) - (depth - 1) / 2) * step / 1000
    weights = (-z / (z @ z) / 8.686).astype(np.float32)

    def work(rows: slice) -> Floats:
        skip = round(settings.skip_um / step)
        return db(volume.flattened(rows, starts[rows] + skip, depth)) @ weights

    return volume.gather(work, progress, "Fitting each A-line")
