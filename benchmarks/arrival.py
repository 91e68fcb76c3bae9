"""From a full-size scan's arrival in a watched folder to its rank, and on to the next specimen.

All data are simulated. Processor seconds are summed over threads, so they bound the time on one
free core, whatever else the computer is doing. ``auto`` is timed in both its forms: it judges
pixels where it has outlines, and otherwise blends the papers' methods.
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from napari.qt import get_qapp

from benchmarks.measure import show
from benchmarks.pipeline import study_of
from napari_octclf.gui.host import build_workspace
from napari_octclf.methods.presets import AUTO
from napari_octclf.simulation.anatomy import HEALTHY, HGS
from napari_octclf.simulation.cohort import CohortDesign
from napari_octclf.simulation.specimens import FULL_SIZE, simulate_specimen
from napari_octclf.study.study import Study
from napari_octclf.workflows.train import train
from napari_octclf.workflows.watch import POLL_S, FolderWatch

PIECE = replace(FULL_SIZE, shape=(256, 256, FULL_SIZE.shape[2]))


def timed(work):
    wall, processor = time.perf_counter(), time.process_time()
    result = work()
    return result, time.perf_counter() - wall, time.process_time() - processor


def arrive(watch, model, name, seed, tiles):
    piece = simulate_specimen(HGS, seed, PIECE, fills_field=True).scan.block(slice(None))
    (watch.folder / name).mkdir()
    more = [(0, 256 * (tiles - 1))] * 2
    np.save(watch.folder / name / "scan.npy", np.pad(piece, [*more, (0, 0)], "symmetric"))

    def wait():
        while not (found := [*watch.look(model)]):
            time.sleep(POLL_S)
        assert found[0].finding, found[0].problem
        return found[0]

    return timed(wait)


def next_specimen(folder):
    """Time the step to the full-size scan's picture: opened ahead, and then not."""
    app, workspace = get_qapp(), build_workspace()
    session = workspace.session
    workspace.show()

    def settle(done=lambda: not session.jobs.running):
        while not done():
            app.processEvents()
            time.sleep(0.002)

    def go():
        session.select_scan(2)
        settle(lambda: session.surface is not None and all(j.quiet for j in session.jobs.running))

    session.open_study(folder)
    for what in ("opened ahead", "not opened ahead"):
        session.select_scan(1)
        settle()
        _, wall, processor = timed(go)
        show(f"Next specimen, {what} ({processor:.2f} s of processor)", f"{wall:.2f} s", "0.2 s")
        session.settled.disconnect() if what == "opened ahead" else workspace.close()


def main():
    with tempfile.TemporaryDirectory() as name:
        folder, small = Path(name), replace(FULL_SIZE, shape=(160, 160, 256))
        cohorts = {
            "outlines": CohortDesign({HEALTHY: 3}, small, lesions={HGS: 3}),
            "one label a scan": CohortDesign({HEALTHY: 3, HGS: 3}, small),
        }
        for labels, cohort in cohorts.items():
            with study_of(cohort, own := folder / labels) as study:
                model = train(study, AUTO)
            (own / "in").mkdir()
            with Study.create(own / "watched") as study:
                watch = FolderWatch(study, own / "in", FULL_SIZE.description)
                arrive(watch, model, "A warm-up", 98, tiles=1)
                arrival, wall, processor = arrive(watch, model, "B full size", 99, tiles=4)
            print(arrival.text)
            what = f"Arrival to rank, auto from {labels} ({processor:.1f} s of processor)"
            show(what, f"{wall:.1f} s", "5 s")
        next_specimen(own / "watched")


if __name__ == "__main__":
    main()
