"""What each format says about its axes and spacing."""

import nibabel
import numpy as np
import pytest
import tifffile
import zarr

from napari_octclf.core.errors import MissingInfoError, OctclfError
from napari_octclf.core.scan import Spacing, describe
from napari_octclf.io.scans import read_scan
from napari_octclf.io.slides import open_slide


def test_imagej_steps_follow_the_axes_that_the_user_names(tmp_path, volume):
    path = tmp_path / "a.tif"
    metadata = {"axes": "ZYX", "unit": "\\u00B5m", "spacing": 0.02, "zunit": "mm"}
    tifffile.imwrite(path, volume, imagej=True, resolution=(1 / 7, 1 / 3), metadata=metadata)
    assert read_scan(path, describe(axes="yzx")).spacing == Spacing(y=20, z=3, x=7)
    assert read_scan(path, describe(spacing={"x": 9})).spacing == Spacing(z=20, y=3, x=9)
    assert "z was taken as depth" in read_scan(path).notes[0]


def test_bscans_under_the_name_of_a_z_stack_are_not_read_as_one(tmp_path):
    decay = np.linspace(200, 20, 64)[:, None] * (np.arange(64) > 10)[:, None]
    bscans = np.random.default_rng(0).poisson(decay + 5, (20, 64, 40)).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.ome.tif", bscans, metadata={"axes": "ZYX", "PhysicalSizeZ": 9})
    with pytest.raises(MissingInfoError, match="brightness"):
        read_scan(tmp_path / "a.ome.tif")


def test_ome_units(tmp_path, volume):
    sizes = {"PhysicalSizeZ": 0.004, "PhysicalSizeZUnit": "mm", "PhysicalSizeY": 11}
    sizes |= {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm", "axes": "ZYX"}
    tifffile.imwrite(tmp_path / "a.ome.tif", volume, metadata=sizes)
    scan = read_scan(tmp_path / "a.ome.tif")
    assert (scan.shape, scan.spacing) == ((14, 18, 10), Spacing(z=4, y=11, x=0.5))


@pytest.mark.parametrize(
    ("per_unit", "unit", "expected"),
    [
        (72, "INCH", None),
        (300, "INCH", None),
        (2400, "INCH", None),
        (185, "INCH", None),
        (118.11, "CENTIMETER", None),
        (1, "CENTIMETER", None),
        (2000, "NONE", None),
        (5080, "INCH", 5),
        (1250, "CENTIMETER", 8),
    ],
)
def test_print_resolutions_are_no_spacing(tmp_path, volume, per_unit, unit, expected):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, volume[0], resolution=(per_unit, per_unit), resolutionunit=unit)
    assert read_scan(path, describe(axes="zx")).spacing == Spacing(z=expected, x=expected)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_nifti_spacing_and_scaling_agree_with_nibabel(tmp_path, volume, name):
    image = nibabel.Nifti1Image(volume * 0.01 - 9, np.diag([0.01, 0.02, 0.005, 1]), dtype=np.int16)
    nibabel.save(image, tmp_path / name)
    assert read_scan(tmp_path / name).spacing == Spacing()
    image.header.set_xyzt_units("mm")
    nibabel.save(image, tmp_path / name)
    scan = read_scan(tmp_path / name)
    assert scan.spacing == Spacing(x=10, y=20, z=5)
    expected = nibabel.load(tmp_path / name).get_fdata().transpose(1, 0, 2)
    np.testing.assert_allclose(scan.data, expected, atol=1e-5)


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr_scales_multiply(tmp_path, volume, version):
    units = {"t": "second", "c": None, "z": "millimeter", "y": "micrometer", "x": None}
    multiscale = {
        "axes": [{"name": name, "unit": unit} for name, unit in units.items()],
        "datasets": [
            {"path": "s0", "coordinateTransformations": [{"scale": [1, 1, 0.002, 3, 1]}, {}]}
        ],
        "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 2, 2, 2]}],
    }
    said = {"multiscales": [multiscale]}
    said = {"ome": said} if version == 3 else said
    group = zarr.create_group(tmp_path / "a.zarr", zarr_format=version, attributes=said)
    group.create_array("s0", data=volume[None, None])
    scan = read_scan(tmp_path / "a.zarr")
    assert scan.spacing == Spacing(z=4, y=6)
    np.testing.assert_array_equal(scan.data, volume.transpose(1, 2, 0))


