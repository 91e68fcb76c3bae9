import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from benchmarks.phantoms import as_scan, exported, mean_signal, speckled_db, tilted
from benchmarks.surface import hits_within
from napari_octclf.core.geometry import Corrections, SurfacePoint
from napari_octclf.core.scan import ScanDescription
from napari_octclf.io.scans import read_scan
from napari_octclf.optics.correction import corrected_surface
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.optics.surface import best_paths

DEPTH = 256
TRUTH = tilted(12, 160)


def found(signal):
    return PreparedScan(as_scan(speckled_db(signal))).surface()


def share_right(surface, truth, within=1):
    return np.mean((np.abs(surface - truth) <= within) | (np.isnan(surface) & np.isnan(truth)))


@given(st.integers(0, 999), st.floats(0, 1), st.floats(0, 2))
def test_the_path_is_the_best_of_all_paths(seed, step, jump):
    scores = np.random.default_rng(seed).normal(size=(4, 4))

    def worth(path):
        return scores[range(4), path].sum() - np.minimum(step * abs(np.diff(path)), jump).sum()

    best = max(worth(list(path)) for path in itertools.product(range(4), repeat=4))
    assert worth(best_paths(scores[None], step, jump)[0]) == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize(("mu", "snr_db"), [(2, 15), (5, 35), (14, 25)])
def test_a_tilted_surface_is_found(mu, snr_db):
    assert share_right(found(mean_signal(TRUTH, DEPTH, mu, snr_db=snr_db)), TRUTH) > 0.96


def test_axial_blur_lifts_the_surface_little_however_great_the_contrast():
    signal = ndimage.gaussian_filter1d(mean_signal(TRUTH, DEPTH, snr_db=55), 1.2)
    assert share_right(found(signal), TRUTH, 2) > 0.95


def test_linear_intensity_needs_no_stated_scale():
    intensity = 10 ** (speckled_db(mean_signal(TRUTH, DEPTH, 3)) / 10)
    assert share_right(PreparedScan(as_scan(intensity, scale=None)).surface(), TRUTH) > 0.95


def test_a_coverslip_brighter_than_the_tissue_is_passed_over():
    signal = mean_signal(TRUTH + 40, DEPTH)
    signal[..., 45:48] += 1e5
    assert share_right(found(ndimage.gaussian_filter1d(signal, 0.7)), TRUTH + 40, 2) > 0.98


@pytest.mark.parametrize("glare_db", [12, 30])
def test_a_coverslip_that_touches_the_tissue_leaves_the_surface_and_the_levels(glare_db):
    signal, above = mean_signal(TRUTH, DEPTH), TRUTH[..., None] - np.arange(DEPTH)
    covered = signal + 10 ** (3.5 + glare_db / 10) * ((above == 1) | (above == 2))
    plain, under = (PreparedScan(as_scan(speckled_db(each))) for each in (signal, covered))
    assert share_right(under.surface(), TRUTH, 2) > 0.98
    layers = [each.layers(np.array([0, 5, 40])).mean(axis=(0, 1)) for each in (plain, under)]
    np.testing.assert_allclose(*layers, atol=2)


def test_the_surface_dips_into_a_small_gap_beneath_a_coverslip():
    x, level = np.arange(160), np.full((1, 160), 60.0)
    truth = level + np.clip(14 - 1.2 * np.abs(x - 80), 0, 8).round()
    # Real glass has a skirt, which lifts the gap above the noise.
    above = level[..., None] - np.arange(DEPTH)
    signal = (
        mean_signal(truth, DEPTH) + np.where((above > 0) & (above < 7), 3e4, 0) + 2 * (above < 7)
    )
    assert share_right(found(signal)[:, 76:84], truth[:, 76:84], 2) > 0.9


@pytest.mark.parametrize("roofed", [True, False])
def test_a_cysts_thin_roof_is_the_surface_and_an_open_pit_is_followed(roofed):
    level, cyst = tilted(1, 240, top=60), np.abs(np.arange(240) - 120) < 36
    floor, below = level + 70 * cyst, np.arange(DEPTH) - level[..., None]
    signal = mean_signal(floor, DEPTH, 3) + 2e3 * roofed * ((below >= 0) & (below < 4))
    assert share_right(found(signal), level if roofed else floor, 2) > 0.93


def test_a_flank_that_moves_sideways_between_bscans_is_kept_to():
    moves = np.tile([0, 7, 3, 8], 3)[:, None]
    truth = 30 + 2.0 * (np.arange(160) + moves - 70).clip(0)
    signal = mean_signal(truth, 320, snr_db=12) + 3e3 * (
        np.abs(np.arange(320) - truth[..., None] - 2) < 3
    )
    assert share_right(found(signal), truth, 4) > 0.95


