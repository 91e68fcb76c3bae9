"""Recognising a scan in its copies: cropped, rescaled, mirrored, turned or exported anew.

Every scan is reduced to a small picture. Blobs that two pictures share, and a likeness of the whole
pictures, propose how one lies on the other. Anatomy is alike among patients, so a proposal counts
only if the finest detail agrees over most of the overlap, as speckle does in copies alone.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image
from scipy import ndimage

from napari_octclf.core.arrays import Array, ArrayStore, Bytes, Floats, Ints, MemoryStore
from napari_octclf.core.kernels import kernel
from napari_octclf.core.parallel import blocks, thread_map
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.scan import Scan, ScanKind

# The sizes of pictures are those of a square with as many pixels.
_KEPT_PX = 400
_SIDE_VIEW_PX = 112
_MIN_SIDE_PX = 24
_QUERY_PX = (56, 96)
_QUERY_BLOBS = 40
# All scans together are searched at this many pixels, and each at no fewer than the least.
_SEARCHED_PIXELS = 5e6
_LEAST_SEARCHED_PX = 170
_LEVEL_STEP = 2 ** (1 / 4)
_PATCH = (np.mgrid[-3:4, -3:4] * 1.5).astype(np.float32)
_BLOBS_IN_A_CELL = 4000
_PROPOSALS = 2
_COMPARED_PX = 112
_AGREEMENT = 0.4


@dataclass(frozen=True, eq=False)
class Candidate:
    """A scan to compare with other patients'. Two that are not ``new`` were compared before.

    ``store`` keeps its blobs for the next comparison.
    """

    projections: tuple[Bytes, ...]
    shape: tuple[int, int, int]
    patient: str
    new: bool = True
    store: ArrayStore = field(default_factory=MemoryStore)


def projections(scan: Scan, progress: Progress = SILENT) -> tuple[Bytes, ...]:
    """Return a small picture of an image, or of a volume along each axis, the most telling first.

    They are made of the values' ranks, which do not depend on the scale of an export.
    """
    if scan.kind is not ScanKind.VOLUME:
        values = np.asarray(scan.data)
        image = values[0].T if scan.kind is ScanKind.BSCAN else values[:, :, 0]
        return (_small(_ranks(image), _KEPT_PX),)
    y, x, z = scan.shape
    rows = np.unique(np.linspace(0, y - 1, 7).astype(int))
    sample = np.concatenate([scan.block(slice(row, row + 1)).ravel() for row in rows])
    levels = _quantiles(sample, np.array([0.2, 0.4, 0.55, 0.7, 0.82, 0.91, 0.97]))
    top, side = np.empty((y, x), np.uint32), np.zeros((y, z), np.uint32)

    def rank_sum(part: slice) -> Bytes:
        total, block = np.zeros((x, z), np.uint8), scan.block(part).view()
        # Whether or not the file is mapped, so that the kernel compiles once.
        block.flags.writeable = False
        _add_ranks(block, tuple(levels), top[part], side[part], total)
        return total

    # As many B-scans at a time as a byte can add up.
    totals = thread_map(rank_sum, blocks(y, 255 // len(levels)), progress)
    front = sum(totals, np.zeros((x, z)))
    # A stack of a few B-scans shows nothing from above.
    views = [top, front.T, side.T] if min(y, x) >= _MIN_SIDE_PX else [front.T, top, side.T]
    return (_small(views[0], _KEPT_PX), *(_small(view, _SIDE_VIEW_PX) for view in views[1:]))


@kernel
def _add_ranks(
    block: Array, levels: tuple[float, ...], top: Array, side: Array, front: Bytes
) -> None:
    """Count the levels that each value exceeds, and add that up along z, x and y."""
    ranks = np.empty(block.shape[2], np.uint8)
    for y in range(block.shape[0]):
        beside = side[y]
        for x in range(block.shape[1]):
            line, ahead, total = block[y, x], front[x], np.uint32(0)
            for z in range(len(line)):
                rank = np.uint8(0)
                for level in levels:
                    rank = np.uint8(rank + (line[z] > level))
                ranks[z] = rank
            for z in range(len(line)):
                ahead[z] += ranks[z]
                beside[z] += ranks[z]
                total = np.uint32(total + ranks[z])
            top[y, x] = total


def _quantiles(values: Array, fractions: Floats) -> Array:
    sample = values.ravel()[:: values.size // 20_000 | 1]
    ordered = np.sort(np.append(sample[np.isfinite(sample)], np.zeros(1, sample.dtype)))
    return np.asarray(ordered[(fractions * (len(ordered) - 1)).astype(int)])


def _ranks(image: Array) -> Array:
    levels, times = np.unique(_quantiles(image, np.linspace(0, 1, 257)), return_counts=True)
    ranks = np.cumsum(times) - times / 2
    if image.dtype == np.uint8:
        return np.asarray(np.interp(np.arange(256), levels, ranks).astype(np.float32)[image])
    return np.asarray(np.nan_to_num(np.interp(image, levels, ranks)))


def _small(picture: Array, side_px: int) -> Bytes:
    zoom = min(1, side_px / np.sqrt(picture.size))
    small = _resized(picture, np.multiply(picture.shape, zoom))
    low, span = small.min(), np.ptp(small) or 1
    return np.asarray(((small - low) * (255 / span)).round(), np.uint8)


def _resized(picture: Array, shape: Array | tuple[int, int], box: Floats | None = None) -> Floats:
    """Resample a picture, or its part between the corners ``box``, each (row, column)."""
    rows, columns = (max(1, round(length)) for length in shape)
    corners = None if box is None else (box[0, 1], box[0, 0], box[1, 1], box[1, 0])
    image = Image.fromarray(np.ascontiguousarray(picture, np.float32))
    return np.asarray(image.resize((columns, rows), Image.Resampling.BICUBIC, corners))


def _turned(pictures: Array, turn: int) -> Array:
    """Return one of the eight ways to mirror and turn pictures in their last two axes."""
    pictures = pictures.swapaxes(-1, -2) if turn & 4 else pictures
    return pictures[..., :: -1 if turn & 1 else 1, :: -1 if turn & 2 else 1]


def _detail(picture: Floats, sigma_px: float) -> Floats:
    """Return a band of fine detail at even contrast, so that no strong edge outweighs the rest."""
    smooth = ndimage.gaussian_filter(picture, sigma_px, truncate=3)
    band = smooth - ndimage.gaussian_filter(smooth, 1.3 * sigma_px, truncate=3)
    energy = ndimage.uniform_filter(band * band, 2 * round(3 * sigma_px) + 1)
    return np.asarray(band / np.sqrt(np.abs(energy) + 1e-4))


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9))


@dataclass(frozen=True, eq=False)
class _Blobs:
    """``places`` are (row, column, size), from the picture's corner and in its pixels."""

    places: Floats
    patches: Floats


