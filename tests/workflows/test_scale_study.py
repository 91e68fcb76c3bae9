import csv
import json

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.scan import Scan, ScanDescription, Spacing
from napari_octclf.features.haralick import Haralick
from napari_octclf.importing.add import Entry, add_entries
from napari_octclf.methods.presets import leading_method, recipe_named
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.workflows.cohort import plan_cohort
from napari_octclf.workflows.scale_study import _thinned, kept_scale_study, scale_study
from tests.blocks import DESCRIBED, block, draw
from tests.textures import add_images

METHOD = leading_method(recipe_named("haralick-2d")).but(
    extractor=Haralick(grey=True, distances_px=(1, 20), angles_deg=(0,)), windows_across=1
)


@pytest.fixture
def pictures(study, tmp_path):
    """Sixteen patients whose classes differ only in whether neighbouring columns are equal."""
    rng, entries, made = np.random.default_rng(0), [], []
    description = ScanDescription(axes="yx", spacing=Spacing(y=10, x=10))
    for number in range(16):
        picture = rng.normal(rng.uniform(110, 150), 20, (48, 48)).clip(1, 254).astype(np.uint8)
        if number % 2:
            picture[:, 1::2] = picture[:, ::2]
        made.append(picture)
        Image.fromarray(picture).save(path := tmp_path / f"{number}.png")
        label = ("Fine", "Paired")[number % 2]
        entries.append(Entry(patient=f"P{number}", scan=path, description=description, label=label))
    add_entries(study, entries)
    return np.array(made, float)


def test_fine_texture_and_its_accuracy_are_lost_while_brightness_is_kept(study, pictures):
    result = scale_study(study, METHOD, factors=[2, 4])
    own, half, quarter = result.scales
    assert [scale.spacing_um for scale in result.scales] == [10, 20, 40]
    assert own.accuracy.value == 1
    assert half.accuracy_change.value == pytest.approx(half.accuracy.value - 1)
    assert half.accuracy_change.high < 0
    fits = dict(zip(result.names, half.r_squared, strict=True))
    fine, coarse = pictures.std(axis=(1, 2)), pictures[:, ::2, ::2].std(axis=(1, 2))
    expected = [
        stats.linregress(fine[rows], coarse[rows]).rvalue ** 2 for rows in np.s_[:, ::2, 1::2]
    ]
    assert fits["SD"] == pytest.approx(expected, abs=1e-3)
    assert fits["mean"][0] > 0.99
    assert fits["contrast 1 px 0°"][0] < 0.4
    # Twenty pixels no longer fit into the coarsest windows.
    assert quarter.r_squared[result.names.index("contrast 20 px 0°")] == (None,) * 3
    assert kept_scale_study(study, METHOD, result.plan, [2, 4]) == result
    assert kept_scale_study(study, METHOD, result.plan) is None
    assert kept_scale_study(study, METHOD, result.plan.but(seed=1), [2, 4]) is None
    with study.edit("Delete") as edit:
        edit.delete(next(iter(study.state.regions.values())))
    assert kept_scale_study(study, METHOD, result.plan, [2, 4]) is None


def test_a_coarser_scanner_is_imitated_before_any_map_and_by_any_factor(study):
    volume, discs = block(0, 1)
    (scan_id,) = add_images(study, [("P", None, volume)], **DESCRIBED)
    draw(study, scan_id, "Tumour", discs[0])
    (scan,) = plan_cohort(study, study.state, recipe_named("scattering")).scans
    scan.handle.open().attenuation()
    thinned = _thinned(scan, 2.5)
    picked = (np.arange(38) * 2.5 + 0.75).astype(int)
    coarse = ScanDescription(**DESCRIBED | {"spacing": Spacing(z=10, y=50, x=50)})
    expected = PreparedScan(Scan(volume[np.ix_(picked, picked)], coarse)).attenuation()
    np.testing.assert_array_equal(thinned.handle.open().attenuation(), expected)
    lesion = thinned.labelled.labels[0].mask(expected.shape)
    assert np.nanmedian(expected[lesion]) < 0.8 * np.nanmedian(expected[~lesion])


def test_specimens_scanned_at_two_spacings_are_compared_as_acquired(study, tmp_path):
    rng, entries, means = np.random.default_rng(1), [], []
    for number in range(8):
        means.append(rng.uniform(110, 150, 2))
        for step, side, mean in zip((10, 25), (60, 24), means[-1], strict=True):
            picture = rng.normal(0, 10 + 10 * (number % 2), (side, side))
            np.save(path := tmp_path / f"{number}-{step}.npy", (mean + picture).astype(np.uint8))
            means[-1][int(step > 10)] = np.load(path).mean()
            described = ScanDescription(axes="yx", spacing=Spacing(y=step, x=step))
            case = {"patient": f"P{number}", "specimen": "A", "label": "AB"[number % 2]}
            entries.append(Entry(scan=path, description=described, **case))
    add_entries(study, entries)
    result = scale_study(study, METHOD)
    assert result.acquired
    assert [(scale.factor, scale.spacing_um) for scale in result.scales] == [(1, 10), (2.5, 25)]
    fits = dict(zip(result.names, result.scales[1].r_squared, strict=True))
    assert fits["mean"][0] == pytest.approx(
        stats.linregress(*np.transpose(means)).rvalue ** 2, 0.01
    )
    assert fits["SD"][0] > 0.95


def test_a_spacing_that_leaves_too_few_pixels_is_noted(study, pictures):
    result = scale_study(study, METHOD, factors=[2, 16])
    assert [scale.factor for scale in result.scales] == [1, 2]
    assert "16× coarser" in result.summary().note


@pytest.mark.parametrize("factors", [[1], [0.5, 2], [17]])
def test_factors_out_of_range_are_refused(study, factors):
    with pytest.raises(OctclfError, match="above 1 and up to 16"):
        scale_study(study, METHOD, factors=factors)


def test_the_command_prints_and_writes_it(study, pictures, octclf, tmp_path):
    asked = ("scale-study", study.folder, "--method", "haralick-2d", "--factor", 2)
    result = json.loads(octclf(*asked, "--out", tmp_path / "out", "--json").out)
    with (tmp_path / "out" / "scale-study.csv").open(encoding="utf-8-sig", newline="") as file:
        row = next(row for row in csv.DictReader(file) if row["feature"] == "mean")
    assert (row["spacing (µm)"], float(row["R²"])) == (
        "20.0",
        result["scales"][1]["r_squared"][0][0],
    )
    assert (tmp_path / "out" / "scale-study.svg").exists()
    assert "2× (20 µm)" in octclf(*asked).out
