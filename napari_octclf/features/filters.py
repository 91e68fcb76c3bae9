"""Filters at several scales, which describe every pixel by the tissue around it.

Each filter is built from shifted copies of a smoother picture (the à trous scheme), so a value
depends only on what lies within its reach, and not on where the picture starts or ends.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from pydantic import Field
from scipy import ndimage

from napari_octclf.core.arrays import Array, Bytes, Floats, Ints, Mask
from napari_octclf.core.kernels import vector_kernel
from napari_octclf.core.parallel import thread_map
from napari_octclf.core.picture import Picture, Windows
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.features.base import Extractor

# No filter reaches farther than this many cells.
REACH = 128
# A volume is read as layers between these depths below the surface, and its speckle in two more.
_LAYERS_UM = np.array([0, 20, 50, 90, 140, 200, 280, 380, 500])
_SPECKLE_UM = np.array([20, 140, 280])
_SPECKLE_CHANNELS = 4
_VOLUME_CHANNELS = len(_LAYERS_UM) + _SPECKLE_CHANNELS
_FINEST_STEP_UM, _UNKNOWN_STEP_UM = 2.5, 5.0
_DOWN, _ACROSS = -2, -1


@dataclass(frozen=True)
class Filter:
    """One column of the features. A ``level`` rises with the picture's brightness."""

    name: str
    reach: int
    level: bool = False


Responses = Iterator[tuple[Filter, Floats]]


class Filters(Extractor):
    """Describes the cells of a picture, which ``cells`` makes of its pixels."""

    name = "filters"
    title = "Filters at several scales"
    reads = ("image", "stack")
    gives = "pixels"
    revision = 8

    backbone: Literal["dinov2-small"] | None = Field(
        default=None,
        title="Also ask a network that has learnt from photographs",
        description="For outlines on single pictures. It takes about a second for each.",
    )

    def cells(self, picture: Picture, size: tuple[int, int]) -> Floats:
        """Return (row, column, channel): each cell's grey levels, and then its roughness."""
        if picture.content == "stack":
            step = max(picture.slice_um or _UNKNOWN_STEP_UM, _FINEST_STEP_UM)
            layers, speckle = ((um / step).round().astype(int) for um in (_LAYERS_UM, _SPECKLE_UM))
            values = np.empty((*picture.mask.shape, len(layers) + _SPECKLE_CHANNELS), "f4")
            _read_layers(np.ascontiguousarray(picture.data), layers, speckle, values[..., 1:])
            # Its level, then how each layer differs from that, which no gain changes.
            values[..., 0] = (values[..., 1] + values[..., 2] + values[..., 3]) / 3
            values[..., 1 : len(layers)] -= values[..., :1]
        else:
            colours = picture.data.astype(np.float32)
            grey = colours.mean(axis=2)
            values = np.dstack([colours, np.abs(grey - _smooth(grey, 1))])
        return cell_means(values, size)

    def extract(self, picture: Picture, windows: Windows, progress: Progress = SILENT) -> Array:
        planes = np.ascontiguousarray(np.moveaxis(picture.data, 2, 0), np.float32)
        places = windows.tops * planes.shape[2] + windows.lefts
        kinds = filters(len(planes), picture.upright)
        features = np.empty((len(kinds), len(places)), np.float32)
        rows = dict(zip(kinds, features, strict=True))

        def keep(strand: Responses) -> None:
            for kind, response in strand:
                progress.check()
                np.take(response, places, out=rows[kind], mode="clip")

        thread_map(keep, _strands(planes, picture.upright))
        return features.T


@cache
def filters(channels: int, upright: bool) -> tuple[Filter, ...]:
    """List the filters of a picture of cells. A B-scan is ``upright``: above is not below."""
    strands = _strands(np.zeros((channels, 1, 1), np.float32), upright)
    return tuple(each for strand in strands for each, _ in strand)


def layer_depths_mm(channels: int) -> Floats | None:
    """Return how far below its level each of a volume's channels lies, or NaN if it is no layer.
    A picture has no layers."""
    if channels < _VOLUME_CHANNELS:
        return None
    middles = (_LAYERS_UM[1:] + _LAYERS_UM[:-1]) / 2000
    before, after = np.full(channels - _VOLUME_CHANNELS, np.nan), [np.nan] * _SPECKLE_CHANNELS
    return np.asarray(np.r_[before, 0, middles - middles[:3].mean(), after])


def cell_means(values: Array, size: tuple[int, int]) -> Floats:
    """Return the mean over each cell. The last row and column of cells may be short."""
    for axis, step in enumerate(size):
        if step > 1:
            short = [(0, -n % step * (k == axis)) for k, n in enumerate(values.shape)]
            values = np.moveaxis(np.pad(values, short, "edge"), axis, 0)
            total = sum(values[start::step].astype(np.float32) for start in range(step))
            values = np.moveaxis(np.asarray(total) / step, 0, axis)
    return np.asarray(values, np.float32)


