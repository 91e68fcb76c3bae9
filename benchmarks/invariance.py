"""Whether the same simulated tissue gets the same calls: python -m benchmarks.invariance

A default model learns from one instrument. New patients are then painted as scanned, and after each
change. A call is wrong if it differs from the plain scan's and from the truth about disease. A scan
that is refused counts as withheld.
"""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import napari_octclf as octclf
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.scan import ScanDescription
from napari_octclf.io.scans import read_scan
from napari_octclf.methods.prediction import NO_CALL, predict
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.simulation.anatomy import CLEAR_CELL
from napari_octclf.simulation.cohort import enrol, lesion_cohort, write_cohort
from napari_octclf.simulation.scanning import DB_RANGE
from napari_octclf.simulation.specimens import simulate_specimen

CODES_PER_DB = 255 / (DB_RANGE[1] - DB_RANGE[0])
WHOLE = np.s_[:, :]


def stripe_ratio(prepared):
    """Return how much more the first channel's row means step than its column means do."""
    tissue = prepared.tissue()
    first = np.ma.array(prepared.multilayer()[..., 0], mask=~tissue)[:, tissue.mean(axis=0) > 0.5]
    rows, columns = (np.abs(np.ma.diff(first.mean(axis=axis))).mean() for axis in (1, 0))
    return float(rows / columns)


def air(values, width, depth):
    """Return more of each B-scan's own noise."""
    samples = values[..., :3].reshape(len(values), -1)
    return samples[:, np.random.default_rng(0).integers(samples.shape[1], size=(width, depth))]


def edited(change, here=WHOLE, there=WHOLE, **described):
    """A change to the file. The plain scan's box ``here`` lies at ``there`` afterwards."""

    def make(specimen):
        scan = specimen.scan
        values = change(np.array(scan.data), specimen)
        return (
            replace(scan, data=values, description=scan.description.but(**described)),
            here,
            there,
        )

    return make


def lifted(where, codes):
    """A glint in some A-lines, which themselves are not compared."""

    def make(specimen):
        values, sound = np.array(specimen.scan.data), np.ones(specimen.truth.shape, bool)
        values[where], sound[where] = (values[where] + np.float32(codes)).clip(0, 255), False
        return replace(specimen.scan, data=values), sound, sound

    return make


def rescanned(tilt_deg=0, coverslip=False, **settings):
    """The same block scanned again, with new speckle."""

    def make(specimen):
        scanner = replace(specimen.scanner, **settings)
        scan = specimen.rescan(scanner, tilt_deg=tilt_deg, coverslip=coverslip).scan
        sides = zip(specimen.truth.shape, scan.shape, strict=False)
        nearest = [((np.arange(old) + 0.5) * new / old).astype(int) for old, new in sides]
        return scan, WHOLE, np.ix_(*nearest)

    return make


