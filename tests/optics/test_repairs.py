"""The same tissue gives the same levels and maps, whatever else the field or the file holds."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from benchmarks.invariance import stripe_ratio
from benchmarks.phantoms import INDEX, as_scan, exported, mean_signal, speckled_db, tilted
from napari_octclf.core.geometry import Corrections, SurfacePoint
from napari_octclf.core.scan import ScanDescription
from napari_octclf.features.bscan_texture import depth_slope
from napari_octclf.io.scans import read_scan
from napari_octclf.optics.attenuation import depth_resolved
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.optics.runs import runs_from
from napari_octclf.workflows.maps import check_quality, compute_maps

SURFACE = tilted(48, 128)
SIGNAL = mean_signal(SURFACE, 192)
DB = speckled_db(SIGNAL)
RANGE = (-30.0, 55.0)
EDGES = np.array([0, 12, 36, 72])
UNSCALED = {"scale": None, "db_range": None}


def layers(values, **described):
    return PreparedScan(as_scan(values, **described)).layers(EDGES)


def grades(prepared):
    return {check.name: check.grade for check in check_quality(prepared)}


@given(
    st.integers(0, 99),
    st.permutations(range(3)),
    st.sampled_from(["u1", ">i2", "f4"]),
    st.booleans(),
    st.integers(1, 2),
)
@example(0, [0, 2, 1], "u1", False, 1)
@example(1, [1, 2, 0], "u1", True, 1)
def test_runs_equal_plain_indexing_in_any_type_and_memory_order(
    seed, order, dtype, backwards, step
):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 200, (5, 9, 23)).astype(dtype).transpose(order)[:, ::step]
    values = values[..., ::-1] if backwards else values
    starts = rng.integers(-3, 9, values.shape[:2])
    wanted = np.take_along_axis(
        values, (starts[..., None] + np.arange(20)).clip(0, values.shape[2] - 1), axis=2
    )
    np.testing.assert_array_equal(runs_from(values, starts, 20), wanted)


def test_grey_levels_count_from_the_noise_floor():
    # The mean of an exponential intensity's dB lies Euler's constant of nepers below its mean.
    floor_db = -10 * np.euler_gamma / np.log(10)
    for gain_db in (0, 17):
        prepared = PreparedScan(as_scan(DB + np.float32(gain_db)))
        assert prepared.noise_db == pytest.approx(floor_db + gain_db, abs=0.1)
        wanted = ((DB[3] - floor_db + 6) * 255 / 60).clip(0, 255)
        np.testing.assert_allclose(prepared.bscan(3).T, wanted, atol=1.7)


FILES = {
    "float dB": (lambda db: db, {}),
    "8-bit export": (lambda db: exported(db, RANGE), {"db_range": RANGE}),
    "unscaled 16-bit": (lambda db: ((db + 40) * 500).clip(0).astype("u2"), UNSCALED),
    "unscaled intensity": (lambda db: 10 ** (db / 10), UNSCALED),
}


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("change", ["air", "zeros", "margin", "crop", "stripe", "bright block"])
def test_what_else_is_in_the_field_changes_no_level(file, change):
    save, described = FILES[file]
    db, kept = DB.copy(), np.s_[:, :80]
    if change == "air":
        db = np.concatenate([speckled_db(np.zeros((48, 128, 240)), 1), db], axis=2)
    elif change == "margin":
        db = np.concatenate([db, speckled_db(np.zeros((48, 256, 192)), 1)], axis=1)
    elif change == "crop":
        db = db[:, :96]
    elif change == "stripe":
        db[:, 100:112] = RANGE[1]
    elif change == "bright block":
        db[:, 96:] = speckled_db(SIGNAL[:, 96:] * 20)
    values = np.pad(
        save(db), ((0, 0), (0, 0), (60 * (change == "zeros"), 60 * (change == "zeros")))
    )
    plain, changed = layers(save(DB), **described)[kept], layers(values, **described)[kept]
    np.testing.assert_allclose(changed.mean(axis=(0, 1)), plain.mean(axis=(0, 1)), atol=1.0)


@pytest.mark.parametrize(
    "widen", [np.uint16(257), np.uint16(256), np.uint16(1), np.float32(1 / 255)]
)
def test_an_8_bit_scan_in_a_wider_type_is_the_same_scan(widen):
    values = exported(DB)
    np.testing.assert_array_equal(layers(values * widen, **UNSCALED), layers(values, **UNSCALED))


@pytest.mark.parametrize("source", ["detector", "light"])
def test_gain_steps_are_taken_out(source):
    steps = np.random.default_rng(1).normal(0, 2, (48, 1, 1)).astype(np.float32)
    if source == "detector":
        # Its steps may last, too.
        striped = DB + steps + 4 * (np.arange(48) > 30)[:, None, None].astype(np.float32)
    else:
        striped = speckled_db(SIGNAL * 10 ** (steps / 10))
    prepared = PreparedScan(as_scan(striped))
    assert stripe_ratio(prepared) < 1.2
    left_db = (prepared.layers(EDGES) - layers(DB)).mean(axis=(1, 2)) * 60 / 255
    assert left_db.std() < (0.25 if source == "detector" else 0.9)
    assert not PreparedScan(as_scan(DB)).gains().any()


@pytest.mark.parametrize("rows", [slice(20, 21), slice(20, 23), slice(10, 30)])
def test_a_lesion_that_fills_bscans_is_not_flattened(rows):
    signal = SIGNAL.copy()
    signal[rows] = mean_signal(SURFACE[rows], 192, 2.0, snr_db=28)
    steps = np.random.default_rng(1).normal(0, 1.5, (48, 1, 1)).astype(np.float32)
    prepared = PreparedScan(as_scan(speckled_db(signal) + steps))
    first, mu = prepared.multilayer()[..., 0] * 60 / 255, prepared.attenuation()
    assert first[32:].mean() - first[rows].mean() == pytest.approx(7, abs=1.5)
    single = prepared.attenuation(prepared.beer_model().settings.but(average_px=1))
    assert np.nanmedian(single[rows]) == pytest.approx(2, abs=0.4)
    assert np.nanmedian(mu[32:]) == pytest.approx(5, abs=0.2)


@pytest.mark.parametrize("mu", [4.4, 9.1])
@pytest.mark.parametrize(("thickness", "glare_db"), [(1, 15), (3, 15), (6, 22)])
def test_glare_leaves_the_half_intensity_depth_and_the_stack(mu, thickness, glare_db):
    signal = mean_signal(SURFACE, 192, mu)
    below = np.arange(192) - SURFACE[..., None]
    glaring = signal * np.where(below < thickness, 10 ** (glare_db / 10), 1)
    plain, shiny = (PreparedScan(as_scan(speckled_db(each))) for each in (signal, glaring))
    depths = [np.nanmedian(each.multilayer()[..., 1]) for each in (plain, shiny, shiny.literally())]
    assert depths[1] == pytest.approx(depths[0], rel=0.08)
    assert depths[2] < 0.75 * depths[0]
    assert np.abs((shiny.layers(EDGES) - plain.layers(EDGES)).mean(axis=(0, 1))).max() < 7
    assert depths[0] == pytest.approx(1000 * 10 / (8.686 * mu), rel=0.15)


@pytest.mark.parametrize("lost", ["black", "noise", "saturated"])
def test_dropped_bscans_are_read_from_their_neighbours(lost):
    values = exported(DB, RANGE)
    noise = exported(speckled_db(np.zeros((2, 128, 192))), RANGE)
    values[21:23] = {"black": 0, "noise": noise, "saturated": 255}[lost]
    prepared = PreparedScan(as_scan(values, db_range=RANGE))
    assert prepared.tissue().all()
    assert np.flatnonzero(prepared.dropped()).tolist() == [21, 22]
    for found in (prepared.layers(EDGES), prepared.enface(9), prepared.surface()):
        np.testing.assert_array_equal(found[21:23], found[[20, 23]])
    assert "2 in all" in prepared.findings()[0]
    assert grades(prepared)["Stripes"] == "fair"


def test_a_wide_saturated_stripe_is_left_out_and_not_made_up():
    values = exported(DB, RANGE)
    values[:, 30:34] = values[:, 80:92] = 255
    prepared = PreparedScan(as_scan(values, db_range=RANGE))
    assert np.flatnonzero(~prepared.tissue().all(axis=0)).tolist() == list(range(80, 92))
    assert "9% of the scan is saturated" in prepared.findings()[0]


@pytest.mark.parametrize("where", [np.s_[:, 80:92], np.s_[20:32]])
def test_a_streak_that_still_has_speckle_is_saturated_and_moves_no_other_aline(where):
    values, streak = exported(DB, RANGE), np.zeros(SURFACE.shape, bool)
    plain = PreparedScan(as_scan(values.copy(), db_range=RANGE))
    values[where] = np.random.default_rng(0).integers(235, 256, values[where].shape)
    streak[where] = True
    prepared = PreparedScan(as_scan(values, db_range=RANGE))
    np.testing.assert_array_equal(prepared.saturated(), streak)
    assert np.mean((prepared.surface() == plain.surface())[~streak]) > 0.99


def test_tissue_that_fills_its_alines_is_no_streak():
    surface = np.where(np.arange(128) < 30, 0, SURFACE)
    prepared = PreparedScan(as_scan(speckled_db(mean_signal(surface, 192, 3, snr_db=50))))
    assert not prepared.saturated().any()


def test_a_volume_stored_upside_down_is_turned_over_and_says_so():
    upright, turned = (compute_maps(PreparedScan(as_scan(db))) for db in (DB, DB[..., ::-1]))
    np.testing.assert_array_equal(turned.arrays["surface"], 191 - upright.arrays["surface"])
    np.testing.assert_array_equal(turned.arrays["attenuation"], upright.arrays["attenuation"])
    assert "upside down" in turned.notes[0]
    assert not upright.notes


def test_a_bscan_stored_upside_down_has_the_same_maps_on_its_own_pixels():
    upright, stored = (PreparedScan(as_scan(db)) for db in (DB[:1], DB[:1, :, ::-1]))
    wanted, found = compute_maps(upright), compute_maps(stored)
    wanted.arrays["surface"] = 191 - wanted.arrays["surface"]
    np.testing.assert_equal(found.arrays, wanted.arrays)
    assert "upside down" in found.notes[0]
    for read in (
        PreparedScan.image,
        PreparedScan.image_tissue,
        lambda each: depth_resolved(each.beer_model(), 0),
    ):
        np.testing.assert_array_equal(read(stored)[::-1], read(upright))
    click = Corrections(surface=(SurfacePoint(y=0, x=60, z=130),))
    assert stored.with_corrections(click).surface()[0, 60] == 130


def test_the_quality_checks_name_each_fault():
    assert set(grades(PreparedScan(as_scan(DB))).values()) == {"good"}
    faint = speckled_db(mean_signal(SURFACE, 192, 2, snr_db=9))
    assert grades(PreparedScan(as_scan(faint)))["Signal"] == "poor"
    (check,) = [
        check
        for check in check_quality(
            PreparedScan(as_scan(exported(DB, (-20, 33)), db_range=(-20, 33)))
        )
        if check.grade != "good"
    ]
    assert (check.name, check.grade) == ("Saturation", "poor")
    assert "scan this again" in check.finding
    gap = DB.copy()
    gap[20:30] = speckled_db(np.zeros((10, 128, 192)))
    assert grades(PreparedScan(as_scan(gap)))["Stripes"] == "poor"


def test_the_real_finger_loses_its_stripes(reference_data):
    prepared = PreparedScan(
        read_scan(reference_data / "volumes/finger", ScanDescription(axes="yzx"))
    )
    assert stripe_ratio(prepared) <= 1.5
    assert not prepared.volume.upside_down
    # There the finger has left the scan, and only the scanner's own lines show.
    assert np.isnan(prepared.surface()[:40, 420:]).all()
    assert not (prepared.multilayer()[..., 1] >= 100).any()


@pytest.mark.parametrize("mu", [4.4, 9.1])
def test_the_bscan_methods_attenuation_is_clear_of_the_noise_floor(mu):
    prepared = PreparedScan(as_scan(speckled_db(mean_signal(SURFACE, 256, mu, snr_db=13))))
    signal = prepared.signal(slice(0, 48), 140).mean(axis=0)
    plain, cleared = (
        -depth_slope(signal, np.isfinite(signal), noise_db) * 1000 * INDEX / 5 / 8.686
        for noise_db in (None, prepared.noise_db)
    )
    assert plain < 0.85 * mu
    assert cleared == pytest.approx(mu, rel=0.05)


@pytest.mark.parametrize("mu", [2.0, 9.0])
def test_glare_does_not_hide_a_dim_epithelium_from_the_fit(mu):
    below = np.arange(256) - SURFACE[..., None]
    gain_db = np.select([below < 2, below < 22], [13.0, -5.0])
    signal = mean_signal(SURFACE, 256, mu) * 10 ** (gain_db / 10)
    found = PreparedScan(as_scan(speckled_db(signal))).attenuation()
    assert np.nanmedian(found) == pytest.approx(mu, rel=0.04)
