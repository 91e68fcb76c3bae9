"""The pixel method, on simulated blocks whose lesions are known."""

from itertools import pairwise

import numpy as np
import pytest
import shapely

from napari_octclf.core.errors import OctclfError
from napari_octclf.methods import unet_fitting, unet_search
from napari_octclf.methods.model import load_model, save_model
from napari_octclf.methods.prediction import NO_CALL, predict
from napari_octclf.methods.presets import AUTO, recipe_named
from napari_octclf.methods.unet_painting import unets_of
from napari_octclf.simulation.demo import make_demo
from napari_octclf.study.study import Study
from napari_octclf.workflows.areas import adopt_area, rank_areas
from napari_octclf.workflows.live import LiveLearner, doubt
from napari_octclf.workflows.plan import Plan
from napari_octclf.workflows.predict import predict_scan, predict_study
from napari_octclf.workflows.train import train
from napari_octclf.workflows.validate import validate
from tests.blocks import DESCRIBED, block, draw, fill_blocks, inside, measure, names, opened
from tests.textures import add_images, prepared, small, texture


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with Study.create(tmp_path_factory.mktemp("blocks") / "study") as study:
        fill_blocks(study, "outlines")
        return train(study, AUTO)


def painter(model):
    return lambda volume: names(predict(model, opened(volume)))


def test_new_patients_lesions_are_outlined_and_healthy_scans_stay_clear(model, tmp_path):
    save_model(model, tmp_path / "model.octclf")
    saved = load_model(tmp_path / "model.octclf")
    found, dice, false = measure(painter(saved))
    assert (found, false) == (1, 0)
    assert dice > 0.88
    assert saved.key == model.key != model.with_threshold(0.123).key
    assert rank_areas(predict(saved, opened(block(5, 0)[0]))) == []


@pytest.mark.parametrize(("labelling", "least_dice"), [("diagnosis", 0.75), ("strokes", 0.8)])
def test_weaker_labels_teach_where_lesions_are(study, labelling, least_dice):
    fill_blocks(study, labelling, ill=8, healthy=4 * (labelling == "diagnosis"))
    found, dice, false = measure(painter(train(study, AUTO)))
    assert found >= 0.9
    assert dice > least_dice
    assert false <= 0.5


def test_a_search_by_unets_finds_lesions_from_diagnoses(study, monkeypatch):
    """These lesions are plain enough for a short search, which a real study would not need."""
    monkeypatch.setattr(unet_search, "_told_apart", lambda *_: 0.5)
    monkeypatch.setattr(unet_search, "_STEPS", 100)
    monkeypatch.setattr(unet_fitting, "_STEPS", (120, 120))
    monkeypatch.setattr(unet_fitting, "_LEAST_CELLS", 0)
    fill_blocks(study, "diagnosis", ill=6, healthy=4, side=144)
    model = train(study, AUTO)
    assert unets_of(model.ensemble.members[0].weights)
    found, dice, false = measure(painter(model), patients=4, side=144)
    assert found > 0.8
    assert dice > 0.6
    assert false <= 0.5


def test_a_search_that_tells_specimens_apart_worse_is_dropped(study, monkeypatch):
    monkeypatch.setattr(unet_search, "_WELL_APART", 1)
    monkeypatch.setattr(unet_search, "_STEPS", 1)
    monkeypatch.setattr(unet_fitting, "_LEAST_CELLS", 0)
    fill_blocks(study, "diagnosis", ill=6, healthy=4)
    model = train(study, AUTO)
    assert not unets_of(model.ensemble.members[0].weights)
    assert measure(painter(model), patients=2)[0] == 1


def test_a_call_does_not_depend_on_what_else_is_in_the_field(model):
    volume, _ = block(7, 3, side=160)
    whole = predict(model, opened(volume)).calls
    cropped = predict(model, opened(np.ascontiguousarray(volume[11:140, 25:]))).calls
    assert (cropped == whole[11:140, 25:]).mean() > 0.98
    assert (whole == 2).any()


def test_foreign_tissue_gets_no_call_and_a_scan_of_it_is_not_judged(model):
    volume, _ = block(8, 0, side=160)
    foreign = volume.copy()
    foreign[..., 14:] = np.random.default_rng(0).integers(190, 200, foreign[..., 14:].shape)
    assert predict(model, opened(foreign)).not_judged
    volume[40:110, 40:110] = foreign[40:110, 40:110]
    prediction = predict(model, opened(volume))
    assert (prediction.calls[45:105, 45:105] == NO_CALL).mean() > 0.9
    assert (prediction.calls[:, 130:] == 1).all()
    assert prediction.not_judged is None