def finer_in_depth(specimen):
    rows, columns, depth = specimen.scanner.shape
    step_um = specimen.scanner.depth_step_um * 3 / 4
    return rescanned(depth_step_um=step_um, shape=(rows, columns, depth * 4 // 3))(specimen)


def without_paraffin(change):
    """The middle of the changed scan, where tissue fills the field."""

    def make(specimen):
        scan, _, _ = change(specimen)
        middle = tuple(slice(side // 5, -side // 5) for side in scan.shape[:2])
        return replace(scan, data=scan.data[middle]), middle, WHOLE

    return make


def half_cancer(specimen):
    """A tumour takes the right half. What lies 0.3 mm clear of it is compared."""
    own, half = specimen.anatomy, specimen.truth.shape[1] // 2
    other = simulate_specimen(CLEAR_CELL, specimen.seed, specimen.scanner).anatomy
    joined = {
        name: np.hstack([getattr(own, name)[:, :half], getattr(other, name)[:, half:]])
        for name in ("truth", "pattern", "fields")
    }
    left = np.s_[:, : half - round(300 / own.pixel_um)]
    return replace(specimen, anatomy=replace(own, **joined)).scan, left, left


def dropped_through_a_lesion(specimen):
    y = int(np.argmax((specimen.truth > 1).sum(axis=1))) or 70
    values = np.array(specimen.scan.data)
    values[y : y + 2] = 0
    return replace(specimen.scan, data=values), WHOLE, WHOLE


def moved(values, _):
    """Each B-scan lies up to ten samples lower."""
    result = air(values, values.shape[1], values.shape[2] + 10)
    for y, drop in enumerate(np.random.default_rng(0).integers(11, size=len(values))):
        result[y, :, drop : drop + values.shape[2]] = values[y]
    return result


def brightened(values, where, db):
    return (values + where * db * CODES_PER_DB).round().clip(0, 255).astype(np.uint8)


def at_surface(specimen, first, last):
    below = np.arange(specimen.scan.shape[2]) - np.rint(specimen.surface)[..., None]
    return (below >= first) & (below <= last)


def more_paraffin(values, _):
    return np.concatenate([values, *[values[:, :-9:-1], values[:, -8:]] * 12], axis=1)


def stepped(values, _):
    return brightened(values, np.random.default_rng(0).normal(size=(len(values), 1, 1)), 2)


def sheared(values, specimen):
    """The same A-lines on a slope of 10°."""
    spacing, (_, width, depth) = specimen.scan.spacing, values.shape
    drops = np.rint(np.arange(width) * np.tan(np.radians(10)) * spacing.x / spacing.z).astype(int)
    result = air(values, width, depth + drops[-1])
    for x, drop in enumerate(drops):
        result[:, x, drop : drop + depth] = values[:, x]
    return result


UNSCALED = {"scale": None, "db_range": None}
SAME_SPECKLE = {
    "240 more samples of air": edited(lambda v, _: np.dstack([air(v, v.shape[1], 240), v])),
    "Black padding above and below": edited(lambda v, _: np.pad(v, ((0, 0), (0, 0), (80, 80)))),
    "An empty margin": edited(
        lambda v, _: np.hstack([air(v, 150, v.shape[2]), v]), there=np.s_[:, 150:]
    ),
    "More paraffin": edited(more_paraffin, there=np.s_[:, :-192]),
    "Cropped": edited(lambda v, _: v[21:, :-61], here=np.s_[21:, :-61]),
    "A glint": lifted(np.s_[70:76, 70:76], 255),
    "A saturated stripe 4 A-lines wide": lifted(np.s_[:, 80:84], 255),
    "A saturated stripe 12 wide": lifted(np.s_[:, 80:92], 255),
    "A stripe 8 wide and 30 dB brighter": lifted(np.s_[:, 80:88], 30 * CODES_PER_DB),
    "Half of the field cancer": half_cancer,
    "Two B-scans dropped through a lesion": dropped_through_a_lesion,
    "Motion between B-scans": edited(moved),
    "Gain steps of 2 dB": edited(stepped),
    "15 dB more glare": edited(lambda v, s: brightened(v, at_surface(s, 0, 1), 15)),
    "A coverslip on the tissue": edited(lambda v, s: np.where(at_surface(s, -2, -1), 240, v)),
    "Tilted by 10°": edited(sheared),
    "Upside down": edited(lambda v, _: v[..., ::-1]),
    "6 dB more gain": edited(lambda v, _: v, db_range=(DB_RANGE[0] + 6, DB_RANGE[1] + 6)),
    "Unscaled 16-bit": edited(lambda v, _: v * np.uint16(200) + np.uint16(999), **UNSCALED),
}
OTHER_ACQUISITIONS = {
    "4-bit": edited(lambda v, _: v // 16 * 17),
    "Saturated at 30 dB": edited(lambda v, _: v.clip(0, round((30 - DB_RANGE[0]) * CODES_PER_DB))),
    "Scanned again": rescanned(),
    "Scanned tilted by 10°": rescanned(tilt_deg=10),
    "Scanned under a coverslip": rescanned(coverslip=True),
    "One average for four": rescanned(averages=1),
    "Two averages": rescanned(averages=2),
    "Sixteen averages": rescanned(averages=16),
    "3 dB more noise": rescanned(noise_db=3),
    "10 dB more noise": rescanned(noise_db=10),
    "6 dB less light": lambda specimen: (specimen.acquire(1, gain_db=-6), WHOLE, WHOLE),
    "Pixels of 14 µm for 20": rescanned(pixel_um=14),
    "Pixels of 24 µm": rescanned(pixel_um=24),
    "Pixels of 30 µm": rescanned(pixel_um=30),
    "Depth steps of 7.5 µm for 10": finer_in_depth,
    "A beam twice as wide": rescanned(beam_um=40, coherence_um=26),
}
OPTICS = {
    "Focus 350 µm deeper": rescanned(focus_um=500),
    "A tighter focus": rescanned(focus_um=400, rayleigh_um=200),
    "Roll-off of 8 dB/mm for 2.5": rescanned(roll_off_db_per_mm=8),
    "Roll-off of 25 dB/mm": rescanned(roll_off_db_per_mm=25),
}
CHANGES = SAME_SPECKLE | OTHER_ACQUISITIONS | OPTICS
for name in ("Scanned again", *OPTICS):
    CHANGES[f"{name}, no paraffin in view"] = without_paraffin(CHANGES[name])


def trained_model(folder, cohort):
    manifest = write_cohort(folder / "cohort", cohort, 0)
    octclf.import_manifest(folder / "study", manifest)
    with octclf.open_study(folder / "study") as study:
        study.mark_suspicious(*cohort.lesions)
        return octclf.train(study, "auto").model


def calls_on(model, scan):
    try:
        return predict(model, PreparedScan(scan)).calls
    except OctclfError:
        return np.full(scan.shape[:2], NO_CALL)


def outcome(model, specimens, plain_calls, change):
    """Return the shares of calls unchanged, withheld and wrong, and of lesion calls unchanged."""
    diseased = np.zeros(256, bool)
    diseased[1 : len(model.classes) + 1] = [info.suspicious for info in model.classes]
    rows = []
    for specimen, plain in zip(specimens, plain_calls, strict=True):
        scan, here, there = change(specimen)
        both = np.stack([plain[here], calls_on(model, scan)[there], specimen.truth[here]])
        rows.append(both[:, both[0] > 0])
    before, after, truth = np.hstack(rows)
    same, withheld = before == after, (after == NO_CALL) & (before != NO_CALL)
    wrong = ~same & ~withheld & (after > 0) & (diseased[after] != (truth > 1))
    return same.mean(), withheld.mean(), wrong.mean(), same[diseased[before]].mean()


def main():
    with tempfile.TemporaryDirectory() as folder:
        model = trained_model(Path(folder), lesion_cohort(12, 6))
    specimens = [patient.specimen for patient in enrol(lesion_cohort(3, 1), seed=77)]
    plain = [calls_on(model, specimen.scan) for specimen in specimens]
    print(
        "| Change | Unchanged | Withheld | Wrong | Lesion calls unchanged |\n" + "| --- " * 5 + "|"
    )
    for name, change in CHANGES.items():
        shares = outcome(model, specimens, plain, change)
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)
    if folder := os.environ.get("OCTCLF_REFERENCE_DATA"):
        finger = PreparedScan(
            read_scan(Path(folder, "volumes/finger"), ScanDescription(axes="yzx"))
        )
        before, after = stripe_ratio(finger.literally()), stripe_ratio(finger)
        print(f"Stripe ratio of the real finger: {before:.1f} literally, {after:.1f} corrected")


if __name__ == "__main__":
    main()
