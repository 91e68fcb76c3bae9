"""What a manifest says of patients, specimens and readers, and correcting it."""

import json
import uuid

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.scan import depth_step_um
from napari_octclf.importing.add import import_manifest
from napari_octclf.io.annotation_files import write_geojson
from napari_octclf.io.annotations import Annotation
from napari_octclf.io.scans import read_scan
from napari_octclf.io.writers import write_scan
from napari_octclf.study.study import Study


@pytest.fixture
def manifest(tmp_path):
    for seed, name in enumerate("abcd"):
        noise = np.random.default_rng(seed).integers(0, 255, (20, 30), np.uint8)
        Image.fromarray(noise).save(tmp_path / f"{name}.png")

    def write(*lines):
        (tmp_path / "list.csv").write_text("\n".join(lines), encoding="utf-8")
        return tmp_path / "list.csv"

    return write


def cases(state):
    return [
        (state.specimens[scan.specimen_id].name, getattr(state.diagnosis_of(scan), "name", None))
        for scan in state.scans.values()
    ]


def test_unnamed_specimens_keep_each_diagnosis_and_label_nothing(study, manifest):
    rows = [
        "P,a.png,Tumour,,North",
        "P,b.png,Healthy,?",
        "P,c.png,N/A,unknown",
        "P,d.png,tumour,,North",
    ]
    path = manifest("patient,scan,diagnosis,label,site", *rows)
    assert "'N/A' (1×)" in " ".join(import_manifest(study, path).notes)
    state = study.state
    assert cases(state) == [("1", "Tumour"), ("2", "Healthy"), ("3", None), ("1", "Tumour")]
    assert ([c.name for c in state.diagnoses], state.specimens[1].site) == (
        ["Tumour", "Healthy"],
        "North",
    )
    assert not state.regions
    import_manifest(study, path)
    assert study.state is state


def test_one_specimen_cannot_have_two_diagnoses(study, manifest):
    path = manifest("patient,specimen,scan,diagnosis", "P,A,a.png,Tumour", "P,a,b.png,Healthy")
    with pytest.raises(OctclfError, match=r"Row 3.*'Healthy', and 'Tumour'"):
        import_manifest(study, path)


def test_diagnoses_that_come_later_part_a_specimen(study, manifest):
    import_manifest(study, manifest("patient,scan", "P,a.png", "P,b.png", "P,c.png"))
    path = manifest("patient,scan,diagnosis", "P,a.png,Tumour", "P,b.png,Healthy", "P,c.png,")
    assert import_manifest(study, path).corrections == ()
    assert cases(study.state) == [("2", "Tumour"), ("3", "Healthy"), ("1", None)]


def test_columns_are_kept_and_records_corrected_only_when_asked(octclf, manifest, tmp_path):
    def records():
        with Study(tmp_path / "new") as study:
            return cases(study.state), study.state.patients[1].clinical

    header, run = "patient,scan,diagnosis,Age,name", ("import", tmp_path / "new")
    path = manifest(header, "P,a.png,Healthy,61,Surname")
    assert "not used: age, name" in octclf(*run, path).err
    assert records() == ([("1", "Healthy")], {})
    with pytest.raises(SystemExit, match="'agee' is not among"):
        octclf(*run, path, "--keep", "agee")
    octclf(*run, path, "--keep", "Age")
    manifest(header, "P,a.png,Tumour,16,Surname")
    listed = octclf(*run, path).err
    assert "diagnosis changes from 'Healthy' to 'Tumour'" in listed
    assert "age changes from '61' to '16'" in listed
    assert records() == ([("1", "Healthy")], {"age": "61"})
    octclf(*run, path, "--update")
    assert records() == ([("1", "Tumour")], {"age": "16"})
    assert b"Surname" not in (tmp_path / "new/study.sqlite").read_bytes()


