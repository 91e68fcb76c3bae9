import shutil
import threading

import numpy as np
import pytest
import shapely
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from napari_octclf.core.errors import Cancelled, OctclfError
from napari_octclf.core.progress import Progress
from napari_octclf.core.scan import Plane, describe
from napari_octclf.importing import scan_edits
from napari_octclf.importing.add import import_manifest
from napari_octclf.importing.folders import evident_rule, find_files, name_rules, pair_slides
from napari_octclf.importing.manifest import OPTIONAL_COLUMNS, Remarks, read_manifest
from napari_octclf.importing.scan_edits import lost_files, relink
from napari_octclf.io.annotation_files import write_geojson
from napari_octclf.io.annotations import Annotation
from napari_octclf.simulation.cohort import CohortDesign, write_cohort
from napari_octclf.simulation.specimens import DEMO
from napari_octclf.study.placement import list_regions
from napari_octclf.study.sources import ScanHandle, SourceError


def noise(seed, shape=(20, 30)):
    return np.random.default_rng(seed).integers(0, 255, shape).astype(np.uint8)


@pytest.fixture
def folder(tmp_path):
    (scans := tmp_path / "data/Scans").mkdir(parents=True)
    for seed, name in enumerate("abé"):
        Image.fromarray(noise(seed)).save(scans / f"{name}.png")
    np.save(scans / "v.npy", noise(9, (40, 30, 12)))
    return scans.parent


@pytest.fixture
def add(study, folder):
    def run(text, into=study, **options):
        (folder / "manifest.csv").write_text(text, encoding="utf-8")
        return import_manifest(into, folder / "manifest.csv", **options)

    return run


TYPED = """Ovary study
Patient;Scan;Label;Axes;Spacing_X_um;Spacing_Y_um;Spacing_Z_um;Refractive index;Scaner
007;Scans\\a.png;HGS;ZX;10;;7;1,4

NA ;scans/B.PNG;hgs ;yx;2,5;2,5
8;C:\\Users\\x\\Scans\\e\u0301.png;Healthy;yx
na;Scans/v.npy;Healthy;yxz;100;100
"""


def test_a_manifest_as_typed_once_and_twice(study, add):
    imported = add(TYPED)
    assert imported.sentence == "Added 3 patients, 4 scans, 4 regions."
    assert "not used: scaner" in imported.notes[0]
    listed = [(r.patient, r.label, r.area_mm2) for r in list_regions(study.state)]
    assert listed == [
        ("007", "HGS", pytest.approx(0.3 * 0.1)),
        ("NA", "HGS", pytest.approx(0.075 * 0.05)),
        ("8", "Healthy", None),
        ("NA", "Healthy", pytest.approx(12)),
    ]
    assert (study.state.regions[1].plane, study.state.regions[1].bscan) == (Plane.BSCAN, 0)
    before = study.state
    assert add(TYPED).scan_ids == imported.scan_ids
    assert study.state is before
    study.undo()
    assert not study.state.patients


def test_all_faults_by_row_and_no_study_left_behind(add, folder, tmp_path):
    (folder / "cut.png").write_bytes((folder / "Scans/a.png").read_bytes()[:200])
    rows = ["1,Scans/a.png,yx", ",Scans/b.png", "3,gone.png,,deep", "4,Scans/v.npy", "5,cut.png"]
    rows += ["6,Scans/é.png,qq,-1", "7,Scans/a.png,zx"]
    with pytest.raises(OctclfError) as refused:
        add("\n".join(["patient,scan,axes,spacing_z_um", *rows]), tmp_path / "new")
    causes = ["patient is missing", "gone.png", "'deep'", "depth", "cut short", "'qq'", "same scan"]
    faults = str(refused.value).splitlines()[1:]
    for fault, line, cause in zip(faults, (3, 4, 4, 5, 6, 7, 8), causes, strict=True):
        assert fault.startswith(f"Row {line}: ")
        assert cause in fault
    assert not (tmp_path / "new").exists()


def test_cancelling_adds_nothing(study, add):
    stop = threading.Event()
    with pytest.raises(Cancelled):
        add(TYPED, progress=Progress(lambda done, _: done > 0.6 and stop.set(), stop=stop))
    assert not study.state.scans


