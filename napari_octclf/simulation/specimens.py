"""One simulated specimen: an OCT volume, its H&E slide, and the truth about both."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy import ndimage

from napari_octclf.core.arrays import Bytes, Floats
from napari_octclf.core.parallel import blocks
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.scan import Scan
from napari_octclf.simulation.anatomy import HEALTHY, TISSUES, Anatomy, Lesion, grow, tissue_code
from napari_octclf.simulation.scanning import (
    COVERSLIP_UM,
    INSTRUMENTS,
    Face,
    Mounting,
    Scanner,
    drift,
    instrument,
    mount,
    scan_block,
)

_GLASS = 246
# How much haematoxylin and eosin absorb of red, green and blue.
_ABSORBANCE = np.array([[0.85, 1.0, 0.38], [0.1, 0.98, 0.48]], np.float32)
_STRETCH_UM = 22.0
_FIELD_LEVELS = np.linspace(-4, 4, 256)


@dataclass(frozen=True, eq=False)
class SimulatedSlide:
    """A section that was turned, perhaps mirrored, and stretched a little, and the truth about it.

    ``matrix`` is the 2×3 affine part of ``to_scan``. Each row of ``waves`` is one ripple of the
    stretch: its (x, y) wave vector on the slide, its phase, and its (x, y) amplitude on the scan.
    """

    shape: tuple[int, int]
    pixel_um: float
    matrix: Floats
    waves: Floats

    @property
    def mirrored(self) -> bool:
        return bool(np.linalg.det(self.matrix[:, :2]) < 0)

    def to_scan(self, points: Floats) -> Floats:
        """Carry (n, 2) slide points (x, y) to the scan's en-face plane."""
        ripples = np.sin(points @ self.waves[:, :2].T + self.waves[:, 2])
        return points @ self.matrix[:, :2].T + self.matrix[:, 2] + ripples @ self.waves[:, 3:]

    def rows_on_scan(self, rows: slice) -> Floats:
        """Return ``to_scan`` of whole rows as (y or x, row, column), with few sines to compute."""
        y, x = np.arange(rows.start, rows.stop)[:, None], np.arange(self.shape[1])[:, None]
        down, across = y * self.waves[:, 1] + self.waves[:, 2], x * self.waves[:, 0]
        down = np.hstack([np.sin(down), np.cos(down), np.ones_like(y), y, np.ones_like(y)])
        across = np.hstack([np.cos(across), np.sin(across), x, np.ones((len(x), 2))])
        weights = np.hstack([self.waves[:, 3:].T, self.waves[:, 3:].T, self.matrix])[::-1]
        return np.asarray((down * weights[:, None]) @ across.T)


def lay_on_slide(anatomy: Anatomy, pixel_um: float, rng: np.random.Generator) -> SimulatedSlide:
    """Choose how the section lies."""
    rows, columns = anatomy.truth.shape
    angle = rng.uniform(0, 2 * np.pi)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    mirror = -1 if rng.random() < 0.35 else 1
    linear = turn * [mirror, 1] * rng.uniform(0.98, 1.04, 2) * pixel_um / anatomy.pixel_um
    side = round(1.16 * max(rows, columns) * anatomy.pixel_um / pixel_um)
    centre = (side - 1) / 2 + rng.uniform(-0.02, 0.02, 2) * side
    shift = np.array([columns - 1, rows - 1]) / 2 - linear @ centre
    waves = np.column_stack(
        [
            rng.normal(0, 4.5 / side, (3, 2)),
            rng.uniform(0, 2 * np.pi, 3),
            rng.normal(0, _STRETCH_UM / anatomy.pixel_um, (3, 2)),
        ]
    )
    return SimulatedSlide((side, side), pixel_um, np.column_stack([linear, shift]), waves)


@cache
def _stain_table() -> Floats:
    """(pattern × field step, [haematoxylin, eosin, nuclei]); pattern 0 is bare glass."""
    table = np.zeros((len(TISSUES) + 1, len(_FIELD_LEVELS), 3), np.float32)
    for code, tissue in enumerate(TISSUES, start=1):
        for column, quantity in enumerate(("haematoxylin", "eosin", "nuclei")):
            table[code, :, column] = tissue.profile(quantity, _FIELD_LEVELS)
    return np.asarray(ndimage.gaussian_filter1d(table, 1.0, axis=1)).reshape(-1, 3)


