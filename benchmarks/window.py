"""Sliders, a large study and a 5 GB mosaic in the window. It needs a display, as of ``xvfb-run``.

    python -m benchmarks.window [--mosaic]

``benchmarks.waiting`` runs ``stalls``.
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import napari
import numpy as np
import psutil
import shapely
from qtpy.QtCore import QEventLoop, Qt, QTimer
from qtpy.QtOpenGLWidgets import QOpenGLWidget
from qtpy.QtWidgets import QAbstractButton, QApplication

from benchmarks.measure import add_scan, show
from napari_octclf.core.scan import Plane
from napari_octclf.gui.explore.page import FeaturePage
from napari_octclf.gui.host import favour_the_window, open_window
from napari_octclf.gui.panes.pane import PICTURE
from napari_octclf.gui.review.navigation import ViewBar
from napari_octclf.gui.study import opening
from napari_octclf.gui.study.worklist import Worklist
from napari_octclf.gui.train.step import TrainStep
from napari_octclf.simulation.cohort import TINY_COHORT
from napari_octclf.simulation.demo import make_demo
from napari_octclf.simulation.specimens import FULL_SIZE, simulate_specimen
from napari_octclf.study.records import Region
from napari_octclf.study.study import Study

SIZE = (1366, 768)


def until(done):
    """Run the event loop until something is true, and return how long that took."""
    start = time.perf_counter()
    while not done():
        QApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
    return time.perf_counter() - start


def rest(workspace):
    """Run the event loop until the jobs have ended, and what they brought has been drawn."""
    until(lambda: not workspace.session.jobs.running)
    ended = time.perf_counter()
    until(lambda: time.perf_counter() > ended + 0.3 and not workspace.session.jobs.running)


class Pulse:
    """Finds the longest time for which the GUI thread did not get round to a timer."""

    def __init__(self):
        self.timer = QTimer()
        self.timer.setTimerType(Qt.TimerType.PreciseTimer)
        self.timer.timeout.connect(self.beat)
        self.timer.start(5)
        self.reset()

    def reset(self):
        self.last, self.longest, self.busiest = (time.perf_counter(), time.thread_time()), 0.0, 0.0

    def beat(self):
        (wall, busy), self.last = self.last, (time.perf_counter(), time.thread_time())
        self.longest = max(self.longest, self.last[0] - wall)
        self.busiest = max(self.busiest, self.last[1] - busy)

    def during(self, workspace, what, start):
        self.reset()
        start()
        rest(workspace)
        what = f"Stall, {what} ({self.busiest * 1000:.0f} ms of processor)"
        show(what, f"{self.longest * 1000:.0f} ms", "100 ms")


def time_to_screen(move, wait):
    """Return the median time from moving a slider until the new slice has been drawn."""
    times = []
    for position in range(20, 60, 2):
        start = time.perf_counter()
        move(position)
        wait(position)
        times.append(time.perf_counter() - start)
        pause = time.perf_counter()
        until(lambda pause=pause: time.perf_counter() > pause + 0.05)
    return float(np.median(times))


def plain_napari(path):
    viewer = napari.Viewer()
    viewer.window.resize(*SIZE)
    viewer.add_image(np.load(path, mmap_mode="r"), contrast_limits=(0, 255))
    window = next(w for w in QApplication.topLevelWidgets() if w.windowTitle() == "napari")
    times, frames = {}, []
    window.findChild(QOpenGLWidget).frameSwapped.connect(lambda: frames.append(True))
    for name, order in (("depth", (2, 0, 1)), ("B-scan", (0, 2, 1))):
        viewer.dims.order = order
        viewer.reset_view()
        times[name] = time_to_screen(
            lambda at, axis=order[0]: (viewer.dims.set_current_step(axis, at), frames.clear()),
            lambda _: until(lambda: frames),
        )
    viewer.close()
    return times


def sliders(workspace, path):
    bar, enface, bscan = (
        workspace.findChild(ViewBar),
        workspace.pictures.enface,
        workspace.pictures.bscan,
    )
    shown = {}

    def move_depth(position):
        shown["before"] = enface.layers[PICTURE].data
        bar.level.setValue(position)

    def drawn(pane, arrived):
        return lambda at: (until(partial(arrived, at)), pane.repaint())

    ours = {
        "depth": time_to_screen(
            move_depth, drawn(enface, lambda _: enface.layers[PICTURE].data is not shown["before"])
        ),
        "B-scan": time_to_screen(
            bar.bscan.setValue, drawn(bscan, lambda y: bscan.frame.bscan == y)
        ),
    }
    for name, theirs in plain_napari(path).items():
        measured = f"{ours[name] / theirs:.2f}× ({ours[name] * 1000:.0f} ms)"
        show(f"Changing {name}, against plain napari", measured, "1.5×")


def first_picture(workspace, pulse, scan, what):
    session, times = workspace.session, {}

    def open_scan():
        start = time.perf_counter()
        session.select_scan(scan.id)
        until(lambda: PICTURE in workspace.pictures.bscan.layers)
        times["first"] = time.perf_counter() - start
        until(lambda: session.surface is not None)
        times["surface"] = time.perf_counter() - start

    pulse.during(workspace, f"opening {what}", open_scan)
    measured = f"{times['first']:.2f} s, {times['surface']:.2f} s"
    show(f"First picture of {what}, and its surface", measured, "the picture first")


def press(workspace, text):
    buttons = workspace.findChildren(QAbstractButton)
    next(button for button in buttons if button.isVisible() and button.text() == text).click()


def learning(workspace, pulse):
    """Use the real buttons, so that showing each result is timed with its job."""
    session, presets = workspace.session, workspace.findChild(TrainStep).settings.method.presets
    pulse.during(workspace, "entering Train", lambda: session.step.set("Train"))
    pulse.during(workspace, "training", partial(press, workspace, "Train"))
    pulse.during(workspace, "entering Predict", lambda: session.step.set("Predict"))
    paint = partial(press, workspace, "Predict on this scan")
    pulse.during(workspace, "painting a full-size volume", paint)
    assert session.learning.overlay.value is not None
    session.step.set("Train")
    presets.setCurrentIndex(presets.findData("ctsw"))
    presets.activated.emit(presets.currentIndex())
    # The default would only train again for each fold, and take minutes.
    pulse.during(workspace, "validating ctsw", partial(press, workspace, "Validate"))
    press(workspace, "Features")
    rest(workspace)
    pulse.during(workspace, "extracting features", partial(press, workspace, "Extract features"))
    tabs = workspace.findChild(FeaturePage).tabs
    for index in range(1, tabs.count()):
        pulse.during(
            workspace, f"the plot {tabs.tabText(index)}", partial(tabs.setCurrentIndex, index)
        )


def new_window():
    opening.remember_study = lambda _: None
    viewer, workspace = open_window()
    favour_the_window()
    workspace.window().showNormal()
    workspace.window().resize(*SIZE)
    return viewer, workspace


def stalls(study_folder):
    """Open a labelled study whose last scan is full size, look at that, learn, and paint it."""
    (viewer, workspace), opened = new_window(), time.perf_counter()
    session, pulse = workspace.session, Pulse()
    until(lambda: time.perf_counter() > opened + 0.1)
    wait = partial(until, lambda: time.perf_counter() > opened + 5)
    pulse.during(workspace, "the first seconds, as the parts are added", wait)
    opener = workspace.findChild(opening.Opener)
    pulse.during(workspace, "opening the first study", lambda: opener.open(study_folder))
    first_picture(workspace, pulse, [*session.state.scans.values()][-1], "a full-size volume")
    for view in ("composite", "tissue", "enface"):
        pulse.during(workspace, f"the {view} view", partial(session.appearance.view.set, view))
    learning(workspace, pulse)
    session.close()
    viewer.close()


def scrolling(workspace):
    """Return the median time to draw the next page of the worklist."""
    table, times = workspace.findChild(Worklist).table, []
    for position in np.linspace(0, table.verticalScrollBar().maximum(), 20):
        start = time.perf_counter()
        table.verticalScrollBar().setValue(int(position))
        table.viewport().grab()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def biobank(workspace, folder, like, patients):
    """Return the times to show a study, to scroll it, and to add one region to it."""
    with Study.create(folder) as study, study.edit("Fill") as edit:
        tissue = edit.tissue_class("HGS")
        for number in range(patients):
            specimen = edit.specimen(edit.patient(f"P{number}"), "1")
            scan = edit.put(like.but(id=0, specimen_id=specimen.id))
            for left in range(12 + number % 2):
                square = shapely.box(left * 5, 0, left * 5 + 5, 5)
                edit.put(
                    Region(class_id=tissue.id, outline=square, plane=Plane.ENFACE, scan_id=scan.id)
                )
    session = workspace.session
    workspace.findChild(opening.Opener).open(folder)
    opened = until(lambda: session.study.folder == folder.resolve())
    session.step.set("Label")
    session.tissue.set(tissue.id)
    until(lambda: not session.jobs.running)
    clicks = []
    for _ in range(5):
        start = time.perf_counter()
        workspace.pictures.tool.value.click(workspace.pictures.enface, (50, 50))
        clicks.append(time.perf_counter() - start)
        until(lambda: not session.jobs.running)
    return opened, scrolling(workspace), float(np.median(clicks))


def mosaic(workspace, pulse, path, scan):
    tile = np.load(path, mmap_mode="r")
    shape, big = (3328, 3072, tile.shape[2]), path.with_name("mosaic.npy")
    array = np.lib.format.open_memmap(big, "w+", tile.dtype, shape)
    for y in range(shape[0]):
        array[y] = np.tile(tile[y % len(tile)], (3, 1))
    del array
    workspace.session.step.set("Review")
    with (study := workspace.session.study).edit("Add") as edit:
        record = add_scan(edit, study, big, scan.description, shape, "Mosaic")
    private = []
    meter = QTimer()
    meter.timeout.connect(
        lambda: private.append((m := psutil.Process().memory_info()).rss - m.shared)
    )
    meter.start(50)
    first_picture(workspace, pulse, record, "a 5 GB mosaic")
    pulse.during(
        workspace, "its composite", lambda: workspace.session.appearance.view.set("composite")
    )
    show("Private memory while viewing it", f"{max(private) / 2**30:.2f} GiB", "2 GiB")


def main(folder):
    volume, path = simulate_specimen("HGS", scanner=FULL_SIZE).scan, folder / "volume.npy"
    np.save(path, volume.data)
    with Study(make_demo(folder / "study", cohort=TINY_COHORT)) as study:
        small = next(iter(study.state.scans.values()))
        small = small.but(source=small.source.but(relative=None))
        with study.edit("Add") as edit:
            scan = add_scan(edit, study, path, volume.description, volume.shape, "Full size")
    del volume

    viewer, workspace = new_window()
    session, pulse = workspace.session, Pulse()
    session.open_study(study.folder)
    session.select_scan(scan.id)
    rest(workspace)
    sliders(workspace, path)
    if "--mosaic" in sys.argv:
        mosaic(workspace, pulse, path, scan)
    few, many = (biobank(workspace, folder / f"bank-{n}", small, n) for n in (80, 800))
    for what, little, much in zip(("Opening", "Scrolling", "Labelling in"), few, many, strict=True):
        measured = f"{much / little:.1f}× ({much * 1000:.0f} ms)"
        show(f"{what} 800 patients with 10,000 regions, against a tenth", measured, "10×")
    session.close()
    viewer.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        main(Path(temporary))
