import numpy as np
import pytest
import shapely
from shapely import box

from napari_octclf.core.geometry import rasterise
from napari_octclf.core.scan import ScanDescription
from napari_octclf.study.placement import carry, disagreements, list_regions, training_regions
from napari_octclf.study.records import Region, ScanRecord, Source
from napari_octclf.workflows.labelled import labelled_scans
from napari_octclf.workflows.plan import class_infos, settle_groups


def add_scan(study, patient="P1"):
    with study.edit("Add") as edit:
        for name, suspicious in {"Healthy": False, "HGS": True, "CC": True}.items():
            edit.tissue_class(name, suspicious=suspicious)
        return edit.put(
            ScanRecord(
                specimen_id=edit.specimen(edit.patient(patient), "A").id,
                name=f"{patient}.npy",
                source=Source(
                    absolute="gone.npy", relative=None, fingerprint=patient, signature=""
                ),
                description=ScanDescription(spacing={"y": 100, "x": 100}),
                shape=(100, 100, 1),
            )
        ).id


def draw(study, name, outline, reader="", scan_id=1, **more):
    with study.edit("Draw") as edit:
        place = {"outline": outline, "plane": "enface", "scan_id": scan_id}
        return edit.put(Region(class_id=edit.find_class(name).id, reader=reader, **place, **more))


def taught(study):
    state = study.state
    return sorted(
        (state.classes[each.region.class_id].name, round(each.outline.area))
        for each in training_regions(state, 1)
    )


@pytest.mark.parametrize("order", [1, -1])
def test_the_inner_outline_wins_in_training_and_in_listed_areas(study, order):
    add_scan(study)
    nested = [("Healthy", 0, 50), ("HGS", 10, 30), ("Healthy", 15, 20), ("Exclude", 40, 100)]
    for name, low, high in nested[::order]:
        draw(study, name, box(low, low, high, high))
    expected = [("Exclude", 3600), ("HGS", 375), ("Healthy", 25), ("Healthy", 2000)]
    assert taught(study) == expected
    listed = [(each.label, round(each.area_mm2 * 100)) for each in list_regions(study.state)]
    assert sorted(listed) == expected


@pytest.mark.parametrize("order", [1, -1])
def test_one_outline_under_two_classes_never_teaches_a_lesion_as_healthy(study, order):
    add_scan(study)
    for name in ["HGS", "Healthy"][::order]:
        draw(study, name, box(0, 0, 9, 9))
    assert taught(study) == [("HGS", 81)]


def test_disputed_tissue_does_not_train_until_it_is_settled(study):
    add_scan(study)
    draw(study, "HGS", box(0, 0, 20, 20), "Ann")
    draw(study, "HGS", box(0, 0, 20, 22), " bo")
    draw(study, "HGS", box(50, 50, 60, 60), "Ann")
    draw(study, "Healthy", box(80, 0, 90, 30), "BO")
    assert study.state.readers == ["Ann", "bo"]
    assert taught(study) == [("Exclude", 140), ("HGS", 400), ("Healthy", 300)]
    (place,) = disagreements(study.state, 1)
    assert (place.said, place.outline.area) == ({"Ann": "HGS", "bo": None}, 100)
    for reader, expected in {
        "Ann": [("Exclude", 40), ("HGS", 100), ("HGS", 400), ("Healthy", 300)],
        "bo": [("Exclude", 40), ("HGS", 400), ("Healthy", 300)],
        None: [("Exclude", 140), ("HGS", 400), ("Healthy", 300)],
    }.items():
        with study.edit("Settle") as edit:
            edit.put(place.settled(reader))
        assert taught(study) == expected
        assert not disagreements(study.state, 1)
    with study.edit("Choose") as edit:
        edit.amend(study.state.arrangement, teacher="bo")
    assert taught(study) == [("HGS", 440), ("Healthy", 300)]


def test_silence_disputes_a_lesion_only_from_a_reader_who_has_read_the_whole_scan(study):
    add_scan(study)
    draw(study, "HGS", box(0, 0, 20, 20), "Ann")
    draw(study, "Healthy", box(50, 50, 52, 60), "Bo", strength="stroke")
    assert taught(study) == [("HGS", 400), ("Healthy", 20)]
    with study.edit("Read") as edit:
        edit.mark_read(1, "Cy")
    assert taught(study) == [("Exclude", 400), ("Healthy", 20)]


@pytest.mark.parametrize("seed", range(8))
def test_two_readers_train_what_a_count_of_pixels_says_that_they_agree_on(study, seed):
    add_scan(study)
    rng, field = np.random.default_rng(seed), (slice(0, 100), slice(0, 100))
    painted = np.zeros((2, 100, 100), int)
    for reader, canvas in zip("AB", painted, strict=True):
        for radius in sorted(rng.uniform(5, 40, 4), reverse=True):
            disc = shapely.Point(rng.uniform(30, 70, 2)).buffer(radius)
            region = draw(study, rng.choice(["Healthy", "HGS", "CC"]), disc, reader)
            canvas[rasterise(disc, field)] = region.class_id
    exclude, healthy = 1, 2
    a, b = painted
    expected = np.where(a == b, a, np.where(a + b == healthy, healthy, exclude))
    found = np.zeros_like(a)
    for each in training_regions(study.state, 1):
        found[rasterise(each.outline, field)] = each.region.class_id
    np.testing.assert_array_equal(found, expected)


def test_an_outline_stays_closed_when_each_row_is_rounded_differently():
    def move(points):
        return 2 * points + 1e-13 * np.arange(len(points))[:, None]

    assert (carry(box(1, 1, 4, 3), move) ^ box(2, 2, 8, 6)).area < 1e-6


@pytest.mark.parametrize("from_side", ["HGS", "Healthy"])
def test_a_bscan_region_and_one_from_above_never_teach_an_a_line_as_both(study, from_side):
    add_scan(study)
    draw(study, "Healthy" if from_side == "HGS" else "HGS", box(0, 0, 20, 20))
    with study.edit("Draw on a B-scan") as edit:
        edit.amend(study.state.scans[1], shape=(100, 100, 50))
        place = {"outline": box(10, 5, 30, 9), "plane": "bscan", "bscan": 8, "scan_id": 1}
        edit.put(Region(class_id=edit.find_class(from_side).id, **place))
    groups = settle_groups(study.state, ())
    (scan,), _ = labelled_scans(study.state, groups, class_infos(study.state, groups))
    areas = {each.suspicious: each.outline.area for each in scan.drawn}
    assert areas == ({True: 20, False: 390} if from_side == "HGS" else {True: 400, False: 10})
