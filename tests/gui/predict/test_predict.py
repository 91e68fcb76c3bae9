import json

import numpy as np
import shapely
import tifffile
from qtpy.QtGui import QColor

from napari_octclf.gui.predict.areas import AreaList
from napari_octclf.gui.predict.overlay import OverlayControls

MIXED, LESION = 9, (36, 40)


def predict_on(user, scan_id, button="Predict on this scan"):
    user.workspace.go_to(scan_id)
    user.wait()
    user.step("Predict")
    user.press(button)
    return user.workspace.session.prediction.value


def test_from_no_model_to_an_overlay_an_adopted_area_and_exports(user, tiny_study, tmp_path):
    study, workspace = user.open(tiny_study.folder), user.workspace
    prediction = predict_on(user, MIXED, "Train and predict")
    assert not prediction.seen
    workspace.findChild(OverlayControls).opacity.setValue(100)
    hgs = QColor(prediction.classes[1].colour).getRgb()[:3]
    np.testing.assert_allclose(user.colour_at(workspace.enface, LESION), hgs, atol=3)
    assert "prediction" in workspace.bscan.layers

    areas = workspace.findChild(AreaList)
    user.press("Next")
    first = areas.table.rows[0]
    assert first.outline.contains(shapely.Point(LESION))
    assert first.outline.contains(shapely.Point(workspace.session.cursor.value))
    nearest = areas.similar.matches[0]
    assert nearest.stained
    assert study.state.classes[nearest.row.region.class_id].name == "HGS"

    user.press("Accept")
    user.answer("Healthy")
    user.press("Correct…")
    (region,) = study.state.drawn_on_scan(MIXED)
    assert (region.origin, study.state.classes[region.class_id].name) == ("model", "Healthy")
    assert "Stale" in user.text()

    user.press("Export")
    user.answer(geojson := tmp_path / "p.geojson", tiff := tmp_path / "p.ome.tif")
    user.press("GeoJSON for QuPath…")
    user.press("OME-TIFF…")
    features = json.loads(geojson.read_text())["features"]
    outlines = {f["properties"]["classification"]["name"]: f["geometry"] for f in features}
    on_slide = study.state.alignments_of(MIXED)[0].transform.to_slide(np.array([LESION], float))
    assert shapely.geometry.shape(outlines["HGS"]).contains(shapely.Point(on_slide[0]))
    np.testing.assert_array_equal(tifffile.imread(tiff)[-1], prediction.calls)

    user.step("Label")
    assert "prediction" not in workspace.enface.layers


def test_training_patients_are_marked_and_a_batch_outlasts_the_window(user, tiny_study):
    user.open(tiny_study.folder)
    assert predict_on(user, 1, "Train and predict").seen
    assert "Seen in training" in user.text()
    user.press("Predict on every scan")
    scores = user.workspace.session.scores.value
    assert min(scores[scan] for scan in range(5, 10)) > max(scores[scan] for scan in range(1, 5))

    user.open(tiny_study.folder)
    assert user.workspace.session.scores.value == scores
    assert user.workspace.session.prediction.value.seen
