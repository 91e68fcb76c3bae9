"""Growing an outline along tissue that looks like what the pointer touched.

It is a graph cut after Boykov and Jolly. A pixel is drawn in by looking more like the touched
tissue than like the rim of the wand's reach, and the outline is cheapest along an edge.
"""

import numpy as np
import scipy
import shapely
from PIL import Image
from scipy import ndimage
from skimage import measure

from napari_octclf.core.arrays import Array, Floats, Mask
from napari_octclf.core.geometry import rasterise

# How far it reaches from the pointer, in screen pixels, until the user changes that.
FIRST_REACH_PX = 60
# A correction reaches this many times its distance from the outline, and this share of the ring.
_CORRECTION, _FINEST = 2.1, 0.17
# Lengths are in pixels of a working picture, so they follow the zoom. The reach is this many,
# unless that makes them too fine for the ring, or too many.
_REACH_PX, _MOST_IN_RING, _MOST_PIXELS = 22, 60, 9000
_NEAR_PX, _AROUND_PX = 0.9, 3.5
# In the picture's own pixels, the least smoothing that calms speckle.
_SPECKLE_PX = 0.7
_UNEVENNESS = 2.0
_EXAMPLES = 48
# Looks this share of their whole spread apart are still alike.
_LIKENESS = 0.15
# As shares of the reach: what is touched, where growth ends in tissue that is all alike, and
# where the rim begins.
_TOUCH, _BLIND_REACH, _RIM = 0.08, 0.58, 0.7
_STIFFNESS = 4.5
_LARGEST_HOLE = 0.15
_FIXED = 1e3


def mask_outline(mask: Mask) -> shapely.Geometry:
    """Return the outline of a mask's pixels, with its holes."""
    rings = measure.find_contours(np.pad(mask, 1).astype(np.float32), 0.5)
    return shapely.build_area(shapely.MultiLineString([ring[:, ::-1] - 1 for ring in rings]))


def _reach(touched: shapely.Geometry, ring: float, done: shapely.Geometry) -> float:
    """Return how far a sweep reaches. One close to what is ``done`` corrects only that edge."""
    points = shapely.points(shapely.get_coordinates(touched.segmentize(ring / 10)))
    gaps = shapely.distance(points, done)
    gaps = gaps[gaps > 0]
    return float(np.clip(_CORRECTION * gaps.mean(), _FINEST * ring, ring)) if gaps.size else ring


def grow(
    picture: Array, scale: Floats, touched: shapely.Geometry, ring: float, done: shapely.Geometry
) -> shapely.Geometry:
    """Return the outline of the tissue that is like, and joined to, some touched tissue.

    Parameters
    ----------
    picture
        Grey or RGB; NaN where it shows nothing. Shapes are in its pixels.
    scale
        The width and height of one of its pixels on the screen.
    touched, ring
        A point or line, and the furthest that the outline gets from it, in screen pixels.
    done
        What is on the sweep's side already: the class's outlines, or when subtracting the rest.
    """
    seen = shapely.transform([touched, done], lambda xy: xy * scale)
    reach = _reach(seen[0], ring, seen[1])
    covered = seen[0].buffer(reach)
    step = max(reach / _REACH_PX, ring / _MOST_IN_RING, (covered.area / _MOST_PIXELS) ** 0.5)
    bounds = np.reshape(covered.buffer(2 * step).bounds, (2, 2)) / scale + 0.5
    low, high = bounds.clip(0, picture.shape[1::-1])
    size = ((high - low) * scale / step).astype(int)
    if not size.all() or (colour := _resampled(picture, low, high, size)) is None:
        return shapely.Polygon()
    corner, side = low - 0.5, (high - low) / size
    touched, done = shapely.transform([touched, done], lambda xy: (xy - corner) / side - 0.5)
    whole = (slice(0, size[1]), slice(0, size[0]))
    seed = rasterise(touched.buffer(max(_TOUCH * reach / step, 0.75)), whole)
    if not seed.any():
        return shapely.Polygon()
    had = rasterise(shapely.clip_by_rect(done, -1, -1, *size), whole)
    grown = _segment(colour, seed, had, reach / step, _SPECKLE_PX / side[::-1])
    return shapely.transform(mask_outline(grown).simplify(0.3), lambda p: (p + 0.5) * side + corner)


