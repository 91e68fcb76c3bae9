"""Looking inside a model: what drove a decision, its textons, and the regions most like an area."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import shapely
from scipy.special import logit, softmax

from napari_octclf.classifiers.networks import Network
from napari_octclf.classifiers.pixels import PixelNetwork
from napari_octclf.classifiers.texton_neighbours import class_histograms, histograms, nearest_texton
from napari_octclf.core.arrays import Array, Bytes, Floats
from napari_octclf.core.errors import NotApplicableError
from napari_octclf.core.geometry import pixel_box
from napari_octclf.core.picture import Picture, Windows
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.scan import Plane, ScanKind, plane_shape
from napari_octclf.features.textons import Textons
from napari_octclf.features.windows import resize, spread
from napari_octclf.importing.align import slide_on_scan
from napari_octclf.methods.familiarity import squared_distances, standardise
from napari_octclf.methods.feature_maps import LEAST_COVER, MIN_PIXELS, cover_plane, describe_scan
from napari_octclf.methods.model import Model
from napari_octclf.methods.painting import Member
from napari_octclf.methods.sampling import Label, choose_examples
from napari_octclf.methods.views import Box
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.study.sources import ScanHandle
from napari_octclf.study.study import Study
from napari_octclf.workflows.cohort import Cohort, CohortScan, describe_cohort
from napari_octclf.workflows.labelled import Labelled, labelled_scans
from napari_octclf.workflows.plan import class_infos, settle_groups

# A window is hidden in about this many square cells, one at a time.
CELLS = 36
_SUREST = 1e-12


@dataclass(frozen=True, eq=False)
class DepthScores:
    """A network's (slice, class) probabilities, and each slice's depth in ``unit``."""

    depths: Floats
    unit: str
    scores: Floats


@dataclass(frozen=True, eq=False)
class Explanation:
    """Why a model judged some windows as it did.

    Attributes
    ----------
    influence
        (class, row, column) on the scan's plane: how far the class's log-odds fall when that spot
        is hidden. It is negative where the spot speaks against the class, and NaN where nothing
        was examined.
    probabilities
        Each class's mean probability over the examined windows.
    by_depth
        Only of a network on a volume.
    """

    influence: Floats
    probabilities: Floats
    plane: Plane
    by_depth: DepthScores | None


@dataclass(frozen=True, eq=False)
class SeenWindow:
    """One window as a method sees it, and the box of the scan's pixels that it covers."""

    picture: Picture
    window: Windows
    box: Box

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.box
        return (abs(rows.stop - rows.start), columns.stop - columns.start)


def tiles(
    member: Member,
    prepared: PreparedScan,
    point: tuple[float, float] | None,
    progress: Progress,
    message: str,
) -> Iterator[tuple[SeenWindow, Progress]]:
    """Yield the window around an (x, y) point, or without one, windows that tile the tissue."""
    reading = member.pipeline.open(prepared)
    tissue = reading.tissue(None, progress.quiet())
    mask = reading.pick(tissue, reading.whole)
    lattice = cover_plane(mask, member.window, steps=1)
    size, mirrored = np.array(lattice.size), reading.prepared.volume.mirrored
    if point is None:
        rows, columns = np.nonzero(lattice.pixels >= LEAST_COVER * size.prod())
        corners = np.column_stack([lattice.tops[rows], lattice.lefts[columns]])
    else:
        row = len(tissue) - 1 - point[1] if mirrored else point[1]
        corner = np.divide((row, point[0]), reading.strides) - size / 2
        corners = np.clip(corner, 0, mask.shape - size).astype(int)[None]
    boxes = [box for start in corners if mask[box := _box(start, start + size)].sum() >= MIN_PIXELS]
    if not boxes:
        place = "in" if point is None else "at that spot of"
        raise NotApplicableError(
            f"There is too little tissue {place} {prepared.scan.name}. Choose tissue."
        )
    window = Windows(np.zeros(1, int), np.zeros(1, int), *lattice.size, member.pipeline.window)
    for box, step in progress.steps(boxes, message):
        picture = reading.picture(box, mask[box], None, step.quiet())
        start, stop = np.array([[span.start, span.stop] for span in box]).T * reading.strides
        covered = _box(start.round(), np.minimum(stop.round(), tissue.shape))
        if mirrored:
            covered = slice(-1 - covered[0].start, -1 - covered[0].stop, -1), covered[1]
        yield (
            SeenWindow(replace(picture, visible=np.ones_like(picture.mask)), window, covered),
            step,
        )


def why_not_explained(model: Model) -> str:
    """Say why hiding spots cannot explain a model, or nothing if it can."""
    pipelines = [each.pipeline for each in model.ensemble.members]
    if any(each.dense for each in pipelines):
        return (
            "This model judges every pixel by the tissue around it, so its map of "
            "probabilities already shows where the evidence lies. Hiding one spot at a time "
            "explains only methods that judge whole windows, such as ctsw or embedding."
        )
    if all(each.samples_bscans for each in pipelines):
        return (
            "This model reads a few B-scans of a volume, so it has no map to show from above. "
            "Train a method that reads en-face images, such as embedding or ctsw."
        )
    return ""