def _blobs(reduced: Floats, shape: tuple[int, ...], most: int | None) -> Floats:
    """Return a row for each blob of a reduced picture: its place in ``shape``, then its patch."""
    detail = _detail(reduced, 1.1)
    strength = np.abs(detail)
    peaks = (strength == ndimage.maximum_filter(strength, 5)) & (strength > 0.8)
    row, column = np.nonzero(peaks[4:-4, 4:-4]) + np.array([[4], [4]])
    offsets = np.array([-1, 0, 1])
    near = detail[row[:, None, None] + offsets[:, None], column[:, None, None] + offsets]
    lines = np.stack([near[:, :, 1], near[:, 1, :]], axis=1)
    bends = lines[..., 0] - 2 * lines[..., 1] + lines[..., 2]
    twist = (near[:, 0, 0] + near[:, 2, 2] - near[:, 0, 2] - near[:, 2, 0]) / 4
    # The Hessian's determinant is small along a ridge, where a peak has no definite place.
    roundness = bends.prod(axis=1) - twist**2
    best = np.argsort(-roundness)[: min(most or len(row), (roundness > 0.03).sum())]
    shift = ((lines[best, :, 0] - lines[best, :, 2]) / (2 * bends[best])).clip(-0.5, 0.5)
    centres = np.stack([row[best], column[best]], axis=1) + shift
    around = centres.T[:, :, None, None] + _PATCH[:, None]
    patches = ndimage.map_coordinates(detail, around, order=1, mode="nearest")
    # With the sign taken out, a negative of a picture has the same patches.
    patches *= np.sign(near[best, 1, 1])[:, None, None]
    patches[:, 3, 3] = 0
    patches /= np.linalg.norm(patches, axis=(1, 2), keepdims=True) + 1e-9
    steps = np.divide(shape, detail.shape)
    size = np.full(len(best), steps.mean())
    return np.column_stack([(centres + 0.5) * steps, size, patches.reshape(-1, 49)]).astype("f4")


