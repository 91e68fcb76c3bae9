"""A scan's maps, as arrays or TIFF files, and its quality in plain words."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from scipy import ndimage

from napari_octclf.core.arrays import Array, Mask
from napari_octclf.core.errors import MissingInfoError, NotApplicableError
from napari_octclf.core.files import writing_folder
from napari_octclf.core.parallel import thread_map
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.scan import Plane, ScanKind, plane_pixel_um
from napari_octclf.io.writers import write_map
from napari_octclf.optics.attenuation import AttenuationSettings
from napari_octclf.optics.multilayer import MultilayerSettings
from napari_octclf.optics.prepared import DOUBTFUL_SHARE, PreparedScan
from napari_octclf.optics.quality import GREY_PER_DB, Acquisition

_GRADES: tuple[Literal["good", "fair", "poor"], ...] = ("good", "fair", "poor")
_MULTILAYER = MultilayerSettings()
_ATTENUATION = AttenuationSettings()


@dataclass(frozen=True)
class WrittenMaps:
    """The files written, why any other was left out, and what was assumed about the scan.

    ``missing`` names the fields of the scan's description that a map was left out for.
    """

    files: tuple[Path, ...]
    left_out: tuple[str, ...]
    missing: tuple[str, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class ComputedMaps:
    """The maps that a scan allows, by name, and why any other is left out."""

    arrays: dict[str, Array]
    left_out: dict[str, MissingInfoError | NotApplicableError]
    notes: tuple[str, ...]


def compute_maps(
    prepared: PreparedScan,
    multilayer: MultilayerSettings = _MULTILAYER,
    attenuation: AttenuationSettings = _ATTENUATION,
    progress: Progress = SILENT,
) -> ComputedMaps:
    """Return the surface, tissue, multilayer and attenuation maps, as far as the scan allows."""
    makers: dict[str, Callable[[Progress], Array]] = {
        "surface": lambda step: _surface(prepared, step),
        "tissue": lambda step: prepared.tissue(step).astype(np.uint8),
        "multilayer": lambda step: prepared.multilayer(multilayer, step),
        "attenuation": lambda step: prepared.attenuation(attenuation, step),
    }

    def attempt(name: str, step: Progress) -> Array | MissingInfoError | NotApplicableError:
        try:
            return makers[name](step)
        except (MissingInfoError, NotApplicableError) as reason:
            return reason

    # All rest on the surface and the gains. Side by side, the others fill each other's pauses.
    first, *others = makers
    made = [attempt(first, progress.part(0, 0.5))]
    prepared.gains(progress.quiet())
    made += thread_map(partial(attempt, step=progress.quiet()), others, progress.part(0.5, 1))
    found = dict(zip(makers, made, strict=True))
    arrays = {name: each for name, each in found.items() if not isinstance(each, Exception)}
    left_out = {name: each for name, each in found.items() if isinstance(each, Exception)}
    notes = (*prepared.scan.notes, *prepared.notes, *prepared.findings(multilayer.depth_um))
    return ComputedMaps(arrays, left_out, notes)


def write_maps(
    prepared: PreparedScan,
    folder: Path,
    multilayer: MultilayerSettings = _MULTILAYER,
    attenuation: AttenuationSettings = _ATTENUATION,
    progress: Progress = SILENT,
    source: Path | None = None,
) -> WrittenMaps:
    """Write the surface, tissue, multilayer and attenuation maps, as far as the scan allows.

    ``source`` is the scan's file. Earlier maps in the folder are replaced.
    """
    scan = prepared.scan
    with writing_folder(folder, "maps", source or Path(scan.name)) as draft:
        found = compute_maps(prepared, multilayer, attenuation, progress)
        for name, array in found.arrays.items():
            write_map(draft / f"{name}.tif", array, plane_pixel_um(scan.description, Plane.ENFACE))
    files = tuple(folder / f"{name}.tif" for name in found.arrays)
    left_out = tuple(f"{name}.tif is left out. {why}" for name, why in found.left_out.items())
    missing = tuple(
        field for why in found.left_out.values() for field in getattr(why, "fields", ())
    )
    return WrittenMaps(files, left_out, missing, found.notes)


@dataclass(frozen=True)
class QualityCheck:
    """One thing about a scan's quality, in plain words. ``term`` is the technical one."""

    name: str
    grade: Literal["good", "fair", "poor"]
    finding: str
    term: str


