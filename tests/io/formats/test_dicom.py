"""No real DICOM file was at hand: these are written with pydicom, from the standard."""

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import encapsulate

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.scan import Spacing, depth_step_um, describe
from napari_octclf.importing.folders import find_files
from napari_octclf.io.scans import read_scan
from napari_octclf.io.slides import open_slide
from napari_octclf.io.stored import WhichArrayError

EYE, BSCANS = uid.OphthalmicTomographyImageStorage, describe(axes="yzx")


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def flat(levels):
    return np.array(levels, np.uint16)[:, None, None] * np.ones((6, 8), np.uint16)


def at(places_mm):
    return [item(PlanePositionSequence=[item(ImagePositionPatient=[1, y, 0])]) for y in places_mm]


def test_tomography_is_a_stack_of_bscans_whose_depth_is_in_tissue(tmp_path, volume, write_dicom):
    measures = item(PixelSpacing=[0.004, 0.012], SliceThickness=0.01)
    write_dicom(
        tmp_path / "IM0001",
        volume,
        EYE,
        SharedFunctionalGroupsSequence=[item(PixelMeasuresSequence=[measures])],
        PerFrameFunctionalGroupsSequence=at(np.arange(10) / 20),
        RescaleSlope=0.5,
        RescaleIntercept=-3,
    )
    scan = read_scan(tmp_path / "IM0001")
    assert scan.spacing == Spacing(z=4, x=12, y=50)
    np.testing.assert_array_equal(scan.data, volume.transpose(0, 2, 1) * 0.5 - 3)
    assert "Doe" not in scan.description.model_dump_json() + "".join(scan.notes)
    indexed = read_scan(tmp_path / "IM0001", describe(refractive_index=1.4))
    assert depth_step_um(indexed.description) == pytest.approx(4)


def test_frames_go_by_their_places_and_repeats_are_averaged(tmp_path, write_dicom):
    frames = at([0, 0, 0.1, 0.1, 0.05, 0.05])
    write_dicom(
        tmp_path / "a.dcm",
        flat([1, 3, 30, 32, 9, 11]),
        EYE,
        PerFrameFunctionalGroupsSequence=frames,
    )
    scan = read_scan(tmp_path / "a.dcm")
    assert (list(scan.data[:, 0, 0]), scan.spacing.y) == ([2, 10, 31], 50)


def test_a_stack_with_a_wide_gap_has_no_spacing_to_measure_by(tmp_path, write_dicom):
    frames = at([0, 0.05, 0.1, 0.15, 0.5, 0.55])
    write_dicom(tmp_path / "a.dcm", flat(range(6)), EYE, PerFrameFunctionalGroupsSequence=frames)
    assert read_scan(tmp_path / "a.dcm").spacing.y is None


def test_bscans_at_one_place_are_no_volume(tmp_path, write_dicom):
    write_dicom(
        tmp_path / "a.dcm", flat([2, 4, 9]), EYE, PerFrameFunctionalGroupsSequence=at([0] * 3)
    )
    with pytest.raises(WhichArrayError, match="time series"):
        read_scan(tmp_path / "a.dcm")
    scan = read_scan(tmp_path / "a.dcm", describe(array="average"))
    assert (scan.shape, scan.data[0, 0, 0]) == ((1, 8, 6), 5)


@pytest.mark.parametrize("by_photograph", [False, True])
def test_a_radial_scan_is_no_volume(tmp_path, write_dicom, by_photograph):
    def turned(angle):
        c, s = round(float(np.cos(angle)), 6), round(float(np.sin(angle)), 6)
        if by_photograph:
            ends = [50 - 40 * s, 50 - 40 * c, 50 + 40 * s, 50 + 40 * c]
            return item(OphthalmicFrameLocationSequence=[item(ReferenceCoordinates=ends)])
        return item(PlaneOrientationSequence=[item(ImageOrientationPatient=[c, s, 0, 0, 0, 1])])

    frames = [turned(angle) for angle in (0, 1, 2)]
    write_dicom(tmp_path / "a.dcm", flat([5, 6, 7]), EYE, PerFrameFunctionalGroupsSequence=frames)
    with pytest.raises(WhichArrayError, match="radial"):
        read_scan(tmp_path / "a.dcm")
    assert read_scan(tmp_path / "a.dcm", describe(array="B-scan 2")).data[0, 0, 0] == 6


@pytest.mark.parametrize(("applied", "optical_um"), [("YES", 6.7), ("NO", 5)])
def test_polar_frames_lose_padding_offset_and_index(
    tmp_path, volume, write_dicom, applied, optical_um
):
    content = item(NumberOfPaddedALines=2, OCTZOffsetCorrection=3)
    write_dicom(
        tmp_path / "a.dcm",
        volume,
        ALinePixelSpacing=0.005,
        EffectiveRefractiveIndex=1.34,
        RefractiveIndexApplied=applied,
        OCTZOffsetApplied="NO",
        IVUSPullbackRate=20,
        ALineRate=1200,
        SharedFunctionalGroupsSequence=[item(IntravascularOCTFrameContentSequence=[content])],
    )
    scan = read_scan(tmp_path / "a.dcm", describe(refractive_index=1.5))
    assert scan.spacing == Spacing(z=optical_um, y=200)
    np.testing.assert_array_equal(scan.data[:, :, 3:], volume[:, :12, :-3])
    assert read_scan(tmp_path / "a.dcm").description.refractive_index == 1.34
    write_dicom(tmp_path / "a.dcm", volume, "1.2.840.10008.5.1.4.1.1.14.1")
    with pytest.raises(OctclfError, match="polar frames"):
        read_scan(tmp_path / "a.dcm", BSCANS)


