import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from benchmarks.phantoms import INDEX, as_scan, exported, mean_signal, speckled_db, tilted
from napari_octclf.core.scan import Scan
from napari_octclf.optics.levels import Linear
from napari_octclf.optics.multilayer import MultilayerSettings, averaged, describe_runs
from napari_octclf.optics.prepared import PreparedScan


def slab(mu=5.0, top=30, depth=256, gain_db=0):
    return speckled_db(mean_signal(tilted(12, 64, top), depth, mu)) + np.float32(gain_db)


@given(st.integers(0, 999), st.integers(9, 200), st.floats(0, 3))
def test_each_aline_equals_numpys_polynomial_fit(seed, length, fall):
    rng = np.random.default_rng(seed)
    line = (230 - fall * np.arange(210) + rng.normal(0, 8, 210)).clip(0, 255).astype(np.uint8)
    run, z = line[5 : 5 + length].astype(float), np.arange(length)
    fit = np.polynomial.Polynomial.fit(z, run, 7)(z)
    below = np.flatnonzero(fit < fit[0] - 40)
    half = (
        np.interp(40 - fit[0], -fit[below[0] - 1 :][:2], z[below[0] - 1 :][:2])
        if below.size
        else np.nan
    )
    found = describe_runs(line[None, None, 5:], np.array([[length]]), Linear(1, -40))
    np.testing.assert_allclose(found[0, 0], [run[0], half, run.std()], atol=0.02)


@pytest.mark.parametrize("mu", [4.4, 9.1])
def test_half_intensity_depth_is_where_beers_law_has_fallen_ten_db(mu):
    smooth = 10 * np.log10(mean_signal(tilted(8, 64), 256, mu, snr_db=55) + 1)
    depth_um = PreparedScan(as_scan(smooth.astype(np.float32))).multilayer()[..., 1]
    assert np.median(depth_um) == pytest.approx(1000 * 10 / (8.686 * mu), rel=0.03)


def test_gain_and_the_specimens_height_change_nothing():
    low = slab(top=60, depth=300)
    composite = PreparedScan(as_scan(low)).composite()
    for other in (low + np.float32(17), low[..., 30:]):
        assert np.abs(PreparedScan(as_scan(other)).composite() - composite.astype(int)).mean() < 4


def test_the_composite_is_not_stretched_scan_by_scan():
    clear, dense = (PreparedScan(as_scan(slab(mu))).composite().mean((0, 1)) for mu in (3, 12))
    assert clear[1] > 1.8 * dense[1]
    assert clear[2] < 0.7 * dense[2]


def test_an_aline_that_never_falls_has_no_depth_unless_read_literally():
    smooth = 10 * np.log10(mean_signal(tilted(8, 64), 256, 0.5) + 1).astype(np.float32)
    prepared = PreparedScan(as_scan(smooth))
    assert np.isnan(prepared.multilayer()[..., 1]).all()
    np.testing.assert_allclose(prepared.literally().multilayer()[..., 1], 500, rtol=0.01)


def test_a_shallow_scan_uses_what_it_has_and_says_so():
    prepared = PreparedScan(as_scan(slab(depth=150)))
    start = int(prepared.surface()[3, 60])
    assert prepared.multilayer()[3, 60, 2] == pytest.approx(
        prepared.bscan(3)[start:, 60].std(), 0.02
    )
    assert "end before the analysed depth" in prepared.findings()[0]


def test_without_a_scale_the_depth_is_at_half_the_grey_level():
    z = np.arange(200) - 40
    line = np.where(z >= 0, 200 - 2 * z, 0).clip(0).astype(np.uint8)
    prepared = PreparedScan(Scan(np.tile(line, (4, 16, 1))), literal=True)
    np.testing.assert_allclose(prepared.multilayer()[2, 8, :2], [200, 50], atol=0.1)
    assert prepared.depth_unit == "pixels"


@pytest.mark.parametrize("black_db", [-25, -70])
def test_without_a_scale_the_depth_is_half_way_to_the_noise_however_grey_that_is(black_db):
    db = speckled_db(mean_signal(tilted(12, 96), 256, 9.0, snr_db=35))
    scan = as_scan(exported(db, (black_db, 50)), scale=None, db_range=None)
    # The fit starts beneath three samples of glare, which is 0.8 dB down.
    wanted_um = 1000 * (35 - 0.8) / 2 / (8.686 * 9.0)
    assert np.median(PreparedScan(scan).multilayer()[..., 1]) == pytest.approx(wanted_um, rel=0.05)


def test_averaging_frames_calms_speckle():
    prepared = PreparedScan(as_scan(slab(mu=0.1)))
    plain, calm = (prepared.multilayer(MultilayerSettings(average_frames=n)) for n in (1, 5))
    assert calm[..., 2].mean() / plain[..., 2].mean() == pytest.approx(5**-0.5, rel=0.08)


def test_the_plotted_aline_is_the_one_behind_the_map():
    db = slab()
    prepared = PreparedScan(as_scan(db))
    aline = prepared.aline(5, 20)
    np.testing.assert_allclose(aline.profile, db[5, 20].clip(aline.profile.min()), atol=0.2)
    assert aline.fit_depths[[0, 1]] == pytest.approx([15 / INDEX, 20 / INDEX])
    assert aline.half_depth == pytest.approx(prepared.multilayer()[5, 20, 1], rel=1e-4)
    assert np.interp(aline.half_depth + 15 / INDEX, aline.fit_depths, aline.fit) == pytest.approx(
        aline.fit[0] - 10, abs=0.01
    )


@given(st.integers(1, 25), st.integers(1, 40))
def test_the_average_in_depth_equals_scipys(frames, depth):
    runs = np.random.default_rng(depth).integers(0, 256, (2, 3, depth), np.uint8)
    means = ndimage.uniform_filter1d(runs.astype(float), frames, mode="reflect")
    np.testing.assert_array_equal(averaged(runs, frames), np.floor(means + 0.5 + 1e-9))
