"""The ``octclf`` window."""

import gc
import signal
import sys
import time
from pathlib import Path
from typing import Any

import napari
from napari.qt import get_qapp
from numba.core.registry import cpu_target

from napari_octclf.core.errors import OctclfError
from napari_octclf.gui.host import DockedWorkspace


def favour_the_window() -> None:
    """Keep the interpreter from stalling the window. It is for a process that is ours alone."""
    # A job keeps the interpreter this long each time that a repaint asks for it, which is often.
    sys.setswitchinterval(0.0002)
    # numba loads most of itself only when it is first asked for a kernel.
    cpu_target.target_context.refresh()
    # A full collection would otherwise walk all of the libraries' objects, which never die.
    gc.freeze()


def open_window(path: Path | None = None) -> tuple[napari.Viewer, DockedWorkspace]:
    """Show the window, filling the screen, and start to open a study or a scan in it."""
    viewer = napari.Viewer(title="octclf", show=False)
    workspace = DockedWorkspace(viewer, alone=True)
    viewer.window.add_dock_widget(workspace, name="octclf", area="right")
    viewer.show()
    window: Any = workspace.window()
    window.setGeometry(window.screen().availableGeometry())
    window.showMaximized()
    if path is not None:
        workspace.paths_offered.emit([path])
    return viewer, workspace


def launch(path: Path | None = None) -> None:
    """Open the window, on a study or a scan if one is named, and return when it is closed."""
    if path is not None and not path.exists():
        raise OctclfError(f"{path} is no study, file or command. See octclf --help.")
    _, workspace = open_window(path)
    favour_the_window()
    sys.excepthook = lambda _, error, __: workspace.report(error)
    # Every edit is already stored, so Ctrl+C in the terminal may end the program at once.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    get_qapp().exec()
    sys.excepthook = sys.__excepthook__
    workspace.session.close()
    # Cancelled jobs get a moment to remove the files that they had half written.
    deadline = time.monotonic() + 5
    while workspace.session.jobs.running and time.monotonic() < deadline:
        get_qapp().processEvents()
        time.sleep(0.02)
