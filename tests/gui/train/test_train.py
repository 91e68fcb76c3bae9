import numpy as np
import pandas as pd
import pytest
from pypdf import PdfReader
from qtpy.QtTest import QTest

from napari_octclf.evaluation.wording import percent
from napari_octclf.gui.train.step import TrainStep
from napari_octclf.methods.model import load_model
from napari_octclf.study.database import UNCOMPARED
from napari_octclf.study.study import Study
from napari_octclf.workflows.plan import Plan, group_of
from napari_octclf.workflows.validate import RESULT_KIND, Validation, validate
from tests.evaluation.cohorts import area, lesion, scan
from tests.texture_study import HARALICK, make_texture_study, relabel_first


@pytest.fixture
def step(user, workspace, tmp_path):
    user.open(make_texture_study(tmp_path, each=3))
    user.step("Train")
    found = workspace.findChild(TrainStep)
    assert workspace.session.learning.recipe.value.name == "auto"
    user.choose(found.settings.method.presets, "haralick-2d")
    return found


def newest(study):
    return study.results.read(study.results.entries(RESULT_KIND)[0], Validation)


def cells(table):
    grid = table.grid
    return [
        [grid.item(r, c).text() for c in range(grid.columnCount())] for r in range(grid.rowCount())
    ]


def test_validate_open_a_mistake_relabel_and_reopen(user, workspace, step):
    study, page = workspace.session.study, step.findings.page
    user.press("Validate")
    figures = validate(study, HARALICK, store=False).figures()
    result = ["Healthy patients left clear", percent(figures.per_patient.specificity), "3 patients"]
    assert result in cells(page.figures)
    assert "Simulated data" in user.text(page)
    assert "Scanner alone" in user.text(page)
    page.show_tab("Regions")
    assert np.array_equal(np.array(cells(page.confusion))[:, 1:].astype(int), figures.confusion)

    user.click_row(page.confusion.grid, 2, 1)
    assert workspace.session.scan.name == "Smith-108_left.png"
    assert workspace.session.region.value == 9
    assert step.findings.regions.list.count() == figures.confusion[2][0]
    assert "labelled Clear cell and called Healthy" in user.text()
    assert not page.isVisible()

    relabel_first(study, "HGS")
    user.wait()
    assert "Out of date" in user.text()
    assert "tested on" not in user.text()
    study.undo()
    user.wait()
    assert "Out of date" not in user.text()

    relabel_first(study, "HGS")
    user.open(study.folder)
    user.step("Train")
    user.wait()
    assert workspace.session.learning.recipe.value == HARALICK
    user.press("Show the results")
    assert "Out of date" in user.text(page)
    assert not page.figures.isVisible()
    user.press("Show the old figures")
    assert page.figures.isVisible()
    assert result in cells(page.figures)
    assert "Out of date" in user.text(page)


def test_whole_scans_lead_to_their_mistakes_and_to_tables(user, workspace, tmp_path):
    with Study(make_texture_study(tmp_path, each=3, said=False)) as made:
        user.open(made.folder)
    user.step("Train")
    study, findings = workspace.session.study, workspace.findChild(TrainStep).findings
    user.press("Say which are suspicious")
    for box in user.dialog().boxes.values():
        box.setChecked(box.text() != "Healthy")
    user.press("These are suspicious", within=user.dialog())
    assert [each.suspicious for each in study.state.diagnoses] == [False, True, True]
    assert "say what is suspicious" not in user.text()

    scans = [scan(1), scan(2, areas=[area()]), scan(4, [lesion(0).but(region_id=4)])]
    scans += [scan(n, [lesion(0.8)], [area("hit", 0.9)]) for n in (5, 6, 7)]
    validate(study, HARALICK, store=False).but(scans=scans).keep(study)
    findings.load("Figures")
    user.wait()
    page = findings.page
    assert [cell[:3] for cell in cells(page.figures)[0]] == ["Les", "75%", "4 l"]
    page.prevalence.setValue(40)
    assert "Where 40% of patients have disease, 50%" in user.text(page)
    user.press("Go to the false areas")
    assert workspace.session.scan.id == 2
    user.press("Show the results")
    user.press("Go to the missed lesions")
    assert (workspace.session.scan.id, workspace.session.region.value) == (4, 4)

    with study.edit("Age") as edit:
        for each in study.state.patients.values():
            edit.put(each.but(clinical={"menopause": "yes" if each.id < 5 else "no"}))
    user.press("Show the results")
    page.show_tab("Groups")
    user.choose(page.column, "menopause")
    assert [(row[0], row[2][:2]) for row in cells(page.groups)] == [("no", "10"), ("yes", "0%")]
    user.press("Export the report and tables")
    user.answer(tmp_path / "out")
    user.press("Save tables and figures", within=user.dialog())
    assert pd.read_csv(tmp_path / "out" / "lesions.csv").found.tolist() == [0, 1, 1, 1]


