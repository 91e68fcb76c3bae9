"""Live learning: what a few strokes find on new patients, and how soon the overlay follows one.

    python -m benchmarks.live strokes
    python -m benchmarks.live delay     # with a display, such as under xvfb-run

A simulated hand paints in turn on a lesion and on healthy tissue: first anywhere, then where the
preview is most wrong. A lesion is found when a quarter of it is covered.
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely
from scipy import ndimage

from benchmarks.measure import FULL_SIZE, reference_data, show
from benchmarks.overlay import imported, plain, simulated
from benchmarks.phantoms import as_scan, large_export
from napari_octclf.core.geometry import rasterise
from napari_octclf.core.scan import Plane, plane_shape
from napari_octclf.study.placement import training_regions
from napari_octclf.study.records import Region
from napari_octclf.study.study import Study
from napari_octclf.workflows.live import LiveLearner

STROKE_PX, RADIUS_PX, PATIENTS, LEAST_LESION_PX = 20, 2.0, 8, 100


def classes_of(state, scan):
    shape = plane_shape(scan.shape, scan.kind.plane)
    truth = np.zeros(shape, int)
    for placed in training_regions(state, scan.id):
        truth[rasterise(placed.outline, tuple(slice(0, n) for n in shape))] = placed.region.class_id
    return truth


def stroke(scan, truth, where, rng):
    """A short straight stroke from well inside a mask, cut where its class ends."""
    depth = ndimage.distance_transform_edt(np.pad(where, 1))[1:-1, 1:-1]
    y, x = rng.choice(np.argwhere(depth >= 0.7 * depth.max()))
    room = ndimage.distance_transform_edt(truth == truth[y, x]) >= min(RADIUS_PX, depth[y, x])
    angle = rng.uniform(0, np.pi)
    steps = np.arange(STROKE_PX + 1) - STROKE_PX // 2
    points = (x, y) + steps[:, None] * (np.cos(angle), np.sin(angle))
    runs, _ = ndimage.label(ndimage.map_coordinates(room, points.T[::-1], order=0))
    kept = shapely.MultiPoint(points[runs == runs[STROKE_PX // 2]]).convex_hull
    plane = scan.kind.plane
    return Region(
        class_id=int(truth[y, x]), outline=kept.buffer(RADIUS_PX), strength="stroke",
        plane=plane, scan_id=scan.id, bscan=0 if plane is Plane.BSCAN else None,
    )  # fmt: skip


def by_strokes(name, study):
    with study:
        state, learner, rng = study.state, LiveLearner(study), np.random.default_rng(0)
        bad = [tissue.id for tissue in state.diagnoses if tissue.suspicious]
        truths = {scan.id: classes_of(state, scan) for scan in state.scans.values()}
        first = {}
        for scan in state.scans.values():
            sick = np.isin(truths[scan.id], bad).any()
            first.setdefault(sick, {}).setdefault(state.patient_of(scan).id, scan)
        taught = dict(list(first[True].items())[::2][:PATIENTS])
        sick, healthy = ([s for p, s in first[k].items() if p not in taught] for k in (True, False))
        strokes, model, painted = [], None, state

        def called(scan):
            prediction = learner.paint(model, painted, scan)
            return prediction.called_as(prediction.suspicious)

        for count in (2, 4, 6, 8):
            for scan in taught.values():
                truth = truths[scan.id]
                lesion = np.isin(truth, bad)
                wrong = lesion ^ called(scan) if model else np.ones_like(lesion)
                for side in (lesion, (truth > 0) & ~lesion):
                    where = side & wrong if (side & wrong).any() else side
                    strokes.append(stroke(scan, truth, where, rng).but(id=len(strokes) + 1))
            painted = replace(state, regions={region.id: region for region in strokes})
            model = learner.refit(painted)
            found, dices = [], []
            for scan in sick:
                lesion, calls = np.isin(truths[scan.id], bad), called(scan)
                dices.append(2 * (lesion & calls).sum() / (lesion.sum() + calls.sum()))
                parts, _ = ndimage.label(lesion)
                sizes, hits = (np.bincount(parts.ravel(), w)[1:] for w in (None, calls.ravel()))
                found += [*(hits >= sizes / 4)[sizes >= LEAST_LESION_PX * (name == "oct-fluid")]]
            false = np.mean([ndimage.label(called(scan))[1] for scan in healthy])
            show(
                f"{name}, {count} strokes each; {len(sick)} new patients",
                f"found {sum(found)}/{len(found)}, Dice {np.mean(dices):.2f}, {false:.1f} false",
            )


def delay(folder):
    """The first of 20 labelled patients has a full-size volume, and is the one on show."""
    from napari.qt import get_qapp

    from benchmarks.window import Pulse, add_scan, rest, until
    from napari_octclf.gui.host import build_workspace, favour_the_window
    from napari_octclf.gui.label.live import PREVIEW, LivePanel

    with Study.create(folder / "study") as study, study.edit("Add") as edit:
        classes = [edit.tissue_class(n, suspicious=n == "HGS") for n in ("HGS", "Healthy")]
        for number in range(20):
            shape = (128 + number, 256, FULL_SIZE[2]) if number else FULL_SIZE
            volume = as_scan(large_export(shape, 10.0, distinct=8)[0], 10.0)
            np.save(path := folder / f"{number}.npy", volume.data)
            scan = add_scan(edit, study, path, volume.description, shape, f"Patient {number}")
            for turn in range(6):
                x, y = shape[1] * (0.2 + turn % 2 / 2), 15 * turn + 20
                line = shapely.LineString([(x, y), (x + 40, y)]).buffer(5)
                where = {"plane": Plane.ENFACE, "scan_id": scan.id, "strength": "stroke"}
                edit.put(Region(class_id=classes[turn % 2].id, outline=line, **where))
    get_qapp()
    workspace = build_workspace()
    favour_the_window()
    workspace.resize(1366, 740)
    workspace.show()
    session, pane, pulse = workspace.session, workspace.pictures.enface, Pulse()
    session.open_study(study.folder)
    session.step.set("Label")
    session.tissue.set(classes[0].id)
    workspace.findChild(LivePanel).switch.click()
    rest(workspace)
    times = []
    pulse.reset()
    for y in range(300, 800, 100):
        before, start = pane.layers[PREVIEW], (time.perf_counter(), time.process_time())
        pane.tool.grab(pane, (200, y))
        pane.tool.drop(pane, (300, y))
        until(lambda before=before: pane.layers[PREVIEW].data is not before.data)
        pane.repaint()
        times.append(np.subtract((time.perf_counter(), time.process_time()), start))
        rest(workspace)
    wall, cpu = np.median(times, axis=0)
    show("From a stroke to its overlay; processor time", f"{wall:.2f} s; {cpu:.2f} s", "1 s")
    show("Longest stall of the window meanwhile", f"{1000 * pulse.longest:.0f} ms")
    workspace.close()


def main(folder):
    if "delay" in sys.argv:
        delay(folder)
    else:
        by_strokes("plain blocks", plain(folder / "a", 16, 4, 0))
        by_strokes("the simulator", simulated(folder / "b", 16, 4, 0))
        by_strokes("oct-fluid", imported(folder / "c", reference_data() / "oct-fluid/manifest.csv"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        main(Path(temporary))
