"""What format 1 guessed, or never checked, is settled before it can reach a result."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from napari_octclf.core.records import content_key
from napari_octclf.importing.patients import require_distinct
from napari_octclf.io.fingerprint import fingerprint
from napari_octclf.io.scans import read_scan
from napari_octclf.io.writers import write_scan
from napari_octclf.study.study import Study


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "formats/format-1/study", tmp_path / "old")


def as_released(folder, table, id_, action, **fields):
    """Add or change a row, as the first release did."""
    with closing(sqlite3.connect(folder / "study.sqlite")) as file, file:
        (before,) = file.execute(f"SELECT record FROM {table} WHERE id = {id_}").fetchone() or [
            None
        ]
        after = json.dumps(json.loads(before or "{}") | fields)
        file.execute(f"REPLACE INTO {table} (id, record) VALUES (?, ?)", (id_, after))
        row = (action, table, id_, before, after)
        file.execute("INSERT INTO history VALUES (NULL, '2026-01-01', '', ?, ?, ?, ?, ?)", row)


@pytest.mark.parametrize("looked", [False, True])
def test_a_guessed_tick_goes_and_a_list_that_someone_has_corrected_stays(old, octclf, looked):
    for id_, name in enumerate(["Fallopian tube", "Cyst", "Tumour", "n/a"], 4):
        if looked and name == "Tumour":
            as_released(old, "classes", 5, "Change what is suspicious", suspicious=False)
        as_released(old, "classes", id_, "Add", name=name, colour="#000000", suspicious=True)
    listed = json.loads(octclf("classes", old, "--json").out)["classes"]
    said = [True, False] if looked else [None, None]
    assert [each["suspicious"] for each in listed] == [False, True, *said, True, None]


def test_an_old_study_is_searched_for_one_person_before_anything_learns(old, octclf, tmp_path):
    scan = read_scan(old / "simulated_data/scans/SIM-01_simulated.ome.tif")
    mirrored = old / "mirrored.ome.tif"
    write_scan(mirrored, type(scan)(scan.block(slice(None))[:, ::-1], scan.description))
    source = {"absolute": "", "relative": mirrored.name, "fingerprint": fingerprint(mirrored)}
    as_released(old, "scans", 2, "Add", source=source | {"stamp": ""}, pixel_key=content_key(2))
    as_released(old, "patients", 5, "Rename", name="SIM-4")
    with pytest.raises(
        SystemExit, match=r"(?s)SIM-04 and SIM-4.*mirrored|mirrored.*SIM-04"
    ) as said:
        octclf("train", old, "--method", "haralick-2d", "--out", tmp_path / "model")
    assert "octclf patients STUDY --same SIM-01 SIM-02" in str(said.value)
    same = ("--same", "SIM-01", "SIM-02")
    with pytest.raises(SystemExit, match="SIM-04 and SIM-4"):
        octclf("patients", old, *same)
    listed = octclf("patients", old, *same, "--different", "SIM-04", "SIM-4").out.splitlines()
    assert (listed[0], len(listed)) == ("SIM-01\tSIM-02", 6)
    with Study(old) as study:
        require_distinct(study)
