import numpy as np
import pytest
import shapely
import tifffile
from qtpy.QtCore import QEvent, QPoint, QPointF, Qt
from qtpy.QtGui import QMouseEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

from napari_octclf.alignment.transform import Transform
from napari_octclf.gui.align.display import SlideBlend
from napari_octclf.gui.align.viewer import SlideBar, SlideMap
from napari_octclf.gui.layout import STEPS
from napari_octclf.gui.panes.marks import scale_bar
from napari_octclf.gui.panes.pane import DETAIL
from napari_octclf.io.slides import Slide

GLASS, STAIN = (240, 220, 200), (120, 44, 160)


def write_slide(path, stain=STAIN):
    """Tinted glass, with a stained square of 100 pixels at x = 3000 and y = 500."""
    picture = np.full((1024, 4096, 3), GLASS, np.uint8)
    picture[450:550, 2950:3050] = stain
    tifffile.imwrite(path, picture, tile=(256, 256), compression="zlib")
    return path


def test_objectives_map_turning_white_and_the_full_window(
    user, workspace, desk, tmp_path, monkeypatch
):
    slide, bar = desk.add_slide(write_slide(tmp_path / "a.tif")), workspace.findChild(SlideBar)
    user.answer("0.5")
    user.press("10×")
    assert slide.title == "Slide, 10×, not aligned"
    assert [power for power, button in bar.powers.items() if button.isChecked()] == [10]
    assert scale_bar(slide.frame, slide.to_screen, 110) == (pytest.approx(100), "100 µm")

    overview = slide.findChild(SlideMap)
    assert overview.isVisible()
    at = overview.to_map.map(QPointF(3000, 500)).toPoint()
    QTest.mouseClick(overview, Qt.MouseButton.LeftButton, pos=at)
    assert (slide.centre.x(), slide.centre.y()) == pytest.approx((3000, 500), abs=25)
    user.press("40×")
    assert "40× (scanned at 20×)" in slide.title
    user.press("20×")

    reads, crop = [], Slide.crop
    monkeypatch.setattr(Slide, "crop", lambda *given: reads.append(given[1]) or crop(*given))
    user.drag(slide, (3000, 500), (3020, 510))
    assert not reads

    bar.angle.setValue(90)
    user.wait()
    right_of_it = slide.to_screen.map(QPointF(3100, 500)) - slide.to_screen.map(QPointF(3000, 500))
    assert (right_of_it.x(), right_of_it.y()) == pytest.approx((0, 100), abs=0.01)
    bar.angle.setValue(30)
    held = slide.to_screen.map(QPointF(3010, 510))
    user.drag(slide, (3000, 500), (3010, 510))
    assert (slide.to_screen.map(QPointF(3000, 500)) - held).manhattanLength() < 0.01
    assert user.colour_at(slide, (3045, 545)) == STAIN
    assert user.colour_at(slide, (3055, 545)) == GLASS

    user.press("White balance")
    user.click(slide, (3000, 500))
    assert "stained or dark" in user.told.pop()
    user.click(slide, (3070, 500))
    assert user.colour_at(slide, (3070, 500)) == (255, 255, 255)
    assert user.colour_at(slide, (3000, 500)) == pytest.approx(np.divide(STAIN, GLASS) * 255, abs=1)

    user.press("4×")
    size = slide.size()
    user.hover(slide, (3000, 500))
    user.key("F")
    assert slide.width() > 0.98 * workspace.width()
    assert slide.enlargement == pytest.approx(1)
    assert slide.layers[DETAIL].data.shape[1] == len(range(4096)[slide.layers[DETAIL].box[1]])
    user.key("W")
    user.key("0")
    user.drag(slide, (2985, 485), (3015, 485), (3015, 515), (2985, 515))
    (region,) = desk.study.state.regions.values()
    assert (region.outline ^ shapely.box(2949.5, 449.5, 3049.5, 549.5)).area < 1500
    user.key("Esc")
    assert slide.size() == size
    assert bar.powers[4].isChecked()


def test_four_stains_and_a_pane_that_keeps_its_size(user, workspace, desk, add_scan, tmp_path):
    study, session = desk.study, workspace.session
    slide = desk.add_slide(write_slide(tmp_path / "a.tif"))
    add_scan(study, "Without a slide", desk.pair.picture, "yx")
    stains = {"c.tif": (0, 90, 0), "d.tif": (0, 0, 90), "b.tif": (100, 60, 0)}
    for name, stain in stains.items():
        user.answer(write_slide(tmp_path / name, stain), "")
        user.press("Add another…")
    user.answer("p53")
    user.press("Name…")
    with study.edit("Align") as edit:
        for fit in study.state.alignments.values():
            onto = Transform(matrix=((0.2, 0, -530), (0, 0.2, -30)))
            edit.amend(fit, transform=onto, confident=True)
    user.step("Review")
    user.press("a.tif")
    other = workspace.pictures.panes[-1]
    assert (slide.title, other.title) == ("p53, aligned", "Slide 1, aligned")
    user.scroll(other, (3000, 500), 3)
    assert slide.zoom == other.zoom == desk.scan.zoom
    assert user.colour_at(other, (3000, 500)) == STAIN
    assert user.colour_at(slide, (3000, 500)) == (100, 60, 0)

    user.press("d.tif")
    user.press("c.tif")
    panes = [slide, *workspace.pictures.panes[-3:]]
    expected = [stains["b.tif"], STAIN, stains["d.tif"], stains["c.tif"]]
    assert [pane.parent() is workspace.pictures.rows[1] for pane in panes] == [0, 0, 1, 1]
    for _ in range(2):
        user.key("F")
        assert [user.colour_at(pane, (3000, 500)) for pane in panes] == expected
        assert all(pane.isVisible() and pane.zoom == slide.zoom for pane in panes)
    user.press("a.tif")
    assert [pane.isVisible() for pane in panes] == [True, False, True, True]
    assert user.colour_at(panes[3], (3000, 500)) == stains["c.tif"]

    blend = next(each for each in workspace.findChildren(SlideBlend) if each.isVisible())
    user.choose(blend.mode, "Blend")
    blend.amount.setValue(100)
    assert user.colour_at(desk.scan, (66, 66)) == (100, 60, 0)
    user.press("c.tif")
    user.press("d.tif")
    assert [pane for pane in panes if pane.isVisible()] == [slide]

    handle, left = workspace.pictures.rows[0].handle(1), Qt.MouseButton.LeftButton
    before, middle = slide.width(), handle.rect().center()
    QTest.mousePress(handle, left, pos=middle)
    # Qt 5's QTest.mouseMove forgets the button that is held.
    moved = middle - QPoint(120, 0)
    places = QPointF(moved), QPointF(handle.mapToGlobal(moved))
    held = Qt.MouseButton.NoButton, left, Qt.KeyboardModifier.NoModifier
    QApplication.sendEvent(handle, QMouseEvent(QEvent.Type.MouseMove, *places, *held))
    QTest.mouseRelease(handle, left, pos=middle)
    user.wait()
    size = slide.size()
    assert size.width() == pytest.approx(before + 120, abs=3)
    user.key("PgDown")
    assert not slide.isVisible()
    user.key("PgUp")
    for step in STEPS:
        user.step(step)
        assert slide.size() == size, step

    session.read_as("Dr A", blind=True, oct_alone=True)
    assert not slide.isVisible()
