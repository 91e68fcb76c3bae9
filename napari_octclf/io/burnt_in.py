"""Finding what an export has drawn over a scan: a white frame, a colour bar and lettering.

Each is told from tissue by what speckle never does. Pictures are (row, column), in grey levels.
"""

from collections.abc import Iterator

import numpy as np
import scipy

from napari_octclf.core.arrays import Array, Bytes, Mask

# JPEG leaves white a little darker than 255.
_WHITE = 0.96
_SMALLEST_PX = 32
# A bar's slope is measured over this many pixels, and JPEG moves its levels by up to so many.
_REACH_PX, _NOISE = 8, 4
_LETTER_LEVEL = 200
_LETTER_HEIGHTS_PX = range(6, 61)

Box = tuple[slice, slice]


def white_frame(bscan: Array) -> Mask:
    """Return the white that reaches in from a B-scan's top or bottom, as margins and wedges do."""
    top = np.iinfo(bscan.dtype).max
    white: Mask = bscan.min(axis=2) >= _WHITE * top
    frame: Mask = np.zeros_like(white)
    if min(white.shape) < _SMALLEST_PX or max(white[0].mean(), white[-1].mean()) < 0.002:
        return frame
    # Bright speckle and saturated A-lines are narrower than this.
    frame = scipy.ndimage.binary_opening(_from_both_ends(white), np.ones((1, 16), bool))
    # A figure's margins have titles and ticks in them.
    frame |= _from_both_ends(white.mean(axis=0) > 0.7)
    frame |= _from_both_ends(white.mean(axis=1) > 0.7)[:, None]
    if len(np.unique(bscan[~frame][::7])) < 8:
        # A mask or a drawing.
        return np.zeros_like(white)
    if (bscan[frame & white] < top).any():
        # JPEG smears the frame's edge.
        frame = scipy.ndimage.binary_dilation(frame, iterations=2)
    return frame


def _from_both_ends(flags: Mask) -> Mask:
    ends: Mask = np.logical_and.accumulate(flags) | np.logical_and.accumulate(flags[::-1])[::-1]
    return ends


def burnt_in(grey: Bytes) -> Mask:
    """Return the boxes of a picture's colour bars and lines of text."""
    found: Mask = np.zeros(grey.shape, bool)
    if min(grey.shape) >= _SMALLEST_PX:
        boxes = [*_bars(grey), *(box[::-1] for box in _bars(grey.T))]
        for box in boxes:
            found[box] = True
        for box in _text(np.where(found, 0, grey)):
            found[box] = True
    return found


def _grown(box: Box, rows: int, columns: int) -> Box:
    return (
        slice(max(0, box[0].start - rows), box[0].stop + rows),
        slice(max(0, box[1].start - columns), box[1].stop + columns),
    )


def _bars(grey: Bytes) -> Iterator[Box]:
    """Yield the narrow upright strips that are an even ramp through most of the grey levels."""
    values = grey[:, ::2].astype(np.int16)
    steps = values[_REACH_PX:] - values[:-_REACH_PX]
    above, below = steps[:-_REACH_PX, 1:], steps[_REACH_PX:, 1:]
    level = np.abs(np.diff(values[_REACH_PX:-_REACH_PX], axis=1)) <= _NOISE
    ramp = level & (np.abs(above - below) <= 2 * _NOISE) & (np.sign(above) * below > 0)
    if not (ramp.sum(axis=0) >= _SMALLEST_PX).any():
        return
    ramp = scipy.ndimage.binary_opening(ramp, np.ones((_REACH_PX, 1), bool))
    joined = scipy.ndimage.maximum_filter1d(ramp, 2 * _REACH_PX + 1, axis=0)
    for rows, pairs in scipy.ndimage.find_objects(scipy.ndimage.label(joined)[0]):
        rows = slice(rows.start + _REACH_PX, rows.stop + _REACH_PX)
        box = (rows, slice(2 * pairs.start, 2 * pairs.stop + 1))
        strip = grey[box][_REACH_PX:-_REACH_PX]
        if len(strip) >= max(_SMALLEST_PX, 3 * strip.shape[1]) and _is_ramp(strip):
            yield _grown(box, _REACH_PX, 5)


