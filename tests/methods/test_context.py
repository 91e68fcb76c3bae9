"""Pretrained features of outlined B-scans, and borders that follow the picture's edges."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from scipy import ndimage
from scipy.special import expit

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.geometry import BrushStroke, Corrections
from napari_octclf.core.picture import Picture
from napari_octclf.core.progress import SILENT
from napari_octclf.core.scan import ScanKind
from napari_octclf.features import context, pretrained
from napari_octclf.features.context import PATCH_CELLS, context_of
from napari_octclf.features.embedding import dino_blocks
from napari_octclf.methods import context_network, presets, unet_fitting
from napari_octclf.methods.bscan_band import judged_band
from napari_octclf.methods.context_network import Glimpses, context_scores, fit_context
from napari_octclf.methods.edges import along_edges
from napari_octclf.methods.feature_maps import describe_scan
from napari_octclf.methods.model import load_model, save_model
from napari_octclf.methods.pipeline import Pipeline
from napari_octclf.methods.prediction import predict
from napari_octclf.methods.presets import AUTO, recipe_named, with_settings
from napari_octclf.methods.profile import ScanProfile
from napari_octclf.methods.unet_painting import unets_of
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.workflows.cohort import plan_cohort
from napari_octclf.workflows.train import train
from tests.blocks import draw, fill_blocks, inside, names
from tests.features.real_weights import bare_computer, real_weights
from tests.textures import add_images, prepared

SHAPE, ON_BSCAN = (112, 168), {"plane": "bscan", "bscan": 0}


def dice(called, truth):
    return 2 * (called & truth).sum() / (called.sum() + truth.sum())


def bscan(seed, count):
    """Simulated: air, a bright band with dark pockets in it, and noise below."""
    rng = np.random.default_rng(seed)
    places = rng.permutation([30, 84, 138])[:count]
    pockets = [shapely.Point(x, rng.uniform(48, 62)).buffer(rng.uniform(7, 12)) for x in places]
    picture = np.full(SHAPE, 30.0)
    picture[24:88] = 150
    picture[inside(pockets, SHAPE)] = 50
    return rng.normal(picture, 12).clip(0, 255).astype(np.uint8), pockets


def fill_bscans(study):
    for number in range(8):
        picture, pockets = bscan(number, 2 * (number < 6))
        (scan_id,) = add_images(study, [(f"P{number}", None, picture)], axes="zx")
        draw(study, scan_id, "Healthy", shapely.box(1, 24, 166, 87), **ON_BSCAN)
        for pocket in pockets:
            draw(study, scan_id, "Tumour", pocket, **ON_BSCAN)


def test_the_air_just_outside_a_tight_outline_is_not_taken_for_a_dark_lesion(study):
    fill_bscans(study)
    picture, pockets = bscan(99, 3)
    called = names(predict(train(study, AUTO), prepared(picture, axes="zx"))) == "Tumour"
    assert not called[:30].any()
    assert not called[82:].any()
    assert dice(called, inside(pockets, SHAPE)) > 0.9


def on_bscans(preset, window):
    profile = ScanProfile(kind=ScanKind.BSCAN, literal=False)
    return Pipeline(method=recipe_named(preset).methods[0], profile=profile, window=window)


@pytest.mark.parametrize("preset", ["ctsw", "haralick-2d"])
def test_windows_judge_a_pocket_beneath_a_dim_roof_but_not_the_air_in_a_pit(preset):
    picture = np.full((200, 800), 30.0)
    picture[40:140], picture[40:60, 100:330], picture[60:110, 100:330] = 150, 100, 30
    picture[110:140, 100:330], picture[40:80, 500:580] = 220, 30
    scan = prepared(np.random.default_rng(0).normal(picture, 6).astype(np.uint8), axes="zx")
    assert not scan.image_tissue()[80:100, 130:160].any()
    judged = describe_scan(pipeline := on_bscans(preset, (64, 64)), scan).tissue
    assert judged[44:136, 100:330].all()
    assert not judged[:70, 515:565].any()
    format_1 = pipeline.but(profile=pipeline.profile.but(literal=True))
    assert (describe_scan(format_1, scan).tissue == scan.literally().image_tissue()).all()


def test_tissue_over_a_pocket_and_a_pocket_without_a_floor_are_judged_unless_erased():
    """A dim layer lies over the left pocket, whose floor is brighter. The right one has none."""
    picture = np.full((200, 800), 30.0)
    picture[40:140], picture[40:75, 100:330], picture[75:110, 100:330] = 150, 85, 30
    picture[110:140, 100:330], picture[70:140, 480:700] = 220, 30
    scan = prepared(np.random.default_rng(0).normal(picture, 6).astype(np.uint8), axes="zx")
    viewed = on_bscans("pixels", (2, 2)).open(scan)
    found = scan.image_tissue().copy()
    found[:108, 100:330] = False
    assert not found[100:135, 520:660].any()
    band = judged_band(viewed, found)
    assert band[42:138].all()
    assert not band[:30].any()
    assert not band[155:].any()
    stroke = BrushStroke(points=((200, 60),), radius=15, tissue=False)
    erased = PreparedScan(scan.scan, Corrections(strokes=(stroke,)))
    assert not judged_band(replace(viewed, prepared=erased), found)[52:68, 192:208].any()


def test_a_model_that_cannot_use_the_pretrained_network_does_not_need_it(study, monkeypatch):
    real_weights("dinov2-small")
    monkeypatch.setattr(presets, "weights_present", pretrained.weights_present)
    fill_bscans(study)
    assert plan_cohort(study, study.state, AUTO).pipelines[0].method.backbones
    assert train(study, AUTO).recipe.backbones == []


def test_the_pretrained_network_is_refused_on_volumes(study):
    fill_blocks(study, "outlines", ill=1, healthy=1, side=48)
    recipe = with_settings(recipe_named("pixels"), {"extractor.backbone": "dinov2-small"})
    with pytest.raises(OctclfError, match="only of single pictures"):
        train(study, recipe)


def test_outlined_bscans_are_also_read_by_the_pretrained_network(study, tmp_path, monkeypatch):
    real_weights("dinov2-small")
    monkeypatch.setattr(presets, "weights_present", pretrained.weights_present)
    monkeypatch.setattr(unet_fitting, "_LEAST_CELLS", 0)
    monkeypatch.setattr(unet_fitting, "_STEPS", (20, 20))
    monkeypatch.setattr(context_network, "_STEPS", 150)
    fill_bscans(study)
    save_model(train(study, AUTO), tmp_path / "model.octclf")
    model, (picture, pockets) = load_model(tmp_path / "model.octclf"), bscan(99, 3)
    (member,) = model.ensemble.members
    called = names(predict(model, prepared(picture, axes="zx"))) == "Tumour"
    assert dice(called, inside(pockets, SHAPE)) > 0.85
    assert "Tumour" not in names(predict(model, prepared(bscan(98, 0)[0], axes="zx")))
    cropped = names(predict(model, prepared(picture[5:, 9:], axes="zx"))) == "Tumour"
    assert dice(cropped, called[5:, 9:]) > 0.9

    features = describe_scan(member.pipeline, prepared(picture, axes="zx"))
    alone = context_scores(unets_of(member.weights), features.context, features.shape) > 0
    assert dice(alone & features.asked, features.at_centres(inside(pockets, SHAPE))) > 0.75

    bare_computer(tmp_path, monkeypatch)
    with pytest.raises(OctclfError, match="DINOv2"):
        predict(model, prepared(picture, axes="zx"))
    assert not plan_cohort(study, study.state, AUTO).pipelines[0].method.backbones


def test_each_tile_gives_its_own_patches_as_the_network_sees_them(monkeypatch):
    real_weights("dinov2-small")
    monkeypatch.setattr(context, "_TILE", 6)
    picture = bscan(0, 3)[0][:56, :, None]
    found = context_of(Picture(picture, np.ones((56, 168), bool)), (2, 2))
    assert found.shape == (4, 12, 768)
    for seen, own, kept in [
        (np.s_[:126], np.s_[:6], np.s_[:6]),
        (np.s_[42:], np.s_[3:], np.s_[6:]),
    ]:
        tokens = dino_blocks(picture[None, :, seen].astype(np.float32), 8)[-1][0, 1:]
        np.testing.assert_allclose(
            found[:, kept, 384:], tokens.reshape(4, 9, -1)[:, own], atol=0.05
        )


def test_the_network_learns_where_in_a_patch_the_lesion_lies():
    """Each patch's features are a noisy code of how many of its columns are ill."""
    rng, shape = np.random.default_rng(0), (20 * PATCH_CELLS, 20 * PATCH_CELLS - 3)
    codes = rng.normal(size=(PATCH_CELLS + 1, 40))

    def scan():
        widths = rng.integers(0, PATCH_CELLS + 1, (20, 20)) * (rng.random((20, 20)) < 0.3)
        ill = np.arange(PATCH_CELLS) < widths[..., None]
        features = codes[widths] + rng.normal(0, 0.3, (20, 20, 40))
        return features, ill.reshape(20, -1).repeat(PATCH_CELLS, axis=0)[:, : shape[1]]

    taught = [Glimpses.of(*scan(), np.ones(shape, bool), 300) for _ in range(2)]
    assert [len(each.ill) for each in taught] == [300, 300]
    features, ill = scan()
    scores = context_scores([fit_context(taught, rng, SILENT, {})], features, shape)
    assert dice(scores > 0, ill) > 0.9


