"""Areas, verdicts and cuts, on maps that are drawn by formula."""

import json
from itertools import combinations

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from napari_octclf.core.scan import Plane
from napari_octclf.evaluation.calling import CallRule
from napari_octclf.evaluation.heldout import ClassInfo
from napari_octclf.methods.prediction import NO_CALL, Prediction
from napari_octclf.reports.overlays import class_overlay, legend, summary, write_qupath
from napari_octclf.workflows.areas import (
    adopt_area,
    conclusion,
    distance_to_edge,
    no_call_areas,
    plan_cuts,
    rank_areas,
)
from napari_octclf.workflows.labelled import labelled_scans
from napari_octclf.workflows.plan import class_infos, settle_groups
from tests.textures import add_images, texture

CLASSES = (
    ClassInfo(name="Healthy", colour="#0000ff", suspicious=False),
    ClassInfo(name="HGS", colour="#ff0000", suspicious=True),
    ClassInfo(name="Clear cell", colour="#00ff00", suspicious=True),
)


@pytest.fixture
def prediction():
    """Tissue from column 10 on, with a mostly HGS tumour, an evenly mixed one and a no call."""
    chances = np.zeros((3, 100, 100), np.float32)
    chances[0, :, 10:] = 1
    chances[:, 40:60, 20:40] = np.reshape([0.05, 0.9, 0.05], (3, 1, 1))
    chances[:, 40:60, 38:40] = np.reshape([0.05, 0.05, 0.9], (3, 1, 1))
    chances[:, 80:90, 60:70] = np.reshape([0.2, 0.41, 0.39], (3, 1, 1))
    calls = chances.any(axis=0).astype(np.uint8)
    calls[5:15, 60:80] = NO_CALL
    found = Prediction(CLASSES, calls, chances, Plane.ENFACE, (20, 10), CallRule(extent=0.5))
    return found.with_threshold(0.5)


def test_a_tumour_has_one_size_one_colour_and_may_be_of_no_subtype(prediction, tmp_path):
    assert set(np.unique(prediction.calls[40:60, 20:40])) == {2, 3}
    said = summary(prediction)
    assert [(a["label"], a["pixels"], round(a["probability"], 2)) for a in said["areas"]] == [
        ("HGS", 400, 0.95),
        ("Subtype uncertain", 100, 0.8),
    ]
    assert (said["pixels"]["HGS"], said["pixels"]["Clear cell"]) == (400, 0)
    assert said["uncertain_subtype_pixels"] == 100
    assert (class_overlay(prediction)[40:60, 20:40] == (255, 0, 0, 255)).all()
    assert [text for _, text in legend(prediction)][1:] == [
        "HGS  4%",
        "Subtype uncertain  1%",
        "No call  2%",
    ]
    assert conclusion(prediction).startswith("2 suspicious areas, 0.10 mm² in all.")
    assert conclusion(prediction.with_threshold(0.99)).startswith("Nothing suspicious")
    assert [area.pixels for area in no_call_areas(prediction)] == [200]

    class Unmoved:
        usable = True
        transform = type("Identity", (), {"to_slide": staticmethod(lambda points: points)})

    write_qupath(tmp_path / "p.geojson", prediction, Unmoved)
    sizes = {
        each["properties"]["classification"]["name"]: shapely.geometry.shape(each["geometry"]).area
        for each in json.loads((tmp_path / "p.geojson").read_text())["features"]
    }
    assert "Clear cell" not in sizes
    assert (sizes["HGS"], sizes["Subtype uncertain"]) == pytest.approx((400, 100), rel=0.1)


def test_the_distance_to_the_edge_says_when_the_scan_ends_first(prediction):
    (near, seen), (far, far_seen) = distance_to_edge(prediction, rank_areas(prediction))
    assert (near, far) == pytest.approx((10 * 10, 10 * 20), abs=6)
    assert (seen, far_seen) == (True, False)


def test_a_dismissal_does_not_clear_the_patient_and_readers_keep_their_own(prediction, study):
    (scan,) = add_images(study, [("A", None, texture("Healthy", 1, (100, 100)))], axes="yx")
    (other,) = add_images(study, [("B", None, texture("Tumour", 2, (100, 100)))], axes="yx")
    area, study.reader = rank_areas(prediction)[0], "Ann"
    first = adopt_area(study, scan, area, "Tumour", saw={3, 2})
    with study.edit("Comment") as edit:
        edit.put(first.but(comment="A fold"))
    adopt_area(study, scan, area, "Healthy", saw={3, 2})
    adopt_area(study, other, area, "Tumour")
    groups = settle_groups(study.state, ())
    classes = class_infos(study.state, groups)
    assert [each.disease for each in labelled_scans(study.state, groups, classes)[0]] == [
        None,
        True,
    ]
    study.reader = "Bo"
    adopt_area(study, scan, area, "Tumour")
    assert [
        (r.reader, study.state.classes[r.class_id].name, r.comment, r.proposer_saw)
        for r in study.state.drawn_on_scan(scan)
    ] == [("Ann", "Healthy", "A fold", (2, 3)), ("Bo", "Tumour", "", None)]


@given(st.lists(st.tuples(*[st.integers(0, 50)] * 2, st.integers(1, 12)), max_size=6))
def test_cuts_cross_every_area_and_no_fewer_would(discs):
    outlines = [shapely.Point(x, y).buffer(radius) for x, y, radius in discs]
    cuts = plan_cuts(outlines)
    assert sorted(index for cut in cuts for index in cut.crosses) == [*range(len(discs))]
    for cut in cuts:
        assert all(abs(discs[i][cut.axis] - cut.at) <= discs[i][2] / 2 + 1e-9 for i in cut.crosses)
    for axis in (0, 1) if cuts else ():
        for fewer in combinations([d[axis] + d[2] / 2 for d in discs], len(cuts) - 1):
            assert not all(any(abs(d[axis] - at) <= d[2] / 2 for at in fewer) for d in discs)
