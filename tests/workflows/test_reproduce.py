import json

import numpy as np
import pytest
import shapely
from scipy.ndimage import gaussian_filter
from sklearn.metrics import accuracy_score

from napari_octclf.core.errors import OctclfError
from napari_octclf.methods.presets import leading_method, recipe_named
from napari_octclf.workflows.reproduce import reproduce, variants
from napari_octclf.workflows.validate import validate
from tests.blocks import draw
from tests.textures import add_images, fill, texture


def test_splitting_within_patients_finds_what_is_not_there(study):
    """Each patient has a grain and contrast of their own, which says nothing of their label."""
    rng, images = np.random.default_rng(0), []
    for patient, grain in enumerate(np.geomspace(0.5, 4, 6)):
        contrast, deep = rng.uniform(8, 35), rng.uniform(0.5, 3)
        for _ in range(6):
            field = gaussian_filter(rng.normal(size=(48, 96)), (deep, grain))
            image = (140 + contrast * field / field.std()).clip(0, 255).astype(np.uint8)
            air = rng.integers(1, 9, (20, 96), np.uint8)
            images.append((f"P{patient}", "AB"[patient % 2], np.vstack([air, image])))
    add_images(study, images, axes="zx")
    (found,) = reproduce(study, ["bscan-texture"]).papers
    assert found.protocol == "leaving out one region at a time"
    assert max(found.held_out.value, found.masked.value) <= 0.55
    assert found.as_published.value == found.split.value > found.masked.value + 0.2


def test_masking_flatters_small_lesions_and_locked_patients_are_not_read(study, octclf):
    for number in range(9):
        image = texture("Healthy", number, (96, 96))
        image[40:56, 40:56] = texture("Tumour", [1, number])[:16, :16]
        (scan_id,) = add_images(study, [(f"P{number}", None, image)])
        draw(study, scan_id, "Tumour", shapely.box(39.5, 39.5, 55.5, 55.5))
        draw(study, scan_id, "Healthy", shapely.box(9.5, 9.5, 25.5, 25.5))
    with study.edit("Lock") as edit:
        edit.put(study.state.patient_of(study.state.scans[scan_id]).but(locked=True))
    study.locate(study.state.scans[scan_id].source).write_bytes(b"must not be read")
    asked = ("--paper", "multilayer", "--paper", "scattering", "--json")
    result = json.loads(octclf("reproduce", study.folder, *asked).out)
    multilayer, scattering = result["papers"]
    ours = validate(study, recipe_named("ctsw"), store=False).scores
    assert len(ours) == 16
    right = accuracy_score([each.label for each in ours], [each.predicted for each in ours])
    assert multilayer["held_out"]["value"] == right == 0.5
    assert multilayer["masked"]["value"] > 0.9
    assert multilayer["as_published"]["value"] >= multilayer["split"]["value"]
    assert (scattering["as_published"], "needs depth" in scattering["not_run"]) == (None, True)
    assert "flattered" in result["warning"]
    assert not list(study.folder.rglob("*.octclf"))
    assert not study.results.entries("validation")


def test_a_study_with_nothing_to_repeat_and_an_unknown_paper_are_refused(study):
    with pytest.raises(OctclfError, match=r"No paper can be repeated.*no labelled regions"):
        reproduce(study)
    with pytest.raises(OctclfError, match="Choose among: multilayer"):
        reproduce(study, ["nature"])


def test_a_sweep_validates_each_combination(study, octclf):
    grid = [each.methods[0].classifier for each in variants(preset("textons-3d"))]
    assert len({(each.textons, each.neighbours) for each in grid}) == 9
    assert [each.methods[0].backbones for each in variants(preset("vgg"))] == [["vgg16"], []]
    fill(study, patients=3)
    asked = ("sweep", study.folder, "--method", "haralick-2d", "--json", "--vary")
    result = json.loads(octclf(*asked, "classifier.only=SD,contrast 1 px 0°").out)
    best, other = result["methods"]
    assert (best["method"], best["auc"]["value"]) == ("only contrast 1 px 0°", 1)
    assert other["auc"]["value"] < 0.9


def preset(name):
    return leading_method(recipe_named(name))