def _blobs_at(scan: Candidate, sides_px: Sequence[float], most: int | None = None) -> _Blobs:
    """Find the blobs of a scan's picture at some sizes, the largest first."""

    def find() -> Floats:
        picture, rows = scan.projections[0], []
        source: Array = picture
        for side_px in sides_px:
            reduced = _resized(source, np.multiply(picture.shape, side_px / np.sqrt(picture.size)))
            source = reduced if source is picture else source
            rows.append(_blobs(reduced, picture.shape, most))
        return np.concatenate(rows)

    rows = scan.store.fetch(f"blobs {sides_px} {most}", find)
    return _Blobs(rows[:, :3], rows[:, 3:].reshape(-1, 7, 7).astype(np.float16))


def _joined(parts: Sequence[_Blobs]) -> tuple[_Blobs, Ints]:
    """Return some blobs as one list, and which part each came from."""
    owners = np.repeat(np.arange(len(parts)), [len(part.places) for part in parts])
    places, patches = zip(*((part.places, part.patches) for part in parts), strict=True)
    return _Blobs(np.concatenate(places), np.concatenate(patches)), owners


def _at_every_size(scan: Candidate, side_px: float) -> _Blobs:
    whole = float(np.sqrt(scan.projections[0].size))
    sides = [whole / _LEVEL_STEP**level for level in range(20)]
    return _blobs_at(scan, [side for side in sides if min(36, whole) <= side <= side_px] or [36])


def _in_every_turn(scan: Candidate) -> list[_Blobs]:
    picture = scan.projections[0]
    sides = {min(side_px, float(np.sqrt(picture.size))) for side_px in _QUERY_PX}
    blobs = _blobs_at(scan, sorted(sides, reverse=True), _QUERY_BLOBS)
    turns = []
    for turn in range(8):
        places = blobs.places[:, [1, 0, 2] if turn & 4 else [0, 1, 2]]
        for axis, length in enumerate(_turned(picture, turn).shape):
            if turn & (1 << axis):
                places[:, axis] = length - places[:, axis]
        turns.append(_Blobs(places, _turned(blobs.patches, turn)))
    return turns


def _nearest(
    asked: Floats, known: Floats, asker: Ints, owner: Ints, progress: Progress
) -> tuple[Ints, Floats]:
    """Return for each patch the likest of another patient's, and their correlation.

    Patches are compared only within cells of alike patches, which finds about half of the pairs.
    """
    asked, known = asked.reshape(len(asked), -1), known.reshape(len(known), -1)
    centres = known[::_BLOBS_IN_A_CELL].astype(np.float32)

    def cells(patches: Floats) -> Ints:
        parts = blocks(len(patches), 8192)
        return np.concatenate([(patches[p].astype("f4") @ centres.T).argmax(1) for p in parts])

    asked_in, known_in = cells(asked), cells(known)
    nearest, likeness = np.zeros(len(asked), int), np.zeros(len(asked))
    for cell, _ in progress.steps(range(len(centres))):
        rows, columns = np.flatnonzero(asked_in == cell), np.flatnonzero(known_in == cell)
        there, whose = known[columns].astype(np.float32), owner[columns]
        for part in blocks(len(rows) * bool(len(columns)), 256):
            some = rows[part]
            table = asked[some].astype(np.float32) @ there.T
            table[asker[some, None] == whose] = 0
            best = table.argmax(axis=1)
            nearest[some], likeness[some] = columns[best], table[np.arange(len(some)), best]
    return nearest, likeness