def _resampled(picture: Array, low: Floats, high: Floats, size: Array) -> Floats | None:
    """Return a box of the picture, between two (x, y) corners, at another size."""
    (left, top), (right, bottom) = low.astype(int), np.ceil(high).astype(int)
    crop = np.atleast_3d(picture[top:bottom, left:right])[..., :3].astype(np.float32)
    if not np.isfinite(crop).any():
        return None
    crop = np.nan_to_num(crop, nan=float(2 * np.nanmin(crop) - np.nanmax(crop)))
    box = (low[0] - left, low[1] - top, high[0] - left, high[1] - top)
    planes = map(Image.fromarray, np.moveaxis(crop, 2, 0).copy())
    resized = (p.resize((size[0], size[1]), Image.Resampling.BILINEAR, box) for p in planes)
    return np.dstack([np.asarray(plane) for plane in resized])


def _segment(colour: Floats, seed: Mask, had: Mask, reach: float, speckle: Floats) -> Mask:
    near, around = (
        ndimage.gaussian_filter(colour, (*np.maximum(px, speckle), 0))
        for px in (_NEAR_PX, _AROUND_PX)
    )
    uneven = ndimage.gaussian_filter(np.linalg.norm(near - around, axis=2), _AROUND_PX)
    look = np.dstack([near, around, _UNEVENNESS * uneven])
    far = ndimage.distance_transform_edt(~seed) / reach + _TOUCH / 2
    within = far <= 1
    gain = _likeness(look, seed, within & (far > _RIM) & ~had, within) + 2 * (_BLIND_REACH - far)
    cut = _best_cut(np.where(seed | had, _FIXED, np.where(within, gain, -_FIXED)), near)
    parts, _ = ndimage.label(cut & (seed | ~had))
    grown = np.isin(parts, parts[seed])
    holes, _ = ndimage.label(ndimage.binary_fill_holes(grown | had) & ~grown & ~had)
    small = np.bincount(holes.ravel()) < _LARGEST_HOLE * grown.sum()
    grown |= small[holes] & (holes > 0)
    # It laps over what is done, so that no crack is left between the two.
    return np.asarray(grown | (ndimage.binary_dilation(grown, iterations=2) & had))


def _likeness(look: Floats, seed: Mask, rim: Mask, within: Mask) -> Floats:
    """Return the log of how much commoner each pixel's look is in the seed than on the rim."""
    rng = np.random.default_rng(0)
    examples = np.vstack(
        [rng.choice(look[seed], _EXAMPLES // 6), rng.choice(look[within], _EXAMPLES * 5 // 6)]
    )
    cdist = scipy.spatial.distance.cdist
    kinds = cdist(look.reshape(seed.size, -1), examples).argmin(axis=1).reshape(seed.shape)
    width = 2 * _LIKENESS**2 * examples.var(axis=0).sum() + 1e-9
    alike = np.exp(-cdist(examples, examples, "sqeuclidean") / width)
    alike /= alike.sum(axis=1, keepdims=True)
    here, there = (
        np.bincount(kinds[part], minlength=_EXAMPLES) @ alike / max(part.sum(), 1) + 0.4 / _EXAMPLES
        for part in (seed, rim)
    )
    return np.asarray(np.log(here / there)[kinds])


def _best_cut(gain: Floats, colour: Floats) -> Mask:
    """Return the pixels that gain most, less the cost of their outline."""
    count, flat = gain.size, gain.ravel()
    at = np.arange(count).reshape(gain.shape)
    pairs = [(at[:, :-1], at[:, 1:]), (at[:-1], at[1:])]
    pairs += [(at[:-1, :-1], at[1:, 1:]), (at[:-1, 1:], at[1:, :-1])]
    one, other = (np.concatenate([pair[side].ravel() for pair in pairs]) for side in (0, 1))
    length = np.repeat([1, 1, 2**0.5, 2**0.5], [pair[0].size for pair in pairs])
    undecided = np.minimum(abs(flat[one]), abs(flat[other])) < _FIXED
    one, other, length = one[undecided], other[undecided], length[undecided]
    colours = colour.reshape(count, -1)
    steps = ((colours[one] - colours[other]) ** 2).sum(axis=1) / length**2
    cost = (
        _STIFFNESS * (np.exp(-steps / (2 * steps.sum() / max(len(steps), 1) + 1e-9)) + 0.1) / length
    )
    source, sink, pixels = count, count + 1, at.ravel()
    starts = np.concatenate([one, other, np.where(flat > 0, source, pixels)])
    ends = np.concatenate([other, one, np.where(flat > 0, pixels, sink)])
    capacity = np.round(4 * np.concatenate([cost, cost, abs(flat)])).astype(np.int32)
    edges = np.array([starts, ends], np.int32)
    graph, search = (
        scipy.sparse.csr_array((capacity, edges), (count + 2,) * 2),
        scipy.sparse.csgraph,
    )
    unused = graph - search.maximum_flow(graph, source, sink).flow
    return np.isin(at, search.breadth_first_order(unused > 0, source, return_predecessors=False))