def explain(
    model: Model,
    prepared: PreparedScan,
    point: tuple[float, float] | None = None,
    progress: Progress = SILENT,
) -> Explanation:
    """Explain the window around an (x, y) point of the scan's plane, or without one, all tissue.

    Of a model that blends methods, those that read the scan's own plane are explained.
    """
    model.profile.check(prepared.scan)
    members = [each for each in model.ensemble.members if not each.pipeline.samples_bscans]
    if why := why_not_explained(model):
        raise NotApplicableError(why)
    plane = prepared.scan.kind.plane
    shape = (len(model.classes), *plane_shape(prepared.scan.shape, plane))
    influence, examined = np.zeros(shape, np.float32), np.zeros(shape[1:], bool)
    log_odds, by_depth = np.zeros(shape[0]), None
    for member, step in progress.steps(members):
        own = _explain_member(member, prepared, point, shape, step)
        examined |= np.isfinite(own.influence[0])
        influence += member.power * np.nan_to_num(own.influence)
        log_odds += member.power * np.log(np.maximum(own.probabilities, _SUREST))
        by_depth = by_depth or own.by_depth
    influence[:, ~examined] = np.nan
    return Explanation(influence, softmax(log_odds), plane, by_depth)


def _explain_member(
    member: Member,
    prepared: PreparedScan,
    point: tuple[float, float] | None,
    shape: tuple[int, ...],
    progress: Progress,
) -> Explanation:
    extractor, classifier = member.pipeline.method.extractor, member.pipeline.method.classifier
    influence = np.full(shape, np.nan, np.float32)
    described, pixels = [], []
    for tile, step in tiles(member, prepared, point, progress, "Hiding one spot at a time"):
        described.append(extractor.extract(tile.picture, tile.window, step.quiet()))
        pixels.append(tile.picture.mask.sum())
        falls = resize(_occlude(member, tile, described[-1], step), tile.shape)
        falls[resize(tile.picture.mask.astype(np.float32), tile.shape) < 0.5] = np.nan
        influence[:, *tile.box] = np.moveaxis(falls, 2, 0)
    features, by_depth = np.concatenate(described), None
    if isinstance(classifier, Network) and tile.picture.content == "stack":
        scores = np.average(classifier.slice_scores(member.weights, features), 0, pixels)
        by_depth = _depth_scores(tile.picture, scores)
    probabilities = np.average(classifier.predict(member.weights, features), 0, pixels)
    return Explanation(influence, probabilities, member.pipeline.plane, by_depth)


