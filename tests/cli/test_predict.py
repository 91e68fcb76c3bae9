"""Painting a whole study and watching a folder, from the command line."""

import json
import signal
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from PIL import Image

from napari_octclf.core.scan import Plane, ScanDescription, ScanKind
from napari_octclf.evaluation.calling import CallRule
from napari_octclf.evaluation.heldout import ClassInfo
from napari_octclf.methods.model import load_model, save_model
from napari_octclf.methods.prediction import Prediction
from napari_octclf.study.cases import remove_scan
from napari_octclf.study.study import Study
from napari_octclf.workflows import predict, watch
from napari_octclf.workflows.train import train
from napari_octclf.workflows.watch import FolderWatch
from tests.texture_study import HARALICK, make_texture_study
from tests.textures import texture

GRAINS = {"Healthy": 0.8, "HGS": 3.0}
EN_FACE = ScanDescription(axes="yx", spacing={"y": 20, "x": 20})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    root = tmp_path_factory.mktemp("model")
    with Study(make_texture_study(root, GRAINS, mislabelled=False)) as study:
        save_model(train(study, HARALICK), root / "model.octclf")
    return root / "model.octclf"


def picture(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(texture("Tumour", seed, (64, 64))).save(path)
    return path


def test_a_batch_paints_the_others_and_then_fails(model, tmp_path, octclf, capsys, monkeypatch):
    folder, out = make_texture_study(tmp_path, GRAINS, 2, 1, False), tmp_path / "out"
    stripes = np.tile(np.uint8([40, 250]), (48, 24))
    Image.fromarray(stripes).save(tmp_path / "foreign.png")
    (tmp_path / "more.csv").write_text(
        "patient,scan,axes,spacing_y_um,spacing_x_um\nX,foreign.png,yx,20,20"
    )
    octclf("import", folder, tmp_path / "more.csv")

    first, *_ = json.loads(octclf("predict-study", model, folder, "--out", out, "--json").out)[
        "scans"
    ]
    assert (first["scan_id"], first["patient"], first["scan"]) == (5, "X", "foreign.png")
    assert (tifffile.imread(out / "scan-5/classes.tif") == 255).all()
    said = json.loads((out / "scan-5/prediction.json").read_text())
    assert said["not_judged"] == first["not_judged"] is not None
    assert said["result"].startswith("Not judged.")
    assert "Nothing suspicious" not in said["result"]
    assert [area["pixels"] for area in said["no_call_areas"]] == [48 * 48]

    (tmp_path / "Ward Jones/Smith-100_left.png").unlink()
    real = predict._predict
    monkeypatch.setattr(
        predict,
        "_predict",
        lambda m, job, *a: [][0] if job.handle.record.id == 2 else real(m, job, *a),
    )
    with pytest.raises(
        SystemExit, match=r"(?s)2 of 5.*100_left.png has moved.*101_left.png failed"
    ):
        octclf("predict-study", model, folder, "--out", out, "--json")
    assert len(json.loads(capsys.readouterr().out)["scans"]) == 5
    assert sorted(each.name for each in out.iterdir()) == ["scan-3", "scan-4", "scan-5"]


def test_a_finding_is_marked_once_its_patient_proves_to_be_a_training_one(model, tmp_path, octclf):
    model, folder = load_model(model), make_texture_study(tmp_path, GRAINS, mislabelled=False)
    picture(tmp_path / "new.png", 1)
    (tmp_path / "more.csv").write_text("patient,scan\nX,new.png")
    octclf("import", folder, tmp_path / "more.csv", "--axes", "yx", "--spacing", "y=20,x=20")
    with Study(folder) as study:
        assert not predict.update_findings(study, model, [9]).scans[0].seen
        octclf("patients", folder, "--same", "Smith-100", "X")
        study.refresh()
        assert predict.update_findings(study, model).scans[0].seen


def test_a_spacing_in_mm_is_named_as_the_cause(model, tmp_path, octclf):
    scan, options = picture(tmp_path / "a.png", 1), ("--axes", "yx", "--spacing", "y=0.02,x=0.02")
    with pytest.raises(SystemExit, match=r"a\.png.*in mm"):
        octclf("predict", model, scan, *options, "--out", tmp_path / "out")
    picture(tmp_path / "b.png", 2)
    rows = ["patient,scan,label,spacing_y_um,spacing_x_um", "A,a.png,HGS,.02,.02", "B,b.png,,20,20"]
    (tmp_path / "list.csv").write_text("\n".join(rows))
    for _ in range(2):
        assert "in mm" in octclf("import", tmp_path / "new", tmp_path / "list.csv").err
    (region,) = json.loads(octclf("list", tmp_path / "new", "--json").out)["regions"]
    assert region["area_mm2"] is None
    with pytest.raises(SystemExit, match=r"(?s)1 of 2.*spacing of a\.png is unknown"):
        octclf("predict-study", model, tmp_path / "new", "--out", tmp_path / "out")
    assert (tmp_path / "out/scan-2/classes.tif").exists()


def test_no_call_and_a_model_without_suspicion_never_read_as_clear():
    def finding(calls, suspicion, marked=True):
        classes = [
            ClassInfo(name=n, colour="#000000", suspicious=marked and n == "B") for n in "AB"
        ]
        chances = np.ones((2, 1, 4), np.float32) * [[[1 - suspicion]], [[suspicion]]]
        rule = CallRule(threshold=0.5 if marked else None)
        found = Prediction(classes, np.uint8([calls]), chances, Plane.ENFACE, None, rule)
        return predict.Finding.of(1, "", found)

    ill, partly, clear = finding([2] * 4, 0.6), finding([1, 1, 1, 255], 0.1), finding([1] * 4, 0.4)
    assert ill.rank < partly.rank < clear.rank
    assert ("no call on 25%" in partly.text, "no call" in clear.text) == (True, False)
    unsaid = finding([2] * 4, 0.9, marked=False)
    assert (unsaid.suspicion, "Nothing" in unsaid.text, "%" in unsaid.text) == (None, False, False)


def test_the_threshold_option_moves_the_calls(model, tmp_path, octclf):
    folder = make_texture_study(tmp_path, GRAINS, 1, 2, False)

    def areas(threshold):
        printed = octclf("predict-study", model, folder, "--threshold", threshold, "--json")
        return {row["scan_id"]: row["areas"] for row in json.loads(printed.out)["scans"]}

    assert (areas(1e-30), areas(0.5)) == ({1: 1, 2: 1}, {1: 0, 2: 1})
    with pytest.raises(SystemExit, match="between 0 and 1"):
        areas(50)


def test_no_command_previews_a_locked_patients_file_or_its_copy(model, tmp_path, octclf):
    folder, copy = make_texture_study(tmp_path, GRAINS, 1, 3, False), tmp_path / "copy.tif"
    with Image.open(tmp_path / "Ward Jones/Smith-100_left.png") as image:
        image.save(copy)
    options = ("--axes", "yx", "--spacing", "y=20,x=20", "--out", tmp_path / "out")
    octclf("lock", folder, "--patient", "Smith-100")
    for command in ("predict", "explain"):
        with pytest.raises(SystemExit, match=r"copy\.tif is of a patient who is locked"):
            octclf(command, model, copy, *options)
    assert not (tmp_path / "out").exists()
    octclf("predict", model, tmp_path / "Ward Jones/Smith-101_left.png", *options)
    octclf("lock", folder, "--patient", "Smith-100", "--unlock")
    assert "Nothing suspicious" in octclf("predict", model, copy, *options).out


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def look(watching, model):
    """What a watch reports of the files as they are, once they have lain still."""
    assert not [*watching.look(model)]
    watching.clock.now += 10
    return {each.path.name: each for each in watching.look(model)}


def test_a_watch_waits_for_whole_files_survives_bad_ones_and_resumes(model, study, tmp_path):
    model, folder = load_model(model), tmp_path / "in"
    whole = picture(tmp_path / "whole.png", 1).read_bytes()
    picture(folder / "P1/a.png", 2)
    (folder / "P1/cut.png").write_bytes(whole[:300])
    (folder / "P1/notes.docx").write_bytes(b"no scan")
    watching = FolderWatch(study, folder, EN_FACE, Clock())
    with picture(folder / "P2/open.png", 3).open("ab"):
        found = look(watching, model)
    assert {name: bool(each.problem) for name, each in found.items()} == {
        "a.png": False,
        "cut.png": True,
    }
    (folder / "P1/cut.png").write_bytes(whole)
    assert sorted(look(watching, model)) == ["cut.png", "open.png"]
    assert not look(watching, model)

    # One scan arrives while nothing watches, one was added but not painted, and one has grown.
    picture(folder / "P3/late.png", 4)
    kept = predict.stored_findings(study, model)
    study.preferences.set("findings", kept.but(scans=[f for f in kept.scans if f.scan_id != 1]))
    picture(folder / "P2/open.png", 5)
    again = look(FolderWatch(study, folder, EN_FACE, Clock()), model)
    assert sorted(again) == ["a.png", "late.png", "open.png"]
    state = study.state
    assert sorted((state.patient_of(s).name, s.name) for s in state.scans.values()) == [
        ("P1", "a.png"),
        ("P1", "cut.png"),
        ("P2", "open.png"),
        ("P3", "late.png"),
    ]
    assert {f.scan_id for f in predict.stored_findings(study, model).scans} == {*state.scans}


def test_folders_of_one_name_never_make_one_patient(model, study, tmp_path):
    for seed, name in enumerate(("P1/OCT/a.png", "P1/OCT/b.png", "P2/OCT/c.png")):
        picture(tmp_path / "in" / name, seed)
    found = look(FolderWatch(study, tmp_path / "in", EN_FACE, Clock()), load_model(model))
    assert "would name its patient" in found["c.png"].problem
    assert [scan.name for scan in study.state.scans.values()] == ["a.png", "b.png"]


def test_a_removed_scan_stays_out_until_it_is_moved_to_its_patient(model, study, tmp_path):
    model, folder = load_model(model), tmp_path / "in"
    wrong = picture(folder / "P1/a.png", 1)
    assert look(FolderWatch(study, folder, EN_FACE, Clock()), model)
    with study.edit("Remove") as edit:
        remove_scan(edit, study.state.scans[1])
    wrong.touch()
    assert not look(FolderWatch(study, folder, EN_FACE, Clock()), model)
    assert not study.state.scans
    wrong.parent.rename(folder / "P2")
    assert look(FolderWatch(study, folder, EN_FACE, Clock()), model)["a.png"].patient == "P2"


@pytest.mark.parametrize(
    "name", ["filled.npy", "filled.tif", "appended.tif", "pages.tif", "slices"]
)
def test_a_writer_elsewhere_may_pause_without_its_part_being_added(
    study, tmp_path, monkeypatch, name
):
    """Nothing holds the file open, and each part is a readable scan."""

    def write(patient, count):
        values = np.random.default_rng(patient).integers(1, 255, (12, 16, 20), np.uint8)
        (path := tmp_path / f"in/P{patient}" / name).parent.mkdir(parents=True, exist_ok=True)
        filled = values * (np.arange(12) < count)[:, None, None]
        if name.startswith("filled"):
            (np.save if name.endswith("npy") else tifffile.imwrite)(path, filled)
        elif name == "slices":
            path.mkdir(exist_ok=True)
            for number, page in enumerate(values[:count]):
                Image.fromarray(page).save(path / f"{number}.png")
        else:
            with tifffile.TiffWriter(path) as file:
                for page in values[:count]:
                    file.write(page, metadata=None if name == "pages.tif" else {})

    def shapes_after(seconds):
        for step in (0, seconds):
            watching.clock.now += step
            assert all(each.problem == predict.LOCKED for each in watching.look(model))
        return [scan.shape[0] for scan in study.state.scans.values()]

    model = SimpleNamespace(profile=SimpleNamespace(kind=ScanKind.VOLUME), map_key="")
    monkeypatch.setattr(watch, "update_findings", lambda *_: predict.Findings())
    write(1, 10)
    watching = FolderWatch(study, tmp_path / "in", ScanDescription(axes="yzx"), Clock())
    assert shapes_after(15) == []
    write(1, 12)
    assert shapes_after(25) == [12]
    write(2, 10)
    assert shapes_after(15) == [12]
    write(2, 12)
    assert shapes_after(5) == [12, 12], "a scan as long as the last is not kept waiting"


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_watch_cleanly(model, tmp_path, octclf, monkeypatch, ending):
    picture(tmp_path / "in/P7/a.png", 1)
    real = FolderWatch.look

    def look_then_signal(*arguments):
        for arrival in real(*arguments):
            yield arrival
            signal.raise_signal(ending)

    monkeypatch.setattr(FolderWatch, "look", look_then_signal)
    monkeypatch.setattr(watch, "_FILE_STILL_S", 0)
    options = ("--axes", "yx", "--spacing", "y=20,x=20")
    printed = octclf("watch", model, tmp_path / "new", tmp_path / "in", *options)
    assert printed.out.startswith("P7\ta.png\t")
    with Study(tmp_path / "new") as study:
        assert len(study.state.scans) == 1