def test_a_brighter_layer_beneath_is_not_the_surface():
    signal = mean_signal(TRUTH, DEPTH, 3, snr_db=22) + mean_signal(TRUTH + 40, DEPTH)
    assert share_right(found(signal), TRUTH) > 0.95


def test_streaks_of_glare_do_not_lift_the_surface():
    signal = mean_signal(TRUTH, DEPTH)
    signal[:, 50:53] += 3e3
    assert share_right(found(signal), TRUTH) > 0.95


@pytest.mark.parametrize("mu", [2, 14])
def test_a_scan_that_was_cropped_at_its_surface_starts_there(mu):
    assert share_right(found(mean_signal(0 * TRUTH, DEPTH, mu)), 0 * TRUTH) > 0.98


def test_a_hole_has_no_surface():
    truth = TRUTH.copy()
    truth[:, 60:100] = np.nan
    assert share_right(found(mean_signal(truth, DEPTH)), truth) > 0.97


def test_a_scanners_own_faint_line_is_no_surface_beside_the_tissue():
    truth = np.where(np.arange(160) < 110, TRUTH + 120, np.nan)
    signal = mean_signal(truth, DEPTH)
    signal[:, 116:, 70:90] += 5 * (1 + (np.arange(44) > 8))[:, None]
    assert share_right(found(signal), truth) > 0.96


def test_steep_slopes_and_cliffs_are_followed():
    truth = np.tile(np.abs(np.arange(160) * 2 % 200 - 100) + 20.0, (12, 1))
    truth[:, 120:] += 60
    assert share_right(found(mean_signal(truth, DEPTH)), truth) > 0.95


def test_a_stray_bscan_takes_its_neighbours_surface():
    truth = tilted(32, 160, top=110)
    signal = mean_signal(truth, DEPTH)
    signal[12:16, :, 60:90] += 3e3
    assert share_right(found(signal)[12:16], truth[12:16], 3) > 0.9


@pytest.mark.parametrize("scale", [None, "db"])
@pytest.mark.parametrize(("dtype", "missing"), [("u2", 0), ("f4", 0), ("f4", np.nan)])
def test_the_edge_of_missing_values_is_not_the_surface(scale, dtype, missing):
    db = speckled_db(mean_signal(TRUTH + 70, DEPTH, snr_db=20)) + 100
    values = (db * 400 if dtype == "u2" else db).astype(dtype)
    values[..., :40] = missing
    scan = as_scan(values, scale=scale, db_range=scale and (0, 65535 / 400))
    assert share_right(PreparedScan(scan).surface(), TRUTH + 70) > 0.96


def test_noise_alone_has_no_surface_and_no_tissue():
    prepared = PreparedScan(as_scan(speckled_db(np.zeros((12, 160, DEPTH)))))
    assert np.isnan(prepared.surface()).all()
    assert "No tissue" in prepared.findings()[0]


def test_the_surface_of_an_export_equals_that_of_its_floats():
    db = speckled_db(mean_signal(TRUTH, DEPTH))
    surfaces = [PreparedScan(as_scan(values)).surface() for values in (db, exported(db))]
    assert share_right(*surfaces, within=0) > 0.98


def test_three_clicks_move_the_surface_under_a_thick_layer_in_neighbouring_bscans_too():
    truth = TRUTH + 70
    signal = mean_signal(truth, DEPTH)
    signal[..., 50:80] += 2e3
    prepared = PreparedScan(as_scan(speckled_db(signal)))
    assert share_right(prepared.surface(), truth) < 0.05
    clicks = tuple(SurfacePoint(y=6, x=x, z=truth[6, x]) for x in (25, 78, 131))
    surface = prepared.with_corrections(Corrections(surface=clicks)).surface()
    assert [surface[6, int(click.x)] for click in clicks] == [click.z for click in clicks]
    assert share_right(surface, truth, 2) > 0.9


def test_a_click_on_a_right_surface_changes_nothing_and_one_in_a_hole_gives_it_a_surface():
    truth = TRUTH.copy()
    truth[:, 120:] = np.nan
    prepared = PreparedScan(as_scan(speckled_db(mean_signal(truth, DEPTH))))
    before = prepared.surface()
    clicks = (SurfacePoint(y=3, x=30, z=float(before[3, 30])), SurfacePoint(y=3, x=150, z=90))
    after = prepared.with_corrections(Corrections(surface=clicks)).surface()
    assert share_right(after[:, :100], before[:, :100], 0) > 0.99
    assert after[3, 150] == 90


