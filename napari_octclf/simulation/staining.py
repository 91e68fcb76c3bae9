"""The H&E picture of a simulated block's face, as it came to lie on the slide."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage

from napari_octclf.core.arrays import Bytes, Floats
from napari_octclf.core.parallel import blocks
from napari_octclf.simulation.anatomy import Anatomy
from napari_octclf.simulation.tissues import TISSUES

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
    y, x = np.mgrid[rows, : slide.shape[1]]
    where = slide.to_scan(np.column_stack([x.ravel(), y.ravel()]).astype(float)).T[::-1]
    field = ndimage.map_coordinates(spline, where, order=2, prefilter=False)
    inside = ndimage.map_coordinates(anatomy.margin_um, where, order=1, cval=-1) > 0
    pattern = ndimage.map_coordinates(anatomy.pattern, where, order=0) * inside
    steps = len(_FIELD_LEVELS)
    level = np.clip((field + 4) * (steps - 1) / 8, 0, steps - 1).astype(np.intp)
    amounts = np.take(_stain_table(), pattern.astype(np.intp) * steps + level, axis=0)
    return np.vstack([field, amounts.T]).reshape(4, *y.shape)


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
