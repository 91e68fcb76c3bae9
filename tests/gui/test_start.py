import subprocess
import sys

from napari_octclf.gui import host


def test_the_window_starts_without_the_libraries_that_it_loads_later():
    late = {"pandas", "dask.array", "matplotlib", "sklearn", "scipy.optimize", *host.LATE_LIBRARIES}
    script = "import sys, napari_octclf.cli.app, napari_octclf.gui.host; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not late & set(loaded)
