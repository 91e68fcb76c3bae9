import json

import numpy as np
import pytest
import shapely
from PIL import Image
from scipy import ndimage

from napari_octclf.alignment.transform import Transform
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.scan import ScanDescription, Spacing
from napari_octclf.evaluation.whole_scans import dice
from napari_octclf.importing.add import add_entries
from napari_octclf.importing.align import add_slide, align_study
from napari_octclf.importing.manifest import Entry
from napari_octclf.methods.model import load_model, save_model
from napari_octclf.methods.presets import recipe_named, with_settings
from napari_octclf.workflows.cohort import gather, modality_notes, plan_cohort
from napari_octclf.workflows.external import validate_saved
from napari_octclf.workflows.predict import Finding, predict_scan, stored_prediction
from napari_octclf.workflows.train import train
from tests.blocks import DESCRIBED, block, draw, inside, names
from tests.textures import add_images

SIDE = 96
BOTH = with_settings(recipe_named("two-modalities"), {"classifier.pixels": 5000})
SHG = ScanDescription(axes="yx", modality="shg", spacing=Spacing(y=10, x=10))


def write_image(study, name, grey):
    path = study.folder.parent / f"shg-{name}.png"
    Image.fromarray(grey.clip(0, 255).astype(np.uint8)).save(path)
    return path


def fibres(rng, dark=()):
    """Return a picture with pixels half as wide as a block's, darker in some discs."""
    bright = np.kron(np.where(inside(dark, (SIDE, SIDE)), 70, 130), np.ones((2, 2)))
    grain = ndimage.gaussian_filter(rng.normal(size=bright.shape), 2)
    return bright * rng.uniform(0.9, 1.1) + 15 * grain / grain.std()


def attach(study, scan_id, grey, box=(0, 0, SIDE, SIDE)):
    """Align the part of a picture in a (left, top, right, bottom) box. Its file is transposed."""
    left, top, right, bottom = map(round, box)
    path = write_image(study, scan_id, grey[2 * top : 2 * bottom, 2 * left : 2 * right].T)
    slide = add_slide(study, scan_id, path)
    onto_scan = Transform.of(np.array([[0, 0.5, left - 0.25], [0.5, 0, top - 0.25]]))
    with study.edit("Align") as edit:
        edit.put(slide.but(caption="shg"))
        (pair,) = study.state.alignments_of(scan_id)
        edit.put(pair.but(transform=onto_scan, confident=True))


def add_block(study, number, volume, discs, labelled=True):
    whole = "Healthy" if labelled and not discs else None
    (scan_id,) = add_images(study, [(f"P{number}", whole, volume)], **DESCRIBED)
    if labelled and discs:
        draw(study, scan_id, "Healthy", shapely.box(1, 1, SIDE - 2, SIDE - 2))
        for disc in discs:
            draw(study, scan_id, "Tumour", disc)
    return scan_id


def add_pair(study, number, ill, labelled=True, box=(0, 0, SIDE, SIDE)):
    """Add a block with one lesion that only the OCT shows, and one that only the image shows."""
    rng = np.random.default_rng([7, number])
    volume, discs = block([7, number], int(ill))
    while len(discs) == 1:
        disc = shapely.Point(rng.uniform(14, SIDE - 14, 2)).buffer(rng.uniform(7, 13))
        discs += [disc] * (disc.distance(discs[0]) > 6)
    scan_id = add_block(study, number, volume, discs, labelled)
    if box:
        attach(study, scan_id, fibres(rng, discs[1:]), box)
    return scan_id, discs


def add_image_alone(study, number, dark, label=""):
    path = write_image(study, f"alone-{number}", fibres(np.random.default_rng(number), dark))
    entry = Entry(patient=f"P{number}", scan=path, description=SHG, label=label)
    return add_entries(study, [entry]).scan_ids[0], path


def covered(prediction, discs):
    called = names(prediction) == "Tumour"
    assert called[~inside([disc.buffer(6) for disc in discs], called.shape)].mean() < 0.01
    return [called[inside([disc], called.shape)].mean() > 0.5 for disc in discs]


def test_each_place_is_judged_from_the_modalities_that_show_it(study, tmp_path, octclf):
    for number in range(7):
        add_pair(study, number, ill=number < 5)
    save_model(train(study, BOTH), tmp_path / "both.octclf")
    model = load_model(tmp_path / "both.octclf")

    def judged(scan_id, discs):
        found = covered(predict_scan(study, model, scan_id), discs)
        kept = stored_prediction(study, model, scan_id)
        return found, Finding.of(scan_id, "", kept).lacks, "".join(kept.notes[:1])

    paired, bare = add_pair(study, 20, True, False), add_pair(study, 21, True, False, box=None)
    assert judged(*paired)[:2] == ([True, True], None)
    assert judged(*bare)[:2] == ([True, False], "SHG")
    box = np.clip(bare[1][1].buffer(8).bounds, 0, SIDE)
    attach(study, bare[0], fibres(np.random.default_rng(0), bare[1][1:]), box)
    found, _, note = judged(*bare)
    assert found == [True, True]
    assert f"{1 - shapely.box(*box.round()).area / SIDE**2:.0%} of its tissue lies off" in note
    alone, path = add_image_alone(study, 22, [shapely.Point(30, 60).buffer(11)])
    assert judged(alone, [shapely.Point(60, 120).buffer(22)])[:2] == ([True], "OCT")
    draw(study, alone, "Tumour", shapely.Point(60, 120).buffer(22))
    (score,) = validate_saved(study, model).scans
    assert (score.scan_id, dice(score) > 0.7) == (alone, True)
    command = (
        "predict",
        tmp_path / "both.octclf",
        path,
        "--modality",
        "shg",
        "--out",
        tmp_path / "out",
    )
    with pytest.raises(SystemExit, match="spacing is unknown"):
        octclf(*command)
    octclf(*command, "--spacing", "y=10,x=10")
    said = json.loads((tmp_path / "out/prediction.json").read_bytes())
    assert (said["missing_modality"], len(said["areas"])) == ("OCT", 1)
    assert said["areas"][0]["area_mm2"] == pytest.approx(np.pi * 0.22**2, rel=0.35)


