"""One person under two ids: look-alike ids, and copies that are recognised by their content."""

import io
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from napari_octclf.core.scan import Scan
from napari_octclf.importing import copies
from napari_octclf.importing.add import import_manifest
from napari_octclf.importing.copies import Candidate, find_copies, projections
from napari_octclf.importing.patients import (
    Answers,
    SamePersonError,
    doubts_about_move,
    id_key,
    require_distinct,
)
from napari_octclf.io.scans import read_scan
from napari_octclf.study.study import Study


def volume(seed, side=64):
    """Speckle in dB on the very same anatomy in every patient: surface, lesion and stripes."""
    y, x, z = np.ogrid[:side, :side, :40]
    below = z - 6 - 3 * np.sin(x / 9) - y / 20
    pattern = (1 + 0.6 * np.sin(x / 1.5) * np.sin(y / 2)) * (
        1 + 3 * (np.hypot(y - 30, x - 25) < 14)
    )
    mean = np.where(below > 0, 1000 * pattern * np.exp(-below / 8), 0) + 1
    return (10 * np.log10(np.random.default_rng(seed).exponential(mean))).astype(np.float32)


def pairs(*arrays):
    scans = [Scan(np.atleast_3d(array)) for array in arrays]
    return find_copies([Candidate(projections(s), s.shape, str(n)) for n, s in enumerate(scans)])


CHANGES = {
    "cropped": lambda v: v[5:53, 11:60],
    "cropped in depth": lambda v: v[:, :, 4:30],
    "reduced": lambda v: ndimage.zoom(v, (0.75, 0.75, 0.5), order=1),
    "enlarged": lambda v: ndimage.zoom(v, (1.5, 2, 1), order=1),
    "mirrored and turned": lambda v: v[::-1].transpose(1, 0, 2),
    "linear": lambda v: 10 ** (v / 10),
    "8 bits": lambda v: ((v - 5) * 8).clip(0, 255).astype(np.uint8),
    "other axes": lambda v: v.transpose(0, 2, 1),
    "all at once": lambda v: ndimage.zoom(10 ** (v[8:, ::-1][:, 6:] / 20), (1.3, 1.3, 1), order=1),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_copy_of_a_volume_is_recognised(change):
    assert pairs(volume(0), volume(1), CHANGES[change](volume(1)), volume(2)) == [(1, 2)]


def test_alike_anatomy_and_blank_pictures_are_no_copies():
    assert pairs(*map(volume, range(12)), np.zeros((40, 40)), np.full((50, 40), np.nan)) == []


def test_simulated_patients_are_no_copies(tiny_study):
    files = [tiny_study.locate(scan.source) for scan in tiny_study.state.scans.values()]
    assert pairs(*(np.asarray(read_scan(file).data) for file in files)) == []


def test_tiles_are_recognised_in_their_mosaic():
    mosaic = volume(0, 200)
    assert pairs(mosaic, mosaic[:56, 140:], volume(1), mosaic[100:160, 50:110]) == [(0, 1), (0, 3)]


def test_real_patients_differ_and_their_jpeg_crops_do_not(reference_data):
    files = sorted(reference_data.glob("oct-fluid/P*/01.jpg"))[:12]
    images = [Image.open(io.BytesIO(file.read_bytes())).convert("L") for file in files]
    images[3].crop((40, 10, 400, 300)).reduce(2).save(file := io.BytesIO(), "JPEG")
    assert pairs(*map(np.asarray, [*images, Image.open(file)])) == [(3, 12)]


@given(st.integers(0, 9999), st.integers(0, 9999), st.sampled_from(["P{}", "p-{:04}", "P {}.0"]))
def test_ids_are_alike_only_with_the_same_number(first, second, form):
    assert (id_key(f"P{first:02}") == id_key(form.format(second))) == (first == second)
    assert id_key("1-11") != id_key("11-1")


@pytest.fixture
def manifest(tmp_path):
    for seed, name in enumerate("abc"):
        np.save(tmp_path / f"{name}.npy", volume(seed))
    np.save(tmp_path / "crop.npy", volume(0)[8:, ::-1])

    def write(*rows):
        lines = ["patient,scan,axes", *(f"{row}.npy,yxz" for row in rows)]
        (tmp_path / "list.csv").write_text("\n".join(lines))
        return tmp_path / "list.csv"

    return write


@pytest.mark.parametrize(("answer", "owners"), [("--same", [1, 1, 1]), ("--different", [1, 2, 2])])
def test_look_alike_ids_are_asked_about_once(octclf, manifest, tmp_path, answer, owners):
    run = ("import", tmp_path / "new")
    with pytest.raises(SystemExit, match=r"(?s)ids 007 and 7 .* --same 007 7 or --different"):
        octclf(*run, manifest("007,a", "7,b"))
    assert not (tmp_path / "new").exists()
    octclf(*run, manifest("007,a", "7,b"), answer, "007", "7")
    octclf(*run, manifest("007,a", "7,b", "7,c"))
    with Study(tmp_path / "new") as study:
        assert [study.state.patient_of(scan).id for scan in study.state.scans.values()] == owners


def test_a_copy_waits_for_an_answer_and_joins_two_patients(study, manifest):
    import_manifest(study, manifest("A,a", "B,b"))
    shutil.rmtree(study.folder / "cache")
    with pytest.raises(SamePersonError, match=r"crop\.npy of patient B .* a\.npy of patient A"):
        import_manifest(study, manifest("B,crop"))
    with pytest.raises(SamePersonError, match="same scan"):
        import_manifest(study, manifest("B,a"), answers=Answers(different=(("A", "B"),)))
    import_manifest(study, manifest("B,crop"), answers=Answers(same=(("A", "B"),)))
    assert [(p.name, p.other_ids) for p in study.state.patients.values()] == [("A", ("B",))]
    assert [doubt.patients for doubt in doubts_about_move(study, [3], "C")[1]] == [("A", "C")]
    assert doubts_about_move(study, [2], "C") == ("C", [])


def test_a_scan_that_was_out_of_reach_is_compared_once_it_is_back(study, tmp_path):
    for name, values in {"a": volume(1), "b": volume(1)[::-1]}.items():
        np.save(tmp_path / f"{name}.npy", values)
        (tmp_path / "m.csv").write_text(f"patient,scan,axes\n{name},{name}.npy,yxz")
        import_manifest(study, tmp_path / "m.csv")
        (tmp_path / f"{name}.npy").rename(tmp_path / f"{name}.away")
        study.cache.trim(0)
    require_distinct(study)
    for name in "ab":
        (tmp_path / f"{name}.away").rename(tmp_path / f"{name}.npy")
    with pytest.raises(SamePersonError, match="shows the same tissue"):
        require_distinct(study)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_projection_adds_up_ranks_as_numpy_does(dtype):
    values = np.random.default_rng(0).integers(0, 200, (40, 30, 50)).astype(dtype)
    levels = [20, 50, 90, 120, 150, 170, 190]
    sums = np.zeros((40, 30), "u4"), np.zeros((40, 50), "u4"), np.zeros((30, 50), "u1")
    values.flags.writeable = False
    copies._add_ranks(values[:36], tuple(map(dtype, levels)), *sums)
    ranks = np.searchsorted(levels, values) * (np.arange(40) < 36)[:, None, None]
    for found, axis in zip(sums, (2, 1, 0), strict=True):
        np.testing.assert_array_equal(found, ranks.sum(axis))
