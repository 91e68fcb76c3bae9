import csv
import json
from xml.etree import ElementTree

import numpy as np
import pytest
import pywt
from matplotlib.figure import Figure
from PIL import Image
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from benchmarks import plain_features
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.geometry import pixel_box
from napari_octclf.methods.presets import leading_method, recipe_named
from napari_octclf.reports.plots import (
    plot_boxes,
    plot_heat_map,
    save_plot,
    write_exploration,
)
from napari_octclf.simulation.cohort import CohortDesign
from napari_octclf.simulation.demo import make_demo
from napari_octclf.simulation.specimens import Scanner
from napari_octclf.study.study import Study
from napari_octclf.workflows.explore import ScatteringFit, explore, feature_table, region_pictures
from tests.blocks import block, opened

SCANNER = Scanner((72, 72, 64), 60.0, 12.0)
ODD_NAME = r"=_$\bad{$ <b>"


def preset(name):
    return leading_method(recipe_named(name))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    counts = {"Benign": 5, "Malignant": 4}
    cohort = CohortDesign(counts, SCANNER, regions={"Benign": 10, "Malignant": 9}, fills_field=True)
    return make_demo(tmp_path_factory.mktemp("explore") / "study", cohort=cohort)


@pytest.fixture(scope="module")
def found(folder):
    with Study(folder) as study:
        return explore(feature_table(study, preset("scattering").but(window_um=1000)))


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_tests_count_patients_and_not_their_windows(found):
    assert len(found.table.values) > len(found.regions) > len(found.means.values) == 9
    benign, malignant = (found.means.values[found.means.labels == k] for k in (0, 1))
    assert benign[:, 0].mean() == pytest.approx(9.1, rel=0.2)
    assert malignant[:, 0].mean() == pytest.approx(4.4, rel=0.2)
    np.testing.assert_allclose(found.tests.anova.p, stats.f_oneway(benign, malignant).pvalue, 1e-3)
    # Five patients wholly above four: two of the 126 orders are that extreme.
    assert found.tests.rank_sum[0].p[0] == pytest.approx(2 / 126)
    assert np.all(np.diff(found.tests.anova.p[found.ranking]) >= 0)


def test_correlations_and_components_equal_the_libraries(found):
    np.testing.assert_allclose(found.spearman, stats.spearmanr(found.means.values).statistic)
    model = PCA(2).fit(scale(found.regions))
    expected = np.abs(model.transform(scale(found.regions)))
    np.testing.assert_allclose(np.abs(found.components), expected, atol=1e-6)
    np.testing.assert_allclose(found.explained, model.explained_variance_ratio_)


def test_the_plots_show_the_values(found):
    boxes, heat = Figure(), Figure()
    plot_boxes(boxes, found, [0])
    dots = np.concatenate([each.get_offsets()[:, 1] for each in boxes.axes[0].collections])
    assert sorted(dots) == sorted(found.means.values[:, 0])
    plot_heat_map(heat, found)
    means = heat.axes[0].images[0].get_array()[0]
    assert means[:10].min() > means[10:].max()


def test_the_command_writes_every_table_and_plot(folder, octclf, tmp_path):
    printed = octclf("explore", folder, "--method", "scattering", "--out", tmp_path, "--json")
    result = json.loads(printed.out)
    assert result["simulated"]
    assert result["corrected_p"]["mean"] < 0.01
    row = next(row for row in read(tmp_path / "tests.csv") if row["feature"] == "mean")
    assert float(row["Wilcoxon rank-sum: Benign vs Malignant: p"]) == pytest.approx(2 / 126)
    assert float(row["mean: Benign"]) > float(row["mean: Malignant"])
    assert [len(read(tmp_path / f"{n}.csv")) for n in ("patient-means", "pca")] == [9, 19]
    assert float(read(tmp_path / "spearman.csv")[2]["entropy"]) == pytest.approx(1)
    for name in ("boxes", "spearman", "pca", "heat-map"):
        with Image.open(tmp_path / f"{name}.png") as picture:
            assert picture.size == (1800, 1200)
        assert ElementTree.parse(tmp_path / f"{name}.svg").getroot().tag.endswith("svg")
        assert "(simulated data)" in (tmp_path / f"{name}.svg").read_text(encoding="utf-8")


def test_one_patient_with_an_odd_class_name_gets_plots_but_no_tests(tmp_path):
    cohort = CohortDesign({"Benign": 1}, SCANNER, fills_field=True)
    with Study(make_demo(tmp_path / "study", cohort=cohort)) as study:
        with study.edit("Rename") as edit:
            edit.rename_class(edit.find_class("Benign"), ODD_NAME)
        found = explore(feature_table(study, preset("scattering")))
    assert found.tests is None
    assert "at least 2 patients" in found.notes[0]
    write_exploration(tmp_path / "out", found)
    assert read(tmp_path / "out" / "pca.csv")[0]["label"] == f"'{ODD_NAME}"


def test_the_gaussian_follows_the_peak_and_not_a_tail():
    rng = np.random.default_rng(0)
    values = np.r_[rng.normal(6, 1.2, 20_000), rng.uniform(12, 19, 2000)]
    fit = ScatteringFit.of(values)
    assert (fit.mean, fit.sd) == pytest.approx((6, 1.2), abs=0.04)
    assert fit.features["mean"] == pytest.approx(values.mean())


def test_a_regions_pictures_are_its_patterns_and_wavelets(octclf, tmp_path):
    volume, (disc,) = block(0, 1)
    prepared = opened(volume)
    found = region_pictures(prepared, disc)
    composite = prepared.composite()[pixel_box(disc, volume.shape)]
    expected = plain_features.binary_patterns(composite, plain_features.PLANES[1])[1:-1, 1:-1]
    np.testing.assert_array_equal(np.moveaxis(found.layers["LBP XC"], 0, 2), expected)
    rows, columns = found.bands["LBP XC"].shape[2:]
    approximation = pywt.dwt2(expected[: 2 * rows, : 2 * columns, 0], "haar")[0]
    np.testing.assert_allclose(found.bands["LBP XC"][0, 0], 2 * approximation)
    assert found.scattering.mean == pytest.approx(0.6 * 6, rel=0.2)

    np.save(tmp_path / "plain.npy", volume)
    asked = ("pictures", tmp_path / "plain.npy", "--axes", "yxz", "--out", tmp_path / "out")
    assert "no histogram of scattering" in octclf(*asked, "--box", 10, 10, 40, 30).err
    assert sorted(f.name for f in (tmp_path / "out").iterdir()) == ["patterns.png", "patterns.svg"]
    with pytest.raises(SystemExit, match="too little tissue"):
        octclf(*asked, "--box", 500, 0, 10, 10)


def test_a_plot_is_png_or_svg(tmp_path):
    with pytest.raises(OctclfError, match=r"plot\.doc.*\.png or \.svg"):
        save_plot(tmp_path / "plot.doc", print)