def _is_ramp(strip: Bytes) -> bool:
    profile, places = np.median(strip, axis=1), np.arange(len(strip))
    line = np.polyval(np.polyfit(places, profile, 1), places)
    return bool(np.ptp(line) > 128 and np.quantile(np.abs(profile - line), 0.9) <= _NOISE)


def _text(grey: Bytes) -> Iterator[Box]:
    """Yield the lines of bright letters on a dark ground, and the scale bars beside them."""
    bright = grey >= _LETTER_LEVEL
    if not bright.any():
        return
    # Smoothing leaves the thin parts of a letter dimmer than its stems.
    numbered = scipy.ndimage.label(grey >= _LETTER_LEVEL // 2, np.ones((3, 3)))[0]
    boxes = scipy.ndimage.find_objects(numbered)
    marks = [boxes[number - 1] for number in np.unique(numbered[bright])]
    lines: dict[tuple[int, int], list[Box]] = {}
    for box in marks:
        (height, width), rows = grey[box].shape, box[0]
        if height in _LETTER_HEIGHTS_PX and width <= 4 * height and _stands_alone(grey, box):
            near = (k for k in lines if max(abs(k[0] - rows.start), abs(k[1] - rows.stop)) <= 1)
            lines.setdefault(next(near, (rows.start, rows.stop)), []).append(box)
    for (top, foot), letters in lines.items():
        height, lefts = foot - top, np.sort([box[1].start for box in letters])
        # Spots and stripes fill their boxes, and letters do not.
        hollow = any(np.mean(numbered[box] > 0) < 0.65 for box in letters)
        if not hollow or len(lefts) < 3 or (lefts[2:] - lefts[:-2]).min() > 5 * height:
            continue
        line = _whole_line(grey, (slice(top, foot), slice(lefts[0], lefts[-1] + 1)))
        if 6 * height <= len(grey) and _is_clear_around(grey, line):
            yield line
            yield from (_grown(bar, 2, 2) for bar in _scale_bars(grey, line, marks))


def _beside(grey: Bytes, box: Box, reach: int) -> list[Bytes]:
    """Return the rows just above a box and just below it."""
    rows, columns = _grown(box, reach, 0)
    sides = (grey[rows.start : box[0].start, columns], grey[box[0].stop : rows.stop, columns])
    return [side for side in sides if side.size]


def _stands_alone(grey: Bytes, box: Box) -> bool:
    return all(side.mean() < 0.3 * _LETTER_LEVEL for side in _beside(grey, box, 3))


def _is_clear_around(grey: Bytes, line: Box) -> bool:
    """Bright fibres and blobs may line up by chance, but then have others all around them."""
    sides = _beside(grey, line, len(grey[line]) // 2)
    return any(np.mean(side >= _LETTER_LEVEL // 2) < 0.005 for side in sides)


def _scale_bars(grey: Bytes, line: Box, marks: list[Box]) -> Iterator[Box]:
    height, width = grey[line].shape
    around = _grown(line, height, 2 * width)
    for box in marks:
        if all(a.start <= b.start and b.stop <= a.stop for a, b in zip(around, box, strict=True)):
            solid = (grey[box] >= _LETTER_LEVEL).mean(axis=1).max() > 0.95
            if solid and grey[box].shape[1] > height and _stands_alone(grey, box):
                yield box


def _whole_line(grey: Bytes, box: Box) -> Box:
    """Widen a box over the smaller letters and the stops beside those that were recognised."""
    height = box[0].stop - box[0].start
    inked = np.array((grey[box[0]] >= 0.75 * _LETTER_LEVEL).any(axis=0))
    inked[box[1]] = True
    words = scipy.ndimage.label(scipy.ndimage.maximum_filter1d(inked, 2 * height + 1))[0]
    (columns,) = scipy.ndimage.find_objects(words)[words[box[1].start] - 1]
    return _grown((box[0], columns), height // 2, 0)
