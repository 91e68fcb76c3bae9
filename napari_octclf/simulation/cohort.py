"""Simulated patients written as a laboratory would hand them over."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Literal

import numpy as np
import shapely
import tifffile
from skimage import measure

from napari_octclf.alignment.transform import Transform
from napari_octclf.core.arrays import Floats, Ints, Mask
from napari_octclf.core.files import writing
from napari_octclf.core.parallel import thread_map
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.io.annotation_files import write_geojson
from napari_octclf.io.annotations import Annotation
from napari_octclf.io.tables import write_table
from napari_octclf.io.writers import write_map, write_scan
from napari_octclf.simulation.anatomy import (
    BENIGN,
    CANCERS,
    CLEAR_CELL,
    DIAGNOSES,
    ENDOMETRIOID,
    FOREIGN,
    HEALTHY,
    HGS,
    LOOKALIKES,
    MALIGNANT,
    TISSUES,
    Lesion,
    tissue_code,
)
from napari_octclf.simulation.scanning import Mounting, Scanner, instrument
from napari_octclf.simulation.specimens import (
    DEMO,
    TINY,
    SimulatedSpecimen,
    simulate_specimen,
)
from napari_octclf.study.placement import carry

REGION_UM = 1950.0
_LEAST_TISSUE = 0.6
SPECIMEN_NAME, SCANNER_NAME = "Simulated block", "Simulator"
LESION_UM = (200.0, 1200.0)
_LOOKALIKE_UM = (200.0, 800.0)
# Nobody outlines healthy tissue right up to a lesion.
_GAP_UM = 60.0

Labelling = Literal["outlines", "diagnosis"]


@dataclass(frozen=True)
class CohortDesign:
    """Who is simulated, and what is written for each.

    Attributes
    ----------
    patients
        How many labelled patients' blocks are wholly of each tissue.
    regions
        How many square regions each tissue has in all. Otherwise the whole scan is one region.
    unlabelled
        For each unlabelled patient, the lesions in an otherwise healthy tube.
    slides
        Whether H&E pictures are written. A manifest's regions then lie on the slide.
    lesions
        How many patients have one to three small lesions of each cancer in a healthy tube. In a
        cohort with these, every labelled patient has a diagnosis.
    labelling
        Whether such a cohort's tissue is outlined too, or has only the diagnosis.
    flaws
        Whether blocks have bubbles, folds and shadows, and tubes have harmless lookalikes.
    """

    patients: Mapping[str, int]
    scanner: Scanner = TINY
    regions: Mapping[str, int] = field(default_factory=dict)
    unlabelled: Sequence[Sequence[Lesion]] = ()
    slides: bool = False
    fills_field: bool = False
    lesions: Mapping[str, int] = field(default_factory=dict)
    labelling: Labelling = "outlines"
    flaws: bool = False

    @property
    def labelled(self) -> int:
        return sum(self.patients.values()) + sum(self.lesions.values())


def lesion_cohort(
    with_lesions: int,
    healthy: int,
    scanner: Scanner | str = "bench",
    labelling: Labelling = "outlines",
) -> CohortDesign:
    """Return healthy tubes, then tubes with lesions of 200 to 1,200 µm of each cancer in turn."""
    shares = map(len, np.array_split(range(with_lesions), len(CANCERS)))
    return CohortDesign(
        {HEALTHY: healthy},
        instrument(scanner) if isinstance(scanner, str) else scanner,
        lesions=dict(zip(CANCERS, shares, strict=True)),
        labelling=labelling,
        flaws=True,
    )


MIXED = (
    (Lesion(HGS, 2300, (0.36, 0.4)),),
    (Lesion(CLEAR_CELL, 2400, (0.63, 0.6)),),
)
TINY_COHORT = CohortDesign({HEALTHY: 4, HGS: 4}, unlabelled=MIXED[:1])
SAMPLE_COHORT = CohortDesign(
    dict.fromkeys(DIAGNOSES, 4),
    replace(TINY, shape=(96, 96, 42), pixel_um=44.0, depth_step_um=22.0, slide_pixel_um=11.0),
    unlabelled=MIXED,
    slides=True,
)
DEMO_COHORT = replace(
    lesion_cohort(12, 6),
    unlabelled=(
        (Lesion(HGS, 1100, None), Lesion(HGS, 450, None)),
        (Lesion(FOREIGN, 1500, (0.3, 0.7)), Lesion(CLEAR_CELL, 900, None)),
    ),
    slides=True,
)
PAPER_COHORT = CohortDesign(
    {HEALTHY: 12, HGS: 12, ENDOMETRIOID: 7, CLEAR_CELL: 7},
    replace(DEMO, shape=(360, 360, 80), pixel_um=19.5, depth_step_um=12.5),
    regions={HEALTHY: 95, HGS: 90, ENDOMETRIOID: 51, CLEAR_CELL: 52},
    flaws=True,
)
SCATTERING_COHORT = CohortDesign(
    {BENIGN: 8, MALIGNANT: 8},
    replace(DEMO, shape=(72, 72, 128), pixel_um=30.0, depth_step_um=8.0, averages=1),
    fills_field=True,
)
COHORTS = {
    "demo": DEMO_COHORT,
    "lesions": lesion_cohort(12, 8),
    "diagnoses": lesion_cohort(12, 8, labelling="diagnosis"),
    "tiny": TINY_COHORT,
    "sample": SAMPLE_COHORT,
    "paper": PAPER_COHORT,
    "scattering": SCATTERING_COHORT,
}


@dataclass(frozen=True, eq=False)
class SimulatedPatient:
    """A patient of a cohort.

    ``label`` is the class of all the tissue, or of its ``regions`` squares. ``diagnosis`` is
    present somewhere, and ``outlined`` says that the annotations show where.
    """

    name: str
    label: str | None
    specimen: SimulatedSpecimen
    regions: int = 0
    diagnosis: str | None = None
    outlined: bool = False

    @property
    def truth_file(self) -> str:
        return f"truth/{self.name}_simulated_tissue.tif"

    def annotations(self) -> list[Annotation]:
        """Return the labelled regions, in the scan's pixels."""
        if not self.outlined:
            return [
                Annotation(box, self.label) for box in square_regions(self.specimen, self.regions)
            ]
        truth, healthy = self.specimen.truth, tissue_code(HEALTHY)
        lesions = _outline(truth > healthy)
        gap = lesions.buffer(_GAP_UM / self.specimen.scanner.pixel_um, quad_segs=2)
        return [
            Annotation(_outline(truth > 0) - gap, HEALTHY),
            *(Annotation(part, self.diagnosis) for part in shapely.get_parts(lesions) if part.area),
        ]

    @property
    def scan_file(self) -> str:
        return f"scans/{self.name}_simulated.ome.tif"

    @property
    def regions_file(self) -> str | None:
        return f"regions/{self.name}_simulated.geojson" if self.regions or self.outlined else None

    @property
    def slide_file(self) -> str:
        return f"slides/{self.name}_simulated_HE.ome.tif"


