import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile

import napari_octclf
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.files import keep_as_source, writing, writing_folder

FORMAT_1 = Path(__file__).parents[1] / "formats" / "format-1"


def write(path, text, kind="report"):
    with writing(path, kind) as draft:
        draft.write_text(text)


def fill(folder, kind, scan, *names):
    with writing_folder(folder, kind, scan) as draft:
        for name in names:
            write(draft / name, scan.name)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    write(tmp_path / "table.csv", "old")

    def fill_the_disk():
        with writing(tmp_path / "table.csv", "report") as draft:
            draft.write_text("half")
            raise OSError(28, "No space left on device")

    with pytest.raises(OctclfError, match=r"table\.csv: No space left"):
        fill_the_disk()
    assert contents(tmp_path) == {"table.csv": "old"}


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_text("two"), "has been changed"),
        (keep_as_source, "added to a study"),
        (lambda path: (path.unlink(), write(path, "one", "model")), "another kind"),
    ],
)
def test_only_an_untouched_output_of_the_same_kind_is_replaced(tmp_path, spoil, cause):
    path = tmp_path / "out.html"
    write(path, "first")
    write(path, "one")
    spoil(path)
    before = contents(tmp_path)
    with pytest.raises(OctclfError, match=cause):
        write(path, "new")
    assert contents(tmp_path) == before


def test_a_folder_never_mixes_two_scans(tmp_path):
    out, first, second = tmp_path / "out", tmp_path / "a.tif", tmp_path / "b.tif"
    fill(out, "maps", first, "tissue", "attenuation")
    (out / "notes").write_text("mine")
    fill(out, "maps", second, "tissue")
    fill(out, "prediction", second, "classes")
    kept = {"tissue": "b.tif", "classes": "b.tif", "notes": "mine"}
    assert contents(out) == kept
    with pytest.raises(OctclfError, match="maps of another scan"):
        fill(out, "prediction", first, "classes")
    with pytest.raises(OctclfError, match="notes exists"):
        fill(out, "maps", second, "other", "notes")
    assert contents(out) == kept


def test_no_command_replaces_a_source_or_a_persons_file(tmp_path, octclf, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in (1, 2):
        picture = np.random.default_rng(number).integers(0, 255, (40, 50), np.uint8)
        tifffile.imwrite(f"{number}.tif", picture)
    for name in ("made.ome.zarr", "made.ome.tif") * 2:
        octclf("convert", "1.tif", "--axes", "yx", "--out", name)
    Path("list.csv").write_text("patient,scan\nA,made.ome.zarr\nA,made.ome.tif\n")
    octclf("import", "study", "list.csv")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    convert = ("convert", "2.tif", "--axes", "yx", "--out")
    for *command, cause in [
        (*convert, "1.tif", "not replaced"),
        (*convert, "2.tif", "would change"),
        (*convert, "made.ome.tif", "added to a study"),
        (*convert, "made.ome.zarr", "added to a study"),
        (*convert, "made.ome.zarr/inner.tif", "would change the scan"),
        ("train", "study", "--out", "study/study.sqlite", "not replaced"),
        ("train", "study", "--out", ".", "is a folder"),
        ("validate", "study", "--report", "list.csv", "not replaced"),
    ]:
        with pytest.raises(SystemExit) as stop:
            octclf(*command)
        assert cause in f"{stop.value.code} {capsys.readouterr().err}"
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_a_prediction_names_its_scan_and_model(tmp_path, octclf):
    model = shutil.copy(next(FORMAT_1.rglob("haralick-2d*.octclf")), tmp_path / "mine.octclf")
    for scan in sorted(FORMAT_1.rglob("scans/*.tif"))[:2]:
        octclf("predict", model, scan, "--out", tmp_path / "out")
        said = json.loads((tmp_path / "out" / "prediction.json").read_text())
        assert (said["scan"], said["model"]) == (scan.name, "mine.octclf")


def test_every_writer_goes_through_the_checks():
    package = Path(napari_octclf.__file__).parent
    writes = re.compile(r".*(?:\.write_(?:text|bytes)\(|(?:imwrite|savefig)\(\s*(?:path|out)\b).*")
    lines = [line for f in package.rglob("*.py") for line in writes.findall(f.read_text("utf-8"))]
    assert lines
    assert [line for line in lines if "draft" not in line] == []


def test_a_persons_file_is_kept_though_it_is_named_like_a_draft(tmp_path):
    (mine := tmp_path / ".draft-report.html").write_bytes(b"mine")
    with pytest.raises(OctclfError, match="was not replaced"), writing(mine) as draft:
        draft.write_bytes(b"ours")
    assert mine.read_bytes() == b"mine"
