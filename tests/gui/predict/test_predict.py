import json
import shutil
from pathlib import Path

import numpy as np
import shapely
import tifffile
from qtpy.QtCore import QPoint, QSizeF, Qt
from qtpy.QtGui import QColor, QTextDocument
from qtpy.QtTest import QTest

from napari_octclf.gui.align.display import AREAS
from napari_octclf.gui.predict.areas import AreaList
from napari_octclf.gui.predict.overlay import (
    OUTLINES,
    OverlayControls,
    StudyFindings,
    ThresholdSlider,
)
from napari_octclf.gui.study.worklist import Worklist
from napari_octclf.gui.train import export
from napari_octclf.gui.train.step import TrainStep
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.study.sources import ScanHandle
from napari_octclf.workflows import watch
from napari_octclf.workflows.explain import Atlas
from tests.blocks import draw

MIXED, LESION = 9, (36, 40)


def predict_on(user, scan_id, button="Predict on this scan"):
    user.workspace.pictures.go_to(scan_id)
    user.wait()
    user.step("Predict")
    user.press(button)
    return user.workspace.session.learning.prediction.value


def worklist(user):
    return {row.scan_id: row for row in user.workspace.findChild(Worklist).table.rows}


def test_from_no_model_to_an_overlay_an_adopted_area_and_exports(user, tiny_study, tmp_path):
    study, workspace = user.open(tiny_study.folder), user.workspace
    predict_on(user, MIXED, "Train and predict")
    workspace.findChild(ThresholdSlider).slider.setValue(4)
    user.wait()
    prediction = workspace.session.learning.prediction.value
    assert not prediction.seen
    workspace.findChild(OverlayControls).opacity.setValue(100)
    hgs = QColor(prediction.classes[1].colour).getRgb()[:3]
    np.testing.assert_allclose(user.colour_at(workspace.pictures.enface, LESION), hgs, atol=3)
    assert "prediction" in workspace.pictures.bscan.layers

    shares = dict(text.split("  ") for _, text in workspace.pictures.enface.keys[0] if "  " in text)
    assert shares["HGS"] == f"{(prediction.calls == 2).sum() / (prediction.calls > 0).sum():.0%}"
    user.hover(workspace.pictures.enface, LESION)
    chance = min(prediction.probabilities[1, LESION[1], LESION[0]], 0.99)
    assert f"Here: suspicion {chance:.0%}. HGS" in user.text()

    user.key("C")
    assert "prediction" not in workspace.pictures.enface.layers
    bare = [user.colour_at(workspace.pictures.enface, LESION)]
    user.key("C")
    user.choose(choice := workspace.findChild(OverlayControls).choice, "Outlines only")
    assert [user.colour_at(workspace.pictures.enface, LESION)] == bare
    assert workspace.pictures.enface.marks(OUTLINES)[0].geometry.contains(shapely.Point(LESION))
    user.choose(choice, "Colours")

    areas, slide = workspace.findChild(AreaList), workspace.pictures.panes[-1]
    assert not slide.marks(AREAS)
    user.step("Align")
    user.press("Align automatically")
    user.step("Predict")
    on_slide = study.state.alignments_of(MIXED)[0].transform.to_slide(np.array([LESION], float))
    assert slide.marks(AREAS)[0].geometry.contains(shapely.Point(on_slide[0]))
    assert "prediction" not in slide.layers
    user.press("On the slide")
    np.testing.assert_allclose(user.colour_at(slide, on_slide[0] + 20), hgs, atol=3)
    user.press("Next")
    before = user.button("Next").mapToGlobal(QPoint())
    user.key("N")
    user.key("Shift+N")
    assert user.button("Next").mapToGlobal(QPoint()) == before
    first = areas.table.rows[0]
    assert first.outline.contains(shapely.Point(LESION))
    assert first.outline.contains(shapely.Point(workspace.session.cursor.value))
    nearest = areas.similar.matches[0]
    assert nearest.stained
    assert len({match.row.patient_id for match in areas.similar.matches} - {MIXED}) == 3
    user.press(areas.similar.buttons[0])
    assert workspace.session.region.value == nearest.row.region.id
    user.press("Back to SIM-09")
    assert (workspace.session.scan.id, areas.place) == (MIXED, 0)

    user.press("Accept")
    user.answer("Only a fold")
    user.press("Comment…")
    user.press("Dismiss")
    assert user.button("Next").mapToGlobal(QPoint()) == before
    (region,) = study.state.drawn_on_scan(MIXED)
    assert (region.origin, region.proposer_saw) == ("model", tuple(range(1, 9)))
    assert "Dismissed as Healthy. Only a fold" in user.text()
    assert "Healthy" not in worklist(user)[MIXED].diagnosis
    assert "Labels have changed" in user.text()

    user.press("Export")
    user.answer(geojson := tmp_path / "p.geojson", tiff := tmp_path / "p.ome.tif")
    user.press("GeoJSON for QuPath…")
    user.press("OME-TIFF…")
    features = json.loads(geojson.read_text())["features"]
    outlines = {f["properties"]["classification"]["name"]: f["geometry"] for f in features}
    assert shapely.geometry.shape(outlines["HGS"]).contains(shapely.Point(on_slide[0]))
    np.testing.assert_array_equal(tifffile.imread(tiff)[-1], prediction.calls)

    user.press("Train again and predict")
    assert "Labels have changed" not in user.text()
    assert workspace.session.learning.prediction.value.seen

    atlas = Atlas.of(study, workspace.session.learning.model.value)
    for row in atlas.rows[::3]:
        prepared = ScanHandle.of(study, row.scan).open()
        assert atlas.like(prepared, row.outline, row.patient_id)[0].row.label == row.label

    user.press("Why this call?")
    assert "judges every pixel" in user.text()

    for step in ("Label", "Review"):
        user.step(step)
        assert "prediction" not in workspace.pictures.enface.layers
        assert not slide.marks(AREAS)