def blur_within(values: Floats, mask: Mask, sigma: float) -> Floats:
    """Return a Gaussian blur in which only the cells of a mask count. It is 0 far from them."""
    inside = mask.astype(np.float32)
    total, weight = (ndimage.gaussian_filter(each, sigma) for each in (values * inside, inside))
    return np.asarray(total / weight.clip(1e-3))


def filled(cells: Floats, known: Mask) -> Floats:
    """Return cells in which the unknown ones mirror the known, since a smooth fill would look like
    a tissue of its own. Where the mirror shows no known cell, the nearest stands in."""
    if known.all() or not known.any():
        return cells
    places = np.array(np.nonzero(~known))
    nearest = ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True)
    nearest = nearest[:, ~known]
    # The very edge of tissue is dim, so the mirror stands a little inside it.
    inward = (nearest - places) * (1 + 2 / np.hypot(*(nearest - places)))
    mirrored = (nearest + inward).round().astype(int).clip(0, np.array(known.shape)[:, None] - 1)
    result = cells.copy()
    result[~known] = cells[*np.where(known[*mirrored], mirrored, nearest)]
    return result


@vector_kernel
def _read_layers(stack: Bytes, layers: Ints, speckle: Ints, values: Floats) -> None:
    """Fill in each layer's mean, then the speckle's mean change down and across. Past the stack's
    end, its last slice stands in."""
    rows, columns, depth = stack.shape
    for y in range(rows):
        for x in range(columns):
            line, beside = stack[y, x], stack[y, x - 1 if x else min(1, columns - 1)]
            for k in range(len(layers) - 1):
                count = max(layers[k + 1] - layers[k], 1)
                run, total = line[layers[k] : layers[k] + count], np.int32(0)
                for z in range(len(run)):
                    total += np.int32(run[z])
                values[y, x, k] = (total + (count - len(run)) * np.int32(line[-1])) / count
            for k in range(len(speckle) - 1):
                span = slice(max(min(speckle[k], depth - 4), 0), speckle[k + 1] + 1)
                run, other, down, across = line[span], beside[span], np.int32(0), np.int32(0)
                for z in range(len(run) - 1):
                    down += abs(np.int32(run[z + 1]) - np.int32(run[z]))
                    across += abs(np.int32(other[z]) - np.int32(run[z]))
                values[y, x, len(layers) - 1 + 2 * k] = down / max(len(run) - 1, 1)
                values[y, x, len(layers) + 2 * k] = across / max(len(run) - 1, 1)


def _shift(values: Floats, by: int, axis: int) -> Floats:
    """Return the values ``by`` cells farther along an axis. Past the edge lies its mirror
    image, since a repeated edge would tell how near the edge a cell is."""
    result = np.empty_like(values)
    source, target = (each.swapaxes(axis, 0)[:: 1 if by > 0 else -1] for each in (values, result))
    kept = max(len(source) - abs(by), 0)
    past = (np.arange(kept, len(source)) + abs(by)) % (2 * len(source))
    target[:kept] = source[len(source) - kept :]
    target[kept:] = source[np.minimum(past, 2 * len(source) - 1 - past)]
    return result


def _sides(values: Floats, by: int, axis: int) -> tuple[Floats, Floats]:
    return _shift(values, -by, axis), _shift(values, by, axis)


def _smooth(values: Floats, step: int, axes: tuple[int, ...] = (_DOWN, _ACROSS)) -> Floats:
    for axis in axes:
        total, after = _sides(values, step, axis)
        total += after
        total += values
        total += values
        total *= 0.25
        values = total
    return values


def _spread(pick: np.ufunc, values: Floats, step: int, *axes: int) -> Floats:
    """Return the largest or smallest of each value and of those ``step`` cells away."""
    for axis in axes or (_DOWN, _ACROSS):
        values = pick(values, pick(*_sides(values, step, axis)))
    return values


def _scales(planes: Floats, count: int = 6) -> list[Floats]:
    scales = [planes]
    while len(scales) < count:
        scales.append(_smooth(scales[-1], 2 ** (len(scales) - 1)))
    return scales


def _strands(planes: Floats, upright: bool) -> list[Responses]:
    """Return the filters in groups that share no work. Another modality's channels come first."""
    own, rough = len(planes) - _VOLUME_CHANNELS, len(planes) - _SPECKLE_CHANNELS
    if own < 0:
        return [_respond(planes, upright)]
    pictures = {"level": planes[own], "depth": planes[rough - 3 : rough].mean(axis=0)}
    pictures |= {"image": planes[0]} if own else {}
    return [_layers(planes, own, rough), *map(_from_above, pictures, pictures.values())]


