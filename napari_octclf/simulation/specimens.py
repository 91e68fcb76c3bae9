"""One simulated specimen: an OCT volume, its H&E slide, and the truth about both."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from napari_octclf.core.arrays import Bytes, Floats
from napari_octclf.core.description import ScanDescription, Spacing
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.scan import Scan
from napari_octclf.simulation.anatomy import Anatomy, Lesion, grow
from napari_octclf.simulation.scanning import DB_RANGE, REFRACTIVE_INDEX, scan_block
from napari_octclf.simulation.staining import SimulatedSlide, lay_on_slide, stain
from napari_octclf.simulation.tissues import HEALTHY, tissue_code

# The most that the block's face lies below the top of the scan, as optical path.
_DEEPEST_FACE_UM = 700.0


@dataclass(frozen=True)
class Scanner:
    """The simulated instruments.

    Attributes
    ----------
    shape
        The volume's (y, x, z).
    pixel_um, depth_step_um
        Lateral spacing, and depth spacing as optical path.
    averages
        How many acquisitions are averaged. 1 gives fully developed speckle.
    slide_pixel_um
        The H&E picture's pixel size.
    """

    shape: tuple[int, int, int]
    pixel_um: float
    depth_step_um: float
    averages: int = 4
    slide_pixel_um: float = 16.0

    @property
    def description(self) -> ScanDescription:
        return ScanDescription(
            axes="yxz",
            spacing=Spacing(z=self.depth_step_um, y=self.pixel_um, x=self.pixel_um),
            refractive_index=REFRACTIVE_INDEX,
            scale="db",
            db_range=DB_RANGE,
            modality="oct",
        )


TINY = Scanner((100, 100, 48), pixel_um=42.0, depth_step_um=21.0)
DEMO = Scanner((320, 320, 80), pixel_um=17.0, depth_step_um=12.5, slide_pixel_um=6.5)
# The first paper's scanner: 10 × 10 × 5 mm.
FULL_SIZE = Scanner((1024, 1024, 512), pixel_um=9.77, depth_step_um=9.77, slide_pixel_um=5.0)


@dataclass(frozen=True, eq=False)
class SimulatedSpecimen:
    """A block under a scanner. Its volume and its H&E picture are each made when first asked for.

    ``surface`` is the (y, x) index along z of the block's face, which paraffin has too.
    """

    name: str
    seed: int
    scanner: Scanner
    anatomy: Anatomy
    surface: Floats

    @property
    def truth(self) -> Bytes:
        """(y, x); 0 is paraffin, and ``tissues.tissue_code`` gives the other values."""
        return self.anatomy.truth

    def _rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *self.name.encode(), *purpose])

    @cached_property
    def scan(self) -> Scan:
        """The 8-bit volume, fully described."""
        return self.acquire()

    @cached_property
    def slide(self) -> SimulatedSlide:
        """How the section lies on its slide."""
        return lay_on_slide(self.anatomy, self.scanner.slide_pixel_um, self._rng(1))

    @cached_property
    def picture(self) -> Bytes:
        """The slide's RGB picture."""
        return stain(self.anatomy, self.slide, self._rng(2))

    def acquire(
        self, repeat: int = 0, lower_px: float = 0, gain_db: float = 0, progress: Progress = SILENT
    ) -> Scan:
        """Scan the block. Each ``repeat`` has its own speckle, so crops of them serve as tiles."""
        scanner = self.scanner
        anatomy = replace(self.anatomy, gain_db=self.anatomy.gain_db + gain_db)
        volume = scan_block(
            anatomy,
            self.surface + lower_px,
            scanner.shape[2],
            scanner.depth_step_um,
            scanner.averages,
            self._rng(3, repeat),
            progress,
        )
        return Scan(volume, scanner.description, self.name)


def _face(scanner: Scanner, rng: np.random.Generator) -> Floats:
    """A tilted and slightly bowed face, within the top quarter of the scan."""
    rows, columns, depth = scanner.shape
    y, x = np.linspace(-1, 1, rows)[:, None], np.linspace(-1, 1, columns)
    angle = rng.uniform(0, 2 * np.pi)
    tilt = (np.cos(angle) * y + np.sin(angle) * x) * rng.uniform(0.1, 0.2)
    bow = rng.uniform(-0.04, 0.04) * (x**2 + y**2)
    deepest = min(depth / 4, _DEEPEST_FACE_UM / scanner.depth_step_um)
    return np.asarray(deepest * (0.64 + tilt + bow), np.float32)


def simulate_specimen(
    tissue: str = HEALTHY,
    seed: int = 0,
    scanner: Scanner = TINY,
    lesions: Sequence[Lesion] = (),
    fills_field: bool = False,
) -> SimulatedSpecimen:
    """Simulate one patient's block. The same arguments always give the same specimen.

    Parameters
    ----------
    tissue
        The name of one of ``tissues.TISSUES``.
    seed
        Each seed is another patient.
    scanner
        The size and spacing of the volume.
    lesions
        Patches of other tissues. Later ones cover earlier ones.
    fills_field
        Whether the tissue covers the whole scan, without paraffin, voids or the tube's wall.
    """
    rng = np.random.default_rng([seed, tissue_code(tissue)])
    anatomy = grow(tissue, lesions, scanner.shape[:2], scanner.pixel_um, fills_field, rng)
    return SimulatedSpecimen(f"simulated {tissue}", seed, scanner, anatomy, _face(scanner, rng))
