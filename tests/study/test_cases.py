import json
from collections import Counter

import numpy as np
import pytest
from shapely import box

from napari_octclf.core.errors import OctclfError
from napari_octclf.importing.scan_edits import move_scan
from napari_octclf.methods.prediction import predict
from napari_octclf.methods.presets import recipe_named
from napari_octclf.study import database
from napari_octclf.study.cases import (
    amend_cases,
    lock,
    move_specimen,
    patients_at_random,
    set_clinical,
    status_of,
)
from napari_octclf.study.drawing import draw_surface
from napari_octclf.study.placement import disagreements
from napari_octclf.study.study import Study
from napari_octclf.workflows.external import LockedTest, locked_tests
from napari_octclf.workflows.labelled import labelled_scans
from napari_octclf.workflows.plan import class_infos, settle_groups
from napari_octclf.workflows.predict import predict_scan
from napari_octclf.workflows.train import train
from tests.study.test_placement import add_scan, draw
from tests.textures import add_images, fill, prepared, small, texture


def test_case_records_and_locks_on_the_command_line(study, octclf):
    def run(command, *options):
        return json.loads(octclf(command, study.folder, *options, "--json").out)

    for name in ("P1", "P2", "P3"):
        add_scan(study, name)
    draw(study, "HGS", box(0, 0, 5, 5))
    run("cases", "--patient", "p1", "--patient", "P2", "--diagnosis", "hgs", "--site", "Leeds")
    with pytest.raises(SystemExit, match="needs a reason"):
        run("cases", "--patient", "P3", "--status", "excluded")
    with pytest.raises(SystemExit, match="Say whose"):
        run("cases", "--notes", "Everyone")
    run("cases", "--patient", "P3", "--status", "excluded", "--reason", "Burnt")
    assert run("lock", "--site", "leeds") == {"locked": ["P1", "P2"]}
    assert run("lock", "--patient", "P2", "--unlock") == {"locked": ["P1"]}
    assert [(c["diagnosis"], c["site"], c["status"]) for c in run("cases")["cases"]] == [
        ("HGS", "Leeds", "labelled"),
        ("HGS", "Leeds", "to label"),
        (None, None, "excluded"),
    ]
    study.refresh()
    assert [study.state.may_teach(scan) for scan in study.state.scans.values()] == [0, 1, 0]


def test_a_random_lock_keeps_the_shares_and_may_fall_on_anyone(study):
    for number in range(12):
        add_scan(study, f"P{number}")
    with study.edit("Diagnose") as edit:
        for specimen in study.state.specimens.values():
            amend_cases(edit, [specimen], diagnosis="HGS" if specimen.id <= 4 else "Healthy")
    draws = [patients_at_random(study.state, 3, seed) for seed in range(100)]
    assert {(len(draw), sum(id_ <= 4 for id_ in draw)) for draw in draws} == {(3, 1)}
    assert min(Counter(id_ for draw in draws for id_ in draw)[id_] for id_ in range(1, 13)) > 12


def test_a_scan_with_a_disputed_lesion_is_neither_healthy_nor_diseased(study):
    def disease():
        groups = settle_groups(study.state, ())
        classes = class_infos(study.state, groups)
        return labelled_scans(study.state, groups, classes)[0][0].disease

    add_scan(study)
    draw(study, "HGS", box(0, 0, 20, 20), "Ann")
    draw(study, "Healthy", box(-1, -1, 100, 100), "Bo")
    found, (place,) = [disease()], disagreements(study.state, 1)
    for reader in ("Ann", "Bo", None):
        with study.edit("Settle") as edit:
            edit.put(place.settled(reader))
        found.append(disease())
    assert found == [None, True, False, None]


@pytest.mark.parametrize("recipe", [small(), recipe_named("auto")], ids=["windows", "auto"])
def test_a_model_is_the_same_with_locked_and_excluded_patients_as_without(study, recipe):
    fill(study, patients=2)
    picture = prepared(texture("Tumour", 77))
    alone = predict(train(study, recipe), picture)
    ids = add_images(
        study, [(name, "Healthy", texture("Tumour", k)) for k, name in enumerate("XY")]
    )
    with study.edit("Set aside") as edit:
        edit.amend(edit.patient("X"), locked=True)
        specimen = study.state.specimens[study.state.scans[ids[1]].specimen_id]
        amend_cases(edit, [specimen], status="excluded", reason="Burnt")
    model = train(study, recipe)
    np.testing.assert_array_equal(predict(model, picture).probabilities, alone.probabilities)
    with pytest.raises(OctclfError, match="locked away"):
        predict_scan(study, model, ids[0])