def _respond(planes: Floats, upright: bool) -> Responses:
    scales, last = _scales(planes), len(planes) - 1
    for number, scale in enumerate(scales):
        # The roughness of a few pixels is mostly speckle.
        for channel in range(last + (number > 1)):
            name = f"{'level' if channel < last else 'roughness'} {channel + 1} within {2**number}"
            yield Filter(name, 2**number, channel < last), scale[channel]
    grey = [scale[:last].mean(axis=0) for scale in scales]
    yield from _shapes(grey, upright)
    if upright:
        yield from _column(grey)


def _layers(planes: Floats, own: int, rough: int) -> Responses:
    """A volume's layers nearby. Those from farther off tell patients apart more than tissues."""
    for number, scale in enumerate(_scales(planes, 3)[1:], 1):
        for channel in range(len(planes) if number > 1 else rough):
            what = "level" if channel == own else "layer" if channel < rough else "roughness"
            name = f"{what} {channel + 1} within {2**number}"
            yield Filter(name, 2**number, channel == own), scale[channel]


def _from_above(what: str, picture: Floats) -> Responses:
    """The shapes in a volume's level, in how much darker its depths are, or in a second image."""
    scales = _scales(picture)
    for number in (3, 4, 5):
        yield Filter(f"{what} within {2**number}", 2**number, what == "level"), scales[number]
    for shape, response in _shapes(scales, upright=False):
        level = shape.level and what == "level"
        yield Filter(f"{shape.name} of the {what}", shape.reach, level), response


def _shapes(scales: list[Floats], upright: bool) -> Responses:
    """Edges, ridges and local variation, then the brightest and darkest tissue nearby."""
    for number, smooth in enumerate(scales[1 : 6 if upright else 5]):
        step = 2**number
        (up, down), (left, right) = (_sides(smooth, step, axis) for axis in (_DOWN, _ACROSS))
        fall, slope = down - up, right - left
        tall, wide = up + down - 2 * smooth, left + right - 2 * smooth
        twist = np.subtract(*_sides(slope, step, _DOWN)) / 4
        found = {
            "ridge": np.sqrt((tall - wide) ** 2 / 4 + twist**2),
            "variation": _smooth(np.abs(scales[max(number - 1, 0)] - smooth), step),
        }
        if upright:
            found |= {"fall": fall, "slope": np.abs(slope), "tall": tall, "wide": wide}
        else:
            found["edge"] = np.sqrt(fall**2 + slope**2)
        for name, response in found.items():
            yield Filter(f"{name} within {4 * step}", 4 * step), response
    high = low = scales[1 if upright else 2]
    steps = (1, 2, 4, 8, 16)[: 5 if upright else 4]
    for count, step in enumerate(steps, 1):
        high, low = _spread(np.maximum, high, step), _spread(np.minimum, low, step)
        if count in (2, 3, len(steps)):
            closed = high
            for back in steps[:count]:
                closed = _spread(np.minimum, closed, back)
            for name, response in (("brightest", high), ("darkest", low), ("closed", closed)):
                yield Filter(f"{name} within {2 * step}", 2 * step, level=True), response


def _column(scales: list[Floats]) -> Responses:
    """What lies above, below and to the sides of a place in a B-scan."""
    high = mean = _smooth(scales[1], 2, (_ACROSS,))
    side = scales[1]
    for step in (1, 2, 4, 8, 16):
        high, side = (
            _spread(np.maximum, high, step, _DOWN),
            _spread(np.maximum, side, step, _ACROSS),
        )
        mean = _smooth(mean, max(step // 2, 1), (_DOWN, _ACROSS) if step > 2 else (_DOWN,))
        found = dict(
            zip(("brightest above", "brightest below"), _sides(high, 2 * step, _DOWN), strict=True)
        )
        found |= zip(("level above", "level below"), _sides(mean, 3 * step, _DOWN), strict=True)
        if step in (1, 4, 16):
            beside = _sides(side, 2 * step, _ACROSS)
            found |= {"darker side": np.minimum(*beside), "brighter side": np.maximum(*beside)}
        for name, response in found.items():
            yield Filter(f"{name} within {4 * step}", 4 * step, level=True), response
    for axis, name in ((_DOWN, "layering"), (_ACROSS, "walls")):
        change = np.abs(np.subtract(*_sides(scales[1], 1, axis)))
        for step in (1, 2, 4, 8):
            change = _smooth(change, step)
            if step in (2, 8):
                yield Filter(f"{name} within {2 * step}", 2 * step), change
