"""Sliding one fitted method over a scan, and spreading its windows' verdicts over the pixels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from napari_octclf.core.arrays import Floats, Ints, Mask
from napari_octclf.core.parallel import blocks
from napari_octclf.core.progress import Progress
from napari_octclf.methods.fitting import Member
from napari_octclf.methods.reading import Reading
from napari_octclf.methods.regions import BSCANS_PER_REGION
from napari_octclf.methods.windows import MIN_PIXELS, MIN_SIDE, Lattice, cover_plane
from napari_octclf.methods.withholding import near_boundary, patch_say, reach

# A window with less tissue than this share says too little to be asked.
_LEAST_COVER = 0.1
# Windows are described in bands of about this many pixels, which bounds memory.
_BAND_PIXELS = 700_000
# A window across a boundary counts only where no other reaches.
_MIXED_WEIGHT = 0.01
# What follows the classes in a vote.
_STRANGENESS, _UNFAMILIAR, _WEIGHT = -3, -2, -1


@dataclass(frozen=True, eq=False)
class Sweep:
    """A lattice of verdicts that fills in as the sweep goes.

    ``down`` and ``across`` say how much each row and column of windows counts at each of the
    scan's pixels. ``votes`` is (row, column, class + 3): the window's weight times its
    probabilities, times its strangeness, times whether it is unfamiliar, and by itself.
    """

    down: Floats
    across: Floats
    votes: Floats

    def spread(self, rows: slice) -> tuple[Floats, Floats, Mask]:
        """Return, for some rows, (class, row, column) probabilities, the share of unfamiliar
        windows, and where any window has spoken."""
        sums = self.down[rows] @ np.moveaxis(self.votes, 2, 0) @ self.across.T
        spoken = sums[_WEIGHT] > 0
        sums[:_WEIGHT] /= np.where(spoken, sums[_WEIGHT], 1)
        return sums[:_STRANGENESS], sums[_UNFAMILIAR], spoken


def _tents(starts: Floats, size: float, length: int) -> Floats:
    """Return (pixel, window) weights that peak at each window's centre and vanish outside it.

    The outermost windows reach the scan's edge, which a coarser grid may fall just short of.
    """
    centres = starts + size / 2
    pixels = np.clip(np.arange(length) + 0.5, starts[0] + 0.5, starts[-1] + size - 0.5)
    closeness = np.maximum(1 - np.abs(pixels[:, None] - centres) / (size / 2), 0)
    return np.asarray(closeness**2, np.float32)


def _vote(
    member: Member,
    reading: Reading,
    mask: Mask,
    part: Lattice,
    bscan: int | None,
    progress: Progress,
) -> Floats | None:
    """Return the (row, column, class + 3) votes of some rows of windows, if any holds tissue."""
    cover = part.pixels / (part.size[0] * part.size[1])
    asked = (cover >= _LEAST_COVER) & (part.pixels >= MIN_PIXELS)
    if not asked.any() or min(part.size) < MIN_SIDE:
        return None
    top = int(part.tops[0])
    box = slice(top, int(part.tops[-1]) + part.size[0]), reading.whole[1]
    local = Lattice(part.tops - top, part.lefts, part.size, part.pixels)
    picture = reading.picture(box, mask[box], bscan, progress.quiet())
    if bscan is None:
        picture = replace(picture, visible=np.ones_like(picture.mask))
    features = reading.describe(picture, local.windows(asked, member.reader.window), progress)
    probabilities, strangeness = member.judge(features, part.pixels[asked])
    votes = np.zeros((*asked.shape, probabilities.shape[1] + 3), np.float32)
    # Full windows are what the model learnt from, so they outvote those at the tissue's edge.
    weights = cover[asked, None] ** 3
    columns = [probabilities, strangeness, strangeness > 1, np.ones(len(features))]
    votes[asked] = np.column_stack(columns) * weights
    return votes


def _settle(votes: Floats, steps: tuple[int, int]) -> None:
    """Decide which windows speak for no call, now that their neighbours are known.

    Those on a boundary between familiar tissues pass, with little say.
    """
    weights, unfamiliar = votes[..., _WEIGHT], votes[..., _UNFAMILIAR] > 0
    strangeness = votes[..., _STRANGENESS] / np.where(weights > 0, weights, 1)
    calls = np.where(unfamiliar | (weights == 0), -1, votes[..., :_STRANGENESS].argmax(axis=2))
    full = weights > weights.max() / 2
    mixed = unfamiliar & near_boundary(np.where(full, calls, -1), steps)
    say = patch_say(unfamiliar & ~mixed & full, strangeness, steps)
    votes[mixed & (say == 0)] *= _MIXED_WEIGHT
    votes[mixed, _UNFAMILIAR] = 0
    votes[say > 0, _UNFAMILIAR] = (say * weights)[say > 0]


def _rows(lattice: Lattice, rows: slice) -> Lattice:
    return Lattice(lattice.tops[rows], lattice.lefts, lattice.size, lattice.pixels[rows])


def _along(starts: Ints, size: int, stride: float, length: int) -> Floats:
    return _tents(starts * stride, size * stride, length)


def sweep(member: Member, reading: Reading, n_classes: int, progress: Progress) -> Iterator[Sweep]:
    """Judge a whole scan, and yield the same ``Sweep`` each time that more of it is filled."""
    if reading.reader.samples_bscans:
        yield from _sweep_bscans(member, reading, n_classes, progress)
        return
    tissue = reading.tissue(None, progress)
    mask = reading.pick(tissue, reading.whole)
    lattice = cover_plane(mask, member.window, member.reader.method.steps)
    result = Sweep(
        _along(lattice.tops, lattice.size[0], reading.strides[0], tissue.shape[0]),
        _along(lattice.lefts, lattice.size[1], reading.strides[1], tissue.shape[1]),
        np.zeros((*lattice.pixels.shape, n_classes + 3), np.float32),
    )
    per_band = max(len(lattice.tops) * _BAND_PIXELS // mask.size, member.reader.method.steps)
    for rows, step in progress.steps(blocks(len(lattice.tops), per_band), "Classifying"):
        if (votes := _vote(member, reading, mask, _rows(lattice, rows), None, step)) is not None:
            result.votes[rows] = votes
        if rows.stop >= len(lattice.tops):
            steps = reach(lattice.tops, lattice.size[0]), reach(lattice.lefts, lattice.size[1])
            _settle(result.votes, steps)
        yield result


def _sweep_bscans(
    member: Member, reading: Reading, n_classes: int, progress: Progress
) -> Iterator[Sweep]:
    """Judge evenly spaced B-scans, each of which speaks for a window's width of its neighbours."""
    y, x, _ = reading.prepared.scan.shape
    spacing, steps = reading.prepared.scan.spacing, member.reader.method.steps
    width = member.window[1] * reading.strides[1]
    if spacing.x and spacing.y:
        width *= spacing.x / spacing.y
    gap = max(width / BSCANS_PER_REGION, 1)
    bscans = np.unique(np.linspace(0, y - 1, int(np.ceil((y - 1) / gap)) + 1).round().astype(int))
    reading.prepared.tissue(progress.quiet())
    layout = cover_plane(np.zeros((1, len(reading.columns)), bool), member.window, steps)
    result = Sweep(
        _tents(bscans + 0.5 - max(width, 2) / 2, max(width, 2), y),
        _along(layout.lefts, layout.size[1], reading.strides[1], x),
        np.zeros((len(bscans), len(layout.lefts), n_classes + 3), np.float32),
    )
    for row, step in progress.steps(range(len(bscans)), "Classifying"):
        mask = reading.pick(reading.tissue(int(bscans[row])), reading.whole)
        lattice = cover_plane(mask, member.window, steps)
        if (votes := _vote(member, reading, mask, lattice, int(bscans[row]), step)) is not None:
            result.votes[row] = votes.sum(axis=0)
        if (row + 1) % (2 * BSCANS_PER_REGION) == 0:
            yield result
    _settle(result.votes, (0, reach(layout.lefts, layout.size[1])))
    yield result
