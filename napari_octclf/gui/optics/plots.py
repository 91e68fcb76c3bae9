"""The small plots of Review. Their layout is fixed, as they are redrawn under the pointer."""

from typing import TYPE_CHECKING

import numpy as np

from napari_octclf.core.arrays import Floats
from napari_octclf.optics.multilayer import ALine
from napari_octclf.optics.profiles import BeerLine

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_RAW, _FIT, _POINTS = "#a0a0a0", "#d55e00", "#0072b2"


def _axes(figure: "Figure", x_label: str, y_label: str) -> "Axes":
    figure.set_layout_engine("none")
    axes = figure.add_axes((0.17, 0.29, 0.79, 0.67))
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.locator_params(nbins=4)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _plot_profile(axes: "Axes", depths: Floats, profile: Floats, fitted: Floats) -> None:
    """Draw the part of an A-line around its fit, or all of it if there is none."""
    reach = fitted[-1] if len(fitted) > 1 else np.inf
    near = (depths >= -0.3 * reach) & (depths <= 1.6 * reach)
    axes.plot(depths[near], profile[near], color=_RAW, linewidth=0.8)


def plot_aline(aline: ALine, figure: "Figure") -> None:
    """Draw an A-line with its polynomial fit and half-intensity depth."""
    axes = _axes(figure, f"Depth ({aline.depth_unit})", aline.level_unit)
    _plot_profile(axes, aline.depths, aline.profile, aline.fit_depths)
    axes.plot(aline.fit_depths, aline.fit, color=_FIT, linewidth=2)
    if len(aline.fit):
        axes.axvline(aline.half_depth, color=_POINTS, linestyle="--", linewidth=1)


def plot_beer_line(line: BeerLine, figure: "Figure") -> None:
    """Draw an A-line with the averaged points that were fitted, and Beer's law through them."""
    axes = _axes(figure, "Depth (µm)", "dB")
    _plot_profile(axes, line.depths_um, line.profile_db, line.points_um)
    axes.plot(line.points_um, line.points_db, ".", color=_POINTS)
    axes.plot(line.points_um, line.line_db, color=_FIT, linewidth=1.5)


def plot_histogram(values_per_mm: Floats, figure: "Figure") -> None:
    """Draw the distribution of scattering coefficients. The last bar holds all that lie beyond."""
    counts, edges = np.histogram(np.minimum(values_per_mm, 20), 40, (0, 20))
    axes = _axes(figure, "Scattering (mm⁻¹)", "% of A-lines")
    axes.stairs(100 * counts / max(counts.sum(), 1), edges, fill=True, color=_POINTS)
