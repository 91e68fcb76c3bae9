"""How much each sample of an averaged A-line looks like the top of tissue.

Lengths are in samples, because scanners sample their own axial resolution about equally finely.
"""

from dataclasses import dataclass

import numpy as np

from napari_octclf.core.arrays import Bytes, Floats

# A coverslip or a reflection is a line thinner than THICK; a speckle is thinner than THIN.
THIN = 5
THICK = 17
_SHORT = 6
_LONG = 40
_OVERHEAD = 150
_NEAR_TOP = 64


@dataclass(frozen=True)
class Contrast:
    """The codes of a scan's background and its bright tissue, and the noise between A-lines."""

    floor: float
    tissue: float
    noise: float

    @property
    def span(self) -> float:
        return max(self.tissue - self.floor, 1.0)


def without_lines(lines: Bytes, thickness: int) -> Bytes:
    """Remove what is bright over fewer samples than ``thickness``: a grey opening along z.

    SciPy's ``grey_opening`` gives the same, many times more slowly than these shifts by doubling.
    """
    lines = np.pad(lines, ((0, 0), (0, 0), (thickness - 1, thickness - 1)))
    for extreme in (np.minimum, np.maximum):
        covered = 1
        while covered < thickness:
            shift = min(covered, thickness - covered)
            lines = extreme(lines[..., shift:], lines[..., :-shift])
            covered += shift
    return lines


def measure_contrast(lines: Bytes, has_gaps: bool) -> Contrast:
    """Measure a scan's contrast on its averaged A-lines."""
    some = lines[:: max(1, len(lines) // 16)]
    # A mosaic has whole A-lines that no tile reaches.
    known = some > 0 if has_gaps else some.any(axis=2)
    measured = some[known] if known.any() else some
    peaks = without_lines(some, THIN + 2).max(axis=2)
    steps = np.abs(np.diff(some.astype(np.int16), axis=1))
    floor, tissue = float(np.quantile(measured, 0.1)), float(np.quantile(peaks, 0.98))
    noise = float(steps.mean()) if steps.size else 0.0
    if tissue - floor < 6 * noise and some.any():
        # Clear tissue may fill nearly all the scan, under air that is thin or was clipped to 0.
        darkest = float(np.quantile(some[some.any(axis=2)], 0.01))
        floor = darkest if floor - darkest > 3 * noise else floor
    return Contrast(floor, tissue, noise)


def edge_scores(lines: Bytes, contrast: Contrast) -> Floats:
    """Score each sample of (y, x, z) averaged A-lines. A clean top of tissue gets about 2."""
    # Saturating makes glare and bright deep layers count no more than plain tissue.
    codes = np.arange(256, dtype=np.float32)
    filled = np.clip((codes - contrast.floor) / (0.7 * contrast.span), 0, 1)
    depth = lines.shape[2]
    total = np.zeros((*lines.shape[:2], _OVERHEAD + 1 + depth + _LONG), np.float32)
    body = total[..., _OVERHEAD + 1 : _OVERHEAD + 1 + depth]
    body += (0.85 * filled).take(without_lines(lines, THICK))
    body += (0.15 * filled).take(without_lines(lines, THIN))
    # What is bright at the first sample may well be bright above it too.
    total[..., _OVERHEAD - _LONG + 1 : _OVERHEAD + 1] = 0.35 * body[..., :1]
    np.cumsum(total[..., _OVERHEAD - _LONG :], axis=2, out=total[..., _OVERHEAD - _LONG :])

    def down_to(offset: int) -> Floats:
        return total[..., _OVERHEAD + offset : _OVERHEAD + offset + depth]

    here = down_to(0)
    scores = (down_to(_SHORT) + down_to(-_SHORT) - 2 * here) / _SHORT
    scores += (down_to(_LONG) + down_to(-_LONG) - 2 * here) / _LONG
    # An edge under other tissue is a layer, and one at the very top is often the scanner's own.
    scores -= np.minimum((here - down_to(-_OVERHEAD)) / 60, 0.4)
    scores -= 0.6 * np.clip(1 - np.arange(depth, dtype=np.float32) / _NEAR_TOP, 0, 1)
    return scores
