"""The whole job, through every step, by mouse."""

import json
import shutil
import threading
from dataclasses import replace

import numpy as np
import pytest
import shapely
from PIL import Image

from napari_octclf.gui.predict.areas import AreaList
from napari_octclf.gui.predict.step import ModelSummary
from napari_octclf.gui.study.opening import Welcome
from napari_octclf.gui.study.worklist import Worklist
from napari_octclf.gui.train.step import TrainStep
from napari_octclf.io.writers import write_scan
from napari_octclf.simulation import demo
from napari_octclf.simulation.anatomy import Lesion
from napari_octclf.simulation.cohort import DEMO_COHORT, enrol
from napari_octclf.simulation.specimens import TINY, simulate_specimen
from tests.study.test_placement import draw

LESION = Lesion("HGS", 2300, (0.36, 0.4))
IN_LESION, IN_HEALTHY = (36, 40), (72, 70)


def choose_patient(user, name):
    table = user.workspace.findChild(Worklist).table
    user.click_row(table, [entry.name for entry in table.rows].index(name))


def add_class(user, name):
    user.answer(name)
    user.press("Add class…")


def called(workspace, point):
    prediction = workspace.session.learning.prediction.value
    names = {number: info.name for number, info in enumerate(prediction.classes, start=1)}
    return names.get(prediction.calls[point[1], point[0]])


def write_tray(folder):
    """Write a folder for each of four healthy patients, four with HGS, and one with a lesion."""
    specimens = {f"P{n}": simulate_specimen("Healthy" if n <= 4 else "HGS", n) for n in range(1, 9)}
    specimens["P9"] = simulate_specimen("Healthy", 9, lesions=[LESION])
    for name, specimen in specimens.items():
        write_scan(folder / name / "oct.ome.tif", specimen.scan)
    return specimens


def start_study(user, folder, tray, patients=None):
    user.answer(folder)
    user.press("New study…")
    user.answer(tray)
    user.press("Add a folder…")
    if patients:
        user.choose(user.dialog().files.patient_rule, patients)
    user.press("Add to", user.dialog())


def label_patients(user, key, names):
    user.key("R")
    user.key(key)
    for name in names:
        choose_patient(user, name)
        for point in [(30, 50), (70, 50)]:
            user.click(user.workspace.pictures.enface, point)


def test_from_an_empty_study_to_an_overlay_and_back_after_reopening(user, workspace, tmp_path):
    write_tray(tmp_path / "tray")
    start_study(user, tmp_path / "study", tmp_path / "tray")
    user.step("Label")
    add_class(user, "Healthy")
    add_class(user, "HGS")
    label_patients(user, "1", ["P1", "P2", "P3", "P4"])
    label_patients(user, "2", ["P5", "P6", "P7"])
    choose_patient(user, "P8")
    before = user.clicks
    user.click(workspace.pictures.enface, (50, 50))
    assert (user.clicks - before, len(workspace.session.state.regions)) == (1, 15)

    user.step("Train")
    user.choose(workspace.findChild(TrainStep).settings.method.presets, "ctsw")
    user.press("Validate")
    figures = user.text(workspace.findChild(TrainStep).findings.page)
    assert "that the model had not seen" in figures
    choose_patient(user, "P9")
    user.step("Predict")
    user.press("Train and predict")
    assert (called(workspace, IN_LESION), called(workspace, IN_HEALTHY)) == ("HGS", "Healthy")
    painted = user.colour_at(workspace.pictures.enface, IN_LESION)
    assert painted[0] > painted[2] + 50

    state = workspace.session.state
    user.menu("Close the study")
    user.click_row(workspace.findChild(Welcome).recent, 0)
    again = workspace.session.state
    assert (again.regions, again.classes, again.scans) == (
        state.regions,
        state.classes,
        state.scans,
    )
    user.step("Train")
    user.press("Show the results")
    assert user.text(workspace.findChild(TrainStep).findings.page) == figures
    choose_patient(user, "P9")
    user.step("Predict")
    assert user.colour_at(workspace.pictures.enface, IN_LESION) == painted


def test_the_demo_paints_a_new_patient_in_three_clicks_and_offers_its_own_training(
    user, workspace, tmp_path, monkeypatch
):
    monkeypatch.setattr(demo, "demo_folder", lambda: tmp_path / "demo")
    user.press("Try the demo (simulated)")
    user.step("Predict")
    user.press("Predict on this scan")
    assert user.clicks == 3
    prediction = workspace.session.learning.prediction.value
    lesions = enrol(DEMO_COHORT, start=18)[0].specimen.truth > 1
    marked = prediction.called_as(prediction.suspicious)
    assert 2 * (marked & lesions).sum() / (marked.sum() + lesions.sum()) > 0.75
    assert prediction.simulated
    assert not prediction.seen
    assert len(workspace.findChild(Worklist).table.rows) == 20
    assert "36 simulated scans of another study" in workspace.findChild(ModelSummary).about.text()
    assert user.button("Train on this study instead").isEnabled()
    user.step("Train")
    assert "auto, trained on another study, is ready" in user.text()


