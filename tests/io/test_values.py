"""A file's numbers are read as they were measured, whatever was done to them for display."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import colormaps
from PIL import Image, ImageDraw, ImageOps
from scipy.ndimage import gaussian_filter

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.scan import describe
from napari_octclf.io.burnt_in import burnt_in
from napari_octclf.io.scans import read_scan
from napari_octclf.io.slides import open_slide
from napari_octclf.optics.prepared import PreparedScan

RANDOM = np.random.default_rng(0)
DEPTH = np.arange(96)[:, None]
# Tissue from row 30 on, under dark noise.
BSCAN = (
    (DEPTH >= 30) * 200 * np.exp((30 - DEPTH) / 40) + RANDOM.integers(5, 40, (96, 128))
).astype("u1")
RGB = RANDOM.integers(0, 256, (20, 30, 3)).astype(np.uint8)
ZX = describe(axes="zx")


def picture(path, description=ZX):
    return read_scan(path, description).data[0].T


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_white_is_zero_but_imagejs_inverting_table_is_for_display(tmp_path, dtype):
    for name, said in (("imagej.tif", "ImageJ=1.54f\n"), ("plain.tif", None)):
        options = {"photometric": "miniswhite", "description": said, "metadata": None}
        tifffile.imwrite(tmp_path / name, BSCAN.astype(dtype), **options)
    np.testing.assert_array_equal(picture(tmp_path / "imagej.tif"), BSCAN)
    np.testing.assert_array_equal(picture(tmp_path / "plain.tif"), ~BSCAN.astype(dtype))


@pytest.mark.parametrize(("offset", "slope"), [(-32768, 1), (-10, 0.25)])
def test_imagejs_calibration(tmp_path, offset, slope):
    stored, said = BSCAN.astype("u2") + 32700, {"cf": 0, "c0": offset, "c1": slope}
    tifffile.imwrite(tmp_path / "a.tif", stored, imagej=True, metadata=said)
    np.testing.assert_array_equal(picture(tmp_path / "a.tif"), stored * float(slope) + offset)


@pytest.mark.parametrize("name", ["jet", "turbo", "hot", "viridis"])
def test_false_colour_is_turned_back_in_a_bscan_and_a_stack(tmp_path, name):
    for number in range(2):
        Image.fromarray(colormaps[name](BSCAN, bytes=True)).save(tmp_path / f"{number}.png")
    for path, axes in ((tmp_path / "0.png", "zx"), (tmp_path, "yzx")):
        scan = read_scan(path, describe(axes=axes))
        assert np.abs(scan.data[0].T - BSCAN.astype(int)).max() <= 4
        assert (scan.colour, f"false colour ({name})" in scan.notes[0]) == (None, True)


def test_false_colour_that_cannot_be_turned_back_is_refused(tmp_path):
    table = np.array(
        [np.interp(range(256), [0, 90, 170, 255], stops) for stops in 255 * np.eye(4)[1:]]
    )
    Image.fromarray(table.T[:, ::-1].astype("u1")[BSCAN]).save(tmp_path / "own.png")
    Image.fromarray(colormaps["jet"](BSCAN, bytes=True)[..., :3]).save(tmp_path / "blurred.jpg")
    for path in list(tmp_path.iterdir()):
        with pytest.raises(OctclfError, match="false colour"):
            read_scan(path, ZX)


def test_real_stains_are_not_false_colour(reference_data):
    for path in sorted(reference_data.glob("he-texture/images/*/*"))[::12]:
        assert read_scan(path, ZX).colour is not None


@pytest.mark.parametrize("name", ["figure.png", "figure.jpg", "wedge.png"])
def test_a_white_frame_is_no_tissue(tmp_path, octclf, name):
    framed = np.pad(BSCAN, 12, constant_values=255)
    framed[3:7, 60:90] = 0
    if name == "wedge.png":
        framed = np.where(
            np.arange(120)[:, None] < np.arange(152) / 8, 255, np.pad(BSCAN, 12, "edge")
        )
    Image.fromarray(framed.astype("u1")).save(tmp_path / name)
    assert "white frame" in read_scan(tmp_path / name, ZX).notes[0]
    octclf("maps", tmp_path / name, "--axes", "zx", "--out", tmp_path / "maps")
    surface = tifffile.imread(tmp_path / "maps/surface.tif").ravel()
    assert surface[20:-20] == pytest.approx(42, abs=2)


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
@pytest.mark.parametrize("drawn", ["bar", "lying bar", "jet bar", "text"])
def test_a_colour_bar_or_burnt_in_text_is_no_tissue(tmp_path, drawn, name):
    clean = np.pad(np.tile(BSCAN, (1, 2)), ((30, 0), (0, 0)), "symmetric")
    marked = np.pad(clean, ((0, 0), (0, 30)))
    if drawn == "text":
        image = Image.fromarray(marked)
        ImageDraw.Draw(image).text((40, 12), "SMITH, Jane 12.03.1961", 255, font_size=14)
        marked = np.array(image)
        marked[34:37, 60:130] = 255
    elif drawn == "lying bar":
        marked[8:18, 40:200] = np.linspace(0, 255, 160)
    else:
        marked[10:116, 266:278] = np.linspace(255, 0, 106)[:, None]
    if drawn == "jet bar":
        marked, name = colormaps["jet"](marked, bytes=True)[..., :3], "a.png"
    Image.fromarray(marked).save(tmp_path / name, quality=90)
    scan = read_scan(tmp_path / name, ZX)
    read = picture(tmp_path / name)
    assert "colour bar or text" in scan.notes[-1]
    assert max(read[:50].max(), read[:, 262:].max()) < 60
    assert np.abs(read[55:, :256] - clean[55:].astype(int)).mean() < 4
    assert PreparedScan(scan).surface()[0, 8:248] == pytest.approx(60, abs=2)


@given(seed=st.integers(0, 999), grain=st.floats(0.5, 5), power=st.integers(1, 4))
def test_no_texture_is_taken_for_text_or_a_colour_bar(seed, grain, power):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=(160, 160)), (2 * grain, grain))
    spots = (noise / noise.std() / 2).clip(0, 1) ** power
    stripes = np.arange(160) // (1 + seed % 9) % 2 * (np.arange(160)[:, None] // 12 == 3)
    fading = np.linspace(1, 0, 160)[:, None].repeat(160, axis=1)
    assert not any(burnt_in((255 * each).astype("u1")).any() for each in (spots, stripes, fading))


def test_a_saturated_surface_is_no_frame(tmp_path):
    bright = np.where((DEPTH >= 30) & (DEPTH < 36), 255, BSCAN).astype("u1")
    bright[:, 60:63] = 255
    Image.fromarray(bright).save(tmp_path / "a.png")
    np.testing.assert_array_equal(picture(tmp_path / "a.png"), bright)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_scans_and_slides_are_turned_upright_alike(tmp_path, name, orientation):
    image = Image.fromarray(RGB)
    image.getexif()[0x0112] = orientation
    image.save(tmp_path / "a.png", exif=image.getexif())
    tifffile.imwrite(tmp_path / "a.tif", RGB, extratags=[(274, "H", 1, orientation)])
    upright = ImageOps.exif_transpose(image)
    np.testing.assert_array_equal(read_scan(tmp_path / name).colour, upright)
    np.testing.assert_array_equal(open_slide(tmp_path / name).thumbnail(), upright)


SMOOTH = np.array(Image.fromarray(RGB[:2, :3]).resize((48, 32), Image.Resampling.BILINEAR))
SMOOTH[0, :9] = 255
TWELVE = SMOOTH.astype("u2") * 16


def with_channels(values, *levels):
    return np.dstack([values, *(np.full(values.shape[:2], n, values.dtype) for n in levels)])


def tiff(values, **options):
    return lambda path: tifffile.imwrite(
        path, values, **{"photometric": "rgb", "metadata": None, **options}
    )


YCBCR = np.array(Image.fromarray(SMOOTH).convert("YCbCr"))
COLOURS = {
    "ycbcr.tif": tiff(YCBCR, photometric="ycbcr", subsampling=(1, 1)),
    "ycbcr-lzw.tif": tiff(YCBCR, photometric="ycbcr", subsampling=(1, 1), compression="lzw"),
    "jpeg.tif": tiff(SMOOTH, compression="jpeg", compressionargs={"level": 98}, tile=(16, 16)),
    "strips.tif": tiff(SMOOTH, compression="zlib", rowsperstrip=5),
    "cmyk.tif": lambda path: Image.fromarray(SMOOTH).convert("CMYK").save(path),
    "spare.tif": tiff(with_channels(SMOOTH, 9), extrasamples=[0]),
    "spares.tif": tiff(with_channels(SMOOTH, 9, 0), extrasamples=[0, 0], planarconfig="contig"),
    "empty-alpha.tif": tiff(with_channels(SMOOTH, 0)),
    "12-bit-alpha.tif": tiff(with_channels(TWELVE, 65535), tile=(16, 16)),
    "12-bit.png": lambda path: path.write_bytes(imagecodecs.png_encode(TWELVE)),
}


@pytest.mark.parametrize("name", COLOURS)
def test_colour_looks_the_same_in_a_scan_and_a_slide(tmp_path, name):
    COLOURS[name](tmp_path / name)
    slide = open_slide(tmp_path / name)
    for seen in (read_scan(tmp_path / name).colour, slide.thumbnail()):
        assert np.abs(seen - SMOOTH.astype(int)).mean() < 2
    np.testing.assert_array_equal(slide.levels[0][7:29, 13:40], slide.thumbnail()[7:29, 13:40])


def test_a_hot_pixel_does_not_darken_a_12_bit_slide(tmp_path):
    values = TWELVE.copy()
    values[5, 5] = 65535
    tifffile.imwrite(tmp_path / "a.tif", values)
    assert np.abs(open_slide(tmp_path / "a.tif").thumbnail() - SMOOTH.astype(int)).mean() < 2


def test_a_scan_without_a_number_and_a_db_range_for_floats_are_refused(tmp_path, octclf):
    values = np.full((4, 5, 6), np.nan)
    np.save(tmp_path / "a.npy", values)
    with pytest.raises(SystemExit, match="NaN"):
        octclf("info", tmp_path / "a.npy", "--axes", "yzx")
    values[3, 0, 0] = 1
    np.save(tmp_path / "a.npy", values)
    assert read_scan(tmp_path / "a.npy", describe(axes="yzx")).shape == (4, 6, 5)
    with pytest.raises(OctclfError, match="dB range"):
        read_scan(tmp_path / "a.npy", describe(axes="yzx", scale="db", db_range=(-10, 60)))