def test_a_reader_cannot_remove_a_class_from_under_another(study):
    add_scan(study)
    draw(study, "HGS", box(0, 0, 5, 5), "Ann")
    study.reader = "Bo"
    with pytest.raises(OctclfError, match="Other readers"), study.edit("Remove") as edit:
        edit.delete(edit.diagnosis("HGS"))
    with pytest.raises(OctclfError, match="Other readers"), study.edit("Merge") as edit:
        edit.merge_class(edit.diagnosis("HGS"), edit.diagnosis("CC"))
    assert draw(study, "CC", box(0, 0, 5, 5)).reader == "Bo"


def test_a_corrected_id_keeps_the_lock_and_the_case_record(study):
    for name in ("P1", "P2"):
        add_scan(study, name)
    with study.edit("Record") as edit:
        amend_cases(edit, study.state.specimens.values(), diagnosis="HGS", notes="Left")
        set_clinical(edit, [1, 2], "age", "50")
        lock(edit, [1, 2])
    with study.edit("Correct the ids") as edit:
        move_scan(edit, 1, "Q1", "Block B")
        move_specimen(edit, study.state.specimens[2], edit.patient("Q2"))
    state = study.state
    assert [(p.name, p.locked, p.clinical) for p in state.patients.values()] == [
        (name, True, {"age": "50"}) for name in ("Q1", "Q2")
    ]
    assert [state.diagnosis_of(scan).name for scan in state.scans.values()] == ["HGS"] * 2
    assert [specimen.notes for specimen in state.specimens.values()] == ["Left"] * 2


@pytest.mark.parametrize("damaged", [False, True])
def test_a_restored_backup_keeps_locks_and_counts_every_locked_test(tmp_path, damaged):
    study = Study.create(tmp_path)
    for name in ("P1", "P2"):
        add_scan(study, name)
    with study.edit("Tell the scans apart") as edit:
        edit.amend(study.state.scans[1], pixel_key="only this one")
    database.back_up(study.database)
    before = database.list_backups(study.folder)[0]
    with study.edit("Rename and lock") as edit:
        edit.amend(study.state.patients[1], name="Q1", locked=True)
    for _ in range(2):
        study.results.add(database.LOCKED_KIND, "a", "", LockedTest(model_key="", patient_ids=[1]))
    study.database.close()
    if damaged:
        study.database.path.write_bytes(b"lost")
    for _ in range(2):
        database.restore(study.folder, before)
        with Study(study.folder) as restored:
            patients = [(each.name, each.locked) for each in restored.state.patients.values()]
            assert (patients, len(locked_tests(restored))) == ([("P1", True), ("P2", False)], 2)


def test_a_blind_reader_sees_no_file_name_and_removes_nothing_shared(study):
    add_scan(study)
    draw(study, "HGS", box(0, 0, 5, 5), "Ann")
    with study.edit("Name") as edit:
        edit.amend(study.state.scans[1], name="tumour.tif")
    study.reader, study.blind = "Bo", True
    own, seen = draw(study, "CC", box(0, 0, 5, 5)), study.state.seen_by("Bo")
    assert (seen.scans[1].name, [*seen.regions.values()]) == ("Scan 1", [own])
    second = add_scan(study, "P2")
    assert study.state.seen_by("Bo").scans[second].name == "Scan 1", "the order tells nothing"
    for record in (seen.scans[1], seen.patients[1], seen.classes[own.class_id]):
        with pytest.raises(OctclfError, match="Untick Blind"), study.edit("Remove") as edit:
            edit.delete(record)
    with study.edit("Work") as edit:
        edit.delete(own)
        draw_surface(edit, 1, 0, {0: 4, 12: 10})
        draw_surface(edit, 1, 0, {11: 3})
    scan = study.state.scans[1]
    assert [(point.x, point.z) for point in scan.corrections.surface] == [(0, 4), (6, 7), (11, 3)]
    assert scan.name == "tumour.tif"


def test_a_specimen_is_still_to_label_while_it_has_only_an_exclude_region(study):
    add_scan(study)
    statuses = []
    for name in ("Exclude", "HGS"):
        draw(study, name, box(0, 0, 20, 20))
        statuses.append(status_of(study.state, study.state.specimens[1]))
    assert statuses == ["to label", "labelled"]