def _section(anatomy: Anatomy, spline: Floats, slide: SimulatedSlide, rows: slice) -> Floats:
    """The field, and the three amounts of the stain table, on some rows of the slide."""
    where = slide.rows_on_scan(rows)
    inside = ndimage.map_coordinates(anatomy.margin_um, where, order=1, cval=-1) > 0
    where, steps = where[:, inside], len(_FIELD_LEVELS)
    field = ndimage.map_coordinates(spline, where, order=2, prefilter=False)
    pattern = anatomy.pattern[*(where + 0.5).astype(np.intp)]
    level = np.clip((field + 4) * (steps - 1) / 8, 0, steps - 1).astype(np.intp)
    amounts = np.take(_stain_table(), pattern.astype(np.intp) * steps + level, axis=0)
    section = np.zeros((4, *inside.shape), np.float32)
    for plane, values in zip(section, (field, *amounts.T), strict=True):
        plane[inside] = values
    return section


def stain(anatomy: Anatomy, slide: SimulatedSlide, rng: np.random.Generator) -> Bytes:
    """Return the slide's RGB picture."""
    strips = blocks(slide.shape[0], max(2**16 // slide.shape[1], 1))
    amounts = np.empty((4, *slide.shape), np.float32)
    spline = ndimage.spline_filter(anatomy.fields[..., 0], 2, output=np.float32, mode="mirror")
    for rows in strips:
        amounts[:, rows] = _section(anatomy, spline, slide, rows)
    field, haematoxylin, eosin, nuclei = amounts
    nucleus = (rng.random(slide.shape, np.float32) < nuclei).astype(np.float32)
    grain = ndimage.gaussian_filter(rng.standard_normal(slide.shape, np.float32), 0.8)
    # Fibres and muscle run along the structures that they surround.
    fibres = np.sin(22 * field + 3 * grain)
    eosin *= rng.lognormal(0, 0.1) * (1 + 0.13 * fibres + 0.4 * grain)
    haematoxylin += 0.75 * ndimage.gaussian_filter(nucleus, 0.55)
    haematoxylin *= rng.lognormal(0, 0.1)
    density = np.stack([haematoxylin, eosin], axis=-1) @ _ABSORBANCE
    return np.asarray(_GLASS * np.exp(-np.maximum(density, 0)), np.uint8)


# The most that the block's face lies below the top of the scan, as optical path.
_DEEPEST_FACE_UM = 700.0


# Without a flaw, for tests of formulas.
TINY = Scanner((100, 100, 48), pixel_um=42.0, depth_step_um=21.0)
DEMO = INSTRUMENTS["bench"]
# The first paper's scanner: 10 × 10 × 5 mm.
FULL_SIZE = replace(
    DEMO, shape=(1024, 1024, 512), pixel_um=9.77, depth_step_um=9.77, slide_pixel_um=5.0, beam_um=13
)
_CLEAN = Mounting()


@dataclass(frozen=True, eq=False)
class SimulatedSpecimen:
    """A block under a scanner. Its volume and its H&E picture are each made when first asked for.

    ``face_um`` is the (y, x) optical path to the clean face of the block when it lies level and
    still. ``visit`` counts the times that it was scanned before.
    """

    name: str
    seed: int
    scanner: Scanner
    anatomy: Anatomy
    face_um: Floats
    mounting: Mounting = _CLEAN
    visit: int = 0

    @cached_property
    def face(self) -> Face:
        """The face as it was scanned, with its flaws."""
        scanner = self.scanner
        motion_um = drift(len(self.face_um), scanner.motion_um, self._rng(5, self.visit))
        # The operator leaves room above the block for it to move in.
        surface = (self.face_um + (motion_um - motion_um.min())[:, None]) / scanner.depth_step_um
        return mount(surface, scanner, self.mounting, self._rng(4))

    @property
    def surface(self) -> Floats:
        """The (y, x) index along z of the block's face, which paraffin has too."""
        return self.face.surface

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
        anatomy = replace(self.anatomy, gain_db=self.anatomy.gain_db + gain_db)
        face = replace(
            self.face, surface=self.surface + lower_px, mirror=self.face.mirror + lower_px
        )
        rng = self._rng(3, repeat, self.visit) if self.visit else self._rng(3, repeat)
        scanner = replace(self.scanner, shape=self._shape())
        return Scan(
            scan_block(anatomy, face, scanner, rng, progress), scanner.description, self.name
        )

    def _shape(self) -> tuple[int, int, int]:
        """The scan is made deeper by what a tilt or a coverslip takes."""
        scanner, (rows, columns) = self.scanner, self.truth.shape
        extra_um = abs(np.tan(np.radians(self.mounting.tilt_deg))) * columns * scanner.pixel_um
        extra_um += COVERSLIP_UM * self.mounting.coverslip
        return rows, columns, scanner.shape[2] + int(np.ceil(extra_um / scanner.depth_step_um))

    def rescan(
        self,
        scanner: Scanner | str | None = None,
        *,
        averages: int | None = None,
        tilt_deg: float = 0.0,
        coverslip: bool = False,
    ) -> "SimulatedSpecimen":
        """Return the same tissue as it is scanned another time, with new speckle and motion.

        The field of view, bubbles, folds and shadows stay. With another pixel size ``truth`` lies
        on the new grid. ``tilt_deg`` is along x.
        """
        scanner = instrument(scanner) if isinstance(scanner, str) else scanner or self.scanner
        anatomy = self.anatomy.resampled(scanner.pixel_um)
        rows, columns = anatomy.truth.shape
        return replace(
            self,
            scanner=replace(
                scanner,
                shape=(rows, columns, scanner.shape[2]),
                averages=averages or scanner.averages,
            ),
            anatomy=anatomy,
            face_um=ndimage.zoom(
                self.face_um, np.divide((rows, columns), self.truth.shape), order=1
            ),
            mounting=replace(self.mounting, tilt_deg=tilt_deg, coverslip=coverslip),
            visit=self.visit + 1,
        )


def _face_um(scanner: Scanner, rng: np.random.Generator) -> Floats:
    """A tilted and slightly bowed face, within the top quarter of the scan."""
    rows, columns, depth = scanner.shape
    y, x = np.linspace(-1, 1, rows)[:, None], np.linspace(-1, 1, columns)
    angle = rng.uniform(0, 2 * np.pi)
    tilt = (np.cos(angle) * y + np.sin(angle) * x) * rng.uniform(0.1, 0.2)
    bow = rng.uniform(-0.04, 0.04) * (x**2 + y**2)
    deepest = min(depth / 4 * scanner.depth_step_um, _DEEPEST_FACE_UM)
    return np.asarray(deepest * (0.64 + tilt + bow), np.float32)


def simulate_specimen(
    tissue: str = HEALTHY,
    seed: int = 0,
    scanner: Scanner = TINY,
    lesions: Sequence[Lesion] = (),
    fills_field: bool = False,
    mounting: Mounting = _CLEAN,
) -> SimulatedSpecimen:
    """Simulate one patient's block. The same arguments always give the same specimen.

    Parameters
    ----------
    tissue
        The name of one of ``tissues.TISSUES``.
    seed
        Each seed is another patient.
    scanner
        The instrument, with the size and spacing of the volume.
    lesions
        Patches of other tissues. Later ones cover earlier ones.
    fills_field
        Whether the tissue covers the whole scan, without paraffin, voids or the tube's wall.
    mounting
        Its tilt, coverslip, bubbles, folds and shadows.
    """
    rng = np.random.default_rng([seed, tissue_code(tissue)])
    anatomy = grow(tissue, lesions, scanner.shape[:2], scanner.pixel_um, fills_field, rng)
    return SimulatedSpecimen(
        f"simulated {tissue}", seed, scanner, anatomy, _face_um(scanner, rng), mounting
    )
