import getpass
import json
import shutil
from itertools import permutations

import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_octclf.core.errors import OctclfError
from napari_octclf.study.records import Region, TissueClass
from napari_octclf.study.sources import ScanHandle
from napari_octclf.study.study import Study, label_history
from tests.textures import add_images, texture


def tables(state):
    names = ("classes", "patients", "specimens", "scans", "slides", "alignments", "regions")
    return [list(getattr(state, name).items()) for name in names]


def one_scan(study, patient="007"):
    return add_images(study, [(patient, "Healthy", texture("Healthy", 0))])[0]


def draw(study, scan_id, name="HGS", side=9):
    with study.edit("Draw") as edit:
        outline, class_id = shapely.box(0, 0, side, side), edit.tissue_class(name).id
        return edit.put(Region(class_id=class_id, outline=outline, plane="enface", scan_id=scan_id))


def act(study, scan_id, action, number):
    classes, regions = study.state.diagnoses, list(study.state.regions.values())
    if action == "draw" or not regions:
        draw(study, scan_id, f"Class {number}", number + 2)
        return
    region = regions[number % len(regions)]
    with study.edit(action) as edit:
        if action == "delete":
            edit.delete(region)
        elif action == "move":
            edit.put(region.but(outline=shapely.affinity.translate(region.outline, 0.1, 1 / 3)))
        else:
            edit.merge_class(study.state.classes[region.class_id], classes[number % len(classes)])


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.sampled_from(["draw", "delete", "move", "merge"]), st.integers(0, 5)),
        max_size=8,
    )
)
def test_any_edits_are_on_disk_at_once_and_undo_and_redo_exactly(tmp_path_factory, actions):
    with Study.create(tmp_path_factory.mktemp("edits") / "study") as study:
        scan_id = one_scan(study)
        states = [tables(study.state)]
        for action, number in actions:
            act(study, scan_id, action, number)
            states += [tables(study.state)] * (tables(study.state) != states[-1])
        with Study(study.folder) as other:
            for earlier in states[-2::-1]:
                study.undo()
                other.refresh()
                assert tables(other.state) == tables(study.state) == earlier
            for _ in states[1:]:
                study.redo()
            other.refresh()
            assert tables(other.state) == states[-1]


def test_an_edit_that_fails_changes_nothing(study):
    def half_done():
        with study.edit("Add") as edit:
            edit.patient("A")
            edit.tissue_class("  ")

    with pytest.raises(OctclfError, match="needs a name"):
        half_done()
    assert not study.state.patients
    assert not Study(study.folder).state.patients


def test_names_are_text_and_one_spelling_is_one_class(study):
    nasty = "x'); DROP TABLE regions; --"
    with study.edit("Add") as edit:
        assert edit.tissue_class("HGS") == edit.tissue_class(" hgs ")
        edit.patient(nasty)
        with pytest.raises(OctclfError, match="Merge"):
            edit.rename_class(edit.tissue_class("Other"), "hGs")
    assert [p.name for p in Study(study.folder).state.patients.values()] == [nasty]


def said(study):
    return {tissue.name: tissue.suspicious for tissue in study.state.diagnoses}


@pytest.mark.parametrize(
    "expected",
    [
        {"Healthy tube": False, "HGS": True},
        {"Normal": False, "Stroma": None},
        {"Normal": False, "Fallopian tube": None},
        {"Healthy": False, "Artefact": None},
        {"Healthy": False, "HGS": None, "CC": None},
        {"Fat": None, "Muscle": None},
        {"A": None, "B": None},
        {"Tumour": True, "Stroma": None, "Tumour stroma": None, "Adjacent to cancer": None},
        {"Benign tumour": False, "No cancer": False, "Triple-negative carcinoma": True},
        {"Not normal": None, "Healthy with STIC": None, "Negative for carcinoma": None},
    ],
)
def test_suspicion_is_presumed_only_where_names_leave_no_doubt_in_any_order(study, expected):
    for names in permutations(expected):
        with study.edit("Add") as edit:
            for name in names:
                edit.tissue_class(name)
        assert said(study) == expected
        study.undo()


def test_a_presumption_lapses_and_the_users_word_does_not(study, octclf):
    for name in ("HGS", "Healthy", "CC"):
        with study.edit("Add") as edit:
            edit.tissue_class(name)
    assert said(study) == {"HGS": None, "Healthy": False, "CC": None}
    with study.edit("Delete") as edit:
        edit.delete(edit.diagnosis("CC"))
    assert said(study) == {"HGS": True, "Healthy": False}
    with pytest.raises(SystemExit, match=r"no diagnosis 'HSG'.*HGS, Healthy"):
        octclf("classes", study.folder, "--suspicious", "HSG")
    octclf("classes", study.folder, "--suspicious", "hgs")
    with study.edit("Add") as edit:
        edit.tissue_class("Fibroma")
    assert json.loads(octclf("classes", study.folder, "--json").out)["classes"] == [
        {"name": "HGS", "suspicious": True},
        {"name": "Healthy", "suspicious": False},
        {"name": "Fibroma", "suspicious": None},
    ]


