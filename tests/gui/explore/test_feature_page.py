import csv
import shutil

import pytest
from qtpy.QtCore import QPoint, Qt
from qtpy.QtTest import QTest
from sklearn.metrics import auc

from napari_octclf.gui.explore.section import FeatureSection, FurtherStudies
from napari_octclf.gui.train.results import TableView
from napari_octclf.gui.train.step import TrainStep
from napari_octclf.gui.widgets import Table
from napari_octclf.methods.model import save_model
from napari_octclf.simulation.cohort import CohortDesign
from napari_octclf.simulation.demo import make_demo
from napari_octclf.simulation.specimens import Scanner
from napari_octclf.workflows.train import train
from tests.textures import small
from tests.workflows.test_adapt import add_site
from tests.workflows.test_modalities import add_pair

LEFT = Qt.MouseButton.LeftButton


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    cohort = CohortDesign(
        {"Benign": 4, "Malignant": 4}, Scanner((72, 72, 64), 30, 12), fills_field=True
    )
    return make_demo(tmp_path_factory.mktemp("features") / "study", cohort=cohort)


@pytest.fixture
def section(user, original, tmp_path):
    user.open(shutil.copytree(original, tmp_path / "study"))
    user.step("Train")
    user.choose(user.workspace.findChild(TrainStep).settings.method.presets, "scattering")
    user.press("Features")
    return user.workspace.findChild(FeatureSection)


def open_tab(user, page, title):
    bar, panel = page.tabs.tabBar(), page.panels[title]
    QTest.mouseClick(bar, LEFT, pos=bar.tabRect(page.tabs.indexOf(panel)).center())
    user.wait()
    return panel


def export(user, button, path):
    user.answer(path)
    user.press(button)
    return path.read_text(encoding="utf-8-sig")


def test_the_form_changes_the_table_that_is_shown_and_exported(user, section, tmp_path):
    section.form.editors["entropy_bins"].value = 2
    user.press("Extract features")
    assert "simulated" in user.text(section.page)
    rows = list(csv.DictReader(export(user, "Table as CSV…", tmp_path / "t.csv").splitlines()))
    assert f"6 features of {len(rows)} squares in 8 regions of 8 patients" in user.text()
    assert all(float(row["entropy"]) <= 1 for row in rows)
    assert all((float(row["mean"]) > 6) == (row["label"] == "Benign") for row in rows)
    model = section.page.panels["Table"].findChild(Table).model()
    shown = [model.index(0, column).data() for column in range(model.columnCount())]
    assert (shown[0], shown[-6]) == (rows[0]["patient"], f"{float(rows[0]['mean']):.4g}")


def test_a_clicked_feature_is_plotted_and_exported(user, section, tmp_path):
    user.press("Extract features")
    panel = open_tab(user, section.page, "By class")
    assert len(panel.canvas.figure.axes) == 6
    view = panel.findChild(Table)
    user.click_row(view, 2)
    name = view.model().index(2, 0).data()
    (axes,) = panel.canvas.figure.axes
    assert axes.get_title().splitlines()[0] == name
    assert f"<!-- {name} -->" in export(user, "Plot as SVG…", tmp_path / "plot.svg")
    user.answer(tmp_path / "plot.png")
    user.press("Plot as PNG…")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_pca_point_opens_its_region(user, section):
    user.press("Extract features")
    canvas = open_tab(user, section.page, "PCA").canvas
    axes, session = canvas.figure.axes[0], user.workspace.session
    x, y = axes.transData.transform(axes.collections[1].get_offsets()[-1])
    at = QPoint(round(x), round(canvas.figure.bbox.height - y)) / canvas.devicePixelRatioF()
    QTest.mouseClick(canvas, LEFT, pos=at)
    user.wait()
    malignant = [
        region
        for region in session.state.regions.values()
        if session.state.classes[region.class_id].name == "Malignant"
    ]
    assert (session.region.value, session.scan.id) == (malignant[-1].id, malignant[-1].scan_id)
    assert not section.page.isVisible()


def test_results_are_marked_stale_and_leave_with_their_study(user, section, original):
    user.press("Extract features")
    assert "labels have changed" not in user.text(section.page)
    study = user.workspace.session.study
    with study.edit("Delete") as edit:
        edit.delete(next(iter(study.state.regions.values())))
    assert "labels have changed" in user.text(section.page)
    user.press("Extract features")
    assert "7 regions" in user.text(section.page)
    assert "labels have changed" not in user.text(section.page)
    assert section.page.tabs.count() == 5
    user.open(original)
    assert section.page is None


def test_the_scale_study_shows_each_spacing(user, section, tmp_path):
    QTest.keyClicks(section.factors, "1,5")
    user.press("Would coarser scans do?")
    assert "numbers with spaces" in user.told.pop()
    section.factors.setText("2.5 4")
    user.press("Would coarser scans do?")
    panel = section.page.panels["Coarser scans"]
    assert panel.isVisible()
    labels = [text.get_text() for text in panel.canvas.figure.axes[1].get_xticklabels()]
    assert labels == ["1×\n(30 µm)", "2.5×\n(75 µm)", "4×\n(120 µm)"]
    rows = csv.DictReader(export(user, "Table as CSV…", tmp_path / "r.csv").splitlines())
    assert all(float(row["R²"]) > 0.95 for row in rows if row["feature"] == "mean")


