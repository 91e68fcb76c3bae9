"""What the small charts of Review show."""

import numpy as np

from napari_octclf.core.arrays import Floats
from napari_octclf.core.description import SystemOptics
from napari_octclf.gui.optics.chart import Chart, Series
from napari_octclf.optics.multilayer import ALine
from napari_octclf.optics.profiles import BeerLine
from napari_octclf.optics.system import mirror_db

_RAW, _FIT, _POINTS = "#a0a0a0", "#d55e00", "#0072b2"


def _recorded(depths: Floats, profile: Floats, fitted: Floats) -> Series:
    """Return the part of an A-line around its fit, or all of it if there is none."""
    reach = fitted[-1] if len(fitted) > 1 else np.inf
    near = (depths >= -0.3 * reach) & (depths <= 1.6 * reach)
    return Series(depths[near], profile[near], _RAW)


def aline_chart(aline: ALine) -> Chart:
    """Chart an A-line with its polynomial fit and half-intensity depth."""
    raw = _recorded(aline.depths, aline.profile, aline.fit_depths)
    ends = np.array([raw.y.min(), raw.y.max()])
    half = Series(np.full(2, aline.half_depth), ends, _POINTS, "dashes")
    fit = Series(aline.fit_depths, aline.fit, _FIT, width=2)
    return Chart(f"Depth ({aline.depth_unit})", aline.level_unit, (raw, half, fit))


def beer_chart(line: BeerLine) -> Chart:
    """Chart an A-line with the averaged points that were fitted, and Beer's law through them."""
    raw = _recorded(line.depths_um, line.profile_db, line.points_um)
    points = Series(line.points_um, line.points_db, _POINTS, "dots", 5)
    fit = Series(line.points_um, line.line_db, _FIT, width=2)
    return Chart("Depth (µm)", "dB", (raw, points, fit))


def histogram_chart(values_per_mm: Floats) -> Chart:
    """Chart the spread of scattering coefficients. The last bar holds all that lie beyond."""
    counts, edges = np.histogram(np.minimum(values_per_mm, 20), 40, (0, 20))
    heights = np.pad(np.repeat(100 * counts / max(counts.sum(), 1), 2), 1)
    bars = Series(np.repeat(edges, 2), heights, _POINTS, "area")
    return Chart("Scattering (mm⁻¹)", "% of A-lines", (bars,))


def sensitivity_chart(optics: SystemOptics, deepest_um: float) -> Chart:
    """Chart a mirror's signal against depth."""
    path_um = np.linspace(0, deepest_um, 200)
    curve = Series(path_um, mirror_db(optics, path_um), _POINTS, width=2)
    return Chart("Optical path (µm)", "Signal (dB)", (curve,))
