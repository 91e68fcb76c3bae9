"""The default model gives the same simulated tissue the same calls, or says why it gives none."""

from dataclasses import replace

import numpy as np
import pytest
import shapely

from benchmarks.invariance import CHANGES, SAME_SPECKLE, calls_on, outcome, trained_model
from benchmarks.phantoms import exported, mean_signal, speckled_db, tilted
from napari_octclf.core.errors import MissingInfoError
from napari_octclf.core.scan import Plane
from napari_octclf.methods.model import load_model, save_model
from napari_octclf.methods.prediction import NO_CALL, predict
from napari_octclf.methods.presets import AUTO
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.simulation.cohort import CohortDesign, enrol
from napari_octclf.simulation.scanning import INSTRUMENTS
from napari_octclf.study.records import Region
from napari_octclf.workflows.train import train
from tests.textures import add_images, prepared, small

SCANNER = replace(INSTRUMENTS["bench"], shape=(160, 160, 96))
COHORT = CohortDesign({"Healthy": 3}, SCANNER, lesions={"Clear cell": 5})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("invariance")
    save_model(trained_model(folder, COHORT), folder / "m.octclf")
    return load_model(folder / "m.octclf")


@pytest.fixture(scope="module")
def specimen():
    return enrol(replace(COHORT, lesions={"Clear cell": 1}), seed=77)[-1].specimen


@pytest.fixture(scope="module")
def plain(model, specimen):
    calls = calls_on(model, specimen.scan)
    assert np.mean((calls[specimen.truth > 1] > 1) & (calls[specimen.truth > 1] != NO_CALL)) > 0.3
    return calls


@pytest.mark.parametrize("name", SAME_SPECKLE)
def test_the_same_tissue_keeps_its_calls(model, specimen, plain, name):
    unchanged, withheld, _, _ = outcome(model, [specimen], [plain], CHANGES[name])
    assert unchanged >= 0.98
    assert withheld < 0.01


@pytest.mark.parametrize("name", ["Scanned tilted by 10°", "Scanned under a coverslip"])
def test_new_speckle_changes_few_calls(model, specimen, plain, name):
    unchanged, withheld, _, _ = outcome(model, [specimen], [plain], CHANGES[name])
    assert unchanged > 0.95
    assert withheld < 0.02


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("One average for four", "fewer B-scans are averaged"),
        ("Sixteen averages", "more B-scans are averaged"),
        ("10 dB more noise", "dB higher"),
        ("A beam twice as wide", "coarser grain"),
        ("A tighter focus", "focus or roll-off"),
        ("4-bit", "fewer grey levels"),
    ],
)
def test_another_acquisition_is_withheld_with_its_reason(model, specimen, name, words):
    prediction = predict(model, PreparedScan(CHANGES[name](specimen)[0]))
    assert words in prediction.not_judged
    assert set(np.unique(prediction.calls)) == {0, NO_CALL}


def test_no_scale_is_guessed_for_a_scan_whose_noise_is_unlike_the_models(model, specimen):
    scan = specimen.rescan(averages=2).scan
    scan = replace(scan, description=scan.description.but(scale=None, db_range=None))
    with pytest.raises(MissingInfoError, match="intensity scale"):
        predict(model, PreparedScan(scan))


def bscan_with_a_cyst(seed):
    signal = mean_signal(tilted(1, 160, top=20, rise=8), 160, 3.0)
    signal[:, 50:110, 45:80] /= 30
    return exported(speckled_db(signal, seed))[0].T


@pytest.mark.parametrize("recipe", [AUTO, small(window_px=16)], ids=["pixels", "windows"])
def test_a_bscan_stored_upside_down_teaches_and_is_painted_on_its_own_pixels(study, recipe):
    images = [(f"P{seed}", None, bscan_with_a_cyst(seed)[::-1]) for seed in range(4)]
    scan_ids = add_images(study, images, axes="zx")
    boxes = {"Healthy": (0, 60, 45, 125), "Cyst": (50, 80, 109, 114)}
    with study.edit("Label") as edit:
        for name, box in boxes.items():
            where = {"outline": shapely.box(*box), "plane": Plane.BSCAN, "bscan": 0}
            for scan_id in scan_ids:
                edit.put(Region(class_id=edit.tissue_class(name).id, scan_id=scan_id, **where))
    model, new = train(study, recipe), bscan_with_a_cyst(9)
    upright, stored = (predict(model, prepared(each, axes="zx")) for each in (new, new[::-1]))
    np.testing.assert_array_equal(stored.calls[::-1], upright.calls)
    cyst = 1 + [info.name for info in model.classes].index("Cyst")
    assert np.mean(upright.calls[53:72, 58:102] == cyst) > 0.9
    assert np.mean(upright.calls[40:90, :35] == cyst) < 0.1
