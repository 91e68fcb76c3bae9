"""Every wait that a pathologist meets, beside its baseline.

    python -m benchmarks.waiting [overlay] [maps] [start] [demo] [stall] [next] [dask]

With no names it measures them all. It needs Linux, two free cores, 4 GB of disk space and a
display, such as that of ``xvfb-run``. All data are simulated. "Processor" seconds are summed over
threads, and change little when the computer is busy.
"""

import compileall
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import cache, partial
from itertools import count
from pathlib import Path

import numpy as np

import napari_octclf
from benchmarks import maps as all_maps
from benchmarks.measure import add_scan, copy_time, show
from benchmarks.phantoms import large_export
from napari_octclf.methods.model import load_model, save_model
from napari_octclf.methods.presets import AUTO
from napari_octclf.simulation.anatomy import HGS, Lesion
from napari_octclf.simulation.cohort import lesion_cohort
from napari_octclf.simulation.demo import make_demo
from napari_octclf.simulation.specimens import FULL_SIZE, simulate_specimen
from napari_octclf.study.study import Study
from napari_octclf.workflows.cluster import Runner
from napari_octclf.workflows.predict import predict_file, predict_study
from napari_octclf.workflows.train import train

DESCRIBED = FULL_SIZE.description
PIECE = replace(FULL_SIZE, shape=(256, 256, 512))


@cache
def piece():
    lesions = [Lesion(HGS, 600, (0.4, 0.4))]
    return simulate_specimen(seed=99, scanner=PIECE, lesions=lesions, fills_field=True).scan.data


@cache
def volume(folder, side=1024, number=0):
    """Return the file of a volume that is tissue throughout. Each number is another."""
    more = [(0, side - 256)] * 2
    values = np.pad(piece(), [*more, (0, 0)], "symmetric")
    np.save(path := folder / f"{side}-{number}.npy", np.roll(values, 8 * number, axis=0))
    return path


@cache
def outlined(folder):
    cohort = lesion_cohort(6, 4, replace(FULL_SIZE, shape=(224, 224, 160)))
    return make_demo(folder / "outlined", cohort=cohort)


@cache
def model_file(folder):
    with Study(outlined(folder)) as study:
        model = train(study, AUTO)
    assert model.ensemble.members[0].pipeline.dense
    save_model(model, path := folder / "model")
    return path


def add_volumes(study, paths):
    with study.edit("Add") as edit:
        for path in paths:
            add_scan(edit, study, path, DESCRIBED, np.load(path, "r").shape, path.stem)