def test_xml_entities_in_ome_are_refused(tmp_path, volume):
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(path, volume[0], metadata={"Name": "NAME"})
    xml = tifffile.tiffcomment(path).replace("NAME", "&a;")
    tifffile.tiffcomment(path, xml.replace("<OME", '<!DOCTYPE OME [<!ENTITY a "aa">]><OME', 1))
    with pytest.raises(OctclfError, match=r"a\.ome\.tif.*entities"):
        read_scan(path)


def test_real_myoct_files(reference_data):
    scan = read_scan(reference_data / "oct-surface/DSRecon_Slice32.tif")
    assert (scan.shape, scan.description.scale) == ((1, 500, 354), "db")
    assert (scan.spacing.x, scan.spacing.z) == pytest.approx((1, 1.4089), abs=1e-4)
    assert scan.description.db_range == pytest.approx((-27.66, 23.90), abs=0.01)
    indexed = read_scan(reference_data / "oct-surface" / scan.name, describe(refractive_index=1.33))
    assert indexed.spacing.z / 1.33 == pytest.approx(scan.spacing.z)
    bare = read_scan(reference_data / "oct-surface/DSOld49_Slice49.tif")
    assert (bare.shape, bare.spacing, bare.description.scale) == ((1, 500, 291), Spacing(), None)


def test_72_dpi_that_a_converter_turned_into_micrometres_is_no_spacing(tmp_path, volume):
    sizes = {"axes": "ZYX", "PhysicalSizeX": 25400 / 72, "PhysicalSizeY": 100}
    tifffile.imwrite(tmp_path / "a.ome.tif", volume, metadata=sizes)
    scan = read_scan(tmp_path / "a.ome.tif")
    assert (scan.shape, scan.spacing) == ((14, 18, 10), Spacing(y=100))


def test_a_tiff_whose_spacing_was_cut_off_is_refused(tmp_path, volume):
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(path, volume[0], metadata={"PhysicalSizeX": 5})
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(OctclfError, match=r"a\.ome\.tif.*cut short"):
        read_scan(path)


@pytest.mark.parametrize(
    ("unit", "per_unit", "tag", "expected"),
    [
        ("\\u03BCm", 0.1, "NONE", 10),
        ("\u03bcm", 0.1, "NONE", 10),
        ("inch", 2540, "INCH", 10),
        ("inch", 300, "INCH", None),
        ("um", 1000, "CENTIMETER", 10),
        ("um", 0.1, "CENTIMETER", 10),
        ("furlong", 1, "NONE", None),
    ],
)
def test_imagej_units(tmp_path, volume, unit, per_unit, tag, expected):
    said = {"description": f"ImageJ=1.54f\nunit={unit}\n".encode(), "metadata": None}
    tifffile.imwrite(
        tmp_path / "a.tif", volume[0], resolution=(per_unit,) * 2, resolutionunit=tag, **said
    )
    assert read_scan(tmp_path / "a.tif").spacing == Spacing(y=expected, x=expected)
    assert open_slide(tmp_path / "a.tif").pixel_um == expected


@pytest.mark.parametrize(
    ("zooms", "unit", "expected"),
    [
        ((1, 1, 1), "mm", Spacing()),
        ((1, 1, 1), "micron", Spacing()),
        ((0.01, 1, 0.005), "mm", Spacing(x=10, z=5)),
        ((0.01, 0.02, 0.005), "micron", Spacing()),
    ],
)
def test_placeholders_and_impossible_spacings_are_not_believed(
    tmp_path, volume, zooms, unit, expected
):
    image = nibabel.Nifti1Image(volume, np.diag([*zooms, 1]))
    image.header.set_xyzt_units(unit)
    nibabel.save(image, tmp_path / "a.nii")
    scan = read_scan(tmp_path / "a.nii", describe(axes="xyz"))
    assert (scan.spacing, "placeholder" in scan.notes[0]) == (expected, True)
    for wrong in ({"z": 0.005}, {"y": 0.02}, {"x": 10_000}):
        with pytest.raises(OctclfError, match="state it in µm"):
            read_scan(tmp_path / "a.nii", describe(axes="xyz", spacing=wrong))
    assert (
        read_scan(tmp_path / "a.nii", describe(axes="xyz", spacing={"y": 1000})).spacing.y == 1000
    )


def test_a_flat_nifti_has_x_first(tmp_path, volume):
    image = nibabel.Nifti1Image(volume[0].T, np.diag([0.01, 0.02, 1, 1]))
    image.header.set_xyzt_units("mm")
    nibabel.save(image, tmp_path / "a.nii")
    scan = read_scan(tmp_path / "a.nii")
    np.testing.assert_array_equal(scan.data[..., 0], volume[0])
    assert scan.spacing == Spacing(x=10, y=20)