def _outline(mask: Mask) -> shapely.Geometry:
    rings = measure.find_contours(np.pad(mask, 1), 0.5)
    shapes = (shapely.Polygon(ring[:, ::-1] - 1).simplify(0.3) for ring in rings)
    return reduce(shapely.symmetric_difference, shapes, shapely.Polygon())


def _block(
    cohort: CohortDesign, tissue: str, lesions: Sequence[Lesion], cancer: str | None, seed: int
) -> SimulatedSpecimen:
    """One block. Its flaws are drawn first, so that they say nothing about its diagnosis."""
    rng, mounting, lookalikes = np.random.default_rng(seed), Mounting(), []
    if cohort.flaws:
        bubbles, folds, shadows, count = rng.integers([3, 2, 4, 4]).tolist()
        mounting = Mounting(bubbles=bubbles, folds=folds, shadows=shadows)
        for name in rng.choice(LOOKALIKES, count * (tissue == HEALTHY)):
            lookalikes.append(Lesion(str(name), rng.uniform(*_LOOKALIKE_UM), None))
    if cancer:
        sizes_um = sorted(rng.uniform(*LESION_UM, rng.integers(1, 4)), reverse=True)
        lesions = [Lesion(cancer, size_um, None) for size_um in sizes_um]
    patches = [*lesions, *lookalikes]
    return simulate_specimen(tissue, seed, cohort.scanner, patches, cohort.fills_field, mounting)


