from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import tifffile

from napari_octclf.cli import window
from napari_octclf.core.errors import Cancelled, OctclfError
from napari_octclf.core.progress import Progress
from napari_octclf.io.tables import read_table
from napari_octclf.simulation.cohort import DEMO_COHORT, MIXED, CohortDesign, enrol
from napari_octclf.simulation.demo import is_made, make_demo
from napari_octclf.study.sources import ScanHandle
from napari_octclf.study.study import Study, is_study
from napari_octclf.workflows.predict import predict_scan
from napari_octclf.workflows.train import kept_model

SMALL = CohortDesign(
    {"Healthy": 1, "HGS": 1}, regions={"Healthy": 4, "HGS": 3}, unlabelled=MIXED[:1], slides=True
)


def test_the_demo_opens_after_a_move_with_true_alignments_but_for_the_last(tmp_path):
    moved = make_demo(tmp_path / "demo", cohort=SMALL).rename(tmp_path / "moved")
    patients = enrol(SMALL)
    with Study(moved) as study:
        state = study.state
        assert len(state.regions) == 7
        assert [tissue.suspicious for tissue in state.diagnoses] == [False, True]
        for scan, patient in zip(state.scans.values(), patients, strict=True):
            assert scan.simulated
            opened = ScanHandle.of(study, scan).open().scan
            np.testing.assert_array_equal(opened.data, patient.specimen.scan.data)
    *aligned, last = state.alignments.values()
    assert last.transform is None
    for alignment, patient in zip(aligned, patients, strict=False):
        slide = patient.specimen.slide
        points = np.random.default_rng(0).uniform(0.15, 0.85, (100, 2)) * slide.shape[0]
        miss_px = np.hypot(*(alignment.transform.to_scan(points) - slide.to_scan(points)).T)
        assert (alignment.method, alignment.usable) == ("simulated", True)
        assert miss_px.mean() * SMALL.scanner.pixel_um < 5


def test_the_demo_is_made_once_and_keeps_the_users_edits(tmp_path, octclf):
    with Study(make_demo(tmp_path, cohort=SMALL)) as study, study.edit("Add") as edit:
        edit.patient("Mine")
    assert str(tmp_path) in octclf("demo", "--out", tmp_path, "--no-window").err
    with Study(tmp_path) as study:
        assert len(study.state.patients) == 4


@pytest.mark.parametrize("stop_at", [0.1, 0.96])
def test_an_interrupted_run_leaves_only_the_users_files(tmp_path, stop_at):
    (tmp_path / "notes.txt").write_text("mine", encoding="utf-8")
    progress = Progress(lambda done, _: progress.stop.set() if done > stop_at - 0.02 else None)
    with pytest.raises(Cancelled):
        make_demo(tmp_path, progress, SMALL)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_what_a_killed_run_left_is_replaced_and_other_files_stay(tmp_path):
    (tmp_path / ".draft-simulated-abc").mkdir()
    scans = tmp_path / "simulated_data" / "scans"
    scans.mkdir(parents=True)
    (scans / "mine.tif").write_bytes(b"mine")
    (mine := tmp_path / "simulated_data" / "manifest.csv").write_bytes(b"mine too")
    with pytest.raises(OctclfError, match=r"manifest\.csv exists"):
        make_demo(tmp_path, cohort=SMALL)
    assert (mine.read_bytes(), len([*scans.iterdir()])) == (b"mine too", 1)
    mine.unlink()
    (make_demo(tmp_path, cohort=SMALL) / "study.sqlite").unlink()
    assert is_study(make_demo(tmp_path, cohort=SMALL))
    assert not list(tmp_path.glob(".draft-*"))
    assert (scans / "mine.tif").read_bytes() == b"mine"
    assert (scans / "SIM-01_simulated.ome.tif").stat().st_size > 400_000


def test_another_study_or_a_file_in_the_way_is_refused(tmp_path, study):
    with pytest.raises(OctclfError, match="not the demo"):
        make_demo(study.folder)
    (tmp_path / "file").touch()
    with pytest.raises(OctclfError, match=r"Could not write.*file"):
        make_demo(tmp_path / "file")


def test_the_demo_has_diagnoses_outlined_lesions_and_scans_to_predict(tmp_path):
    coarse = replace(DEMO_COHORT.scanner, shape=(64, 64, 16), pixel_um=80.0)
    with Study(
        make_demo(tmp_path, cohort=replace(DEMO_COHORT, scanner=coarse, slides=False))
    ) as study:
        state = study.state
    names = {id_: tissue.name for id_, tissue in state.classes.items()}
    assert {tissue.name: tissue.suspicious for tissue in state.diagnoses} == {
        "Healthy": False, "HGS": True, "Endometrioid": True, "Clear cell": True,
    }  # fmt: skip
    diagnoses = []
    for scan in state.scans.values():
        diagnoses.append(names.get(state.specimens[scan.specimen_id].diagnosis_id))
        drawn = {names[each.class_id] for each in state.regions.values() if each.scan_id == scan.id}
        assert drawn == ({"Healthy", diagnoses[-1]} if diagnoses[-1] else set())
    assert (diagnoses.count("Healthy"), diagnoses.count("HGS"), diagnoses.count(None)) == (6, 4, 2)


def test_an_interrupted_demo_is_finished_later_and_its_model_finds_the_lesions(tmp_path):
    progress = Progress(lambda done, _: progress.stop.set() if done > 0.15 else None)
    with pytest.raises(Cancelled):
        make_demo(tmp_path, progress)
    assert is_made(tmp_path, whole=False)
    assert not is_made(tmp_path)
    with Study(tmp_path) as study, study.edit("Add") as edit:
        assert [each.name for each in study.state.patients.values()] == ["SIM-19", "SIM-20"]
        edit.patient("Mine")
    assert is_made(make_demo(tmp_path))
    assert len(read_table(tmp_path / "simulated_data/manifest.csv", ["patient"]).rows) == 20
    with Study(tmp_path) as study:
        assert (len(study.state.patients), len(study.state.scans)) == (21, 20)
        model, overlaps = kept_model(study), np.zeros(2)
        assert model.card.figures.whole_scans is not None
        for scan in list(study.state.scans.values())[::2]:
            truth = tifffile.imread(
                tmp_path / f"simulated_data/truth/{scan.name[:6]}_simulated_tissue.tif"
            )
            prediction = predict_scan(study, model, scan.id)
            marked = prediction.called_as(prediction.suspicious)
            assert (prediction.seen, prediction.not_judged) == (False, None)
            overlaps += 2 * (marked & (truth > 1)).sum(), marked.sum() + (truth > 1).sum()
    assert overlaps[0] / overlaps[1] > 0.8, "Run scripts/demo_model.py"


def test_a_demo_that_cannot_be_made_opens_no_window(tmp_path, monkeypatch):
    (blocked := tmp_path / "a file").write_text("kept")
    host = Mock()
    monkeypatch.setattr(window, "load_window", lambda: host)
    with pytest.raises(OctclfError, match="Could not write"):
        window.demo(out=blocked / "demo")
    assert not host.launch.called
    assert blocked.read_text() == "kept"
