import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from benchmarks.phantoms import as_scan, exported, mean_signal, speckled_db, tilted
from napari_octclf.core.arrays import MemoryStore
from napari_octclf.core.errors import Cancelled
from napari_octclf.core.geometry import Corrections, SurfacePoint
from napari_octclf.core.progress import Progress
from napari_octclf.core.scan import Scan, ScanDescription
from napari_octclf.io.scans import read_scan
from napari_octclf.optics import volume
from napari_octclf.optics.prepared import PreparedScan

SURFACE = tilted(40, 48)
DB = speckled_db(mean_signal(SURFACE, 160))


class Watched:
    """An array on disk that counts the values read from it."""

    def __init__(self, values):
        self.values, self.shape, self.dtype, self.reads = values, values.shape, values.dtype, []

    def __getitem__(self, key):
        self.reads.append(self.values[key].size)
        return self.values[key]


def all_maps(prepared):
    return [prepared.surface(), prepared.tissue(), prepared.multilayer(), prepared.attenuation()]


def test_flattened_views_agree_with_the_bscan():
    prepared = PreparedScan(as_scan(DB))
    start = int(prepared.surface()[7, 9])
    wanted = prepared.bscan(7)[start + np.array([3, 4, 11]), 9]
    assert [prepared.enface(depth)[7, 9] for depth in (3, 4, 11)] == list(wanted)
    assert list(prepared.stack(slice(5, 9), slice(8, 12), np.array([3, 4, 11]))[2, 1]) == list(
        wanted
    )
    signal = prepared.signal(slice(7, 8), 160)[0, :, 9]
    np.testing.assert_allclose(signal[3:40], DB[7, 9, start:][3:40], atol=0.2)
    assert np.isnan(signal).sum() == start
    assert not prepared.enface(159).any()


def test_maps_do_not_depend_on_blocks_memory_order_or_laziness(monkeypatch):
    wanted = all_maps(PreparedScan(as_scan(DB)))
    monkeypatch.setattr(volume, "BLOCK_VOXELS", 1)
    monkeypatch.setattr(volume, "_BLOCK_BYTES", 1)
    stored = Watched(np.ascontiguousarray(DB.transpose(2, 0, 1)).transpose(1, 2, 0))
    prepared = PreparedScan(as_scan(stored))
    for found, expected in zip(all_maps(prepared), wanted, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4)
    np.testing.assert_array_equal(prepared.enface(5), PreparedScan(as_scan(DB)).enface(5))
    assert max(stored.reads) < DB.size


def test_a_store_saves_reading_the_scan_again_and_follows_corrections():
    store, stored = MemoryStore(), Watched(exported(DB))
    first = PreparedScan(as_scan(stored), store=store).attenuation()
    stored.reads.clear()
    assert PreparedScan(as_scan(stored), store=store).attenuation() is first
    assert not stored.reads
    corrections = Corrections(surface=(SurfacePoint(y=5, x=5, z=100),))
    corrected = PreparedScan(as_scan(stored), corrections, store)
    assert corrected.enface(0)[5, 5] == corrected.bscan(5)[100, 5]
    assert corrected.attenuation()[5, 5] != first[5, 5]


def test_threads_share_one_result_and_a_cancelled_one_is_not_kept():
    prepared, stop = PreparedScan(as_scan(DB)), threading.Event()
    stop.set()
    with pytest.raises(Cancelled):
        prepared.surface(Progress(stop=stop))
    with ThreadPoolExecutor(4) as pool:
        assert len({id(found) for found in pool.map(lambda _: prepared.composite(), range(4))}) == 1


def test_the_literal_grey_scale_spans_60_db_below_the_robust_maximum():
    grey = PreparedScan(as_scan(DB), literal=True).bscan(3).T
    wanted = ((DB[3] - np.quantile(DB, 0.999)) * 255 / 60 + 255).clip(0, 255)
    np.testing.assert_allclose(grey, wanted, atol=3)


def test_eq_1_puts_the_mean_at_128_and_three_sd_at_the_ends():
    picture = np.random.default_rng(0).normal(150, 12, (60, 60, 1)).astype(np.uint8)
    prepared = PreparedScan(Scan(picture))
    np.testing.assert_array_equal(prepared.image(), picture)
    mean, variance = prepared.level_moments()
    assert (mean, variance) == pytest.approx((picture.mean(), picture.var()))
    wanted = ((picture - mean) / (3 * variance**0.5) * 128 + 128).clip(0, 255)
    np.testing.assert_allclose(prepared.with_levels(mean, variance**0.5).image(), wanted, atol=0.51)
    np.testing.assert_array_equal(prepared.image(), picture)


def test_a_stack_with_no_surface_is_read_from_its_first_slice():
    fibres = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(64, 64, 30)), (4, 1, 2))
    stack = (fibres / fibres.std() * 30 + 70).clip(0, 255).astype(np.uint8)
    prepared = PreparedScan(Scan(stack))
    np.testing.assert_array_equal(prepared.enface(3), stack[..., 3])
    assert prepared.tissue().all()
    assert "No surface" in prepared.findings()[0]


@given(
    st.tuples(*[st.sampled_from([1, 2, 3, 9, 35])] * 3),
    st.sampled_from([0.0, 7.0, np.nan, np.inf, None]),
    st.sampled_from(["db", "amplitude", None]),
)
def test_tiny_blank_and_broken_scans_give_maps_of_the_right_shape(shape, fill, scale):
    values = np.random.default_rng(0).normal(0, 9, shape) if fill is None else np.full(shape, fill)
    prepared = PreparedScan(as_scan(values.astype(np.float32), scale=scale))
    assert prepared.tissue().shape == prepared.enface(0).shape == shape[:2]
    assert np.isfinite(prepared.level_moments()).all()
    if shape[2] > 1:
        assert np.isfinite(prepared.multilayer()[..., ::2]).all()
        assert scale is None or prepared.attenuation().shape == shape[:2]


def test_real_needles_stand_out_from_the_lines_that_cross_the_whole_scan(reference_data):
    for path in (reference_data / "volumes" / "needle").iterdir():
        prepared = PreparedScan(read_scan(path, ScanDescription(axes="zyx")))
        mask = prepared.tissue()
        assert 0.03 < np.isfinite(prepared.surface()).mean() < 0.15
        assert mask.mean() > 0.02
        assert prepared.enface(2)[mask].mean() > 150 > 10 > prepared.enface(2)[~mask].mean()


def test_a_real_fibre_stack_needs_nobody_to_say_that_it_is_shg(reference_data):
    scan = read_scan(
        reference_data / "volumes/stack_example_small.tif", ScanDescription(axes="zyx")
    )
    np.testing.assert_array_equal(PreparedScan(scan).enface(12), scan.data[:, :, 12])
    assert PreparedScan(scan).tissue().mean() > 0.95
