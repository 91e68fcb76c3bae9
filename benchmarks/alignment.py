"""Automatic alignment on real and simulated pairs, and its time beside SimpleITK's.

Run ``python -m benchmarks.alignment``. With ``--all-strangers`` every slide meets every other
core's scan, which takes a quarter of an hour.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from PIL import Image
from skimage.transform import AffineTransform, warp

from benchmarks.measure import reference_data, show
from napari_octclf.importing.align import find_alignment
from napari_octclf.io.scans import read_scan
from napari_octclf.io.slides import open_slide
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.simulation.specimens import DEMO, simulate_specimen

SECTIONS = {
    "lung": ("Izd2-29-041-w35_HE", "Izd2-29-041-w35_proSPC"),
    "kidney": ("Rat-Kidney_HE", "Rat-Kidney_PanCytokeratin"),
}
SHARES = np.stack(np.meshgrid(*[np.linspace(0.15, 0.85, 8)] * 2), -1).reshape(-1, 2)


def timed_fit(scan, slide):
    start = time.perf_counter()
    fit = find_alignment(PreparedScan(read_scan(scan)), open_slide(slide))
    return fit, time.perf_counter() - start


def turned(path, degrees, mirrored, folder):
    """Write a turned copy of a slide, and return it with the mapping to its pixels."""
    picture = open_slide(path).thumbnail(4096)
    turn = AffineTransform(rotation=np.radians(degrees), scale=(-1 if mirrored else 1, 1))
    corners = turn(np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * picture.shape[1::-1])
    move = turn + AffineTransform(translation=-corners.min(axis=0))
    shape = np.ceil(np.ptp(corners, axis=0))[::-1]
    copy = warp(picture, move.inverse, output_shape=shape, cval=255, preserve_range=True)
    Image.fromarray(copy.astype(np.uint8)).save(folder / "turned.png")
    return folder / "turned.png", move


def mutual_information(fixed, moving, start, shrinks, sigmas, fine=False):
    """Refine a transform in place, and return its metric: lower is better."""
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(50 if fine else 32)
    method.SetInterpolator(sitk.sitkLinear)
    steps = (2.0, 1e-3, 200) if fine else (2.0 * sigmas[0], 0.1, 100)
    method.SetOptimizerAsRegularStepGradientDescent(*steps)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetShrinkFactorsPerLevel(shrinks)
    method.SetSmoothingSigmasPerLevel(sigmas)
    method.SetInitialTransform(start, inPlace=True)
    try:
        method.Execute(fixed, moving)
    except RuntimeError:
        # It gives up when its steps have pushed the pictures apart.
        return np.inf
    return method.GetMetricValue()


def simple_itk(scan, slide, any_pose):
    """Start from every 15°, mirrored and not, and refine the best three to affine fits.

    Returns the slide-to-scan mapping of the one with most mutual information. Without
    ``any_pose`` it is told that the slide lies upright, and starts only there.
    """
    fixed, moving = (
        sitk.GetImageFromArray(open_slide(path).thumbnail(4096).mean(axis=2, dtype=np.float32))
        for path in (scan, slide)
    )
    centre, middle = (np.subtract(image.GetSize(), 1) / 2 for image in (fixed, moving))
    if not any_pose:
        upright = sitk.AffineTransform([1, 0, 0, 1], (middle - centre).tolist(), centre.tolist())
        mutual_information(fixed, moving, upright, [4, 2, 1], [4, 2, 1], fine=True)
        return mapping(upright)
    # A few bright fibres would otherwise take most of the histogram's bins.
    fixed = sitk.Sqrt(fixed)
    small = sitk.BinShrink(fixed, [8, 8])
    starts = []
    for mirror in (1, -1):
        seen = sitk.BinShrink(moving, [8, 8])
        left, top = seen.GetOrigin()
        seen.SetOrigin((middle[0] + mirror * (left - middle[0]), top))
        seen.SetDirection((mirror, 0, 0, 1))
        for angle in np.radians(np.arange(0, 360, 15)):
            turn = sitk.Similarity2DTransform(1, angle, (middle - centre).tolist(), centre.tolist())
            metric = mutual_information(small, seen, turn, [1], [4])
            flip = np.diag([mirror, 1])
            matrix = flip @ np.reshape(turn.GetMatrix(), (2, 2))
            shift = flip @ (centre + turn.GetTranslation() - middle) + middle - centre
            start = sitk.AffineTransform(matrix.ravel().tolist(), shift.tolist(), centre.tolist())
            starts.append((metric, start))
    best = [start for _, start in sorted(starts, key=lambda pair: pair[0])[:3]]
    fit = min(best, key=lambda each: mutual_information(fixed, moving, each, [4, 2], [4, 2]))
    mutual_information(fixed, moving, fit, [4, 2, 1], [4, 2, 1], fine=True)
    return mapping(fit)


def mapping(fit):
    back = fit.GetInverse()
    return lambda points: np.array([back.TransformPoint(point) for point in points.tolist()])


def cores(folder, scratch):
    truths = json.loads((folder / "he_to_shg.json").read_bytes())
    rng, points = np.random.default_rng(0), SHARES * 512
    results = {"as they are": [], "turned and mirrored": []}
    for index, (name, matrix) in enumerate(truths.items()):
        scan, slide = folder / f"{name}_shg.tif", folder / f"{name}_he.tif"
        truth = points @ np.array(matrix)[:, :2].T + np.array(matrix)[:, 2]
        copy, move = turned(slide, rng.uniform(0, 360), index % 2 == 0, scratch)
        cases = zip(results.values(), (slide, copy), (points, move(points)), strict=True)
        for rows, path, moved in cases:
            fit, seconds = timed_fit(scan, path)
            start = time.perf_counter()
            theirs = miss(simple_itk(scan, path, path == copy)(moved), truth).max()
            ours = miss(fit.transform.to_scan(moved), truth).max()
            rows.append((ours, fit.confident, seconds, theirs, time.perf_counter() - start))
    for title, rows in results.items():
        errors, confident, seconds, their_errors, their_seconds = np.array(rows).T
        show(f"SHG and H&E, {title}: every point within 8 px", f"{sum(errors <= 8)} of 15", "15")
        spread = f"{np.median(errors):.1f}, {max(errors):.1f} px"
        show("  median and worst of the pairs' largest misses", spread)
        show("  confident", f"{confident.sum():.0f} of 15", "at least 12")
        show("  median time for a pair", f"{np.median(seconds):.1f} s", "a few seconds")
        within = f"{sum(their_errors <= 8)} of 15, {np.median(their_seconds):.1f} s"
        show("  SimpleITK: every point within 8 px, median time", within)
    return list(truths)


def miss(found, truth):
    return np.linalg.norm(found - truth, axis=1)


def strangers(folder, names, offsets):
    fits, seconds = zip(
        *(
            timed_fit(folder / f"{name}_shg.tif", folder / f"{names[index - offset]}_he.tif")
            for offset in offsets
            for index, name in enumerate(names)
        ),
        strict=True,
    )
    confident = sum(fit.confident for fit in fits)
    show("A slide with another core's scan: confident", f"{confident} of {len(fits)}", "0")
    show("  highest evidence (12 is needed)", f"{max(fit.evidence for fit in fits):.1f}")
    show("  median time to give up", f"{np.median(seconds):.1f} s")


def sections(folder):
    for organ, pair in SECTIONS.items():
        for title, names in (("stain to H&E", pair), ("H&E to stain", pair[::-1])):
            scan, slide = (folder / f"{name}.jpg" for name in names)
            marks = [
                np.loadtxt(folder / f"{n}.csv", delimiter=",", skiprows=1)[:, 1:] for n in names
            ]
            truth, points = (table[: min(map(len, marks))] for table in marks)
            fit, _ = timed_fit(scan, slide)
            diagonal = np.hypot(*open_slide(scan).shape)
            bent, affine = (
                np.median(miss(transform.to_scan(points), truth)) / diagonal
                for transform in (fit.transform, fit.transform.but(shifts=()))
            )
            verdict = "confident" if fit.confident else "doubtful"
            what = f"Sections, {organ}, {title} ({verdict}): median landmark error"
            show(what, f"{bent:.3%} (affine {affine:.3%})", "0.45%")


def simulated(scratch):
    errors_um, confident = [], 0
    for seed, tissue in enumerate(["Healthy", "HGS", "Endometrioid", "Clear cell"] * 2):
        specimen = simulate_specimen(tissue, seed, DEMO)
        Image.fromarray(specimen.picture).save(scratch / "simulated.tif")
        slide = open_slide(scratch / "simulated.tif")
        fit = find_alignment(PreparedScan(specimen.scan), slide, specimen.slide.pixel_um)
        points = np.argwhere(specimen.picture[::16, ::16, 1] < 200)[:, ::-1] * 16.0
        misses = miss(fit.transform.to_scan(points), specimen.slide.to_scan(points))
        errors_um.append(misses.mean() * DEMO.pixel_um)
        confident += fit.confident
    what = f"Simulated demo specimens ({confident} of 8 confident): mean error, worst specimen"
    show(what, f"{np.mean(errors_um):.0f} µm, {max(errors_um):.0f} µm", "50 µm")


def main():
    data = reference_data()
    with tempfile.TemporaryDirectory() as scratch:
        simulated(Path(scratch))
        sections(data / "section-pairs")
        names = cores(data / "shg-he-pairs", Path(scratch))
    offsets = range(1, len(names)) if "--all-strangers" in sys.argv else [1]
    strangers(data / "shg-he-pairs", names, offsets)


if __name__ == "__main__":
    main()