def test_the_same_pixels_in_another_format_and_order_are_caught(study, add, folder):
    add("patient,scan,axes\nA,Scans/v.npy,yxz")
    values = np.load(folder / "Scans/v.npy")
    tifffile.imwrite(folder / "copy.tif", values.transpose(0, 2, 1).astype(np.uint16))
    with pytest.raises(OctclfError, match=r"copy\.tif of patient B .* v\.npy of patient A"):
        add("patient,scan,axes\nC,Scans/a.png\nB,copy.tif,yzx")
    assert add("patient,scan,axes\na,copy.tif,yzx").scans == 0
    values[1, 0, 0] += 1
    np.save(folder / "other.npy", values)
    assert add("patient,scan,axes\nA,other.npy,yxz").scans == 1


def test_one_scan_cannot_have_two_labels(add):
    with pytest.raises(OctclfError, match=r"Row 3.*row 2.*another label"):
        add("patient,scan,label\nA,Scans/a.png,HGS\nA,Scans/a.png,Healthy")


def test_a_second_run_fills_gaps_and_overwrites_nothing(study, add):
    add("patient,scan,label,spacing_x_um\nA,Scans/a.png,HGS,5")
    again = add("patient,scan,label,spacing_x_um,spacing_y_um\nA,Scans/a.png,Healthy,6,7")
    (scan,), (region,) = study.state.scans.values(), list_regions(study.state)
    assert (scan.description.spacing.x, scan.description.spacing.y, region.label) == (5, 7, "HGS")
    assert again.corrections == (
        "A, a.png: the x spacing changes from '5.0' to '6.0'",
        "A, a.png: the label changes from 'HGS' to 'Healthy'",
    )


def test_regions_lie_on_the_slide_if_there_is_one_and_wait_for_a_sure_alignment(study, add, folder):
    drawn = [Annotation(shapely.box(2, 2, 12, 7), "HGS"), Annotation(shapely.box(5, 9, 9, 14))]
    write_geojson(folder / "r.geojson", drawn)
    Image.new("RGB", (64, 64), "white").save(folder / "blank.png")
    header = "patient,scan,label,regions,slide,slide_pixel_um,spacing_x_um,spacing_y_um\n"
    text = header + "A,Scans/a.png,Fat,r.geojson,,,10,10\nB,Scans/b.png,,r.geojson,blank.png,2"
    notes = "\n".join(add(text).notes)
    assert [(r.label, r.area_mm2, r.slide, r.used) for r in list_regions(study.state)] == [
        ("HGS", pytest.approx(50e-4), None, True),
        ("Fat", pytest.approx(20e-4), None, True),
        ("HGS", pytest.approx(200e-6), "blank.png", False),
    ]
    assert "took 2 outlines of HGS, 1 outline of Fat; left out 1 with no class" in notes
    assert "regions are not used until" in notes
    assert add(text).sentence.startswith("Nothing")
    (folder / "r.geojson").unlink()
    write_geojson(folder / "r.geojson", [Annotation(shapely.box(900, 900, 990, 990), "HGS")])
    with pytest.raises(OctclfError, match="outside the picture"):
        add(text)


def test_regions_on_a_slide_reach_the_scan_without_a_click(study, tmp_path):
    cohort = CohortDesign({"HGS": 1}, DEMO, regions={"HGS": 2}, slides=True)
    (note,) = import_manifest(study, write_cohort(tmp_path / "cohort", cohort)).notes
    assert note.endswith("took 2 outlines of HGS; left out nothing.")
    (slide,) = study.state.slides.values()
    on_slide = [r.outline.area * slide.pixel_um**2 / 1e6 for r in study.state.drawn_on_slide(1)]
    listed = [region.area_mm2 for region in list_regions(study.state) if region.used]
    assert listed == pytest.approx(on_slide, rel=0.15)
    assert (len(listed), slide.simulated, study.state.simulated) == (2, True, True)


CELLS = [
    "",
    "A",
    "Scans/a.png",
    "..",
    "C:",
    "\\\\",
    "x" * 300,
    "1,5",
    "-1",
    "nan",
    "yx",
    "uint8 2x2",
]


@given(st.lists(st.sampled_from(CELLS), min_size=2, max_size=2 + len(OPTIONAL_COLUMNS)))
def test_any_row_gives_an_entry_or_a_fault(tmp_path_factory, cells):
    path = tmp_path_factory.mktemp("fuzz") / "m.tsv"
    header = ("patient", "scan", *OPTIONAL_COLUMNS)
    path.write_text("\t".join(header) + "\nP\t" + "\t".join(cells[1:]), encoding="utf-8")
    findings = Remarks()
    assert read_manifest(path, findings) or findings.faults