def test_imaging_only_the_lesions_teaches_nothing(study):
    """Neither modality shows these lesions. Only they have small images."""
    for number in range(8):
        rng = np.random.default_rng(number)
        discs = [shapely.Point(rng.uniform(20, SIDE - 20, 2)).buffer(12)] * (number < 4)
        scan_id = add_block(study, number, block([5, number], 0)[0], discs)
        attach(study, scan_id, fibres(rng), discs[0].buffer(2).bounds if discs else (0, 0, 96, 96))
    model, small, large = train(study, BOTH), [], []
    for number in range(20, 28):
        found, box = (small, (34, 34, 62, 62)) if number % 2 else (large, (0, 0, SIDE, SIDE))
        scan_id = add_block(study, number, block([5, number], 0)[0], [], labelled=False)
        attach(study, scan_id, fibres(np.random.default_rng(number)), box)
        found.append(predict_scan(study, model, scan_id).suspicion()[40:56, 40:56].mean())
    assert np.mean(small) < np.mean(large) + 0.15


def test_specimens_with_one_modality_are_in_the_cohort_and_no_fold_sees_its_own_image(study):
    add_image_alone(study, 7, [], "Healthy")
    for number in range(4):
        add_pair(study, number, ill=number < 2, box=None if number == 2 else (0, 0, 80, SIDE))
    cohort = gather(study, BOTH)
    assert (len(cohort.scans), cohort.left_out) == (5, [])
    assert modality_notes(cohort) == [
        "Read from the OCT alone, for lack of SHG: 1 scan.",
        "Read from the SHG image alone, for lack of OCT: 1 scan.",
    ]
    dataset, ids = cohort.dataset(), {p.name: p.id for p in study.state.patients.values()}
    fold = dataset.of(dataset.patients != ids["P1"])
    assert [set(each.patients) for _, each in fold.companions] == [{ids["P0"], ids["P3"]}] * 2


def test_an_image_that_only_one_class_has_is_refused(study):
    for number in range(4):
        volume = block([3, number], 0, side=32)[0]
        add_images(study, [(f"T{number}", "Tumour", volume)], **DESCRIBED)
    healthy, _ = add_pair(study, 0, ill=False)
    with pytest.raises(OctclfError, match="No specimen with Tumour has an aligned image named SHG"):
        train(study, BOTH)
    add_pair(study, 1, ill=True)
    with study.edit("Remove the image") as edit:
        edit.delete(study.state.named_images(study.state.scans[healthy])[0][0])
    with pytest.raises(OctclfError, match="No healthy specimen has an aligned image"):
        train(study, BOTH)
    with pytest.raises(OctclfError, match="cannot read the view"):
        with_settings(recipe_named("textons-2d"), {"view.name": "paired"})


def test_an_imported_shg_scan_is_aligned_to_its_specimens_volume(study, tmp_path):
    rng = np.random.default_rng(0)
    pattern = ndimage.gaussian_filter(rng.normal(size=(160, 160)), 2.5)
    pattern /= pattern.std()
    volume = block(0, 0, side=160)[0].astype(float)
    volume[..., 14:] += 14 * pattern[..., None]
    np.save(tmp_path / "oct.npy", volume.clip(0, 255).astype(np.uint8))
    turned = np.rot90(120 + 30 * pattern).clip(0, 255).astype(np.uint8)
    Image.fromarray(turned).save(tmp_path / "shg.png")
    shg = ScanDescription(axes="yx", modality="shg", spacing=Spacing(y=20, x=20))
    files = {"shg.png": shg, "oct.npy": ScanDescription(**DESCRIBED)}
    case = {"patient": "P", "specimen": "A", "label": "Healthy"}
    add_entries(study, [Entry(scan=tmp_path / f, description=d, **case) for f, d in files.items()])
    assert align_study(study) == align_study(study) == []
    (scan,) = plan_cohort(study, study.state, BOTH).scans
    (image,) = scan.handle.images
    assert (image.record.caption, len(study.state.slides)) == ("SHG", 1)
    np.testing.assert_allclose(image.transform.to_scan(np.array([[30.0, 50]])), [[109, 30]], atol=1)


def test_the_command_says_what_to_do_without_second_images(tiny_study, octclf):
    with pytest.raises(SystemExit, match="aligned image named SHG"):
        octclf("modalities", tiny_study.folder)