def patient_name(index: int) -> str:
    return f"SIM-{index + 1:02}"


def enrol(cohort: CohortDesign, seed: int = 0, start: int = 0) -> list[SimulatedPatient]:
    """Return a cohort's patients from ``start`` on, in its manifest's order, not yet scanned."""
    # Each patient's main tissue, squares, cancer of small lesions, and lesions that are given.
    planned: list[tuple[str | None, int, str | None, Sequence[Lesion]]] = [
        (tissue, len(share), None, ())
        for tissue, count in cohort.patients.items()
        if count
        for share in np.array_split(range(cohort.regions.get(tissue, 0)), count)
    ]
    planned += [(None, 0, name, ()) for name, count in cohort.lesions.items() for _ in range(count)]
    planned += [(None, 0, None, lesions) for lesions in cohort.unlabelled]
    seeds = np.random.default_rng(seed).integers(2**62, size=len(planned))

    def patient(index: int) -> SimulatedPatient:
        name, (tissue, regions, cancer, lesions) = patient_name(index), planned[index]
        specimen = _block(cohort, tissue or HEALTHY, lesions, cancer, int(seeds[index]))
        if not cohort.lesions:
            return SimulatedPatient(name, tissue, specimen, regions)
        if cohort.labelling == "diagnosis":
            return SimulatedPatient(name, None, specimen, diagnosis=cancer or tissue)
        return SimulatedPatient(name, tissue, specimen, regions, cancer or tissue, bool(cancer))

    return thread_map(patient, range(start, len(planned)))


def square_regions(specimen: SimulatedSpecimen, count: int) -> list[shapely.Geometry]:
    """Return separate squares that are mostly tissue. Some reach the specimen's rim."""
    side, rng = round(REGION_UM / specimen.scanner.pixel_um), np.random.default_rng(specimen.seed)
    size = np.array(specimen.truth.shape)
    grid, slack = size // side, size % side // 2
    if count > grid.prod():
        raise ValueError(f"{count} regions do not fit on the scan")

    def tissue(corner: Ints) -> float:
        return float((specimen.truth[corner[0] :, corner[1] :][:side, :side] > 0).mean())

    corners = []
    for cell in map(np.array, np.ndindex(*grid)):
        # The grid lies in the middle, and a square that only moves outwards meets no other.
        home, outwards = slack + cell * side, np.sign(2 * cell - grid + 1)
        moved = (home + outwards * rng.integers(slack + 1) for _ in range(5))
        corners.append(next((at for at in moved if tissue(at) > _LEAST_TISSUE), home))
    return [
        shapely.box(left - 0.5, top - 0.5, left + side - 0.5, top + side - 0.5)
        for top, left in sorted(corners, key=tissue, reverse=True)[:count]
    ]


def true_landmarks(specimen: SimulatedSpecimen) -> Floats:
    """Return rows of (slide x, slide y, scan x, scan y) on a grid over the section."""
    steps = np.linspace(0.12, 0.88, 7) * specimen.slide.shape[0]
    points = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2).round()
    return np.hstack([points, specimen.slide.to_scan(points)])


