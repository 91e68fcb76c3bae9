import os
import shutil
import sqlite3
import threading

import numpy as np
import pytest
import shapely
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.scan import Plane
from napari_octclf.gui.study.opening import CacheDialog, HistoryPage, Welcome
from napari_octclf.gui.study.worklist import Worklist
from napari_octclf.gui.train.hooks import Choices, chosen
from napari_octclf.study.database import back_up
from napari_octclf.study.records import Region
from napari_octclf.study.study import Study, is_study
from napari_octclf.workflows.predict import Finding
from napari_octclf.workflows.validate import RESULT_KIND, validate
from tests.textures import add_images, fill, small, texture

PICTURE = np.arange(900, dtype=np.uint8).reshape(30, 30)


def label(study, scan, name):
    with study.edit(f"Label {name}") as edit:
        class_id, square = edit.tissue_class(name).id, shapely.box(2, 2, 12, 12)
        edit.put(Region(class_id=class_id, outline=square, plane=Plane.ENFACE, scan_id=scan.id))


def lines(table, columns=3):
    model = table.model()
    return [tuple(model.index(r, c).data() for c in range(columns)) for r in range(len(table.rows))]


def test_new_open_recent_and_dropped_studies(user, workspace, tmp_path):
    session, recent = workspace.session, workspace.findChild(Welcome).recent
    name = "Ovary &amp; 2" if os.name == "nt" else "Ovary <2>"
    user.answer(tmp_path / name)
    user.press("New study…")
    assert is_study(tmp_path / name)
    assert name in user.text()
    assert "no scans yet" in user.text()
    user.menu("Close the study")
    assert session.study is None

    user.answer(tmp_path)
    user.press("Open a study…")
    assert "is not a study" in user.told.pop()
    user.click_row(recent, 0)
    assert session.study.name == name

    Study.create(tmp_path / "other").close()
    user.drop(tmp_path / "other" / "Open this study.octstudy")
    assert session.study.name == "other"
    user.menu("Close the study")
    assert [folder.name for folder in recent.rows] == ["other", name]

    dropped = []
    workspace.files_dropped.disconnect()
    workspace.files_dropped.connect(dropped.extend)
    np.save(tmp_path / "a.npy", PICTURE)
    user.drop(tmp_path / "a.npy")
    assert session.study.folder.parent.name == "user-documents"
    assert dropped == [tmp_path / "a.npy"]


def test_worklist_search_order_and_mending(user, workspace, study, add_scan):
    scans = [
        add_scan(study, name, np.random.default_rng(n).permuted(PICTURE, axis=1), "yx")
        for n, name in enumerate(["P10", "P2", "P2", "007"])
    ]
    label(study, scans[0], "Healthy")
    label(study, scans[0], "HGS")
    user.open(study.folder)
    session, worklist = workspace.session, workspace.findChild(Worklist)
    table = worklist.table
    assert lines(table) == [
        ("007", "(unlabelled)", ""),
        ("P2 (1)", "(unlabelled)", ""),
        ("P2 (2)", "(unlabelled)", ""),
        ("P10", "HGS, Healthy", "2"),
    ]
    assert "1 of 3 patients labelled" in user.text()
    assert "Simulated data" in user.text()

    QTest.keyClicks(worklist.search, "p2 unlab")
    user.click_row(table, 1)
    assert (len(table.rows), session.scan.id) == (2, scans[2].id)
    assert session.step.value == "Review"
    worklist.search.clear()
    QTest.keyClick(table, Qt.Key.Key_Down)
    assert session.scan.id == scans[0].id

    session.learning.scores.set(
        {
            scans[1].id: Finding(scan_id=scans[1].id, suspicion=0.9),
            scans[3].id: Finding(scan_id=scans[3].id, suspicion=0.25, seen=True),
        }
    )
    assert [(line[0], line[3]) for line in lines(table, 4)[:2]] == [
        ("P2 (1)", "90%"),
        ("007", "25%*"),
    ]
    withheld = Finding(scan_id=scans[0].id, suspicion=0.1, threshold=0.5, no_call_share=0.4)
    clear = Finding(scan_id=scans[1].id, suspicion=0.4, threshold=0.5, no_call_share=0)
    session.learning.scores.set({each.scan_id: each for each in (clear, withheld)})
    assert [line[3] for line in lines(table, 4)[:2]] == ["no call", "none"]
    session.learning.scores.set({})

    user.answer("p2", True)
    user.menu("Rename this patient")
    assert [line[0] for line in lines(table)] == ["007", "P2 (1)", "P2 (2)", "P2 (3)"]
    user.answer("P11")
    user.menu("Move this specimen")
    assert lines(table)[-1] == ("P11", "HGS, Healthy", "2")
    user.answer(True)
    user.menu("Remove this scan")
    assert "2 regions" in user.asked[-1]
    assert [patient.name for patient in session.state.patients.values()] == ["P2", "007"]
    assert study.locate(scans[0].source).exists()
    user.key("Ctrl+Z")
    assert lines(table)[-1] == ("P11", "HGS, Healthy", "2")


