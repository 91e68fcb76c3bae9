import json
import shutil

import numpy as np
import pytest


@pytest.fixture
def stack(tmp_path):
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data/a.npy", np.arange(5 * 6 * 7, dtype=np.uint8).reshape(5, 6, 7))
    return tmp_path / "data/a.npy"


def test_info_leaves_the_unknown_null_and_convert_keeps_the_known(octclf, stack, tmp_path):
    bare = json.loads(octclf("info", stack, "--json").out)
    assert bare["size"] == bare["spacing_um"] == {"z": None, "y": None, "x": None}
    assert (bare["shape"], bare["refractive_index"]) == ([5, 6, 7], None)
    options = (
        "--axes",
        "yzx",
        "--spacing",
        "z=5,x=10",
        "--refractive-index",
        1.4,
        "--db-range=-9,9",
    )
    octclf("convert", stack, "--out", tmp_path / "b.ome.zarr", *options)
    for arguments in ((stack, *options), (tmp_path / "b.ome.zarr",)):
        said = json.loads(octclf("info", *arguments, "--json").out)
        assert said["size"] == {"z": 6, "y": 5, "x": 7}
        assert said["spacing_um"] == {"z": 5, "y": None, "x": 10}
        assert (said["refractive_index"], said["db_range"]) == (1.4, [-9, 9])
    assert "z unknown" in octclf("info", stack).out


def test_import_list_and_relink(octclf, stack, tmp_path):
    study, manifest = tmp_path / "study", stack.with_name("m.csv")
    manifest.write_text("patient,scan,label\n[b]007,a.npy,HGS\n")
    with pytest.raises(SystemExit, match=r"Row 2: .*a\.npy"):
        octclf("import", study, manifest)
    for said in ("Added 1 patient, 1 scan, 1 region", "Nothing was added"):
        assert said in octclf("import", study, manifest, "--axes=yxz", "--spacing=x=100,y=200").out
    (region,) = json.loads(octclf("list", study, "--json").out)["regions"]
    assert (region["patient"], region["scan"], region["label"]) == ("[b]007", "a.npy", "HGS")
    assert region["area_mm2"] == pytest.approx(0.6)
    assert "[b]007" in octclf("list", study).out
    shutil.move(stack.parent, tmp_path / "moved")
    with pytest.raises(SystemExit, match=r"a\.npy"):
        octclf("relink", study, study)
    assert "Relinked 1 of 1" in octclf("relink", study, tmp_path).out


def test_info_on_a_real_slide(octclf, reference_data):
    said = json.loads(
        octclf("info", reference_data / "slides/cmu-1-small-region.svs", "--json").out
    )
    assert (said["size"]["x"], said["size"]["y"], said["spacing_um"]["x"]) == (2220, 2967, 0.499)


def test_a_path_that_the_system_refuses_gets_a_message(octclf, tmp_path):
    for command in ("list", "info"):
        with pytest.raises(SystemExit, match="x" * 300) as failed:
            octclf(command, tmp_path / ("x" * 300))
        assert "damaged" not in str(failed.value)


def test_a_db_range_may_start_with_a_minus(octclf, stack):
    facts = json.loads(octclf("info", stack, "--db-range", "-10,50", "--json").out)
    assert facts["db_range"] == [-10, 50]
