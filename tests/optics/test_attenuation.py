import numpy as np
import pytest
from scipy import optimize

from benchmarks.phantoms import INDEX, as_scan, exported, mean_signal, speckled_db, tilted
from napari_octclf.core.errors import MissingInfoError, NotApplicableError
from napari_octclf.core.scan import Spacing, SystemOptics
from napari_octclf.optics.attenuation import AttenuationSettings, beer_line, depth_resolved
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.optics.system import stated_rolloff

SURFACE = tilted(12, 96)
OPTICS = SystemOptics(rolloff=stated_rolloff(4), focus_um=300, rayleigh_um=120)


def prepared(signal, **described):
    return PreparedScan(as_scan(speckled_db(signal), **described))


@pytest.mark.parametrize("mu", [2, 4.4, 9.1, 14])
@pytest.mark.parametrize("store", [np.asarray, exported])
@pytest.mark.parametrize("optics", [None, OPTICS])
def test_the_median_is_the_truth(mu, store, optics):
    db = speckled_db(mean_signal(SURFACE, 256, mu, snr_db=28, optics=optics))
    found = PreparedScan(as_scan(store(db), optics=optics)).attenuation()
    assert np.isfinite(found).mean() > 0.98
    assert np.nanmedian(found) == pytest.approx(mu, rel=0.03)


@pytest.mark.parametrize(("top", "store"), [(0, np.asarray), (7, np.asarray), (30, exported)])
def test_clear_tissue_that_shows_hardly_any_noise_is_not_taken_for_it(top, store):
    # The export clips the air to 0.
    db = speckled_db(mean_signal(np.full((12, 64), top), top + 140, 2, snr_db=70)) - 35
    scan = PreparedScan(as_scan(store(db)))
    assert np.mean(np.abs(scan.surface() - top) <= 1) > 0.95
    assert scan.tissue().all()
    assert np.nanmedian(scan.attenuation()) == pytest.approx(2, rel=0.04)


def test_a_small_fragment_in_a_large_field_is_not_clipped():
    surface = np.full((64, 128), np.nan)
    surface[30:40, 60:70] = 30
    found = prepared(mean_signal(surface, 512, 9, snr_db=38)).attenuation()
    assert np.median(found[32:38, 62:68]) == pytest.approx(9, rel=0.04)


def test_a_wide_scan_shows_no_seam_between_the_pieces_it_is_fitted_in():
    scan = prepared(mean_signal(tilted(4, 1100), 128))
    whole = scan.beer_model().fit(slice(None), slice(None)).mu_per_mm
    np.testing.assert_allclose(scan.attenuation(), whole, rtol=1e-4)


def test_uncorrected_optics_read_as_scattering():
    assert np.nanmedian(prepared(mean_signal(SURFACE, 256, 2, optics=OPTICS)).attenuation()) > 2.5


def test_one_aline_agrees_with_scipys_fit_of_the_exponential():
    signal = mean_signal(SURFACE, 256, 6, snr_db=45) + 1
    found = PreparedScan(as_scan(10 * np.log10(signal).astype(np.float32))).attenuation()
    line = signal[4, 40, int(SURFACE[4, 40]) :][:140]
    z = np.arange(140) * 0.005 / INDEX
    (_, mu), _ = optimize.curve_fit(lambda z, a, mu: a * np.exp(-2 * mu * z), z, line, (1e4, 3))
    assert found[4, 40] == pytest.approx(mu, rel=0.01)


@pytest.mark.parametrize("gain", [0.1, 5])
def test_the_fit_starts_below_a_darker_or_brighter_epithelium(gain):
    signal = mean_signal(SURFACE, 256, 5)
    signal[np.arange(256) < SURFACE[..., None] + 28] *= gain
    scan = prepared(signal)
    assert np.median(scan.epithelium()) == pytest.approx(28, abs=1)
    assert np.nanmedian(scan.attenuation()) == pytest.approx(5, rel=0.03)
    assert abs(np.nanmedian(scan.attenuation(AttenuationSettings(epithelium=False))) - 5) > 0.7


def test_glare_holes_and_rising_signal_are_left_out_with_a_reason():
    surface = SURFACE.copy()
    surface[:, 70:] = np.nan
    signal = mean_signal(surface, 256, np.where(np.arange(96) < 20, -0.8, 5), snr_db=25)
    signal[6, 40, int(surface[6, 40]) :][:3] *= 1e3
    scan = prepared(signal)
    found, model = scan.attenuation(), scan.beer_model()
    assert np.isnan(found[:, :15]).mean() > 0.95
    assert np.isfinite(found[:, 30:60]).sum() == 12 * 30 - 1
    for x, word in [(40, "glare"), (85, "no tissue"), (5, "steadily")]:
        assert np.isnan(found[6, x])
        assert word in beer_line(model, 6, x).left_out