def check_quality(prepared: PreparedScan, progress: Progress = SILENT) -> list[QualityCheck]:
    """Judge an OCT scan's signal, saturation, stripes and surface, and name any remedy."""
    if not prepared.scan.has_surface or not np.any(prepared.surface(progress)):
        return []
    tissue, measured = prepared.tissue(progress), prepared.acquisition(progress)
    if not tissue.any():
        remedy = "No tissue stands out from the noise. Check the axes, or scan this again."
        return [QualityCheck("Signal", "poor", remedy, "No surface was found")]
    streaks = prepared.saturated(progress)
    saturated = max(measured.saturation or 0, streaks.sum() / (tissue | streaks).sum())
    doubtful = prepared.doubtful(progress)[tissue].mean()
    checks = [
        _signal(measured),
        _graded(
            "Saturation",
            (saturated, 0.01, 0.08),
            f"{saturated:.1%} of the tissue's signal is at the scanner's ceiling",
            "None to speak of.",
            f"Glare hides {saturated:.0%} of the signal.",
            f"Glare hides {saturated:.0%} of the signal. Tilt the specimen a little or lower the "
            "power, and scan this again.",
        ),
        _graded(
            "Surface",
            (doubtful, DOUBTFUL_SHARE, 0.3),
            "Doubtful where the line jumps, or has tissue above it",
            "Found with confidence.",
            f"Doubtful over {doubtful:.0%} of the tissue. Check the red stretches.",
            f"Doubtful over {doubtful:.0%} of the tissue. Move the line under Correct the scan.",
        ),
    ]
    if prepared.scan.kind is ScanKind.VOLUME:
        checks.insert(2, _stripes(prepared, tissue, progress))
    return checks


def _graded(name: str, scale: tuple[float, float, float], term: str, *words: str) -> QualityCheck:
    """Grade a fault by its size, and the sizes from which it is fair and poor."""
    size, fair, poor = scale
    index = int(size >= fair) + int(size >= poor)
    return QualityCheck(name, _GRADES[index], words[index], term)


def _signal(measured: Acquisition) -> QualityCheck:
    if measured.bright is None or not measured.noise_sd:
        finding = "Not measured, since the scan shows no noise above the tissue."
        return QualityCheck("Signal", "good", finding, "The air is cropped or clipped to black")
    ratio = measured.bright / measured.noise_sd
    scale, term = (-ratio, -2.5, -1.5), f"{ratio:.1f} standard deviations above the noise"
    if measured.floor_db is not None:
        db = measured.bright / GREY_PER_DB
        scale, term = (-db, -20, -12), f"{db:.0f} dB above the noise floor"
    poor = "Very weak. Check the focus and the light, and scan this again."
    return _graded("Signal", scale, term, "Strong.", "Weak, so deep tissue is lost in noise.", poor)


def _stripes(prepared: PreparedScan, tissue: Mask, progress: Progress) -> QualityCheck:
    held = tissue.any(axis=1)
    step = np.abs(np.diff(prepared.gains(progress))).mean() * prepared.volume.levels.grey.gain
    term = f"Gain steps between B-scans of {step:.1f} grey levels on average"
    gaps = np.count_nonzero(ndimage.binary_closing(held, np.ones(13)) & ~held)
    if gaps:
        finding = f"{gaps} inner B-scans show no tissue. If they were lost, scan this again."
        return QualityCheck("Stripes", "poor", finding, term)
    if dropped := np.count_nonzero(prepared.dropped(progress)):
        finding = f"Lost B-scans were filled in from their neighbours: {dropped} in all."
        return QualityCheck("Stripes", "fair", finding, term)
    finding = "The brightness flickered, and that was evened out." if step > 1 else "None."
    return QualityCheck("Stripes", "good", finding, term)


def _surface(prepared: PreparedScan, progress: Progress) -> Array:
    if not prepared.scan.has_surface:
        raise NotApplicableError(f"{prepared.scan.name} shows no tissue surface along depth.")
    surface = prepared.surface(progress)
    return prepared.scan.shape[2] - 1 - surface if prepared.volume.turned else surface