@dataclass(frozen=True, eq=False)
class _Proposal:
    """A place in ``picture`` lies at ``place * zoom + shift`` in the ``other`` scan's picture."""

    scan: int
    other: int
    picture: Bytes
    zoom: Floats
    shift: Floats


def _fit(here: Floats, there: Floats) -> tuple[int, Floats, Floats]:
    """Return how many pairs of blobs agree on one zoom and shift, with those."""
    zooms = there[:, 2] / here[:, 2]
    apart = (here[None, :, :2] - here[:, None, :2]) * zooms[:, None, None]
    miss = np.linalg.norm(there[None, :, :2] - there[:, None, :2] - apart, axis=2)
    agree = miss < 0.15 * np.linalg.norm(apart, axis=2) + 1.5 * there[:, 2]
    agree &= np.abs(np.log(zooms / zooms[:, None])) < 0.3
    kept = agree[agree.sum(axis=1).argmax()]
    zoom = shift = np.zeros(2)
    for tolerance in (3, 1.5, 1, 1):
        if kept.sum() < 3:
            return 0, zoom, shift
        first, second = here[kept, :2], there[kept, :2]
        centred = first - first.mean(axis=0)
        spread, joint = (centred**2).sum(axis=0) + 1e-6, (centred * second).sum(axis=0)
        zoom = joint / spread if kept.sum() >= 10 else np.full(2, joint.sum() / spread.sum())
        shift = second.mean(axis=0) - zoom * first.mean(axis=0)
        miss = np.linalg.norm(here[:, :2] * zoom + shift - there[:, :2], axis=1)
        kept = miss < tolerance * there[:, 2]
    return int(kept.sum()) * bool(zoom.min() > 0), zoom, shift


