import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from benchmarks.phantoms import as_scan
from napari_octclf.core.scan import Scan
from napari_octclf.optics.edges import without_lines
from napari_octclf.optics.runs import binned, transposed
from napari_octclf.optics.volume import CodedVolume

sizes = st.integers(1, 40)


def noise(shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


@given(st.tuples(st.integers(1, 3), sizes, sizes))
def test_transposing_equals_numpy(shape):
    planes = noise(shape)
    np.testing.assert_array_equal(transposed(planes), planes.transpose(0, 2, 1))


@given(st.permutations(range(3)), st.integers(-30, 30), st.integers(1, 30))
def test_flattening_reads_each_aline_from_its_start_in_any_memory_order(order, shift, depth):
    values = noise((3, 5, 20))
    stored = np.ascontiguousarray(values.transpose(order)).transpose(np.argsort(order))
    starts = np.random.default_rng(1).integers(0, 8, (3, 5)) + shift
    wanted = np.take_along_axis(values, (starts[..., None] + np.arange(depth)).clip(0, 19), 2)
    found = CodedVolume(Scan(stored)).flattened(slice(None), starts, depth)
    np.testing.assert_array_equal(found, wanted)


@given(sizes, sizes, st.sampled_from([1, 2, 4]))
def test_binning_is_the_mean_of_each_box(rows, columns, size):
    values = noise((rows, columns, 3))
    padded = np.pad(values, ((0, -rows % size), (0, -columns % size), (0, 0)), mode="edge")
    means = padded.reshape(len(padded) // size, size, -1, size, 3).mean(axis=(1, 3))
    np.testing.assert_allclose(binned(values, size, size), means, atol=0.5)


@pytest.mark.parametrize("thickness", [5, 7, 17])
def test_removing_lines_is_a_grey_opening(thickness):
    values = noise((2, 3, 60))
    wanted = ndimage.grey_opening(values, (1, 1, thickness), mode="constant")
    np.testing.assert_array_equal(without_lines(values, thickness), wanted)


@pytest.mark.parametrize(
    ("scale", "stored"),
    [
        ("db", lambda db: db),
        ("db", lambda db: db.astype(float)),
        ("intensity", lambda db: 10 ** (db / 10)),
        ("amplitude", lambda db: 10 ** (db / 20)),
        ("amplitude", lambda db: np.rint(10 ** (db / 20)).astype(np.uint16)),
    ],
)
def test_every_scale_comes_back_as_the_same_decibels(scale, stored):
    db = np.random.default_rng(0).uniform(45, 90, (4, 9, 50)).astype(np.float32)
    volume = CodedVolume(as_scan(stored(db), scale=scale))
    np.testing.assert_allclose(volume.levels.db(volume.read(slice(None))), db, atol=0.2)


def test_a_16_bit_export_spans_its_db_range():
    values = np.random.default_rng(0).integers(1, 65536, (2, 9, 50)).astype(np.uint16)
    volume = CodedVolume(as_scan(values, db_range=(-10, 50)))
    wanted = values / 65535 * 60 - 10
    np.testing.assert_allclose(volume.levels.db(volume.read(slice(None))), wanted, atol=0.2)


@given(
    st.permutations(range(3)),
    st.sampled_from(["u2", ">i2", "f4", "f8"]),
    st.sampled_from([None, "db", "intensity"]),
    st.booleans(),
)
def test_compiled_codes_equal_numpys_in_any_type_and_memory_order(order, dtype, scale, padded):
    values = np.random.default_rng(0).uniform(900, 9000, (5, 9, 23)).astype(dtype)
    values[..., :3] *= not padded
    volume = CodedVolume(as_scan(values.copy(), scale=scale))
    _ = volume.levels
    if values.dtype.kind == "f":
        values[0, 0, 3:8] = np.nan, np.inf, -np.inf, -1, 1e30
    values = values.transpose(order)[:, ::-2]
    np.testing.assert_array_equal(volume.encode(values), volume.levels.encode(values))