def test_the_demos_fat_gets_no_call_and_its_lesion_a_call(tmp_path, monkeypatch):
    """Fat is only just unfamiliar. The U-Nets play no part in that, and would only take time."""
    monkeypatch.setattr(unet_fitting, "_LEAST_CELLS", np.inf)
    with Study(make_demo(tmp_path / "demo")) as demo:
        (scan,) = (s for s in demo.state.scans.values() if s.name.startswith("SIM-20"))
        calls = predict_scan(demo, train(demo, AUTO), scan.id).calls
    assert (calls[160:200, 55:95] == NO_CALL).all()
    assert 0.05 < (calls == NO_CALL).sum() / (calls > 0).sum() < 0.2
    assert not (calls[125:155, 170:200] == NO_CALL).any()


def test_a_lower_threshold_never_calls_less_and_costs_are_stated(model):
    prediction, costs = (
        predict(model, opened(block(9, 2, contrast=0.8)[0])),
        model.ensemble.rule.costs,
    )
    called = [prediction.with_threshold(each.threshold).calls == 2 for each in costs]
    assert all((low >= high).all() for low, high in pairwise(called))
    assert called[0].sum() > called[-1].sum()
    assert [each.found for each in costs] == sorted((each.found for each in costs), reverse=True)


def test_validation_scores_the_very_overlay_of_a_model_without_that_patient(study):
    fill_blocks(study, "outlines", ill=3, healthy=2, side=64)
    result = validate(study, AUTO)
    (held,) = [scan for scan in result.scans if scan.scan_id == 1]
    others = {scan.patient_id for scan in result.scans if scan.fold == held.fold}
    overlay = predict_scan(study, train(study, AUTO, without=others), 1)
    called, truth = overlay.calls == 2, inside(block([0, 0], 2, side=64)[1], (64, 64))
    assert not overlay.seen
    assert (held.called_pixels, held.overlap_pixels) == (called.sum(), (called & truth).sum())
    assert held.lesion_pixels == pytest.approx(truth.sum(), abs=2)
    assert [scan.truth for scan in result.scans] == ["outlined"] * 3 + ["healthy"] * 2
    assert result.figures().whole_scans.lesion_sensitivity.value == 1


@pytest.mark.parametrize("recipe", [AUTO, small()], ids=lambda recipe: recipe.name)
@pytest.mark.parametrize("design", ["circles", "sizes"])
def test_outlines_on_one_tissue_are_no_evidence(study, recipe, design):
    rng = np.random.default_rng(1)
    images = [(f"P{n}", None, texture("Healthy", n, (96, 96))) for n in range(20)]
    for number, scan_id in enumerate(add_images(study, images)):
        if design == "circles":
            draw(study, scan_id, "Healthy", shapely.box(1, 1, 94, 94))
            for centre in rng.uniform(6, 90, (3 * (number % 2), 2)):
                draw(study, scan_id, "Tumour", shapely.Point(centre).buffer(5))
        else:
            name, half = [("Healthy", 12), ("Tumour", 6)][number % 2]
            for x, y in [(24, 24), (70, 24), (24, 70), (70, 70)]:
                draw(study, scan_id, name, shapely.box(x - half, y - half, x + half, y + half))
    figures = validate(study, recipe).figures()
    assert 0.2 < figures.auc < 0.75
    assert figures.per_patient.auc.low < 0.5 + 0.1


def test_a_proposed_region_teaches_no_fold_that_tests_what_its_model_saw(study):
    fill_blocks(study, "outlines", ill=3, healthy=2, side=64)
    recipe, plan = recipe_named("haralick-3d"), Plan(protocol="leave-one-out")
    before = validate(study, recipe, plan)
    (scan_id,) = add_images(study, [("P0", None, block(50, 0, side=64)[0])], **DESCRIBED)
    draw(study, scan_id, "Tumour", shapely.box(5, 5, 60, 60), origin="model", proposer_saw=(2,))
    after = validate(study, recipe, plan)
    changed = {
        old.patient_id
        for old, new in zip(before.scores, after.scores, strict=True)
        if old.probabilities != new.probabilities
    }
    assert changed
    assert not changed & {1, 2}


