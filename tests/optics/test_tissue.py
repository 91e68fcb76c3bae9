import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import morphology

from benchmarks.phantoms import as_scan, exported, mean_signal, speckled_db, tilted
from napari_octclf.core.geometry import BrushStroke, Corrections
from napari_octclf.core.scan import Scan, ScanDescription
from napari_octclf.io.scans import read_scan
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.optics.tissue import open_by_reconstruction, tidy

Y, X = np.mgrid[:80, :80]
DISC = np.hypot(Y - 40, X - 40) < 28
SURFACE = tilted(80, 80, top=15, rise=10)


def agreement(scan, truth):
    return np.mean(PreparedScan(scan).image_tissue() == truth)


def colour_scan(picture):
    picture = picture.clip(0, 255).astype(np.uint8)
    return Scan(picture.mean(axis=2, keepdims=True).astype(np.uint8), colour=picture)


@given(st.integers(0, 99))
def test_tidying_bits_equals_the_papers_grey_operations_then_a_threshold(seed):
    image = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(48, 48)), 2)
    disc = morphology.disk(2)
    opened = morphology.reconstruction(morphology.erosion(image, disc), image)
    closed = -morphology.reconstruction(-morphology.dilation(opened, disc), -opened)
    np.testing.assert_array_equal(tidy(image > 0, 2), closed > 0)


@pytest.mark.parametrize("paraffin_db", [-99, 8, 20])
def test_air_and_paraffin_are_left_out(paraffin_db):
    paraffin = mean_signal(SURFACE, 128, 0.3, snr_db=paraffin_db)
    signal = np.where(DISC[..., None], mean_signal(SURFACE, 128), paraffin)
    assert agreement(as_scan(speckled_db(signal)), DISC) > 0.96
    assert agreement(Scan(exported(speckled_db(signal))), DISC) > 0.96


def test_paraffin_on_one_side_only_is_left_out():
    paraffin = mean_signal(SURFACE, 128, 0.3, snr_db=20)
    signal = np.where((X < 56)[..., None], mean_signal(SURFACE, 128), paraffin)
    assert agreement(as_scan(speckled_db(signal)), X < 56) > 0.97


@pytest.mark.parametrize("store", [np.asarray, exported])
def test_a_mosaics_empty_corner_is_not_taken_for_its_background(store):
    paraffin = mean_signal(SURFACE, 128, 0.3, snr_db=20)
    values = store(speckled_db(np.where(DISC[..., None], mean_signal(SURFACE, 128), paraffin)))
    empty = ((Y > 45) & (X > 45)) | (X == 0)
    values[empty] = 0 if store is exported else np.nan
    prepared = PreparedScan(as_scan(values))
    assert np.isnan(prepared.surface()[empty]).all()
    assert np.mean(prepared.tissue() == DISC & ~empty) > 0.96
    assert np.nanmedian(prepared.attenuation()) == pytest.approx(5, rel=0.03)


@pytest.mark.parametrize("darker_db", [0, 6, 12])
def test_a_volume_that_is_all_tissue_stays_whole_even_if_part_is_darker(darker_db):
    darker = mean_signal(SURFACE, 128, 4, snr_db=35 - darker_db)
    signal = np.where(DISC[..., None], mean_signal(SURFACE, 128, 9), darker)
    assert PreparedScan(as_scan(speckled_db(signal))).tissue().all()


def test_background_is_dark_in_a_grey_image_and_white_in_a_stained_one():
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 90, (80, 80)), 1)[
        ..., None
    ]
    grey, stained = (130 + texture).astype(np.uint8), np.array([200, 110, 170]) + texture
    assert agreement(Scan(grey), True) == 1
    assert agreement(colour_scan(stained), True) == 1
    assert agreement(Scan(np.where(DISC[..., None], grey, 3).astype(np.uint8)), DISC) > 0.9
    assert agreement(colour_scan(np.where(DISC[..., None], stained, 244)), DISC) > 0.94


def test_a_bscans_mask_holds_the_band_with_its_edge_and_its_dark_layers():
    surface = tilted(1, 200, top=60)
    below = np.arange(300) - surface[..., None]
    signal = np.select([below < 0, below < 30, below < 50, below < 80], [0, 300, 2, 3000], 0)
    mask = PreparedScan(Scan(exported(speckled_db(signal)))).image_tissue().T
    assert mask[(below[0] >= -1) & (below[0] < 80)].all()
    assert not mask[(below[0] < -8) | (below[0] > 92)].any()


@pytest.mark.parametrize("name", ["P01/01.jpg", "P51/01.jpg"])
def test_padding_and_a_stripe_leave_a_real_bscans_mask(reference_data, name):
    scan = read_scan(reference_data / "oct-fluid" / name, ScanDescription(axes="zx"))
    values = np.pad(scan.data, ((0, 0), (60, 60), (80, 80)))
    values[:, 360:390, :] = 255
    plain, changed = (PreparedScan(Scan(each)).image_tissue() for each in (scan.data, values))
    moved = np.delete(plain != changed[80:-80, 60:-60], np.s_[300:330], axis=1)
    assert moved.sum() < 0.02 * plain.sum()


def test_later_brush_strokes_cover_earlier_ones():
    strokes = (
        BrushStroke(points=((10, 40), (70, 40)), radius=5.5, tissue=False),
        BrushStroke(points=((40, 40),), radius=2.5, tissue=True),
        BrushStroke(points=((-50, -50),), radius=3, tissue=False),
    )
    scan = Scan(np.full((80, 80, 1), 100, np.uint8))
    wanted = np.hypot(X - X.clip(10, 70), Y - 40) > 5.5
    wanted |= np.hypot(X - 40, Y - 40) < 2.5
    np.testing.assert_array_equal(PreparedScan(scan, Corrections(strokes=strokes)).tissue(), wanted)


def test_real_tiles_of_solid_tissue_stay_whole(reference_data):
    folder = reference_data / "he-texture" / "images"
    paths = [
        path for name in ("TUMOR", "LYMPHO") for path in sorted((folder / name).iterdir())[::4]
    ]
    assert np.mean([PreparedScan(read_scan(path)).tissue().all() for path in paths]) > 0.9


def test_real_retinas_keep_their_bright_pixels(reference_data):
    for path in sorted((reference_data / "oct-retina" / "images").glob("*/*"))[::30]:
        prepared = PreparedScan(read_scan(path, ScanDescription(axes="zx")))
        smooth = ndimage.uniform_filter(prepared.image()[..., 0], 5)
        mask = prepared.image_tissue()
        assert mask[smooth > np.quantile(smooth, 0.85)].mean() > 0.97
        assert mask.mean() < 0.7


@given(st.integers(0, 99), st.sampled_from([1, 1.5, 2.9, 3, 5, 7.3]))
def test_the_parts_that_hold_a_disc_are_those_of_a_distance_transform(seed, radius):
    mask = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(50, 70)), 2.5) > 0.02
    cores = ndimage.distance_transform_edt(mask) > radius
    expected = ndimage.binary_propagation(cores, np.ones((3, 3)), mask)
    np.testing.assert_array_equal(open_by_reconstruction(mask, radius), expected)
