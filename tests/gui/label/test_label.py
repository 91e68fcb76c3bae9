import numpy as np
import pytest
import shapely
from qtpy.QtCore import QPointF, Qt
from qtpy.QtTest import QTest

from napari_octclf.alignment.transform import Transform
from napari_octclf.core.geometry import rasterise
from napari_octclf.core.scan import Plane, Spacing
from napari_octclf.gui.label.install import Labelling
from napari_octclf.gui.panes.canvas import Layer, PixelGrid
from napari_octclf.gui.panes.pane import PICTURE, Pane
from napari_octclf.methods.method import Recipe
from napari_octclf.methods.presets import leading_method
from napari_octclf.study.records import Alignment, Region, SlideRecord
from napari_octclf.study.study import Study


@pytest.fixture
def labelling(user, workspace, study, add_scan):
    """Two scans of 120 × 80 pixels of 50 µm, two classes, and a method with windows of 1 mm."""
    add_scan(study, "P1")
    add_scan(study, "P2")
    with study.edit("Add classes") as edit:
        edit.tissue_class("Healthy")
        edit.tissue_class("HGS")
    user.open(study.folder)
    method = leading_method(Recipe(name="auto")).but(window_um=1000)
    workspace.session.learning.recipe.set(Recipe.of(method))
    user.step("Label")
    user.press("Square")
    return workspace.findChild(Labelling)


def stored(study):
    """What another process would find on disk."""
    with Study(study.folder) as again:
        state = again.state
    return [(state.classes[r.class_id].name, r) for r in state.regions.values()]


def cells(table, column):
    return [table.model().index(row, column).data() for row in range(len(table.rows))]


def test_square_outline_move_relabel_delete_and_undo(user, workspace, study, labelling):
    enface, bscan = workspace.pictures.enface, workspace.pictures.bscan
    user.click(enface, (30, 30))
    assert "Choose a class first" in user.told.pop()

    user.press("1  Healthy")
    user.click(enface, (30.2, 30.2))
    user.key("2")
    user.click(enface, (2, 78))
    (first, square), (second, corner) = stored(study)
    assert (first, square.outline.bounds) == ("Healthy", (20.5, 20.5, 40.5, 40.5))
    assert (second, corner.outline.bounds) == ("HGS", (-0.5, 59.5, 19.5, 79.5))
    assert cells(labelling.regions.table, 2) == ["1 mm²", "1 mm²"]
    red, green, _ = user.colour_at(enface, (40.5, 35))
    assert green > red + 60

    user.press("Outline")
    for point in [(10, 20), (50, 20), (30, 30)]:
        user.click(bscan, point)
    user.key("Del")
    user.click(bscan, (50, 50))
    user.double_click(bscan, (10, 50))
    drawn = stored(study)[-1][1]
    assert (drawn.plane, drawn.bscan) == (Plane.BSCAN, 78)
    assert drawn.outline.area == pytest.approx(1200, rel=0.05)
    user.drag(enface, (60, 10), (80, 10), (80, 30), (60, 30))
    assert stored(study)[-1][1].outline.area == pytest.approx(400, rel=0.05)
    user.click(enface, (60, 50))
    user.click(enface, (70, 50))
    user.key("Esc")
    user.key("Return")
    assert len(stored(study)) == 4

    user.press("Select")
    user.drag(enface, (30, 30), (35, 40))
    assert stored(study)[0][1].outline.bounds == pytest.approx((25.5, 30.5, 45.5, 50.5), abs=0.3)
    user.drag(enface, (45.5, 50.5), (55.5, 50.5))
    assert stored(study)[0][1].outline.area == pytest.approx(500, abs=5)
    user.key("0")
    assert stored(study)[0][0] == "Exclude"
    user.choose(labelling.selected.tissue, "HGS")
    assert stored(study)[0][0] == "HGS"
    user.key("Del")
    assert len(stored(study)) == len(enface.marks("regions")) + 1 == 3

    for _ in range(5):
        user.key("Ctrl+Z")
    assert stored(study)[0] == ("Healthy", square)
    user.key("Ctrl+Shift+Z")
    assert stored(study)[0][1].outline.bounds[0] == pytest.approx(25.5, abs=0.3)


