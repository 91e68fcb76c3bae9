"""What the overlay finds on new patients: ``python -m benchmarks.overlay [ROW]...``.

The rows are fluid, fluid-no-weights, outlines, diagnoses, plain, plain-diagnoses, plain-strokes,
demo, nothing and fluid-nothing.
A simulated cohort trains a model, which then paints fresh simulated patients.
"""

import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import shapely

from benchmarks.measure import reference_data
from napari_octclf.features import pretrained
from napari_octclf.importing.add import import_manifest
from napari_octclf.io.scans import read_scan
from napari_octclf.methods import presets
from napari_octclf.methods.presets import AUTO
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.simulation.cohort import write_lesion_cohort
from napari_octclf.simulation.demo import make_demo
from napari_octclf.study.study import Study
from napari_octclf.workflows.external import validate_saved
from napari_octclf.workflows.train import train
from napari_octclf.workflows.validate import validate
from tests.blocks import draw, fill_blocks

PLAIN = {"side": 192, "contrast": 0.7}


def imported(folder, manifest):
    study = Study.create(folder)
    import_manifest(study, manifest)
    with study.edit("Say what is suspicious") as edit:
        for tissue in study.state.diagnoses:
            edit.say_suspicious(tissue, tissue.name != "Healthy")
    return study


def simulated(folder, ill, healthy, seed, labelling="outlines"):
    manifest = write_lesion_cohort(folder / "files", ill, healthy, seed=seed, labelling=labelling)
    return imported(folder / "study", manifest)


def plain(folder, ill, healthy, seed, labelling="outlines"):
    folder.mkdir()
    study = Study.create(folder / "study")
    fill_blocks(study, labelling, ill, healthy, seed, **PLAIN)
    return study


def show(name, validation, started, least_pixels=0):
    scans, whole = validation.scans, validation.figures().whole_scans
    found = [each.found for scan in scans for each in scan.lesions if each.pixels >= least_pixels]
    healthy = [scan for scan in scans if scan.truth == "healthy"]
    marked = np.mean([(s.called_pixels + s.withheld_pixels) / s.tissue_pixels for s in healthy])
    outlined = [scan for scan in scans if scan.lesions]
    both = sum(scan.lesion_pixels + scan.scored_pixels for scan in outlined)
    dice, false = whole.dice, whole.false_areas_per_healthy_scan
    print(
        f"{name}: {sum(found)} of {len(found)} lesions ({np.mean(found):.0%}); "
        f"Dice {dice.value:.2f} ({dice.low:.2f} to {dice.high:.2f}), "
        f"pooled {2 * sum(scan.overlap_pixels for scan in outlined) / both:.2f}; "
        f"{false.value:.2f} false areas on each of {len(healthy)} healthy scans; "
        f"{marked:.1%} of healthy tissue called or withheld; {time.perf_counter() - started:.0f} s",
        flush=True,
    )


def fresh(name, folder, make, labelling, check=False, patients=(24, 12)):
    study = make(folder / "old", *patients, 11, labelling)
    new, started = make(folder / "new", 24, 20, 12), time.perf_counter()
    show(name, validate_saved(new, train(study, AUTO)), started)
    if check:
        started = time.perf_counter()
        show(f"{name}, as validation foretold", validate(study, AUTO), started)


def fluid(folder, weights=True):
    if weights:
        pretrained.download(presets.FOR_OUTLINES)
    study = imported(folder / "study", reference_data() / "oct-fluid" / "manifest.csv")
    started = time.perf_counter()
    with patch.object(presets, "weights_present", return_value=weights):
        result = validate(study, AUTO)
    show("oct-fluid, lesions of 100 pixels or more", result, started, 100)
    show("oct-fluid, all lesions", result, started)


def demo(folder):
    with Study(make_demo(folder / "demo")) as study:
        study.cache.trim(0)
        started = time.perf_counter()
        show("The demo (simulated)", validate(study, AUTO), started)


def show_chance(name, study):
    started = time.perf_counter()
    result = validate(study, AUTO)
    show(name, result, started)
    figures = result.figures()
    print(f"AUC by region {figures.auc:.2f}, by patient {figures.per_patient.auc.value:.2f}")


def nothing(folder):
    """Outline discs of healthy tissue as tumour: a cohort with nothing to find."""
    folder.mkdir(exist_ok=True)
    study = Study.create(folder / "study")
    fill_blocks(study, "outlines", 20, 20, side=128, contrast=1)
    show_chance("Nothing to find (simulated)", study)


def fluid_nothing(folder):
    """Outline discs as fluid on half of the real patients who have none."""
    pretrained.download(presets.FOR_OUTLINES)
    source, rng = reference_data() / "oct-fluid", np.random.default_rng(0)
    rows = pd.read_csv(source / "manifest.csv", dtype=str)
    rows = rows[~rows.patient.isin(rows.dropna(subset="regions").patient)]
    rows.assign(scan=[source / each for each in rows.scan]).to_csv(folder / "m.csv", index=False)
    study = imported(folder / "study", folder / "m.csv")
    for scan in [*study.state.scans.values()]:
        if study.state.patient_of(scan).id % 2:
            tissue = PreparedScan(read_scan(study.locate(scan.source), scan.description))
            for y, x in rng.choice(np.argwhere(tissue.image_tissue()), 3):
                disc = shapely.Point(x, y).buffer(rng.uniform(6, 20))
                draw(study, scan.id, "Fluid", disc, plane="bscan", bscan=0)
    with study.edit("Say what is suspicious") as edit:
        edit.say_suspicious(edit.tissue_class("Fluid"), True)
    show_chance("Nothing to find (real B-scans)", study)


ROWS = {
    "fluid": fluid,
    "fluid-no-weights": lambda at: fluid(at, weights=False),
    "outlines": lambda at: fresh("Simulator, outlines", at, simulated, "outlines", check=True),
    "diagnoses": lambda at: fresh("Simulator, diagnoses alone", at, simulated, "diagnosis"),
    "plain": lambda at: fresh("Plain blocks, outlines", at, plain, "outlines"),
    "plain-diagnoses": lambda at: fresh("Plain blocks, diagnoses alone", at, plain, "diagnosis"),
    "plain-strokes": lambda at: fresh("Plain blocks, strokes", at, plain, "strokes", False, (8, 0)),
    "demo": demo,
    "nothing": nothing,
    "fluid-nothing": fluid_nothing,
}

if __name__ == "__main__":
    for row in sys.argv[1:] or ROWS:
        with tempfile.TemporaryDirectory() as temporary:
            ROWS[row](Path(temporary))