def _occlude(member: Member, tile: SeenWindow, intact: Array, progress: Progress) -> Floats:
    """Return the (row, column, class) fall in log-odds when each cell stops counting."""
    method, mask = member.pipeline.method, tile.picture.mask
    cell_px = math.sqrt(mask.size / CELLS)
    counts = [int(np.clip(round(side / cell_px), 1, CELLS)) for side in mask.shape]
    down, across = (np.arange(n) * count // n for n, count in zip(mask.shape, counts, strict=True))
    described = []
    for (row, column), step in progress.steps(list(product(*map(range, counts)))):
        visible = ~np.outer(down == row, across == column)
        left = mask & visible
        if MIN_PIXELS <= left.sum() < mask.sum():
            hidden = replace(tile.picture, mask=left, visible=visible)
            described.append(method.extractor.extract(hidden, tile.window, step.quiet()))
        else:
            described.append(intact)
    probabilities = method.classifier.predict(member.weights, np.concatenate([intact, *described]))
    odds = logit(np.clip(probabilities.astype(np.float64), _SUREST, 1 - _SUREST))
    return np.asarray(odds[0] - odds[1:], np.float32).reshape(*counts, -1)


def _depth_scores(stack: Picture, scores: Floats) -> DepthScores:
    depths = spread(stack.data.shape[2], len(scores)) * (stack.slice_um or 1.0)
    return DepthScores(depths, "µm" if stack.slice_um else "pixels", scores)


def _box(start: Array, stop: Array) -> Box:
    return slice(int(start[0]), int(stop[0])), slice(int(start[1]), int(stop[1]))


# A larger scan is mapped at every second or third pixel, which is all that a screen shows.
_MAP_PIXELS = 300_000


@dataclass(frozen=True, eq=False)
class TextonMap:
    """One section of a scan in a model's textons, which are ordered from the weakest response up.

    Attributes
    ----------
    textons
        On the scan's plane: 0 is no tissue, and k is the k-th texton.
    depth_px
        The section's depth below the surface. It is at most the depth that the model reads.
    classes, scan
        The (class, texton) mean histograms of the training patients, and that of this scan.
    """

    textons: Bytes
    plane: Plane
    depth_px: int
    classes: Floats
    scan: Floats


def texton_map(
    model: Model, prepared: PreparedScan, depth_px: int = 0, progress: Progress = SILENT
) -> TextonMap:
    """Map the section that lies ``depth_px`` samples below the surface, or a single image."""
    for member in model.ensemble.members:
        if isinstance(extractor := member.pipeline.method.extractor, Textons):
            break
    else:
        raise NotApplicableError("This model has no textons. Train textons-2d or textons-3d.")
    model.profile.check(prepared.scan)
    dictionary, plane = member.weights["textons"], member.pipeline.plane
    numbers = np.zeros(plane_shape(prepared.scan.shape, plane), np.uint8)
    stride = math.sqrt(max(numbers.size / _MAP_PIXELS, 1))
    depth_stride = model.profile.stride(prepared.scan.description, "z")
    counts = np.zeros(len(dictionary))
    for tile, step in tiles(member, prepared, None, progress, "Mapping textons"):
        picture, mask = tile.picture, tile.picture.mask
        read_px = picture.data.shape[2] * depth_stride if picture.content == "stack" else 1
        depth_px = min(max(depth_px, 0), math.ceil(read_px) - 1)
        shape = tuple(math.ceil(side / stride) for side in tile.shape)
        section = extractor.section(picture, shape, (depth_px + 0.5) / read_px, step.quiet())
        found = _stretched(nearest_texton(dictionary, section).astype(np.uint8) + 1, tile.shape)
        numbers[tile.box] = found * _stretched(mask.astype(np.uint8), tile.shape)
        sample = extractor.extract(picture, tile.window, step.quiet())
        counts += histograms(dictionary, sample)[0] * mask.sum()
    return TextonMap(
        numbers, plane, depth_px, class_histograms(member.weights), counts / counts.sum()
    )


def _stretched(codes: Bytes, shape: tuple[int, int]) -> Bytes:
    rows, columns = map(spread, codes.shape, shape)
    return np.asarray(codes[np.ix_(rows, columns)])


_THUMBNAIL_PX = 160


@dataclass(frozen=True, eq=False)
class SimilarRegion:
    """A labelled region, with its RGB picture: the aligned H&E if ``stained``, else the scan."""

    row: Labelled
    picture: Bytes
    stained: bool


def _vector(member: Member, table: Array) -> Floats:
    classifier = member.pipeline.method.classifier
    if isinstance(classifier, PixelNetwork):
        # Its raw filters differ more between patients than between diagnoses.
        return np.asarray(classifier.hidden(member.weights, table["features"]).mean(axis=1).ravel())
    vectors = classifier.embed(member.weights, table["features"])
    return np.asarray(np.average(standardise(member.familiar, vectors), 0, table["pixels"]))


@dataclass(frozen=True, eq=False)
class Atlas:
    """A study's labelled regions, each as one vector of the model's weightiest method."""

    study: Study
    member: Member
    rows: list[Labelled]
    vectors: list[Floats]

    @classmethod
    def of(cls, study: Study, model: Model, progress: Progress = SILENT) -> "Atlas":
        member = max(model.ensemble.members, key=lambda each: each.power)
        pipeline, state = member.pipeline, study.state
        groups = settle_groups(state, ())
        classes = class_infos(state, groups)
        scans = [
            CohortScan(ScanHandle.of(study, scan.record), scan)
            for scan in labelled_scans(state, groups, classes)[0]
            if scan.record.kind == pipeline.profile.kind
        ]
        cohort = describe_cohort(Cohort(state, classes, scans, [], [pipeline], [], []), progress)
        pairs = zip(cohort.rows, cohort.tables, strict=True)
        drawn = [(row, own[0]) for row, own in pairs if row.region.id and not row.proposed]
        return cls(study, member, [row for row, _ in drawn], [_vector(member, t) for _, t in drawn])

    def like(
        self, prepared: PreparedScan, outline: shapely.Geometry, patient_id: int, most: int = 3
    ) -> list[SimilarRegion]:
        """Return the nearest region of each of the few nearest other patients."""
        features = describe_scan(self.member.pipeline, prepared, window=self.member.window)
        table = choose_examples(features, [Label(0, True, "outline", outline)])
        if not len(table) or not self.rows:
            return []
        distances = squared_distances(_vector(self.member, table)[None], np.array(self.vectors))[0]
        nearest: dict[int, Labelled] = {}
        for index in np.argsort(distances, kind="stable"):
            nearest.setdefault(self.rows[index].patient_id, self.rows[index])
        nearest.pop(patient_id, None)
        return [self._match(row) for row in list(nearest.values())[:most]]

    def _match(self, row: Labelled) -> SimilarRegion:
        box = pixel_box(row.outline, plane_shape(row.scan.shape, row.scan.kind.plane))
        stained = slide_on_scan(self.study, row.scan.id, box, max_px=_THUMBNAIL_PX)
        if stained is not None:
            return SimilarRegion(row, stained, stained=True)
        prepared = ScanHandle.of(self.study, row.scan).open()
        volume = row.scan.kind is ScanKind.VOLUME
        picture = (prepared.composite() if volume else prepared.image())[box]
        return SimilarRegion(
            row, np.broadcast_to(picture, (*picture.shape[:2], 3)).copy(), stained=False
        )