def alone(work, *arguments):
    """Run something in a process of its own, as a window and a memory reading need."""
    process = multiprocessing.get_context("spawn").Process(target=work, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == 0


def _overlay(model_path, path, copy):
    model, runs = load_model(model_path), []

    def paint():
        assert not predict_file(model, path, DESCRIBED).not_judged

    for _ in range(4):
        start = time.process_time()
        seconds, gib = all_maps.watched(paint)
        runs.append((seconds, time.process_time() - start, gib))
    seconds, processor, _ = min(runs)
    what = f"File to overlay ({processor:.1f} s of processor; a copy is {copy:.3f} s)"
    show(what, f"{seconds:.2f} s, {seconds / copy:.0f} copies", "25")
    show("  private memory that it adds", f"{max(run[2] for run in runs):.2f} GiB", "2 GiB")


def overlay(folder):
    alone(_overlay, model_file(folder), volume(folder), copy_time())


def maps(folder):
    (own := folder / "maps").mkdir()
    all_maps.command_speed(large_export(FULL_SIZE.shape, all_maps.STEP_UM)[0], copy_time(), own)
    shutil.rmtree(own)


def started(folder, *arguments, kernels=None):
    """Start a program, and return the (seconds, processor seconds) at which each thing appeared."""
    compileall.compile_dir(Path(napari_octclf.__file__).parent, quiet=1)
    own = {name: folder / name for name in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME")}
    own |= {"NUMBA_CACHE_DIR": kernels} if kernels else {}
    command, start = [sys.executable, "-m", "benchmarks.starting", *arguments], time.time()
    printed = subprocess.check_output(command, env=os.environ | own, text=True)
    marks = [json.loads(line) for line in printed.splitlines() if line.startswith('["')]
    return {what: (at - start, processor) for what, at, processor in marks}


def quickest(start, repeats):
    runs = [start() for _ in range(repeats)]
    return {what: min(run[what] for run in runs) for what in runs[0]}


@cache
def plain_napari(folder):
    times = quickest(partial(started, folder), 3)
    for what, (seconds, processor) in times.items():
        show(
            f"Plain napari to its first {what} ({processor:.1f} s of processor)", f"{seconds:.1f} s"
        )
    return times["window"][0]


def show_start(what, times, plain, target=""):
    measured = f"{times[0]:.1f} s, {times[0] / plain:.2f}× napari"
    show(f"{what} ({times[1]:.1f} s of processor)", measured, target)


def start(folder):
    plain = plain_napari(folder)
    empty = quickest(partial(started, folder, "window"), 3)
    show_start("Second start to a usable window", empty["window"], plain, "1.2×")
    show_start("  to having every step behind it", empty["every part"], plain)
    study = quickest(partial(started, folder, "picture", outlined(folder)), 2)
    show_start("  on a study, to its en-face picture", study["picture"], plain)


def demo(folder):
    plain, numbers = plain_napari(folder), count()

    def first(kernels=None):
        own = folder / f"demo {next(numbers)}"
        if kernels:
            shutil.copytree(kernels, own / "kernels")
        return started(folder, "overlay", "demo", "--out", own / "study", kernels=own / "kernels")

    begun, installed = time.time(), folder / "installed kernels"
    warm_up = [sys.executable, "-m", "napari_octclf", "warm-up"]
    subprocess.check_call(warm_up, env=os.environ | {"NUMBA_CACHE_DIR": installed})
    show("Compiling, as the installer and start.py do", f"{time.time() - begun:.0f} s")
    times = quickest(partial(first, installed), 3)
    show_start("First demo to its overlay", times["overlay"], plain, "3×")
    show_start("  to its en-face picture", times["picture"], plain)
    show_start("  to its overlay, after pip alone", first()["overlay"], plain)


def _stall(study_folder):
    from benchmarks import window

    window.stalls(study_folder)


def stall(folder):
    shutil.copytree(outlined(folder), own := folder / "stall", ignore=lambda *_: ["cache"])
    with Study(own) as study:
        add_volumes(study, [volume(folder)])
    # Training compiles the kernels, which a user waits for only once.
    model_file(folder)
    alone(_stall, own)


def _next(study_folder):
    from benchmarks import arrival

    arrival.next_specimen(study_folder)


def next_specimen(folder):
    with Study.create(folder / "next") as study:
        add_volumes(study, [volume(folder, 256), volume(folder)])
    alone(_next, study.folder)


def painting(study, model, runner):
    shutil.rmtree(study.folder / "cache", ignore_errors=True)
    begun = time.perf_counter()
    assert not any(each.not_judged for each in predict_study(study, model, runner=runner).scans)
    return time.perf_counter() - begun


def dask(folder):
    """Paint eight scans on one worker and then on two, each held to a core of its own."""
    from distributed import Client, LocalCluster

    model, workers, times = load_model(model_file(folder)), [], []
    with (
        Study.create(folder / "dask") as study,
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        add_volumes(study, [volume(folder, 512, number) for number in range(8)])
        runner = Runner(cluster.scheduler_address)
        command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address]
        command += ["--nthreads=1", "--no-nanny", "--no-dashboard", "--host=127.0.0.1"]
        try:
            for core in sorted(os.sched_getaffinity(0))[:2]:
                pinned = ["taskset", "-c", str(core), *command]
                workers.append(subprocess.Popen(pinned, stderr=subprocess.DEVNULL))
                client.wait_for_workers(len(workers), timeout=60)
                # The first run loads the program on the new worker.
                times.append(min(painting(study, model, runner) for _ in range(3)))
        finally:
            for worker in workers:
                worker.terminate()
                worker.wait()
    one, two = times
    show("Two Dask workers against one", f"{two:.1f} s, {one:.1f} s: {one / two:.2f}×", "1.8×")


ROWS = {
    "overlay": overlay,
    "maps": maps,
    "start": start,
    "demo": demo,
    "stall": stall,
    "next": next_specimen,
    "dask": dask,
}

if __name__ == "__main__":
    if not set(asked := sys.argv[1:] or ROWS) <= set(ROWS):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        for name in asked:
            ROWS[name](Path(scratch))