def test_training_patients_are_marked_and_a_batch_outlasts_the_window(user, tiny_study):
    user.open(tiny_study.folder)
    user.step("Train")
    user.choose(user.workspace.findChild(TrainStep).settings.method.presets, "ctsw")
    assert predict_on(user, 1, "Train and predict").seen
    assert "Seen in training" in user.text()
    assert "not been validated" in user.text()
    user.step("Train")
    user.press("Validate")
    user.step("Predict")
    assert "whole scans of 8 patients that the model had not seen" in user.text()
    user.press("Predict on every scan")
    scores = user.workspace.session.learning.scores.value
    assert [scan for scan in range(1, 10) if scores[scan].areas] == [5, 6, 7, 8, 9]
    assert [scan for scan, found in scores.items() if not found.seen] == [MIXED]

    user.open(tiny_study.folder)
    assert user.workspace.session.learning.scores.value == scores
    assert user.workspace.session.learning.model.value.card.figures is not None
    assert user.workspace.session.learning.prediction.value.seen

    session, slider = user.workspace.session, user.workspace.findChild(ThresholdSlider).slider
    user.step("Predict")
    assert "Nothing suspicious was found" in user.text()
    assert worklist(user)[1].score == "none*"
    trained, place = session.learning.model.value, slider.value()
    user.workspace.pictures.go_to(MIXED)
    user.wait()
    QTest.keyClick(slider, Qt.Key.Key_End)
    user.wait()
    called = sum(each.areas for each in session.learning.scores.value.values())
    slider.setValue(0)
    user.wait()
    point = trained.ensemble.rule.costs[0]
    assert f"found {point.found:.0%} of lesions, with {point.false_areas:.2f} false" in user.text()
    assert sum(each.areas for each in session.learning.scores.value.values()) > called
    shown = session.learning.prediction.value
    assert (shown.calls[shown.judged & (shown.suspicion() > 0.6)] == 2).mean() > 0.99
    assert {each.threshold for each in session.learning.scores.value.values()} == {point.threshold}
    assert "not been validated at this setting" in user.text()
    user.open(tiny_study.folder)
    assert session.learning.prediction.value.rule.threshold == point.threshold
    slider.setValue(place)
    user.wait()
    assert session.learning.model.value.key == trained.key


