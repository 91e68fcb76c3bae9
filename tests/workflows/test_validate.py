from dataclasses import replace

import numpy as np
import pytest
import shapely

from napari_octclf.core.errors import MissingInfoError, NotApplicableError, OctclfError
from napari_octclf.core.scan import Spacing
from napari_octclf.features.haralick import Haralick
from napari_octclf.methods.presets import AUTO, recipe_named
from napari_octclf.methods.profile import common_profile
from napari_octclf.study.cases import amend_cases
from napari_octclf.study.records import Region
from napari_octclf.study.study import Study
from napari_octclf.workflows.explore import feature_table
from napari_octclf.workflows.external import validate_saved
from napari_octclf.workflows.plan import Plan, group_of
from napari_octclf.workflows.predict import predict_scan
from napari_octclf.workflows.train import train
from napari_octclf.workflows.validate import RESULT_KIND, Validation, validate
from tests.textures import add_images, fill, small, texture


def draw(study, scan_id, name, outline, **fields):
    with study.edit("Draw") as edit:
        fields = {"plane": "enface", "class_id": edit.tissue_class(name).id, **fields}
        return edit.put(Region(outline=outline, scan_id=scan_id, **fields))


def test_distinct_textures_are_told_apart_and_the_result_is_kept_and_repeats(study):
    fill(study)
    result = validate(study, small())
    assert result.figures().auc == 1
    assert len(result.scores) == 20
    (entry,) = study.results.entries(RESULT_KIND)
    assert study.results.read(entry, Validation) == result
    study.cache.trim(0)
    assert validate(study, small()) == result