def test_grouping_operating_point_and_parts_reach_the_validation(user, workspace, step):
    study, settings = workspace.session.study, step.settings
    user.choose(settings.grouping.choices, "Healthy against Suspicious")
    with study.edit("Rename") as edit:
        edit.rename_class(edit.find_class("Healthy"), "Normal")
    user.wait()
    assert settings.grouping.choices.currentText() == "Normal against Suspicious"

    user.choose(settings.grouping.choices, "Group them myself")
    names = list(user.dialog().names.values())
    for editor, name in zip(names, ("Fine", "Bad", " bad"), strict=True):
        editor.clear()
        QTest.keyClicks(editor, name)
    user.press("Use this grouping", within=user.dialog())
    user.choose(settings.calls, "Aim to find 95%")
    user.press("Advanced")
    user.choose(settings.method.classifier.kinds, "Logistic")
    settings.method.extractor.form.editors["levels"].value = 16
    settings.plan.editors["repeats"].value = "many"
    user.press("Validate")
    assert "Repeats 'many' is not valid" in user.told.pop()
    settings.plan.editors["repeats"].value = "2"
    user.press("Validate")

    found = newest(study)
    sides = {"Fine": ["Normal"], "Bad": ["HGS", "Clear cell"]}
    groups = tuple(group_of(study.state, *side) for side in sides.items())
    assert found.plan == Plan(groups=groups, sensitivity=0.95, repeats=2)
    (method,) = found.recipe.methods
    assert (method.extractor.levels, method.classifier.name) == (16, "logistic")
    assert method.name == "haralick-2d (changed)"
    assert "±" in cells(step.findings.page.regions)[0][-1]
    user.press("Reset the method")
    assert workspace.session.learning.recipe.value == HARALICK


def test_every_combination_that_is_offered_is_a_method(user, step):
    chooser = step.settings.method
    for index in range(chooser.extractor.kinds.count()):
        user.choose(chooser.extractor.kinds, chooser.extractor.kinds.itemText(index))
        (method,) = chooser.value().methods
        assert method.extractor.title == chooser.extractor.kinds.currentText()
    for index in range(1, chooser.presets.count()):
        user.choose(chooser.presets, chooser.presets.itemText(index))
        assert chooser.value().name == chooser.presets.currentData(), "a form changed a default"


def test_train_save_and_test_on_a_second_study(user, workspace, step, tmp_path):
    held = []
    workspace.training.checks.append(lambda recipe, go: held.append(go))
    user.press("Train")
    assert workspace.session.learning.model.value is None
    workspace.training.checks.pop()
    held.pop()()
    user.wait()
    path = tmp_path / "model.octclf"
    user.answer(path)
    user.press("Save the model")
    assert load_model(path).key == workspace.session.learning.model.value.key

    user.press("More checks")
    user.answer(path)
    user.press("Test a saved model")
    assert "was trained on a scan of this patient" in user.told.pop()

    second = user.open(make_texture_study(tmp_path / "second", each=2, seed=1, mislabelled=False))
    user.step("Train")
    user.answer(path)
    user.press("Test a saved model")
    assert newest(second).protocol is None
    assert "saved haralick-2d, tested on 6 simulated patients" in user.text()


def test_compare_learning_curve_and_reports(user, workspace, step, tmp_path):
    page = step.findings.page
    user.choose(step.settings.grouping.choices, "Healthy against HGS")
    user.menu("Export the study report")
    assert "Press Validate" in user.told.pop()
    user.press("More checks")
    user.press("Compare methods")
    for name, box in user.dialog().boxes.items():
        box.setChecked(name in ("haralick-2d", "haralick-3d"))
    user.press("Compare", within=user.dialog())
    assert page.comparison.isVisible()
    assert {row[0] for row in cells(page.comparison)} == {"haralick-2d", "haralick-3d"}
    user.press("Would more patients help?")
    assert "to 5 training patients changed the AUC" in user.text(page)
    user.answer("19")
    user.press("Could it be luck?")
    assert "with shuffled labels did as well" in user.text(page)

    user.press("Validate")
    for ending in ("HTML", "PDF"):
        user.press("Export the report")
        QTest.keyClicks(user.dialog().statement.editors["ethics"].native, ending)
        user.answer(tmp_path / f"report.{ending.lower()}")
        user.press(f"Save as {ending}", within=user.dialog())
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Comparison of methods" in html
    assert "<td>HTML</td>" in html
    assert "Smith-" not in html
    pdf = PdfReader(tmp_path / "report.pdf", strict=True)
    # Qt spaces some letters apart.
    text = "".join("".join(page.extract_text() for page in pdf.pages).split())
    assert "Comparisonofmethods" in text
    assert f"Page{len(pdf.pages)}of{len(pdf.pages)}" in text
    assert sum(len(page.images) for page in pdf.pages) >= 3
    xmp = pdf.xmp_metadata
    about = str(dict(pdf.metadata)) + (xmp.stream.get_data().decode() if xmp else "")
    about += str([pdf.outline, dict(pdf.attachments), *(page.annotations for page in pdf.pages)])
    secrets = ("Smith", "Jones", "S24-", "_left", tmp_path.name)
    assert not [name for name in secrets if name in text + about]


def test_an_old_studys_doubles_are_asked_about_before_it_validates(user, workspace, step):
    study = workspace.session.study
    with study.edit("As format 1 allowed") as edit:
        edit.amend(study.state.patients[2], name="Smith-0100")
    study.database.insert("preferences", UNCOMPARED, '{"scan_ids": [1, 2]}')
    user.answer(True)
    user.press("Validate")
    assert not study.results.entries(RESULT_KIND)
    (choice,) = user.dialog().choices
    choice.setCurrentIndex(1)
    user.press("Go on", within=user.dialog())
    user.press("Validate")
    assert len({score.patient_id for score in newest(study).scores}) == 8


def test_a_study_that_cannot_be_validated_says_what_to_do(user, workspace, tmp_path):
    with Study.create(tmp_path / "empty") as empty:
        user.open(empty.folder)
    user.step("Train")
    assert not user.button("Validate").isEnabled()
    assert "First label regions" in user.text()

    user.open(make_texture_study(tmp_path, each=1))
    user.step("Train")
    user.choose(workspace.findChild(TrainStep).settings.method.presets, "haralick-2d")
    user.press("Validate")
    assert "Too few patients" in user.told.pop()
    assert user.button("Validate").isEnabled()