def test_a_region_is_looked_into_and_the_papers_are_repeated(user, section, tmp_path):
    session = user.workspace.session
    session.region.set(session.state.drawn_on_scan(session.scan.id)[0].id)
    user.press("Look into the selected region")
    assert len(section.page.panels["Patterns"].canvas.figure.axes) == 20
    (axes,) = open_tab(user, section.page, "Scattering").canvas.figure.axes
    per_mm, share = axes.lines[0].get_data()
    assert per_mm[share.argmax()] == pytest.approx(9.1, rel=0.25)

    further = user.workspace.findChild(FurtherStudies)
    user.press("Papers and other sites")
    user.answer("scattering")
    user.press("Repeat the papers…")
    assert "flattered" in user.text(further.page)
    row = next(csv.DictReader(export(user, "Table as CSV…", tmp_path / "p.csv").splitlines()))
    assert (row["Paper"], row["As published (flattered)"]) == ("scattering, AUC", "1.00")
    user.press("Compare the paper's settings")
    legend = further.page.panels["Settings of scattering"].canvas.figure.axes[0].get_legend()
    assert "svm; only mean, entropy: 1.00" in [text.get_text() for text in legend.get_texts()]
    curves = legend.axes.lines[1:]
    areas = [f"{auc(*curve.get_data()):.2f}" for curve in curves]
    assert [text.get_text()[-4:] for text in legend.get_texts()] == areas
    assert session.learning.model.value is None


def test_the_panel_stays_where_it_is_when_a_job_disables_the_clicked_button(user, section):
    user.workspace.resize(1366, 700)
    user.press("Papers and other sites")
    user.key("Escape")
    area, sweep = user.workspace.steps.currentWidget(), user.button("Compare the paper's settings")
    area.ensureWidgetVisible(sweep)
    sweep.setFocus()
    before = area.verticalScrollBar().value()
    user.press(sweep, wait=False)
    assert not sweep.isEnabled()
    assert area.verticalScrollBar().value() == before > 0
    user.wait()


def test_a_saved_model_is_adapted_and_a_missing_modality_is_named(user, study, tmp_path):
    add_site(study, "A", 3)
    save_model(train(study, small()), tmp_path / "a.octclf")
    add_site(study, "B", 3)
    user.open(study.folder)
    user.step("Train")
    user.press("Papers and other sites")
    user.answer(tmp_path / "a.octclf")
    user.press("Adapt a saved model…")
    further = user.workspace.findChild(FurtherStudies)
    grid = further.page.panels["Adapting"].findChild(TableView).grid
    assert {grid.item(n, 0).text(): grid.item(n, 1).text()[:3] for n in range(3)} == {
        "adapted": "100",
        "these patients alone": "100",
        "as saved": "50%",
    }
    assert user.workspace.session.learning.model.value.card.name == "haralick-2d, adapted"
    user.answer("SHG")
    user.press("Compare modalities…")
    assert "aligned image named SHG" in user.told[-1]


def test_a_model_that_adapting_has_made_worse_is_used_only_if_asked_for(user, study, tmp_path):
    add_site(study, "A", 8, {"Healthy": 1.4, "Tumour": 1.5})
    save_model(train(study, small()), tmp_path / "a.octclf")
    add_site(study, "B", 4, {"Healthy": 1.4, "Tumour": 1.5})
    user.open(study.folder)
    user.step("Train")
    user.press("Papers and other sites")
    for anyway in (False, True):
        user.answer(tmp_path / "a.octclf", anyway)
        user.press("Adapt a saved model…")
        assert "better as it was saved" in user.asked[-1]
        session = user.workspace.session
        assert bool(session.learning.model.value) == bool(session.study.model_file) == anyway


def test_two_modalities_that_each_show_half_the_lesions_do_best_together(user, study):
    for number in range(6):
        add_pair(study, number, ill=number < 4)
    user.open(study.folder)
    user.step("Train")
    user.press("Papers and other sites")
    user.answer("SHG")
    user.press("Compare modalities…", wait=False)
    user.wait(400)
    page = user.workspace.findChild(FurtherStudies).page
    grid = page.panels["Modalities"].findChild(TableView).grid
    found = {grid.item(n, 0).text(): grid.item(n, 1).text().split()[0] for n in range(3)}
    assert found == {"OCT and SHG": "100%", "OCT alone": "50%", "SHG alone": "50%"}


def test_without_regions_it_says_what_to_do(user, study):
    user.open(study.folder)
    user.step("Train")
    user.press("Features")
    assert not user.button("Extract features").isEnabled()
    assert "First label some regions" in user.text()
