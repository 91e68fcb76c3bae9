"""One start of plain napari or of octclf, which prints when each thing appeared, and ends.

``benchmarks.waiting`` runs it. It imports nothing ahead of the program that it times.
"""

import json
import os
import sys
import time
from functools import cache


def mark(what):
    processor = time.process_time() + os.times().children_user + os.times().children_system
    print(json.dumps([what, time.time(), processor]), flush=True)


def drive(steps):
    """Take a step at each turn of the event loop, and end the process after the last."""
    from qtpy.QtCore import QTimer
    from qtpy.QtWidgets import QApplication

    def step():
        if QApplication.activeModalWidget():
            os._exit(1)
        if next(steps, True):
            for child in sys.modules["psutil"].Process().children():
                child.kill()
            os._exit(0)

    timer = QTimer(QApplication.instance())
    timer.timeout.connect(step)
    timer.start(10)


def shown(window):
    while not window.windowHandle().isExposed():
        yield
    window.repaint()


def plain_napari():
    import napari
    import numpy as np
    from qtpy.QtWidgets import QApplication

    def steps():
        window = next(w for w in QApplication.topLevelWidgets() if w.windowTitle() == "napari")
        yield from shown(window)
        mark("window")
        viewer.add_image(np.zeros((256, 256), np.uint8))
        yield
        window.repaint()
        mark("picture")

    viewer = napari.Viewer()
    drive(steps())
    napari.run()


def user(until):
    """Wait for the window and its picture, then make the two clicks to an overlay."""
    from qtpy.QtWidgets import QApplication, QPushButton

    from napari_octclf.gui.workspace import Workspace

    workspace = next(w for w in QApplication.allWidgets() if isinstance(w, Workspace))
    session, pane = workspace.session, workspace.pictures.enface
    yield from shown(workspace.window())
    mark("window")
    while not any(action.text() == "Quit" for action in workspace.actions()):
        yield
    mark("every part")
    if until == "window":
        return
    while not (pane.layers and pane.title.startswith("En face")):
        yield
    workspace.window().repaint()
    mark("picture")
    if until == "picture":
        return
    session.step.set("Predict")
    while session.prepared is None or session.learning.model.value is None:
        yield
    buttons = workspace.findChildren(QPushButton)
    next(b for b in buttons if b.text() == "Predict on this scan").click()
    while session.learning.overlay.value is None:
        yield
    workspace.window().repaint()
    mark("overlay")


def octclf(until, *arguments):
    from napari_octclf.cli import app, window

    @cache
    def load_and_watch(load=window.load_window):
        host = load()

        def open_and_watch(path, open_window=host.open_window):
            opened = open_window(path)
            drive(user(until))
            return opened

        host.open_window = open_and_watch
        return host

    window.load_window = load_and_watch
    app.main([*arguments])


if __name__ == "__main__":
    octclf(*sys.argv[1:]) if sys.argv[1:] else plain_napari()
