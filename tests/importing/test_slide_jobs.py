"""Alignment, filling and exchange on one small study."""

import json
import os

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.scan import Plane
from napari_octclf.evaluation.heldout import ClassInfo
from napari_octclf.importing.add import import_manifest
from napari_octclf.importing.align import (
    add_slide,
    align_pair,
    describe_alignment,
    open_study_slide,
    set_landmarks,
    slide_on_scan,
)
from napari_octclf.importing.exchange import export_regions, import_regions
from napari_octclf.io.annotation_files import AnnotationFile, read_annotation_file, read_annotations
from napari_octclf.io.annotations import Annotation
from napari_octclf.methods.prediction import Prediction
from napari_octclf.methods.presets import leading_method, recipe_named
from napari_octclf.reports.overlays import write_qupath
from napari_octclf.study import sources
from napari_octclf.study.placement import regions_on_scan
from napari_octclf.study.records import Region
from napari_octclf.study.sources import ScanHandle
from napari_octclf.workflows.explore import feature_table
from napari_octclf.workflows.region_checks import fill_region, pack_windows
from tests.slide_phantoms import phantom

PAIR = phantom(mirrored=True)
FEATURES = np.array([(30, 30), (110, 35), (105, 110), (35, 100.0)])
PLACE = Region(class_id=0, outline=shapely.box(0, 0, 1, 1), plane=Plane.SLIDE, slide_id=1)


def on_slide(outline, label="HGS"):
    return Annotation(shapely.transform(outline, PAIR.to_slide), label)


def bring(study, *annotations, unnamed=None):
    return import_regions(study, AnnotationFile(list(annotations)), PLACE, unnamed, replace=False)


def mark(study, shift=(0, 0), count=4):
    pairs = np.hstack([PAIR.to_slide(FEATURES), FEATURES + shift])[:count].tolist()
    return set_landmarks(study, study.state.alignments[1], pairs, "best", "Mark")


@pytest.fixture
def study(study, tmp_path):
    Image.fromarray(PAIR.picture).save(tmp_path / "scan.png")
    Image.fromarray(np.random.default_rng(0).permutation(PAIR.picture)).save(tmp_path / "other.png")
    rows = "patient,scan,axes,spacing_x_um,spacing_y_um\nA,scan.png,yx,30,30\nB,other.png,yx,30,30"
    (tmp_path / "manifest.csv").write_text(rows, encoding="utf-8")
    import_manifest(study, tmp_path / "manifest.csv")
    add_slide(study, 1, PAIR.save(tmp_path / "slide.png"))
    return study


def test_regions_and_their_cached_features_follow_the_alignment(study):
    bring(study, on_slide(shapely.box(40.5, 40.5, 80.5, 80.5)))
    assert regions_on_scan(study.state, 1) == []
    method = leading_method(recipe_named("haralick-2d"))
    mark(study)
    before = feature_table(study, method).values
    mark(study, shift=(9, 0))
    (placed,) = regions_on_scan(study.state, 1)
    assert placed.outline.bounds == pytest.approx((49.5, 40.5, 89.5, 80.5))
    assert not np.allclose(feature_table(study, method).values, before)
    study.undo()
    assert np.array_equal(feature_table(study, method).values, before)
    assert mark(study, count=2).transform is None


def test_the_commands_align_and_export_a_study(study, octclf, tmp_path):
    assert slide_on_scan(study, 1) is None
    printed = json.loads(octclf("align", study.folder, "--json").out)
    assert printed == {"alignments": [{"scan": "scan.png", "slide": "slide.png", "usable": True}]}
    study.refresh()
    laid = slide_on_scan(study, 1, max_px=140)
    assert np.corrcoef(laid[..., 1].ravel(), PAIR.picture.ravel())[0, 1] < -0.75
    assert mark(study, count=1).method == "automatic"

    with study.edit("Label") as edit:
        outline, tissue = shapely.box(50, 50, 70, 90), edit.tissue_class("HGS")
        edit.put(Region(class_id=tissue.id, outline=outline, plane=Plane.ENFACE, scan_id=1))
    octclf("export-regions", study.folder, "--out", tmp_path / "out")
    (exported,) = read_annotations(tmp_path / "out" / "slide.geojson")
    assert exported.outline.hausdorff_distance(on_slide(outline).outline) < 1.5
    assert (exported.label, exported.colour) == ("HGS", tissue.colour)