def true_transform(specimen: SimulatedSpecimen) -> Transform:
    """Return the alignment that passes through the true landmarks."""
    on_slide, on_scan = np.hsplit(true_landmarks(specimen), 2)
    matrix = specimen.slide.matrix
    unbent = on_slide @ matrix[:, :2].T + matrix[:, 2]
    return Transform.of(matrix, np.hstack([on_scan, unbent - on_scan]))


def _write_slide(folder: Path, patient: SimulatedPatient) -> None:
    specimen = patient.specimen
    size = dict.fromkeys(("PhysicalSizeX", "PhysicalSizeY"), specimen.slide.pixel_um)
    with writing(folder / patient.slide_file) as draft:
        # A copy is stained, so that the cohort does not keep every picture in memory.
        picture = replace(specimen).picture
        tifffile.imwrite(draft, picture, compression="jpeg", tile=(256, 256), metadata=size)
    write_table(
        folder / f"truth/{patient.name}_simulated_landmarks.csv",
        ["slide_x", "slide_y", "scan_x", "scan_y"],
        true_landmarks(specimen).round(3).tolist(),
    )


def _write_regions(path: Path, patient: SimulatedPatient, on_slide: bool) -> None:
    regions = patient.annotations()
    if on_slide:
        to_slide = true_transform(patient.specimen).to_slide
        regions = [replace(item, outline=carry(item.outline, to_slide)) for item in regions]
    write_geojson(path, regions)


def write_files(
    folder: Path, patients: Sequence[SimulatedPatient], slides: bool, progress: Progress = SILENT
) -> None:
    """Write some patients' files and the truth about them."""

    def write(patient: SimulatedPatient) -> None:
        write_scan(folder / patient.scan_file, patient.specimen.acquire())
        write_map(folder / patient.truth_file, patient.specimen.truth)
        if slides:
            _write_slide(folder, patient)
        if patient.regions_file:
            _write_regions(folder / patient.regions_file, patient, slides)

    thread_map(write, patients, progress, "Simulating patients")


def write_manifest(folder: Path, patients: Sequence[SimulatedPatient], slides: bool) -> Path:
    """Write the table that lists those files, and the key to the truth."""
    rows = [
        {
            "patient": patient.name,
            "specimen": SPECIMEN_NAME,
            "scan": patient.scan_file,
            "label": patient.label,
            "diagnosis": patient.diagnosis,
            "regions": patient.regions_file,
            "slide": patient.slide_file if slides else None,
            "scanner": SCANNER_NAME,
            "simulated": "yes",
        }
        for patient in patients
    ]
    key = [(0, "Paraffin"), *enumerate((tissue.name for tissue in TISSUES), start=1)]
    write_table(folder / "truth/simulated_tissue_key.csv", ["value", "tissue"], key)
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    cells = [[row[name] or "" for name in columns] for row in rows]
    write_table(folder / "manifest.csv", columns, cells)
    return folder / "manifest.csv"


def write_patients(
    folder: Path, patients: Sequence[SimulatedPatient], slides: bool, progress: Progress = SILENT
) -> Path:
    """Write some patients' files and their manifest, and return that."""
    write_files(folder, patients, slides, progress)
    return write_manifest(folder, patients, slides)


def write_cohort(
    folder: Path, cohort: CohortDesign = TINY_COHORT, seed: int = 0, progress: Progress = SILENT
) -> Path:
    """Write a simulated cohort, and return its manifest. ``enrol`` gives the same patients."""
    return write_patients(folder, enrol(cohort, seed), cohort.slides, progress)


def write_lesion_cohort(
    folder: Path,
    with_lesions: int,
    healthy: int,
    seed: int = 0,
    scanner: Scanner | str = "bench",
    labelling: Labelling = "outlines",
) -> Path:
    """Write a ``lesion_cohort``, and return its manifest.

    In ``truth/PATIENT_simulated_tissue.tif``, 0 is paraffin, 1 is healthy and more is a lesion.
    """
    return write_cohort(folder, lesion_cohort(with_lesions, healthy, scanner, labelling), seed)