def test_second_window_history_backups_and_cache(user, workspace, study, add_scan, qtbot):
    scan = add_scan(study, "P1", PICTURE, "yx")
    user.open(study.folder)
    session = workspace.session
    label(study, scan, "HGS")
    qtbot.waitUntil(lambda: len(workspace.pictures.enface.marks("regions")) == 1, timeout=30_000)
    back_up(study.database)
    label(study, scan, "Healthy")

    user.menu("Who changed which label")
    history = workspace.findChild(HistoryPage)
    assert [line[2:] for line in lines(history, 6)] == [
        ("P1", "Label Healthy", "", "Healthy"),
        ("P1", "Label HGS", "", "HGS"),
    ]
    user.click_row(history, 1)
    assert session.region.value == 1

    session.study.cache.put("big", np.zeros(2**21, np.uint8))
    user.menu("Cache…")
    dialog = workspace.findChild(CacheDialog)
    assert "takes 2 MB" in user.text(dialog)
    user.press("Clear", dialog)
    assert session.study.cache.get("big") is None
    dialog.form.editors["gib"].value = 3
    user.press("OK", dialog)

    user.answer(lambda choices: choices[0])
    with Study(study.folder) as again:
        assert again.cache.limit.gib == 3
    user.menu("Restore a backup")
    assert len(session.state.regions) == 1

    user.menu("Close the study")
    study.close()
    (study.folder / "study.sqlite").write_bytes(b"not a database" * 100)
    user.answer(True, lambda choices: choices[0])
    user.drop(study.folder)
    assert "damaged" in user.asked[-2]
    assert session.study.folder == study.folder
    assert session.state.regions


def test_a_read_only_study_can_be_looked_at(user, workspace, study, add_scan, monkeypatch):
    label(study, scan := add_scan(study, "P1", PICTURE, "yx"), "HGS")
    label(study, scan, "Healthy")
    shutil.rmtree(study.folder / "cache", ignore_errors=True)
    # Permissions do not hold for root, so the file is opened as SQLite opens one it may not write.
    connect = sqlite3.connect
    monkeypatch.setattr(os, "access", lambda *_, **__: False)
    monkeypatch.setattr(
        sqlite3, "connect", lambda path, **how: connect(f"{path.as_uri()}?mode=ro", uri=True, **how)
    )
    user.open(study.folder)
    assert "Read-only folder" in user.text()
    user.key("1")
    user.click(workspace.pictures.enface, (20, 20))
    assert "Nothing was changed" in user.told.pop()
    assert (
        len(workspace.pictures.enface.marks("regions")) == len(workspace.session.state.regions) == 2
    )
    user.step("Train")
    user.press("Validate")
    assert "read-only" in user.told.pop()


def test_leaving_a_study_during_a_job(user, workspace, study):
    user.open(study.folder)
    results, stopped = [], threading.Event()

    def endless(progress):
        progress.stop.wait(60)
        stopped.set()
        return "late"

    workspace.desk.run("Training", endless, results.append)
    user.answer(False)
    user.menu("Close the study", wait=False)
    assert workspace.session.study is not None
    assert "Training" in user.asked[-1]
    user.answer(True)
    user.menu("Close the study")
    assert stopped.is_set()
    assert (workspace.session.study, results) == (None, [])


def test_another_studys_marks_and_a_missing_extension_do_not_disturb(
    user, workspace, study, tmp_path
):
    fill(study, patients=2)
    found = validate(study, small(), store=False)
    stored = found.model_dump_json().replace('"extractor":{"name":"', '"extractor":{"name":"other-')
    study.database.insert("results", RESULT_KIND, "Theirs", "2026-01-01T00:00:00+00:00", "", stored)
    choices = Choices(recipe=small()).model_dump_json()
    study.database.insert(
        "preferences",
        "training",
        choices.replace('"extractor":{"name":"', '"extractor":{"name":"other-'),
    )
    with Study.create(tmp_path / "first") as first:
        add_images(first, [("P1", "Healthy", texture("Healthy", 99))])
        with first.edit("Contradict") as edit:
            edit.put(first.state.regions[1].but(id=0, class_id=edit.tissue_class("Tumour").id))
    user.open(first.folder)
    user.step("Label")
    assert any(mark.dashed for mark in workspace.pictures.enface.marks("regions"))
    user.open(study.folder)
    assert [mark.dashed for mark in workspace.pictures.enface.marks("regions")] == [False]
    user.step("Train")
    assert not user.told
    assert chosen(study) == Choices()
    with pytest.raises(OctclfError, match="install the extension"):
        study.results.read(study.results.entries(RESULT_KIND)[0], type(found))