@pytest.mark.parametrize("contrast", [-80, 80])
def test_a_blurred_verdict_takes_the_shape_of_what_is_in_the_picture(contrast):
    truth = np.zeros((60, 60), bool)
    truth[20:40, 22:28] = truth[20:40, 31:37] = True
    grey = np.random.default_rng(0).normal(120 + contrast * truth, 8)
    suspicion = expit(14 * ndimage.gaussian_filter(1.0 * truth, 3) - 5)
    before, judged = np.array([1 - suspicion, suspicion]), np.ones_like(truth)
    after = along_edges(before, grey, judged)
    assert dice(suspicion > 0.5, truth) < 0.85 < 0.9 < dice(after[1] > 0.5, truth)
    assert after[1, 30, 29] < suspicion[30, 29] - 0.1
    np.testing.assert_allclose(along_edges(before, 0 * grey + 90, judged), before, atol=1e-3)


def test_the_pictures_edges_alone_raise_no_suspicion_even_at_the_tissues_rim():
    grey, judged = np.random.default_rng(0).uniform(0, 255, (40, 40)), np.ones((40, 40), bool)
    judged[:15] = False
    before = np.array([0.9, 0.1])[:, None, None] * judged
    np.testing.assert_allclose(along_edges(before, grey, judged)[1, judged], 0.1, atol=1e-3)
