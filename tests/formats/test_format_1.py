"""Files in format 1, simulated. Every release must open them whole; never write them again."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from napari_octclf.core.errors import OctclfError
from napari_octclf.methods.model import load_model
from napari_octclf.study import database
from napari_octclf.study.records import TABLES
from napari_octclf.study.study import Study, label_history
from napari_octclf.workflows.compare import COMPARISON_KIND, CURVE_KIND, ComparisonRun, CurveRun
from napari_octclf.workflows.predict import Findings, predict_scan
from napari_octclf.workflows.scale_study import RESULT_KIND as SCALE_KIND
from napari_octclf.workflows.scale_study import ScaleStudy
from napari_octclf.workflows.train import kept_model
from napari_octclf.workflows.validate import RESULT_KIND, Validation
from tests.features.real_weights import real_weights

FILES = Path(__file__).parent / "format-1"
EXPECTED = json.loads((FILES / "expected.json").read_text(encoding="utf-8"))
RESULTS = {
    RESULT_KIND: Validation,
    COMPARISON_KIND: ComparisonRun,
    CURVE_KIND: CurveRun,
    SCALE_KIND: ScaleStudy,
}


@pytest.fixture
def old(tmp_path):
    with Study(shutil.copytree(FILES / "study", tmp_path / "old")) as study:
        yield study


def stored(files, statement):
    with closing(
        sqlite3.connect(f"{(files / 'study/study.sqlite').as_uri()}?mode=ro", uri=True)
    ) as file:
        return file.execute(statement).fetchall()


def holds(now, then):
    """Whether a record still has all that was stored. It may have gained fields."""
    if isinstance(then, dict):
        return all(name in now and holds(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then or (now, then) == ("volume", None)


def check_records(old, files, tables, kinds):
    for table in tables:
        rows, records = stored(files, f"SELECT id, record FROM {table}"), getattr(old.state, table)
        assert len(records) == len(rows) > 0
        assert all(
            holds(records[id_].model_dump(mode="json"), json.loads(text)) for id_, text in rows
        )
    results = stored(files, "SELECT id, kind, record FROM results")
    assert {kind for _, kind, _ in results} == set(kinds)
    for id_, kind, text in results:
        (entry,) = [entry for entry in old.results.entries(kind) if entry.id == id_]
        assert holds(old.results.read(entry, kinds[kind]).model_dump(mode="json"), json.loads(text))


def test_the_study_opens_with_every_record_result_and_change(old):
    check_records(old, FILES, [*TABLES.values()][:7], RESULTS)
    assert len(label_history(old)) == len(old.state.regions)
    assert kept_model(old).classes
    assert len(old.preferences.get("findings", Findings()).scans) == len(old.state.scans)


def version(path):
    with closing(sqlite3.connect(path)) as file:
        return file.execute("PRAGMA user_version").fetchone()[0]


def test_migration_keeps_the_old_file_for_good_and_its_results_current(old, monkeypatch):
    (kept,) = database.list_backups(old.folder)
    assert (version(kept.path), version(old.database.path)) == (1, 2)
    assert old.state.labels_key == old.results.entries(RESULT_KIND)[0].labels_key
    monkeypatch.setattr(database, "KEPT", 1)
    with old.edit("Rename") as edit:
        edit.amend(old.state.patients[1], name="Renamed")
    database.restore(old.folder, kept)
    old.refresh()
    assert old.state.patients[1].name != "Renamed"
    assert version(kept.path) == 1


@pytest.mark.parametrize("obstacle", ["read-only", "no backup"])
def test_a_study_that_cannot_be_migrated_opens_untouched(tmp_path, monkeypatch, obstacle):
    folder = shutil.copytree(FILES / "study", tmp_path / "old")
    if obstacle == "no backup":
        (folder / "backups").write_text("in the way")
    else:
        # Permissions do not hold for root, so it is opened as SQLite opens what it may not write.
        def connect(path, really=sqlite3.connect, **how):
            mine = path == folder / "study.sqlite"
            return really(f"{path.as_uri()}?mode=ro" if mine else path, uri=mine, **how)

        monkeypatch.setattr(sqlite3, "connect", connect)
    with Study(folder) as study:
        assert study.read_only
        assert len(study.state.scans) == 7
        with pytest.raises(OctclfError, match="Nothing was changed"), study.edit("Add") as edit:
            edit.patient("New")
    assert not database.list_backups(folder)
    assert (folder / "study.sqlite").read_bytes() == (FILES / "study/study.sqlite").read_bytes()


@pytest.mark.parametrize("name", EXPECTED)
def test_each_kind_of_model_opens_and_predicts_as_it_did(old, name):
    check_model(old, FILES / "models" / f"{name}.octclf", EXPECTED[name])


def check_model(old, path, expected):
    model = load_model(path)
    if missing := next(filter(None, (m.unavailable() for m in model.recipe.methods)), None):
        pytest.skip(missing)
    for backbone in model.recipe.backbones:
        real_weights(backbone)
    found = predict_scan(old, model, 4)
    assert found.seen
    assert found.probabilities[:, found.calls > 0].mean(axis=1) == pytest.approx(expected, abs=0.01)
