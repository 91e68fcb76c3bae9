import numpy as np
import pytest
import tifffile

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.scan import Spacing, describe
from napari_octclf.io.scans import read_scan, reread_scan

BSCANS = describe(axes="yzx")


def write(folder, names, shape=(6, 8)):
    for value, name in enumerate(names):
        tifffile.imwrite(folder / name, np.full(shape, value, np.uint8))


def test_natural_order_stray_files_and_gaps(tmp_path):
    write(tmp_path, [f"P7_slice{number}.tif" for number in (1, 2, 3, 9, 10)])
    write(tmp_path, ["overview.tif"], (3, 3))
    for stray in ("Thumbs.db", ".DS_Store", "._P7_slice1.tif", "notes.txt"):
        (tmp_path / stray).write_bytes(b"stray")
    scan = read_scan(tmp_path, BSCANS)
    assert list(scan.data[:, 0, 0]) == [0, 1, 2, 3, 4]
    assert "between numbers 3 and 9" in scan.notes[1]
    assert "overview.tif" in scan.notes[0]


def test_sizes_are_not_measured_across_a_wide_gap(tmp_path):
    write(tmp_path, [f"{number}.tif" for number in range(101) if number != 40])
    spaced = BSCANS.but(spacing=Spacing(y=10))
    assert read_scan(tmp_path, spaced).shape[0] == 100
    for number in range(60, 70):
        (tmp_path / f"{number}.tif").unlink()
    with pytest.raises(OctclfError, match="lacks so many slices"):
        read_scan(tmp_path, spaced)
    assert read_scan(tmp_path, BSCANS.but(spacing=Spacing(x=10))).shape[0] == 90
    assert reread_scan(tmp_path, spaced).shape[0] == 90


def test_even_steps_are_no_gap(tmp_path):
    write(tmp_path, [f"{number}.tif" for number in (0, 5, 10, 15)])
    assert read_scan(tmp_path, BSCANS).notes == ()


def test_dicom_slices_go_by_their_own_numbers(tmp_path, write_dicom):
    for name, number in enumerate((3, 1, 2)):
        write_dicom(
            tmp_path / f"IM{name}", np.full((6, 8), number, np.uint16), InstanceNumber=number
        )
    assert list(read_scan(tmp_path, BSCANS).data[:, 0, 0]) == [1, 2, 3]


@pytest.mark.parametrize("prefixes", [("ch1_", "ch2_"), ("left", "right")])
def test_two_series_are_not_joined(tmp_path, prefixes):
    write(tmp_path, [f"{prefix}{number}.tif" for prefix in prefixes for number in range(3)])
    with pytest.raises(OctclfError, match="more than one series"):
        read_scan(tmp_path, BSCANS)


def test_a_slice_of_another_size_is_named(tmp_path):
    write(tmp_path, ["1.tif", "2.tif"])
    write(tmp_path, ["3.tif"], (6, 9))
    with pytest.raises(OctclfError, match=r"3\.tif is 6 × 9"):
        read_scan(tmp_path, BSCANS)


def test_the_real_exported_series(reference_data):
    folder = reference_data / "volumes/exported-series"
    scan = read_scan(folder, BSCANS)
    files = sorted(folder.iterdir(), key=lambda file: file.stem[-4:])
    read, pages = scan.block(slice(None)), np.stack([tifffile.imread(f).T for f in files])
    np.testing.assert_array_equal(read[..., :900], pages[..., :900])
    assert read[:, 700:, 900:].max() < 200 < pages[:, 700:, 900:].max(), "its scale bar is blanked"
    assert scan.spacing == describe().spacing
    assert "5.41 µm" in scan.notes[0]
    assert "gap" in scan.notes[1]


@pytest.mark.parametrize(
    "names",
    [
        ["y0.25mm.tif", "y0.5mm.tif", "y0.75mm.tif", "y1.0mm.tif", "y1.25mm.tif"],
        ["P1.8.tif", "P1.9.tif", "P1.10.tif", "P1.11.tif", "P1.12.tif"],
        ["pos_-2.tif", "pos_-1.tif", "pos_0.tif", "pos_1.tif", "pos_2.tif"],
        ["y-1.0.tif", "y-0.5.tif", "y0.tif", "y+0.5.tif", "y+1.0.tif"],
        ["z_-50.tif", "z_-40.tif", "z_-30.tif", "z_-20.tif", "z_-10.tif"],
        ["scan-1.tif", "scan-2.tif", "scan-3.tif", "scan-4.tif", "scan-5.tif"],
        ["a - 1.tif", "a - 2.tif", "a - 3.tif", "a - 4.tif", "a - 5.tif"],
        ["b  8.tif", "b  9.tif", "b 10.tif", "b 11.tif", "b 12.tif"],
        ["focus83_1.tif", "focus7_2.tif", "focus40_3.tif", "focus9_4.tif", "focus55_5.tif"],
    ],
)
def test_the_number_that_counts_the_slices_gives_their_order(tmp_path, names):
    write(tmp_path, names)
    scan = read_scan(tmp_path, BSCANS)
    assert (list(scan.data[:, 0, 0]), scan.notes) == ([0, 1, 2, 3, 4], ())


def test_slices_are_not_ordered_by_a_clocks_seconds(tmp_path):
    write(tmp_path, ["12-00-55.tif", "12-00-58.tif", "12-01-01.tif", "12-01-04.tif"])
    with pytest.raises(OctclfError, match="order of the slices"):
        read_scan(tmp_path, BSCANS)