def test_a_folder_of_files_named_by_uid_and_a_second_series(tmp_path, write_dicom):
    def write(series, numbers):
        for name, number in enumerate(numbers):
            write_dicom(
                tmp_path / f"1.2.826.0.{series}.{name}77",
                flat([10 * series + number])[0],
                InstanceNumber=number,
                SeriesInstanceUID=f"1.2.{series}",
                SeriesDescription=f"eye {series}",
                ImagePositionPatient=[0, 1 - number / 50, 0],
            )

    write(1, (3, 1, 2))
    scan = read_scan(tmp_path, BSCANS)
    assert (list(scan.data[:, 0, 0]), scan.spacing.y) == ([11, 12, 13], 20)
    assert [found.path for found in find_files([tmp_path]).scans] == [tmp_path]
    write(2, (4, 5, 6))
    with pytest.raises(WhichArrayError, match=r"eye 1.*eye 2"):
        read_scan(tmp_path, BSCANS)
    assert list(read_scan(tmp_path, BSCANS.but(array="series 2")).data[:, 0, 0]) == [24, 25, 26]


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (
            uid.JPEGLosslessSV1,
            lambda a: imagecodecs.jpeg8_encode(a, lossless=True, bitspersample=16),
        ),
    ],
)
def test_lossless_jpeg(tmp_path, volume, write_dicom, syntax, encode):
    write_dicom(tmp_path / "a.dcm", volume)
    file = pydicom.dcmread(tmp_path / "a.dcm")
    file.PixelData = encapsulate([bytes(encode(frame)) for frame in volume])
    file["PixelData"].VR, file.file_meta.TransferSyntaxUID = "OB", syntax
    file.save_as(tmp_path / "a.dcm")
    np.testing.assert_array_equal(read_scan(tmp_path / "a.dcm", describe(axes="yxz")).data, volume)


@pytest.mark.parametrize("kind", ["three of 32", "four of 8", "one of 32"])
def test_32_bit_colour(tmp_path, write_dicom, kind):
    rgb = np.random.default_rng(0).integers(0, 256, (6, 8, 3)).astype(np.uint8)
    quads = np.dstack([rgb, np.zeros((6, 8), np.uint8)])
    values, samples, bits = {
        "three of 32": (rgb.astype("<u4") * 0x01010101, 3, 32),
        "four of 8": (quads, 4, 8),
        "one of 32": (quads, 1, 32),
    }[kind]
    said = {
        "BitsAllocated": bits,
        "BitsStored": bits,
        "HighBit": bits - 1,
        "PlanarConfiguration": 0,
    }
    write_dicom(
        tmp_path / "a.dcm",
        flat([0])[0],
        PhotometricInterpretation="RGB",
        SamplesPerPixel=samples,
        PixelData=values.tobytes(),
        **said,
    )
    np.testing.assert_array_equal(read_scan(tmp_path / "a.dcm").colour, rgb)


def test_a_dicom_slide_and_its_folder_are_one_slide(tmp_path):
    picture = np.random.default_rng(0).integers(0, 256, (32, 48, 3)).astype(np.uint8)
    (folder := tmp_path / "P1").mkdir()
    for step in (1, 2):
        level = picture[::step, ::step]
        tiles = level.reshape(-1, 8, 6 // step, 8, 3).swapaxes(1, 2).reshape(-1, 8, 8, 3)
        measures = item(PixelSpacing=[0.0005 * step] * 2)
        file = item(
            SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage,
            Modality="SM",
            SeriesInstanceUID="1.2.3",
            ImageType=["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
            DimensionOrganizationType="TILED_FULL",
            TotalPixelMatrixRows=level.shape[0],
            TotalPixelMatrixColumns=level.shape[1],
            SharedFunctionalGroupsSequence=[item(PixelMeasuresSequence=[measures])],
        )
        file.set_pixel_data(tiles, "RGB", 8)
        file.save_as(folder / f"level{step}.dcm", enforce_file_format=True)
    (tmp_path / "P2.czi").write_bytes(b"ZISRAWFILE" + bytes(99))
    found = find_files([tmp_path])
    assert (found.scans, found.slides) == ((), (folder, tmp_path / "P2.czi"))
    for path in (folder, folder / "level2.dcm"):
        slide = open_slide(path)
        assert (slide.pixel_um, len(slide.levels)) == (0.5, 2)
        np.testing.assert_array_equal(slide.thumbnail(), picture)
    with pytest.raises(OctclfError, match=r"P2\.czi.*OME-TIFF"):
        open_slide(tmp_path / "P2.czi")
