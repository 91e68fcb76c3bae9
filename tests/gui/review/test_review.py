import threading

import numpy as np
import pytest
from PIL import Image
from qtpy.QtCore import Qt

from napari_octclf.core.scan import Spacing
from napari_octclf.gui.panes.marks import ColourBar, scale_bar
from napari_octclf.gui.panes.pane import PICTURE
from napari_octclf.gui.review.beside import ScanBeside
from napari_octclf.gui.review.install import ReviewPanel
from napari_octclf.gui.review.navigation import ViewBar
from napari_octclf.optics.prepared import PreparedScan


def picture(pane):
    return pane.layers[PICTURE].data


def test_views_depth_and_the_bscan_under_the_cursor(user, workspace, study, add_scan):
    add_scan(study)
    user.open(study.folder)
    session, enface, bscan = workspace.session, workspace.pictures.enface, workspace.pictures.bscan
    bar, prepared = workspace.findChild(ViewBar), session.prepared

    # 14 µm of optical path at an index of 1.4 is 10 µm of tissue.
    shallow = user.colour_at(enface, (30, 60))[0]
    bar.level.setValue(40)
    user.wait()
    assert enface.title == "En face, 400 µm below the surface"
    np.testing.assert_array_equal(picture(enface), prepared.enface(40))
    assert user.colour_at(enface, (30, 60))[0] < shallow - 50

    user.click(enface, (30, 20))
    user.hover(enface, (50, 70))
    assert bscan.title == "B-scan 71 of 80"
    np.testing.assert_array_equal(picture(bscan), prepared.bscan(70))
    user.leave(enface)
    assert bscan.frame.bscan == bar.bscan.value() == 20
    assert bscan.marks("surface")[0].geometry.bounds[1] == pytest.approx(12, abs=2)

    user.choose(bar.views, "Multilayer composite")
    np.testing.assert_array_equal(picture(enface), prepared.composite())
    assert user.colour_at(enface, (30, 60)) == pytest.approx(prepared.composite()[60, 30], abs=1)
    assert not bar.level.isEnabled()
    user.choose(bar.views, "Half-intensity depth")
    np.testing.assert_array_equal(picture(enface), prepared.multilayer()[..., 1])
    assert [key.title for key in enface.keys if isinstance(key, ColourBar)] == ["µm"]
    user.choose(bar.views, "Tissue mask")
    assert user.colour_at(enface, (30, 60)) == (255, 255, 255)
    assert user.colour_at(enface, (112, 60)) == (0, 0, 0)

    user.press("3-D view")
    volume = workspace.findChild(ReviewPanel).volume
    assert volume.viewer.dims.ndisplay == 3
    assert volume.viewer.layers[0].extent.world[1] == pytest.approx([630, 3950, 5950])
    assert "SIMULATED" in user.text(volume)


def test_pictures_and_marks_agree_at_any_zoom_and_size(user, workspace, study, add_scan):
    squares = np.indices((40, 60)).sum(axis=0) % 2 * 200 + 20
    add_scan(study, array=squares.astype(np.uint8), axes="yx", spacing=Spacing(y=30, x=10))
    user.open(study.folder)
    pane = workspace.pictures.enface
    assert not workspace.pictures.bscan.isVisible()

    def check():
        for point in [(19.7, 14.7), (20.3, 15.3), (20.7, 15.3), (19.7, 15.7)]:
            x, y = np.round(point).astype(int)
            assert user.colour_at(pane, point)[0] == pytest.approx(picture(pane)[y, x], abs=1)

    user.scroll(pane, (20, 15), 6)
    check()
    before = pane.to_screen.map(20.0, 15.0)
    user.drag(pane, (20, 15), (22, 16), (21, 16), button=Qt.MouseButton.RightButton)
    assert pane.to_screen.map(20.0, 15.0) != before
    check()
    workspace.resize(1200, 640)
    check()
    user.key("Home")
    assert pane.fitted

    width, text = scale_bar(pane.frame, pane.to_screen, 110)
    assert text == "200 µm"
    assert width == pytest.approx(20 * pane.to_screen.m11())


