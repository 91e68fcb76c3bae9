import threading

import napari
import numpy as np
import pytest
from napari.settings import get_settings
from qtpy.QtCore import QEvent, QRect
from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import QApplication, QDockWidget

from napari_octclf.gui.help import shortcuts
from napari_octclf.gui.host import open_window
from napari_octclf.gui.layout import STEPS


@pytest.fixture(autouse=True)
def own_napari_settings(monkeypatch):
    monkeypatch.setattr(get_settings().application, "save_window_geometry", False)


def menu_actions(menu):
    for action in menu.actions():
        yield from menu_actions(action.menu()) if action.menu() else [action]


def test_in_plain_napari_the_users_layers_are_left_alone(stranger, study, add_scan):
    add_scan(study)
    viewer = napari.Viewer()
    viewer.window.resize(1800, 900)
    image = viewer.add_image(np.ones((4, 20, 20)), name="mine")
    shapes = viewer.add_shapes([[[1, 1], [1, 9], [9, 9], [9, 1]]])
    shapes.mode, shapes.selected_data = "select", {0}
    camera = viewer.scene.camera.center

    entries = [*menu_actions(viewer.window.plugins_menu)]
    next(action for action in entries if "OCT workspace" in action.text()).trigger()
    (workspace,) = viewer.window.dock_widgets.values()
    user, user.workspace = stranger, workspace
    user.open(study.folder)
    for name in ("A", "B", "C"):
        with workspace.session.study.edit("Add a class") as edit:
            edit.tissue_class(name)
    # In napari, 3 and Delete both delete the selected shape.
    user.key("3")
    user.click(workspace.pictures.enface, (30, 30))
    for key in ("Del", "V", "Ctrl+Z", "Ctrl+Shift+Z"):
        user.key(key)
    assert [region.class_id for region in workspace.session.state.regions.values()] == [4]
    assert list(viewer.layers) == [image, shapes]
    assert (len(shapes.data), shapes.visible, viewer.scene.camera.center) == (1, True, camera)

    ours = {keys.toString() for action in workspace.actions() for keys in action.shortcuts()}
    menus = {k.toString() for a in menu_actions(viewer.window.main_menu) for k in a.shortcuts()}
    keymap = {QKeySequence(str(key)).toString() for key in viewer.class_keymap}
    assert "Ctrl+O" in menus
    assert not ours & (menus | keymap)
    assert len(ours) == sum(len(action.shortcuts()) for action in workspace.actions())
    assert ("Ctrl+Z", "Undo") in shortcuts(workspace)

    grey = user.colour_at(workspace.pictures.enface, (70, 60))
    assert grey[0] > 100
    for floating in (True, False):
        workspace.parentWidget().setFloating(floating)
        user.wait()
        assert user.colour_at(workspace.pictures.enface, (70, 60)) == pytest.approx(grey, abs=30)

    user.menu("Copy this scan to napari")
    assert viewer.layers[2].name.endswith("(simulated)")
    assert tuple(viewer.layers[2].scale) == pytest.approx((10, 50, 50))
    viewer.layers.clear()
    assert workspace.pictures.enface.layers
    assert len(workspace.pictures.enface.marks("regions")) == 1

    stopped = threading.Event()
    workspace.desk.run("Training", lambda progress: progress.stop.wait(60) and stopped.set())
    viewer.window.remove_dock_widget(workspace)
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    assert stopped.wait(30)

    volume, composite = viewer.open_sample("napari-octclf", "simulated-specimen")
    assert "simulated" in volume.name
    assert volume.data.shape[1:] == composite.data.shape[:2]
    viewer.close()


def test_beside_the_users_layers_everything_stays_on_a_small_screen(stranger, study, monkeypatch):
    screen = QRect(0, 0, 1366, 768)
    monkeypatch.setattr("napari_octclf.gui.host._screen_of", lambda _: screen)
    viewer = napari.Viewer()
    viewer.window.resize(1350, 700)
    viewer.add_image(np.ones((5, 5)))
    dock, stranger.workspace = viewer.window.add_plugin_dock_widget(
        "napari-octclf", "OCT workspace"
    )
    stranger.wait()
    stranger.open(study.folder)
    for floating in (True, False, True):
        stranger.wait()
        assert dock.isFloating() == floating
        assert screen.contains(dock.window().geometry())
        assert screen.contains(dock.parentWidget().geometry())
        stranger.menu("Show napari's own panels")
    viewer.close()


def test_the_command_fills_a_small_screen_without_clipping(stranger, study, add_scan):
    add_scan(study)
    viewer, workspace = open_window(study.folder)
    user, user.workspace = stranger, workspace
    window = workspace.window()
    window.showNormal()
    window.resize(1366, 700)
    user.wait()
    assert window.windowTitle() == "octclf – study"
    assert [dock.widget() for dock in window.findChildren(QDockWidget) if dock.isVisible()] == [
        workspace
    ]
    for step in STEPS:
        user.step(step)
        user.wait()
        assert (window.width(), window.height()) == (1366, 700)
        assert workspace.pictures.enface.width() > 700
        assert not workspace.steps.currentWidget().horizontalScrollBar().isVisible(), step

    viewer.add_image(np.ones((5, 5)))
    user.wait()
    assert window.centralWidget().width() > 600
    assert workspace.parentWidget().isFloating()
    user.menu("Show napari's own panels")
    assert not window.centralWidget().isVisible()
    assert user.colour_at(workspace.pictures.enface, (70, 60))[0] > 100

    job = workspace.desk.run("Training", lambda progress: progress.stop.wait(60))
    user.answer(False, True)
    user.menu("Quit", wait=False)
    assert (window.isVisible(), job.cancelled) == (True, False)
    assert "Training" in user.asked[-1]
    user.menu("Quit", wait=False)
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    assert job.cancelled


def test_the_welcome_screen_comes_first_and_the_other_parts_follow(stranger, qtbot):
    viewer, workspace = open_window()
    stranger.workspace, entries = workspace, workspace.menu_bar.menus["Study"].actions
    assert stranger.button("Open a study").isEnabled()
    assert not workspace.views
    job = workspace.desk.run("Making the demo", lambda progress: progress.stop.wait(60))
    qtbot.waitUntil(lambda: entries()[-1].text() == "Quit", timeout=60_000)
    assert "enface" in workspace.views
    assert not job.cancelled
    job.cancel()
    assert stranger.button("Open a study").isEnabled()
    viewer.close()