def test_findings_follow_corrections_locks_and_a_watched_folder(
    user, tiny_study, tmp_path, monkeypatch
):
    study, session = user.open(tiny_study.folder), user.workspace.session
    user.step("Train")
    user.choose(user.workspace.findChild(TrainStep).settings.method.presets, "ctsw")
    predict_on(user, MIXED, "Train and predict")
    user.press("Predict on every scan")
    assert session.learning.scores.value[MIXED].areas

    draw(study, MIXED, "Exclude", shapely.box(-1, -1, 1000, 1000))
    user.wait()
    assert [*worklist(user)].index(MIXED) < [*worklist(user)].index(5)
    assert worklist(user)[MIXED].score == "not judged"
    assert "Not judged. No tissue" in user.text()
    study.undo()
    user.wait()
    assert session.learning.scores.value[MIXED].areas
    scan = study.state.scans[MIXED]
    with study.edit("Lock") as edit:
        edit.put(study.state.patient_of(scan).but(locked=True))
    user.wait()
    assert session.learning.prediction.value is None
    assert MIXED not in session.learning.scores.value

    monkeypatch.setattr(watch, "_FILE_STILL_S", 0)
    (folder := tmp_path / "in" / "New").mkdir(parents=True)
    shutil.copy(study.locate(scan.source), folder)
    (folder / "bad.tif").write_bytes(b"II*")
    with study.edit("Remove") as edit:
        edit.delete(study.state.patient_of(scan))
    user.answer(folder.parent, lambda choices: choices[1])
    user.press("Watch a folder…")
    user.qtbot.waitUntil(lambda: len(session.learning.scores.value) == 9, timeout=60_000)
    findings = user.workspace.findChild(StudyFindings)
    user.qtbot.waitUntil(lambda: "Not judged: New/bad.tif" in user.text(findings), timeout=60_000)
    user.press("Stop watching")
    assert session.learning.scores.value[max(study.state.scans)].areas
    assert worklist(user)[max(study.state.scans)].name == "New"


def test_a_format_1_model_is_offered_for_training_again(user, tiny_study):
    user.open(tiny_study.folder)
    user.step("Predict")
    user.answer(next((Path(__file__).parents[2] / "formats/format-1").rglob("*.octclf")))
    user.press("Use a saved model…")
    assert "from an earlier version" in user.text()
    assert user.button("Train again and predict").isEnabled()


def test_a_pdf_cuts_no_table_and_keeps_headings_with_them(qapp, tmp_path):
    rows = "<tr><td>cell</td></tr>" * 13
    document = QTextDocument()
    document.setHtml(html := f"<h2>Heading</h2><table>{rows}</table>" * 12)
    document.setPageSize(QSizeF(700, 1000))

    def pages():
        layout = document.documentLayout()
        tables = document.rootFrame().childFrames()
        headings = [document.findBlock(table.firstPosition() - 1) for table in tables]
        tops = [layout.blockBoundingRect(block).top() // 1000 for block in headings]
        return tops, [layout.frameBoundingRect(table).bottom() // 1000 for table in tables]

    assert pages()[0] != pages()[1]
    export._keep_tables_whole(document)
    assert pages()[0] == pages()[1]
    export.write_pdf(html, tmp_path / "r.pdf", "report")
    assert (tmp_path / "r.pdf").read_bytes().count(b"/Type /Page\n") > 1


def test_the_next_scan_is_opened_ahead(user, tiny_study, monkeypatch):
    opened, real = [], ScanHandle.open
    monkeypatch.setattr(
        ScanHandle, "open", lambda own, *a: opened.append(own.record.id) or real(own, *a)
    )
    user.open(tiny_study.folder)
    assert opened == [1, 2]
    sliced, enface = [], PreparedScan.enface
    monkeypatch.setattr(PreparedScan, "enface", lambda s, *a: sliced.append(s) or enface(s, *a))
    user.key("PgDown")
    assert opened == [1, 2, 3]
    session, shown = user.workspace.session, user.workspace.pictures.enface.layers["picture"]
    assert session.prepared not in sliced
    np.testing.assert_array_equal(
        shown.data, session.prepared.enface(session.appearance.depth_px.value)
    )
    assert user.workspace.session.prepared.scan.name == tiny_study.state.scans[2].name
