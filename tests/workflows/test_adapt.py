import json

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from napari_octclf.core.errors import OctclfError
from napari_octclf.evaluation.calling import subtype_of
from napari_octclf.methods import unet_fitting
from napari_octclf.methods.model import load_model, save_model
from napari_octclf.methods.prediction import predict
from napari_octclf.methods.presets import recipe_named, with_settings
from napari_octclf.workflows.external import ADAPTED, SAVED, adapt
from napari_octclf.workflows.plan import Plan
from napari_octclf.workflows.train import train
from napari_octclf.workflows.validate import validate
from tests.blocks import names
from tests.textures import add_images, prepared, small

# The second site's blur makes its healthy tissue look like the first site's tumours.
GRAINS = {"A": {"Healthy": 0.7, "Tumour": 1.4}, "B": {"Healthy": 1.4, "Tumour": 2.8}}


def picture(grain, *seed):
    field = gaussian_filter(np.random.default_rng(seed).normal(size=(64, 64)), grain)
    return (140 + 25 * field / field.std()).clip(0, 255).astype(np.uint8)


def add_site(study, site, each, grains=None):
    images = [
        (f"{site}-{kind}-{n}", kind, picture(grain, ord(site), k, n))
        for k, (kind, grain) in enumerate((grains or GRAINS[site]).items())
        for n in range(each)
    ]
    ids = add_images(study, images)
    with study.edit("Sites") as edit:
        for id_ in ids:
            edit.put(study.state.specimens[study.state.scans[id_].specimen_id].but(site=site))
        for tissue in study.state.diagnoses:
            edit.say_suspicious(tissue, tissue.name != "Healthy")


def test_leaving_out_a_site_reports_the_drop_from_leaving_out_patients(study):
    add_site(study, "A", 4)
    add_site(study, "B", 4, {"Healthy": 1.4, "Tumour": 0.7})
    add_site(study, "C", 4, GRAINS["A"])
    by_site, usual = validate(study, small(), Plan(leave_out="site")), validate(study, small())
    drop = by_site.drop["AUC"]
    assert (drop.patients.value, drop.places.value) == (usual.figures().auc, by_site.figures().auc)
    assert drop.change.value == pytest.approx(drop.places.value - drop.patients.value)
    assert drop.change.value < 0
    assert "to an unseen site" in by_site.notes[0]
    assert not usual.drop


def test_a_few_specimens_mend_a_model_that_fails_at_a_new_site(study, octclf, tmp_path):
    add_site(study, "A", 4)
    save_model(train(study, small()), saved := tmp_path / "a.octclf")
    with pytest.raises(OctclfError, match="every patient"):
        adapt(study, load_model(saved))
    add_site(study, "B", 3)
    out = tmp_path / "b.octclf"
    result = json.loads(octclf("adapt", saved, study.folder, "--out", out, "--json").out)
    right = {each["method"]: each["balanced_accuracy"]["value"] for each in result["methods"]}
    assert (right[SAVED], right[ADAPTED], result["n_patients"]) == (0.5, 1, 6)
    model = load_model(out)
    assert all(model.has_seen(scan.identity) for scan in study.state.scans.values())
    for kind, grain in GRAINS["B"].items():
        assert (names(predict(model, prepared(picture(grain, 99)))) == kind).mean() > 0.9


def test_adapting_to_meaningless_labels_finds_nothing(study):
    add_site(study, "A", 3)
    model = train(study, small())
    add_site(study, "B", 10, {"Healthy": 1.4, "Tumour": 1.4})
    found = {each.method: each for each in adapt(study, model).comparison.methods}
    assert found[ADAPTED].auc.low < 0.5


def test_the_pixel_method_adapts_without_every_subtype_and_keeps_them(study):
    add_site(study, "A", 3, {"Healthy": 0.7, "Tumour": 1.4, "Other": (0.5, 4)})
    model = train(study, with_settings(recipe_named("pixels"), {"classifier.pixels": 3000}))
    add_site(study, "B", 1)
    with pytest.raises(OctclfError, match="needs 2 new patients with Healthy, and the study has 1"):
        adapt(study, model)
    add_site(study, "C", 2, GRAINS["B"])
    adapted = adapt(study, model).model
    assert adapted.classes == model.classes
    for kind, grain in GRAINS["B"].items():
        assert (names(predict(adapted, prepared(picture(grain, 99)))) == kind).mean() > 0.8


def test_adapted_unets_keep_their_threshold_and_their_subtypes(study, monkeypatch):
    monkeypatch.setattr(unet_fitting, "_LEAST_CELLS", 0)
    monkeypatch.setattr(unet_fitting, "_STEPS", (40, 40))
    grains = {"Healthy": 0.7, "Tumour": 4, "Other": 1.6}
    add_site(study, "A", 4, grains)
    model = train(study, with_settings(recipe_named("pixels"), {"classifier.pixels": 3000}))
    add_site(study, "B", 2, {"Healthy": 0.7, "Tumour": 4})
    adapted = adapt(study, model, Plan(protocol="two-thirds", repeats=1)).model
    assert adapted.ensemble.rule.but(costs=()) == model.ensemble.rule.but(costs=())
    for kind in ("Tumour", "Other"):
        found = predict(adapted, prepared(picture(grains[kind], 99)))
        named = subtype_of(found.probabilities.sum(axis=(1, 2)), found.suspicious)
        assert adapted.classes[named].name == kind