def test_a_doubtful_fit_never_replaces_a_good_one(study, monkeypatch):
    good = mark(study)
    monkeypatch.setattr("napari_octclf.alignment.automatic.LEAST_EVIDENCE", np.inf)
    monkeypatch.setattr("napari_octclf.alignment.automatic._ANY_SCALE", ())
    with study.edit("Size") as edit:
        edit.put(study.state.slides[1].but(pixel_um=9.0))
    with pytest.raises(OctclfError, match="alignment was kept"):
        align_pair(study, 1, 1)
    assert study.state.alignments[1] == good


def test_a_pixel_size_that_the_fit_contradicts_is_pointed_out(study):
    scan, slide = study.state.scans[1], study.state.slides[1]
    text = describe_alignment(mark(study), scan, slide.but(pixel_um=0.5))
    assert "mirrored, turned by 70°" in text
    assert "9.09 µm wide, not 0.5" in text


def test_a_slide_belongs_to_one_patient(study, tmp_path):
    assert add_slide(study, 1, tmp_path / "slide.png").id == 1
    with pytest.raises(OctclfError, match="already a slide of A"):
        add_slide(study, 2, tmp_path / "slide.png")


def test_import_adds_nothing_twice_and_refuses_another_slides_file(study):
    named, bare = on_slide(shapely.box(40, 40, 60, 60)), on_slide(shapely.box(70, 70, 80, 80), None)
    assert bring(study, named, bare).notes == [
        "From the file: took 1 outline of HGS; left out 1 with no class."
    ]
    assert bring(study, named, bare, unnamed="Healthy").added == 1
    with pytest.raises(OctclfError, match="1 of the file's 2 outlines lie outside"):
        bring(study, on_slide(shapely.box(9, 9, 19, 19)), Annotation(shapely.box(900, 0, 990, 9)))
    assert len(study.state.regions) == 2


def test_filling_gives_whole_windows_clear_of_other_regions(study):
    mark(study)
    large, artefact = shapely.box(29.5, 29.5, 109.5, 109.5), shapely.box(29.5, 29.5, 49.5, 49.5)
    bring(study, on_slide(large), on_slide(artefact, "Exclude"))
    prepared = ScanHandle.of(study, study.state.scans[1]).open()
    prepared.image_tissue = lambda _: np.ones((140, 140), bool)
    windows = fill_region(study, prepared, 1, 1, (20, 20))
    assert (len(windows), {window.slide_id for window in windows}) == (15, {1})
    placed = [p.outline for p in regions_on_scan(study.state, 1) if p.region in windows]
    assert shapely.union_all(placed).symmetric_difference(large - artefact).area < 0.01
    study.undo()
    with pytest.raises(OctclfError, match="No window of 90 × 90"):
        fill_region(study, prepared, 1, 1, (90, 90))


@given(st.integers(0, 999), st.integers(3, 70), st.integers(3, 30))
def test_windows_are_pure_and_never_overlap(seed, height, width):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(2, 60, 80)), (0, 6, 6))
    inside, tissue = noise > -0.03
    covered = np.zeros(inside.shape, int)
    for top, left in pack_windows(inside, tissue, (height, width)):
        box = (slice(top, top + height), slice(left, left + width))
        covered[box] += 1
        assert inside[box].sum() == height * width
        assert tissue[box].mean() >= 0.98
    assert covered.max() <= 1


def test_a_copied_slide_is_read_through_only_once(study, monkeypatch):
    record = study.state.slides[1]
    os.utime(study.locate(record.source), (0, 0))
    open_study_slide(study, record)
    monkeypatch.delattr(sources, "fingerprint")
    assert open_study_slide(study, record).shape == record.shape


def test_a_prediction_that_comes_back_from_qupath_is_no_persons_label(study, tmp_path):
    classes = [
        ClassInfo(name=n, colour="#000000", suspicious=n == "HGS") for n in ("Healthy", "HGS")
    ]
    calls = np.ones(study.state.scans[1].shape[:2], np.uint8)
    calls[40:60, 40:60], calls[70:90, 70:90] = 2, 255
    found = Prediction(classes, calls, np.float32([calls != 2, calls == 2]), Plane.ENFACE, None)
    mark(study)
    write_qupath(tmp_path / "painted.json", found, study.state.alignments[1])
    import_regions(study, read_annotation_file(tmp_path / "painted.json"), PLACE)
    export_regions(study.state, 1, tmp_path / "regions.json")
    import_regions(study, read_annotation_file(tmp_path / "regions.json"), PLACE)
    state = study.state
    kept = sorted((state.classes[r.class_id].name, r.origin) for r in state.regions.values())
    assert kept == [("HGS", "model"), ("Healthy", "model")]