def test_warnings_the_table_and_hidden_predictions(user, workspace, study, labelling):
    enface, table = workspace.pictures.enface, labelling.regions.table
    user.key("1")
    user.click(enface, (30, 30))
    user.click(enface, (108, 40))
    user.key("2")
    user.click(enface, (40, 30))
    user.click(enface, (70, 60))
    notes = cells(table, 3)
    assert (notes[0], notes[2], notes[3]) == ("Stroke",) * 3
    assert notes[1].startswith("Mostly off tissue")
    assert cells(table, 2)[0] == "0.5 mm²"
    assert "1 region to check" in user.text()
    assert [mark.dashed for mark in enface.marks("regions")] == [False, True, False, False]

    user.key("PgDown")
    assert not table.rows
    user.press("Whole scan")
    assert (cells(table, 2), cells(table, 3)) == (["24 mm²"], [""])
    user.key("Ctrl+Z")
    user.press("All scans")
    assert cells(table, 1) == ["P1"] * 4
    user.click_row(table, 3)
    assert workspace.session.scan.id == 1
    assert workspace.session.region.value == 4
    assert workspace.session.cursor.value == pytest.approx((70, 60), abs=1.5)

    # Coming back to the step, a class key picks the next square's class and relabels nothing.
    user.step("Predict")
    red = np.full((8, 12, 4), (255, 0, 0, 255), np.uint8)
    enface.put("overlay", Layer(red), key=[("#ff0000", "HGS")], prediction=True)
    assert user.colour_at(enface, (55, 48)) == (255, 0, 0)
    user.key("1")
    assert stored(study)[3][0] == "HGS"
    assert len(set(user.colour_at(enface, (55, 48)))) == 1
    assert not enface.keys


def test_classes_are_added_renamed_recoloured_and_merged(user, workspace, study, labelling):
    def edit(index, entry, answer):
        user.answer(answer)
        menu = labelling.classes.rows[index].menu
        next(action for action in menu.actions() if action.text().startswith(entry)).trigger()
        user.wait()

    user.answer("<b>A&E</b>")
    user.press("Add class…")
    user.click(workspace.pictures.enface, (30, 30))
    assert user.button("3  <b>A&E</b> (1)").isChecked()
    edit(2, "Rename", "hgs ")
    assert "already a class 'HGS'" in user.told.pop()
    edit(2, "Rename", "Serous")
    edit(2, "Change the colour", "#123456")
    assert workspace.pictures.enface.marks("regions")[0].colour == "#123456"
    assert labelling.classes.rows[2].suspicious.currentIndex() == -1
    assert "Suspicious or not: HGS, Serous?" in user.text()
    user.choose(labelling.classes.rows[2].suspicious, "not suspicious")
    user.choose(labelling.classes.rows[1].suspicious, "suspicious")
    assert [c.suspicious for c in workspace.session.state.diagnoses] == [False, True, False]
    assert "Suspicious or not" not in user.text()
    edit(2, "Merge", "HGS")
    assert [name for name, _ in stored(study)] == ["HGS"]
    edit(1, "Remove", True)
    assert not stored(study)
    user.menu("Undo: Remove a class")
    user.menu("Undo: Merge classes")
    assert [name for name, _ in stored(study)] == ["Serous"]