@pytest.mark.parametrize("recipe", [small(), AUTO], ids=lambda recipe: recipe.name)
def test_look_alike_images_with_random_labels_score_no_better_than_chance(study, recipe):
    rng, images = np.random.default_rng(0), []
    for patient, label in enumerate(rng.permutation(["A", "B"] * 20)):
        own = texture(rng.choice(["Healthy", "Tumour", "Other"]), patient, (32, 32))
        images += [
            (f"P{patient}", label, own // 2 + rng.integers(60, 63, own.shape, "u1"))
            for _ in range(3)
        ]
    add_images(study, images)
    assert 0.25 < validate(study, recipe, Plan(protocol="ten-folds")).figures().auc < 0.65


@pytest.mark.parametrize("levels", ["fixed", "cohort"])
def test_nothing_about_a_held_out_patient_reaches_their_own_model(study, levels):
    fill(study, patients=3)
    recipe, plan = small(levels=levels), Plan(sensitivity=0.9)
    before = validate(study, recipe, plan)
    add_images(study, [(study.state.patients[1].name, "Healthy", texture("foreign", 0))])
    after = validate(study, recipe, plan)
    own = before.scores[0].fold
    assert after.folds[own] == before.folds[own]
    assert after.scores[0].probabilities == pytest.approx(before.scores[0].probabilities, abs=1e-5)
    assert after.folds[own - 1] != before.folds[own - 1]
    assert after.scores[-1].withheld


def test_classes_can_be_joined_or_left_out(study):
    fill(study, ("Healthy", "Tumour", "Other"), patients=3)
    healthy = group_of(study.state, "Healthy", ["healthy"])
    joined = validate(
        study, small(), Plan(groups=(healthy, group_of(study.state, "Ill", ["Tumour", "Other"])))
    )
    assert [sum(row) for row in joined.figures().confusion] == [6, 12]
    assert [(info.name, info.suspicious) for info in joined.classes] == [
        ("Healthy", False),
        ("Ill", True),
    ]
    pair = validate(study, small(), Plan(groups=(healthy, group_of(study.state, "T", ["Tumour"]))))
    assert len(pair.scores) == 12


def test_a_class_that_nobody_has_said_is_harmless_is_never_cleared(study):
    fill(study, ("Healthy", "Tumour", "Other"), patients=2)
    assert validate(study, small()).figures().positive == ("Tumour",)
    with study.edit("Rename") as edit:
        edit.rename_class(edit.find_class("Other"), "Borderline")
    assert not validate(study, small()).figures().positive
    joined = {"Healthy": ["Healthy"], "Ill": ["Tumour", "Borderline"]}
    plan = Plan(groups=[group_of(study.state, *group) for group in joined.items()])
    assert validate(study, small(), plan).figures().positive == ("Ill",)
    with study.edit("Diagnose") as edit:
        edit.delete(study.state.regions[5])
        amend_cases(edit, [study.state.specimens[3]], diagnosis="Tumour")
        edit.delete(study.state.regions[6])
    with pytest.raises(OctclfError, match="Nobody has said whether Borderline"):
        validate(study, AUTO)


def test_too_few_patients_or_classes_get_a_plain_message(study):
    with pytest.raises(OctclfError, match="no labelled regions"):
        validate(study, small())
    fill(study, ["Healthy"], patients=3)
    with pytest.raises(OctclfError, match="at least two classes"):
        validate(study, small())
    fill(study, ["Tumour"], patients=1)
    with pytest.raises(OctclfError, match=r"Too few patients.*Tumour has 1"):
        validate(study, small())
    with pytest.raises(NotApplicableError, match="scattering needs depth"):
        validate(study, recipe_named("scattering"))


def test_excluded_pixels_do_not_count_and_an_outline_masks_nothing(study):
    clean, spoilt = texture("Healthy", 0), texture("Healthy", 0)
    spoilt[:10, :10] = 200
    outlines = shapely.box(20, 20, 30, 30), shapely.Point(40, 30).buffer(20)
    scans = add_images(study, [("A", None, clean), ("A", None, spoilt)])
    for scan_id, outline in zip(scans, outlines, strict=True):
        draw(study, scan_id, "Healthy", outline)
        draw(study, scan_id, "Exclude", shapely.box(-1, -1, 9.5, 9.5))
    table = feature_table(study, small(window_px=64).methods[0])
    np.testing.assert_array_equal(*table.values)
    counted = np.indices(clean.shape).max(axis=0) >= 10
    assert table.values[0, table.names.index("mean")] == pytest.approx(clean[counted].mean())


def test_distances_that_do_not_fit_the_smallest_scan_are_dropped_for_all(study):
    fill(study, patients=1)
    add_images(study, [("Narrow", "Healthy", texture("Healthy", 9, (30, 12)))])
    method = feature_table(study, small().methods[0]).cohort.pipelines[0].method
    assert method.extractor.distances_px == (1, 3, 6, 10)


def test_relabelling_and_moving_a_region_extract_nothing_again(study, monkeypatch):
    fill(study, patients=3)
    validate(study, small())
    calls, extract = [], Haralick.extract
    monkeypatch.setattr(Haralick, "extract", lambda *given: calls.append(1) or extract(*given))
    with study.edit("Relabel and move") as edit:
        tumour, box = edit.tissue_class("Tumour").id, shapely.box(3, 3, 50, 50)
        edit.put(study.state.regions[1].but(class_id=tumour, outline=box))
    assert validate(study, small()).scores[0].label == 1
    assert not calls


def test_mixed_spacings_are_brought_to_the_coarsest_and_an_unknown_one_is_asked_for(study):
    image = texture("Healthy", 0)
    add_images(study, [("A", "Healthy", image)], spacing=Spacing(y=10, x=10))
    add_images(
        study, [("A", "Healthy", np.kron(image, np.ones((2, 2), "u1")))], spacing=Spacing(y=5, x=5)
    )
    table = feature_table(study, small().methods[0])
    np.testing.assert_array_equal(table.values[table.region == 0], table.values[table.region == 1])
    add_images(study, [("C", "Healthy", texture("Healthy", 1))])
    with pytest.raises(MissingInfoError, match=r"spacing of image-2\.npy is unknown"):
        feature_table(study, small().methods[0])


def test_one_far_coarser_scan_does_not_coarsen_the_whole_study(study):
    fine = [(f"P{seed}", "Healthy", texture("Healthy", seed)) for seed in range(6)]
    add_images(study, fine, spacing=Spacing(y=10, x=10))
    add_images(study, [("Q", "Healthy", texture("Healthy", 9))], spacing=Spacing(y=50, x=50))
    profile, left_out = common_profile([*study.state.scans.values()])
    assert (profile.step_um, [*left_out]) == (Spacing(y=10, x=10), [7])


def test_one_bad_scan_and_proposed_regions_are_reported_and_not_scored(study):
    first, second, *_ = fill(study, patients=3)
    study.locate(study.state.scans[first].source).unlink()
    proposed = draw(study, second, "Healthy", shapely.box(0, 0, 40, 40), origin="model")
    result = validate(study, small())
    assert len(result.scores) == 11
    assert [each.region_id for each in result.left_out] == [1, proposed.id]
    assert "image-0.npy" in result.left_out[0].reason
    assert len(validate(study, small(), Plan(score_proposed=True)).scores) == 12


def test_a_region_on_a_bscan_serves_only_methods_that_read_one(tiny_study):
    region = draw(tiny_study, 1, "Healthy", shapely.box(25, 0, 75, 47), plane="bscan", bscan=50)
    (left_out,) = validate(tiny_study, recipe_named("haralick-2d")).left_out
    assert left_out.region_id == region.id
    assert "bscan-texture" in left_out.reason
    table = feature_table(tiny_study, recipe_named("bscan-texture").methods[0])
    rows = [cells for cells in table.leading_cells() if cells[3] == region.id]
    assert rows
    assert all(abs(cells[5] - 50) <= 4 for cells in rows)


def test_a_saved_model_is_tested_only_on_patients_that_it_has_not_seen(study, tmp_path):
    fill(study, patients=3)
    model = train(study, small())
    with pytest.raises(OctclfError, match="trained on a scan of this patient"):
        validate_saved(study, model)
    with Study.create(tmp_path / "second") as second:
        fill(second, ("Tumour", "Healthy"), patients=2, first_seed=5)
        again = [texture("Healthy", [0, 0, 0, 0]), texture("Healthy", 123)]
        add_images(second, [("renamed", "Healthy", image) for image in again])
        result = validate_saved(second, model)
    assert (len(result.scores), len(result.left_out)) == (8, 2)
    assert result.figures().accuracy == 1


def test_a_card_carries_only_the_figures_of_its_own_procedure(study):
    fill(study, patients=3)
    figures = validate(study, small()).figures()
    model = train(study, small())
    assert model.card.figures == figures
    assert model.with_threshold(0.123).card.figures is None
    assert train(study, small(), Plan(seed=1)).card.figures is None
    assert train(study, small(), without={1}).card.figures is None
    other = train(study, small(window_px=24))
    assert other.card.figures is None
    assert other.key != model.key


def test_methods_and_models_of_one_name_share_nothing(study):
    (scan, *_) = fill(study, patients=2)
    coarse = small(extractor=Haralick(levels=4))
    assert coarse.name == small().name
    tables = [feature_table(study, each.methods[0]).values for each in (small(), coarse)]
    assert not np.array_equal(*tables)
    first, second = train(study, small()), train(study, coarse)
    second = replace(second, card=first.card)
    assert first.key != second.key
    painted = [predict_scan(study, each, scan).probabilities for each in (first, second)]
    assert not np.array_equal(*painted)
