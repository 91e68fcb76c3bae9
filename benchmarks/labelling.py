"""Gestures to outline an irregular lesion to Dice 0.9, by a simulated hand that knows the truth.

The lesion is enlarged to 200 screen pixels, and every point is off by 2 of them (SD). Each is
outlined three times. The hand sweeps along the middle of the largest piece that is still wrong,
with Alt if it is too much, and takes back a gesture that does harm. The wand keeps its first size.
The brush is sized to the piece, which is not counted. A polygon's clicks are the fewest corners, as
Douglas-Peucker picks them.

Run ``python -m benchmarks.labelling``. The wand's settings were chosen on the odd-numbered patients
of oct-fluid and on other seeds, which are left out here.
"""

import csv

import numpy as np
import shapely
from PIL import Image
from scipy import ndimage
from skimage.graph import MCP_Geometric

from benchmarks.measure import reference_data, show
from napari_octclf.core.geometry import rasterise
from napari_octclf.gui.label.wand import FIRST_REACH_PX, grow, mask_outline
from napari_octclf.io.annotation_files import read_annotation_file
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.simulation.anatomy import Lesion, tissue_code
from napari_octclf.simulation.specimens import Scanner, simulate_specimen

ON_SCREEN_PX, TREMOR_PX, GOAL, MOST, HANDS = 200, 2.0, 0.9, 15, 3
SWEPT = ("wand", "brush")
LOBES = ((900, (0.45, 0.45)), (600, (0.6, 0.5)), (500, (0.42, 0.62)))


def pixels(outline, shape):
    return rasterise(outline, (slice(0, shape[0]), slice(0, shape[1])))


def dice(one, other):
    return 2 * (one & other).sum() / (one.sum() + other.sum())


def screen_px(truth):
    """The size of a screen pixel, in the picture's."""
    return np.ptp(np.nonzero(truth), axis=1).max() / ON_SCREEN_PX


def middle_line(depth):
    """The longest way through the inside of a piece, given the distance to its edge."""
    cost = np.where(depth >= 0.3 * depth.max(), 1 / (depth + 0.1), np.inf)
    end = np.unravel_index(depth.argmax(), depth.shape)
    for _ in range(2):
        search = MCP_Geometric(cost)
        costs, _ = search.find_costs([end])
        end = np.unravel_index(np.where(np.isfinite(costs), costs, -1).argmax(), costs.shape)
    way = np.array(search.traceback(end), float)[:, ::-1]
    return shapely.get_coordinates(shapely.LineString([way[0], *way]).simplify(1.0))


def sweeps(picture, truth, rng, tool):
    drawn, tried, unit = np.zeros_like(truth), np.zeros_like(truth), screen_px(truth)
    gestures, first = 0, None
    while dice(drawn, truth) < GOAL and gestures < MOST:
        missed, extra = (
            ndimage.distance_transform_edt(wrong & ~tried)
            for wrong in (truth & ~drawn, drawn & ~truth)
        )
        adding = missed.max() >= extra.max()
        depth = missed if adding else extra
        if not depth.any():
            return np.inf, first
        points = middle_line(depth)
        path = shapely.LineString(points + rng.normal(0, TREMOR_PX * unit, points.shape))
        if tool == "wand":
            done = mask_outline(drawn if adding else ~drawn)
            shape = grow(picture, np.full(2, 1 / unit), path, FIRST_REACH_PX, done)
        else:
            shape = path.buffer(ndimage.map_coordinates(depth, points.T[::-1], order=0).mean())
        covered = pixels(shape, truth.shape)
        after = drawn | covered if adding else drawn & ~covered
        gestures += 1
        first = dice(after, truth) if first is None else first
        if dice(after, truth) > dice(drawn, truth):
            drawn = after
        else:
            gestures += 1
            tried |= pixels(path.buffer(depth.max()), truth.shape)
    return (gestures if dice(drawn, truth) >= GOAL else np.inf), first


def clicks(truth, rng):
    lesion, unit = max(shapely.get_parts(mask_outline(truth)), key=shapely.area), screen_px(truth)
    for tolerance in np.geomspace(40, 0.5, 40) * unit:
        corners = shapely.get_coordinates(lesion.exterior.simplify(tolerance))[:-1]
        drawn = shapely.Polygon(corners + rng.normal(0, TREMOR_PX * unit, corners.shape))
        if dice(pixels(drawn, truth.shape), truth) >= GOAL:
            return len(corners)
    return np.inf


def simulated():
    scanner = Scanner((200, 200, 56), 20.0, 14.0, slide_pixel_um=10.0)
    for seed in range(100, 109):
        name = ("HGS", "Endometrioid", "Clear cell")[seed % 3]
        block = simulate_specimen("Healthy", seed, scanner, [Lesion(name, *lobe) for lobe in LOBES])
        truth = block.truth == tissue_code(name)
        yield "simulated en face", PreparedScan(block.scan).enface(5), truth
        on_slide = np.indices(block.picture.shape[:2])[::-1].reshape(2, -1).T.astype(float)
        carried = ndimage.map_coordinates(truth, block.slide.to_scan(on_slide).T[::-1], order=0)
        yield "simulated H&E", block.picture, carried.reshape(block.picture.shape[:2])


def real():
    """The largest pocket of fluid in each patient's first outlined B-scan."""
    folder, seen = reference_data() / "oct-fluid", set()
    with (folder / "manifest.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["regions"]]
    for row in rows:
        if int(row["patient"][1:]) % 2 == 0 and row["patient"] not in seen:
            seen.add(row["patient"])
            marked = read_annotation_file(folder / row["regions"]).annotations
            pockets = shapely.get_parts([a.outline for a in marked if a.label != "Healthy"])
            picture = np.array(Image.open(folder / row["scan"]).convert("L"))
            yield "oct-fluid", picture, pixels(max(pockets, key=shapely.area), picture.shape)


def main():
    results = {}
    for kind, whole, lesion in (*simulated(), *real()):
        rows, columns = np.nonzero(lesion)
        margin = round(1.5 * FIRST_REACH_PX * screen_px(lesion))
        box = tuple(slice(max(at.min() - margin, 0), at.max() + margin) for at in (rows, columns))
        picture, truth = whole[box], lesion[box]
        for hand in range(HANDS):
            rng = np.random.default_rng(hand)
            corners = clicks(truth, rng)
            counts, firsts = zip(*(sweeps(picture, truth, rng, t) for t in SWEPT), strict=True)
            results.setdefault(kind, []).append((*counts, corners, firsts[0]))
    for kind, table in results.items():
        *counts, first = np.array(table).T
        for tool, count in zip((*SWEPT, "polygon"), counts, strict=True):
            reached = f"{np.isfinite(count).sum()} of {len(count)} reach it"
            show(f"{kind}: median gestures with the {tool}", f"{np.median(count):g}; {reached}")
        show(f"{kind}: median Dice after the wand's first sweep", f"{np.median(first):.2f}")


if __name__ == "__main__":
    main()