def test_another_pane_gets_the_regions_the_tools_and_the_cursor(user, workspace, labelling):
    session = workspace.session
    # A slide at twice the scan's resolution, with x and y swapped.
    transform = Transform(matrix=((0, 0.5, 0), (0.5, 0, 0)))
    with session.study.edit("Add a slide") as edit:
        scan = session.scan
        slide = SlideRecord(
            specimen_id=scan.specimen_id, name="H&E", source=scan.source, shape=(240, 160)
        )
        slide = edit.put(slide)
        edit.put(Alignment(scan_id=scan.id, slide_id=slide.id, transform=transform, confident=True))
        edit.put(
            Region(
                class_id=2, outline=shapely.box(60, 10, 70, 30), plane=Plane.ENFACE, scan_id=scan.id
            )
        )
    pane = workspace.pictures.add_pane(Pane())
    pane.to_scan, pane.from_scan = transform.to_scan, transform.to_slide
    pane.scan_frame = workspace.pictures.enface.frame
    pane.set_frame(
        PixelGrid(Plane.SLIDE, slide.shape, slide_id=slide.id, matrix=((0, 25, 0), (25, 0, 0)))
    )
    pane.put(PICTURE, Layer(np.full((24, 16, 3), 200, np.uint8)))
    pane.follow(workspace.pictures.enface)
    user.qtbot.waitUntil(lambda: not session.jobs.running, timeout=60_000)
    assert pane.marks("regions")[0].geometry.bounds == pytest.approx((20, 120, 60, 140))

    user.key("2")
    user.click(pane, (100.4, 60.4))
    assert session.cursor.value == pytest.approx((30, 50), abs=0.5)
    assert session.state.regions[2].slide_id == slide.id
    on_scan = workspace.pictures.enface.marks("regions")[1].geometry
    assert on_scan.bounds == pytest.approx((20.5, 40.5, 40.5, 60.5))

    user.press("Select")
    user.drag(workspace.pictures.enface, (30, 50), (40, 50))
    assert session.state.regions[2].outline.bounds == pytest.approx((81, 61, 121, 101), abs=1)
    user.scroll(pane, (100, 60), 3)
    assert workspace.pictures.enface.zoom == pane.zoom
    assert not workspace.pictures.enface.fitted


def test_brush_eraser_subtract_split_and_merge(user, workspace, study, labelling):
    enface, bscan, session = workspace.pictures.enface, workspace.pictures.bscan, workspace.session
    user.key("B")
    user.key("2")
    labelling.tools.size_px.setValue(10)
    radius = 10 / enface.enlargement
    user.drag(enface, (20, 20), (40, 20), (60, 20))
    ((_, stroke),) = stored(study)
    assert stroke.strength == "stroke"
    assert stroke.outline.area == pytest.approx(80 * radius + np.pi * radius**2, rel=0.03)

    # A B-scan's pixels are five times as wide as deep, and the brush is round on the screen.
    user.click(bscan, (50, 30))
    left, top, right, bottom = stored(study)[1][1].outline.bounds
    assert (bottom - top) / (right - left) == pytest.approx(5, rel=0.05)
    user.key("Ctrl+Z")

    user.key("1")
    user.drag(enface, (40, 5), (40, 35))
    (_, cut), (_, across) = stored(study)
    assert (cut.outline & across.outline).area < 1e-6
    assert len(cut.outline.geoms) == 2
    user.key("Ctrl+Z")
    assert stored(study) == [("HGS", stroke)]

    user.key("2")
    user.key("P")
    user.drag(enface, (10, 40), (70, 40), (70, 70), (10, 70))
    user.drag(enface, (60, 50), (80, 50), (80, 60), (60, 60))
    user.press("Subtract")
    user.drag(enface, (15, 45), (25, 45), (25, 55), (15, 55))
    lesion = stored(study)[1][1]
    assert (lesion.strength, len(lesion.outline.interiors)) == ("outline", 1)
    assert lesion.outline.area == pytest.approx(1800)

    user.key("X")
    user.drag(enface, (40, 36), (40, 50))
    assert "splits nothing" in user.told.pop()
    user.drag(enface, (40, 36), (40, 75))
    assert [r.outline.area for _, r in stored(study)[1:]] == pytest.approx([1000, 800])
    user.key("J")
    user.drag(enface, (30, 60), (50, 60))
    assert (stored(study)[1][1].outline ^ lesion.outline).area < 1e-6
    user.press("Whole lesion")
    assert [region.strength for _, region in stored(study)] == ["stroke", "stroke"]

    user.key("E")
    user.key("]")
    user.drag(enface, (15, 20), (65, 20))
    assert len(stored(study)) == 1
    user.key("B")
    at = enface.to_screen.map(QPointF(50, 65)).toPoint()
    QTest.mouseClick(enface.glass, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.AltModifier, at)
    before = stored(study)
    assert not before[0][1].outline.intersects(shapely.Point(50, 65))
    QTest.keyPress(enface.glass, Qt.Key.Key_Space)
    user.drag(enface, (20, 20), (30, 20))
    QTest.keyRelease(enface.glass, Qt.Key.Key_Space)
    assert not enface.fitted
    assert stored(study) == before

    # One reader's brush and Delete leave another's work alone.
    session.read_as("Dr A", blind=False)
    user.click(enface, (20, 10))
    session.read_as("Dr B", blind=False)
    user.key("1")
    user.click(enface, (21, 10))
    first, second = (region for _, region in stored(study)[1:])
    assert (first.reader, second.reader) == ("Dr A", "Dr B")
    assert first.outline.area == pytest.approx(second.outline.area)
    assert enface.marks("regions")[1].text == "HGS (Dr A)"
    user.click_row(labelling.regions.table, 1)
    user.key("Del")
    assert "is Dr A's" in user.told.pop()
    session.read_as("Dr B", blind=True)
    assert len(enface.marks("regions")) == 1
    user.answer(True)
    labelling.classes.rows[1].menu.actions()[-1].trigger()
    assert "cannot see" in user.told.pop()
    assert len(stored(study)) == 3