def test_ruler_contrast_and_snapshot(user, workspace, study, add_scan, tmp_path):
    add_scan(study)
    ramp = np.tile(np.linspace(100, 140, 60, dtype=np.uint8), (40, 1))
    unmeasured = add_scan(study, "P2", ramp, axes="zx", simulated=False)
    user.open(study.folder)

    user.press("Ruler")
    user.drag(workspace.pictures.enface, (10, 10), (40, 50))
    assert workspace.pictures.enface.marks("ruler")[0].text == "2.5 mm"
    user.click(workspace.pictures.bscan, (20, 10))
    user.click(workspace.pictures.bscan, (20, 60))
    assert float(
        workspace.pictures.bscan.marks("ruler")[0].text.removesuffix(" µm")
    ) == pytest.approx(500, 0.02)
    assert not workspace.pictures.enface.marks("ruler")

    def saved_as_simulated():
        user.answer(tmp_path / "shot.png")
        user.press("Snapshot…")
        corner = np.asarray(Image.open(tmp_path / "shot.png").convert("RGB"))[:30, :100]
        return (corner == (0xB3, 0x47, 0)).all(axis=2).any()

    assert saved_as_simulated()
    workspace.pictures.go_to(unmeasured.id)
    user.wait()
    assert not saved_as_simulated()
    assert not workspace.pictures.enface.isVisible()
    assert "Size not known" in user.text()
    user.drag(workspace.pictures.bscan, (10, 10), (40, 10))
    assert workspace.pictures.bscan.marks("ruler")[0].text == "30 px"

    def spread():
        return (
            user.colour_at(workspace.pictures.bscan, (58, 30))[0]
            - user.colour_at(workspace.pictures.bscan, (1, 30))[0]
        )

    fixed = spread()
    user.press("Auto")
    assert spread() > max(fixed, 220)
    user.press("Reset")
    assert spread() == fixed


def test_pictures_come_before_the_surface_and_never_from_the_last_scan(
    user, workspace, study, add_scan, monkeypatch, qtbot
):
    slow = add_scan(study, "P1")
    flat = add_scan(study, "P2", np.full((30, 30), 90, np.uint8), axes="yx")
    go_on, surface = threading.Event(), PreparedScan._depths

    def held_up(self, *arguments):
        go_on.wait(60)
        return surface(self, *arguments)

    monkeypatch.setattr(PreparedScan, "_depths", held_up)
    workspace.session.open_study(study.folder)
    qtbot.waitUntil(
        lambda: bool(workspace.pictures.enface.layers and workspace.pictures.bscan.layers),
        timeout=60_000,
    )
    assert workspace.session.surface is None
    assert workspace.pictures.enface.title.startswith("Preview")
    assert (
        picture(workspace.pictures.enface)[:, :90].min()
        > picture(workspace.pictures.enface)[:, 90:].max()
    )

    workspace.pictures.go_to(flat.id)
    go_on.set()
    user.wait()
    assert picture(workspace.pictures.enface).shape == (30, 30)
    assert workspace.session.surface is None

    # A missing file is explained where its picture would be.
    workspace.pictures.go_to(slow.id)
    user.wait()
    assert (
        user.colour_at(workspace.pictures.enface, (30, 60))[0]
        == picture(workspace.pictures.enface)[60, 30]
    )
    study.locate(flat.source).unlink()
    workspace.pictures.go_to(flat.id)
    user.wait()
    assert "has moved" in workspace.pictures.enface.message
    assert not workspace.pictures.enface.layers


def test_two_scans_side_by_side_and_coming_back_to_the_same_place(user, workspace, study, add_scan):
    add_scan(study, "P1")
    second = add_scan(study, "P2")
    volume = np.load(study.locate(second.source))[:, ::-1, ::2]
    described = {"refractive_index": 1.4, "scale": "db", "db_range": (0, 60)}
    add_scan(study, "P3", volume, spacing=Spacing(z=28, y=50, x=50), **described)
    user.open(study.folder)
    session, enface = workspace.session, workspace.pictures.enface
    bar, beside = workspace.findChild(ViewBar), workspace.findChild(ScanBeside)

    user.key("PgDown")
    user.choose(beside.scans, "P3")
    bar.level.setValue(20)
    user.wait()
    assert beside.pane.title == "Compared: En face, 200 µm below the surface"
    here, there = user.colour_at(enface, (30, 60)), user.colour_at(beside.pane, (89, 60))
    assert here == pytest.approx(there, abs=25)
    assert user.colour_at(beside.pane, (10, 60))[0] < here[0] - 60
    user.scroll(beside.pane, (60, 40), 3)
    assert enface.zoom == beside.pane.zoom

    # The compared scan can be measured, but takes no label and does not move the cursor.
    user.key("L")
    user.drag(beside.pane, (50, 40), (70, 40))
    assert beside.pane.marks("ruler")[0].text == "1 mm"
    user.key("0")
    user.click(enface, (55, 35))
    user.click(beside.pane, (60, 45))
    assert [region.scan_id for region in session.state.regions.values()] == [second.id]
    user.choose(bar.views, "Tissue mask")
    assert user.colour_at(beside.pane, (60, 40)) == (255, 255, 255)

    view = (enface.centre, enface.zoom)
    session.set_study(None)
    session.appearance.view.set("enface")
    user.open(study.folder)
    assert (session.scan.id, session.step.value) == (second.id, "Label")
    assert (bar.views.currentText(), bar.level.value(), session.bscan) == ("Tissue mask", 20, 35)
    assert (enface.centre, enface.zoom) == view
    assert not beside.pane.isVisible()