def test_a_diagnosis_follows_its_class_and_outlives_it(study):
    one_scan(study)
    with study.edit("Diagnose") as edit:
        edit.amend(study.state.specimens[1], diagnosis_id=edit.tissue_class("HGSC").id)
        edit.merge_class(edit.diagnosis("HGSC"), edit.tissue_class("HGS"))
    assert study.state.diagnosis_of(study.state.scans[1]).name == "HGS"
    with study.edit("Delete") as edit:
        edit.delete(edit.diagnosis("HGS"))
    assert study.state.diagnosis_of(study.state.scans[1]) is None


def test_the_labels_key_follows_all_that_changes_what_trains(study):
    region = draw(study, one_scan(study))
    state, keys = study.state, [study.state.labels_key]
    for record, fields in [
        (state.specimens[1], {"diagnosis_id": region.class_id}),
        (state.specimens[1], {"status": "excluded"}),
        (state.patients[1], {"locked": True}),
        (state.arrangement, {"teacher": "Ann"}),
        (region, {"strength": "stroke"}),
        (region, {"reader": "Ann"}),
        (state.specimens[1], {"notes": "Friable", "status": "reviewed"}),
        (region, {"comment": "Sure"}),
    ]:
        with study.edit("Change") as edit:
            edit.amend(record, **fields)
        keys.append(study.state.labels_key)
        study.undo()
    assert len(set(keys[:-2])) == 7
    assert keys[-2:] == [keys[0]] * 2


def test_removing_a_patient_takes_their_regions_and_undo_brings_them_back(study):
    one_scan(study)
    before = tables(study.state)
    with study.edit("Remove") as edit:
        edit.delete(study.state.patients[1])
    assert not study.state.scans
    assert not study.state.regions
    study.undo()
    assert tables(Study(study.folder).state) == before


def test_two_windows_keep_both_edits_and_neither_undoes_the_others(study):
    scan_id = one_scan(study)
    with Study(study.folder) as other:
        mine, theirs = draw(study, scan_id), draw(other, scan_id, "CC")
        assert mine.id != theirs.id
        with other.edit("Relabel") as edit:
            edit.put(mine.but(class_id=theirs.class_id))
        with pytest.raises(OctclfError, match="another window"):
            study.undo()
    assert study.state.regions[mine.id].class_id == theirs.class_id


def test_undo_never_orphans_what_another_window_added(study):
    scan_id = one_scan(study)
    with Study(study.folder) as other:
        theirs = draw(other, scan_id)
    with pytest.raises(OctclfError, match="depends on it"):
        study.undo()
    assert theirs.id in Study(study.folder).state.regions


@pytest.mark.parametrize("with_its_scans", [True, False])
def test_a_moved_study_finds_its_scans(tmp_path, with_its_scans):
    with Study.create(tmp_path / "lab" / "study") as study:
        scan_id = one_scan(study)
    moved = shutil.move(tmp_path / ("lab" if with_its_scans else "lab/study"), tmp_path / "é new")
    with Study(moved / "study" if with_its_scans else moved) as study:
        image = ScanHandle.of(study, study.state.scans[scan_id]).open().image()
    assert (image[..., 0] == texture("Healthy", 0)).all()


def test_the_history_says_who_changed_which_label(study):
    region = draw(study, one_scan(study))
    with study.edit("Relabel") as edit:
        edit.put(region.but(class_id=edit.tissue_class("CC").id))
    with study.edit("Remove") as edit:
        edit.delete(study.state.patients[1])
    own = [change for change in label_history(study) if change.region_id == region.id]
    assert [(c.action, c.before, c.after) for c in own] == [
        ("Remove", "CC", None),
        ("Relabel", "HGS", "CC"),
        ("Draw", None, "HGS"),
    ]
    assert {(c.author, c.patient) for c in own} == {(getpass.getuser(), "007")}


def test_the_labels_key_follows_labels_and_not_colours(study):
    region = draw(study, one_scan(study))
    stamp = study.state.labels_key
    with study.edit("Recolour") as edit:
        edit.put(edit.rows(TissueClass)[region.class_id].but(colour="#123456"))
    assert study.state.labels_key == stamp
    with study.edit("Relabel") as edit:
        edit.put(region.but(class_id=edit.tissue_class("Healthy").id))
    assert study.state.labels_key != stamp
    study.undo()
    assert study.state.labels_key == stamp


def test_green_waits_for_a_class_that_is_not_suspicious(study):
    with study.edit("Add") as edit:
        colours = [edit.tissue_class(name).colour for name in ("HGS", "Healthy")]
    assert colours == ["#d55e00", "#009e73"]


def test_a_path_that_is_not_text_is_refused_by_name(study, tmp_path):
    with pytest.raises(OctclfError, match="Rename"):
        study.refer_to(tmp_path / "M\udcfcller.tif", "", "")