def test_the_wand_outlines_a_lobed_lesion_in_one_sweep(user, workspace, study, add_scan, labelling):
    lesion = shapely.MultiPoint([(90, 100), (112, 92), (128, 112)]).buffer(15)
    whole = (slice(0, 200), slice(0, 220))
    speckle = np.random.default_rng(0).gamma(6, 1 / 6, (200, 220))
    picture = (np.where(rasterise(lesion, whole), 70, 130) * speckle).clip(0, 255).astype(np.uint8)
    scan = add_scan(workspace.session.study, "P3", picture, "yx", spacing=Spacing(y=10, x=10))
    workspace.pictures.go_to(scan.id)
    user.key("W")
    user.key("2")
    labelling.tools.size_px.setValue(round(28 * workspace.pictures.enface.enlargement))
    user.drag(workspace.pictures.enface, (90, 100), (112, 92), (128, 112))
    ((_, grown),) = stored(study)
    assert grown.strength == "outline"
    assert 2 * (grown.outline & lesion).area / (grown.outline.area + lesion.area) > 0.92

    user.key("1")
    user.press("Whole scan")
    assert stored(study)[0][1] == grown
    assert stored(study)[1][1].outline.area == pytest.approx(200 * 220 - grown.outline.area)


def test_a_wand_sweep_near_an_outline_corrects_only_that_edge(
    user, workspace, study, add_scan, labelling
):
    speckle = (100 * np.random.default_rng(0).gamma(6, 1 / 6, (200, 220))).clip(0, 255)
    scan = add_scan(workspace.session.study, "P3", speckle.astype(np.uint8), "yx")
    workspace.pictures.go_to(scan.id)
    user.wait()
    pane, box = workspace.pictures.enface, shapely.box(60, 90, 160, 110)
    user.key("2")
    with workspace.session.study.edit("Outline") as edit:
        edit.put(pane.frame.region(workspace.session.tissue.value, box))
    user.key("W")
    user.drag(pane, (80, 87), (140, 87))
    ((_, wider),) = stored(study)
    assert wider.outline.geom_type == "Polygon"
    assert wider.outline.contains(shapely.box(85, 86, 135, 95))
    assert wider.outline.bounds[1] > 81
    user.press("Subtract")
    user.drag(pane, (80, 107), (140, 107))
    ((_, cut),) = stored(study)
    assert cut.outline.disjoint(shapely.box(85, 106, 135, 112))
    assert cut.outline.contains(shapely.box(85, 86, 135, 101))
