"""The speed of the multilayer descriptor and of all maps: python -m benchmarks.maps [--mosaic]"""

import sys
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.measure import FULL_SIZE, best_time, copy_time, show
from benchmarks.phantoms import as_scan, large_export
from napari_octclf.io.scans import read_scan
from napari_octclf.optics.multilayer import MultilayerSettings, describe_alines, polynomial_basis
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.optics.volume import CodedVolume
from napari_octclf.workflows.maps import write_maps

STEP_UM = 9.77
SETTINGS = MultilayerSettings()


def with_numpy(values, starts, depth, drop):
    """Return the same descriptor by one matrix product for each B-scan."""
    basis = polynomial_basis(depth)
    result = np.empty((*starts.shape, 3), np.float32)
    x = np.arange(starts.shape[1])
    for bscan, first, out in zip(values, starts, result, strict=True):
        runs = np.lib.stride_tricks.sliding_window_view(bscan, depth, axis=1)[x, first]
        runs = runs.astype(np.float32)
        fit = (runs @ basis.T) @ basis
        level = fit[:, 0] - drop
        at = (fit < level[:, None]).argmax(axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            half = at - (level - fit[x, at]) / (fit[x, at - 1] - fit[x, at])
        out[:] = np.column_stack([runs[:, 0], np.where(at > 0, half, np.nan), runs.std(axis=1)])
    return result


def stored_as(values, axes):
    return np.ascontiguousarray(values.transpose(["yxz".index(axis) for axis in axes]))


def descriptor_speed(name, values, surface, depth, copy):
    """Time the descriptor below a surface that is already known."""
    starts, plain = surface.astype(np.int32), None
    for axes in ("yxz", "yzx", "zyx"):
        stored = stored_as(values, axes).transpose([axes.index(axis) for axis in "yxz"])
        volume = CodedVolume(as_scan(stored, STEP_UM))
        ours = partial(describe_alines, volume, starts, depth, SETTINGS)
        if plain is None:
            drop = SETTINGS.drop_db / volume.levels.db.gain
            theirs = partial(with_numpy, values, starts, depth, drop)
            assert np.isclose(ours(), theirs(), atol=0.02, equal_nan=True).mean() > 0.999
            plain = best_time(theirs, 2)
        took = best_time(ours)
        figures = f"{took / copy:.1f} copies, {plain / took:.1f}× NumPy"
        show(f"Multilayer descriptor, {name}, stored as {axes}", figures, "2.5 copies, 3×")


def watched(work):
    """Return the seconds that some work takes, and the most private memory it adds, in GiB."""
    process, done, seen = psutil.Process(), threading.Event(), []

    def private():
        memory = process.memory_info()
        return (memory.rss - getattr(memory, "shared", 0)) / 2**30

    def watch():
        while not done.wait(0.02):
            seen.append(private())

    before, start = private(), time.perf_counter()
    threading.Thread(target=watch, daemon=True).start()
    work()
    done.set()
    return time.perf_counter() - start, max(seen, default=before) - before


def map_file(path, axes, **described):
    description = as_scan(np.load(path, "r"), STEP_UM, axes=axes, **described).description
    written = write_maps(PreparedScan(read_scan(path, description)), path.parent / "maps")
    assert len(written.files) == 4


def command_speed(values, copy, folder):
    path, times = folder / "scan.npy", {}
    np.save(path, values[:16])
    map_file(path, "yxz")
    for axes, dtype in (("yzx", "uint8"), ("zyx", "uint8"), ("yzx", "uint16"), ("yzx", "float32")):
        factor = {"uint8": 1, "uint16": 257, "float32": 60 / 255}[dtype]
        np.save(path, np.multiply(stored_as(values, axes), np.dtype(dtype).type(factor)))
        described = {"db_range": (-10, 50)} if dtype == "uint16" else {}
        times[axes, dtype] = best_time(lambda a=axes, d=described: map_file(path, a, **d), 5)
        figure = f"{times[axes, dtype]:.2f} s, {times[axes, dtype] / copy:.0f} copies"
        show(
            f"All four maps from a {dtype} file stored as {axes}",
            figure,
            "20" if dtype == "uint8" else "30",
        )
    return times["yzx", "uint8"]


def mosaic_cost(values, usual, folder):
    path, rows = folder / "mosaic.npy", len(values)
    mosaic = np.lib.format.open_memmap(path, "w+", np.uint8, (2 * rows, 512, 5 * 1024))
    for y, bscan in enumerate(values):
        mosaic[y] = mosaic[2 * rows - 1 - y] = np.tile(np.hstack([bscan.T, bscan.T[:, ::-1]]), 3)[
            :, :5120
        ]
    mosaic.flush()
    del mosaic
    took, memory = watched(lambda: map_file(path, "yzx"))
    show("All four maps of a 5 GB mosaic, against one volume", f"{took / usual:.1f}×", "12×")
    show("  private memory", f"{memory:.2f} GiB", "2 GiB")


def main():
    copy = copy_time()
    show("One copy", f"{copy:.3f} s")
    values, surface = large_export(FULL_SIZE, STEP_UM)
    half_mm = PreparedScan(as_scan(values, STEP_UM)).depth_px(SETTINGS.depth_um)
    descriptor_speed("0.5 mm", values, surface, half_mm, copy)
    descriptor_speed("all 512 samples", *large_export(FULL_SIZE, STEP_UM, cropped=True), 512, copy)
    with tempfile.TemporaryDirectory() as folder:
        usual = command_speed(values, copy, Path(folder))
        if "--mosaic" in sys.argv:
            mosaic_cost(values, usual, Path(folder))


if __name__ == "__main__":
    main()