def test_an_unfinished_demo_is_finished_when_opened_and_what_was_drawn_meanwhile_can_be_undone(
    user, workspace, tmp_path, monkeypatch
):
    go_on, finish = threading.Event(), demo._finish
    monkeypatch.setattr(demo, "_finish", lambda *given: go_on.wait(120) and finish(*given))
    workspace.paths_offered.emit([demo.make_demo(tmp_path / "demo", whole=False)])
    user.qtbot.waitUntil(lambda: workspace.session.study is not None, timeout=60_000)
    study = workspace.session.study
    drawn = draw(study, "HGS", shapely.box(20, 20, 40, 40))
    go_on.set()
    user.wait()
    assert len(workspace.findChild(Worklist).table.rows) == 20
    user.menu("Undo")
    assert drawn.id not in study.state.regions
    assert [each.name for each in study.state.diagnoses][:2] == ["Healthy", "HGS"]


def test_from_an_open_study_to_a_trained_overlay_in_three_clicks(user, workspace, tiny_study):
    user.open(tiny_study.folder)
    choose_patient(user, "SIM-09")
    user.step("Predict")
    user.press("Train and predict")
    assert called(workspace, IN_LESION) == "HGS"
    assert "prediction" in workspace.pictures.enface.layers
    assert user.clicks == 3


def test_a_days_work(user, workspace, tmp_path, record_property):
    desk, session = tmp_path / "desk", workspace.session
    specimens = write_tray(desk / "tray")
    # The first patient's block was scanned as two tiles, each with its own speckle.
    block = specimens["P1"]
    (desk / "tray/P1/oct.ome.tif").unlink()
    for number, columns in enumerate([slice(0, 64), slice(36, 100)]):
        tile = block.acquire(number)
        tile = replace(tile, data=np.array(tile.data[:, columns]))
        write_scan(desk / f"tray/P1/tile-{number}.ome.tif", tile)
    for name in ("P1", "P9"):
        Image.fromarray(specimens[name].picture).save(desk / "tray" / name / "H&E.png")
    start_study(user, desk / "study", desk / "tray", "Folder name")
    assert (len(session.state.scans), len(session.state.slides)) == (10, 2)

    choose_patient(user, "P1 (1)")
    user.menu("Stitch tiles")
    user.press("Add to the study", user.dialog())
    assert session.scan.shape[:2] == pytest.approx(TINY.shape[:2], abs=1)

    user.step("Align")
    user.press("Align automatically")
    user.step("Label")
    add_class(user, "Healthy")
    add_class(user, "HGS")
    user.press("1  Healthy")
    user.press("Square")
    middle = np.array(block.slide.shape) / 2
    user.click(workspace.pictures.panes[-1], middle)
    (carried,) = workspace.pictures.enface.marks("regions")
    assert carried.geometry.centroid.coords[0] == pytest.approx(
        block.slide.to_scan(middle[None])[0], abs=3
    )
    # P5 has HGS, so this is a slip for validation to bring to light.
    label_patients(user, "1", ["P2", "P3", "P4"])
    choose_patient(user, "P5")
    user.click(workspace.pictures.enface, (50, 50))
    slip = max(session.state.regions)
    label_patients(user, "2", ["P6", "P7", "P8"])

    user.step("Train")
    train = workspace.findChild(TrainStep)
    user.choose(train.settings.method.presets, "ctsw")
    user.press("Validate")
    train.findings.page.show_tab("Regions")
    user.click_row(train.findings.page.confusion.grid, 0, 2)
    assert (session.region.value, session.state.patient_of(session.scan).name) == (slip, "P5")
    user.step("Label")
    user.press("Select")
    user.press("2  HGS")
    user.step("Train")
    assert "Out of date" in user.text()
    user.press("Train")

    choose_patient(user, "P9")
    user.step("Align")
    user.press("Align automatically")
    user.step("Predict")
    user.press("Predict on this scan")
    user.press("Next")
    area = workspace.findChild(AreaList).table.rows[0].outline
    assert area.contains(shapely.MultiPoint([IN_LESION, session.cursor.value]))

    user.press("Export")
    user.answer(desk / "P9.geojson")
    user.press("GeoJSON for QuPath…")
    features = json.loads((desk / "P9.geojson").read_text(encoding="utf-8"))["features"]
    (tumour,) = [f for f in features if f["properties"]["classification"]["name"] == "HGS"][:1]
    on_scan = shapely.transform(
        shapely.geometry.shape(tumour["geometry"]), specimens["P9"].slide.to_scan
    )
    assert on_scan.contains(shapely.Point(IN_LESION))
    user.menu("Export the specimen report")
    user.answer(desk / "P9.html")
    user.press("Save as HTML", user.dialog())
    assert "HGS" in (desk / "P9.html").read_text(encoding="utf-8")

    regions = session.state.regions
    user.menu("Close the study")
    shutil.move(desk, tmp_path / "elsewhere")
    user.answer(tmp_path / "elsewhere" / "study")
    user.press("Open a study…")
    choose_patient(user, "P9")
    assert session.state.regions == regions
    assert called(workspace, IN_LESION) == "HGS"
    assert workspace.pictures.panes[-1].layers
    record_property("clicks", user.clicks)
    print(f"The day's work took {user.clicks} clicks, and {len(user.asked)} dialogs were answered.")