def test_corrected_annotations_replace_that_readers_imported_regions(study, manifest, tmp_path):
    def outline(name, *widths):
        write_geojson(
            tmp_path / name, [Annotation(shapely.box(1, 1, 1 + w, 3), "T") for w in widths]
        )

    def areas():
        return sorted((r.reader, r.outline.area) for r in study.state.regions.values())

    outline("one.json", 2, 3)
    outline("two.json", 2)
    outline("none.json")
    header = "patient,scan,regions,reader"
    rows = ["P,a.png,two.json,Bo", "P,a.png,none.json,Cy", "P,b.png,,bo"]
    path = manifest(header, "P,a.png,one.json,Al", *rows)
    assert import_manifest(study, path).scans == 2
    assert areas() == [("Al", 4), ("Al", 6), ("Bo", 4)]
    read = [(v.scan_id, v.reader) for v in study.state.verdicts.values()]
    assert read == [(1, "Al"), (1, "Bo"), (1, "Cy"), (2, "Bo")]
    with study.edit("Reshape one and draw another") as edit:
        region = edit.put(study.state.regions[1].but(outline=shapely.box(1, 1, 2, 2)))
        edit.put(region.but(id=0, origin="drawn", import_key="", outline=shapely.box(5, 5, 8, 8)))
    import_manifest(study, path)
    assert areas() == [("Al", 1), ("Al", 6), ("Al", 9), ("Bo", 4)]
    outline("corrected.json", 3, 5)
    import_manifest(study, manifest(header, "P,a.png,corrected.json,AL", *rows))
    assert areas() == [("Al", 6), ("Al", 9), ("Al", 10), ("Bo", 4)]


@pytest.mark.parametrize("route", ["again", "with a z spacing", ".ome.tif", ".ome.zarr"])
def test_an_index_that_comes_later_keeps_a_files_depth_in_tissue(study, manifest, tmp_path, route):
    steps = {axis: {"values": [0, 0.002, 0.004], "units": "mm"} for axis in "zx"}
    tag = json.dumps({"metadata": steps, "clim": [0, 50], "version": 3})
    values = np.random.default_rng(0).integers(1, 999, (40, 50), np.uint16)
    tifffile.imwrite(scan := tmp_path / "myoct.tif", values, software=tag, metadata=None)
    if route.startswith("."):
        write_scan(scan := tmp_path / f"export{route}", read_scan(tmp_path / "myoct.tif"))
    header = "patient,scan,refractive_index,spacing_z_um"
    for said in (",", "1.5,3" if route == "with a z spacing" else "1.5,"):
        import_manifest(study, manifest(header, f"P,{scan},{said}"))
        assert depth_step_um(study.state.scans[1].description) == pytest.approx(2)
    assert study.state.scans[1].description.refractive_index == 1.5


def test_an_update_corrects_a_description_that_keeps_the_picture(study, manifest):
    header = "patient,scan,axes,spacing_y_um,spacing_x_um"
    import_manifest(study, manifest(header, "P,a.png,yx,0.01,0.01"))
    import_manifest(study, manifest(header, "P,a.png,yx,10,10"), update=True)
    notes = import_manifest(study, manifest(header, "P,a.png,zx,5,5"), update=True).notes
    described = study.state.scans[1].description
    assert (described.axes, described.spacing.y, described.spacing.x) == ("yx", 10, 10)
    assert any("another picture" in note for note in notes)


@pytest.mark.parametrize(
    ("corner", "said", "bscan"),
    [((5, 20), "", 0), ((5, 6), "B-scan", 0), ((5, 6), "En face", None), ((5, 6), "", "asks")],
)
def test_qupath_regions_of_a_first_slice_are_not_taken_as_en_face(
    study, manifest, tmp_path, corner, said, bscan
):
    np.save(tmp_path / "stack.npy", np.random.default_rng(0).random((8, 30, 40)))
    region = {"type": "Feature", "id": str(uuid.UUID(int=1))}
    region["geometry"] = shapely.geometry.mapping(shapely.box(1, 1, *corner))
    region["properties"] = {"objectType": "annotation", "classification": {"name": "HGS"}}
    (tmp_path / "r.geojson").write_text(json.dumps([region]))
    path = manifest("patient,scan,axes,regions,regions_on", f"P,stack.npy,yzx,r.geojson,{said}")
    if bscan == "asks":
        with pytest.raises(OctclfError, match="en face or on the stack's first B-scan"):
            import_manifest(study, path)
    else:
        import_manifest(study, path)
        assert [each.bscan for each in study.state.regions.values()] == [bscan]


@pytest.mark.parametrize("word", ["n/a", "Unknown", "?", "Region*"])
def test_a_word_for_no_diagnosis_becomes_a_class_by_no_route(
    study, manifest, tmp_path, octclf, word
):
    named = [Annotation(shapely.box(1, 1, 5, 5), name=name) for name in ("Healthy", word)]
    write_geojson(tmp_path / "named.json", named)
    rows = ["P,a.png,,,named.json", f"Q,b.png,{word},{word},"]
    import_manifest(study, manifest("patient,scan,label,diagnosis,regions", *rows))
    octclf("cases", study.folder, "--patient", "Q", "--diagnosis", word)
    with pytest.raises(OctclfError, match="names no tissue"), study.edit("Add a class") as edit:
        edit.tissue_class(word)
    assert [tissue.name for tissue in study.state.diagnoses] == ["Healthy"]