def test_a_click_on_a_small_fault_leaves_the_slope_around_it_alone():
    truth = tilted(12, 160, top=80, rise=130)
    signal = mean_signal(truth, DEPTH)
    signal[:, 68:92, 100:125] += 3e3
    prepared = PreparedScan(as_scan(speckled_db(signal)), literal=True)
    assert share_right(prepared.surface()[:, 74:86], truth[:, 74:86]) < 0.1
    click = SurfacePoint(y=6, x=80, z=truth[6, 80])
    assert (
        share_right(prepared.with_corrections(Corrections(surface=(click,))).surface(), truth, 2)
        > 0.97
    )


def test_motion_between_bscans_blurs_nothing():
    truth = tilted(32, 160, top=70) + np.random.default_rng(0).integers(-20, 21, (32, 1))
    scan = as_scan(speckled_db(mean_signal(truth, DEPTH)))
    assert share_right(PreparedScan(scan).surface(), truth) > 0.97
    assert share_right(PreparedScan(scan, literal=True).surface(), truth) < 0.7


@pytest.mark.parametrize("rows", [1, 12])
@pytest.mark.parametrize("fault", ["curved black padding", "bright band", "white corner"])
def test_what_an_export_adds_at_the_top_is_not_the_surface(fault, rows):
    truth = tilted(rows, 160, top=110)
    values = exported(speckled_db(mean_signal(truth, DEPTH, snr_db=20)), (-25, 30))
    z, x = np.arange(DEPTH), np.arange(160)[:, None]
    if fault == "bright band":
        values[..., :30] = values[:, :1, int(truth.max()) :][..., :30].clip(190)
    elif fault == "white corner":
        values[:, z < 70 - x] = 255
    else:
        values[:, z < 20 + (x - 80) ** 2 / 120] = 0
    surface = PreparedScan(as_scan(values, scale=None, db_range=None)).surface()
    assert share_right(surface, truth, 2) > 0.95


def test_a_surface_under_something_thick_is_doubtful_until_it_is_corrected():
    truth = TRUTH + 70
    assert not PreparedScan(as_scan(speckled_db(mean_signal(truth, DEPTH)))).doubtful().any()
    signal = mean_signal(truth, DEPTH)
    signal[:, 50:110, 40:75] += 3e3
    prepared = PreparedScan(as_scan(speckled_db(signal)))
    wrong = np.abs(prepared.surface() - truth) > 8
    assert wrong[:, 60:100].all()
    assert prepared.doubtful()[wrong].mean() > 0.9
    assert not prepared.doubtful()[:, :30].any()
    assert "doubtful" in prepared.findings()[-1]
    clicks = tuple(SurfacePoint(y=6, x=x, z=truth[6, x]) for x in (55, 80, 105))
    assert prepared.with_corrections(Corrections(surface=clicks)).doubtful()[wrong].mean() < 0.1


def test_the_real_fish_eye_keeps_to_its_upper_layer(reference_data):
    scan = read_scan(reference_data / "volumes/fish-eye.tif", ScanDescription(axes="yzx"))
    # The upper layer begins above sample 112 throughout, and the lower one below 150.
    assert np.mean(PreparedScan(scan).surface()[:, 80:980] < 112) > 0.99


def test_real_bscans(reference_data):
    hits = np.concatenate(list(hits_within(reference_data / "oct-surface", 8).values()))
    assert hits.mean() >= 0.945


def test_a_correction_on_the_real_fingers_curve_stays_where_it_is_needed(reference_data):
    scan = read_scan(reference_data / "volumes/finger", ScanDescription(axes="yzx"))
    prepared, rng = PreparedScan(scan), np.random.default_rng(0)
    right = prepared.surface()
    y, x = np.ogrid[:120, :501]
    for row, column in [(60, 340), (100, 420), (20, 250)]:
        stroke = [
            SurfacePoint(y=row, x=at, z=right[row, at] + rng.integers(-4, 5))
            for at in range(column - 14, column + 15, 7)
        ]
        moved = np.abs(corrected_surface(prepared.volume, right, stroke) - right) > 8
        assert moved.sum() < 20
        patch = np.hypot((y - row) / 8, (x - column) / 30) < 1
        mended = corrected_surface(prepared.volume, right + 35 * patch, stroke)
        assert (np.abs(mended - right)[patch] <= 8).mean() > 0.7
        assert (np.abs(mended - right)[~patch] > 8).sum() < 100
    nudged = corrected_surface(prepared.volume, right, [SurfacePoint(y=60, x=386, z=382)])
    assert (np.abs(nudged - right) > 8).sum() < 20
    into_the_air = [SurfacePoint(y=60, x=at, z=2.1 * at - 430) for at in range(386, 450, 6)]
    assert np.isnan(corrected_surface(prepared.volume, right, into_the_air)[:25, 420:]).all()