def test_moved_files_are_relinked_by_content_and_changed_ones_noticed(study, add, folder, tmp_path):
    add(TYPED)
    moved = shutil.move(folder / "Scans", tmp_path / "archive/2024")
    (moved / "a.png").rename(moved / "renamed.png")
    Image.fromarray(noise(77)).save(moved / "b.png")
    with pytest.raises(SourceError, match="moved"):
        ScanHandle.of(study, study.state.scans[1]).open()
    # Windows finds the file under the manifest's own spelling, which then names the scan.
    assert [item.name.lower() for item in relink(study, tmp_path / "archive").lost] == ["b.png"]
    opened = ScanHandle.of(study, study.state.scans[1]).open()
    np.testing.assert_array_equal(opened.scan.data[0].T, noise(0))
    (moved / "v.npy").touch()
    Image.fromarray(noise(78)).save(moved / "é.png")
    assert [item.name.lower() for item in lost_files(study)] == ["b.png", "é.png"]
    with pytest.raises(SourceError, match="changed"):
        ScanHandle.of(study, study.state.scans[3]).open()


@pytest.mark.parametrize(("scan_id", "axes", "kept"), [(2, "zx", True), (4, "zyx", False)])
def test_other_axes_keep_regions_only_where_they_still_fit(study, add, scan_id, axes, kept):
    add(TYPED)
    pairs = scan_edits.reread(study, [study.state.scans[scan_id]], describe(axes=axes))
    assert scan_edits.loses_work(study.state, pairs) != kept
    with study.edit("Describe") as edit:
        scan_edits.redescribe(edit, pairs, "")
    assert [r.plane for r in study.state.drawn_on_scan(scan_id)] == [Plane.BSCAN] * kept
    scan = study.state.scans[scan_id]
    assert ScanHandle.of(study, scan).open().scan.shape == scan.shape


@pytest.mark.parametrize(
    ("names", "patients", "slides"),
    [
        ("P1/oct.png P1/HE.png P2/oct.png P2/HE.png", "P1 P2", "P1/HE.png P2/HE.png"),
        (
            "scans/OV-1_a.png scans/OV-1_b.png slides/OV-1_b.png slides/OV-1_a.png",
            "OV-1 OV-1",
            "slides/OV-1_a.png slides/OV-1_b.png",
        ),
        ("ERM/erm_104_1.png ERM/erm_104_2.png NO/no_23_1.png", "104 104 23", ""),
        ("P1/oct/1.png P1/oct/2.png P1/oct/3.png P1/h&e.png", "P1", "P1/h&e.png"),
    ],
)
def test_patients_and_slides_from_names(tmp_path, names, patients, slides):
    for name in names.split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(0)).save(tmp_path / name)
    found = find_files([tmp_path])
    rule, scans = next(iter(name_rules(found).values())), [scan.path for scan in found.scans]
    assert [rule(scan) for scan in scans] == patients.split()
    paired = filter(None, pair_slides(found, rule))
    assert [slide.relative_to(tmp_path).as_posix() for slide in paired] == slides.split()


@pytest.mark.parametrize(
    ("names", "evident"),
    [
        ("P1/oct.png P2/oct.png", "Folder name"),
        ("Ames/scan_1.png Ames/scan_2.png Bell/scan_1.png", None),
        ("Ames/1001.png Ames/1002.png Bell/1003.png", None),
        ("tray1/P1_left.png tray1/P2_left.png tray2/P3_left.png", None),
        ("P1.png P2.png P3.png", None),
    ],
)
def test_scans_are_never_grouped_or_parted_by_a_guess(tmp_path, names, evident):
    for name in names.split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(0)).save(tmp_path / name)
    assert evident_rule(find_files([tmp_path])) == evident


def test_slides_pair_by_name_whichever_part_is_the_patient(tmp_path):
    (folder := tmp_path / "shg-he-pairs").mkdir()
    cores = ["1B_A1", "1B_D2", "X01Y15", "pancreas_4", "pancreas_41"]
    for name in [f"{core}_{kind}.tif" for core in cores for kind in ("shg", "he")][:-1]:
        Image.fromarray(noise(0)).save(folder / name)
    found = find_files([tmp_path])
    rules = name_rules(found)
    assert [rules["File name"](scan.path) for scan in found.scans] == cores
    for rule in rules.values():
        assert "shg" not in [rule(scan.path) for scan in found.scans]
        assert pair_slides(found, rule) == [*(folder / f"{c}_he.tif" for c in cores[:-1]), None]