def test_exclude_regions_locks_and_dismissals_are_respected(study, model):
    volume, discs = block(3, 2)
    first, second = add_images(
        study, [("A", None, volume), ("B", None, block(4, 1)[0])], **DESCRIBED
    )
    assert len(rank_areas(predict_scan(study, model, first))) == 2
    draw(study, first, "Exclude", discs[0].buffer(3))
    prediction = predict_scan(study, model, first)
    (area,) = rank_areas(prediction)
    assert area.outline.contains(discs[1].centroid)
    assert not prediction.calls[inside(discs[:1], (96, 96))].any()
    assert adopt_area(study, first, area, "Healthy", saw=()).strength == "stroke"
    with study.edit("Lock") as edit:
        edit.put(study.state.patient_of(study.state.scans[second]).but(locked=True))
    assert [each.scan_id for each in predict_study(study, model).scans] == [first]
    with pytest.raises(OctclfError, match="locked"):
        predict_scan(study, model, second)


def test_live_learning_paints_from_strokes_and_suggests_an_unlabelled_scan(study):
    learner = LiveLearner(study)
    with pytest.raises(OctclfError, match="each of two classes"):
        learner.refit(study.state)
    fill_blocks(study, "strokes", ill=8, healthy=0)
    volume, discs = block(60, 2)
    (new,) = add_images(study, [("New", None, volume)], **DESCRIBED)
    live = learner.refit(study.state)
    painted = learner.paint(live, study.state, study.state.scans[new])
    called, truth = names(painted) == "Tumour", inside(discs, (96, 96))
    assert 2 * (called & truth).sum() / (called.sum() + truth.sum()) > 0.8
    assert not painted.seen
    rims = inside([disc.exterior.buffer(2) for disc in discs], (96, 96))
    assert doubt(painted)[rims].mean() > 3 * doubt(painted)[~rims].mean()
    assert learner.next_to_label(live, study.state) == new


def rings(seed, count):
    """A picture of bright rings. The lesions are those with a gap: as bright, and of one size."""
    rng, (y, x) = np.random.default_rng(seed), np.mgrid[:256, :256]
    picture, discs = rng.normal(90, 8, y.shape), []
    for number, place in enumerate(rng.permutation(25)):
        middle = 48 * np.array(divmod(place, 5)) + 32 + rng.uniform(-4, 4, 2)
        away = (x - middle[0] + 1j * (y - middle[1])) * np.exp(1j * rng.uniform(0, 7))
        gap = (np.abs(np.angle(away)) < 0.5) & (number < count)
        picture[(np.abs(np.abs(away) - 11) < 2) & ~gap] += 70
        discs += [shapely.Point(middle).buffer(15)] * (number < count)
    return picture.clip(0, 255).astype(np.uint8), discs


def test_a_well_outlined_study_gets_unets_that_outline_by_shape(study, tmp_path):
    for number in range(10):
        picture, discs = rings(number, 5 * (number < 7))
        (scan_id,) = add_images(study, [(f"P{number}", None, picture)])
        draw(study, scan_id, "Healthy", shapely.box(1, 1, 254, 254))
        for disc in discs:
            draw(study, scan_id, "Tumour", disc)
    save_model(train(study, AUTO), tmp_path / "model.octclf")
    model = load_model(tmp_path / "model.octclf")
    assert len(unets_of(model.ensemble.members[0].weights)) == 4
    picture, discs = rings(99, 6)
    called, truth = names(predict(model, prepared(picture))) == "Tumour", inside(discs, (256, 256))
    assert 2 * (called & truth).sum() / (called.sum() + truth.sum()) > 0.88
    # Read in tiles, and from another corner, it is the same picture.
    wide = names(predict(model, prepared(np.tile(picture, (1, 3))[3:, 21:]))) == "Tumour"
    assert (wide == np.tile(called, (1, 3))[3:, 21:]).mean() > 0.98
    assert "Tumour" not in names(predict(model, prepared(rings(98, 0)[0])))


def test_diagnoses_without_healthy_tissue_are_refused_with_the_reason(study):
    fill_blocks(study, "diagnosis", ill=2, healthy=2, side=48)
    with study.edit("Say") as edit:
        for tissue in study.state.diagnoses:
            edit.say_suspicious(tissue, True)
    with pytest.raises(OctclfError, match="Add healthy specimens"):
        train(study, AUTO)