@pytest.mark.parametrize(("thickness", "glare_db"), [(1, 15), (6, 22), (10, 15)])
def test_glare_over_the_whole_surface_leaves_the_coefficient(thickness, glare_db):
    shines = np.arange(160) < SURFACE[..., None] + thickness
    signal = mean_signal(SURFACE, 160, 9.1, 10) * np.where(shines, 10 ** (glare_db / 10), 1)
    scan = prepared(signal, step_um=10)
    for epithelium in (True, False):
        found = scan.attenuation(AttenuationSettings(epithelium=epithelium))
        assert np.median(found) == pytest.approx(9.1, rel=0.02)


def test_tissue_far_from_the_focus_is_left_out():
    surface = np.where(np.arange(96) < 48, 20.0, 150.0) * np.ones((12, 1))
    optics = SystemOptics(focus_um=150, rayleigh_um=60)
    found = prepared(
        mean_signal(surface, 400, snr_db=45, optics=optics), optics=optics
    ).attenuation()
    assert np.nanmedian(found[:, :44]) == pytest.approx(5, rel=0.05)
    assert np.isnan(found[:, 52:]).all()


@pytest.mark.parametrize("denoise", [False, True])
def test_the_plotted_fit_is_the_one_behind_the_map(denoise):
    scan, settings = prepared(mean_signal(SURFACE, 256)), AttenuationSettings(denoise=denoise)
    line = beer_line(scan.beer_model(settings), 5, 33)
    assert line.mu_per_mm == pytest.approx(scan.attenuation(settings)[5, 33], rel=1e-3)
    truth_db = 35 - 8.686 * 5 * line.points_um / 1000
    np.testing.assert_allclose(line.line_db, truth_db, atol=1)


def test_denoising_steadies_single_alines():
    scan = prepared(mean_signal(SURFACE, 256))
    plain, calm = (scan.attenuation(AttenuationSettings(average_px=1, denoise=d)) for d in (0, 1))
    assert np.nanstd(calm) < 0.8 * np.nanstd(plain)
    assert np.nanmedian(calm) == pytest.approx(5, rel=0.03)


@pytest.mark.parametrize(("mu", "optics"), [(2, None), (9, None), (4.4, OPTICS)])
def test_the_depth_resolved_estimate_holds_down_to_its_last_samples(mu, optics):
    scan = prepared(mean_signal(np.full((4, 300), 30.0), 256, mu, optics=optics), optics=optics)
    found = depth_resolved(scan.beer_model(), 1)
    rows = np.flatnonzero(np.isfinite(found).all(axis=1))
    assert np.isnan(found[:28]).all()
    assert found[rows[:10]].mean() == pytest.approx(mu, rel=0.08)
    assert found[rows[-10:]].mean() == pytest.approx(mu, rel=0.08)


def test_the_depth_resolved_estimate_tells_two_layers_apart():
    z = np.arange(256)
    mu = np.select([z < 30, z < 58], [0, 3], 8.0)
    signal = 1e3 * mu * np.exp(-2 * np.cumsum(mu) * 0.005 / INDEX) * np.ones((4, 300, 1))
    found = depth_resolved(prepared(signal).beer_model(), 1)
    assert np.nanmean(found[33:55]) == pytest.approx(3, rel=0.08)
    assert np.nanmean(found[62:120]) == pytest.approx(8, rel=0.08)


@pytest.mark.parametrize(
    ("unknown", "field"),
    [
        ({"spacing": Spacing()}, "spacing"),
        ({"refractive_index": None}, "refractive_index"),
        ({"db_range": None}, "db_range"),
        ({"db_range": None, "scale": None}, "scale"),
    ],
)
def test_no_coefficient_is_made_up(unknown, field):
    scan = as_scan(exported(speckled_db(mean_signal(SURFACE, 128))), **unknown)
    with pytest.raises(MissingInfoError, match="phantom") as refusal:
        PreparedScan(scan).attenuation()
    assert refusal.value.fields == (field,)


def test_an_shg_stack_has_no_coefficient():
    with pytest.raises(NotApplicableError):
        prepared(mean_signal(SURFACE, 64), modality="shg").attenuation()