def _by_blobs(scans: Sequence[Candidate], people: Ints, progress: Progress) -> Iterator[_Proposal]:
    pictures = [scan.projections[0] for scan in scans]
    # A mosaic is searched more finely than its tiles.
    areas = np.array(
        [(y * x if min(y, x) > 1 else y * x * z) for y, x, z in (s.shape for s in scans)]
    )
    sides = np.sqrt(_SEARCHED_PIXELS * areas / areas.sum()).clip(_LEAST_SEARCHED_PX)
    found = thread_map(
        lambda n: (_at_every_size(scans[n], sides[n]), _in_every_turn(scans[n])),
        range(len(scans)),
        progress.part(0, 0.6),
    )
    known, owner = _joined([levels for levels, _ in found])
    asked, asker = _joined([turn for _, turns in found for turn in turns])
    new = np.array([scan.new for scan in scans])
    nearest, likeness = np.zeros(len(asker), int), np.zeros(len(asker))
    # New scans are looked for in all, and the others only in the new ones.
    for is_new, step in progress.part(0.6, 1).steps((True, False)):
        rows, among = np.flatnonzero(new[asker // 8] == is_new), np.flatnonzero(new[owner] | is_new)
        if len(rows) and len(among):
            whose = people[asker[rows] // 8], people[owner[among]]
            best, likeness[rows] = _nearest(asked.patches[rows], known.patches[among], *whose, step)
            nearest[rows] = among[best]
    pairs = defaultdict(list)
    for blob in np.flatnonzero(likeness > 0.6):
        pairs[asker[blob], owner[nearest[blob]]].append(blob)
    fits = defaultdict(list)
    for (turned, other), blobs in pairs.items():
        number, turn = divmod(int(turned), 8)
        if len(blobs) >= 3:
            votes, zoom, shift = _fit(asked.places[blobs], known.places[nearest[blobs]])
            picture = _turned(pictures[number], turn)
            if votes >= 3:
                fits[number].append((votes, _Proposal(number, int(other), picture, zoom, shift)))
    for ranked in fits.values():
        ranked.sort(key=lambda fit: -fit[0])
        yield from (
            fit for rank, (votes, fit) in enumerate(ranked) if rank < _PROPOSALS or votes > 6
        )


def _by_wholes(scans: Sequence[Candidate], people: Ints) -> Iterator[_Proposal]:
    """Propose whole pictures: they may be stretched, or be one volume read with other axes."""

    def outline(picture: Bytes) -> Floats:
        return _detail(_resized(picture, (32, 32)), 0.7)

    known = _unit(np.stack([outline(scan.projections[0]).ravel() for scan in scans]))
    new = np.array([scan.new for scan in scans])
    for number, scan in enumerate(scans):
        for view in scan.projections:
            small = outline(view)
            table = _unit(np.stack([_turned(small, turn).ravel() for turn in range(8)])) @ known.T
            table = np.abs(table) * (people != people[number]) * (new | scan.new)
            for other in np.argsort(-table.max(axis=0))[:_PROPOSALS]:
                if table[:, other].max() > 0.6:
                    picture = _turned(view, int(table[:, other].argmax()))
                    zoom = np.divide(scans[other].projections[0].shape, picture.shape)
                    yield _Proposal(number, int(other), picture, zoom, np.zeros(2))


def _agreement(proposal: _Proposal, other: Bytes) -> float:
    """Return how well the finest detail correlates in a typical block of the overlap."""
    zoom, shift = proposal.zoom, proposal.shift
    box = np.stack([-shift / zoom, (other.shape - shift) / zoom]).clip(0, proposal.picture.shape)
    shape = (box[1] - box[0]) * np.minimum(zoom, 1)
    if shape.min() < _MIN_SIDE_PX - 1:
        return 0.0
    shape = (shape * min(1, _COMPARED_PX / np.sqrt(shape.prod()))).clip(_MIN_SIDE_PX)
    parts = (
        _resized(proposal.picture, shape, box),
        _resized(other, shape, (box * zoom + shift).clip(0, other.shape)),
    )
    details = np.stack([_detail(part, 0.7) for part in parts])
    rows, columns = details.shape[1:]
    # Evening out the spectrum leaves a regular pattern, which two patients can share, no weight.
    spectra = np.fft.rfft2(details)
    fine = np.hypot(np.fft.fftfreq(rows)[:, None], np.fft.rfftfreq(columns)) < 0.33
    even = np.fft.irfft2(spectra * fine / (np.abs(spectra).mean(axis=0) + 1e-6), (rows, columns))
    side = max(8, round(np.sqrt(rows * columns) / 8))

    def sums(values: Floats) -> Floats:
        whole = values[: rows // side * side, : columns // side * side]
        return np.asarray(whole.reshape(rows // side, side, -1, side).sum(axis=(1, 3)).ravel())

    filled = np.minimum(*(sums(detail**2) for detail in details)) > 0.2 * side**2
    if filled.sum() < 9:
        return 0.0
    correlation = sums(even[0] * even[1]) / np.sqrt(sums(even[0] ** 2) * sums(even[1] ** 2) + 1e-20)
    return abs(float(np.median(correlation[filled])))


def agreements(
    scans: Sequence[Candidate], progress: Progress = SILENT
) -> dict[tuple[int, int], float]:
    """Return, for the pairs of scans that are at all alike, how well their finest detail agrees."""
    people = np.unique([scan.patient for scan in scans], return_inverse=True)[1].astype(np.int32)
    proposals = [*_by_wholes(scans, people), *_by_blobs(scans, people, progress.part(0, 0.8))]
    found: dict[tuple[int, int], float] = defaultdict(float)
    for proposal, _ in progress.part(0.8, 1).steps(proposals):
        pair = min(proposal.scan, proposal.other), max(proposal.scan, proposal.other)
        if found[pair] < _AGREEMENT:
            agreement = _agreement(proposal, scans[proposal.other].projections[0])
            found[pair] = max(found[pair], agreement)
    return found


def find_copies(scans: Sequence[Candidate], progress: Progress = SILENT) -> list[tuple[int, int]]:
    """Return the pairs of two patients' scans that show the same tissue, by number, in order."""
    usable = [n for n, scan in enumerate(scans) if min(scan.projections[0].shape) >= _MIN_SIDE_PX]
    found = agreements([scans[n] for n in usable], progress) if len(usable) > 1 else {}
    return sorted((usable[a], usable[b]) for (a, b), value in found.items() if value >= _AGREEMENT)
